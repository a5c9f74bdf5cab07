"""People who slip: second opinions, withdrawals, and a backlog that is fair."""

import json
import time
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy.special import expit

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue

SURE, UNSURE, TORN = [0.99, 0.01, 0], [0.85, 0.15, 0], [0.5, 0.4, 0.1]


def desk_with(rows, storage=None, **params):
    """Return a queue with these rows. It answers "a" from 0.9 on, and audits them all."""
    model = ThresholdAbstainer("precomputed", threshold=0.9).fit(np.eye(3), list("abc"))
    queue = ReviewQueue(model, storage=storage, random_state=0, **{"audit": 1} | params)
    queue.route(rows)
    return queue


def work(queue, reviewer, label):
    """Give one label to all that a person can claim, and return the ids."""
    ids = queue.claim(reviewer, 10**4)["id"]
    assert set(queue.feedback(ids, [label] * len(ids), reviewer=reviewer)) <= {"counted"}
    return sorted(ids)


def by_reviewer(status):
    name, *figures = status.reviewers.values()
    return dict(zip(name, np.transpose(figures).tolist(), strict=True))


def test_a_slip_counts_at_once_and_two_others_overturn_it(storage):
    queue = desk_with([SURE], storage)
    assert work(queue, "kim", "b") == [0]
    status = queue.status()
    assert (status.risk, status.n_disputed, status.n_waiting) == (1, 1, 0)
    assert work(queue, "kim", "b") == work(queue, "Kim ", "b") == []
    assert work(queue, "lou", "a") == [0]
    assert queue.records()["label"].tolist() == ["b"]  # The model has no vote.
    assert work(queue, "kim", "b") == work(queue, "lou", "b") == []
    assert work(queue, "max", "a") == [0]
    assert work(queue, "ned", "a") == []

    for status in queue.status(), queue.status(start="2001-01-01"):
        assert (status.risk, status.n_disputed) == (pytest.approx(0, abs=1e-6), 0)
        assert by_reviewer(status) == {"kim": [1, 0, 1], "lou": [1, 0, 0], "max": [1, 0, 0]}
    records = queue.records()
    assert (records["label"][0], records["reviewer"][0]) == ("a", "lou")
    others = json.loads(records["earlier_labels"][0])
    assert [(o["label"], o["reviewer"]) for o in others] == [("b", "kim"), ("a", "max")]


def test_two_who_agree_settle_a_row_and_a_third_decides_between_any_labels():
    queue = desk_with([SURE, SURE])
    work(queue, "kim", "b")
    queue.feedback(queue.claim("lou", 2)["id"], ["b", "a"], reviewer="lou")
    assert len(work(queue, "max", "c")) == 1
    assert sorted(queue.records()["label"]) == ["b", "c"]
    assert all(json.loads(others) for others in queue.records()["earlier_labels"])


def test_a_review_is_asked_about_only_if_it_contradicts_a_confident_guess():
    queue = desk_with([UNSURE, UNSURE, TORN])
    queue.feedback([0, 1, 2], ["b", "a", "b"], reviewer="kim")
    assert work(queue, "lou", "b") == [0]


def test_a_second_opinion_looks_like_any_other_row():
    queue = desk_with([SURE, TORN])
    queue.feedback([0], ["b"], reviewer="kim")
    claimed = queue.claim("lou", 2)
    assert set(claimed) == {"id", "routed_at", "group", "priority", "lease_ends"}
    assert claimed["priority"][0] == claimed["priority"][1]
    outcomes = queue.feedback(claimed["id"], ["a", "a"], reviewer="lou", replace=True)
    assert outcomes.tolist() == ["counted", "counted"]
    assert queue.records()["label"].tolist() == ["b", "a"]


def test_errors_that_people_share_with_the_model_are_found_and_weighted():
    """The first reviewer agrees with every answer, although one in ten is wrong."""
    queue = desk_with([[0.91, 0.09, 0]] * 3000)
    truth = np.random.default_rng(0).choice(["a", "b"], 3000, p=[0.9, 0.1])
    work(queue, "kim", "a")
    for reviewer in "lou", "max":
        ids = queue.claim(reviewer, 3000)["id"]
        queue.feedback(ids, truth[ids], reviewer=reviewer)
    status = queue.status()
    assert by_reviewer(status)["lou"][0] < 1000
    assert status.risk == pytest.approx(0.1, abs=0.025)
    assert queue.status(start="2001-01-01").risk == pytest.approx(status.risk)


@pytest.mark.parametrize("how", ["no name", "turned off"])
def test_a_label_can_be_final(how):
    queue = desk_with([SURE], second_opinion=how != "turned off")
    queue.feedback([0], ["b"], reviewer=None if how == "no name" else "kim")
    assert (work(queue, "lou", "a"), queue.status().n_disputed) == ([], 0)


