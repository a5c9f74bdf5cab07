"""A threshold for each group and class, from a target and scored rows.

The rows that share a threshold are a *cell*: those of one group, and of one or all
predicted classes. A cell is written as a `Limit`, whose kind says how its threshold is
chosen. The limits on misses come first, and set the laxest threshold that a cell may take.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number, warn
from .._inputs.types import Numbers, Weights
from .._inputs.weights import check_weights
from ..metrics._curves import check_scores
from .average import meet_mean_risk, meet_objective
from .budget import meet_budget
from .cuts import JUST_ABOVE, NO_CLASS, Cuts, Scale
from .guarantee import count_periods, meet_guarantee, meet_miss
from .limits import RANGES, Layout, Level, Limit, Limits, Target
from .scored import Choice, ScoredRows
from .shortfalls import warn_of_a_placeholder, warn_of_shortfalls

# With fewer rows, a group's own budget or objective would be mostly noise.
_FEWEST_ROWS = 10
# Each budget for which all rows are pooled takes a pass over them, so more are rounded.
_MOST_POOLED = 100


class Rule(NamedTuple):
    """The chosen thresholds, with what they were held to and what they do."""

    cuts: Cuts  # With `by`, there is one more group, which stands for any new one.
    threshold: Level  # The same, as users see them.
    operating_point: Bunch
    limits: Limits
    codes: np.ndarray  # The decisions on the held-out rows.


def choose_rule(
    target: Target,
    rows: ScoredRows,
    layout: Layout,
    scale: Scale,
    calibration: str,
    *,
    quiet: bool = False,
) -> Rule:
    """Meet the target in each cell, and unless `quiet` warn where it is missed.

    `calibration` is as in `Limits`.
    """
    held_out = rows.take(rows.held_out)
    if target.kind != "threshold" and not held_out.weight.any():
        raise ValueError("sample_weight is zero for every held-out row.")
    limits = fitted_limits(target, rows, layout, calibration)
    cells = _cells(target, layout, scale)
    may_go_low = _classes_that_may_go_low(cells, layout, scale)

    @cache
    def on_all_rows(level: float) -> float:
        return _meet(Limit(target.kind, level), rows, limits, scale).threshold

    by_group = rows.split(rows.group, layout.n_groups)
    lowest, for_misses = _lowest_for_misses(limits, by_group, may_go_low, layout)
    can_pool = layout.groups is not None and target.kind in ("coverage", "gamma")
    pooled = _with_rounded_levels(on_all_rows, cells)

    table = np.full(lowest.shape, np.inf)
    on_folds = table.copy()
    choices = {}
    for cell in _in_order_of_choice(cells, held_out, len(layout.classes)):
        group = cell.group or 0
        classes = slice(None) if cell.label is None else cell.label
        is_low = cell.label is not None and bool(may_go_low[group, cell.label])
        own = _rows_of(cell, by_group[group], is_low)
        if is_low and cell.kind == "max_risk" and not quiet:
            warn_of_a_placeholder(cell, own, layout)
        n_rows = int(np.count_nonzero(own.weight[own.held_out]))
        if can_pool and n_rows < _FEWEST_ROWS:
            choice = Choice(pooled(cell.level), partial(_too_few_for_a_threshold, n_rows))
        else:
            laxest = float(lowest[group, classes].max())
            if target.kind == "max_risk" and may_go_low[group].any():
                laxest = max(laxest, _clear_of_other_cut(cell, table, may_go_low))
            choice = _meet(cell, own, limits, scale, laxest, is_low)
        table[group, classes] = on_folds[group, classes] = choice.threshold
        if choice.on_folds is not None:
            on_folds[group, classes] = choice.on_folds
        choices[cell] = choice
    if not quiet:
        warn_of_shortfalls(for_misses, limits, layout)
        warn_of_shortfalls([(cell, choices[cell]) for cell in cells], limits, layout)

    is_low_cut = may_go_low & (table <= 0.5)
    low_class = np.where(is_low_cut.any(axis=1), is_low_cut.argmax(axis=1), NO_CLASS)
    cuts = Cuts(table, low_class)
    codes = _decisions(held_out, Cuts(on_folds, low_class))
    threshold = _as_shown(scale.readable(table), cells, layout)
    point = _operating_point(threshold, held_out, codes, len(layout.classes))
    if any(cell.label is not None for cell in cells):
        never_referred = np.flatnonzero((table <= scale.floor).any(axis=0))
        point["never_referred"] = [layout.classes[k] for k in never_referred]

    if can_pool:
        cuts = _with_new_group(cuts, on_all_rows(_mean_level(cells, by_group)))
    elif layout.groups is not None:
        if target.kind == "threshold" and not layout.is_by_group(target):
            cuts = _with_new_group(cuts, table[0], low_class[0])
        else:  # Nothing is known of its risk, and a dict by group has no entry for it.
            cuts = _with_new_group(cuts, np.inf)
    return Rule(cuts, threshold, point, limits, codes)


def fitted_limits(
    target: Target, rows: ScoredRows, layout: Layout, calibration: str
) -> Limits:
    """Return the record of what a rule was held to, and on which rows."""
    weight = rows.weight[rows.held_out & (rows.weight > 0)]
    return Limits(
        layout.limits(**target.levels),
        layout.groups,
        target.delta,
        calibration,
        weighted=len(np.unique(weight)) > 1,
        n_rows=len(weight),
        n_periods=count_periods(rows, target.delta),
        targets=target.levels,
        one_per_group=target.one_per_group,
    )


def _cells(target: Target, layout: Layout, scale: Scale) -> list[Limit]:
    """Return the cells that the target names, and one for each class that it leaves out."""
    cells = []
    if target.kind != "max_miss":
        cells = layout.limits(**{target.kind: target.level})
    named = {(cell.group or 0, cell.label) for cell in cells}
    # A class without a limit is answered wherever the other limits allow.
    for group in range(layout.n_groups):
        if (group, None) in named:
            continue
        for label in np.flatnonzero(~layout.never_answer).tolist():
            if (group, label) not in named:
                cells.append(Limit("threshold", scale.floor, group, label))
    return cells


def _classes_that_may_go_low(
    cells: list[Limit], layout: Layout, scale: Scale
) -> np.ndarray:
    """Return the (n_groups, K) mask of where the user has asked for a low cut."""
    n_classes = len(layout.classes)
    asked = np.zeros((layout.n_groups, n_classes), dtype=bool)
    asking = [cell for cell in cells if cell.reaches_below_half(n_classes)]
    if not scale.is_binary_chance:
        if any(cell.kind == "max_risk" for cell in asking):
            warn(
                "A max_risk above 0.5 lets a class be answered below a chance of one half "
                'only with confidence="max_proba". Here it is answered only where it is '
                "the likelier class."
            )
        return asked
    for cell in asking:
        asked[cell.group or 0, cell.label] = True
    if all(cell.kind == "threshold" for cell in asking):
        # Two fixed thresholds under a half answer every row, with its likelier class.
        asked[asked.all(axis=1)] = False
    return asked


def _in_order_of_choice(
    cells: list[Limit], rows: ScoredRows, n_classes: int
) -> list[Limit]:
    """Put the classes with a limit on their risk first, and of those the rarer.

    Where two cuts would cross, the one that was chosen first keeps its rows.
    """
    support = np.bincount(rows.true, rows.weight, minlength=n_classes)
    return sorted(
        cells, key=lambda cell: (cell.kind != "max_risk", support[cell.label or 0])
    )


def _rows_of(cell: Limit, group_rows: ScoredRows, is_low: bool) -> ScoredRows:
    """Return the rows that the cell's threshold could answer."""
    if cell.label is None:
        return group_rows
    if is_low:
        return group_rows.all_answered_with(cell.label)
    return group_rows.take(group_rows.predicted == cell.label)


