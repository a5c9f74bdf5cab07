"""Which guesses of a pile may stand unseen, and a forecast of the labels that it takes.

The rows are put in a fixed order, the surest guess first, and each is then sampled with the
same chance. Walking down that order, the sample catches some wrong guesses and misses the
others. The number missed before a given catch is negative binomial, whatever the order is.
So the walk is cut at the catch that keeps this number within the budget, and people label
the sample and all rows from the cut on. docs/labelling.rst has the proof.

Labels and guesses are class numbers here, for all rows of the pile, and `UNKNOWN` is none.
`errors` is each row's chance of a wrong guess, as `error_chances` forecasts it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import beta

from ..._inputs.plain import saved

UNKNOWN = -1
# The share of delta for the small samples that let a good pile finish early.
_EARLY_SHARE = 0.05
# The errors among the n surest rows grow about as a power of n. A forecast of that power
# is kept in this range, so that a wrong one costs few labels.
_POWERS = 3, 6
# The prior's standard deviations for the intercept, the slope and each class's own term.
_INTERCEPT_SD, _SLOPE_SD, _CLASS_SD = 3.0, 1.0, 0.4


@saved
class SampleLook(NamedTuple):
    """One test: the first `size` sampled rows may have `allowed` errors before the cut."""

    size: int
    allowed: int


@saved
@dataclass(frozen=True)
class LabelCertificate:
    """A fixed order of rows and nested random samples of them."""

    order: np.ndarray  # Rows of the pile, the surest first.
    sample: np.ndarray  # Places in `order`, in the order in which they were drawn.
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
        """Draw samples for at most `budget` wrong labels, with a fresh generator."""
        allowed, rates = plan_looks(budget, delta, _power(errors[order], budget))
        draws = rng.random(len(order))
        sample = np.flatnonzero(draws < rates[-1])
        sample = sample[np.argsort(draws[sample])]
        sizes = np.searchsorted(draws[sample], rates)
        return cls(order, sample, list(map(SampleLook, sizes.tolist(), allowed.tolist())))

    def next_step(self, labels: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the fewest rows that complete a look, or that complete a look's sample.

        Also return the most rows that this look can lack after them.
        """
        differs = labels != guesses  # So a row without a label counts as a catch.
        caught = (differs & (labels != UNKNOWN))[self.order[self.sample]]
        steps = []
        for look in self.looks:
            sampled, rest = self._open_rows(look, labels, differs)
            if not len(sampled):
                steps.append((rest, 0))
            elif look is self.looks[-1] or caught[: look.size].sum() <= look.allowed:
                steps.append((sampled, len(rest)))  # An early look with a cut is given up.
        return min(steps, key=lambda step: len(step[0]))

    def forecast(self, labels: np.ndarray, errors: np.ndarray) -> tuple[int, int]:
        """Return the rows that the cheapest look will lack: sampled, and past its cut."""
        options = (self._open_rows(look, labels, errors) for look in self.looks)
        return min(((len(sampled), len(rest)) for sampled, rest in options), key=sum)

    def _open_rows(
        self, look: SampleLook, labels: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows without a label: those sampled, and the others past the cut."""
        sample = self.sample[: look.size]
        walk = np.sort(sample)
        too_many = np.cumsum(errors[self.order[walk]]) >= look.allowed + 1
        cut = walk[too_many.argmax()] if too_many.any() else len(self.order)
        past = np.arange(len(self.order)) >= cut
        past[sample] = False
        sampled, rest = self.order[sample], self.order[past][::-1]
        return sampled[labels[sampled] == UNKNOWN], rest[labels[rest] == UNKNOWN]


def _power(errors: np.ndarray, budget: int) -> float:
    """Return the power by which the errors, surest first, grow as they near the budget."""
    passed = np.cumsum(errors)
    level = min(budget + 1, passed[-1])
    half, whole = np.searchsorted(passed, [level / 2, level]) + 1
    return 1 / np.clip(np.log2(whole / half), 1 / _POWERS[1], 1 / _POWERS[0])


def plan_looks(budget: int, delta: float, power: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each look's allowed errors and sampling rate, the main look last.

    A larger sample costs labels, but moves the cut further down. The main look balances the
    two. Each earlier one allows half as many errors as the next.
    """
    options = np.unique(np.geomspace(1, budget + 1, 200).round().astype(int)) - 1
    rates = _rate(options, budget, (1 - _EARLY_SHARE) * delta)
    saved_share = (1 - rates) * ((options + 1) / rates) ** (1 / power)
    main = saved_share.argmax()
    early = 2 ** np.arange(int(np.log2(options[main] + 1))) - 1
    early_rates = _rate(early, budget, _EARLY_SHARE * delta / max(len(early), 1))
    smaller = early_rates < rates[main]
    return np.r_[early[smaller], options[main]], np.r_[early_rates[smaller], rates[main]]


def _rate(allowed: np.ndarray, budget: int, delta: float) -> np.ndarray:
    """Solve P(Binomial(budget + 1 + allowed, rate) <= allowed) = delta for the rate."""
    return beta.isf(delta, allowed + 1, budget + 1)


def error_chances(
    doubt: np.ndarray, groups: np.ndarray, labels: np.ndarray, guesses: np.ndarray
) -> np.ndarray:
    """Return each guess's chance of being wrong. It steers the job, but not its bound.

    `doubt` is a first idea of the log-odds. A logistic regression on the labelled guesses
    corrects its intercept and slope, and adds a term for each of the numbered `groups`.
    """
    seen = (labels != UNKNOWN) & (guesses != UNKNOWN)
    x, group, wrong = doubt[seen], groups[seen], labels[seen] != guesses[seen]
    n_groups = groups.max() + 1
    precision = np.r_[_INTERCEPT_SD, _SLOPE_SD, np.full(n_groups, _CLASS_SD)] ** -2

    def log_odds(terms: np.ndarray, x: np.ndarray, group: np.ndarray) -> np.ndarray:
        return terms[0] + (1 + terms[1]) * x + terms[2:][group]

    def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
        z = log_odds(terms, x, group)
        residual = expit(z) - wrong
        gradient = np.r_[
            residual.sum(), residual @ x, np.bincount(group, residual, n_groups)
        ]
        value = np.logaddexp(0, z).sum() - z @ wrong + precision @ terms**2 / 2
        return value, gradient + precision * terms

    terms = minimize(loss, np.zeros(n_groups + 2), jac=True, method="L-BFGS-B", tol=1e-5).x
    return np.where(
        labels == UNKNOWN, expit(log_odds(terms, doubt, groups)), labels != guesses
    )
