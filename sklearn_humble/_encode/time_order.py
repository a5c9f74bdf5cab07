"""Rows in time order: which column says when each row happened.

The rows are in time order if they follow a column of dates, an index of dates, or a column
of numbers whose name says that it is a time. Any other number may be an amount, whatever
its range, so it is a time only if the user says so. `trends.py` acts on the order.

The wrappers ask too. Their X may be meant for another library, so only the columns that may
hold times are opened.
"""

import re
from collections.abc import Collection, Sized
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from .._inputs.cells import DATE, MOMENT, NUMBER, parse
from .._inputs.checks import warn
from .._inputs.containers import cells_in, columns_in, table_shape, take_columns, take_rows
from .._inputs.groups import By, locate, read_column
from .._inputs.labels import is_auto
from .._inputs.names import shown
from .._inputs.types import Features
from .column import Column, open_table
from .dates import unix_unit

# The rows follow a column of times if its rank correlation with their order is above this,
# and so many standard errors above that of shuffled rows.
_IN_ORDER, _STANDARD_ERRORS = 0.5, 4
_FEWEST_TIMES = 3
_AS_CLOSELY = 0.05  # Correlations that differ by less are taken for equal.
# A number rises or falls with time, or with the rows, above this rank correlation.
TRENDING = 0.95
_FEWEST_STEPS = 10  # Rows that are sorted by fewer values are merely grouped by a code.
_ROWS_SEEN = 100  # A look at so many evenly spaced rows tells what a column holds.
# For a name in lower case, with spaces between its words: "created at", "order date".
_TIME_NAME = re.compile(
    r"time|day|week|month|quarter|year|period|epoch|ts|.+ at"
    r"|(.+ )?(date|datetime|timestamp)"
)
_UTC_OFFSET = re.compile(r":.*([+-][\d:]+)$")  # After the time of day in ISO text.


@dataclass(frozen=True)
class Times:
    """When each row happened."""

    values: np.ndarray  # (rows,). Dates in seconds since 1970; in UTC if they have a zone.
    position: int | None  # Of the column in X, or None for a frame's index.
    name: object
    is_dated: bool
    zone: tzinfo | None = None
    unix_unit: float | None = None  # For Unix times, how many of their units make a second.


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
    closeness = {key: _closeness_to_order(column) for key, column in columns.items()}
    best = max(closeness.values(), default=0)
    if not best:
        return None
    candidates = []
    for position, column in columns.items():
        if closeness[position] > best - _AS_CLOSELY:
            candidates.append(_times(X, column, position))
    return max(candidates, key=lambda times: (times.is_dated, len(np.unique(times.values))))


def has_dates(X: Features) -> bool:
    """Tell whether a column or the index holds dates that the rows are not sorted by."""
    for column in filter(_holds_dates, _possible_times(X).values()):
        values = column.parsed.numbers
        steps = np.diff(values[np.isfinite(values)])
        if (steps > 0).any() and (steps < 0).any():
            return True
    return False


def warn_if_rows_follow_a_number(
    X: Features, remedy: str, ignoring: Collection[int] = ()
) -> None:
    """Name a number by which rows without a known time are sorted.

    It may be a time, such as 20200131 or a running policy number, and then held-out rows
    that lie among the training rows flatter a model. Only the user knows. A table of fewer
    than `_ROWS_SEEN` rows is not checked, nor are the columns at the positions `ignoring`.
    """
    sample = _sample(X)
    if sample is None or table_shape(X)[0] < _ROWS_SEEN:
        return
    numbers = _numbers_in(sample)
    is_followed = abs(rank_correlations(numbers, np.arange(len(numbers)))) > TRENDING
    is_followed &= _is_mostly(~np.isnan(numbers))
    is_followed[list(ignoring)] = False
    for column in np.flatnonzero(is_followed):
        is_followed[column] = len(np.unique(numbers[:, column])) >= _FEWEST_STEPS
    if not is_followed.any():
        return
    position = int(is_followed.argmax())
    name = (columns_in(X) or range(sample.shape[1]))[position]
    first, *_, last = numbers[~np.isnan(numbers[:, position]), position]
    warn(
        f"The rows follow the column {name!r}, from {first:.12g} to {last:.12g}, which is "
        "read as an amount. If it says when a row happened, as a date in digits or a "
        f"running number does, the model will be too sure of later rows. {remedy}"
    )


