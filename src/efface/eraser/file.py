"""The eraser file: safetensors, with one metadata key that holds sorted JSON. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from efface.eraser.fitted_rows import Sketch, Summary
from efface.eraser.steps import KINDS, Step, forward, gather
from efface.errors import InputError

MAX_HEADER_BYTES = 32 * 2**20
MAX_WIDTH = 65_536
EXTRA = "-1/"  # starts the names of tensors that belong to no step
CHECKSUM = f"{EXTRA}sha256"
SUMMARY = f"{EXTRA}summary."


class FileType(NamedTuple):
    noun: str
    key: str  # of the metadata
    version: int
    command: str  # that writes one


ERASER = FileType("an eraser", "efface", 5, "efface fit")
SCRUBBER = FileType("a scrubber", "efface_scrubber", 2, "efface scrub")


class Contents(NamedTuple):
    steps: Sequence[Step]
    points: Sequence[Sequence[Step]]
    width: int
    info: dict[str, Any]
    fitted: Sketch | None
    summary: Summary | None = None


def encode(contents: Contents) -> bytes:
    # Points share most of their steps, so each step is stored once and named by its number.
    distinct = dict.fromkeys(step for route in (contents.steps, *contents.points) for step in route)
    number = {step: index for index, step in enumerate(distinct)}
    header = contents.info | {
        "format_version": ERASER.version,
        "width": contents.width,
        "steps": [{"kind": step.kind, **step.settings()} for step in number],
        "route": [number[step] for step in contents.steps],
        "points": [[number[step] for step in point] for point in contents.points],
    }
    tensors = {f"{number[step]}/{name}": array for step in number for name, array in step.arrays().items()}
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    if contents.fitted is not None:
        contents.fitted.store(header, tensors)
    if contents.summary is not None:
        for name, array in vars(contents.summary).items():
            tensors[SUMMARY + name] = np.asarray(array, order="C")
    record = json.dumps(header, sort_keys=True)
    return safetensors.numpy.save(tensors | {CHECKSUM: _checksum(record, tensors)}, {ERASER.key: record})


def _checksum(record: str, tensors: dict[str, np.ndarray]) -> np.ndarray:
    """SHA-256 of the record and of each tensor's name, type, shape and bytes, with a float for each byte."""
    digest = hashlib.sha256(record.encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8).astype(np.float32)


def read(stream: IO[bytes], source: object) -> Contents:
    """`source` names the file in messages."""
    with opened(stream, source, ERASER) as (record, tensors):
        stored = tensors.pop(CHECKSUM, None)
        if stored is not None and stored.tobytes() != _checksum(record, tensors).tobytes():
            raise ValueError("its checksum does not match")
        if stored is None and any(name.startswith("-") for name in tensors):
            raise ValueError("its checksum is missing")
        return _decode(json.loads(record), tensors)


@contextmanager
def opened(stream: IO[bytes], source: object, kind: FileType) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yield a file's record and tensors. What goes wrong in decoding them is reported as damage."""
    record, size = _read_header(stream, source, kind)
    stream.seek(0)
    if len(content := stream.read()) < size:
        raise InputError(f"{source} is cut short. Copy or fit it again.")
    try:
        yield record, safetensors.numpy.load(content)
    except InputError:
        raise
    except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{source} is {kind.noun} file, but damaged ({error}). Copy or fit it again."
        ) from error


def _read_header(stream: IO[bytes], source: object, kind: FileType) -> tuple[str, int]:
    """The record, and the file's full size. The rest is not read, since a foreign file may be very large.

    safetensors gives the metadata neither of bytes in memory, nor of a file that is cut short.
    """
    start = stream.read(9)
    length = int.from_bytes(start[:8], "little")
    foreign = InputError(f"{source} is not {kind.noun} file. `{kind.command}` writes one.")
    if start[8:] not in (b"", b"{"):
        raise foreign
    if length > MAX_HEADER_BYTES and len(start) == 9:
        raise InputError(f"{source} has a header of {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}.")
    if len(start) < 9 or len(text := b"{" + stream.read(max(length - 1, 0))) < length:
        raise InputError(f"{source} is cut short. Copy or fit it again.")
    if kind is ERASER and json.dumps(SCRUBBER.key).encode() in text:
        raise InputError(f"{source} is a scrubber file. Open it with efface.Scrubber.load.")
    try:
        entries = json.loads(text)
        record = entries.pop("__metadata__")[kind.key]
        version = int(json.loads(record)["format_version"])
        end = max((int(entry["data_offsets"][1]) for entry in entries.values()), default=0)
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise foreign from error
    if version > kind.version:
        raise InputError(
            f"{source} is in a newer format (version {version}; this efface reads up to {kind.version}). "
            "Upgrade efface."
        )
    return record, 8 + length + end


def _decode(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> Contents:
    del header["format_version"]
    width, fitted = header.pop("width"), Sketch.taken_from(header, tensors)
    if not (isinstance(width, int) and 0 < width <= MAX_WIDTH):
        raise ValueError(f"its dimension is {width}, and the limit is {MAX_WIDTH:,}")
    arrays: dict[int, dict[str, np.ndarray]] = {}
    for name, array in tensors.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError(f"{name} is not an array of finite floats")
        step, _, field = name.partition("/")
        arrays.setdefault(int(step), {})[field] = array
    pool = [
        KINDS[settings.pop("kind")](**settings, **gather(arrays.get(index, {})))
        for index, settings in enumerate(header.pop("steps"))
    ]
    routes = [[pool[index] for index in route] for route in (header.pop("route"), *header.pop("points"))]
    for route in routes:
        if forward(route, np.zeros((0, width), np.float32)).shape != (0, width):
            raise ValueError("its steps do not return vectors of its dimension")
    summary = None
    if f"{SUMMARY}mean" in tensors:
        summary = Summary(**{name: tensors[SUMMARY + name] for name in Summary.__dataclass_fields__})
    return Contents(routes[0], routes[1:], width, header, fitted, summary)
