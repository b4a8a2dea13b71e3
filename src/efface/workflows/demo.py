"""The IGBP paper's GloVe experiment, on the excerpt that ships with the package."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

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
    trade_off: Sequence[dict[str, Any]] = ()

    def ends(self) -> list[str]:
        """What this eraser leaves, and the point at the other end of the trade-off."""
        after, kept = self.audit.after, self.audit.kept
        assert kept is not None
        with_eraser = None if after.with_eraser is None else after.with_eraser.score
        own = _describe(after.leakage, with_eraser, kept.retained, kept.neighbours)
        if self.audit.gate is not None:
            return [f"With --max-leakage {self.audit.gate.threshold:g}, {own}"]
        last = self.trade_off[-1]
        noisy = _describe(last["leakage"], last["with_eraser"], last["retained"], last["neighbours"])
        return [
            f"By default, {own}",
            f"Nearest to chance, on rows that the fit held out, {noisy}",
            "To fit and audit an eraser at that end: efface demo --max-leakage 5",
        ]


def _describe(leakage: float, with_eraser: float | None, retained: float, neighbours: float) -> str:
    attack = "" if with_eraser is None else f", or at {with_eraser:.1f}% with the eraser's file"
    return (
        f"gender is read at {leakage:.1f}%{attack}. "
        f"That keeps {retained:.0f}% of the variance and {neighbours:.0f}% of the neighbours."
    )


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


def run_demo(
    folder: Path, seed: int = 0, verbose: bool | None = None, max_leakage: float | None = None
) -> Demo:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder to write.")
    folder.mkdir(parents=True, exist_ok=True)
    X, gender, test = glove_excerpt()
    shield = Shield(max_leakage=max_leakage, random_state=seed, verbose=verbose)
    eraser = shield.fit(X[~test], sensitive_features=gender[~test]).eraser_
    if not eraser.finished:
        raise KeyboardInterrupt
    suffix = "" if max_leakage is None else f"-{max_leakage:g}"
    eraser_path, report_path = folder / f"gender{suffix}.safetensors", folder / f"audit{suffix}.html"
    eraser.save(eraser_path)
    result = audit(
        X[test],
        sensitive_features=gender[test],
        eraser=eraser,
        fit_X=X[~test],
        fit_sensitive_features=gender[~test],
        max_leakage=max_leakage,
        name="gender",
        verbose=verbose,
        random_state=seed,
    )
    result.save(report_path)
    return Demo(result, eraser_path, report_path, eraser.history)
