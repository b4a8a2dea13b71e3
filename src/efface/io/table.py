"""Named columns in a file, as a stream of pieces, whatever its format."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa

from efface._data.labels import declared_order
from efface._utils.paths import Location
from efface.errors import InputError
from efface.io import cells, metadata, nested
from efface.io.cells import normalized
from efface.io.options import ReadOptions

DAMAGE = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, csv.Error)


@contextmanager
def named_errors(path: object, *more_errors: type[Exception]) -> Iterator[None]:
    """Put the file's name on what a library finds wrong with it."""
    try:
        yield
    except (InputError, MemoryError):  # PyArrow's MemoryError is an ArrowException too
        raise
    except UnicodeError as error:
        raise InputError(f"{path} cannot be read as text ({error}). Check --encoding.") from error
    except (*DAMAGE, EOFError, NotImplementedError, OSError, *more_errors) as error:
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} cannot be read ({reason}). If it is damaged, export it again.") from error


def refuse_pickle(path: object) -> InputError:
    return InputError(
        f"{path} is a pickle, which efface never opens. If you trust it, load it yourself and save the "
        "vectors with np.save; for a .pt file: np.save(NEW, torch.load(OLD).float().numpy())"
    )


class Table:
    """A reader sets `names` in `_open`, and defines `_read`.

    What will be asked of it tells the right header, sheet, array and files: the `wanted` columns, and the name of
    the `vectors`, which is "" if they are to be found and None if they are not needed.
    """

    names: list[str]
    suffix: str  # names the format, for an output that is to have the same
    n_rows: int | None = None  # where it is known without reading through
    schema: pa.Schema = pa.schema([])  # where the format stores one
    separator: str | None = None  # of a delimited file
    matrix: str | None = None  # in a file of arrays, the one that is the vectors
    width = 0  # its dimension
    extras: Mapping[str, Any] = {}  # its arrays or JSON values that are neither the vectors nor a column
    has_order = True  # false if writing it may have moved its rows

    def __init__(self, path: Location, options: ReadOptions, wanted: Collection[str], vectors: Any) -> None:
        self.path, self.options, self.wanted, self.vectors = path, options, wanted, vectors
        self.file: Table = self  # of a folder, its first file
        with named_errors(path):
            self._open()

    def _open(self) -> None:
        raise NotImplementedError

    def _read(self, columns: Sequence[str] | None) -> Iterable[pa.Table]:
        """Pieces that have at least these columns."""
        raise NotImplementedError

    @property
    def parts(self) -> Sequence["Table"]:
        return [self]

    def head(self) -> pa.Table:
        """The first rows, from which the types of its columns are told."""
        if (first := next(self.pieces(), None)) is None:
            raise InputError(f"{self.path} has no rows.")
        return first

    @cached_property
    def nested_names(self) -> dict[str, nested.FieldPath]:
        """The dotted name of each nested field in the first rows, with its column and the path inside."""
        head = self.head()
        columns = zip(head.column_names, head.columns, strict=True)
        paths = [(name, *path) for name, column in columns for path in nested.leaf_paths(column) if path]
        return {".".join(path): path for path in paths}

    def matching_names(self, wanted: str) -> list[str]:
        """The names under which `pieces` gives what the user asked for, which may be nested."""
        matches = [name for name in self.names if name == wanted]
        matches = matches or [name for name in self.names if normalized(name) == normalized(wanted)]
        matches = matches or [name for name in self.nested_names if normalized(name) == nested.dotted(wanted)]
        return matches or [name for name, path in self.nested_names.items() if nested.is_named(path, wanted)]

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, a few at a time, without empty pieces. `columns` may have dotted names."""
        paths = {name: (name,) if name in self.names else self.nested_names[name] for name in columns or ()}
        roots, start = list(dict.fromkeys(path[0] for path in paths.values())), 0
        with named_errors(self.path):
            for piece in filter(len, self._read(roots or None)):
                yield _selected(piece, paths, cells.row_namer(self.path, start)) if paths else piece
                start += len(piece)
        self.n_rows = start

    def count_rows(self) -> int:
        return sum(map(len, self.pieces(self.names[:1]))) if self.n_rows is None else self.n_rows

    def declared_order(self, column: str) -> tuple[str, ...]:
        """The names of a ClassLabel or a categorical, in their order. Other columns have none."""
        if names := metadata.class_names(self.schema, column):
            return tuple(names)
        field = next((field for field in self.schema if field.name == column), None)
        if field is None or not pa.types.is_dictionary(field.type):
            return ()
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            return ()  # polars lists a Categorical's names as it met them
        return declared_order(next(filter(len, self._read([column])))[column])

    def row_names(self) -> str | range | None:
        """The column that holds the rows' names or a pandas index, or the range that pandas stored instead."""
        if stored := self.schema.metadata and metadata.pandas_index(self.schema, self.count_rows()):
            return stored
        return next((name for name in self.names if name in ("", "Unnamed: 0", "__index_level_0__")), None)


def _selected(piece: pa.Table, paths: dict[str, nested.FieldPath], place: cells.Place) -> pa.Table:
    fields, arrays = [], []
    for name, (root, *inside) in paths.items():
        index = piece.column_names.index(root)
        field = piece.field(index)
        arrays.append(nested.get(piece[index], tuple(inside), place))
        marks = cells.UNTYPED if inside and cells.is_text(field.type) else field.metadata
        fields.append(pa.field(name, arrays[-1].type, metadata=marks))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields, piece.schema.metadata))