def test_without_claims_the_first_label_stands_and_the_others_are_kept():
    queue = desk_with([SURE])
    queue.feedback([0], ["b"], reviewer="kim")
    for reviewer in "lou", "max", "max":
        with pytest.warns(UserWarning, match="already have a label"):
            assert queue.feedback([0], ["a"], reviewer=reviewer).tolist() == ["repeated"]
    assert queue.records()["label"].tolist() == ["b"]
    assert len(json.loads(queue.records()["earlier_labels"][0])) == 2
    queue.withdraw(reviewer="kim")
    assert queue.records()["label"].tolist() == ["a"]


def test_a_team_of_one_routes_as_without_second_opinions():
    rng = np.random.default_rng(0)
    p = expit(rng.normal(0, 3, 1500))
    rows, y = np.c_[p, 1 - p, 0 * p], np.where(rng.random(1500) < 0.9 * p, "a", "b")
    answers = []
    for second_opinion in True, False:
        queue = desk_with(
            rows[:500], max_risk=0.1, audit=0.3, second_opinion=second_opinion
        )
        for start in 500, 1000:
            ids = queue.claim("kim", 200)["id"]
            queue.feedback(ids, y[ids], reviewer="kim")
            answers.append(queue.route(rows[start : start + 500])["answer"])
    assert_equal(answers[:2], answers[2:])


def test_a_correction_ends_a_dispute_but_a_retry_does_not():
    queue = desk_with([SURE])
    for _ in range(2):
        queue.feedback([0], ["b"], reviewer="kim", replace=True)
    assert queue.status().n_disputed == 1
    queue.feedback([0], ["b"], reviewer="lead", replace=True)
    assert queue.status().n_disputed == 0
    assert by_reviewer(queue.status()) == {"kim": [1, 0, 0], "lead": [1, 0, 0]}


def test_a_skipped_second_opinion_leaves_the_label_and_asks_at_most_three():
    queue = desk_with([SURE])
    work(queue, "kim", "b")
    for reviewer in "lou", "max":
        ids = queue.claim(reviewer)["id"]
        assert queue.skip(ids, reviewer=reviewer).tolist() == ["skipped"]
    assert work(queue, "ned", "a") == []
    status = queue.status()
    assert (status.n_labelled, status.n_skipped, status.n_disputed) == (1, 0, 0)
    assert by_reviewer(status)["lou"] == [0, 1, 0]


def test_an_id_is_not_used_again_while_a_second_opinion_is_on_its_way():
    queue = desk_with([SURE])
    work(queue, "kim", "b")
    queue.claim("lou")
    with pytest.raises(ValueError, match="still waiting"):
        queue.route([TORN], [0])
    queue.withdraw(reviewer="lou")
    queue.route([TORN], [0])
    assert queue.status().n_disputed == 0
    queue.withdraw(reviewer="kim")
    assert queue.records()["state"].tolist() == ["dropped", "waiting"]


def test_likely_slips_do_not_stop_the_queue_while_their_second_opinions_are_out():
    def coverage(second_opinion):
        rows = np.tile(SURE, (1000, 1))
        queue = desk_with(rows, max_risk=0.03, second_opinion=second_opinion)
        slipping = np.where(np.arange(1000) % 8, "a", "b")
        queue.feedback(range(1000), slipping, reviewer="kim")
        for reviewer in "lou", "max":
            work(queue, reviewer, "a")
        if not second_opinion:
            queue.feedback(range(1000), ["a"] * 1000, replace=True)
        queue.feedback(queue.route(rows)["id"], slipping, reviewer="kim")
        assert queue.status().risk > 0.05  # In the figures, a first label counts in full.
        return 1 - queue.route(rows)["abstained"].mean()

    assert coverage(second_opinion=True) > 0.9
    with pytest.warns(UserWarning, match="has stopped"):
        assert coverage(second_opinion=False) < 0.1


def test_an_id_is_not_used_again_while_its_claimant_may_still_answer():
    queue = desk_with([TORN])
    queue.claim("Kim")
    queue.feedback([0], ["a"], reviewer="lou")
    with pytest.raises(ValueError, match="still waiting"):
        queue.route([SURE], [0])
    assert queue.withdraw(reviewer="kim") == 1
    queue.route([SURE], [0])


def test_a_second_opinion_without_a_name_is_its_claimants():
    queue = desk_with([SURE])
    work(queue, "kim", "b")
    assert queue.feedback(queue.claim("lou")["id"], ["b"]).tolist() == ["counted"]
    assert by_reviewer(queue.status()) == {"kim": [1, 0, 0], "lou": [1, 0, 0]}


# Honest figures


def test_a_skipped_audit_is_wrong_and_one_that_waits_may_be():
    queue = desk_with([SURE] * 400)
    queue.feedback(range(200), ["a"] * 200)
    status = queue.status()
    assert status.risk == pytest.approx(0, abs=1e-6)
    assert status.risk_high > 0.5
    queue.skip(range(200, 400))
    assert queue.status().risk == pytest.approx(0.5)


# Taking back


