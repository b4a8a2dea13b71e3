"""The sentence-transformers library, imported once with a message that names its extra."""

import importlib
from typing import Any

from efface.errors import require

library = require("sentence_transformers", "text")
modules: Any = importlib.import_module("sentence_transformers.sentence_transformer.modules")


def width_of(model: Any) -> int:
    return int(model.get_embedding_dimension())
