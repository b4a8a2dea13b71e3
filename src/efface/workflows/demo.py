"""The main job, on the recordings that ship with the package."""

from importlib import resources
from pathlib import Path

import numpy as np

from efface.auditing.result import Audit
from efface.eraser import Eraser
from efface.errors import InputError
from efface.methods.shield import Shield

ERASER, REPORT = "speaker.safetensors", "audit.html"


def voices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each recording's vector, speaker and digit. See data/README.md."""
    with (resources.files("efface") / "data" / "voices.npz").open("rb") as stream, np.load(stream) as stored:
        return stored["vectors"].astype(np.float32), stored["speaker"], stored["digit"]


def run_demo(folder: Path, seed: int, max_leakage: float) -> tuple[Eraser, Audit]:
    """Fit, and write the eraser and its report in the folder."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder to write.")
    folder.mkdir(parents=True, exist_ok=True)
    X, speaker, digit = voices()
    shield = Shield(max_leakage=max_leakage, random_state=seed)
    shield.fit(X, digit, sensitive_features={"the speaker": speaker})
    assert shield.report_ is not None
    shield.eraser_.save(folder / ERASER)
    shield.report_.save(folder / REPORT)
    return shield.eraser_, shield.report_
