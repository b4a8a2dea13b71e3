"""Any Hugging Face or sentence-transformers model, as a function from texts to vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from efface.errors import InputError, warn
from efface.integrations._library import (
    POOLING_MODES,
    default_prompt,
    dimension_of,
    library,
    modules,
    pooling_of,
    routes_of,
    set_default_prompt,
)
from efface.text.models import NO_LIMIT, is_causal, safe_loading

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
    route : str, optional
        Of a model with several routes, such as "query" and "document". By default the model's default.
    """

    model: str
    pooling: str | None = None
    max_length: int | None = None
    batch_size: int = 32
    device: str | None = None
    prompt: str | None = None
    route: str | None = None


def load_model(spec: EncoderSpec) -> Any:
    """Weights are read from safetensors only, and no code that comes with the model is run."""
    if spec.pooling is not None and spec.pooling not in POOLING_MODES:
        raise InputError(f"pooling must be 'cls', 'mean' or 'last', not {spec.pooling!r}.")
    with safe_loading(spec.model, spec.device):
        model = library.SentenceTransformer(
            spec.model, device=spec.device, model_kwargs={"use_safetensors": True}
        )
        published = library.util.is_sentence_transformer_model(spec.model)
    _check_route(model, spec)
    dropped = []
    if spec.pooling is not None or not published:
        dropped = [
            type(module).__name__ for module in list(model)[1:] if not isinstance(module, modules.Pooling)
        ]
        model = _with_pooling(model, spec)
    model.dropped_modules = dropped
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


def _check_route(model: Any, spec: EncoderSpec) -> None:
    routes = routes_of(model)
    if spec.route is not None and spec.route not in routes:
        known = f"Its routes are {', '.join(routes)}." if routes else "Leave --route out."
        raise InputError(f"{spec.model} has no route {spec.route!r}. {known}")
    if routes and spec.route is None:
        warn(
            f"{spec.model} has the routes {', '.join(routes)}, and only its default was used. An eraser works "
            "only on the routes that it was fitted for. Choose one with encode's --route."
        )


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


loaded = lru_cache(maxsize=1)(load_model)


def describe(model: Any, spec: EncoderSpec) -> dict[str, Any]:
    """What decides the vectors, with the defaults filled in. An eraser keeps it, to notice other vectors."""
    limit = model.max_seq_length
    record = {
        "model": Path(spec.model).absolute().name if Path(spec.model).is_dir() else spec.model,
        "pooling": pooling_of(model),
        "prompt": default_prompt(model),
        "max_length": int(limit) if limit and limit < NO_LIMIT else None,
    }
    return record | {
        name: value for name, value in (("dropped", model.dropped_modules), ("route", spec.route)) if value
    }


def encode_with(model: Any, texts: Sequence[str], spec: EncoderSpec) -> np.ndarray:
    """float32 vectors in the texts' order. The library sorts them by length, so that batches pad little."""
    route = {"task": spec.route} if spec.route else {}
    vectors = model.encode(
        with_tokens(model, texts), batch_size=spec.batch_size, show_progress_bar=False, **route
    )
    return np.asarray(vectors, np.float32)


def encode(texts: Sequence[str], spec: EncoderSpec) -> np.ndarray:
    """The same, with a model that is loaded once for many calls."""
    return encode_with(loaded(spec), texts, spec)
