"""The scrubber file: safetensors that holds one whole eraser file for each layer. See docs/scrub.md."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from efface._utils.paths import Location
from efface.eraser import Eraser
from efface.eraser.sketch import Sketch
from efface.errors import InputError

FORMAT_VERSION = 2
KEY = "efface_scrubber"
MAX_HEADER_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ScrubberContents:
    erasers: dict[str, Eraser]  # by layer, in the order in which they run
    means: dict[str, np.ndarray]  # of each eraser's input, which the control leaves in place
    fitted: Sketch  # of the texts' digests
    info: dict[str, Any]


def _checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def encode(contents: ScrubberContents) -> bytes:
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "layers": list(contents.erasers),
        "info": contents.info,
    }
    tensors: dict[str, np.ndarray] = {}
    contents.fitted.store(header, tensors)
    for index, (layer, eraser) in enumerate(contents.erasers.items()):
        tensors[f"{index}/eraser"] = np.frombuffer(eraser.to_bytes(), np.uint8)
        tensors[f"{index}/mean"] = contents.means[layer]
    header["sha256"] = _checksum(header, tensors)
    return safetensors.numpy.save(tensors, {KEY: json.dumps(header, sort_keys=True)})


def _metadata(path: Location) -> str:
    """Read the header alone, since a foreign file may be a model's weights, and very large."""
    foreign = InputError(f"{path} is not a scrubber file. `efface scrub` writes one.")
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > MAX_HEADER_BYTES:
            raise foreign
        header = stream.read(length)
    if len(header) < max(length, 1):
        raise InputError(f"{path} is cut short. Copy or fit the scrubber again.")
    try:
        return str(json.loads(header)["__metadata__"][KEY])
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise foreign from error


def read(path: Location) -> ScrubberContents:
    if not path.is_file():
        raise InputError(f"There is no scrubber file at {path}.")
    text = _metadata(path)
    try:
        return _decode(path, json.loads(text))
    except InputError:
        raise
    except (safetensors.SafetensorError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or fit it again.") from error


def _decode(path: Location, header: dict[str, Any]) -> ScrubberContents:
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} is in a newer format (version {header['format_version']}; this efface reads up to "
            f"{FORMAT_VERSION}). Upgrade efface."
        )
    tensors = safetensors.numpy.load(path.read_bytes())
    if header.pop("sha256") != _checksum(header, tensors):
        raise ValueError("its checksum does not match")
    erasers, means = {}, {}
    for index, layer in enumerate(header["layers"]):
        erasers[layer] = Eraser.from_bytes(tensors[f"{index}/eraser"].tobytes(), f"Layer {layer} of {path}")
        means[layer] = tensors[f"{index}/mean"]
    if (fitted := Sketch.taken_from(header, tensors)) is None:
        raise ValueError("its sketch is missing")
    return ScrubberContents(erasers, means, fitted, header["info"])
