"""Whether the rows' order, files or ids give the attribute away, as they do if the rows were sorted by it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from math import lgamma, log

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError
from efface.io import cells
from efface.io.label_columns import LabelColumns
from efface.io.parts import file_names
from efface.io.table import Table

MAX_CLASSES = 8  # more are merged with their neighbours, so that each has enough rows
MAX_ROWS = 200_000
RUN_ROWS = 1_000  # rows are sampled in runs, so that a pattern among neighbouring rows still shows
MAX_PERIOD = 16
STANDARD_ERRORS = 3.5  # beyond the limit; it is high because dozens of patterns are tried
SORTED_BY_CHANCE = 1e-4
BY_FILE = "the files and their names", "Shuffle the rows across the files"


def class_words(classes: list[str]) -> set[str]:
    """The names that show the attribute wherever they stand. Numbers and booleans could be anything."""
    return {word for word in map(cells.normalized, classes) if not re.fullmatch(r"[-\d.]*|true|false", word)}


def columns_of_classes(table: Table, words: set[str]) -> list[str]:
    """The columns that hold the attribute under another name."""
    head = table.head()[:100]
    columns = dict(zip(head.column_names, map(cells.whole, head.columns), strict=True))
    texts = {
        name: column.drop_null().to_pylist() for name, column in columns.items() if cells.is_text(column.type)
    }
    return [name for name in texts if set() < set(map(cells.normalized, texts[name])) - {""} <= words]


def check_file_names(table: Table, words: set[str]) -> None:
    if len(words & set(re.split(r"[\W_]+", " ".join(file_names(table)).casefold()))) > 1:
        raise _refusal(table, BY_FILE, "the attribute")


def check_order(
    own: LabelColumns, ids: list[str], labels: LabelColumns, names: list[str], limit: float
) -> bool:
    """Refuse rows whose place predicts a column of `labels` by more than `limit` points over chance.

    `own` has the table's `ids`. Returns whether any of the columns `names` could be tried.
    """
    numbers, columns = np.arange(len(own)), {}
    sample = numbers[numbers // RUN_ROWS % -(-len(own) // MAX_ROWS) == 0]
    for name in names:
        with suppress(InputError):  # a column that is empty, or holds lists, shows nothing
            columns[name] = labels.labels(name, "classes", sample)
    for clue, rows, groupings in _clues(own, ids, sample):
        for name, column in columns.items():
            known, n_classes = column.known[rows], max(len(column.names), 1)
            classes = column.values[rows][known] * min(n_classes, MAX_CLASSES) // n_classes
            if _is_sorted(classes) or any(_excess(groups[known], classes) > limit for groups in groupings):
                raise _refusal(own.table, clue, repr(name))
    return bool(columns)


def _refusal(table: Table, clue: tuple[str, str], attribute: str) -> InputError:
    return InputError(
        f"In {table.path}, {clue[0]} would give {attribute} away, so nothing was written. {clue[1]}, or give "
        "--keep order to write the rows as they are."
    )


def _clues(
    own: LabelColumns, ids: list[str], sample: np.ndarray
) -> Iterator[tuple[tuple[str, str], np.ndarray, list]]:
    """Each clue with its remedy, the rows of the sample to try it on, and the ways in which it groups them."""
    every, parts, keys = np.arange(len(sample)), own.table.parts, {}
    if len(parts) > 1:
        files = np.searchsorted(np.cumsum([part.count_rows() for part in parts]), sample, "right")
        yield BY_FILE, every, [files]
        keys[BY_FILE] = pa.array(file_names(own.table)).take(files)
    yield ("the order of the rows", "Shuffle them"), every, _patterns(sample)
    for name in ids:
        clue = f"the ids in {name!r}", "Use random ids, leave them out with --id-column none"
        keys[clue] = pa.array(map(str, own.take(sample).values(name)), pa.string())
    for clue, texts in keys.items():
        # Padding sorts numbers by value, and reversing sorts by a suffix, such as the sample of a barcode.
        for spelling in (pc.utf8_lpad(texts, 20, "0"), pc.utf8_reverse(texts)):
            firsts = np.unique(np.asarray(pc.rank(spelling, tiebreaker="dense")), return_index=True)[1]
            yield clue, firsts, _patterns(np.arange(len(firsts)))


def _patterns(positions: np.ndarray) -> list[np.ndarray]:
    """Groups of rows: blocks of each size from half of them to a few, and classes that take turns."""
    total = int(positions.max(initial=0)) + 1
    n_blocks = [2 * 4**power for power in range(total.bit_length() // 2)]
    blocks = [positions * count // total for count in n_blocks]
    return blocks + [positions % period for period in range(2, MAX_PERIOD + 1)]


def _is_sorted(classes: np.ndarray) -> bool:
    """Whether each class is one run, where chance would not do that. It shows in too few rows for `_excess`."""
    counts = np.unique(classes, return_counts=True)[1]
    log_chance = lgamma(len(counts) + 1) + sum(map(lgamma, counts + 1)) - lgamma(len(classes) + 1)
    return int(np.count_nonzero(np.diff(classes))) < len(counts) and log_chance < log(SORTED_BY_CHANCE)


def _excess(groups: np.ndarray, classes: np.ndarray) -> float:
    """A lower bound on the points over chance at which a lookup table of the groups finds its best class.

    The table is filled from a random half of the rows, and scored on the others by balanced accuracy.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    is_train = np.random.default_rng(0).random(len(groups)) < 0.5
    best = 0.0
    for is_class in np.unique(classes)[:, None] == classes:
        n_in, n_out = (is_class & ~is_train).sum(), (~is_class & ~is_train).sum()
        if n_in and n_out and is_train.any():
            votes = np.bincount(groups, is_train * (is_class - is_class[is_train].mean()))
            guess, truth = votes[groups[~is_train]] > 0, is_class[~is_train]
            standard_error = np.sqrt(1 / n_in + 1 / n_out) / 4
            excess = (guess[truth].mean() - guess[~truth].mean()) / 2
            best = max(best, 100 * (excess - STANDARD_ERRORS * standard_error))
    return best