def _clear_of_other_cut(cell: Limit, table: np.ndarray, may_go_low: np.ndarray) -> float:
    """Return the laxest threshold of one of two classes that leaves the other its rows.

    A class's risk is certified for all the rows above its cut, so the two cuts must not
    cross. `table` holds inf for a threshold that has not been chosen yet.
    """
    assert cell.label is not None
    group, other = cell.group or 0, 1 - cell.label
    other_cut = table[group, other]
    if not may_go_low[group, other]:
        other_cut = max(other_cut, 0.5)  # It is answered only where it is likelier.
    if other_cut > 0.5 and not may_go_low[group, cell.label]:
        return -np.inf  # Each is answered only where it is likelier, so they cannot meet.
    if cell.kind == "threshold":
        return 1 - other_cut  # It has no limit, and loses the rows that lie on both cuts.
    return 1 - other_cut + JUST_ABOVE


def _meet(
    cell: Limit,
    rows: ScoredRows,
    limits: Limits,
    scale: Scale,
    lowest: float = -np.inf,
    is_low: bool = False,
) -> Choice:
    """Choose one cell's threshold. `lowest` is the laxest that the other limits allow."""
    if cell.kind == "threshold":
        return Choice(max(cell.level, lowest))
    if cell.kind == "coverage":
        return meet_budget(rows, cell.level)
    if cell.kind == "gamma":
        return meet_objective(rows, cell.level, scale.floor)
    if lowest == np.inf:  # The limit on misses has given its own warning.
        return Choice(np.inf)
    floor = scale.floor
    if is_low:
        floor, lowest = 0.0, max(lowest, 0.0)
    if limits.delta is None:
        return meet_mean_risk(rows, cell.level, lowest)
    delta = limits.delta / len(limits)  # Bonferroni: one delta covers all the limits.
    return meet_guarantee(
        rows, cell.level, delta, floor, lowest, limits.n_periods, is_low_cut=is_low
    )


