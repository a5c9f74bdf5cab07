"""How often a risk bound breaks, and how much is answered. It needs mapie==1.6.0.

Run as: python examples/benchmarks/guarantee.py
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from mapie.risk_control import BinaryClassificationController
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.metrics import risk_coverage_curve

MAX_RISK, DELTA, DRAWS = 0.02, 0.1, 300
rng = np.random.default_rng(0)


def draw(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    y = rng.integers(3, size=n_rows)
    return 2.2 * np.eye(3)[y] + rng.normal(size=(n_rows, 3)), y


model = FrozenEstimator(LogisticRegression().fit(*draw(3000)))


def curve(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    return risk_coverage_curve(model.predict(X) == y, model.predict_proba(X).max(axis=1))


def ours(X: np.ndarray, y: np.ndarray) -> float:
    return ThresholdAbstainer(model, max_risk=MAX_RISK, delta=DELTA).fit(X, y).threshold_


def empirical(X: np.ndarray, y: np.ndarray) -> float:
    _, risk, thresholds = curve(X, y)
    return thresholds[risk <= MAX_RISK].min(initial=np.inf)


def mapie(X: np.ndarray, y: np.ndarray, **options: Any) -> float:
    """Control the precision of "this answer is right", which is one minus the risk."""

    def chance_of_right(X: np.ndarray) -> np.ndarray:
        confidence = model.predict_proba(X).max(axis=1)
        return np.column_stack([1 - confidence, confidence])

    controller = BinaryClassificationController(
        chance_of_right, "precision", 1 - MAX_RISK, 1 - DELTA, **options
    )
    controller.calibrate(X, (model.predict(X) == y).astype(int))
    return min(controller.valid_predict_params, default=np.inf)


def fixed_sequence(start: float) -> Any:
    grid = np.linspace(0.5, start, 100)
    return partial(mapie, fwer_method="fixed_sequence", list_predict_params=grid)


METHODS = {
    "ThresholdAbstainer": ours,
    "MAPIE, defaults": mapie,
    **{f"MAPIE, fixed sequence from {t}": fixed_sequence(t) for t in (0.99, 0.98, 0.97)},
    "empirical threshold": empirical,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Some draws certify nothing.
    coverage, risk, thresholds = curve(*draw(4_000_000))
    print(f"The limit, with the true risk known: {coverage[risk <= MAX_RISK].max():.3f}")
    coverage, risk = np.append(0, coverage), np.append(0, risk)
    for n_rows in (1000, 3000):
        samples = [draw(n_rows) for _ in range(DRAWS)]
        for name, method in METHODS.items():
            chosen = np.array([method(*sample) for sample in samples])
            passed = np.searchsorted(-thresholds, -chosen, side="right")
            print(
                f"{n_rows} rows, {name:32} coverage {coverage[passed].mean():.3f}, "
                f"broken {(risk[passed] > MAX_RISK).mean():.1%}",
                flush=True,
            )
