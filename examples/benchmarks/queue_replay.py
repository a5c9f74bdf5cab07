"""How well ReviewQueue keeps its limit, on real streams and on simulated ones.

Run as: python examples/benchmarks/queue_replay.py tables FOLDER
        python examples/benchmarks/queue_replay.py simulations
        python examples/benchmarks/queue_replay.py timings

FOLDER holds CSV files, each sorted by a column `time`, with the class in `label`.
"""

import argparse
import pickle
from functools import partial
from pathlib import Path
from time import perf_counter
from timeit import repeat

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer, decide
from sklearn_humble.review import ReviewQueue, replay

LIMIT, BATCH, DELAY = 0.08, 200, 3
Stream = tuple[np.ndarray, np.ndarray]  # probabilities, and class numbers


def new_queue(n_classes: int, limit: float, seed: int) -> ReviewQueue:
    scores = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.eye(n_classes))
    return ReviewQueue(scores, max_risk=limit, audit=0.1, random_state=seed)


def run(stream: Stream, limit: float, seed: int, first: int = 0, **how: int) -> np.ndarray:
    """Return the risk over the limit, and the coverage, from the row `first` on."""
    result = replay(new_queue(stream[0].shape[1], limit, seed), *stream, **how)
    rows = result["n_rows"] * (result["start"] >= first)
    answers = rows * result["coverage"]
    risk = np.nansum(answers * result["risk"]) / max(answers.sum(), 1)
    return np.array([risk / limit, answers.sum() / rows.sum()])


def best_coverage(proba: np.ndarray, y: np.ndarray, limit: float) -> float:
    """Return the coverage of the fixed threshold that is best with hindsight."""
    wrong = (proba.argmax(axis=1) != y)[np.argsort(-proba.max(axis=1))]
    counts = np.arange(1, len(y) + 1)
    return counts[wrong.cumsum() <= limit * counts].max(initial=0) / len(y)


def later_rows(path: Path) -> Stream:
    """Train on 12,000 rows before the cut at 60%, and score all rows after it."""
    X = pd.read_csv(path)
    X["time"] = pd.to_datetime(X["time"])
    y, cut = X.pop("label").to_numpy(), int(0.6 * len(X))
    train = slice(max(0, cut - 12_000), cut)
    model = HumbleMLPClassifier(random_state=0).fit(X[train], y[train])
    return model.predict_proba(X[cut:]), pd.Index(model.classes_).get_indexer(y[cut:])


def measure(stream: Stream, seeds: range = range(5)) -> dict[str, float]:
    proba, y = stream
    wrong, error = proba.argmax(axis=1) != y, 1 - proba.max(axis=1)
    limit = round(wrong.mean() / 2, 2)
    risk, coverage = np.mean([run(stream, limit, seed) for seed in seeds], axis=0)
    n_trusted = (np.sort(error).cumsum() <= limit * np.arange(1, len(y) + 1)).sum()
    return {
        "limit": limit,
        "fixed risk/limit": wrong[np.argsort(error)[: max(n_trusted, 1)]].mean() / limit,
        "queue risk/limit": risk,
        "queue coverage": coverage,
        "hindsight coverage": best_coverage(proba, y, limit),
    }


def tables(folder: Path) -> None:
    paths = sorted(folder.glob("*.csv*"))
    table = pd.DataFrame({p.name.split(".")[0]: measure(later_rows(p)) for p in paths})
    print(table.assign(mean=table.mean(axis=1)).T.round(3).to_string())


def simulate(seed: int, *spells: tuple[int, float]) -> Stream:
    """Draw spells of rows. In each, the true log-odds are a multiple of the model's."""
    rng = np.random.default_rng(seed)
    factor = np.concatenate([np.full(n_rows, multiple) for n_rows, multiple in spells])
    z = rng.normal(0, 3, len(factor))
    y = rng.random(len(z)) < expit(factor * z)
    return np.column_stack([expit(-z), expit(z)]), y.astype(int)


def scenario(spells: list, first: int, seeds: range, **how: int) -> str:
    results = []
    for seed in seeds:
        proba, y = simulate(seed, *spells)
        best = best_coverage(*simulate(seed, (200_000, spells[-1][1])), LIMIT)
        results.append(run((proba, y), LIMIT, seed, first, **how) / [1, best])
    risk, coverage = np.mean(results, axis=0)
    return f"risk/limit {risk:.3f}, coverage/best {coverage:.3f}"


def interval_holds(stream: Stream, seed: int) -> bool:
    """Tell whether the last interval holds the share of all answers that were wrong."""
    (proba, y), queue, batches = stream, new_queue(2, LIMIT, seed), []
    for rows in np.arange(len(y)).reshape(-1, BATCH):
        batches.append(queue.route(proba[rows]))
        if len(batches) > DELAY:
            late = batches[-1 - DELAY]
            asked = late["id"][late["abstained"] | late["audit"]]
            queue.feedback(asked, y[asked])
    answers, status = np.concatenate([b["answer"] for b in batches]), queue.status()
    return status.risk_low <= (answers != y)[answers >= 0].mean() <= status.risk_high


def simulations() -> None:
    seeds = range(10)
    print("calm:", scenario([(20_000, 1)], 0, seeds))
    # At 0.53, the answers of the calm threshold are wrong twice as often.
    print(
        "5,000 rows after a change:", scenario([(6000, 1), (15_000, 0.53)], 11_000, seeds)
    )
    spells = [(4000, 1), (6000, 0), (15_000, 1)]
    print("5,000 rows after a hopeless spell:", scenario(spells, 15_000, seeds))
    for size in (BATCH, 1):
        how = {"batch_size": size, "delay": DELAY * BATCH // size}
        print(f"batches of {size}:", scenario([(3000, 1), (5000, 0.7)], 0, range(3), **how))
    for name, last in {"calm": 1, "changing": 0.53}.items():
        held = [interval_holds(simulate(s, (2000, 1), (3000, last)), s) for s in range(100)]
        print(f"interval holds, {name}: {np.mean(held):.0%}")


def timings() -> None:
    X, y = make_classification(3000, flip_y=0.1, random_state=0)
    for model in (HumbleMLPClassifier(random_state=0), LogisticRegression()):
        model.fit(X[:2000], y[:2000])
        plain = min(repeat(partial(decide, model, X[2000:]), number=1, repeat=30))
        # Each queue gets only a few batches, since it would warn of missing labels.
        calls = [
            partial(ReviewQueue(model, max_risk=LIMIT).route, X[2000:]) for _ in range(10)
        ]
        routed = min(min(repeat(call, number=1, repeat=3)) for call in calls)
        print(
            type(model).__name__,
            f"decide {plain * 1e3:.2f} ms, route {routed * 1e3:.2f} ms",
        )
    (proba, y), queue, start = (
        simulate(0, (1_000_000, 1)),
        new_queue(2, LIMIT, 0),
        perf_counter(),
    )
    for rows in np.arange(len(y)).reshape(-1, 1000):
        routed = queue.route(proba[rows])
        asked = rows[routed["abstained"] | routed["audit"]]
        queue.feedback(asked, y[asked])
        if (rows[-1] + 1) % 200_000 == 0:
            size = len(pickle.dumps(queue)) / 1e6
            print(f"{rows[-1] + 1:,} rows: {perf_counter() - start:.1f} s, {size:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (tables, simulations, timings):
        commands.add_parser(command.__name__).set_defaults(command=command)
    commands.choices["tables"].add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)
