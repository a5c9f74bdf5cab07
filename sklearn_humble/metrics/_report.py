"""Predictions broken down by class and by group."""

from collections.abc import Container
from typing import Any, TypeAlias

import numpy as np

from .._inputs.checks import as_floats, check_number
from .._inputs.groups import distinct_groups, group_codes, read_by
from .._inputs.labels import check_labels, check_same_type, positions
from .._inputs.names import as_written, distinct_names
from .._inputs.types import Label, Labels, Weights
from .._inputs.weights import check_weights
from ._outcomes import RowOutcomes, read_outcomes

# The figures of one class or group, by the name of their column.
_Line: TypeAlias = dict[str, float]


def abstention_confusion_matrix(
    y_true: Labels,
    y_pred: Labels,
    *,
    labels: Labels = None,
    abstain_label: Label = "auto",
    sample_weight: Weights = None,
) -> np.ndarray:
    """Count rows by true class and by decision, with abstention last.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True labels, and predicted labels and abstentions.
    labels : array-like of shape (n_classes,), default=None
        The classes to show, in order; by default all that occur, sorted. Rows whose
        label or answer is not among them are left out.
    abstain_label : str or number, default="auto"
        As in :func:`abstention_score`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights, which are summed in the place of counts.

    Returns
    -------
    ndarray of shape (n_classes, n_classes + 1)
        Entry ``[i, j]`` counts rows of class ``i`` that are predicted as ``j``.

    Examples
    --------
    >>> abstention_confusion_matrix([0, 0, 1, 1], [0, -1, 0, 1])
    array([[1, 0, 1],
           [1, 1, 0]])
    """
    rows = read_outcomes(y_true, y_pred, abstain_label)
    weight = _weights(sample_weight, len(rows.right))
    classes = _classes(rows, labels)
    n = len(classes)  # As a position, n is a label that is not shown, or an abstention.
    true, decided = positions(rows.y_true, classes), np.full(len(rows.y_true), n)
    decided[rows.answered] = positions(rows.answers, classes)
    shown = (true < n) & ((decided < n) | ~rows.answered)
    cell = true * (n + 1) + decided
    return _count(cell, shown, weight, n * (n + 1)).reshape(n, n + 1)


def abstention_report(
    y_true: Labels,
    y_pred: Labels,
    *,
    gamma: float | None = None,
    labels: Labels = None,
    abstain_label: Label = "auto",
    output_dict: bool = False,
    sample_weight: Weights = None,
    by: Labels = None,
) -> str | dict[str, Any]:
    """Report coverage, selective risk and precision for each class, and by group.

    Coverage, risk, objective and support are those of the rows that truly belong to the
    class. Precision is the share of right answers among those that name the class.

    A `max_risk` by class therefore bounds one less the precision, and not the selective
    risk of that line. A `max_miss` bounds the line's risk times its coverage.
    :func:`~sklearn_humble.report.make_report` shows each limit beside its own figure.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True labels, and predicted labels and abstentions.
    gamma : float in [0, 1], default=None
        If given, the objective at this gamma is reported too.
    labels : array-like of shape (n_classes,), default=None
        The classes to list, in order; by default all that occur, sorted. The overall
        line always covers every row.
    abstain_label : str or number, default="auto"
        As in :func:`abstention_score`.
    output_dict : bool, default=False
        Return a dictionary instead of text.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.
    by : array-like of shape (n_samples,), default=None
        The group of each row, for a second table with a line for each group. Several
        columns give a group for each combination. Missing values form the group None.

    Returns
    -------
    str or dict
        The dictionary maps ``str(label)``, and then ``"overall"``, to a dictionary of
        ``"coverage"``, ``"selective_risk"``, ``"objective"`` (with `gamma`),
        ``"support"`` and ``"precision"``. With `by`, ``"groups"`` maps ``str(group)`` to
        the same without the precision. A share of no rows is NaN. If a class is itself
        named ``"overall"`` or ``"groups"``, our key is ``"overall_"`` or ``"groups_"``.

    Examples
    --------
    >>> y_true, y_pred = ["a", "a", "b", "b"], ["a", "abstain", "a", "b"]
    >>> print(abstention_report(y_true, y_pred, by=["east", "west", "west", "east"]))
             coverage  selective risk  support  precision
    a           0.500           0.000        2      0.500
    b           1.000           0.500        2      1.000
    overall     0.750           0.333        4      0.667
    <BLANKLINE>
    group  coverage  selective risk  support
    east      1.000           0.000        2
    west      0.500           1.000        2
    """
    if gamma is not None:
        check_number(gamma, "gamma", "[0, 1]")
    rows = read_outcomes(y_true, y_pred, abstain_label)
    weight = _weights(sample_weight, len(rows.right))
    report = _by_class(rows, _classes(rows, labels), gamma, weight)
    groups = None
    if by is not None:
        groups = _by_group(rows, by, gamma, weight)

    if output_dict:
        if groups is None:
            return report
        return report | {_free_name("groups", report): groups}
    text = _as_text(report, "")
    if groups is not None:
        text += "\n\n" + _as_text(groups, "group")
    return text


