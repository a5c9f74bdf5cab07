"""A queue keeps what is particular to its model: stages, costs by row, and two cuts."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from sklearn_humble import CascadeAbstainer, CostAbstainer, ThresholdAbstainer
from sklearn_humble.review import ReviewQueue


def live(queue, X, y, size=500):
    """Route batches, and send each one's labels at once. Return the decisions."""
    batches = []
    for start in range(0, len(y), size):
        rows = pd.DataFrame(queue.route(X[start : start + size]))
        asked = (rows["abstained"] | rows["audit"]).to_numpy()
        queue.feedback(rows["id"][asked].tolist(), y[start : start + size][asked])
        batches.append(rows)
    return pd.concat(batches, ignore_index=True).assign(y=y)


def coverage_and_risk(rows):
    answers = rows[~rows["abstained"]]
    return len(answers) / len(rows), np.mean(answers["answer"] != answers["y"])


# Cascades


class Column(ClassifierMixin, BaseEstimator):
    """A stage whose chance of class 1 stands in a column. NaN there is an outage."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        p = X[:, self.column]
        if np.isnan(p).any():
            raise ConnectionError("The service is down.")
        return np.c_[1 - p, p]

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def two_stages(n_rows, accuracy, confidence):
    """Return rows, labels and a cascade, whose second stage has only one confidence."""
    rng = np.random.default_rng(0)
    p = expit(rng.normal(0, 2.5, n_rows))
    y = (rng.random(n_rows) < p) * 1
    says_one = (y == 1) == (rng.random(n_rows) < accuracy)
    X = np.c_[p, np.where(says_one, confidence, 1 - confidence)]
    stages = [(f"s{i}", FrozenEstimator(Column(i).fit(X, y))) for i in range(2)]
    cascade = CascadeAbstainer(stages).fit(X[:200], y[:200])
    cascade.thresholds_ = {"s0": 0.97, "s1": 0.5}
    return X, y, cascade


@pytest.mark.filterwarnings("ignore:The queue has stopped answering")
@pytest.mark.parametrize(
    ("accuracy", "confidence", "least_gain"),
    [(0.9, 0.99, 0.2), (0.9, 1, 0.2), (0.5, 0.9, -0.04)],
)
def test_a_cascade_answers_no_less_than_its_first_stage(accuracy, confidence, least_gain):
    X, y, cascade = two_stages(8000, accuracy, confidence)
    results = []
    for model in (Column(0).fit(X, y), cascade):
        queue = ReviewQueue(model, max_risk=0.05, audit=0.2, random_state=0)
        results.append(coverage_and_risk(live(queue, X, y, size=400)[4000:]))
    (alone, _), (coverage, risk) = results
    assert coverage > alone + least_gain
    assert risk < 0.055


@pytest.mark.filterwarnings("ignore:The stage")
def test_an_outage_teaches_the_queue_nothing():
    X, y, cascade = two_stages(4500, 0.9, 0.99)
    cascade.set_params(on_error="abstain")
    calm, troubled = (ReviewQueue(cascade, max_risk=0.05, random_state=0) for _ in range(2))
    for queue in (calm, troubled):
        live(queue, X[:3000], y[:3000])
    assert set(live(troubled, np.full((1500, 2), np.nan), y[:1500])["reason"]) == {"error"}
    assert troubled.status().stopped == ""
    before, after = (queue.route(X[3000:3100]) for queue in (calm, troubled))
    assert np.mean(before["answer"] == after["answer"]) > 0.97


# Costs by row


@pytest.mark.parametrize("max_risk", [None, 0.45])
def test_a_capacity_goes_to_the_rows_whose_review_saves_most(max_risk):
    X = pd.DataFrame(
        {"ok": [0.6, 0.9, 0.99], "bad": [0.4, 0.1, 0.01], "sum": [10, 1e5, 10]}
    )
    costs = pd.DataFrame([[0, "sum"], ["sum", 0]], ["ok", "bad"], ["ok", "bad"])
    model = CostAbstainer("precomputed", cost_matrix=costs, abstain_cost=2)
    model.fit(X, ["bad", "ok", "ok"])
    routed = ReviewQueue(model, max_risk=max_risk, audit=1e-9).route(X, capacity=1)
    assert (routed["abstained"] & ~routed["overflow"]).tolist() == [False, True, False]
    assert routed["priority"] == pytest.approx([2, 9998, -1.9], rel=0.01)


# Two cuts


def patients(n_rows, seed=0):
    """6% are ill, and hardly anyone's chance of it reaches one half."""
    rng = np.random.default_rng(seed)
    is_ill = rng.random(n_rows) < 0.06
    p = expit(1.2 * (rng.normal(size=n_rows) + 1.2 * is_ill) - 0.72 + logit(0.06))
    return pd.DataFrame({"ill": p, "well": 1 - p}), np.where(is_ill, "ill", "well")


