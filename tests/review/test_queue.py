import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_equal
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer, decide
from sklearn_humble.review import ReviewQueue, _waiting, replay

LIMIT = 0.08


def stream(*spells):
    """In each spell, the true log-odds are a multiple of the model's."""
    rng = np.random.default_rng(0)
    factor = np.concatenate([np.full(n, multiple) for n, multiple in spells])
    z = rng.normal(0, 3, len(factor))
    return np.c_[expit(-z), expit(z)], (rng.random(len(z)) < expit(factor * z)) * 1


def scores(classes=(0, 1), **params):
    model = ThresholdAbstainer("precomputed", threshold=0.8, **params)
    return model.fit(np.eye(len(classes)), list(classes))


def new_queue(model=None, max_risk=LIMIT, audit=0.2):
    return ReviewQueue(model or scores(), max_risk=max_risk, audit=audit, random_state=0)


def asked(routed):
    return routed["id"][(routed["abstained"] & ~routed["overflow"]) | routed["audit"]]


def overall(periods, first=0):
    rows = periods["n_rows"] * (periods["start"] >= first)
    answers = rows * periods["coverage"]
    return np.nansum(answers * periods["risk"]) / answers.sum(), answers.sum() / rows.sum()


def books(queue):
    state = queue.__getstate__()
    return state | {"_state": state["_state"] | {"model": None}}


P, Y = stream((2000, 1))


@pytest.mark.parametrize(
    ("spells", "share_of_best"),
    [
        ([(20_000, 1)], 0.85),
        ([(4000, 1), (16_000, 0.53)], 0.5),
        ([(2000, 1), (3000, 0), (15_000, 1)], 0.65),
    ],
)
def test_keeps_the_limit_and_answers(spells, share_of_best):
    proba, y = stream(*spells)
    periods = replay(new_queue(), proba, y, batch_size=400, delay=1)
    risk, coverage = overall(periods, first=10_000)
    true_error = np.sort(expit(-spells[-1][1] * abs(np.log(proba[:, 1] / proba[:, 0]))))
    best = np.mean(true_error.cumsum() <= LIMIT * np.arange(1, len(y) + 1))
    assert risk < 1.12 * LIMIT
    assert coverage > share_of_best * best


def test_single_rows_are_decided_like_a_batch():
    queue = new_queue()
    single = np.array([queue.route(P[[i]])["abstained"][0] for i in range(500)])
    assert (single == new_queue().route(P[:500])["abstained"]).mean() > 0.9


def test_tied_rows_are_split_to_meet_the_limit():
    routed = new_queue().route([[0.99, 0.01], [0.8, 0.2]] * 500)
    assert 0.55 < 1 - routed["abstained"].mean() < 0.8


def test_status_with_every_label_is_the_plain_count():
    queue = new_queue(audit=1)
    routed = queue.route(P)
    assert np.isnan(queue.status().risk)
    queue.feedback(asked(routed)[::-1], Y[::-1])
    status, answered = queue.status(), ~routed["abstained"]
    assert status.risk == pytest.approx((routed["answer"] != Y)[answered].mean())
    assert status.risk_low < status.risk < status.risk_high
    assert status.coverage == answered.mean()
    assert queue.history_["n_audited"].sum() == answered.sum()


def test_capacity_and_stakes():
    stakes = np.arange(2000.0)
    routed = new_queue().route(P, capacity=50, stakes=stakes)
    reviewed, priority = routed["abstained"] & ~routed["overflow"], routed["priority"]
    assert_equal(routed["abstained"], new_queue().route(P)["abstained"])
    assert reviewed.sum() == 50
    assert priority[reviewed].min() >= priority[routed["overflow"]].max()
    free = new_queue(max_risk=None).route(P, capacity=50, stakes=stakes)
    top = np.argsort(-stakes * P.min(axis=1))[:50]
    assert set(free["id"][free["abstained"]]) == set(top)
    own = new_queue(max_risk=None).route(P)
    assert_equal({name: own[name] for name in decide(scores(), P)}, decide(scores(), P))


@pytest.mark.parametrize("max_risk", [None, 0.9])
def test_guard_and_forbidden_classes_stay_abstentions(iris, max_risk):
    guard = NoveltyAbstainer(LogisticRegression(max_iter=500), random_state=0)
    model = ThresholdAbstainer(guard, threshold=0.5, never_answer=[2]).fit(*iris)
    rows = [[5.0, 3.4, 1.5, 0.2], [50, 34, 15, 2], [6.5, 3.0, 5.5, 2.0]]
    routed = new_queue(model, max_risk).route(rows, capacity=0)
    assert routed["reason"].tolist() == ["", "unfamiliar", "never_answer"]


