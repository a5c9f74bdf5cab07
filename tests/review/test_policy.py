"""How the queue keeps its limits. Each part of the policy has a test that needs it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import expit, logit
from scipy.stats import spearmanr
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import LogisticRegression

from sklearn_humble import CostAbstainer, NoveltyAbstainer, ThresholdAbstainer
from sklearn_humble.review import ReviewQueue, replay
from sklearn_humble.review._policy import controller
from sklearn_humble.review._policy.accounts import Sums, empty_tally
from sklearn_humble.review._policy.notes import no_notes
from sklearn_humble.review._policy.recalibration import _made_rising, recalibrate

LIMIT = 0.05
may_stop = pytest.mark.filterwarnings("ignore:The queue has stopped answering")


def as_scores(z):
    return np.c_[expit(-z), expit(z)]


def stream(n_rows, seed=0, flip=0.0):
    """Return true log-odds and labels, of which a share is flipped."""
    rng = np.random.default_rng(seed)
    z = rng.normal(0, 2.5, n_rows)
    return z, (rng.random(n_rows) < expit(z)) ^ (rng.random(n_rows) < flip) * 1


def frauds(n_rows, seed=0, south=3.0):
    """The model takes frauds to stand out by 3. In the south they do so by `south`."""
    rng = np.random.default_rng(seed)
    is_fraud, is_south = rng.random(n_rows) < 0.1, rng.random(n_rows) < 0.5
    x = rng.normal(size=n_rows) + is_fraud * np.where(is_south, south, 3)
    p = expit(3 * x - 4.5 + logit(0.1))
    X = pd.DataFrame({"fraud": p, "ok": 1 - p, "region": np.where(is_south, "s", "n")})
    return X, np.where(is_fraud, "fraud", "ok")


def scores():
    return ThresholdAbstainer("precomputed", threshold=0.8).fit(np.eye(2))


def fraud_scores():
    return ThresholdAbstainer("precomputed", threshold=0.8, by="region").fit(frauds(100)[0])


def new_queue(model=None, **params):
    params = {"max_risk": LIMIT, "audit": 0.2, "random_state": 0} | params
    return ReviewQueue(model or scores(), **params)


def live(queue, X, y, size=1000, **how):
    """Route batches, and send each one's labels at once. Return the decisions."""
    batches = []
    for start in range(0, len(y), size):
        routed = queue.route(X[start : start + size], **how)
        asked = routed["chance"] * (routed["abstained"] | routed["audit"]) > 0
        labels = y[start : start + size]
        queue.feedback(routed["id"][asked], labels[asked], new_classes=True)
        wrong = ~routed["abstained"] & (routed["answer"] != labels)
        batches.append(pd.DataFrame(routed | {"wrong": wrong}))
    return pd.concat(batches, ignore_index=True)


def risk(rows):
    return rows["wrong"].sum() / (~rows["abstained"]).sum()


def coverage(rows):
    return 1 - np.mean(rows["abstained"])


def best_coverage(z, flip=0.0):
    error = np.sort(expit(-abs(z))) * (1 - 2 * flip) + flip
    return np.mean(error.cumsum() <= LIMIT * np.arange(1, len(z) + 1))


# The recalibration


@may_stop
@pytest.mark.parametrize(("scale", "flip"), [(1, 0), (8, 0), (0.1, 0), (1, 0.02)])
def test_keeps_the_limit_on_any_scores_that_rank_well(scale, flip):
    z, y = stream(12_000, flip=flip)
    later = live(new_queue(audit=0.5), as_scores(scale * z), y, size=500)[6000:]
    assert risk(later) < 1.1 * LIMIT
    assert coverage(later) > 0.7 * best_coverage(z, flip)


def test_a_less_sure_row_never_comes_out_as_safer():
    """Here the labels say that it should: the rows near a log-odds of 6 are often wrong."""
    z, y = stream(20_000)
    z, group = 2 * z, np.zeros(len(y), int)
    y = np.where((abs(abs(z) - 6) < 0.7) & (np.arange(len(y)) % 3 == 0), 1 - y, y)
    fit = recalibrate(np.log(as_scores(z)), group, y, np.ones(len(y)), np.inf)
    grid = np.linspace(0.5, 20, 500)
    confidence = fit.probabilities(np.log(as_scores(grid)), group[:500])[:, 1]
    assert np.all(np.diff(confidence) > 0)
    dipping = replace(fit, group_curves=np.where(np.arange(16) == 5, -3.0, 0)[None])
    confidence = dipping.probabilities(np.log(as_scores(grid)), group[:500])[:, 1]
    assert np.all(np.diff(confidence) > 0)


