"""The eraser: a frozen sequence of steps."""

import copy
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from efface._utils.atomic import StrPath, check_destination, write_bytes
from efface._utils.threads import parallel_map
from efface.eraser import file, sketch
from efface.eraser.rows import as_floats, check_finite
from efface.eraser.steps import Step, forward
from efface.errors import InputError

BLOCK_ROWS = 512  # a block and its temporaries stay in the processor's cache through every step
LONG_JOB = 50_000  # rows × steps, from which a thread for each core is worth starting


def run_steps(steps: Sequence[Step], rows: np.ndarray, dtype: Any = np.float32) -> np.ndarray:
    """Take a matrix through steps whose arrays are of `dtype` or wider, block by block."""

    def through(start: int) -> np.ndarray:
        block = np.ascontiguousarray(rows[start : start + BLOCK_ROWS], dtype)
        return forward(steps, block, cast=lambda x: x.astype(dtype, copy=False))

    threaded = len(rows) * len(steps) >= LONG_JOB and find_spec("threadpoolctl") is not None
    starts, result = range(0, max(len(rows), 1), BLOCK_ROWS), None
    for start, block in zip(starts, (parallel_map if threaded else map)(through, starts), strict=True):
        if result is None:
            result = np.empty((len(rows), block.shape[1]), rows.dtype)
        result[start : start + BLOCK_ROWS] = block
    assert result is not None
    return result


def _widened(dtype: Any, array: np.ndarray) -> np.ndarray:
    """Linear steps stay float64. In float32 a ten-millionth of the erased score would be left, in a direction
    where nothing else hides it from a whitening adversary.
    """
    return array.astype(np.promote_types(array.dtype, dtype), copy=False)


def _frozen(array: np.ndarray) -> np.ndarray:
    if array.flags.writeable or not array.flags.c_contiguous:
        array = np.array(array, order="C")
        array.flags.writeable = False
    return array


class Eraser:
    """Call it on vectors to erase them. It is immutable, and needs no labels.

    `points` are other sequences of steps that the fit found, from weakest to strongest; see `at`.
    `fitted` is a sketch of the hashes of the rows it was fitted on.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        width: int,
        info: Mapping[str, Any] | None = None,
        *,
        points: Iterable[Iterable[Step]] = (),
        fitted: np.ndarray | None = None,
    ) -> None:
        routes = [tuple(steps), *map(tuple, points)]
        frozen = {step: step.converted(_frozen) for step in {step for route in routes for step in route}}
        self._steps, *self._points = (tuple(frozen[step] for step in route) for route in routes)
        self._width = int(width)
        self._info = json.loads(json.dumps(dict(info or {})))
        self._fitted = _frozen(np.empty(0, np.uint64) if fitted is None else fitted)
        self._steps_by_type: dict[type, list[Step]] = {}

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    @property
    def width(self) -> int:
        return self._width

    @property
    def fitted_sketch(self) -> np.ndarray:
        """The smallest hashes of the rows that it was fitted on."""
        return self._fitted

    @property
    def info(self) -> dict[str, Any]:
        """A copy of all that the fit recorded."""
        return copy.deepcopy(self._info)

    @property
    def method(self) -> str:
        return str(self._info.get("method", "custom"))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.info.get("settings", {}))

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self.info.get("history", []))

    @property
    def finished(self) -> bool:
        """False if the fit was interrupted. The eraser then holds the rounds that were complete."""
        return bool(self._info.get("finished", True))

    @property
    def rounds(self) -> int:
        return sum(step.rounds for step in self._steps)

    @property
    def n_points(self) -> int:
        return len(self._points)

    def __call__(self, X: Any) -> np.ndarray:
        """Erase vectors of any leading shape, and return them in their own float type."""
        vectors = as_floats(X)
        self.check_width(vectors.shape[-1] if vectors.ndim else 0)
        rows = vectors.reshape(-1, self._width)
        check_finite(rows)
        dtype = np.float64 if rows.itemsize > 4 else np.float32
        if dtype not in self._steps_by_type:
            self._steps_by_type[dtype] = [step.converted(partial(_widened, dtype)) for step in self._steps]
        return run_steps(self._steps_by_type[dtype], rows, dtype).reshape(vectors.shape)

    def check_width(self, width: int, source: str = "these vectors") -> None:
        if width != self._width:
            raise InputError(
                f"The eraser takes vectors of width {self._width}, but the width of {source} is {width}. "
                "Use the encoder that it was fitted for."
            )

    def then(self, other: "Eraser") -> "Eraser":
        """This eraser followed by another, which should have been fitted on this one's output."""
        other.check_width(self._width, "the first eraser's output")
        info = {
            "method": f"{self.method}+{other.method}",
            "finished": self.finished and other.finished,
            "parts": [self._info, other._info],
        }
        fitted = sketch.merge(self._fitted, other._fitted)
        return Eraser(self._steps + other._steps, self._width, info, fitted=fitted)

    def first(self, rounds: int) -> "Eraser":
        """The eraser without the rounds after its first `rounds`. Steps that are not rounds stay."""
        if not 0 <= rounds <= self.rounds:
            raise InputError(f"The eraser has {self.rounds} rounds, so it cannot be cut to {rounds}.")
        steps, left = [], rounds
        for step in self._steps:
            if not step.rounds:
                steps.append(step)
            elif left > 0:
                steps.append(step.first(left))
                left -= step.rounds
        history = [entry for entry in self.history if entry.get("round", rounds + 1) <= rounds]
        info = self._info | {"history": history, "point": None, "stopped": f"It was cut to {rounds} rounds."}
        return Eraser(steps, self._width, info, fitted=self._fitted)

    def at(self, point: int) -> "Eraser":
        """Another point on the trade-off that the fit measured, by its index in `history`."""
        if not self._points:
            raise InputError(f"This {self.method} eraser has no trade-off points. Only Shield records them.")
        if not 0 <= point < len(self._points):
            raise InputError(f"The eraser has points 0 to {len(self._points) - 1}, not {point}.")
        info = self._info | {"point": point, "stopped": f"Point {point} was picked after the fit."}
        return Eraser(self._points[point], self._width, info, points=self._points, fitted=self._fitted)

    def with_info(self, **entries: Any) -> "Eraser":
        """The same eraser with these entries in its record, such as a note on what it is for."""
        return Eraser(
            self._steps, self._width, self._info | entries, points=self._points, fitted=self._fitted
        )

    def share_fitted(self, X: np.ndarray) -> float:
        """Estimate the share of these rows that the eraser was fitted on."""
        return sketch.share_seen(self._fitted, X)

    def to_bytes(self) -> bytes:
        return file.encode(file.Contents(self._steps, self._points, self._width, self._info, self._fitted))

    def save(self, path: StrPath) -> None:
        write_bytes(check_destination(path), self.to_bytes())

    def __repr__(self) -> str:
        unfinished = "" if self.finished else ", unfinished"
        return f"Eraser({self.method}, width={self._width}, steps={len(self._steps)}{unfinished})"


def load(path: StrPath) -> Eraser:
    """Open an eraser file. Nothing in it is executed."""
    steps, points, width, info, fitted = file.read(Path(path))
    return Eraser(steps, width, info, points=points, fitted=fitted)
