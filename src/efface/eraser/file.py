"""The eraser file: safetensors, with one metadata key that holds sorted JSON. See docs/formats.md."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from efface.eraser.steps import KINDS, Step, forward, gather
from efface.errors import InputError

FORMAT_VERSION = max(step.format_version for step in KINDS.values())
KEY = "efface"
MAX_HEADER_BYTES = 32 * 2**20
MAX_WIDTH = 65_536


class Contents(NamedTuple):
    steps: Sequence[Step]
    points: Sequence[Sequence[Step]]
    width: int
    info: dict[str, Any]
    fitted: np.ndarray


def encode(contents: Contents) -> bytes:
    # Points share most of their steps, so each step is stored once and named by its number.
    distinct = dict.fromkeys(step for route in (contents.steps, *contents.points) for step in route)
    number = {step: index for index, step in enumerate(distinct)}
    header = contents.info | {
        # The lowest version that can hold these steps, so that older servers read what they can.
        "format_version": max((step.format_version for step in number), default=1),
        "width": contents.width,
        "steps": [{"kind": step.kind, **step.settings()} for step in number],
        "route": [number[step] for step in contents.steps],
        "points": [[number[step] for step in point] for point in contents.points],
    }
    tensors = {f"{number[step]}/{name}": array for step in number for name, array in step.arrays().items()}
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    metadata = {KEY: json.dumps(header, sort_keys=True)}
    return safetensors.numpy.save(tensors | {"fitted": contents.fitted}, metadata)


def read(path: Path) -> Contents:
    header = _read_header(path)
    try:
        return _decode(header, safetensors.numpy.load_file(path))
    except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged eraser file ({error}). Copy or fit it again.") from error


def _read_header(path: Path) -> dict[str, Any]:
    """Tell a foreign, cut or newer file apart, which safetensors' own errors do not."""
    if not path.is_file():
        raise InputError(f"There is no eraser file at {path}.")
    foreign = InputError(f"{path} is not an eraser file. `efface fit` writes one.")
    cut_short = InputError(f"{path} is cut short. Copy or fit the eraser again.")
    with path.open("rb") as stream:
        start = stream.read(9)
        length, size = int.from_bytes(start[:8], "little"), path.stat().st_size
        if len(start) < 9:
            raise cut_short
        if start[8:] != b"{":
            raise foreign
        if length > MAX_HEADER_BYTES:
            raise InputError(f"{path} has a header of {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}.")
        if 8 + length > size:
            raise cut_short
        try:
            entries = json.loads(b"{" + stream.read(max(length - 1, 0)))
            header = dict(json.loads(entries.pop("__metadata__")[KEY]))
            version = int(header.pop("format_version"))
            end = max((int(entry["data_offsets"][1]) for entry in entries.values()), default=0)
        except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise foreign from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is in a newer format (version {version}; this efface reads up to {FORMAT_VERSION}). "
            "Upgrade efface."
        )
    if 8 + length + end > size:
        raise cut_short
    return header


def _decode(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> Contents:
    width, fitted = header.pop("width"), tensors.pop("fitted")
    if not (isinstance(width, int) and 0 < width <= MAX_WIDTH):
        raise ValueError(f"its width is {width}, and the limit is {MAX_WIDTH:,}")
    if fitted.dtype != np.uint64 or fitted.ndim != 1:
        raise ValueError("its row hashes are malformed")
    arrays: dict[int, dict[str, np.ndarray]] = {}
    for name, array in tensors.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError(f"{name} is not an array of finite floats")
        step, _, field = name.partition("/")
        arrays.setdefault(int(step), {})[field] = array
    pool = [
        KINDS[settings.pop("kind")](**settings, **gather(arrays[index]))
        for index, settings in enumerate(header.pop("steps"))
    ]
    steps, *points = ([pool[i] for i in route] for route in (header.pop("route"), *header.pop("points")))
    for route in (steps, *points):
        _check_shapes(route, width)
    return Contents(steps, points, width, header, fitted)


def _check_shapes(route: list[Step], width: int) -> None:
    rows = forward(route, np.zeros((0, width), np.float32))
    if rows.shape != (0, width):
        raise ValueError("its steps do not return vectors of its width")
