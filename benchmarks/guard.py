"""What `check` finds in each set's test rows, as they are and changed: python -m benchmarks.guard"""

import warnings

import numpy as np

import efface
from benchmarks.sets import SETS
from benchmarks.tools import markdown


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
    warnings.simplefilter("ignore", efface.EffaceWarning)
    lines = []
    for name, build in SETS.items():
        data = build()
        eraser = efface.LEACE().fit(**data.arguments(~data.is_test)).eraser_
        cases = changed_rows(eraser, data.X[data.is_test])
        lines.append(
            (name, *(", ".join(eraser.check(rows).problems) or "nothing" for rows in cases.values()))
        )
    print(markdown(("Set", *cases), lines))


if __name__ == "__main__":
    main()
