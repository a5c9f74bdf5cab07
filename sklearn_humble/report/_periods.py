"""Rows in time order, cut into periods."""

import numpy as np

from .._estimator.wrapper import time_column_of
from .._inputs.containers import take_columns
from .._inputs.types import Estimator, Features
from .._table.time_order import has_dates, row_times, time_position

_MOST_PERIODS = 6
_ROWS_PER_PERIOD = 50  # With fewer, the ranges are too wide to show a change.


def periods(model: Estimator, X: Features) -> tuple[list[str], np.ndarray] | None:
    """Return the names of periods of about equal size, and each row's period."""
    try:
        position = time_position(X, time_column_of(model))
        times = row_times(X, position)
    except ValueError:  # The model took these rows, so they merely span no time.
        return None
    if times is None:
        return None
    n_periods = np.clip(len(times) // _ROWS_PER_PERIOD, 2, _MOST_PERIODS)
    ordered = np.sort(times)
    # Rows of one moment stay together, and the first moment must not swallow every cut.
    cuts = ordered[len(times) * np.arange(1, n_periods) // n_periods]
    second = ordered[ordered.searchsorted(ordered[0], side="right")]
    starts = np.append(ordered[0], np.unique(np.maximum(cuts, second)))
    ends = np.append(ordered[ordered.searchsorted(starts[1:]) - 1], ordered[-1])
    dated = has_dates(take_columns(X, [position]))
    spans = zip(*_written(np.array([starts, ends]), dated), strict=True)
    labels = [start if start == end else f"{start} to {end}" for start, end in spans]
    return labels, starts.searchsorted(times, side="right") - 1


def _written(bounds: np.ndarray, dated: bool) -> list[list[str]]:
    """Write (2, n_periods) times, in the coarsest unit that tells the starts apart."""
    if not dated:
        return [[f"{time:.12g}" for time in side] for side in bounds]
    moments = np.round(bounds * 1000).astype(np.int64).astype("datetime64[ms]")
    for unit in ("D", "m", "s", "ms"):
        written = moments.astype(f"datetime64[{unit}]").astype(str).tolist()
        if len(set(written[0])) == bounds.shape[1]:
            break
    return [[time.replace("T", " ") for time in side] for side in written]
