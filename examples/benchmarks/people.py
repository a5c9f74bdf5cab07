"""How much work a queue leaves to reviewers who slip, and whether its interval holds.

Run as: python examples/benchmarks/people.py BANKING77 VOTES [--seeds 6]

BANKING77 is a CSV file with the columns `text` and `label`. VOTES has for each row the
counts `votes_0` to `votes_2` of real people's votes, their majority `label`, and a model's
probabilities `p_0` to `p_2`. Three simulated reviewers work through `claim`.
"""

import argparse
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import train_test_split

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer
from sklearn_humble.review import ReviewQueue

TEAM = "first", "second", "third"
AUDIT, BATCH_SIZE, DELAY = 0.1, 200, 3  # The delay is in batches.
SKIP = -1
# For each kind of people, when their second opinions come in the runs.
SECOND_OPINIONS = {
    "perfect": ["never", "late"],
    "5% slips": ["never", "at once", "late"],
    "10% slips": ["never", "at once", "late"],
    "real": ["never", "at once", "late"],
    "skip errors": ["late"],
    "late errors": ["late"],
    "all late": ["late"],
}


class Stream(NamedTuple):
    """Rows in the order in which they come, and what people would say of them."""

    proba: np.ndarray  # (n_rows, K)
    truth: np.ndarray  # (n_rows,)
    opinions: np.ndarray  # (n_rows, 3) of the first, second and third person to see a row
    delay: np.ndarray  # (n_rows,) how many batches a label takes

    @classmethod
    def perfect(cls, proba: np.ndarray, truth: np.ndarray) -> "Stream":
        return cls(proba, truth, np.tile(truth[:, None], 3), np.full(len(truth), DELAY))

    def slipping(self, rate: float, rng: np.random.Generator) -> "Stream":
        """Each person gives a wrong class by lot, all wrong classes alike."""
        shape, n_classes = self.opinions.shape, self.proba.shape[1]
        shift = rng.integers(1, n_classes, shape) * (rng.random(shape) < rate)
        return self._replace(opinions=(self.opinions + shift) % n_classes)

    def skipping(self, rng: np.random.Generator) -> "Stream":
        """People skip half of the rows that the model gets wrong, and 1% of the others."""
        is_skipped = rng.random(len(self.truth)) < np.where(self.is_wrong, 0.5, 0.01)
        return self._replace(opinions=np.where(is_skipped[:, None], SKIP, self.opinions))

    def late(self) -> "Stream":
        """The rows that the model gets wrong take twenty batches longer."""
        return self._replace(delay=self.delay + 20 * self.is_wrong)

    def held_back(self) -> "Stream":
        """All labels of a batch are kept until the last of them has come."""
        return self._replace(delay=np.full_like(self.delay, self.delay.max()))

    @property
    def is_wrong(self) -> np.ndarray:
        return self.proba.argmax(axis=1) != self.truth


def run(stream: Stream, limit: float, seed: int, second: str) -> dict:
    """Route a stream, let the team work off what is left, and sum up.

    `second` says when further opinions come: "never", "at once", or as "late" as a label.
    """
    n_rows, n_classes = stream.proba.shape
    scores = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.eye(n_classes))
    queue = ReviewQueue(
        scores,
        max_risk=limit,
        audit=AUDIT,
        random_state=seed,
        second_opinion=second != "never",
    )
    n_seen, answers = np.zeros(n_rows, int), []
    due: dict[int, list] = defaultdict(list)  # by batch: a reviewer, and their rows

    def hand_out(batch: int) -> None:
        for reviewer, rows in claim_all(queue):
            delays = stream.delay[rows]
            if second == "at once":
                delays = delays * (n_seen[rows] == 0)
            for delay in np.unique(delays):
                due[batch + delay].append((reviewer, rows[delays == delay]))

    def hand_out_and_in(batch: int) -> None:
        hand_out(batch)
        while batch in due:
            for reviewer, rows in due.pop(batch):
                labels = stream.opinions[rows, n_seen[rows]]
                given = labels != SKIP
                queue.skip(rows[~given], reviewer=reviewer)
                queue.feedback(rows[given], labels[given], reviewer=reviewer)
                n_seen[rows] += 1
            hand_out(batch)

    for batch, start in enumerate(range(0, n_rows, BATCH_SIZE)):
        answers.append(queue.route(stream.proba[start : start + BATCH_SIZE])["answer"])
        hand_out_and_in(batch)
    at_last_row = queue.status()
    while due or queue.status().n_disputed:
        batch += 1
        hand_out_and_in(batch)
    settled = queue.status()

    answer = np.concatenate(answers)
    risk = np.mean((answer != stream.truth)[answer >= 0])
    return {
        "labels a row": n_seen.mean(),
        "coverage": np.mean(answer >= 0),
        "risk/limit": risk / limit,
        "kept": risk <= limit,
        "estimate/limit": settled.risk / limit,
        "holds at last row": at_last_row.risk_low <= risk <= at_last_row.risk_high,
        "holds when settled": settled.risk_low <= risk <= settled.risk_high,
        "width/limit": (settled.risk_high - settled.risk_low) / limit,
    }


