"""Whether the rows' order, files or ids give the attribute away, as they do if the rows were sorted by it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface._data.labels import Labels
from efface.errors import InputError
from efface.io import cells
from efface.io.label_columns import read_columns
from efface.io.table import Table

MAX_CLASSES = 8  # more are merged with their neighbours, so that each has enough rows
MAX_ROWS = 200_000
RUN_ROWS = 1_000  # rows are sampled in runs, so that a pattern among neighbouring rows still shows
MAX_PERIOD = 16
STANDARD_ERRORS = 3.5  # beyond the limit; it is high because dozens of patterns are tried


def check_order(table: Table, ids: list[str], name: str, labels: Labels, limit: float) -> None:
    """Refuse a table in which a row's place predicts its label by more than `limit` points over chance."""
    numbers = np.arange(len(labels))
    step = -(-len(labels) // MAX_ROWS)
    rows = numbers[labels.known & (numbers // RUN_ROWS % step == 0)]
    classes = labels.values[rows] * min(len(labels.names), MAX_CLASSES) // len(labels.names)
    for clue, remedy, kept, groupings in _clues(table, ids, rows):
        if any(_excess(groups, classes[kept]) > limit for groups in groupings):
            raise InputError(
                f"In {table.path}, {clue} would give {name!r} away, so nothing was written. {remedy}, or "
                "give --keep order to write the rows as they are."
            )


def _clues(table: Table, ids: list[str], rows: np.ndarray) -> Iterator[tuple[str, str, np.ndarray, list]]:
    """Each clue and its remedy, the sampled rows to try it on, and the ways in which it groups them."""
    every = np.arange(len(rows))
    keys = {}
    if len(table.parts) > 1:
        files = np.searchsorted(np.cumsum([part.count_rows() for part in table.parts]), rows, "right")
        by_file = "the files and their names", "Shuffle the rows across the files"
        yield *by_file, every, [files]
        keys[by_file] = pa.array([part.path.name for part in table.parts]).take(files)
    yield "the order of the rows", "Shuffle them", every, _patterns(rows)
    for name in ids:
        by_id = f"the ids in {name!r}", "Use random ids, leave them out with --id-column none"
        keys[by_id] = cells.as_text(read_columns(table, [name])[name].take(rows)).fill_null("")
    for (clue, remedy), texts in keys.items():
        # Padding sorts numbers by value, and reversing sorts by a suffix, such as the sample of a barcode.
        for spelling in (pc.utf8_lpad(texts, 20, "0"), pc.utf8_reverse(texts)):
            firsts = np.unique(np.asarray(pc.rank(spelling, tiebreaker="dense")), return_index=True)[1]
            yield clue, remedy, firsts, _patterns(np.arange(len(firsts)))


def _patterns(positions: np.ndarray) -> list[np.ndarray]:
    """Groups of rows: blocks of each size from half of them to a few, and classes that take turns."""
    total = int(positions.max(initial=0)) + 1
    n_blocks = [2 * 4**power for power in range(total.bit_length() // 2)]
    blocks = [positions * count // total for count in n_blocks]
    return blocks + [positions % period for period in range(2, MAX_PERIOD + 1)]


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
