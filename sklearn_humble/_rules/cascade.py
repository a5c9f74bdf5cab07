"""The thresholds of a cascade, chosen together.

Each stage has a grid of thresholds, and sums over a histogram of the rows give the
outcome of every combination at once. A stage with the threshold inf is not asked.

Throughout, `stages` holds each stage's scores of the same held-out rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from .._inputs.checks import warn
from .guarantee import PERIOD_MARGIN, count_periods, unsteady
from .limits import Target
from .scored import ROUNDING, ScoredRows, fewest_rows, just_below, share_of_one_row

# The size of the grid, in all and along one stage.
_MOST_COMBINATIONS = 250_000
_MOST_PER_STAGE = 200
# Under a guarantee, one row in this many proposes the thresholds that the others test.
_ROWS_PER_PILOT_ROW = 3


class Prices(NamedTuple):
    """What a cascade earns and pays, and the confidence of a blind guess."""

    gamma: float
    costs: np.ndarray  # (n_stages,)
    floor: float


class CascadeOutcome(NamedTuple):
    """What some thresholds do, as shares of all rows."""

    reached: np.ndarray  # (n_stages,)
    answered: np.ndarray  # (n_stages,)
    wrong: float


class _Grid(NamedTuple):
    """The outcome of each combination of thresholds, flattened, as shares of all rows."""

    candidates: list[np.ndarray]  # each stage's thresholds, rising to inf
    answered: np.ndarray
    wrong: np.ndarray
    gain: np.ndarray  # the reward after costs, less that of abstaining on every row

    def thresholds(self, index: int, stages: list[ScoredRows]) -> np.ndarray:
        """Return the (n_stages,) thresholds of one combination."""
        places = np.unravel_index(index, [len(values) for values in self.candidates])
        chosen = np.array([c[i] for c, i in zip(self.candidates, places, strict=True)])
        # A stage that answered no row is switched off, since nothing tested its threshold.
        return np.where(outcome_of(stages, chosen).answered > 0, chosen, np.inf)


def asked(thresholds: np.ndarray) -> np.ndarray:
    """Mark the stages in use. If none answers, the first still gives its best guess."""
    used = thresholds < np.inf
    if not used.any():
        used[0] = True
    return used


def outcome_of(stages: list[ScoredRows], thresholds: np.ndarray) -> CascadeOutcome:
    """Pass rows down the cascade, and sum up what each stage does."""
    left = stages[0].weight / stages[0].weight.sum()  # 0 once a row has been answered.
    reached, answered, wrong = [], [], 0.0
    for rows, threshold in zip(stages, thresholds, strict=True):
        taken = left * rows.answered(threshold)
        reached.append(left.sum())
        answered.append(taken.sum())
        wrong += float(taken @ (1 - rows.correct))
        left = left - taken
    return CascadeOutcome(np.array(reached) * asked(thresholds), np.array(answered), wrong)


def choose_thresholds(
    target: Target, stages: list[ScoredRows], prices: Prices, *, quiet: bool = False
) -> np.ndarray:
    """Return the (n_stages,) thresholds with the best reward that meet the target.

    If none do, all are inf, with a warning unless `quiet`.
    """
    if target.kind == "gamma":
        grid = _grid(stages, prices)
        return grid.thresholds(_best(grid.gain), stages)
    assert isinstance(target.level, float)
    max_risk, delta = target.level, target.delta
    no_answers = np.full(len(stages), np.inf)
    if delta is None:
        passed = [_within_mean_risk(stages, prices, max_risk)]
    else:
        passed = _certified(stages, prices, max_risk, delta)
    if not passed or (passed[-1] == np.inf).all():
        if not quiet:
            warn(_shortfall(stages[0].n_rows, max_risk, delta))
        return no_answers

    # Take the most rewarding thresholds that also kept the limit in each period of time.
    n_periods = count_periods(stages[0], delta)
    by_stage = [rows.periods(n_periods) for rows in stages]
    periods = [list(period) for period in zip(*by_stage, strict=True)]
    aim = PERIOD_MARGIN * max_risk
    for thresholds in reversed(passed):
        outcomes = [outcome_of(period, thresholds) for period in periods]
        if all(each.wrong <= aim * each.answered.sum() + ROUNDING for each in outcomes):
            return thresholds
    if not quiet:
        warn(f"{unsteady(max_risk, n_periods)} So every row is abstained on.")
    return no_answers


def cascade_codes(
    stages: list[ScoredRows], thresholds: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return each row's answer from the first stage that is sure of it, or K."""
    sure = [rows.answered(t) for rows, t in zip(stages, thresholds, strict=True)]
    return np.select(sure, [rows.predicted for rows in stages], n_classes)


def _best(gain: np.ndarray) -> int:
    """Of equally good combinations, take the one that answers most rows early."""
    return int(np.argmax(gain >= gain.max() - ROUNDING))


def _within_mean_risk(
    stages: list[ScoredRows], prices: Prices, max_risk: float
) -> np.ndarray:
    """Return the best thresholds that meet the risk with one more error than was seen."""
    grid = _grid(stages, prices)
    one_row = share_of_one_row(stages[0].weight)
    allowed = grid.wrong + one_row <= max_risk * (grid.answered + one_row) + ROUNDING
    allowed[-1] = True  # It abstains on every row.
    return grid.thresholds(_best(np.where(allowed, grid.gain, -np.inf)), stages)


