"""Shield, the default eraser. See docs/shield.md."""

from efface.methods.shield.estimator import Shield

__all__ = ["Shield"]
