"""Targets by class and by group, and classes that are never an answer."""

import io
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from sklearn_humble import CostAbstainer, NoveltyAbstainer, ThresholdAbstainer, decide

RISKS = {0: 0.03, 1: 0.2}


def draw(n, rng, spread=2.5):
    """Return true probabilities, and labels that are drawn from them."""
    p = 1 / (1 + np.exp(-spread * rng.normal(size=n)))
    return np.column_stack([1 - p, p]), (rng.uniform(size=n) < p).astype(int)


def two_regions(n, seed, labels=("north", "south")):
    """The second region is much harder. The third column of X tells them apart."""
    rng = np.random.default_rng(seed)
    south = np.arange(n) % 2
    proba, y = draw(n, rng, np.where(south, 1.5, 4))
    X = pd.DataFrame(proba).assign(region=[labels[s] for s in south])
    return X, y, south


class Truth:
    """The exact risk and coverage of one predicted class, for any threshold."""

    def __init__(self, spread=2.5):
        confidence = draw(200_000, np.random.default_rng(9), spread)[0].max(axis=1)
        self.falling = -np.sort(-confidence)
        self.risks = np.cumsum(1 - self.falling) / np.arange(1, 200_001)

    def coverage(self, threshold):
        return np.searchsorted(-self.falling, -threshold, side="right") / 200_000

    def risk(self, threshold):
        return self.risks[max(0, round(200_000 * self.coverage(threshold)) - 1)]

    def best(self, max_risk):
        return np.mean(self.risks <= max_risk)


@pytest.mark.filterwarnings("ignore:For predicted class")
def test_one_delta_covers_the_bounds_of_both_classes():
    rng, truth = np.random.default_rng(0), Truth()
    model = ThresholdAbstainer("precomputed", max_risk=RISKS, delta=0.1)
    fits = [model.fit(*draw(10_000, rng)).threshold_ for _ in range(100)]
    broken = [any(truth.risk(t[k]) > RISKS[k] for k in RISKS) for t in fits]
    assert np.mean(broken) <= 0.1
    coverage = np.mean([[truth.coverage(t[k]) for k in RISKS] for t in fits])
    assert coverage >= 0.85 * np.mean([truth.best(risk) for risk in RISKS.values()])


@pytest.mark.filterwarnings("ignore:For group")
def test_one_delta_covers_many_groups_that_are_all_just_too_risky():
    rng, group = np.random.default_rng(0), np.arange(3000) % 10
    model = ThresholdAbstainer("precomputed", max_risk=0.2, delta=0.2, by=2)
    broken = []
    for _ in range(30):
        p = rng.uniform(0.6, 1, size=3000)
        model.fit(np.column_stack([1 - p, p, group]), rng.uniform(size=3000) > 0.201)
        broken.append(min(model.threshold_.values()) < np.inf)
    assert np.mean(broken) <= 0.3  # With all of delta for each group, about 0.8.


def test_without_delta_the_risks_are_met_on_average():
    rng, truth = np.random.default_rng(0), Truth()
    model = ThresholdAbstainer("precomputed", max_risk=RISKS, delta=None)
    fits = [model.fit(*draw(3000, rng)).threshold_ for _ in range(150)]
    for k, target in RISKS.items():
        assert_allclose(np.mean([truth.risk(t[k]) for t in fits]), target, rtol=1 / 6)


