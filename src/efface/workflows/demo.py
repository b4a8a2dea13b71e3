"""The IGBP paper's GloVe experiment, on the excerpt that ships with the package."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from efface.errors import InputError
from efface.evaluation.audit import audit
from efface.evaluation.result import Audit
from efface.methods.shield import Shield

TARGET = 5


@dataclass(frozen=True)
class Demo:
    """The audits of the default eraser and of one fitted to a target, and the files that were written."""

    audit: Audit
    target_audit: Audit
    paths: list[Path]  # each audit's eraser, then its report

    @property
    def eraser_path(self) -> Path:
        return self.paths[0]

    @property
    def report_path(self) -> Path:
        return self.paths[1]

    def summary(self) -> list[str]:
        lines = []
        for name, result in {
            "Default": self.audit,
            f"With --max-leakage {TARGET}": self.target_audit,
        }.items():
            assert result.kept is not None
            after, kept = result.after, result.kept
            line = f"{name}: gender is read at {after.leakage:.1f}% (chance is {result.chance:.0f}%)"
            if after.with_eraser is not None:
                line += f", or at {after.with_eraser.score:.1f}% by one who has the eraser"
            lines.append(
                f"{line}. It keeps {kept.retained:.0f}% of the variance and {kept.neighbours:.0f}% of the neighbours."
            )
        return lines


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
    rows: dict[str, Any] = {
        "sensitive_features": gender[test],
        "fit_X": X[~test],
        "fit_sensitive_features": gender[~test],
    }
    options: dict[str, Any] = {"name": "gender", "verbose": verbose, "random_state": seed}
    audits, paths = [], []
    for target, eraser_name, report_name in (
        (None, "gender", "audit"),
        (TARGET, "gender-chance", "audit-chance"),
    ):
        shield = Shield(max_leakage=target, random_state=seed, verbose=verbose)
        eraser = shield.fit(X[~test], sensitive_features=gender[~test]).eraser_
        if not eraser.finished:
            raise KeyboardInterrupt
        paths += [folder / f"{eraser_name}.safetensors", folder / f"{report_name}.html"]
        eraser.save(paths[-2])
        audits.append(
            audit(X[test], eraser=eraser, max_leakage=target, quick=target is not None, **rows, **options)
        )
        audits[-1].save(paths[-1])
    return Demo(audits[0], audits[1], paths)
