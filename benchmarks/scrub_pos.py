"""Scrubbing parts of speech from a language model: python -m benchmarks.scrub_pos [--model NAME]

It fits on the dev sentences of UD English-EWT (Silveira et al. 2014, CC BY-SA 4.0), and audits on its test sentences.
"""

import argparse
from typing import Any

import efface
from efface.integrations.huggingface import load_language_model
from efface.io.conllu import read_conllu
from efface.words.published import fetch_pinned

FOLDER = "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
SHA256 = {
    "dev": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
    "test": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
}


def sentences(split: str, step: int) -> tuple[list[Any], list[Any]]:
    words, tags = read_conllu(fetch_pinned(f"en_ewt-ud-{split}.conllu", FOLDER, SHA256[split]), "upos")
    return words[::step], tags[::step]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dev-step", type=int, default=1, help="fit on every nth dev sentence")
    parser.add_argument("--test-step", type=int, default=4, help="score on every nth test sentence")
    parser.add_argument("--report", help="also save the report, as .html or .json")
    options = parser.parse_args()
    model, tokenizer = load_language_model(options.model)
    dev, test = sentences("dev", options.dev_step), sentences("test", options.test_step)
    scrubber = efface.scrub(model, tokenizer, dev[0], sensitive_features=dev[1])
    print(report := scrubber.audit(model, tokenizer, test[0], sensitive_features=test[1]), flush=True)
    if options.report:
        report.save(options.report)


if __name__ == "__main__":
    main()
