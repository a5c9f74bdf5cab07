"""Choose the rows to answer, so that the wrong answers stay at the limit."""

import numpy as np

from .._inputs.types import State

WINDOW = 1000  # A smaller batch is filled up with the latest rows to set its threshold.
_AIM, _LOWEST_AIM = 0.97, 0.7  # shares of the limit
# Repaying faster turns the audits' noise into lost coverage.
_REPAY_ROWS = 4000
_MOST_CREDIT = 0.2  # The share of the limit by which past good luck may raise the aim.
# The audits that have come speak for those that have not, but a few must not say much.
_DOUBTED_ANSWERS, _MOST_STRETCH = 1000, 4.0
# Until audits come, the aim is lower by this share: on later rows, models are too sure.
_CAUTION = 0.3
_STALLED = 0.02  # A coverage below this repays next to nothing.


def debt_of(sums: State, written_off: float) -> float:
    """Return the estimated number of wrong answers beyond the limit."""
    stretch = (sums["answers"] + _DOUBTED_ANSWERS) / (sums["weight"] + _DOUBTED_ANSWERS)
    wrong = sums["expected"] + sums["surprise"] * min(stretch, _MOST_STRETCH)
    return float(wrong - sums["allowed"] - written_off)


def aim_of(limit: float, debt: float, n_rows: int, n_audited: float) -> float:
    """Return the mean chance of error to aim at, for a batch of so many rows.

    `n_audited` is the number of answers that the labelled audits stand for.
    """
    caution = _CAUTION * _DOUBTED_ANSWERS / (_DOUBTED_ANSWERS + n_audited)
    share = _AIM - caution - debt / max(_REPAY_ROWS, n_rows) / limit
    return limit * min(max(share, _LOWEST_AIM), _AIM + _MOST_CREDIT)


def write_off(limit: float, debt: float, coverage: float, n_rows: int) -> float:
    """Return the part of the debt, or of the credit if negative, to forget after a batch.

    A long calm must not excuse a bad spell. And a debt that keeps the queue from answering
    could never be repaid.
    """
    if debt > 0:
        return -debt * float(np.expm1(-n_rows / _REPAY_ROWS)) * (coverage < _STALLED)
    return min(0.0, debt + _MOST_CREDIT * limit * _REPAY_ROWS)


def surest(error: np.ndarray, aim: float, rng: np.random.Generator) -> np.ndarray:
    """Mark the most rows whose mean chance of error is at most the aim.

    An infinite error marks a row that may not be answered. Ties are broken by lot, since
    a tree may give half of all rows the same probability.
    """
    keys = error + 1e-10 * rng.random(len(error))
    ranked = np.sort(keys)
    n_safe = np.count_nonzero(ranked.cumsum() <= aim * np.arange(1, len(keys) + 1))
    return keys <= (ranked[n_safe - 1] if n_safe else -1)


def beyond(capacity: int, priority: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Mark the wanted rows that are left when those of highest priority fill a capacity."""
    rows = np.flatnonzero(wanted)
    left = np.zeros(len(wanted), bool)
    left[rows[np.argsort(-priority[rows], kind="stable")[capacity:]]] = True
    return left
