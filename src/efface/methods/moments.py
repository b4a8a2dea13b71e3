"""A `LEACE` stored with joblib may name these classes by this module, so it must stay."""

from efface._numerics.moments import Moments, Scatter

__all__ = ["Moments", "Scatter"]
