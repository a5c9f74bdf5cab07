import pickle
import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sklearn_humble import (
    CostAbstainer,
    HumbleEnsembleClassifier,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
    _ensemble,
    decide,
)
from sklearn_humble._ensemble import members
from sklearn_humble._ensemble.members import Folds, fit_weights
from sklearn_humble._ensemble.trees import BoostedTrees


def ensemble(**params):
    return HumbleEnsembleClassifier(**{"random_state": 0} | params)


@pytest.fixture(scope="module")
def fitted(table):
    return ensemble().fit(*table)


@pytest.fixture(scope="module")
def between(table):
    """Rows halfway between two others, of which many lie near a border."""
    return (table[0] + table[0][::-1]) / 2


def test_it_abstains_below_gamma(fitted, between):
    proba = fitted.predict_proba(between)
    unsure = proba.max(axis=1) < 0.7
    assert 0.05 < unsure.mean() < 0.5
    assert_array_equal(fitted.predict(between), np.where(unsure, -1, proba.argmax(axis=1)))
    assert sum(fitted.weights_.values()) == pytest.approx(1)


def test_only_the_network_depends_on_gamma(fitted, table):
    X, y = table
    other = ensemble(gamma=0.9).fit(X, y)
    assert_array_equal(fitted._members["linear"], other._members["linear"])


def test_it_recovers_the_weights_that_made_the_labels():
    rng, n = np.random.default_rng(0), 20_000
    log_ps = {name: log_softmax(2 * rng.normal(size=(n, 3)), axis=1) for name in "abc"}
    truth = softmax(0.8 * log_ps["a"] + 0.3 * log_ps["b"], axis=1)
    y = (truth.cumsum(axis=1) < rng.uniform(size=(n, 1))).sum(axis=1)
    folds = Folds.of(y, np.ones(n), 3, np.arange(n) % 5, np.arange(n))
    kept, calibration = fit_weights(log_ps, np.full(n, -9.0), folds)
    assert kept == ["a", "b"]
    assert calibration[-2:] == pytest.approx([0.8, 0.3], abs=0.03)


def test_same_model_for_every_n_jobs_and_progress(fitted, table, capsys):
    model = ensemble(n_jobs=2, verbose=True).fit(*table)
    assert_array_equal(model.predict_proba(table[0]), fitted.predict_proba(table[0]))
    lines = r"(Epoch \d+: .*\n)+(Member '\w+'.*\n){3}Weights: network"
    assert re.match(lines, capsys.readouterr().out)


class Reader(ClassifierMixin, BaseEstimator):
    """Finds the label in the free text, which the built-in members ignore."""

    def fit(self, X, y, sample_weight=None):
        self.classes_, self.rows_, self.weight_ = np.unique(y), X, sample_weight
        return self

    def predict_proba(self, X):
        says = np.column_stack([X["note"].str.startswith(c) for c in self.classes_])
        return np.where(says, 0.99, 0.01)


def test_an_extra_member_gets_x_as_it_came_with_weights_and_whole_groups():
    rng, groups = np.random.default_rng(0), np.arange(200) // 4
    y, weight = rng.choice(["yes", "no"], 200), np.arange(200) % 4
    notes = [f"{label} {i}" for i, label in enumerate(y)]
    X = pd.DataFrame({"note": notes, "x": rng.normal(size=200)}, index=np.arange(200)[::-1])
    with pytest.warns(UserWarning, match="'note'"):
        model = ensemble(extra_estimators=[("reader", Reader())]).fit(
            X, y, weight, groups=groups
        )
    assert model.weights_["reader"] > 0.5
    assert_array_equal(model.predict(X), y)
    for reader in model._members["reader"]:
        rows = 199 - reader.rows_.index
        assert set(np.bincount(groups[rows])) == {0, 3}
        assert_allclose(reader.weight_, weight[rows] / 2)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        (LogisticRegression(), r"list of \(name, classifier\) pairs"),
        ([("linear", LogisticRegression())], "name 'linear'"),
        ([("svm", LinearSVC())], "'svm'.*predict_proba"),
    ],
)
def test_bad_extra_members(table, extras, message):
    with pytest.raises(ValueError, match=message):
        ensemble(extra_estimators=extras).fit(*table)


def test_sparse_input_leaves_the_trees_out(table):
    X, y = sparse.csr_array(table[0]), table[1]
    model = ensemble().fit(X, y)
    assert model.weights_["boosting"] == 0
    assert model.score(X, y) > 0.85