TWO_CUTS = {"max_miss": {"ill": 0.05}, "max_risk": {"ill": 0.75}}


@pytest.mark.parametrize("whose", ["queue", "model"])
def test_a_rare_class_is_ruled_in_below_one_half(whose):
    X, y = patients(16_000)
    if whose == "queue":
        model = ThresholdAbstainer("precomputed", threshold=0.9).fit(X)
        queue = ReviewQueue(model, audit=0.3, random_state=0, **TWO_CUTS)
    else:
        model = ThresholdAbstainer("precomputed", **TWO_CUTS).fit(*patients(10_000, seed=1))
        queue = ReviewQueue(model, max_miss={"ill": 0.05}, audit=0.3, random_state=0)
    rows = live(queue, X, y, size=1000)
    ruled_in, ill = rows[rows["answer"] == "ill"], rows[rows["y"] == "ill"]
    assert 0.6 < np.mean(ruled_in["y"] != "ill") < 0.75
    assert np.mean(ruled_in["confidence"] < 0.5) > 0.8
    assert (ruled_in["confidence"] > ruled_in["threshold"] - 1e-6).all()
    assert np.mean(ill["answer"] == "ill") > 0.25  # 0.03 at a chance of one half
    assert np.mean(ill["answer"] == "well") < 0.05
    assert np.mean(rows["answer"] == "well") > 0.15
    assert queue.status().limits["label"].tolist() == ["ill", "ill"]


def test_without_a_limit_of_its_own_the_queue_keeps_the_models_two_cuts():
    model = ThresholdAbstainer("precomputed", **TWO_CUTS).fit(*patients(10_000, seed=1))
    X, _ = patients(1000)
    queue = ReviewQueue(model)
    rows = pd.DataFrame(queue.route(X))
    assert rows["answer"].tolist() == model.predict(X).tolist()
    expected = 1 - X["ill"][rows["answer"] == "ill"].mean()
    limits = pd.DataFrame(queue.status().limits).set_index("kind")
    assert 0.5 < expected == pytest.approx(limits.loc["max_risk", "value"])


@pytest.mark.parametrize(
    ("max_risk", "rules_in"),
    [(0.75, False), ({"ill": 0.4}, False), ({"ill": 0.75, "well": 0.99}, True)],
)
def test_only_a_rare_classs_own_lax_limit_rules_it_in(max_risk, rules_in):
    X, _ = patients(2000)
    model = ThresholdAbstainer("precomputed", threshold=0.9).fit(X)
    answer = ReviewQueue(model, max_risk=max_risk, random_state=0).route(X)["answer"]
    assert (answer[X["ill"] < 0.5] == "ill").any() == rules_in
    assert (answer[X["ill"] < 0.1] == "well").all()


def test_a_low_cut_acts_on_single_rows_and_beside_a_forbidden_class():
    X, y = patients(3000)
    model = ThresholdAbstainer("precomputed", threshold=0.9, never_answer=["well"]).fit(X)
    queue = ReviewQueue(model, max_risk={"ill": 0.75}, audit=0.5, random_state=0)
    live(queue, X, y)
    rows = [pd.DataFrame({"ill": [p], "well": [1 - p]}) for p in (0.35, 0.02, 0.35)]
    assert [queue.route(row)["reason"][0] for row in rows] == ["", "never_answer", ""]
