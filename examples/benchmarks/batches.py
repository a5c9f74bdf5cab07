"""The check of a batch: its false alarms on ordinary rows.

Run as: python examples/benchmarks/batches.py
"""

import warnings
from collections import Counter

from sklearn.model_selection import train_test_split
from tables import business_tables

from sklearn_humble import HumbleMLPClassifier

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    alarms, batches = Counter(), Counter()
    for X, y in business_tables().values():
        X, X_test, y, _ = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)
        model = HumbleMLPClassifier(1, n_networks=1, max_iter=1).fit(X[:12_000], y[:12_000])
        for size in 1, 20, 500:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                for start in range(0, min(len(X_test), 500 * size), size):
                    model.predict(X_test[start : start + size])
                    batches[size] += 1
            alarms[size] += len(caught)
    for size, count in batches.items():
        print(f"Batches of {size}: {alarms[size]} alarms in {count:,}")
