"""The estimators by the names that the command line and reports use."""

from typing import Any

from efface.errors import InputError
from efface.methods.align import Align
from efface.methods.base import Estimator
from efface.methods.codebook import Codebook
from efface.methods.igbp import IGBP
from efface.methods.inlp import INLP
from efface.methods.kernel import KernelErasure
from efface.methods.leace import LEACE
from efface.methods.rlace import RLACE
from efface.methods.shield import Shield

METHODS: dict[str, type[Estimator]] = {
    estimator.method: estimator
    for estimator in (Shield, IGBP, INLP, RLACE, KernelErasure, LEACE, Align, Codebook)
}
# A codebook answers another question than the rest, so `compare` takes it only by name.
COMPARED_METHODS = tuple(name for name in METHODS if name != Codebook.method)


def build(name: str, settings: dict[str, Any], preset: str | None = None, **if_taken: Any) -> Estimator:
    """`settings` must all be the method's own. Of `if_taken`, those that it lacks are passed over."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    if preset is not None and (name, preset) != ("igbp", "paper"):
        raise InputError(f"{name} has no preset {preset!r}. IGBP has one, 'paper'.")
    estimator = METHODS[name]() if preset is None else IGBP.paper()
    known = estimator.get_params()
    if unknown := sorted(set(settings) - set(known)):
        raise InputError(f"{name} has no setting {unknown[0]!r}. It has {', '.join(known)}.")
    estimator.set_params(**{key: value for key, value in if_taken.items() if key in known} | settings)
    return estimator
