"""The queue's calls and records, in each kind of storage."""

import copy
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import ClassVar
from uuid import UUID

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_equal
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from sklearn_humble import CascadeAbstainer, NoveltyAbstainer, ThresholdAbstainer, decide
from sklearn_humble._hashes import fingerprints
from sklearn_humble.report import make_report
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._desk import desk as _desk
from sklearn_humble.review._store import copies
from sklearn_humble.review._store import tables as _store

_rng = np.random.default_rng(0)
Z = _rng.normal(0, 3, 1000)
P, Y = np.c_[expit(-Z), expit(Z)], (_rng.random(len(Z)) < expit(Z)) * 1
IDS = np.arange(len(Y))


def scores(classes=(0, 1)):
    model = ThresholdAbstainer("precomputed", threshold=0.8)
    return model.fit(np.eye(len(classes)), list(classes))


def new_queue(storage=None, model=None, **params):
    params = {"max_risk": 0.08, "audit": 0.2, "random_state": 0} | params
    return ReviewQueue(model or scores(), storage=storage, **params)


def asked(routed):
    return routed["id"][(routed["abstained"] & ~routed["overflow"]) | routed["audit"]]


def contents(queue):
    with queue._store.transaction(write=False) as stored:
        return copies.dump(stored)


def figures(status):
    """Leave out the times, which differ from queue to queue."""
    timed = "first_routed_at", "last_routed_at", "oldest_waiting", "changes", "versions"
    return {
        name: value for name, value in status.items() if name not in (*timed, "classes")
    }


def now():
    return datetime.now(timezone.utc)


def test_every_storage_decides_alike(shared):
    stored, in_memory = new_queue(shared), new_queue()
    for rows in [
        slice(0, 400),
        *(slice(i, i + 1) for i in range(400, 440)),
        slice(440, None),
    ]:
        routed = in_memory.route(P[rows], capacity=60)
        assert_equal(stored.route(P[rows], capacity=60), routed)
        for queue in (ReviewQueue.open(shared), in_memory):
            queue.feedback(asked(routed), Y[asked(routed)])
    assert_equal(figures(stored.status()), figures(in_memory.status()))
    assert_equal(stored.history_, in_memory.history_)


def test_status_with_every_label_is_the_plain_count():
    queue = new_queue(audit=1)
    routed = queue.route(P)
    assert np.isnan(queue.status().risk)
    queue.feedback(asked(routed)[::-1], Y[::-1])
    status, answered = queue.status(), ~routed["abstained"]
    assert status.risk == pytest.approx((routed["answer"] != Y)[answered].mean())
    assert status.risk_low < status.risk < status.risk_high
    assert status.coverage == pytest.approx(answered.mean())
    assert queue.history_["n_audited"].sum() == answered.sum()


def test_capacity_and_stakes():
    stakes = np.arange(1000.0)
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


# Retries


def test_a_retry_gets_the_same_decision_and_counts_once(storage):
    queue = new_queue(storage, scores(["no", "yes"]))
    first = queue.route(P[:300], IDS[:300])
    queue.feedback(asked(first)[::2], np.array(["no", "yes"])[1 - Y[asked(first)[::2]]])
    queue.set_model(scores(["maybe", "no", "yes"]))
    queue.set_model(scores(["no", "yes"]))
    before = contents(queue)
    again = queue.route(P[:300].tolist(), IDS[:300])
    assert_equal(again, first)
    assert [(k, v.dtype.kind) for k, v in again.items()] == [
        (k, v.dtype.kind) for k, v in first.items()
    ]
    assert_equal(contents(queue), before)
    mixed = queue.route(P[399:199:-1], IDS[399:199:-1])
    assert_equal(
        {k: v[:99:-1] for k, v in mixed.items()}, {k: v[200:] for k, v in first.items()}
    )
    assert queue.status().n_rows == len(queue.records()["id"]) == 400


def test_a_retry_repeats_the_stage_and_the_detail(iris):
    stages = [(name, LogisticRegression(max_iter=500)) for name in ("cheap", "dear")]
    cascade = CascadeAbstainer(stages, costs=[0, 0.01], cv=2)
    queue = new_queue(model=NoveltyAbstainer(cascade, random_state=0).fit(*iris))
    rows = [[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 150, 0.2]]
    first = queue.route(rows, ["a", "b"])
    assert first["reason"][1] == "unfamiliar"
    assert first["detail"][1]
    assert_equal(queue.route(rows, ["a", "b"]), first)


