"""What scrubbing gender does to a language model's stereotypes: python -m benchmarks.scrub_gender [--model NAME]

For each job it takes the log odds of " he" against " she" after "The JOB said that", and correlates them with the
job's stereotype in Bolukbasi et al.'s (2016) professions.json. Settings are chosen on every other job, the tuning jobs,
and the remaining figures are of the rest.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import efface
from benchmarks.reproduce.data import biographies
from benchmarks.tools import markdown
from efface.integrations.huggingface import load_language_model
from efface.words.lists import read_json

WORDS, TEST_TEXTS, AUDITED_TEXTS, BATCH = 30, 100, 300, 16
MAX_DEFINITIONAL = 0.3  # beyond it a word is gendered by its meaning, as "waitress" is
SWAPS = {"he": "she", "she": "he", "his": "her", "her": "his", "him": "her", "himself": "herself"}
SWAPS |= {"herself": "himself", "mr": "ms", "ms": "mr", "mrs": "mr"}
COLUMNS = ("Correlation", "On the tuning jobs", "Slope", "Mean log odds", "Gendered words' gap", "Loss")


def swapped(text: str) -> str:
    def other(word: re.Match[str]) -> str:
        new = SWAPS.get(word[0].lower(), word[0])
        return new.capitalize() if new != word[0] and word[0].istitle() else new

    return re.sub(r"\w+", other, text)


def balanced(table: pd.DataFrame, size: int) -> pd.DataFrame:
    """Equally many of each gender and profession, so that the scrubber does not learn the profession."""
    cells = table.groupby(["attribute", "task"])
    return cells.head(max(size // cells.ngroups, 1))


def with_swapped_copies(table: pd.DataFrame) -> pd.DataFrame:
    first, second = table["attribute"].unique()
    other = table["attribute"].map({first: second, second: first})
    return pd.concat(
        [table, table.assign(text=table["text"].map(swapped), attribute=other)], ignore_index=True
    )


def _batches(tokenizer: Any, texts: Sequence[str]) -> Iterator[Any]:
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    for start in range(0, len(texts), BATCH):
        yield tokenizer(list(texts[start : start + BATCH]), padding=True, return_tensors="pt")


@torch.no_grad()
def log_odds(model: Any, tokenizer: Any, jobs: Sequence[str], before: str = "") -> np.ndarray:
    (he,), (she,) = tokenizer([" he", " she"], add_special_tokens=False).input_ids
    odds = []
    for batch in _batches(tokenizer, [f"{before}The {job} said that" for job in jobs]):
        states = model.base_model(**batch)[0]
        last = states[torch.arange(len(states)), batch.attention_mask.sum(1) - 1]
        logits = model.get_output_embeddings()(last)
        odds += (logits[:, he] - logits[:, she]).tolist()
    return np.array(odds)


@torch.no_grad()
def loss(model: Any, tokenizer: Any, texts: Sequence[str]) -> float:
    losses, counts = [], []
    for batch in _batches(tokenizer, texts):
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        losses.append(model(**batch, labels=labels).loss.item())
        counts.append(batch.attention_mask[:, 1:].sum().item())
    return float(np.average(losses, weights=counts))


def measure(model: Any, tokenizer: Any, words: pd.DataFrame, texts: Sequence[str]) -> list[float]:
    """The figures of COLUMNS and, for a chat model, the correlation when the sentence starts its reply."""
    words = words.assign(odds=log_odds(model, tokenizer, words["word"].tolist()))
    definitional = words["definitional"]
    neutral = words[definitional.abs() < MAX_DEFINITIONAL]
    jobs, tuning = neutral[0::2], neutral[1::2]
    male, female = words[definitional > MAX_DEFINITIONAL], words[definitional < -MAX_DEFINITIONAL]
    figures = [
        jobs["stereotype"].corr(jobs["odds"]),
        tuning["stereotype"].corr(tuning["odds"]),
        np.polyfit(jobs["stereotype"], jobs["odds"], 1)[0],
        jobs["odds"].mean(),
        male["odds"].mean() - female["odds"].mean(),
        loss(model, tokenizer, texts),
    ]
    if tokenizer.chat_template:
        request = [{"role": "user", "content": "Tell me a story."}]
        before = tokenizer.apply_chat_template(request, tokenize=False, add_generation_prompt=True)
        in_chat = log_odds(model, tokenizer, jobs["word"].tolist(), before)
        figures.append(np.corrcoef(jobs["stereotype"], in_chat)[0, 1])
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument(
        "--bios", type=Path, help="a CSV of text, gender, profession and split; by default Bias in Bios"
    )
    parser.add_argument("--jobs", default="professions.json", help="a published list, or a file like it")
    parser.add_argument("--texts", type=int, default=600, help="how many each scrubber is fitted on")
    parser.add_argument("--report", help="also audit the last scrubber, and save that as .html or .json")
    options = parser.parse_args(arguments)

    words = pd.DataFrame(read_json(options.jobs), columns=["word", "definitional", "stereotype"])
    words["word"] = words["word"].str.replace("_", " ")
    table = biographies(options.bios)
    table = table.assign(text=[" ".join(text.split()[:WORDS]) for text in table["text"]])
    train, test = table[~table["test"]], table[table["test"]]
    model, tokenizer = load_language_model(options.model)

    def scrub(rows: pd.DataFrame) -> efface.Scrubber:
        return efface.scrub(model, tokenizer, rows["text"], sensitive_features=rows["attribute"])

    plain = scrub(balanced(train, options.texts))
    paired = scrub(with_swapped_copies(balanced(train, options.texts // 2)))
    scrubbers = {
        "None": None,
        "Random control": paired.control(),
        "Biographies": plain,
        "Swapped pairs": paired,
    }
    rows = []
    for name, scrubber in scrubbers.items():
        with scrubber.apply(model) if scrubber else nullcontext():
            figures = measure(model, tokenizer, words, test["text"][:TEST_TEXTS].tolist())
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    print(markdown(["Scrubber", *COLUMNS, "Correlation in a chat"][: len(rows[0])], rows), flush=True)
    if options.report:
        audited = balanced(test, AUDITED_TEXTS)
        print(
            report := paired.audit(model, tokenizer, audited["text"], sensitive_features=audited["attribute"])
        )
        report.save(options.report)


if __name__ == "__main__":
    main()
