"""A threshold for each group and class, from a target and scored rows.

The rows that share a threshold are a *cell*: those of one group, and of one or all
predicted classes. A cell is written as a `Limit`, whose kind says how its threshold is
chosen. The limits on misses come first, and set the laxest threshold that a cell may take.
`cuts.py` says what a low cut is, and `limits.py` what a target and a group are.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number
from .._inputs.types import Numbers, Weights
from .._inputs.weights import check_weights
from ..metrics._curves import check_scores
from .average import meet_mean_risk, meet_objective
from .budget import meet_budget
from .cuts import JUST_ABOVE, NO_CLASS, Cuts, Scale
from .guarantee import count_periods, meet_guarantee, meet_miss
from .limits import RANGES, Layout, Level, Limit, Limits, Target
from .scored import Choice, ScoredRows
from .shortfalls import warn_of_a_vacuous_limit, warn_of_no_low_cut, warn_of_shortfalls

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
    search = _Search(target, rows, layout, scale, limits)
    search.meet_limits_on_misses()
    search.meet_cells()
    if not quiet:
        search.warn()

    cuts = search.cuts()
    codes = _decisions(held_out, cuts._replace(table=search.on_folds))
    threshold = _as_given(scale.readable(cuts.table), search.cells, layout)
    point = _operating_point(threshold, held_out, codes, len(layout.classes))
    if any(cell.label is not None for cell in search.cells):
        never_referred = np.flatnonzero((cuts.table <= scale.floor).any(axis=0))
        point["never_referred"] = [layout.classes[k] for k in never_referred]
    if layout.groups is not None:
        cuts = search.with_new_group(cuts)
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


class _Search:
    """Fills in the table of thresholds. Its arrays have the shape (n_groups, K)."""

    def __init__(
        self, target: Target, rows: ScoredRows, layout: Layout, scale: Scale, limits: Limits
    ) -> None:
        self.target, self.rows, self.layout = target, rows, layout
        self.scale, self.limits = scale, limits
        self.by_group = rows.split(rows.group, layout.n_groups)
        self.cells = _cells(target, layout, scale)
        self.may_go_low = _classes_that_may_go_low(self.cells, layout, scale)
        # A budget or a price means the same for all groups, so they can share their rows.
        self.can_pool = layout.groups is not None and target.kind in ("coverage", "gamma")
        self.n_levels = len({cell.level for cell in self.cells})

        shape = self.may_go_low.shape
        self.laxest = np.full(shape, -np.inf)  # The laxest that the limits on misses allow.
        self.table = np.full(shape, np.inf)
        self.on_folds = np.full(shape, np.inf)  # See `Choice`.
        self.for_misses: dict[Limit, Choice] = {}
        self.for_cells: dict[Limit, Choice] = {}
        self.pooled: dict[float, float] = {}  # The threshold of all rows, by level.

    def meet_limits_on_misses(self) -> None:
        """Fill in `laxest`. A limit on one class's misses restrains all other answers."""
        for limit in self.limits:
            if limit.kind != "max_miss":
                continue
            assert limit.label is not None
            delta = self._delta_of_one_limit()
            if delta is not None and self.limits.calibration == "cross":
                delta /= 2  # This test is exact, so it has no slack for dependent folds.
            group = limit.group or 0
            others = np.arange(len(self.layout.classes)) != limit.label
            rows = self.by_group[group]
            if self.may_go_low[group, others].any():  # Then any of its rows can be missed.
                rows = rows.all_answered_with(1 - limit.label)
            choice = meet_miss(rows, limit.label, limit.level, delta, self.limits.n_periods)
            laxest = self.laxest[group, others]
            self.laxest[group, others] = np.maximum(laxest, choice.threshold)
            self.for_misses[limit] = choice

    def meet_cells(self) -> None:
        """Fill in `table`: first for classes with a limit on their risk, the rarer first.

        Where two cuts would cross, the one that was chosen first keeps its rows.
        """
        support = np.bincount(self.rows.true, self.rows.weight, len(self.layout.classes))

        def priority(cell: Limit) -> tuple[bool, float]:
            return cell.kind != "max_risk", support[cell.label or 0]

        for cell in sorted(self.cells, key=priority):
            choice = self.for_cells[cell] = self._choose(cell)
            self.table[_table_index(cell)] = self.on_folds[_table_index(cell)] = (
                choice.threshold
            )
            if choice.on_folds is not None:
                self.on_folds[_table_index(cell)] = choice.on_folds

    def cuts(self) -> Cuts:
        """Return the table. A class that may have a low cut has one from 0.5 down."""
        is_low = self.may_go_low & (self.table <= 0.5)
        low_class = np.where(is_low.any(axis=1), is_low.argmax(axis=1), NO_CLASS)
        return Cuts(self.table, low_class)

    def with_new_group(self, cuts: Cuts) -> Cuts:
        """Add the thresholds of any group that `fit` did not see."""
        # Nothing is known of its risk, and a dict by group has no entry for it.
        thresholds, low_class = np.full(len(self.layout.classes), np.inf), NO_CLASS
        if self.can_pool:
            weights = [rows.weight[rows.held_out].sum() for rows in self.by_group]
            levels = [cell.level for cell in self.cells]
            # The clip undoes rounding, so that equal levels give just that level.
            level = np.clip(np.average(levels, weights=weights), min(levels), max(levels))
            thresholds[:] = self._on_all_rows(float(level))
        elif self.target.kind == "threshold" and not self.layout.is_by_group(self.target):
            thresholds, low_class = cuts.table[0], cuts.low_class[0]
        table = np.vstack([cuts.table, thresholds])
        return Cuts(table, np.append(cuts.low_class, low_class))

    def warn(self) -> None:
        """Warn of the limits that do not act as the user will expect."""
        n_classes = len(self.layout.classes)
        for cell in self.cells:
            if cell.kind != "max_risk" or not cell.reaches_below_half(n_classes):
                continue
            if not self.scale.is_binary_chance:
                warn_of_no_low_cut()
                break
            warn_of_a_vacuous_limit(cell, self._rows_of(cell), self.layout)
        warn_of_shortfalls(list(self.for_misses.items()), self.limits, self.layout)
        choices = [(cell, self.for_cells[cell]) for cell in self.cells]
        warn_of_shortfalls(choices, self.limits, self.layout)

    def _choose(self, cell: Limit) -> Choice:
        """Choose one cell's threshold, within what the other limits allow."""
        rows = self._rows_of(cell)
        n_rows = int(np.count_nonzero(rows.weight[rows.held_out]))
        if self.can_pool and n_rows < _FEWEST_ROWS:
            level = cell.level
            if self.n_levels > _MOST_POOLED:
                level = np.ceil(level * _MOST_POOLED) / _MOST_POOLED
            return Choice(self._on_all_rows(level), partial(_too_few_rows, n_rows))
        laxest = float(self.laxest[_table_index(cell)].max())
        if self.target.kind == "max_risk" and self.may_go_low[cell.group or 0].any():
            laxest = max(laxest, self._clear_of_other_cut(cell))
        return self._meet(cell, rows, laxest)

    def _meet(self, cell: Limit, rows: ScoredRows, laxest: float) -> Choice:
        """Return the threshold, down to `laxest`, that meets the cell's level."""
        if cell.kind == "threshold":
            return Choice(max(cell.level, laxest))
        if cell.kind == "coverage":
            return meet_budget(rows, cell.level)
        if cell.kind == "gamma":
            return meet_objective(rows, cell.level, self.scale.floor)
        if laxest == np.inf:  # The limit on misses gives its own warning.
            return Choice(np.inf)
        floor, is_low = self.scale.floor, self._is_low(cell)
        if is_low:
            floor, laxest = 0.0, max(laxest, 0.0)
        delta = self._delta_of_one_limit()
        if delta is None:
            return meet_mean_risk(rows, cell.level, laxest)
        return meet_guarantee(
            rows, cell.level, delta, floor, laxest, self.limits.n_periods, is_low_cut=is_low
        )

    def _clear_of_other_cut(self, cell: Limit) -> float:
        """Return the laxest threshold of one of two classes that leaves the other its rows.

        A class's risk is certified for all the rows above its cut, so the two cuts must
        not cross. A threshold that has not been chosen yet is inf.
        """
        assert cell.label is not None
        other = cell.group or 0, 1 - cell.label
        other_cut = self.table[other]
        if not self.may_go_low[other]:
            other_cut = max(other_cut, 0.5)  # It is answered only where it is likelier.
        if other_cut > 0.5 and not self._is_low(cell):
            return -np.inf  # Each is answered only where it is likelier.
        if cell.kind == "threshold":
            return 1 - other_cut  # It has no limit, and loses the rows that lie on both.
        return 1 - other_cut + JUST_ABOVE

    def _is_low(self, cell: Limit) -> bool:
        return bool(self.may_go_low[_table_index(cell)].any())

    def _rows_of(self, cell: Limit) -> ScoredRows:
        """Return the rows that the cell's threshold could answer."""
        rows = self.by_group[cell.group or 0]
        if cell.label is None:
            return rows
        if self._is_low(cell):
            return rows.all_answered_with(cell.label)
        return rows.take(rows.predicted == cell.label)

    def _on_all_rows(self, level: float) -> float:
        """Return the threshold that meets a budget or a price on all groups together."""
        if level not in self.pooled:
            cell = Limit(self.target.kind, level)
            self.pooled[level] = self._meet(cell, self.rows, -np.inf).threshold
        return self.pooled[level]

    def _delta_of_one_limit(self) -> float | None:
        """One delta covers all the limits, so each gets an equal part (Bonferroni)."""
        if self.limits.delta is None:
            return None
        return self.limits.delta / len(self.limits)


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