def test_overflow_is_decided_afresh_and_counts_once(storage):
    queue = new_queue(storage)
    first = queue.route(P, IDS, capacity=20)
    for _ in range(3):  # A retry gives people no more work.
        again = queue.route(P, IDS, capacity=20)
    assert (again["abstained"] & ~again["overflow"]).sum() == 20
    left = IDS[again["overflow"]]
    assert len(left) > 0.9 * first["overflow"].sum() > 50
    later = queue.route(P[left], left)
    status = queue.status()
    assert not later["overflow"].any()
    assert later["abstained"].mean() > 0.9
    assert (status.n_rows, status.n_overflow) == (1000, 0)
    assert status.coverage == pytest.approx(1 - queue.records()["abstained"].mean())
    assert queue.route(P[:1])["id"].tolist() == [1000]
    # The hard rows came five times, which must not raise the threshold of later rows.
    next_rows = queue.route(P[:100], range(-100, 0))
    assert (next_rows["abstained"] == first["abstained"][:100]).mean() > 0.9


class Unreliable(LogisticRegression):
    """A service that is down while `outage` has an entry."""

    outage: ClassVar[list] = []

    def predict_proba(self, X):
        if self.outage:
            raise ConnectionError("down")
        return super().predict_proba(X)


@pytest.mark.filterwarnings("ignore:.*down")
def test_rows_that_met_an_outage_are_decided_afresh(storage, iris, monkeypatch):
    stages = [("cheap", LogisticRegression(C=1e-3)), ("dear", Unreliable(max_iter=500))]
    cascade = CascadeAbstainer(stages, costs=[0, 0.01], cv=2, on_error="abstain")
    queue = new_queue(storage, cascade.fit(*iris), max_risk=None, audit=0)
    with monkeypatch.context() as patch:
        patch.setattr(Unreliable, "outage", [1])
        failed = np.flatnonzero(queue.route(iris[0], range(150))["reason"] == "error")
    taken = queue.claim("kim", 2)["id"]
    again = queue.route(iris[0], range(150))
    assert len(failed) > 10
    assert set(again["id"][again["reason"] == "error"]) == set(taken)
    assert (queue.status().n_rows, queue.status().n_waiting) == (
        150,
        again["abstained"].sum(),
    )
    assert queue.status().coverage == pytest.approx(1 - again["abstained"].mean())


def test_an_id_with_other_cells_never_gets_the_old_answer(storage):
    queue = new_queue(storage, max_risk=None, audit=0)
    queue.route([[0.99, 0.01], [0.5, 0.5]], ["a", "b"])
    assert queue.route([[0.01, 0.99]], ["a"])["answer"].tolist() == [1]
    with pytest.raises(ValueError, match=r"\['b'\] are still waiting"):
        queue.route([[0.01, 0.99]], ["b"])
    queue.feedback(["b"], [0])
    queue.route([[0.6, 0.4]], ["b"])
    assert queue.feedback(["b"], [1]).tolist() == ["counted"]
    records = queue.records(["b", "a"])
    assert records["id"].tolist() == ["b", "b", "a", "a"]
    assert records["label"].tolist() == [0, 1, None, None]
    assert records["answer"].tolist() == [-1, -1, 0, 1]


def test_fingerprints_are_the_same_in_any_container_and_batch():
    days = [datetime(2024, 1, 1, 12), None, datetime(2024, 1, 3)]
    cells = {"n": [1, None, 3], "x": [0.5, -0.0, None], "s": ["é", None, ""], "t": days}
    names, frame = list(cells), pd.DataFrame(cells)
    expected = fingerprints(frame, names)
    rows = [list(row) for row in zip(*cells.values(), strict=True)]
    others = frame.convert_dtypes(), frame.astype({"s": "category"}), frame[names[::-1]]
    for X in pl.DataFrame(cells), pa.table(cells), rows, *others:
        assert_equal(fingerprints(X, names), expected)
    for i, row in enumerate(rows):
        assert fingerprints(pd.DataFrame([row], columns=names), names) == expected[i]
    dense = np.array([[0, 1.5, 0], [0, 0, 0], [2, 0, 3]])
    for X in sparse.csr_matrix(dense), sparse.coo_array(dense), dense.astype("f4"):
        assert_equal(fingerprints(X, None), fingerprints(dense, None))
    words = [["a", "b"], [], ["a"]]
    assert fingerprints(words, None).tolist() == [fingerprints([w], None)[0] for w in words]


