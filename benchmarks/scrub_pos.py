"""Scrubbing parts of speech from a language model: python -m benchmarks.scrub_pos [--model NAME]

It fits on the dev sentences of UD English-EWT (Silveira et al. 2014, CC BY-SA 4.0), and scores on its test
sentences, both with efface's report and with scikit-learn's ridge classifier on states that it captures itself.
"""

import argparse
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GroupKFold, KFold, cross_val_score

from benchmarks.tools import markdown
from efface.io.conllu import read_conllu
from efface.text.models import load_language_model
from efface.text.scrubbing import scrub
from efface.words.published import fetch_pinned

FOLDER = "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
SHA256 = {
    "dev": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
    "test": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
}
Sentences = tuple[list[Any], list[Any]]  # words, and tags


class Captured(Exception):
    """The last wanted layer has run."""


def sentences(split: str, step: int) -> Sentences:
    words, tags = read_conllu(fetch_pinned(f"en_ewt-ud-{split}.conllu", FOLDER, SHA256[split]), "upos")
    return words[::step], tags[::step]


@torch.no_grad()
def token_states(model: Any, tokenizer: Any, data: Sentences, layers: list[str]) -> tuple[Any, Any, Any]:
    """Each layer's states, and each token's tag and sentence, in the sentences' order."""
    spaced = [[words[0], *(f" {word}" for word in words[1:])] for words in data[0]]
    encoded = tokenizer(spaced, is_split_into_words=True)
    lengths = np.array([len(ids) for ids in encoded.input_ids])
    outputs: dict[str, dict[int, np.ndarray]] = {layer: {} for layer in layers}

    def keep(layer: str, module: Any, inputs: Any, output: Any) -> None:
        states = output[0] if isinstance(output, tuple) else output
        outputs[layer].update(zip(batch, states.numpy(), strict=True))
        if layer == layers[-1]:
            raise Captured

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                model.base_model.get_submodule(layer).register_forward_hook(partial(keep, layer))
            )
        for length in np.unique(lengths):  # sentences of one length need no padding
            batch = np.flatnonzero(lengths == length)
            with suppress(Captured):
                model.base_model(torch.tensor([encoded.input_ids[row] for row in batch]))
    tokens = [
        (row, place, data[1][row][word])
        for row in range(len(spaced))
        for place, word in enumerate(encoded.word_ids(row))
        if word is not None
    ]
    states = {layer: np.array([outputs[layer][row][place] for row, place, _ in tokens]) for layer in layers}
    rows, _, tags = zip(*tokens, strict=True)
    return states, np.array(tags), np.array(rows)


def ridge_accuracy(X: np.ndarray, tags: np.ndarray, groups: np.ndarray | None = None) -> str:
    """Over three folds: of consecutive tokens or, given groups, of sentences from all over the set."""
    folds = KFold(3) if groups is None else GroupKFold(3)
    return f"{100 * cross_val_score(RidgeClassifier(), X.astype(float), tags, groups=groups, cv=folds).mean():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dev-step", type=int, default=1, help="fit on every nth dev sentence")
    parser.add_argument("--test-step", type=int, default=4, help="score on every nth test sentence")
    parser.add_argument("--report", help="also save the report, as .html or .json")
    parser.add_argument("--report-only", action="store_true", help="leave out scikit-learn's probes")
    options = parser.parse_args()
    model, tokenizer = load_language_model(options.model)
    dev, test = sentences("dev", options.dev_step), sentences("test", options.test_step)
    scrubber = scrub(model, tokenizer, dev[0], sensitive_features=dev[1])
    print(report := scrubber.audit(model, tokenizer, test[0], sensitive_features=test[1]), flush=True)
    if options.report:
        report.save(options.report)
    if options.report_only:
        return
    layers = list(scrubber.erasers)
    before, tags, _ = token_states(model, tokenizer, test, layers)
    with scrubber.apply(model):
        after, _, groups = token_states(model, tokenizer, test, layers)
        first, every_tag, _ = token_states(model, tokenizer, sentences("test", 1), layers[:1])
    rows = [
        (
            layer,
            ridge_accuracy(before[layer], tags),
            ridge_accuracy(after[layer], tags),
            ridge_accuracy(after[layer], tags, groups),
        )
        for layer in layers
    ]
    print(markdown(("Layer", "Ridge before", "After", "After, with mixed folds"), rows))
    print(f"The majority class is {100 * np.unique(tags, return_counts=True)[1].max() / len(tags):.1f}%.")
    print(
        f"On every test sentence, ridge scores {ridge_accuracy(first[layers[0]], every_tag)} in {layers[0]}."
    )


if __name__ == "__main__":
    main()
