"""The sentence-transformers library, imported once with a message that names its extra."""

import importlib
import json
from typing import Any

import numpy as np

from efface._data.word_list import WORD, WordList
from efface._utils.linalg import unit_rows
from efface.eraser import Eraser
from efface.eraser.record import redacted_words
from efface.errors import InputError, MissingExtra, require

library = require("sentence_transformers", "text")
if int(library.__version__.partition(".")[0]) < 6:  # earlier ones run the code in a local model's folder
    raise MissingExtra(
        'This needs sentence-transformers 6. In efface\'s source folder, run: pip install ".[text]"'
    )
modules: Any = importlib.import_module("sentence_transformers.sentence_transformer.modules")
tokenizers = require("tokenizers", "text")
PROMPT_NAME = "efface"
POOLING_MODES = {"cls": "cls", "mean": "mean", "last": "lasttoken"}  # ours, and the library's names
TOLERANCE = 1e-3  # of the difference between two vectors, relative to their length
SAMPLE_TEXTS = [
    "the nurse",
    "A dog sees this cat.",
    "Each of them likes the work, and helps with it.",
    "Who wrote to Dr Müller in 1998?",
    "She trained in Lagos, moved north, and has run the clinic there for the last twelve years.",
    "See you at six!",
]


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.linalg.norm(found - expected) <= TOLERANCE * np.linalg.norm(expected))


def dimension_of(model: Any) -> int:
    """The dimension of what `encode` returns, which is after any `truncate_dim`."""
    return int(model.get_embedding_dimension())


def default_prompt(model: Any) -> str:
    """What `encode` puts before every text, unless it is told otherwise."""
    return str(model.prompts.get(model.default_prompt_name) or "")


def set_default_prompt(model: Any, prompt: str) -> None:
    """Make this the default prompt, which is saved with the model. The empty prompt means none."""
    if not prompt:
        model.default_prompt_name = None
    elif prompt != default_prompt(model):
        name = next((name for name, text in model.prompts.items() if text == prompt), PROMPT_NAME)
        model.prompts[name] = prompt
        model.default_prompt_name = name


def routes_of(model: Any) -> list[str]:
    """The names of the routes that an input may take, such as "query" and "document"; none if there is one."""
    routers = [module for module in model.modules() if isinstance(module, modules.Router)]
    return [route for router in routers if len(router.sub_modules) > 1 for route in router.sub_modules]


def fast_tokenizers(model: Any) -> list[Any]:
    """The `tokenizers.Tokenizer` of each module that reads text."""
    readers = [m for m in model.modules() if isinstance(m, modules.InputModule) and "text" in m.modalities]
    found = [reader.tokenizer for reader in readers if not isinstance(reader, modules.Router)]
    found = [getattr(each, "backend_tokenizer", each) for each in found]
    if not (found and all(isinstance(each, tokenizers.Tokenizer) for each in found)):
        raise InputError("This needs a model with a fast tokenizer (tokenizer.json). Choose another model.")
    return found


def normalize_first(tokenizer: Any, *steps: Any) -> None:
    """Put these steps before a fast tokenizer's own normalizer."""
    steps = (*steps, tokenizer.normalizer)
    tokenizer.normalizer = tokenizers.normalizers.Sequence([step for step in steps if step is not None])


def build_in_redaction(model: Any, eraser: Eraser) -> None:
    """Make the model's tokenizers remove the words that the eraser records, unless they already do."""
    if not (words := redacted_words(eraser.encoder)):
        return
    for prompt in filter(None, model.prompts.values()):
        if WORD.match(prompt[-1]):
            raise InputError(
                f"The prompt {prompt!r} would hide a text's first word from redaction. End it with a space."
            )
    pattern = WordList(words).pattern()
    for tokenizer in fast_tokenizers(model):
        if json.dumps(pattern, ensure_ascii=False) not in tokenizer.to_str():
            removal = tokenizers.normalizers.Replace(tokenizers.Regex(pattern), "")
            normalize_first(tokenizer, tokenizers.normalizers.NFC(), removal)


def pooling_of(model: Any) -> str | None:
    ours = {theirs: name for name, theirs in POOLING_MODES.items()}
    modes = [str(module.pooling_mode) for module in model if isinstance(module, modules.Pooling)]
    return ours.get(modes[0], modes[0]) if modes else None


def pooling_difference(model: Any, record: dict[str, Any]) -> str | None:
    """How the model's steps after its transformer differ from those that `efface encode` recorded."""
    if record.get("pooling") and record["pooling"] != pooling_of(model):
        return f"The eraser was fitted with the pooling {record['pooling']!r}, not {pooling_of(model)!r}."
    for name in (type(module).__name__ for module in model):
        if name in record.get("dropped", ()):
            return f"The eraser was fitted with --pooling, which left out the model's {name}."
    return None


def _length_difference(model: Any, eraser: Eraser) -> str | None:
    """No record tells of `normalize_embeddings=True`, but the lengths of the fitted rows do."""
    if not eraser.can_check or routes_of(model) or not model.supports("text"):
        return None
    vectors = model.encode(SAMPLE_TEXTS, show_progress_bar=False)
    problems, if_normalised = (eraser.check(rows).problems for rows in (vectors, unit_rows(vectors)))
    if "normalised" in problems:
        return "The model normalises its vectors, and the eraser was fitted on vectors of other lengths."
    if "scale" in problems and not {"normalised", "scale"} & set(if_normalised):
        return "The eraser was fitted on normalised vectors, and the model has no Normalize module."
    return None


def check_suits(model: Any, eraser: Eraser) -> None:
    """On vectors unlike those of its fit, an eraser runs without an error and leaves the attribute."""
    eraser.check_width(dimension_of(model), "the model's embeddings")
    if difference := pooling_difference(model, eraser.encoder) or _length_difference(model, eraser):
        raise InputError(f"{difference} Build the model as the vectors were made, or fit the eraser again.")
