"""What each part of the queue's policy is worth, against a wider margin.

Run as: python examples/benchmarks/queue_ablation.py FOLDER

FOLDER is as for queue_replay.py. The streams start at 15% and at 30% of each table, and end
where those of queue_replay.py begin. A simulated one has bursts of errors. Each variant
runs with several margins, so that a part is not credited with what a wider margin does as
well. Three more simulated streams show the cases that some parts are there for.

The script drives the private policy itself, since it has to switch parts of that off.
"""

import argparse
import warnings
from collections import deque
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from queue_replay import AUDIT, HOPELESS, best_coverage, streams
from scipy.special import expit

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review._policy import Policy, controller, parameters
from sklearn_humble.review._policy.accounts import NO_LABEL, Verdicts
from sklearn_humble.review._policy.batch import read_batch
from sklearn_humble.review._policy.settings import Settings

BATCH_SIZE, DELAY = 200, 3
DEFAULT_DELTA = 0.1
DELTAS = 0.3, DEFAULT_DELTA, 0.01
# The module and the values that switch each part off.
VARIANTS: dict[str, tuple[Any, dict[str, Any]]] = {
    "nothing": (parameters, {"WINDOW": parameters.WINDOW}),
    "the curve": (parameters, {"CURVE_SD": 0, "CLASS_CURVE_SD": 0}),
    "the classes' own curves": (parameters, {"CLASS_CURVE_SD": 0}),
    "the growing horizon": (parameters, {"LONGEST_HORIZON": parameters.SHORTEST_HORIZON}),
    "the rising lowest aim": (parameters, {"LOWEST_AIM": parameters.LOWEST_FIRST_AIM}),
    "the ceilings": (parameters, {"RISING_ROWS": 1e-9}),
    "the floors": (controller, {"floors": lambda sums, levels: 0 * levels}),
}
Scored = tuple[np.ndarray, np.ndarray, float]  # probabilities, labels, and the limit


def simulate(kind: str, seed: int, n_rows: int = 12_000) -> Scored:
    """Draw a stream of two classes, whose true log-odds are normal."""
    rng = np.random.default_rng(seed)
    p, limit = expit(rng.normal(0, 3, n_rows)), 0.06
    if kind == "one confidence":  # A service gives only a label, which is 95% right.
        p = np.where(p > 0.5, 0.95, 0.05)
    y = (rng.random(n_rows) < p) * 1
    if kind == "bursts":  # In a tenth of the spells of 300 rows, 25% of the labels flip.
        is_burst = np.repeat(rng.random(n_rows // 300) < 0.1, 300)
        y ^= is_burst & (rng.random(n_rows) < 0.25)
    if kind == "new class":  # From row 3,000, a quarter of the rows that look like class 1.
        y[(np.arange(n_rows) >= 3000) & (p > 0.5) & (rng.random(n_rows) < 0.25)] = 2
    return np.column_stack([1 - p, p]), y, limit


def run(stream: Scored, delta: float, seed: int) -> dict[str, float]:
    """Route a stream as `replay` does, and return its true risk and its coverage."""
    proba, y, limit = stream
    places = np.arange(proba.shape[1])
    model = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.eye(len(places)))
    settings = Settings.of(model, max_risk=limit, audit=AUDIT, delta=delta)
    policy, waiting, answers = Policy.new(seed), deque(), []
    for start in range(0, len(y), BATCH_SIZE):
        batch = read_batch(model, proba[start : start + BATCH_SIZE], settings)
        routed = policy.route(batch, settings, model=1, places=places)
        answers.append(routed.decisions.codes)
        asked = np.flatnonzero((answers[-1] == len(places)) | routed.columns["audit"])
        waiting.append(([routed.notes[i] for i in asked], y[start + asked]))
        if len(waiting) > DELAY:
            notes, labels = waiting.popleft()
            policy.learn(notes, Verdicts.of([NO_LABEL] * len(notes)), Verdicts.of(labels))
    answer = np.concatenate(answers)
    is_answered = answer < len(places)
    risk = np.sum(is_answered & (answer != y)) / max(is_answered.sum(), 1)
    coverage = is_answered.mean() / best_coverage(*stream)
    return {"kept": risk <= limit, "risk": risk / limit, "coverage": coverage}


def measure(real: dict[str, Scored], seeds: int) -> pd.DataFrame:
    """Return a row for each run of the policy as it is now set."""
    runs = []
    for seed in range(seeds):
        for name, stream in (real | {"bursts": simulate("bursts", seed)}).items():
            for delta in DELTAS:
                runs.append({"stream": name, "delta": delta} | run(stream, delta, seed))
        for kind in ("new class", "one confidence"):
            runs.append({"stream": kind} | run(simulate(kind, seed), DEFAULT_DELTA, seed))
        long = simulate("steady", seed, n_rows=200_000)
        runs.append({"stream": "long"} | run(long, DEFAULT_DELTA, seed))
    return pd.DataFrame(runs)


def summary(runs: pd.DataFrame, share_kept: float) -> dict[str, float]:
    """Sum up a variant. Its coverage at `share_kept` is interpolated between margins."""
    by_delta = runs.groupby("delta")[["kept", "coverage"]].mean().loc[list(DELTAS)]
    at_equal_share = np.interp(
        share_kept, by_delta["kept"].cummax(), by_delta["coverage"], np.nan, np.nan
    )
    default = runs[runs["delta"] == DEFAULT_DELTA]
    special = runs[runs["delta"].isna()].groupby("stream")[["risk", "coverage"]].mean()
    return {
        "kept": default["kept"].mean(),
        "coverage": default["coverage"].mean(),
        "at an equal share": at_equal_share,
        "worst risk": default.groupby("stream")["risk"].mean().max(),
        "new class: risk": special.loc["new class", "risk"],
        "one confidence: coverage": special.loc["one confidence", "coverage"],
        "long: coverage": special.loc["long", "coverage"],
    }


def main(folder: Path, seeds: int) -> None:
    real = {}
    for start in (0.15, 0.3):
        for stream in streams(folder, 4000, start=start, stop=0.6):
            proba, y, limit, hindsight = stream.scored()
            if hindsight >= HOPELESS:
                real[f"{stream.name}, from {start}"] = proba, y, limit
    print(f"{len(real)} real streams are not hopeless.", flush=True)

    share_kept = None
    for name, (module, values) in VARIANTS.items():
        with patch.multiple(module, **values):
            runs = measure(real, seeds)
        if share_kept is None:  # That of the whole policy, with the default margin.
            share_kept = runs.loc[runs["delta"] == DEFAULT_DELTA, "kept"].mean()
        figures = pd.Series(summary(runs, share_kept)).round(3).to_dict()
        print(f"without {name}: {figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    warnings.simplefilter("ignore", UserWarning)  # The streams are meant to change.
    main(**vars(parser.parse_args()))
