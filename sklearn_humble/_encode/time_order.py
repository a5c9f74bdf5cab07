"""Rows in time order: which column says when each row happened."""

import re
from collections.abc import Sized
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from .._inputs.cells import DATE, MOMENT, NUMBER, parse
from .._inputs.containers import cells_in, columns_in, table_shape, take_columns, take_rows
from .._inputs.groups import By, locate, read_column
from .._inputs.labels import is_auto
from .._inputs.names import shown
from .._inputs.types import Features
from .column import Column, open_table
from .dates import unix_unit

# The rows follow a column if its rank correlation with their order is above this, and so
# many standard errors above that of shuffled rows.
_IN_ORDER, _STANDARD_ERRORS = 0.5, 4
_FEWEST_TIMES = 3
_AS_CLOSELY = 0.05  # Correlations that differ by less are taken for equal.
_TIME_NAME = re.compile(
    r"time|day|week|month|quarter|year|period|epoch|ts|.+ at"
    r"|(.+ )?(date|datetime|timestamp)"
)
_ROWS_SEEN = 30  # A look at so many rows tells which columns may hold times.

TRENDING = 0.95  # A feature's rank correlation with time.


@dataclass(frozen=True)
class Times:
    """When each row happened."""

    values: np.ndarray  # For dates, seconds since 1970, in UTC if they have a zone.
    position: int | None  # Of the column in X, or None for a frame's index.
    name: object
    is_dated: bool
    zone: tzinfo | None = None
    unix_unit: float | None = None  # For Unix times, how many of them make a second.


def find_times(X: Features, time_column: Any = "auto") -> Times | None:
    """Return the times of the rows of any X, or None if they are not in time order.

    "auto" takes the column or index of times that the rows follow most closely. Among
    equals it takes dates before numbers, and then the finest.
    """
    if time_column is None:
        return None
    if not is_auto(time_column):
        return _named_times(X, time_column)
    columns = _possible_times(X)
    follows = {key: _closeness_to_order(column) for key, column in columns.items()}
    if not (best := max(follows.values(), default=0)):
        return None
    close = [_times(X, columns[k], k) for k in columns if follows[k] > best - _AS_CLOSELY]
    return max(close, key=lambda times: (times.is_dated, len(np.unique(times.values))))


def has_dates(X: Features) -> bool:
    """Tell whether any column holds dates, or the index does."""
    return any(
        column.parsed[1].keys() & {DATE, MOMENT} for column in _possible_times(X).values()
    )


def _named_times(X: Features, time_column: Any) -> Times | None:
    if isinstance(time_column, bool) or not isinstance(time_column, str | Integral):
        raise ValueError(
            'time_column must be "auto", None, or the name or the position of a column, '
            f"got {time_column!r}."
        )
    position, index = None, _dated_index(X)
    if time_column in columns_in(X) or time_column not in columns_in(index):
        position = cast(list, locate(cast(By, time_column), X, "time_column"))[1]
    column = _column_at(X, position)
    if column.measure is None:
        raise ValueError(
            f"time_column={time_column!r} must hold dates or numbers, got "
            f"{shown(cells_in(column.values[:3]))}."
        )
    values = column.parsed[0]
    if len(np.unique(values[np.isfinite(values)])) < 2:  # As in a fold of one year.
        return None
    return _times(X, column, position)


def _times(X: Features, column: Column, position: int | None) -> Times:
    """A row without a time lies between its neighbours, if the rows are in order.

    Otherwise it counts as the earliest, so that it never passes for a later row.
    """
    values = column.parsed[0].astype(np.float64)
    known = np.flatnonzero(np.isfinite(values))
    if len(known) < len(values) and _closeness_to_order(column):
        values = np.interp(np.arange(len(values)), known, values[known])
    values[~np.isfinite(values)] = values[known].min()
    if column.parsed[1].keys() & {DATE, MOMENT}:
        return Times(values, position, column.name, True, _zone(X, position, known[-1]))
    if column.measure == NUMBER and (unit := unix_unit(values)):
        return Times(values / unit, position, column.name, True, unix_unit=unit)
    return Times(values, position, column.name, False)


