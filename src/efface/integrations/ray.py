"""Running per-file jobs on Ray Data."""

import logging
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from efface._utils.paths import StrPath, locate
from efface.errors import EffaceWarning, InputError, require, warn

LOOPBACK = "127.0.0.1"
# Ray reads these when it is imported. The second keeps it on loopback, on Linux too.
LOCAL_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
MAX_ATTEMPTS = 4
Runner = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like `map`, and in order


@dataclass(frozen=True)
class _TaskResult:
    """A job's result or error, and its notes. Ray Data would take a plain result apart into columns."""

    value: Any
    notes: tuple[str, ...] = ()


class _Attempts:
    """Counts the starts of each job. Ray's own limit on retries would not say which job failed."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def start(self, job: int) -> int:
        self._counts[job] += 1
        return self._counts[job]


@contextmanager
def connected(address: str, folder: StrPath, device: str | None = None) -> Iterator[Runner]:
    """Yield a `map` over the files of a folder, which runs on the cluster at `address`.

    "local" starts one, unless this process has one. If the torch `device` is "cuda", each task asks for a GPU.
    """
    if not locate(folder).is_dir():
        raise InputError(f"--ray distributes the files of a folder, and {folder} is not a folder.")
    if address.startswith("ray://"):
        raise InputError(
            f"{address} is a Ray Client address, which does not work with Ray Data. Run efface on a node of the "
            "cluster with --ray auto, or send it there: ray job submit -- efface ... --ray auto"
        )
    needs_gpu = device is not None and device.startswith("cuda")
    if needs_gpu and device not in ("cuda", "cuda:0"):
        raise InputError(f"On Ray, each task is given a GPU of its own. Use --device cuda, not {device}.")
    if address == "local":
        os.environ.update(LOCAL_ENVIRONMENT)
    ray = require("ray", "ray")
    is_ours = not ray.is_initialized()
    if is_ours:
        local = {"_node_ip_address": LOOPBACK, "include_dashboard": False} if address == "local" else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"Cannot reach Ray at {address} ({error}). Check the address, or use --ray local."
            ) from error
    try:
        if needs_gpu and not ray.cluster_resources().get("GPU"):
            if address == "local":
                raise InputError(f"--device {device} needs a GPU, and Ray found none.")
            warn("The Ray cluster has no GPU now. The tasks will wait until it has one.")
        yield partial(_map, {"num_gpus": 1} if needs_gpu else {})
    finally:
        if is_ours:
            ray.shutdown()


def _attempt(work: Callable[[Any], Any], job: Any, attempt: int, limit: int) -> _TaskResult:
    """Errors are returned, to be raised on the driver without Ray's traceback around them."""
    name = job[0] if isinstance(job, tuple) else job
    if attempt > limit:
        return _TaskResult(
            InputError(
                f"The Ray worker died each of the {limit} times that it took {name}. It may have run out "
                "of memory. Try that file without --ray."
            )
        )
    try:
        with warnings.catch_warnings(record=True, action="always", category=EffaceWarning) as caught:
            result = work(job)
    except InputError as error:
        return _TaskResult(error)
    except OSError as error:
        return _TaskResult(OSError(f"{name}: {error}"))
    except MemoryError as error:
        return _TaskResult(MemoryError(f"{name}: {error}"))
    except Exception as error:
        raise RuntimeError(f"The task for {name} failed.") from error
    return _TaskResult(
        result, tuple({str(each.message) for each in caught if each.category is EffaceWarning})
    )


def _map(resources: dict[str, Any], work: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """One task for each job. Ray runs a task again if its worker dies, so jobs must be safe to repeat."""
    if not jobs:
        return
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    context = data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    shared, stored = ray.put(work), [ray.put(job) for job in jobs]
    # The count must outlive any worker's node, so it stays on the driver's.
    strategies = require("ray.util.scheduling_strategies", "ray")
    here = strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    attempts = ray.remote(_Attempts).options(num_cpus=0, scheduling_strategy=here).remote()

    def run(row: dict[str, Any]) -> dict[str, Any]:
        import ray

        attempt = ray.get(attempts.start.remote(int(row["id"])))
        return {"outcome": _attempt(ray.get(shared), ray.get(stored[row["id"]]), attempt, MAX_ATTEMPTS)}

    try:
        for row in data.range(len(jobs), override_num_blocks=len(jobs)).map(run, **resources).iter_rows():
            outcome = row["outcome"]
            for note in outcome.notes:
                warn(note)
            if isinstance(outcome.value, Exception):
                raise outcome.value
            yield outcome.value
    finally:
        if ray.is_initialized():
            ray.kill(attempts)
