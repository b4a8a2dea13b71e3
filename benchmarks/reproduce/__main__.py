"""Regenerate both papers' tables. Each experiment runs if its data is given, and resumes if interrupted."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import efface
from benchmarks.reproduce import data, glove, groups, sembias, sentences
from benchmarks.reproduce.store import Store
from efface._utils.atomic import write_bytes

ESTIMATORS = {
    "inlp": efface.INLP(),
    "rlace": efface.RLACE(),
    "kernel": efface.KernelErasure(),
    "leace": efface.LEACE(),
    "igbp": efface.IGBP(),
    "shield-no-target": efface.Shield(max_leakage=None),
    "shield": efface.Shield(),
}
PARTS = ("glove", "sembias", "kaneko", "neighbours", "groups")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("make reproduce ARGS=", description=__doc__)
    add = parser.add_argument
    add(
        "--glove",
        type=Path,
        help="the folder of spaCy's en_core_web_lg, or a file such as glove.42B.300d.zip",
    )
    add(
        "--bios",
        type=Path,
        help="a CSV of text, profession, gender and split; their vectors as NAME.npy beside that NAME.csv; or "
        "the folder of Bias in Bios, with train*.parquet, dev*.parquet and test*.parquet",
    )
    add("-o", "--output", type=Path, default=Path("results"))
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="the experiments on word vectors")
    add("--methods", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    add("--conditional", action="store_true", help="for biographies whose profession gives gender away")
    add("--seeds", type=int, default=3)
    epochs = efface.words.KanekoSettings().pretraining_epochs
    add(
        "--kaneko-epochs", type=int, default=epochs, help="of pre-training, for Kaneko and Bollegala's method"
    )
    options = parser.parse_args(arguments)
    if not (options.glove or options.bios):
        parser.error("give --glove or --bios")
    return options


def sections(options: argparse.Namespace, store: Store) -> Iterator[tuple[str, str]]:
    estimators, parts = {name: ESTIMATORS[name] for name in options.methods}, set(options.parts)
    if options.glove:
        vectors = data.glove(options.glove)
        if "glove" in parts:
            yield from glove.tables(vectors, estimators, options.seeds, store)
        yield from sembias.tables(vectors, parts, options.seeds, options.kaneko_epochs, store)
        if "groups" in parts:
            yield from groups.tables(vectors, options.seeds, store)
    if options.bios:
        bios = data.embedded(options.bios, store)
        yield from sentences.tables(bios, estimators, options.conditional, options.seeds, store)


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
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
