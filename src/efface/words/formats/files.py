"""Word-vector files: which format one is in, and its gzip or zip wrapping."""

import codecs
import gzip
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from efface._utils.atomic import check_destination, replacing
from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io import limits, npz
from efface.io.source import reading
from efface.words.formats import binary as word_binary
from efface.words.formats import spacy as word_spacy
from efface.words.formats import text as word_text

GLOVE, TEXT, BINARY, SPACY = FORMATS = ("glove", "word2vec", "word2vec-binary", "spacy")
HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})\s*")
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
FASTTEXT_MODEL = (793712314).to_bytes(4, "little")
SAMPLE_LINES = 50


@contextmanager
def _unwrapped(path: Path) -> Iterator[IO[bytes]]:
    with reading(path), ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(path.open("rb"))
        start = stream.read(4)
        stream.seek(0)
        if start.startswith(b"\x1f\x8b"):
            stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
        elif start == b"PK\x03\x04":
            stream = stack.enter_context(npz.open_member(path, _only_member(path)))
        yield stream


def _only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        limits.check_archive(archive, path)
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if any(name.endswith(".pkl") for name in names):
        raise npz.refuse_pickle(path)
    aside = ("readme", "licen", "meta.json", ".")
    names = [name for name in names if not Path(name).name.lower().startswith(aside)]
    if len(names) != 1:
        raise InputError(
            f"{path} must hold one file of vectors, but has {some(names) or 'none'}. Unpack the one you want."
        )
    return names[0]


def _detect(stream: IO[bytes], path: Path) -> tuple[str, int, int | None]:
    """The format, the width and the header's count. Leaves the stream at the first record."""
    sample = stream.read(limits.MAX_RECORD_BYTES // 4)
    if sample[:1] == b"\x80" and sample[1:2] in b"\x02\x03\x04\x05":
        raise InputError(
            f"{path} is a pickle, which efface never opens. Convert it with gensim's save_word2vec_format."
        )
    if sample.startswith(FASTTEXT_MODEL):
        raise InputError(f"{path} is a whole fastText model. Give its .vec file.")
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is UTF-16 or UTF-32. Save it as UTF-8.")
    body = sample.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    first, *lines = body.split(b"\n", SAMPLE_LINES)[:SAMPLE_LINES]
    if b"\r" in first.rstrip() and word_text.trailing_numbers(first.partition(b"\r")[0]):
        raise InputError(f"{path} has lines that end in a bare carriage return. Save it with LF or CRLF.")
    start, width = len(sample) - len(body), word_text.usual_width([first, *lines])
    found: tuple[str, int, int | None] = (GLOVE, width, None)
    if header := HEADER.fullmatch(first):
        count, declared = map(int, header.groups())
        is_text = any(word_text.trailing_numbers(line) >= declared for line in lines[:1])
        width = word_text.usual_width(lines)
        has_raw_bytes = CONTROL_BYTE.search(body, len(first), len(first) + 65_536)
        is_a_row = width == 1 and not (is_text and declared <= 1)  # of width 1, with a number for its token
        if not is_text and (has_raw_bytes or not width):
            found = (BINARY, declared, count)
        elif not is_a_row:
            if width > declared and word_text.trailing_numbers(lines[-1] or lines[0]) > declared:
                raise InputError(
                    f"{path}: the header gives the width {declared}, but the lines have {width}. Mend it."
                )
            found = (TEXT, declared, count)
    if not found[1]:
        raise InputError(f"{path} is not word vectors: each line must be a token and then its numbers.")
    limits.check_width(found[1], path)
    stream.seek(start if found[0] == GLOVE else start + len(first) + 1)
    return found


def read(path: Path) -> tuple[list[str], np.ndarray, str]:
    """The words, their float32 vectors, and the format. Bytes that are not UTF-8 become surrogates."""
    if path.is_dir():
        return *word_spacy.read(word_spacy.find_model(path)), SPACY
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    words: list[str] = []
    values = bytearray()  # it grows in place, so the matrix is never held twice
    with _unwrapped(path) as stream:
        kind, width, count = _detect(stream, path)
        if kind == BINARY:
            blocks = word_binary.read_blocks(stream, width, path)
        else:
            blocks = word_text.read_blocks(stream, width, 1 if kind == GLOVE else 2, path)
        for tokens, vectors in blocks:
            words += [token.decode("utf-8", "surrogateescape") for token in tokens]
            values += vectors.tobytes()
            limits.check_expansion(path.stat().st_size, max(len(values), stream.tell()), path)
    if not words:
        raise InputError(f"{path} holds no word vectors.")
    if count is not None and count != len(words):
        warn(f"{path}: the header promises {count} words, and there are {len(words)}.")
    return words, np.frombuffer(values, np.float32).reshape(-1, width), kind


def choose_format(path: Path, told: str | None, former: str) -> str:
    """The one told, or else the former one, unless the path's ending rules that out."""
    if told is not None:
        if told not in FORMATS:
            raise InputError(f"There is no format {told!r}. Choose from {', '.join(FORMATS)}.")
        return told
    suffix = Path(re.sub(r"\.(gz|zip)$", "", path.name.lower())).suffix
    implied = {".bin": BINARY, ".vec": TEXT, ".txt": former if former in (GLOVE, TEXT) else TEXT}
    return implied.get(suffix, former)


def checked_tokens(path: Path, words: Sequence[str], kind: str) -> list[bytes]:
    """Refuse a destination or a token that would not do, before any work."""
    if kind != SPACY or not path.exists():
        check_destination(path)
    elif path.is_file() or any(path.iterdir()):
        raise InputError(f"{path} already exists. A spaCy model needs a new or empty folder.")
    can_hold = {BINARY: word_binary.can_hold, SPACY: bool}.get(kind, word_text.can_hold)
    tokens, unfit = [], []
    for word in words:
        try:
            tokens.append(word.encode("utf-8", "strict" if kind == SPACY else "surrogateescape"))
        except UnicodeError:
            tokens.append(b"")
        if not can_hold(tokens[-1]):
            unfit.append(word)
    if unfit:
        raise InputError(
            f"The {kind} format cannot hold the token {some(unfit, 5)}. Choose another with --format."
        )
    return tokens


@contextmanager
def _wrapped(draft: Path, path: Path) -> Iterator[IO[bytes]]:
    with draft.open("wb") as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile(path.stem, "wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
                yield cast(IO[bytes], packed)
        elif path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
            with archive, archive.open(path.stem, "w", force_zip64=True) as member:
                yield member
        else:
            yield stream


def write(
    path: Path, words: Sequence[str], vectors: np.ndarray, kind: str, template: Path | None = None
) -> None:
    tokens = checked_tokens(path, words, kind)
    if kind != SPACY and (spaced := [word for word in words if " " in word]):
        warn(
            f"gensim cannot read tokens with spaces, such as {some(spaced, 3)}. They were written as they are."
        )
    with replacing(path) as draft:
        if kind == SPACY:
            word_spacy.write(draft, words, vectors, template)
            return
        with _wrapped(draft, path) as stream:
            if kind != GLOVE:
                stream.write(b"%d %d\n" % vectors.shape)
            (word_binary.write_records if kind == BINARY else word_text.write_lines)(stream, tokens, vectors)