def test_a_curve_is_made_rising_by_isotonic_regression():
    rng = np.random.default_rng(0)
    curves, n_labels = (
        rng.normal(np.arange(-12, 4), 2, (5, 16)),
        rng.uniform(1, 99, (5, 16)),
    )
    results = expit(_made_rising(curves, n_labels))
    for curve, weight, result in zip(curves, n_labels, results, strict=True):
        assert_allclose(
            result, isotonic_regression(expit(curve), sample_weight=weight), 1e-5
        )


@pytest.mark.parametrize("n_groups", [1, 2])
def test_one_slip_on_a_very_sure_row_does_not_discredit_the_others(n_groups):
    z, y = stream(1000)
    z = np.append(z.clip(-6, 6), 12)
    y, group = np.append(y, 0), np.arange(1001) % n_groups
    fit = recalibrate(np.log(as_scores(z)), group, y, np.ones(len(y)), np.inf)
    assert fit.probabilities(np.log(as_scores(np.array([5.0]))), group[:1])[0, 1] > 0.95


def test_follows_a_change_in_the_shares_of_the_classes():
    z, y = stream(3000)
    later = live(new_queue(), as_scores(z + 2), y)[2000:]
    assert np.mean(later["candidate_1"] == (z[2000:] > 0)) > 0.95


@pytest.mark.parametrize("fault", ["wrong labels", "new class"])
def test_stops_under_a_floor_of_errors_says_why_and_starts_again(fault):
    z, y = stream(5000)
    spoilt = np.where(np.arange(len(y)) % 8, y, 1 - y if fault == "wrong labels" else 2)
    queue = new_queue()
    with pytest.warns(UserWarning, match="stopped answering under max_risk=0.05") as said:
        rows = live(queue, as_scores(3 * z), spoilt)
    assert len(said) == 1
    assert coverage(rows[3000:]) < 0.02
    names_the_class = (
        "labels of classes that the model lacks: [2]" in queue.status().stopped
    )
    assert names_the_class == (fault == "new class")
    z, y = stream(7000, seed=1)
    assert coverage(live(queue, as_scores(3 * z), y)[-1000:]) > 0.2
    assert queue.status().stopped == ""
    assert queue.status().changes["kind"].tolist() == ["start", "stop", "restart"]


def test_errors_of_an_unknown_class_do_not_speak_for_a_known_one():
    z, _ = stream(2000)
    queue = new_queue(max_risk=0.4)
    live(queue, as_scores(z[:500]), np.full(500, 2))
    assert queue.route(as_scores(z[:100]))["confidence"].max() < 0.5


@may_stop
def test_a_small_group_keeps_its_labels_for_longer():
    z, y = stream(16_000)
    is_small = np.arange(len(y)) % 100 == 0
    y = np.where(is_small, np.random.default_rng(0).integers(2, size=len(y)), y)
    X = np.c_[as_scores(z), is_small]
    model = ThresholdAbstainer("precomputed", threshold=0.8, by=2).fit(X)
    queue = new_queue(model, audit=1)
    live(queue, X, y, size=2000)
    sure = queue.route([[0.999, 0.001, 1], [0.999, 0.001, 0]])
    assert sure["confidence"][0] < 0.75
    assert sure["abstained"].tolist() == [True, False]


@may_stop
@pytest.mark.parametrize("new_scale", [1, 8, 0.1])
def test_a_swap_of_models_costs_nothing(new_scale):
    z, y = stream(5000)
    kept, swapped = new_queue(), new_queue()
    for queue in (kept, swapped):
        live(queue, as_scores(z[:4000] / 2), y[:4000])
    swapped.set_model(scores())
    before = kept.route(as_scores(z[4000:] / 2))
    after = swapped.route(as_scores(new_scale * z[4000:] / 2))
    agreement = np.mean(before["answer"] == after["answer"])
    assert agreement == 1 if new_scale == 1 else agreement > 0.96


