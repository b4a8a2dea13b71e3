"""Count the source files that a default `efface fit` enters: python -m tools.fit_path [--list]

The attribute is hard enough that the fit climbs Shield's whole ladder. Imports do not count as entering a file.
"""

import contextlib
import inspect
import io
import sys
import tempfile
import threading
from pathlib import Path
from types import FrameType

import numpy as np
import pandas as pd

import efface
from efface.cli import main

SOURCE = Path(efface.__file__).parent


def write_rows(path: Path) -> None:
    rng = np.random.default_rng(0)
    gender, X = rng.integers(2, size=4_000), rng.standard_normal((4_000, 16), np.float32)
    X[:, 0] += 3 * gender
    X[:, 2:8] *= 1 + gender[:, None]
    pd.DataFrame({"embedding": list(X), "gender": gender}).to_parquet(path)


def entered_by_fit(folder: Path) -> list[str]:
    files = set()

    def note(frame: FrameType, event: str, _: object) -> None:
        code = frame.f_code
        if event == "call" and code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<"):
            files.add(code.co_filename)

    write_rows(data := folder / "rows.parquet")
    threading.setprofile(note)
    sys.setprofile(note)
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(["fit", str(data), "--attribute", "gender", "-o", str(folder / "eraser.safetensors")])
    sys.setprofile(None)
    return sorted(str(path.relative_to(SOURCE)) for path in map(Path, files) if path.is_relative_to(SOURCE))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        entered = entered_by_fit(Path(scratch))
    lines = [len(path.read_text(encoding="utf-8").splitlines()) for path in SOURCE.rglob("*.py")]
    summary = f"A fit entered {len(entered)} of {len(lines)} files. The source has {sum(lines):,} lines."
    sys.stdout.write("\n".join([*(entered if "--list" in sys.argv else ()), summary, ""]))