def _lowest_for_misses(
    limits: Limits, by_group: list[ScoredRows], may_go_low: np.ndarray, layout: Layout
) -> tuple[np.ndarray, list[tuple[Limit, Choice]]]:
    """Return the (n_groups, K) laxest thresholds that keep every limit on misses.

    They come with the choice that each limit made alone.
    """
    delta = limits.delta
    if delta is not None:
        delta /= len(limits)
        if limits.calibration == "cross":
            delta /= 2  # This test is exact, so it has no slack for dependent folds.

    lowest, choices = np.full(may_go_low.shape, -np.inf), []
    for limit in limits:
        if limit.kind != "max_miss":
            continue
        assert limit.label is not None
        group = limit.group or 0
        others = np.arange(len(layout.classes)) != limit.label
        rows = by_group[group]
        if may_go_low[group, others].any():  # Then any row of the class can be missed.
            rows = rows.all_answered_with(1 - limit.label)
        choice = meet_miss(rows, limit.label, limit.level, delta, limits.n_periods)
        lowest[group, others] = np.maximum(lowest[group, others], choice.threshold)
        choices.append((limit, choice))
    return lowest, choices


def _with_rounded_levels(
    on_all_rows: Callable[[float], float], cells: list[Limit]
) -> Callable[[float], float]:
    """Round many distinct levels up, so that they share their passes over the rows."""
    if len({cell.level for cell in cells}) <= _MOST_POOLED:
        return on_all_rows
    return lambda level: on_all_rows(np.ceil(level * _MOST_POOLED) / _MOST_POOLED)


def _too_few_for_a_threshold(n_rows: int) -> str:
    return (
        f"A threshold of its own needs {_FEWEST_ROWS} rows, and it has {n_rows}. It takes "
        "that of all rows together."
    )


def _mean_level(cells: list[Limit], by_group: list[ScoredRows]) -> float:
    """Return the groups' mean level, by their weight. Equal levels give just that level."""
    weights = [rows.weight[rows.held_out].sum() for rows in by_group]
    levels = [cell.level for cell in cells]
    return float(np.clip(np.average(levels, weights=weights), min(levels), max(levels)))


def _with_new_group(
    cuts: Cuts, thresholds: float | np.ndarray, low_class: int = NO_CLASS
) -> Cuts:
    """Add the thresholds of the groups that `fit` did not see."""
    row = np.broadcast_to(thresholds, cuts.table.shape[1])
    return Cuts(np.vstack([cuts.table, row]), np.append(cuts.low_class, low_class))


def _decisions(rows: ScoredRows, cuts: Cuts) -> np.ndarray:
    """Return each row's answer, or K for an abstention."""
    n_classes = cuts.table.shape[1]
    is_sure = rows.answered(cuts.table[rows.group, rows.predicted])
    codes = np.where(is_sure, rows.predicted, n_classes)
    for label in set(cuts.low_class.tolist()) - {NO_CLASS}:
        reaches = rows.all_answered_with(label).answered(cuts.table[rows.group, label])
        codes[reaches & (cuts.low_class[rows.group] == label)] = label
    return codes


