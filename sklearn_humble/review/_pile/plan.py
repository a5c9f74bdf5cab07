"""Which rows of a pile to ask people for, round by round.

A job has two phases. While it *learns*, people label the doubtful rows, and each round
improves the guesses or their order. Then it fixes both, and draws the *certificate*, which
says which rows are still needed. Only the certificate matters to the bound.
"""

from dataclasses import dataclass, field

import numpy as np

from ..._inputs.plain import saved
from .certificate import LabelCertificate
from .labels import UNKNOWN, PileLabels
from .sources import Progress, Source

# A round's random rows test the models of this many rounds, and then they train the later
# ones. The forecast looks as far back.
_RECENT_ROUNDS = 6
# Each use of chance has its own stream of random numbers.
_FIRST_ROUND_STREAM, _LEARNING_STREAM, _CERTIFICATE_STREAM = range(3)
_NO_ROWS = np.zeros(0, np.intp)


@saved
@dataclass
class LabellingRound:
    """Rows to ask for. The round is over once as many labels have come, of any rows."""

    rows: np.ndarray
    start: int  # The labels that there were before it.
    total: int  # The labels that the job would need in all, if it learnt no more.
    most_after: int  # The most labels that can be needed after it.
    held_out: np.ndarray  # Those of `rows` that are random, and test the next models.
    first: int = 0  # All of `rows` before this place have a label.


@saved
@dataclass
class LabellingPlan:
    """The rounds so far, and the certificate once it is drawn."""

    budget: int  # The number of wrong labels that is allowed.
    delta: float
    seed: int
    rounds: list[LabellingRound] = field(default_factory=list)  # The last is under way.
    certificate: LabelCertificate | None = None

    def begin(self, labels: PileLabels, source: Source) -> None:
        """Plan the first round, which is random."""
        n_rows = len(labels.codes)
        rows = self._rng(_FIRST_ROUND_STREAM).permutation(n_rows)
        size = _smallest_round(labels, source)
        self.rounds = [self._new_round(labels, rows[:size], n_needed=n_rows)]

    def advance(self, labels: PileLabels, source: Source) -> None:
        """Plan the next round if the present one is over. A failed fit changes nothing."""
        if self._n_left(labels) > 0 or labels.n_labelled == len(labels.codes):
            return
        if self.certificate is None:
            self._learn(labels, source)
        if self.certificate is not None:
            self._certify(self.certificate, labels, source)

    def next_rows(self, labels: PileLabels, n: int | None) -> np.ndarray:
        """Return the first n rows of the present round that have no label, or all."""
        now = self.rounds[-1]
        n_left = max(self._n_left(labels), 0)
        if n is None or n > n_left:
            n = n_left
        # A round may be long, so only the part of it that holds the answer is read.
        n_told = labels.n_labelled - now.start
        rows = now.rows[now.first : n_told + n]
        places = np.flatnonzero(labels.codes[rows] == UNKNOWN)[:n]
        if len(places):
            now.first += int(places[0])
        return rows[places]

    def reconsider(self, labels: PileLabels) -> None:
        """After a correction the cut may have moved, so end the certificate's round."""
        if self.certificate is not None:
            self.rounds = [self._new_round(labels, _NO_ROWS, n_needed=0)]

    def most_wrong(self, labels: PileLabels) -> int:
        """Return the bound on the wrong labels, if the job were stopped now."""
        now = self.rounds[-1]
        n_lacking = len(now.rows) - now.first + now.most_after
        return min(self.budget + n_lacking, len(labels.codes) - labels.n_labelled)

    def n_needed(self, labels: PileLabels, source: Source) -> int:
        """Return a forecast of the labels that are still to come."""
        # The first round of a job knew nothing, so it shows no trend.
        recent = self.rounds[1:][-_RECENT_ROUNDS:] or self.rounds
        starts = np.array([past.start for past in recent])
        totals = np.array([past.total for past in recent])
        forecast = source.forecast(starts, totals) - labels.n_labelled
        at_least = self._n_left(labels)
        at_most = self.most_wrong(labels) - self.budget
        return max(min(max(forecast, at_least), at_most), 0)

    def _learn(self, labels: PileLabels, source: Source) -> None:
        """Improve the guesses. Then plan another round of that, or draw the certificate."""
        held_out = np.concatenate([past.held_out for past in self.rounds[-_RECENT_ROUNDS:]])
        errors, doubt = source.learn(labels, held_out)

        rng = self._rng(_LEARNING_STREAM, labels.n_labelled)
        shuffled = rng.permutation(np.flatnonzero(labels.codes == UNKNOWN))
        order = shuffled[np.argsort(doubt[shuffled], kind="stable")]  # Ties go by lot.

        # A trial certificate shows what it would cost to stop learning now.
        trial = LabelCertificate.draw(order, errors, self.budget, self.delta, rng)
        n_sampled, n_past_cut = trial.forecast(labels.codes, errors)
        smallest = _smallest_round(labels, source)
        progress = Progress(len(self.rounds), labels.n_labelled, n_past_cut, smallest)
        n_doubtful, n_random = source.next_round(progress)

        if n_doubtful + n_random == 0 or len(order) <= self.budget:
            # The choice to stop has seen the trial's sample, so the bound needs a new one.
            fresh = self._rng(_CERTIFICATE_STREAM)
            self.certificate = LabelCertificate.draw(
                order, errors, self.budget, self.delta, fresh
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
        """Plan a round of the rows that the certificate needs next."""
        rows, most_after = certificate.next_step(labels.codes, source.guesses.codes)
        n_needed = len(rows)
        if most_after:
            n_needed = sum(certificate.forecast(labels.codes, source.error_chances(labels)))
        self.rounds = [self._new_round(labels, rows, n_needed)]
        self.rounds[-1].most_after = most_after

    def _new_round(
        self,
        labels: PileLabels,
        rows: np.ndarray,
        n_needed: int,
        held_out: np.ndarray = _NO_ROWS,
    ) -> LabellingRound:
        # As many rows as the budget may stay without a label, even if all are wrong.
        at_most = max(len(labels.codes) - labels.n_labelled - self.budget, 0)
        return LabellingRound(
            rows=np.concatenate([rows, held_out])[:at_most],
            start=labels.n_labelled,
            total=labels.n_labelled + min(n_needed, at_most),
            most_after=at_most,
            held_out=held_out,
        )

    def _n_left(self, labels: PileLabels) -> int:
        now = self.rounds[-1]
        return now.start + len(now.rows) - labels.n_labelled

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


def _smallest_round(labels: PileLabels, source: Source) -> int:
    """A small pile has smaller rounds: about a tenth of its rows."""
    return min(source.first_round, len(labels.codes) // 10 + 1)
