"""Which guesses of a pile may stand unseen, so that at most `budget` rows are wrong.

The rows are put in a fixed order, the surest guess first, and each is then sampled with the
same chance. Walking down that order, the sample *catches* some wrong guesses and *misses*
the others. The number missed before a given catch is negative binomial, whatever the order
is. So the walk is *cut* at the catch that keeps this number within the budget, and people
label the sample and all rows from the cut on. docs/labelling.rst has the proof.

A row and its copies are one *case*, which is sampled if any of its rows is, and is then one
catch at most. A *look* is one test of this kind. A certificate has several, with nested
samples, so that good guesses can finish on a small one. Any complete look will do.

`guesses` are (n_cases,) codes of classes, and `errors` are their forecast chances of being
wrong. A case is *open* until it is labelled or skipped.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import beta, nbinom

from ..._inputs.plain import saved
from .labels import SKIPPED, UNKNOWN, PileLabels

_EARLY_SHARE = 0.05  # The share of delta for all looks but the last, which is the main one.
# The errors among the n surest rows grow about as a power of n. A forecast of that power
# is kept in this range, so that a wrong one costs few labels.
_LOWEST_POWER = 3
_HIGHEST_POWER = 6


@saved
class SampleLook(NamedTuple):
    """The first `size` sampled cases may have `allowed` catches before the cut."""

    size: int
    allowed: int
    rate: float  # Each row's chance of being in this sample.


class Step(NamedTuple):
    """Cases to label next."""

    cases: np.ndarray
    is_last: bool  # Whether they are past a cut, so that they complete a look.


class _Remaining(NamedTuple):
    """What a look still needs, and how it stands."""

    sampled: np.ndarray  # The cases of its sample that are open.
    cut: int  # A place in the order.
    n_past_cut: int  # The other open cases from there on.
    allowed: float  # The catches that skips have left it.


@saved
@dataclass(frozen=True)
class LabelCertificate:
    """A fixed order of cases and nested random samples of them."""

    order: np.ndarray  # The cases that were open at the draw, the surest first.
    sample: np.ndarray  # Places in `order`. Each look takes the first so many.
    numbers: np.ndarray  # The uniform random number of each case of `sample`.
    looks: list[SampleLook]
    budget: int  # The wrong rows that the looks were planned for.

    @classmethod
    def draw(
        cls,
        order: np.ndarray,
        sizes: np.ndarray,
        errors: np.ndarray,
        budget: int,
        delta: float,
        rng: np.random.Generator,
    ) -> "LabelCertificate":
        """Plan the looks and draw their samples. `sizes` has the rows of each case."""
        sizes = sizes[order]
        power = _growth_power(errors[order] * sizes, budget)
        allowed, rates = plan_looks(budget, delta, power, sizes)
        # A row is sampled if its uniform number is below the look's rate. The least of a
        # case's numbers follows from one uniform number u: 1 - (1 - u) ** (1 / size).
        numbers = rng.random(len(order))
        least = 1 - (1 - numbers) ** (1 / sizes)
        sample = np.flatnonzero(least < rates[-1])
        sample = sample[np.argsort(least[sample])]
        n_sampled = np.searchsorted(least[sample], rates)
        looks = list(map(SampleLook, n_sampled.tolist(), allowed.tolist(), rates.tolist()))
        return cls(order, sample, numbers[sample], looks, budget)

    @property
    def sampled_cases(self) -> np.ndarray:
        return self.order[self.sample]

    def next_step(self, labels: PileLabels, guesses: np.ndarray, budget: int) -> Step:
        """Return the cases to label next, or none if a look is complete.

        Each look needs first its sample, and then the cases past its cut. Of these next
        steps the shortest is taken. `budget` is that of the whole pile, skips included.
        """
        is_open = labels.codes == UNKNOWN
        # A label from before the draw was taken back. No sample speaks for that case.
        withdrawn = np.flatnonzero(is_open & self._is_outside(labels))
        if len(withdrawn):
            return Step(withdrawn, is_last=False)

        is_wrong = (labels.codes >= 0) & (labels.codes != guesses)
        is_caught = is_wrong[self.sampled_cases]
        options = []
        for look, rest in zip(
            self.looks, self._remaining(labels, is_wrong, budget), strict=True
        ):
            # An early look is only worth finishing while it may need no cut at all.
            is_hopeful = is_caught[: look.size].sum() <= rest.allowed
            if not len(rest.sampled):
                options.append((rest.n_past_cut, rest))
            elif is_hopeful or look is self.looks[-1]:
                options.append((len(rest.sampled), rest))

        _, best = min(options, key=lambda option: option[0])
        if len(best.sampled):
            return Step(best.sampled, is_last=False)
        past_cut = self.order[best.cut :][::-1]  # The most doubtful first.
        return Step(past_cut[is_open[past_cut]], is_last=True)

    def forecast(
        self, labels: PileLabels, errors: np.ndarray, budget: int
    ) -> tuple[int, int]:
        """Return the cases that the cheapest look will need: sampled, and past its cut."""
        errors = np.where(labels.codes == SKIPPED, 0, errors)
        remaining = self._remaining(labels, errors, budget)
        return min(((len(rest.sampled), rest.n_past_cut) for rest in remaining), key=sum)

    def _remaining(
        self, labels: PileLabels, errors: np.ndarray, budget: int
    ) -> list[_Remaining]:
        """Cut each look where `errors` add up to one catch too many.

        The whole order is read once. Each look then reads only its own sample.
        """
        is_open = labels.codes[self.order] == UNKNOWN
        n_open_from = np.append(np.cumsum(is_open[::-1])[::-1], 0)
        remaining = []
        for look, allowed in zip(self.looks, self._allowed(labels, budget), strict=True):
            sample = self.sample[: look.size]
            walk = np.sort(sample)
            is_too_many = np.cumsum(errors[self.order[walk]]) >= allowed + 1
            if allowed < 0:
                cut = 0
            elif is_too_many.any():
                cut = walk[is_too_many.argmax()]
            else:
                cut = len(self.order)
            open_sample = sample[is_open[sample]]
            n_past_cut = int(n_open_from[cut] - (open_sample >= cut).sum())
            remaining.append(_Remaining(self.order[open_sample], cut, n_past_cut, allowed))
        return remaining

    def _allowed(self, labels: PileLabels, budget: int) -> list[float]:
        """Return the catches that each look may have, now that some rows are skipped."""
        if not labels.n_skipped_rows:
            return [look.allowed for look in self.looks]
        sizes, is_skipped = labels.cases.sizes, labels.codes == SKIPPED
        n_outside = sizes[is_skipped & self._is_outside(labels)].sum()
        sampled = self.sampled_cases
        skipped_places = np.flatnonzero(is_skipped[sampled])
        allowed = []
        for look in self.looks:
            # A skipped row stays wrong, so it must be a miss even if it was sampled. The
            # walk therefore tosses its coin until it is missed, and counts the catches on
            # the way. That count is negative binomial, and is read off the case's number.
            places = skipped_places[skipped_places < look.size]
            catches = nbinom.isf(
                self.numbers[places], sizes[sampled[places]], 1 - look.rate
            )
            by_proof = self._most_catches(look, budget - n_outside) - catches.sum()
            # That covers the unsampled skips too, if the sample is a fair picture of them.
            # People may skip for other reasons, so the known skips must fit in any case.
            by_count = self._most_catches(look, budget - labels.n_skipped_rows)
            allowed.append(min(by_proof, by_count))
        return allowed

    def _most_catches(self, look: SampleLook, budget: int) -> int:
        """Return the catches with which a look fails no more often on another budget."""
        planned = nbinom.sf(self.budget, look.allowed + 1, look.rate)
        chances = nbinom.sf(budget, np.arange(look.allowed + 1) + 1, look.rate)
        return int((chances <= planned).sum()) - 1

    def _is_outside(self, labels: PileLabels) -> np.ndarray:
        """Mark the cases that had a label or a skip at the draw."""
        is_outside = np.ones(len(labels.codes), bool)
        is_outside[self.order] = False
        return is_outside


def plan_looks(
    budget: int, delta: float, power: float, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each look's allowed catches and sampling rate, the main look last.

    A larger sample costs labels, but moves the cut further down. The main look balances the
    two. Each earlier one allows half as many catches as the next.
    """
    options = np.unique(np.geomspace(1, budget + 1, 200).round().astype(int)) - 1
    rates = _sampling_rate(options, budget, (1 - _EARLY_SHARE) * delta)
    # The cut comes after about (allowed + 1) / rate errors, and errors ~ cases ** power.
    # The cases before the cut are saved, unless one of their rows is sampled.
    before_cut = ((options + 1) / rates) ** (1 / power)
    share_of_size = np.bincount(sizes) / len(sizes)
    size = np.flatnonzero(share_of_size)
    unsampled = (1 - rates[:, None]) ** size @ share_of_size[size]
    main = np.argmax(unsampled * before_cut)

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
    # Twice the errors take 2 ** (1 / power) times the cases.
    inverse = np.log2(n_for_all / n_for_half)
    return 1 / np.clip(inverse, 1 / _HIGHEST_POWER, 1 / _LOWEST_POWER)
