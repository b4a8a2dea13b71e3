"""Image and audio files as they are really saved: the whole picture or sound, or a refusal that says why."""

import io
import struct
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps

import efface
from efface.workflows.media import MediaReader

RATE = 16_000
RNG = np.random.default_rng(0)
HISS, TONE = 0.2 * RNG.normal(size=RATE), 0.4 * np.sin(np.arange(4 * RATE) / 8)
SOUND = np.r_[HISS, TONE]
PIXELS = RNG.integers(0, 256, (6, 8, 3), np.uint8)
PICTURE, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
COVER_ART = b"ID3\x03\0\0\0\0\x40\0" + RNG.bytes(8192)


def read(kind, cell, bits=None):
    (decoded,) = MediaReader(kind, Path("table"), (Path(),), bits).decoded([cell], 0)
    return decoded


def sound_file(samples, kind, rate=RATE, **options):
    soundfile.write(stream := io.BytesIO(), samples, rate, format=kind, **options)
    return stream.getvalue()


def image_file(image, kind, **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def deep_file(codec, layout, bits):
    """Pillow cannot write 16-bit colour."""
    pixels = (PIXELS if "rgb" in layout else PIXELS[..., 0]).astype(np.uint16) << (bits - 8)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 6, layout
    return bytes(encoder.encode(av.VideoFrame.from_ndarray(pixels, layout))[0])


MP3, FLAC, WAV = (sound_file(SOUND, kind) for kind in ("MP3", "FLAC", "WAV"))
WHOLE = {
    "mp3 with no length frame": MP3[MP3.index(MP3[:2], 200) :],
    "joined mp3s": sound_file(HISS, "MP3") + sound_file(TONE, "MP3"),
    "tagged mp3s": b"".join(
        COVER_ART + sound_file(part, "MP3") + b"TAG" + bytes(125) for part in (HISS, TONE)
    ),
    "mono then stereo": sound_file(HISS, "MP3")
    + sound_file(np.outer(np.repeat(TONE, 2), [1, 1]), "MP3", 2 * RATE),
    "flac of unknown length": FLAC[:21] + bytes([FLAC[21] & 0xF0]) + bytes(20) + FLAC[42:],
    "joined flacs": sound_file(HISS, "FLAC") + sound_file(TONE, "FLAC"),
    "chained oggs": sound_file(HISS, "OGG") + sound_file(TONE, "OGG"),
    "wav from a pipe": WAV[:4] + b"\x24\0\0\0" + WAV[8:40] + bytes(4) + WAV[44:],
    "wav of unknown length": WAV[:4] + b"\xff" * 4 + WAV[8:40] + b"\xff" * 4 + WAV[44:],
    "wav with a tag": WAV + COVER_ART,
    "a title in Latin-1": WAV[:4]
    + struct.pack("<I", len(WAV) + 18)
    + WAV[8:]
    + b"LIST\x12\0\0\0INFOINAM\6\0\0\0caf\xe9\0\0",
    "unsigned wav": sound_file(SOUND, "WAV", subtype="PCM_U8"),
    "own samples": {"path": "other.wav", "bytes": None, "array": SOUND.tolist(), "sampling_rate": RATE},
    "own channels": {"array": np.outer([0.5, 1.5], SOUND).tolist(), "sampling_rate": RATE},
}


@pytest.mark.parametrize("case", WHOLE)
def test_the_whole_sound_is_read(case):
    samples, rate = read("audio", WHOLE[case])
    assert rate == RATE and 5 <= len(samples) / rate < 5.2  # an MP3 encoder adds silence
    assert samples[4000:12000].std() == pytest.approx(HISS.std(), rel=0.2)
    assert samples[-12000:-4000].std() == pytest.approx(TONE.std(), rel=0.06)


@pytest.mark.parametrize("bits", [8, 12, 14, 16])
@pytest.mark.parametrize(
    "saved_as",
    ["png gray16be", "tiff gray16le", "pgm gray16be", "png rgb48be", "tiff rgb48le", "ppm rgb48be"],
)
def test_a_16_bit_file_has_its_true_contrast_or_asks_for_its_depth(saved_as, bits):
    content = deep_file(*saved_as.split(), bits)
    expected = PICTURE if "rgb" in saved_as else GREY.convert("RGB")
    np.testing.assert_allclose(read("image", content, bits), np.asarray(expected, int), atol=1)
    if bits == 16:
        np.testing.assert_allclose(read("image", content), np.asarray(expected, int), atol=1)
        with pytest.raises(efface.InputError, match="need 16 bits"):
            read("image", content, 12)
    else:
        with pytest.raises(efface.InputError, match=f"fit in {bits} bits.*--image-bits"):
            read("image", content)


def test_a_pgm_that_states_its_range_needs_no_flag():
    content = b"P5 8 6 4095\n" + (np.asarray(GREY, int) * 4095 // 255).astype(">u2").tobytes()
    for bits in (None, 12):
        np.testing.assert_allclose(read("image", content, bits), np.asarray(GREY.convert("RGB"), int), atol=1)


@pytest.mark.parametrize("kind", ["png", "tiff"])
def test_every_orientation_is_undone_once(kind):
    for orientation in range(1, 9):
        (exif := Image.Exif())[274] = orientation
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(image_file(PICTURE, "png", exif=exif))))
        np.testing.assert_array_equal(read("image", image_file(PICTURE, kind, exif=exif)), expected)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_bad_exif_tags_leave_sound_pixels(kind):
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")  # a number as text
    mistyped = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    plain = np.asarray(read("image", image_file(PICTURE, kind)))
    np.testing.assert_array_equal(
        read("image", image_file(PICTURE, kind, exif=mistyped)), np.rot90(plain, -1)
    )
    for unreadable in (b"Exif\0\0not a TIFF header", mistyped[:12], mistyped[:20]):
        np.testing.assert_array_equal(read("image", image_file(PICTURE, kind, exif=unreadable)), plain)


