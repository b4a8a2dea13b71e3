"""How often the gate fails on pure noise, where every failure is a false alarm.

python -m benchmarks.audit_noise [--runs 20] [--rows 2400] [--people 3000] [--max-leakage 5]
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import efface
from benchmarks.tools import markdown

DIMENSION = 16
NAMES = np.array([first + second for first in "abcdefgh" for second in "vwxyz"])
CASES: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "2 classes": lambda rng, rows: rng.integers(2, size=rows),
    "40 classes": lambda rng, rows: rng.choice(NAMES, rows),
    "three attributes": lambda rng, rows: {
        "gender": rng.integers(2, size=rows),
        "country": rng.choice(NAMES[:8], rows),
        "income": rng.lognormal(size=rows),
    },
}
VERDICTS = ("passed", "inconclusive", "failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--rows", type=int, default=2400)
    parser.add_argument("--people", type=int, default=3000, help="with three rows each")
    parser.add_argument("--max-leakage", type=float, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", efface.EffaceWarning)
    cases = [(name, labels, options.rows, 1) for name, labels in CASES.items()]
    lines = []
    for name, labels, n_labels, each in [
        *cases,
        ("2 classes, with groups", CASES["2 classes"], options.people, 3),
    ]:
        verdicts: Counter[str] = Counter()
        for seed in range(options.runs):
            rng = np.random.default_rng(seed)
            X, z = rng.standard_normal((n_labels * each, DIMENSION), np.float32), labels(rng, n_labels)
            rows = {"sensitive_features": z}
            if each > 1:
                rows = {"sensitive_features": z.repeat(each), "groups": np.arange(n_labels).repeat(each)}
            report = efface.audit(X, **rows, quick=True, random_state=seed)
            verdicts[report.verdict(options.max_leakage).verdict] += 1
        lines.append((name, *(str(verdicts[verdict]) for verdict in VERDICTS)))
    print(markdown(("Labels", *(verdict.capitalize() for verdict in VERDICTS)), lines))


if __name__ == "__main__":
    main()
