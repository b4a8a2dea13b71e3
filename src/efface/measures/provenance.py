"""What a reader needs in order to repeat a result."""

import hashlib
import platform
from importlib import metadata
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._version import __version__


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "scikit-learn")}
    return {"efface": __version__, "python": platform.python_version(), **libraries}


def sha256(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def fingerprint(data: Dataset) -> dict[str, str]:
    columns = [labels.values for labels in (data.attribute, data.task, data.groups) if labels is not None]
    return {"vectors": sha256(data.X), "labels": sha256(*columns)}


def provenance(seed: int, hashes: dict[str, str]) -> dict[str, Any]:
    return {"seed": seed, "versions": versions(), "sha256": hashes}
