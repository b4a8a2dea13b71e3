"""Debiasing a vocabulary, by a word-aware method or by any estimator."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._utils import checks
from efface._utils.messages import some
from efface._version import __version__
from efface.eraser import Eraser
from efface.eraser.steps import Quantize, Step
from efface.errors import InputError, warn
from efface.methods.base import Estimator
from efface.methods.codebook import Codebook
from efface.methods.registry import METHODS, build
from efface.methods.shield.estimator import Shield
from efface.words import bolukbasi
from efface.words.groups import label_ends
from efface.words.kaneko import KanekoSettings
from efface.words.lexicon import Lexicon, check_sets
from efface.words.vae import VAESettings
from efface.words.vectors import NotCovered, WordSets, WordVectors, set_rows, word_rows

WORD_METHODS = {  # with the names of their settings
    "vae": [field.name for field in fields(VAESettings)],
    "autoencoder": [field.name for field in fields(VAESettings)],
    "kaneko": [field.name for field in fields(KanekoSettings)],
    "hard": ["components"],
    "soft": ["strength", "components"],
}
THEN_PREFIX = "then__"


@dataclass(frozen=True)
class Debiased:
    """The result of `debias`.

    Parameters
    ----------
    vectors : WordVectors
        The debiased vocabulary.
    eraser : Eraser
        The same map, for words that were not in the vocabulary. It knows no word list.
    """

    vectors: WordVectors
    eraser: Eraser


def debias(
    vectors: WordVectors,
    method: str | Estimator = "vae",
    *,
    lexicon: Lexicon | None = None,
    keep: Sequence[str] = (),
    then: str | Estimator | None = None,
    preset: str | None = None,
    device: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
    **settings: Any,
) -> Debiased:
    """Remove an attribute from the words that should not have it.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary, with its most frequent words first.
    method : str or estimator
        A word-aware method ("vae", "autoencoder", "kaneko", "hard" or "soft"), or any estimator or its name.
        Meeting a target can leave only a few distinct vectors. So Shield has none unless `max_leakage` is
        given, and Codebook needs `max_leakage` or `n_codes`. A target that is missed raises `TargetNotMet`.
    lexicon : Lexicon, optional
        The attribute's word lists. By default, those for gender.
    keep : sequence of str
        Words that come out unchanged, whatever the method.
    then : str or estimator, optional
        An estimator to run after a word-aware method, such as "igbp" against bias by neighbours. It is fitted
        on the debiased vectors, labelled by each word's original association.
    preset : {"paper"}, optional
        Start from the published settings of the VAE or of IGBP.
    device : str, optional
        A torch device to train on, such as "cuda".
    verbose : bool, optional
        Whether to show progress.
    random_state : int, Generator or None
        The seed. An estimator that has a seed of its own keeps that one.
    **settings
        The method's settings, such as the fields of `VAESettings`. Those of `then` begin with `then__`.
    """
    common: dict[str, Any] = {
        "random_state": checks.seed_from(random_state),
        "device": device,
        "verbose": verbose,
    }
    word_aware = isinstance(method, str) and method in WORD_METHODS
    second = None
    if then is not None:
        if not word_aware:
            raise InputError(f"then can follow only a word-aware method: {', '.join(WORD_METHODS)}.")
        names = [name for name in settings if name.startswith(THEN_PREFIX)]
        second = _estimator(
            then, {name.removeprefix(THEN_PREFIX): settings.pop(name) for name in names}, common
        )
    if word_aware:
        _check_settings(str(method), settings, preset)
    elif isinstance(method, str) and method not in METHODS:
        raise InputError(
            f"There is no method {method!r}. Choose from {', '.join([*WORD_METHODS, *METHODS])}."
        )
    else:
        method = _estimator(method, settings, common, preset)

    lexicon = lexicon or Lexicon.gender()
    _check_pairs(lexicon, vectors)
    lexicon = replace(lexicon, keep=[*lexicon.keep, *keep])
    if isinstance(method, str):
        step, info = _word_step(vectors, lexicon, method, settings, preset, **common)
        eraser = Eraser([step], vectors.width, {"method": method, "efface": __version__, **info})
        matrix = (
            bolukbasi.equalised(vectors, lexicon, eraser) if method == "hard" else eraser(vectors.vectors)
        )
    else:
        eraser = _fit(method, vectors.vectors, vectors, lexicon)
        matrix = eraser(vectors.vectors)
        specific = lexicon.specific_mask(vectors)
        matrix[specific] = vectors.vectors[specific]
    if second is not None:
        # The fitted words have already lost the direction that "queen" keeps, so this step hardly touches it.
        following = _fit(second, matrix, vectors, lexicon)
        matrix = following(matrix)
        eraser = eraser.then(following)
    kept = word_rows(vectors, keep)
    matrix[kept] = vectors.vectors[kept]
    return Debiased(vectors.with_vectors(matrix), eraser.with_summary(vectors.vectors))


def _estimator(
    given: str | Estimator, settings: dict[str, Any], common: dict[str, Any], preset: str | None = None
) -> Estimator:
    if isinstance(given, str):
        estimator = build(given, settings, preset, **common)
    else:
        estimator = clone(given).set_params(**settings)
        if estimator.random_state is None:
            estimator.set_params(random_state=common["random_state"])
    if isinstance(estimator, Shield) and estimator.max_leakage == "auto":
        estimator.set_params(max_leakage=None)
    if isinstance(estimator, Codebook) and estimator.max_leakage is None and estimator.n_codes is None:
        raise InputError(
            "A codebook maps all words to a few vectors. If you want that, set n_codes or max_leakage (--set)."
        )
    return estimator


def _check_settings(method: str, settings: dict[str, Any], preset: str | None) -> None:
    if unknown := sorted(set(settings) - set(WORD_METHODS[method])):
        raise InputError(f"{method} has no setting {unknown[0]!r}. It has {', '.join(WORD_METHODS[method])}.")
    if preset not in (None, "paper"):
        raise InputError(f"There is no preset {preset!r}, only 'paper'.")
    checks.check_settings(
        settings, {"strength": checks.NOT_NEGATIVE, "components": checks.optional(checks.COUNT)}
    )


def _check_pairs(lexicon: Lexicon, vectors: WordVectors) -> None:
    """Refuse sets that cannot be used, and warn of those that the vocabulary lacks."""
    if not len(lexicon.pairs):
        raise InputError("Debiasing needs at least one pair of words that differ in the attribute.")
    check_sets([*lexicon.pairs, *lexicon.core, *lexicon.equalize])
    noun = "pairs" if len(lexicon.pairs[0]) == 2 else "sets"
    _, coverage = vectors.cover(lexicon.pairs)
    if not coverage.used:
        raise NotCovered(f"the {noun}", coverage)
    if coverage.missing:
        lacking = some(coverage.missing, 5)
        warn(f"The vocabulary has {coverage.used} of the {coverage.total} {noun}. It lacks {lacking}.")


def _word_step(
    vectors: WordVectors,
    lexicon: Lexicon,
    method: str,
    settings: dict[str, Any],
    preset: str | None,
    *,
    random_state: int,
    device: str | None,
    verbose: bool | None,
) -> tuple[Step, dict[str, Any]]:
    """A word-aware method's map, and what its eraser records."""
    if method == "hard":
        return bolukbasi.neutralise(vectors, lexicon, **settings), {"settings": settings}
    if method == "soft":
        return bolukbasi.soft(vectors, lexicon, **settings), {"settings": settings}
    from efface.words.kaneko_training import KanekoTrainer  # these need torch
    from efface.words.vae_training import VAETrainer

    trainer = (KanekoTrainer if method == "kaneko" else VAETrainer)(vectors, lexicon, random_state, device)
    chosen: Any
    if method == "kaneko":
        chosen = KanekoSettings(**settings)
    else:
        chosen = VAESettings.paper(**settings) if preset else VAESettings(**settings)
        if chosen.equidistance_weight is None:
            chosen = replace(chosen, equidistance_weight=1.0 if trainer.n_groups > 2 else 0.0)
        if method == "autoencoder":
            chosen = replace(chosen, sampling=False, resampling=False)
    step, history = trainer.fit(chosen, verbose)
    return step, {"settings": asdict(chosen) | {"random_state": random_state}, "history": history}


def _fit(estimator: Estimator, matrix: np.ndarray, original: WordVectors, lexicon: Lexicon) -> Eraser:
    """Fit on rows of `matrix`, labelled by the group that each word is nearest in `original`."""
    rows, labels = label_ends(original, _labelling_sets(original, lexicon), lexicon.specific_mask(original))
    eraser: Eraser = estimator.fit(matrix[rows], sensitive_features=labels).eraser_
    if not eraser.finished:
        raise KeyboardInterrupt
    for step in eraser.steps:
        if isinstance(step, Quantize):
            warn(
                f"The eraser maps all words to only {len(step.codebook):,} vectors. {eraser.info['stopped']}"
            )
    return eraser


def _labelling_sets(vectors: WordVectors, lexicon: Lexicon) -> WordSets:
    """Two groups are labelled along one pair, as in the IGBP paper. More are labelled by all the core sets."""
    sets = [
        tuple(vectors.words[row] for row in rows) for rows in set_rows(vectors, lexicon.core, lexicon.pairs)
    ]
    if ("she", "he") in sets:
        return [("she", "he")]
    return sets[:1] if len(sets[0]) == 2 else sets
