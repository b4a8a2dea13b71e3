"""Folders whose manifest or log says which files are live: a listing would bring deleted rows back."""

import json
import re
from contextlib import suppress
from urllib.parse import unquote

import pyarrow as pa

from efface._utils.paths import Location, list_files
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
    """Refuse a zarr store, a folder that holds a table with a log, and a partition or data folder of one."""
    if any(re.search(r"(^|/)(\.zgroup|\.zarray|zarr\.json)$", name) for name in names):
        raise InputError(
            f"{folder} is or holds a zarr store, which efface does not read. For AnnData, convert it with "
            "anndata.read_zarr(STORE).write_h5ad(FILE). Save any other array with np.save."
        )
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent
        for log in ("_delta_log", ".hoodie", "metadata"):
            with suppress(OSError):
                names = names + [f"../{log}/{name}" for name in list_files(folder / log)]
    for pattern, description in LOGS.items():
        if found := next((name for name in names if re.search(f"(^|/){pattern}", name)), None):
            remedy = "Name the table's own folder" if "Delta" in description else "Export it to Parquet"
            raise InputError(
                f"{found} shows that {folder} is or holds {description}, whose files may have rows that were deleted "
                f"or never committed. {remedy}, or name the live files with --files."
            )


def delta_files(folder: Location) -> dict[str, dict[str, pa.Scalar]]:
    """The live files, oldest first, each with the value of any column that it does not store."""
    deltalake = require("deltalake", "delta")
    with named_errors(f"The Delta table {folder}", deltalake.exceptions.DeltaError):
        table = deltalake.DeltaTable(str(folder))
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"The Delta table {folder} uses column mapping. Export it to Parquet.")
        if "deletionVectors" in (table.protocol().reader_features or ()) and len(
            pa.table(table.deletion_vectors())
        ):
            raise InputError(
                f"The Delta table {folder} has deletion vectors, so its files hold deleted rows. Remove those "
                "with REORG TABLE ... APPLY (PURGE), or export it to Parquet."
            )
        schema, added = pa.schema(table.schema().to_arrow()), pa.table(table.get_add_actions(flatten=True))
    return {
        unquote(file["path"]): {
            field.name: pa.scalar(file.get(f"partition.{field.name}"), field.type) for field in schema
        }
        for file in added.sort_by([("modification_time", "ascending"), ("path", "ascending")]).to_pylist()
    }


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
