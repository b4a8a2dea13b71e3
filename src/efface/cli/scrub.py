"""The command that scrubs a language model."""

import re
from typing import Annotated, Any

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli import output as out
from efface.errors import InputError, TargetNotMet


def _layers(flags: list[str] | None) -> list[int | str] | None:
    names = [name.strip() for flag in flags or () for name in flag.split(",")]
    return [int(name) if re.fullmatch(r"-?\d+", name) else name for name in names] or None


def scrub(
    data: Annotated[Any, o.path_argument("Labelled texts: a table, or a .conllu file.", "DATA")],
    model: Annotated[str, o.option("A Hugging Face encoder or decoder: its name or folder.", metavar="NAME")],
    attribute: Annotated[
        list[str],
        o.option("The column to erase. In CoNLL-U, upos or another field or feature.", metavar="COL"),
    ],
    output: o.Output,
    report: Annotated[Any, o.path_option("Also audit on test texts, and write .html or .json.")] = None,
    max_leakage: Annotated[
        float | None,
        o.option(
            "Audit, and exit 1 unless every layer is within this many points of chance. It is also the target "
            "of a method that takes one.",
            min=0,
        ),
    ] = None,
    test: Annotated[Any, o.path_option("The report's texts. By default a fifth of DATA is held out.")] = None,
    split_column: o.SplitColumn = None,
    text: Annotated[
        str | None, o.option("The column of texts or words, if not text or tokens.", metavar="COL")
    ] = None,
    sentence_column: Annotated[
        str | None, o.option("If each row is a word: the column that names its text.", metavar="COL")
    ] = None,
    layers: Annotated[
        list[str] | None,
        o.option("Block numbers or module names, such as 0,1,-1. By default every block.", metavar="LIST"),
    ] = None,
    method: Annotated[str, o.option("leace, or any other method of `efface fit`.")] = "leace",
    settings: o.Settings = None,
    attribute_type: o.AttributeType = None,
    max_length: Annotated[int | None, o.option("Texts are truncated to this many tokens.", min=2)] = None,
    batch_tokens: Annotated[int, o.option("Tokens in a batch.", min=1)] = 1024,
    seed: o.Seed = 0,
    device: o.Device = None,
    *,
    reading: o.Reading,
) -> None:
    """Erase an attribute from each layer of a language model, and save the erasers as one file.

    Exits 1 if it did not do what was asked. A scrubber that fails a limit or a target is not written.
    """
    from efface import scrubbing
    from efface.auditing.verdict import FAILED
    from efface.io.texts import TextColumns
    from efface.methods.registry import build
    from efface.workflows.scrub import train_and_test

    if len(attribute) > 1:
        raise InputError(
            "scrub takes one --attribute. To erase several, put their combination in one column."
        )
    o.check_apart(check_destination(output), data, test)
    o.check_report(report, data, test, output)
    limit: dict[str, Any] = {} if max_leakage is None else {"max_leakage": max_leakage}
    audited = report is not None or test is not None or bool(limit)
    estimator = build(method, o.parse_settings(settings), None, random_state=seed, verbose=False, **limit)
    columns = TextColumns(attribute[0], text, sentence_column, split_column, attribute_type)
    train, held_out = train_and_test(data, columns, test, audited, seed, reading)

    # It is slow to import, so bad files are refused first.
    from efface.integrations.huggingface import load_language_model

    network, tokenizer = load_language_model(model, device)
    shared: dict[str, Any] = {"batch_tokens": batch_tokens, "random_state": seed, "verbose": True}
    try:
        scrubber = scrubbing.scrub(
            network,
            tokenizer,
            train.texts,
            sensitive_features=train.labels,
            layers=_layers(layers),
            estimator=estimator,
            attribute_type=attribute_type,
            max_length=max_length,
            **shared,
        )
    except TargetNotMet as error:
        out.say(f"Failed: {error} Nothing was written to {output}.")
        raise typer.Exit(1) from None
    for layer, eraser in scrubber.erasers.items() if estimator.audits else ():
        out.show_line(f"{layer}: {eraser.info['stopped']}")
    gate = None
    try:
        if audited:
            audit = scrubber.audit(
                network, tokenizer, held_out.texts, sensitive_features=held_out.labels, **shared, **limit
            )
            gate = audit.gate
            out.report(audit, report)
    finally:  # an audit that is refused or interrupted must not cost the fit
        if gate is None or gate.verdict != FAILED:
            _save(scrubber, output)
    out.exit_with_verdict(
        gate, f"Nothing was written to {output}." if gate and gate.verdict == FAILED else ""
    )
    for layer, eraser in scrubber.erasers.items():
        if failure := eraser.record.failure:
            out.say(f"The fit of {layer} fell short. {failure}")
            raise typer.Exit(1)


def _save(scrubber: Any, output: Any) -> None:
    scrubber.save(output)
    summary = "{count} erasers, fitted on {tokens:,} tokens of {texts:,} texts with a label per {labels_per},"
    out.wrote(output, summary.format(count=len(scrubber.erasers), **scrubber.info))