def test_fingerprints_tell_rows_apart():
    long = np.zeros(5000)
    firsts = [
        0,
        1,
        -1,
        1e-300,
        None,
        "",
        "1",
        "a",
        "A",
        b"a",
        2**60,
        2**60 + 1,
        Decimal("0.5"),
    ]
    firsts += [
        date(2024, 1, 1),
        date(2024, 1, 2),
        {"k": 1},
        {"k": 2},
        long,
        long + (IDS[7] == np.arange(5000)),
    ]
    X = np.empty((2 * len(firsts), 2), object)
    for i, cell in enumerate(firsts):
        X[2 * i, 0], X[2 * i, 1], X[2 * i + 1, 0], X[2 * i + 1, 1] = cell, 7, 7, cell
    assert len(set(fingerprints(X, None))) == len(X)
    assert len(set(fingerprints(np.array([[2**60], [2**60 + 1]]), None))) == 2
    swapped = pd.DataFrame({"b": [1], "a": [2]}), pd.DataFrame({"a": [1], "b": [2]})
    assert fingerprints(swapped[0], ["a", "b"]) != fingerprints(swapped[1], ["a", "b"])
    grid = np.indices((12, 12, 12, 12)).reshape(4, -1).T - 6
    assert len(set(fingerprints(grid, None))) == len(grid)


# Ids


def test_ids_keep_their_type_and_their_text(storage):
    ids = [
        7,
        "7",
        2**70,
        UUID(int=5),
        "'); DROP TABLE humble_records; --",
        "%s ? {x}",
        "é" * 5000,
    ]
    queue = new_queue(storage, scores(["it's", "?%s"]), audit=1, name="a'b", version="{v}'")
    assert queue.route(P[:7], ids)["id"].tolist() == ids
    assert set(queue.feedback(ids, ["?%s"] * 7, reviewer="O'Hara")) == {"counted"}
    records = queue.records()
    assert records["id"].tolist() == ids
    assert (records["version"][0], records["reviewer"][0]) == ("{v}'", "O'Hara")


def test_a_number_finds_the_one_id_that_it_equals(storage):
    code = UUID(int=0xABC << 100)
    queue = new_queue(storage, audit=1)
    queue.route(P[:9], ["000123", 45, 46, -9, code, "07", "007", "08", "8"])
    retyped = [123.0, " 45", "46.0", "-9", str(code), "8"]
    assert set(queue.feedback(retyped, [0] * 6)) == {"counted"}
    with pytest.warns(UserWarning, match=r"\[7, '008'\].*resembles several"):
        assert set(queue.feedback([7, "008"], [0, 0])) == {"unknown"}
    assert queue.records(state="waiting")["id"].tolist() == ["07", "007", "08"]
    assert queue.route(P[:1], [123])["id"].tolist() == [123]  # Routing never guesses.
    assert queue.status().n_rows == 10


@pytest.mark.parametrize("ids", [["aB3x", "Ab3X"], ["a ", "a"], ["007", "07"]])
def test_a_label_never_lands_on_an_id_that_is_spelt_otherwise(storage, ids):
    queue = new_queue(storage, audit=1)
    queue.route(P[:2], ids)
    queue.forget(ids[:1])
    with pytest.warns(UserWarning, match="were forgotten"):
        assert queue.feedback(ids, [0, 1]).tolist() == ["unknown", "counted"]
    assert queue.records()["label"].tolist() == [1]


def test_a_very_long_id_is_found_by_all_of_its_text():
    ids = ["0" * 10**6 + "x", "0" * 10**6 + "y", "1" * 10**6]  # Hours, if quadratic.
    queue = new_queue(audit=1)
    queue.route(P[:3], ids)
    queue.feedback(ids[1:], [1, 0])
    assert queue.records()["label"].tolist() == [None, 1, 0]


def test_rows_without_ids_get_numbers_that_are_free(storage):
    queue = new_queue(storage, audit=1)
    queue.route(P[:4], [4, "5", "006", 8])
    assert queue.route(P[:2])["id"].tolist() == [7, 9]
    assert queue.route(P[:1])["id"].tolist() == [10]


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series])
def test_containers_and_spellings_agree(container):
    plain, named = new_queue(), new_queue(model=scores(["no", "yes"]))
    ids = asked(plain.route(P))
    named.route(P.tolist(), container([f"r{i}" for i in IDS]))
    plain.feedback(ids, Y[ids])
    labels = [["NO", "Yes "][k] for k in Y[ids]]
    named.feedback(container([f"r{i}" for i in ids]), container(labels))
    assert_equal(figures(named.status()), figures(plain.status()))


