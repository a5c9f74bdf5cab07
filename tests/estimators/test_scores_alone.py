"""Thresholds without training: precomputed probabilities, bare scores and retune."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sklearn_humble import (
    CostAbstainer,
    NoveltyAbstainer,
    ThresholdAbstainer,
    choose_threshold,
    decide,
)

TARGETS = [{"gamma": 0.8}, {"coverage": 0.6}, {"max_risk": 0.2}]
TARGETS += [{"max_risk": 0.1, "delta": None}]


@pytest.fixture
def scored(table):
    X, y = table[0], np.array(["a", "b", "c"])[table[1]]
    frozen = FrozenEstimator(GaussianNB().fit(X, y))
    return frozen, X, y, frozen.predict_proba(X)


@pytest.mark.parametrize("target", [*TARGETS, {"abstain_cost": {"a": 0.1, "b": 1, "c": 0}}])
def test_precomputed_equals_frozen(scored, target):
    frozen, X, y, proba = scored
    wrap = CostAbstainer if "abstain_cost" in target else ThresholdAbstainer
    expected = wrap(frozen, **target).fit(X, y).predict(X)
    frame = pd.DataFrame(proba, columns=list("abc"))
    turned = frame[list("cab")]
    for table in (
        proba,
        proba.tolist(),
        pd.DataFrame(proba),
        turned,
        pl.from_pandas(turned),
    ):
        model = pickle.loads(pickle.dumps(wrap("precomputed", **target).fit(table, y)))
        assert model.classes_.tolist() == list("abc")
        assert_array_equal(decide(model, table)["answer"], expected)
        assert_array_equal(model.predict(frame[list("bca")]), expected)
    assert b"sklearn_humble._estimator" not in pickle.dumps(model)


def test_columns_are_named_in_the_type_of_the_labels():
    frame = pl.DataFrame({"10": [0.9, 0.1], "2": [0.1, 0.8], "7": [0.0, 0.1]})
    model = ThresholdAbstainer("precomputed", threshold=0.5)
    assert model.fit(frame, [10, 2]).predict(frame).tolist() == [10, 2]
    assert model.classes_.tolist() == [2, 7, 10]
    assert model.fit(frame).predict(frame).tolist() == ["10", "2"]
    assert model.fit(frame.to_numpy()).predict(frame.to_numpy()).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p, y: (np.log(p + 1e-9), y), "must give probabilities.*choose_threshold"),
        (lambda p, y: (p[:, 0], y), "needs two classes.* use choose_threshold"),
        (lambda p, y: (p, y == "a"), "3 columns of probabilities, but y has the 2"),
        (lambda p, y: (pd.DataFrame(p).add_prefix("p"), y), r"Got the columns \['p0'"),
        (lambda p, y: (pd.DataFrame(p, columns=list("aab")), y), "one column for each"),
        (lambda p, y: (p, None), "requires y"),
    ],
)
def test_bad_probabilities(scored, spoil, message):
    with pytest.raises(ValueError, match=message):
        ThresholdAbstainer("precomputed").fit(*spoil(scored[3], scored[2]))


def test_the_default_names_of_a_frame_are_positions():
    rows = [[0, 0.2, 0.8], [1, 0.9, 0.1]]
    model = ThresholdAbstainer("precomputed", threshold=0.5, by=0)
    for table in (rows, pd.DataFrame(rows)):
        assert model.fit(table, [1, 0]).predict(pd.DataFrame(rows)).tolist() == [1, 0]


def test_other_columns_at_predict_are_refused(scored):
    frame = pd.DataFrame(scored[3], columns=list("abc"))
    model = CostAbstainer("precomputed").fit(frame)
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        model.predict(frame.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match=r"3 columns as in fit, got shape \(300, 2\)"):
        model.predict(scored[3][:, :2])


def test_precomputed_with_metadata_routing(scored):
    *_, y, proba = scored
    weight = 1 + 4 * (y == "a")
    expected = ThresholdAbstainer("precomputed", coverage=0.5).fit(proba, y, weight)
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(expected).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(model).fit(proba, y, sample_weight=weight)
    assert pipeline[-1].threshold_ == expected.threshold_


def test_precomputed_in_a_search_and_where_it_makes_no_sense(scored):
    *_, y, proba = scored
    search = GridSearchCV(ThresholdAbstainer("precomputed"), {"threshold": [2, 0.7]})
    assert search.fit(proba, y).best_params_ == {"threshold": 0.7}
    for model in (NoveltyAbstainer("precomputed"), ThresholdAbstainer("prefit")):
        with pytest.raises(TypeError, match="an estimator with predict_proba, got 'pre"):
            model.fit(proba, y)


@pytest.mark.parametrize("target", TARGETS)
def test_choose_threshold_on_any_scale(scored, target):
    frozen, X, y, proba = scored
    model = ThresholdAbstainer(frozen, **target).fit(X, y)
    correct, score = frozen.predict(X) == y, 1e4 * np.log(proba.max(axis=1)) - 7
    point = choose_threshold(correct, score, **target)
    answered = score >= point.threshold
    assert_array_equal(answered, ~model.predict_abstention(X))
    assert point.coverage == answered.mean() == model.operating_point_.coverage
    assert point.risk == pytest.approx(1 - correct[answered].mean())
    assert point.n_rows == 300


def test_choose_threshold_with_weights_and_without_labels():
    point = choose_threshold(None, [4, 3, 2, 1], coverage=0.5, sample_weight=[5, 0, 1, 4])
    assert (point.threshold, point.coverage, point.n_rows) == (3, 0.5, 3)
    assert np.isnan(point.risk)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"correct": None}, "only coverage"),
        ({"correct": [2, 1]}, "True or False"),
        ({"confidence": [np.nan, 1]}, "finite"),
        ({"coverage": {0: 0.5}}, "must be a number"),
        ({"coverage": 0.5, "max_risk": 0.1}, "at most one"),
        ({"max_risk": 0.1, "sample_weight": [1, 2]}, "sample_weight cannot"),
    ],
)
def test_choose_threshold_refuses(params, message):
    with pytest.raises(ValueError, match=message):
        choose_threshold(**{"correct": [0, 1], "confidence": [0, 1]} | params)


@pytest.mark.parametrize("target", TARGETS)
def test_retune_equals_a_frozen_fit_and_changes_nothing(table, target):
    (X, X_new), (y, y_new) = (np.split(part, [100]) for part in table)
    model = ThresholdAbstainer(GaussianNB(), threshold=0.99).fit(X, y)
    before = pickle.dumps(model)
    labels = None if "coverage" in target else y_new
    retuned = model.retune(X_new, labels, **target)
    frozen = ThresholdAbstainer(FrozenEstimator(model.estimator_), **target)
    assert retuned.threshold_ == frozen.fit(X_new, y_new).threshold_
    assert retuned.estimator_ is model.estimator_
    assert clone(retuned).get_params().items() >= (target | {"threshold": None}).items()
    assert pickle.dumps(model) == before


def test_retune_measures_a_fixed_threshold(table):
    X, y = table
    model = ThresholdAbstainer(GaussianNB(), threshold=0.9).fit(X[:100], y[:100])
    assert model.operating_point_.n_rows == 0
    point = model.retune(X[100:], y[100:]).operating_point_
    assert point.threshold == 0.9
    assert point.coverage == np.mean(~model.predict_abstention(X[100:]))


def test_retune_refuses(table):
    model = ThresholdAbstainer(GaussianNB())
    with pytest.raises(NotFittedError):
        model.retune(*table)
    model.fit(*table)
    with pytest.raises(ValueError, match="requires y"):
        model.retune(table[0], max_risk=0.1)
    with pytest.raises(ValueError, match=r"cannot set.*estimator__priors"):
        model.retune(*table, estimator__priors=[0.2, 0.2, 0.6])
    with pytest.raises(ValueError, match="Invalid parameter 'budget'"):
        model.retune(*table, budget=0.5)


def test_a_model_of_the_first_release_can_be_retuned():
    saved = Path(__file__).parents[1] / "saved_models" / "threshold.pickle"
    model = pickle.loads(saved.read_bytes())
    assert model.get_params().items() >= {"by": None, "never_answer": None}.items()
    assert model.operating_point_.threshold == model.threshold_
    X = np.random.default_rng(0).normal(size=(200, model.n_features_in_))
    assert decide(model.retune(X, coverage=0.5), X)["abstained"].mean() == 0.5
