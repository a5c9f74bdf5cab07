"""The integral controller, which tells each limit what share of harm to aim at.

An account's *debt* is its harm so far, less what its limit allowed. The controller lowers
the aim below the limit's level so as to repay the debt over a *horizon*:

    aim = level * (1 - debt / horizon)

The horizon is counted in the harm that the limit allows meanwhile. All arrays here have one
number for each account.
"""

import numpy as np
from scipy.special import ndtri

from . import parameters
from .accounts import Sums, ratio
from .notes import NO_CLASS, Notes


def debt(sums: Sums) -> np.ndarray:
    """Return the harm beyond what each limit allowed, as far as it is known.

    The audits' surprise counts in full for the audited answers. For the others it is shrunk
    towards 0, since a few audits say less than the probabilities do.
    """
    total, audited = sums.pooled(), _audited_share(sums)
    evidence = audited * np.maximum(total.allowed, 0)
    trust = audited + (1 - audited) * evidence / (evidence + parameters.PRIOR_ERRORS)
    surprise = sums.answers * ratio(sums.surprise, sums.weight, 0)
    return total.expected + (trust * surprise).sum(axis=0) - total.allowed


def _audited_share(sums: Sums) -> np.ndarray:
    """Return the (n_strata, n_accounts) share of the answers whose audits came back."""
    return np.minimum(ratio(sums.n_audits, sums.answers, 0), 1)


def margin(
    sums: Sums, horizon: np.ndarray, audit: np.ndarray | float, delta: float
) -> np.ndarray:
    """Return the further debt that only a share `delta` of runs have at the horizon.

    `audit` is the share of the coming answers that will be audited.
    """
    allowed = np.maximum(sums.allowed.sum(axis=0), 0)
    # The errors that no audit sees are a Poisson count, whose rate is known only from the
    # errors that are seen: variance = unseen + unseen**2 / seen.
    seen = _audited_share(sums) * allowed + audit * horizon
    unseen = allowed + horizon - seen
    variance = unseen + unseen**2 / (seen + parameters.PRIOR_ERRORS)
    # That is the variance if a stratum had all answers. Each adds its share of it.
    share = ratio(sums.answers, sums.answers.sum(axis=0), 1 / len(sums.answers))
    standard_error = parameters.DISPERSION * np.sqrt((share * variance).sum(axis=0))
    return ndtri(1 - delta) * standard_error


def aims(
    sums: Sums,
    written_off: np.ndarray,
    levels: np.ndarray,
    batch: Notes,
    audit: np.ndarray | float,
    delta: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the aims for a batch, and what is now written off each debt."""
    allowed = sums.allowed.sum(axis=0)
    horizon = np.clip(allowed / 2, parameters.SHORTEST_HORIZON, parameters.LONGEST_HORIZON)
    # A batch that is longer than the horizon would repay more than is owed.
    horizon = np.maximum(horizon, levels * _largest_base(batch, len(levels)))
    # Above a level of one half it is the right answers that are rare, and their count that
    # varies. Margins and bounds are then measured on those, and shrink by these odds.
    odds = (1 - levels) / np.maximum(levels, 1 - levels)
    owed = debt(sums)
    if delta is not None:
        owed = owed + np.sqrt(odds) * margin(sums, horizon, audit, delta)

    # Anti-windup: credit beyond one horizon is written off, so that a long calm cannot
    # excuse a bad spell.
    written_off = np.pad(written_off, (0, len(levels) - len(written_off)))
    written_off = np.minimum(written_off, owed + horizon)

    lowest = np.interp(
        allowed,
        [0, parameters.MATURE_ERRORS],
        [parameters.LOWEST_FIRST_AIM, parameters.LOWEST_AIM],
    )
    most_down, most_up = 1 - lowest, parameters.HIGHEST_AIM - 1
    change = np.clip((written_off - owed) / horizon, -odds * most_down, odds * most_up)
    return (1 + change) * levels, written_off


def _largest_base(batch: Notes, n_accounts: int) -> np.ndarray:
    """Return what a batch would add to each account's base if all of it were answered."""
    base = np.where(batch["missed"] == NO_CLASS, 1, batch["p"])
    # Shifted by one, the entries of no account fall into a first bin, which is cut.
    return np.bincount(batch["account"].ravel() + 1, base.ravel(), n_accounts + 1)[1:]


def floors(sums: Sums, levels: np.ndarray) -> np.ndarray:
    """Return the chances of error below which no debt holds an answer back.

    An answer that is safer than the level repays debt, so the floor is the level. Without
    it, a model whose rows are all just under the level would never get to answer. That
    needs probabilities that some audit has checked.
    """
    if not sums.weight[:, 0].any():
        return np.zeros(len(levels))
    return levels


def without_slips(sums: Sums, likely_slips: np.ndarray) -> Sums:
    """Discount the (n_strata, n_accounts) harm that open second opinions will undo."""
    # Either side may know of strata or accounts that the other does not know of yet.
    n_strata, n_accounts = np.minimum(sums.surprise.shape, likely_slips.shape)
    surprise = sums.surprise.copy()
    surprise[:n_strata, :n_accounts] -= likely_slips[:n_strata, :n_accounts]
    return sums._replace(surprise=surprise)
