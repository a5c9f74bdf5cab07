"""What reaches the wrapped estimator, and what its folds do to the rules."""

import tracemalloc
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import (
    CostAbstainer,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    abstention_objective,
)

WRAPPERS = [partial(ThresholdAbstainer, cv=2, random_state=0), CostAbstainer]
WRAPPERS += [NoveltyAbstainer]


class TakesGroups(GaussianNB):
    __metadata_request__fit: ClassVar = {"groups": True}
    calls: ClassVar = []

    def fit(self, X, y, sample_weight=None, *, groups=None):
        assert_array_equal(groups, X[:, 0])
        self.calls.append(set(groups))
        return super().fit(X, y, sample_weight)


@pytest.mark.filterwarnings("ignore:fit got no reviewer_answers")
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [*WRAPPERS, partial(ReviewerAbstainer, coverage=0.8)])
@pytest.mark.parametrize(
    "contain", [clone, make_pipeline, lambda model: make_pipeline(CostAbstainer(model))]
)
def test_groups_reach_the_estimator(table, wrap, contain, routing):
    X, y = table[0].copy(), table[1]
    X[:, 0] = groups = np.arange(300) // 30
    TakesGroups.calls.clear()
    with sklearn.config_context(enable_metadata_routing=routing):
        wrap(contain(TakesGroups())).fit(X, y, groups=pd.Series(groups, index=-groups))
    whole, *folds = TakesGroups.calls
    assert len(whole) == 10
    assert all(len(fold) < 10 for fold in folds)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_groups_go_only_where_they_are_used(table, wrap):
    ours = SimpleNamespace(split=GroupKFold(2).split, get_n_splits=lambda *_, **__: 2)
    splitters = GroupKFold(2), ours, 2, KFold(2)
    searches = [GridSearchCV(GaussianNB(), {}, cv=cv) for cv in splitters]
    for inner in (GaussianNB(), *searches):
        assert wrap(inner).fit(*table, groups=np.arange(300) // 30).score(*table) > -0.3


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "inner",
    [
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        GridSearchCV(KNeighborsClassifier(), {}, cv=2),
        OneVsRestClassifier(GaussianNB()),
        VotingClassifier([("k", KNeighborsClassifier())], voting="soft"),
    ],
)
def test_an_estimator_without_weights_warns(table, wrap, inner):
    with pytest.warns(UserWarning, match="does not accept sample_weight") as caught:
        wrap(inner).fit(*table, sample_weight=table[1] + 1)
    assert [warning.filename for warning in caught] == [__file__]


def test_weights_reach_a_pipeline_in_a_search_and_voters(table):
    X, y = table
    expected = DummyClassifier().fit(X, y, y + 1).predict_proba(X)
    search = GridSearchCV(make_pipeline(StandardScaler(), DummyClassifier()), {}, cv=2)
    with pytest.warns(UserWarning, match="not the scores of the search"):
        assert_allclose(CostAbstainer(search).fit(X, y, y + 1).predict_proba(X), expected)
    voters = VotingClassifier([("d", DummyClassifier())], voting="soft")
    assert_allclose(CostAbstainer(voters).fit(X, y, y + 1).predict_proba(X), expected)


def test_folds_that_lack_classes_are_reported(iris):
    with pytest.warns(UserWarning, match=r"3 of 3 folds lack classes: \[0, 1, 2\]"):
        ThresholdAbstainer(GaussianNB(), cv=KFold(3)).fit(*iris)


@pytest.mark.parametrize("wrap", WRAPPERS[:2])
@pytest.mark.parametrize(
    "inner",
    [
        FixedThresholdClassifier(GaussianNB(), threshold=0.05),
        make_pipeline(NoveltyAbstainer(TunedThresholdClassifierCV(GaussianNB(), cv=2))),
    ],
)
def test_an_inner_decision_threshold_is_reported(table, wrap, inner):
    with pytest.warns(UserWarning, match="decision threshold of .* is not used"):
        wrap(inner).fit(table[0], table[1] == 0)


@pytest.mark.filterwarnings("ignore:coverage=0.5 cannot be reached")
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(50)])
def test_a_budget_from_tiny_folds(cv):
    X, y = make_classification(2100, 8, n_informative=5, random_state=0)
    forest = RandomForestClassifier(12, min_samples_leaf=2, random_state=0)
    model = ThresholdAbstainer(forest, coverage=0.5, cv=cv).fit(X[:100], y[:100])
    assert_allclose(model.predict_abstention(X[100:]).mean(), 0.5, atol=0.1)


def test_a_guarantee_on_precomputed_distances(table):
    X, y = table
    options = {"max_risk": 0.3, "cv": 2, "random_state": 0}
    plain = ThresholdAbstainer(KNeighborsClassifier(), **options).fit(X, y)
    model = ThresholdAbstainer(KNeighborsClassifier(metric="precomputed"), **options)
    model.fit(pairwise_distances(X), y)
    assert_array_equal(
        model.predict(pairwise_distances(X + 0.1, X)), plain.predict(X + 0.1)
    )
    assert model.n_features_in_ == 300


@pytest.mark.parametrize(
    "costs",
    [
        {},
        {"abstain_cost": dict.fromkeys(range(3), 0.3)},
        {"cost_matrix": pd.DataFrame(1 - np.eye(3))},
    ],
)
def test_costs_in_a_search_whose_folds_lack_a_class(iris, costs):
    model = CostAbstainer(LogisticRegression(max_iter=500), **costs)
    search = GridSearchCV(model, {"estimator__C": [10, 1e-6]}, cv=KFold(3)).fit(*iris)
    assert search.best_params_ == {"estimator__C": 1e-6}  # Unsure, so it abstains.
    assert search.best_score_ == pytest.approx(-0.3)
    assert search.cv_results_["mean_test_score"][0] < -0.9


def test_folds_keep_no_probabilities():
    X, y = np.zeros((2000, 1)), np.arange(2000) % 400
    model = ThresholdAbstainer(DummyClassifier(), coverage=1)
    tracemalloc.start()
    model.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * 2000 * 400 * 8  # All five folds' would be 5 such matrices.


def test_many_unknown_labels_get_a_short_warning_on_this_line(table):
    X, y = table
    with pytest.warns(UserWarning, match="and 287 more") as caught:
        ThresholdAbstainer(FrozenEstimator(GaussianNB().fit(X, y))).fit(X, np.arange(300))
    assert len(str(caught[0].message)) < 200
    assert caught[0].filename == __file__


@pytest.mark.parametrize("scorer", [abstention_objective, abstention_objective(gamma=0.7)])
def test_the_scorer_can_decline_weights(table, scorer):
    X, y = table
    with pytest.raises(RuntimeError, match="routing is enabled"):
        scorer.set_score_request(sample_weight=False)
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        declines = scorer.set_score_request(sample_weight=False)
        scoring = {"plain": declines, "weighted": abstention_objective}
        train, test = np.split(np.arange(300), [200])
        scores = cross_validate(
            model,
            X,
            y,
            scoring=scoring,
            cv=[(train, test)],
            params={"sample_weight": y + 1},
        )
    model.fit(X[train], y[train], y[train] + 1)
    assert_allclose(scores["test_plain"], model.score(X[test], y[test]))
    assert_allclose(scores["test_weighted"], model.score(X[test], y[test], y[test] + 1))
