"""Each method's default fit on the GloVe excerpt, against the baseline: python -m benchmarks.fit_speed"""

import warnings
from functools import partial

import efface
from benchmarks.baseline_igbp import seconds_per_100_rounds
from benchmarks.tools import glove_excerpt, markdown, seconds, synthetic
from efface.methods.registry import METHODS

BASELINE_TRAIN_ROWS = 7_350  # the paper's training split; it projects the dev rows too


def main() -> None:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    X, z, test = glove_excerpt()
    X, z = X[~test], z[~test]
    times = {"baseline, 100 rounds": seconds_per_100_rounds(X, z, BASELINE_TRAIN_ROWS, rounds=20)}
    estimators = {name: method(random_state=0) for name, method in METHODS.items()}
    estimators["shield, no target"] = efface.Shield(max_leakage=None, random_state=0)
    for name, estimator in estimators.items():
        times[name] = seconds(partial(estimator.fit, X, sensitive_features=z))
    X, z, y = synthetic(255_000, 768)
    unstopped = efface.IGBP(stop_margin=None, random_state=0)
    times["igbp, all its rounds on 255,000 × 768"] = seconds(
        lambda: unstopped.fit(X, y, sensitive_features=z)
    )
    assert unstopped.eraser_.rounds == unstopped.rounds
    baseline = times["baseline, 100 rounds"]
    rows = [(name, f"{time:.2f}", f"{baseline / time:.1f}") for name, time in times.items()]
    print(markdown(("Fit", "Seconds", "Times as fast as the baseline"), rows))


if __name__ == "__main__":
    main()
