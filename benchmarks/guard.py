"""What `check` finds in a set's test rows, as they are and changed: python -m benchmarks.guard SET...

Each SET is NAME:COLUMN, for the vectors NAME.npy and the table NAME.csv with that attribute and `split`.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import efface
from benchmarks.tools import markdown
from efface.methods.registry import build


def changed_rows(eraser: efface.Eraser, X: np.ndarray) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((X.shape[1], X.shape[1])))[0]
    step = np.ptp(X, axis=0) / 255 + 1e-30
    lengths = np.linalg.norm(X, axis=1, keepdims=True)
    is_unit = np.allclose(lengths, 1, atol=1e-2)
    return {
        "Own test rows": X,
        "Rotated": X @ rotation,
        "Normalised, or doubled if it was": 2 * X if is_unit else X / lengths,
        "Through int8": np.rint((X - X.min(0)) / step) * step + X.min(0),
        "Erased": eraser(X),
        "Shifted by half a deviation": X + 0.5 * X.std(0) * rng.choice([-1, 1], X.shape[1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--method", default="leace")
    options = parser.parse_args()
    warnings.simplefilter("ignore", efface.EffaceWarning)
    lines = []
    for name, _, column in (each.rpartition(":") for each in options.sets):
        X, table = np.load(f"{name}.npy").astype(np.float32), pd.read_csv(f"{name}.csv")
        is_test = (table["split"] == "test").to_numpy()
        estimator = build(options.method, {}, None, random_state=0)
        eraser = estimator.fit(X[~is_test], sensitive_features=table[column][~is_test].to_numpy()).eraser_
        cases = changed_rows(eraser, X[is_test])
        found = [", ".join(eraser.check(rows).problems) or "nothing" for rows in cases.values()]
        lines.append((name.rpartition("/")[2], *found))
    print(markdown(("Set", *cases), lines))


if __name__ == "__main__":
    main()
