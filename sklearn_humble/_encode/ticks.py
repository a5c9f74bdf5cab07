"""Polars' times as bare integers, for saved models that were trained on them so.

No fit makes such a model. It is read from a file of format 1, which took every column for
numbers: a time was its count of milliseconds, microseconds or nanoseconds, its *ticks*.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._inputs.containers import as_frame
from .._inputs.types import Features


def with_ticks(X: Features, centers: np.ndarray) -> Features:
    """Turn a polars frame's times into ticks. `centers` are the columns' in training."""
    frame = as_frame(X)
    if frame is None or not frame.implementation.is_polars():
        return X
    ticks = []
    for column, center in zip(frame.iter_columns(), centers, strict=False):
        if column.dtype.is_temporal():
            ticks.append(_ticks(column, center))
    return frame.with_columns(ticks).to_native()


def _ticks(column: Any, center: float) -> Any:
    """The unit of training was not saved, but only one brings a date near its centre."""
    if column.dtype != nw.Datetime:
        return column.cast(nw.Int64)
    options = [column.dt.timestamp(unit) for unit in ("ms", "us", "ns")]
    sizes = np.log1p([abs(option.mean() or 0) for option in options])
    return options[abs(sizes - np.log1p(abs(center))).argmin()]
