"""The share of new rows that a budget of 0.8 around the network answers.

Run as: python examples/benchmarks/budgets.py SUITE [FOLDER] [--jobs N]

The suites and their splits are those of quality.py.
"""

import warnings
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from quality import arguments, splits

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer


def coverage(name: str, seed: int, X: Any, X_test: Any, y: Any, _: Any) -> tuple:
    warnings.simplefilter("ignore")
    network = HumbleMLPClassifier(random_state=seed)
    budget = ThresholdAbstainer(network, coverage=0.8, random_state=seed).fit(X, y)
    return name, 1 - budget.predict_abstention(X_test).mean()


if __name__ == "__main__":
    args = arguments(__doc__)
    results = Parallel(args.jobs)(
        delayed(coverage)(*split) for split in splits(args.suite, args.folder, args.seeds)
    )
    by_table = pd.DataFrame(results, columns=["data", "coverage"]).groupby("data")
    print(by_table["coverage"].agg(["mean", "sem"]).round(3).to_string())
