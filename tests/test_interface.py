"""What was released keeps working."""

import functools
import inspect
import json
import re
import subprocess
import sys
import warnings

import joblib
import numpy as np
import pytest
import typer
from sklearn.base import clone

import efface
from efface._utils.threads import parallel_map
from efface.cli import app
from efface.methods.registry import METHODS
from tests.data import ROOT, linear_accuracy, two_classes
from tools import api_reference

RELEASED = json.loads((ROOT / "tests/saved/interface-0.1.json").read_text())


def resolve(name):
    return functools.reduce(getattr, name.split("."), efface)


def test_released_names_take_their_released_arguments():
    for name, released in RELEASED["python"].items():
        member = resolve(name)
        if not released:
            continue
        signature = inspect.signature(member)
        named = [re.match(r"\w+", text)[0] for text in released if not text.startswith("*")]
        positional = [text.rstrip("=") for text in released if text[0] != "*" and "(keyword)" not in text]
        required = [re.match(r"\w+", text)[0] for text in released if text[0] != "*" and "=" not in text]
        assert list(signature.parameters)[: len(positional)] == positional, name
        for call in (named, required):
            signature.bind(**dict.fromkeys(call))


def test_released_commands_take_their_released_flags():
    for name, flags in RELEASED["commands"].items():
        command = typer.main.get_command(app)
        for word in name.split():
            command = command.commands[word]
        assert set(flags) <= {flag for parameter in command.params for flag in parameter.opts}, name


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_that_a_release_stored_with_joblib_still_work():
    stored = joblib.load(ROOT / "tests/saved/estimators-0.1.joblib")  # written by release 0.1.0
    X, z, _ = two_classes(100, 4)
    for name, estimator in stored["estimators"].items():
        np.testing.assert_allclose(estimator.transform(stored["rows"]), stored["erased"][name], atol=1e-5)
        assert clone(estimator).get_params() == estimator.get_params()
        assert estimator.eraser_.to_bytes()
    assert (
        stored["estimators"]["leace"].partial_fit(X, sensitive_features=z).eraser_.info["rows"]["used"] == 300
    )


def test_every_public_argument_is_documented():
    undocumented = [
        f"{name}({parameter.name})"
        for name, member in api_reference.public_objects()
        for parameter in api_reference.parameters(member)
        if not re.search(rf"^(\w+, )*\**{parameter.name}(, \w+)*( :|$)", inspect.getdoc(member), re.MULTILINE)
    ]
    assert undocumented == []


def test_the_api_reference_is_up_to_date():
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.render(), "Run `make docs`."


def test_version_imports_nothing_heavy():
    script = "import sys, efface.cli; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"numpy", "scipy", "sklearn", "pyarrow", "matplotlib", "torch"}


def test_the_manuals_new_method_runs_from_the_command_line(run, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1]
    names = {"__name__": "manual"}
    exec(inspect.cleandoc("\n" + code), names)
    monkeypatch.setitem(METHODS, "mean", names["MeanDifference"])
    X, z, _ = two_classes()
    np.savez("d.npz", X=X, z=z)
    run("fit d.npz --attribute z --method mean -o e")
    assert linear_accuracy(efface.load("e")(X), z) < 0.6


def test_set_gives_the_same_eraser_as_the_flags(run):
    X, z, y = two_classes()
    np.savez("d.npz", X=X, z=(z == "a") + 2 * (X[:, 2] > 0) + y, y=y)
    fit = "fit d.npz --attribute z --task y --method leace"
    run(f"{fit} --conditional --attribute-type continuous -o flags")
    run(f"{fit} --set conditional=True --set attribute_type=continuous -o set")
    run(f"{fit} -o neither")
    flags, by_set, neither = (efface.load(name)(X) for name in ("flags", "set", "neither"))
    np.testing.assert_array_equal(by_set, flags)
    assert not np.allclose(by_set, neither)


def test_worker_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    list(parallel_map(lambda _: warnings.simplefilter("ignore", UserWarning), range(8)))
    assert warnings.filters == before