def test_a_preview_is_not_a_second_picture():
    for kind, marks in {"mpo": {}, "tiff": {"tiffinfo": {254: 1}}}.items():
        content = image_file(
            PICTURE.copy(), kind, save_all=True, append_images=[PICTURE.resize((4, 3))], **marks
        )
        assert read("image", content).size == PICTURE.size


SEVERAL = {"save_all": True, "append_images": [PICTURE.rotate(180)]}
REFUSED = {
    **{kind: ("image", image_file(PICTURE, kind, **SEVERAL), "2 frames") for kind in ("tiff", "gif", "png")},
    "infrared": ("image", image_file(PICTURE.convert("RGBX"), "tiff"), "4 channels"),
    "floats": ("image", image_file(GREY.convert("F"), "tiff"), "no fixed range"),
    "a box": ("image", {"path": "a.png", "box": [0, 0, 2, 2]}, "also holds 'box'"),
    **{kind: ("audio", 2 * sound_file(HISS, kind), "bytes follow") for kind in ("WAV", "AIFF", "RF64")},
    **{f"cut {kind}": ("audio", sound_file(SOUND, kind)[:30_000], "cut short") for kind in ("WAV", "AIFF")},
    "cut flac": ("audio", FLAC[:30_000], "damaged"),
    "playlist": ("audio", b"ffconcat version 1.0\nfile a.wav\n", "no known audio format"),
    "a span": ("audio", {"path": "a.wav", "start": 0, "end": 1.5}, "also holds 'start', 'end'"),
    "no rate": ("audio", {"array": HISS.tolist()}, "no sampling_rate"),
    "integers": ("audio", {"array": (HISS * 2**15).round().tolist(), "sampling_rate": RATE}, "integers"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_be_dropped_or_misread_is_refused(here, case):
    (here / "a.wav").write_bytes(WAV)
    kind, cell, message = REFUSED[case]
    with pytest.raises(efface.InputError, match=f"row 0.*{message}"):
        read(kind, cell)
