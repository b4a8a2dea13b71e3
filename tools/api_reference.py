"""Write docs/api.md from the docstrings: python -m tools.api_reference"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import efface
from efface.auditing.reportable import Result
from efface.auditing.result import Audit
from efface.methods.base import Estimator

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
HEADER = """# API reference

`make docs` writes this page from the docstrings. [Interface](interface.md) is the short version, with the commands.
"""
INTEGRATIONS = {
    "onnx": ("to_onnx", "export_onnx"),
    "torch": ("EraserModule", "erase_inside"),
    "sentence_transformers": ("append_eraser",),
}
# Methods that efface's own layers call, and users do not need.
UNLISTED = {
    "check_width", "checked_settings", "cover", "get_feature_names_out", "require_summary", "specific_mask",
    "spellings", "unit",
}  # fmt: skip
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?\n((?:    .*\n?)+)", re.MULTILINE)


def public_objects() -> Iterator[tuple[str, Any]]:
    """Each public class and function with its full name. A class is followed by its own methods."""
    found = {f"efface.{name}": getattr(efface, name) for name in sorted(efface.__all__)}
    found["Audit"] = Audit
    found |= {f"efface.words.{name}": getattr(efface.words, name) for name in efface.words.__all__}
    for module, names in INTEGRATIONS.items():
        source = getattr(efface.integrations, module)
        found |= {f"efface.integrations.{module}.{name}": getattr(source, name) for name in names}
    shown = set()
    for name, member in found.items():
        if not callable(member):
            continue
        yield name, member
        for method_name, method in (
            inspect.getmembers(member, inspect.isroutine) if inspect.isclass(member) else ()
        ):
            function = inspect.unwrap(getattr(method, "__func__", method))
            ours = str(getattr(function, "__module__", "")).startswith("efface")
            listed = not method_name.startswith("_") and method_name not in UNLISTED
            if ours and listed and function.__doc__ and function not in shown:
                shown.add(function)
                yield f"{name}.{method_name}", method


def parameters(member: Any) -> list[inspect.Parameter]:
    if inspect.isclass(member) and issubclass(member, BaseException | Result):  # never constructed by users
        return []
    return [each for each in inspect.signature(member).parameters.values() if each.name != "self"]


def _signature(member: Any) -> str:
    plain = [each.replace(annotation=each.empty) for each in parameters(member)]
    with np.printoptions(legacy="1.25"):  # 5.0, not np.float64(5.0)
        return str(inspect.Signature(plain))


def _entry(match: re.Match[str]) -> str:
    kind = f" ({match[2]})" if match[2] else ""
    return f"- `{match[1]}`{kind}: {' '.join(match[3].split())}\n"


def _markdown(docstring: str) -> str:
    """numpydoc's sections become lists."""
    text, *sections = SECTION.split(docstring + "\n")
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        text += ("" if title == "Parameters" else f"{title}:\n\n") + ENTRY.sub(_entry, body)
    return text.strip()


def _without_repeats(text: str, seen: set[str]) -> str:
    """A setting that an earlier estimator describes word for word is only named."""
    lines = text.splitlines()
    repeats = [line for line in lines if line in seen]
    seen.update(line for line in lines if line.startswith("- `"))
    if len(repeats) < 2:
        return text
    names = ", ".join(f"`{line.split('`')[1]}`" for line in repeats)
    last = lines.index(repeats[-1])
    lines[last] = f"- {names}: as above."
    return "\n".join(line for line in lines if line not in repeats)


def render() -> str:
    parts, seen = [HEADER], set[str]()
    for name, member in public_objects():
        is_method = not inspect.isclass(member) and "." in member.__qualname__
        call = f"```text\n{name.rpartition('.')[2]}{_signature(member)}\n```"
        text = _markdown(inspect.getdoc(member) or "")
        if inspect.isclass(member) and issubclass(member, Estimator):
            text = _without_repeats(text, seen)
        parts.append(f"{'###' if is_method else '##'} {name}\n\n{call}\n\n{text}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
