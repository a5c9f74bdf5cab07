"""How far a wrapper's ``fit`` has come, which may train many models.

It tells scikit-learn's callbacks, such as a progress bar, and prints a line for each
model if a model inside the wrapper is verbose.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from .._inputs.types import Estimator

_Result = TypeVar("_Result")


class Progress(NamedTuple):
    """Reports the steps of one call of ``fit``."""

    wrapper: Estimator
    context: Any  # scikit-learn's CallbackContext of the whole fit.
    verbose: bool

    def run(self, name: str, step: Callable[..., _Result], *args: Any) -> _Result:
        """Return ``step(*args)``, and report it."""
        (result,) = self.collect(name, (step(*args) for _ in range(1)), 1)
        return result

    def collect(self, name: str, steps: Iterable[_Result], n_steps: int) -> list[_Result]:
        """Return the results of a generator, and report each as it arrives."""
        results, steps, start = [], iter(steps), time.perf_counter()
        with self._task(self.context, name, n_steps) as task:
            for done in range(1, n_steps + 1):
                with self._task(task, name, 0):
                    results.append(next(steps))
                if self.verbose:
                    self._print(name, done, n_steps, time.perf_counter() - start)
        return results

    @contextmanager
    def _task(self, parent: Any, name: str, n_steps: int) -> Iterator[Any]:
        task = parent.subcontext(task_name=name, max_subtasks=n_steps)
        task.call_on_fit_task_begin(estimator=self.wrapper)
        yield task
        task.call_on_fit_task_end(estimator=self.wrapper)

    def _print(self, name: str, done: int, n_steps: int, spent: float) -> None:
        line = f"{type(self.wrapper).__name__}: {name} {done}/{n_steps} after {spent:.1f} s"
        if done < n_steps:
            line += f", {spent * (n_steps / done - 1):.1f} s left"
        print(line)


@contextmanager
def reporting(wrapper: Estimator) -> Iterator[Progress]:
    """Report a wrapper's ``fit``, which must have the decorator `with_callbacks`."""
    verbose = any(
        name.endswith("__verbose") and isinstance(value, Integral) and int(value) > 0
        for name, value in wrapper.get_params().items()
    )
    context = wrapper._init_callback_context(max_subtasks=None)
    context.call_on_fit_task_begin(estimator=wrapper)
    yield Progress(wrapper, context, verbose)
    context.call_on_fit_task_end(estimator=wrapper)
