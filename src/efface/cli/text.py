"""Commands that start from text."""

from pathlib import Path
from typing import Annotated, Any

from efface.cli import options as o
from efface.cli.output import wrote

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


def encode(
    table: TextTable,
    text: TextColumn,
    model: Model,
    output: o.Output,
    pooling: Pooling = None,
    prompt: Prompt = None,
    route: Annotated[
        str | None, o.option("Of a model with several routes, such as query.", metavar="NAME")
    ] = None,
    max_length: MaxLength = None,
    batch_size: Annotated[int, o.option("Texts in a batch.", min=1)] = 32,
    column: Annotated[str, o.option("The name of the new column of vectors.")] = "embedding",
    device: o.Device = None,
    ray: o.Ray = None,
    reading: o.Reading = o.READING,
) -> None:
    """Turn a column of text into vectors, keeping the other columns. Run it again to resume."""
    from efface.text.encoder import EncoderSpec
    from efface.workflows.encode import encode_file

    spec = EncoderSpec(model, pooling, max_length, batch_size, device, prompt, route)
    rows = encode_file(table, text, spec, output, column=column, ray=ray, verbose=True, reading=reading)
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
