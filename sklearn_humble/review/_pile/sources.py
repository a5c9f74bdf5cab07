"""Where the guesses of a pile come from: a service, a model that is retrained, or both.

Each is a `Source`. The job's plan asks it to learn from the labels so far, and how large
the next round of learning should be. Nothing here bears on the job's bound.

A *case* is a row with its copies, and a *code* is the number of a class. People must label
the cases past the *cut*, which `certificate.py` defines.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.exceptions import NotFittedError

from ..._estimator.offers import probabilities_only
from ..._inputs.plain import saved
from ..._inputs.types import Estimator, Features
from ..._mlp import HumbleMLPClassifier
from .error_model import fit_error_chances
from .labels import UNKNOWN, PileLabels, recode
from .training import fit_clone, fit_what_it_can, probabilities_in_batches, try_model
from .trust import MODEL_ALONE, Evidence, combine, fit_weights

_GROWTH = 0.25  # A round of learning is worth it if it adds this share to the labels.

# Outside guesses are put in order by at most so many labels, and by at most this share of
# the labels that the job is forecast to need, since that forecast may be too high.
_MOST_TO_LEARN = 600
_LEARNING_SHARE = 0.6
# Until labels say otherwise, a service's surest guess errs 1 time in 100, and its least
# sure 7 times in 10. These are the log-odds.
_OUTSIDE_DOUBT = -4.5, 1.0

_RANDOM_SHARE = 0.1  # This share of a model's round is random, to test the next models.
# Retraining ends once the rows past the cut are this share of the labels.
_REST_SHARE = 0.1
_LEAST_CHANCE = 1e-4  # No model is believed to be surer than this of anything.


@saved
class PileGuesses(NamedTuple):
    """The (n_cases,) guesses. A case that the model was trained on has none."""

    codes: np.ndarray
    confidence: np.ndarray
    doubt: np.ndarray  # The log-odds of a wrong guess, before any label corrects them.

    def renamed(self, into: np.ndarray) -> "PileGuesses":
        return self._replace(codes=recode(self.codes, into))


class LearningProgress(NamedTuple):
    """How far learning has come, when the next round is planned."""

    n_rounds: int
    n_labels: int
    n_past_cut: int  # A forecast of the guesses that are too doubtful to stand.
    smallest_round: int


class CaseProbabilities(NamedTuple):
    """Probabilities for some cases."""

    cases: np.ndarray  # (n,)
    proba: np.ndarray  # (n, K)
    code_of_column: np.ndarray  # (K,)


class Source(Protocol):
    """Guesses for the cases that have no label."""

    first_round: ClassVar[int]  # The size of the first round, which is random.
    model: Estimator
    guesses: PileGuesses

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        """Improve the guesses, but not by the labels of the cases `held_out`.

        Return `error_chances`, and each guess's doubt: 0 at best, and 1 at worst.
        """

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        """Return each guess's chance of being wrong: 0 or 1 if its case has a label."""

    def next_round(self, progress: LearningProgress) -> tuple[int, int]:
        """Return how many doubtful and how many random cases to ask for; none to stop."""

    def forecast(self, starts: np.ndarray, totals: np.ndarray) -> int:
        """Return the labels that the job will need in all.

        The latest rounds began at `starts` labels, and would each have needed `totals`
        with no more learning.
        """

    def rename(self, into: np.ndarray) -> None:
        """Follow a rename of classes, in which code k has become ``into[k]``."""

    def final_model(self, labels: PileLabels) -> Estimator:
        """Return a model that is trained on all labels, and needs nothing but X."""


@saved
@dataclass
class OutsideGuesses:
    """Guesses that never change. Labels show which of them people should check."""

    first_round: ClassVar[int] = 20
    guesses: PileGuesses
    model: Estimator = None

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        errors = self.error_chances(labels)
        return errors, errors

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        # A service may be worse at some classes, so each guessed class has its own term.
        return _error_chances(self.guesses, labels, groups=self.guesses.codes)

    def next_round(self, progress: LearningProgress) -> tuple[int, int]:
        n_labels = progress.n_labels
        n_in_all = n_labels + progress.n_past_cut
        most = min(_MOST_TO_LEARN, int(_LEARNING_SHARE * n_in_all))
        size = min(2 * n_labels, most - n_labels)
        if size < _GROWTH * n_labels:
            return 0, 0
        return size, 0

    def forecast(self, starts: np.ndarray, totals: np.ndarray) -> int:
        return int(totals[-1])

    def rename(self, into: np.ndarray) -> None:
        self.guesses = self.guesses.renamed(into)

    def final_model(self, labels: PileLabels) -> Estimator:
        raise AttributeError("This job has no model_, since it was given no X to train on.")


