"""Comparing models on the reviewers' labels, and retraining with them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import CascadeAbstainer, CostAbstainer, ThresholdAbstainer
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
    assert weight.sum() == pytest.approx(len(y))
    assert weight[cases.answered].sum() == pytest.approx(coverage * len(y), rel=0.2)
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


def poor_start(model=None, n_rows=3000, seed=0, **params):
    """Return a queue whose model learnt from 20 rows, its routed rows, and that past."""
    X_past, y_past = table(20)
    X, y = table(n_rows, seed + 1)
    model = clone(TRUE if model is None else model).fit(X_past, y_past)
    return reviewed(model, X, y, **params), X, {"X_past": X_past, "y_past": y_past}


def test_a_few_reviews_swap_nothing(caplog):
    X, y = load_digits(return_X_y=True)
    model = LinearDiscriminantAnalysis().fit(X[:1000], y[:1000])
    queue = ReviewQueue(model, max_risk=0.05, random_state=0)
    queue.route(X[1000:])
    ids = queue.claim("kim", 30)["id"].astype(int)
    queue.feedback(ids, y[1000:][ids])
    with caplog.at_level("INFO", "sklearn_humble.review"):
        result = queue.retrain(X[1000:], range(797))
    assert (result.swapped, result.version, result.model) == (False, None, None)
    assert "10 labels, and 50 are needed" in result.reason
    assert result.reason in caplog.messages
    assert queue.model is model


def test_a_retraining_straight_after_a_swap_has_no_rows_to_judge_on():
    queue, X, past = poor_start()
    first = queue.retrain(X, range(len(X)), **past)
    assert first.swapped
    past["y_past"] = past["y_past"][::-1]
    again = queue.retrain(X, range(len(X)), **past)
    assert_equal([again.coverage, again.difference, again.swapped], [np.nan, np.nan, False])
    assert "0 labels" in again.reason
    assert queue.model is first.model


def test_answers_that_nobody_audits_are_not_handed_to_a_new_model():
    model = ThresholdAbstainer(LogisticRegression(), threshold=0.9)
    queue, X, _ = poor_start(model, max_risk=None, audit=0)
    result = queue.retrain(X, range(len(X)))
    assert not result.swapped
    assert "0 audits of the answers" in result.reason


def test_the_rows_that_went_to_people_are_enough_but_not_the_reviews_alone():
    X_past, y_past = table(1500, seed=5)
    X_past[:, 1] = 0
    model = ThresholdAbstainer(LogisticRegression(), coverage=0.7, random_state=0)
    X, y = table(5000)
    queue = reviewed(model.fit(X_past, y_past), X, y, max_risk=None)
    records = pd.DataFrame(queue.records(state="labelled"))
    asked = records["id"].to_numpy(int)
    whole, part = (queue.compare(TRUE, X[ids], ids) for ids in (np.arange(5000), asked))
    assert part.coverage == pytest.approx(whole.coverage, abs=0.02)

    reviews = asked[records["abstained"]]
    result = queue.retrain(X[reviews], reviews)
    assert "none of the rows that were answered" in result.reason
    assert queue.retrain(X[asked], asked).swapped
    abstained = queue.model.predict_abstention(table(9000, seed=7)[0])
    assert abstained.mean() == pytest.approx(0.3, abs=0.05)


def test_better_clones_take_over_and_worse_ones_do_not(monkeypatch):
    monkeypatch.setattr(comparing, "_N_REPLICATES", 20)
    swapped = {"better": [], "worse": []}
    for seed in range(5):
        queue, X, past = poor_start(n_rows=1500, seed=seed)
        swapped["better"].append(queue.retrain(X, range(1500), **past).swapped)
        X, y = table(1500, seed)
        X_past, y_past = table(1000, seed + 50)
        X_past[:, 1] *= -1  # The clone learns little of this column.
        result = reviewed(TRUE, X, y).retrain(X, range(1500), X_past=X_past, y_past=y_past)
        swapped["worse"].append(result.swapped)
    assert all(swapped["better"])
    assert not any(swapped["worse"])


def test_a_lost_class_and_other_spellings_are_refused_by_name():
    X, y = table(1700)
    names = np.array(["approved", "declined"])[y]
    y_past = np.where(X[:200, 2] > 1.5, "fraud", names[:200])
    queue = reviewed(LogisticRegression().fit(X[:200], y_past), X[200:], names[200:])
    before = queue.__getstate__()
    with pytest.raises(ValueError, match=r"would lose \['fraud'\]"):
        queue.retrain(X[200:], range(1500))
    assert "would lose ['fraud']" in queue.retrain(X[200:240], range(40)).reason
    misspelt = [name.removesuffix("d") if name != "fraud" else name for name in y_past]
    with pytest.raises(ValueError, match=r"labels \['approve', 'decline'\]"):
        queue.retrain(X[200:], range(1500), X_past=X[:200], y_past=misspelt)
    assert_equal(queue.__getstate__(), before)
    periods = replay(
        queue, X[200:], names[200:], batch_size=500, delay=0, retrain_every=500
    )
    assert not periods["swapped"].any()


def retrained_with_its_own_rule(model, n_rows, **params):
    """The first rows hide a column. Return the result, and the model on fresh rows."""
    X_past, y_past = table(4000, seed=5)
    X_past[:, 1] = 0
    X, y = table(n_rows, seed=6)
    queue = reviewed(model.fit(X_past, y_past), X, y, max_risk=None, **params)
    result = queue.retrain(X, range(n_rows))
    X, y = table(20_000, seed=7)
    answers = queue.model.predict(X)
    return result, np.mean(answers != -1), np.mean((answers != y)[answers != -1])


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: make_pipeline(StandardScaler(), m)]
)
def test_a_budget_in_the_model_still_means_a_share_of_all_rows(wrap):
    model = wrap(ThresholdAbstainer(LogisticRegression(), coverage=0.7, random_state=0))
    result, coverage, _ = retrained_with_its_own_rule(model, 5000, audit=0.1)
    assert result.swapped
    assert repr(result.model) == repr(model)
    assert coverage == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize(
    "model",
    [
        ThresholdAbstainer(LogisticRegression(), max_risk=0.15, random_state=0),
        CascadeAbstainer([("only", LogisticRegression())], gamma=0.5, max_risk=0.15),
    ],
    ids=["threshold", "cascade"],
)
def test_a_guarantee_in_the_model_is_set_on_a_fair_sample(model):
    model = clone(model).set_params(random_state=0)
    result, coverage, risk = retrained_with_its_own_rule(model, 6000, audit=0.2)
    assert result.swapped
    assert repr(result.model) == repr(model)
    assert 0.11 < risk <= 0.15
    assert coverage > 0.7


def test_a_guarantee_that_too_few_fair_rows_would_stop_keeps_its_model():
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.15, random_state=0)
    result, coverage, _ = retrained_with_its_own_rule(model, 3000, audit=0.015)
    assert not result.swapped
    assert "raise audit" in result.reason
    assert coverage > 0.1


def test_a_guarantee_that_answers_every_row_leaves_audits_to_train_on():
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.35, random_state=0)
    result, coverage, risk = retrained_with_its_own_rule(model, 3000, audit=0.2)
    assert (result.swapped, coverage) == (True, 1)
    assert risk < 0.22


def test_an_assigned_threshold_is_kept():
    model = ThresholdAbstainer(LogisticRegression(), coverage=0.5)
    queue, X, past = poor_start(model, max_risk=None)
    queue.model.threshold_ = 0.77
    assert queue.retrain(X, range(len(X)), **past).model.threshold_ == 0.77


def test_skipped_rows_count_as_wrong_for_both_models():
    X, y = table(4000)
    is_odd = np.arange(4000) % 20 == 0
    queue = ReviewQueue(TRUE, max_risk=LIMIT, audit=0.5, random_state=0)
    routed = queue.route(X)
    asked = routed["abstained"] | routed["audit"]
    queue.skip(np.flatnonzero(asked & is_odd))
    queue.feedback(np.flatnonzero(asked & ~is_odd), y[asked & ~is_odd])
    z = X @ SLOPES
    wrong = (((z > 0) != y) | is_odd)[np.argsort(-abs(z))]
    truth = np.mean(wrong.cumsum() <= LIMIT * np.arange(1, 4001))
    assert truth < best_coverage(TRUE) - 0.12
    assert queue.compare(TRUE, X, range(4000)).coverage == pytest.approx(truth, abs=0.06)


def test_a_pause_whose_easy_rows_still_wait_biases_nothing():
    X, y = table(6000)
    queue = reviewed(TRUE, X[:2000], y[:2000], audit=0.5)
    queue.paused = True
    routed = queue.route(X[2000:])
    done = 2000 + np.argsort(-routed["priority"])[:1500]
    queue.feedback(done, y[done])
    result = queue.compare(TRUE, X, range(6000))
    assert result.coverage == pytest.approx(best_coverage(TRUE), abs=0.07)


def test_a_rival_may_have_a_class_that_the_queue_has_never_seen():
    X, y = table(1000)
    rival = LogisticRegression().fit(X, np.where(X[:, 2] > 1.5, 2, y))
    result = reviewed(TRUE, X, y).compare(rival, X, range(1000))
    assert -0.3 < result.difference < 0.05


def test_two_cuts_are_compared_on_the_rows_that_each_model_could_rule_in_and_out():
    def rare(n_rows, seed):
        X, _ = table(n_rows, seed)
        lots = np.random.default_rng(seed + 1).random(n_rows)
        return X, (lots < expit(X @ SLOPES / 2 - 3.3)) * 1

    def best(model):
        X, y = rare(100_000, 9)
        y = y[np.argsort(model.decision_function(X))]
        n_out = np.sum(y.cumsum() <= 0.1 * y.sum())
        n_in = np.flatnonzero(y[::-1].cumsum() >= 0.15 * np.arange(1, len(y) + 1))[-1]
        return min(1, (n_out + n_in) / len(y))

    weak, good = linear(1, 0), linear(1, 0.75)
    weak.intercept_, good.intercept_ = [-3.1], [-3.3]
    X, y = rare(8000, 0)
    assert np.mean(good.predict(X)) < 0.01  # So hardly any row is likelier ill than not.
    limits = {"max_risk": {1: 0.85}, "max_miss": {1: 0.1}, "audit": 1}
    result = reviewed(weak, X, y, **limits).compare(good, X, range(8000))
    assert result.coverage == pytest.approx(best(good), abs=0.06)
    assert result.low <= best(good) - best(weak) <= result.high
    assert result.verdict == "better"


def test_a_later_retraining_learns_from_the_rows_since_the_last_swap():
    queue, X, past = poor_start(n_rows=2400)
    assert queue.retrain(X, range(2400), **past).swapped
    X_new, _ = table(1000, seed=8)
    y_new = (X_new[:, 3] > 0) * 1
    routed = queue.route(X_new)
    asked = routed["abstained"] | routed["audit"]
    queue.feedback(routed["id"][asked], y_new[asked])
    assert queue.retrain(np.r_[X, X_new], range(3400), **past).swapped


def three_teams(n_rows, seed=0):
    X, y = table(n_rows, seed)
    return X, np.where(y == 0, "billing", np.where(X[:, 2] > 0, "parcel", "post"))


def test_retraining_and_replay_follow_renamed_and_merged_classes():
    X_past, y_past = three_teams(30)
    inner = LogisticRegression(class_weight={"billing": 1.1, "parcel": 1, "post": 1})
    model = ThresholdAbstainer(
        inner, threshold={"billing": 0.6, "parcel": 0.7, "post": 0.8}
    )
    X, y = three_teams(3000, seed=1)
    queue = reviewed(model.fit(X_past, y_past), X, y)
    queue.rename_classes({"billing": "money", "post": "parcel"})

    today = pd.Series(y).replace({"billing": "money", "post": "parcel"})
    assert_equal(replay(queue, X[:600], y[:600]), replay(queue, X[:600], today[:600]))
    assert queue.compare(model, X, range(3000)).difference == 0

    result = queue.retrain(X, range(3000), X_past=X_past, y_past=np.char.upper(y_past))
    assert result.swapped
    assert result.model.classes_.tolist() == ["money", "parcel"]
    assert result.model.threshold == {"money": 0.6, "parcel": 0.8}
    assert result.model.estimator.class_weight == {"money": 1.1, "parcel": 1}
    assert model.classes_.tolist() == ["billing", "parcel", "post"]


def test_costs_follow_a_rename_by_name_and_never_by_order():
    X, y = three_teams(3000, seed=1)
    names = ["billing", "parcel", "post"]
    costs = pd.DataFrame([[0, 1, 1], [2, 0, 1], [3, 1, 0]], names, names)

    def retrained(cost_matrix, mapping):
        model = CostAbstainer(LogisticRegression(), cost_matrix=cost_matrix)
        queue = reviewed(model.fit(*three_teams(30)), X, y, max_risk=None)
        return queue.rename_classes(mapping).retrain(X, range(3000)).model

    model = retrained(costs, {"billing": "tills"})
    assert model.classes_.tolist() == ["parcel", "post", "tills"]
    assert model.costs_[:, :3].tolist() == [[0, 1, 2], [1, 0, 3], [1, 1, 0]]
    for case in (costs.to_numpy(), {"billing": "tills"}), (costs, {"post": "parcel"}):
        with pytest.raises(ValueError, match="cost_matrix cannot be carried over"):
            retrained(*case)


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
