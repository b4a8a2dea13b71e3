"""What the benchmarks share: clocks, memory, synthetic rows and printed tables."""

import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of some runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def megabytes(field: str = "VmHWM") -> float:
    """This process's peak resident memory, or with VmRSS its present one. Linux only."""
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024 / 1e6


def cost(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that the work takes, and the most megabytes that it adds."""
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS")
    return seconds(work), megabytes() - before


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that one measurement's freed memory is not there for the next to use."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(*arguments: object) -> None:
    """Run Python with these arguments. What it says on standard error is shown."""
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def run_efface(*arguments: object) -> None:
    run("-m", "efface", *arguments)


def synthetic(rows: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vectors, an attribute that lies in their means and variances, and a task."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, width), np.float32)
    z, y = rng.integers(2, size=(2, rows))
    X[:, 8:40] *= 1 + 0.5 * z[:, None]
    X[:, :4] += z[:, None]
    X[:, 4:8] += y[:, None]
    return X, z, y


def markdown(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def glove_excerpt() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vectors, each one's side of he − she, and which are test rows. See data/README.md."""
    with np.load(Path(__file__).parent / "data" / "glove_gender.npz") as stored:
        return (
            stored["vectors"].astype(np.float32),
            np.where(stored["is_female"], "female", "male"),
            stored["is_test"],
        )
