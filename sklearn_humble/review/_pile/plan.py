"""Which cases of a pile to ask people for, round by round. A case is a row with its copies.

A job has two phases. While it *learns*, people label the doubtful cases, and each round
improves the guesses or their order. Then it fixes both, and draws the *certificate*, which
says which cases are still needed. Only the certificate matters to the bound. At the very
end, people check any guess of a class that none of them has given.

A case is *open* until it is labelled or skipped. `certificate.py` defines the *cut*.
"""

import logging
from dataclasses import dataclass, field

import numpy as np

from ..._inputs.checks import warn
from ..._inputs.plain import saved
from .certificate import LabelCertificate
from .labels import UNKNOWN, LabelUpdate, PileLabels
from .sources import LearningProgress, Source

logger = logging.getLogger("sklearn_humble.review")

# A round's random cases test the models of this many rounds, and then they train the later
# ones. The forecast looks as far back.
_RECENT_ROUNDS = 6
# Each use of chance has its own stream of random numbers.
_FIRST_ROUND_STREAM, _LEARNING_STREAM, _CERTIFICATE_STREAM = range(3)
_NO_CASES = np.zeros(0, np.intp)


@saved
@dataclass
class LabellingRound:
    """Cases to ask for. The round is over once as many are closed, asked for or not."""

    cases: np.ndarray
    n_left: int
    start: int  # The labels that there were before it.
    total: int  # The labels that the job would need in all, if it learnt no more.
    held_out: np.ndarray  # Those of its cases that are random, and test the next models.
    # If the round completes the bound: at most so many of its rows have no label yet.
    n_lacking: int | None = None
    # So many of its cases were seen to be closed. The rest follow from here.
    first: int = 0

    def next_cases(self, labels: PileLabels, n: int | None) -> np.ndarray:
        """Return the first n open cases, or all, and drop the closed ones before them."""
        n_left = max(self.n_left, 0)
        if n is None or n > n_left:
            n = n_left
        # Even if every case closed so far is among them, these hold n open ones.
        stop = len(self.cases) - n_left + n
        front = self.cases[self.first : stop]
        codes = labels.codes[front]
        if self.n_lacking is not None:
            self.n_lacking -= int(labels.cases.sizes[front[codes >= 0]].sum())
        # Move the open cases up to the rest, over the closed ones.
        still_open = front[codes == UNKNOWN]
        self.first += len(front) - len(still_open)
        self.cases[self.first : self.first + len(still_open)] = still_open
        return still_open[:n]


