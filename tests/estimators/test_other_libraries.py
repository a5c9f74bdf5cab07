"""The wrappers around classifiers that bend scikit-learn's conventions."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_humble import (
    CostAbstainer,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    abstention_objective,
    decide,
)

NAMES = [f"column {i}" for i in range(6)]
lightgbm = partial(LGBMClassifier, n_estimators=20, n_jobs=1, verbose=-1)
catboost = partial(
    CatBoostClassifier, 20, depth=3, thread_count=1, verbose=0, allow_writing_files=False
)
WRAPPERS = [partial(ThresholdAbstainer, cv=2), CostAbstainer, NoveltyAbstainer]


@pytest.fixture
def frame(table):
    return pd.DataFrame(table[0], columns=NAMES), np.array(["a", "b", "c"])[table[1]]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("booster", [lightgbm, catboost])
@pytest.mark.parametrize(
    "relabel", [lambda y: y, lambda y: y == "a", lambda y: 1 * (y < "c")]
)
def test_boosters(frame, wrap, booster, relabel):
    X, y = frame[0], relabel(frame[1])
    model = wrap(booster()).fit(X, y)
    assert model.feature_names_in_.tolist() == NAMES
    assert_array_equal(decide(model, X)["answer"], model.predict(X))
    assert abstention_objective(model, X, y) > 0.75
    plain = booster().fit(X, y)
    assert abstention_objective(plain, X, y) == np.mean(plain.predict(X).ravel() == y)


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "inner", [lightgbm(), make_pipeline(CalibratedClassifierCV(lightgbm(), cv=2))]
)
def test_moved_or_renamed_columns_are_refused(frame, wrap, inner):
    X, y = frame
    model = wrap(inner).fit(X, y)
    for other in [X[NAMES[::-1]], X.add_prefix("new "), pl.from_pandas(X)[NAMES[::-1]]]:
        for method in (model.predict, model.predict_proba, partial(decide, model)):
            with pytest.raises(ValueError, match="feature names"):
                method(other)


def test_a_frozen_booster_keeps_the_order_it_was_trained_on(frame):
    X, y = frame
    model = ThresholdAbstainer(FrozenEstimator(lightgbm().fit(X, y)), threshold=0.5)
    with pytest.raises(ValueError, match="expected 'column 0' as column 0"):
        model.fit(X[NAMES[::-1]], y).predict(X[NAMES[::-1]])


@pytest.mark.parametrize("wrap", WRAPPERS[:2])
def test_an_estimator_that_goes_by_name_takes_any_order(frame, wrap):
    X, y = frame
    by_name = make_column_transformer(("passthrough", NAMES[:5]))
    model = wrap(make_pipeline(by_name, LogisticRegression())).fit(X, y)
    for other in [X[NAMES[::-1]], X[NAMES[:5]], X.assign(label=y)]:
        assert_array_equal(model.predict(other), model.predict(X))


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("spoil", [np.log, np.sqrt, lambda p: 100 * p, lambda p: p[:, 0]])
def test_scores_that_are_not_probabilities_are_refused(table, wrap, spoil):
    class Spoilt(LogisticRegression):
        def predict_proba(self, X):
            return spoil(super().predict_proba(X))

    with pytest.raises(ValueError, match="predict_proba must give"):
        decide(wrap(Spoilt()).fit(*table), table[0])


@pytest.mark.parametrize("booster", [lightgbm, catboost])
def test_a_whole_policy_with_weights_and_reviewers(frame, booster):
    X, y = frame
    model = ThresholdAbstainer(
        booster(), coverage=0.5, by=lambda X: X["column 0"] > 0, never_answer=["c"], cv=2
    )
    model.set_params(random_state=0).fit(X, y, sample_weight=1 + (y == "a"))
    assert set(model.predict(X)) == {"a", "b", "abstain"}
    team = ReviewerAbstainer(booster(), reviewer_model=booster(), coverage=0.8, cv=2)
    team.set_params(random_state=0).fit(X, y, np.where(X["column 0"] > 0, y, "a"))
    assert set(decide(team, X)["reason"]) == {"", "reviewer"}


def test_a_reviewer_model_that_goes_by_position_is_protected(frame):
    X, y = frame
    team = ReviewerAbstainer(catboost(), reviewer_model=lightgbm())
    team.fit(X, y, np.where(X["column 0"] > 0, y, "a"))
    with pytest.raises(ValueError, match="feature names"):
        team.predict(X[NAMES[::-1]])
