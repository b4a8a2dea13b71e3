"""The README's commands and the examples, run as a new user would run them, and the manual's links."""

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
from tests.data import ROOT, assert_agrees, code_blocks, noise

BIN = Path(sys.executable).parent
MAKE = dict(code_blocks("README.md"))["sh"]
PIP = "python3 -m venv .venv && . .venv/bin/activate && pip install . && efface demo"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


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


def test_make_commands_install_and_then_run(tmp_path):
    """A dry run: the next test runs the demo, and `make test` is what runs this file."""
    demo, test = (
        shell(f"MAKEFLAGS=n {line}", copy_project(tmp_path / line[:9])) for line in MAKE.splitlines()
    )
    assert demo.index("-m venv") < demo.index("pip install") < demo.index("efface demo")
    assert test.index('".[dev]"') < test.index("ruff check") < test.index("pytest")


def test_light_install_from_a_wheel_and_from_git(tmp_path, erasers):
    project = copy_project(tmp_path)
    pinned = {
        "PIP_CONSTRAINT": str(ROOT / "constraints.txt"),
        "PIP_NO_COMPILE": "0",
    }  # "0" turns compiling off
    done = " ".join(shell(PIP, project, **pinned).split())
    assert "Gate passed" in done and "Gate passed" in (project / "efface-demo/audit.html").read_text()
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
        python -c 'from efface.workflows.demo import voices; print(voices()[0].shape)'
        python -c 'import torch' 2>&1 || true
        efface apply e x.npy -o out.npy
        efface export e -o e.onnx 2>&1 || true
        """,
        tmp_path,
        tools,
        **pinned,
    )
    assert "(2400, 384)" in out
    assert "No module named 'torch'" in out
    assert 'pip install ".[onnx]"' in out
    assert_agrees(np.load(tmp_path / "out.npy"), erasers["kernel"](noise()))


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
        shell(f"sh '{ROOT}/examples/text_to_report.sh' bios.csv --method leace", here).split()
    )
    np.save("x.npy", X := np.stack(pd.read_parquet("bios.parquet").embedding))
    shell(
        f"efface export gender.safetensors -o e.onnx; python '{ROOT}/examples/serve_onnx.py' e.onnx x.npy out.npy",
        here,
    )
    assert_agrees(np.load("out.npy"), efface.load("gender.safetensors")(X))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if page.name != "README.md" and page.name not in readme] == []
