import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_humble import ThresholdAbstainer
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
    with pytest.warns(UserWarning, match="sorted by none"):
        backtest(MODEL, FRAME.sample(frac=1, random_state=0), Y)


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
