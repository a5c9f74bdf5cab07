"""The labels that a LabellingJob needs, whether its bound holds, and how its cost grows.

python examples/benchmarks/labelling.py guesses FOLDER [N_SEEDS]
python examples/benchmarks/labelling.py bargain FOLDER [N_SEEDS]
python examples/benchmarks/labelling.py training FILE.csv [N_SEEDS]
python examples/benchmarks/labelling.py together FILE.csv N_SEEDS POWER [VECTORS.npy]
python examples/benchmarks/labelling.py bound [N_SEEDS]
python examples/benchmarks/labelling.py growth

The files in FOLDER have the columns label, guess and confidence. FILE has a column label.
`bargain` needs ``pip install bargain``. examples/tickets.py writes the vectors of texts.
"""

import sys
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import quantile_transform

from sklearn_humble.review import LabellingJob

MAX_ERROR = 0.05
UNDECIDABLE = -9  # The true label of a row that people skip. Any guess for it is wrong.


def finish(job: LabellingJob, y: np.ndarray, n: int | None = None) -> tuple[int, float]:
    """Return the number of rows that people saw, and the share of wrong labels."""
    n_asked = 0
    while len(rows := job.ask(n)):
        n_asked += len(rows)
        is_skipped = y[rows] == UNDECIDABLE
        job.skip(rows[is_skipped])
        job.tell(rows[~is_skipped], y[rows[~is_skipped]])
    return n_asked, np.mean(job.result()["label"] != y)


def piles(folder: str) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    for path in sorted(Path(folder).glob("*.csv*")):
        table = pd.read_csv(path)
        yield path.name, *(table[c].to_numpy() for c in ("label", "guess", "confidence"))


def published(wrong: np.ndarray, confidence: np.ndarray, delta: float, seed: int) -> int:
    """Count the labels of Candès, Ilyas and Zrnic (2025), with an exact binomial bound."""
    size = len(wrong) // 10 if len(wrong) >= 5000 else 500
    rng = np.random.default_rng(seed)
    sample = rng.integers(len(wrong), size=size)
    confidence = untied(confidence, rng)
    n_allowed = int(binom.ppf(delta, size, MAX_ERROR)) - 1
    caught = np.sort(confidence[sample][wrong[sample]])[::-1]
    by_person = confidence <= np.append(caught, -np.inf)[min(n_allowed, len(caught))]
    by_person[sample] = True
    return by_person.sum()


