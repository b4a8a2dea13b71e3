"""Finished runs on disk, so that an interrupted reproduction goes on where it stopped."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import efface
from efface._utils.atomic import write_bytes
from efface.auditing.provenance import sha256

Run = dict[str, Any]
Sections = Iterator[tuple[str, str]]  # a title and its Markdown


def digest(*inputs: Any) -> str:
    """Of arrays by their content, and of anything else by its text."""
    parts = [sha256(each) if isinstance(each, np.ndarray) else each for each in inputs]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "runs").mkdir(parents=True, exist_ok=True)

    def path(self, suffix: str, *inputs: Any) -> Path:
        return self.folder / "runs" / f"{digest(*inputs)}{suffix}"

    def run(self, title: str, work: Callable[[], Run], *inputs: Any) -> Run:
        """The work's result, done once for this title and these inputs."""
        if not (path := self.path(".json", title, *inputs)).exists():
            print(title, flush=True)
            write_bytes(path, json.dumps(work()).encode())
        return json.loads(path.read_text())


def fitted(estimator: Any, seed: int, X: np.ndarray, z: np.ndarray, y: Any = None) -> efface.Eraser:
    """An eraser that misses its target is scored all the same, as in `compare`."""
    try:
        eraser = clone(estimator).set_params(random_state=seed).fit(X, y, sensitive_features=z).eraser_
    except efface.TargetNotMet as error:
        eraser = error.eraser
    if not eraser.finished:
        raise KeyboardInterrupt
    return eraser


def cell(values: Sequence[float], digits: int = 1, published: str = "") -> str:
    """The mean and deviation, then in brackets the paper's figure."""
    text = f"{np.mean(values):.{digits}f}" if len(values) else "–"
    if np.ptp(values or [0]):
        text += f" ± {np.std(values, ddof=1):.{digits}f}"
    return f"{text} [{published}]" if published else text


def row(runs: Sequence[Run], digits: Mapping[str, int], published: Sequence[str] = ()) -> list[str]:
    """A cell for each key of `digits`. The paper's figures go with the first keys."""
    return [
        cell([run[key] for run in runs if key in run], digits[key], theirs)
        for key, theirs in itertools.zip_longest(digits, published, fillvalue="")
    ]


def counted(seeds: int) -> str:
    return "one seed" if seeds == 1 else f"{seeds} seeds"
