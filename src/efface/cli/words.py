"""Commands for word vectors."""

from pathlib import Path
from typing import Annotated

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli.output import report, say, wrote
from efface.errors import TargetNotMet

VectorFile = Annotated[
    Path, typer.Argument(help="GloVe, word2vec or fastText vectors, or a spaCy model folder.")
]
Encoding = Annotated[str | None, o.option("The encoding of word lists that are not UTF-8, such as cp1252.")]


def _list(text: str) -> object:
    return o.option(f"{text} A file, or a published list's name.", metavar="LIST")


def debias(
    vectors: VectorFile,
    output: o.Output,
    method: Annotated[str, o.option("vae, autoencoder, kaneko, hard, soft, or any method of fit.")] = "vae",
    then: Annotated[
        str | None,
        o.option("A method of fit to run afterwards, such as igbp. Its settings are --set then__NAME=VALUE."),
    ] = None,
    seed: o.Seed = 0,
    pairs: Annotated[
        str | None,
        _list("Pairs or larger sets of words that define another attribute, such as religion or race."),
    ] = None,
    keep: Annotated[str | None, _list("Words to leave alone.")] = None,
    stereotypes: Annotated[str | None, _list("Words that have the attribute, and should not.")] = None,
    neutral: Annotated[str | None, _list("Words that have nothing to do with it.")] = None,
    exclude: Annotated[str | None, _list("Words to drop from every list, so as to test on them.")] = None,
    builtin: Annotated[
        bool, o.option("Use the built-in gender lists, and download nothing.", "--builtin")
    ] = False,
    preset: o.Preset = None,
    settings: o.Settings = None,
    format: Annotated[
        str | None, o.option("glove, word2vec, word2vec-binary or spacy. By default the input's.")
    ] = None,
    save_eraser: Annotated[
        Path | None, o.option("Also save the map, for words outside the vocabulary.")
    ] = None,
    encoding: Encoding = None,
    device: o.Device = None,
) -> None:
    """Remove an attribute from the words that should not have it, and write a new file.

    Exits 1 if the fit did not do what was asked.
    """
    from efface import words
    from efface.words.formats import files

    o.check_apart(output, vectors)
    if save_eraser is not None:
        o.check_apart(check_destination(save_eraser), vectors, output)
    original = words.load(vectors)
    # Refuse what cannot be written before the training, and not after it.
    files.checked_tokens(output, original.words, files.choose_format(output, format, original.format))
    lexicon = words.Lexicon.from_files(pairs, stereotypes, neutral, exclude, builtin, encoding)
    options = o.parse_settings(
        settings, then=then, preset=preset, device=device, verbose=True, random_state=seed
    )
    try:
        result = words.debias(
            original,
            method,
            lexicon=lexicon,
            keep=words.read_words(keep, encoding) if keep else (),
            **options,
        )
    except TargetNotMet as error:
        say(f"Failed: {error} Nothing was written to {output}.")
        raise typer.Exit(1) from None
    result.vectors.save(output, format)
    wrote(output, f"{len(original):,} words")
    if save_eraser is not None:
        result.eraser.save(save_eraser)
        wrote(save_eraser)
    if failure := result.eraser.record.failure:
        say(f"The fit fell short. {failure}")
        raise typer.Exit(1)


def audit(
    vectors: VectorFile,
    output: o.Report = None,
    against: Annotated[Path | None, o.option("The vectors before debiasing.")] = None,
    pair: Annotated[tuple[str, str], o.option("Two words that differ in the attribute.")] = ("he", "she"),
    pairs: Annotated[
        str | None, _list("Sets with a word for each group, in place of --pair, such as religion or race.")
    ] = None,
    stereotypes: Annotated[
        str | None, _list("Words that should be equally near every group. The page never shows them.")
    ] = None,
    professions: Annotated[str | None, _list("Words that should not have the attribute.")] = None,
    weat: Annotated[Path | None, o.option("Your own WEAT tests, as JSON. See docs/words.md.")] = None,
    show: Annotated[str | None, _list("Words whose neighbours to list.")] = None,
    encoding: Encoding = None,
    seed: o.Seed = 0,
) -> None:
    """Test word vectors for bias and for meaning."""
    from efface import words
    from efface.words.audit import SHOWN_WORDS
    from efface.words.lists import read_group_test, read_weats

    o.check_report(output, vectors, against, weat)
    sets, published_stereotypes = read_group_test(pairs, encoding) if pairs else (None, None)
    result = words.audit(
        words.load(vectors),
        None if against is None else words.load(against),
        pair=pair,
        pairs=sets,
        stereotypes=words.read_words(stereotypes, encoding) if stereotypes else published_stereotypes,
        professions=words.read_words(professions, encoding) if professions else None,
        weats=read_weats(weat) if weat else None,
        shown=words.read_words(show, encoding) if show else SHOWN_WORDS,
        verbose=True,
        random_state=seed,
    )
    report(result, output)
