"""Numeric labels written as text, with a decimal point or comma, and perhaps separated thousands."""

import re

import numpy as np

from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io.cells import normalized
from efface.io.table import Table

NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-", "?"}  # missing, but only among numbers
INTEGER = re.compile(r"[-+]?\d{1,18}")
OTHER_MARK = {".": ",", ",": "."}
# By decimal mark. Thousands are separated by the other mark, a space or an apostrophe.
NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}


def _key(text: str) -> str:
    return normalized(text).replace("−", "-")


def _is_number(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in NUMBER.values())


def read_numbers(texts: list[str], table: Table, place: str, as_classes: bool) -> list[float | None] | None:
    """A column's distinct cells as numbers, or None if some are not. The values of classes may be in doubt."""
    keys = [_key(text) for text in texts]
    numeric = [key for key in keys if key and key not in NO_NUMBER]
    if not numeric or not all(map(_is_number, numeric)):
        return None
    try:
        mark = _decimal_mark(numeric, table, place)
    except InputError:
        if as_classes:
            return None
        raise
    if markers := [text for text, key in zip(texts, keys, strict=True) if key in NO_NUMBER]:
        warn(f"Among the numbers in {place}, {some(markers)} was taken for a missing label.")
    plain = {key: re.sub(f"[{OTHER_MARK[mark]} '’]", "", key).replace(mark, ".") for key in numeric}
    convert = int if all(map(INTEGER.fullmatch, plain.values())) else float
    return [convert(plain[key]) if key in plain else None for key in keys]


def _decimal_mark(keys: list[str], table: Table, place: str) -> str:
    stated = table.options.decimal
    misfits = {mark: [key for key in keys if not NUMBER[mark].fullmatch(key)] for mark in stated or ".,"}
    possible = [mark for mark in misfits if not misfits[mark]]
    if not possible:
        found = " and ".join(f"{bad[0]!r} has no decimal {mark!r}" for mark, bad in misfits.items())
        raise InputError(
            f"The numbers in {place} do not share a decimal separator: {found}. Fix those cells."
        )
    marked = [key for key in keys if "." in key or "," in key]
    if len(possible) == 1 or not marked:
        return possible[0]
    # Every mark is followed by three digits, so both readings are possible.
    mark = "," if "," in marked[0] else "."
    is_usual = mark == "." or table.file.separator == ";"
    # A program that wrote the decimals of 52.000 would have written 900.000 too.
    looks_grouped = len(marked) < len(keys) and any(key.endswith("0") for key in marked)
    if is_usual and not looks_grouped:
        return mark
    raise InputError(
        f"In {place}, the {mark!r} of {marked[0]!r} may be a thousands separator or a decimal separator. "
        f"Give --decimal '{OTHER_MARK[mark]}' for thousands, or --decimal '{mark}' for decimals."
    )


def refuse_stray_text(texts: list[str], codes: np.ndarray, place: str) -> None:
    """One bad cell would otherwise turn a continuous column into as many classes as it has values."""
    keys = [_key(text) for text in texts]
    n_decimals = sum(_is_number(key) and not INTEGER.fullmatch(key) for key in keys)
    strays = [i for i, key in enumerate(keys) if key and key not in NO_NUMBER and not _is_number(key)]
    if strays and n_decimals > 4 * len(strays):
        raise InputError(
            f"Among the numbers in {place} is {texts[strays[0]][:40]!r}, in {(codes == strays[0]).sum()} of its rows. "
            "Fix or empty those cells."
        )