def _table_index(cell: Limit) -> tuple[int, int | slice]:
    """Return the index of a cell in an array of the shape (n_groups, K)."""
    if cell.label is None:
        return cell.group or 0, slice(None)
    return cell.group or 0, cell.label


def _classes_that_may_go_low(
    cells: list[Limit], layout: Layout, scale: Scale
) -> np.ndarray:
    """Return the (n_groups, K) mask of where the user has asked for a low cut."""
    n_classes = len(layout.classes)
    asked = np.zeros((layout.n_groups, n_classes), dtype=bool)
    if not scale.is_binary_chance:
        return asked
    asking = [cell for cell in cells if cell.reaches_below_half(n_classes)]
    for cell in asking:
        asked[_table_index(cell)] = True
    if all(cell.kind == "threshold" for cell in asking):
        # Two fixed thresholds under a half answer every row, with its likelier class.
        asked[asked.all(axis=1)] = False
    return asked


def _too_few_rows(n_rows: int) -> str:
    return (
        f"A threshold of its own needs {_FEWEST_ROWS} rows, and it has {n_rows}. It takes "
        "that of all rows together."
    )


def _decisions(rows: ScoredRows, cuts: Cuts) -> np.ndarray:
    """Return each row's answer, or K for an abstention."""
    n_classes = cuts.table.shape[1]
    is_sure = rows.answered(cuts.table[rows.group, rows.predicted])
    codes = np.where(is_sure, rows.predicted, n_classes)
    for label in set(cuts.low_class.tolist()) - {NO_CLASS}:
        reaches = rows.all_answered_with(label).answered(cuts.table[rows.group, label])
        codes[reaches & (cuts.low_class[rows.group] == label)] = label
    return codes


def _as_given(table: np.ndarray, cells: list[Limit], layout: Layout) -> Level:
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
