"""Any Hugging Face or sentence-transformers model, as a function from texts, images or speech to vectors."""

import itertools
import re
from collections.abc import Iterable, Sequence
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
from efface.integrations.huggingface import NO_LIMIT, is_causal, safe_loading
from efface.media.speech import SpeechEncoder

E5_NAME = re.compile(r"(^|[-_])e5[-_]", re.IGNORECASE)


@dataclass(frozen=True)
class EncoderSpec:
    """Which model turns inputs into vectors, and how.

    Parameters
    ----------
    model : str
        The name or folder of a Hugging Face or sentence-transformers model.
    pooling : {"cls", "mean", "last"}, optional
        By default a sentence-transformers model runs as it was published. Any other encoder uses its
        first token, and a decoder the mean of its tokens. An image model uses its class token, or else the mean.
    max_length : int, optional
        Texts are truncated to this many tokens, or to the model's own limit.
    batch_size : int, default=32
        Inputs in a batch.
    device : str, optional
        A torch device.
    prompt : str, optional
        Put before every text. By default the model's own default prompt; "" for none.
    route : str, optional
        Of a model with several routes, such as "query" and "document". By default the model's default.
    kind : {"text", "image", "audio"}, default="text"
        What the inputs are.
    """

    model: str
    pooling: str | None = None
    max_length: int | None = None
    batch_size: int = 32
    device: str | None = None
    prompt: str | None = None
    route: str | None = None
    kind: str = "text"

    def refuse(self, names: Sequence[str], subject: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} does not apply to {subject}. Leave it out.")


def load_model(spec: EncoderSpec) -> Any:
    """Weights are read from safetensors only, and no code that comes with the model is run."""
    if spec.pooling is not None and spec.pooling not in POOLING_MODES:
        raise InputError(f"pooling must be 'cls', 'mean' or 'last', not {spec.pooling!r}.")
    with safe_loading(spec.model, spec.device):
        model = library.SentenceTransformer(
            spec.model, device=spec.device, model_kwargs={"use_safetensors": True}
        )
    published = bool(model.module_kwargs)  # it lists the modules that the model came with
    if not model.supports(spec.kind):
        raise InputError(f"{spec.model} is not a model for {spec.kind}. Choose another model.")
    if spec.kind == "image":
        spec.refuse(["prompt", "max_length"], "images")
    _check_route(model, spec)
    dropped = []
    if not published and model[0].module_output_name == "sentence_embedding":
        _set_up_towers(model, spec)
    elif spec.pooling is not None or not published:
        dropped = [
            type(module).__name__ for module in list(model)[1:] if not isinstance(module, modules.Pooling)
        ]
        model = _with_pooling(model, spec)
    model.dropped_modules = dropped
    if spec.kind == "image":
        return model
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


def _set_up_towers(model: Any, spec: EncoderSpec) -> None:
    """An image-text model pools for itself, and compares vectors of unit length."""
    spec.refuse(["pooling", "max_length"], spec.model)
    limit = getattr(model[0].config.get_text_config(), "max_position_embeddings", NO_LIMIT)
    model.max_seq_length = min(limit, model.max_seq_length or limit)
    # SigLIP reads a text from the last position, padding included, and was trained on full padding.
    model[0].processing_kwargs["text"] = {"padding": "max_length", "max_length": model.max_seq_length}
    model.append(modules.Normalize())


def _default_pooling(transformer: Any, spec: EncoderSpec) -> str:
    """The first token, where it stands for the whole input. Elsewhere `cls` is refused."""
    if spec.kind == "image":
        names = " ".join(name for name, _ in transformer.auto_model.named_parameters())
        reason = "" if "cls_token" in names or "class_embedding" in names else "has no class token"
    elif is_causal(transformer.auto_model):
        # With padding on the left, a text's positions would depend on its batch.
        transformer.tokenizer.padding_side = "right"
        reason = "is a decoder: its first token does not see the rest of the text"
    else:
        reason = ""
    if reason and spec.pooling == "cls":
        raise InputError(f"{spec.model} {reason}. Use --pooling mean.")
    return "mean" if reason else "cls"


def _with_pooling(model: Any, spec: EncoderSpec) -> Any:
    """The model's transformer and prompts, under a new pooling module."""
    transformer = model[0]
    if (
        not isinstance(transformer, modules.Transformer)
        or transformer.module_output_name != "token_embeddings"
    ):
        raise InputError(f"{spec.model} has no token vectors to pool. Leave --pooling out.")
    default = _default_pooling(transformer, spec)
    mode = POOLING_MODES[spec.pooling or default]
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


def describe(model: Any, spec: EncoderSpec) -> dict[str, Any]:
    """What decides the vectors, with the defaults filled in. An eraser keeps it, to notice other vectors."""
    name = Path(spec.model).absolute().name if Path(spec.model).is_dir() else spec.model
    if spec.kind == "audio":
        return {"model": name, "pooling": "mean"}
    limit = model.max_seq_length if spec.kind == "text" else None
    record = {
        "model": name,
        "pooling": pooling_of(model),
        "prompt": default_prompt(model),
        "max_length": int(limit) if limit and limit < NO_LIMIT else None,
    }
    return record | {
        name: value for name, value in (("dropped", model.dropped_modules), ("route", spec.route)) if value
    }


def encode_with(model: Any, inputs: Iterable[Any], spec: EncoderSpec) -> np.ndarray:
    """float32 vectors, in the order of the texts, Pillow images or `decoding.Clip`s."""
    if spec.kind == "audio":
        return np.asarray(model(inputs, spec.batch_size))
    options: dict[str, Any] = {"batch_size": spec.batch_size, "show_progress_bar": False}
    options |= {"task": spec.route} if spec.route else {}
    if spec.kind == "text":  # the library sorts them by length, so that batches pad little
        return np.asarray(model.encode(with_tokens(model, list(inputs)), **options), np.float32)
    images = iter(inputs)  # only a batch of them is decoded at a time
    batches = iter(lambda: list(itertools.islice(images, spec.batch_size)), [])
    return np.concatenate([model.encode(batch, **options) for batch in batches], dtype=np.float32)


@lru_cache(maxsize=1)
def loaded(spec: EncoderSpec) -> Any:
    """The model for any kind of input, kept for the next call."""
    if spec.kind != "audio":
        return load_model(spec)
    spec.refuse(["pooling", "prompt", "max_length", "route"], "audio")
    return SpeechEncoder(spec.model, spec.device)


def encode(inputs: Iterable[Any], spec: EncoderSpec) -> np.ndarray:
    return encode_with(loaded(spec), inputs, spec)


def embed_texts(
    texts: Sequence[str], model: str, *, prompt: str | None = None, device: str | None = None
) -> np.ndarray:
    """Return the vectors that `efface encode --text` gives, one row for each text.

    Parameters
    ----------
    texts : sequence of str
        The texts, such as search queries or descriptions of classes.
    model : str
        The name or folder of a text encoder, or of an image-text model such as SigLIP or CLIP.
    prompt : str, optional
        Put before every text. By default the model's own default prompt; "" for none.
    device : str, optional
        A torch device.
    """
    spec = EncoderSpec(model, device=device, prompt=prompt)
    return encode_with(load_model(spec), texts, spec)
