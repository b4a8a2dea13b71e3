"""Debiasing a vocabulary, by a word-aware method or by any estimator."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._utils import checks
from efface._version import __version__
from efface.eraser import Eraser
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods import base
from efface.methods.registry import METHODS, build
from efface.words import bolukbasi
from efface.words.bias import direction, leanings
from efface.words.lexicon import Lexicon, pair_rows, single_rows
from efface.words.vae import VAESettings
from efface.words.vectors import WordVectors

OWN_SETTINGS = {
    "vae": [field.name for field in fields(VAESettings)],
    "autoencoder": [field.name for field in fields(VAESettings)],
    "hard": [],
    "soft": ["strength"],
}
LABELLED_VOCABULARY, PER_SIDE = 150_000, 7_500


@dataclass(frozen=True)
class Debiased:
    """`eraser` applies the same map to words that were not in the vocabulary. It knows no word list."""

    vectors: WordVectors
    eraser: Eraser


def debias(
    vectors: WordVectors,
    method: str | base.Estimator = "vae",
    *,
    lexicon: Lexicon | None = None,
    keep: Sequence[str] = (),
    preset: str | None = None,
    device: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
    **settings: Any,
) -> Debiased:
    """Take an attribute from the words that should not have it. Without a `lexicon`, that is gender.

    `method` is "vae", "autoencoder", "hard" or "soft", or any estimator or its name. `settings` are the
    method's own, such as the fields of `VAESettings`, and `preset="paper"` starts from the published ones.
    The words in `keep` come out unchanged, whatever the method.
    """
    seed = checks.seed_from(random_state)
    if isinstance(method, str) and method not in OWN_SETTINGS:
        if method not in METHODS:
            raise InputError(
                f"There is no method {method!r}. Choose from {', '.join([*OWN_SETTINGS, *METHODS])}."
            )
        method = build(method, settings, preset, random_state=seed, device=device, verbose=verbose)
    elif isinstance(method, str):
        _check_own(method, settings, preset)
    else:
        estimator = clone(method).set_params(**settings)
        method = estimator.set_params(random_state=seed) if estimator.random_state is None else estimator
    lexicon = lexicon or Lexicon.gender()
    lexicon.note_coverage(vectors)
    lexicon = replace(lexicon, keep=[*lexicon.keep, *keep])
    if isinstance(method, str):
        matrix, eraser = _by_own_method(vectors, lexicon, method, settings, preset, seed, device, verbose)
    else:
        matrix, eraser = _by_estimator(vectors, lexicon, method)
    kept = single_rows(vectors, keep)
    matrix[kept] = vectors.vectors[kept]
    return Debiased(vectors.with_vectors(matrix), eraser)


def _by_own_method(
    vectors: WordVectors,
    lexicon: Lexicon,
    method: str,
    settings: dict[str, Any],
    preset: str | None,
    seed: int,
    device: str | None,
    verbose: bool | None,
) -> tuple[np.ndarray, Eraser]:
    def eraser_of(step: Step, **record: Any) -> Eraser:
        return Eraser(
            [step], vectors.width, {"method": method, "efface": __version__, "settings": settings} | record
        )

    if method == "hard":
        matrix, projection = bolukbasi.hard(vectors, lexicon)
        return matrix, eraser_of(projection)
    if method == "soft":
        eraser = eraser_of(bolukbasi.soft(vectors, lexicon, **settings))
    else:
        from efface.words.vae_training import train_encoder  # needs torch

        chosen = VAESettings.paper(**settings) if preset else VAESettings(**settings)
        chosen = chosen.as_autoencoder() if method == "autoencoder" else chosen
        encoder, history = train_encoder(vectors, lexicon, chosen, seed, device, verbose)
        eraser = eraser_of(encoder, settings=asdict(chosen) | {"random_state": seed}, history=history)
    return eraser(vectors.vectors), eraser


def _check_own(method: str, settings: dict[str, Any], preset: str | None) -> None:
    if unknown := sorted(set(settings) - set(OWN_SETTINGS[method])):
        raise InputError(
            f"{method} has no setting {unknown[0]!r}. It has {', '.join(OWN_SETTINGS[method]) or 'none'}."
        )
    if preset not in (None, "paper"):
        raise InputError(f"There is no preset {preset!r}, only 'paper'.")
    checks.check_settings(settings, {"strength": checks.NOT_NEGATIVE})


def label_ends(
    vectors: WordVectors, pair: tuple[str, str], spared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the frequent words nearest each end of a pair's direction, and which end each is at.

    As in appendix D.2 of Iskander et al. 2023, that is 7,500 a side, or a fifth of a small vocabulary.
    """
    order = np.argsort(-leanings(vectors, direction(vectors, pair), LABELLED_VOCABULARY), kind="stable")
    if spared is not None:
        order = order[~spared[order]]
    count = min(PER_SIDE, len(order) // 5)
    if count < 4:
        raise InputError(f"{len(order)} words are too few to fit an estimator on. Try --method hard.")
    return np.r_[order[:count], order[-count:]], np.repeat(pair, count)


def _by_estimator(
    vectors: WordVectors, lexicon: Lexicon, estimator: base.Estimator
) -> tuple[np.ndarray, Eraser]:
    spared = lexicon.specific_mask(vectors)
    defining = [
        (vectors.words[a], vectors.words[b]) for a, b in pair_rows(vectors, lexicon.core, lexicon.pairs)
    ]
    rows, ends = label_ends(vectors, ("she", "he") if ("she", "he") in defining else defining[0], spared)
    eraser = estimator.fit(vectors.vectors[rows], sensitive_features=ends).eraser_
    if not eraser.finished:
        raise KeyboardInterrupt
    matrix = eraser(vectors.vectors)
    matrix[spared] = vectors.vectors[spared]
    return matrix, eraser
