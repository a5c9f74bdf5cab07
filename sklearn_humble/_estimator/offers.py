"""What a model and the wrapper that fits it tell each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np


class OutOfFold(NamedTuple):
    """What a model thought of its training rows, each while it was held out.

    A wrapper can choose its threshold on these, and need not fit a model for each fold.
    """

    rows: np.ndarray  # Positions in the X of `fit`. On a large table they are a sample.
    proba: np.ndarray  # (len(rows), K), with the columns of the model's `classes_`.
    n_rows: int  # How many rows `fit` got.


_RULE_IS_USED = ContextVar("rule_is_used", default=True)


@contextmanager
def probabilities_only(active: bool = True) -> Iterator[None]:
    """Tell the models that are fitted in this block that nobody will follow their rule.

    They then do not warn of the classes that their own rule would never answer.
    """
    token = _RULE_IS_USED.set(rule_is_used() and not active)
    try:
        yield
    finally:
        _RULE_IS_USED.reset(token)


def rule_is_used() -> bool:
    """Tell whether the model that is being fitted will decide by its own rule."""
    return _RULE_IS_USED.get()
