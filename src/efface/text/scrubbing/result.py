"""What an audit of a scrubber found. Scores are in percent, and losses in nats for each token."""

from dataclasses import dataclass
from typing import Any, ClassVar

from efface.measures.result import Result


@dataclass(frozen=True)
class Score:
    """Balanced accuracy, or R² for a continuous attribute.

    Parameters
    ----------
    value : float
        On the texts that the probe was not trained on.
    interval : list of float
        A 95% interval, by resampling those texts.
    """

    value: float
    interval: list[float]


@dataclass(frozen=True)
class Probed:
    """What probes read from some vectors.

    Parameters
    ----------
    linear : Score
        The best linear probe.
    nonlinear : Score
        The best MLP.
    ridge_accuracy : float or None
        Plain accuracy of a ridge classifier without class weights. None for a continuous attribute.
    """

    linear: Score
    nonlinear: Score
    ridge_accuracy: float | None


@dataclass(frozen=True)
class Reading:
    """One kind of vector from one layer.

    Parameters
    ----------
    layer : str
        The layer's name.
    view : str
        "tokens", or for labels per text also "mean" and "first token" or "last token".
    chance : float
        The score of a guess.
    majority : float or None
        The plain accuracy of always predicting the commonest class.
    before, after : Probed
        In the original model, and in the scrubbed one.
    """

    layer: str
    view: str
    chance: float
    majority: float | None
    before: Probed
    after: Probed


@dataclass(frozen=True)
class Cost:
    """What scrubbing did to the model, beside a control that removes random subspaces.

    Parameters
    ----------
    objective : {"next token", "masked token"} or None
        What the loss is of. None if the model has no language-modelling head.
    loss : dict of str to float
        Of the "original", the "scrubbed" and the "control" model. Empty without an objective.
    change : dict of str to float
        For "scrubbed" and "control", the mean squared change of the final states, in percent of their variance.
    ranks : dict of str to int
        The dimension of the subspace that the control removes from each layer.
    same_rank : bool
        Whether those are the erasers' own ranks. A non-linear eraser has none, and gets the attribute's.
    """

    objective: str | None
    loss: dict[str, float]
    change: dict[str, float]
    ranks: dict[str, int]
    same_rank: bool


@dataclass(frozen=True)
class ScrubAudit(Result):
    """The report of `Scrubber.audit`.

    Parameters
    ----------
    model : str
        The model's name.
    method : str
        The erasers' method.
    classes : list of str
        The classes that were scored. Empty for a continuous attribute.
    texts : int
        How many texts were run.
    readings : list of Reading
        For each view, the layers in order.
    cost : Cost
        The loss, and its control.
    warnings : list of str
        Why the figures may mislead.
    provenance : dict
        The seed, versions and hashes.
    """

    kind: ClassVar[str] = "scrub"
    model: str
    method: str
    classes: list[str]
    texts: int
    readings: list[Reading]
    cost: Cost
    warnings: list[str]
    provenance: dict[str, Any]
