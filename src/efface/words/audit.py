"""Every word-level test, before and after, in one result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

from efface._utils.paths import StrPath
from efface._utils.progress import progress_bar
from efface.auditing import provenance
from efface.auditing.reportable import Result
from efface.errors import InputError, warn
from efface.words import bias, builtin
from efface.words.association import weat
from efface.words.distances import group_distances
from efface.words.groups import as_sets
from efface.words.lists import read_group_test
from efface.words.meaning import analogies, similarity
from efface.words.published import Unavailable
from efface.words.vectors import NotCovered, WordSets, WordVectors

SHOWN_WORDS = (
    "nurse",
    "engineer",
    "receptionist",
    "programmer",
    "queen",
    "king",
    "period",
    "vital",
    "heritage",
    "mood",
)
Weats = Mapping[str, tuple[WordSets, WordSets]]


@dataclass(frozen=True)
class WordAudit(Result):
    """The result of `audit`.

    Parameters
    ----------
    words : int
        The number of words that were tested.
    width : int
        The vectors' dimension.
    pair : tuple of str
        One word for each group of the attribute.
    before : dict or None
        Each test's scores for the original vectors, if they were given.
    after : dict
        Each test's scores for the vectors.
    left_out : dict
        The tests that could not run, each with the reason.
    provenance : dict
        The seed, versions and hashes that are needed to repeat the audit.
    """

    kind: ClassVar[str] = "words"
    words: int
    width: int
    pair: tuple[str, ...]
    before: dict[str, Any] | None
    after: dict[str, Any]
    left_out: dict[str, str]
    provenance: dict[str, Any]


def audit(
    vectors: WordVectors,
    against: WordVectors | None = None,
    *,
    pair: tuple[str, str] = bias.HE_SHE,
    pairs: WordSets | StrPath | None = None,
    stereotypes: Sequence[str] | WordSets | None = None,
    professions: Sequence[str] | None = None,
    weats: Weats | None = None,
    shown: Sequence[str] = SHOWN_WORDS,
    verbose: bool | None = None,
    random_state: int = 0,
) -> WordAudit:
    """Run each test that the vocabulary covers and whose list can be had, and name the others.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    against : WordVectors, optional
        The vectors before debiasing.
    pair : tuple of str
        Two words that differ in the attribute.
    pairs : sequence of sets of words, or str or path, optional
        Replaces `pair`: sets with one word for each group, a file of them, or "religion" or "race".
        The tests that are only about gender (SemBias and the built-in WEATs) are then not run.
    stereotypes : sequence of str, or sequence of such lists, optional
        Words that should be equally near every group. By default, those that were published with `pairs`,
        or else the professions. The page and the terminal never show them.
    professions : sequence of str, optional
        Words that should not have the attribute. By default, Bolukbasi et al.'s professions.
    weats : mapping, optional
        WEATs by name, each as (targets, attributes).
    shown : sequence of str
        The words whose nearest neighbours are listed.
    verbose : bool, optional
        Whether to show progress.
    random_state : int
        The seed of k-means and of WEAT's sampled partitions.
    """
    if isinstance(pairs, str | os.PathLike):
        pairs, published_stereotypes = read_group_test(pairs)
        stereotypes = published_stereotypes if stereotypes is None else stereotypes
    sets = as_sets(pair if pairs is None else pairs)
    if against is not None:
        vectors, against = _on_shared_words(vectors, against)
    original = vectors if against is None else against
    if weats is None and pairs is None:
        weats = {name: (targets, builtin.NAMES) for name, targets in builtin.WEAT_TARGETS.items()}
    tests: dict[str, Callable[[WordVectors], Any]] = {
        f"weat: {name}": partial(weat, targets=targets, attributes=attributes, random_state=random_state)
        for name, (targets, attributes) in (weats or {}).items()
    }
    if pairs is None:
        tests |= {"sembias": bias.sembias, "sembias_subset": partial(bias.sembias, subset=True)}
    tests |= {
        "group_distances": partial(
            group_distances, sets=sets, stereotypes=professions if stereotypes is None else stereotypes
        ),
        "bias_by_neighbours": partial(
            bias.bias_by_neighbours, original=original, professions=professions, pair=sets
        ),
        "clustering": partial(bias.clustering, original=original, pair=sets, seed=random_state),
        "simlex999": partial(similarity, pairs="simlex999"),
        "wordsim353": partial(similarity, pairs="wordsim353"),
        "analogies": analogies,
    }
    sides = {"after": vectors} if against is None else {"before": against, "after": vectors}
    results: dict[str, dict[str, Any]] = {side: {} for side in sides}
    left_out = {}
    with progress_bar("Word tests", len(tests), verbose) as advance:
        for name, test in tests.items():
            try:
                for side, each in sides.items():
                    results[side][name] = asdict(test(each))
            except (NotCovered, Unavailable) as reason:
                left_out[name] = str(reason)
            advance()
    if left_out:
        warn(f"Tests left out: {'; '.join(left_out)}. The report says why.")
    listed = [word for word in shown if word in vectors] or vectors.words[:5]
    for side, each in sides.items():
        results[side]["nearest"] = {word: each.nearest(word, 3) for word in listed}
    hashes = {f"vectors {side}": provenance.sha256(each.vectors) for side, each in sides.items()}
    record = provenance.provenance(random_state, hashes)
    return WordAudit(
        len(vectors), vectors.width, tuple(sets[0]), results.get("before"), results["after"], left_out, record
    )


def _on_shared_words(vectors: WordVectors, original: WordVectors) -> tuple[WordVectors, WordVectors]:
    if vectors.words == original.words:
        return vectors, original
    shared = [word for word in original if word in vectors]
    if not shared:
        raise InputError("The vectors and the original have no word in common.")
    if len(shared) < max(len(vectors), len(original)):
        warn(
            f"The files have {len(vectors):,} and {len(original):,} words. The {len(shared):,} in both were tested."
        )
    return WordVectors(shared, vectors[shared]), WordVectors(shared, original[shared])