def test_withdrawing_a_persons_work_undoes_it(storage):
    rows = [SURE] * 40 + [TORN] * 40
    queue, clean = (desk_with(rows, s, max_risk=0.2) for s in (storage, None))
    for each in queue, clean:
        each.feedback(range(0, 80, 2), ["a"] * 40)
    queue.feedback(range(1, 61, 2), ["c"] * 30, reviewer="careless")
    queue.skip([61, 63], reviewer="careless")
    queue.claim("careless", 3)
    assert queue.withdraw(reviewer="Careless") == 35
    assert queue.withdraw(reviewer="careless") == 0

    for name in "risk", "risk_high", "n_waiting", "n_labelled", "n_skipped", "n_disputed":
        assert queue.status()[name] == pytest.approx(clean.status()[name], abs=1e-6)
    assert by_reviewer(queue.status()) == {}
    assert json.loads(queue.records([1])["earlier_labels"][0])[0]["withdrawn"]
    assert_equal(queue.route(rows)["answer"], clean.route(rows)["answer"])
    assert len(queue.claim("careless", 10**4)["id"]) == 120


def test_withdraw_takes_only_what_meets_all_conditions():
    queue = desk_with([TORN] * 4)
    queue.feedback([0, 1], ["a", "a"], reviewer="kim")
    start = datetime.now(timezone.utc)
    queue.feedback([2], ["a"], reviewer="kim")
    queue.feedback([0], ["b"], reviewer="lou", replace=True)
    assert queue.records(queue.claim("lou")["id"])["claimed_by"].tolist() == ["lou"]
    assert queue.withdraw(reviewer="kim", start=start) == 1
    assert queue.withdraw([0, 1], reviewer="lou") == 1
    assert queue.withdraw([3]) == 1
    assert queue.records()["label"].tolist() == ["a", "a", None, None]
    assert queue.records()["claimed_by"].tolist() == [None] * 4


# The backlog


@pytest.mark.parametrize("n", [1, 8])
def test_the_oldest_rows_get_their_turn_under_a_backlog(n):
    queue = desk_with([UNSURE] * 4)
    for _ in range(16 // n):
        queue.route([TORN] * 2 * n)
        ids = queue.claim("kim", n)["id"]
        queue.feedback(ids, ["a"] * n)
    assert set(queue.records(range(4))["state"]) == {"labelled"}


def test_teams_that_claim_in_turn_each_get_all_turns():
    queue = desk_with([UNSURE] * 4 + [TORN] * 40, by=lambda X: np.arange(len(X)) % 2)
    claimed = [queue.claim("kim", group=turn % 2)["id"][0] for turn in range(16)]
    assert {0, 1, 2, 3} <= set(claimed)


def test_a_team_claims_its_own_group_and_may_leave_the_audits(storage):
    def region(X):
        return ["North", "south", "north ", "south"][: len(X)]

    queue = desk_with([SURE, SURE, TORN, TORN], storage, by=region)
    assert queue.claim("kim", 9, group="west")["id"].tolist() == []
    assert queue.claim("kim", 9, group="south", audits=False)["id"].tolist() == [3]
    assert sorted(queue.claim("lou", 9, group="NORTH")["id"]) == [0, 2]
    queue.feedback([0, 1], ["b", "b"], reviewer="lou")
    assert queue.claim("max", 9, audits=False)["id"].tolist() == []
    assert queue.claim("max", 9, group="south")["id"].tolist() == [1]


@pytest.mark.parametrize(("fast", "is_held"), [(30 * 86400, False), (60, True)])
def test_a_claim_under_a_fast_clock_holds_no_longer(storage, monkeypatch, fast, is_held):
    queue, clock = desk_with([TORN], storage), time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: clock() + fast * 10**9)
        queue.claim("kim", lease=timedelta(minutes=30))
    assert (queue.records()["claimed_by"][0] == "kim") == is_held
    assert len(queue.claim("lou")["id"]) == (not is_held)


def test_the_running_counts_equal_those_of_the_records_after_any_calls():
    rng, team = np.random.default_rng(0), ["kim", "lou", "max"]
    queue = desk_with([SURE, UNSURE, TORN] * 20)
    for step in range(150):
        who, action = rng.choice(team), rng.integers(8)
        ids = queue.claim(who, 3)["id"]
        if step == 100:
            queue.rename_classes({"c": "b"})
        if action < 4:
            queue.feedback(ids, rng.choice(list("abc"), len(ids)), reviewer=who)
        elif action == 4:
            queue.skip(ids, reviewer=who)
        elif action == 5:
            queue.withdraw(rng.choice(queue.records()["id"], 3), reviewer=who)
        elif action == 6:
            known = rng.choice(queue.records()["id"], 1)
            queue.feedback(known, ["a"], reviewer=who, replace=True)
        elif step > 100:
            queue.forget(ids[:1])
    running, recounted = queue.status(), queue.status(start="2001-01-01")
    assert running.n_forgotten
    assert_equal(running.reviewers, recounted.reviewers)
    for name, value in running.items():
        if isinstance(value, int | float):
            assert recounted[name] == pytest.approx(value, abs=1e-6), name
