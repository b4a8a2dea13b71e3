"""Running independent jobs side by side, one core each."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_WORKERS = 16
_claiming = threading.Lock()


def _pools() -> Any:
    from threadpoolctl import ThreadpoolController  # not before it is needed, so that serving stays light

    return ThreadpoolController()


def one_core() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of spinning threads, which slow each other down when mixed."""
    return _pools().limit(limits=1)


def side_by_side(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Generator[Result, None, None]:
    """Like `map`, in order and with few jobs in flight.

    NumPy spreads only its matrix products over the cores. A job on each core spreads the rest too.
    """
    pools = _pools()
    with _claiming:  # of two callers at once, one takes the cores and gives them back
        allowed = [pool["num_threads"] for pool in pools.select(user_api="blas").info()]
        workers = min(max(allowed, default=1), MAX_WORKERS)
        claim = pools.limit(limits=1) if workers > 1 else nullcontext()
    waiting: deque[Future[Result]] = deque()
    # OpenMP's limit holds for one thread only, so each worker sets it again.
    executor = ThreadPoolExecutor(workers, initializer=lambda: pools.limit(limits=1, user_api="openmp"))
    with claim:
        try:
            for job in jobs:
                waiting.append(executor.submit(work, job))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