@saved
@dataclass
class ModelGuesses:
    """The guesses of a model that is trained anew after each round (active learning)."""

    first_round: ClassVar[int] = 100
    guesses: PileGuesses
    model: Estimator  # None means the network.
    X: Features
    seed: int

    def learn(self, labels: PileLabels, held_out: np.ndarray) -> tuple[np.ndarray, ...]:
        is_trained_on = labels.codes >= 0
        if not np.isin(np.flatnonzero(is_trained_on), held_out).all():
            is_trained_on[held_out] = False

        n_cases = len(labels.codes)
        codes = np.full(n_cases, UNKNOWN)
        best, runner_up = np.zeros(n_cases), np.zeros(n_cases)
        for cases, proba, code_of_column in self._predict(labels, is_trained_on):
            codes[cases] = code_of_column[proba.argmax(axis=1)]
            best[cases], runner_up[cases] = _two_largest(proba)

        doubt = -logit(np.clip(best, _LEAST_CHANCE, 1 - _LEAST_CHANCE))
        self.guesses = PileGuesses(codes, best, doubt)
        # Margin sampling: a model learns most where its two likeliest classes are closest.
        return self.error_chances(labels), 1 - (best - runner_up)

    def error_chances(self, labels: PileLabels) -> np.ndarray:
        one_group = np.zeros_like(self.guesses.codes)
        return _error_chances(self.guesses, labels, groups=one_group)

    def next_round(self, progress: LearningProgress) -> tuple[int, int]:
        n_rounds, n_labels, n_past_cut, smallest = progress
        # The rows past the cut need labels anyway, but a better model leaves fewer of them.
        size = max(smallest, min(int(_GROWTH * n_labels), n_past_cut // 2))
        n_random = max(smallest // 4, int(_RANDOM_SHARE * size), 1)
        if n_past_cut > _REST_SHARE * n_labels:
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

    def rename(self, into: np.ndarray) -> None:
        self.guesses = self.guesses.renamed(into)

    def final_model(self, labels: PileLabels) -> Estimator:
        if np.count_nonzero(labels.class_counts) < 2:
            raise NotFittedError("model_ needs people's labels of at least two classes.")
        model = self.model
        if model is None:
            model = HumbleMLPClassifier(random_state=self.seed)
        return fit_clone(model, self.X, *_rows_and_labels(labels, labels.codes >= 0))

    def guessing_model(self) -> Estimator:
        """Return the unfitted model of the rounds."""
        if self.model is not None:
            return self.model
        # The job decides where to abstain, and a pile has no later rows to prepare for.
        return HumbleMLPClassifier(gamma=0, time_column=None, random_state=self.seed)

    def _fit(self, labels: PileLabels, is_trained_on: np.ndarray) -> Estimator:
        rows, y = _rows_and_labels(labels, is_trained_on)
        with probabilities_only():
            return fit_what_it_can(self.guessing_model(), self.X, rows, y)

    def _predict(
        self, labels: PileLabels, is_trained_on: np.ndarray
    ) -> Iterator[CaseProbabilities]:
        """Train on some cases, and yield the probabilities of all the others."""
        model = self._fit(labels, is_trained_on)
        return self._batches(model, labels, np.flatnonzero(~is_trained_on))

    def _batches(
        self, model: Estimator, labels: PileLabels, cases: np.ndarray
    ) -> Iterator[CaseProbabilities]:
        # A frozen model may know classes that no person has given.
        classes, code_of_column = labels.encode(
            np.asarray(model.classes_), "model.classes_"
        )
        labels.extend(classes)
        rows = labels.cases.first_row[cases]
        for some, proba in probabilities_in_batches(model, self.X, rows):
            yield CaseProbabilities(cases[some], proba, code_of_column)


@saved
@dataclass
class JointGuesses(ModelGuesses):
    """A model's probabilities, combined with a service's guesses as `trust` describes."""

    service: PileGuesses

    def rename(self, into: np.ndarray) -> None:
        super().rename(into)
        self.service = self.service.renamed(into)

    def _predict(
        self, labels: PileLabels, is_trained_on: np.ndarray
    ) -> Iterator[CaseProbabilities]:
        model = self._fit(labels, is_trained_on)
        weights = self._fit_trust(labels, is_trained_on)
        given = np.flatnonzero(labels.class_counts)
        for batch in self._batches(model, labels, np.flatnonzero(~is_trained_on)):
            evidence = self._evidence(batch, labels, is_trained_on)
            yield CaseProbabilities(batch.cases, combine(evidence, weights), given)

    def _fit_trust(self, labels: PileLabels, is_trained_on: np.ndarray) -> np.ndarray:
        """Weigh the model against the service, on out-of-fold probabilities."""
        cases = np.flatnonzero(is_trained_on)
        if len(cases) < 2:
            return MODEL_ALONE
        shuffled = np.random.default_rng(self.seed).permutation(cases)
        evidence, codes = [], []
        for fold in np.array_split(shuffled, 2):
            is_rest = is_trained_on.copy()
            is_rest[fold] = False
            for batch in self._batches(self._fit(labels, is_rest), labels, fold):
                evidence.append(self._evidence(batch, labels, is_rest))
                codes.append(labels.codes[batch.cases])
        given = np.flatnonzero(labels.class_counts)
        return fit_weights(evidence, np.searchsorted(given, np.concatenate(codes)))

    def _evidence(
        self, batch: CaseProbabilities, labels: PileLabels, is_trained_on: np.ndarray
    ) -> Evidence:
        """Lay out a batch with one column for each class that people have given."""
        given = np.flatnonzero(labels.class_counts)
        proba = np.zeros((len(batch.cases), len(given)))
        is_given = labels.is_given(batch.code_of_column)
        columns = np.searchsorted(given, batch.code_of_column[is_given])
        proba[:, columns] = batch.proba[:, is_given]

        guessed = self.service.codes
        pairs = guessed[is_trained_on], np.searchsorted(given, labels.codes[is_trained_on])
        shape = len(labels.classes), len(given)
        pair_counts = sparse.csr_matrix((np.ones(is_trained_on.sum()), pairs), shape)

        low, high = _OUTSIDE_DOUBT
        sureness = 1 - 2 * (self.service.doubt[batch.cases] - low) / (high - low)
        guess = guessed[batch.cases]
        return Evidence(
            proba, guess[:, None] == given, sureness, pair_counts[guess].toarray()
        )


def make_source(
    X: Features,
    model: Estimator,
    service: PileGuesses | None,
    labels: PileLabels,
    seed: int,
) -> Source:
    """Return the source for a pile with rows, a service's guesses, or both."""
    if service is None:
        zeros = np.zeros(len(labels.codes))
        none_yet = PileGuesses(np.full(len(zeros), UNKNOWN), zeros, zeros)
        source = ModelGuesses(none_yet, model, X, seed)
    elif X is not None:
        source = JointGuesses(service, model, X, seed, service)
    else:
        return OutsideGuesses(service)
    try_model(source.guessing_model(), X, labels.cases.first_row, labels.declared, seed)
    return source


def service_guesses(codes: np.ndarray, confidence: np.ndarray) -> PileGuesses:
    """Only the ranks of the confidence are used, so its scale does not matter."""
    low, high = _OUTSIDE_DOUBT
    doubt = high - (high - low) * (rankdata(confidence) - 0.5) / len(codes)
    return PileGuesses(codes, confidence, doubt)


def _rows_and_labels(labels: PileLabels, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one position in the pile for each of some cases, and its label."""
    return labels.cases.first_row[mask], labels.classes[labels.codes[mask]]


def _two_largest(proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's largest probability and its second; 0 if there is one class."""
    padded = np.column_stack([proba, np.zeros(len(proba))])
    ranked = np.partition(padded, -2)
    return ranked[:, -1], ranked[:, -2]


def _error_chances(
    guesses: PileGuesses, labels: PileLabels, groups: np.ndarray
) -> np.ndarray:
    has_label = labels.codes >= 0
    is_checked = has_label & (guesses.codes != UNKNOWN)
    is_wrong = labels.codes != guesses.codes
    chances = fit_error_chances(guesses.doubt, groups, is_checked, is_wrong)
    chances[~labels.is_allowed(guesses.codes)] = 1
    return np.where(has_label, is_wrong, chances)
