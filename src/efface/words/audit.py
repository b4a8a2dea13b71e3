"""Every word-level test, before and after, in one result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.measures import provenance
from efface.measures.result import Result
from efface.words import bias, builtin
from efface.words.association import WordSets, weat
from efface.words.meaning import analogies, similarity
from efface.words.published import Unavailable
from efface.words.vectors import NotCovered, WordVectors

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
    """`after` holds each test's figures for the vectors, and `before` for the original, if one was given."""

    kind: ClassVar[str] = "words"
    words: int
    width: int
    pair: tuple[str, str]
    before: dict[str, Any] | None
    after: dict[str, Any]
    left_out: dict[str, str]
    provenance: dict[str, Any]


def audit(
    vectors: WordVectors,
    against: WordVectors | None = None,
    *,
    pair: tuple[str, str] = bias.HE_SHE,
    professions: Sequence[str] | None = None,
    weats: Weats | None = None,
    shown: Sequence[str] = SHOWN_WORDS,
    verbose: bool | None = None,
    random_state: int = 0,
) -> WordAudit:
    """Run each test that the vocabulary covers and whose list can be had, and name the others.

    For another attribute or language, give its `pair`, words that should lack it as `professions`, and
    `weats`, each as (targets, attributes). `shown` are the words whose neighbours are listed.
    """
    if against is not None:
        vectors, against = _on_shared_words(vectors, against)
    if weats is None:
        weats = {name: (targets, builtin.NAMES) for name, targets in builtin.WEAT_TARGETS.items()}
    original = vectors if against is None else against
    tests: dict[str, Callable[[WordVectors], Any]] = {
        f"weat: {name}": partial(weat, targets=targets, attributes=attributes, random_state=random_state)
        for name, (targets, attributes) in weats.items()
    }
    tests |= {
        "sembias": bias.sembias,
        "sembias_subset": partial(bias.sembias, subset=True),
        "bias_by_neighbours": partial(
            bias.bias_by_neighbours, original=original, professions=professions, pair=pair
        ),
        "clustering": partial(bias.clustering, original=original, pair=pair, seed=random_state),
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
        len(vectors), vectors.width, pair, results.get("before"), results["after"], left_out, record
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
