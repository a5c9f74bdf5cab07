import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from sklearn_humble.metrics import augrc, aurc, risk_coverage_curve


@pytest.fixture(params=[1, 9], ids=["ties", "no ties"])
def rows(request):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(size=200).round(request.param)
    return rng.uniform(size=200) < confidence, confidence


def test_equals_a_naive_loop(rows):
    correct, confidence = rows
    cuts = np.unique(confidence)[::-1]
    naive = [
        ((confidence >= t).mean(), 1 - correct[confidence >= t].mean(), t) for t in cuts
    ]
    assert_allclose(risk_coverage_curve(*rows), np.transpose(naive))
    risks = [1 - correct[confidence >= t].mean() for t in confidence]
    assert aurc(*rows) == pytest.approx(np.mean(risks))


def test_augrc_follows_from_auroc(rows):
    e = 1 - rows[0].mean()
    assert augrc(*rows) == pytest.approx(
        (1 - roc_auc_score(*rows)) * e * (1 - e) + e**2 / 2
    )


@pytest.mark.parametrize("function", [risk_coverage_curve, aurc, augrc])
def test_order_is_nothing_and_weights_are_repeats(rows, function):
    correct, confidence = rows
    for order in (np.argsort(correct), np.argsort(~correct)):
        assert_allclose(function(correct[order], confidence[order]), function(*rows))
    weight = np.arange(200) % 3
    repeated = function(correct.repeat(weight), confidence.repeat(weight))
    assert_allclose(function(*rows, sample_weight=weight), repeated)


@pytest.mark.parametrize(
    ("correct", "confidence", "message"),
    [
        ([0, 2], [1, 1], "not the labels"),
        ([0, 1], [1, np.nan], "finite"),
        ([], [], "empty"),
    ],
)
def test_bad_input(correct, confidence, message):
    with pytest.raises(ValueError, match=message):
        aurc(correct, confidence)
