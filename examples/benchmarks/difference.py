"""How often the 95% intervals of a difference, and of a share in groups, hold the truth.

Two simulated models share each row's difficulty. The rows of a group share a part of it,
and a part of each model's luck. The truth comes from two million rows. In the last cases
the models agree, but for a few rows or whole groups that one gets wrong or refers.

The second table is for a share in a report with ``groups``. Each group has its own chance
of a hit, from a beta distribution that gives its rows the stated correlation.
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.special import ndtri

from sklearn_humble.metrics import abstention_difference
from sklearn_humble.metrics._intervals import share as share_of

GAMMA = 0.7
FIGURES = ("objective", "coverage", "risk")
# The sizes of the groups, and the share of all rows that the baseline would get wrong.
CASES = {
    "100 rows": ([1] * 100, 0.25),
    "1,000 rows": ([1] * 1000, 0.25),
    "1,000 rows, rare errors": ([1] * 1000, 0.03),
    "200 rows, rare errors": ([1] * 200, 0.03),
    "100 groups of 10": ([10] * 100, 0.25),
    "100 groups of 10, rare errors": ([10] * 100, 0.03),
    "40 groups of 2 to 80": (list(range(2, 82, 2)), 0.25),
    "10 groups of 50": ([50] * 10, 0.25),
    "5 groups of 100": ([100] * 5, 0.25),
}
# The sizes of the groups, and the share of them in which the models differ.
FEW_DIFFER = {
    "1,000 rows, 0.2% differ": ([1] * 1000, 0.002),
    "1,000 rows, 0.7% differ": ([1] * 1000, 0.007),
    "100 groups of 10, 1% differ": ([10] * 100, 0.01),
    "100 groups of 10, 7% differ": ([10] * 100, 0.07),
    "20 groups of 20, 10% differ": ([20] * 20, 0.1),
    "40 groups of 2 to 80, 5% differ": (list(range(2, 82, 2)), 0.05),
}
GROUP_SIZES = {
    "800 groups of 8": [8] * 800,
    "60 groups of 8": [8] * 60,
    "8 groups of 40": [40] * 8,
    "40 groups of 2 to 80": list(range(2, 82, 2)),
    "100 rows and 6 groups of 30": [1] * 100 + [30] * 6,
}


def simulate(rng: np.random.Generator, groups: np.ndarray, error: float) -> list:
    """Return both models' decisions on rows whose true label is 0."""

    def normal() -> np.ndarray:
        shared = rng.normal(size=groups[-1] + 1)[groups]
        return 0.3**0.5 * shared + 0.7**0.5 * rng.normal(size=len(groups))

    difficulty, decisions = normal(), []
    for wrong, referred in [(0.7 * error, 0.2), (error, 0.15)]:
        is_wrong = 0.8 * difficulty + 0.6 * normal() > ndtri(1 - wrong)
        is_referred = 0.6 * difficulty + 0.8 * normal() > ndtri(1 - referred)
        decisions.append(np.where(is_referred, -1, is_wrong))
    return decisions


def simulate_few(rng: np.random.Generator, groups: np.ndarray, share: float) -> list:
    """Return a model that is always right, and one that errs or refers in some groups."""
    chances = [1 - share, 0.75 * share, 0.25 * share]
    return [
        np.zeros_like(groups),
        rng.choice([0, 1, -1], groups[-1] + 1, p=chances)[groups],
    ]


def figures(y_pred: np.ndarray) -> np.ndarray:
    answered = y_pred != -1
    reward = np.where(answered, y_pred == 0, GAMMA)
    return np.array([reward.mean(), answered.mean(), y_pred[answered].mean()])


def shares_held(
    rng: np.random.Generator, draw: Callable, sizes: list[int], share: float, n_trials: int
) -> np.ndarray:
    new, old = draw(rng, np.arange(2_000_000), share)
    truth = figures(new) - figures(old)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    given, held = groups if max(sizes) > 1 else None, np.zeros(len(FIGURES))
    for _ in range(n_trials):
        result = abstention_difference(
            np.zeros_like(groups), *draw(rng, groups, share), gamma=GAMMA, groups=given
        )
        low, high = np.array([[result[k].low, result[k].high] for k in FIGURES]).T
        held += (low <= truth) & (truth <= high)
    return held / n_trials


def share_held(
    rng: np.random.Generator,
    sizes: list[int],
    rate: float,
    correlation: float,
    n_trials: int,
) -> list[float]:
    """Return how often the interval holds if it counts groups, and if it counts rows."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    weight, held = np.ones(len(groups)), np.zeros(2)
    spread = 1 / correlation - 1
    for _ in range(n_trials):
        chance = rng.beta(rate * spread, (1 - rate) * spread, len(sizes))
        hit = rng.random(len(groups)) < chance[groups]
        for i, units in enumerate([groups, None]):
            found = share_of(hit, weight > 0, weight, units)
            held[i] += found.low <= rate <= found.high
    return list(held / n_trials)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    n_trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print(f"{'':32}", *(f"{figure:>9}" for figure in FIGURES))
    for draw, cases in [(simulate, CASES), (simulate_few, FEW_DIFFER)]:
        for name, case in cases.items():
            held = shares_held(rng, draw, *case, n_trials)
            print(f"{name:32}", *(f"{share:9.1%}" for share in held))
    print(f"\n{'':32}{'share':>7}{'correlation':>13}{'groups':>9}{'rows':>9}")
    for (name, sizes), rate, correlation in product(
        GROUP_SIZES.items(), [0.02, 0.2], [0.05, 0.9]
    ):
        groups, rows = share_held(rng, sizes, rate, correlation, n_trials)
        print(f"{name:32}{rate:7.0%}{correlation:13}{groups:9.1%}{rows:9.1%}")
