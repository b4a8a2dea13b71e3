"""Hard and soft debiasing (Bolukbasi et al. 2016).

Both work on unit vectors. Hard debiasing then gives each word its length back, which changes no cosine.
"""

import numpy as np

from efface._numerics.linalg import matrix_power, projection_step
from efface._numerics.neighbours import unit_rows
from efface.eraser.steps import Affine, LowRankAffine
from efface.words.lexicon import Lexicon, pair_rows
from efface.words.vectors import WordVectors


def bias_direction(vectors: WordVectors, lexicon: Lexicon) -> np.ndarray:
    """The first principal component of the defining pairs, each about its own centre."""
    pairs = vectors.unit(pair_rows(vectors, lexicon.core, lexicon.pairs))
    return np.asarray(
        np.linalg.svd((pairs[:, 0] - pairs[:, 1]).astype(np.float64), full_matrices=False)[2][0]
    )


def hard(vectors: WordVectors, lexicon: Lexicon) -> tuple[np.ndarray, LowRankAffine]:
    """Neutralise: take the direction from all other words. Equalise: make each pair differ in it alone."""
    along = bias_direction(vectors, lexicon)
    step = projection_step(along[:, None]).converted(np.float32)
    specific = lexicon.specific_mask(vectors)
    debiased = unit_rows(step(vectors.vectors))
    debiased[specific] = vectors.unit(specific)
    for pair in pair_rows(vectors, lexicon.equalize, lexicon.pairs):
        first, second = vectors.unit(pair)
        shared = step((first + second)[None] / 2)[0]
        reach = np.sqrt(max(1 - shared @ shared, 0)) * np.sign((first - second) @ along)
        debiased[pair] = shared + reach * along, shared - reach * along
    debiased *= np.linalg.norm(vectors.vectors, axis=1, keepdims=True)
    return debiased, step


def soft(vectors: WordVectors, lexicon: Lexicon, strength: float = 1.0) -> Affine:
    """The linear map T that minimises ‖(TW)ᵀTW − WᵀW‖² + λ ‖(TN)ᵀTb‖², for neutral words N.

    Both terms are means over words, and λ is `strength` times the words' mean square along b. In any
    vocabulary, products with b then shrink by about 1 / (1 + strength). The authors solve a semidefinite
    program for X = TᵀT. Its stationary point needs only a linear system, in u = Xb.
    """
    along, unit = bias_direction(vectors, lexicon), vectors.unit(slice(None))
    specific = unit[lexicon.specific_mask(vectors)].astype(np.float64)
    gram = (unit.T @ unit).astype(np.float64)
    neutral = (gram - specific.T @ specific) / max(len(unit) - len(specific), 1)
    inverse, identity = matrix_power(gram / len(unit), -1), np.eye(vectors.width)
    penalty = strength * (along @ gram @ along) / len(unit)
    pull, dual = penalty / 2 * inverse @ neutral, inverse @ along
    image = np.linalg.solve(identity + (along @ dual) * pull + np.outer(dual, along @ pull), along)
    change = np.outer(pull @ image, dual)
    return Affine(matrix_power(identity - change - change.T, 0.5, floor=0), np.zeros(vectors.width))
