"""How well ReviewQueue keeps its limits, on real streams and on simulated ones.

Run as: python examples/benchmarks/queue_replay.py tables FOLDER
        python examples/benchmarks/queue_replay.py steady
        python examples/benchmarks/queue_replay.py fraud
        python examples/benchmarks/queue_replay.py cuts
        python examples/benchmarks/queue_replay.py cascade
        python examples/benchmarks/queue_replay.py intervals

FOLDER holds CSV files, each sorted by a column `time`, with the class in `label`.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_humble import CascadeAbstainer, HumbleMLPClassifier, ThresholdAbstainer
from sklearn_humble.review import ReviewQueue, replay

AUDIT, N_LATER, HOPELESS = 0.1, 12_000, 0.15


def scores_queue(n_classes: int, seed: int, **limits: Any) -> ReviewQueue:
    scores = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.eye(n_classes))
    return ReviewQueue(scores, audit=AUDIT, random_state=seed, **limits)


def best_coverage(proba: np.ndarray, y: np.ndarray, limit: float) -> float:
    """Return the coverage of the fixed threshold that is best with hindsight."""
    wrong = (proba.argmax(axis=1) != y)[np.argsort(proba.sum(axis=1) - proba.max(axis=1))]
    counts = np.arange(1, len(y) + 1)
    return counts[wrong.cumsum() <= limit * counts].max(initial=0) / len(y)


def outcome(periods: dict, limit: float, hindsight: float, first: int = 0) -> dict:
    """Sum up a replay from the row `first` on."""
    rows = periods["n_rows"] * (periods["start"] >= first)
    answers = rows * periods["coverage"]
    n_wrong, coverage = np.nansum(answers * periods["risk"]), answers.sum() / rows.sum()
    return {
        "limit": limit,
        "kept": n_wrong <= limit * answers.sum(),
        "risk/limit": n_wrong / max(answers.sum(), 1) / limit,
        "excess": n_wrong - limit * answers.sum(),
        "coverage": coverage,
        "hindsight": hindsight,
        "coverage/hindsight": coverage / hindsight if hindsight else np.nan,
    }


def summarize(runs: list[dict]) -> None:
    """Print each stream's means. A hopeless stream is judged by its excess alone."""
    streams = pd.DataFrame(runs).groupby("stream", sort=False).mean()
    streams.loc["mean, but for the hopeless"] = streams.query(
        f"hindsight >= {HOPELESS}"
    ).mean()
    print(streams.round(3).to_string(), flush=True)


class Stream(NamedTuple):
    """A network, its training rows, and the rows after the cut."""

    name: str
    model: HumbleMLPClassifier
    past: dict[str, Any]
    X: pd.DataFrame
    y: np.ndarray

    def scored(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Return the probabilities, the classes, the limit, and hindsight's coverage."""
        proba = self.model.predict_proba(self.X)
        y = pd.Index(self.model.classes_).get_indexer(self.y) % (proba.shape[1] + 1)
        limit = round(np.mean(proba.argmax(axis=1) != y) / 2, 2)
        return proba, y, limit, best_coverage(proba, y, limit)


def streams(
    folder: Path, *sizes: int, start: float = 0.6, stop: float = 1.0
) -> Iterator[Stream]:
    """Train on so many rows before a stream, which lies between two shares of a table."""
    for path in sorted(folder.glob("*.csv*")):
        X = pd.read_csv(path)
        X["time"] = pd.to_datetime(X["time"])
        y, cut = X.pop("label").to_numpy(), int(start * len(X))
        later = slice(cut, min(cut + N_LATER, int(stop * len(X))))
        for size in sizes:
            train = slice(max(0, cut - size), cut)
            model = HumbleMLPClassifier(random_state=0).fit(X[train], y[train])
            past = {"X_past": X[train], "y_past": y[train]}
            name = f"{path.name.split('.')[0]}, {size}"
            yield Stream(name, model, past, X[later], y[later])


def tables(folder: Path, seeds: int) -> None:
    """Replay each table with a network that is not retrained."""
    scored = {stream.name: stream.scored() for stream in streams(folder, 12_000, 4000)}
    for delta in (0.1, None):
        runs = []
        for name, (proba, y, limit, hindsight) in scored.items():
            for seed in range(seeds):
                queue = scores_queue(proba.shape[1], seed, max_risk=limit, delta=delta)
                runs.append(
                    {"stream": name} | outcome(replay(queue, proba, y), limit, hindsight)
                )
        print(f"delta={delta}")
        summarize(runs)


def simulate(seed: int, n_rows: int, kind: str = "true") -> tuple[np.ndarray, np.ndarray]:
    """Draw scores and labels. The true log-odds are normal, with a spread of 2.5."""
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2.5, n_rows)
    y, is_odd = (rng.random(n_rows) < expit(z)) * 1, rng.random(n_rows) < 0.02
    y = np.where(is_odd, {"flipped": 1 - y, "new class": 2}.get(kind, y), y)
    z *= {"times 8": 8, "times 0.1": 0.1}.get(kind, 1)
    return np.column_stack([expit(-z), expit(z)]), y


