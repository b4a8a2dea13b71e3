"""Running independent jobs side by side, one core each."""

import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_WORKERS = 16
WORKER = "efface-worker"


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


class _Shared:
    """A global setting that overlapping threads need. The first to enter sets it, and the last to leave restores it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._lock, self._users, self._saved = setting, threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[Any]:
        with self._lock:
            if not self._users:
                self._value = self._saved.enter_context(self._setting())
            self._users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._saved.close()


@contextmanager
def _cores_taken_from_blas() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number that it had. threadpoolctl cannot see macOS's BLAS."""
    blas = _pools().select(user_api="blas")
    allowed = [pool["num_threads"] for pool in blas.info() or _pools().info()]
    with blas.limit(limits=1):
        yield min(max(allowed, default=os.cpu_count() or 1), MAX_WORKERS)


def _limit_openmp() -> AbstractContextManager[Any]:
    """Unlike BLAS's limit, this one holds only for the thread that sets it."""
    return _pools().select(user_api="openmp").limit(limits=1)


_cores, _warning_filters = _Shared(_cores_taken_from_blas), _Shared(warnings.catch_warnings)


@contextmanager
def reproducible() -> Iterator[None]:
    """Run BLAS and OpenMP on one thread, since their sums depend on the count. `parallel_map` keeps its workers."""
    with _cores.held(), _limit_openmp():
        yield


@contextmanager
def ignoring_warnings(category: type[Warning]) -> Iterator[None]:
    with _warning_filters.held():
        warnings.simplefilter("ignore", category)
        yield


def parallel_map(
    work: Callable[[Job], Result], jobs: Iterable[Job], eager: bool = False
) -> Generator[Result, None, None]:
    """Like `map`, in order. Few jobs are in flight unless `eager`, which suits uneven jobs with small results.

    NumPy spreads only its matrix products over the cores. A job on each core spreads the rest too.
    """
    is_nested = threading.current_thread().name.startswith(WORKER)
    if is_nested or (isinstance(jobs, list) and len(jobs) == 1):  # a lone job keeps all the cores
        yield from map(work, jobs)
        return
    waiting: deque[Future[Result]] = deque()
    # Libraries change the warning filters inside workers too, so they are restored afterwards.
    with _cores.held() as workers, _warning_filters.held():
        executor = ThreadPoolExecutor(workers, WORKER, initializer=_limit_openmp)
        try:
            for job in jobs:
                waiting.append(executor.submit(work, job))
                if not eager and len(waiting) > 2 * workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)
