"""Whether some labelled rows bear out each promise of a model."""

from typing import NamedTuple

import numpy as np

from .._estimator.promises import Promise, promised_group_codes, promises_of
from .._inputs.types import Estimator, Features
from ..metrics._intervals import share_interval

BROKEN, UNDECIDED, KEPT = VERDICTS = "broken", "too few rows to tell", "kept"
# A coverage is set from a sample, so it is never exact. With enough rows, a test against
# the level itself would call every budget broken.
_LEAST_SLACK, _MOST_SLACK = 0.01, 0.05


class Check(NamedTuple):
    """A promise, the share that it is about, and one of `VERDICTS`."""

    promise: Promise
    hits: int
    total: int
    verdict: str


def check_promises(
    model: Estimator, X: Features, truth: np.ndarray, codes: np.ndarray, n_classes: int
) -> list[Check]:
    """Judge each promise, from (n_rows,) true classes and decisions."""
    if not (promises := promises_of(model)):
        return []
    group = np.broadcast_to(promised_group_codes(model, X), len(truth))
    sizes = np.bincount(group, minlength=max(p.group or 0 for p in promises) + 1)
    members = np.split(np.argsort(group), sizes.cumsum())
    checks = []
    for promise in promises:
        rows = members[promise.group or 0]
        hits, total = _share(promise, truth[rows], codes[rows], n_classes)
        checks.append(Check(promise, hits, total, _verdict(promise, hits, total)))
    return checks


def allowed(promise: Promise) -> tuple[float, float]:
    """Return the least and the greatest share that keep the promise."""
    level = promise.level
    if promise.name != "coverage":
        return 0, level
    # Five points would be too lax where only a few rows in a hundred are to be referred.
    slack = min(max(min(level, 1 - level) / 2, _LEAST_SLACK), _MOST_SLACK)
    return max(level - slack, 0), 1 if promise.at_least else min(level + slack, 1)


def _share(
    promise: Promise, truth: np.ndarray, codes: np.ndarray, n_classes: int
) -> tuple[int, int]:
    answered = codes < n_classes
    if promise.name == "coverage":
        return int(answered.sum()), len(answered)
    if promise.name == "max_miss":
        among = truth == promise.label
    else:
        among = answered if promise.label is None else codes == promise.label
    return int((among & answered & (codes != truth)).sum()), int(among.sum())


def _verdict(promise: Promise, hits: int, total: int) -> str:
    (low, high), (least, most) = share_interval(hits, total), allowed(promise)
    if least <= low and high <= most:
        return KEPT
    return BROKEN if high < least or low > most else UNDECIDED
