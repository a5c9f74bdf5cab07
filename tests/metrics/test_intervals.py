import numpy as np
import pytest
from scipy.stats import binomtest

from sklearn_humble.metrics._intervals import share, shares_by


@pytest.mark.parametrize("n_hits", [0, 1, 7, 40])
@pytest.mark.parametrize("n_copies", [1, 8])
def test_rows_and_their_copies_get_the_exact_interval_of_the_rows(n_hits, n_copies):
    units = np.tile(np.arange(40), n_copies)
    found = share(units < n_hits, units >= 0, np.full(len(units), 0.3), units)
    assert (found.low, found.high) == pytest.approx(binomtest(n_hits, 40).proportion_ci())
    assert found.n_effective == pytest.approx(40)
    assert (found.n_hits, found.n_rows) == (n_hits * n_copies, 40 * n_copies)


@pytest.mark.parametrize("units", [None, np.arange(3)])
def test_a_share_of_no_rows(units):
    none = np.zeros(3, dtype=bool)
    found = share(none, none, np.ones(3), units)
    assert np.isnan(found[:3]).all()
    assert found[3:] == (0, 0, 0)


def simulated(sizes, rate, correlation, n_trials=1000):
    """Return the ends of the interval in each trial, with groups and without."""
    rng = np.random.default_rng(0)
    units = np.arange(n_trials * len(sizes)).repeat(np.tile(sizes, n_trials))
    spread = 1 / correlation - 1
    chance = rng.beta(rate * spread, (1 - rate) * spread, units[-1] + 1)
    hit = rng.random(len(units)) < chance[units]
    trial, ones = units // len(sizes), np.ones(len(units))
    for given in (units, None):
        yield np.array(shares_by(trial, n_trials, hit, ones > 0, ones, given))[:, 1:3].T


@pytest.mark.parametrize(
    ("sizes", "rate", "correlation"),
    [
        ([8] * 60, 0.05, 0.9),
        ([8] * 60, 0.01, 0.5),
        ([40] * 8, 0.2, 0.2),
        (range(1, 31), 0.05, 0.5),
        ([1] * 100 + [30] * 6, 0.1, 0.7),
    ],
)
def test_the_interval_holds_for_groups_where_that_of_rows_fails(sizes, rate, correlation):
    of_groups, of_rows = (
        np.mean((low <= rate) & (rate <= high))
        for low, high in simulated(sizes, rate, correlation)
    )
    assert of_groups >= 0.94
    assert of_rows < 0.85


def test_groups_of_unrelated_rows_cost_little():
    of_groups, of_rows = simulated([4] * 500, 0.2, 1e-6, n_trials=20)
    assert np.ptp(of_groups, axis=0).mean() < 1.1 * np.ptp(of_rows, axis=0).mean()


def test_a_weighted_share_holds_the_truth_where_errors_fall_on_heavy_rows():
    rng, every = np.random.default_rng(0), np.ones(1000, dtype=bool)
    truth, held = (0.05 * 10 * 0.3) / (0.05 * 10 + 0.95), []
    for _ in range(400):
        heavy = rng.random(1000) < 0.05
        found = share(heavy & (rng.random(1000) < 0.3), every, np.where(heavy, 10.0, 1.0))
        held.append(found.low <= truth <= found.high)
    assert 0.93 <= np.mean(held) < 1
