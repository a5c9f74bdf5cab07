"""An exported graph gives the decisions of two cuts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer, decide
from sklearn_humble.export import make_feed, to_onnx

rng = np.random.default_rng(0)
X = pd.DataFrame({"marker": rng.normal(size=3000), "site": rng.integers(2, size=3000)})
CHANCE = expit(1.5 * X["marker"] - 3).rename("ill")
y = np.where(rng.random(3000) < CHANCE, "ill", "well")
CUTS = {"ill": 0.2, "well": 0.97}
# Rows on each cut and beside it, which the check in `to_onnx` did not see.
EDGES = pd.Series([0, 0.02, 0.03, 0.19999999, 0.2, 0.3, 0.5, 0.8, 1], name="ill")


def check(model, sample, rows):
    graph = to_onnx(model, sample, reasons=True)
    session = InferenceSession(graph.SerializeToString())
    outputs = ["label", "reason", "probabilities"]
    label, reason, proba = session.run(outputs, make_feed(graph, rows))
    columns = decide(model, rows)
    assert_array_equal(label, columns["answer"])
    assert_array_equal(reason, columns["reason"])
    assert_allclose(proba, model.predict_proba(rows), atol=1e-5)
    assert ((label == "ill") & (proba[:, 0] < 0.5)).any()


@pytest.mark.parametrize(
    "params",
    [
        {"threshold": CUTS},
        {"threshold": {"ill": 0.2, "well": 0.6}},
        {"threshold": {"ill": 0.2}, "never_answer": ["well"]},
    ],
)
@pytest.mark.parametrize(
    "hold", [lambda p: p, lambda p: p.to_frame(), lambda p: (1 - p).to_numpy()]
)
def test_one_column_of_chances(params, hold):
    model = ThresholdAbstainer("precomputed", **params).fit(hold(CHANCE), y)
    check(model, hold(CHANCE[:50]), hold(EDGES))


def test_a_guarantee_by_group_inside_a_guard():
    rule = ThresholdAbstainer(
        LogisticRegression(), max_risk={"ill": 0.8}, max_miss={"ill": 0.2}, by="site", cv=2
    )
    model = NoveltyAbstainer(rule.set_params(random_state=0), random_state=0).fit(X, y)
    rows = pd.DataFrame({"marker": np.linspace(-3, 6, 300), "site": np.arange(300) % 3})
    check(model, X[:50], rows)


def test_a_graph_abstains_on_what_is_no_chance():
    model = ThresholdAbstainer("precomputed", threshold=CUTS).fit(CHANCE, y)
    graph = to_onnx(model, CHANCE[:50].to_frame())
    session = InferenceSession(graph.SerializeToString())
    (abstained,) = session.run(["abstained"], {"ill": np.array([[np.nan], [30], [-1]])})
    assert abstained.all()
