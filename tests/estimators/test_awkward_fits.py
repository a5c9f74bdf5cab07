"""Members, groups and weights of the less usual kinds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_humble import (
    CostAbstainer,
    HumbleEnsembleClassifier,
    ReviewerAbstainer,
    ThresholdAbstainer,
)

X = np.random.default_rng(0).normal(size=(60, 2))
y = (X[:, 0] > X[:, 1] / 2).astype(int)
GROUPS = np.arange(60) // 3


def with_member(member):
    return HumbleEnsembleClassifier(extra_estimators=[("mine", member)], random_state=0)


@pytest.mark.filterwarnings("ignore:This table is hard")
def test_an_ensemble_on_nothing_but_ids_gives_the_shares_of_the_classes():
    ids = pd.DataFrame({"key": [f"k{i}" for i in range(60)]})
    with pytest.warns(UserWarning, match="ids or free text"):
        model = HumbleEnsembleClassifier(random_state=0).fit(ids, y)
    assert_allclose(model.predict_proba(ids)[:, 1], y.mean(), atol=0.05)


def test_metadata_routing_does_not_change_what_a_member_gets():
    model = with_member(make_pipeline(StandardScaler(), LogisticRegression()))
    expected = model.fit(X, y, 1 + GROUPS).predict_proba(X)
    assert model.weights_["mine"] > 0
    with config_context(enable_metadata_routing=True):
        assert_array_equal(model.fit(X, y, 1 + GROUPS).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (LogisticRegression, "must be a classifier"),
        (KNeighborsClassifier(metric="precomputed"), "takes distances"),
        (LogisticRegression(C=-1), "failed: The 'C' parameter"),
        (FrozenEstimator(LogisticRegression().fit(X, y + 1)), r"classes \[1, 2\] must be"),
    ],
)
def test_an_error_names_the_member(member, message):
    with pytest.raises(ValueError, match=f"'mine' of extra_estimators.*{message}"):
        with_member(member).fit(X, y)


@pytest.mark.parametrize(
    "contain", [lambda m: m, make_pipeline, lambda m: GridSearchCV(m, {}, cv=2)]
)
def test_a_stack_has_probabilities_only_once_it_is_fitted(contain):
    stack = StackingClassifier([("linear", LogisticRegression())], cv=2)
    assert CostAbstainer(contain(stack)).fit(X, y).score(X, y) > -0.2
    with pytest.raises(TypeError, match="predict_proba"):
        CostAbstainer(contain(stack.set_params(final_estimator=LinearSVC()))).fit(X, y)


@pytest.mark.parametrize(
    ("groups", "numbers"),
    [
        (range(60), np.arange(60)),
        ([(group, "a") for group in GROUPS], GROUPS),
        (pd.DataFrame({"site": "a", "patient": GROUPS}), GROUPS),
    ],
)
def test_a_wrapper_takes_the_groups_that_the_network_takes(small, groups, numbers):
    model = ThresholdAbstainer(small(), coverage=0.8, cv=2, random_state=0)
    threshold = model.fit(X, y, groups=groups).threshold_
    assert threshold == model.fit(X, y, groups=numbers).threshold_


def test_an_error_in_a_fold_says_so(small):
    model = small(n_networks=1)  # It has no folds of its own that the wrapper could use.
    with pytest.raises(ValueError, match=r"A fold of cv failed.*at least 2 groups"):
        ThresholdAbstainer(model, cv=2).fit(X, y, groups=GROUPS % 2)


@pytest.mark.filterwarnings("ignore:Only 3 of the 60 rows were reviewed")
def test_reviews_of_one_group_alone():
    answers = [y[0], 1 - y[1], y[2]] + [None] * 57
    model = ReviewerAbstainer(LogisticRegression(), random_state=0)
    expected = model.fit(X, y, answers).predict_reviewer_accuracy(X)
    model.fit(X, y, answers, groups=GROUPS)
    assert_array_equal(model.predict_reviewer_accuracy(X), expected)


def test_a_class_within_one_group_is_named(small):
    with pytest.warns(UserWarning, match=r"classes \[1\] each have all their rows in one"):
        small(gamma=0).fit(X, y, groups=np.where(y == 1, -1, GROUPS))


def test_weights_whose_product_overflows(small):
    with pytest.raises(ValueError, match="sample_weight times class_weight must be finite"):
        small(class_weight={0: 100}).fit(X, y, np.full(60, 1e307))
