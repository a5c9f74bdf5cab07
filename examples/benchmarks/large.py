"""A large table: the network beside boosting, on two cores, and beside a busy process.

Run as: python examples/benchmarks/large.py
"""

import subprocess
import sys
import time
import warnings
from typing import Any

import numpy as np
from rivals import patient_boosting
from sklearn.model_selection import train_test_split
from tables import flights
from threadpoolctl import threadpool_limits

from sklearn_humble import HumbleMLPClassifier


def fit(model: Any, X: Any, y: Any) -> float:
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def reward(model: Any, X: Any, y: Any) -> float:
    proba = model.predict_proba(X)
    right = model.classes_[proba.argmax(axis=1)] == y
    return np.mean([np.where(proba.max(axis=1) >= g, right, g).mean() for g in (0.7, 0.9)])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    X, X_test, y, y_test = train_test_split(*flights(), test_size=40_000, random_state=0)
    boosting = patient_boosting(X, 0)
    with threadpool_limits(1):
        base = fit(boosting, X, y)
    print(f"Boosting on one thread: {reward(boosting, X_test, y_test):.4f} in {base:.1f} s")

    one, two = (HumbleMLPClassifier(n_jobs=n, random_state=0) for n in (1, 2))
    alone = fit(one, X, y)
    print(f"The network: {reward(one, X_test, y_test):.4f} in {alone / base:.2f} of that")
    print(f"Two jobs over one: {fit(two, X, y) / alone:.2f}")
    print(
        "The same model:",
        np.array_equal(one.predict_proba(X_test), two.predict_proba(X_test)),
    )
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print(
                f"One job beside a busy process, over alone: {fit(one, X, y) / alone:.2f}"
            )
        finally:
            busy.kill()