def test_stray_labels_change_nothing():
    queue = new_queue()
    ids = asked(queue.route(P))
    with pytest.warns(UserWarning, match="already have"):
        assert queue.feedback(ids[[0, 0]], [0, 1]).tolist() == ["counted", "repeated"]
    before, others = books(queue), np.setdiff1d(np.arange(2000), ids)
    assert set(queue.feedback(others, 1 - Y[others])) == {"unasked"}
    with pytest.warns(UserWarning, match="never routed"):
        assert queue.feedback(["x"], [0]).tolist() == ["unknown"]
    with pytest.warns(UserWarning, match="already have"):
        queue.feedback(ids[:1], [1])
    assert_equal(books(queue), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q: q.route(P[:1], [0]), "still waiting"),
        (lambda q: q.route(P[:2], ["a", "a"]), "distinct"),
        (lambda q: q.route(P[:1], [None]), "got None"),
        (lambda q: q.route(P[:2], ["a"]), "1 for 2"),
        (lambda q: q.route(P[:1], capacity=-1), "got -1"),
        (lambda q: q.route(P[:1], stakes=[-2]), "got -2"),
        (lambda q: q.route(P[:0]), "empty"),
        (lambda q: q.feedback([0, 1], [0, 7]), r"\[7\]"),
        (lambda q: q.feedback([0, 1], [0]), "1 for 2"),
        (lambda q: q.set_model(scores("ab")), "Strings"),
        (lambda q: new_queue(audit=0), "got 0"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    queue = new_queue(audit=1)
    queue.route(P[:50])
    before = books(queue)
    with pytest.raises(ValueError, match=message):
        call(queue)
    assert_equal(books(queue), before)


def test_needs_a_fitted_model():
    with pytest.raises(NotFittedError):
        ReviewQueue(LogisticRegression())


def test_an_interrupted_commit_is_undone(monkeypatch):
    queue = new_queue()
    ids, before = asked(queue.route(P)), books(queue)

    def interrupt(self, name, value):
        if name == "_state" and value is not self._state:
            raise KeyboardInterrupt
        vars(self)[name] = value

    monkeypatch.setattr(ReviewQueue, "__setattr__", interrupt)
    for call in (lambda: queue.route(P), lambda: queue.feedback(ids[::2], Y[ids[::2]])):
        with pytest.raises(KeyboardInterrupt):
            call()
        assert_equal(books(queue), before)


@pytest.mark.parametrize("library", ["pickle", "joblib", "skops"])
def test_goes_on_where_it_stopped(library, tmp_path):
    queue = new_queue()
    ids = asked(queue.route(P))
    queue.feedback(ids[::2], Y[ids[::2]])
    if library == "skops":
        ours = [ReviewQueue, ThresholdAbstainer]
        loaded = skops.io.loads(skops.io.dumps(queue), trusted=ours)
    elif library == "joblib":
        loaded = joblib.load(joblib.dump(queue, tmp_path / "queue")[0])
    else:
        loaded = pickle.loads(pickle.dumps(queue))
    for each in (queue, loaded):
        each.feedback(ids[1::2], Y[ids[1::2]])
    assert_equal(loaded.route(P), queue.route(P))
    assert_equal(books(loaded), books(queue))


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
def test_containers_and_spellings_agree(container):
    plain, named = new_queue(), new_queue(scores(["no", "yes"]))
    ids = asked(plain.route(P))
    named.route(P.tolist(), container([f"r{i}" for i in range(2000)]))
    plain.feedback(ids, Y[ids])
    labels = [["NO", "Yes "][k] for k in Y[ids]]
    named.feedback(container([f"r{i}" for i in ids]), container(labels))
    assert named.status() == plain.status()


def test_a_new_model_keeps_the_waiting_rows():
    queue = new_queue(scores("bc"), audit=1)
    routed = queue.route(P)
    queue.set_model(scores("abc"))
    queue.feedback(routed["id"], np.array(["b", "c"])[Y])
    wrong = (P.argmax(axis=1) != Y)[~routed["abstained"]]
    assert queue.status().risk == pytest.approx(wrong.mean())
    assert queue.route([[0.99, 0.01, 0]])["confidence"] == pytest.approx(0.99, abs=1e-4)


def test_says_when_audits_stop_coming():
    queue = new_queue()
    for _ in range(2):
        routed = queue.route(P)
        queue.feedback(routed["id"][routed["abstained"]], Y[routed["abstained"]])
    assert queue.status().labels_overdue
    with pytest.warns(UserWarning, match="of the audits are overdue"):
        routed = queue.route(P)
    queue.feedback(routed["id"], Y)
    assert not queue.status().labels_overdue


def test_waiting_rows_are_bounded(monkeypatch):
    monkeypatch.setattr(_waiting, "MOST_WAITING", 100)
    queue = new_queue(audit=1)
    with pytest.warns(UserWarning, match="given up"):
        queue.route(P)
    assert (queue.status().n_waiting, queue.status().n_dropped) == (100, 1900)
    assert queue.feedback([1999], [0]).tolist() == ["counted"]


def test_threads_lose_nothing():
    queue = new_queue(audit=1)

    def work(_):
        return queue.feedback(queue.route(P[:20])["id"], Y[:20])

    with ThreadPoolExecutor(4) as pool:
        assert set(np.concatenate(list(pool.map(work, range(40))))) == {"counted"}
    assert (queue.status().n_rows, queue.status().n_waiting) == (800, 0)


def test_replay_leaves_the_queue_and_counts_new_classes_as_wrong():
    queue = new_queue()
    queue.route(P)
    before = books(queue)
    assert overall(replay(queue, P, 0 * Y + 5))[0] == pytest.approx(1)
    assert_equal(books(queue), before)
