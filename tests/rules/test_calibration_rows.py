"""Which rows a guarantee is set on: all folds, periods of time, and copies of texts."""

import io

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_humble import (
    CascadeAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
    choose_threshold,
    decide,
)
from sklearn_humble._rules.guarantee import meet_guarantee, meet_miss
from sklearn_humble._rules.scored import ScoredRows
from sklearn_humble._wrapping.cross_fit import FitJob, make_splits
from sklearn_humble._wrapping.nesting import limits_of


def draw(n_rows, rng):
    X = rng.normal(size=(n_rows, 2))
    return X, (2 * X[:, 0] + rng.logistic(size=n_rows) > 0).astype(int)


@pytest.mark.filterwarnings("ignore:No threshold can be certified")
@pytest.mark.parametrize("target", [{"max_risk": 0.1}, {"max_miss": {1: 0.1}}])
def test_cross_calibration_keeps_the_limit_and_answers_more(target):
    rng, results = np.random.default_rng(0), {"split": [], "cross": []}
    new = rng.normal(size=(20_000, 2))
    chance = expit(2 * new[:, 0])
    for seed in range(40):
        X, y = draw(800, rng)
        for name, found in results.items():
            model = ThresholdAbstainer(GaussianNB(), calibration=name, random_state=seed)
            answers = model.set_params(**target).fit(X, y).predict(new)
            if "max_risk" in target:
                excess = np.sum((np.abs(answers - chance) - 0.1)[answers >= 0])
            else:
                excess = np.sum(chance[answers == 0]) - 0.1 * chance.sum()
            found.append((np.mean(answers >= 0), excess > 0))
    split, cross = np.array(results["split"]), np.array(results["cross"])
    assert cross[:, 1].sum() <= 9  # Without a guarantee, about 20.
    assert cross[:, 0].mean() > split[:, 0].mean()
    assert cross[:, 0].std() < split[:, 0].std()


def test_the_mean_of_the_folds_decides_by_group_and_is_saved():
    X, y = draw(1500, np.random.default_rng(0))
    X[:, 1] = X[:, 1] > 0
    model = ThresholdAbstainer(
        NoveltyAbstainer(GaussianNB()), max_risk=0.15, by=1, calibration="cross", cv=3
    ).fit(X, y)
    assert (limits_of(model).n_rows, list(model.threshold_)) == (1500, [0, 1])
    each = [fold.estimator_.predict_proba(X) for fold in model.estimator_.models]
    assert_allclose(decide(model, X)["confidence"], np.mean(each, axis=0).max(axis=1))
    assert decide(model, [[99, 1]])["reason"] == "unfamiliar"
    trusted = [ThresholdAbstainer, NoveltyAbstainer]
    loaded = skops.io.load(io.BytesIO(skops.io.dumps(model)), trusted=trusted)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="no row twice"):
        model.set_params(cv=ShuffleSplit(5)).fit(X, y)


def test_the_warning_of_too_few_rows_says_which_count():
    X, y = draw(200, np.random.default_rng(0))
    with pytest.warns(UserWarning, match='Only the 40 rows that cv.*calibration="cross"'):
        ThresholdAbstainer(GaussianNB(), max_risk=0.02).fit(X, y)


def test_the_warning_of_too_many_errors_names_wrong_labels():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="labels are wrong.*retune"):
        choose_threshold(rng.random(3000) > 0.1, rng.random(3000), max_risk=0.05)


def periods(n_periods, rng):
    """Return 400 rows a period, in each of which the model is more or less often right."""
    time = np.repeat(np.arange(n_periods), 400)
    confidence = rng.uniform(0.5, 1, len(time))
    error = (1 - confidence) * np.exp(rng.normal(-0.5, 0.4, n_periods))[time]
    correct = 1.0 * (rng.random(len(time)) > error)
    rows = ScoredRows.of(confidence, correct, np.ones(len(time)))
    return rows._replace(time=time, predicted=1 - correct.astype(int))


@pytest.mark.parametrize("kind", ["max_risk", "max_miss"])
def test_if_periods_are_alike_the_next_seldom_exceeds_the_limit(kind):
    rng, exceeded = np.random.default_rng(0), {0: 0, 9: 0}
    for _ in range(150):
        past, new = periods(9, rng), periods(1, rng)
        for n_periods in exceeded:
            if kind == "max_risk":
                choice = meet_guarantee(past, 0.1, 0.1, 0.5, n_periods=n_periods)
            else:
                choice = meet_miss(past, 0, 0.05, 0.1, n_periods)
            answered = new.answered(choice.threshold)
            allowed = 0.1 * answered.sum() if kind == "max_risk" else 0.05 * 400
            exceeded[n_periods] += np.sum(answered & (new.correct == 0)) > allowed
    assert exceeded[9] <= 0.15 * 150
    assert exceeded[0] >= 0.25 * 150


