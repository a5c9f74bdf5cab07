"""Several networks on fewer cores."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread. Our products are small, so more only wait for each other.

    The setting belongs to the whole process, so of fits that overlap only the first sets
    it.
    """
    if not _LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LOCK.release()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()  # It takes milliseconds to find the libraries.


def interleave(tasks: list[Iterator[None]], n_jobs: int | None) -> None:
    """Run tasks to their ends in threads, in which NumPy releases the interpreter.

    The tasks take turns at each pause, so that five of them keep two cores busy to the end.
    """
    queue, n_threads = deque(tasks), min(effective_n_jobs(n_jobs or 1), len(tasks))

    def work() -> None:
        while True:
            try:
                task = queue.popleft()
            except IndexError:
                return
            if next(task, StopIteration) is not StopIteration:
                queue.append(task)

    Parallel(n_threads, prefer="threads", require="sharedmem")(
        delayed(work)() for _ in range(n_threads)
    )
