"""Write docs/api.md from the docstrings: python -m tools.api_reference"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import efface
from efface.evaluation.result import Audit
from efface.measures.result import Result

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
HEADER = """# API reference

`make docs` writes this page from the docstrings. [Interface](interface.md) is the short version, with the commands.
"""
INTEGRATIONS = {
    "onnx": ("to_onnx", "export_onnx"),
    "torch": ("EraserModule", "erase_inside"),
    "sentence_transformers": ("append_eraser",),
}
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
            if ours and not method_name.startswith("_") and function.__doc__ and function not in shown:
                shown.add(function)
                yield f"{name}.{method_name}", method


def parameters(member: Any) -> list[inspect.Parameter]:
    if inspect.isclass(member) and issubclass(member, BaseException | Result):  # never constructed by users
        return []
    return [each for each in inspect.signature(member).parameters.values() if each.name != "self"]


def _signature(member: Any) -> str:
    plain = [each.replace(annotation=each.empty) for each in parameters(member)]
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


def render() -> str:
    parts = [HEADER]
    for name, member in public_objects():
        is_method = not inspect.isclass(member) and "." in member.__qualname__
        call = f"```text\n{name.rpartition('.')[2]}{_signature(member)}\n```"
        parts.append(
            f"{'###' if is_method else '##'} {name}\n\n{call}\n\n{_markdown(inspect.getdoc(member) or '')}\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
