import io
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_humble import NoveltyAbstainer, ReviewerAbstainer, decide


def draw(n, seed):
    """Return X, y and the answers, then the true P(y = 1) and reviewers' accuracy."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    p, accuracy = expit(2 * X[:, 0]), np.where(X[:, 1] > 0, 0.97, 0.55)
    y = (rng.uniform(size=n) < p).astype(int)
    return X, y, np.where(rng.uniform(size=n) < accuracy, y, 1 - y), p, accuracy


def linear(**params):
    defaults = {"reviewer_model": LogisticRegression(), "random_state": 0}
    return ReviewerAbstainer(LogisticRegression(), **defaults | params)


@pytest.fixture(scope="module")
def fitted():
    return linear(reviewer_model=None).fit(*draw(3000, 0)[:3])


def test_the_team_is_nearly_the_best_possible(fitted):
    X, y, _, p, accuracy = draw(20_000, 1)
    predicted = fitted.predict(X)
    team = np.choose(predicted + 1, [accuracy, 1 - p, p]).mean()
    assert team > np.max([accuracy, 1 - p, p], axis=0).mean() - 0.012
    assert_allclose(fitted.score(X, y), team, atol=0.03)


def test_saving(fitted):
    X, file = draw(100, 1)[0], io.BytesIO()
    joblib.dump(fitted, file)
    trusted = ["_reviewer.ReviewerAbstainer", "_mlp.HumbleMLPClassifier"]
    trusted = [f"sklearn_humble.{name}" for name in trusted]
    for loaded in (
        pickle.loads(pickle.dumps(fitted)),
        joblib.load(io.BytesIO(file.getvalue())),
        skops.io.loads(skops.io.dumps(fitted), trusted=trusted),
    ):
        assert_array_equal(loaded.predict(X), fitted.predict(X))


@pytest.mark.parametrize("cost", [0, 0.1])
def test_the_rule_and_its_reason(cost):
    X, y, answers, *_ = draw(500, 0)
    model = linear(review_cost=cost).fit(X, y, answers)
    better = model.predict_reviewer_accuracy(X) - cost > model.predict_proba(X).max(axis=1)
    assert 0.1 < better.mean() < 0.9
    assert_array_equal(decide(model, X)["reason"], np.where(better, "reviewer", ""))


@pytest.mark.parametrize(
    "reviewer_model", [LogisticRegression(), RandomForestClassifier(20, random_state=0)]
)
def test_a_budget_is_met_on_new_rows(reviewer_model):
    model = linear(reviewer_model=reviewer_model, coverage=0.8).fit(*draw(2000, 0)[:3])
    assert_allclose(model.predict_abstention(draw(9000, 1)[0]).mean(), 0.2, atol=0.03)


def test_a_budget_with_room_to_spare_changes_nothing():
    X, y, answers, *_ = draw(500, 0)
    expected = linear().fit(X, y, answers).predict(X)
    assert_array_equal(linear(coverage=0.1).fit(X, y, answers).predict(X), expected)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (1.0, 2.0), ("no", "yes")])
@pytest.mark.parametrize(
    "container",
    [list, pd.Series, pd.array, pd.Categorical, pl.Series, np.array],
)
def test_labels_of_any_type_with_only_some_rows_reviewed(labels, container):
    X, y, answers, *_ = draw(300, 0)
    given = [labels[a] if i % 3 == 0 else None for i, a in enumerate(answers)]
    model = linear().fit(X, container([labels[k] for k in y]), container(given))
    expected = LogisticRegression().fit(X[::3], (answers == y)[::3]).predict_proba(X)[:, 1]
    assert_allclose(model.predict_reviewer_accuracy(X), expected)
    assert set(model.predict(X).tolist()) == {*labels, model.abstain_label_}


def test_reviewers_who_never_erred():
    X, y, *_ = draw(99, 0)
    with pytest.warns(UserWarning, match="All 99 of reviewer_answers equal y"):
        model = linear(coverage=0.5).fit(X, y, y)
    assert_allclose(model.predict_reviewer_accuracy(X), 0.995)
    assert_allclose(model.predict_abstention(X).mean(), 0.5, atol=0.05)


def test_without_reviews_it_warns_and_answers(table):
    with pytest.warns(UserWarning, match="no reviewer_answers"):
        assert not linear().fit(*table).predict_abstention(table[0]).any()


def test_a_marker_for_no_review_is_reported():
    X, y, answers, *_ = draw(99, 0)
    with pytest.warns(UserWarning, match=r"has \[-1\].*None or NaN"):
        linear().fit(X, y, np.where(X[:, 2] > 0, answers, -1))


@pytest.mark.parametrize(
    ("params", "answers", "message"),
    [
        ({}, [None] * 20, "missing for every row"),
        ({}, ["yes"] * 20, "Strings cannot be compared"),
        ({}, [0, 1], "inconsistent numbers"),
        ({"review_cost": 5}, [0] * 20, "review_cost.*got 5"),
        ({"coverage": 80}, [0] * 20, "coverage.*got 80"),
        ({"reviewer_model": LinearSVC()}, [0] * 20, "predict_proba, got LinearSVC"),
    ],
)
def test_refusals(params, answers, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linear(**params).fit(*draw(20, 0)[:2], answers)


def test_weights_reach_the_reviewer_model():
    X, y, answers, *_ = draw(200, 0)
    weight = 1 + 4 * (X[:, 1] > 0)
    model = linear(reviewer_model=DummyClassifier()).fit(
        X, y, answers, sample_weight=weight
    )
    expected = np.average(answers == y, weights=weight)
    assert_allclose(model.predict_reviewer_accuracy(X), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_the_answers_on(routing):
    X, y, answers, *_ = draw(400, 0)
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(linear(), {"estimator__C": [1e-5, 1]}, cv=2)
        search.fit(X, y, reviewer_answers=answers)
    assert search.best_params_ == {"estimator__C": 1}
    assert "reviewer" in decide(search, X)["reason"]


def test_documents():
    X, y, answers, *_ = draw(400, 0)
    texts = [f"{'up' if a > 0 else 'down'} {'easy' if b > 0 else 'hard'}" for a, b, *_ in X]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    model = ReviewerAbstainer(pipeline, random_state=0).fit(texts, y, answers)
    assert model.predict(["up easy", "up hard"]).tolist() == [-1, 1]


def test_unfamiliar_rows_stay_abstentions():
    X, y, answers, *_ = draw(300, 0)
    novelty = FrozenEstimator(NoveltyAbstainer(LogisticRegression()).fit(X, y))
    model = linear(coverage=0.8).set_params(estimator=novelty).fit(X, y, answers)
    assert set(decide(model, X + 100)["reason"]) == {"unfamiliar"}
