"""What the user may state about a file, where its content leaves doubt."""

import codecs
from dataclasses import dataclass

from efface.errors import InputError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read the files of one command. What is left as None is detected.

    Parameters
    ----------
    encoding : str, optional
        The encoding of CSV and JSON Lines files.
    separator : str, optional
        The character between CSV cells, or "tab" or "space".
    header_row : int, optional
        The row of a CSV file or a sheet that names the columns, counting from 1.
    decimal : {".", ","}, optional
        The decimal mark of numeric labels. The other mark then separates thousands.
    sheet : str, optional
        The name of the sheet to read from a workbook.
    unpack_bits : bool
        Whether each byte of a vector holds eight coordinates, as `numpy.packbits` writes them.
    """

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    sheet: str | None = None
    unpack_bits: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or not self.delimiter.isascii()):
            raise InputError(
                f"--separator must be one ASCII character, tab or space, not {self.separator!r}."
            )
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(
                f"There is no encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252."
            ) from None

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        return SEPARATOR_NAMES.get(self.separator or "", self.separator)


DEFAULT_READING = ReadOptions()
