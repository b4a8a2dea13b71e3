"""The sentence-transformers library, imported once with a message that names its extra."""

import importlib
from typing import Any

from efface.errors import require

library = require("sentence_transformers", "text")
modules: Any = importlib.import_module("sentence_transformers.sentence_transformer.modules")
PROMPT_NAME = "efface"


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
