"""The debiasing VAE's networks. Equation numbers are those of Mishra's paper. Needs torch."""

import itertools
from typing import Any

from efface.eraser.steps import Network
from efface.words.training import torch
from efface.words.vae import VAESettings

nn = torch.nn
INITIAL_LOG_VARIANCE = -8.0  # little noise at first, so that reconstruction can start
Losses = dict[str, torch.Tensor]


def _tanh_network(*sizes: int) -> "torch.nn.Sequential":
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


class DebiasingVAE(torch.nn.Module):
    """An encoder, a decoder, and one classifier for each group."""

    def __init__(self, dimension: int, n_groups: int, settings: VAESettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder: Any = _tanh_network(dimension, *settings.hidden, 2 * dimension)
        self.decoder: torch.nn.Module = nn.Identity()
        if not settings.residual:
            self.decoder = _tanh_network(dimension, *settings.hidden, dimension)
        self.classifiers = nn.ModuleList(
            nn.Sequential(_tanh_network(dimension, dimension, 1), nn.Sigmoid()) for _ in range(n_groups)
        )
        # Eraser files record the losses under these names.
        self.classifier_names = ["first_side", "second_side", *(f"side_{n}" for n in range(3, n_groups + 1))]
        output: Any = self.encoder[-1]
        with torch.no_grad():
            output.weight[dimension:] = 0
            output.bias[:dimension] = 0
            output.bias[dimension:] = INITIAL_LOG_VARIANCE
            if settings.residual:  # start as the identity
                output.weight[:dimension] = 0

    def encode(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return (x + mean if self.settings.residual else mean), log_variance

    def autoencode(self, x: torch.Tensor) -> tuple[torch.Tensor, Losses]:
        """μ, with the losses of equations 4 and 7."""
        mean, log_variance = self.encode(x)
        latent, losses = mean, {}
        if self.settings.sampling:
            latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            losses["kl"] = (log_variance.exp() + mean.square() - 1 - log_variance).sum(1).mean() / 2
        losses["reconstruction"] = (self.decoder(latent) - x).square().sum(1).mean()
        return mean, losses

    def classifier_losses(self, means: torch.Tensor, per_group: int) -> Losses:
        """Equations 1 and 2. The rows are `per_group` words of each group, then words of no group."""
        group = torch.arange(len(means), device=means.device) // per_group
        losses = {}
        for index, (name, classifier) in enumerate(zip(self.classifier_names, self.classifiers, strict=True)):
            target = (group == index).float()
            losses[name] = (classifier(means)[:, 0] - target).square().sum() / per_group
        return losses

    def total(self, losses: Losses) -> Any:
        """Equation 8."""
        total = 0
        for name, loss in losses.items():
            term = "classifier" if name in self.classifier_names else name
            total += getattr(self.settings, f"{term}_weight") * loss
        return total

    def as_step(self, scale: float) -> Network:
        """The encoder's means, for vectors at their own scale."""
        layers = [array.detach().cpu().numpy().T.copy() for array in self.encoder.parameters()]
        dimension = len(layers[0])
        layers[-2] = layers[-2][:, :dimension] * scale
        layers[-1] = layers[-1][:dimension] * scale
        layers[0] = layers[0] / scale
        return Network(tuple(layers), "tanh", self.settings.residual)
