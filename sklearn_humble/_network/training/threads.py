"""Several networks on fewer cores."""

from collections import deque
from collections.abc import Iterator

from joblib import Parallel, delayed, effective_n_jobs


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
