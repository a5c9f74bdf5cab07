"""The laxest thresholds that answer at most a given share of a true class wrongly.

Raising a threshold can only remove misses. So the limit is an order statistic of the
class's rows, and any stricter threshold keeps it. The manual has the proof.
"""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy.special import bdtr

from .._inputs.names import Names, respelt, shown
from .evidence import Choice, Evidence
from .objective import ROUNDING, just_below


def limits_by_class(max_miss: Mapping, classes: list[Hashable]) -> dict[int, float]:
    """Return the limit for each class number that has one."""
    limits = respelt(max_miss, classes, "max_miss")
    places = Names(classes).places(list(limits))
    if (places == len(classes)).any():
        raise ValueError(
            f"The keys of max_miss must be among the classes {shown(classes)}, got "
            f"{shown(list(max_miss))}."
        )
    return dict(zip(places.tolist(), limits.values(), strict=True))


def meet_miss(rows: Evidence, k: int, max_miss: float, delta: float | None) -> Choice:
    """Return the laxest threshold for every predicted class but `k`."""
    own = rows.take((rows.true == k) & (rows.weight > 0))
    scores = np.where(own.choice == k, -np.inf, own.confidence)
    order = np.argsort(-scores, kind="stable")
    allowed = np.flatnonzero(_allowed(own.weight[order], max_miss, delta))
    if not len(allowed):
        return Choice(np.inf, lambda: _too_few(own.n_rows, max_miss, delta))
    # This row is the surest that must not be answered.
    if (score := scores[order[allowed[-1]]]) == -np.inf:
        return Choice(-np.inf)
    if not len(above := rows.confidence[rows.confidence > score]):
        return Choice(np.inf, lambda: _too_sure(max_miss, score))
    return Choice(just_below(np.array([above.min(), score]), 0))


def _allowed(weight: np.ndarray, max_miss: float, delta: float | None) -> np.ndarray:
    """Tell for each i whether the first i rows of the class may be missed."""
    if delta is not None or not len(weight):
        return bdtr(np.arange(len(weight)), len(weight), max_miss) <= (delta or 0)
    share = weight / weight.sum()
    one_row = share @ share  # The next row may be one more miss.
    return share.cumsum() - share + one_row <= max_miss * (1 + one_row) + ROUNDING


def _too_few(n_rows: int, max_miss: float, delta: float | None) -> str:
    fewest = 1 / max_miss - 1 if delta is None else np.log(delta) / np.log1p(-max_miss)
    at = "" if delta is None else f" at delta={delta:.3g}"
    return (
        f"max_miss={max_miss}{at} needs at least {np.ceil(fewest - ROUNDING):.0f} held-out "
        f"rows of that class, and there are {n_rows}. No other class is given as an answer."
    )


def _too_sure(max_miss: float, score: float) -> str:
    return (
        f"max_miss={max_miss} cannot be met, because too many of its rows are taken for "
        f"another class at the highest confidence, {score:.6g}. No other class is given as "
        "an answer. Use a model with finer probabilities."
    )
