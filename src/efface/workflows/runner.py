"""Where the jobs over a folder's files run: here, or on Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from efface._utils.paths import StrPath, locate
from efface.errors import InputError

Runner = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like `map`, and in order


@contextmanager
def runner_for(ray_address: str | None, data: StrPath, device: str | None = None) -> Iterator[Runner]:
    """Yield `map`, or its like on Ray. `device` is the torch device that each job needs."""
    if ray_address is None:
        yield map
        return
    if not locate(data).is_dir():
        raise InputError(f"--ray distributes the files of a folder, and {data} is not a folder.")
    from efface.integrations.ray import connected

    with connected(ray_address, device) as run:
        yield run
