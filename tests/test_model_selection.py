from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_humble import CascadeAbstainer, ThresholdAbstainer
from sklearn_humble.model_selection import backtest
from sklearn_humble.plot import BacktestDisplay
from sklearn_humble.review import ReviewQueue, replay

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 1))
Y = (X[:, 0] + RNG.normal(0, 0.2, 1200) > 0) ^ (np.arange(1200) >= 1000)
DAYS = np.datetime64("2020-01-01", "ms") + np.arange(1200) // 7 * np.timedelta64(1, "D")
FRAME = pd.DataFrame({"x": X[:, 0], "day": DAYS})
MODEL = make_pipeline(make_column_transformer(("passthrough", [0])), LogisticRegression())


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()])
def test_matches_scikit_learn_on_a_plain_classifier(model):
    accuracy = cross_val_score(model, X, Y, cv=TimeSeriesSplit(5))
    assert_allclose(backtest(model, X, Y)["risk"], 1 - accuracy)
    assert_allclose(backtest(model, X, Y, cv=TimeSeriesSplit(5))["risk"], 1 - accuracy)


def test_follows_dates_and_keeps_a_day_together():
    periods = backtest(MODEL, FRAME, Y)
    assert not (periods["start"] % 7).any()
    assert_equal(periods["first_date"], DAYS[periods["start"]])
    assert_equal(backtest(MODEL, FRAME[::-1], Y[::-1]), periods)
    assert_equal(backtest(MODEL, pl.DataFrame({"x": X[:, 0], "day": DAYS}), Y), periods)


def test_refuses_shuffled_dates_unless_it_is_told_the_time():
    shuffled = FRAME.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="sorted by none"):
        backtest(MODEL, shuffled, Y)
    assert len(backtest(MODEL, shuffled.set_axis(DAYS), Y)["risk"]) == 5


def test_a_group_is_never_on_both_sides():
    rng = np.random.default_rng(0)
    patient = rng.integers(200, size=1200)  # Patients come back all the time.
    X, y = rng.normal(size=(200, 3))[patient], rng.integers(2, size=200)[patient]
    by_heart = KNeighborsClassifier(1)
    assert backtest(by_heart, X, y)["risk"][-1] < 0.05
    periods = backtest(by_heart, X, y, groups=pd.Series(patient).astype(str))
    assert 0.4 < periods["risk"].mean() < 0.6
    assert_equal(periods["start"], np.arange(200, 1200, 200))
    assert (periods["n_groups"] <= periods["n_rows"]).all()


def test_intervals_count_groups():
    patient = np.arange(1200) // 8
    single = backtest(LogisticRegression(C=1e6), X[:150], Y[:150], cv=2)
    periods = backtest(
        LogisticRegression(C=1e6), X[patient], Y[patient], cv=2, groups=patient
    )
    assert periods["n_groups"].tolist() == [50, 50]
    for name in "risk", "risk_low", "risk_high":
        assert_allclose(periods[name], single[name])


