"""Folders whose manifest or log says which files are live: a listing would bring deleted rows back."""

import json
import re
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from efface._utils.paths import Location, connect, list_files
from efface.errors import InputError, require
from efface.io.table import named_errors

STATE = "state.json"
LOGS = {
    r"_delta_log/": "a Delta table",
    r"metadata/[^/]*\.metadata\.json": "an Iceberg table",
    r"\.hoodie/": "a Hudi table",
    r"_versions/[^/]*\.manifest": "a Lance dataset",
    r"snapshot/snapshot-\d": "a Paimon table",
    r"ducklake-[^/]*\.parquet": "a DuckLake table",
    r"_spark_metadata/": "the output of a Spark stream",
    r"_temporary/": "the output of an unfinished Spark or Hadoop job",
}


def refuse_logged(folder: Location, names: list[str]) -> None:
    """Refuse a folder that holds a table with a log, or that is a partition or the data folder of one."""
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent
        for log in ("_delta_log", ".hoodie", "metadata"):
            with suppress(OSError):
                names = names + [f"../{log}/{name}" for name in list_files(folder / log)]
    for pattern, kind in LOGS.items():
        if found := next((name for name in names if re.search(f"(^|/){pattern}", name)), None):
            remedy = "Name the table's own folder" if "Delta" in kind else "Export it to Parquet"
            raise InputError(
                f"{found} shows that {folder} is or holds {kind}, whose files may have rows that were deleted "
                f"or never committed. {remedy}, or name the live files with --files."
            )


def delta_files(folder: Location) -> dict[str, dict[str, pa.Scalar]]:
    """The live files, oldest first, each with the value of any column that it does not store."""
    deltalake, dataset = require("deltalake", "delta"), require("pyarrow.dataset", "delta")
    with named_errors(f"The Delta table {folder}", deltalake.exceptions.DeltaError):
        table = deltalake.DeltaTable(str(folder))
        live = table.to_pyarrow_dataset(filesystem=connect(folder)[0])  # only to list it
    added = pa.table(table.get_add_actions()).select(["path", "modification_time"]).to_pylist()
    times = {unquote(action["path"]): action["modification_time"] for action in added}
    files = {}
    for file in sorted(live.get_fragments(), key=lambda file: (times.get(file.path, 0), file.path)):
        keys = dataset.get_partition_keys(file.partition_expression)
        files[file.path] = {field.name: pa.scalar(keys.get(field.name), field.type) for field in live.schema}
    return files


def without_unlisted(folder: Location, names: list[str]) -> list[str]:
    """In place of the files of a saved Hugging Face dataset, those that its manifest lists."""
    with named_errors(f"The manifest of {folder}", LookupError, TypeError, ValueError):
        found = [name for name in names if re.search(r"(^|/)state\.json$|^dataset_dict\.json$", name)]
        content = {each.removesuffix(STATE): json.loads((folder / each).read_bytes()) for each in found}
        roots = [root for root in content if "_data_files" in content[root]]
        others = [name for name in names if not name.startswith(tuple(roots))]
        if "dataset_dict.json" in content:
            roots, others = [f"{split}/" for split in content["dataset_dict.json"]["splits"]], []
        listed = [root + file["filename"] for root in roots for file in content[root]["_data_files"]]
    if missing := sorted(set(listed) - set(names)):
        raise InputError(f"The saved dataset {folder} lacks its file {missing[0]}. Copy or save it again.")
    return listed + others
