import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_humble import ThresholdAbstainer
from sklearn_humble._rules.average import meet_objective
from sklearn_humble._rules.scored import ScoredRows


def best_objective_threshold(correct, confidence, weight, gamma):
    rows = ScoredRows.of(np.asarray(confidence), np.asarray(correct), weight)
    return meet_objective(rows, gamma, -np.inf).threshold


class Recorder(GaussianNB):
    """Notes the arguments of every fit."""

    calls = None

    def fit(self, X, y, sample_weight=None, tag=None):
        Recorder.calls.append({"X": X, "sample_weight": sample_weight, "tag": tag})
        return super().fit(X, y, sample_weight)


@pytest.fixture
def calls():
    Recorder.calls = []
    return Recorder.calls


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("gamma", [0, 0.5, 0.8, 1])
@pytest.mark.parametrize("low", [0, 0.999999])
def test_search_equals_a_naive_loop(seed, gamma, low):
    rng = np.random.default_rng(seed)
    chance, weight = rng.uniform(size=80).round(1), rng.integers(3, size=80).astype(float)
    correct, confidence = rng.uniform(size=80) < chance, low + (1 - low) * chance

    def objective(threshold):
        return np.average(np.where(confidence >= threshold, correct, gamma), weights=weight)

    found = best_objective_threshold(correct, confidence, weight, gamma)
    assert objective(found) == pytest.approx(max(map(objective, [*confidence, np.inf])))


def test_threshold_comes_from_out_of_fold_confidences(table):
    X, y = table
    tree, cv = DecisionTreeClassifier(min_samples_leaf=8, random_state=0), KFold(4)
    proba = cross_val_predict(tree, X, y, cv=cv, method="predict_proba")
    expected = best_objective_threshold(
        proba.argmax(1) == y, proba.max(1), np.ones(300), 0.7
    )
    assert ThresholdAbstainer(tree, cv=cv, n_jobs=2).fit(X, y).threshold_ == expected


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("max_proba", lambda p: p.max(axis=1)),
        ("entropy", lambda p: 1 - entropy(p, axis=1, base=3)),
        ("margin", lambda p: np.sort(p)[:, -1] - np.sort(p)[:, -2]),
        (lambda p: p[:, 0], lambda p: p[:, 0]),
    ],
)
def test_confidences(table, name, formula):
    X, y = table
    model = ThresholdAbstainer(GaussianNB(), threshold=0.6, confidence=name).fit(X, y)
    assert_array_equal(model.predict_abstention(X), formula(model.predict_proba(X)) < 0.6)


@pytest.mark.parametrize("routing", [False, True])
def test_one_fit_per_fold_with_groups_and_parameters(table, calls, routing):
    X, y = table[0].copy(), table[1]
    X[:, 0] = groups = np.arange(300) // 50
    with sklearn.config_context(enable_metadata_routing=routing):
        inner = Recorder()
        if routing:
            inner.set_fit_request(sample_weight=True, tag=True)
        model = ThresholdAbstainer(inner, cv=GroupKFold(3))
        model.fit(X, y, sample_weight=groups + 1, groups=groups, tag="x")
    assert [len(set(call["X"][:, 0])) for call in calls] == [6, 4, 4, 4]
    for call in calls:
        assert call["tag"] == "x"
        assert_array_equal(call["sample_weight"], call["X"][:, 0] + 1)


def test_weights_reach_the_end_of_a_pipeline(table, calls):
    pipeline = make_pipeline(StandardScaler(), Recorder())
    ThresholdAbstainer(pipeline, threshold=0.5).fit(*table, sample_weight=table[1] + 1)
    assert_array_equal(calls[0]["sample_weight"], table[1] + 1)


def test_a_frozen_estimator_is_not_refitted(table, calls):
    ThresholdAbstainer(FrozenEstimator(Recorder().fit(*table))).fit(*table)
    assert len(calls) == 1


def test_text_and_named_columns_pass_through():
    texts, y = ["good fine", "bad poor", "fine nice", "poor sad"] * 10, [1, 0] * 20
    frame = pd.DataFrame({"text": texts}, index=np.arange(40)[::-1] * 3)
    by_name = make_column_transformer((CountVectorizer(), "text"))
    for X, encoder in [(texts, CountVectorizer()), (frame, by_name)]:
        model = ThresholdAbstainer(make_pipeline(encoder, LogisticRegression())).fit(X, y)
        assert model.predict(X).tolist() == y


