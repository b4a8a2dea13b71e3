"""Remove an attribute from embeddings, and measure how much is left."""

import importlib
from typing import TYPE_CHECKING, Any

from efface._version import __version__
from efface.errors import EffaceWarning, InputError, TargetNotMet

if TYPE_CHECKING:
    from efface import integrations, words
    from efface._data.described import label
    from efface.auditing.audit import audit
    from efface.eraser import Eraser, load
    from efface.methods.align import Align
    from efface.methods.codebook import Codebook
    from efface.methods.igbp import IGBP
    from efface.methods.inlp import INLP
    from efface.methods.kernel import KernelErasure
    from efface.methods.leace import LEACE
    from efface.methods.rlace import RLACE
    from efface.methods.shield import Shield
    from efface.scrubbing import Scrubber, scrub
    from efface.text.redactor import Redactor
    from efface.workflows.compare import compare

# Imported on first use, so that the command starts fast and serving loads NumPy and safetensors only.
_SUBPACKAGES = ("integrations", "words")
_MODULE_OF = {
    "Align": "methods.align",
    "Codebook": "methods.codebook",
    "Eraser": "eraser",
    "IGBP": "methods.igbp",
    "INLP": "methods.inlp",
    "KernelErasure": "methods.kernel",
    "LEACE": "methods.leace",
    "RLACE": "methods.rlace",
    "Redactor": "text.redactor",
    "Scrubber": "scrubbing",
    "Shield": "methods.shield",
    "audit": "auditing.audit",
    "compare": "workflows.compare",
    "label": "_data.described",
    "load": "eraser",
    "scrub": "scrubbing",
}

__all__ = [
    "IGBP",
    "INLP",
    "LEACE",
    "RLACE",
    "Align",
    "Codebook",
    "EffaceWarning",
    "Eraser",
    "InputError",
    "KernelErasure",
    "Redactor",
    "Scrubber",
    "Shield",
    "TargetNotMet",
    "__version__",
    "audit",
    "compare",
    "integrations",
    "label",
    "load",
    "scrub",
    "words",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"efface.{name}")
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"efface.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'efface' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
