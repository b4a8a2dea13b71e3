"""The dial between a mild eraser and codes: only the rows that reveal most are coded.

A row is coded if the router's probability of some class is above a threshold, which depends on its predicted
task label. Anyone can see which rows were coded, so the thresholds are set to code the same share of every class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._utils.linalg import ridge
from efface.eraser.steps import Fork, QuantizeSome, Step, Switch
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.codebook.cells import LinearRule

ITERATIONS, STEP_SIZE = 30, 0.6
LEAST_ABOVE = 0.25  # of a class's even part, so that its surest rows are coded whatever the balance
PENALTY, SUREST_SHARE = 1e-3, 0.2


@dataclass(frozen=True)
class Dial:
    """One setting of the dial. It codes the rows for which some entry of its `rule` is above zero."""

    share: float
    codes: CodeBuilder
    rule: LinearRule
    is_coded: np.ndarray  # for each of the builder's rows

    @classmethod
    def at(cls, share: float, codes: CodeBuilder) -> "Dial":
        """The setting that codes this share of each class, within each task label if the erasure is conditional."""
        features, data = codes.features, codes.data
        n_labels = features.task.stop - features.task.start
        by_label = data.conditional and n_labels > 0
        label_shares = features.values[:, features.task] if by_label else np.ones((len(data), 1))
        parts = [
            _Thresholds(each, features.values, columns, label_shares.shape[1], share)
            for each, columns in zip(codes.attributes, features.classes, strict=True)
        ]
        weight = np.hstack([part.readout for part in parts])
        probabilities = features.values @ weight
        for _ in range(ITERATIONS):
            thresholds = np.hstack([part.values() for part in parts])
            is_coded = (probabilities > label_shares @ thresholds).any(1)
            for part in parts:
                part.adjust(is_coded)
        if not by_label:
            return cls(share, codes, LinearRule(weight, -thresholds[0]), is_coded)
        weight[features.task] = -thresholds
        return cls(share, codes, LinearRule(weight, np.zeros(weight.shape[1])), is_coded)

    def forecast(self) -> tuple[float, float]:
        """What the router reads of the uncoded rows, as an adversary who undoes the mild eraser would.

        That is its points over chance, and for classes, its accuracy on the rows of which it is surest.
        """
        features, found = self.codes.features, []
        for attribute in self.codes.attributes:
            rows = attribute.is_labelled & ~self.is_coded
            if rows.any():
                found.append(_read(attribute[rows], features.values[rows, features.task.start :]))
        return tuple(np.max(found or [(np.inf, 100)], axis=0))

    def steps(self, mild: Sequence[Step], n_codes: int) -> list[Step]:
        """The uncoded rows get the `mild` eraser. The codes are balanced on the rows that get them."""
        quantizer = self.codes[self.is_coded].quantizer(n_codes)
        join = QuantizeSome(quantizer.layers, quantizer.codebook, *self.rule).converted(np.float32)
        return [Fork(), *mild, Switch(), *self.codes.features.steps, join]


def _read(labels: Dataset, probabilities: np.ndarray) -> tuple[float, float]:
    inputs = np.c_[probabilities, np.eye(labels.conditions.max() + 1)[labels.conditions]]
    targets = np.eye(labels.n_classes)[labels.target] if labels.n_classes else labels.target[:, None]
    roots = np.sqrt(labels.weights)[:, None]
    outputs = inputs @ ridge(inputs * roots, targets * roots, PENALTY)
    if not labels.n_classes:
        return labels.score(outputs[:, 0]), 0.0
    guesses, confidence = outputs.argmax(1), outputs.max(1)
    weights = labels.weights * (confidence >= np.quantile(confidence, 1 - SUREST_SHARE))
    on_surest = 100 * float(weights @ (guesses == labels.target) / (weights.sum() or 1))
    return labels.score(guesses) - labels.chance, on_surest


class _Thresholds:
    """One attribute's thresholds, for each task label and class. `readout` gives the classes' probabilities.

    Each is held as the share of the label's rows that lie above it, so that one step size suits any router.
    """

    def __init__(
        self, labels: Dataset, features: np.ndarray, columns: slice, n_labels: int, share: float
    ) -> None:
        self.readout = np.eye(features.shape[1], dtype=np.float32)[:, columns]
        classes = labels.attribute.as_classes().values
        # Only the ends of a quantity reveal it, so its ranges are joined into halves.
        if not labels.n_classes:
            count = self.readout.shape[1]
            self.readout = self.readout @ np.eye(2, dtype=np.float32)[2 * np.arange(count) // count]
            classes = 2 * classes // count
        n_classes, probabilities = self.readout.shape[1], features @ self.readout
        conditions = labels.conditions if n_labels > 1 else np.zeros(len(labels), int)
        self._rows = labels.is_labelled & (conditions < n_labels) & (classes < n_classes)
        self._cells = (conditions * n_classes + classes)[self._rows]
        self._counts = np.bincount(self._cells, minlength=n_labels * n_classes).reshape(n_labels, n_classes)
        self._priors = self._counts / self._counts.sum(1, keepdims=True).clip(1)
        self._share, self._above = share, share * self._priors
        # A last row of ones gives thresholds that no row is above.
        parts = (probabilities[self._rows & (conditions == label)] for label in range(n_labels))
        self._sorted = [np.sort(np.r_[part, np.ones((1, n_classes))], axis=0) for part in parts]

    def values(self) -> np.ndarray:
        ranks = ((1 - self._above) * self._counts.sum(1, keepdims=True)).astype(int)
        return np.vstack([np.take_along_axis(part, ranks[[at]], 0) for at, part in enumerate(self._sorted)])

    def adjust(self, is_coded: np.ndarray) -> None:
        """Lower the threshold of a class that has too few coded rows, and raise that of one with too many."""
        coded = np.bincount(self._cells, is_coded[self._rows], self._counts.size).reshape(self._counts.shape)
        shortfall = self._share - coded / self._counts.clip(1)
        least = LEAST_ABOVE * self._share * self._priors
        self._above = np.clip(self._above + STEP_SIZE * self._priors * shortfall, least, 1)
