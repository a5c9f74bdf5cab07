import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import IsolationForest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity, LocalOutlierFactor

from sklearn_humble import (
    CostAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
)


def draw(n, seed):
    X = np.random.default_rng(seed).normal(size=(n, 5))
    return X * [1, 1e-6, 1e6, 1, 1], X[:, 0] > 0


@pytest.mark.parametrize("rate", [0.01, 0.05])
@pytest.mark.parametrize(
    "detector", [None, IsolationForest(random_state=0), KernelDensity(bandwidth=1e5)]
)
def test_false_alarms_match_the_rate(rate, detector):
    model = NoveltyAbstainer(
        DummyClassifier(), detector=detector, false_alarm_rate=rate, random_state=0
    ).fit(*draw(6000, 0))
    flagged = model.predict_abstention(draw(6000, 1)[0]).mean()
    assert 0.5 * rate < flagged < 1.6 * rate


def test_far_rows_are_flagged_flat_and_ranked_last():
    (X, y), far = draw(2000, 0), 10 * draw(1000, 1)[0]
    novelty = NoveltyAbstainer(GaussianNB(var_smoothing=0), random_state=0)
    flagged = novelty.fit(X, y).predict_abstention(far)
    assert flagged.mean() >= 0.99
    assert_allclose(novelty.predict_proba(far[flagged]), 0.5)
    for rule in [{}, {"coverage": 0.9}, {"max_risk": 0.2}]:
        model = ThresholdAbstainer(novelty, random_state=0, **rule).fit(X, y)
        assert model.predict_abstention(far).mean() >= 0.99


def test_an_unseen_digit():
    X, y = load_digits(return_X_y=True)
    network = HumbleMLPClassifier(gamma=0.9, max_iter=30, random_state=0)
    model = NoveltyAbstainer(network, false_alarm_rate=0.05, random_state=0)
    assert model.fit(X[y != 4], y[y != 4]).predict_abstention(X[y == 4]).mean() > 0.85


def test_keeps_the_inner_abstentions(table):
    X, y = table
    inner = CostAbstainer(GaussianNB(), abstain_label=50)
    model = NoveltyAbstainer(inner, false_alarm_rate=0).fit(X, y)
    assert model.predict_abstention(X).any()
    assert_array_equal(model.predict(X) == -1, inner.fit(X, y).predict(X) == 50)


def test_sparse_equals_dense_with_holes():
    X, y = draw(600, 0)
    X[X < 0], X[::7, 3] = 0, np.nan
    model, new = NoveltyAbstainer(DummyClassifier(), false_alarm_rate=0.1), 1.5 * X
    expected = model.fit(X, y).predict(new)
    assert 0.1 < (expected == -1).mean() < 0.9
    for fit_as, predict_as in [(sparse.csr_array, np.array), (np.array, sparse.csc_matrix)]:
        assert_array_equal(model.fit(fit_as(X), y).predict(predict_as(new)), expected)


def test_the_model_stops_growing_with_the_rows():
    model = NoveltyAbstainer(DummyClassifier())
    sizes = [len(pickle.dumps(model.fit(*draw(n, 0)))) for n in (10_000, 100_000)]
    assert sizes[1] < 1.01 * sizes[0]


def test_a_detector_needs_score_samples(table):
    with pytest.raises(TypeError, match="novelty=True"):
        NoveltyAbstainer(GaussianNB(), detector=LocalOutlierFactor()).fit(*table)


def test_warns_of_too_few_rows_for_the_rate():
    with pytest.warns(UserWarning, match="20 rows are too few"):
        NoveltyAbstainer(GaussianNB()).fit(*draw(20, 0))


def test_copies_of_rows_do_not_raise_false_alarms():
    (X, y), new = draw(1000, 0), draw(3000, 1)[0]
    model = NoveltyAbstainer(DummyClassifier()).fit(X.repeat(5, axis=0), y.repeat(5))
    assert model.predict_abstention(new).mean() == pytest.approx(0.01, abs=0.01)