def test_without_delta_all_rows_train_and_may_be_weighted(table):
    X, y = table
    model = ThresholdAbstainer(GaussianNB(), max_risk=0.1, delta=None, random_state=0)
    model.fit(X, y, sample_weight=y + 1, groups=np.arange(300) // 3)
    assert_allclose(model.estimator_.theta_, GaussianNB().fit(X, y).theta_)
    assert model.operating_point_.n_rows == 300
    assert 0.05 < model.operating_point_.risk <= 0.1


def test_a_budget_by_group_with_a_trained_model():
    def rows(seed):
        X, y, south = two_regions(4000, seed)
        return np.column_stack([np.log(X[1] / X[0]), south]), y, south

    (X, y, _), (X_new, _, south) = rows(0), rows(1)
    pooled = ThresholdAbstainer(LogisticRegression(), coverage=0.8, random_state=0)
    assert pooled.fit(X, y).predict_abstention(X_new)[south == 1].mean() > 0.26
    for coverage, referred in [(0.8, [0.2, 0.2]), ({0: 0.9, 1: 0.5}, [0.1, 0.5])]:
        model = pooled.set_params(by=1, coverage=coverage).fit(X, y)
        abstained = model.predict_abstention(X_new)
        assert_allclose([abstained[south == s].mean() for s in (0, 1)], referred, atol=0.03)
        assert_allclose(model.operating_point_.coverage, 1 - np.mean(referred), atol=0.005)


@pytest.mark.parametrize(
    ("by", "threshold", "expected"),
    [
        (None, {1: 0.6, 0: 0.9}, [[0.9, 0.6], [0.9, 0.6]]),
        ("region", {1: 0.6, 0: 0.9}, [[0.9, 0.6], [0.9, 0.6]]),
        ("region", pd.Series({"south": 0.6, "north": 0.9}), [[0.9, 0.9], [0.6, 0.6]]),
        ("region", {"north": {0: 0.7, 1: 0.8}, "south": 0.6}, [[0.7, 0.8], [0.6, 0.6]]),
    ],
)
def test_fixed_thresholds_by_class_and_group(by, threshold, expected):
    X, y, south = two_regions(400, 0)
    proba, X = X[[0, 1]].to_numpy(), X if by else X[[0, 1]]
    model = ThresholdAbstainer("precomputed", threshold=threshold, by=by).fit(X, y)
    answered = proba.max(axis=1) >= np.array(expected)[south, proba.argmax(axis=1)]
    assert_array_equal(model.predict(X), np.where(answered, proba.argmax(axis=1), -1))
    assert model.operating_point_.coverage == answered.mean()
    assert_allclose(model.operating_point_.risk, np.mean((proba.argmax(1) != y)[answered]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_risk": {}}, "among the classes"),
        ({"threshold": {0: 0.1, 1: 0.1, "x": 0.1}}, r"among the classes .* 'x'"),
        ({"max_risk": {0: 0.1, 1: 7}}, r"max_risk\[1\].*got 7"),
        ({"threshold": {0: {0: 0.1}, 1: 0.1}}, "must be a number"),
        ({"coverage": {0: 0.5, 1: 0.5}}, "dict by group"),
        ({"coverage": {"north": 0.5}, "by": "region"}, r"lacks \['south'\]"),
        ({"max_risk": {"north": 0.1, "south": 0.1, "x": 0.1}, "by": "region"}, "'x'"),
        ({"by": "Region"}, "by='Region' must name one column"),
        ({"by": 3}, "by=3 is not a column"),
        ({"by": [0, 1] * 5}, "got a list"),
        ({"by": lambda X: [1, 2]}, "each of 400 rows, got 2"),
        ({"by": lambda X: [[1]] * 400}, "unhashable"),
        ({"never_answer": ["oos"]}, r"never_answer has \['oos'\]"),
        ({"never_answer": [0, 1]}, "leave a class"),
    ],
)
def test_bad_policies_are_refused_by_name(params, message):
    X, y, _ = two_regions(400, 0)
    X = X if isinstance(params.get("by"), str) else X[[0, 1]]
    with pytest.raises(ValueError, match=message):
        ThresholdAbstainer("precomputed", **params).fit(X, y)


def test_a_dict_that_lacks_a_group_is_not_taken_for_one_by_class():
    X, y, _ = two_regions(400, 0, labels=(0, 1))
    X.loc[:9, "region"] = 2
    with pytest.raises(ValueError, match=r"groups \[0, 1, 2\], but it lacks \[2\]"):
        ThresholdAbstainer("precomputed", max_risk=RISKS, by="region").fit(X, y)


def test_a_small_group_is_abstained_on_and_told_what_it_needs():
    X, y, _ = two_regions(4000, 0)
    X.loc[:7, "region"] = "island"
    model = ThresholdAbstainer("precomputed", max_risk=0.2, by="region")
    with pytest.warns(UserWarning, match="group 'island'.* at least 16 answered") as caught:
        model.fit(X, y)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.predict_abstention(X)[:8].all()
    assert model.operating_point_.coverage > 0.7
    with pytest.warns(UserWarning, match="group 'island'.* 10 rows, and it has 8"):
        budget = model.retune(X, coverage=0.8)
    assert budget.threshold_["island"] == budget.retune(X, by=None).threshold_


def test_many_small_groups_get_one_short_warning():
    X, y, _ = two_regions(1000, 0)
    model = ThresholdAbstainer("precomputed", max_risk=0.1, by="region")
    with pytest.warns(UserWarning, match="and 485 more") as caught:
        model.fit(X.assign(region=np.arange(1000) // 2), y)
    assert len(caught) == 1
    assert len(str(caught[0].message)) < 2000


@pytest.mark.parametrize(
    ("target", "pooled"),
    [
        ({"coverage": 0.8}, True),
        ({"gamma": 0.8}, True),
        ({"threshold": 0.8}, True),
        ({"threshold": {"north": 0.6, "south": 0.6}}, False),
        ({"max_risk": 0.2}, False),
        ({"max_risk": 0.2, "delta": None}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:The group of all")
def test_a_group_first_seen_at_predict(target, pooled):
    X, y, _ = two_regions(2000, 0)
    model = ThresholdAbstainer("precomputed", by="region", **target).fit(X, y)
    expected = model.retune(X, y, by=None).predict(X) if pooled else -1
    for new in ("west", None):
        assert_array_equal(model.predict(X.assign(region=new)), expected)


def test_groups_that_changed_type_are_reported():
    X, y, _ = two_regions(200, 0, labels=(1, 2))
    model = ThresholdAbstainer("precomputed", by="region").fit(X, y)
    with pytest.warns(UserWarning, match="differ in type"):
        model.predict(X.astype({"region": str}))


@pytest.mark.parametrize(
    "labels",
    [("a", None), (7, None), (False, True), (0.5, np.nan), (date(2020, 1, 1), None)],
)
def test_groups_of_any_type_in_any_container(labels):
    X, y, south = two_regions(400, 0)
    expected = ThresholdAbstainer("precomputed", coverage=0.7, by="region").fit(X, y)
    values = [labels[s] for s in south]
    columns = {"0": X[0].tolist(), "1": X[1].tolist(), "g": values}
    frame = pd.DataFrame(columns, index=np.arange(400)[::-1])
    lists = [list(row) for row in zip(*columns.values(), strict=True)]
    tables = [frame, frame.convert_dtypes(), frame.astype({"g": "category"})]
    tables += [pl.DataFrame(columns), lists, np.array(lists, dtype=object)]
    for table in tables:
        by = "g" if hasattr(table, "columns") else -1
        model = ThresholdAbstainer("precomputed", coverage=0.7, by=by).fit(table, y)
        assert list(model.threshold_.values()) == list(expected.threshold_.values())
        for other in tables:
            assert_array_equal(model.predict(other), expected.predict(X))


@pytest.mark.parametrize("labels", [(False, True), ("a", None), (0.5, 2)])
def test_skops_keeps_the_keys_of_dicts(labels):
    X, y, _ = two_regions(400, 0, labels)
    threshold = {labels[0]: {False: 0.7, True: 0.9}, labels[1]: 0.6}
    model = ThresholdAbstainer("precomputed", threshold=threshold, by="region")
    model, file = model.fit(X, y == 1), io.BytesIO()
    skops.io.dump(model, file)
    trusted = ["sklearn_humble._threshold.ThresholdAbstainer"]
    loaded = skops.io.loads(file.getvalue(), trusted=trusted)
    assert loaded.threshold == loaded.threshold_ == threshold
    assert loaded.operating_point_ == model.operating_point_
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_columns_that_a_function_reads_are_no_classes():
    X, y, south = two_regions(400, 0)
    expected = ThresholdAbstainer("precomputed", coverage=0.7, by="region").fit(X, y)
    for column in (X["region"], south, 20.5 + south):
        model = ThresholdAbstainer("precomputed", coverage=0.7, by=lambda X: X["region"])
        rows = X.assign(region=column)
        assert_array_equal(model.fit(rows, y).predict(rows), expected.predict(X))


def test_groups_from_sparse_columns_and_functions(table):
    X, y = np.column_stack([table[0], np.arange(300) % 2]), table[1]
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    expected = ThresholdAbstainer(frozen, coverage=0.6, by=6).fit(X).predict(X)
    for by, rows in [(6, sparse.coo_array(X)), (lambda X: X[:, [6, 6]], X)]:
        model = ThresholdAbstainer(frozen, coverage=0.6, by=by).fit(rows)
        assert_array_equal(model.predict(rows), expected)


@pytest.mark.parametrize(
    "target",
    [
        {},
        {"threshold": 0},
        {"coverage": 0.5},
        {"max_risk": 0.4, "cv": 2},
        {"max_risk": {"a": 0.2, "b": 0.2}, "delta": None},
    ],
)
def test_never_answer(table, target):
    X, y = table[0], np.array(["a", "b", "oos"])[table[1]]
    model = ThresholdAbstainer(GaussianNB(), never_answer=["oos"], random_state=0, **target)
    columns = decide(model.fit(X, y), X)
    assert set(columns["answer"]) == {"a", "b", "abstain"}
    assert_array_equal(columns["reason"] == "never_answer", columns["candidate_1"] == "oos")
    if "coverage" in target:
        assert_allclose(columns["abstained"].mean(), 0.5, atol=0.03)
    wraps = [NoveltyAbstainer]
    if "max_risk" not in target:
        wraps += [CostAbstainer, ThresholdAbstainer]
    for wrap in wraps:
        assert "oos" not in wrap(FrozenEstimator(model)).fit(X, y).predict(X)


def test_a_budget_that_never_answer_leaves_no_room_for(table):
    model = ThresholdAbstainer(GaussianNB(), coverage=0.9, never_answer=2, random_state=0)
    with pytest.warns(UserWarning, match=r"cannot be reached.*never_answer.*reaches 0\.6"):
        assert 2 not in model.fit(*table).predict(table[0])


def test_unfamiliar_rows_count_towards_a_budget(table):
    X, y = table
    novelty = FrozenEstimator(NoveltyAbstainer(GaussianNB()).fit(X, y))
    rows = X + 0.01 + 100 * (np.arange(300) < 30)[:, None]
    reason = decide(ThresholdAbstainer(novelty, coverage=0.8).fit(rows), rows)["reason"]
    assert [np.sum(reason == r) for r in ("", "unsure", "unfamiliar")] == [240, 30, 30]
