"""Workers and thread limits."""

import threading

import numpy as np  # noqa: F401  # loads the BLAS whose limits are read
import threadpoolctl

from efface._utils import threads


def n_workers(expected):
    """Each job waits for the others, so fewer workers than expected time out."""
    barrier = threading.Barrier(expected, timeout=20)

    def work(_):
        barrier.wait()
        return threading.get_ident()

    return len(set(threads.parallel_map(work, range(2 * expected))))


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


def test_a_reproducible_block_has_one_blas_thread_and_all_the_workers():
    with threadpoolctl.threadpool_limits(3):
        before = blas_threads()
        with threads.reproducible(), threads.reproducible():
            assert blas_threads() <= {1}
            assert n_workers(3) == 3
        assert blas_threads() == before


def test_a_worker_does_its_own_nested_jobs():
    def nested(_):
        return set(threads.parallel_map(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}

    assert all(threads.parallel_map(nested, range(3)))


def test_every_core_works_where_the_blas_is_unknown_as_on_macos(monkeypatch):
    monkeypatch.setattr(
        threads, "_pools", lambda: threadpoolctl.ThreadpoolController().select(user_api="none")
    )
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    assert n_workers(3) == 3
