"""What an audit of a scrubber found. Scores are in percent, and losses in nats for each token."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from efface._utils.checks import NOT_NEGATIVE, check_settings
from efface.auditing.reportable import Result
from efface.auditing.scores import AttributeAudit, ScoreTable
from efface.auditing.verdict import AuditWarning, Gate, decide

OUTPUT = "the output"  # stands for a layer: the final states, which may hold what no scrubbed layer does
VIEWS = {
    "tokens": "token states",
    "mean": "mean-pooled states",
    "first token": "first-token states",
    "last token": "last-token states",
}


def of_texts(message: str) -> str:
    """The verdict takes each group for a person. Here it is a text."""
    return message.replace("a person's rows", "a text's tokens").replace("as many people", "as many texts")


@dataclass(frozen=True, kw_only=True)
class LayerFinding(AttributeAudit):
    """What adversaries read from one view of one layer.

    `before` is of the original model, by the fast adversaries. `after` is of the scrubbed model, and
    `after.pooled` of a text's tokens together.

    Parameters
    ----------
    layer : str
        A scrubbed layer's name, or "the output" for the model's final states.
    view : str
        "tokens", or for labels per text also "mean" and "first token" or "last token".
    """

    layer: str
    view: str

    @property
    def place(self) -> str:
        return f"the {VIEWS[self.view]} of {self.layer}"

    def named_by_place(self) -> "LayerFinding":
        name = f"{self.name} in {self.place}"
        return replace(
            self,
            name=name,
            after=ScoreTable(tuple(replace(each, attribute=name) for each in self.after.entries)),
        )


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
    tokens : int
        How many of their tokens have a label. A layer's `rows` are those that were scored.
    readings : list of LayerFinding
        For each view, the scrubbed layers in order and then the output.
    cost : Cost
        The loss, and its control.
    warnings : list of AuditWarning
        Why the figures may mislead. One that `blocks` prevents a pass.
    provenance : dict
        The seed, versions and hashes.
    gate : Gate or None
        The verdict on `max_leakage`, if one was given.
    """

    kind: ClassVar[str] = "scrub"
    model: str
    method: str
    classes: list[str]
    texts: int
    tokens: int
    readings: list[LayerFinding]
    cost: Cost
    warnings: list[AuditWarning]
    provenance: dict[str, Any]
    gate: Gate | None = None

    def verdict(self, max_leakage: float) -> Gate:
        """Judge every layer and view against a limit, and say why they pass or do not.

        Parameters
        ----------
        max_leakage : float
            The points over chance that any attribute or class may leak. A pass needs every adversary on
            every layer and view, so a limit above the audit's own may be inconclusive.
        """
        check_settings({"max_leakage": max_leakage}, {"max_leakage": NOT_NEGATIVE})
        gate = decide([each.named_by_place() for each in self.readings], self.warnings, max_leakage)
        return replace(gate, reason=of_texts(gate.reason))

    def passes(self, max_leakage: float) -> bool:
        """Whether leakage is within a limit in every layer and view, in a sound experiment with enough texts.

        Parameters
        ----------
        max_leakage : float
            The points over chance that any attribute or class may leak.
        """
        return self.verdict(max_leakage).passed