def _possible_times(X: Features) -> dict[int | None, Column]:
    """Open the columns that may hold times, by position, and a dated index as None.

    X may be meant for another library, so the other columns are left alone.
    """
    positions: list[int | None] = [*_time_positions(X)]
    if _dated_index(X) is not None:
        positions.append(None)
    return {position: _column_at(X, position) for position in positions}


def _time_positions(X: Features) -> list[int]:
    """Find dates, and numbers whose name or range says that they are times."""
    shape, names = table_shape(X), columns_in(X)
    if sparse.issparse(X) or not (isinstance(X, Sized) and len(shape) == 2 and shape[0]):
        return []
    some = take_rows(X, np.linspace(0, shape[0] - 1, _ROWS_SEEN).astype(np.intp))
    if hasattr(some, "iloc"):  # One conversion is far quicker than one for each column.
        some = some.to_numpy(object)
    likely = list(range(shape[1]))
    if isinstance(some, np.ndarray) and some.dtype.kind in "biufc":
        likely = np.flatnonzero((abs(np.asarray(some)) > 1e8).any(axis=0)).tolist()
    positions = []
    for position in likely:
        cells = cells_in(read_column(some, None, position))
        numbers = np.array(
            [cell for cell in cells if isinstance(cell, float | Real)], float
        )
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) > len(cells) / 2:
            is_time = unix_unit(numbers) or (names and _is_time_name(names[position]))
        else:
            is_time = sum(map(_is_date, cells)) > len(cells) / 2
        if is_time:
            positions.append(position)
    return positions


def _is_time_name(name: object) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(name))
    return bool(_TIME_NAME.fullmatch(" ".join(words).lower()))


def _is_date(cell: object) -> bool:
    if isinstance(cell, float | Real | np.ndarray):
        return False
    if isinstance(cell, str) and cell.strip()[4:5] != "-":
        return False
    return parse(cell)[0] in (DATE, MOMENT)


def _dated_index(X: Features) -> Features | None:
    """Return a pandas index of dates, or its first level of dates, as a frame."""
    if not hasattr(X, "iloc"):
        return None
    for level in range(X.index.nlevels):
        index = X.index.get_level_values(level)
        if len(index) and (index.dtype.kind == "M" or _is_date(index[0])):
            name = index.name if isinstance(index.name, str) else "index"
            return index.to_frame(index=False, name=name)
    return None


def _alone(X: Features, position: int | None) -> Features:
    """Return a table of one column of X, or of its index."""
    return _dated_index(X) if position is None else take_columns(X, [position])


def _column_at(X: Features, position: int | None) -> Column:
    table = _alone(X, position)
    name = next(iter(columns_in(table)), position)
    return replace(open_table(table).column(0), name=name, is_categorical=False)


def _zone(X: Features, position: int | None, row: int) -> tzinfo | None:
    """Return the zone of one cell, or the offset that its ISO text ends in."""
    table = take_rows(_alone(X, position), np.array([row]))
    cell = cells_in(read_column(table, None, 0))[0]
    if isinstance(cell, str) and (offset := re.search(r":.*([+-][\d:]+)$", cell.strip())):
        cell = datetime.strptime(offset[1], "%z")
    return getattr(cell, "tzinfo", None)


def _closeness_to_order(column: Column) -> float:
    """Return how closely the rows follow a column, up or down, or 0 if they do not.

    It is their rank correlation, over that of the same values when sorted.
    """
    values = column.parsed[0]
    ranks = rankdata(values[np.isfinite(values)])
    if len(np.unique(ranks)) < _FEWEST_TIMES:
        return 0.0
    found, if_sorted = abs(
        np.corrcoef([np.arange(len(ranks)), ranks, np.sort(ranks)])[0, 1:]
    )
    if found < max(_IN_ORDER * if_sorted, _STANDARD_ERRORS / np.sqrt(len(ranks))):
        return 0.0
    return float(found / if_sorted)


def rank_correlations(features: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return Spearman's, over the rows in which each feature is known."""
    known = ~np.isnan(features)
    ranks = rankdata(np.where(known, features, np.inf), axis=0), rankdata(times)[:, None]
    n = known.sum(axis=0).clip(1)
    a, b = (known * (r - (known * r).sum(axis=0) / n) for r in ranks)
    return (a * b).sum(axis=0) / np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0)).clip(
        1e-9
    )
