"""Explanations, against Shapley's formula and in every container."""

from itertools import product
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, PolynomialFeatures

from sklearn_humble import (
    CascadeAbstainer,
    CostAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
    decide,
)
from sklearn_humble.inspection import explain
from sklearn_humble.plot import ExplanationDisplay

X = np.random.default_rng(0).normal(size=(400, 8))
y = (X[:, 0] + X[:, 1] * X[:, 2] + X[:, 3] * X[:, 4] * X[:, 5] > 0).astype(int)
MODEL = make_pipeline(PolynomialFeatures(2), LogisticRegression()).fit(X, y)


def exact(row, background):
    masks = np.array(list(product([False, True], repeat=8)))
    rows = np.where(masks[:, None], row, background).reshape(-1, 8)
    worth = MODEL.predict_proba(rows)[:, 1].reshape(256, -1).mean(axis=1)
    weight = np.array([1 / (8 * comb(7, min(size, 7))) for size in masks.sum(axis=1)])
    without = [np.flatnonzero(~masks[:, j]) for j in range(8)]
    return [weight[i] @ (worth[i + 2 ** (7 - j)] - worth[i]) for j, i in enumerate(without)]


def test_values_are_near_the_exact_ones():
    truth = np.array([exact(row, X[:100]) for row in X[-20:]])
    found = explain(MODEL, X[-20:], X[:100])
    assert abs(found.contributions[..., 1] - truth).mean() < 0.005
    truth *= 2 * MODEL.predict(X[-20:])[:, None] - 1
    assert np.mean(found.factors["factor_1"] == [f"x{j}" for j in truth.argmax(1)]) >= 0.9
    assert found.factors["against_effect_1"].max() <= 0 < found.factors["effect_1"].min()


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array])
def test_neither_the_batch_nor_the_container_matters(container, monkeypatch):
    batch = explain(MODEL, X[:5], X[-7:]).contributions
    monkeypatch.setattr("sklearn_humble.inspection._shapley._CELLS", 4000)
    alone = explain(MODEL, container(X[3:4]), container(X[-7:])).contributions
    assert_allclose(alone[0], batch[3], atol=1e-12)