def _certified(
    stages: list[ScoredRows], prices: Prices, max_risk: float, delta: float
) -> list[np.ndarray]:
    """Test a pilot's proposals from safe to rewarding; return those before a failure."""
    n_pilot = stages[0].n_rows // _ROWS_PER_PILOT_ROW
    if n_pilot == 0:
        return []
    # Scattered, so that a sorted file does no harm, and the same on every run.
    order = np.random.RandomState(0).permutation(stages[0].n_rows)
    pilot = [rows.take(order[:n_pilot]) for rows in stages]
    tested = [rows.take(order[n_pilot:]) for rows in stages]

    grid, certified = _grid(pilot, prices), []
    for index in _proposals(grid, max_risk):
        thresholds = grid.thresholds(index, pilot)
        outcome = outcome_of(tested, thresholds)
        n_answered = round(outcome.answered.sum() * tested[0].n_rows)
        n_wrong = round(outcome.wrong * tested[0].n_rows)
        # The binomial chance of so few errors, if the risk were just max_risk.
        if bdtr(n_wrong, n_answered, max_risk) > delta:
            break
        certified.append(thresholds)
    return certified


def _proposals(grid: _Grid, max_risk: float) -> np.ndarray:
    """Return the combinations that no other beats in both safety and reward."""
    useful = np.flatnonzero((grid.gain > 0) & (grid.answered > ROUNDING))
    answered, gain = grid.answered[useful], grid.gain[useful]
    # This is the test's z-score, up to a factor that all combinations share.
    safety = (max_risk * answered - grid.wrong[useful]) / np.sqrt(answered)
    order = np.lexsort((-gain, -safety))
    # From the safest on, keep each combination that gains more than all before it.
    best_so_far = np.maximum.accumulate(np.append(0, gain[order]))[:-1]
    return useful[order[gain[order] > best_so_far + ROUNDING]]


def _shortfall(n_rows: int, max_risk: float, delta: float | None) -> str:
    pilot = ""
    if delta is not None:
        pilot = ", besides the third of the rows that are not tested"
    return (
        f"No thresholds that are worth their costs meet max_risk={max_risk} on {n_rows} "
        "held-out rows, so every row is abstained on. The target needs at least "
        f"{fewest_rows(max_risk, delta)} answered rows without an error{pilot}."
    )


def _grid(stages: list[ScoredRows], prices: Prices) -> _Grid:
    """Work out every combination of thresholds, in arrays with an axis for each stage."""
    size = int(np.clip(_MOST_COMBINATIONS ** (1 / len(stages)), 2, _MOST_PER_STAGE))
    candidates = [_candidates(rows, size, prices.floor) for rows in stages]
    shape = tuple(map(len, candidates))
    share = stages[0].weight / stages[0].weight.sum()
    answered, wrong, cost = np.zeros((3, *shape))
    bins = []
    for s, rows in enumerate(stages):
        # A row's bin is the first candidate that is too strict for it.
        bins.append(np.searchsorted(candidates[s], rows.confidence, side="right"))
        left = _passed_on(bins, share, shape)
        errors_left = _passed_on(bins, share * (1 - rows.correct), shape)
        # The last candidate is inf, which passes on every row that reaches the stage.
        reached = left.take([-1], axis=s)
        errors_reached = errors_left.take([-1], axis=s)
        answered += reached - left
        wrong += errors_reached - errors_left
        later_axes = (1,) * (len(shape) - s - 1)
        is_asked = (candidates[s] < np.inf).reshape(-1, *later_axes)
        cost += prices.costs[s] * reached * is_asked
    # An answer earns 1 in the place of gamma, unless it is wrong.
    gain = answered * (1 - prices.gamma) - wrong - cost
    return _Grid(candidates, answered.ravel(), wrong.ravel(), gain.ravel())


def _candidates(rows: ScoredRows, size: int, floor: float) -> np.ndarray:
    """Return up to `size` rising thresholds from `floor` to inf, between confidences."""
    values = np.unique(rows.answerable().confidence)[::-1]
    values = values[values >= floor]
    # Spread the candidates evenly over the gaps between neighbouring confidences.
    n_gaps = max(len(values) - 1, 0)
    gaps = np.linspace(0, n_gaps, min(size - 2, n_gaps) + 2)[1:-1].astype(int)
    return np.unique([floor, *(just_below(values, i) for i in gaps), np.inf])


def _passed_on(bins: list[np.ndarray], share: np.ndarray, shape: tuple) -> np.ndarray:
    """Return the share that the first stages leave, for each choice of their thresholds.

    A row is left if each threshold is at or past its bin: a cumulative sum on every axis.
    """
    sums = np.zeros(shape[: len(bins)])
    np.add.at(sums, tuple(bins), share)
    for axis in range(len(bins)):
        sums = sums.cumsum(axis)
    return sums.reshape(sums.shape + (1,) * (len(shape) - len(bins)))
