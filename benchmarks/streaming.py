"""Time and peak memory of `efface apply` on 384-wide files of two sizes: python -m benchmarks.streaming

It needs 7 GB of free disk.
"""

import contextlib
import tempfile
from pathlib import Path

import pyarrow as pa

import efface
from benchmarks.tools import in_new_process, markdown, megabytes, seconds, synthetic
from efface.cli import main as command
from efface.io.formats import write_vectors
from efface.io.source import Batch, Layout

WIDTH, BLOCK, SIZES, ROUNDS = 384, 50_000, (200_000, 2_000_000), 10


def apply(*paths: Path) -> tuple[float, float]:
    eraser, data, output = map(str, paths)

    def work() -> None:
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
            command(["apply", eraser, data, "-o", output])

    return seconds(work), megabytes()


def main() -> None:
    X, z, _ = synthetic(BLOCK, WIDTH)
    batch, lines = Batch(X, pa.table({"z": z}), Layout(("embedding",), WIDTH)), []
    with tempfile.TemporaryDirectory() as name:
        stored = Path(name) / "eraser"
        efface.IGBP(rounds=ROUNDS, stop_margin=None).fit(X, sensitive_features=z).eraser_.save(stored)
        for suffix in (".npy", ".parquet"):
            data, output, times = Path(name) / f"in{suffix}", Path(name) / f"out{suffix}", []
            for size in SIZES:
                write_vectors(data, [batch] * (size // BLOCK))
                time, peak = in_new_process(apply, stored, data, output)
                times.append(time)
                lines.append((suffix, f"{size:,}", f"{time:.1f}", f"{time / times[0]:.1f}", f"{peak:.0f}"))
                data.unlink()
                output.unlink()
    print(markdown(("Format", "Rows", "Seconds", "Times the smaller", "Peak MB"), lines))


if __name__ == "__main__":
    main()
