"""Regenerate both papers' tables. Each experiment runs if its data is given, and resumes if interrupted."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import efface
from benchmarks.reproduce import data, glove, groups, sembias
from benchmarks.reproduce.encoding import Encoder, encode
from benchmarks.reproduce.sentences import Experiment
from benchmarks.reproduce.store import Store, counted
from efface._utils.atomic import write_bytes

ESTIMATORS = {
    "inlp": efface.INLP(),
    "rlace": efface.RLACE(),
    "kernel": efface.KernelErasure(),
    "leace": efface.LEACE(),
    "igbp": efface.IGBP(),
    "igbp-paper": efface.IGBP.paper(rounds=100),
    "shield": efface.Shield(),
}
WORD_PARTS = ("glove", "sembias", "ablations", "kaneko", "readings", "neighbours", "groups")
SENTENCE_PARTS = ("tables", "probes", "curves")
PARTS = WORD_PARTS + SENTENCE_PARTS
FULL = {
    "parts": PARTS,
    "kaneko_epochs": efface.words.KanekoSettings().pretraining_epochs,
    "seeds": 5,
    "rounds": 50,
    "methods": list(ESTIMATORS),
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
}
QUICK = {
    "parts": ("glove", "sembias", *SENTENCE_PARTS),
    "kaneko_epochs": 5,
    "seeds": 1,
    "rounds": 10,
    "methods": ["inlp", "rlace", "leace", "igbp"],
    "bert": "sentence-transformers/all-MiniLM-L6-v2",
    "rows": 1_500,
    "steps": 50,
    "max_length": 48,
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("make reproduce ARGS=", description=__doc__)
    add = parser.add_argument
    add("--glove", type=Path, help="word vectors, such as glove.42B.300d.zip")
    add("--bios", type=Path, help="a CSV of biographies, or the folder of Bias in Bios")
    add(
        "--bios-vectors",
        type=Path,
        help="frozen BERT's vectors of them, as NAME.npy beside NAME.csv, to save encoding",
    )
    add("--dialect", type=Path, help="DIAL's folder of DeepMoji arrays, or NAME.npy beside NAME.csv")
    add("-o", "--output", type=Path, default=Path("results"))
    add("--quick", action="store_true", help="one seed, few rows and methods, and one small encoder")
    add("--parts", nargs="+", choices=PARTS)
    add("--methods", nargs="+", choices=ESTIMATORS)
    add("--conditional", action="store_true", help="for sets whose task gives the attribute away")
    add("--seeds", type=int)
    add("--kaneko-epochs", type=int, help="of pre-training, for Kaneko and Bollegala's autoencoder")
    add("--rows", type=int, help="sample this many sentences")
    add("--rounds", type=int, help="of the probe study; the curves run twice as far")
    add("--bert", help="another encoder in its place")
    add("--roberta", help="another encoder in its place")
    add("--steps", type=int, help="batches of fine-tuning")
    add("--max-length", type=int, help="cut biographies at this many tokens")
    parser.set_defaults(**QUICK if parser.parse_args(arguments).quick else FULL)
    options = parser.parse_args(arguments)
    if not (options.glove or options.bios or options.bios_vectors or options.dialect):
        parser.error("give at least one of --glove, --bios, --bios-vectors and --dialect")
    return options


def sentence_sets(
    options: argparse.Namespace, store: Store
) -> dict[str, tuple[str, Callable[[], data.Embedded]]]:
    """For each of the paper's settings, where its vectors come from and how to get them."""
    sets: dict[str, Any] = {}
    if options.bios:
        table = data.biographies(options.bios)
        table = table.sample(min(options.rows or len(table), len(table)), random_state=0).sort_index()
        for family in filter(partial(getattr, options), ("bert", "roberta")):
            for state, tuned in (("frozen", False), ("fine-tuned", True)):
                encoder = Encoder(getattr(options, family), tuned, options.steps, options.max_length)
                sets[f"{family}, {state}"] = str(encoder), partial(encode, table, encoder, store)
    if path := options.bios_vectors:
        sets["bert, frozen"] = path.name, partial(data.embedded, path, "gender", "profession")
    if options.dialect:
        sets["dialect"] = options.dialect.name, partial(data.dialect, options.dialect)
    return sets


def sections(options: argparse.Namespace, store: Store) -> Iterator[tuple[str, str]]:
    estimators, parts = {name: ESTIMATORS[name] for name in options.methods}, set(options.parts)
    if options.glove and parts & set(WORD_PARTS):
        vectors = data.glove(options.glove)
        if "glove" in parts:
            yield from glove.tables(vectors, estimators, options.seeds, store)
        yield from sembias.tables(vectors, parts, options.seeds, options.kaneko_epochs, store)
        if "groups" in parts:
            yield from groups.tables(vectors, options.seeds, store)
    if parts.isdisjoint(SENTENCE_PARTS):
        return
    for name, (source, load) in sentence_sets(options, store).items():
        wanted = parts & (set(SENTENCE_PARTS) if name in ("bert, frozen", "dialect") else {"tables"})
        if not wanted:
            continue
        experiment = Experiment(name, load().sample(options.rows), options.conditional, store)
        about = f"{name} ({source}, {len(experiment.data.X):,} rows)"
        table, probes, curves = (6, 6, 7) if name == "dialect" else (5, 3, 4)
        if "tables" in wanted:
            yield (
                f"IGBP table {table}: {about}, {counted(options.seeds)}",
                experiment.table(estimators, options.seeds),
            )
        if "probes" in wanted:
            yield (
                f"IGBP figure {probes}: {about}, {options.rounds} rounds",
                experiment.probe_study(options.rounds),
            )
        if "curves" in wanted:
            yield f"IGBP figure {curves}: {about}", experiment.curves(2 * options.rounds)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    page, path = (
        "# Results\n\nMean ± standard deviation over seeds. The paper's figures are in [brackets].\n",
        options.output / "results.md",
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", efface.EffaceWarning)
            for title, body in sections(options, Store(options.output)):
                page += f"\n## {title}\n\n{body}"
                write_bytes(path, page.encode())
    except (efface.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    print(f"Wrote {path}" if "##" in page else "None of those parts has its data.")


if __name__ == "__main__":
    main()
