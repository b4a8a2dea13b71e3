"""Any Hugging Face or sentence-transformers model, as a function from texts, images or speech to vectors."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from efface._data.word_list import WordList, check_word_breaks
from efface.errors import InputError, require, warn
from efface.integrations._library import (
    POOLING_MODES,
    SAMPLE_TEXTS,
    agree,
    default_prompt,
    library,
    modules,
    normalize_first,
    pooling_difference,
    pooling_of,
    routes_of,
    set_default_prompt,
    tokenizers,
)
from efface.integrations.huggingface import NO_LIMIT, safe_loading, torch
from efface.media.decoding import Clip
from efface.media.speech import SpeechEncoder
from efface.text.pooling import with_pooling

E5_NAME = re.compile(r"(^|[-_])e5[-_]", re.IGNORECASE)
NOT_FOR = {
    "text": ["image_bits"],
    "image": ["prompt", "max_length", "redact"],
    "audio": ["pooling", "prompt", "max_length", "route", "image_bits", "redact"],
}


@dataclass(frozen=True)
class EncoderSpec:
    """Which model turns inputs into vectors, and how.

    Parameters
    ----------
    model : str
        The name or folder of a Hugging Face or sentence-transformers model.
    pooling : {"cls", "mean", "last"}, optional
        By default a sentence-transformers model runs as it was published. Any other encoder uses its
        first token, and a decoder the mean of its tokens. An image model uses its own pooled output, or else
        its class token, or else the mean.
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
    image_bits : int, optional
        How many bits of 16-bit images are in use. Without it, one that would be nearly black is refused.
    redact : tuple of str, optional
        Words to remove from every text, such as a `Redactor`'s `words_`.
    """

    model: str
    pooling: str | None = None
    max_length: int | None = None
    batch_size: int = 32
    device: str | None = None
    prompt: str | None = None
    route: str | None = None
    kind: str = "text"
    image_bits: int | None = None
    redact: tuple[str, ...] | None = None

    def refuse(self, names: Sequence[str], subject: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} does not apply to {subject}. Leave it out.")


@lru_cache(maxsize=1)
def loaded(spec: EncoderSpec) -> Any:
    """The model, kept for the next call."""
    return load_model(spec)


def load_model(spec: EncoderSpec) -> Any:
    """Weights are read from safetensors only, and no code that comes with the model is run."""
    spec.refuse(NOT_FOR[spec.kind], f"--{spec.kind}")
    model: Any = SpeechEncoder(spec.model, spec.device) if spec.kind == "audio" else _load_transformer(spec)
    model.max_batch_size = _safe_batch_size(model, spec)
    return model


def load_as_recorded(spec: EncoderSpec, record: dict[str, Any]) -> tuple[Any, EncoderSpec]:
    """The model and its settings, of which those that `spec` leaves open come from a record of `describe`."""
    spec = replace(
        spec,
        prompt=record.get("prompt") if spec.prompt is None else spec.prompt,
        route=spec.route or record.get("route"),
        redact=tuple(record.get("redacted") or ()) or None,
    )
    model = load_model(spec)
    if spec.pooling is None and pooling_difference(model, record):
        model = load_model(spec := replace(spec, pooling=record["pooling"]))
    return model, spec


def _load_transformer(spec: EncoderSpec) -> Any:
    if spec.pooling is not None and spec.pooling not in POOLING_MODES:
        raise InputError(f"pooling must be 'cls', 'mean' or 'last', not {spec.pooling!r}.")
    # In half precision, rounding makes a vector depend on the padding of its batch.
    options = {"use_safetensors": True, "dtype": torch.float32}
    with safe_loading(spec.model, spec.device):
        model = library.SentenceTransformer(spec.model, device=spec.device, model_kwargs=options).float()
    published = bool(model.module_kwargs)  # it lists the modules that the model came with
    if not model.supports(spec.kind):
        raise InputError(f"{spec.model} is not a model for {spec.kind}. Choose another model.")
    _check_route(model, spec)
    if spec.kind == "text":
        _set_up_tokenizers(model)
    dropped = []
    if not published and model[0].module_output_name == "sentence_embedding":
        spec.refuse(["pooling", "max_length"], spec.model)  # an image-text model, which pools for itself
        model.append(modules.Normalize())
    elif spec.pooling is not None or not published:
        dropped = [type(each).__name__ for each in list(model)[1:] if not isinstance(each, modules.Pooling)]
        model = with_pooling(model, spec.model, spec.kind, spec.pooling, _samples(spec.kind)[0])
    model.dropped_modules = dropped
    if spec.max_length is not None:
        model.max_seq_length = min(spec.max_length, model.max_seq_length or spec.max_length)
    if spec.prompt is not None:
        set_default_prompt(model, spec.prompt)
    elif spec.kind == "text" and not default_prompt(model):
        _warn_of_unused_prompts(model, spec.model)
    if spec.redact:  # an exported tokenizer cannot tell the prompt from the text
        set_default_prompt(model, WordList(spec.redact).remove_from(default_prompt(model)))
    return model


def _set_up_tokenizers(model: Any) -> None:
    """Tokenize as the model was trained to, where its saved processor does not."""
    for module in model.modules():
        if not isinstance(module, modules.Transformer) or (tokenizer := module.tokenizer) is None:
            continue
        if tokenizer.pad_token is None:  # padding is masked, so any token will do
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        has_towers = module.module_output_name == "sentence_embedding" and "image" in module.modalities
        is_siglip = module.config.model_type.startswith("siglip")
        if has_towers or is_siglip:
            limit = getattr(module.config.get_text_config(), "max_position_embeddings", NO_LIMIT)
            module.max_seq_length = min(limit, module.max_seq_length or limit)
            # SigLIP reads a text from the last position, padding included, and was trained on full padding.
            module.processing_kwargs["text"] = {"padding": "max_length", "max_length": module.max_seq_length}
        # SigLIP 2 was trained on lower case, and its tokenizer ignores the setting that says so.
        if tokenizer.is_fast and (is_siglip or (has_towers and tokenizer.init_kwargs.get("do_lower_case"))):
            normalize_first(tokenizer.backend_tokenizer, tokenizers.normalizers.Lowercase())


def _samples(kind: str) -> list[Any]:
    """Two inputs of different sizes."""
    rng = np.random.default_rng(0)
    if kind == "audio":
        return [Clip(0.1 * rng.standard_normal(length, np.float32), 16_000) for length in (8_000, 12_000)]
    if kind == "image":
        pixels = (rng.integers(256, size=(height, 64, 3), dtype=np.uint8) for height in (48, 96))
        return list(map(require("PIL.Image", "text").fromarray, pixels))
    return [SAMPLE_TEXTS[0], SAMPLE_TEXTS[4]]


def _safe_batch_size(model: Any, spec: EncoderSpec) -> int:
    """1 if a vector depends on its batch, as where padding is not masked. A model that is random is refused."""
    samples = _samples(spec.kind)
    alone = _run(model, samples, spec, 1)
    if agree(_run(model, samples, spec, 2), alone):
        return NO_LIMIT
    if not agree(_run(model, samples, spec, 1), alone):
        raise InputError(
            f"{spec.model} does not give the same finite vector each time for the same input. It may mask or "
            "sample at random. Choose another model."
        )
    warn(f"In {spec.model}, a vector depends on the rest of its batch, so inputs are encoded one at a time.")
    return 1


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


def _warn_of_unused_prompts(model: Any, name: str) -> None:
    prompts = [prompt for prompt in model.prompts.values() if prompt]
    if not prompts and E5_NAME.search(Path(name).name):  # these models declare none, but need one
        prompts = ["query: ", "passage: "]
    if prompts:
        warn(
            f"{name} expects a prompt such as {prompts[0]!r}, and none was used. An eraser works only on "
            "vectors with the prompt that it was fitted for. Give --prompt, or --prompt '' for none."
        )


def text_inputs(model: Any, texts: Sequence[str]) -> list[Any]:
    """The texts as the library must be given them."""
    if not default_prompt(model) and isinstance(model[0], modules.Transformer):
        tokenizer = model.tokenizer  # GPT-2's gives no token for an empty text
        texts = [
            text if text.strip() or tokenizer(text)["input_ids"] else tokenizer.pad_token for text in texts
        ]
    if model.modalities == ["text"]:
        return list(texts)
    return [
        {"text": text} for text in texts
    ]  # or the library opens any that looks like an image's path or URL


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
    optional = {"dropped": model.dropped_modules, "route": spec.route, "redacted": list(spec.redact or ())}
    return record | {name: value for name, value in optional.items() if value}


def encode_with(model: Any, inputs: Iterable[Any], spec: EncoderSpec) -> np.ndarray:
    """float32 vectors, in the order of the texts, Pillow images or `decoding.Clip`s."""
    if spec.redact:
        check_word_breaks(inputs := list(inputs))
        inputs = map(WordList(spec.redact).remove_from, inputs)
    return _run(model, inputs, spec, min(spec.batch_size, model.max_batch_size))


def _run(model: Any, inputs: Iterable[Any], spec: EncoderSpec, batch_size: int) -> np.ndarray:
    if spec.kind == "audio":
        return np.asarray(model(inputs, batch_size))
    options: dict[str, Any] = {"batch_size": batch_size, "show_progress_bar": False}
    options |= {"task": spec.route} if spec.route else {}
    if spec.kind == "text":  # the library sorts them by length, so that batches pad little
        return np.asarray(model.encode(text_inputs(model, list(inputs)), **options), np.float32)
    images = iter(inputs)  # only a batch of them is decoded at a time
    batches = iter(lambda: list(itertools.islice(images, batch_size)), [])
    return np.concatenate([model.encode(batch, **options) for batch in batches], dtype=np.float32)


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
