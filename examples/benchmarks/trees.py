"""The time of the ensemble's `predict`, over its time with scikit-learn's own trees.

Run as: python examples/benchmarks/trees.py
"""

import timeit
import warnings
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from tables import business_tables

from sklearn_humble import HumbleEnsembleClassifier
from sklearn_humble._ensemble.trees import BoostedTrees


def seconds(model: Any, X: Any) -> float:
    return min(timeit.repeat(partial(model.predict, X), number=1, repeat=3 + 30 // len(X)))


def compare(name: str, X: Any, y: Any) -> None:
    with patch.object(BoostedTrees, "of", wraps=BoostedTrees.of) as copied:
        model = HumbleEnsembleClassifier(random_state=0).fit(X, y)
    originals, n_rounds = copied.call_args.args
    for original in originals:
        del original._predictors[n_rounds:]

    def by_scikit_learn(self: BoostedTrees, X: np.ndarray) -> np.ndarray:
        return np.array([original.predict_proba(X) for original in originals])

    for n_rows in 1, 10_000:
        rows = X.sample(n_rows, replace=True, random_state=0)
        ours = seconds(model, rows)
        with patch.object(BoostedTrees, "predict_proba", by_scikit_learn):
            print(f"{name}, {n_rows:,} rows: {ours / seconds(model, rows):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    tables = business_tables()
    for name in "churn", "hpc_jobs", "email":
        compare(name, *tables[name])
