"""An eraser as the last module of a `SentenceTransformer`, which then saves and reloads with it."""

from pathlib import Path
from typing import Any

import numpy as np

from efface.eraser import Eraser, load
from efface.eraser.steps import Affine, LowRankAffine
from efface.errors import require, warn
from efface.integrations._library import default_prompt, dimension_of, modules, set_default_prompt
from efface.integrations.torch import EraserModule, torch

FILE_NAME = "eraser.safetensors"
require("sentence_transformers", "text")


class Erase(modules.Module):
    """Erases the sentence embedding. Saved models name this class, so it must keep its name and place.

    Parameters
    ----------
    eraser : Eraser
        The eraser to apply.
    """

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.erase = EraserModule(eraser)

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        features["sentence_embedding"] = self.erase(features["sentence_embedding"])
        return features

    def save(self, output_path: str, *args: Any, **kwargs: Any) -> None:
        self.erase.eraser.save(Path(output_path) / FILE_NAME)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", **kwargs: Any) -> "Erase":
        hub = {
            name: kwargs[name]
            for name in ("token", "cache_folder", "revision", "local_files_only")
            if name in kwargs
        }
        path = cls.load_file_path(model_name_or_path, filename=FILE_NAME, subfolder=subfolder, **hub)
        return cls(load(path))


def _dense(model: Any, weight: np.ndarray, bias: np.ndarray) -> Any:
    """The stock module for x W + b, where x is the model's embedding after any truncation."""
    with model.truncate_embeddings(None):
        untruncated = dimension_of(model)
    padded = np.zeros((len(bias), untruncated), np.float32)
    padded[:, : len(weight)] = weight.T
    dense = modules.Dense(
        untruncated,
        len(bias),
        activation_function=torch.nn.Identity(),  # Dense would otherwise apply tanh
        init_weight=torch.tensor(padded),
        init_bias=torch.tensor(bias, dtype=torch.float32),
    )
    return dense.to(model.device, model.dtype)


def _match_prompt(model: Any, eraser: Eraser) -> None:
    """An eraser leaks on vectors that were made with another prompt than its own."""
    prompt = (eraser.info.get("encoder") or {}).get("prompt")
    if prompt is None:
        return
    fitted_with = f"the prompt {prompt!r}" if prompt else "no prompt"
    if prompt != default_prompt(model):
        set_default_prompt(model, prompt)
        warn(f"The eraser was fitted on texts with {fitted_with}, so that is now the model's default.")
    if others := [name for name, text in model.prompts.items() if text and text != prompt]:
        warn(
            f"The eraser was fitted on texts with {fitted_with}. It may leak with the model's other "
            f"prompts: {', '.join(others)}. Audit those vectors too."
        )


def append_eraser(model: Any, eraser: Eraser) -> Any:
    """Add the eraser after the model's last module.

    A linear eraser becomes the stock `Dense`, which loads without efface. Any other needs efface where it
    is loaded and, from sentence-transformers 6 on, `trust_remote_code=True`.

    Parameters
    ----------
    model : sentence_transformers.SentenceTransformer
        It is changed in place. If it has a `truncate_dim`, the truncated embedding is erased.
    eraser : Eraser
        Fitted on what the model's `encode` returns. If it records the prompt of those vectors, that becomes
        the model's default prompt.

    Returns
    -------
    sentence_transformers.SentenceTransformer
        The same model.
    """
    eraser.check_width(dimension_of(model), "the model's embeddings")
    _match_prompt(model, eraser)
    identity, origin = np.eye(eraser.width), np.zeros(eraser.width)
    if all(isinstance(step, Affine | LowRankAffine) for step in eraser.steps):
        bias = eraser(origin)
        model.append(_dense(model, eraser(identity) - bias, bias))
        return model
    if model.truncate_dim is not None:  # the library truncates after the last module, which is too late
        model.append(_dense(model, identity, origin))
    model.append(Erase(eraser))
    return model
