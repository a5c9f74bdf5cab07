"""A base rate that is drawn afresh each month: the reward with the date and without.

Run as: python examples/benchmarks/drifting.py
"""

import warnings

import numpy as np
import pandas as pd

from sklearn_humble import HumbleMLPClassifier


def rewards(seed: int) -> list[float]:
    rng, when = np.random.default_rng(seed), pd.date_range("2023-01-01", "2023-12-31", 3000)
    X = pd.DataFrame({"x": rng.normal(size=3000), "when": when})
    y = 1.5 * X["x"] + rng.normal(0, 1.5, 13)[when.month] + rng.logistic(size=3000) > 0
    past, model = when.month <= 9, HumbleMLPClassifier(gamma=0.8, random_state=seed)
    tables = X, X[["x"]]
    return [model.fit(T[past], y[past]).score(T[~past], y[~past]) for T in tables]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dated, plain = np.transpose([rewards(seed) for seed in range(10)])
    print(f"With the date {dated.mean():.3f}, without {plain.mean():.3f}; ", end="")
    print(f"at worst {(dated - plain).min():+.3f}")
