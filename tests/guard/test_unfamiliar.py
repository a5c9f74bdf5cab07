"""The default detector of NoveltyAbstainer, on awkward numbers and on raw frames."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer, decide
from sklearn_humble._encode.terms import hash_terms
from sklearn_humble._formats import format_1, upgrade
from sklearn_humble._inputs.containers import dense
from sklearn_humble._inputs.plain import from_plain

FORMATS = pytest.mark.parametrize("hold", [np.array, sparse.csr_array])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(X, **params):
    model = NoveltyAbstainer(DummyClassifier(), random_state=0, **params)
    return model.fit(X, np.arange(X.shape[0]) % 2)


def flagged(model, X):
    return model.predict_abstention(X).mean()


def customers(n, seed):
    rng = np.random.default_rng(seed)
    return {
        "yearly income": np.where(rng.random(n) < 0.1, np.nan, rng.normal(5e4, 1e4, n)),
        "age": rng.integers(18, 80, n),
        "job": rng.choice(["fixed", "freelance", "part-time", None], n).tolist(),
        "owner": rng.random(n) < 0.5,
        "since": np.datetime64("2020-01-01", "ms") + rng.integers(700, size=n) * 86_400_000,
    }


@FORMATS
@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_the_search_finds_what_all_the_distances_say(rng, hold):
    X, new = rng.normal(size=(2, 1500, 120))
    X[::9, 0], new[::5, :2] = np.nan, np.nan
    model = fitted(hold(X), false_alarm_rate=0.3)
    neighbors = model._neighbors
    assert len(neighbors._blocks) > 1
    squares = cdist(
        neighbors.space.to_points(new).values, dense(neighbors.points), "sqeuclidean"
    )
    distances = np.sqrt(squares.min(axis=1)).round(5)
    expected = (distances > -model.threshold_) | np.isnan(new[:, 1])
    assert_array_equal(model.predict_abstention(hold(new)), expected)


@pytest.mark.parametrize(("n_copies", "value"), [(30, 0), (600, 0), (30, 1e9)])
def test_copies_of_an_odd_row_do_not_blind_it(rng, n_copies, value):
    X, new = rng.normal(100, 10, size=(2, 2000, 8))
    X[:n_copies] = value
    model = fitted(X)
    assert flagged(model, new + 60) == 1
    assert 0 < flagged(model, new) < 0.025
    assert flagged(model, X[:1]) == 0


@FORMATS
@pytest.mark.parametrize(
    ("marks", "share"),
    [([-999], 0.1), ([-999], 0.004), ([1e30], 0.6), ([-999, -998, 9999], 0.1), ([0], 0.2)],
)
def test_a_sentinel_acts_as_nan_does(rng, hold, marks, share):
    X = rng.normal(100, 5, size=(2000, 6))
    X[1500:] += 40
    holes = rng.random(X.shape) < share
    marked, blank = (
        np.where(holes, rng.choice(marks, X.shape), X),
        np.where(holes, np.nan, X),
    )
    expected = fitted(blank[:1000]).predict_abstention(blank[1000:])
    found = fitted(hold(marked[:1000])).predict_abstention(hold(marked[1000:]))
    assert (found == expected).mean() > 0.99
    assert found[500:].mean() > 0.94


@FORMATS
@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize(("before", "after"), [(0, 100), (0, 0.01), (1000.1, 1001)])
def test_a_constant_column_that_jumps(rng, hold, unit, before, after):
    X, new = unit * rng.normal(size=(2, 500, 30))
    X[:, 4] = new[:, 4] = before
    model = fitted(hold(X))
    assert flagged(model, hold(new.astype(np.float32))) < 0.04
    new[:, 4] = after
    assert set(decide(model, hold(new))["detail"]) == {"x4"}


@pytest.mark.parametrize("kind", ["normal", "uniform", "exponential"])
def test_false_alarms_on_wide_rows(rng, kind):
    draw = getattr(rng, kind)
    shares = [
        flagged(
            fitted(draw(size=(100, 4000)), false_alarm_rate=0.1), draw(size=(150, 4000))
        )
        for _ in range(5)
    ]
    assert 0.05 < np.mean(shares) < 0.16


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), HashingVectorizer()])
def test_text_without_words(rng, vectorizer):
    texts = [" ".join(f"w{k}" for k in rng.zipf(1.3, 8)) for _ in range(1200)]
    model = make_pipeline(vectorizer, NoveltyAbstainer(DummyClassifier()))
    model.fit(["", *texts[:599]], [0, 1] * 300)
    assert (model.predict(texts[600:]) == -1).mean() < 0.03
    assert decide(model, ["", "?!"])["reason"].tolist() == ["unfamiliar"] * 2
    if isinstance(vectorizer, TfidfVectorizer):
        assert model.predict(["unheard of"]) == -1


def test_zeros_are_ordinary_where_they_are_common_or_central(rng):
    for X in (rng.normal(size=(500, 4)), rng.random((500, 4)) < 0.2):
        assert flagged(fitted(X), np.zeros((1, 4))) == 0


def test_a_column_that_was_empty_does_not_count(rng):
    X, new = rng.normal(size=(2, 500, 4))
    X[:, 0] = np.nan
    expected = fitted(X[:, 1:]).predict(new[:, 1:])
    assert_array_equal(fitted(X).predict(1e3 ** (np.arange(4) == 0) * new), expected)


def test_raw_frames_in_either_library():
    train, new = customers(2000, 0), customers(3000, 1)
    expected = fitted(pd.DataFrame(train), false_alarm_rate=0.05).predict(pd.DataFrame(new))
    assert 0.03 < (expected == -1).mean() < 0.07
    model = fitted(pl.DataFrame(train), false_alarm_rate=0.05)
    model = skops.io.loads(skops.io.dumps(model), trusted=[NoveltyAbstainer])
    assert_array_equal(model.predict(pl.DataFrame(new)), expected)
    assert_array_equal(
        model.predict(pd.DataFrame(new).astype({"job": "category"})), expected
    )


@pytest.mark.parametrize(
    ("column", "value"),
    [("yearly income", 5e5), ("age", -200), ("age", np.nan), ("since", pd.Timestamp(0))],
)
@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_detail_names_the_column(column, value):
    X, new = pd.DataFrame(customers(2000, 0)), pd.DataFrame(customers(200, 1))
    model = ThresholdAbstainer(NoveltyAbstainer(DummyClassifier()), threshold=0)
    detail = decide(model.fit(X, X["owner"]), new.assign(**{column: value}))["detail"]
    assert (detail == column).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_new_missing_and_rare_categories_are_alike(rng):
    X = pd.DataFrame({"size": rng.normal(size=1000), "kind": ["a", "b"] * 500})
    assert set(decide(fitted(X), X[:9].assign(kind="new"))["detail"]) == {"kind"}
    X.loc[:39, "kind"] = [f"rare {k // 4}" for k in range(40)]
    model = fitted(X)
    expected = model.predict(X.assign(kind="rare 0"))
    assert 0 < (expected == -1).mean() < 0.5
    assert_array_equal(model.predict(X.assign(kind="new")), expected)
    X.loc[0, "kind"] = None
    model = fitted(X)
    assert_array_equal(
        model.predict(X.assign(kind=None)), model.predict(X.assign(kind="?"))
    )


@pytest.mark.parametrize("column", ["x0", "flag", "kind"])
@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_a_column_that_goes_empty_for_the_first_time(rng, column):
    X = pd.DataFrame(rng.normal(size=(1500, 20))).add_prefix("x")
    X = X.assign(flag=X["x1"] > 0, kind=rng.choice(["a", "b", "c"], 1500))
    model, new = fitted(X[:1000]), X[1000:]
    assert flagged(model, new) < 0.03
    assert set(decide(model, new.assign(**{column: None}))["detail"]) == {column}


@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_first_gaps_are_ordinary_where_gaps_are_scattered(rng):
    X = rng.normal(size=(1300, 200))
    X[rng.random(X.shape) < 0.002] = np.nan
    assert flagged(fitted(X[:300]), X[300:]) < 0.04


def test_a_large_table_keeps_its_rate_and_its_findings(rng):
    X, new = rng.normal(size=(2, 6000, 4)) + 5 * rng.integers(2, size=(2, 6000, 4))
    model = fitted(X, false_alarm_rate=0.05)
    assert 0.04 < flagged(model, new) < 0.06
    assert flagged(model, rng.normal(2.5, 0.1, size=(100, 4))) == 1


@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_codes_can_be_named_as_categories(rng):
    X = pd.DataFrame({"size": rng.normal(size=600), "shop": rng.choice([1, 200, 400], 600)})
    new = X.assign(shop=rng.choice([1, 200, 399, 400], 600))
    expected = fitted(X.astype({"shop": "category"})).predict(new)
    assert_array_equal(fitted(X, categorical_features=["shop"]).predict(new), expected)
    assert (fitted(X).predict(new) != expected).any()


@pytest.mark.filterwarnings("ignore:Column 'ref' looks like ids")
@pytest.mark.parametrize("rows_each", [1, 5])
@pytest.mark.filterwarnings("ignore:Column .* is unknown or missing")
def test_ids_do_no_harm_and_are_not_kept(rows_each):
    X, new = pd.DataFrame(customers(2000, 0)), pd.DataFrame(customers(1000, 1))
    model = fitted(X.assign(ref=[f"secret {k // rows_each}" for k in range(2000)]))
    assert_array_equal(model.predict(new.assign(ref="other")), fitted(X).predict(new))
    assert b"secret" not in pickle.dumps(model)


def test_later_dates_are_ordinary():
    model, new = fitted(pd.DataFrame(customers(2000, 0))), pd.DataFrame(customers(1000, 1))
    assert flagged(model, new.assign(since=pd.Timestamp("2025-06-01"))) < 0.06
    assert flagged(model, new.assign(since=pd.Timestamp("2099-01-01"))) == 1


@pytest.mark.parametrize(
    "inner",
    [
        LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
        CatBoostClassifier(5, verbose=0, allow_writing_files=False, thread_count=1),
    ],
)
def test_around_boosting_libraries(table, inner):
    X, y = pd.DataFrame(table[0]).add_prefix("the column "), table[1]
    model = NoveltyAbstainer(inner, false_alarm_rate=0).fit(X, y)
    assert_array_equal(model.predict(X), model.estimator_.predict(X).ravel())
    assert_allclose(model.predict_proba(X), model.estimator_.predict_proba(X))


@FORMATS
def test_a_reference_of_the_first_format(hold):
    scaling = {"center": np.array([0.0, 5]), "scale": np.array([2.0, 1])}
    scaling["has_missing"] = np.array([True, False])
    points = hold(np.array([[0.0, 0, 1, 0], [1, 0, 0, 0]]))
    if sparse.issparse(points):
        points = points.data, points.indices, points.indptr
    old = {"scaling": scaling, "points": points, "n_neighbors": 1}
    rows = np.array([[np.nan, 5], [2, np.nan], [6, 5]])  # at 0, 1 and 2
    neighbors = from_plain(upgrade({"_neighbors": format_1._reference(old)}, 3, set()))
    neighbors = neighbors["_neighbors"]
    found = [neighbors.far_rows(rows, limit).tolist() for limit in (0, 0.99, 1, 1.99, 2)]
    assert found == [[1, 2], [1, 2], [2], [2], []]


def test_later_row_numbers_are_ordinary():
    X, new = pd.DataFrame(customers(2000, 0)), pd.DataFrame(customers(1000, 1))
    model = fitted(X.assign(line=np.arange(2000)))
    assert flagged(model, new.assign(line=np.arange(4000, 5000))) < 0.06
    assert flagged(model, new.assign(line=10**6)) == 1


def test_a_sentinel_does_not_hide_that_a_column_is_constant(rng):
    X, new = rng.normal(size=(2, 1000, 5))
    X[:, 0], new[:, 0] = 7, 100
    assert flagged(fitted(np.where(rng.random(X.shape) < 0.1, -999, X)), new) == 1


def nearest_stored(model, X):
    """Return each row's distance to the nearest point that the saved model holds."""
    neighbors = pickle.loads(pickle.dumps(model))._neighbors
    return cdist(dense(neighbors.space.to_points(X).values), dense(neighbors.points)).min(
        axis=1
    )