def table():
    return pd.DataFrame(
        {
            "size": X[:, 0],
            "kind": pd.Categorical(np.where(X[:, 1] > 0, "a", "b")),
            "$x^$": np.where(y, "late again", "all well"),
            "count": pd.array([1, None, 2, 3] * 100, dtype="Int64"),
            "day": pd.Timestamp("2020") + pd.to_timedelta(X[:, 7].round(), unit="D"),
        },
        index=np.arange(400)[::-1],
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_raw_columns_add_up_and_ignored_ones_get_nothing(library):
    frame = table()
    if library == "polars":
        frame = pl.DataFrame(frame.to_dict("list"))
    steps = ("passthrough", ["size"]), (OneHotEncoder(), ["kind", "$x^$"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    model.fit(frame, y)
    found = explain(model, frame[:4], frame[-20:][list(frame.columns)[::-1]], n_factors=5)
    total = found.base_values + found.contributions.sum(axis=1)
    assert_allclose(total, model.predict_proba(frame[:4]))
    assert_allclose(found.contributions[:, 3:], 0, atol=1e-12)
    assert set(found.factors["factor_1"]) == {"$x^$"}
    assert set(found.factors["factor_4"]) == {""}


def test_the_guard_is_silent_and_the_probability_is_that_of_decide():
    frame = table()
    network = HumbleMLPClassifier((8,), n_networks=1, random_state=0)
    model = NoveltyAbstainer(network, random_state=0).fit(frame, y)
    rows = frame[:2].assign(size=[0, 500], kind=pd.Categorical(["a", "a"]))
    decisions, found = decide(model, rows), explain(model, rows, frame[-10:])
    assert decisions["reason"][1] == "unfamiliar"
    total = found.base_values + found.contributions.sum(axis=1)
    assert_allclose(total.max(axis=1), decisions["probability_1"], atol=1e-6)


def test_documents_are_one_column():
    documents = table()["$x^$"].tolist()
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(documents, y)
    assert explain(model, documents[:3], documents).contributions.shape == (3, 1, 2)


@pytest.mark.parametrize(
    ("background", "message"),
    [(X[:0], "no rows"), (X[:, :3], "columns of X"), (table(), "held as"), (9, "got 9")],
)
def test_a_bad_background_is_refused(background, message):
    with pytest.raises(ValueError, match=message):
        explain(MODEL, X[:2], background)


def test_precomputed_probabilities_are_refused():
    model = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.eye(2))
    with pytest.raises(ValueError, match="precomputed"):
        explain(model, np.eye(2), np.eye(2))


def test_the_bars_add_up_and_names_stay_text():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    found = explain(MODEL, X[:2], X[-10:])
    found.feature_names[:] = ["$x^$"] * 8
    display = ExplanationDisplay(found).plot(figure.subplots(), row=1, max_features=3)
    figure.draw_without_rendering()
    widths, k = [bar.get_width() for bar in display.bars_], MODEL.predict(X[1:2])[0]
    assert len(widths) == 4
    assert sum(widths) == pytest.approx(found.probabilities[1, k] - found.base_values[k])


def test_a_decline_by_costs_gets_the_factors_of_the_answer():
    model = CostAbstainer(MODEL, cost_matrix=[[0, 1], [9, 0]], abstain_cost=5).fit(X, y)
    rows = X[(model.predict(X) == 1) & (model.predict_proba(X)[:, 1] < 0.5)][:8]
    found = explain(model, rows, X[:20])
    assert found.factors["toward"].tolist() == [1] * 8
    assert_allclose(found.factors["effect_1"], found.contributions[..., 1].max(axis=1))
    assert "of 1: 0." in ExplanationDisplay(found).plot().ax_.get_title()


def test_toward_is_the_likeliest_class_of_an_abstention_unless_it_is_given():
    labels = np.array(["bad", "good"])
    model = ThresholdAbstainer(LogisticRegression(), threshold=1).fit(X, labels[y])
    likeliest = labels[model.predict_proba(X[:9]).argmax(axis=1)]
    assert_array_equal(explain(model, X[:9], X[:9]).factors["toward"], likeliest)
    found = explain(model, X[:9], X[:9], toward="Bad")
    assert set(found.factors["toward"]) == {"bad"}
    assert_allclose(found.factors["effect_1"], found.contributions[..., 0].max(axis=1))


@pytest.mark.parametrize("library", [pd, pl])
def test_values_are_the_rows_own_cells_and_a_missing_one_is_said(library):
    frame = library.DataFrame({"pay": [None, 800.0] * 9, "job": [" ", "cook"] * 9})
    pay = FunctionTransformer(lambda rows: np.nan_to_num(rows["pay"].to_numpy())[:, None])
    model = make_pipeline(pay, LogisticRegression()).fit(frame, [0, 1] * 9)
    found = explain(model, frame[:2], frame)
    assert found.feature_values.tolist() == [["missing", "missing"], [800, "cook"]]
    assert found.factors["value_1"].tolist() == ["missing", "800"]
    assert found.factors["value_2"].tolist() == ["", ""]
    assert library.DataFrame(found.factors).shape == (2, 10)
    joined = explain(model, frame[:2], frame, features={"work": ["pay", 1]})
    assert joined.factors["value_1"].tolist() == [
        "pay: missing, job: missing",
        "pay: 800, job: cook",
    ]


def test_columns_that_count_as_one_change_together():
    one_hot = np.eye(7)[np.arange(400) % 7]
    table = np.c_[X[:, 0], one_hot]

    def checked(rows):
        assert (rows[:, 1:].sum(axis=1) == 1).all()
        return rows

    model = make_pipeline(FunctionTransformer(checked), LogisticRegression()).fit(table, y)
    found = explain(model, table[2:3], table[:100], features={"day": range(1, 8)})
    assert found.feature_names == ["x0", "day"]
    assert found.feature_values[0, 1] == "x3: 1"
    other_days = np.c_[np.full(100, X[2, 0]), one_hot[:100]]
    same_day = np.c_[X[:100, 0], one_hot[[2] * 100]]
    none, first, second, both = (
        model.predict_proba(rows)[:, 1].mean()
        for rows in (table[:100], other_days, same_day, table[2:3])
    )
    assert found.contributions[0, 1, 1] == pytest.approx((second - none + both - first) / 2)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"toward": 2}, r"classes \[0, 1\], got 2"),
        ({"toward": [0, 1]}, r"got \[0, 1\]"),
        ({"features": [[0, 1]]}, "must be a dict"),
        ({"features": {"a": ["x0", "size"]}}, r"got \['x0', 'size'\]"),
        ({"features": {"a": []}}, r"got \[\]"),
        ({"features": {"a": [True, False]}}, r"got \[True, False\]"),
        ({"features": {"a": [0, 1], "b": ["x1"]}}, "'x1' is in two"),
        ({"features": {"x2": [0, 1]}}, "names of other columns"),
    ],
)
def test_a_bad_class_or_feature_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        explain(MODEL, X[:2], X[:5], **params)


def test_a_guard_in_a_stage_passes_the_row_on_as_in_decide():
    guarded = NoveltyAbstainer(LogisticRegression(), random_state=0).fit(X, y)
    stages = [("cheap", guarded), ("dear", DummyClassifier().fit(X, y))]
    model = CascadeAbstainer([(n, FrozenEstimator(m)) for n, m in stages], gamma=0.3)
    row = X[:1] + 50 * np.eye(8)[0]
    decisions, found = decide(model.fit(X, y), row), explain(model, row, X[:10])
    assert decisions["stage"] == "dear"
    total = found.base_values + found.contributions.sum(axis=1)
    assert_allclose(total.max(axis=1), decisions["probability_1"])


