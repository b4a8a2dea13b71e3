"""Any Hugging Face or sentence-transformers model, as a function from texts to vectors."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from efface._numerics.backend import TorchBackend
from efface.errors import InputError
from efface.integrations._library import library, modules, width_of


@dataclass(frozen=True)
class EncoderSpec:
    """With no `pooling`, a sentence-transformers model runs as it was published, and any other uses [CLS]."""

    model: str
    pooling: str | None = None
    max_length: int | None = None
    batch_size: int = 32
    device: str | None = None


def load_model(spec: EncoderSpec) -> Any:
    """Weights are read from safetensors only, and no code that comes with the model is run."""
    if spec.pooling not in (None, "cls", "mean"):
        raise InputError(f"pooling must be 'cls' or 'mean', not {spec.pooling!r}.")
    if spec.device is not None:
        TorchBackend(spec.device)  # says why, if torch cannot use it
    if Path(spec.model).is_dir() and any(
        not path.with_name("model.safetensors").exists()
        for path in Path(spec.model).glob("*/pytorch_model.bin")
    ):
        raise InputError(
            f"{spec.model} has pickled weights, which efface never opens. Save it as safetensors."
        )
    importlib.import_module("transformers").logging.disable_progress_bar()
    try:
        model = library.SentenceTransformer(
            spec.model, device=spec.device, model_kwargs={"use_safetensors": True}
        )
        published = library.util.is_sentence_transformer_model(spec.model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model {spec.model!r}: {reason} Check its name or folder."
        ) from error
    if spec.pooling is not None or not published:
        if not isinstance(tokens := model[0], modules.Transformer):
            raise InputError(f"{spec.model} has no token vectors to pool. Leave --pooling out.")
        pooling = modules.Pooling(width_of(tokens), spec.pooling or "cls")
        model = library.SentenceTransformer(modules=[tokens, pooling], device=spec.device)
    if spec.max_length is not None:
        model.max_seq_length = min(spec.max_length, model.max_seq_length or spec.max_length)
    return model


_loaded = lru_cache(maxsize=1)(load_model)


def encode(texts: Sequence[str], spec: EncoderSpec) -> np.ndarray:
    """float32 vectors in the texts' order. The library sorts them by length, so that batches pad little."""
    vectors = _loaded(spec).encode(list(texts), batch_size=spec.batch_size, show_progress_bar=False)
    return np.asarray(vectors, np.float32)