@FORMATS
@pytest.mark.parametrize(
    ("n_rows", "n_copies"), [(2, 1), (5, 1), (40, 30), (900, 1), (300, 4)]
)
def test_no_training_row_is_kept(rng, hold, n_rows, n_copies):
    X = rng.lognormal(size=(n_rows, 12))
    model = fitted(hold(X.repeat(n_copies, axis=0)), false_alarm_rate=0.4)
    assert model._neighbors.points.shape[0] <= max(1, n_rows / 3)
    assert nearest_stored(model, hold(X)).min() > 0.02


@pytest.mark.parametrize("n_rows", [20, 600])
def test_outliers_leave_no_trace_in_the_means(rng, n_rows):
    X = rng.normal(size=(n_rows, 4))
    X[0, 0], X[1, 1] = 1e4, -3e5
    assert abs(fitted(X, false_alarm_rate=0.1)._neighbors.points).max() < 3


@FORMATS
def test_a_word_of_one_row_is_in_no_mean(rng, hold):
    X = np.hstack([rng.poisson(1, size=(200, 10)), np.eye(200)])
    points = dense(fitted(hold(X))._neighbors.points)
    assert points[:, :10].any()
    assert not points[:, 10:].any()


def test_a_mean_is_not_about_one_person(rng):
    people = rng.normal(size=(200, 6))
    X, groups = people.repeat(6, axis=0), np.arange(200).repeat(6)
    model = NoveltyAbstainer(DummyClassifier(), random_state=0)
    model.fit(X + rng.normal(0, 1e-3, X.shape), groups % 2, groups=groups)
    assert nearest_stored(model, people).min() > 0.02
    assert flagged(model, rng.normal(size=(2000, 6))) < 0.03


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("column", ["unix", "total", "left"])
def test_a_number_that_follows_the_date_may_go_on(rng, column, shuffle):
    when = pd.date_range("2024-01-01", periods=4000, freq="h")
    follows = {
        "unix": 1.7e9 + 3600.5 * np.arange(4000),
        "total": rng.exponential(size=4000).cumsum(),
        "left": 1e5 - rng.exponential(size=4000).cumsum(),
    }
    X = pd.DataFrame(rng.normal(size=(4000, 3))).add_prefix("x")
    X = X.assign(when=when, n=follows[column])
    model = fitted(X[:2000].sample(frac=1, random_state=0) if shuffle else X[:2000])
    assert flagged(model, X[2000:]) < (0.06 if shuffle else 0.025)
    assert flagged(model, X[2000:].assign(x0=9)) == 1
    assert flagged(model, X[2000:].assign(n=1e13)) == 1