def _by_class(
    rows: RowOutcomes, classes: np.ndarray, gamma: float | None, weight: Weights
) -> dict[str, _Line]:
    """Return a line for each class, and then one for all rows."""
    n = len(classes)  # It is also the position of any label that is not listed.
    true = positions(rows.y_true, classes)
    lines = _lines(rows, true, n, gamma, weight)
    lines += _lines(rows, np.zeros_like(true), 1, gamma, weight)

    # The precision goes by the answer, and not by the true class.
    given = np.zeros_like(true)
    given[rows.answered] = positions(rows.answers, classes)
    right = _count(given, rows.right, weight, n + 1)
    answered = _count(given, rows.answered, weight, n + 1)
    right[n], answered[n] = right.sum(), answered.sum()  # The overall line has every row.
    with np.errstate(invalid="ignore"):
        for line, precision in zip(lines, (right / answered).tolist(), strict=True):
            line["precision"] = precision
    names = [str(label) for label in classes.tolist()]
    return dict(zip([*names, _free_name("overall", names)], lines, strict=True))


def _by_group(
    rows: RowOutcomes, by: Labels, gamma: float | None, weight: Weights
) -> dict[str, _Line]:
    labels = read_by(by, None, len(rows.y_true))
    groups = distinct_groups(labels)
    names = list(map(str, groups))
    if len(set(names)) < len(names):  # As for 1 and "1".
        names = list(map(repr, groups))
    lines = _lines(rows, group_codes(labels, groups), len(groups), gamma, weight)
    return dict(zip(names, lines, strict=True))


def _lines(
    rows: RowOutcomes, keys: np.ndarray, n_keys: int, gamma: float | None, weight: Weights
) -> list[_Line]:
    """Return the figures of the rows of each key from 0 to ``n_keys - 1``."""
    masks = rows.labelled, rows.answered, rows.wrong
    support, answered, wrong = (_count(keys, mask, weight, n_keys) for mask in masks)
    with np.errstate(invalid="ignore"):
        columns = {"coverage": answered / support, "selective_risk": wrong / answered}
        if gamma is not None:
            reward = answered - wrong + gamma * (support - answered)
            columns["objective"] = reward / support
    columns["support"] = support
    return [{name: v[i].item() for name, v in columns.items()} for i in range(n_keys)]


def _free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _classes(rows: RowOutcomes, labels: Labels) -> np.ndarray:
    if labels is None:
        answers = rows.answers
        # Boolean labels were widened to integers, to make room for the marker.
        if rows.y_true.dtype == bool and np.isin(answers, (0, 1)).all():
            answers = answers.astype(bool)
        return np.union1d(rows.y_true, answers)
    classes = check_labels(labels, "labels")
    check_same_type(classes, rows.y_true, "labels", "y_true")
    if len(np.unique(classes)) < len(classes):
        raise ValueError(f"labels must be distinct, got {classes.tolist()}.")
    return classes


def _weights(sample_weight: Weights, n_rows: int) -> np.ndarray | None:
    """Check the weights, and keep their scale, since their sums are shown."""
    if sample_weight is None:
        return None
    check_weights(sample_weight, n_rows)
    return as_floats(sample_weight, "sample_weight")


def _count(keys: np.ndarray, mask: np.ndarray, weight: Weights, n_keys: int) -> np.ndarray:
    """Count the masked rows of each key, or sum their weights."""
    if weight is not None:
        weight = weight[mask]
    return np.bincount(keys[mask], weight, minlength=n_keys)[:n_keys]


def _as_text(report: dict[str, _Line], title: str) -> str:
    keys = next(iter(report.values()))
    table = [[title, *(key.replace("_", " ") for key in keys)]]
    for name, line in zip(distinct_names(list(report)), report.values(), strict=True):
        # A newline or a terminal escape in a label must not act on the table.
        if as_written(name) != name:
            name = repr(name)
        table.append([name, *(_cell(key, line[key]) for key in keys)])
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in table
    )


def _cell(key: str, value: float) -> str:
    if key == "support":  # A count, or a sum of weights.
        return f"{value:.10g}"
    return f"{value:.3f}"