def test_a_class_of_one_row(table):
    X, y = table[0], np.append(table[1][:-1], 3)
    model = ensemble().fit(X, y)
    assert model.predict_proba(X).shape == (300, 4)
    assert model.score(X, y) > 0.85


def test_150_classes_leave_the_slow_members_out():
    rng, y = np.random.default_rng(0), np.arange(900) % 150
    X = rng.normal(size=(150, 12))[y] + rng.normal(0, 0.05, (900, 12))
    model = ensemble().fit(X, y)
    assert model.weights_ == {"network": 1, "boosting": 0, "linear": 0}
    assert model.score(X, y) > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_weights_give_the_probabilities_of_reweighted_data():
    X, y = np.random.default_rng(0).normal(size=(400, 1)), np.repeat(["a", "b"], [300, 100])
    proba = ensemble(class_weight={"b": 9}).fit(X, y).predict_proba(X)
    assert proba[:, 1].mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: ThresholdAbstainer(model, coverage=0.8),
        lambda model: CostAbstainer(model, abstain_cost=0.1),
        lambda model: NoveltyAbstainer(model, random_state=0),
    ],
)
def test_inside_a_wrapper(fitted, table, between, wrap):
    decisions = decide(wrap(FrozenEstimator(fitted)).fit(*table), between)
    assert 0.05 < decisions["abstained"].mean() < 0.8
    assert_array_equal(decisions["reason"] != "", decisions["abstained"])


@pytest.mark.parametrize("kind", [HumbleMLPClassifier, HumbleEnsembleClassifier])
def test_a_hundred_easy_rows_do_not_lead_to_certainty(kind):
    y = np.arange(100) % 2
    X = np.random.default_rng(0).normal(size=(100, 4)) + 8 * y[:, None]
    model = kind(random_state=0).fit(X, y)
    assert (model.predict(X) == y).all()
    assert 0.003 < model.predict_proba(X).min(axis=1).mean() < 0.03


def test_the_trees_get_no_rows_own_label_from_a_category():
    rng = np.random.default_rng(0)
    X, y = (
        pd.DataFrame({"shop": [f"s{k // 3}" for k in range(600)]}),
        rng.integers(2, size=600),
    )
    with patch.object(members, "_grow_trees", wraps=members._grow_trees) as grow:
        ensemble(gamma=0).fit(X, y)
    assert (
        abs(np.corrcoef(grow.call_args.args[0][:, -1], y)[0, 1]) < 0.4
    )  # With its own, it is 0.6.


def test_each_member_is_trained_with_the_weights():
    X, y = np.random.default_rng(0).normal(size=(600, 1)), np.arange(600) % 2
    with patch.object(_ensemble, "fit_weights", wraps=fit_weights) as weigh:
        ensemble(gamma=0).fit(X, y, sample_weight=1 + 3 * y)
    means = [np.exp(log_p[:, 1]).mean() for log_p in weigh.call_args.args[0].values()]
    assert means == pytest.approx([0.8] * 3, abs=0.07)


def test_the_trees_are_kept_as_they_were_at_their_best():
    rng, rows = np.random.default_rng(0), np.arange(300)
    X, y = rng.normal(size=(300, 3)), rng.integers(2, size=300)  # More rounds do harm.
    folds = Folds.of(y, np.ones(300), 2, rows % 2, rows)
    trees, log_p = members._grow_trees(X, None, folds, seed=0)
    for proba, (_, held_out) in zip(trees.predict_proba(X), folds.splits, strict=True):
        assert_allclose(proba[held_out], np.exp(log_p[held_out]), atol=1e-5)


@pytest.mark.parametrize(("n_classes", "n_leaves"), [(2, 31), (4, 5), (3, 200), (2, 1)])
def test_plain_trees_predict_as_scikit_learns(n_classes, n_leaves):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2600, 4)).round(1), rng.integers(n_classes, size=600)
    X[:600, 0][y == 1], X[::7, 1], X[700::5, 2] = np.nan, np.nan, np.nan
    size = {"max_leaf_nodes": n_leaves, "min_samples_leaf": 1}
    size = size if n_leaves > 1 else {"min_samples_leaf": 600}
    models = [
        HistGradientBoostingClassifier(max_iter=6, **size).fit(X[part], y[part])
        for part in (slice(0, 400), slice(200, 600))
    ]
    expected = [model.predict_proba(X) for model in models]
    assert_allclose(BoostedTrees.of(models).predict_proba(X), expected, atol=1e-12)


def test_a_saved_ensemble_holds_no_object_of_scikit_learn(fitted):
    assert fitted.weights_["boosting"] > 0
    assert b"sklearn." not in pickle.dumps(fitted)
