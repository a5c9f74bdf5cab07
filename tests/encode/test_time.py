"""Rows in time order: the folds, the trend, the wrappers and the guard."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer
from sklearn_humble._encode import trends
from sklearn_humble._encode.time_order import find_times
from sklearn_humble._folds import assign_folds, time_blocks
from sklearn_humble._wrapping.cross_fit import FitJob, calibration_split, make_splits


def monthly(seed, n_rows=1500):
    """A base rate that is drawn afresh each month gives the label away to a date."""
    rng, when = (
        np.random.default_rng(seed),
        pd.date_range("2023-01-01", "2023-12-31", n_rows),
    )
    x = rng.normal(size=n_rows)
    y = x + rng.normal(0, 1.5, 13)[when.month] + rng.logistic(size=n_rows) > 0
    return pd.DataFrame({"x": x, "when": when}), y


def growing(n_rows=1500):
    rng, X = np.random.default_rng(0), monthly(0, n_rows)[0]
    return X, X["x"] + np.linspace(-3, 3, n_rows) + rng.logistic(size=n_rows) > 0


X, y = monthly(0)
SHUFFLED = np.random.default_rng(0).permutation(len(y))
UNIX = (X["when"] - pd.Timestamp(0)) // pd.Timedelta(seconds=1)
IN_ORDER = np.arange(len(y))


@pytest.mark.parametrize(
    ("table", "found"),
    [
        (X, 1),
        (X[::-1], 1),
        (X.assign(when=X["when"].dt.floor("7D")), 1),
        (X.assign(when=X["when"].mask(X["x"] > 1)), 1),
        (pl.DataFrame({"when": X["when"].dt.date.tolist()}), 0),
        (X.astype({"when": str}).to_numpy().tolist(), 1),
        (X.assign(born=X["when"].to_numpy()[SHUFFLED])[["born", "when"]], 1),
        (X.iloc[SHUFFLED], None),
        (X.assign(when=X["when"][0]), None),
        (X.assign(when=range(len(X))), None),
        (X.iloc[np.r_[1, 0, IN_ORDER[2:]]], 1),
        (X.iloc[np.r_[IN_ORDER[1:], 0]], 1),
        (X.iloc[np.r_[IN_ORDER, SHUFFLED[:300]]], 1),
        (X[["x"]].assign(ts=UNIX), 1),
        (X[["x"]].assign(ts=UNIX).iloc[SHUFFLED], None),
        (X[["x"]].assign(revenue=UNIX), None),
        (X.assign(when=UNIX * 1000).to_numpy(), None),
        (X[["x"]].assign(time=IN_ORDER), 1),
        (X[["x"]].assign(createdAt=IN_ORDER), 1),
        (X[["x"]].assign(income=IN_ORDER * 100), None),
        (X[["x"]].assign(response_time=IN_ORDER, income_per_year=IN_ORDER), None),
        (X.assign(month=X["when"].dt.month)[["month", "when"]], 1),
    ],
)
def test_which_column_is_found(table, found):
    assert getattr(find_times(table), "position", None) == found


def test_small_shuffled_tables_are_not_taken_for_time_order():
    rng = np.random.default_rng(0)
    assert not any(find_times(X.iloc[rng.permutation(25)]) for _ in range(100))


def test_an_index_of_dates_is_followed_in_its_own_zone(small):
    indexed = X.set_index("when").tz_localize("Asia/Tokyo")[::-1]
    times = find_times(indexed)
    assert (times.position, times.name, str(times.zone)) == (None, "when", "Asia/Tokyo")
    assert_allclose(times.values, UNIX[::-1] - 9 * 3600, atol=1, rtol=0)
    assert small(max_iter=1, gamma=0).fit(indexed, y[::-1]).time_column_ == "when"
    assert find_times(indexed.iloc[SHUFFLED]) is None
    assert find_times(indexed.iloc[SHUFFLED], "when").position is None
    as_text = indexed.reset_index().astype({"when": str})
    assert find_times(as_text).zone.utcoffset(None) == pd.Timedelta(hours=9)


@pytest.mark.parametrize("unit", [1, 1000])
def test_unix_times_give_the_model_of_the_same_dates(small, unit):
    dates, numbers = X.assign(when=X["when"].dt.floor("s")), X.assign(when=UNIX * unit)
    model = small(max_iter=3, gamma=0, time_column="when")
    models = [clone(model).fit(table, y) for table in (dates, numbers)]
    assert models[1].columns_["kind"].tolist() == ["numbers", "time"]
    assert_allclose(models[1].predict_proba(numbers), models[0].predict_proba(dates))


def test_a_revenue_in_the_range_of_unix_times_is_an_amount(small):
    firms = X[["x"]].assign(revenue=np.linspace(0.7e9, 2.4e9, len(X)))
    is_large = firms["revenue"] > 2.2e9
    with pytest.warns(UserWarning, match="follow the column 'revenue'"):
        model = small(max_iter=5).fit(firms, is_large)
    assert model.time_column_ is None
    assert model.score(firms, is_large) > 0.95


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (
            X[["x"]].assign(order_dt=X["when"].dt.strftime("%Y%m%d").astype(int)),
            "'order_dt', from 20230101 to 20231231",
        ),
        (pl.DataFrame({"x": X["x"], "PolicyNumber": 9000 - IN_ORDER}), "'PolicyNumber'"),
        (X[["x"]].assign(seen=UNIX.mask(X["x"] > 1), kind="a"), "'seen'"),
        (X.assign(when=UNIX + 1e6 * X["x"]).to_numpy(), "1, from"),
    ],
)
def test_a_number_that_the_rows_follow_is_named(small, table, named):
    model = small(max_iter=1, gamma=0)
    with pytest.warns(UserWarning, match=f"follow the column {named}.*time_column"):
        model.fit(table, y)
    assert model.set_params(time_column=1).fit(table, y).time_column_ is not None
    assert model.set_params(time_column=None).fit(table, y).time_column_ is None


def test_sorted_codes_and_a_number_beside_the_time_are_not_named(small):
    stores = X.assign(store=IN_ORDER // 100)
    small(max_iter=1, gamma=0).fit(stores, y)
    small(max_iter=1, gamma=0, categorical_features=[1]).fit(stores[["x", "store"]], y)


def test_a_named_column_of_one_time_is_no_time_order():
    assert find_times(X.assign(year=2023), "year") is None


def test_a_time_that_holds_most_rows_is_cut_and_a_tiny_block_is_merged():
    one_day = np.r_[np.arange(20), np.full(2980, 99.0)]
    blocks = time_blocks(one_day, 5)
    assert_array_equal(np.bincount(blocks), [600] * 5)
    assert not blocks[:20].any()
    assert len(set(blocks[-50:])) == 5  # The rows of that day may be sorted by label.
    two_days = np.r_[np.arange(20), np.repeat([98.0, 99.0], 1490)]
    assert_array_equal(time_blocks(two_days, 5), two_days == 99)


def test_a_trend_that_tells_much_is_named_when_it_is_set_aside(small):
    """Only the newest customers leave, which no earlier block shows."""
    customers = X.rename(columns={"when": "joined"}).assign(tenure=-IN_ORDER)
    leaves = np.random.default_rng(0).random(len(X)) < np.where(IN_ORDER > 1300, 0.9, 0.1)
    with pytest.warns(UserWarning, match=r"\['joined', 'tenure'\].*time_column=None"):
        model = small(max_iter=1, gamma=0).fit(customers, leaves)
    assert "follows time" in model.columns_["why_not"][2]
    model.set_params(time_column="joined").fit(customers, leaves)


def test_a_level_that_swings_is_no_trend_though_it_held_for_the_last_months(small):
    level = np.array([0, -2, 2, -2, 2, -2, 0, 0, 0, 0, 3, 3, 3])[X["when"].dt.month]
    labels = X["x"] + level + np.random.default_rng(1).logistic(size=len(X)) > 0
    model = small(max_iter=2, gamma=0).fit(X, labels)
    weeks_earlier = X.assign(when=X["when"] - pd.Timedelta(weeks=20))
    assert_allclose(model.predict_proba(weeks_earlier), model.predict_proba(X), atol=1e-6)


def test_the_trial_of_a_trend_does_not_reset_the_threads_of_blas(monkeypatch):
    """Another fit may restore them meanwhile."""

    def restore_blas(*_):
        threadpool_limits(2, "blas")
        return 1.0

    monkeypatch.setattr(trends, "_loss", restore_blas)
    with threadpool_limits(1):
        columns = X[["x"]].to_numpy()
        trends._helps(columns, columns, 1 * y, IN_ORDER + 1, IN_ORDER)
        blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    assert {pool["num_threads"] for pool in blas} == {2}


@pytest.mark.parametrize("time_column", ["nowhere", 7, 1.5, "word"])
def test_a_bad_time_column_is_named(small, time_column):
    with pytest.raises(ValueError, match=f"time_column.*{time_column}"):
        small(time_column=time_column).fit(X.assign(word="a"), y)


def test_shuffled_rows_are_treated_as_without_time(small):
    rows, labels = X.iloc[SHUFFLED], y[SHUFFLED]
    auto, none = (
        small(max_iter=4, gamma=0, time_column=c).fit(rows, labels) for c in ("auto", None)
    )
    assert auto.time_column_ is None
    assert_array_equal(auto.predict_proba(X), none.predict_proba(X))


def test_the_network_is_no_surer_than_it_would_be_of_a_later_week(make_table_model):
    """Each week has its own label and its own reading, which says nothing of new weeks."""
    rng, week = np.random.default_rng(0), np.arange(1200) // 30
    X = pd.DataFrame(rng.normal(size=(40, 8))[week] + rng.normal(0, 0.1, (1200, 8)))
    X = X.add_prefix("x").assign(when=pd.date_range("2024", periods=1200, freq="h"))
    model = make_table_model(gamma=0).fit(X[:900], rng.integers(2, size=40)[week[:900]])
    assert model.predict_proba(X[900:]).max(axis=1).mean() < 0.7


def test_blocks_keep_ties_and_groups_whole_and_spread_a_late_class():
    times, rng = np.arange(1000) // 30 * 1.0, np.random.default_rng(0)
    folds = assign_folds(np.arange(1000) % 2, 5, rng, times=times)
    assert (np.diff(folds) <= 0).all()
    assert not np.diff(folds)[np.diff(times) == 0].any()
    groups = np.arange(1000) // 40
    folds = assign_folds(np.arange(1000) % 2, 5, rng, groups=groups, times=times)
    assert (np.diff(folds) <= 0).all()
    assert_array_equal(folds, folds[40 * groups])
    late = np.where(times > 30, 2, np.arange(1000) % 2)
    assert set(assign_folds(late, 5, rng, times=times)[late == 2]) == set(range(5))


@pytest.mark.parametrize("groups", [None, np.arange(1000) % 50, np.arange(1000) // 30])
def test_a_wrappers_held_out_rows_are_later_and_of_other_groups(groups):
    job = FitJob(GaussianNB(), X[:1000][::-1], y[:1000], {})
    splits = make_splits(job, 5, 0, groups=groups)
    assert len(splits) == 4
    for train, test in splits:
        assert test.max() < train.min()
        assert groups is None or not np.isin(groups[test], groups[train]).any()
    assert calibration_split(splits)[1].min() < 50


def test_a_date_that_only_memorises_is_not_used(small, capsys):
    model = small(verbose=True, gamma=0).fit(X, y)
    assert "The folds follow time, by the column 'when'." in capsys.readouterr().out
    weeks_later = X.assign(when=X["when"] + pd.Timedelta(weeks=9))
    assert_allclose(model.predict_proba(weeks_later), model.predict_proba(X))


@pytest.mark.parametrize("as_number", [False, True])
def test_a_trend_is_kept_and_stops_at_the_last_row(make_table_model, as_number):
    X, y = growing()
    week = 7 if as_number else pd.Timedelta(weeks=1)
    if as_number:
        X["when"] = np.linspace(0, 365, len(y))
    model = make_table_model(time_column="when").fit(X.iloc[SHUFFLED], y[SHUFFLED])
    last = X.assign(when=X["when"].max())
    assert model.time_column_ == "when"
    assert model.predict_proba(last)[:, 1].mean() > 0.75
    far = last.assign(when=last["when"] + 500 * week)
    assert_allclose(model.predict_proba(far), model.predict_proba(last))


def test_a_guarantee_is_set_on_the_latest_rows():
    inner = make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianNB())
    model = ThresholdAbstainer(inner, max_risk=0.6).fit(X, y)
    assert_array_equal(model.estimator_[-1].class_count_, np.bincount(y[:1200]))


def test_the_guard_does_not_flag_a_row_for_being_later():
    X, y = monthly(0, 4000)
    model = NoveltyAbstainer(DummyClassifier(), false_alarm_rate=0.05).fit(
        X[:2000], y[:2000]
    )
    assert model.predict_abstention(X[2000:]).mean() == pytest.approx(0.05, abs=0.025)
    assert model.predict_abstention(X.assign(when=pd.Timestamp(0))).all()
