"""The code in docs/hide.md, search.md and certificate.md, and the FAISS example, run as they are written."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import efface
from tests.data import ROOT, assert_agrees, code_blocks, two_classes
from tests.test_search import two_sources

pytestmark = pytest.mark.light_audit


def blocks(page):
    return dict(code_blocks(f"docs/{page}"))


def run_commands(run, script):
    """The audit is kept small, and written as JSON."""
    fit, audit = (line.removeprefix("efface ") for line in script.splitlines())
    run(fit)
    run(audit.replace(".html", ".json").replace(" --quick", "") + " --quick --max-rows 200")
    return json.loads(Path("audit.json").read_text())


def test_hide_tutorial_with_commands(run):
    X, gender, job = two_classes(1500)
    split = np.where(np.arange(1500) < 1000, "train", "test")
    table = pd.DataFrame({"embedding": list(X), "gender": gender, "job": job, "split": split})
    table.to_parquet("people.parquet")
    scripts = [code.replace("\\\n", "") for language, code in code_blocks("docs/hide.md") if language == "sh"]
    _, audit, _, _ = (run(line.removeprefix("efface ")) for line in "".join(scripts).splitlines())
    assert "Passed --max-leakage 10" in audit.err
    erased = pd.read_parquet("erased.parquet")
    assert erased.drop(columns="embedding").equals(table.drop(columns="embedding"))
    assert_agrees(np.stack(erased.embedding), efface.load("gender.safetensors")(X))


def test_hide_tutorial_in_python(here):
    X, gender, job = two_classes(1500)
    names = {"X": X[:1000], "gender": gender[:1000], "job": job[:1000]}
    names |= {"X_test": X[1000:], "gender_test": gender[1000:]}
    exec(blocks("hide.md")["python"], names)
    assert names["report"].before.leakage > 90 and names["report"].after.leakage <= 60


def test_search_tutorial(run):
    code, data = blocks("search.md"), two_sources(200, 12)
    source, story = data.attribute.values, np.arange(400) // 2
    names = {"X": data.X[:280], "source": source[:280], "story": story[:280]}
    names |= {"X_new": data.X[280:], "source_new": source[280:], "story_new": story[280:]}
    exec(code["python"], names)
    report = names["report"]
    assert report.after.search.map > report.search_control.map + 20

    split = np.where(story < 140, "train", "test")
    table = pd.DataFrame({"embedding": list(data.X), "source": source, "story": story, "split": split})
    table.to_parquet("corpus.parquet")
    found = run_commands(run, code["sh"])
    assert found["before"]["search"]["map"] == pytest.approx(report.before.search.map)
    assert found["after"]["search"]["map"] == pytest.approx(report.after.search.map, abs=3)


def test_certificate_tutorial(run):
    code, (X, gender, job) = blocks("certificate.md"), two_classes(4000, 6)
    names = {"X": X[:2400], "gender": gender[:2400], "job": job[:2400]}
    names |= {"X_new": X[2400:], "gender_new": gender[2400:]}
    exec(code["python"].replace("quick=True", "quick=True, max_rows=200"), names)
    after = names["report"].after
    assert max(score.interval[0] for score in after.scores) <= after.bound <= 57

    split = np.where(np.arange(4000) < 2400, "train", "test")
    pd.DataFrame({"embedding": list(X), "gender": gender, "job": job, "split": split}).to_parquet(
        "people.parquet"
    )
    found = run_commands(run, code["sh"])
    assert found["after"]["bound"] <= 57 and found["after"]["certificate"]["rows"] == 1600


@pytest.mark.slow
def test_faiss_example():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/search_with_faiss.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    before, after = map(int, re.findall(r"erasure, (\d+)%", done.stdout))
    assert after > before + 30
