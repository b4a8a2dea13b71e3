"""The IGBP paper's GloVe experiment, on the excerpt that ships with the package."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np

from efface.errors import InputError
from efface.evaluation.audit import audit
from efface.evaluation.result import Audit
from efface.methods.shield import Shield


@dataclass(frozen=True)
class Demo:
    audit: Audit
    eraser_path: Path
    report_path: Path


def glove_excerpt() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vectors, each one's side of he − she, and which are test rows. See data/README.md."""
    with (
        (resources.files("efface") / "data" / "glove_gender.npz").open("rb") as stream,
        np.load(stream) as stored,
    ):
        return (
            stored["vectors"].astype(np.float32),
            np.where(stored["is_female"], "female", "male"),
            stored["is_test"],
        )


def run_demo(folder: Path, seed: int = 0, verbose: bool | None = None) -> Demo:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder to write.")
    folder.mkdir(parents=True, exist_ok=True)
    X, gender, test = glove_excerpt()
    eraser = (
        Shield(random_state=seed, verbose=verbose).fit(X[~test], sensitive_features=gender[~test]).eraser_
    )
    eraser.save(folder / "gender.safetensors")
    if not eraser.finished:
        raise KeyboardInterrupt
    result = audit(
        X[test],
        sensitive_features=gender[test],
        eraser=eraser,
        name="gender",
        verbose=verbose,
        random_state=seed,
    )
    result.save(folder / "audit.html")
    return Demo(result, folder / "gender.safetensors", folder / "audit.html")
