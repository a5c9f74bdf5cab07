"""Judge a model as it will be used: trained on the past, deciding the future."""

from datetime import timedelta
from itertools import pairwise
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from ._folds import Split, keep_apart
from ._inputs.checks import blaming, check_jobs, check_number
from ._inputs.containers import take_rows
from ._inputs.labels import encode
from ._inputs.types import Estimator, Features, Labels
from ._wrapping.cross_fit import FitJob, Splitter
from ._wrapping.fit_params import group_params
from ._wrapping.nesting import group_codes_of, limits_of
from ._wrapping.periods import Period, Timeline, check_rows, measure_period, period_columns
from ._wrapping.reading import decisions_of, predicted_codes
from .metrics._intervals import unit_numbers

__all__ = ["backtest"]

_Gap: TypeAlias = int | timedelta | np.timedelta64
_TURNS = 5  # Of the groups that come back in a period, one in so many is judged.


def backtest(
    model: Estimator,
    X: Features,
    y: Labels,
    *,
    cv: Splitter = 5,
    n_jobs: int | None = None,
    gap: _Gap = 0,
    groups: Labels = None,
) -> dict[str, np.ndarray]:
    """Fit on the past and decide the next period, for each of several periods.

    The rows follow the model's ``time_column``, or the column or index of times that they
    are sorted by. Rows without dates are taken as they come. If X has dates and is sorted
    by none of them, it is refused.

    Parameters
    ----------
    model : classifier
        One of ours or any other, also in a pipeline or a search. Each period fits a clone.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        Rows in any form that the model takes.
    y : array-like of shape (n_samples,)
        Class labels.
    cv : int, cross-validation splitter or iterable of splits, default=5
        The number of periods. The rows are cut into ``cv + 1`` blocks, of which the first
        only trains. Rows of one time stay together, so there may be fewer periods. A
        splitter, such as :class:`~sklearn.model_selection.TimeSeriesSplit`, gets the rows
        in time order, and must train on earlier rows only.
    n_jobs : int, default=None
        The number of periods to fit in parallel.
    gap : int or timedelta, default=0
        How late labels come. So many rows before each period, or the rows of so long a
        time before it, are left out of its training rows.
    groups : array-like of shape (n_samples,), default=None
        Whom each row is about, such as a patient. Each period is then judged on groups that
        its model was not trained on: the new ones, and one in five of those that come
        back, whose earlier rows are left out. The intervals count groups, and the groups
        reach a model whose ``fit`` takes them. Under a guarantee, which is about a random
        row of a new group, each group weighs the same in the risks and misses.

    Returns
    -------
    dict of ndarray of shape (n_periods,)
        Columns for a data frame, or for :class:`~sklearn_humble.plot.BacktestDisplay`.

        start, stop, n_rows
            The period is ``start:stop`` of the rows in time order. ``n_rows`` of them were
            judged, which without `groups` is all.
        n_groups
            With `groups`, the number of those that were judged.
        coverage
            The share of its rows that were answered.
        expected_risk
            The share of wrong answers that the model's probabilities foretold.
        risk, risk_low, risk_high
            The share that were wrong, or NaN without answers, and a 95% interval that
            takes the rows, or else the groups, for independent.
        max_risk
            The limit that the model promised, or NaN unless it has one for all answers.
        miss_fraud, max_miss_fraud
            For each class in ``max_miss``, here "fraud": the share of its rows that got a
            wrong answer, and the limit. ``low_miss_fraud`` and ``high_miss_fraud`` are the
            interval, and ``n_miss_fraud`` counts the rows that the share is of.
        class_risk_fraud, max_class_risk_fraud
            The same five columns for each class in ``max_risk``: the share of the answers
            "fraud" that were wrong.
        risk[north], miss_fraud[north]
            The same five columns for each limit of a group, here "north".
        gap
            With a `gap`, the number of rows between the training rows and the period.
        first_date, last_date
            If the rows follow dates, those that the period spans, in their own time zone.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble import ThresholdAbstainer
    >>> from sklearn_humble.model_selection import backtest
    >>> X, y = make_classification(1200, class_sep=2, random_state=0)
    >>> y[900:] = 1 - y[900:]  # The world changes.
    >>> model = ThresholdAbstainer(LogisticRegression(), max_risk=0.1, delta=None)
    >>> periods = backtest(model, X, y, cv=3)
    >>> (periods["risk_low"] > periods["max_risk"]).tolist()
    [False, False, True]
    """
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise TypeError(f"backtest needs a classifier, got {model!r}.")
    check_jobs(n_jobs)
    y = check_rows(X, y)
    timeline = _timeline(model, X, y)
    units, params = None, {}
    if groups is not None:
        units = unit_numbers(groups, len(y))
        params = group_params(model, units)
    job = FitJob(model, X, y, params)

    spans = [_with_gap(gap, split, timeline) for split in _splits(cv, job, timeline)]
    splits = spans
    if units is not None:
        splits = _with_groups_apart(spans, units[timeline.order])
    periods = Parallel(n_jobs=n_jobs)(
        delayed(_run_period)(job, timeline.order, split, units) for split in splits
    )
    for period, (train, test) in zip(periods, spans, strict=True):
        period |= {"start": test.min(), "stop": test.max() + 1}
        if gap:
            period["gap"] = test.min() - train.max() - 1
    return period_columns(periods, timeline)


