"""Two cuts on a rare outcome, and a guarantee on groups, where the truth is known.

Run as: python examples/benchmarks/rare_outcomes.py
"""

import warnings

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from sklearn_humble import ThresholdAbstainer

N_DRAWS, PREVALENCE, MAX_MISS, MAX_RISK, DELTA = 300, 0.06, 0.05, 0.75, 0.1
# The markers of the whole population, from high to low. The scores are the true chances.
MARKERS = ndtri((np.arange(50_000) + 0.5) / 50_000)[::-1]


def two_cuts(slope: float) -> None:
    """The log-odds of illness are the marker times the slope, plus an intercept."""
    intercept = brentq(lambda b: expit(slope * MARKERS + b).mean() - PREVALENCE, -20, 0)
    truth = expit(slope * MARKERS + intercept)
    precision = truth.cumsum() / np.arange(1, len(truth) + 1)
    best = truth[precision >= 1 - MAX_RISK].sum()
    auc = (1 - truth) @ (truth.cumsum() - truth / 2) / truth.sum() / (1 - truth).sum()

    model = ThresholdAbstainer(
        "precomputed", max_miss={1: MAX_MISS}, max_risk={1: MAX_RISK}, delta=DELTA
    )
    rng, results = np.random.default_rng(0), []
    for _ in range(N_DRAWS):
        chance = expit(slope * rng.normal(size=10_000) + intercept)
        answers = model.fit(chance, (rng.random(10_000) < chance) * 1).predict(truth)
        ruled_out, ruled_in = truth[answers == 0], truth[answers == 1]
        misses_too_many = ruled_out.sum() > MAX_MISS * truth.sum()
        is_imprecise = ruled_in.sum() < (1 - MAX_RISK) * len(ruled_in)
        results.append(
            (misses_too_many or is_imprecise, ruled_in.sum() / best, np.mean(answers == 0))
        )
    broken, found, ruled_out = np.mean(results, axis=0)
    print(
        f"{slope:5}  {auc:.2f}  {np.mean(truth > 0.5):12.2%}  {broken:6.1%}  {found:12.2f}"
        f"  {ruled_out:9.0%}"
    )


def visits(n_visits: int, with_groups: bool) -> None:
    """Each of 800 patients has one outcome, and nearly the same marker at each visit."""
    patient = np.repeat(np.arange(800), n_visits)
    # Given what a visit shows, the true chance is a mean over the noise of the marker.
    noise = 0.01 * ndtri((np.arange(20) + 0.5) / 20)
    score, truth = expit(3 * MARKERS), expit(3 * (MARKERS[:, None] + noise)).mean(axis=1)

    model = ThresholdAbstainer("precomputed", max_risk=0.05, delta=DELTA)
    rng, results = np.random.default_rng(0), []
    for _ in range(N_DRAWS):
        marker = rng.normal(size=800)
        y = (rng.random(800) < expit(3 * marker)) * 1
        seen = marker[:, None] + rng.normal(0, 0.01, (800, 8))
        chance = expit(3 * seen[:, :n_visits].ravel())
        model.fit(chance, y[patient], groups=patient if with_groups else None)
        answers = model.predict(score)
        errors = abs(answers - truth)[answers >= 0]
        results.append((errors.sum() > 0.05 * len(errors), len(errors) / len(truth)))
    broken, coverage = np.mean(results, axis=0)
    print(f"{n_visits:6}  {with_groups!s:6}  {broken:6.1%}  {coverage:8.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("slope   AUC  above a half  broken  found / best  ruled out")
    for slope in 1, 1.25, 1.5, 2:
        two_cuts(slope)
    print("\nvisits  groups  broken  coverage")
    visits(1, with_groups=False)
    visits(8, with_groups=True)
    visits(8, with_groups=False)
