"""Finished runs on disk, so that an interrupted reproduction goes on where it stopped."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from efface._utils.atomic import write_bytes
from efface.auditing.provenance import sha256

Run = dict[str, Any]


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


def cell(values: Sequence[float], digits: int = 1, published: str = "") -> str:
    """The mean and deviation, then in brackets the paper's figure."""
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}" + f" [{published}]" * bool(published)


def counted(seeds: int) -> str:
    return "one seed" if seeds == 1 else f"{seeds} seeds"
