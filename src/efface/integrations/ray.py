"""Running per-file jobs on Ray Data."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from efface.errors import InputError, require

LOOPBACK = "127.0.0.1"
# Ray reads these when it is imported. The second keeps it on loopback, on Linux too.
LOCAL_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@dataclass(frozen=True)
class _Outcome:
    """Keeps Ray Data from taking a result apart into columns."""

    value: Any


@contextmanager
def connected(address: str) -> Iterator[Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]]:
    """Yield a `map` that runs on Ray. "local" starts a private instance, unless this process has one."""
    if address == "local":
        os.environ.update(LOCAL_ENVIRONMENT)
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield _map
        return
    local = {"_node_ip_address": LOOPBACK, "include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise InputError(
            f"Cannot reach Ray at {address} ({error}). Check the address, or use --ray local."
        ) from error
    try:
        yield _map
    finally:
        ray.shutdown()


def _map(work: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """One task for each job. Ray runs a task again if its worker dies, so jobs must be safe to repeat."""
    if not jobs:
        return
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    context = data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    shared, stored = ray.put(work), [ray.put(job) for job in jobs]

    def run(row: dict[str, Any]) -> dict[str, Any]:
        import ray

        try:
            result = ray.get(shared)(ray.get(stored[row["id"]]))
        except (InputError, OSError) as error:
            result = error  # raised again below, without Ray's traceback around it
        return {"outcome": _Outcome(result)}

    tasks = data.range(len(jobs), override_num_blocks=len(jobs)).map(run)
    for row in tasks.iter_rows():
        result = row["outcome"].value
        if isinstance(result, Exception):
            raise result
        yield result
