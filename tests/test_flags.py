"""A flag that takes one value is never dropped in silence."""

import pytest
import typer.main

from efface.cli import app


def single_flags(command, path=()):
    for name, each in getattr(command, "commands", {}).items():
        yield from single_flags(each, (*path, name))
    for flag in command.params:
        if flag.param_type_name == "option" and not (flag.multiple or flag.is_flag):
            yield " ".join(path), flag


def test_every_command_refuses_a_repeated_flag(refuses):
    last_flags = dict(single_flags(typer.main.get_command(app)))
    assert {"fit", "apply", "words debias"} <= set(last_flags)
    for command, flag in last_flags.items():
        values = " 1" * flag.nargs
        assert refuses(f"{command} {flag.opts[0]}{values} {flag.opts[-1]}{values}", "more than once")


@pytest.mark.parametrize(
    "flags",
    [
        "--task a --task=b",
        "--output f",
        "--set rounds=1 --set rounds=2",
        "--max-leakage 5 --set max-leakage=3",
    ],
)
def test_a_value_is_repeated_under_any_spelling(refuses, flags):
    assert refuses(f"fit d.npz --attribute z --attribute y -o e {flags}", "more than once")
