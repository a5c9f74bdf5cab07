"""Limits on the misses of a true class, and costs that depend on the row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

from sklearn_humble import CostAbstainer, ThresholdAbstainer
from sklearn_humble.export import to_onnx


def payments(n, seed=0):
    rng = np.random.default_rng(seed)
    p = expit(2 * rng.normal(size=n) - 2)
    X = pd.DataFrame({"fine": 1 - p, "fraud": p, "amount": rng.lognormal(size=n)})
    return X.set_axis(rng.permutation(n)), np.where(rng.random(n) < p, "fraud", "fine")


X, y = payments(3000)
SCORES = X[["fine", "fraud"]]
COSTS = pd.DataFrame({"fraud": [1, 0], "fine": [0, "amount"]}, index=["fine", "fraud"])


def gate(**params):
    return ThresholdAbstainer("precomputed", **params)


def n_missed(model, rows=SCORES, labels=y):
    return np.sum((model.predict(rows) == "fine") & (labels == "fraud"))


def test_as_many_rows_are_missed_as_the_binomial_test_allows():
    n, model = np.sum(y == "fraud"), gate(max_miss={"Fraud": 0.1}).fit(SCORES, y)
    assert n_missed(model) == binom.ppf(0.1, n, 0.1) - 1
    assert model.operating_point_.never_referred == ["fraud"]
    assert n_missed(model.retune(SCORES, y, delta=None)) == int(0.1 * (n + 1)) - 1
    assert model.retune(SCORES, coverage=0.5).max_miss is None


@pytest.mark.parametrize("delta", [0.1, None])
@pytest.mark.parametrize("max_risk", [0.04, 0.15, {"fine": 0.1, "fraud": 0.3}])
def test_both_limits_hold(max_risk, delta):
    model = gate(max_miss={"fraud": 0.15}, max_risk=max_risk, delta=delta).fit(SCORES, y)
    assert 0 < n_missed(model) <= 0.15 * np.sum(y == "fraud")
    assert model.operating_point_.risk <= (0.3 if isinstance(max_risk, dict) else max_risk)


def test_each_group_has_its_limit_and_a_share_of_delta():
    rows = SCORES.assign(shop=np.where(X["amount"] > 1, "a", "b"))
    limits = {"a": {"fraud": 0.05}, "b": {"fraud": 0.3}}
    model = pickle.loads(pickle.dumps(gate(max_miss=limits, by="shop").fit(rows, y)))
    for shop, limit in limits.items():
        own = (rows["shop"] == shop).to_numpy()
        allowed = binom.ppf(0.05, np.sum(y[own] == "fraud"), limit["fraud"]) - 1
        assert n_missed(model, rows[own], y[own]) == allowed
    assert model.predict_abstention(rows.assign(shop="new")).all()


def test_too_few_rows_are_told_how_many_are_needed():
    with pytest.warns(UserWarning, match="'fraud'.* at least 22 held-out rows"):
        model = gate(max_miss={"fraud": 0.1}).fit(SCORES[:40], y[:40])
    assert "fine" not in model.predict(SCORES)


@pytest.mark.parametrize(
    "params",
    [
        *({"max_miss": bad} for bad in (0.1, {}, {"theft": 0.1}, {"fraud": 10})),
        {"max_miss": {"a": {"fraud": 0.1}}},
        {"max_miss": {"fraud": 0.1}, "coverage": 0.5},
    ],
)
def test_bad_limits_are_refused(params):
    with pytest.raises(ValueError, match="max_miss"):
        gate(**params).fit(SCORES, y)


def matrices(rows):
    return np.array([[[0, 1], [amount, 0]] for amount in rows["amount"]])


@pytest.mark.parametrize("costs", [COSTS, [[0, 1], ["amount", 0]], matrices])
def test_amounts_decide_and_count_in_the_score(costs):
    model = CostAbstainer("precomputed", cost_matrix=costs, abstain_cost=0.2).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    best = np.argmin([X["fraud"] * X["amount"], X["fine"], np.full(len(y), 0.2)], axis=0)
    assert_array_equal(model.predict(X), np.array(["fine", "fraud", "abstain"])[best])
    paid = np.choose(best, [(y == "fraud") * X["amount"], y == "fine", 0.2])
    assert model.score(X, y) == pytest.approx(-paid.mean())


@pytest.mark.parametrize("bad", [-1, np.nan, pd.NA, "lots"])
def test_a_bad_amount_names_its_column_and_row(bad):
    model = CostAbstainer("precomputed", abstain_cost={"fine": 0, "fraud": "amount"})
    with pytest.raises(ValueError, match=r"'amount'.* row 1 \(index"):
        model.fit(X, y).predict(X[:2].assign(amount=[1, bad]))


@pytest.mark.parametrize(
    "model",
    [
        CostAbstainer(LogisticRegression(), cost_matrix=COSTS),
        CostAbstainer(LogisticRegression(), abstain_cost="amount"),
        ThresholdAbstainer(LogisticRegression(), max_miss={"fraud": 0.1}, random_state=0),
    ],
)
def test_they_export_and_save(model):
    pytest.importorskip("skl2onnx")
    to_onnx(model.fit(X, y), X[:300])  # It checks the graph against predict.
    io = pytest.importorskip("skops.io")
    saved = io.dumps(model)
    types = io.get_untrusted_types(data=saved)
    assert len(types) == 1
    assert_array_equal(io.loads(saved, trusted=types).predict(X), model.predict(X))


def test_a_function_is_refused_at_export():
    pytest.importorskip("skl2onnx")
    with pytest.raises(ValueError, match="cost_matrix cannot be exported"):
        to_onnx(CostAbstainer("precomputed", cost_matrix=matrices).fit(X, y), X[:9])
