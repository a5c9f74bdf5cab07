"""What retraining brings a queue on real streams, and how often compare's interval holds.

Run as: python examples/benchmarks/retraining.py streams FOLDER
        python examples/benchmarks/retraining.py intervals

FOLDER holds CSV files, each sorted by a column `time`, with the class in `label`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import queue_replay
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklearn_humble.review import ReviewQueue, replay

AUDIT, N_FIRST_ROWS, N_RETRAININGS = 0.1, 4000, 5


def streams(folder: Path, seeds: int) -> None:
    """Replay each table with its first network, and again with five calls of retrain."""
    runs = []
    for stream in queue_replay.streams(folder, N_FIRST_ROWS):
        _, _, limit, hindsight = stream.scored()
        every = int(np.ceil(len(stream.y) / (N_RETRAININGS + 1)))
        plans = {"fixed": {}, "retrained": {"retrain_every": every, **stream.past}}
        for seed in range(seeds):
            queue = ReviewQueue(
                stream.model, max_risk=limit, audit=AUDIT, random_state=seed
            )
            for plan, options in plans.items():
                periods = replay(queue, stream.X, stream.y, **options)
                run = queue_replay.outcome(periods, limit, hindsight)
                swaps = np.sum(periods.get("swapped", 0))
                runs.append(run | {"stream": stream.name, "plan": plan, "swaps": swaps})
                runs[-1]["seed"] = seed

    table = pd.DataFrame(runs)
    columns = ["coverage", "risk/limit", "kept", "swaps"]
    means = table.groupby(["stream", "plan"])[columns].mean().unstack()
    means.loc["mean"] = means.mean()
    print(means.round(3).to_string())
    by_seed = table.groupby(["seed", "plan"])["coverage"].mean().unstack()
    gain = by_seed["retrained"] / by_seed["fixed"] - 1
    print(
        f"The mean coverage rises by {gain.mean():.1%} (standard error {gain.sem():.1%})."
    )


def intervals(seeds: int) -> None:
    """Compare a good model with one that gives a column a quarter of its weight."""

    def table(seed: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, 3))
        return X, (rng.random(n_rows) < expit(X @ [2, 1.5, 0])).astype(int)

    X, y = table(10**6, 400_000)
    weak = LogisticRegression().fit(X[:5000] * [1, 4, 1], y[:5000])
    good = LogisticRegression().fit(X[:5000], y[:5000])
    truth = queue_replay.best_coverage(good.predict_proba(X), y, 0.1)
    truth -= queue_replay.best_coverage(weak.predict_proba(X), y, 0.1)
    for n_rows in (1000, 4000):
        results = []
        for seed in range(10 * seeds):
            X, y = table(seed, n_rows)
            queue = ReviewQueue(weak, max_risk=0.1, audit=AUDIT, random_state=seed)
            queue_replay.drive(queue, X, y, size=1000)
            results.append(queue.compare(good, X, range(n_rows)))
        n_held = sum(result.low <= truth <= result.high for result in results)
        n_better = sum(result.verdict == "better" for result in results)
        print(
            f"{n_rows:,} rows: of {len(results)} intervals, {n_held} hold the true "
            f"difference of {truth:.2f}, and {n_better} say better."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in (streams, intervals):
        options = commands.add_parser(command.__name__)
        options.set_defaults(command=command)
        options.add_argument("--seeds", type=int, default=6)
        if command is streams:
            options.add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    warnings.simplefilter("ignore", UserWarning)  # The streams are meant to change.
    arguments.pop("command")(**arguments)
