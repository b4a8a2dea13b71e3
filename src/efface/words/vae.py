"""The settings of the debiasing VAE (Mishra), and of the autoencoder it grew from (Kaneko and Bollegala)."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from efface._utils import checks


@dataclass(frozen=True)
class VAESettings:
    """
    residual : μ = x + network(x), and the decoder is the identity. Otherwise both are plain networks.
    sampling : draw z = μ + σ ε while training. Without it there is no KL term either.
    resampling : draw labelled words more often where the latent histograms are thin.
    smoothing : the α added to each histogram's density.
    sharpness : the power of that product of 1 / (density + α). At 1, a few words take nearly every draw.
    pretraining : batches that train the autoencoder on the vocabulary, and then as many the classifiers.
    vocabulary_batch : vocabulary words drawn beside each batch of labelled ones, to be reconstructed.
    vocabulary_neutral : the weight with which those count as neutral words too.
    alignment_weight : of a loss that the papers lack, 1 − cos(a pair's difference, the gender vector).
        Without it, the cheapest way to lower equation 6 is to shrink the gender vector itself.
    *_weight : the λ of equation 8.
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

    def __post_init__(self) -> None:
        rules = dict.fromkeys(asdict(self), checks.NOT_NEGATIVE)
        rules |= dict.fromkeys(("residual", "sampling", "resampling"), checks.SWITCH)
        rules |= dict.fromkeys(("epochs", "batch_size", "vocabulary_batch"), checks.COUNT)
        rules |= dict.fromkeys(("smoothing", "learning_rate"), checks.POSITIVE)
        rules["hidden"] = (
            lambda widths: isinstance(widths, tuple) and all(map(checks.COUNT[0], widths)),
            "a tuple of widths",
        )
        checks.check_settings(asdict(self), rules)

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """Sections 4.2 and 4.3 of the VAE paper."""
        weights: dict[str, Any] = dict.fromkeys(("classifier_weight", "neutral_weight", "kl_weight"), 1e-4)
        settings: dict[str, Any] = {
            "residual": False,
            "sharpness": 1.0,
            "alignment_weight": 0.0,
            "pretraining": 3000,
            "vocabulary_neutral": 0.0,
        }
        return cls(**settings | weights | changes)

    def as_autoencoder(self) -> Self:
        return replace(self, sampling=False, resampling=False)