def names(rng, syllables, n):
    return [
        " ".join("".join(rng.choice(syllables, 3)).title() for _ in "ab") for _ in range(n)
    ]


def test_a_text_that_says_nothing_of_the_label_is_ignored(rng):
    X = pd.DataFrame({"income": rng.normal(size=1200)})
    X["name"] = names(
        rng, ["john", "son", "mar", "y", "smi", "th", "wil", "li", "am"], 1200
    )
    abroad = X[800:].assign(name=names(rng, ["ngu", "yen", "ph", "uo", "qui", "xu"], 400))
    model = NoveltyAbstainer(DummyClassifier()).fit(X[:800], X["income"][:800] > 0)
    assert_array_equal(model.predict(abroad), model.predict(X[800:]))
    assert flagged(model.fit(X[:800], X["name"][:800] < "M"), abroad) > 0.95


def test_a_text_is_strange_if_it_says_too_little_and_is_kept_only_if_shared(rng):
    words = ["my", "card", "order", "is", "late", "since", "7", "days", "please", "help"]
    texts = [" ".join(rng.choice(words, 9)) for _ in range(600)]
    y = ["card" in text for text in texts]
    texts[0] += " 4929135"
    texts[1] += " 4929135"
    model = NoveltyAbstainer(DummyClassifier()).fit(texts[:400], y[:400])
    assert flagged(model, texts[400:]) < 0.04
    assert flagged(model, ["7", "", "?"]) == 1
    kept = np.isin(
        hash_terms(["card", "4929"], "characters"), model._table.readers[0].hashes
    )
    assert kept.tolist() == [True, False]
