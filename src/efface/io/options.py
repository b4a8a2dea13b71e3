"""What the user may state about a file, where its content leaves doubt. cli/options.py describes each."""

import codecs
from dataclasses import dataclass

from efface.errors import InputError

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read the files of one command. What is left as None is detected."""

    encoding: str | None = None
    separator: str | None = None
    quoting: str | None = None
    header_row: int | None = None  # counting from 1, with 0 for no header
    decimal: str | None = None
    sheet: str | None = None
    files: str | None = None
    unpack_bits: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.quoting not in (None, "double", "backslash", "none"):
            raise InputError(f"--quoting must be double, backslash or none, not {self.quoting!r}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or not self.delimiter.isascii()):
            raise InputError(f"--separator takes one ASCII character, tab or space, not {self.separator!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try utf-8 or cp1252.") from None

    @property
    def delimiter(self) -> str | None:
        return SEPARATOR_NAMES.get(self.separator or "", self.separator)


DEFAULT_READING = ReadOptions()
