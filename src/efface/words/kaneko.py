"""The settings of Kaneko and Bollegala's (2019) gender-preserving autoencoder."""

from dataclasses import asdict, dataclass

from efface._utils import checks


@dataclass(frozen=True)
class KanekoSettings:
    """The defaults are those of the authors' own experiment on GloVe.

    Parameters
    ----------
    pretraining_epochs : int
        Passes over the whole vocabulary that pre-train the autoencoder. They take nearly all the time.
    pretraining_rate : float
        Adam's learning rate while pre-training the autoencoder and the classifiers.
    pretraining_dropout : float
        The share of the encoder's inputs that are dropped while pre-training.
    classifier_epochs : int
        Passes over the labelled words that pre-train the classifiers.
    epochs : int
        Passes over the shortest word list that debias. A batch is one set, stereotype and neutral word.
    learning_rate : float
        SGD's learning rate while debiasing.
    dropout : float
        The share of the encoder's inputs that are dropped while debiasing.
    classifier_weight : float
        The λ of the classifiers' losses. That of the mean squared reconstruction error is 1.
    neutral_weight : float
        The λ of the loss that makes stereotypes and neutral words orthogonal to the bias vectors.
    """

    pretraining_epochs: int = 315
    pretraining_rate: float = 2e-4
    pretraining_dropout: float = 0.05
    classifier_epochs: int = 15
    epochs: int = 5
    learning_rate: float = 0.1
    dropout: float = 0.01
    classifier_weight: float = 1e-4
    neutral_weight: float = 1e-4

    def __post_init__(self) -> None:
        rules = dict.fromkeys(("pretraining_epochs", "classifier_epochs", "epochs"), checks.COUNT)
        rules |= dict.fromkeys(("pretraining_rate", "learning_rate"), checks.POSITIVE)
        rules |= dict.fromkeys(("pretraining_dropout", "dropout"), checks.SHARE)
        rules |= dict.fromkeys(("classifier_weight", "neutral_weight"), checks.NOT_NEGATIVE)
        checks.check_settings(asdict(self), rules)