def test_a_day_with_no_rows_is_empty():
    queue = new_queue()
    empty, full = queue.route(P[:0], []), queue.route(P[:1], [0])
    assert list(empty) == list(full)
    assert len(pd.DataFrame(empty)) == 0
    assert queue.feedback([], []).size == queue.skip([]).size == queue.forget([]) == 0
    for columns in queue.records([]), queue.claim("kim", 0):
        assert pl.DataFrame(columns).height == 0


# Reviewers


def test_claims_go_by_priority_and_last_for_their_lease(storage):
    queue = new_queue(storage)
    routed = queue.route(P[:300])
    waiting = np.isin(routed["id"], asked(routed))
    kim, lou = (
        queue.claim("kim", 20),
        queue.claim("lou", 1000, lease=timedelta(seconds=0.3)),
    )
    by_priority = -np.sort(-routed["priority"][waiting])
    assert_equal(kim["priority"][:10], by_priority[:10])
    for kind in "abstained", "audit":
        assert set(routed["id"][routed[kind]][:5]) <= set(kim["id"])
    assert sorted([*kim["id"], *lou["id"]]) == asked(routed).tolist()
    assert set(kim) == {"id", "routed_at", "group", "priority", "lease_ends"}
    assert routed["audit"][kim["id"]].any()
    queue.feedback(lou["id"][:5], Y[lou["id"][:5]])
    queue.skip(lou["id"][5:10])
    time.sleep(0.3)
    assert_equal(queue.claim("max", 1000)["id"], lou["id"][10:])
    assert not len(queue.claim("kim")["id"])


def test_a_correction_undoes_the_wrong_label(storage):
    queue, clean = new_queue(storage), new_queue()
    ids = asked(queue.route(P))
    clean.route(P)
    clean.feedback(ids, Y[ids])
    queue.feedback(ids, 1 - Y[ids], reviewer="kim")
    assert queue.status().risk > 0.8
    for _ in range(2):
        assert set(queue.feedback(ids, Y[ids], reviewer="lou", replace=True)) == {
            "replaced"
        }
    assert queue.status().risk == pytest.approx(clean.status().risk)
    assert_equal(queue.route(P)["answer"], clean.route(P)["answer"])
    record = {name: column[0] for name, column in queue.records(ids[:1]).items()}
    assert (record["label"], record["reviewer"]) == (Y[ids[0]], "lou")
    [earlier] = json.loads(record["earlier_labels"])
    assert (earlier["label"], earlier["reviewer"]) == (1 - Y[ids[0]], "kim")
    assert (
        record["routed_at"]
        < np.datetime64(earlier["labelled_at"][:-1])
        < record["labelled_at"]
    )


def test_each_correction_stays_in_the_history():
    queue = new_queue(audit=1)
    queue.route(P[:1])
    for label, reviewer in zip([0, 1, 0], ["kim", "lou", "max"], strict=True):
        queue.feedback([0], [label], reviewer=reviewer, replace=True)
    history = json.loads(queue.records()["earlier_labels"][0])
    assert [(old["label"], old["reviewer"]) for old in history] == [(0, "kim"), (1, "lou")]


@pytest.mark.parametrize("index", [IDS, [f"case {i}" for i in IDS]])
def test_labels_indexed_by_the_ids_in_another_order_are_refused(index):
    queue, labels = new_queue(), pd.Series(Y, index)
    queue.route(P, labels.index)
    ids = queue.claim("kim", 50)["id"]
    in_own_order = labels[labels.index.isin(ids)]
    with pytest.raises(ValueError, match=r"another order.*y\.loc\[ids\]"):
        queue.feedback(ids, in_own_order)
    assert set(queue.feedback(ids, in_own_order.loc[ids])) == {"counted"}


def test_the_labels_of_a_whole_shuffled_table_go_by_position():
    queue, labels = new_queue(audit=1), pd.Series(Y, IDS[::-1])
    queue.feedback(queue.route(P)["id"], labels)
    assert_equal(queue.records()["label"], Y)


def test_records_as_lists_make_a_typed_polars_frame():
    queue = new_queue(audit=1)
    queue.route(P[:3])
    queue.feedback([2], [1], reviewer="kim")
    frame = pl.DataFrame({name: cells.tolist() for name, cells in queue.records().items()})
    assert frame.filter(pl.col("reviewer") == "kim")["label"].to_list() == [1]


