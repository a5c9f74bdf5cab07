"""Cut rows into periods of time, and measure decisions on them against the limits."""

from collections.abc import Iterable
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple, TypeAlias

import numpy as np

from .._encode.time_order import find_times, has_dates
from .._folds import time_blocks
from .._inputs.checks import warn
from .._inputs.containers import count_rows, refuse_lazy
from .._inputs.labels import check_labels
from .._inputs.names import distinct_names
from .._inputs.types import Estimator, Features, Labels
from .._rules.limits import Limit, Limits
from ..metrics._intervals import Share, share
from .nesting import time_source

# One row of the table that `period_columns` returns, by the names of its columns.
Period: TypeAlias = dict[str, float]


class Timeline(NamedTuple):
    """The rows of X from the earliest to the latest."""

    order: np.ndarray  # (n_rows,) positions in X
    times: np.ndarray | None = None  # (n_rows,) rising; seconds in UTC if they are dates
    is_dated: bool = False
    zone: tzinfo | None = None
    ignores_dates: bool = False  # Whether X has dates that this order does not follow.

    @classmethod
    def of(
        cls, model: Estimator, X: Features, y: Labels = None, *, quiet: bool = False
    ) -> "Timeline":
        """Follow the times that the model follows, or else the order of the rows."""
        rows, (table, column) = np.arange(count_rows(X)), time_source(model, X, y)
        if (times := find_times(table, column)) is None:
            ignores_dates = column == "auto" and has_dates(table)
            if ignores_dates and not quiet:
                warn(
                    "X has dates but is sorted by none of them, so the order of its rows "
                    "is taken for the order of time. Sort X by the time of each row."
                )
            return cls(rows, ignores_dates=ignores_dates)
        steps = np.diff(times.values)
        is_newest_first = (steps < 0).sum() > 10 * (steps > 0).sum()
        if is_newest_first:  # Then so are the rows that share a time.
            rows = rows[::-1]
        order = rows[np.argsort(times.values[rows], kind="stable")]
        return cls(order, times.values[order], times.is_dated, times.zone)

    def edges(self, n_blocks: int) -> np.ndarray:
        """Return the places from 0 to n_rows that cut the rows into at most `n_blocks`.

        Rows of one time stay together, even if they are most of the rows.
        """
        times = np.arange(len(self.order)) if self.times is None else self.times
        cuts = np.bincount(time_blocks(times, n_blocks)).cumsum()[:-1]
        second_time = times.searchsorted(times[0], side="right")
        # Move each cut back to the first row of its time, but not to the very first row.
        cuts = np.maximum(times.searchsorted(times[cuts]), second_time)
        return np.unique([0, *cuts, len(times)])

    def dates(self, places: np.ndarray) -> np.ndarray:
        """Return what the clock of the rows' own zone showed at these places."""
        assert self.times is not None
        seconds = self.times[places]
        if self.zone is not None:
            utc = (datetime.fromtimestamp(s, timezone.utc) for s in seconds.flat)
            offsets = [moment.astimezone(self.zone).utcoffset() for moment in utc]
            shift = np.array(offsets, dtype="timedelta64[s]").astype(float)
            seconds = seconds + shift.reshape(seconds.shape)
        return (seconds * 1000).round().astype(np.int64).astype("datetime64[ms]")


def check_rows(X: Features, y: Labels) -> np.ndarray:
    """Return the labels, of which each row of X must have one."""
    refuse_lazy(X)
    y = check_labels(y)
    if len(y) != count_rows(X):
        raise ValueError(
            "X and y have inconsistent numbers of rows. y must have one label for each "
            f"row: got {len(y)} for {count_rows(X)}."
        )
    return y


def measure_limits(
    limits: Iterable[Limit],
    true: np.ndarray,
    codes: np.ndarray,
    n_classes: int,
    group: np.ndarray,
    weight: np.ndarray,
    units: np.ndarray | None = None,
) -> list[Share]:
    """Return the share that each limit bounds. The arrays are as in `Limit.share_masks`.

    `group` is that of the limits' ``by``. `units` number the related rows, as in `share`.
    """
    order = np.argsort(group)
    ranked, shares = group[order], []
    for limit in limits:
        rows = order
        if limit.group is not None:  # So that many groups cost no more than a few.
            first, last = ranked.searchsorted([limit.group, limit.group + 1])
            rows = order[first:last]
        counted, among = limit.share_masks(true[rows], codes[rows], n_classes, group[rows])
        own_units = None if units is None else units[rows]
        shares.append(share(counted, among, weight[rows], own_units))
    return shares


def measure_period(
    places: np.ndarray,
    true: np.ndarray,
    codes: np.ndarray,
    error: np.ndarray,
    classes: np.ndarray,
    limits: Limits,
    group: np.ndarray,
    units: np.ndarray | None = None,
) -> Period:
    """Measure the decisions on some rows against the limits.

    The arrays are (n_rows,): the rows' places on the timeline, their true classes and
    decisions as class numbers, each answer's chance of error, their places in
    `limits.groups`, and the `units` that the intervals count.
    """
    answered, weight = codes < len(classes), np.ones(len(codes))
    if units is not None and limits.one_per_group:
        # The promise is about a random row of a new group, so all groups weigh the same.
        weight = 1 / np.bincount(units)[units]
    risk = share(codes != true, answered, weight, units)
    period = {
        "start": places.min(),
        "stop": places.max() + 1,
        "n_rows": len(places),
        "coverage": answered.mean(),
        "expected_risk": error[answered].mean() if answered.any() else np.nan,
        "risk": risk.value,
        "risk_low": risk.low,
        "risk_high": risk.high,
        "max_risk": limits.overall("max_risk").get(None, np.nan),
    }
    # A limit of the groups is also measured on all rows, with the level that they share.
    pooled = [
        Limit(kind, limits.overall(kind).get(label, np.nan), None, label)
        for kind, label in dict.fromkeys((limit.kind, limit.label) for limit in limits)
        if label is not None
    ]
    by_group = [limit for limit in limits if limit.group is not None]
    shown = [limit for limit in pooled + by_group if limit.kind in ("max_risk", "max_miss")]
    shares = measure_limits(shown, true, codes, len(classes), group, weight, units)
    group_names = distinct_names(limits.groups or [])
    for limit, found in zip(shown, shares, strict=True):
        name = "risk"
        if limit.label is not None:
            name = "miss" if limit.kind == "max_miss" else "class_risk"
            name += f"_{classes[limit.label]}"
        if limit.group is not None:
            name += f"[{group_names[limit.group]}]"
        period |= {
            name: found.value,
            f"max_{name}": limit.level,
            f"low_{name}": found.low,
            f"high_{name}": found.high,
            f"n_{name}": found.n_rows,
        }
    return period


def period_columns(periods: list[Period], timeline: Timeline) -> dict[str, np.ndarray]:
    """Return the table that a backtest and a replay give. A period may lack a group."""
    names = dict.fromkeys(name for period in periods for name in period)
    columns = {name: np.array([p.get(name, np.nan) for p in periods]) for name in names}
    if timeline.is_dated:
        columns["first_date"] = timeline.dates(columns["start"])
        columns["last_date"] = timeline.dates(columns["stop"] - 1)
    return columns
