"""The gzip, bzip2, xz or zip compression of a word-vector file."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from efface._utils.messages import some
from efface.errors import InputError
from efface.io import limits, npz
from efface.io.compression import ZIP, decompressed
from efface.io.source import reading

SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
UNSUPPORTED_SUFFIXES = (".7z", ".br", ".lz4", ".lzma", ".rar", ".tar", ".tgz", ".z", ".zst", ".zstd")


@contextmanager
def open_to_read(path: Path) -> Iterator[IO[bytes]]:
    """The content, decompressed as its first bytes say."""
    with reading(path), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        member = {ZIP: lambda _: npz.open_member(path, _only_member(path))}
        stream = stack.enter_context(decompressed(file, member))
        try:
            yield stream
        except lzma.LZMAError as error:
            raise OSError(str(error)) from error  # as gzip and bz2 report damage


def _only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        limits.check_archive(archive, path)
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if any(name.endswith(".pkl") for name in names):
        raise npz.refuse_pickle(path)
    if "[Content_Types].xml" in names:
        raise InputError(f"{path} is an Office document, not word vectors.")
    ignored = ("readme", "licen", "meta.json", ".")
    names = [name for name in names if not Path(name).name.lower().startswith(ignored)]
    if len(names) != 1:
        raise InputError(
            f"{path} must hold one file of vectors, but has {some(names) or 'none'}. Unpack the one you want."
        )
    return names[0]


def inner_suffix(path: Path) -> str:
    """The extension before that of the compression: ".vec" for "v.vec.gz"."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in SUFFIXES else name.suffix


def check_writable(path: Path) -> None:
    """A file must not be named as an archive that it is not."""
    if (suffix := inner_suffix(path)) in UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path}: efface cannot write {suffix} files. It compresses {', '.join(SUFFIXES)}.")


@contextmanager
def open_to_write(draft: Path, final: Path) -> Iterator[IO[bytes]]:
    """The draft, compressed as the final name says. Digits compress little, so the fastest levels are used."""
    suffix = final.suffix.lower()
    with ExitStack() as stack:
        stream: Any = stack.enter_context(draft.open("wb"))
        if suffix == ".gz":
            stream = stack.enter_context(gzip.GzipFile(final.stem, "wb", 1, stream, mtime=0))
        elif suffix == ".bz2":
            stream = stack.enter_context(bz2.open(stream, "wb", compresslevel=1))
        elif suffix == ".xz":
            stream = stack.enter_context(lzma.open(stream, "wb", preset=0))
        elif suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1))
            stream = stack.enter_context(archive.open(final.stem, "w", force_zip64=True))
        yield stream
