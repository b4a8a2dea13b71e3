"""Hard and soft debiasing (Bolukbasi et al. 2016), for any number of groups (Manzini et al. 2019).

Both work on unit vectors. Hard debiasing then gives each word its length back, which changes no cosine.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from efface._utils.linalg import matrix_power, principal_axes, unit_rows
from efface._utils.messages import some
from efface.eraser.steps import Affine, LowRankAffine
from efface.errors import InputError, warn
from efface.methods.inlp import projection_step
from efface.words.lexicon import Lexicon
from efface.words.vectors import WordVectors, set_rows


def bias_subspace(vectors: WordVectors, lexicon: Lexicon, components: int | None = None) -> np.ndarray:
    """The first principal components of the defining sets, each centred on its own mean, as columns.

    By default there is one component fewer than there are groups.
    """
    sets = vectors.unit(set_rows(vectors, lexicon.core, lexicon.pairs)).astype(np.float64)
    _, axes = principal_axes((sets - sets.mean(1, keepdims=True)).reshape(-1, vectors.width))
    rank = axes.shape[1]
    if rank == 0:
        raise InputError("The words of each set have the same direction, so the sets define no attribute.")
    if components is not None and components > rank:
        raise InputError(f"components is {components}, but the sets span only {rank} dimensions.")
    return np.asarray(axes[:, : components or sets.shape[1] - 1], np.float64)


def neutralise(vectors: WordVectors, lexicon: Lexicon, components: int | None = None) -> LowRankAffine:
    """Hard debiasing's map, which projects the subspace out."""
    return projection_step(bias_subspace(vectors, lexicon, components)).converted(np.float32)


def equalised(vectors: WordVectors, lexicon: Lexicon, neutralised: Callable[[Any], np.ndarray]) -> np.ndarray:
    """Hard debiasing's vectors: other words are neutralised, and a set's words differ only in the subspace."""
    specific = lexicon.specific_mask(vectors)
    debiased = unit_rows(neutralised(vectors.vectors))
    debiased[specific] = vectors.unit(specific)
    for rows in _sets_to_equalise(vectors, lexicon):
        unit = vectors.unit(rows)
        centre = unit.mean(0, keepdims=True)
        shared = neutralised(centre)
        in_subspace = (unit - centre) - neutralised(unit - centre)
        length = np.sqrt(max(1 - np.sum(shared**2), 0))
        debiased[rows] = shared + length * unit_rows(in_subspace)
    debiased *= np.linalg.norm(vectors.vectors, axis=1, keepdims=True)
    return debiased


def _sets_to_equalise(vectors: WordVectors, lexicon: Lexicon) -> list[list[int]]:
    """The rows of each set, in every case that the vocabulary has: queen, Queen and QUEEN."""
    listed = lexicon.equalize if vectors.cover(lexicon.equalize)[1].used else lexicon.pairs
    found = {}
    for words in listed:
        spellings = [[case(word) for word in words] for case in (str, str.lower, str.title, str.upper)]
        exact = [spelling for spelling in spellings if all(word in vectors for word in spelling)]
        for rows in vectors.cover(exact or [words])[0].tolist():
            found[frozenset(rows)] = rows
    counts = Counter(row for rows in found.values() for row in rows)
    if shared := [vectors.words[row] for row, count in counts.items() if count > 1]:
        warn(f"A word in several sets is equalised only with the last of them: {some(shared, 5)}.")
    return list(found.values())


def soft(
    vectors: WordVectors, lexicon: Lexicon, strength: float = 1.0, components: int | None = None
) -> Affine:
    """The linear map T that minimises ‖(TW)ᵀTW − WᵀW‖² + λ ‖(TN)ᵀTB‖², for neutral words N and subspace B.

    Both terms are means over words, and λ is `strength` times the words' mean square along an axis of B.
    In any vocabulary, products with B then shrink by about 1 / (1 + strength).

    The authors solve a semidefinite program for X = TᵀT. Its stationary point is X = I − PUDᵀ − DUᵀPᵀ, with
    U = XB, D = G⁻¹B and P = λ G⁻¹ Gₙ / 2, where G and Gₙ are the second moments of all and of neutral words.
    Multiplying that by B gives a linear system in U.
    """
    B = bias_subspace(vectors, lexicon, components)
    unit = vectors.unit(slice(None))
    specific = unit[lexicon.specific_mask(vectors)].astype(np.float64)
    gram = (unit.T @ unit).astype(np.float64)
    moments = gram / len(unit)
    neutral_moments = (gram - specific.T @ specific) / max(len(unit) - len(specific), 1)
    penalty = strength * np.mean(np.diag(B.T @ moments @ B))

    inverse = matrix_power(moments, -1)
    P = penalty / 2 * inverse @ neutral_moments
    D = inverse @ B
    system = np.einsum("ij,ba->iajb", P, D.T @ B) + np.einsum("ib,ja->iajb", D, P.T @ B)
    U = np.linalg.solve(np.eye(B.size) + system.reshape(B.size, B.size), B.ravel()).reshape(B.shape)
    change = P @ U @ D.T
    X = np.eye(vectors.width) - change - change.T
    return Affine(matrix_power(X, 0.5, floor=0), np.zeros(vectors.width))
