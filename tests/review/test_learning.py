"""Comparing models on the reviewers' labels, and retraining with them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue, replay
from sklearn_humble.review._queue import comparing

LIMIT = 0.1
SLOPES = np.array([2, 1.5, 0, 0, 0, 0, 0, 0])


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, len(SLOPES)))
    return X, (rng.random(n_rows) < expit(X @ SLOPES)) * 1


def linear(*slopes):
    model = LogisticRegression().fit(*table(20))
    model.coef_, model.intercept_ = np.pad([slopes], [(0, 0), (0, 6)]), np.zeros(1)
    return model


WEAK, TRUE = linear(1.5, 0.2), linear(2, 1.5)


def reviewed(model, X, y, finished=1.0, **params):
    """Return a queue with the labels of the first part of its list."""
    params = {"max_risk": LIMIT, "audit": 0.2, "random_state": 0} | params
    queue = ReviewQueue(model, **params)
    routed = queue.route(X)
    asked = np.flatnonzero(routed["abstained"] | routed["audit"])
    asked = asked[np.argsort(-routed["priority"][asked])][: int(finished * len(asked))]
    queue.feedback(asked, y[asked], new_classes=True)
    return queue


def best_coverage(model):
    X, y = table(200_000, seed=99)
    z = model.decision_function(X)
    wrong = ((z > 0) != y)[np.argsort(-abs(z))]
    return np.mean(wrong.cumsum() <= LIMIT * np.arange(1, len(y) + 1))


def test_the_interval_holds_the_true_difference(monkeypatch):
    monkeypatch.setattr(comparing, "_N_REPLICATES", 100)
    truth, results = best_coverage(TRUE) - best_coverage(WEAK), []
    for seed in range(10):
        X, y = table(1200, seed)
        queue = reviewed(WEAK, X, y, audit=0.4, random_state=seed)
        results.append(queue.compare(TRUE, X, range(len(y))))
    results = pd.DataFrame(results)
    assert np.mean((results["low"] <= truth) & (truth <= results["high"])) >= 0.9
    assert results["coverage"].mean() == pytest.approx(best_coverage(TRUE), abs=0.04)
    assert results["difference"].mean() == pytest.approx(truth, abs=0.06)
    assert np.mean(results["verdict"] == "better") > 0.5


def test_the_labels_of_an_unfinished_list_stand_for_all_rows():
    X, y = table(3000)
    queue = reviewed(TRUE, X, y, finished=0.8)
    _, cases = queue._cases(X, range(len(y)))
    weight, coverage = cases.weights(), queue.status().coverage
    assert weight[~cases.audited].sum() == pytest.approx((1 - coverage) * len(y))
    assert weight[cases.audited].sum() == pytest.approx(coverage * len(y), rel=0.15)
    assert weight[np.argmax(cases.error)] == 1  # The doubtful reviews all came.
    result = queue.compare(TRUE, X, range(len(y)))
    assert result.coverage == pytest.approx(best_coverage(TRUE), abs=0.1)


def test_compare_gives_each_verdict_and_changes_nothing():
    X, y = table(1500)
    queue, order = reviewed(TRUE, X, y), np.random.default_rng(0).permutation(len(y))
    before = queue.__getstate__()
    same = queue.compare(TRUE, X, range(len(y)))
    assert (same.difference, same.verdict) == (0, "too few rows to tell")
    worse = queue.compare(linear(-2, -1.5), X, range(len(y)))
    assert (worse.coverage, worse.verdict) == (pytest.approx(0, abs=0.02), "worse")
    assert queue.compare(linear(-2, -1.5), X[order], order) == worse
    few = queue.compare(linear(-2, -1.5), X[:30], range(30))
    assert (few.low, few.high, few.verdict) == (-1, 1, "too few rows to tell")
    assert_equal(queue.__getstate__(), before)


def test_compare_keeps_the_limits_on_misses_and_by_group():
    X, y = table(3000)
    limits = {"max_risk": None, "max_miss": {1: 0.02}, "by": lambda X: X[:, 7] > 0}
    result = reviewed(WEAK, X, y, audit=1, **limits).compare(TRUE, X, range(len(y)))
    z, answered = X @ SLOPES, []
    for group in (X[:, 7] > 0, X[:, 7] <= 0):
        cut = np.quantile(z[group & (y == 1)], 0.02)
        answered += list((z[group] > 0) | (z[group] < cut))
    assert result.coverage == pytest.approx(np.mean(answered), abs=0.03)


def test_rows_that_do_not_fit_their_ids_are_named():
    X, y = table(300)
    queue = reviewed(WEAK, X, y)
    before = queue.__getstate__()
    with pytest.raises(ValueError, match="in the order of X"):
        queue.compare(TRUE, X[::-1], range(300))
    with pytest.raises(ValueError, match="in the order of X"):
        queue.retrain(X, range(300)[::-1])
    assert_equal(queue.__getstate__(), before)
    with pytest.warns(UserWarning, match="left out"):
        result = queue.compare(TRUE, np.r_[X[:60][::-1], X[60:]], range(300))
    assert result == queue.compare(TRUE, X[60:], range(60, 300))
    with pytest.raises(ValueError, match="None of these 2 rows"):
        queue.compare(TRUE, X[:2], ["a", "b"])
    with pytest.raises(ValueError, match="2 for 300"):
        queue.retrain(X, [0, 1])


def test_rows_with_other_cells_are_refused_however_they_are_scored():
    X, y = table(300)
    queue = reviewed(WEAK, X, y)
    X[:, 7] += 1  # The model gives this column no weight.
    with pytest.raises(ValueError, match="as they were routed"):
        queue.compare(TRUE, X, range(300))


def test_a_retraining_straight_after_a_swap_has_no_rows_to_judge_on():
    X, y = table(300)
    queue = reviewed(WEAK, X, y)
    assert np.isfinite(queue.retrain(X, range(300)).coverage)
    again = queue.retrain(X, range(300))
    assert_equal([again.coverage, again.difference, again.swapped], [np.nan, np.nan, True])


class Recorder(LogisticRegression):
    seen = []  # noqa: RUF012

    def fit(self, X, y):
        self.seen.append(np.asarray(X)[:, -1].copy())
        return super().fit(X, y)


def test_retrain_judges_on_unseen_rows_and_fits_in_time_order():
    X, y = table(1530)
    X[:, -1] = np.arange(len(y)) / len(y)
    queue = reviewed(Recorder().fit(X[:30], y[:30]), X[30:], y[30:])
    Recorder.seen.clear()
    order = np.random.default_rng(0).permutation(1500)
    result = queue.retrain(X[30:][order], order, X_past=X[:30], y_past=y[:30])
    judged, final = Recorder.seen
    labelled = queue.records(state="labelled")["id"].astype(int)
    assert_equal(final, np.r_[X[:30, -1], X[30 + labelled, -1]])
    assert_equal(judged, final[: len(final) - len(labelled) // 3])
    assert (result.swapped, result.version, queue.version) == (True, "2", "2")
    assert result.difference > 0
    assert (queue.model, queue.version) == (result.model, "2")


def test_retrain_keeps_the_wrappers_and_takes_up_a_new_class():
    X, y = table(1200)
    X, names = pd.DataFrame(X).add_prefix("x"), np.array(["no", "yes"])[y]
    model = make_pipeline(
        StandardScaler(), ThresholdAbstainer(LogisticRegression(), threshold=0.7)
    ).fit(X[:200], names[:200])
    later = np.where(X["x2"][200:] > 1.3, "other", names[200:])
    queue = reviewed(model, X[200:], later)
    past = {"X_past": X[:200].iloc[:, ::-1], "y_past": names[:200].tolist()}
    result = queue.retrain(X[200:], range(1000), **past)
    assert repr(result.model) == repr(model)
    assert result.model.classes_.tolist() == ["no", "other", "yes"]
    assert model.classes_.tolist() == ["no", "yes"]
    assert queue.route(X[:1].assign(x2=9))["candidate_1"].tolist() == ["other"]


def test_a_worse_or_failed_fit_changes_nothing(monkeypatch):
    X, y = table(1500)
    queue = reviewed(TRUE, X, y)
    before, (X_past, y_past) = queue.__getstate__(), table(5000, seed=1)
    result = queue.retrain(X, range(len(y)), X_past=X_past, y_past=1 - y_past)
    assert (result.verdict, result.swapped, result.version) == ("worse", False, None)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LogisticRegression, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        queue.retrain(X, range(len(y)))
    assert queue.model is TRUE
    assert_equal(queue.__getstate__(), before)


def test_retrain_refuses_what_cannot_learn():
    X, y = table(200)
    frozen = ThresholdAbstainer(FrozenEstimator(TRUE), threshold=0.8).fit(X)
    with pytest.raises(ValueError, match="frozen"):
        reviewed(frozen, X, y).retrain(X, range(200))
    P = TRUE.predict_proba(X)
    with pytest.raises(ValueError, match="from elsewhere"):
        reviewed(ThresholdAbstainer("precomputed").fit(P, y), P, y).retrain(P, range(200))
    with pytest.raises(ValueError, match="together"):
        reviewed(TRUE, X, y).retrain(X, range(200), X_past=X)


def test_replay_shows_what_retraining_brings():
    X, y = table(3020)
    model = clone(TRUE).fit(X[:20], y[:20])
    queue = ReviewQueue(model, max_risk=LIMIT, audit=0.2, random_state=0)
    how = {"batch_size": 500, "delay": 0}
    plain = replay(queue, X[20:], y[20:], **how)
    past = {"X_past": X[:20], "y_past": y[:20]}
    learning = replay(queue, X[20:], y[20:], retrain_every=1000, **past, **how)
    assert learning["swapped"].tolist() == [False, False, True, False, True, False]
    assert learning["coverage"][2:].mean() > plain["coverage"][2:].mean() + 0.1
    assert queue.model is model
