"""The bound on every adversary: on the benchmark sets, and at scale against a known answer.

    python -m benchmarks.certificate sets JUDGE.py --seeds 3
    python -m benchmarks.certificate scale --rows 1000000 --codes 1024

The judge is the script that comes with the benchmark sets. It supplies the rows, `retained` and `task`.
"""

import argparse
import contextlib
import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import efface
from benchmarks.tools import in_new_process, markdown, megabytes
from efface import cli
from efface._data.dataset import read_rows
from efface._data.reader import array_reader
from efface.eraser.steps import Quantize
from efface.measures.certificate import certify
from efface.methods.codebook import Codebook

RUNS = (("glove", 7), ("glove", 5), ("dialect", 8), ("dialect", 7))  # the set, and max_leakage
PART_ROWS = 20_000


def judged_row(judge: dict[str, Any], name: str, max_leakage: float, seed: int) -> list[object]:
    data = judge["load"](name)
    fit, conditional = data.fit, data.y is not None
    y_fit, y_test = (data.y[fit], data.y[~fit]) if conditional else (None, None)
    model = Codebook(max_leakage=max_leakage, conditional=conditional, random_state=seed)
    eraser = model.fit(data.X[fit], y_fit, sensitive_features=data.z[fit]).eraser_
    erased = eraser(data.X)
    test = read_rows(data.X[~fit], data.z[~fit], y_test, conditional=conditional)
    found = certify(test, array_reader(test.X), array_reader(erased[~fit]), eraser.fitted_sketch)
    kept = judge["utility"](data, erased) if conditional else {"retained": judge["retained"](data, erased)}
    task = f"{kept['task']:.1f}" if conditional else ""
    return [
        name,
        max_leakage,
        seed,
        eraser.info["codes"],
        f"{found.bound:.2f}",
        f"{kept['retained']:.1f}",
        task,
    ]


def write_synthetic(folder: Path, n_rows: int, n_codes: int, dimension: int, tilt: float) -> float:
    """Write rows around known centres, and their quantiser. Return the best adversary's exact score."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((n_codes, dimension), np.float32)
    lean = tilt * np.resize([1, -1], n_codes)
    distributions = np.stack([1 + lean, 1 - lean]) / n_codes
    nearest_centre = Quantize((centres.T, -0.5 * np.square(centres).sum(1)), centres)
    efface.Eraser([nearest_centre], dimension).save(folder / "eraser")
    (folder / "rows").mkdir()
    for start in range(0, n_rows, PART_ROWS):
        z = rng.integers(2, size=min(PART_ROWS, n_rows - start))
        codes = np.choose(z, [rng.choice(n_codes, len(z), p=each) for each in distributions])
        X = centres[codes] + 0.01 * rng.standard_normal((len(z), dimension), np.float32)
        table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), dimension), "z": z})
        pq.write_table(table, folder / "rows" / f"{start:09}.parquet", compression=None, use_dictionary=False)
    return 100 * float(distributions.max(0).sum() / 2)


def audit_synthetic(folder: Path) -> tuple[float | None, float, float]:
    """The bound, the strongest adversary's score, and the peak memory of the whole process."""
    rows, eraser, report = (str(folder / name) for name in ("rows", "eraser", "audit.json"))
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
        cli.main(["audit", rows, "--attribute", "z", "--eraser", eraser, "--quick", "-o", report])
    after = json.loads(Path(report).read_text())["after"]
    return after["bound"], after["leakage"], megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    sets = commands.add_parser("sets")
    sets.add_argument("judge")
    sets.add_argument("--seeds", type=int, default=1)
    scale = commands.add_parser("scale")
    scale.add_argument("--rows", type=int, default=1_000_000)
    scale.add_argument("--codes", type=int, default=1_024)
    scale.add_argument("--dimension", type=int, default=256)
    scale.add_argument("--tilt", type=float, default=0.0, help="how far each cell leans to one class, 0 to 1")
    options = parser.parse_args()
    if options.command == "sets":
        judge = runpy.run_path(options.judge)
        rows = [judged_row(judge, *run, seed) for run in RUNS for seed in range(options.seeds)]
        print(markdown(["Set", "max_leakage", "Seed", "Codes", "Bound", "Retained", "Task"], rows))
        return
    with tempfile.TemporaryDirectory() as folder:
        truth = write_synthetic(Path(folder), options.rows, options.codes, options.dimension, options.tilt)
        bound, found, memory = in_new_process(audit_synthetic, Path(folder))
    print(f"True {truth:.2f}, found {found:.2f}, bound {bound:.2f}, peak memory {memory:.0f} MB")


if __name__ == "__main__":
    main()
