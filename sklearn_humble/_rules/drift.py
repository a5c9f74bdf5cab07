"""A test that the rate of an event stays under a limit, valid however often it is read.

A bet on a higher rate multiplies its stake by the likelihood ratio of each outcome.
While the true rate is at most the limit, no bet gains on average. New bets start at
every outcome, and the stakes of all time sum to 1, so by Ville's inequality the chance
that they are ever worth ``1 / delta`` together is at most ``delta``.
"""

import numpy as np
from scipy.special import log_expit, logit

from .._inputs.types import State

# The rises in log-odds that are bet on. Any rise between them is near enough to one.
_RISES = 2.0 ** np.arange(-6, 3)
# The stakes after outcome t sum to log(_HEAD_START) / log(_HEAD_START + t). That falls
# so slowly that a change after months is found almost as soon as one on the first day.
_HEAD_START = 100
# A limit of 0 has no log-odds. Raising it can only make an alarm rarer.
_LEAST_LIMIT = 1e-12
_CHUNK = 2**14


def new_test(limit: float, delta: float) -> State:
    """Return the state of a test that has seen nothing."""
    return {
        "limit": max(float(limit), _LEAST_LIMIT),
        "delta": float(delta),
        "n_seen": 0,
        "n_events": 0,
        # For each rise, the log of the sum of stake / (likelihood ratio when it started).
        "log_stakes": np.full(len(_RISES), -np.inf),
    }


def advance(test: State, events: np.ndarray) -> tuple[State, int | None]:
    """Return the state after (n,) boolean outcomes, and where the test first rejects."""
    for start in range(0, len(events), _CHUNK):
        test, worth = _bet(test, events[start : start + _CHUNK])
        if (rejected := np.flatnonzero(worth >= 1 / test["delta"])).size:
            return test, start + int(rejected[0])
    return test, None


def _bet(test: State, events: np.ndarray) -> tuple[State, np.ndarray]:
    """Return the new state, and what all bets are worth after each outcome.

    The ratios come from whole counts and the stakes are summed in order, so that not
    even the rounding depends on where a batch ends.
    """
    n_seen = test["n_seen"] + np.arange(len(events) + 1)
    n_events = test["n_events"] + np.append(0, np.cumsum(events))
    null = logit(test["limit"])
    rival = null + _RISES[:, None]
    log_ratio = n_events * (log_expit(rival) - log_expit(null))
    log_ratio += (n_seen - n_events) * (log_expit(-rival) - log_expit(-null))
    started = np.log(_stakes(n_seen[:-1])) - log_ratio[:, :-1]
    log_stakes = np.logaddexp.accumulate(np.c_[test["log_stakes"], started], axis=1)
    with np.errstate(over="ignore", under="ignore"):
        worth = np.exp(log_stakes + log_ratio)[:, 1:].mean(axis=0)
    counts = {"n_seen": int(n_seen[-1]), "n_events": int(n_events[-1])}
    return test | counts | {"log_stakes": log_stakes[:, -1].copy()}, worth


def _stakes(n_before: np.ndarray) -> np.ndarray:
    """Return the stake of the bets that start after so many outcomes."""
    t = n_before + float(_HEAD_START)
    return np.log(_HEAD_START) * np.log1p(1 / t) / (np.log(t) * np.log(t + 1))
