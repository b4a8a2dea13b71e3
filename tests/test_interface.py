"""The public names, their reference, and what the command imports."""

import inspect
import re
import subprocess
import sys
import warnings

import numpy as np

import efface
from efface._utils.threads import parallel_map
from efface.methods.registry import METHODS
from tests.data import ROOT, linear_accuracy, two_classes
from tools import api_reference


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