@pytest.mark.parametrize("library", [pd, pl])
def test_times_in_two_zones_are_the_same_times(library):
    def frame(zone):
        times = pd.date_range("2024-03-01", periods=60, freq="5h", tz="UTC").tz_convert(
            zone
        )
        frame = pd.DataFrame({"when": times, "size": X[:60, 0]})
        return frame if library is pd else pl.from_pandas(frame)

    network = HumbleMLPClassifier((4,), gamma=0, n_networks=1, max_iter=3, random_state=0)
    model, rows = network.fit(frame("UTC"), y[:60]), frame("Asia/Tokyo")
    found = explain(model, rows[:2], frame("Europe/Berlin"))
    assert_allclose(found.contributions, explain(model, rows[:2], rows).contributions)
    assert_allclose(found.probabilities, model.predict_proba(rows[:2]))
    with pytest.raises(ValueError, match="'when' have the zone Asia/Tokyo in X, and None"):
        explain(model, rows[:2], frame(None))


def tickets():
    """One word says "refund" or "card"; the others say nothing."""
    rng = np.random.default_rng(0)
    fillers = [f"w{letter}{other}" for letter, other in product("abcdefg", "uvwxyz")]
    labels = np.array(["refund", "card"])[y]
    texts = [" ".join(rng.permutation([k, *rng.choice(fillers, 7)])) for k in labels]
    return texts, labels


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_the_words_that_decided_are_found_in_any_container(container):
    texts, labels = tickets()
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    long = " ".join(f"filler{i}" for i in range(300))
    rows = container(["Refund, wau? REFUND!", f"{long} card {long}", "", "?!"])
    words = explain(model, rows, container(texts[:9])).words
    assert [found[0][:2] for found in words[:2]] == [("x0", "Refund"), ("x0", "card")]
    assert words[2:] == [[], []]
    whole, empty = model.predict_proba(["card", ""])[:, 0]
    assert words[1] == [("x0", "card", pytest.approx(whole - empty))]
    assert explain(model, rows[1:2], container(texts[:9])).words[0] == words[1]


def test_words_that_are_each_enough_share_the_credit():
    counts = CountVectorizer(vocabulary=["late", "किराया", "債"], analyzer=str.split)
    has_any = FunctionTransformer(lambda rows: rows.toarray().any(axis=1, keepdims=True))
    model = make_pipeline(counts, has_any, LogisticRegression(C=1e6))
    model.fit(["late", "fine"], [1, 0])
    (words,) = explain(model, ["so late किराया 債"], ["fine"], n_factors=9).words
    assert {word for _, word, _ in words} == {"late", "किराया", "債"}
    assert sum(effect for *_, effect in words) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("reader", ["network", "error", "ignore", "polars", "array"])
def test_a_text_has_words_and_a_category_has_none(reader):
    texts, labels = tickets()
    kind = np.where(y ^ (X[:, 7] > 1), "part time", "full time")
    frame = pd.DataFrame({"kind": kind, "note": texts}, index=np.arange(400) % 7)
    categories = OneHotEncoder(handle_unknown="error" if reader == "error" else "ignore")
    columns = make_column_transformer((categories, [0]), (CountVectorizer(), 1))
    model = make_pipeline(columns, LogisticRegression())
    if reader == "network":
        model = HumbleMLPClassifier((8,), n_networks=1, max_iter=5, random_state=0)
    frame = {"polars": pl.DataFrame(frame.to_dict("list")), "array": frame.to_numpy()}.get(
        reader, frame
    )
    words = explain(model.fit(frame, labels), frame[:3], frame[-5:], n_factors=20).words
    assert [found[0][1] for found in words] == labels[:3].tolist()
    assert {column for found in words for column, *_ in found} <= {"note", "x1"}


def test_the_display_shows_values_and_words_as_text():
    texts, labels = tickets()
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    rows = pd.Series(["card $x^$\nand " + "more " * 99], name="$y_$")
    display = ExplanationDisplay.from_estimator(model, rows, texts)
    display.figure_.draw_without_rendering()
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == [
        "$y_$: card $x^$ and more more more ...",
        'the word "card" in $y_$',
    ]
    assert display.word_bars_[0].get_width() == display.explanation.words[0][0][2]


def test_a_large_background_costs_little_more_and_still_adds_up():
    class Counting(LogisticRegression):
        def predict_proba(self, X):
            self.n_asked += len(X)
            return super().predict_proba(X)

    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 8))
    model = Counting().fit(rows, rows[:, :3].sum(axis=1) + rng.normal(size=6000) > 1)
    model.coef_[0, -1] = 0
    rows = rows[np.argsort(rows[:, 0])]  # Its first rows would be no fair sample.
    asked = []
    for background in rows[:100], rows:
        model.n_asked = 0
        found = explain(model, rows[::600], background)
        asked.append(model.n_asked)
    assert asked[1] < 3 * asked[0]
    assert_allclose(found.base_values, model.predict_proba(rows).mean(axis=0))
    assert_allclose(
        found.base_values + found.contributions.sum(axis=1), found.probabilities
    )
    assert_allclose(found.contributions[:, -1], 0, atol=1e-12)
    parts = [explain(model, rows[::600], rows[i::30]).contributions for i in range(30)]
    assert_allclose(found.contributions, np.mean(parts, axis=0), atol=0.03)
