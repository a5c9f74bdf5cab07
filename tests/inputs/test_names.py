"""One name in two spellings gives one answer, or a message."""

import unicodedata
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import GaussianNB

from sklearn_humble import CostAbstainer, HumbleMLPClassifier, ThresholdAbstainer
from sklearn_humble._inputs.names import Names
from sklearn_humble.inspection import explain
from sklearn_humble.metrics import selective_risk
from sklearn_humble.monitor import DriftMonitor
from sklearn_humble.report import make_report
from sklearn_humble.review import ReviewQueue

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"records": rng.choice(["yes", "no", "caf\u00e9"], 600), "x": rng.normal(size=600)}
)
y = np.where(
    3 * (X["records"] == "yes") + X["x"] + rng.logistic(size=600) > 1, "bad", "good"
)
SCORES = np.column_stack([p := rng.uniform(size=600), 1 - p])
RESPELT = [str.title, str.upper, " {} ".format, partial(unicodedata.normalize, "NFD")]


@pytest.fixture(scope="module")
def model(small):
    return ThresholdAbstainer(small(), coverage=0.8, by="records", cv=2).fit(X, y)


@pytest.mark.parametrize("spell", RESPELT)
def test_respelt_categories_groups_and_labels(model, spell):
    answers, labels = model.predict(X), list(map(spell, y))
    assert_array_equal(model.predict(X.assign(records=X["records"].map(spell))), answers)
    assert model.score(X, labels) == model.score(X, y)
    assert selective_risk(labels, answers) == selective_risk(y, answers)
    assert make_report(model, X, labels).html == make_report(model, X, y).html
    assert not DriftMonitor(max_risk=0.4).update(answers, labels).alarms_


def test_an_exact_match_comes_first_and_an_ambiguous_name_is_new():
    names = Names(["yes", "Yes", "no"])
    assert names.places(["Yes", "yes", "YES", " NO"]).tolist() == [1, 0, 3, 2]


def test_lookalikes_in_training_stay_apart_and_are_named(small):
    with pytest.warns(UserWarning, match="y has .'Good', 'good'."):
        assert len(small().fit(X, np.where(X["x"] > 1, "Good", y)).classes_) == 3
    with pytest.warns(UserWarning, match="Column 'records' has .*'Yes'"):
        small().fit(X.assign(records=X["records"].mask(X["x"] > 1, "Yes")), y)


@pytest.mark.parametrize("cell", [True, None, "Y"])
def test_a_batch_of_unknown_values_is_named_and_one_row_is_not(model, cell):
    with pytest.warns(UserWarning, match=f"'records' is unknown or missing in 600.*{cell}"):
        model.estimator_.predict(X.assign(records=cell))
    model.estimator_.predict(X[:1].assign(records=cell))


def test_a_blank_is_a_missing_label(small):
    with pytest.raises(ValueError, match="missing label: ' '"):
        small().fit(X, [" ", *y[1:]])
    monitor = DriftMonitor(max_risk=0.1).update(["a"] * 100, ["a"] + [""] * 99)
    assert monitor.history_["n_audited"].tolist() == [1]


def test_a_province_called_nan_is_not_missing(small):
    table = pd.DataFrame({"province": ["Nan", None, "Tak"] * 100})
    labels = ["a", "b", "c"] * 100
    assert small().fit(table, labels).predict(table[:3]).tolist() == ["a", "b", "c"]


def test_a_new_category_is_not_a_missing_one(make_any):
    fraud = np.arange(600) % 10 == 0
    table = X.assign(records=X["records"].mask(fraud))
    with pytest.warns(UserWarning, match="unknown or missing"):
        proba = make_any().fit(table, fraud).predict_proba(X.assign(records="new"))
    assert (proba[:, 1] > 0.5).mean() <= 0.05


def test_dates_as_groups_in_another_library_and_in_skops():
    days = [date(2024, 1, 1 + k % 2) for k in range(600)]
    columns = {"bad": SCORES[:, 0], "good": SCORES[:, 1], "day": days}
    table = pd.DataFrame(columns).assign(day=pd.to_datetime(days))
    budgets = {days[0]: 0.2, days[1]: 0.9}
    model = ThresholdAbstainer("precomputed", coverage=budgets, by="day").fit(table)
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[ThresholdAbstainer])
    assert loaded.threshold_ == model.threshold_
    abstained = loaded.predict_abstention(pl.DataFrame(columns))
    assert_allclose([abstained[::2].mean(), abstained[1::2].mean()], [0.8, 0.1])


def test_parameters_by_label_survive_skops():
    costs = pd.DataFrame({"bad": [0, 1], "good": [9, 0]}, index=["bad", "good"])
    model = CostAbstainer(
        HumbleMLPClassifier(class_weight={False: 5, True: 1}), cost_matrix=costs
    )
    loaded = skops.io.loads(
        skops.io.dumps(model), trusted=[CostAbstainer, HumbleMLPClassifier]
    )
    assert loaded.cost_matrix.equals(costs)
    assert loaded.estimator.class_weight == {False: 5, True: 1}


def test_precomputed_columns_are_matched_or_named():
    model = ThresholdAbstainer("precomputed", threshold=0.6).fit(SCORES, y)
    flipped = pd.DataFrame(SCORES[:, ::-1], columns=["Good", "Bad"])
    assert_array_equal(model.predict(flipped), model.predict(SCORES))
    with pytest.raises(ValueError, match=r"lacks the columns \['bad'\]"):
        model.predict(flipped.rename(columns={"Bad": "poor"}))
    table = pd.DataFrame(np.column_stack([y == "bad", SCORES]))
    assert ThresholdAbstainer("precomputed", coverage=0.5, by=0).fit(
        table
    ).classes_.tolist() == [0, 1]


WIDE = pd.DataFrame(np.random.default_rng(1).random((600, 13))).add_prefix("x")
WIDE = WIDE.rename(columns={"x12": "Debt"})


@pytest.mark.parametrize("name", ["debt", "Debts"])
def test_a_column_that_is_not_found_is_told_its_near_match(name):
    for model in [
        HumbleMLPClassifier(monotonic_cst={name: -1}),
        HumbleMLPClassifier(time_column=name),
        HumbleMLPClassifier(categorical_features=[name]),
        ThresholdAbstainer(GaussianNB(), max_risk=0.2, by=name),
        CostAbstainer(GaussianNB(), abstain_cost=name),
    ]:
        with pytest.raises(ValueError, match="did you mean 'Debt'"):
            model.fit(WIDE, y)
    with pytest.raises(ValueError, match="did you mean 'Debt'"):
        explain(GaussianNB().fit(WIDE, y), WIDE[:1], WIDE, features={"a": ["x0", name]})


def test_one_row_that_is_no_table_is_told_how_to_become_one():
    model = GaussianNB().fit(WIDE, y)
    row, queue = WIDE.iloc[0], ReviewQueue(model)
    for given, remedy in [(row, r"iloc\[\[0\]\]"), (row.to_dict(), "DataFrame")]:
        with pytest.raises(ValueError, match=f"must be a table of rows.*{remedy}"):
            explain(model, given, WIDE)
        with pytest.raises(ValueError, match=f"must be a table of rows.*{remedy}"):
            queue.route(given, ids=[7])
