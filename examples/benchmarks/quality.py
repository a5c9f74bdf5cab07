"""The default model's test objective beside four rivals with a threshold.

Run as: python examples/benchmarks/quality.py [FOLDER] [--jobs N]
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn import datasets
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer
from sklearn_humble.datasets import load_noisy_digits

SEEDS = 0, 1, 2
NOISES = "uniform", "gaussian", "gradual"
BUNDLED = "iris", "wine", "breast_cancer", "digits"
GAMMAS = {"noisy digits": (0.3, 0.5, 0.7, 0.9), "tables": (0.7, 0.9)}


def rivals(seed: int) -> dict[str, Any]:
    def mlp(**params: float) -> Any:
        network = MLPClassifier(random_state=seed, **params)
        return make_pipeline(SimpleImputer(), StandardScaler(), network)

    return {
        "MLP": mlp(),
        "MLP alpha=1": mlp(alpha=1),
        "boosting": HistGradientBoostingClassifier(early_stopping=False, random_state=seed),
        "extra trees": ExtraTreesClassifier(200, random_state=seed),
    }


def tables(folder: Path | None) -> Iterator[tuple[str, Any, Any]]:
    if folder is None:
        for name in BUNDLED:
            yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
        return
    if not (paths := sorted([*folder.glob("*.csv"), *folder.glob("*.csv.gz")])):
        raise SystemExit(f"{folder} holds no .csv or .csv.gz file.")
    for path in paths:
        frame = pd.read_csv(path)
        if "label" not in frame:
            raise SystemExit(f"{path} has no column named label.")
        X = frame.drop(columns="label").to_numpy(float)
        yield path.name.split(".csv")[0], X, pd.factorize(frame["label"], sort=True)[0]


class GivenProbabilities:
    """Takes X for the probabilities, so that one set of fits serves every gamma."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes_ = classes

    def fit(self, X: Any, y: Any) -> "GivenProbabilities":
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def __sklearn_tags__(self) -> Any:
        return MLPClassifier().__sklearn_tags__()


def one_split(group: str, data: str, X: Any, y: Any, seed: int) -> list[dict[str, Any]]:
    """Return a record for each model, way to abstain and gamma."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    threadpool_limits(1)
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.4, stratify=y, random_state=seed
    )
    records = []

    def fit(model: Any) -> tuple[Any, float]:
        start = time.perf_counter()
        return model.fit(X, y), time.perf_counter() - start

    for gamma in GAMMAS[group]:
        model, seconds = fit(HumbleMLPClassifier(gamma=gamma, random_state=seed))
        score = model.score(X_test, y_test)
        records += [("humble", way, gamma, score, seconds) for way in ("best", "tuned")]
    for name, rival in rivals(seed).items():
        model, seconds = fit(clone(rival))
        test = model.predict_proba(X_test), y_test
        folds = StratifiedKFold(shuffle=True, random_state=seed)  # As cv=5 makes them.
        held_out = cross_val_predict(rival, X, y, cv=folds, method="predict_proba"), y
        given = FrozenEstimator(GivenProbabilities(model.classes_))
        for gamma in GAMMAS[group]:
            for way, rows in {"best": test, "tuned": held_out}.items():
                score = ThresholdAbstainer(given, gamma=gamma).fit(*rows).score(*test)
                records.append((name, way, gamma, score, seconds))
    keys = "model", "way", "gamma", "objective", "seconds"
    common = {"group": group, "data": data, "seed": seed}
    return [common | dict(zip(keys, record, strict=True)) for record in records]


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean over gammas and seeds, and the standard deviation over seeds."""
    means = results.assign(data="MEAN of " + results["group"])
    rows = pd.concat([results, means])
    by_seed = rows.groupby(["data", "model", "seed"], sort=False)["objective"].mean()
    cells = by_seed.groupby(["data", "model"], sort=False)
    return cells.agg(lambda v: f"{v.mean():.4f} ±{v.std():.4f}").unstack(sort=False)


def report(results: pd.DataFrame) -> None:
    best, tuned = (results[results["way"] == way] for way in ("best", "tuned"))
    print("Rivals at their best possible threshold, picked on the test rows")
    print(summary(best).to_string(), end="\n\n")
    print("Rivals inside ThresholdAbstainer, tuned by five-fold cross-validation")
    print(summary(tuned).to_string(), end="\n\n")

    noisy, clean = (best[best["group"] == group] for group in GAMMAS)
    cells = noisy.pivot_table("objective", ["data", "gamma"], "model")
    lead = cells["humble"] - cells[["MLP", "MLP alpha=1"]].max(axis=1)
    print(f"Noisy digits, lead over the better MLP: mean {lead.mean():+.4f}, ", end="")
    print(f"worst cell {lead.min():+.4f}")
    seconds = clean.pivot_table("seconds", "data", "model")
    ratio = np.exp(np.log(seconds["humble"] / seconds["MLP"]).mean())
    print(f"Tables, time of a fit over MLPClassifier's, geometric mean: {ratio:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="CSV files with a label column"
    )
    parser.add_argument("--jobs", type=int, default=1, help="splits to run at once")
    args = parser.parse_args()
    splits = [("tables", *table, seed) for table in tables(args.folder) for seed in SEEDS]
    for noise in NOISES:
        for seed in SEEDS:
            X, y = load_noisy_digits(noise=noise, return_X_y=True, random_state=seed)
            splits.append(("noisy digits", noise, X, y, seed))
    parts = Parallel(args.jobs)(delayed(one_split)(*split) for split in splits)
    report(pd.DataFrame([record for part in parts for record in part]))
