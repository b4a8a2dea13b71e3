"""Regenerate both papers' tables and figures. An interrupted run resumes."""

import argparse
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import efface
from benchmarks.reproduce import data, dialect, figures, glove, groups, sembias
from benchmarks.reproduce.encoding import Encoder, encoded
from benchmarks.reproduce.sentences import Experiment
from benchmarks.reproduce.store import Sections, Store, counted
from efface._utils.atomic import write_bytes

ESTIMATORS = {
    "inlp": efface.INLP(),
    "rlace": efface.RLACE(),
    "kernel": efface.KernelErasure(),
    "igbp": efface.IGBP(),
    "leace": efface.LEACE(),
    "shield": efface.Shield(),
}
PAPER_METHODS = ("inlp", "rlace", "kernel", "igbp")
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
SETS = {
    "bert": ("BERT, frozen", Encoder(BERT)),
    "roberta": ("RoBERTa, frozen", Encoder(ROBERTA)),
    "bert-tuned": ("BERT, fine-tuned", Encoder(BERT, epochs=1)),
    "roberta-tuned": ("RoBERTa, fine-tuned", Encoder(ROBERTA, epochs=1)),
    "dialect": ("dialect", Encoder("sentence-transformers/all-MiniLM-L6-v2", pooling=None)),
}
ANALYSED_SETS = ("bert", "dialect")  # those of the paper's figures
WORD_PARTS = ("glove", "sembias", "kaneko", "readings", "neighbours", "groups")
SENTENCE_PARTS = ("methods", "probes", "rounds", "maps")
INTRODUCTION = "# Results\n\nMean ± standard deviation over seeds. The paper's figures are in [brackets].\n"


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("make reproduce ARGS=", description=__doc__)
    add, parts = parser.add_argument, (*WORD_PARTS, *SENTENCE_PARTS)
    add("--parts", nargs="+", choices=parts, default=parts, help="the experiments to run")
    add("--sets", nargs="+", choices=SETS, default=list(SETS), help="the sentence vectors to run them on")
    add("--methods", nargs="+", choices=ESTIMATORS, default=PAPER_METHODS)
    add("--glove", type=Path, help="word vectors, such as glove.42B.300d.zip; by default GloVe 840B")
    add("--bios", type=Path, help="a CSV of text, gender, profession and split; by default Bias in Bios")
    add("--conditional", action="store_true", help="for biographies whose profession gives gender away")
    add("--max-length", type=int, default=Encoder.max_length, help="in tokens")
    add("--bfloat16", action="store_true", help="encode and fine-tune in mixed precision")
    add("--seeds", type=int, default=3)
    add("--audited-seeds", type=int, help="seeds that the strongest adversary attacks; by default all")
    add("--probe-rounds", type=int, default=50, help="of IGBP, for each probe architecture")
    epochs = efface.words.KanekoSettings().pretraining_epochs
    add("--kaneko-epochs", type=int, default=epochs, help="of pre-training Kaneko and Bollegala's method")
    add("-o", "--output", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.audited_seeds is None:
        options.audited_seeds = options.seeds
    options.methods = {name: ESTIMATORS[name] for name in options.methods}
    return options


def word_sections(options: argparse.Namespace, store: Store) -> Sections:
    vectors = data.glove(options.glove)
    if "glove" in options.parts:
        yield from glove.sections(vectors, options.methods, options.seeds, store)
    yield from sembias.sections(vectors, options.parts, options.seeds, options.kaneko_epochs, store)
    if "groups" in options.parts:
        yield from groups.sections(vectors, options.seeds, store)


def experiment_on(key: str, options: argparse.Namespace, store: Store) -> Experiment:
    name, encoder = SETS[key]
    table = dialect.tweets() if key == "dialect" else data.biographies(options.bios)
    X = encoded(table, replace(encoder, max_length=options.max_length, bfloat16=options.bfloat16), store)
    # In these tweets the task label gives the dialect away.
    return Experiment(name, X, table, options.conditional or key == "dialect", store)


def sentence_sections(options: argparse.Namespace, store: Store) -> Sections:
    parts, seeds, curves = options.parts, options.seeds, {}
    for key in options.sets:
        if "methods" not in parts and key not in ANALYSED_SETS:
            continue
        experiment = experiment_on(key, options, store)
        sizes = f"{(~experiment.test).sum():,} training and {experiment.test.sum():,} test rows"
        subject = f"{experiment.name}, {sizes}, {counted(seeds)}"
        if "methods" in parts:
            table = experiment.methods_table(options.methods, seeds, options.audited_seeds)
            yield f"IGBP table {6 if key == 'dialect' else 5}: {subject}", table
        if "probes" in parts and key in ANALYSED_SETS:
            title = f"IGBP figure {6 if key == 'dialect' else 3}: {subject}, {options.probe_rounds} rounds"
            yield title, experiment.probes_table(options.probe_rounds, seeds)
        if "rounds" in parts and key in ANALYSED_SETS:
            curves[experiment.name] = experiment.curves(seeds)
        if "maps" in parts and key == "bert":
            yield f"IGBP figure 5: {experiment.name}", figures.maps(experiment, ESTIMATORS["igbp"])
    if curves:
        yield f"IGBP figures 4 and 7, {counted(seeds)}", figures.rounds(curves, store)


def sections(options: argparse.Namespace, store: Store) -> Sections:
    if set(options.parts) & set(WORD_PARTS):
        yield from word_sections(options, store)
    if set(options.parts) & set(SENTENCE_PARTS):
        yield from sentence_sections(options, store)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    page, path = INTRODUCTION, options.output / "results.md"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", efface.EffaceWarning)
            for title, body in sections(options, Store(options.output)):
                page += f"\n## {title}\n\n{body}"
                write_bytes(path, page.encode())
    except (efface.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
