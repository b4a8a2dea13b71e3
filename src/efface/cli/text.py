"""Commands that start from text, images or speech."""

from pathlib import Path
from typing import Annotated, Any

import efface
from efface.cli import options as o
from efface.cli.output import say, show_line, wrote
from efface.errors import InputError

TextTable = Annotated[Any, o.path_argument("A table with a column of text.", "TABLE")]
TextColumn = Annotated[str, o.option("The column of text.", metavar="COL")]
Model = Annotated[str, o.option("A Hugging Face or sentence-transformers model: its name or folder.")]
Pooling = Annotated[
    str | None, o.option("cls, mean or last. By default the model's own, or else cls; mean for a decoder.")
]
Prompt = Annotated[
    str | None, o.option("Put before every text. By default the model's own; '' for none.", metavar="TEXT")
]
MaxLength = Annotated[int | None, o.option("Texts are truncated to this many tokens.", min=2)]
FILES = "paths or bytes. For a folder of them, a name for the column of their paths."


def encode(
    table: Annotated[
        Any,
        o.path_argument(
            "A table, or a folder of images or recordings with a subfolder for each class.", "TABLE"
        ),
    ],
    model: Model,
    output: o.Output,
    text: Annotated[str | None, o.option("The column of text.", metavar="COL")] = None,
    image: Annotated[str | None, o.option(f"The column of images: {FILES}", metavar="COL")] = None,
    audio: Annotated[str | None, o.option(f"The column of recordings: {FILES}", metavar="COL")] = None,
    pooling: Pooling = None,
    prompt: Prompt = None,
    route: Annotated[
        str | None, o.option("Of a model with several routes, such as query.", metavar="NAME")
    ] = None,
    max_length: MaxLength = None,
    redact: Annotated[Any, o.path_option("Words to remove from each text first.", metavar="LIST")] = None,
    image_bits: Annotated[
        int | None, o.option("Of 16-bit images: the bits that the camera or scanner used.", min=8, max=16)
    ] = None,
    batch_size: Annotated[int, o.option("Rows in a batch.", min=1)] = 32,
    column: Annotated[str, o.option("The name of the new column of vectors.")] = "embedding",
    device: o.Device = None,
    ray: o.Ray = None,
    *,
    reading: o.Reading,
) -> None:
    """Turn text, images or speech into vectors, keeping the other columns. Run it again to resume."""
    columns = {"text": text, "image": image, "audio": audio}
    given = [(kind, name) for kind, name in columns.items() if name is not None]
    if len(given) != 1:
        raise InputError("Give exactly one of --text, --image and --audio, with a column's name.")
    ((kind, inputs),) = given
    from efface.text.encoder import EncoderSpec
    from efface.workflows.encode import encode_file

    words = None if redact is None else tuple(_load_list(redact).words_)
    spec = EncoderSpec(model, pooling, max_length, batch_size, device, prompt, route, kind, image_bits, words)
    rows = encode_file(table, inputs, spec, output, column=column, ray=ray, verbose=True, reading=reading)
    wrote(output, f"{rows:,} rows")


def _load_list(path: Any) -> "efface.Redactor":
    redactor = efface.Redactor.load(path)
    if not redactor.words_:
        raise InputError(f"{path} lists no words, so nothing would be redacted.")
    return redactor


def redact(
    table: TextTable,
    text: TextColumn,
    output: Annotated[Any, o.path_option("The list or, with --list, a table.", "-o", "--output")],
    attribute: Annotated[list[str] | None, o.option("The column to hide. Repeatable.", metavar="COL")] = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    model: Annotated[
        str | None, o.option("A text encoder, to cover words that the texts lack.", metavar="NAME")
    ] = None,
    words: Annotated[
        Any, o.path_option("Learn nothing: write the table with this list's words removed.", "--list")
    ] = None,
    split_column: o.SplitColumn = None,
    attribute_type: o.AttributeType = None,
    seed: o.Seed = 0,
    *,
    reading: o.Reading,
) -> None:
    """List the words that give an attribute away, for encode --redact."""
    from efface._utils.atomic import check_destination
    from efface._utils.messages import some
    from efface.report.terminal import show_grids
    from efface.workflows.redact import fit_redactor, redact_file

    o.check_apart(check_destination(output), table, words)
    if words is not None and not any((attribute, task, conditional, model, split_column, attribute_type)):
        wrote(output, f"{redact_file(_load_list(words), table, text, output, reading):,} rows")
        return
    if words is not None or not attribute:
        raise InputError("Give --attribute to learn a list, or --list and --text alone to apply one.")
    if bool(task) != conditional:
        raise InputError("Give --task and --conditional together, to keep the words that the task explains.")
    redactor = efface.Redactor(
        conditional=conditional, model=model, attribute_type=attribute_type, random_state=seed
    )
    examples = fit_redactor(redactor, table, text, attribute, task, split_column, reading)
    redactor.save(output)
    if redactor.words_:
        show_grids([examples])
        before, after = redactor.correlations_
        show_line(
            f"The list removes {redactor.removed_share_:.1%} of the texts' words: {some(redactor.words_)}."
        )
        show_line(
            f"On held-out texts, the words' correlation with the attribute falls from {before:.2f} to "
            f"{after:.2f}. An encoder may read more: encode with --redact, fit an eraser, and audit it."
        )
    if model is None:
        say("Note: without --model, the list lacks words that are rare in these texts, such as most names.")
    wrote(output, f"{len(redactor.words_):,} words")


def finetune(
    table: TextTable,
    text: TextColumn,
    task: Annotated[str, o.option("The column of task labels.", metavar="COL")],
    model: Model,
    output: Annotated[Path, o.option("A new folder for the encoder.", "-o", "--output")],
    split_column: o.SplitColumn = None,
    steps: Annotated[
        int | None, o.option("Batches. By default the paper's 30,000, or 3 epochs if fewer.", min=1)
    ] = None,
    batch_size: Annotated[int, o.option("Texts in a batch.", min=1)] = 10,
    learning_rate: Annotated[float, o.option("SGD's, with momentum 0.9.", min=0)] = 5e-4,
    pooling: Pooling = None,
    prompt: Prompt = None,
    max_length: MaxLength = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    *,
    reading: o.Reading,
) -> None:
    """Train an encoder on a task. Give the folder to encode as its --model."""
    from efface.text.encoder import EncoderSpec
    from efface.text.finetune import Training
    from efface.workflows.encode import finetune_file

    spec = EncoderSpec(model, pooling, max_length, batch_size, device, prompt)
    training = Training(steps, learning_rate, seed)
    losses = finetune_file(
        table, text, task, spec, training, output, split_column, verbose=True, reading=reading
    )
    wrote(output, f"the encoder (its loss went from {losses[0]:.3f} to {losses[-1]:.3f})")
