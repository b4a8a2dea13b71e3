"""An eraser as the last module of a `SentenceTransformer`, which then saves and reloads with it."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from efface.eraser import Eraser, load
from efface.errors import InputError, warn
from efface.integrations._library import (
    build_in_redaction,
    check_suits,
    default_prompt,
    dimension_of,
    modules,
    routes_of,
    set_default_prompt,
)
from efface.integrations.torch import EraserModule, torch

FILE_NAME = "eraser.safetensors"
TOKEN_OUTPUTS = ("token_embeddings", "cls_token_embeddings", "all_layer_embeddings")


class _ErasedFeatures(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        if name in TOKEN_OUTPUTS:
            raise InputError(f"This model returns no {name}, since its eraser is for sentence embeddings.")
        raise KeyError(name)


class Erase(modules.Module):
    """Erases the sentence embedding. Saved models name this class, so it must keep its name and place."""

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.erase = EraserModule(eraser)

    def on_model_ready(self, model: Any) -> None:
        """Save the encoder in a subfolder. Servers that would skip the eraser then find no model to load.

        This also runs when a saved model is loaded, which may have rebuilt its tokenizer without the redaction.
        """
        build_in_redaction(model, self.erase.eraser)
        if isinstance(model[0], modules.StaticEmbedding):  # model2vec would find that module's subfolder too
            model[0] = modules.Router({"encoder": [model[0]]}, route_mappings={(None, None): "encoder"})
        model[0].save_in_root = False
        model.save = partial(_save_apart, model)

    def forward(self, features: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        erased = {name: value for name, value in features.items() if name not in TOKEN_OUTPUTS}
        erased["sentence_embedding"] = self.erase(features["sentence_embedding"])
        return _ErasedFeatures(erased)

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


def _save_apart(model: Any, /, path: str, *args: Any, **kwargs: Any) -> None:
    if any(Path(path, name).exists() for name in ("config.json", "model.safetensors")):
        raise InputError(
            f"{path} already holds a model, which servers would load without the eraser. Save to a new folder."
        )
    type(model).save(model, path, *args, **kwargs)


def _truncation(model: Any) -> Any:
    """The library truncates after the last module, which is too late for the eraser."""
    with model.truncate_embeddings(None):
        untruncated = dimension_of(model)
    weight = torch.eye(dimension_of(model), untruncated)
    dense = modules.Dense(untruncated, len(weight), False, torch.nn.Identity(), init_weight=weight)
    return dense.to(model.device, model.dtype)


def _check_routes(model: Any, fitted: Collection[str]) -> None:
    if missing := [route for route in routes_of(model) if route not in fitted]:
        raise InputError(
            f"The model has several routes, and the eraser may not erase the vectors of {missing[0]!r}. "
            f"Fit it on vectors of every route, and pass routes={routes_of(model)}."
        )


def _only_prompt(model: Any) -> str:
    used = sorted({default_prompt(model), *(prompt or "" for prompt in model.prompts.values())})
    if len(used) > 1:
        raise InputError(
            f"The model uses the prompts {used}, and the eraser does not record which it was fitted with. "
            f"Pass those, as in prompts={[default_prompt(model)]}. The model will then use no other."
        )
    return used[0]


def _keep_prompts(model: Any, fitted: Sequence[str]) -> None:
    """`encode_query`, `encode_document` and `prompt_name` each take a named prompt in place of the default."""
    replaced = [name for name, prompt in model.prompts.items() if (prompt or "") not in fitted]
    changed = replaced.copy()
    if default_prompt(model) not in fitted:
        set_default_prompt(model, fitted[0])
        changed.insert(0, "default")
    model.prompts.update(dict.fromkeys(replaced, fitted[0]))
    if changed:
        warn(f"The eraser's prompt {fitted[0]!r} is now the model's {', '.join(changed)} prompt.")


def append_eraser(
    model: Any, eraser: Eraser, *, prompts: Sequence[str] = (), routes: Collection[str] = ()
) -> Any:
    """Add the eraser after the model's last module.

    If the eraser records a list of redacted words, the model's tokenizer removes them from then on.
    The saved model loads where efface is installed, with `trust_remote_code=True`. Servers that would skip
    the eraser, such as vLLM and Text Embeddings Inference, cannot load it. See `efface export --model`.

    Parameters
    ----------
    model : sentence_transformers.SentenceTransformer
        It is changed in place. If it has a `truncate_dim`, the truncated embedding is erased.
    eraser : Eraser
        Fitted on what the model's `encode` returns.
    prompts : sequence of str, optional
        The prompts of the texts that the eraser was fitted on, with "" for none. Every other prompt of the
        model is replaced by the first. By default, the one that the eraser records, or the model's only one.
    routes : collection of str, optional
        The routes that the eraser was fitted on. A model with several is refused unless all are named.

    Returns
    -------
    sentence_transformers.SentenceTransformer
        The same model.
    """
    given, model = model, getattr(model, "_orig_mod", model)  # the model inside torch.compile's wrapper
    check_suits(model, eraser)
    _check_routes(model, routes)
    if isinstance(prompts, str):
        raise InputError(f"prompts must be a list, such as {[prompts]}.")
    recorded = eraser.encoder.get("prompt")
    _keep_prompts(model, list(prompts) or [_only_prompt(model) if recorded is None else recorded])
    (erase := Erase(eraser)).on_model_ready(model)  # first, since it may refuse the model
    if model.truncate_dim is not None:
        model.append(_truncation(model))
    model.append(erase)
    return given
