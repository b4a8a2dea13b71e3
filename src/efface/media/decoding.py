"""From the bytes of an image or audio file to what a model's processor takes."""

import io
from typing import Any, NamedTuple

import numpy as np

from efface.errors import require

MIN_SECONDS = 0.05  # a speech model's first frame needs most of this


class Clip(NamedTuple):
    samples: np.ndarray
    rate: int


def decode_image(content: bytes) -> Any:
    """An RGB image as a viewer shows it: upright, and on white. Raises OSError or ValueError."""
    pillow, operations = require("PIL.Image", "text"), require("PIL.ImageOps", "text")
    try:
        image = operations.exif_transpose(pillow.open(io.BytesIO(content)))
    except pillow.UnidentifiedImageError:
        raise ValueError("it is in no image format that Pillow knows") from None
    except (
        SyntaxError,
        pillow.DecompressionBombError,
    ) as error:  # Pillow raises the first for a damaged file
        raise ValueError(str(error)) from error
    # Pillow's own conversion would clip these to white or black.
    if image.mode.startswith("I;16"):
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode_audio(content: bytes) -> Clip:
    """The mean of the channels. Raises ValueError."""
    soundfile = require("soundfile", "text")
    try:
        samples, rate = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from error
    if len(samples) < MIN_SECONDS * rate:
        raise ValueError(f"it is shorter than {MIN_SECONDS} seconds")
    if not np.isfinite(samples).all():
        raise ValueError("it holds NaN or infinity")
    return Clip(samples.mean(1), rate)