def test_groups_reach_the_model_and_are_checked():
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    assert len(backtest(search, X, Y, cv=1, groups=np.arange(1200) // 8)["risk"]) == 1
    with pytest.raises(ValueError, match="for each of 1200 rows, got 3"):
        backtest(search, X, Y, groups=[1, 2, 3])
    with pytest.raises(ValueError, match="all of one group"):
        backtest(search, X, Y, groups=np.arange(1200) // 900)


@pytest.mark.parametrize("cv", [KFold(3), 0, 2.5, 1200])
def test_refuses_periods_that_are_not_in_the_future(cv):
    with pytest.raises(ValueError, match="cv must"):
        backtest(MODEL, FRAME, Y, cv=cv)


def test_shows_when_the_promise_broke():
    periods = backtest(
        ThresholdAbstainer(MODEL, max_risk=0.2, random_state=0), FRAME, Y, cv=2
    )
    display = BacktestDisplay(pd.DataFrame(periods)).plot()
    assert display.broken_.tolist() == [False, True]
    assert_equal(display.lines_["risk"].get_ydata()[::2], periods["risk"])


def test_pools_the_batches_of_a_replay():
    queue = ReviewQueue(LogisticRegression().fit(X[:200], Y[:200]), random_state=0)
    fine, coarse = (replay(queue, X, Y, batch_size=size) for size in (25, 75))
    display = BacktestDisplay(fine).plot()
    assert_allclose(display.lines_["risk"].get_ydata()[::2], coarse["risk"])
    with pytest.raises(ValueError, match="empty"):
        BacktestDisplay(queue.history_).plot()


@pytest.mark.parametrize("nest", ["pipeline", "cascade"])
def test_follows_a_time_column_at_any_depth(small, nest):
    order = np.random.default_rng(0).permutation(1200)
    frame, network = (
        pd.DataFrame({"x": X[:, 0], "t": np.arange(1200)}),
        small(time_column="t"),
    )
    model = make_pipeline(FunctionTransformer(), network)
    if nest == "cascade":
        model = CascadeAbstainer([("cheap", MODEL), ("dear", network)], cv=2)
    periods = backtest(
        model, frame.iloc[order], Y[order], cv=[(range(1000), range(1000, 1200))]
    )
    assert periods["risk"] > 0.8


def test_a_gap_in_rows_is_that_of_scikit_learn():
    y = Y ^ (np.arange(1200) // 200 % 2 == 0)
    accuracy = cross_val_score(MODEL, X, y, cv=TimeSeriesSplit(5, gap=150))
    assert_allclose(backtest(MODEL, X, y, gap=150)["risk"], 1 - accuracy)


@pytest.mark.parametrize(
    "gap", [timedelta(10), np.timedelta64(240, "h"), pd.Timedelta(days=10)]
)
def test_a_gap_in_time_leaves_out_whole_days(gap):
    assert_equal(backtest(MODEL, FRAME, Y, gap=gap), backtest(MODEL, FRAME, Y, gap=70))


@pytest.mark.parametrize(
    ("rows", "gap", "message"),
    [
        (X, timedelta(1), "needs rows that follow dates"),
        (FRAME, timedelta(-1), "at least 0"),
        (FRAME, np.timedelta64(3), "needs a unit"),
        (FRAME, "30D", "got '30D'"),
        (FRAME, -1, "got -1"),
        (FRAME, timedelta(100), "leaves no training rows"),
    ],
)
def test_refuses_a_bad_gap(rows, gap, message):
    with pytest.raises(ValueError, match=message):
        backtest(MODEL, rows, Y, gap=gap)


def test_shows_limits_on_misses_by_class_and_by_group():
    frame = FRAME.assign(shop=["north", "south"] * 600)
    y = np.where(Y, "high", "low")  # These must not clash with risk_high and risk_low.
    misses = {"north": {"high": 0.1}, "south": {"high": 0.2}}
    model = ThresholdAbstainer(
        MODEL, max_risk={"high": 0.3, "low": 0.3}, max_miss=misses, by="shop", delta=None
    )
    periods = backtest(model, frame, y, cv=2)
    start, fitted = (
        periods["start"][-1],
        model.fit(frame[: periods["start"][-1]], y[: periods["start"][-1]]),
    )
    true, answer, north = (
        y[start:],
        fitted.predict(frame[start:]),
        frame["shop"][start:] == "north",
    )
    missed = answer == "low"
    assert periods["miss_high"][-1] == missed[true == "high"].mean()
    assert periods["miss_high[north]"][-1] == missed[(true == "high") & north].mean()
    assert periods["class_risk_low"][-1] == (true[missed] == "high").mean()
    assert periods["max_miss_high[south]"].tolist() == [0.2, 0.2]
    assert periods["max_class_risk_low"].tolist() == [0.3, 0.3]
    assert np.isnan(periods["max_miss_high"]).all()
    display = BacktestDisplay(pl.DataFrame(periods)).plot()
    assert display.broken_.tolist() == [False, True]
    assert_equal(
        display.lines_["class_risk_low"].get_ydata()[::2], periods["class_risk_low"]
    )


def test_follows_an_index_of_dates_in_its_own_zone():
    days = pd.date_range("2024-01-01", periods=1200, tz="Europe/Berlin")
    frame = pd.DataFrame(X, index=days)
    periods = backtest(LogisticRegression(), frame[::-1], Y[::-1])
    assert_equal(periods["risk"], backtest(LogisticRegression(), X, Y)["risk"])
    assert_equal(periods["first_date"], days.tz_localize(None).to_numpy()[200::200])


def test_runs_on_few_distinct_times(small):
    frame = pd.DataFrame({"x": X[:, 0], "year": 2020 + np.arange(1200) // 400})
    model = small(time_column="year")
    assert backtest(model, frame, Y)["start"].tolist() == [400, 800]
    queue = ReviewQueue(model.fit(frame[:800], Y[:800]))
    assert replay(queue, frame[800:], Y[800:])["stop"].tolist() == [200, 400]


@pytest.mark.parametrize("n_early", [50, 1150])
def test_a_time_that_holds_most_rows_stays_whole(n_early):
    days = DAYS[0] + np.timedelta64(1, "D") * np.repeat(
        [0, 1, 2], [n_early, 1190 - n_early, 10]
    )
    periods = backtest(MODEL, FRAME.assign(day=days), Y)
    assert periods["start"].tolist() == [n_early]


def test_a_guarantee_on_groups_is_judged_by_group():
    # One patient of the later period has half of its rows, and all of them are wrong.
    x = np.tile([-2.0, 2.0], 400) + np.random.default_rng(0).normal(0, 0.1, 800)
    y, patient = (x > 0) ^ (np.arange(800) >= 600), np.minimum(np.arange(800), 600)
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.2, random_state=0)
    periods = backtest(model, x[:, None], y, cv=1, groups=patient)
    assert_allclose(periods["risk"], 1 / 201)