def steady(seeds: int) -> None:
    """Replay streams that do not change: from row 10,000, and one row at a time."""
    runs, limit = [], 0.05
    for kind in ("true", "times 8", "times 0.1", "flipped", "new class"):
        for seed in range(seeds):
            proba, y = simulate(seed, 30_000, kind)
            periods = replay(scores_queue(2, seed, max_risk=limit), proba, y)
            best = best_coverage(proba[10_000:], y[10_000:], limit)
            runs.append({"stream": kind} | outcome(periods, limit, best, 10_000))
    summarize(runs)
    runs = []
    for seed in range(2):
        proba, y = simulate(seed, 6000, "flipped")
        for size in (200, 1):
            queue = scores_queue(2, seed, max_risk=0.08)
            periods = replay(queue, proba, y, batch_size=size, delay=700 // size)
            best = best_coverage(proba, y, 0.08)
            runs.append({"stream": f"batches of {size}"} | outcome(periods, 0.08, best))
    summarize(runs)


def fraud(seeds: int) -> None:
    """From row 8,000, frauds in the south stand out by 2 standard deviations, and not 3.

    The figures are from row 16,000. The best coverage is that of the two fixed thresholds
    that keep both limits with hindsight.
    """
    runs, max_risk, max_miss = [], 0.02, 0.1
    for seed in range(seeds):
        rng, rows = np.random.default_rng(seed), np.arange(30_000)
        y, is_south = (rng.random(len(rows)) < 0.05) * 1, rng.random(len(rows)) < 0.5
        x = rng.normal(size=len(rows)) + y * np.where(is_south & (rows >= 8000), 2, 3)
        p = expit(3 * x - 4.5 + logit(0.05))
        X = pd.DataFrame({0: 1 - p, 1: p, "region": np.where(is_south, "south", "north")})
        model = ThresholdAbstainer("precomputed", threshold=0.5, by="region").fit(X)
        limits = {"max_risk": max_risk, "max_miss": {1: max_miss}, "audit": AUDIT}
        routed = drive(ReviewQueue(model, random_state=seed, **limits), X, y)
        for region in ("north", "south"):
            own = (X["region"] == region).to_numpy() & (rows >= 16_000)
            answered = ~routed["abstained"].to_numpy()[own]
            wrong = answered & (routed["answer"].to_numpy() != y)[own]
            free = (p[own] > 0.5) | (p[own] <= np.quantile(p[own & (y == 1)], max_miss))
            proba = np.column_stack([1 - p, p])[own][free]
            best = free.mean() * best_coverage(proba, y[own][free], max_risk)
            run = {
                "risk/limit": wrong.sum() / answered.sum() / max_risk,
                "misses/limit": wrong[y[own] == 1].mean() / max_miss,
                "coverage": answered.mean(),
                "hindsight": best,
            }
            runs.append({"stream": region} | run)
    summarize(runs)


def drive(queue: ReviewQueue, X: Any, y: np.ndarray, size: int = 200) -> pd.DataFrame:
    """Run the queue itself as `replay` runs a copy, and return its decisions."""
    batches = []
    for start in range(0, len(y), size):
        batches.append(pd.DataFrame(queue.route(X[start : start + size])))
        if len(batches) > 600 // size:
            asked = batches[-1 - 600 // size].query("abstained or audit")["id"]
            queue.feedback(asked, y[asked], new_classes=True)
    return pd.concat(batches, ignore_index=True)


def cuts(seeds: int) -> None:
    """Rule a rare illness in and out, on 20,000 rows of which 6% are ill.

    The best cuts are the fixed ones that keep the two limits with hindsight.
    """
    runs, max_risk, max_miss = [], 0.75, 0.05
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        y = (rng.random(20_000) < 0.06) * 1
        p = expit(1.2 * (rng.normal(size=len(y)) + 1.2 * y) - 0.72 + logit(0.06))
        queue = scores_queue(2, seed, max_risk={1: max_risk}, max_miss={1: max_miss})
        answer = drive(queue, np.column_stack([1 - p, p]), y)["answer"].to_numpy()
        n_found, n_ruled_in = y[np.argsort(-p)].cumsum(), np.arange(1, len(y) + 1)
        most_found = n_found[n_found >= (1 - max_risk) * n_ruled_in].max()
        most_ruled_out = np.sum(p < np.quantile(p[y == 1], max_miss))
        runs.append(
            {
                "risk/limit": np.mean(y[answer == 1] == 0) / max_risk,
                "misses/limit": np.mean(answer[y == 1] == 0) / max_miss,
                "found/best": y[answer == 1].sum() / most_found,
                "ruled out/best": np.sum(answer == 0) / most_ruled_out,
            }
        )
    print(pd.DataFrame(runs).agg(["mean", "max"]).round(3).to_string())


class Service(ClassifierMixin, BaseEstimator):
    """A simulated service. Its label and its confidence stand in the last two columns."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> "Service":
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X[:, -2].astype(int)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        is_label, confidence = X[:, [-2]] == self.classes_, X[:, [-1]]
        return np.where(is_label, confidence, (1 - confidence) / (len(self.classes_) - 1))


def cascade(seeds: int) -> None:
    """Put a service behind a linear model, on four classes and under a limit of 0.05.

    The service says 0.9 or 0.99 by lot, however often it is right.
    """
    runs, limit = [], 0.05
    for seed in range(seeds):
        shape = {"n_informative": 8, "n_classes": 4, "n_clusters_per_class": 1}
        features, y = make_classification(14_000, class_sep=1.1, random_state=seed, **shape)
        rng = np.random.default_rng(seed)
        for accuracy in (0.85, 0.6):
            error = (rng.random(len(y)) > accuracy) * rng.integers(1, 4, len(y))
            X = np.column_stack(
                [features, (y + error) % 4, rng.choice([0.9, 0.99], len(y))]
            )
            own_columns = FunctionTransformer(lambda X: X[:, :-2])
            first = make_pipeline(own_columns, LogisticRegression()).fit(X[:1000], y[:1000])
            stages = {"first": first, "service": Service().fit(X, y)}
            both = CascadeAbstainer([(k, FrozenEstimator(v)) for k, v in stages.items()])
            both.fit(X[1000:2000], y[1000:2000])
            for name, model in [("first stage", first), ("cascade", both)]:
                queue = ReviewQueue(model, max_risk=limit, audit=AUDIT, random_state=seed)
                run = outcome(replay(queue, X[2000:], y[2000:]), limit, hindsight=1)
                runs.append({"stream": f"{name}, service {accuracy:.0%} right"} | run)
    columns = ["kept", "risk/limit", "coverage"]
    print(pd.DataFrame(runs).groupby("stream")[columns].mean().round(3).to_string())


def intervals(seeds: int) -> None:
    """Count how often the interval of `status` holds the true risk, once no audit waits."""
    for audit in (AUDIT, {0: 1, 1: 0.05}):
        for n_rows in (1000, 4000):
            n_held, n_runs = 0, 10 * seeds
            for seed in range(n_runs):
                proba, y = simulate(seed, n_rows, "flipped")
                queue = scores_queue(2, seed, max_risk=0.1)
                queue.audit = audit
                routed = drive(queue, proba, y, size=1000)
                risk = (routed["answer"] != y)[~routed["abstained"]].mean()
                status = queue.status()
                n_held += status.risk_low <= risk <= status.risk_high
            print(f"audit={audit}, {n_rows:,} rows: {n_held} of {n_runs}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (tables, steady, fraud, cuts, cascade, intervals):
        options = commands.add_parser(command.__name__)
        options.set_defaults(command=command)
        options.add_argument("--seeds", type=int, default=6)
        if command is tables:
            options.add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    warnings.simplefilter("ignore", UserWarning)  # The streams are meant to change.
    arguments.pop("command")(**arguments)
