"""What is found inside nested models: limits, groups, gamma, time and training rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from sklearn_humble import (
    CascadeAbstainer,
    CostAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._estimator.own_rows import sketch_rows
from sklearn_humble._inputs.groups import read_by
from sklearn_humble._rules.limits import Limit, read_limits
from sklearn_humble._wrapping import nesting
from sklearn_humble._wrapping.cross_fit import FitJob

rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.normal(size=1200), "site": rng.integers(2, size=1200) + 5})
y = (3 * X["x"] + rng.logistic(size=1200) > 0).to_numpy().astype(int)
NESTS = {
    "bare": lambda model: model,
    "pipeline": lambda model: make_pipeline(FunctionTransformer(), model),
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "guard": NoveltyAbstainer,
}


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"max_risk": 0.1}, [(0.1, 0, None), (0.1, 1, None)]),
        ({"max_risk": {"n": 0.1, "s": 0.2}}, [(0.1, 0, None), (0.2, 1, None)]),
        ({"max_miss": {"b": 0.1}}, [(0.1, 0, 1), (0.1, 1, 1)]),
        ({"max_miss": {"n": {"a": 0.1}, "s": {"b": 0.2}}}, [(0.1, 0, 0), (0.2, 1, 1)]),
        (
            {"max_risk": {"n": {"a": 0.1, "b": 0.2}, "s": 0.3}},
            [(0.1, 0, 0), (0.2, 0, 1), (0.3, 1, None)],
        ),
    ],
)
def test_every_form_of_a_limit(levels, expected):
    limits = read_limits(["a", "b"], ["n", "s"], **levels)
    assert limits == [Limit(*levels, *rest) for rest in expected]


@pytest.mark.parametrize("nest", NESTS.values(), ids=NESTS)
def test_limits_are_those_of_the_fit(nest):
    rule = ThresholdAbstainer(GaussianNB(), max_miss={1: 0.2}, by="site", random_state=0)
    model = nest(rule).fit(X, y)
    nesting.decider(model).model.set_params(max_miss=None, coverage=0.5)
    for found in model, pickle.loads(pickle.dumps(model)), FrozenEstimator(model):
        limits = nesting.limits_of(found)
        assert limits.items == [Limit("max_miss", 0.2, group, 1) for group in (0, 1)]
        assert (limits.delta, limits.calibration, limits.n_rows) == (0.1, "split", 240)
        assert_array_equal(nesting.group_codes_of(found, X), X["site"] - 5)
    assert not limits.overridden
    nesting.decider(model).model.threshold_ = 0.5
    assert nesting.limits_of(model).overridden


def test_by_takes_the_same_forms_everywhere():
    labels = X["site"].tolist()
    for by in "site", 1, ["site"], lambda rows: rows["site"]:
        assert read_by(by, X) == labels
        model = ThresholdAbstainer(GaussianNB(), coverage=0.8, by=by).fit(X, y)
        assert nesting.groups_of(model, X) == labels
    assert read_by(X["site"], X) == read_by(labels, None, 1200) == labels
    both = X.assign(late=X.index >= 600)
    model = ThresholdAbstainer(GaussianNB(), coverage=0.8, by=["site", "late"]).fit(both, y)
    assert list(model.threshold_) == [(5, False), (5, True), (6, False), (6, True)]
    with pytest.raises(ValueError, match="needs X"):
        read_by("site", None, 1200)
    with pytest.raises(ValueError, match="groups of later rows"):
        model.set_params(by=X["site"]).fit(X, y)


def test_the_gamma_that_the_user_gave_applies():
    def found(model):
        copies = model, clone(model), pickle.loads(pickle.dumps(model))
        (gamma,) = set(map(nesting.given_gamma, copies))
        return gamma

    network = HumbleMLPClassifier(gamma=0.9)
    assert found(ThresholdAbstainer(make_pipeline(StandardScaler(), network))) == 0.9
    assert found(CascadeAbstainer([("a", GaussianNB()), ("b", network)])) == 0.9
    assert found(NoveltyAbstainer(network)) == 0.9
    assert found(CascadeAbstainer([("a", HumbleMLPClassifier()), ("b", network)])) == 0.9
    assert found(ThresholdAbstainer(network, gamma=0.7)) == 0.7
    assert found(ThresholdAbstainer(HumbleMLPClassifier(gamma=0))) is None
    assert found(ThresholdAbstainer(SVC(gamma=0.2))) is None
    assert found(CostAbstainer(network)) is None


def test_a_wrapper_searches_and_scores_at_the_gamma_inside_it():
    inner = ThresholdAbstainer(GaussianNB(), gamma=0.9, threshold=0)
    left_out = ThresholdAbstainer(inner, random_state=0).fit(X, y)
    given = ThresholdAbstainer(GaussianNB(), gamma=0.9, random_state=0).fit(X, y)
    assert left_out.threshold_ == given.threshold_
    assert left_out.score(X, y) == given.score(X, y)
    usual = ThresholdAbstainer(inner, gamma=0.7, random_state=0).fit(X, y)
    assert (left_out.gamma, usual.gamma) == (None, 0.7)
    assert usual.threshold_ < left_out.threshold_


@pytest.mark.parametrize(
    "wrap",
    [
        CostAbstainer,
        lambda model: CostAbstainer(NoveltyAbstainer(NESTS["pipeline"](model))),
        lambda model: ThresholdAbstainer(model, coverage=0.8, cv=2),
        lambda model: CascadeAbstainer([("a", model)], gamma=0.5, cv=2),
    ],
)
def test_a_network_is_quiet_about_a_gamma_that_is_ignored(wrap, small, rng):
    network, noise = small(max_iter="auto", gamma=0.99), rng.integers(2, size=300)
    with pytest.warns(UserWarning, match="gamma=0.99"):
        NoveltyAbstainer(network).fit(X[:300], noise)
    wrap(network).fit(X[:300], noise)  # A warning would be an error.


@pytest.mark.parametrize(
    "nest",
    [
        lambda net: make_pipeline(
            StandardScaler().set_output(transform="pandas"), net("t")
        ),
        lambda net: make_pipeline(make_column_transformer(("passthrough", ["t"])), net(0)),
        lambda net: CascadeAbstainer([("a", GaussianNB()), ("b", net("t"))]),
        lambda net: GridSearchCV(CostAbstainer(net("t")), {}),
    ],
)
def test_a_time_column_is_followed_through_any_nest(nest, rng):
    timed = X.assign(t=rng.permutation(1200))
    model = nest(lambda column: HumbleMLPClassifier(time_column=column))
    assert_allclose(FitJob(model, timed, y, {}).times(), timed["t"])


def test_a_guarantee_from_training_rows_is_refused(rng):
    forest = RandomForestClassifier(5, random_state=0)
    model = ThresholdAbstainer(forest, threshold=0.9).fit(X[:800], y[:800])
    frozen = FrozenEstimator(model)
    for rows in np.arange(800), rng.permutation(800)[:60], np.arange(600, 1200):
        with pytest.raises(ValueError, match="trained on many of these rows"):
            model.retune(X.iloc[rows], y[rows], max_risk=0.02)
    with pytest.raises(ValueError, match="trained on many"):
        ThresholdAbstainer(frozen, max_miss={1: 0.1}).fit(X, y)
    with pytest.raises(ValueError, match="trained on many"):
        CascadeAbstainer([("a", frozen)], max_risk=0.1).fit(X, y)
    with pytest.warns(UserWarning, match="trained on many"):
        model.retune(X, y, max_risk=0.1, delta=None)
    assert model.retune(X[800:], y[800:], max_risk=0.3).operating_point_.coverage > 0


@pytest.mark.parametrize("n_distinct", [10, 300, 3000, 30_000])
def test_ordinary_repeats_are_not_taken_for_training_rows(n_distinct):
    rng = np.random.default_rng(0)
    for _ in range(10):
        old, new = rng.zipf(1.1, size=(2, 2000, 1)) % n_distinct
        assert not sketch_rows(old).are_among(new)


def test_training_rows_are_known_in_any_container():
    table = pd.DataFrame(
        {"x": X["x"], "word": [f"w{i}" if i % 9 else None for i in X.index]}
    )
    table["day"] = pd.date_range("2020", periods=len(table))
    own, part = sketch_rows(table), table[100:150]
    for rows in part.to_numpy().tolist(), part[["word", "day", "x"]], pl.from_pandas(part):
        assert own.are_among(rows)
    assert not own.are_among(part.assign(word="other"))
    assert sketch_rows(X).are_among(sparse.csr_array(X.to_numpy(np.float32)))
    texts = [f"ticket {i}" for i in range(200)]
    assert sketch_rows(texts[:100]).are_among(pd.Series(texts[:50]))
    assert not sketch_rows(texts[:100]).are_among(texts[100:])
    images = [np.full((2, width), width) for width in range(1, 40)]
    assert sketch_rows(images).are_among(images)


def test_a_class_that_is_only_answered_wrongly_is_named(rng):
    labels = np.where(rng.random(1200) < 0.04 + 0.08 * X["site"].eq(6), "rare", "usual")
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.15, random_state=0)
    match = r"'rare' is never given as an answer, and \d+% .* max_miss=\{'rare'"
    with pytest.warns(UserWarning, match=match):
        model.fit(X, labels)
    with pytest.warns(UserWarning, match=match):
        CascadeAbstainer([("a", LogisticRegression())], max_risk=0.15).fit(X, labels)
    model.set_params(max_risk=None, max_miss={"rare": 0.3}).fit(X, labels)
