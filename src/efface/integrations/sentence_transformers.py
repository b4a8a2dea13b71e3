"""An eraser as the last module of a `SentenceTransformer`, which then saves and reloads with it."""

from pathlib import Path
from typing import Any

import numpy as np

from efface.eraser import Eraser, load
from efface.eraser.steps import Affine, LowRankAffine
from efface.errors import require
from efface.integrations._library import modules, width_of
from efface.integrations.torch import EraserModule, torch

FILE_NAME = "eraser.safetensors"
require("sentence_transformers", "text")


class Erase(modules.Module):
    """Saved models name this class, so it must keep its name and place."""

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
        return cls(
            load(cls.load_file_path(model_name_or_path, filename=FILE_NAME, subfolder=subfolder, **hub))
        )


def _as_dense(eraser: Eraser) -> Any:
    images = eraser(np.r_[np.zeros((1, eraser.width)), np.eye(eraser.width)])
    weight, bias = (
        torch.tensor(part.copy(), dtype=torch.float32) for part in ((images[1:] - images[0]).T, images[0])
    )
    identity = torch.nn.Identity()  # Dense would otherwise apply tanh
    return modules.Dense(
        eraser.width, eraser.width, activation_function=identity, init_weight=weight, init_bias=bias
    )


def append_eraser(model: Any, eraser: Eraser) -> Any:
    """Add the eraser after the model's last module, and return the model.

    A linear eraser becomes the stock `Dense`, which loads without efface. Any other needs efface where it
    is loaded and, from sentence-transformers 6 on, `trust_remote_code=True`.
    """
    eraser.check_width(width_of(model), "the model's embeddings")
    linear = all(isinstance(step, Affine | LowRankAffine) for step in eraser.steps)
    model.append(_as_dense(eraser).to(model.device, model.dtype) if linear else Erase(eraser))
    return model
