"""From an audio file or a cell's samples to the clip that a speech model takes. Failures raise ValueError."""

import io
import itertools
import re
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import resample_poly

from efface.errors import require

# FFmpeg also knows playlists, which would make it open other files and addresses.
FORMATS = "aac,aiff,au,caf,flac,ircam,matroska,mov,mp3,nistsphere,ogg,voc,w64,wav"
ID3_HEADER = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)
MAX_TRAILING_BYTES = 512  # padding, or an old ID3 tag
UNKNOWN_LENGTH = 0x7F00_0000  # or more, in the header of a file that was written to a pipe
MIN_SECONDS = 0.05  # a speech model's first frame needs most of this


class Clip(NamedTuple):
    samples: np.ndarray
    rate: int


def decode_audio(content: bytes) -> Clip:
    """The mean of the channels. FFmpeg reads MP3 and FLAC to the end, whatever length their headers give."""
    av = require("av", "text")
    if content.startswith((b"ID3", b"\xff")):
        content = _without_id3_tags(content)
    # Before version 19, PyAV refuses a file whose title or artist is not in UTF-8.
    tags = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with av.open(io.BytesIO(content), options={"format_whitelist": FORMATS}, **tags) as file:
            if len(tracks := file.streams.audio) != 1:
                raise ValueError(f"it holds {len(tracks)} audio tracks, and not one")
            packets = list(file.demux(tracks[0]))
            frames = (frame for packet in packets for frame in packet.decode())
            # Files that were joined may differ in their rate and channels.
            parts = [_mono(list(run)) for _, run in itertools.groupby(frames, _layout)]
    except av.FFmpegError as error:
        raise ValueError(f"it is damaged, or in no known audio format: {error.strerror}") from error
    if not parts:
        raise ValueError("it holds no sound")
    _check_length(content, max((packet.pos or 0) + packet.size for packet in packets))
    rate = parts[0].rate
    return _checked(np.concatenate([resample_poly(part.samples, rate, part.rate) for part in parts]), rate)


def _without_id3_tags(content: bytes) -> bytes:
    """FFmpeg skips a tag at the start of an MP3, but not one between two that were joined."""
    kept, start = [], 0
    while header := ID3_HEADER.search(content, start):
        kept.append(content[start : header.start()])
        start = header.end() + sum(byte << 7 * place for place, byte in enumerate(header[1][::-1]))
    return b"".join([*kept, content[start:]])


def _layout(frame: Any) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _mono(frames: list[Any]) -> Clip:
    to_floats = require("av", "text").AudioResampler("flt")
    converted = (each for frame in frames for each in to_floats.resample(frame))
    blocks = [each.to_ndarray().reshape(each.samples, -1).mean(1) for each in converted]
    return Clip(np.concatenate(blocks), frames[0].sample_rate)


def _check_length(content: bytes, end_of_sound: int) -> None:
    """FFmpeg reads WAV and its like only as far as their header says, or as far as the file goes, in silence."""
    magic, rest = content[:4], content[end_of_sound:]
    if magic in (b"RIFF", b"FORM"):
        stated_end = 8 + int.from_bytes(content[4:8], "little" if magic == b"RIFF" else "big")
        if len(content) + MAX_TRAILING_BYTES < stated_end < UNKNOWN_LENGTH:
            raise ValueError(f"it is cut short: it has {len(content):,} of its {stated_end:,} bytes")
        rest = _without_id3_tags(content[max(stated_end, end_of_sound) :])
    elif magic not in (b"RF64", b"riff", b"caff") or magic not in rest:
        return
    if len(rest) > MAX_TRAILING_BYTES:
        raise ValueError(
            f"{len(rest):,} bytes follow the end that its header gives, as when two files are joined or a "
            "recording is interrupted"
        )


def clip_of(array: Any, rate: Any) -> Clip:
    """From a cell's own samples. Of a matrix, the shorter side is the channels."""
    if not isinstance(rate, int | float) or not rate >= 1:
        raise ValueError("its array has no sampling_rate")
    samples = np.atleast_2d(np.asarray(array, np.float32))
    if samples.ndim > 2:
        raise ValueError(f"its array has the shape {samples.shape}")
    if (np.abs(samples) > 1).any() and (samples == samples.round()).all():
        raise ValueError("its samples are integers of an unknown range; scale them to between -1 and 1")
    return _checked(samples.mean(0 if len(samples) < samples.shape[1] else 1), round(rate))


def _checked(samples: np.ndarray, rate: int) -> Clip:
    if len(samples) < MIN_SECONDS * rate:
        raise ValueError(f"it is shorter than {MIN_SECONDS} seconds")
    if not np.isfinite(samples).all():
        raise ValueError("it holds NaN or infinity")
    return Clip(samples, rate)
