"""Run a queue over past rows whose labels are all known."""

from collections import deque

import numpy as np

from .._inputs.checks import check_number
from .._inputs.containers import take_rows
from .._inputs.labels import encode, positions
from .._inputs.types import Features, Labels
from .._rules.limits import Limits
from .._wrapping.periods import (
    Period,
    Timeline,
    check_rows,
    measure_period,
    period_columns,
)
from ._desk.candidates import N_CANDIDATES
from ._desk.columns import Columns
from ._policy.plan import group_places
from ._policy.settings import Settings
from ._queue import ReviewQueue
from ._queue.renaming import under_todays_names
from ._queue.retraining import LostClassError, check_trainable


def replay(
    queue: ReviewQueue,
    X: Features,
    y: Labels,
    *,
    batch_size: int = 200,
    delay: int = 3,
    retrain_every: int | None = None,
    X_past: Features = None,
    y_past: Labels = None,
) -> dict[str, np.ndarray]:
    """Show how a queue would have done on past rows, with labels that come late.

    The queue learns only the labels that it asks for, but the result counts every answer.

    Parameters
    ----------
    queue : ReviewQueue
        It stays as it is, since a copy does the work.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        Rows that are new to the model. They are taken in the order of their time column
        if there is one, and otherwise as they come.
    y : array-like of shape (n_samples,)
        Their true labels. An answer to a row of a class that the model lacks is wrong.
    batch_size : int, default=200
        How many rows are routed at once.
    delay : int, default=3
        How many further batches are routed before a batch's labels come.
    retrain_every : int, default=None
        After each so many rows, call :meth:`ReviewQueue.retrain` on all rows so far.
    X_past, y_past : array-like, default=None
        The rows and labels that the model was trained on, for `retrain_every`.

    Returns
    -------
    dict of ndarray
        The columns of :func:`~sklearn_humble.model_selection.backtest`, with a row for each
        batch. :class:`~sklearn_humble.plot.BacktestDisplay` draws them. With
        `retrain_every`, ``swapped`` marks the first batch of each new model.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble.review import ReviewQueue, replay
    >>> X, y = make_classification(2000, flip_y=0.1, random_state=0)
    >>> queue = ReviewQueue(LogisticRegression().fit(X[:1000], y[:1000]), max_risk=0.08)
    >>> replay(queue, X[1000:], y[1000:])["stop"].tolist()
    [200, 400, 600, 800, 1000]
    """
    if not isinstance(queue, ReviewQueue):
        raise TypeError(f"queue must be a ReviewQueue, got {queue!r}.")
    check_number(batch_size, "batch_size", "[1, inf)", integer=True)
    check_number(delay, "delay", "[0, inf)", integer=True)
    queue = queue._copy_in_memory()
    y = under_todays_names(check_rows(X, y), queue._renamed())
    if retrain_every is not None:
        check_number(retrain_every, "retrain_every", "[1, inf)", integer=True)
        check_trainable(queue.model, X_past, y_past)
    elif X_past is not None or y_past is not None:
        raise ValueError("X_past and y_past are for retraining, and need retrain_every.")

    timeline = Timeline.of(queue.model, X)
    periods, swapped = [], []
    pending: deque[np.ndarray] = deque()  # for each batch, the rows that people have
    has_labels = False
    for start in range(0, len(y), batch_size):
        is_due = retrain_every is not None and start % retrain_every < batch_size
        swapped.append(
            is_due
            and has_labels
            and _retrain(queue, X, timeline.order[:start], X_past, y_past)
        )

        rows = timeline.order[start : start + batch_size]
        batch = take_rows(X, rows)
        routed = queue.route(batch, rows)  # A row's id is its position in X.
        settings = queue._model_setup().settings
        periods.append(_measure(settings, batch, y[rows], routed, start))

        pending.append(rows[routed["abstained"] | routed["audit"]])
        if len(pending) > delay and len(due := pending.popleft()):
            queue.feedback(due, y[due], new_classes=True)
            has_labels = True

    columns = period_columns(periods, timeline)
    if retrain_every is not None:
        columns["swapped"] = np.array(swapped)
    return columns


def _retrain(
    queue: ReviewQueue, X: Features, rows: np.ndarray, X_past: Features, y_past: Labels
) -> bool:
    """Retrain on these rows of X, and tell whether a new model took over."""
    try:
        result = queue.retrain(take_rows(X, rows), rows, X_past=X_past, y_past=y_past)
    except LostClassError:  # In service too, the model would stay until such a row came.
        return False
    return result.swapped


def _measure(
    settings: Settings, X: Features, y: np.ndarray, routed: Columns, start: int
) -> Period:
    """Measure a routed batch against the queue's limits, by all of its true labels."""
    names: list = [None]
    classes, group = settings.classes, np.ones(len(y), np.intp)
    if (groups := settings.groups_of(X)) is not None:
        names, group = group_places(names, groups)
    limits = Limits(settings.limits(names[1:]), names[1:] or None)
    codes, error = positions(routed["answer"], classes), np.ones(len(y))
    for rank in range(1, min(len(classes), N_CANDIDATES) + 1):
        is_answer = positions(routed[f"candidate_{rank}"], classes) == codes
        error -= is_answer * routed[f"probability_{rank}"]
    places = start + np.arange(len(y))
    return measure_period(
        places, encode(y, classes), codes, error, classes, limits, group - 1
    )
