"""The vectors of a table, as a stream of batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from efface.errors import InputError, warn
from efface.io import limits, metadata
from efface.io.layout import Layout, find_layout
from efface.io.table import Table, named_errors

PACKED_STD = 55  # bytes of random bits have a standard deviation of 74, and quantised floats about 35


@dataclass(frozen=True)
class Batch:
    """Vectors, the rest of their rows, and where among those columns the vectors belong."""

    vectors: np.ndarray
    columns: pa.Table
    layout: Layout

    def as_table(self) -> pa.Table:
        return self.layout.insert(self.columns, self.vectors)

    def other_columns(self) -> pa.Table:
        own = set(self.layout.names)
        return self.columns.select([i for i, name in enumerate(self.columns.column_names) if name not in own])


class Source:
    """A table and the place of its vectors, which is found unless it is given."""

    def __init__(self, table: Table, layout: Layout | None = None) -> None:
        self.path, self.table, self.encoder = table.path, table, None
        if layout is None and table.matrix and table.n_rows:
            layout = Layout((table.matrix,), table.file.width)
        elif layout is None:
            head = table.head()
            with named_errors(table.path):
                layout = find_layout(head, table.vectors, table.path)
            self.encoder = metadata.encoder_of(head.schema, layout.name)
            records = (metadata.encoder_of(part.file.schema, layout.name) or {} for part in table.parts)
            if len({frozenset(record.get("redacted") or ()) for record in records}) > 1:
                raise InputError(f"The files of {table.path} were not all encoded with one --redact list.")
        self.layout, self.width = layout, layout.width * (8 if table.options.unpack_bits else 1)
        limits.check_width(self.width, self.path)

    @property
    def description(self) -> str:
        if self.table.matrix is None:
            return self.layout.description
        return "the matrix" if self.table.file.suffix == ".npy" else f"the array {self.table.matrix!r}"

    @property
    def may_have_ids(self) -> bool:
        """Whether the file holds anything beside the vectors."""
        others = set(self.table.names) - set(self.layout.names)
        return bool(others or self.layout.path or self.table.row_names())

    def batches(self) -> Iterator[Batch]:
        """File by file, so that a message names the file and the row in it."""
        size, offset = limits.batch_rows(self.width), None
        for part in self.table.parts:
            start, total = 0, np.zeros(self.layout.width)
            for piece in part.pieces():
                for first in range(0, len(piece), size):  # sparse vectors take more room than the piece
                    rows = piece.slice(first, size)
                    with named_errors(part.path):
                        vectors = self.layout.extract(rows, start, part.path)
                    if self.layout.numbered and part.file.suffix in (".csv", ".tsv", ".xlsx"):
                        total += vectors.sum(0, np.float64)
                        if len(rows) > 3 and total.any() and np.allclose(total, 2 * vectors[-1], 1e-3):
                            raise InputError(f"{part.path} ends in a row of totals. Remove that row.")
                    if offset is None:
                        offset = self._byte_offset(vectors)
                    if self.table.options.unpack_bits:
                        vectors = self._unpacked(vectors + offset)
                    yield Batch(vectors, rows, self.layout)
                    start += len(rows)

    def _byte_offset(self, vectors: np.ndarray) -> int:
        """sentence-transformers' signed "binary" is its "ubinary" less 128."""
        offset = 128 if vectors.min() < 0 else 0
        sample = vectors[:256].astype(np.float32)
        are_bytes = np.isfinite(sample).all() and _are_bytes(sample + offset)
        if are_bytes and np.median(sample.std(0)) > PACKED_STD and not self.table.options.unpack_bits:
            warn(
                "The vectors look like bits packed in bytes. Read as numbers, they understate what the bits "
                "give away. If they are packed, give --unpack-bits."
            )
        return offset

    def _unpacked(self, vectors: np.ndarray) -> np.ndarray:
        if not _are_bytes(vectors):
            raise InputError(f"--unpack-bits needs bytes, but {self.path} has other numbers.")
        return np.unpackbits(vectors.astype(np.uint8), axis=1).astype(np.float32)


def _are_bytes(vectors: np.ndarray) -> bool:
    return bool((vectors == vectors.round().clip(0, 255)).all())
