"""The vectors of a spaCy model folder. spaCy itself reads them, since only it knows every word's key."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from efface.eraser.fitted_rows import row_hashes
from efface.errors import InputError, require, warn


def find_model(folder: Path) -> Path:
    """The folder itself, or the one model inside an installed package."""
    found = [
        path.parent.parent
        for pattern in ("vocab/key2row", "*/vocab/key2row")
        for path in folder.glob(pattern)
    ]
    if len(found) != 1:
        raise InputError(
            f"{folder} is a folder, but not one spaCy model with vectors. Name the vectors' file."
        )
    return found[0]


def read(model: Path) -> tuple[list[str], np.ndarray]:
    """Words that share a row in the model each get a copy of it."""
    try:
        vocab = require("spacy", "spacy").vocab.Vocab().from_disk(model / "vocab", exclude=["lookups"])
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{model} is a damaged spaCy model ({error}). Install it again.") from error
    rows = {vocab.strings[key]: row for key, row in vocab.vectors.key2row.items() if key in vocab.strings}
    if not rows:
        raise InputError(f"{model} has no vectors for whole words. Use a medium or large model.")
    if nameless := len(vocab.vectors.key2row) - len(rows):
        warn(f"{model} has {nameless:,} keys with no text, which were left out.")
    return list(rows), np.asarray(vocab.vectors.data[list(rows.values())], np.float32)


def write(folder: Path, words: Sequence[str], vectors: np.ndarray, template: Path | None) -> None:
    """A copy of the template model with these vectors, or else a blank one. Equal vectors share a row."""
    spacy = require("spacy", "spacy")
    if template is None:
        spacy.blank("xx").to_disk(folder)
    else:
        shutil.copytree(template, folder, copy_function=shutil.copyfile)
    vocab = spacy.vocab.Vocab().from_disk(folder / "vocab", exclude=["lookups", "vectors"])
    _, firsts, group = np.unique(row_hashes(vectors), return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    meta = json.loads((folder / "meta.json").read_text(encoding="utf-8"))
    table = spacy.vectors.Vectors(
        strings=vocab.strings, data=vectors[kept], name=meta.get("vectors", {}).get("name")
    )
    for word, row in zip(words, np.searchsorted(kept, firsts[group]).tolist(), strict=True):
        table.add(vocab.strings.add(word), row=row)
    table.to_disk(folder / "vocab")
    meta.setdefault("vectors", {}).update(width=vectors.shape[1], vectors=len(kept), keys=len(words))
    (folder / "meta.json").write_text(json.dumps(meta, indent=2), encoding="utf-8")
