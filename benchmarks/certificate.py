"""The bound on every adversary: on real sets, and against a known answer.

python -m benchmarks.certificate sets
python -m benchmarks.certificate coverage --seeds 200
python -m benchmarks.certificate scale --rows 1000000 --codes 1024
"""

import argparse
import contextlib
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.stats import norm

import efface
from benchmarks.headline import audit, fit
from benchmarks.sets import SETS
from benchmarks.tools import in_new_process, markdown, megabytes
from efface import cli
from efface._data.dataset import read_rows
from efface._data.reader import array_reader
from efface.auditing.certificate import certify
from efface.eraser.steps import Quantize

RUNS = (("glove", 7), ("voices", 15))  # the set, and max_leakage
PART_ROWS = 20_000
RECORDS, COPIES, TRUE_SCORE = 100, 20, 58


def set_row(name: str, max_leakage: float) -> list[object]:
    data = SETS[name]()
    codebook = efface.Codebook(max_leakage=max_leakage, audit_rows=int(data.is_test.sum()), random_state=0)
    eraser = fit(data, codebook)
    report = audit(data, eraser)
    figures = (report.chance, report.after.leakage, report.after.bound, report.kept.retained)
    return [data.title, max_leakage, report.after.certificate.outputs, *(f"{each:.1f}" for each in figures)]


def bound_with_near_copies(seed: int) -> float:
    """Each record is embedded many times. The output is the sign of a coordinate that scores TRUE_SCORE."""
    rng, z = np.random.default_rng(seed), np.arange(RECORDS) % 2
    X = rng.standard_normal((RECORDS, 16))
    X[:, 0] += 4 * z
    X[:, 1] += norm.ppf(TRUE_SCORE / 100) * (2 * z - 1)
    X = X.repeat(COPIES, 0)
    X += 10 ** rng.uniform(-5, -1) * rng.standard_normal(X.shape)
    rows = read_rows(X, z.repeat(COPIES))
    erased = np.eye(2, 16, dtype=np.float32)[(X[:, 1] > 0).astype(int)]
    return certify(rows, array_reader(rows.X), array_reader(erased), None).bound or 100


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
    commands.add_parser("sets")
    commands.add_parser("coverage").add_argument("--seeds", type=int, default=200)
    scale = commands.add_parser("scale")
    scale.add_argument("--rows", type=int, default=1_000_000)
    scale.add_argument("--codes", type=int, default=1_024)
    scale.add_argument("--dimension", type=int, default=256)
    scale.add_argument("--tilt", type=float, default=0.0, help="how far each cell leans to one class, 0 to 1")
    options = parser.parse_args()
    warnings.simplefilter("ignore", efface.EffaceWarning)
    if options.command == "sets":
        columns = ("Attribute", "`max_leakage`", "Codes", "Chance", "Leakage", "Bound", "Variance kept")
        print(markdown(columns, [set_row(*run) for run in RUNS]))
        return
    if options.command == "coverage":
        below = sum(bound_with_near_copies(seed) < TRUE_SCORE for seed in range(options.seeds))
        print(f"The bound was under the true {TRUE_SCORE}% in {below} of {options.seeds} seeds.")
        return
    with tempfile.TemporaryDirectory() as folder:
        truth = write_synthetic(Path(folder), options.rows, options.codes, options.dimension, options.tilt)
        bound, found, memory = in_new_process(audit_synthetic, Path(folder))
    print(f"True {truth:.2f}, found {found:.2f}, bound {bound:.2f}, peak memory {memory:.0f} MB")


if __name__ == "__main__":
    main()