def untied(confidence: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ranks. Ties go by lot, without which a threshold saves far fewer labels."""
    return np.argsort(np.lexsort((rng.random(len(confidence)), confidence)))


def guesses(folder: str, n_seeds: str = "200") -> None:
    for name, y, guess, confidence in piles(folder):
        runs = []
        for seed in range(int(n_seeds)):
            job = LabellingJob(
                guesses=guess, confidence=confidence, delta=0.05, random_state=seed
            )
            runs.append([*finish(job, y), published(y != guess, confidence, 0.05, seed)])
        ours, error, theirs = np.transpose(runs)
        print(
            f"{name}: saved {1 - ours.mean() / len(y):.1%} (a run's deviation "
            f"{ours.std() / len(y):.1%}), published method {1 - theirs.mean() / len(y):.1%}"
            f", above the limit {np.mean(error > MAX_ERROR):.1%}",
            flush=True,
        )


def bargain_run(
    y: np.ndarray, guess: np.ndarray, confidence: np.ndarray, seed: int
) -> tuple[int, float]:
    """Run BARGAIN's accuracy target with its defaults. The records are row numbers."""
    from BARGAIN.models.AbstractModels import Oracle, Proxy
    from BARGAIN.process.BARGAIN_A import BARGAIN_A

    ranks = untied(confidence, np.random.default_rng(seed)) / len(y)

    # These replace the methods that would call a language model for each row, in threads.
    class Service(Proxy):
        def get_preds_and_scores(self, rows: np.ndarray, _: Any) -> tuple:
            return guess[rows], ranks[rows]

    class People(Oracle):
        def get_pred(self, rows: np.ndarray, _: Any = None) -> np.ndarray:
            return y[rows]

        def is_answer_correct(self, _: Any, rows: np.ndarray, said: Any) -> np.ndarray:
            return y[rows] == said

    method = BARGAIN_A(Service(), People(), 1 - MAX_ERROR, 0.05, verbose=False, seed=seed)
    labels, by_person = method.process(np.arange(len(y)), return_oracle_usage=True)
    return sum(by_person), np.mean(labels != y)


def bargain(folder: str, n_seeds: str = "20") -> None:
    for name, y, guess, confidence in piles(folder):
        runs = [bargain_run(y, guess, confidence, seed) for seed in range(int(n_seeds))]
        n_labels, error = np.transpose(runs)
        print(
            f"{name}: saved {1 - n_labels.mean() / len(y):.1%} (a run's deviation "
            f"{n_labels.std() / len(y):.1%}), above the limit "
            f"{np.mean(error > MAX_ERROR):.1%}",
            flush=True,
        )


def training(path: str, n_seeds: str = "3") -> None:
    X = pd.read_csv(path)
    y = pd.factorize(X.pop("label"), sort=True)[0]
    for seed in range(int(n_seeds)):
        n_labels, error = finish(LabellingJob(X, random_state=seed), y)
        print(f"{n_labels} labels, {error:.2%} wrong", flush=True)


def together(path: str, n_seeds: str, power: str, vectors: str | None = None) -> None:
    """A simulated service errs with the chance 0.7 * u ** power, for a uniform u.

    Its confidence is -u, and its errors are independent of X. Shuffled, it is useless.
    """
    table = pd.read_csv(path)
    y = pd.factorize(table.pop("label"), sort=True)[0]
    if vectors is None:
        rows = {
            "X": quantile_transform(table, subsample=None),
            "model": LogisticRegression(C=10, max_iter=1000),
        }
    else:
        rows = {"X": np.load(vectors), "model": LogisticRegression(C=30)}
    runs = []
    for seed in range(int(n_seeds)):
        rng = np.random.default_rng(seed)
        u = rng.random(len(y))
        other = (y + rng.integers(1, y.max() + 1, len(y))) % (y.max() + 1)
        guess = np.where(rng.random(len(y)) < 0.7 * u ** float(power), other, y)
        service = {"guesses": guess, "confidence": -u}
        sources = {
            "rows": rows,
            "guesses": service,
            "both": rows | service,
            "rows and useless guesses": rows
            | service
            | {"guesses": rng.permutation(guess)},
        }
        jobs = {
            k: LabellingJob(**source, random_state=seed) for k, source in sources.items()
        }
        runs.append({name: finish(job, y)[0] for name, job in jobs.items()})
    print(pd.DataFrame(runs).agg(["mean", "sem"]).round().to_string())


def bound(n_seeds: str = "400") -> None:
    """Every guess is 0, and a label of 1 makes it wrong. delta is 0.1."""
    place, noise = np.arange(2000), np.random.default_rng(0).random(2000)
    honest = (noise < place / 4000).astype(int)
    outside = {
        "honest confidence": (honest, -place),
        "reversed confidence": (honest, place),
        "all tie": (noise < 0.2, 0 * place),
        "one error too many, on the surest rows": (place <= 100, -place),
        "2% undecidable, anywhere": (np.where(place % 50, honest, UNDECIDABLE), -place),
        "2% undecidable, the last": (np.where(place < 1960, honest, UNDECIDABLE), -place),
    }
    sources = {
        name: (y.astype(int), {"guesses": 0 * place, "confidence": confidence})
        for name, (y, confidence) in outside.items()
    }
    # Rows have from one to nine copies, and cells that say nothing of their label.
    rng = np.random.default_rng(0)
    case = np.repeat(np.arange(400), rng.integers(1, 10, 400))
    X = rng.random((400, 2))[case]
    sources["copies"] = (noise[case] < 0.2).astype(int), {"X": X, "model": GaussianNB()}
    for name, (y, source) in sources.items():
        jobs = (LabellingJob(**source, random_state=seed) for seed in range(int(n_seeds)))
        errors = np.array([finish(job, y)[1] for job in jobs])
        print(f"{name}: above the limit {np.mean(errors > MAX_ERROR):.1%}", flush=True)


def growth() -> None:
    """The job's own time and memory, with labels in batches of 1,000."""
    for n_rows in 10_000, 100_000, 1_000_000:
        rng = np.random.default_rng(0)
        guess, doubt = rng.integers(10, size=n_rows), 0.7 * rng.random(n_rows) ** 3
        y = guess + (rng.random(n_rows) < doubt)
        start = process_time()
        finish(LabellingJob(guesses=guess, confidence=-doubt, random_state=0), y, 1000)
        seconds = process_time() - start
        tracemalloc.start()
        finish(LabellingJob(guesses=guess, confidence=-doubt, random_state=0), y, 1000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{n_rows:,} rows: {seconds:.2f} s, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    measures = {
        f.__name__: f for f in (guesses, bargain, training, together, bound, growth)
    }
    measures[sys.argv[1]](*sys.argv[2:])
