"""Loading Hugging Face models without pickle, and finding out what kind of model one is."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from efface._numerics.networks import TorchBackend
from efface._utils.atomic import check_destination
from efface.errors import InputError, require

torch: Any = require("torch", "text")
transformers = require("transformers", "text")
NO_LIMIT = 10**9  # a tokenizer that knows no maximum length gives a larger one
_loading = threading.Lock()


@contextmanager
def safe_loading(name: str, device: str | None) -> Iterator[None]:
    """Refuse every pickle that the libraries reach for, and turn their failures into an InputError.

    `use_safetensors` covers only a model's main weights. Adapters and sentence-transformers modules fall
    back to `torch.load` whatever it says, so that function is blocked, in this thread alone.
    """
    if device is not None:
        TorchBackend(device)  # says why, if torch cannot use it
    transformers.logging.disable_progress_bar()
    pickled = InputError(f"{name} has pickled weights, which efface never opens. Save it as safetensors.")
    thread, refused = threading.get_ident(), threading.Event()

    def guarded_load(*arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != thread:
            return real_load(*arguments, **options)
        refused.set()  # the libraries may wrap the error in one of their own
        raise pickled

    with _loading:
        real_load, torch.load = torch.load, guarded_load
        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            if refused.is_set():
                raise pickled from None
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load the model {name!r}: {reason} Check its name or folder.") from error
        finally:
            torch.load = real_load


def load_language_model(name: str, device: str | None = None) -> tuple[Any, Any]:
    """A model and its tokenizer. The model has its language-modelling head, if it was saved with one."""
    with safe_loading(name, device):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        saved_as = (config.architectures or [""])[0]
        loader = transformers.AutoModel
        if saved_as.endswith(("ForCausalLM", "LMHeadModel")):
            loader = transformers.AutoModelForCausalLM
        elif saved_as.endswith(("ForMaskedLM", "ForPreTraining")):
            loader = transformers.AutoModelForMaskedLM
        dtype = torch.float32 if device in (None, "cpu") else "auto"  # half precision is slow on most CPUs
        model = loader.from_pretrained(name, use_safetensors=True, trust_remote_code=False, dtype=dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return model.to(device or "cpu"), tokenizer


def check_is_new(folder: Path) -> None:
    """A model is written to a folder of its own, so that no file of another is loaded with it."""
    if not folder.exists():
        check_destination(folder)
    elif folder.is_file() or any(folder.iterdir()):
        raise InputError(f"{folder} already exists. Name a new or empty folder.")


def unwrap(model: Any) -> Any:
    """The Hugging Face model itself, or the one inside a wrapper such as a SentenceTransformer."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    found = [module for module in modules if isinstance(module, transformers.PreTrainedModel)]
    if not found:
        raise InputError(
            f"model must be a Hugging Face model, not {type(model).__name__}. Load one with from_pretrained."
        )
    if not set(found) <= set(found[0].modules()):
        raise InputError(f"This {type(model).__name__} holds several models. Scrub each of them on its own.")
    return found[0]


def device_of(model: Any) -> Any:
    """Where the model's inputs go. Weights that `device_map` offloaded are on no device until they run."""
    embeddings = model.get_input_embeddings()
    hook = getattr(embeddings, "_hf_hook", None)
    device = getattr(hook, "execution_device", None)
    return embeddings.weight.device if device is None else device


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Without dropout, gradients or compilation. Each module gets its own mode back afterwards."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def is_causal(model: Any) -> bool:
    """Whether the first token's state ignores the tokens after it, as in a decoder.

    This runs the model, because configurations have no field for it that all architectures share.
    """
    last_id = model.get_input_embeddings().weight.shape[0] - 1
    states = []
    with evaluating(model):
        for second in (last_id // 2, last_id // 3):
            ids = torch.tensor([[last_id // 4, second]], device=device_of(model))
            states.append(model.base_model(input_ids=ids, attention_mask=torch.ones_like(ids))[0][0])
    first_change, second_change = (states[0] - states[1]).float().norm(dim=-1)
    rounding = max(torch.finfo(states[0].dtype).eps, 1e-5)
    return bool(first_change <= rounding * second_change)


def max_tokens(model: Any, tokenizer: Any) -> int | None:
    """The longest text that both the model and its tokenizer allow, if either has a limit."""
    positions = getattr(model.config, "max_position_embeddings", None)
    embeddings = getattr(model.base_model, "embeddings", None)
    padding_index = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    if positions and padding_index is not None:  # RoBERTa counts positions from there
        positions -= padding_index + 1
    limits = [limit for limit in (positions, tokenizer.model_max_length) if limit and 0 < limit < NO_LIMIT]
    return min(limits, default=None)