def test_a_skipped_row_no_longer_waits_but_can_get_a_label(storage):
    queue = new_queue(storage, max_risk=None, audit=0)
    queue.route([[0.5, 0.5], [0.6, 0.4], [1, 0]])
    for _ in range(2):
        assert queue.skip([0, 2, 0], reviewer="kim").tolist() == [
            "skipped",
            "unasked",
            "skipped",
        ]
    assert queue.records()["state"].tolist() == ["skipped", "waiting", "answered"]
    assert (queue.status().n_waiting, queue.status().n_skipped) == (1, 1)
    assert queue.feedback([0], [1]).tolist() == ["counted"]
    assert json.loads(queue.records([0])["earlier_labels"][0])[0]["reviewer"] == "kim"
    assert (queue.status().n_labelled, queue.status().n_skipped) == (1, 0)


def test_stray_labels_change_nothing():
    queue = new_queue()
    ids = asked(queue.route(P))
    with pytest.warns(UserWarning, match="more than once in this call"):
        outcomes = queue.feedback(ids[[0, 0]], [0, 1], replace=True)
    assert outcomes.tolist() == ["counted", "repeated"]
    before, others = contents(queue), np.setdiff1d(IDS, ids)
    assert set(queue.feedback(others, 5 - Y[others], new_classes=True)) == {"unasked"}
    with pytest.warns(UserWarning, match="never routed"):
        assert queue.feedback(["x"], [0]).tolist() == ["unknown"]
    with pytest.warns(UserWarning, match="already have"):
        queue.feedback(ids[:1], [1])
    assert_equal(contents(queue), before)


def test_says_when_audits_stop_coming():
    queue = new_queue()
    for _ in range(4):
        routed = queue.route(P)
        queue.feedback(routed["id"][routed["abstained"]], Y[routed["abstained"]])
    assert queue.status().labels_overdue
    with pytest.warns(UserWarning, match="of the audits are overdue"):
        routed = queue.route(P)
    queue.feedback(routed["id"], Y)
    assert not queue.status().labels_overdue


# Records


def test_records_say_why_a_row_was_answered(storage):
    X = pd.DataFrame({"z": Z, "shop": IDS % 2})
    queue = new_queue(storage, LogisticRegression().fit(X, Y), by="shop", version="march")
    start = np.datetime64(now().replace(tzinfo=None))
    routed = queue.route(X, capacity=30)
    records = queue.records()
    shared = records.keys() & routed.keys()
    assert routed.keys() - shared == {"overflow"}
    assert_equal({k: records[k] for k in shared}, {k: routed[k] for k in shared})
    answered = ~routed["abstained"]
    assert (records["confidence"] >= records["threshold"] - 1e-6)[answered].all()
    assert_equal(records["group"], IDS % 2)
    assert set(records["version"]) == {"march"}
    assert (records["routed_at"] >= start).all()
    assert_equal(queue.records(state="overflow")["id"], IDS[routed["overflow"]])
    assert_equal(queue.records(IDS[::-1], state="waiting")["id"], asked(routed)[::-1])


def test_a_period_counts_its_own_rows(storage):
    queue = new_queue(storage, audit=1)
    queue.route(P[:300])
    start = now()
    queue.set_model(scores(), version="new")
    routed = queue.route(P[300:700])
    stop = now().astimezone(timezone(timedelta(hours=9))).isoformat()
    queue.route(P[700:])
    queue.feedback(IDS[:600], Y[:600])
    status = queue.status(start=start, stop=stop)
    assert (status.n_rows, status.n_waiting, status.n_labelled) == (400, 100, 300)
    assert status.coverage == pytest.approx(1 - routed["abstained"].mean())
    assert status.changes["version"].tolist() == ["new"]
    assert_equal(queue.records(start=start, stop=stop)["id"], IDS[300:700])
    assert queue.records(start=status.first_routed_at)["id"][0] == 300
    assert queue.status(stop=status.first_routed_at).n_rows == 300
    assert queue.status(start="2001-01-01").risk == pytest.approx(queue.status().risk)
    assert queue.status(stop=date(2001, 1, 1)).n_rows == 0


def test_a_local_time_without_a_zone_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        with pytest.warns(UserWarning, match="no time zone"):
            new_queue().status(start=datetime.now())
    time.tzset()


