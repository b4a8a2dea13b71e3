"""How the cost of scrubbing grows with the layers and the tokens: python -m benchmarks.scrub_cost

The models are GPT-2s with random weights. Times are CPU seconds, and each is also given in forward passes.
"""

import time
from collections.abc import Callable

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from benchmarks.tools import cost, in_new_process, markdown
from efface.text.scrubbing import scrub

DIMENSION, VOCABULARY, WORDS_IN_TEXT, TEXTS_IN_BATCH = 128, 1000, 32, 32
RUNS = [(3, 16_384), (6, 16_384), (12, 16_384), (24, 16_384), (3, 65_536), (3, 262_144)]  # blocks, tokens


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(blocks: int, tokens: int) -> tuple[float, float, float]:
    """The fit's CPU seconds, those of one forward pass over the texts, and the megabytes that the fit adds."""
    words = [f"w{number}" for number in range(VOCABULARY)]
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, words[0]))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    sizes = {"vocab_size": VOCABULARY, "n_embd": DIMENSION, "n_head": 4, "n_layer": blocks}
    model = transformers.GPT2Model(transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)).eval()
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(tokens // WORDS_IN_TEXT, WORDS_IN_TEXT))
    texts, tags = [[words[index] for index in row] for row in ids], (ids % 17).tolist()

    def fit(count: int) -> None:
        scrub(model, tokenizer, texts[:count], sensitive_features=tags[:count], verbose=False)

    @torch.no_grad()
    def forward() -> None:
        for batch in torch.tensor(ids).split(TEXTS_IN_BATCH):
            model(batch, use_cache=False)

    fit(TEXTS_IN_BATCH)  # imports and thread pools are not the fit's cost
    started = time.process_time()
    _, megabytes = cost(lambda: fit(len(texts)))
    return time.process_time() - started, cpu_seconds(forward), megabytes


def main() -> None:
    rows = []
    for blocks, tokens in RUNS:
        fit, forward, megabytes = in_new_process(measure, blocks, tokens)
        figures = (f"{fit:.1f}", f"{fit / blocks:.2f}", f"{fit / forward:.1f}", f"{megabytes:.0f}")
        rows.append((blocks, f"{tokens:,}", *figures, f"{tokens * DIMENSION * 4 / 1e6:.0f}"))
    columns = (
        "Blocks",
        "Tokens",
        "Seconds",
        "For each block",
        "Forward passes",
        "Extra MB",
        "One layer's MB",
    )
    print(markdown(columns, rows))


if __name__ == "__main__":
    main()
