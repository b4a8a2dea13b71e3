"""From a file of labelled texts to the texts that a scrubber is fitted on, and those that it is audited on."""

import numpy as np

from efface._utils.paths import StrPath
from efface.errors import InputError, warn
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.texts import LabelledTexts, TextColumns, read_texts

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT = 2500


def train_and_test(
    data: StrPath,
    columns: TextColumns,
    test: StrPath | None,
    audited: bool,
    seed: int,
    reading: ReadOptions = DEFAULT_READING,
) -> tuple[LabelledTexts, LabelledTexts]:
    """The test texts are another file's, or those marked as such, or else for an audit a random share."""
    if test is not None and columns.split:
        raise InputError("Give the test texts with --test or with --split-column, and not both.")
    given = read_texts(data, columns, reading)
    if test is not None:
        return given, read_texts(test, columns, reading)
    is_test = given.is_test
    if columns.split and audited and not is_test.any():
        raise InputError(
            f"No row of {data} has 'test' in the column {columns.split!r}, so there is none to audit."
        )
    if audited and not columns.split:
        is_test = _hold_out(given, seed)
        warn(f"{is_test.sum():,} texts were held out for the report. --test or --split-column names others.")
    return given.take(~is_test), given.take(is_test)


def _hold_out(given: LabelledTexts, seed: int) -> np.ndarray:
    """Duplicates of a text stay on one side."""
    number_of: dict[str, int] = {}
    numbers = [number_of.setdefault(str(text), len(number_of)) for text in given.texts]
    count = min(round(HELD_OUT_SHARE * len(number_of)), MAX_HELD_OUT)
    return np.isin(numbers, np.random.default_rng(seed).permutation(len(number_of))[:count])
