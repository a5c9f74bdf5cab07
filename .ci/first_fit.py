"""Fit and route an array or a frame with a fresh install, which has none of the extras."""

import sys
from pathlib import Path

import numpy as np

from sklearn_humble import HumbleEnsembleClassifier, HumbleMLPClassifier
from sklearn_humble.review import ReviewQueue

X = np.random.default_rng(0).normal(size=(300, 2))
y = X[:, 0] > 0
if sys.argv[1] == "frame":
    import pandas as pd

    X = pd.DataFrame({"sign": np.where(y, "plus", "minus"), "noise": X[:, 1]})
for model in HumbleMLPClassifier(random_state=0), HumbleEnsembleClassifier(random_state=0):
    assert model.fit(X, y).score(X, y) > 0.95

# This leaves a queue for the command line.
Path("queue.db").unlink(missing_ok=True)
assert len(ReviewQueue(model, max_risk=0.1, storage="queue.db").route(X)["id"]) == len(X)
