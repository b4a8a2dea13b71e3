"""Time to read each format, against another checkout: python -m benchmarks.reading OTHER/src [--cpu]

Each file is read for `apply` (the vectors as a stream) and for `fit` (the labels too). The two versions take
turns, and the best of several runs counts. With --cpu, processor time stands in for a quiet machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

from benchmarks.tools import markdown, synthetic
from efface.workflows.file_rows import file_rows

WIDTH, BINARY_ROWS, TEXT_ROWS, TURNS = 384, 50_000, 2_500, 2
SOURCE = Path(__file__).parent.parent / "src"


def write_files(folder: Path) -> None:
    X, z, _ = synthetic(BINARY_ROWS, WIDTH)
    labels = pd.DataFrame({"id": [f"row{number}" for number in range(len(X))], "z": z})
    lists = labels.assign(embedding=list(X))
    np.save(folder / "matrix.npy", X)
    labels.to_csv(folder / "labels", index=False)
    np.savez(folder / "arrays.npz", embedding=X, z=z)
    safetensors.numpy.save_file({"embedding": X, "z": z}, folder / "arrays.safetensors")
    lists.to_parquet(folder / "lists.parquet")
    lists.to_feather(folder / "lists.arrow", compression="uncompressed")
    lists.drop(columns="z")[::-1].to_parquet(folder / "joined.parquet", index=False)
    (folder / "parts").mkdir()
    for start in range(0, len(X), 2000):
        lists[start : start + 2000].to_parquet(folder / f"parts/{start}.parquet", index=False)
    X, labels = X[:TEXT_ROWS], labels[:TEXT_ROWS]
    lists = labels.assign(embedding=X.astype(float).round(7).tolist())
    lists.to_csv(folder / "lists.csv", index=False)
    lists.to_csv(folder / "lists.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    lists.to_csv(folder / "lists.tsv", index=False, sep="\t")
    lists.to_json(folder / "lists.jsonl", orient="records", lines=True)
    labels.join(pd.DataFrame(X).add_prefix("dim_")).to_csv(folder / "numbered.csv", index=False)
    pd.DataFrame(X, labels.id).to_csv(folder / "words.txt", sep=" ", header=False)


def time_reading(folder: Path, clock: str) -> dict[str, float]:
    from efface import words
    from efface.io.formats import open_vectors
    from efface.workflows.labelled_file import LabelledFile, Selection

    def stream(path: Path) -> None:
        for _ in open_vectors(path).batches():
            pass

    def load(path: Path) -> None:
        table = folder / "labels" if path.stem in ("matrix", "joined") else None
        file = LabelledFile(Selection(path, ["z"], table))
        rows = np.arange(len(file.columns))
        file_rows(file, rows, file.labels()).load(rows)

    jobs = {"words.txt, whole": partial(words.load, folder / "words.txt")}
    for path in sorted(path for path in folder.iterdir() if path.stem not in ("labels", "words")):
        jobs |= {f"{path.name}, to apply": partial(stream, path), f"{path.name}, to fit": partial(load, path)}
    now, times = getattr(time, clock), {}
    for name, job in jobs.items():
        runs: list[float] = []
        while len(runs) < 2 or (sum(runs) < 1.5 and len(runs) < 20):  # the first may pay for imports
            started = now()
            job()
            runs.append(now() - started)
        times[name] = min(runs)
    return times


def main(other: str, *flags: str) -> None:
    clock = "process_time" if "--cpu" in flags else "perf_counter"
    runs: dict[Path, list[dict[str, float]]] = {SOURCE: [], Path(other).resolve(): []}
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        for source in [*runs] * TURNS:
            command = [sys.executable, "-m", "benchmarks.reading", "--time", folder, clock]
            output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)})
            runs[source].append(json.loads(output))
    ours, theirs = (pd.DataFrame(each).min() for each in runs.values())
    lines = [
        (job, f"{ours[job]:.3f}", f"{theirs[job]:.3f}", f"{ours[job] / theirs[job]:.2f}")
        for job in ours.index
    ]
    print(markdown(("Job", "This (s)", "Other (s)", "Ratio"), lines))


if __name__ == "__main__":
    if sys.argv[1] == "--time":
        warnings.simplefilter("ignore")
        print(json.dumps(time_reading(Path(sys.argv[2]), sys.argv[3])))
    else:
        main(*sys.argv[1:])
