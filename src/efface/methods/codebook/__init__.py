"""An eraser with finitely many outputs, so that an audit can bound every adversary."""

from efface.methods.codebook.estimator import Codebook

__all__ = ["Codebook"]
