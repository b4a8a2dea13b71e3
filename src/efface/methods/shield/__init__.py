"""Shield, the default eraser. See docs/methods.md."""

from efface.methods.shield.estimator import Shield

__all__ = ["Shield"]