def test_forgetting_erases_records_and_keeps_their_sums(storage, monkeypatch):
    monkeypatch.setattr(_store, "ROWS_AT_ONCE", 150)
    queue = new_queue(storage)
    ids = asked(queue.route(P[:500]))
    middle = now()
    queue.route(P[500:])
    queue.feedback(ids[1:], Y[ids[1:]])
    before = queue.status()
    assert queue.forget(ids[:2]) == 2
    assert queue.forget([1, 600], before=middle) == (1 not in ids[:2])
    with pytest.warns(UserWarning, match=r"\[700\] were kept"):
        assert queue.forget(["0700"]) == 0
    queue.forget(before=middle)
    assert_equal(queue.records()["id"], IDS[500:])
    for status in queue.status(), queue.status(start="2001-01-01"):
        assert (status.n_rows, status.n_forgotten, status.n_dropped) == (1000, 500, 1)
        assert status.n_waiting == before.n_waiting - 1
        assert status.risk == pytest.approx(before.risk)
    with pytest.warns(UserWarning, match="were forgotten"):
        queue.feedback(ids[:1], [0])


def test_a_period_that_cuts_through_forgotten_rows_is_named(monkeypatch):
    queue = new_queue()
    for minute in 1, 3, 16:
        monkeypatch.setattr(_desk, "now", lambda: minute * 60_000_000)  # noqa: B023
        queue.route(P[:10])
    queue.forget(before=now())
    assert queue.status(stop="1970-01-01 00:15").n_rows == 20
    with pytest.warns(UserWarning, match="among 20 rows"):
        queue.status(stop="1970-01-01 00:02")
    with pytest.warns(UserWarning, match="among 20 rows"):
        assert queue.status(start="1970-01-01 00:02").n_rows == 10
    assert queue.status(stop="1970-01-01 00:16").n_rows == 20
    assert queue.status(start="1970-01-01 00:16").n_rows == 10
    assert "quarter hour" in make_report(queue).html


@pytest.mark.parametrize(
    "time", [datetime(2999, 1, 1), date(2999, 1, 1), "2999-01-01", np.datetime64("2999")]
)
def test_erasing_needs_a_time_with_a_zone(time):
    queue = new_queue()
    queue.route(P[:5])
    with pytest.raises(ValueError, match="must be a time with a zone"):
        queue.forget(before=time)
    assert queue.forget(before="2999-01-01T00:00+09:00") == 5


def test_forgetting_nothing_does_not_rewrite_the_file(tmp_path, monkeypatch):
    queue, scrubs = new_queue(tmp_path / "queue.db"), []
    queue.route(P[:5])
    monkeypatch.setattr(queue._store.database, "scrub", lambda: scrubs.append(1))
    assert [queue.forget([9]), queue.forget([1]), queue.forget([1])] == [0, 1, 0]
    assert len(scrubs) == 1


def test_forgetting_leaves_nothing_of_a_row_in_the_policy():
    queue, secret = new_queue(audit=1), [0.3141592, 0.6858408]
    queue.route(np.vstack([P[:99], secret]))
    queue.feedback(IDS[:100], Y[:100])
    trace = np.log(secret).astype(np.float32).tobytes()

    def is_stored():
        with queue._store.transaction(write=False) as tables:
            return any(
                trace in data for (data,) in tables.select("data FROM humble_policy")
            )

    assert is_stored()
    queue.forget([99])
    assert not is_stored()


def test_a_queue_in_memory_loses_nothing():
    queue = new_queue(max_risk=None, audit=0)
    queue.route([[0.5, 0.5]] * 2)
    queue.feedback([0], [1])
    queue.route(np.tile([1.0, 0.0], (106_000, 1)))
    assert queue.records([0, 1])["state"].tolist() == ["labelled", "waiting"]


def test_records_come_in_order_from_many_chunks(storage, monkeypatch):
    queue = new_queue(storage, scores(["no", "yes"]))
    ids = asked(queue.route(P[:300]))[:9]
    queue.feedback(ids, ["no"] * 9)
    monkeypatch.setattr("sklearn_humble.review._store.database.base.ROWS_AT_ONCE", 40)
    assert_equal(queue.records(), queue.records(IDS[:300]))


# Models and settings


def test_a_new_model_keeps_the_waiting_rows():
    queue = new_queue(model=scores("bc"), audit=1)
    routed = queue.route(P)
    queue.set_model(scores("abc"))
    queue.feedback(routed["id"], np.array(["b", "c"])[Y])
    wrong = (P.argmax(axis=1) != Y)[~routed["abstained"]]
    assert queue.status().risk == pytest.approx(wrong.mean())
    assert queue.route([[0.99, 0.01, 0]])["candidate_1"].tolist() == ["a"]


