"""What each aid of the training recipe buys, on tables where it acts.

Each aid is switched off in turn, by replacing a private constant or function. One fit at
gamma = 0.8 is scored at 0.7 and 0.9.

Run as: python examples/benchmarks/ablation.py FOLDER [--seeds 0 1 2] [--aids ramps ...]

FOLDER holds vehicle.csv.gz and satellite.csv.gz, and in text/ foods, games and midwest.
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils import gen_batches
from tables import business_tables, flights

from sklearn_humble import HumbleMLPClassifier
from sklearn_humble._encode import embedding, encoder, screening, text_model
from sklearn_humble._network import recipe, scales, start, stream
from sklearn_humble.datasets import load_noisy_digits

BUSINESS = "churn", "hpc_jobs", "email", "attrition"
CORRELATED = "vehicle", "satellite", "breast cancer"
DIGITS = "gradual", "gaussian", "uniform"
TEXTS = "text/foods", "text/games", "text/midwest"


def without_input_dropout(*args: Any, choose: Any = recipe.fit_recipe) -> recipe.Recipe:
    return replace(choose(*args), input_dropout=1e-9)  # At 0, mixup would go too.


def random_folds(
    hashes: np.ndarray, seen: Any, n_folds: int, by_hash: Any = stream.batch_folds
) -> tuple:
    folds, *rest = by_hash(hashes, seen, n_folds)
    return np.random.default_rng(seen and seen.counts.sum()).permutation(folds), *rest


def without_learner(place: int, fit: Any = text_model._fit_learners) -> Any:
    return lambda *args: [own * (i != place) for i, own in enumerate(fit(*args))]


# The aid, its tables, and the module, name and value that switch it off.
AIDS = {
    "ramps": (BUSINESS, embedding, "_RAMPS", 0),
    "whitening": (CORRELATED, embedding, "_WHITENED_SPREAD", 0),
    "learnt scales": (BUSINESS, scales, "_LARGEST_LOG_SCALE", 0),
    "slow scales": (["words"], scales, "_SLOWEST", scales._SPEED),
    "head start": (["rare"], recipe, "_HEAD_START_CELLS", 0),
    "screening": (["churn + noise", "hpc_jobs + noise"], encoder, "FEW_COLUMNS", np.inf),
    "pairs": (["regions"], screening, "_PAIR_CHANCE", 0),
    "input dropout": (DIGITS, start, "fit_recipe", without_input_dropout),
    "mixup": (DIGITS, recipe, "_MIXUP", 0),
    "short epochs": (["flights"], recipe, "_EPOCHS_PER_PASS", 1),
    "text regression": (TEXTS, text_model, "_fit_learners", without_learner(0)),
    "naive Bayes": (TEXTS, text_model, "_fit_learners", without_learner(1)),
    "hash folds": (["streamed digits"], stream, "batch_folds", random_folds),
}


def simulated(name: str, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    if name == "rare":  # A minority of 8%.
        X = rng.normal(size=(2500, 20))
        logit = X.sum(axis=1) / 2 - 4
    elif name == "regions":  # The sign of one number's effect depends on the region.
        X, region = pd.DataFrame(rng.normal(size=(4000, 60))), rng.integers(4, size=4000)
        logit = 3 * X[0] * np.array([1, -1, -1, 1])[region] + X[1]
        X = X.add_prefix("x").assign(region=np.array(list("NESW"))[region])
    else:  # "related 46" has the first 46 of 52 columns, which share eight causes.
        X = rng.normal(size=(8000, 8)) @ rng.normal(size=(8, 52))
        X = (X + rng.normal(size=X.shape))[:, : int(name.split()[1])]
        logit = 4 * (X[:, 0] > 1) - 4 * (X[:, 1] > 0) + X[:, 2] / 2
    return X, rng.uniform(size=len(X)) < expit(logit)


def table(name: str, seed: int) -> tuple[Any, Any]:
    rng, business = np.random.default_rng(seed), name.removesuffix(" + noise")
    if name in (*DIGITS, "streamed digits"):
        noise = name if name in DIGITS else "gradual"
        return load_noisy_digits(noise=noise, return_X_y=True, random_state=seed)
    if name == "words":
        X, y = table("text/foods", seed)
        return TfidfVectorizer(min_df=3).fit_transform(X["review"]), y
    if name in ("vehicle", "satellite", *TEXTS):
        X = pd.read_csv(args.folder / f"{name}.csv.gz")
        return X.drop(columns="label"), X["label"]
    if name == "breast cancer":
        return load_breast_cancer(return_X_y=True)
    if name == "flights":
        return flights()
    if business not in BUSINESS:
        return simulated(name, rng)
    X, y = cached_business_tables()[business]
    if name.endswith("noise"):
        X = X.join(pd.DataFrame(rng.normal(size=(len(X), 200)), X.index).add_prefix("x"))
    return X, y


def figures(name: str, seed: int) -> np.ndarray:
    """Return the objective, the log-loss, the worst class, and the log of the CPU time."""
    X, y = table(name, seed)
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.4, stratify=y, random_state=seed
    )
    model, start = HumbleMLPClassifier(gamma=0.8, random_state=seed), time.process_time()
    if name == "streamed digits":
        for rows in 30 * list(gen_batches(len(y), 200)):
            model.partial_fit(X[rows], y[rows], classes=np.unique(y))
    else:
        model.fit(X, y)
    seconds, proba = time.process_time() - start, model.predict_proba(X_test)
    right, top = model.classes_[proba.argmax(axis=1)] == y_test, proba.max(axis=1)
    earned = np.mean([np.where(top >= g, right, g) for g in (0.7, 0.9)])
    worst = pd.Series(right & (top >= 0.7)).groupby(y_test).mean().min()
    return np.array([earned, log_loss(y_test, proba), worst, np.log(seconds)])


def show(name: str, gains: np.ndarray) -> None:
    earned, loss, worst, log_time = gains.mean(axis=0)
    error = gains[:, 0].std() / np.sqrt(max(len(gains) - 1, 1))
    print(
        f"{name:16} objective {earned:+.4f} ({error:.4f}), log-loss {loss:+.4f}, worst "
        f"class {worst:+.3f}, time x {np.exp(log_time):.2f}",
        flush=True,
    )


cached_business_tables, default_figures = cache(business_tables), cache(figures)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--aids", nargs="+", choices=AIDS, default=list(AIDS))
    args = parser.parse_args()
    for aid in args.aids:
        names, *switch = AIDS[aid]
        cases = [(name, seed) for name in names for seed in args.seeds]
        with_it = np.array([default_figures(*case) for case in cases])
        with patch.object(*switch):
            show(aid, with_it - [figures(*case) for case in cases])
    if "screening" in args.aids:  # It starts between these two widths.
        steps = [figures("related 52", s) - figures("related 46", s) for s in args.seeds]
        show("52 columns, not 46", np.array(steps))
