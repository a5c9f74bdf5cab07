"""The figures that users see: each account's share of harm, with its 95% interval.

The estimate takes the audits that came back to stand for all answers of their stratum. The
interval assumes less. Whatever is not known counts as harm at its upper end, and as no harm
at its lower end, so it holds however labels are delayed or skipped:

    ==========================================  =====  ==================  ======
    an answer                                   low    estimate            high
    ==========================================  =====  ==================  ======
    whose audit was skipped, or is in dispute   right  wrong               wrong
    whose error awaits a second opinion         right  wrong               wrong
    whose audit still waits                     right  like the others     wrong
    of a stratum without any audit              right  by its probability  wrong
    ==========================================  =====  ==================  ======

An error that awaits a second opinion is in doubt only where people have been seen to slip.
A team of one never gets that opinion, and its labels stand.
"""

from typing import NamedTuple

import numpy as np

from ...metrics._intervals import share_interval
from .accounts import Sums, Tally, ratio


class Estimate(NamedTuple):
    """The (n_columns,) shares of harm."""

    expected: np.ndarray  # by the probabilities alone
    value: np.ndarray  # as the audits correct it; NaN until one has come back
    low: np.ndarray  # NaN until one has been asked for
    high: np.ndarray


def reported(tally: Tally, people_slip: bool) -> Sums:
    """Return a tally's sums for the functions below."""
    sums = Sums.of(tally)
    if people_slip:
        return sums
    return sums._replace(open_harm=np.zeros_like(sums.open_harm))


def estimate(sums: Sums) -> Estimate:
    """Estimate each column of these sums. This is a stratified difference estimator."""
    total = sums.pooled()
    expected = ratio(total.expected, total.base)
    # value = (expected harm + sum over strata of answers * mean surprise) / base
    correction = (sums.answers * ratio(sums.surprise, sums.weight, 0)).sum(axis=0)
    value = np.clip(ratio(total.expected + correction, total.base), 0, 1)
    value = np.where(total.weight > 0, value, np.nan)

    sure_harm = sums.harm - sums.doubtful_harm - sums.open_harm
    low, _ = _interval(sums, sure_harm, unaudited_are_harm=False)
    _, high = _interval(sums, sums.harm + sums.waiting, unaudited_are_harm=True)
    is_audited = (total.weight + total.waiting > 0) & (total.base > 0)
    low = np.where(is_audited, np.fmin(low, value), np.nan)
    high = np.where(is_audited, np.fmax(high, value), np.nan)
    return Estimate(expected, value, low, high)


def _interval(
    sums: Sums, harm: np.ndarray, *, unaudited_are_harm: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of an interval, if the audits had this weighted harm.

    Each stratum gets Clopper and Pearson's interval at its effective sample size. For a
    risk and one audit rate, that is the plain interval for the errors among the audits.
    """
    base = sums.base.sum(axis=0)
    asked = sums.weight + sums.waiting
    harm_rate = np.where(asked > 0, ratio(harm, asked), unaudited_are_harm)
    share = np.clip(harm_rate * ratio(sums.answers, base, 0), 0, 1)

    # One audit stands for so many answers. One that a second opinion overturned stands for
    # more, and the variance is then that of fewer audits, which all weigh that much.
    typical_weight = np.maximum(
        ratio(sums.squared_weight + sums.squared_waiting, asked, 0),
        ratio(sums.squared_harm + sums.squared_waiting, sums.harm + sums.waiting, 0),
    )
    n_trials = ratio(asked, typical_weight, 0) * ratio(base, sums.answers, 0)
    low, high = share_interval(share * n_trials, n_trials)

    # The strata are independent, so the distances to their ends add up as squares. This is
    # the method of variance estimates recovery (MOVER).
    below = np.sqrt(np.nansum((share - low) ** 2, axis=0))
    above = np.sqrt(np.nansum((high - share) ** 2, axis=0))
    centre = share.sum(axis=0)
    return np.clip(centre - below, 0, 1), np.clip(centre + above, 0, 1)


def risk_columns(sums: Sums) -> dict[str, np.ndarray]:
    """Return the coverage and the risks, under the names that users see."""
    total, risk = sums.pooled(), estimate(sums)
    return {
        "coverage": ratio(total.answers, total.rows),
        "expected_risk": risk.expected,
        "risk": risk.value,
        "risk_low": risk.low,
        "risk_high": risk.high,
    }


def limit_columns(sums: Sums, levels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the figures of `status().limits`. `levels` serve where there are no rows."""
    total = sums.pooled()
    expected, value, low, high = estimate(sums)
    is_harmless = (total.answers == 0) & (total.base > 0)  # No answer, so no miss.
    # A level that was changed shows as its mean. The notes hold it in single precision.
    level = np.where(total.base > 0, ratio(total.allowed, total.base), levels).round(7)
    # Without audits, the probabilities are all that is known.
    return {
        "level": level,
        "value": np.where(np.isnan(value), expected, value),
        "low": np.nan_to_num(low),
        "high": np.where(np.isnan(high), ~is_harmless, high),
        "n_audited": _n_audited(sums),
    }


def history_columns(blocks: Tally, people_slip: bool) -> dict[str, np.ndarray]:
    """Return the columns of a backtest, with a row for each block that has rows."""
    has_rows = Sums(*blocks).rows.sum(axis=0) > 0
    sums = reported(blocks[:, :, has_rows], people_slip)
    total = sums.pooled()
    n_rows = total.rows.astype(np.int64)
    stop = n_rows.cumsum()
    level = np.where(total.allowed > 0, ratio(total.allowed, total.answers), np.nan)
    return {
        "start": stop - n_rows,
        "stop": stop,
        "n_rows": n_rows,
        **risk_columns(sums),
        "max_risk": level.round(7),
        "n_audited": _n_audited(sums),
    }


def _n_audited(sums: Sums) -> np.ndarray:
    return sums.n_audits.sum(axis=0).round().astype(np.int64)
