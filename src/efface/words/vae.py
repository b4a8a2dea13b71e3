"""The settings of the debiasing VAE (Mishra)."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from efface._utils import checks


@dataclass(frozen=True)
class VAESettings:
    """How the debiasing VAE is built and trained. Equation numbers are those of Mishra's paper.

    Parameters
    ----------
    hidden : tuple of int
        The sizes of the encoder's and the decoder's hidden layers.
    residual : bool
        If true, μ = x + network(x) and the decoder is the identity. Otherwise both are plain networks.
    sampling : bool
        Draw z = μ + σ ε during training. Without it there is no KL term either.
    resampling : bool
        Draw labelled words more often where the latent histograms have low density.
    smoothing : float
        The α that is added to each histogram's density.
    sharpness : float
        The power of the product of 1 / (density + α). At 1, a few words take nearly every draw.
    pretraining : int
        The number of batches that pre-train the autoencoder on the vocabulary, and then the classifiers.
    epochs : int
        The bias vectors and the histograms are estimated again for each epoch.
    batch_size : int
        The number of sets, of stereotypes and of neutral words in a batch.
    vocabulary_batch : int
        The number of vocabulary words that are added to each batch, to be reconstructed.
    vocabulary_neutral : float
        The weight with which those vocabulary words count as neutral words too.
    learning_rate : float
        Adam's learning rate, which falls towards the end.
    classifier_weight : float
        The λ of the classifiers that keep each group's words recognisable (equations 1 and 2).
    neutral_weight : float
        The λ of the loss that makes neutral words orthogonal to the bias vectors (equation 6).
    alignment_weight : float
        The weight of 1 − cos(the difference of two words of a set, their groups' bias vector). The paper
        lacks this loss. Without it, the cheapest way to lower equation 6 is to shrink the bias vector.
    kl_weight : float
        The λ of the KL term (equation 4).
    reconstruction_weight : float
        The λ of the squared reconstruction error, which is summed over coordinates (equation 7).
    equidistance_weight : float or None
        The weight of a loss that makes a neutral word equally similar to all the words of each set. The
        paper lacks it. None is 1 for three groups or more, and 0 for two.
    sgd_rate : float or None
        If given, training after the pre-training uses plain SGD at this constant rate, and not Adam.
    """

    hidden: tuple[int, ...] = (300, 300)
    residual: bool = True
    sampling: bool = True
    resampling: bool = True
    smoothing: float = 0.01
    sharpness: float = 0.02
    pretraining: int = 100
    epochs: int = 25
    batch_size: int = 32
    vocabulary_batch: int = 128
    vocabulary_neutral: float = 1.0
    learning_rate: float = 1e-3
    classifier_weight: float = 1.0
    neutral_weight: float = 1.0
    alignment_weight: float = 10.0
    kl_weight: float = 1e-4
    reconstruction_weight: float = 1.0
    equidistance_weight: float | None = None
    sgd_rate: float | None = None

    def __post_init__(self) -> None:
        is_count = checks.COUNT[0]
        rules = dict.fromkeys(asdict(self), checks.NOT_NEGATIVE)
        rules |= dict.fromkeys(("residual", "sampling", "resampling"), checks.SWITCH)
        rules |= dict.fromkeys(("epochs", "batch_size"), checks.COUNT)
        rules |= dict.fromkeys(("smoothing", "learning_rate"), checks.POSITIVE)
        rules["vocabulary_batch"] = checks.either(checks.COUNT, checks.one_of(0))
        rules["equidistance_weight"] = checks.optional(checks.NOT_NEGATIVE)
        rules["sgd_rate"] = checks.optional(checks.POSITIVE)
        rules["hidden"] = (
            lambda sizes: isinstance(sizes, tuple) and all(map(is_count, sizes)),
            "a tuple of layer sizes",
        )
        checks.check_settings(asdict(self), rules)

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The settings in sections 4.2 and 4.3 of the paper.

        Parameters
        ----------
        **changes
            Fields to set differently.
        """
        settings: dict[str, Any] = {
            "residual": False,
            "sharpness": 1.0,
            "pretraining": 3000,
            "vocabulary_neutral": 0.0,
            "classifier_weight": 1e-4,
            "neutral_weight": 1e-4,
            "kl_weight": 1e-4,
            "alignment_weight": 0.0,
            "equidistance_weight": 0.0,
        }
        return cls(**settings | changes)
