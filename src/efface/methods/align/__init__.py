"""Removing a batch effect."""

from efface.methods.align.estimator import Align

__all__ = ["Align"]