@may_stop
def test_a_better_model_is_soon_free_of_the_mistakes_of_its_predecessor():
    z, y = stream(4400)
    queue, flawed = new_queue(), np.where(np.arange(4400) % 8 == 0, -z, z)
    live(queue, as_scores(flawed[:4000]), y[:4000])
    assert queue.route(as_scores(np.array([5.0])))["confidence"] < 0.94
    live(queue.set_model(scores()), as_scores(z[4000:]), y[4000:])
    assert queue.route(as_scores(np.array([5.0])))["confidence"] > 0.96


# The debts and the thresholds


@may_stop
def test_a_debt_is_repaid_after_its_cause_has_gone():
    z, y = stream(9000)
    y[:1000:5] ^= 1
    rows = live(new_queue(audit=1, delta=None), as_scores(z), y)
    assert risk(rows[:1000]) > 3 * LIMIT
    assert 0 < risk(rows[5000:]) < 0.8 * LIMIT


def test_no_debt_holds_back_rows_that_are_safer_than_the_limit():
    queue, X = new_queue(audit=1), np.tile([0.99, 0.01], (6000, 1))
    live(queue, X[:1000], np.arange(1000) % 2)
    with pytest.warns(UserWarning, match="stopped"):
        live(queue, X, (np.arange(6000) % 25 == 0) * 1, size=2000)
    assert coverage(queue.route(X[:100])) == 1


def test_a_long_calm_does_not_excuse_a_bad_spell():
    def aim_after(n_calm, n_errors):
        calm = Sums(*empty_tally())._replace(allowed=np.array([[n_calm * LIMIT]]))
        rest = np.array([LIMIT]), no_notes(), 1, None
        _, written_off = controller.aims(calm, np.zeros(1), *rest)
        spell = calm._replace(expected=np.array([[n_errors]]))
        return controller.aims(spell, written_off, *rest)[0]

    assert aim_after(10**6, 0) > LIMIT > aim_after(10**6, 1000)


@pytest.mark.parametrize(("delta", "least", "most"), [(0.1, 0.03, 0.14), (None, 0.4, 0.6)])
def test_a_debt_is_too_low_in_a_share_delta_of_the_runs(delta, least, most):
    rng, n_runs, n_answers, n_audits = np.random.default_rng(0), 4000, 10_000, 1000
    rate = LIMIT * rng.gamma(5, 1 / 5, n_runs)  # The probabilities are only roughly right.
    seen, unseen = rng.binomial(n_audits, rate), rng.binomial(n_answers - n_audits, rate)
    answers = np.full((1, n_runs), float(n_answers))
    expected = LIMIT * answers
    sums = Sums(*empty_tally(n_runs))._replace(
        answers=answers,
        allowed=expected,
        expected=expected,
        weight=answers,
        squared_weight=10 * answers,
        surprise=10 * seen - expected,
    )
    owed = controller.debt(sums)
    if delta is not None:
        owed += controller.margin(sums, 0, 0.1, delta)
    assert least < np.mean(owed < seen + unseen - expected) < most


def test_delta_keeps_the_risk_under_the_limit():
    z, y = stream(8000)
    careful, plain = (
        live(new_queue(max_risk=0.1, audit=0.1, delta=delta), as_scores(z), y, size=8000)
        for delta in (0.1, None)
    )
    assert 0.06 < risk(careful) < min(0.1, risk(plain) - 0.008)


def test_a_threshold_rises_slowly_however_sure_the_model_is():
    rows = [[0.9999, 0.0001]] * 190 + [[0.8, 0.2]] * 10  # Their mean error is only 0.01.
    queue = new_queue()
    assert queue.route(rows)["abstained"].sum() == 10
    queue = new_queue()
    live(queue, np.tile(rows, (15, 1)), np.zeros(3000, int), size=3000)
    assert not queue.route(rows)["abstained"].any()


def test_single_rows_are_decided_like_a_batch():
    X = as_scores(stream(150)[0])
    queue = new_queue()
    single = np.array([queue.route(X[[i]])["abstained"][0] for i in range(len(X))])
    assert np.mean(single == new_queue().route(X)["abstained"]) > 0.9


def test_tied_rows_are_split_to_meet_the_limit():
    rows = [[0.96, 0.04]] + [[0.94, 0.06]] * 3
    routed = new_queue(delta=None).route(rows * 1000)
    assert coverage(routed) == pytest.approx(0.5, abs=0.01)


