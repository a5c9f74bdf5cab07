"""How often a limit on misses breaks, and how much of the best coverage it keeps."""

import numpy as np
from scipy.special import expit

from sklearn_humble import ThresholdAbstainer

N_DRAWS, MAX_MISS, MAX_RISK = 1000, 0.1, 0.03


def chances(rng: np.random.Generator, n: int) -> np.ndarray:
    return expit(2 * rng.normal(size=n) - 4.5)


# The probabilities are the true ones, so these rows give any threshold's true rates.
P = np.sort(chances(np.random.default_rng(0), 2_000_000))
FRAUDS = np.append(0, P.cumsum())


def truth(threshold: float | dict) -> tuple[float, float, float]:
    """Return the coverage, the share of frauds missed, and the risk."""
    low, high = (
        (threshold[0], threshold[1]) if isinstance(threshold, dict) else (threshold,) * 2
    )
    passed, start = np.searchsorted(P, [min(1 - low, 0.5), max(high, 0.5)])
    stopped = len(P) - start
    wrong = FRAUDS[passed] + stopped - (FRAUDS[-1] - FRAUDS[start])
    answered = passed + stopped
    return answered / len(P), FRAUDS[passed] / FRAUDS[-1], wrong / max(answered, 1)


def main() -> None:
    laxest = 1 - P[np.searchsorted(FRAUDS, MAX_MISS * FRAUDS[-1]) - 1]
    best = truth({0: laxest, 1: 0.5})[0]
    print("frauds  delta  max_risk  broken  mean miss  coverage / best")
    for n_frauds, delta, max_risk in [
        (100, 0.1, None),
        (500, 0.1, None),
        (500, 0.1, MAX_RISK),
        (500, None, None),
    ]:
        rng, results = np.random.default_rng(1), []
        model = ThresholdAbstainer(
            "precomputed", max_miss={1: MAX_MISS}, max_risk=max_risk, delta=delta
        )
        for _ in range(N_DRAWS):
            p = chances(rng, round(n_frauds / P.mean()))
            model.fit(np.c_[1 - p, p], (rng.random(len(p)) < p).astype(int))
            results.append(truth(model.threshold_))
        coverage, miss, risk = np.transpose(results)
        broken = np.mean((miss > MAX_MISS) | (risk > (max_risk or 1)))
        print(
            f"{n_frauds:6}  {delta!s:5}  {max_risk!s:8}  {broken:6.3f}  {miss.mean():9.3f}"
            f"  {coverage.mean() / best:.3f}"
        )


if __name__ == "__main__":
    main()
