"""The cascade in simulation, or beside scikit-fallback's on banking77.

    python examples/benchmarks/cascade.py [banking77.csv]

The file has the columns text and label.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from sklearn_humble import CascadeAbstainer, decide

GAMMA, COST = 0.7, 0.05


class Column(ClassifierMixin, BaseEstimator):
    """A stage whose probability of class 1 is a column of X."""

    def __init__(self, column: int = 0) -> None:
        self.column = column

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Column":
        self.classes_ = np.arange(2)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return np.c_[1 - X[:, self.column], X[:, self.column]]


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The cheap stage sees part of the signal, and is too sure. The dear one is exact."""
    seen, hidden = 2 * rng.normal(size=(2, n))
    X = expit(np.c_[1.5 * seen, seen + hidden])
    return X, (rng.random(n) < X[:, 1]).astype(int)


def simulate(n_draws: int = 300) -> None:
    rng = np.random.default_rng(0)
    X, y = draw(rng, 200_000)
    confidence = np.maximum(X, 1 - X).T.copy()
    right = np.where(X > 0.5, X[:, 1:], 1 - X[:, 1:]).T.copy()

    def truth(first: float, second: float) -> tuple[float, float, float]:
        early = confidence[0] >= first
        late = ~early & (confidence[1] >= second)
        coverage, correct = (
            np.mean(early | late),
            (right[0] @ early + right[1] @ late) / len(y),
        )
        cost = COST * np.mean(~early) * (second < np.inf)
        reward = correct + GAMMA * (1 - coverage) - cost
        return reward, coverage, 1 - correct / coverage if coverage else 0

    # The second stage is exact, so its best threshold is gamma.
    best = max(truth(t, GAMMA)[0] for t in expit(np.linspace(0, 10, 200)))
    stages = [(f"s{i}", FrozenEstimator(Column(i).fit(X, y))) for i in range(2)]
    print(f"best reward {best:.4f}")
    for n_rows, max_risk in (1000, None), (5000, None), (2000, 0.05), (10_000, 0.05):
        model = CascadeAbstainer(stages, costs=[0, COST], gamma=GAMMA, max_risk=max_risk)
        fits = (model.fit(*draw(rng, n_rows)).thresholds_ for _ in range(n_draws))
        reward, coverage, risk = np.transpose([truth(*t.values()) for t in fits])
        broken = f", broken in {np.mean(risk > max_risk):.3f}" if max_risk else ""
        print(
            f"{n_rows} rows, max_risk={max_risk}: {best - reward.mean():.4f} below it, "
            f"coverage {coverage.mean():.3f}, risk {risk.mean():.3f}{broken}"
        )


def banking(path: str) -> None:
    from skfb.ensemble import ThresholdCascadeClassifierCV

    table = pd.read_csv(path)
    X, y = table["text"].to_numpy(object), pd.factorize(table["label"], sort=True)[0]
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    cheap, dear = (
        make_pipeline(TfidfVectorizer(sublinear_tf=True), model)
        for model in (MultinomialNB(alpha=0.05), LogisticRegression(C=30, max_iter=300))
    )
    stages = [("cheap", cheap), ("dear", dear)]

    def show(name: str, answers: np.ndarray, late: np.ndarray, gamma: float) -> None:
        answered = answers >= 0
        reward = np.mean(np.where(answered, answers == y_test, gamma) - COST * late)
        print(
            f"{name}: reward {reward:.4f}, second stage {late.mean():.3f}, coverage "
            f"{answered.mean():.3f}, risk {np.mean((answers != y_test)[answered]):.3f}"
        )

    # scikit-fallback's last stage answers every row, which is our gamma=0.
    for gamma in 0, GAMMA:
        model = CascadeAbstainer(stages, costs=[0, COST], gamma=gamma, cv=3, random_state=0)
        decisions = decide(model.fit(X, y), X_test)
        show(
            f"ours, gamma={gamma}", decisions["answer"], decisions["stage"] == "dear", gamma
        )

    rival = ThresholdCascadeClassifierCV([cheap, dear], [1e-9, COST], 50, cv=3).fit(X, y)
    confidence = cheap.fit(X, y).predict_proba(X_test).max(axis=1)
    early, late = cheap.predict(X_test), dear.fit(X, y).predict(X_test)
    # It knows no reward, so it is given the point of its own search that earns most.
    best = np.argmax(rival.mean_cv_scores_ - rival.mean_cv_costs_)
    passed = confidence < rival.all_cv_thresholds_[best][0]
    show("scikit-fallback", np.where(passed, late, early), passed, 0)
    show("first stage alone", early, np.zeros(len(early), bool), 0)
    show("second stage alone", late, np.ones(len(late), bool), 0)


if __name__ == "__main__":
    banking(sys.argv[1]) if sys.argv[1:] else simulate()