def test_the_threshold_column_explains_each_decision():
    X, y = frauds(2000)
    rows = live(new_queue(fraud_scores(), max_miss={"fraud": 0.05}), X, y)
    assert_equal(
        rows["abstained"].values, (rows["confidence"] < rows["threshold"] - 1e-6).values
    )
    assert set(new_queue(max_risk=None).route(np.eye(2))["threshold"]) == {0.8}


# Each kind of limit


@may_stop
def test_misses_and_risks_are_kept_in_a_region_where_fraud_gets_harder():
    X, y = frauds(16_000, south=1.8)
    queue = new_queue(fraud_scores(), max_risk=0.03, max_miss={"fraud": 0.1})
    later = live(queue, X, y).assign(region=X["region"], fraud=y == "fraud")[6000:]
    for region, least in [("n", 0.85), ("s", 0.3)]:
        rows = later[later["region"] == region]
        assert risk(rows) < 1.1 * 0.03
        assert rows["wrong"][rows["fraud"]].mean() < 1.1 * 0.1
        assert coverage(rows) > least


def test_a_limit_for_each_class_and_group():
    X, y = frauds(8000)
    levels = {"n": {"fraud": 0.04, "ok": 0.004}, "s": {"fraud": 0.25, "ok": 0.02}}
    queue = new_queue(fraud_scores(), max_risk=levels, audit=1)
    rows = live(queue, X, y).assign(region=X["region"])
    limits = pd.DataFrame(queue.status().limits).set_index(["group", "label"])
    for (region, answer), own in rows[~rows["abstained"]].groupby(["region", "answer"]):
        level = levels[region][answer]
        assert 0.25 * level < risk(own) < 1.5 * level
        shown = limits.loc[region, answer]
        assert (shown["level"], shown["value"]) == pytest.approx((level, risk(own)))


@pytest.mark.parametrize(("max_risk", "capacity"), [(0.2, None), (None, 20)])
def test_the_models_own_limit_on_misses_comes_along(max_risk, capacity):
    X, y = frauds(8000)
    X = X[["fraud", "ok"]]
    model = ThresholdAbstainer("precomputed", max_miss={"fraud": 0.03}).fit(
        X[:3000], y[:3000]
    )
    queue = new_queue(model, max_risk=max_risk)
    rows = live(queue, X[3000:], y[3000:], capacity=capacity)
    assert rows["wrong"][y[3000:] == "fraud"].mean() < 0.04  # 0.2 if all are answered
    assert coverage(rows) > 0.5
    assert rows["overflow"].any() == (capacity is not None)
    assert "max_miss" in queue.status().limits["kind"]


def test_a_group_that_the_limits_do_not_name_goes_to_people():
    X, _ = frauds(200)
    with pytest.warns(UserWarning, match=r"do not name the groups \['s'\]"):
        routed = new_queue(fraud_scores(), max_risk={"n": 0.05}).route(X)
    assert routed["abstained"][X["region"] == "s"].all()
    assert not routed["abstained"].all()
    with pytest.raises(ValueError, match="at most 1,000 groups"):
        new_queue(by=lambda X: np.arange(len(X))).route(np.full((1001, 2), 0.5))


def test_costs_decide_and_a_limit_only_takes_answers_away():
    z, y = stream(3000)
    costs = {"cost_matrix": [[0, 1], [9, 0]], "abstain_cost": 0.6}
    model = CostAbstainer("precomputed", **costs).fit(np.eye(2), [0, 1])
    own = model.predict(as_scores(z))
    lax = new_queue(model, max_risk=0.9).route(as_scores(z))
    assert_equal(lax["answer"], own)
    assert set(lax["reason"]) == {"", "cost"}
    strict = new_queue(model).route(as_scores(z))
    assert np.all((strict["answer"] == own) | strict["abstained"])
    assert coverage(strict) < coverage(lax) - 0.05
    # The costs are weighed on the recalibrated probabilities.
    later = live(new_queue(model, max_risk=0.9, audit=1), as_scores(3 * z), y)[2000:]
    assert np.mean(later["answer"] == own[2000:]) > 0.93


