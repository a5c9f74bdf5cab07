"""Where the guesses of a pile come from: an outside service, or a model that is retrained.

Both are a `Source`. The job's plan asks it to learn from the labels so far, and how large
the next round of learning should be. Nothing here bears on the job's bound.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import gen_batches

from ..._inputs.checks import blaming
from ..._inputs.containers import take_rows
from ..._inputs.plain import saved
from ..._inputs.types import Estimator, Features
from ..._mlp import HumbleMLPClassifier
from ..._rules.decisions import Request
from ..._wrapping.reading import opinion_of
from .error_model import fit_error_chances
from .labels import UNKNOWN, PileLabels, encode

_GROWTH = 0.25  # A round of learning is worth it if it adds this share to the labels.

# Outside guesses are put in order by at most so many labels, and by at most this share of
# the labels that the job is forecast to need, since that forecast may be too high.
_MOST_TO_LEARN = 600
_LEARNING_SHARE = 0.6

_RANDOM_SHARE = 0.1  # This share of a model's round is random, to test the next models.
_REST_SHARE = (
    0.1  # Retraining ends once the rows past the cut are this share of the labels.
)
_LEAST_CHANCE = 1e-4  # No model is believed to be surer than this of anything.
_ROWS_AT_ONCE = 20_000  # The probabilities of a whole pile may not fit in memory.
_ONLY_PROBABILITIES = Request(explain=False, check_batch=False, guard=False)


@saved
class PileGuesses(NamedTuple):
    """The (n_rows,) guesses. A row that the model was trained on has none."""

    codes: np.ndarray
    confidence: np.ndarray
    doubt: np.ndarray  # The log-odds of a wrong guess, before any label corrects them.


class Progress(NamedTuple):
    """How far learning has come, when the next round is planned."""

    n_rounds: int
    n_labelled: int
    n_past_cut: int  # A forecast of the guesses that are too doubtful to stand.
    smallest_round: int


class Source(Protocol):
    """Guesses for the rows that have no label."""

    first_round: ClassVar[int]  # The size of the first round, which is random.
    model: Estimator
    guesses: PileGuesses

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        """Improve the guesses, but not by the labels of the rows `held_out`.

        Return `error_chances`, and (n_rows,) scores that are lowest for the surest guess.
        """

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        """Return each guess's chance of being wrong: 0 or 1 if its row has a label."""

    def next_round(self, progress: Progress) -> tuple[int, int]:
        """Return how many doubtful and how many random rows to ask for; none to stop."""

    def forecast(self, starts: np.ndarray, totals: np.ndarray) -> int:
        """Return the labels that the job will need in all.

        The latest rounds began at `starts` labels, and would each have needed `totals`
        with no more learning.
        """


@saved
@dataclass
class OutsideGuesses:
    """Guesses that never change. Labels show which of them people should check."""

    first_round: ClassVar[int] = 20
    guesses: PileGuesses
    model: Estimator = None

    @classmethod
    def of(cls, codes: np.ndarray, confidence: np.ndarray) -> "OutsideGuesses":
        """Only the ranks of the confidence are used, so its scale does not matter."""
        # Until labels say otherwise, the surest guess errs 1 time in 100, and the least
        # sure 7 times in 10: the log-odds run from -4.5 to 1.
        doubt = 1 - 5.5 * (rankdata(confidence) - 0.5) / len(codes)
        return cls(PileGuesses(codes, confidence, doubt))

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        errors = self.error_chances(labels)
        return errors, errors

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        # A service may be worse at some classes, so each guessed class has its own term.
        return _error_chances(self.guesses, labels, groups=self.guesses.codes)

    def next_round(self, progress: Progress) -> tuple[int, int]:
        n_labelled = progress.n_labelled
        n_in_all = n_labelled + progress.n_past_cut
        most = min(_MOST_TO_LEARN, int(_LEARNING_SHARE * n_in_all))
        size = min(2 * n_labelled, most - n_labelled)
        if size < _GROWTH * n_labelled:
            return 0, 0
        return size, 0

    def forecast(self, starts: np.ndarray, totals: np.ndarray) -> int:
        return int(totals[-1])


