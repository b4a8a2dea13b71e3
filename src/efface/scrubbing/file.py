"""The scrubber file: safetensors that holds one whole eraser file for each layer. See docs/scrub.md."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from efface._utils.paths import Location
from efface.eraser import Eraser
from efface.eraser.file import SCRUBBER, opened
from efface.eraser.fitted_rows import Sketch
from efface.errors import InputError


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
        "format_version": SCRUBBER.version,
        "layers": list(contents.erasers),
        "info": contents.info,
    }
    tensors: dict[str, np.ndarray] = {}
    contents.fitted.store(header, tensors)
    for index, (layer, eraser) in enumerate(contents.erasers.items()):
        tensors[f"{index}/eraser"] = np.frombuffer(eraser.to_bytes(), np.uint8)
        tensors[f"{index}/mean"] = contents.means[layer]
    header["sha256"] = _checksum(header, tensors)
    return safetensors.numpy.save(tensors, {SCRUBBER.key: json.dumps(header, sort_keys=True)})


def read(path: Location) -> ScrubberContents:
    if not path.is_file():
        raise InputError(f"There is no scrubber file at {path}.")
    with path.open("rb") as stream, opened(stream, path, SCRUBBER) as (record, tensors):
        header, erasers, means = json.loads(record), {}, {}
        if header.pop("sha256") != _checksum(header, tensors):
            raise ValueError("its checksum does not match")
        for index, layer in enumerate(header["layers"]):
            content = tensors[f"{index}/eraser"].tobytes()
            erasers[layer] = Eraser.from_bytes(content, f"Layer {layer} of {path}")
            means[layer] = tensors[f"{index}/mean"]
        if (fitted := Sketch.taken_from(header, tensors)) is None:
            raise ValueError("its sketch is missing")
        return ScrubberContents(erasers, means, fitted, header["info"])