@pytest.mark.parametrize("max_risk", [None, 0.9])
def test_guard_and_forbidden_classes_stay_abstentions(iris, max_risk):
    guard = NoveltyAbstainer(LogisticRegression(max_iter=500), random_state=0)
    model = ThresholdAbstainer(guard, threshold=0.5, never_answer=[2]).fit(*iris)
    rows = [[5.0, 3.4, 1.5, 0.2], [50, 34, 15, 2], [6.5, 3.0, 5.5, 2.0]]
    routed = new_queue(model, max_risk=max_risk).route(rows, capacity=0)
    assert routed["reason"].tolist() == ["", "unfamiliar", "never_answer"]


# The estimates


def test_audits_weigh_one_over_their_chance():
    X, queue = np.tile([0.9, 0.1], (2000, 1)), new_queue(max_risk=None, audit=1)
    live(queue, X, np.zeros(2000, int), size=2000)
    queue.audit = 0.1
    live(queue, X, np.arange(2000) % 2, size=2000)
    status = queue.status()
    assert status.risk == pytest.approx(0.25, abs=0.05)  # 0.05 without the weights
    assert status.risk_low < 0.25 < status.risk_high


def test_audits_of_missed_rows_weigh_in_the_size_of_their_class():
    X = np.repeat([[0.99, 0.01], [0.01, 0.99]], [4000, 200], axis=0)
    y = np.r_[np.arange(4000) % 20 == 0, np.ones(200, int)]  # Half of class 1 is missed.
    queue = new_queue(max_risk=None, max_miss={1: 0.6}, audit=0.25)
    assert coverage(live(queue, X, y, size=len(y))) == 1
    # It would be 0.7 if each audit added only itself to the class.
    assert queue.status().limits["value"] == pytest.approx([0.5], abs=0.07)


def test_an_unfinished_list_leaves_no_bias():
    z, y = stream(12_000)
    queue = new_queue(max_risk=0.1, audit=0.3)
    rows = pd.DataFrame(queue.route(as_scores(2 * z), stakes=1 + abs(z)))
    audits = rows[rows["audit"]]
    assert abs(spearmanr(audits["priority"], audits["confidence"])[0]) < 0.05
    waiting = rows[rows["abstained"] | rows["audit"]]
    done = waiting.nlargest(len(waiting) // 2, "priority")["id"]
    assert audits["id"].isin(done).mean() == pytest.approx(0.5, abs=0.05)
    queue.feedback(done, y[done])
    true = np.mean((rows["answer"] != y)[~rows["abstained"]])
    assert queue.status().risk == pytest.approx(true, rel=0.15)


def test_status_says_how_little_is_known_of_a_rare_class():
    X, y = frauds(3000)
    queue = new_queue(fraud_scores(), max_risk=None, max_miss={"fraud": 0.2}, audit=0.1)
    queue.route(X[:500])
    unaudited = queue.status().limits
    assert_allclose([unaudited["low"], unaudited["high"]], [[0, 0], [1, 1]])
    assert np.all((unaudited["value"] > 0) & (unaudited["value"] < 0.2))
    queue = new_queue(fraud_scores(), max_risk=None, max_miss={"fraud": 0.2}, audit=0.1)
    rows, limits = live(queue, X, y), queue.status().limits
    for region, low, high in zip(
        limits["group"], limits["low"], limits["high"], strict=True
    ):
        assert low <= rows["wrong"][(y == "fraud") & (X["region"] == region)].mean() <= high
        assert 0.15 < high - low < 0.6


def test_replay_measures_every_limit_and_leaves_the_queue():
    X, y = frauds(1000)
    queue = new_queue(fraud_scores(), max_miss={"fraud": 0.1})
    periods = replay(queue, X, y, batch_size=500, delay=0)
    assert queue.status().n_rows == 0
    rows = live(queue, X, y, size=500)[500:]
    south = (X["region"] == "s")[500:]
    assert periods["risk[s]"][1] == pytest.approx(risk(rows[south]))
    assert periods["miss_fraud"][1] == pytest.approx(
        rows["wrong"][y[500:] == "fraud"].mean()
    )
    expected = 1 - rows["confidence"][~rows["abstained"]].mean()
    assert periods["expected_risk"][1] == pytest.approx(expected)
    assert replay(new_queue(), np.eye(2), [5, 5])["risk"].tolist() == [1]