def test_a_model_for_another_job_is_refused():
    X = pd.DataFrame({"a": Z, "b": Z**2})
    queue = new_queue(model=LogisticRegression().fit(X, Y))
    with pytest.raises(ValueError, match="no class in common"):
        queue.set_model(LogisticRegression().fit(X, Y + 5))
    with pytest.raises(ValueError, match="no column in common"):
        queue.set_model(LogisticRegression().fit(X.add_prefix("other_"), Y))
    assert queue.version == "1"
    queue.model.fit(X, Y + 1)
    with pytest.raises(ValueError, match=r"had the classes \[0, 1\], and now has \[1, 2\]"):
        queue.route(X)
    assert set(queue.set_model(queue.model).route(X)["candidate_1"]) == {1, 2}


def test_workers_with_two_versions_share_a_queue(shared):
    old = new_queue(shared, scores("bc"), audit=1)
    new = new_queue(shared, scores("ab"), audit=1, version="june")
    restarted = new_queue(shared, scores("bc"), audit=1, version="1")
    for worker in old, new, restarted:
        worker.route([[1, 0]])
    opened = ReviewQueue.open(shared)
    assert opened.records()["answer"].tolist() == ["b", "a", "b"]
    assert opened.records()["version"].tolist() == ["1", "june", "1"]
    assert opened.version == new_queue(shared, scores("ab"), audit=1).version == "june"
    with pytest.raises(ValueError, match=r"'june'.*version of its own"):
        new_queue(shared, scores("ac"), audit=1)
    opened.set_model(scores("bc"), version="1")
    assert opened.status().changes["version"].tolist() == ["1", "june", "1"]


def test_queues_in_one_database_are_apart(shared):
    first, second = new_queue(shared, audit=1), new_queue(shared, audit=1, name="other")
    first.route(P[:5])
    second.route(P[5:8])
    second.forget(before=now())
    assert (len(first.claim("kim", 9)["id"]), second.status().n_rows) == (5, 3)
    with pytest.raises(ValueError, match=r"'third', only \['default', 'other'\]"):
        ReviewQueue.open(shared, name="third")
    with pytest.raises(ValueError, match="without a model"):
        ReviewQueue.open(shared).route(P)


def test_a_period_counts_no_rows_of_another_queue(shared):
    queue, other = new_queue(shared, audit=1), new_queue(shared, audit=1, name="other")
    queue.feedback(queue.route(P[:100])["id"], Y[:100])
    other.feedback(other.route(P[:200])["id"], 1 - Y[:200])
    other.forget(IDS[:100])
    period, whole = queue.status(start="2001-01-01"), queue.status()
    assert (period.n_rows, period.n_labelled, period.n_forgotten) == (100, 100, 0)
    assert period.risk == pytest.approx(whole.risk)


# All or nothing

REFUSED = [
    (lambda q: q.route(P[1:2], [0]), "still waiting"),
    (lambda q: q.route(P[:2], ["a", "a"]), "distinct"),
    (lambda q: q.route(P[:1], [None]), "got None"),
    (lambda q: q.route(P[:1], ["a\0"]), "null character"),
    (lambda q: q.route(P[:2], ["a"]), "1 for 2"),
    (lambda q: q.route(P[:1], capacity=-1), "got -1"),
    (lambda q: q.route(P[:1], stakes=[-2]), "got -2"),
    (lambda q: q.feedback([0, 1], [0, 7]), r"\[7\]"),
    (lambda q: q.feedback([0, 1], [0]), "1 for 2"),
    (lambda q: q.feedback([0], [0], reviewer=" "), "reviewer must"),
    (lambda q: q.claim(None), "got None"),
    (lambda q: q.claim("kim", -1), "got -1"),
    (lambda q: q.claim("kim", lease=30), "timedelta.*got 30"),
    (lambda q: q.skip("12"), "must be a list"),
    (lambda q: q.claim("kim", group="north"), "no groups, got group='north'"),
    (lambda q: q.claim("kim", audits="no"), "got 'no'"),
    (lambda q: q.withdraw(start="2025-01-01"), "needs ids"),
    (lambda q: q.rename_classes({7: 8}), r"\[7\], which is not among"),
    (lambda q: setattr(q, "paused", "yes"), "got 'yes'"),
    (lambda q: setattr(q, "max_miss", {7: 0.1}), "7"),
    (lambda q: q.forget(), "needs ids"),
    (lambda q: q.forget(before=2024), "got 2024"),
    (lambda q: q.records(state="done"), "got 'done'"),
    (lambda q: q.status(start="2025-02-01", stop="2025-01-01"), "not be after"),
    (lambda q: q.set_model(scores("ab")), "Strings"),
    (lambda q: setattr(q, "audit", 0), "got 0"),
]