@saved
@dataclass
class LabellingPlan:
    """The rounds so far, and the certificate once it is drawn."""

    budget: int  # The number of rows that may be wrong or skipped.
    delta: float
    seed: int
    rounds: list[LabellingRound] = field(default_factory=list)  # The last is under way.
    certificate: LabelCertificate | None = None
    is_done: bool = False

    @property
    def now(self) -> LabellingRound:
        return self.rounds[-1]

    def begin(self, labels: PileLabels, source: Source) -> None:
        """Plan the first round, which is random."""
        open_cases = np.flatnonzero(labels.codes == UNKNOWN)
        shuffled = self._rng(_FIRST_ROUND_STREAM).permutation(open_cases)
        cases = shuffled[: _smallest_round(labels, source)]
        self.rounds = [self._new_round(labels, cases, n_needed=len(open_cases))]

    def advance(self, labels: PileLabels, source: Source) -> None:
        """Plan the next round if the present one is over. A failed fit changes nothing."""
        if self.is_done or self.now.n_left > 0:
            return
        if not labels.n_open_rows:
            self.is_done = True
            return
        if self.certificate is None and not labels.n_labels:  # All so far were skipped.
            self.begin(labels, source)
        elif self.certificate is None:
            self._learn(labels, source)
        if self.certificate is not None:
            self._certify(self.certificate, labels, source)
        self.is_done = not self.now.n_left
        logger.info(
            f"{labels.n_labels:,} labels so far. The next round has {self.now.n_left:,}, "
            f"of about {self.n_needed(labels, source):,} to go."
        )

    def note(self, update: LabelUpdate, labels: PileLabels) -> None:
        """Count new labels and skips. End the round if its bound no longer stands."""
        now = self.now
        now.n_left -= update.n_closed
        if update.n_closed or len(update.revised):
            self.is_done = False
        if (
            self.certificate is not None
            and now.n_lacking is not None
            and len(update.revised)
        ):
            # Only a sampled case can move the cut, and only a lost label adds an error.
            is_sampled = np.isin(update.revised, self.certificate.sampled_cases)
            if is_sampled.any() or (labels.codes[update.revised] < 0).any():
                self.reconsider()
        if update.n_skipped_before <= self.budget < labels.n_skipped_rows:
            warn(
                f"{labels.n_skipped_rows:,} rows are skipped, and max_error allows "
                f"{self.budget:,} wrong ones. The job will ask for every other row, and "
                "still end above max_error. If such rows are a kind of their own, label "
                "them with a class for it."
            )

    def reconsider(self) -> None:
        """Have `advance` find the cut again, from the labels as they are then."""
        if self.certificate is not None:
            self.now.n_left = 0
            self.is_done = False

    def most_wrong(self, labels: PileLabels) -> int:
        """Return the bound on the wrong and the skipped rows, if the job stopped now."""
        without_label = labels.n_open_rows + labels.n_skipped_rows
        if self.now.n_lacking is None or labels.n_skipped_rows > self.budget:
            return without_label
        return min(self.budget + self.now.n_lacking, without_label)

    def n_needed(self, labels: PileLabels, source: Source) -> int:
        """Return a forecast of the labels that are still to come."""
        # The first round of a job knew nothing, so it shows no trend.
        recent = self.rounds[1:][-_RECENT_ROUNDS:] or self.rounds
        starts = np.array([past.start for past in recent])
        totals = np.array([past.total for past in recent])
        forecast = source.forecast(starts, totals) - labels.n_labels
        at_most = min(self.most_wrong(labels) - self.budget, labels.n_open_rows)
        return max(min(forecast, at_most), self.now.n_left, 0)

    def _learn(self, labels: PileLabels, source: Source) -> None:
        """Improve the guesses. Then plan another round of that, or draw the certificate."""
        held_out = np.concatenate([past.held_out for past in self.rounds[-_RECENT_ROUNDS:]])
        errors, doubt = source.learn(labels, held_out)

        sizes = labels.cases.sizes
        at_stake = doubt * sizes  # One label mends all copies.
        rng = self._rng(_LEARNING_STREAM, labels.n_labels)
        shuffled = rng.permutation(np.flatnonzero(labels.codes == UNKNOWN))
        order = shuffled[np.argsort(at_stake[shuffled], kind="stable")]  # Ties go by lot.

        # A trial certificate shows what it would cost to stop learning now.
        spare = max(self.budget - labels.n_skipped_rows, 0)
        trial = LabelCertificate.draw(order, sizes, errors, spare, self.delta, rng)
        n_sampled, n_past_cut = trial.forecast(labels, errors, self.budget)
        smallest = _smallest_round(labels, source)
        progress = LearningProgress(len(self.rounds), labels.n_labels, n_past_cut, smallest)
        n_doubtful, n_random = source.next_round(progress)

        if n_doubtful + n_random == 0 or not self._n_rows_too_many(labels):
            # The choice to stop has seen the trial's sample, so the bound needs a new one.
            fresh = self._rng(_CERTIFICATE_STREAM)
            self.certificate = LabelCertificate.draw(
                order, sizes, errors, spare, self.delta, fresh
            )
            return
        doubtful, others = np.split(order[::-1], [n_doubtful])
        random = rng.permutation(others)[:n_random].copy()
        self.rounds.append(
            self._new_round(labels, doubtful, n_sampled + n_past_cut, random)
        )

    def _certify(
        self, certificate: LabelCertificate, labels: PileLabels, source: Source
    ) -> None:
        """Plan a round of the cases that the certificate needs next."""
        cases, is_last = certificate.next_step(labels, source.guesses.codes, self.budget)
        n_needed = len(cases)
        if not is_last:
            errors = source.error_chances(labels)
            n_needed = sum(certificate.forecast(labels, errors, self.budget))
        new = self._new_round(labels, cases, n_needed)
        if not new.n_left:  # The bound holds.
            cases = _unconfirmed(labels, source)
            total = labels.n_labels + len(cases)
            new = LabellingRound(cases, len(cases), labels.n_labels, total, _NO_CASES, 0)
        elif is_last:
            new.n_lacking = int(labels.cases.sizes[new.cases].sum())
        self.rounds = [new]

    def _new_round(
        self,
        labels: PileLabels,
        cases: np.ndarray,
        n_needed: int,
        held_out: np.ndarray = _NO_CASES,
    ) -> LabellingRound:
        """Return a round of these cases, but of no more than the budget calls for."""
        cases = np.concatenate([cases, held_out])
        sizes = labels.cases.sizes[cases]
        n_rows_before = np.cumsum(sizes) - sizes
        too_many = self._n_rows_too_many(labels)
        cases = cases[n_rows_before < too_many]
        total = labels.n_labels + min(n_needed, too_many)
        return LabellingRound(cases, len(cases), labels.n_labels, total, held_out)

    def _n_rows_too_many(self, labels: PileLabels) -> int:
        """As many rows as the budget may stay without a label, even if all are wrong."""
        return max(labels.n_open_rows + labels.n_skipped_rows - self.budget, 0)

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def _smallest_round(labels: PileLabels, source: Source) -> int:
    """A small pile has smaller rounds: about a tenth of its cases."""
    return min(source.first_round, len(labels.codes) // 10 + 1)


def _unconfirmed(labels: PileLabels, source: Source) -> np.ndarray:
    """Return some of the open cases whose guess is a class that no person has given.

    One label of that class lets its other guesses stand. So its surest guesses come first:
    one more than people have already turned down, which doubles with each round.
    """
    guesses = source.guesses
    is_unconfirmed = ~labels.is_given(guesses.codes)
    is_open = labels.codes == UNKNOWN
    cases = np.flatnonzero(is_unconfirmed & is_open)
    cases = cases[np.lexsort((guesses.doubt[cases], guesses.codes[cases]))]
    guessed = guesses.codes[cases]
    place_in_class = np.arange(len(cases)) - np.searchsorted(guessed, guessed)
    refused = np.sort(guesses.codes[is_unconfirmed & ~is_open])
    first_refused = np.searchsorted(refused, guessed)
    n_refused = np.searchsorted(refused, guessed, "right") - first_refused
    return cases[place_in_class <= n_refused]
