"""Any Hugging Face or sentence-transformers model, as a function from texts to vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from efface.errors import InputError, warn
from efface.integrations._library import default_prompt, dimension_of, library, modules, set_default_prompt
from efface.text.models import NO_LIMIT, is_causal, safe_loading

POOLING_MODES = {"cls": "cls", "mean": "mean", "last": "lasttoken"}  # ours, and the library's names
E5_NAME = re.compile(r"(^|[-_])e5[-_]", re.IGNORECASE)


@dataclass(frozen=True)
class EncoderSpec:
    """Which model turns texts into vectors, and how.

    Parameters
    ----------
    model : str
        The name or folder of a Hugging Face or sentence-transformers model.
    pooling : {"cls", "mean", "last"}, optional
        By default a sentence-transformers model runs as it was published. Any other encoder uses its
        first token, and a decoder the mean of its tokens.
    max_length : int, optional
        Texts are truncated to this many tokens, or to the model's own limit.
    batch_size : int, default=32
        Texts in a batch.
    device : str, optional
        A torch device.
    prompt : str, optional
        Put before every text. By default the model's own default prompt; "" for none.
    """

    model: str
    pooling: str | None = None
    max_length: int | None = None
    batch_size: int = 32
    device: str | None = None
    prompt: str | None = None


def load_model(spec: EncoderSpec) -> Any:
    """Weights are read from safetensors only, and no code that comes with the model is run."""
    if spec.pooling is not None and spec.pooling not in POOLING_MODES:
        raise InputError(f"pooling must be 'cls', 'mean' or 'last', not {spec.pooling!r}.")
    with safe_loading(spec.model, spec.device):
        model = library.SentenceTransformer(
            spec.model, device=spec.device, model_kwargs={"use_safetensors": True}
        )
        published = library.util.is_sentence_transformer_model(spec.model)
    if spec.pooling is not None or not published:
        model = _with_pooling(model, spec)
    if isinstance(model[0], modules.Transformer) and model.tokenizer.pad_token is None:
        # Padding is masked, so any token will do.
        model.tokenizer.pad_token = model.tokenizer.eos_token or model.tokenizer.convert_ids_to_tokens(0)
    if spec.max_length is not None:
        model.max_seq_length = min(spec.max_length, model.max_seq_length or spec.max_length)
    if spec.prompt is not None:
        set_default_prompt(model, spec.prompt)
    elif not default_prompt(model):
        _warn_of_unused_prompts(model, spec.model)
    return model


def _with_pooling(model: Any, spec: EncoderSpec) -> Any:
    """The model's transformer and prompts, under a new pooling module."""
    transformer = model[0]
    if not isinstance(transformer, modules.Transformer):
        raise InputError(f"{spec.model} has no token vectors to pool. Leave --pooling out.")
    causal = is_causal(transformer.auto_model)
    if causal and spec.pooling == "cls":
        raise InputError(
            f"{spec.model} is a decoder: its first token does not see the rest of the text. "
            "Use --pooling mean or --pooling last."
        )
    if causal:  # with padding on the left, a text's positions would depend on its batch
        transformer.tokenizer.padding_side = "right"
    mode = POOLING_MODES[spec.pooling or ("mean" if causal else "cls")]
    include_prompt = all(getattr(module, "include_prompt", True) for module in model)
    pooling = modules.Pooling(dimension_of(transformer), mode, include_prompt=include_prompt)
    return library.SentenceTransformer(
        modules=[transformer, pooling],
        device=spec.device,
        prompts=model.prompts,
        default_prompt_name=model.default_prompt_name,
    )


def _warn_of_unused_prompts(model: Any, name: str) -> None:
    prompts = [prompt for prompt in model.prompts.values() if prompt]
    if not prompts and E5_NAME.search(Path(name).name):  # these models declare none, but need one
        prompts = ["query: ", "passage: "]
    if prompts:
        warn(
            f"{name} expects a prompt such as {prompts[0]!r}, and none was used. An eraser works only on "
            "vectors with the prompt that it was fitted for. Give --prompt, or --prompt '' for none."
        )


def with_tokens(model: Any, texts: Sequence[str]) -> list[str]:
    """The texts, with the padding token in place of any that has no tokens, as GPT-2's empty text has none."""
    if default_prompt(model) or not isinstance(model[0], modules.Transformer):
        return list(texts)
    tokenizer = model.tokenizer
    return [text if text.strip() or tokenizer(text)["input_ids"] else tokenizer.pad_token for text in texts]


_loaded = lru_cache(maxsize=1)(load_model)


def describe(spec: EncoderSpec) -> dict[str, Any]:
    """What decides the vectors, with the defaults filled in. An eraser keeps it, to notice other vectors."""
    model = _loaded(spec)
    ours = {theirs: name for name, theirs in POOLING_MODES.items()}
    modes = [str(module.pooling_mode) for module in model if isinstance(module, modules.Pooling)]
    limit = model.max_seq_length
    return {
        "model": Path(spec.model).absolute().name if Path(spec.model).is_dir() else spec.model,
        "pooling": ours.get(modes[0], modes[0]) if modes else None,
        "prompt": default_prompt(model),
        "max_length": int(limit) if limit and limit < NO_LIMIT else None,
    }


def encode(texts: Sequence[str], spec: EncoderSpec) -> np.ndarray:
    """float32 vectors in the texts' order. The library sorts them by length, so that batches pad little."""
    model = _loaded(spec)
    vectors = model.encode(with_tokens(model, texts), batch_size=spec.batch_size, show_progress_bar=False)
    return np.asarray(vectors, np.float32)