def test_the_worst_period_keeps_a_tenth_of_the_risk_to_spare():
    rows = periods(9, np.random.default_rng(0))
    answered = rows.answered(meet_guarantee(rows, 0.1, 0.1, 0.5, n_periods=9).threshold)
    wrong = answered & (rows.correct == 0)
    risks = np.bincount(rows.time, wrong) / np.bincount(rows.time, answered)
    assert 0.08 < risks.max() <= 0.09


def test_the_worst_period_has_exactly_the_misses_that_are_allowed():
    rows = periods(9, np.random.default_rng(0))
    threshold = meet_miss(rows, 0, 0.05, 0.1, n_periods=9).threshold
    missed = rows.answered(threshold) & (rows.correct == 0)
    assert np.bincount(rows.time, missed).max() == 0.05 * 400


@pytest.mark.parametrize("kind", ["threshold", "cascade", "retune"])
def test_one_bad_period_makes_a_guarantee_stricter(kind):
    rng = np.random.default_rng(0)
    X, y = draw(4500, rng)
    inner = make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianNB())
    table = pd.DataFrame({"x": X[:, 0], "day": pd.date_range("2020", periods=4500)})
    frozen = FrozenEstimator(inner.fit(table, y))
    y[2000:2500] = np.where(abs(X[2000:2500, 0]) < 1, 1 - y[2000:2500], y[2000:2500])

    def fit(rows):
        if kind == "cascade":
            return CascadeAbstainer([("a", frozen)], gamma=0.5, max_risk=0.2).fit(rows, y)
        model = ThresholdAbstainer(frozen, max_risk=0.2).fit(rows, y)
        return model.retune(rows, y) if kind == "retune" else model

    timed, unordered = fit(table), fit(table.assign(day=table["day"][0]))
    assert (limits_of(timed).n_periods, limits_of(unordered).n_periods) == (9, 0)
    risks = []
    for model in timed, unordered:
        answers = model.predict(table[2000:2500])
        risks.append(np.mean((answers != y[2000:2500])[answers >= 0]))
    assert risks[0] <= 0.2 < risks[1]


def test_a_budget_is_met_when_nearly_all_rows_are_of_one_day():
    X, y = draw(6000, np.random.default_rng(0))
    days = pd.date_range(end="2024-03-01", periods=21)[np.minimum(np.arange(6000), 20)]
    table = pd.DataFrame({"x": X[:, 0], "day": days})
    inner = make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianNB())
    model = ThresholdAbstainer(inner, coverage=0.8).fit(table[:3000], y[:3000])
    assert model.predict_abstention(table[3000:]).mean() == pytest.approx(0.2, abs=0.025)


def test_the_last_of_five_years_calibrates_in_nine_periods(small):
    X, y = draw(1500, np.random.default_rng(0))
    table = pd.DataFrame({"x": X[:, 0], "year": 2020 + np.arange(1500) % 5})
    network = small(time_column="year", n_networks=2, max_iter=5)
    limits = limits_of(ThresholdAbstainer(network, max_risk=0.6).fit(table, y))
    assert (limits.n_rows, limits.n_periods) == (300, 9)


READER = HumbleMLPClassifier(text_features=["text"])


def tickets(numbers):
    return pd.DataFrame({"text": [f"about my order {i} of item {i * 7}" for i in numbers]})


@pytest.mark.parametrize(
    "model",
    [
        READER,
        make_pipeline(FunctionTransformer(), READER),
        CascadeAbstainer([("a", GaussianNB()), ("b", READER)]),
    ],
)
@pytest.mark.parametrize("guarantee", [False, True])
def test_copies_of_a_text_share_a_fold_and_are_tested_once(model, guarantee):
    text = np.random.default_rng(0).permutation(800) % 200
    job = FitJob(model, tickets(text), text % 2, {})
    for train, test in make_splits(job, 5, 0, guarantee=guarantee):
        assert not np.isin(text[test], text[train]).any()
        assert (len(set(text[test])), len(test)) == (40, 40 if guarantee else 160)


def test_a_form_letter_is_in_the_calibration_rows_as_often_as_in_all():
    text = np.where(np.arange(1500) % 5, np.arange(1500), 0)
    job = FitJob(READER, tickets(text), text % 2, {})
    for _, test in make_splits(job, 5, 0, guarantee=True):
        assert len(test) == 300
        assert np.mean(text[test] == 0) == pytest.approx(0.2, abs=0.06)


def test_a_number_that_the_rows_follow_is_named():
    X, y = draw(300, np.random.default_rng(0))
    table = pd.DataFrame({"x": X[:, 0], "policy": np.arange(300)})
    with pytest.warns(UserWarning, match="follow the column 'policy'.* splitter as cv"):
        ThresholdAbstainer(GaussianNB()).fit(table, y)
