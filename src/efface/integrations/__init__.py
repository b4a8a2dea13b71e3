"""Erasers inside other stacks. Each module needs its extra, and is imported on first use."""

import importlib
from types import ModuleType

_MODULES = ("onnx", "ray", "sentence_transformers", "torch")


def __getattr__(name: str) -> ModuleType:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
