"""Checks of parameters, with errors that show the value."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .types import Seed

# A warning belongs to the first line outside of these, however deep the wrappers go.
_LIBRARIES = ("sklearn_humble", "sklearn", "joblib", "contextlib")
FEWEST_IN_A_BATCH = 10  # Fewer rows say nothing of a batch as a whole.


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn on the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Say which part refused its input, where the user cannot tell from their own call."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{part} failed: {error}") from error


def check_number(value: Any, name: str, interval: str, integer: bool = False) -> None:
    """Refuse a value outside an interval written as in ``"[0, 1)"``, or NaN."""
    message = (
        f"{name} must be {'an integer' if integer else 'a number'} in {interval}, "
        f"got {value!r}."
    )
    if isinstance(value, bool) or not isinstance(value, Integral if integer else Real):
        raise ValueError(message)
    low, high = map(float, interval[1:-1].split(","))
    number = float(value)
    above = number >= low if interval[0] == "[" else number > low
    below = number <= high if interval[-1] == "]" else number < high
    if not (above and below):
        raise ValueError(message)


def check_option(value: Any, name: str, options: Any) -> None:
    """Refuse a value that is not one of a few strings."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_jobs(n_jobs: Any) -> None:
    """Refuse a number of jobs that joblib would not take."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, got {n_jobs!r}.")


def as_floats(values: Any, name: str) -> np.ndarray:
    """Return finite float64 values in whatever shape they came."""
    try:
        floats = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error
    if not np.isfinite(floats).all():
        raise ValueError(f"{name} must be finite, got {floats[~np.isfinite(floats)][0]}.")
    return floats


def import_extra(module: str, *, extra: str, feature: str) -> ModuleType:
    """Import a module, or say which extra `feature` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{feature} needs {module.partition('.')[0]}, which could not be imported. "
            f'Install it with: pip install "sklearn-humble[{extra}]"'
        ) from error


def draw_seed(random_state: Seed) -> int:
    """Return a seed for NumPy's generators."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def are_pairs(stages: Any) -> bool:
    """Tell whether this is a list of (name, estimator) pairs."""
    return isinstance(stages, list | tuple) and all(
        isinstance(stage, list | tuple) and len(stage) == 2 and isinstance(stage[0], str)
        for stage in stages
    )
