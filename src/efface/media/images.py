"""From the bytes of an image file to the picture that a model's processor takes. Failures raise ValueError."""

import io
from typing import Any

import numpy as np

from efface._utils.threads import ignoring_warnings
from efface.errors import require

SUBFILE_TYPE, BITS_PER_SAMPLE, ORIENTATION, SAMPLES_PER_PIXEL = 254, 258, 274, 277  # TIFF and EXIF tags
TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
MAX_SENSOR_BITS = 14  # cameras and scanners store 8 to 14 bits in 16-bit files, and do not say how many


def decode_image(content: bytes, bits: int | None = None) -> Any:
    """An RGB image as a viewer shows it: upright, and on white. A 16-bit file uses `bits` of its bits."""
    pillow = require("PIL.Image", "text")
    try:
        with ignoring_warnings(UserWarning):  # about damaged EXIF tags
            stored = pillow.open(io.BytesIO(content))
            _check_is_one_picture(stored)
            image = _in_8_bits(stored, content, bits)
            transpose = _transpose_for(stored)  # after loading, which turns a TIFF upright and drops its tag
    except pillow.UnidentifiedImageError:
        raise ValueError("it is in no image format that Pillow knows") from None
    except Exception as error:  # Pillow's errors for a damaged file have no common base
        raise ValueError(str(error)) from error
    if transpose:
        image = image.transpose(pillow.Transpose[transpose])
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _check_is_one_picture(image: Any) -> None:
    """A phone's JPEG also holds previews, and the frames of a Photoshop file are layers of its picture."""
    count = 1 if image.format in ("MPO", "PSD") else getattr(image, "n_frames", 1)
    if image.format == "TIFF":
        for page in range(1, count):
            image.seek(page)
            count -= image.tag_v2.get(SUBFILE_TYPE, 0) & 1  # a thumbnail
        image.seek(0)
        if (channels := image.tag_v2.get(SAMPLES_PER_PIXEL, 1)) > len(set(image.getbands()) - {"X"}):
            raise ValueError(f"it has {channels} channels, and a model sees three; save those that you want")
    if count > 1:
        raise ValueError(f"it holds {count} frames or pages; save each as a file of its own")


def _transpose_for(image: Any) -> str | None:
    """Pillow's `exif_transpose` writes every tag again, and so fails on any that is mistyped."""
    try:
        return TRANSPOSES.get(int(image.getexif().get(ORIENTATION, 1)))
    except Exception:  # the pixels are sound, whatever is wrong with the tags
        return None


def _depth(image: Any) -> int:
    """The bits of each channel in the file. Pillow scales a PGM whose header has another range itself."""
    if image.format == "TIFF":
        return int(np.max(image.tag_v2.get(BITS_PER_SAMPLE, 1)))
    layout = str(image.tile[0][3]) if image.format in ("PNG", "PPM") else image.mode
    return 16 if ";16" in layout or "65535" in layout else 8


def _in_8_bits(image: Any, content: bytes, bits: int | None) -> Any:
    """Pillow's own conversion clips grey levels, and keeps only the high byte of colours."""
    pillow, depth = require("PIL.Image", "text"), _depth(image)
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
        raise ValueError("its pixels have no fixed range; save it with 8 or 16 bits, unsigned")
    if image.mode.startswith("I"):
        pixels, bits = np.asarray(image), {12: 12, 16: bits}.get(depth, 16)
    elif depth < 16:
        return image.copy()
    elif bits in (None, 16) and image.format != "PPM":  # whose high bytes Pillow rounds
        pixels = np.asarray(image.convert("RGBA"), np.uint16) * 257
    else:
        av = require("av", "text")
        (frame,) = av.CodecContext.create(image.format.lower(), "r").decode(av.Packet(content))
        pixels = frame.to_ndarray(format="rgba64le")
    used = int(np.atleast_3d(pixels)[..., :3].max()).bit_length()
    is_black = used == 0 and pixels.ndim == 2  # the high bytes of colours may hide a picture of 8 bits
    if bits is None and used <= MAX_SENSOR_BITS and not is_black:
        raise ValueError(
            f"it is a 16-bit file whose values fit in {max(used, 8)} bits, so it would be nearly black; give "
            "its camera's or scanner's depth with --image-bits, which is 16 if the picture is truly dark"
        )
    if used > (bits := bits or 16):
        raise ValueError(f"its values need {used} bits, but --image-bits is {bits}")
    return pillow.fromarray(np.minimum(pixels >> (bits - 8), 255).astype(np.uint8))
