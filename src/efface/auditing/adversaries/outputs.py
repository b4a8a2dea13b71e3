"""TrainingSet adversaries on one attribute, and gathering their outputs for the test rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from efface._utils.threads import parallel_map
from efface.auditing.adversaries.evidence import Evidence, Work
from efface.auditing.adversaries.grid_offset import grid_offset_work
from efface.auditing.adversaries.informed import informed_work
from efface.auditing.adversaries.inversion import inversion_work
from efface.auditing.adversaries.lineup import (
    Adversary,
    GridOffset,
    Informed,
    Inversion,
    Match,
    ModelAdversary,
    Quadratic,
    Vote,
)
from efface.auditing.adversaries.matching import matching_work
from efface.auditing.adversaries.models import QUADRATIC_AXES, Predict, quadratic
from efface.auditing.adversaries.targets import Key, Outputs, TrainingSet, best_on_other_parts, n_outputs
from efface.auditing.adversaries.votes import vote_outputs, voters
from efface.auditing.protocols import FRESH, POOLED, SEEN, Protocols


def outputs_of(
    adversaries: Sequence[Adversary],
    protocols: Protocols,
    evidence: Evidence,
    only: str = "",
    share: float = 1.0,
) -> Outputs:
    """Each adversary's output under its protocols, or `only` one, from a `share` of its training rows."""
    test = protocols.test
    jobs = [
        ((adversary.name, protocol), work, *split)
        for adversary in reversed(adversaries)  # the costliest start first, so that no core waits at the end
        for protocol, work in _plans(adversary, protocols, evidence, share)
        if only in ("", protocol)
        for split in protocols.splits(protocol, share)
    ]

    def run(job: tuple[Key, Work, np.ndarray, np.ndarray]) -> np.ndarray:
        key, work, train, scored = job
        if not protocols.can_learn(train):
            return np.zeros((len(scored), n_outputs(test)))
        return work(train, scored, np.random.default_rng([protocols.seed, scored[0], *"".join(key).encode()]))

    # An adversary may give a stack of outputs, from which one is then chosen.
    stacks: Outputs = {}
    for (key, _, _, scored), output in zip(jobs, parallel_map(run, jobs, eager=True), strict=True):
        placed = np.zeros((len(output) if output.ndim > 2 else 1, len(test), n_outputs(test)))
        placed[:, scored] = output
        stacks[key] = placed + stacks.get(key, 0)
    found = {key: best_on_other_parts(test, stack, protocols.parts) for key, stack in stacks.items()}
    found |= vote_outputs(
        [each for each in adversaries if isinstance(each, Vote)], protocols, evidence, share
    )

    tie_breaks = 1e-9 * np.random.default_rng(protocols.seed).random((len(test), n_outputs(test)))
    keys = [(each.name, protocol) for each in adversaries for protocol in (FRESH, SEEN, POOLED)]
    return {key: found[key] + tie_breaks for key in keys if key in found and only in ("", key[1])}


def labelled_rows(adversary: Adversary, protocols: Protocols, protocol: str) -> int:
    """How many labelled rows this adversary is trained on."""
    if isinstance(adversary, Vote):
        return sum(len(rows) for name, rows in voters(protocols).items() if protocol in (name, POOLED))
    return len(protocols.splits(protocol)[0][0])


def _plans(
    adversary: Adversary, protocols: Protocols, evidence: Evidence, share: float
) -> Iterator[tuple[str, Work]]:
    """The protocols under which an adversary can be run with this evidence."""
    names, work = [protocols.first_choice], None
    if isinstance(adversary, ModelAdversary):
        names, work = names if adversary.once else [FRESH, SEEN], _model_work(adversary, protocols, evidence)
    elif isinstance(adversary, Match):
        names, work = [protocols.widest], matching_work(adversary.templates, protocols, evidence)
    elif isinstance(adversary, Inversion):
        names, work = [FRESH], inversion_work(protocols, evidence)
    elif isinstance(adversary, GridOffset):
        names, work = [FRESH], grid_offset_work(protocols, evidence)
    elif isinstance(adversary, Quadratic):
        names, work = [protocols.widest], _quadratic_work(protocols, evidence)
    elif isinstance(adversary, Informed):
        work = informed_work(protocols, evidence, share)
    yield from ((name, work) for name in names if work is not None)


def _quadratic_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    views, axes = evidence.erased.features, evidence.erased.axes
    if not axes.variances.size:
        return None
    whitened = axes.scores[:, :QUADRATIC_AXES] / np.sqrt(axes.variances[:QUADRATIC_AXES], dtype=np.float32)
    return _predicting(quadratic, whitened[views.first], views.numbers[protocols.rows], protocols, evidence)


def _predicting(
    model: Predict, view: np.ndarray, numbers: np.ndarray, protocols: Protocols, evidence: Evidence
) -> Work:
    """Row i of the protocols is `view[numbers[i]]`."""

    def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        asked, inverse = np.unique(numbers[scored], return_inverse=True)
        training = TrainingSet.of(view, numbers[train], protocols.labels[train], evidence.backend)
        return model(training, view[asked], rng)[inverse]

    return predict


def _model_work(model: ModelAdversary, protocols: Protocols, evidence: Evidence) -> Work | None:
    labels, features = (
        protocols.labels,
        evidence.erased.unit_features if model.unit else evidence.erased.features,
    )
    if features is None or (model.by_task and not labels.conditional):
        return None
    if model.view == "codes" and len(features.distinct) == len(features.numbers):
        return None  # no row repeats
    numbers = features.numbers[protocols.rows]
    predict = _predicting(model.predict, features.view(model.view), numbers, protocols, evidence)

    def predict_by_task(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        output, conditions = np.zeros((len(scored), n_outputs(labels))), labels.conditions
        for condition in np.unique(conditions[scored]):
            own, members = train[conditions[train] == condition], conditions[scored] == condition
            if protocols.can_learn(own):
                output[members] = predict(own, scored[members], rng)
        return output

    return predict_by_task if model.by_task else predict