def _timeline(model: Estimator, X: Features, y: np.ndarray) -> Timeline:
    """Return the rows' order in time. Refuse dates that the rows are not sorted by."""
    timeline = Timeline.of(model, X, y, quiet=True)
    if timeline.ignores_dates:
        raise ValueError(
            "X has dates but is sorted by none of them, so a backtest might train on the "
            "future. Sort X and y by the time of each row. If they are in that order, and "
            "the dates are others, such as birthdays, give X the rows' times as a column "
            "or as its index, or set the model's time_column to None."
        )
    return timeline


def _splits(cv: Splitter, job: FitJob, timeline: Timeline) -> list[Split]:
    """Return the places on the timeline that train and that test, for each period."""
    places = np.arange(len(timeline.order))
    if cv is None or isinstance(cv, Real):
        check_number(cv, "cv", f"[1, {len(places)})", integer=True)
        assert isinstance(cv, Integral)
        edges = timeline.edges(int(cv) + 1)
        return [(places[:start], places[start:stop]) for start, stop in pairwise(edges[1:])]
    pairs = check_cv(cv).split(take_rows(job.X, timeline.order), job.y[timeline.order])
    splits = [(places[train], places[test]) for train, test in pairs]
    if not splits or not all(len(a) and len(b) and a.max() < b.min() for a, b in splits):
        raise ValueError(
            "cv must train each period on earlier rows only, as TimeSeriesSplit does, "
            f"got {cv!r}."
        )
    return splits


def _with_gap(gap: _Gap, split: Split, timeline: Timeline) -> Split:
    """Leave out the training rows whose labels had not come when the period began."""
    train, test = split
    if isinstance(gap, timedelta | np.timedelta64):
        if timeline.times is None or not timeline.is_dated:
            raise ValueError(
                f"gap={gap!r} needs rows that follow dates, and these do not. Sort X by "
                "its column of dates, or give the gap as a number of rows."
            )
        if seconds := _in_seconds(gap):
            train = train[timeline.times[train] < timeline.times[test.min()] - seconds]
    elif isinstance(gap, Integral) and not isinstance(gap, bool) and gap >= 0:
        train = train[train < test.min() - gap]
    else:
        raise ValueError(
            "gap must be a number of rows, or a timedelta such as timedelta(days=30), "
            f"got {gap!r}."
        )
    if not len(train):
        raise ValueError(
            f"gap={gap!r} leaves no training rows for the period that starts at row "
            f"{test.min():,}. Give a shorter gap, or fewer periods."
        )
    return train, test


def _with_groups_apart(splits: list[Split], units: np.ndarray) -> list[Split]:
    """Leave no group on both sides of a split. `units` are in the order of time."""
    result = []
    for number, (train, test) in enumerate(splits):
        returning = np.intersect1d(units[train], units[test])
        first = number % min(_TURNS, max(len(returning), 1))
        own_train, own_test = keep_apart(
            train, test, units, has_turn=np.isin(units, returning[first::_TURNS])
        )
        if not len(own_train):
            raise ValueError(
                f"The rows before row {test.min():,} are all of one group, which comes "
                "back in that period. Give fewer periods, or finer groups."
            )
        result.append((own_train, own_test))
    return result


def _in_seconds(gap: timedelta | np.timedelta64) -> float:
    if isinstance(gap, timedelta):
        seconds = gap.total_seconds()
    elif np.datetime_data(gap.dtype)[0] == "generic":
        raise ValueError(f'gap needs a unit, as in np.timedelta64(30, "D"), got {gap!r}.')
    else:
        seconds = float(gap.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if not seconds >= 0:
        raise ValueError(f"gap must be a time of at least 0, got {gap!r}.")
    return seconds


def _run_period(
    job: FitJob, order: np.ndarray, split: Split, units: np.ndarray | None
) -> Period:
    """Fit and measure one split of places on the timeline, where X's rows have `order`."""
    train, test = split
    # Not `FitJob.fit_on`, which shows the fitted model what the later rows look like.
    estimator, X, y, params = job.part(order[train])
    model = clone(estimator)
    with blaming(f"The fit on {len(train):,} earlier rows"):
        model.fit(X, y, **params)
    X, classes = job.rows(order[test], order[train]), np.asarray(model.classes_)
    if hasattr(model, "predict_proba"):
        decisions = decisions_of(model, X)
        codes, proba = decisions.codes, decisions.opinion.proba
        # An abstention has the code K. Its chance of error is not used.
        error = 1 - proba[np.arange(len(codes)), np.minimum(codes, len(classes) - 1)]
    else:
        codes, error = predicted_codes(model, X), np.full(len(test), np.nan)
    true, group = encode(job.y[order[test]], classes), group_codes_of(model, X)
    measured = test, true, codes, error, classes, limits_of(model), group
    if units is None:
        return measure_period(*measured)
    units = units[order[test]]
    return measure_period(*measured, units) | {"n_groups": len(np.unique(units))}