def _as_shown(table: np.ndarray, cells: list[Limit], layout: Layout) -> Level:
    """Return the thresholds in the form that the target was given in."""
    is_by_class = {cell.group or 0 for cell in cells if cell.label is not None}
    entries: list[Level] = []
    for group, thresholds in enumerate(table.tolist()):
        if group in is_by_class:
            entries.append(dict(zip(layout.classes, thresholds, strict=True)))
        else:
            entries.append(thresholds[0])
    if layout.groups is None:
        return entries[0]
    return dict(zip(layout.groups, entries, strict=True))


def _operating_point(
    threshold: Level, rows: ScoredRows, codes: np.ndarray, n_classes: int
) -> Bunch:
    """Return the coverage and the risk of these decisions on the rows."""
    answered = rows.weight * (codes < n_classes)
    # A low cut can answer with the other of two classes than the likeliest.
    wrong = np.where(codes == rows.predicted, 1 - rows.correct, codes != rows.true)
    wrong[np.isnan(rows.correct)] = np.nan
    with np.errstate(invalid="ignore"):  # A share of no rows is NaN.
        return Bunch(
            threshold=threshold,
            coverage=float(answered.sum() / rows.weight.sum()),
            risk=float(answered @ wrong / answered.sum()),
            n_rows=int(np.count_nonzero(rows.weight)),
        )


def choose_threshold(
    correct: Numbers,
    confidence: Numbers,
    *,
    gamma: float = 0.7,
    coverage: float | None = None,
    max_risk: float | None = None,
    delta: float | None = 0.1,
    sample_weight: Weights = None,
) -> Bunch:
    """Choose a threshold for a score on any scale, such as a log-probability.

    Answer where ``confidence >= threshold``. Give at most one of `coverage` and
    `max_risk`; with neither, the threshold is the best one for the objective at `gamma`.
    The rows must be new to the model that scored them.

    Parameters
    ----------
    correct : array-like of bool, of shape (n_samples,), or None
        Whether each answer was right. A budget does not need it.
    confidence : array-like of shape (n_samples,)
        Finite scores; higher means safer.
    gamma : float in [0, 1], default=0.7
        What an abstention is worth.
    coverage : float in (0, 1], default=None
        A budget: the share of rows to answer.
    max_risk : float in (0, 1), default=None
        The highest error rate among answered rows. See :doc:`/guarantee`.
    delta : float in (0, 1) or None, default=0.1
        The chance that the risk is above `max_risk`. With None there is no guarantee,
        and `max_risk` is met on average.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights. A guarantee refuses them.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        threshold : float
            ``inf`` abstains on every row, and ``-inf`` on none.
        coverage : float
            The share of these rows that it answers.
        risk : float
            The error rate among those; NaN if there are none, or without `correct`.
        n_rows : int
            The number of rows, without those of weight zero.

    Examples
    --------
    >>> from sklearn_humble import choose_threshold
    >>> log_probability = [-0.1, -0.5, -1.0, -2.0, -4.0]
    >>> choose_threshold([True, True, True, False, True], log_probability, coverage=0.6)
    {'threshold': -1.5, 'coverage': 0.6, 'risk': 0.0, 'n_rows': 5}
    """
    levels = {"coverage": coverage, "max_risk": max_risk}
    for name, level in levels.items():
        if level is not None:
            check_number(level, name, RANGES[name])
    target = Target.of(gamma, delta, None, **levels)
    target.check_weights(sample_weight)
    if correct is None:
        if target.needs_labels:
            raise ValueError("correct is None, and only coverage can be met without it.")
        _, confidence = check_scores(np.ones(np.size(confidence)), confidence)
        right = np.full(len(confidence), np.nan)
    else:
        wrong, confidence = check_scores(correct, confidence)
        right = 1.0 - wrong
    rows = ScoredRows.of(confidence, right, check_weights(sample_weight, len(right)))
    one_class = Layout([0], np.zeros(1, dtype=bool), None)
    return choose_rule(target, rows, one_class, Scale(), "given").operating_point
