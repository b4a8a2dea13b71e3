"""Running independent jobs side by side, one core each."""

import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_WORKERS = 16
_claiming = threading.Lock()


def _pools() -> Any:
    return _find_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _find_pools(n_modules: int) -> Any:
    """The search takes milliseconds, so it is repeated only when an import may have loaded a library."""
    from threadpoolctl import ThreadpoolController  # not before it is needed, so that serving stays light

    return ThreadpoolController()


def single_threaded() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of spinning threads, which slow each other down when mixed."""
    return _pools().limit(limits=1)


class _SharedFilters:
    """Warning filters are global, so `catch_warnings` in overlapping threads restores the wrong ones.

    Here the first thread to enter saves them, and the last to leave restores them.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._saved = threading.Lock(), 0, ExitStack()

    @contextmanager
    def restored(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._saved.enter_context(warnings.catch_warnings())
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._saved.close()


_filters = _SharedFilters()


@contextmanager
def ignoring_warnings(category: type[Warning]) -> Iterator[None]:
    with _filters.restored():
        warnings.simplefilter("ignore", category)
        yield


def parallel_map(
    work: Callable[[Job], Result], jobs: Iterable[Job], eager: bool = False
) -> Generator[Result, None, None]:
    """Like `map`, in order. Few jobs are in flight unless `eager`, which suits uneven jobs with small results.

    NumPy spreads only its matrix products over the cores. A job on each core spreads the rest too.
    """
    if isinstance(jobs, list) and len(jobs) == 1:  # a lone job keeps all the cores
        yield work(jobs[0])
        return
    pools = _pools()
    with _claiming:  # of two callers at once, one takes the cores and gives them back
        allowed = [pool["num_threads"] for pool in pools.select(user_api="blas").info()]
        workers = min(max(allowed, default=1), MAX_WORKERS)
        claim = pools.limit(limits=1) if workers > 1 else nullcontext()
    waiting: deque[Future[Result]] = deque()
    # OpenMP's limit holds for one thread only, so each worker sets it again.
    executor = ThreadPoolExecutor(workers, initializer=lambda: pools.limit(limits=1, user_api="openmp"))
    # Libraries change the warning filters inside workers too, so they are restored afterwards.
    with claim, _filters.restored():
        try:
            for job in jobs:
                waiting.append(executor.submit(work, job))
                if not eager and len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