def rank_correlations(features: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of each of the (rows, features) with (rows,) times.

    Each is taken over the rows in which the feature is known. It is 0 for a constant.
    """
    known = ~np.isnan(features)
    n_known = known.sum(axis=0).clip(min=1)

    def centred(ranks: np.ndarray) -> np.ndarray:
        mean = (known * ranks).sum(axis=0) / n_known
        return known * (ranks - mean)

    a = centred(rankdata(np.where(known, features, np.inf), axis=0))
    b = centred(rankdata(times)[:, None])
    norms = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
    return (a * b).sum(axis=0) / norms.clip(min=1e-9)


def _named_times(X: Features, time_column: Any) -> Times | None:
    if isinstance(time_column, bool) or not isinstance(time_column, str | Integral):
        raise ValueError(
            'time_column must be "auto", None, or the name or the position of a column, '
            f"got {time_column!r}."
        )
    if time_column not in columns_in(X) and time_column in columns_in(_dated_index(X)):
        position = None
    else:
        _, position = cast(list, locate(cast(By, time_column), X, "time_column"))
    column = _column_at(X, position)
    if column.numeric_kind is None:
        raise ValueError(
            f"time_column={time_column!r} must hold dates or numbers, got "
            f"{shown(cells_in(column.values[:3]))}."
        )
    values = column.parsed.numbers
    if len(np.unique(values[np.isfinite(values)])) < 2:  # As in a fold of one year.
        return None
    return _times(X, column, position)


def _times(X: Features, column: Column, position: int | None) -> Times:
    """Read a column that is known to be the time."""
    values = column.parsed.numbers.astype(np.float64)
    known = np.flatnonzero(np.isfinite(values))
    # A row without a time lies between its neighbours, if the rows are in order. Otherwise
    # it counts as the earliest, so that it never passes for a later row.
    if len(known) < len(values) and _closeness_to_order(column):
        values = np.interp(np.arange(len(values)), known, values[known])
    values[~np.isfinite(values)] = values[known].min()

    if _holds_dates(column):
        zone = _zone(X, position, row=known[-1])
        return Times(values, position, column.name, is_dated=True, zone=zone)
    unit = unix_unit(values)
    if column.numeric_kind == NUMBER and unit is not None:
        return Times(values / unit, position, column.name, is_dated=True, unix_unit=unit)
    return Times(values, position, column.name, is_dated=False)


def _closeness_to_order(column: Column) -> float:
    """Return how closely the rows follow a column, up or down, or 0 if they do not.

    It is their rank correlation, over that of the same values when sorted. So sorted rows
    have 1, however many of them share a time.
    """
    values = column.parsed.numbers
    ranks = rankdata(values[np.isfinite(values)])
    if len(np.unique(ranks)) < _FEWEST_TIMES:
        return 0.0
    correlations = np.corrcoef([np.arange(len(ranks)), ranks, np.sort(ranks)])
    found, if_sorted = abs(correlations[0, 1:])
    beyond_chance = _STANDARD_ERRORS / np.sqrt(len(ranks))
    if found < max(_IN_ORDER * if_sorted, beyond_chance):
        return 0.0
    return float(found / if_sorted)


def _possible_times(X: Features) -> dict[int | None, Column]:
    """Open the columns that may hold times, by position, and a dated index as None."""
    positions: list[int | None] = [*_time_positions(X)]
    if _dated_index(X) is not None:
        positions.append(None)
    return {position: _column_at(X, position) for position in positions}


def _time_positions(X: Features) -> list[int]:
    """Find the columns of dates, and those of numbers whose name says "time"."""
    sample, names = _sample(X), columns_in(X)
    if sample is None:
        return []
    is_time = np.zeros(sample.shape, dtype=bool)
    if sample.dtype == object:
        is_time |= np.reshape(list(map(_is_date, sample.flat)), sample.shape)
    for position, name in enumerate(names):
        if _is_time_name(name):
            is_time[:, position] |= ~np.isnan(_numbers_in(sample[:, position]))
    return np.flatnonzero(_is_mostly(is_time)).tolist()


def _sample(X: Features) -> np.ndarray | None:
    """Return evenly spaced (rows, columns) of numbers or objects, if X is a dense table."""
    shape = table_shape(X)
    if sparse.issparse(X) or not (isinstance(X, Sized) and len(shape) == 2 and all(shape)):
        return None
    some = take_rows(X, np.linspace(0, shape[0] - 1, _ROWS_SEEN).astype(np.intp))
    if hasattr(some, "iloc"):  # One conversion is far quicker than one for each column.
        some = some.to_numpy()
    if isinstance(some, np.ndarray) and some.dtype.kind in "biufO":
        return np.asarray(some)
    columns = [cells_in(read_column(some, None, j)) for j in range(shape[1])]
    return np.column_stack(columns)


def _numbers_in(cells: np.ndarray) -> np.ndarray:
    """Return cells of any shape as floats, with NaN for all that is no number."""
    if cells.dtype != object:
        return cells.astype(np.float64)
    number_types = {kind for kind in set(map(type, cells.flat)) if issubclass(kind, Real)}
    is_number = np.array([type(cell) in number_types for cell in cells.flat])
    return np.where(is_number.reshape(cells.shape), cells, np.nan).astype(np.float64)


def _is_mostly(marks: np.ndarray) -> np.ndarray:
    return marks.mean(axis=0) > 0.5


def _is_time_name(name: object) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(name))  # Also those of "createdAt".
    return bool(_TIME_NAME.fullmatch(" ".join(words).lower()))


def _is_date(cell: object) -> bool:
    # Most cells are ruled out without parsing them. An ISO date has hyphens.
    if isinstance(cell, str):
        if "-" not in cell:
            return False
    elif isinstance(cell, int | float | np.number | np.ndarray):
        return False
    kind, _ = parse(cell)
    return kind in (DATE, MOMENT)


def _holds_dates(column: Column) -> bool:
    return bool(column.parsed.cells_by_kind.keys() & {DATE, MOMENT})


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
    if position is None:
        return _dated_index(X)
    return take_columns(X, [position])


def _column_at(X: Features, position: int | None) -> Column:
    table = _alone(X, position)
    name = next(iter(columns_in(table)), position)
    return replace(open_table(table).column(0), name=name, is_categorical=False)


def _zone(X: Features, position: int | None, row: int) -> tzinfo | None:
    """Return the zone of one cell, or the offset that its ISO text ends in."""
    table = take_rows(_alone(X, position), np.array([row]))
    cell = cells_in(read_column(table, None, 0))[0]
    if isinstance(cell, str) and (offset := _UTC_OFFSET.search(cell.strip())):
        cell = datetime.strptime(offset[1], "%z")
    return getattr(cell, "tzinfo", None)
