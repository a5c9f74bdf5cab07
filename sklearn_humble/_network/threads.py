"""The threads of a fit: one for BLAS, and `n_jobs` of them for the networks."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import ThreadpoolController

_BLAS_LOCK = threading.Lock()


def run_in_turns(tasks: list[Iterator[None]], n_jobs: int | None) -> None:
    """Run generators to their ends in threads, in which NumPy releases the interpreter.

    The tasks take turns at each ``yield``, so five of them keep two cores busy to the end.
    """
    waiting = deque(tasks)

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:  # Each task has ended, or is in another thread's hands.
                return
            try:
                next(task)
            except StopIteration:
                continue
            waiting.append(task)

    n_threads = min(effective_n_jobs(n_jobs or 1), len(tasks))
    Parallel(n_threads, prefer="threads", require="sharedmem")(
        delayed(work)() for _ in range(n_threads)
    )


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread. Our products are small, so more only wait for each other.

    The setting belongs to the whole process, so of fits that overlap only the first sets
    and restores it.
    """
    with ExitStack() as stack:
        if _BLAS_LOCK.acquire(blocking=False):
            stack.callback(_BLAS_LOCK.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


@cache
def _blas() -> ThreadpoolController:
    """Find the BLAS libraries only once, since that takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")
