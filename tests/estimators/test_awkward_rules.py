"""Parameters and metadata that a wrapper once took wrongly in silence."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline

from sklearn_humble import (
    HumbleEnsembleClassifier,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._rules import thresholds
from sklearn_humble._rules.budget import meet_budget
from sklearn_humble._wrapping.held_out import _training_opinion
from sklearn_humble.monitor import DriftMonitor

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 4))
y = np.where(2 * X[:, 0] + rng.logistic(size=2000) > 0, "good", "bad")


@pytest.mark.parametrize("detector", [None, KernelDensity(bandwidth=0.3)])
def test_the_guard_is_set_for_new_groups(detector):
    patient, rng = np.arange(1500) // 5, np.random.default_rng(0)
    visits = rng.normal(size=(300, 4))[patient] + rng.normal(0, 0.02, (1500, 4))
    model = NoveltyAbstainer(
        DummyClassifier(), detector=detector, false_alarm_rate=0.1, random_state=0
    )
    model.fit(visits, y[:1500], groups=patient)
    assert model.predict_abstention(X).mean() == pytest.approx(0.1, abs=0.07)


def test_a_row_without_a_group_is_a_group_of_its_own(make_any, table):
    given = [None if k % 7 == 0 else k // 3 for k in range(300)]
    own = [1000 + k if group is None else group for k, group in enumerate(given)]
    a, b = (
        make_any().fit(*table, groups=groups).predict(table[0]) for groups in (given, own)
    )
    assert_array_equal(a, b)


def test_inverse_weights_of_reviews_leave_the_budget_alone():
    rng, chance = np.random.default_rng(0), np.where(abs(X[:, 0]) < 0.5, 0.9, 0.1)
    reviews = np.where(rng.random(2000) < 0.95, y, y[::-1]).astype(object)
    reviews[rng.random(2000) > chance] = None
    model = ReviewerAbstainer(
        LogisticRegression(), reviewer_model=DummyClassifier(), coverage=0.8
    )
    model.fit(X, y, reviews, review_weight=1 / chance)
    assert model.predict_abstention(X).mean() == pytest.approx(0.2, abs=0.02)
    known = ~pd.isna(reviews)
    expected = np.average((reviews == y)[known], weights=1 / chance[known])
    assert_allclose(model.predict_reviewer_accuracy(X[:1]), expected)


def test_the_reviewer_model_reads_the_table_as_the_network_does(small):
    table = pd.DataFrame({"x": X[:300, 0], "shop": np.arange(300) % 3})
    model = ReviewerAbstainer(small(categorical_features=["shop"]), random_state=0)
    model.fit(table, y[:300], np.where(table["shop"] == 0, "bad", y[:300]))
    assert model.predict(table[:1].assign(shop="new", x=9)).tolist() == ["good"]


def test_a_percentage_and_an_iterator_are_named():
    with pytest.warns(UserWarning, match="threshold=80 abstains on every row"):
        ThresholdAbstainer(GaussianNB(), threshold={"good": 80, "bad": 0.8}).fit(X, y)
    with pytest.raises(ValueError, match="never_answer must be a list"):
        ThresholdAbstainer(GaussianNB(), never_answer=iter(["bad"])).fit(X, y)


def test_an_assigned_threshold_acts():
    wanted = {"good": 0.95, "bad": 0.6}
    expected = ThresholdAbstainer(GaussianNB(), threshold=wanted).fit(X, y).predict(X)
    model = ThresholdAbstainer(GaussianNB(), threshold=0.7).fit(X, y)
    model.threshold_ = wanted
    assert_array_equal(model.predict(X), expected)


def test_a_forward_splitter_calibrates_on_its_last_split():
    model = ThresholdAbstainer(GaussianNB(), max_risk=0.2, cv=TimeSeriesSplit(4)).fit(X, y)
    assert model.estimator_.class_count_.sum() == 1600


def test_a_class_that_is_never_referred_is_shown():
    model = ThresholdAbstainer(GaussianNB(), max_risk={"good": 0.1, "bad": 0.4}, delta=None)
    assert model.fit(X, y).operating_point_.never_referred == ["bad"]


def test_a_preference_for_processes(small, table):
    with joblib.parallel_config(prefer="processes"):
        assert small(n_jobs=2).fit(*table).score(*table) > 0.7


def test_a_monitor_counts_every_row_from_several_threads():
    monitor = DriftMonitor(coverage=0.5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(monitor.update, [[0, -1] * 500] * 100))
    assert monitor.history_["n_rows"][-1] == 100_000


def test_the_ensembles_errors_name_their_cause():
    with pytest.raises(ValueError, match=r"sample_weight gives some rows over 1e\+20"):
        HumbleEnsembleClassifier(gamma=0).fit(X[:50], y[:50], [1e50] + [1] * 49)
    with pytest.raises(ValueError, match="Reduce the number of features, 2,000,000"):
        HumbleEnsembleClassifier().fit(sparse.eye(4, 2 * 10**6, format="csr"), [0, 1] * 2)


def test_many_small_groups_with_budgets_of_their_own_share_the_work(monkeypatch):
    calls, p = [], np.random.default_rng(0).random(2000)
    monkeypatch.setattr(
        thresholds, "meet_budget", lambda *a: calls.append(1) or meet_budget(*a)
    )
    budgets = dict(enumerate(np.linspace(0.5, 0.9, 1000)))
    with pytest.warns(UserWarning, match="needs 10 rows"):
        ThresholdAbstainer("precomputed", coverage=budgets, by=2).fit(
            np.c_[p, 1 - p, np.arange(2000) // 2]
        )
    assert 0 < len(calls) <= 100


def test_a_budget_goes_by_what_a_network_thought_of_its_rows_while_held_out(small):
    model = small(max_iter=5, gamma=0).fit(X[:300], y[:300])
    proba = _training_opinion(make_pipeline(model), X[:300], model.classes_).proba
    loss = -np.log(proba[np.arange(300), (y[:300] == "good") * 1]).mean()
    assert loss == pytest.approx(min(model.history_["held_out_loss"]), abs=0.01)
    assert abs(proba - model.predict_proba(X[:300])).max() > 0.01
