"""Sums over the answers and their audits, in a bounded number of blocks of rows.

Unlike the monitor's tally, these are weighted, and a late label adds to an old block.
"""

import numpy as np

from .._inputs.types import State
from ..metrics._intervals import share_interval

_FIRST_BLOCK_SIZE, _N_BLOCKS = 100, 256
_SUMS = (
    "rows",
    "answers",
    "expected",  # the answers' chances of error
    "allowed",  # the limit, once for each answer
    "weight",  # of the labelled audits: one over the chance of being asked for
    "squared_weight",
    "wrong",  # weighted
    "surprise",  # weighted: wrong, less the chance of error
)


def new_ledger() -> State:
    """Return a ledger of no rows."""
    return {"block_size": _FIRST_BLOCK_SIZE, "sums": np.zeros((len(_SUMS), _N_BLOCKS))}


def with_rows(
    ledger: State, rows: np.ndarray, answered: np.ndarray, error: np.ndarray, limit: float
) -> State:
    """Add routed rows, by their numbers from 0."""
    return _add(ledger, rows, 0, [None, answered, error * answered, limit * answered])


def with_audits(
    ledger: State,
    rows: np.ndarray,
    wrong: np.ndarray,
    error: np.ndarray,
    chance: np.ndarray,
) -> State:
    """Add the outcomes of audits."""
    weight = 1 / chance
    terms = [weight, weight**2, weight * wrong, weight * (wrong - error)]
    return _add(ledger, rows, _SUMS.index("weight"), terms)


def totals(ledger: State) -> State:
    """Return each sum over all rows."""
    return dict(zip(_SUMS, ledger["sums"].sum(axis=1), strict=True))


def history(ledger: State) -> dict[str, np.ndarray]:
    """Return the columns of a backtest, with a row for each block."""
    sums = dict(zip(_SUMS, ledger["sums"][:, ledger["sums"][0] > 0], strict=True))
    n_rows = sums["rows"].astype(np.int64)
    stop = n_rows.cumsum()
    limit = _share(sums["allowed"], sums["answers"] * (sums["allowed"] > 0))
    place = {"start": stop - n_rows, "stop": stop, "n_rows": n_rows}
    n_audited = np.nan_to_num(_share(sums["weight"] ** 2, sums["squared_weight"]))
    more = {"max_risk": limit, "n_audited": n_audited.round().astype(np.int64)}
    return place | estimates(sums) | more


def estimates(sums: State) -> State:
    """Return the coverage and the risks, from the sums of all rows or of each block."""
    expected = _share(sums["expected"], sums["answers"])
    risk = np.clip(expected + _share(sums["surprise"], sums["weight"]), 0, 1)
    # With one audit rate throughout, these are the plain counts of errors and of audits.
    scale = _share(sums["weight"], sums["squared_weight"])
    low, high = share_interval(sums["wrong"] * scale, sums["weight"] * scale)
    return {
        "coverage": _share(sums["answers"], sums["rows"]),
        "expected_risk": expected,
        "risk": risk,
        "risk_low": np.minimum(low, risk),
        "risk_high": np.maximum(high, risk),
    }


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


def _add(ledger: State, rows: np.ndarray, first: int, terms: list) -> State:
    size, sums = ledger["block_size"], ledger["sums"].copy()
    while rows.max(initial=0) >= size * _N_BLOCKS:
        size, sums = 2 * size, np.hstack([sums[:, ::2] + sums[:, 1::2], 0 * sums[:, ::2]])
    blocks = rows // size
    for i, term in enumerate(terms, start=first):
        sums[i] += np.bincount(blocks, term, minlength=_N_BLOCKS)
    return {"block_size": size, "sums": sums}
