"""What a reader needs in order to repeat a result."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._utils.paths import Location
from efface._version import __version__


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "scikit-learn")}
    return {"efface": __version__, "python": platform.python_version(), **libraries}


def sha256(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def file_record(role: str, path: Location) -> dict[str, str]:
    """The hash is that of the file's bytes, as `sha256sum` prints it."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
    return {"role": role, "path": str(path), "sha256": digest.hexdigest()}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def fingerprint(data: Dataset) -> dict[str, str]:
    columns = [labels.values for labels in (data.attribute, data.task, data.groups) if labels is not None]
    columns += [column.values for column in data.attribute.columns.values()]
    if data.matches is not None:
        columns += [*data.matches.ids.nonzero(), data.matches.is_query]
    return {"vectors": sha256(data.X), "labels": sha256(*columns)}


def provenance(seed: int, hashes: dict[str, str]) -> dict[str, Any]:
    return {"seed": seed, "versions": versions(), "sha256": hashes}
