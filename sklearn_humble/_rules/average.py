"""Thresholds that meet a target on average, read off the rows' risk-coverage curve."""

from functools import partial

import numpy as np

from .scored import ROUNDING, Choice, ScoredRows, fewest_rows, just_below, share_of_one_row


def meet_objective(rows: ScoredRows, gamma: float, floor: float) -> Choice:
    """Return the threshold with the best objective; of equals, the one that answers most.

    It is below `floor` only if rows with such a confidence were worth answering.
    """
    rows = rows.answerable()
    if rows.n_rows == 0:
        return Choice(np.inf)
    coverage, risk, thresholds = rows.curve()
    # objective = coverage * (1 - risk) + (1 - coverage) * gamma, and no answers earn gamma.
    gain_over_abstaining = coverage * (1 - risk - gamma)
    best = max(gain_over_abstaining.max(), 0)
    winners = np.flatnonzero(gain_over_abstaining >= best - ROUNDING)
    if len(winners) == 0:
        return Choice(np.inf)
    floor = min(floor, float(rows.confidence.min()))
    return Choice(max(just_below(thresholds, winners[-1]), floor))


def meet_mean_risk(rows: ScoredRows, max_risk: float, laxest: float = -np.inf) -> Choice:
    """Return the laxest threshold, down to `laxest`, that meets the risk on average.

    It must meet it with one more error than was seen. The laxest one that just meets it
    has stopped at a lucky point, and with few errors would be several times too risky.
    """
    rows = rows.take(rows.answered(laxest)).answerable()
    none_meets_it = Choice(np.inf, partial(_shortfall, rows.n_rows, max_risk))
    if rows.n_rows == 0:
        return none_meets_it
    coverage, risk, thresholds = rows.curve()
    one_row = share_of_one_row(rows.weight)
    padded_risk = (risk * coverage + one_row) / (coverage + one_row)
    met = np.flatnonzero(padded_risk <= max_risk + ROUNDING)
    if len(met) == 0:
        return none_meets_it
    return Choice(max(laxest, just_below(thresholds, met[-1])))


def _shortfall(n_rows: int, max_risk: float) -> str:
    return (
        f"No threshold meets max_risk={max_risk} on {n_rows} rows. The target needs at "
        f"least {fewest_rows(max_risk, None)} answered rows without an error."
    )
