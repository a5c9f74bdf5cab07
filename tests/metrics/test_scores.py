import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning

from sklearn_humble.metrics import (
    abstention_score,
    coverage_score,
    gamma_from_costs,
    selective_risk,
)


@pytest.mark.parametrize(
    ("true", "pred", "marker"),
    [
        ([0, 1, 1, 0], [0, 0, -1, 0], "auto"),
        ([False, True, True, False], [0, 0, -1, 0], "auto"),
        (list("abba"), ["a", "a", "abstain", "a"], "auto"),
        ([-1, 1, 1, -1], [-1, -1, 0, -1], 0),
    ],
)
def test_by_hand(true, pred, marker):
    options = {"abstain_label": marker, "sample_weight": [1, 2, 3, 4]}
    assert abstention_score(true, pred, gamma=0.5, **options) == pytest.approx(0.65)
    assert coverage_score(true, pred, **options) == pytest.approx(0.7)
    assert selective_risk(true, pred, **options) == pytest.approx(2 / 7)


def test_risk_of_no_answers():
    with pytest.warns(UndefinedMetricWarning, match="No row is answered"):
        assert np.isnan(selective_risk([0, 1], [-1, -1]))


@pytest.mark.parametrize(
    ("true", "pred", "message"),
    [
        ([-1, 1], [1, 1], "occurs in y_true"),
        (["0", "1"], [0, 1], "Strings cannot be compared"),
        ([0, 1], [0], "inconsistent"),
        ([0, 1], [0.2, 0.9], "continuous"),
        ([0, 1], [0, None], "missing"),
        ([], [], "empty"),
        ([0, 1], [0, -2], "abstain_label=model"),
        ({0, 1}, [0, 1], "y_true should be a 1d array"),
    ],
)
def test_ambiguous_input(true, pred, message):
    with pytest.raises(ValueError, match=message):
        coverage_score(true, pred)


def test_gamma_from_costs_turns_the_objective_into_the_cost():
    gamma = gamma_from_costs(wrong=10, abstain=1, correct=-2)
    objective = abstention_score([0, 0, 0, 0], [0, 0, 1, -1], gamma=gamma)
    assert 10 - 12 * objective == pytest.approx(np.mean([-2, -2, 10, 1]))
    with pytest.raises(ValueError, match="abstain=11"):
        gamma_from_costs(wrong=10, abstain=11)
