import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

from sklearn_humble import ThresholdAbstainer
from sklearn_humble._rules.guarantee import RiskTest


def _learn_then_test(*test):
    return RiskTest(*test).certified().min(initial=np.inf)


def draw(n, rng):
    y = rng.integers(3, size=n)
    return 2.2 * np.eye(3)[y] + rng.normal(size=(n, 3)), y


@pytest.fixture(scope="module")
def frozen():
    return FrozenEstimator(LogisticRegression().fit(*draw(3000, np.random.default_rng(0))))


@pytest.mark.filterwarnings("ignore:No threshold can be certified")
@pytest.mark.parametrize(("n_rows", "least_coverage"), [(1000, 0.5), (3000, 0.6)])
def test_simulation(frozen, n_rows, least_coverage):
    rng = np.random.default_rng(1)
    X, y = draw(1_000_000, rng)
    confidence, wrong = frozen.predict_proba(X).max(axis=1), frozen.predict(X) != y
    order = np.argsort(-confidence)
    risk = np.append(0, np.cumsum(wrong[order]) / np.arange(1, len(y) + 1))
    model = ThresholdAbstainer(frozen, max_risk=0.02, delta=0.1)
    thresholds = np.array([model.fit(*draw(n_rows, rng)).threshold_ for _ in range(300)])
    answered = np.searchsorted(-confidence[order], -thresholds, side="right")
    # A valid rule may break in 30 of 300 draws, give or take. One without a guarantee
    # breaks in half of them.
    assert np.sum(risk[answered] > 0.02) <= binom.ppf(0.999, 300, 0.1)
    assert np.mean(answered) / len(y) > least_coverage


def test_holds_when_every_threshold_is_just_too_risky():
    rng, n = np.random.default_rng(0), 3000
    draws = ((rng.uniform(size=n) > 0.0501, rng.uniform(size=n)) for _ in range(1000))
    certified = [_learn_then_test(*rows, 0.05, 0.1, -np.inf) < np.inf for rows in draws]
    assert 0 < np.mean(certified) <= 0.1


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0.999999), (1e6, -1e9)])
def test_any_range_of_confidences(frozen, scale, offset):
    X, y = draw(3000, np.random.default_rng(2))
    plain = ThresholdAbstainer(frozen, max_risk=0.02).fit(X, y)
    moved = ThresholdAbstainer(
        frozen, max_risk=0.02, confidence=lambda p: offset + scale * p.max(1)
    )
    assert_array_equal(moved.fit(X, y).predict(X), plain.predict(X))


def test_trains_on_the_first_split_only():
    X, y = draw(3000, np.random.default_rng(3))
    model = ThresholdAbstainer(GaussianNB(), max_risk=0.05, cv=KFold(3)).fit(X, y)
    assert_array_equal(model.estimator_.theta_, GaussianNB().fit(X[1000:], y[1000:]).theta_)


def test_says_what_can_be_certified(frozen):
    X, y = draw(150, np.random.default_rng(4))
    with pytest.warns(UserWarning, match="at least 230 answered rows") as caught:
        model = ThresholdAbstainer(frozen, max_risk=0.01).fit(X, y)
    assert model.predict_abstention(X).all()
    risk = float(re.search(r"certify max_risk=(0\.\d+)", str(caught[0].message))[1])
    assert not model.set_params(max_risk=risk).fit(X, y).predict_abstention(X).all()


def test_refuses_weights(table):
    with pytest.raises(ValueError, match="sample_weight cannot be used with max_risk"):
        ThresholdAbstainer(GaussianNB(), max_risk=0.1).fit(*table, np.ones(300))


def test_the_rows_that_propose_the_thresholds_are_not_tested():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.8, 1, 2000)
    correct = rng.random(2000) < confidence
    pilot = np.random.RandomState(0).permutation(2000)[:80]
    chosen = _learn_then_test(correct, confidence, 0.06, 0.1, 0.5)
    correct[pilot] = False
    assert _learn_then_test(correct, confidence, 0.06, 0.1, 0.5) == chosen < np.inf