@pytest.mark.parametrize("target", [0.5, 0.8, 1])
@pytest.mark.parametrize(
    "inner", [GaussianNB(), KNeighborsClassifier(30, weights="distance")]
)
def test_budget_is_met_on_new_rows(inner, target):
    X, y = make_classification(8000, n_informative=5, n_classes=3, random_state=0)
    model = ThresholdAbstainer(inner, coverage=target, cv=10, random_state=0)
    abstained = model.fit(X[:4000], y[:4000]).predict_abstention(X[4000:])
    assert_allclose(1 - abstained.mean(), target, atol=0.03)


def test_ties_that_defeat_the_budget_are_reported(table):
    model = ThresholdAbstainer(DecisionTreeClassifier(random_state=0), coverage=0.8)
    with pytest.warns(
        UserWarning, match=r"coverage=0\.8 cannot be reached.*reaches 1\.000"
    ):
        model.fit(*table)


def test_ties_in_the_refitted_model_alone_are_reported():
    X, y = make_classification(3000, flip_y=0.3, random_state=0)
    stump = DecisionTreeClassifier(max_depth=1, random_state=0)
    with pytest.warns(UserWarning, match=r"cannot be reached.*reaches 1\.000"):
        ThresholdAbstainer(stump, coverage=0.8, random_state=0).fit(X, y)


def test_budget_survives_a_new_scale_of_confidence_in_every_fit(small, digits):
    X, X_test, y, *_ = digits
    network = small(hidden_layer_sizes=64, n_networks=2, max_iter=30)
    model = ThresholdAbstainer(network, coverage=0.8, random_state=0).fit(X, y)
    assert model.predict_abstention(X_test).mean() == pytest.approx(0.2, abs=0.04)


def test_a_useless_model_abstains_on_everything(table):
    X, y = table
    assert ThresholdAbstainer(DummyClassifier()).fit(X, y).predict_abstention(X).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"threshold": 0.5, "coverage": 0.8}, "at most one"),
        ({"coverage": 0.8, "max_risk": 0.1}, "at most one"),
        ({"threshold": np.nan}, "threshold.*got nan"),
        ({"coverage": 80}, "coverage.*got 80"),
        ({"max_risk": 0}, "max_risk.*got 0"),
        ({"delta": 1}, "delta.*got 1"),
        ({"confidence": "gap"}, "confidence.*got 'gap'"),
        ({"confidence": lambda p: p}, "one number per row"),
        ({"cv": 1}, "cv.*got 1"),
        ({"cv": [(np.arange(300), np.arange(300))]}, "hold out rows"),
    ],
)
def test_bad_options(table, params, message):
    with pytest.raises(ValueError, match=message):
        ThresholdAbstainer(GaussianNB(), **params).fit(*table)


def test_needs_predict_proba(table):
    with pytest.raises(TypeError, match="predict_proba, got LinearSVC"):
        ThresholdAbstainer(LinearSVC()).fit(*table)


def test_a_strict_budget_reaches_what_its_warning_says(table):
    X, y = table
    model = ThresholdAbstainer(
        KNeighborsClassifier(weights="distance"), coverage=0.1, random_state=0
    )
    with pytest.warns(UserWarning, match=r"reaches 0\.\d+") as caught:
        model.fit(X[:200], y[:200])
    said = float(re.search(r"reaches (0\.\d+)", str(caught[0].message))[1])
    assert model.predict_abstention(X[200:]).mean() == pytest.approx(1 - said, abs=0.1)


def test_the_threshold_keeps_its_scale_until_the_next_fit(table):
    X, y = table
    model = ThresholdAbstainer(GaussianNB(), threshold=0.5, confidence="entropy").fit(X, y)
    expected = model.predict(X)
    assert_array_equal(model.set_params(confidence="max_proba").predict(X), expected)


def test_labels_unknown_to_a_frozen_estimator_are_named(table):
    X, y = table
    with pytest.warns(UserWarning, match=r"not trained on the labels \[3\]"):
        ThresholdAbstainer(FrozenEstimator(GaussianNB().fit(X, y))).fit(X, y + 1)


def test_precomputed_distances(table):
    X, y = table
    plain = ThresholdAbstainer(KNeighborsClassifier(), random_state=0).fit(X, y)
    model = ThresholdAbstainer(KNeighborsClassifier(metric="precomputed"), random_state=0)
    assert model.fit(pairwise_distances(X), y).threshold_ == plain.threshold_
