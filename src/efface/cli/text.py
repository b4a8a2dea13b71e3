"""Commands that start from text, images or speech."""

from pathlib import Path
from typing import Annotated, Any

from efface.cli import options as o
from efface.cli.output import wrote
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
    batch_size: Annotated[int, o.option("Rows in a batch.", min=1)] = 32,
    column: Annotated[str, o.option("The name of the new column of vectors.")] = "embedding",
    device: o.Device = None,
    ray: o.Ray = None,
    reading: o.Reading = o.READING,
) -> None:
    """Turn text, images or speech into vectors, keeping the other columns. Run it again to resume."""
    given = [
        (kind, name)
        for kind, name in {"text": text, "image": image, "audio": audio}.items()
        if name is not None
    ]
    if len(given) != 1:
        raise InputError("Give exactly one of --text, --image and --audio, with a column's name.")
    ((kind, inputs),) = given
    from efface.text.encoder import EncoderSpec
    from efface.workflows.encode import encode_file

    spec = EncoderSpec(model, pooling, max_length, batch_size, device, prompt, route, kind)
    rows = encode_file(table, inputs, spec, output, column=column, ray=ray, verbose=True, reading=reading)
    wrote(output, f"{rows:,} rows")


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
    reading: o.Reading = o.READING,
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
