"""One writer at a time for each output, on a disk or in an object store."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from efface._utils.paths import StorePath, StrPath, connect, list_files, locate
from efface.errors import InputError

RENEW_SECONDS = 10
EXPIRE_SECONDS = 60


@contextmanager
def locked(output: StrPath) -> Iterator[Callable[[], None]]:
    """Refuse if another job is writing `output`. Yields a function that raises if the lock was lost."""
    output = locate(output).resolve()
    place = output.parent / f".{output.name}.lock"
    if isinstance(place, Path) and not place.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {place.parent}. Create it first.")
    busy = f"Another efface job is writing {output}. Wait for it, or name another output."
    with _file_lock(place, busy) if isinstance(place, Path) else _lease(place, busy) as check:
        yield check


@contextmanager
def _file_lock(path: Path, busy: str) -> Iterator[Callable[[], None]]:
    """The operating system releases this lock when its process dies."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(busy) from None
    try:
        yield lambda: None
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            path.unlink()
        lock.release()


@contextmanager
def _lease(folder: StorePath, busy: str) -> Iterator[Callable[[], None]]:
    """Each job writes a file of its own, then lists the folder, so of two jobs at least one sees the other."""
    filesystem, _ = connect(folder)
    own, stop = folder / secrets.token_hex(8), threading.Event()

    def touch() -> None:
        filesystem.open_output_stream(connect(own)[1]).close()

    def check() -> None:
        leases = list_files(folder)
        if own.name not in leases:
            raise InputError(f"This job stalled, and lost its lock. {busy}")
        now = leases.pop(own.name).mtime_ns  # the store's clock, which all jobs share
        for name, lease in leases.items():
            if now - lease.mtime_ns < EXPIRE_SECONDS * 10**9:
                raise InputError(
                    f"{busy} The lock of a job that was killed expires in {EXPIRE_SECONDS} seconds."
                )
            (folder / name).unlink(missing_ok=True)

    def renew() -> None:
        while not stop.wait(RENEW_SECONDS):
            with suppress(OSError):  # `check` notices a lease that has lapsed
                if own.exists():
                    touch()

    folder.mkdir()
    touch()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        check()
        yield check
    finally:
        stop.set()
        renewer.join()
        with suppress(OSError):
            own.unlink(missing_ok=True)
