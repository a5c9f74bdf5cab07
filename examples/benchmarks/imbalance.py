"""The log-loss on imbalanced data, beside logistic regression, which is the true model.

Run as: python examples/benchmarks/imbalance.py
"""

import warnings

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sklearn_humble import HumbleEnsembleClassifier, HumbleMLPClassifier

N_TRAIN, N_TEST, SEEDS = 2000, 20_000, range(5)


def gaps(minority: float, seed: int) -> list[float]:
    """Return the log-loss of the network and the ensemble, less logistic regression's."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_TRAIN + N_TEST, 10))
    logit = X.sum(axis=1) / 2
    offset = brentq(lambda offset: expit(logit - offset).mean() - minority, 0, 10)
    y = rng.uniform(size=len(X)) < expit(logit - offset)
    losses = []
    for kind in LogisticRegression, HumbleMLPClassifier, HumbleEnsembleClassifier:
        model = kind(random_state=seed).fit(X[:N_TRAIN], y[:N_TRAIN].astype(int))
        losses.append(log_loss(y[N_TRAIN:], model.predict_proba(X[N_TRAIN:])))
    return [loss - losses[0] for loss in losses[1:]]


def clear_rows(n_rows: int, n_columns: int, seed: int) -> list[float]:
    """Return each model's log-loss and mean probability where the truth is over 0.7."""
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(n_rows + N_TEST, n_columns)), rng.normal(size=n_columns)
    chance = expit(2.2 * X @ slopes / np.linalg.norm(slopes) - 4)
    y, figures = rng.uniform(size=len(X)) < chance, []
    for model in LogisticRegression(), HumbleMLPClassifier(random_state=seed):
        p = model.fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:])[:, 1]
        figures += [log_loss(y[n_rows:], p), p[chance[n_rows:] > 0.7].mean()]
    return figures


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No held-out row|The rare classes")
    for shape in (5000, 6), (1500, 20), (1500, 30):
        means = np.mean([clear_rows(*shape, seed) for seed in SEEDS], axis=0)
        print(
            "{} x {}, log-loss and clear rows: logistic {:.3f} and {:.2f}, "
            "network {:.3f} and {:.2f}".format(*shape, *means)
        )
    for minority in 0.3, 0.2, 0.1, 0.05:
        network, ensemble = np.transpose([gaps(minority, seed) for seed in SEEDS])
        print(
            f"Minority {minority:.0%}: network {network.mean():+.3f} "
            f"(worst {network.max():+.3f}), ensemble {ensemble.mean():+.3f} "
            f"(worst {ensemble.max():+.3f})"
        )