def claim_all(queue: ReviewQueue) -> Iterator[tuple[str, np.ndarray]]:
    """Share out all rows that need a person. Each takes a third, and then what is left."""
    status = queue.status()
    share = (status.n_waiting + status.n_disputed) // (len(TEAM) * (DELAY + 1))
    taken = {name: queue.claim(name, share, lease=timedelta(1))["id"] for name in TEAM}
    for name in TEAM:
        rest = queue.claim(name, 10**6, lease=timedelta(1))["id"]
        yield name, np.concatenate([taken[name], rest])


def banking77(path: str) -> Callable[[np.random.Generator], Stream]:
    """Score all but 3,000 of the texts by a network that was trained on those."""
    table = pd.read_csv(path)
    table["label"] = pd.factorize(table["label"], sort=True)[0]
    past, later = train_test_split(
        table, train_size=3000, stratify=table["label"], random_state=0
    )
    network = HumbleMLPClassifier(random_state=0).fit(past[["text"]], past["label"])
    proba, truth = network.predict_proba(later[["text"]]), later["label"].to_numpy()

    def draw(rng: np.random.Generator) -> Stream:
        order = rng.permutation(len(truth))
        return Stream.perfect(proba[order], truth[order])

    return draw


def two_classes(rng: np.random.Generator) -> Stream:
    p = expit(rng.normal(0, 3.5, 20_000))
    return Stream.perfect(np.c_[1 - p, p], (rng.random(len(p)) < p).astype(int))


def real_votes(table: pd.DataFrame, rng: np.random.Generator) -> tuple[Stream, Stream]:
    """Return a stream with perfect people, and one whose people give its rows' votes."""
    table = table.iloc[rng.permutation(len(table))]
    proba = table.filter(like="p_").to_numpy()
    perfect = Stream.perfect(
        proba / proba.sum(axis=1, keepdims=True), table["label"].to_numpy()
    )
    votes = [
        rng.permutation(np.repeat(range(len(counts)), counts))[:3]
        for counts in table.filter(like="votes_").to_numpy()
    ]
    return perfect, perfect._replace(opinions=np.array(votes))


def cases(
    simulated: dict[str, Callable], votes: pd.DataFrame, rng: np.random.Generator
) -> Iterator[tuple[str, str, float, Stream]]:
    """Yield the name of a stream, the kind of people, the limit and the rows."""
    for name, draw in simulated.items():
        stream = draw(rng)
        yield name, "perfect", 0.05, stream
        yield name, "5% slips", 0.05, stream.slipping(0.05, rng)
        yield name, "10% slips", 0.05, stream.slipping(0.1, rng)
        yield name, "skip errors", 0.05, stream.skipping(rng)
        yield name, "late errors", 0.05, stream.late()
        yield name, "all late", 0.05, stream.late().held_back()
    perfect, real = real_votes(votes, rng)
    for limit in 0.05, 0.08:
        yield f"votes at {limit}", "perfect", limit, perfect
        yield f"votes at {limit}", "real", limit, real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("banking77")
    parser.add_argument("votes")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The queue has stopped|The labels of the")
    logging.disable(logging.WARNING)
    simulated = {"banking77": banking77(arguments.banking77), "two classes": two_classes}
    votes, runs = pd.read_csv(arguments.votes), []

    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for name, people, limit, stream in cases(
            simulated, votes, np.random.default_rng(seed)
        ):
            for second in SECOND_OPINIONS[people]:
                case = {"stream": name, "people": people, "second": second}
                runs.append(case | run(stream, limit, seed, second))

    means = pd.DataFrame(runs).groupby(["stream", "people", "second"], sort=False).mean()
    floor = means["labels a row"].xs(("perfect", "never"), level=("people", "second"))
    means.insert(1, "over perfect", means["labels a row"].div(floor, level="stream"))
    print(means.round(3).to_string())


if __name__ == "__main__":
    main()
