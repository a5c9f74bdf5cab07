"""Which guesses of a pile may stand unseen, so that at most `budget` of them are wrong.

The rows are put in a fixed order, the surest guess first, and each is then sampled with the
same chance. Walking down that order, the sample *catches* some wrong guesses and *misses*
the others. The number missed before a given catch is negative binomial, whatever the order
is. So the walk is *cut* at the catch that keeps this number within the budget, and people
label the sample and all rows from the cut on. docs/labelling.rst has the proof.

A *look* is one such test. A certificate has several, with nested samples, so that a pile of
good guesses can finish on a small one. The job is done once any look is complete.

`labels` and `guesses` are (n_rows,) codes of classes, and `errors` is each guess's forecast
chance of being wrong.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from ..._inputs.plain import saved
from .labels import UNKNOWN

_EARLY_SHARE = 0.05  # The share of delta for all looks but the last, which is the main one.
# The errors among the n surest rows grow about as a power of n. A forecast of that power
# is kept in this range, so that a wrong one costs few labels.
_LOWEST_POWER = 3
_HIGHEST_POWER = 6


@saved
class SampleLook(NamedTuple):
    """One test: the first `size` sampled rows may have `allowed` catches before the cut."""

    size: int
    allowed: int


@saved
@dataclass(frozen=True)
class LabelCertificate:
    """A fixed order of rows and nested random samples of them."""

    order: np.ndarray  # Rows of the pile, the surest first.
    sample: np.ndarray  # Places in `order`. Each look takes the first so many.
    looks: list[SampleLook]

    @classmethod
    def draw(
        cls,
        order: np.ndarray,
        errors: np.ndarray,
        budget: int,
        delta: float,
        rng: np.random.Generator,
    ) -> "LabelCertificate":
        """Plan the looks, and draw their samples."""
        allowed, rates = plan_looks(budget, delta, _growth_power(errors[order], budget))
        # A row is in a look's sample if its uniform number is below the look's rate.
        numbers = rng.random(len(order))
        sample = np.flatnonzero(numbers < rates[-1])
        sample = sample[np.argsort(numbers[sample])]
        sizes = np.searchsorted(numbers[sample], rates)
        return cls(order, sample, list(map(SampleLook, sizes.tolist(), allowed.tolist())))

    def next_step(self, labels: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the rows to label next, and the most rows that can be needed after them.

        Each look needs first its sample, and then the rows past its cut. Of these next
        steps the shortest is taken. No rows means that a look is complete.
        """
        may_be_wrong = labels != guesses  # This holds for a row without a label too.
        is_caught = (may_be_wrong & (labels != UNKNOWN))[self.order[self.sample]]
        steps = []
        for look in self.looks:
            sampled, past_cut = self._open_rows(look, labels, may_be_wrong)
            # An early look is only worth finishing while it may need no cut at all.
            is_hopeful = is_caught[: look.size].sum() <= look.allowed
            if not len(sampled):
                steps.append((past_cut, 0))
            elif is_hopeful or look is self.looks[-1]:
                steps.append((sampled, len(past_cut)))
        return min(steps, key=lambda step: len(step[0]))

    def forecast(self, labels: np.ndarray, errors: np.ndarray) -> tuple[int, int]:
        """Return the rows that the cheapest look will need: sampled, and past its cut."""
        counts = []
        for look in self.looks:
            sampled, past_cut = self._open_rows(look, labels, errors)
            counts.append((len(sampled), len(past_cut)))
        return min(counts, key=sum)

    def _open_rows(
        self, look: SampleLook, labels: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows without a label: those sampled, and the others past the cut."""
        sample = self.sample[: look.size]
        is_past_cut = np.arange(len(self.order)) >= self._cut(look, errors)
        is_past_cut[sample] = False
        sampled = self.order[sample]
        past_cut = self.order[is_past_cut][::-1]  # The most doubtful first.
        return sampled[labels[sampled] == UNKNOWN], past_cut[labels[past_cut] == UNKNOWN]

    def _cut(self, look: SampleLook, errors: np.ndarray) -> int:
        """Return the place in `order` of the first catch too many, or else the end."""
        walk = np.sort(self.sample[: look.size])
        is_too_many = np.cumsum(errors[self.order[walk]]) >= look.allowed + 1
        if is_too_many.any():
            return walk[is_too_many.argmax()]
        return len(self.order)


def plan_looks(budget: int, delta: float, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each look's allowed catches and sampling rate, the main look last.

    A larger sample costs labels, but moves the cut further down. The main look balances the
    two. Each earlier one allows half as many catches as the next.
    """
    options = np.unique(np.geomspace(1, budget + 1, 200).round().astype(int)) - 1
    rates = _sampling_rate(options, budget, (1 - _EARLY_SHARE) * delta)
    # The cut comes after about (allowed + 1) / rate errors, and errors ~ rows ** power.
    # The rows before the cut are saved, unless they are sampled.
    rows_before_cut = ((options + 1) / rates) ** (1 / power)
    main = np.argmax((1 - rates) * rows_before_cut)

    n_early = int(np.log2(options[main] + 1))
    early = 2 ** np.arange(n_early) - 1
    early_rates = _sampling_rate(early, budget, _EARLY_SHARE * delta / max(n_early, 1))
    is_smaller = early_rates < rates[main]
    return (
        np.append(early[is_smaller], options[main]),
        np.append(early_rates[is_smaller], rates[main]),
    )


def _sampling_rate(allowed: np.ndarray, budget: int, delta: float) -> np.ndarray:
    """Solve P(Binomial(budget + 1 + allowed, rate) <= allowed) = delta for the rate."""
    return beta.isf(delta, allowed + 1, budget + 1)


def _growth_power(errors: np.ndarray, budget: int) -> float:
    """Return the power by which the errors, surest first, grow as they near the budget."""
    errors_so_far = np.cumsum(errors)
    level = min(budget + 1, errors_so_far[-1])
    n_for_half, n_for_all = np.searchsorted(errors_so_far, [level / 2, level]) + 1
    # Twice the errors take 2 ** (1 / power) times the rows.
    inverse = np.log2(n_for_all / n_for_half)
    return 1 / np.clip(inverse, 1 / _HIGHEST_POWER, 1 / _LOWEST_POWER)
