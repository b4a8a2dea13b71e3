"""Remove an attribute from embeddings, and measure how much is left."""

import importlib
from typing import TYPE_CHECKING, Any

from efface.eraser import Eraser, load
from efface.eraser.errors import EffaceWarning, InputError
from efface.eraser.version import __version__

if TYPE_CHECKING:
    from efface import words
    from efface.comparison import compare
    from efface.measures.audit import audit
    from efface.methods.igbp import IGBP
    from efface.methods.inlp import INLP
    from efface.methods.kernel import KernelErasure
    from efface.methods.leace import LEACE
    from efface.methods.rlace import RLACE
    from efface.methods.shield import Shield

# Imported on first use, so that serving an eraser loads NumPy and safetensors only.
_LAZY = {
    "IGBP": "efface.methods.igbp",
    "INLP": "efface.methods.inlp",
    "KernelErasure": "efface.methods.kernel",
    "LEACE": "efface.methods.leace",
    "RLACE": "efface.methods.rlace",
    "Shield": "efface.methods.shield",
    "audit": "efface.measures.audit",
    "compare": "efface.comparison",
    "words": "efface.words",
}

__all__ = [
    "IGBP",
    "INLP",
    "LEACE",
    "RLACE",
    "EffaceWarning",
    "Eraser",
    "InputError",
    "KernelErasure",
    "Shield",
    "__version__",
    "audit",
    "compare",
    "load",
    "words",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'efface' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name])
    return module if name == "words" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
