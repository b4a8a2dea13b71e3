"""Erasing an attribute from every layer of a language model (Belrose et al. 2023).

These two names import without torch, which is needed only once a model is at hand.
"""

from efface.scrubbing.scrubber import Scrubber, scrub

__all__ = ["Scrubber", "scrub"]
