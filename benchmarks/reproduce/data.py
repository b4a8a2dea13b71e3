"""Loaders for the papers' own data, and for smaller sets that stand in for them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import efface
from efface.words import WordVectors

SPLITS = ("train", "dev", "test")
VOCABULARY = 200_000


@dataclass(frozen=True)
class Embedded:
    X: np.ndarray
    attribute: np.ndarray
    task: np.ndarray
    test: np.ndarray

    def sample(self, rows: int | None) -> "Embedded":
        kept = np.sort(np.random.default_rng(0).permutation(len(self.X))[:rows])
        return Embedded(self.X[kept], self.attribute[kept], self.task[kept], self.test[kept])


def glove(path: Path) -> WordVectors:
    """The most frequent words of a file such as glove.42B.300d.zip, which lists them first."""
    vectors = efface.words.load(path)
    return WordVectors(vectors.words[:VOCABULARY], vectors.vectors[:VOCABULARY].copy())


def biographies(path: Path) -> pd.DataFrame:
    """Columns text, profession, gender and split, from a CSV that has them or from the full Bias in Bios.

    That is a folder with train*.parquet, dev*.parquet and test*.parquet, whose `hard_text` lacks each
    biography's first sentence. Its first release was pickles, which are never opened.
    """
    if path.is_dir():
        files = [(split, file) for split in SPLITS for file in sorted(path.rglob(f"{split}*.parquet"))]
        if missing := set(SPLITS) - {split for split, _ in files}:
            raise efface.InputError(
                f"{path} has no {min(missing)}*.parquet. Convert pickles to Parquet first."
            )
        table = pd.concat(
            [pd.read_parquet(file).assign(split=split) for split, file in files], ignore_index=True
        )
        table["text"] = table.get("hard_text", table.get("text"))
    else:
        table = pd.read_csv(path, keep_default_na=False)
    return _columns(table, path, "text", "profession", "gender", "split")


def embedded(path: Path, attribute: str, task: str) -> Embedded:
    """NAME.npy, with the labels and splits in NAME.csv beside it."""
    labels = path.with_suffix(".csv")
    table = _columns(pd.read_csv(labels, keep_default_na=False), labels, attribute, task, "split")
    return with_labels(np.load(path), table, attribute, task)


def with_labels(X: np.ndarray, table: pd.DataFrame, attribute: str, task: str) -> Embedded:
    if len(X) != len(table):
        raise efface.InputError(f"There are {len(X)} vectors but {len(table)} rows of labels.")
    columns = (np.array(table[name].tolist()) for name in (attribute, task))
    return Embedded(X.astype(np.float32), *columns, (table["split"] == "test").to_numpy())


def dialect(path: Path) -> Embedded:
    """A stand-in NAME.npy, or DIAL's DeepMoji arrays: SPLIT/SENTIMENT_DIALECT.npy, each `pos` or `neg`."""
    if not path.is_dir():
        return embedded(path, "dialect", "label")
    sides = ("pos", "neg")
    cells = [(split, label, group) for split in SPLITS for label in sides for group in sides]
    arrays = [np.load(path / split / f"{label}_{group}.npy") for split, label, group in cells]
    table = pd.DataFrame(
        np.repeat(cells, list(map(len, arrays)), axis=0), columns=["split", "label", "dialect"]
    )
    return with_labels(np.concatenate(arrays), table, "dialect", "label")


def _columns(table: pd.DataFrame, path: Path, *names: str) -> pd.DataFrame:
    if missing := [name for name in names if name not in table]:
        raise efface.InputError(f"{path} has no column {missing[0]!r}. It needs {', '.join(names)}.")
    return table[list(names)]
