"""Spark and Hugging Face read back what `apply` made of their output: python -m benchmarks.round_trip

It needs Java and the `interop` extra. tests/test_exports.py does the same for pandas and polars.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import efface
from efface.workflows.apply import ApplyOptions, apply_file

X = np.random.default_rng(0).standard_normal((60, 8))
X[::2, 2:6] = 0  # these rows are stored as sparse vectors
ERASER = efface.LEACE().fit(X, sensitive_features=X[:, 0] > 0).eraser_.with_info(attribute_columns=["z"])


def check_spark(folder: Path) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    from pyspark.ml.functions import vector_to_array
    from pyspark.ml.linalg import Vectors

    def as_vector(number: int) -> object:
        row = X[number]
        return Vectors.dense(row) if number % 2 else Vectors.sparse(8, row.nonzero()[0], row[row != 0])

    try:
        rows = [(number, X[number].tolist(), as_vector(number)) for number in range(len(X))]
        frame = spark.createDataFrame(rows, ["id", "array", "features"]).selectExpr(
            "*",
            "id % 2 AS side",
            "id % 3 AS z",
            "timestamp'9999-12-31 23:59:59.999999' AS until",
            "timestamp_ntz'2024-03-31 02:30:00' AS wall",
            "named_struct('since', timestamp'1600-01-01', 'price', 1.25) AS details",
            "map('a', id) AS tags",
        )
        frame.write.partitionBy("side").parquet(str(folder / "parquet"))
        frame.select("id", "array", "until").write.json(str(folder / "json"), compression="gzip")
        cases = [("parquet", "array", "out"), ("parquet", "features", "out"), ("json", "array", "out")]
        for kind, column, name in [*cases, ("parquet", "features", "one.parquet")]:
            output = folder / f"{kind}-{column}-{name}"
            apply_file(ERASER, folder / kind, output, ApplyOptions(vectors=column))
            before, after = (spark.read.format(kind).load(str(path)) for path in (folder / kind, output))
            before = before.drop("z")
            others = [f"cast({each} AS string)" for each in before.columns if each != column]
            assert dict(after.dtypes) | {"side": ""} == dict(before.dtypes) | {"side": ""}
            assert sorted(after.selectExpr(others).collect()) == sorted(before.selectExpr(others).collect())
            values = vector_to_array(column) if column == "features" else column
            erased = [row[1] for row in sorted(after.select("id", values).collect())]
            np.testing.assert_allclose(erased, ERASER(X), atol=1e-9)
            if kind == "parquet":
                for file in [output] if output.is_file() else output.rglob("*.parquet"):
                    assert pl.read_parquet(file)["until"].dt.year().unique().to_list() == [9999]
                assert len(pd.read_parquet(output)) == len(X)
            print(f"Spark reads back {kind}, with the vectors in {column!r}, as {name}.")
    finally:
        spark.stop()


def check_datasets(folder: Path) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import datasets

    columns = {"label": ["a", "b"] * 30, "input_ids": [[101, 102]] * 60, "embedding": X.tolist()}
    columns["z"] = columns["label"]
    rows = datasets.Dataset.from_dict(columns).class_encode_column("label").class_encode_column("z")
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(folder / "dataset")
    apply_file(ERASER, folder / "dataset", folder / "erased")
    for split in datasets.load_from_disk(folder / "erased").values():
        assert split.features == rows.remove_columns("z").features
        np.testing.assert_allclose(split.to_dict()["embedding"], ERASER(X), atol=1e-9)
    print("Hugging Face reads back a saved dataset.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        check_datasets(Path(folder))
        check_spark(Path(folder))


if __name__ == "__main__":
    main()
