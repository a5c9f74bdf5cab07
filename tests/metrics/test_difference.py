import numpy as np
import pytest
from scipy.stats import binom, ttest_rel

from sklearn_humble.metrics import (
    abstention_difference,
    abstention_report,
    abstention_score,
    coverage_score,
    selective_risk,
)


def test_the_differences_are_those_of_the_metrics():
    rng = np.random.default_rng(0)
    y, new, old = rng.integers(0, 2, 2000), *rng.integers(-1, 2, (2, 2000))
    result = abstention_difference(y, new, old, gamma=0.6, confidence_level=0.9)
    for key, metric in {
        "objective": lambda *args: abstention_score(*args, gamma=0.6),
        "coverage": coverage_score,
        "risk": selective_risk,
    }.items():
        assert result[key].difference == pytest.approx(metric(y, new) - metric(y, old))
    paired = ttest_rel(1.0 * (new >= 0), 1.0 * (old >= 0)).confidence_interval(0.9)
    assert (result.coverage.low, result.coverage.high) == pytest.approx(paired, abs=1e-4)


def test_copies_within_a_group_add_no_certainty():
    rows = np.random.default_rng(0).integers([[0], [-1], [-1]], 2, (3, 200))
    once = abstention_difference(*rows, gamma=0.7)
    copied = abstention_difference(*np.tile(rows, 5), gamma=0.7, groups=[*range(200)] * 5)
    for key in once:
        assert dict(copied[key]) == pytest.approx(dict(once[key]), abs=2e-3)


def test_models_that_agree_or_answer_too_little():
    y, silent = ["a", "b"] * 10, ["abstain"] * 20
    same = abstention_difference(y, y, y, gamma=0.7).risk
    assert same.low < same.difference == 0 < same.high
    assert np.isnan(abstention_difference(y, y, silent, gamma=0.7).risk.low)
    one = abstention_difference(y, y, ["a", *silent[1:]], gamma=0.7).risk
    assert (one.low, one.high) == (-1, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"confidence_level": 95}, "got 95"),
        ({"groups": ["x", "x"]}, "got only 'x'"),
        ({"y_baseline": [0]}, "y_baseline.*inconsistent"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        abstention_difference([0, 1], [0, 1], **{"y_baseline": [0, 1], "gamma": 1} | change)


def test_a_text_report_shows_joiners_and_spaces_as_written():
    y = ["a\u200cb", "c\u00a0d"]
    assert "\\" not in abstention_report(y, y)


@pytest.mark.parametrize(
    ("n_groups", "size", "rate"),
    [(100, 10, 0.01), (100, 10, 0.03), (1000, 1, 0.002), (1000, 1, 0.006), (20, 20, 0.1)],
)
def test_the_interval_holds_when_few_rows_or_groups_differ(n_groups, size, rate):
    groups, held = np.arange(n_groups).repeat(size), 0
    y = np.zeros_like(groups)
    for n_differing in range(20):  # The exact chance, summed over every likely sample.
        old = (groups < n_differing).astype(int)
        gain = abstention_difference(y, y, old, gamma=0.7, groups=groups, abstain_label=-1)
        is_held = gain.objective.low <= rate <= gain.objective.high
        held += is_held * binom.pmf(n_differing, n_groups, rate)
    assert held >= 0.95


def test_weights_count_as_repeats_within_a_group():
    rows = np.random.default_rng(0).integers([[0], [-1], [-1]], 2, (3, 300))
    weight = np.arange(300) % 4
    weighted = abstention_difference(*rows, gamma=0.7, sample_weight=weight)
    groups = np.arange(300).repeat(weight)
    repeated = abstention_difference(*rows[:, groups], gamma=0.7, groups=groups)
    for key in weighted:
        assert dict(weighted[key]) == pytest.approx(dict(repeated[key]), abs=1e-3)
