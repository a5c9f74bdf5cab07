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


def clear_rows(n_columns: int, seed: int) -> list[float]:
    """Return the mean probability of the rare rows whose true chance is above 0.7."""
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(1500 + N_TEST, n_columns)), rng.normal(size=n_columns)
    chance = expit(2.2 * X @ slopes / np.linalg.norm(slopes) - 4)
    y, clear = rng.uniform(size=len(X)) < chance, X[1500:][chance[1500:] > 0.7]
    models = LogisticRegression(), HumbleMLPClassifier(random_state=seed)
    return [m.fit(X[:1500], y[:1500]).predict_proba(clear)[:, 1].mean() for m in models]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "No held-out row")  # Few rare rows reach gamma.
    for n_columns in 20, 30:
        means = np.mean([clear_rows(n_columns, seed) for seed in SEEDS], axis=0)
        print(
            "Clear rows, {} columns: logistic {:.2f}, network {:.2f}".format(
                n_columns, *means
            )
        )
    for minority in 0.3, 0.2, 0.1, 0.05:
        network, ensemble = np.transpose([gaps(minority, seed) for seed in SEEDS])
        print(
            f"Minority {minority:.0%}: network {network.mean():+.3f} "
            f"(worst {network.max():+.3f}), ensemble {ensemble.mean():+.3f} "
            f"(worst {ensemble.max():+.3f})"
        )
