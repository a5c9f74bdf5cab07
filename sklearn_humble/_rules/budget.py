"""The threshold that answers a given share of new rows.

If the model that will be used has scored new rows, that is a quantile of their confidences.
Mostly it has not: it was trained on all rows, and is surer of them than of new ones, while
the out-of-fold confidences come from other models, each with a scale of its own. The
threshold must then be carried over from the folds to the final model.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .scored import FINAL_MODEL, ITS_OWN_FOLDS, ROUNDING, Choice, ScoredRows, just_below

# A budget that is missed by less than this, or by less than one row, is met.
_TOLERANCE = 0.01
# The quantile of fewer held-out rows is too noisy, so small folds are taken together.
_ROWS_PER_BLOCK = 20
# Past this share of its training rows, a model's confidences are too crowded to rank.
_LAST_USEFUL_RANK = 0.995
# Ranks are preferred by this much: a refit on more rows shifts values, which folds miss.
_PREFERENCE_FOR_RANKS = 0.02
# Training rows may raise a threshold past this share of the out-of-fold rows and no more.
# Those that were learnt by heart say little: on noisy digits they cost a tenth of the rows.
_LARGEST_SHIFT = 0.02


class _FoldRows(NamedTuple):
    """The rows that the model of one fold, or those of a few small folds, have scored."""

    trained_on: ScoredRows
    held_out: ScoredRows


def meet_budget(rows: ScoredRows, coverage: float) -> Choice:
    """Return the threshold for the final model, whether or not it scored new rows."""
    new = rows.take(rows.held_out)
    on_new_rows = _choose(new, coverage)
    if rows.held_out.all() or coverage >= new.coverage(-np.inf):
        return on_new_rows
    seen = rows.take(rows.fold == FINAL_MODEL)

    if (new.fold == ITS_OWN_FOLDS).all():
        return _from_its_own_folds(on_new_rows, new, seen, coverage)

    excess = _excess_on_training_rows(_rows_by_fold(rows), coverage, on_new_rows.threshold)
    if excess is None:
        return on_new_rows
    choice = _choose(seen, coverage, excess)
    reached = seen.coverage(choice.threshold) - excess
    return choice._replace(on_folds=_quantile(new, reached))


def _from_its_own_folds(
    on_new_rows: Choice, new: ScoredRows, seen: ScoredRows, coverage: float
) -> Choice:
    """Carry a threshold over to a model that is the mean of its own folds' models.

    A new row is scored by all of them, unlike an out-of-fold row, and by none that knows
    it, unlike a training row. So its threshold is put halfway between those two.
    """
    halfway = (on_new_rows.threshold + _quantile(seen, coverage)) / 2
    if halfway == -np.inf:  # One of the two answers every row, so it has no midpoint.
        return on_new_rows
    threshold = min(halfway, _quantile(new, coverage - _LARGEST_SHIFT))
    return Choice(threshold, on_new_rows.shortfall, on_folds=on_new_rows.threshold)


def _quantile(rows: ScoredRows, share: float) -> float:
    """Return the strictest threshold that answers at least this share, if any does."""
    answerable = rows.answerable()
    if answerable.n_rows == 0:
        return -np.inf
    # The curve needs labels for its risks, which are not used here.
    all_correct = answerable._replace(correct=np.ones(answerable.n_rows))
    coverage, _, thresholds = all_correct.curve()
    coverage *= rows.coverage(-np.inf)  # As a share of all rows, answerable or not.
    first_enough = int(np.searchsorted(coverage[:-1], share - ROUNDING))
    return just_below(thresholds, first_enough)


def _choose(rows: ScoredRows, target: float, excess: float = 0.0) -> Choice:
    """Choose on rows of which a share `excess` more is answered than of new rows."""
    threshold = _quantile(rows, target + excess)
    reached = rows.coverage(threshold) - excess
    heaviest_row = rows.weight.max() / rows.weight.sum()
    if abs(reached - target) <= max(_TOLERANCE, heaviest_row):
        return Choice(threshold)
    return Choice(threshold, partial(_shortfall, rows, target, excess, threshold))


def _shortfall(rows: ScoredRows, target: float, excess: float, threshold: float) -> str:
    reached = rows.coverage(threshold) - excess
    if reached < target:
        return (
            f"coverage={target} cannot be reached because too many rows are unfamiliar or "
            f"of a class in never_answer. Answering all others reaches {reached:.3f}."
        )
    tied = rows.confidence[rows.answered(threshold)].min()
    stricter = max(0, rows.coverage(np.nextafter(tied, np.inf)) - excess)
    return (
        f"coverage={target} cannot be reached because many rows tie at confidence "
        f"{tied:.6g}. The threshold reaches {reached:.3f}; the next stricter one "
        f"would reach {stricter:.3f}. Use a model with finer probabilities."
    )


def _rows_by_fold(rows: ScoredRows) -> list[_FoldRows]:
    """Return the rows of each fold, or of each few small folds."""
    rows = rows.take((rows.fold != FINAL_MODEL) & (rows.weight > 0))
    n_folds = rows.fold.max() + 1
    n_blocks = np.clip(rows.held_out.sum() // _ROWS_PER_BLOCK, 1, n_folds)
    return [
        _FoldRows(block.take(~block.held_out), block.take(block.held_out))
        for block in rows.split(rows.fold * n_blocks // n_folds, n_blocks)
        if 0 < block.held_out.sum() < block.n_rows
    ]


def _excess_on_training_rows(
    blocks: list[_FoldRows], target: float, value: float
) -> float | None:
    """Return how much more of its training rows a model answers than of new rows.

    Each fit has its own scale of confidence, so a threshold is best carried over to the
    final model as a rank among the training rows. That fails for a model that is certain
    of all of them, as a forest is. If the folds show this, the result is None, and the
    threshold's `value` on the held-out rows should be kept.
    """
    if not blocks:
        return None
    gaps = []
    for trained_on, held_out in blocks:
        threshold = _quantile(held_out, target)
        gaps.append(trained_on.coverage(threshold) - held_out.coverage(threshold))
    excess = float(np.mean(gaps))
    if target + excess >= _LAST_USEFUL_RANK:
        return None

    # Try both ways in each fold, and see by how much its held-out rows miss the budget.
    misses_by_rank, misses_by_value = [], []
    for trained_on, held_out in blocks:
        by_rank = _quantile(trained_on, target + excess)
        misses_by_rank.append(abs(held_out.coverage(by_rank) - target))
        misses_by_value.append(abs(held_out.coverage(value) - target))
    if np.mean(misses_by_rank) > np.mean(misses_by_value) + _PREFERENCE_FOR_RANKS:
        return None
    return excess
