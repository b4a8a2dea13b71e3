"""The eraser: a frozen sequence of steps."""

import copy
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import IO, Any

import numpy as np

from efface._utils.atomic import write_bytes
from efface._utils.paths import StrPath, locate
from efface.eraser import file
from efface.eraser.batches import Atlas, BatchShift, PickBatch, batch_numbers, check_same_order
from efface.eraser.check import Check, compare_encoders, find_grid, find_problems, other_dimension
from efface.eraser.fitted_rows import MIN_ROWS, Sample, Sketch, Summary, summarise
from efface.eraser.inputs import as_floats, check_finite, in_given_order, narrowed
from efface.eraser.record import FitRecord, chained_infos
from efface.eraser.steps import Step, run_steps
from efface.errors import InputError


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
    """Call it on vectors to erase them. It is immutable, and needs no labels, although an aligner can use them.

    Parameters
    ----------
    steps : iterable of Step
        The maps to apply, in order.
    width : int
        The dimension of the vectors.
    info : mapping, optional
        The fit's record. It must be plain JSON.
    points : iterable of iterables of Step
        Other sequences of steps that the fit found, from weakest to strongest; see `at`.
    fitted : Sketch, optional
        A sketch of the rows that it was fitted on.
    summary : Summary, optional
        A description of those rows, which `check` needs; see `with_summary`.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        width: int,
        info: Mapping[str, Any] | None = None,
        *,
        points: Iterable[Iterable[Step]] = (),
        fitted: Sketch | None = None,
        summary: Summary | None = None,
    ) -> None:
        routes = [tuple(steps), *map(tuple, points)]
        frozen = {step: step.converted(_frozen) for step in {step for route in routes for step in route}}
        self._steps, *self._points = (tuple(frozen[step] for step in route) for route in routes)
        self._width = int(width)
        self._info = json.loads(json.dumps(dict(info or {})))
        self._fitted = fitted
        self._summary = summary
        self._steps_by_type: dict[type, list[Step]] = {}

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    @property
    def width(self) -> int:
        return self._width

    @property
    def fitted_sketch(self) -> Sketch | None:
        return self._fitted

    @property
    def info(self) -> dict[str, Any]:
        """A copy of all that the fit recorded."""
        return copy.deepcopy(self._info)

    @property
    def record(self) -> FitRecord:
        """How the fit ended."""
        return FitRecord.from_info(self._info)

    @property
    def targets(self) -> list[float]:
        """The `max_leakage` that it was fitted to, or those of the erasers that it chains."""
        records = map(FitRecord.from_info, chained_infos(self._info))
        return [record.target for record in records if record.target is not None]

    @property
    def encoder(self) -> dict[str, Any]:
        """What made the fitted vectors, as far as their file said."""
        return copy.deepcopy(self._info.get("encoder") or {})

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
        return self.record.finished

    @property
    def rounds(self) -> int:
        return sum(step.rounds for step in self._steps)

    @property
    def n_points(self) -> int:
        return len(self._points)

    @property
    def batches(self) -> dict[str, list[str]]:
        """The batches that an aligner knows, by attribute. An unnamed attribute is "". Other erasers have none."""
        return {picker.attribute: list(picker.batches) for picker in self.pickers}

    @property
    def is_aligner(self) -> bool:
        """Whether it only removes a batch effect, and so hides nothing."""
        return bool(self._steps) and all(
            isinstance(step, PickBatch | BatchShift | Atlas) for step in self._steps
        )

    @property
    def pickers(self) -> list[PickBatch]:
        return [step for step in self._steps if isinstance(step, PickBatch)]

    @property
    def can_check(self) -> bool:
        """Whether it has the summary of its fitted rows that `check` needs."""
        return self._summary is not None

    def __call__(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Erase vectors, and return them in their own float type.

        Parameters
        ----------
        X : array of shape (..., dimension)
            The vectors: an array, a torch tensor, a data frame, or a column of lists.
        sensitive_features : array or data frame, optional
            For an aligner, each row's batch. Where it is not given, or is None or NaN, it is predicted.
        """
        vectors = as_floats(X)
        rows = self._checked_rows(vectors)
        batches = []
        if sensitive_features is not None:
            batches = batch_numbers(self.pickers, sensitive_features, len(rows))
            check_same_order(X, sensitive_features)
        with np.errstate(over="ignore"):  # it is reported with its row
            erased = self._run(rows, batches)
        return in_given_order(X, narrowed(erased, rows.dtype).reshape(vectors.shape))

    def _checked_rows(self, vectors: np.ndarray) -> np.ndarray:
        self.check_width(vectors.shape[-1] if vectors.ndim else 0)
        rows = vectors.reshape(-1, self._width)
        check_finite(rows)
        return rows

    def _run(self, rows: np.ndarray, batches: Sequence[np.ndarray] = ()) -> np.ndarray:
        dtype = np.float64 if rows.itemsize > 4 else np.float32
        if dtype not in self._steps_by_type:
            self._steps_by_type[dtype] = [step.converted(partial(_widened, dtype)) for step in self._steps]
        return run_steps(self._steps_by_type[dtype], rows, dtype, batches)

    def check(self, X: Any, encoder: Mapping[str, Any] | None = None) -> Check:
        """Say whether rows are unlike those that it was fitted on, in which case it may not erase them.

        Parameters
        ----------
        X : array of shape (..., dimension)
            Vectors before erasure. At most 2,048 are sampled.
        encoder : mapping, optional
            Their encoder's "model", "pooling" and "prompt", to compare with the one in `info`.
        """
        vectors = as_floats(X)
        if vectors.ndim and vectors.shape[-1] != self._width:
            return other_dimension(vectors.shape[-1], self._width)
        summary = self.require_summary()
        if not vectors.size:
            raise InputError("There are no rows to check.")
        rows = Sample(self._checked_rows(vectors)).rows
        problems = find_grid(self._steps, rows) if self.targets else {}  # no other promises to hide a grid
        problems |= find_problems(summary, rows, self._run) | compare_encoders(self.encoder, encoder)
        return Check(problems, len(rows))

    def require_summary(self) -> Summary:
        """Return the summary of its fitted rows, or raise `InputError` if it has none."""
        if self._summary is None:
            raise InputError(
                "This eraser has no summary of its fitted rows: an earlier release made it, or it had fewer than "
                f"{MIN_ROWS} rows. Fit it again, or add one with eraser.with_summary(X)."
            )
        return self._summary

    def check_width(self, width: int, source: str = "these vectors") -> None:
        """Raise `InputError` unless it takes vectors of this dimension. `source` names them in the message."""
        if width != self._width:
            raise InputError(
                f"The eraser takes vectors of dimension {self._width}, but the dimension of {source} is {width}. "
                "Use the encoder that it was fitted for."
            )

    def _changed(self, steps: Iterable[Step], info: Mapping[str, Any], **more: Any) -> "Eraser":
        summary = self._summary and self._summary.for_other_steps()
        kept: dict[str, Any] = {"fitted": self._fitted, "summary": summary}
        return Eraser(steps, self._width, info, **(kept | more))

    def _picked_info(self, **entries: Any) -> dict[str, Any]:
        """The record without what it says of the fit's own choice."""
        about_choice = ("failure", "target", "audit", "budget_met", "merged_types", "task_leakage")
        return {key: value for key, value in self._info.items() if key not in about_choice} | entries

    def then(self, other: "Eraser") -> "Eraser":
        """Return this eraser followed by another.

        Parameters
        ----------
        other : Eraser
            It should have been fitted on this one's output.
        """
        other.check_width(self._width, "the first eraser's output")
        info: dict[str, Any] = {
            "method": f"{self.method}+{other.method}",
            "finished": self.finished and other.finished,
            "parts": [self._info, other._info],
        }
        if "encoder" in self._info:
            info["encoder"] = self._info["encoder"]
        if described := [part["described"] for part in (self._info, other._info) if "described" in part]:
            info["described"] = described[0]
        if failures := [each.record.failure for each in (self, other) if each.record.failure]:
            info["failure"] = " ".join(failures)
        if all("attribute_columns" in part for part in info["parts"]):
            names = (name for part in info["parts"] for name in part["attribute_columns"])
            info["attribute_columns"] = list(dict.fromkeys(names))
        sketches = [each for each in (self._fitted, other._fitted) if each]
        fitted = reduce(Sketch.__add__, sketches) if sketches else None
        return self._changed(self._steps + other._steps, info, fitted=fitted)

    def first(self, rounds: int) -> "Eraser":
        """Return the eraser without its later rounds. Steps that are not rounds stay.

        Parameters
        ----------
        rounds : int
            The number of rounds to keep.
        """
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
        stopped = f"It was cut to {rounds} rounds."
        return self._changed(steps, self._picked_info(history=history, point=None, stopped=stopped))

    def at(self, point: int) -> "Eraser":
        """Return another point on the trade-off that the fit measured.

        Parameters
        ----------
        point : int
            Its index in `history`.
        """
        if not self._points:
            raise InputError(f"This {self.method} eraser has no trade-off points. Only Shield records them.")
        if not 0 <= point < len(self._points):
            raise InputError(f"The eraser has points 0 to {len(self._points) - 1}, not {point}.")
        info = self._picked_info(point=point, stopped=f"Point {point} was picked after the fit.")
        return self._changed(self._points[point], info, points=self._points)

    def with_info(self, **entries: Any) -> "Eraser":
        """Return the same eraser with more in its record.

        Parameters
        ----------
        **entries
            Plain JSON values, such as a note on what it is for.
        """
        return self._changed(self._steps, self._info | entries, points=self._points, summary=self._summary)

    def with_summary(self, X: Any) -> "Eraser":
        """Return the same eraser with the summary that `check` compares rows with. Every fit adds one.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The rows that it was fitted on, or a sample of them.
        """
        with np.errstate(all="ignore"):  # rows that float32 cannot describe get no summary
            summary = summarise(Sample(self._checked_rows(as_floats(X))).rows, self._run)
        return self._changed(self._steps, self._info, points=self._points, summary=summary)

    def share_fitted(self, X: np.ndarray) -> float:
        """Estimate the share of rows that the eraser was fitted on. It is 0 unless it is significant.

        It takes a few hundred rows: the eraser's file cannot confirm a single one.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            Vectors before erasure.
        """
        return 0.0 if self._fitted is None else self._fitted.share_of([as_floats(X)])

    def to_bytes(self) -> bytes:
        """Return the content of its file."""
        parts = self._steps, self._points, self._width, self._info, self._fitted, self._summary
        return file.encode(file.Contents(*parts))

    @staticmethod
    def from_bytes(content: bytes, source: str = "The eraser") -> "Eraser":
        """Return the eraser that `to_bytes` wrote, with the same checks as `load`.

        Parameters
        ----------
        content : bytes
            The content of an eraser file.
        source : str
            Names it in messages.
        """
        return _read(io.BytesIO(content), source)

    def save(self, path: StrPath) -> None:
        """Write its file.

        Parameters
        ----------
        path : path or URI
            A file that is there already is replaced only once the new one is whole.
        """
        write_bytes(path, self.to_bytes())

    def __repr__(self) -> str:
        unfinished = "" if self.finished else ", unfinished"
        return f"Eraser({self.method}, width={self._width}, steps={len(self._steps)}{unfinished})"


def _read(stream: IO[bytes], source: object) -> Eraser:
    steps, points, width, info, fitted, summary = file.read(stream, source)
    return Eraser(steps, width, info, points=points, fitted=fitted, summary=summary)


def load(path: StrPath) -> Eraser:
    """Open an eraser file. Nothing in it is executed.

    Parameters
    ----------
    path : path or URI
        The file.
    """
    path = locate(path)
    if not path.is_file():
        raise InputError(f"There is no eraser file at {path}.")
    with path.open("rb") as stream:
        return _read(stream, path)
