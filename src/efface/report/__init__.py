"""Results as an HTML page, as JSON and in the terminal."""

import json

from efface._utils.atomic import check_destination, write_bytes
from efface._utils.paths import Location, StrPath, locate
from efface.auditing.reportable import Result
from efface.errors import InputError


def check_report_path(path: StrPath) -> Location:
    if locate(path).suffix.lower() not in (".html", ".htm", ".json"):
        raise InputError(f"Cannot tell which kind of report {path} should be. End it with .html or .json.")
    return check_destination(path)


def save(result: Result, path: StrPath) -> None:
    if check_report_path(path).suffix.lower() == ".json":
        text = json.dumps(result.to_dict(), indent=1, allow_nan=False) + "\n"
    else:
        from efface.report.page import render  # Matplotlib is slow to import

        text = render(result)
    write_bytes(path, text.encode("utf-8", "backslashreplace"))
