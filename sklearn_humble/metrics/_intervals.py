"""How far a share that was counted may lie from the true one."""

import numpy as np
from scipy.special import betaincinv

from .._inputs.types import Numbers

LEVEL = 0.95


def share_interval(count: Numbers, total: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the exact (Clopper-Pearson) interval; NaN for a total of 0."""
    count, total = np.asarray(count, dtype=float), np.asarray(total, dtype=float)
    rest, tail = total - count, (1 - LEVEL) / 2
    low = np.where(count > 0, betaincinv(count, rest + 1, tail), 0)
    high = np.where(rest > 0, betaincinv(count + 1, rest, 1 - tail), 1)
    return np.where(total > 0, low, np.nan), np.where(total > 0, high, np.nan)
