"""The labelling job's certificate, against the exact chances of its proof."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import nbinom

from sklearn_humble.review._pile.certificate import LabelCertificate, SampleLook, plan_looks
from sklearn_humble.review._pile.labels import SKIPPED, UNKNOWN, PileCases, PileLabels

RIGHT, WRONG = 0, 1  # Every guess is class 0.


@pytest.mark.parametrize("budget", [0, 1, 7, 96, 2500, 50_000])
@pytest.mark.parametrize("delta", [0.001, 0.1, 0.6])
def test_the_looks_spend_delta_and_no_more(budget, delta):
    allowed, rates = plan_looks(budget, delta, power=3, sizes=np.array([1, 1, 4]))
    assert 0.94 * delta < nbinom.sf(budget, allowed + 1, rates).sum() < delta + 1e-9
    assert (np.diff(rates) > 0).all()


def test_a_case_is_sampled_if_any_of_its_rows_is():
    sizes = np.tile([1, 5], 20_000)
    order, errors = np.arange(len(sizes)), np.full(len(sizes), 0.1)
    rng = np.random.default_rng(0)
    certificate = LabelCertificate.draw(order, sizes, errors, 100, 0.1, rng)
    for look in certificate.looks:
        shares = np.bincount(sizes[certificate.sample[: look.size]])[[1, 5]] / 20_000
        assert shares == pytest.approx(1 - (1 - look.rate) ** np.array([1, 5]), abs=0.01)


def chance_of_failure(truth, sizes, budget, allowed, rate):
    """Add up the chances of all draws after which more than `budget` rows are wrong."""
    truth, sizes = np.array(truth), np.array(sizes)
    # A case's number matters by the interval in which it lies. The last is "not sampled".
    intervals = []
    for code, size in zip(truth, sizes, strict=True):
        n_ends = allowed + 1 if code == SKIPPED else 1
        ends = [0, *nbinom.sf(np.arange(n_ends)[::-1], size, 1 - rate), 1]
        intervals.append(list(zip(ends, ends[1:], strict=False)))  # noqa: RUF007

    chance, order = 0, np.arange(len(truth))
    for draw in map(np.array, product(*intervals)):
        sample = np.flatnonzero(draw[:, 1] < 1)
        looks = [SampleLook(len(sample), allowed, rate)]
        numbers = draw.mean(axis=1)[sample]
        certificate = LabelCertificate(order, sample, numbers, looks, budget)
        labels = PileLabels.of(PileCases.of(np.repeat(order, sizes)))
        labels.extend(np.arange(2))
        while len(cases := certificate.next_step(labels, 0 * order, budget).cases):
            labels.store(cases, truth[cases])
        is_wrong = (truth == SKIPPED) | ((truth == WRONG) & (labels.codes == UNKNOWN))
        if sizes[is_wrong].sum() > budget:
            chance += np.diff(draw).prod()
    return chance


def test_a_look_fails_with_exactly_the_chance_that_the_proof_gives():
    truth = [WRONG, RIGHT, WRONG, WRONG, RIGHT, WRONG, WRONG, WRONG, WRONG]
    chance = chance_of_failure(truth, [1] * 9, budget=3, allowed=1, rate=0.4)
    assert chance == pytest.approx(nbinom.sf(3, 2, 0.4))


@pytest.mark.parametrize(
    ("truth", "sizes"),
    [
        ([WRONG] * 7, [1, 3, 1, 2, 5, 1, 2]),
        ([SKIPPED] * 2 + [WRONG] * 5, [1] * 7),
        ([WRONG] * 5 + [SKIPPED] * 2, [1] * 7),
        ([WRONG, WRONG, SKIPPED, WRONG, WRONG, WRONG], [2, 1, 2, 1, 1, 3]),
    ],
)
def test_copies_and_skips_never_raise_that_chance(truth, sizes):
    chance = chance_of_failure(truth, sizes, budget=4, allowed=1, rate=0.3)
    assert 0.3 < chance / nbinom.sf(4, 2, 0.3) <= 1 + 1e-9


def test_a_sampled_skip_costs_the_catches_that_its_number_gives():
    """Each catch has the chance `rate`, so the number must be below a power of that."""
    order, sample = np.arange(100), np.arange(0, 100, 10)
    labels = PileLabels.of(PileCases.of(order))
    labels.extend(np.arange(2))
    labels.store(sample, np.array([WRONG] * 9 + [SKIPPED]))
    for number, cut in (0.2**0.5 * 0.2, 40), (0.2**2.5, 30), (0.2**4.5, 10), (0.2**6.5, 0):
        looks = [SampleLook(10, 5, 0.2)]
        certificate = LabelCertificate(order, sample, np.full(10, number), looks, 40)
        assert certificate.next_step(labels, 0 * order, 40).cases.min() == cut + 1