def test_a_refused_call_changes_nothing(storage):
    queue = new_queue(storage, audit=1)
    queue.route(P[:50])
    before = contents(queue)
    for call, message in REFUSED:
        with pytest.raises(ValueError, match=message):
            call(queue)
    assert_equal(contents(queue), before)


def test_needs_a_fitted_model(tmp_path):
    with pytest.raises(NotFittedError):
        ReviewQueue(LogisticRegression(), storage=tmp_path / "queue.db")
    assert not list(tmp_path.iterdir())


def test_an_interrupted_call_changes_nothing(storage, monkeypatch):
    queue = new_queue(storage)
    ids, before = asked(queue.route(P[:200])), contents(queue)
    save = _store.Tables.save

    def interrupted(self):
        save(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(_store.Tables, "save", interrupted)
    for call in (
        lambda: queue.route(P[:200]),
        lambda: queue.feedback(ids, Y[ids]),
        lambda: queue.claim("kim"),
        lambda: queue.skip(ids),
        lambda: queue.forget(ids),
        lambda: queue.rename_classes({0: 7}),
        lambda: setattr(queue, "max_risk", 0.3),
        lambda: queue.set_model(scores()),
    ):
        with pytest.raises(KeyboardInterrupt):
            call()
    assert_equal(contents(queue), before)
    assert queue.version == "1"


def test_threads_lose_nothing(storage):
    queue = new_queue(storage, audit=1)

    def work(_):
        return queue.feedback(queue.route(P[:20])["id"], Y[:20])

    with ThreadPoolExecutor(4) as pool:
        assert set(np.concatenate(list(pool.map(work, range(20))))) == {"counted"}
    assert (queue.status().n_rows, queue.status().n_waiting) == (400, 0)


# Saving and moving


@pytest.mark.parametrize("library", ["pickle", "joblib", "skops", "copy"])
def test_a_queue_in_memory_is_saved_whole(library, tmp_path):
    queue = new_queue(max_risk={0: 0.05, 1: 0.1})
    ids = asked(queue.route(P))
    queue.feedback(ids[::2], Y[ids[::2]])
    if library == "skops":
        ours = [ReviewQueue, ThresholdAbstainer]
        loaded = skops.io.loads(skops.io.dumps(queue), trusted=ours)
    elif library == "joblib":
        loaded = joblib.load(joblib.dump(queue, tmp_path / "queue")[0])
    else:
        loaded = (
            copy.copy(queue) if library == "copy" else pickle.loads(pickle.dumps(queue))
        )
    assert_equal(contents(loaded), contents(queue))
    for each in (queue, loaded):
        assert set(each.feedback(ids[1::2], Y[ids[1::2]])) == {"counted"}
    assert_equal(loaded.route(P), queue.route(P))


def test_a_stored_queue_is_saved_as_its_address(shared, monkeypatch, request):
    queue = new_queue(shared)
    queue.route(P, [f"ticket-{i}" for i in IDS])
    saved = pickle.dumps(queue)
    assert len(saved) < 5000
    if shared.startswith("postgresql"):
        password = request.getfixturevalue("postgres").password
        assert password not in f"{saved} {queue} {ReviewQueue.open(shared)}"
        monkeypatch.setenv("PGPASSWORD", password)
    pickle.loads(saved).route(P[:5])
    assert pickle.loads(pickle.dumps(ReviewQueue.open(shared))).status().n_rows == 1005


def test_a_queue_moves_into_a_database_and_back(shared):
    queue = new_queue()
    ids = asked(queue.route(P))
    queue.feedback(ids[::2], Y[ids[::2]], reviewer="kim")
    queue.forget(ids[:3])
    moved = queue.copy_to(shared)
    assert_equal(contents(ReviewQueue.open(shared).copy_to(None)), contents(queue))
    with pytest.raises(ValueError, match="already has a queue named 'default'"):
        queue.copy_to(shared)
    assert_equal(contents(moved.copy_to(shared, name="backup")), contents(queue))
    assert_equal(new_queue(shared).route(P), queue.route(P))
