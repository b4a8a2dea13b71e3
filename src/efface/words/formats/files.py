"""Reading and writing word-vector files, in whichever format."""

import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from xopen import xopen

from efface._utils.atomic import check_destination, replacing
from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io import limits
from efface.io.text_files import endings, open_bytes
from efface.words.formats import binary, spacy, text
from efface.words.formats.detection import BINARY, FORMATS, GLOVE, SPACY, TEXT, detect

OTHER_ARCHIVES = (".7z", ".br", ".lz4", ".lzma", ".rar", ".tar", ".tgz", ".z", ".zstd")


def read(path: Path) -> tuple[list[str], np.ndarray, str]:
    """The words, their float32 vectors, and the format. Bytes that are not UTF-8 become surrogates."""
    if path.is_dir():
        return *spacy.read(spacy.find_model(path)), SPACY
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    words: list[str] = []
    values = bytearray()  # it grows in place, so the matrix is never held twice
    with _open_to_read(path) as stream:
        found = detect(stream, path)
        format, dimension, count = found.format, found.dimension, found.declared_count
        if format == BINARY:
            blocks = binary.read_blocks(stream, dimension, path)
        else:
            blocks = text.read_blocks(stream, dimension, 1 if format == GLOVE else 2, path)
        for tokens, vectors in blocks:
            words += [token.decode("utf-8", "surrogateescape") for token in tokens]
            values += vectors.tobytes()
            limits.check_expansion(path.stat().st_size, max(len(values), stream.tell()), path)
    if not words:
        raise InputError(f"{path} holds no word vectors.")
    if format == GLOVE and (numbered := [word for word in words if text.ENDS_IN_INTEGER.search(word)]):
        warn(
            f"{path} has {dimension} dimensions, so the numbers in {some(numbered, 3)} are part of the token."
        )
    if count is not None and count != len(words):
        warn(f"{path}: the header promises {count} words, and there are {len(words)}.")
    return words, np.frombuffer(values, np.float32).reshape(-1, dimension), format


def choose_format(path: Path, requested: str | None, original: str) -> str:
    """The requested format, or else the original one, unless the path's extension rules that out."""
    if requested is not None:
        if requested not in FORMATS:
            raise InputError(f"There is no format {requested!r}. Choose from {', '.join(FORMATS)}.")
        return requested
    implied = {".bin": BINARY, ".vec": TEXT, ".txt": original if original in (GLOVE, TEXT) else TEXT}
    return implied.get(endings(path.name)[0], original)


def checked_tokens(path: Path, words: Sequence[str], format: str) -> list[bytes]:
    """Refuse a destination or a token that cannot be written, before any work."""
    ending, packing = endings(path.name)
    if ending in OTHER_ARCHIVES:
        raise InputError(
            f"{path}: efface cannot write {ending} files. It writes .gz, .bz2, .xz, .zst and .zip."
        )
    if format == SPACY and packing:
        raise InputError(f"{path}: a spaCy model is a folder. To compress, choose another with --format.")
    if format != SPACY or not path.exists():
        check_destination(path)
    elif path.is_file() or any(path.iterdir()):
        raise InputError(f"{path} already exists. A spaCy model needs a new or empty folder.")
    can_hold = {BINARY: binary.can_hold, SPACY: bool}.get(format, text.can_hold)
    tokens, refused = [], []
    for word in words:
        try:
            tokens.append(word.encode("utf-8", "strict" if format == SPACY else "surrogateescape"))
        except UnicodeError:
            tokens.append(b"")
        if not can_hold(tokens[-1]):
            refused.append(word)
    if refused:
        raise InputError(
            f"The {format} format cannot hold the token {some(refused, 5)}. Choose another with --format."
        )
    return tokens


def write(
    path: Path, words: Sequence[str], vectors: np.ndarray, format: str, template: Path | None = None
) -> None:
    tokens = checked_tokens(path, words, format)
    if format != SPACY and (spaced := [word for word in words if " " in word]):
        warn(
            f"gensim cannot read tokens with spaces, such as {some(spaced, 3)}. They were written as they are."
        )
    with replacing(path) as draft:
        if format == SPACY:
            spacy.write(draft, words, vectors, template)
            return
        with _open_to_write(draft, path) as stream:
            if format != GLOVE:
                stream.write(b"%d %d\n" % vectors.shape)
            write_rows = binary.write_records if format == BINARY else text.write_lines
            write_rows(stream, tokens, vectors)


@contextmanager
def _open_to_read(path: Path) -> Iterator[IO[bytes]]:
    """The content, with newlines if its lines end in bare carriage returns."""
    with open_bytes(path) as stream:
        first, _, rest = stream.readline(limits.MAX_RECORD_BYTES // 4).strip().partition(b"\r")
        stream.seek(0)
        if not (rest and text.trailing_numbers(first)):
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            while block := stream.read(text.BLOCK_BYTES):
                copy.write(block.replace(b"\r", b"\n"))
                limits.check_expansion(path.stat().st_size, copy.tell(), path)
            copy.seek(0)
            yield copy


@contextmanager
def _open_to_write(draft: Path, final: Path) -> Iterator[IO[bytes]]:
    """The draft, compressed as the final name says. Digits compress little, so the fastest level is used."""
    packing = endings(final.name)[1]
    if packing != ".zip":
        with xopen(draft, "wb", 1, threads=0, format=packing[1:] or None) as stream:
            yield stream
        return
    with (
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(final.stem, "w", force_zip64=True) as member,
    ):
        yield member
