"""Running independent jobs side by side, one core each."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_WORKERS = 16


def one_core() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of spinning threads, which slow each other down when mixed."""
    return ThreadpoolController().limit(limits=1)


def side_by_side(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Generator[Result, None, None]:
    """Like `map`, in order and with few jobs in flight.

    NumPy spreads only its matrix products over the cores. A job on each core spreads the rest too.
    """
    pools = ThreadpoolController()
    allowed = [pool["num_threads"] for pool in pools.select(user_api="blas").info()]
    workers = min(max(allowed, default=1), MAX_WORKERS)
    waiting: deque[Future[Result]] = deque()
    # OpenMP's limit holds for one thread only, so each worker sets it again.
    executor = ThreadPoolExecutor(workers, initializer=lambda: pools.limit(limits=1, user_api="openmp"))
    with pools.limit(limits=1):
        try:
            for job in jobs:
                waiting.append(executor.submit(work, job))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
