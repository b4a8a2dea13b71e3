"""LEACE on 200,000 × 768, against the package concept-erasure: python -m benchmarks.leace_speed"""

import torch
from concept_erasure import LeaceEraser

import efface
from benchmarks.tools import cost, in_new_process, markdown, synthetic


def measure(library: str) -> tuple[float, float]:
    X, z, _ = synthetic(200_000, 768)
    fit = {
        "efface": lambda rows: efface.LEACE().fit(X[:rows], sensitive_features=z[:rows]),
        "concept-erasure": lambda rows: LeaceEraser.fit(
            torch.from_numpy(X[:rows]), torch.from_numpy(z[:rows])
        ),
    }[library]
    fit(2_000)  # imports and thread pools are not the fit's cost
    times, memories = zip(*(cost(lambda: fit(len(X))) for _ in range(3)), strict=True)
    return min(times), max(memories)


def main() -> None:
    ours, theirs = (in_new_process(measure, library) for library in ("efface", "concept-erasure"))
    rows = [
        (name, f"{our:.2f}", f"{their:.2f}", f"{their / our:.1f}")
        for name, our, their in zip(("Seconds", "Extra MB"), ours, theirs, strict=True)
    ]
    print(markdown(("", "efface", "concept-erasure", "Ratio"), rows))


if __name__ == "__main__":
    main()