@saved
@dataclass
class ModelGuesses:
    """The guesses of a model that is trained anew after each round (active learning)."""

    first_round: ClassVar[int] = 100
    guesses: PileGuesses
    model: Estimator  # None means the network.
    X: Features
    seed: int

    @classmethod
    def of(cls, X: Features, n_rows: int, model: Estimator, seed: int) -> "ModelGuesses":
        zeros = np.zeros(n_rows)
        return cls(PileGuesses(np.full(n_rows, UNKNOWN), zeros, zeros), model, X, seed)

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        is_trained_on = labels.codes != UNKNOWN
        is_trained_on[held_out] = False
        model = self._fit(np.flatnonzero(is_trained_on), labels)
        _, code_of_column = encode(np.asarray(model.classes_), labels.classes, "y")

        n_rows = len(labels.codes)
        codes = np.full(n_rows, UNKNOWN)
        best, runner_up = np.zeros(n_rows), np.zeros(n_rows)
        others = np.flatnonzero(~is_trained_on)
        for batch in gen_batches(len(others), _ROWS_AT_ONCE):
            rows = others[batch]
            proba = opinion_of(model, take_rows(self.X, rows), _ONLY_PROBABILITIES).proba
            codes[rows] = code_of_column[proba.argmax(axis=1)]
            best[rows], runner_up[rows] = _two_largest(proba)

        doubt = -logit(np.clip(best, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
        self.guesses = PileGuesses(codes, best, doubt)
        # Margin sampling: a model learns most where its two likeliest classes are closest.
        return self.error_chances(labels), runner_up - best

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        one_group = np.zeros_like(self.guesses.codes)
        return _error_chances(self.guesses, labels, groups=one_group)

    def next_round(self, progress: Progress) -> tuple[int, int]:
        n_rounds, n_labelled, n_past_cut, smallest = progress
        # The rows past the cut need labels anyway, but a better model leaves fewer of them.
        size = max(smallest, min(int(_GROWTH * n_labelled), n_past_cut // 2))
        n_random = max(smallest // 4, int(_RANDOM_SHARE * size), 1)
        if n_past_cut > _REST_SHARE * n_labelled:
            return size - n_random, n_random
        if n_rounds <= 2:  # Two rounds of random rows must test the model first.
            return 0, n_random
        return 0, 0

    def forecast(self, starts: np.ndarray, totals: np.ndarray) -> int:
        if len(totals) < 3:
            return int(totals[-1])
        # Better models need fewer labels: total = intercept + slope * log(labels so far).
        slope, intercept = np.polyfit(np.log(starts), totals, 1)
        stops = np.geomspace(starts[-1], totals[-1], 100)
        trend = np.minimum(intercept + slope * np.log(stops), totals[-1])
        # A job that stops retraining at n labels still asks for the rows past the cut.
        at_least = (1 + _REST_SHARE) * stops
        return int(np.maximum(trend, at_least).min())

    def _fit(self, rows: np.ndarray, labels: PileLabels) -> Estimator:
        y = labels.classes[labels.codes[rows]]
        if (y == y[0]).all():  # Most classifiers refuse a single class.
            model = DummyClassifier()
        elif self.model is not None:
            model = clone(self.model)
        else:
            # The job decides where to abstain, and a pile has no later rows to prepare for.
            model = HumbleMLPClassifier(gamma=0, time_column=None, random_state=self.seed)
        with blaming(f"The labels are kept, but training on {len(y)} of them"):
            return model.fit(take_rows(self.X, rows), y)


def _two_largest(proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's largest probability and its second; 0 if there is one class."""
    padded = np.column_stack([proba, np.zeros(len(proba))])
    ranked = np.partition(padded, -2)
    return ranked[:, -1], ranked[:, -2]


def _error_chances(
    guesses: PileGuesses, labels: PileLabels, groups: np.ndarray
) -> np.ndarray:
    has_label = labels.codes != UNKNOWN
    is_checked = has_label & (guesses.codes != UNKNOWN)
    is_wrong = labels.codes != guesses.codes
    chances = fit_error_chances(guesses.doubt, groups, is_checked, is_wrong)
    return np.where(has_label, is_wrong, chances)
