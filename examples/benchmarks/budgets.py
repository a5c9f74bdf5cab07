"""Targets around the network, from its own folds and from folds that the wrapper trains.

Run as: python examples/benchmarks/budgets.py SUITE [FOLDER] [--jobs N]

The suites and their splits are those of quality.py. The limit on the risk is half of the
network's error rate on the test rows.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from quality import arguments, splits
from sklearn.model_selection import StratifiedKFold

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer

BUDGET, GAMMA = 0.8, 0.8


def measure(name: str, seed: int, X: Any, X_test: Any, y: Any, y_test: Any) -> list[dict]:
    warnings.simplefilter("ignore")
    network, records = HumbleMLPClassifier(random_state=seed), []
    folds = {
        "its own": 5,
        "the wrapper's": StratifiedKFold(shuffle=True, random_state=seed),
    }
    for whose, cv in folds.items():
        budget = ThresholdAbstainer(network, coverage=BUDGET, cv=cv).fit(X, y)
        priced = ThresholdAbstainer(network, gamma=GAMMA, cv=cv).fit(X, y)
        limit = np.mean(budget.predict_proba(X_test).argmax(axis=1) != y_test) / 2
        aimed = ThresholdAbstainer(network, max_risk=limit, delta=None, cv=cv).fit(X, y)
        coverage = 1 - budget.predict_abstention(X_test).mean()
        answers = aimed.predict(X_test)
        records.append(
            {
                "data": name,
                "folds": whose,
                "coverage": coverage,
                "miss of the budget": abs(coverage - BUDGET),
                "objective": priced.score(X_test, y_test),
                "risk / limit": np.mean((answers != y_test)[answers >= 0]) / limit,
                "answered at the limit": np.mean(answers >= 0),
            }
        )
    return records


if __name__ == "__main__":
    args = arguments(__doc__)
    parts = Parallel(args.jobs)(
        delayed(measure)(*split) for split in splits(args.suite, args.folder, args.seeds)
    )
    results = pd.DataFrame([record for part in parts for record in part])
    print(results.groupby(["data", "folds"]).mean().round(4).to_string())
    print(results.drop(columns="data").groupby("folds").mean().round(4).to_string())
