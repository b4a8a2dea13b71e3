"""The README's code and the examples, run as a new user would run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import efface
from tests.data import ROOT, assert_agrees, gendered_vocabulary, noise, two_classes

BIN = Path(sys.executable).parent
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
(_, MAKE), (_, PIP), *USAGE = BLOCKS


def shell(script, folder, tools=BIN, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "VENV"))}
    environment = inherited | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"} | variables
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_project(folder):
    made = shutil.ignore_patterns(".*", "__pycache__", "efface-demo", "results", "build", "dist")
    return shutil.copytree(ROOT, folder / "project", ignore=made)


def test_make_commands(tmp_path):
    """With this environment for their own, and one file of tests, or they would run for ever."""
    project = copy_project(tmp_path)
    (project / ".venv").mkdir()
    (project / ".venv/bin").symlink_to(BIN)
    for stamp in (".base", ".dev"):
        (project / ".venv" / stamp).touch()
    out = shell(
        MAKE, project, PYTEST_ADDOPTS="tests/test_labels.py", MYPY_CACHE_DIR=str(ROOT / ".mypy_cache")
    )
    before, after = map(float, re.search(r"RBF kernel +([\d.]+) +([\d.]+)", out).groups())
    assert before > 99 and after < 70
    assert "passed" in out
    assert efface.load(project / "efface-demo/gender.safetensors").width == 300


def test_light_install_from_a_wheel_and_from_git(tmp_path, erasers):
    project = copy_project(tmp_path)
    pinned = {
        "PIP_CONSTRAINT": str(ROOT / "constraints.txt"),
        "PIP_NO_COMPILE": "0",
    }  # "0" turns compiling off
    assert "Wrote efface-demo/audit.html" in shell(PIP, project, **pinned)
    tools = project / ".venv/bin"
    erasers["kernel"].save(tmp_path / "e")
    np.save(tmp_path / "x.npy", noise())
    out = shell(
        f"""
        git -C project init -q
        git -C project add src pyproject.toml README.md LICENSE
        git -C project -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm test
        pip install -q --no-deps --force-reinstall git+{project.as_uri()}
        rm -r project/src
        python -c 'from efface.workflows.demo import glove_excerpt; print(glove_excerpt()[0].shape)'
        python -c 'import torch' 2>&1 || true
        efface apply e x.npy -o out.npy
        efface export e -o e.onnx 2>&1 || true
        """,
        tmp_path,
        tools,
        **pinned,
    )
    assert "(15000, 300)" in out
    assert "No module named 'torch'" in out
    assert 'pip install ".[onnx]"' in out
    assert_agrees(np.load(tmp_path / "out.npy"), erasers["kernel"](noise()))


@pytest.mark.parametrize(("language", "code"), USAGE, ids=range(len(USAGE)))
def test_usage(here, language, code):
    X, z, y = two_classes(300)
    split = np.where(np.arange(300) < 200, "train", "test")
    pd.DataFrame({"embedding": list(X), "gender": z, "job": y, "split": split}).to_parquet("people.parquet")
    gendered_vocabulary().save("glove.txt", "glove")
    if language == "python":
        names = {"X": X[:200], "gender": z[:200], "job": y[:200], "X_new": X[200:], "gender_new": z[200:]}
        exec(code, names)
        assert names["report"].after.leakage < names["report"].before.leakage
    else:
        shell(code, here)
    written = re.findall(r'(?:-o |save\(")([\w.]+)', code)
    assert written and all((here / name).stat().st_size for name in written)


def test_examples_go_from_text_to_a_served_eraser(here):
    jobs = {"nurse": "cares for patients on the ward", "surgeon": "performs heart operations"}
    rows = [
        (f"{pronoun} {work}, and has for {years} years.", job, pronoun, "test" if years % 3 else "train")
        for pronoun in ("She", "He")
        for job, work in jobs.items()
        for years in range(2, 32)
    ]
    pd.DataFrame(rows, columns=["text", "profession", "gender", "split"]).to_csv("bios.csv", index=False)
    assert "Before erasure the strongest scored 100.0%" in " ".join(
        shell(f"sh '{ROOT}/examples/text_to_report.sh' bios.csv", here).split()
    )
    np.save("x.npy", X := np.stack(pd.read_parquet("bios.parquet").embedding))
    shell(
        f"efface export gender.safetensors -o e.onnx; python '{ROOT}/examples/serve_onnx.py' e.onnx x.npy out.npy",
        here,
    )
    assert_agrees(np.load("out.npy"), efface.load("gender.safetensors")(X))
