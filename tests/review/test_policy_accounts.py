"""The policy alone: what it counts when people skip, lag or differ, and classes merge."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from sklearn_humble import CostAbstainer, ThresholdAbstainer
from sklearn_humble.review._policy import Policy
from sklearn_humble.review._policy.accounts import NO_LABEL, SKIPPED, Verdicts
from sklearn_humble.review._policy.batch import read_batch
from sklearn_humble.review._policy.memory import Labelled, _share_delivered
from sklearn_humble.review._policy.notes import unpacked
from sklearn_humble.review._policy.settings import Settings, Traits, renamed_level

BINARY, TERNARY = (
    ThresholdAbstainer("precomputed", threshold=0.6).fit(np.eye(k)) for k in (2, 3)
)


class Run:
    """A policy whose state goes through bytes at every call, as it does in a queue."""

    def __init__(self, model=BINARY, seed=0, **options):
        self.parts, self.model = Policy.new(seed).changes(), model
        self.configure(**options)

    def configure(self, **options):
        self.settings = Settings.of(self.model, **options)

    def call(self, method, *args, **kwargs):
        policy = Policy(self.parts.get)
        result = getattr(policy, method)(*args, **kwargs)
        self.written = policy.changes()
        self.parts |= self.written
        return result

    def route(self, X):
        """Return a frame with each row's answer, or -1, its note, and its columns."""
        places = self.settings.classes.astype(int)
        batch = read_batch(self.model, X, self.settings)
        routed = self.call("route", batch, self.settings, model=1, places=places)
        answer = np.append(places, -1)[routed.decisions.codes]
        rows = pd.DataFrame(routed.columns | {"answer": answer, "note": routed.notes})
        return rows.assign(asked=rows["audit"] | (answer < 0))

    def learn(self, rows, after, before=None):
        if before is None:
            before = np.full(len(rows), NO_LABEL)
        verdicts = [
            v if isinstance(v, Verdicts) else Verdicts.of(v) for v in (before, after)
        ]
        self.call("learn", rows["note"].tolist(), *verdicts)

    def live(self, X, y, size=500):
        """Route batches, and give each one's labels at once."""
        batches = []
        for start in range(0, len(y), size):
            rows = self.route(X[start : start + size])
            self.learn(rows[rows["asked"]], y[start : start + size][rows["asked"]])
            batches.append(rows)
        return pd.concat(batches, ignore_index=True)

    def status(self, tally=None):
        return self.call("status", np.arange(4), tally)

    def risks(self, tally=None):
        status = self.status(tally)
        return [status[name] for name in ("risk_low", "risk", "risk_high")]


def stream(n_rows, seed=0, spread=3.0):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(0, spread, n_rows))
    return np.c_[1 - p, p], (rng.random(n_rows) < p) * 1


def true_risk(rows, y):
    return np.mean((rows["answer"] != y)[rows["answer"] >= 0])


def holds(run, truth):
    low, _, high = run.risks()
    return low <= truth <= high


# Skips and delays


def test_the_limit_is_kept_when_people_skip_a_new_intent():
    X, y = stream(10_000)
    # The new intent looks like class 1, so the model cannot tell it.
    is_new = (abs(X[:, 1] - 0.85) < 0.1) & (np.random.default_rng(1).random(len(y)) < 0.6)
    y = np.where(is_new, SKIPPED, y)
    run = Run(max_risk=0.05, audit=0.1)
    rows = run.live(X, y)
    assert true_risk(rows, y) < 0.05
    assert np.mean(rows["answer"][3000:] >= 0) > 0.2
    assert holds(run, true_risk(rows, y))


def test_a_skip_counts_as_wrong_but_proves_nothing():
    X, y = np.tile([0.99, 0.01], (1000, 1)), np.where(np.arange(1000) % 4, 0, SKIPPED)
    run = Run(audit=1, max_miss={1: 0.99}, delta=None)
    rows = run.live(X, y, size=1000)
    share = np.mean(y[rows["answer"] >= 0] == SKIPPED)
    low, risk, high = run.risks()
    assert (low, risk) == pytest.approx((0, share))
    assert share < high < share + 0.04
    assert run.status()["limits"]["high"] > 0.95  # Each skip may have been a miss.


@pytest.mark.parametrize("late", ["wrong", "right"])
def test_the_interval_holds_whichever_labels_come_late(late):
    X, y = stream(8000)
    run = Run(audit=0.3)
    rows = run.route(X)
    is_late = ((rows["answer"] != y) == (late == "wrong")) & (rows.index > 3000)
    came = rows["audit"] & ~is_late
    run.learn(rows[came], y[came])
    assert abs(run.risks()[1] - true_risk(rows, y)) > 0.04
    assert holds(run, true_risk(rows, y))
    run.learn(rows[rows["audit"] & is_late], y[rows["audit"] & is_late])
    assert np.ptp(run.risks()) < 0.03


def test_a_backlog_does_not_make_a_bad_spell_last_longer():
    def half_life_in_rows(step):
        """People give every so many of the labels that are asked for."""
        run, y = Run(audit=1), np.arange(3000) // step % 2  # Half of them are errors.
        rows = pd.concat([run.route(np.tile([0.9, 0.1], (1000, 1))) for _ in range(3)])
        run.learn(rows[::step], y[::step])
        return step * _share_delivered(run.call("get", Labelled))

    assert half_life_in_rows(3) == pytest.approx(half_life_in_rows(1), rel=0.01)


# Second opinions


def test_a_share_of_second_opinions_finds_the_errors_that_people_share_with_the_model():
    n_held, n_runs, recheck, errors = 0, 30, 0.2, []
    for seed in range(n_runs):
        X, y = stream(3000, seed)
        run, rng = Run(seed=seed, audit=0.3), np.random.default_rng(seed)
        rows = run.route(X)
        audits, truth = rows[rows["audit"]], y[rows["audit"]]
        first = np.where(rng.random(len(truth)) < 0.5, audits["answer"], truth)
        chance = np.where(first == audits["answer"], recheck, 1)
        final = np.where(rng.random(len(truth)) < chance, truth, first)
        run.learn(audits, Verdicts(final, first, chance, *np.zeros((2, len(truth)), bool)))
        n_held += holds(run, true_risk(rows, y))
        errors.append(run.risks()[1] / true_risk(rows, y))
    assert n_held >= 0.9 * n_runs
    assert np.mean(errors) == pytest.approx(1, abs=0.08)  # 0.6 without the weights


def test_an_error_on_which_people_differ_is_not_sure():
    X, y = np.tile([0.9, 0.1], (400, 1)), (np.arange(400) < 80) * 1
    run = Run(audit=1)
    rows = run.live(X, y)
    sure = run.risks()
    run.learn(rows, Verdicts.of(y)._replace(is_split=y == 1), before=y)
    assert sure[0] > 0.15
    assert run.risks() == pytest.approx([0, *sure[1:]])


@pytest.mark.parametrize("n_split", [0, 5])
def test_an_error_that_awaits_its_second_opinion_is_sure_only_if_nobody_slips(n_split):
    X, y = np.tile([0.9, 0.1], (400, 1)), (np.arange(400) < 80) * 1
    run = Run(audit=1)
    is_split = np.arange(400) >= 400 - n_split
    run.learn(run.route(X), Verdicts.of(y)._replace(is_open=y == 1, is_split=is_split))
    low, risk, _ = run.risks()
    assert risk == pytest.approx(0.2)
    assert low == (0 if n_split else pytest.approx(0.16, abs=0.01))
    assert (run.call("history")["risk_low"].max() > 0) == (n_split == 0)


def test_a_withdrawn_label_leaves_the_accounts_and_the_recalibration():
    X, y = stream(1000)
    fooled, untouched = Run(max_risk=0.1, audit=0.5), Run(max_risk=0.1, audit=0.5)
    rows, _ = fooled.route(X), untouched.route(X)
    asked, slips = rows[rows["asked"]], 1 - y[rows["asked"]]
    fooled.learn(asked, slips)
    assert fooled.risks()[0] > 0.8
    fooled.learn(asked, np.full(len(asked), NO_LABEL), before=slips)
    assert_allclose(fooled.risks(), untouched.risks())
    assert fooled.route(X)["answer"].equals(untouched.route(X)["answer"])


# Audit rates by answer


def test_each_answer_is_audited_at_its_own_rate_and_by_default_at_the_usual_one():
    X = np.repeat(0.05 + 0.85 * np.eye(3), 2000, axis=0)
    rows = Run(TERNARY, audit={0: 1, 1: 0}).route(X)
    assert_allclose(rows.groupby("answer")["audit"].mean(), [1, 0, 0.05], atol=0.015)
    assert rows.groupby("answer")["chance"].mean().tolist() == pytest.approx([1, 0, 0.05])


def test_audits_stand_only_for_the_answers_of_their_own_rate():
    X = np.repeat([[0.9, 0.1], [0.1, 0.9]], 3000, axis=0)
    y = np.r_[np.zeros(3000, int), np.arange(3000) % 2]  # Half of the 1s are wrong.
    run = Run(audit={0: 1, 1: 0.2})
    rows = run.route(X)
    came = rows["audit"] & ((rows["answer"] == 1) | (rows.index < 300))
    run.learn(rows[came], y[came])
    assert run.risks()[1] == pytest.approx(0.25, abs=0.03)  # 0.45 if they were pooled


def test_a_lender_knows_the_risk_of_its_approvals_and_not_of_its_declines():
    X, y = stream(6000)
    run = Run(max_risk={0: 0.05}, audit={0: 1, 1: 0})
    rows = run.live(X, y)
    approved, declined = (rows["answer"] == answer for answer in (0, 1))
    limits = run.status()["limits"]
    assert limits["value"] == pytest.approx([y[approved].mean()])
    assert 0.03 < limits["value"] < 0.05
    assert limits["high"] - limits["low"] < 0.03
    low, risk, high = run.risks()
    assert low < true_risk(rows, y) == pytest.approx(risk, abs=0.03)
    assert high > declined.sum() / (approved | declined).sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_risk": 0.1, "audit": 0}, "No audit could check max_risk=0.1"),
        ({"max_risk": 0.1, "audit": {1: 0}}, r"on the answers \[1\]"),
        ({"max_risk": {1: 0.1}, "audit": {1: 0}}, "for the class 1"),
        ({"max_miss": {0: 0.1}, "audit": {1: 0}}, "max_miss=0.1 for the class 0"),
        ({"audit": {7: 0.5}}, r"among the classes \[0, 1\], got \[7\]"),
        ({"audit": {1: 2}}, r"audit\[1\]"),
    ],
)
def test_a_limit_that_no_audit_can_check_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Settings.of(BINARY, **options)
    with pytest.raises(ValueError, match=message):
        Settings.of(None, traits=Traits.of(BINARY), **options)


# Periods, pauses and erasure


def test_a_period_shows_the_limits_that_it_had():
    X, y = stream(1000)
    run, periods = Run(max_risk=0.1, max_miss={1: 0.2}), []
    for _ in range(2):
        rows = run.live(X, y)
        verdicts = Verdicts.of(np.where(rows["asked"], y, NO_LABEL))
        periods.append(run.call("tally", [(rows["note"].tolist(), verdicts)]))
        run.configure(max_risk=0.15)
    levels = [run.status(tally)["limits"]["level"].tolist() for tally in periods]
    assert levels == [[0.1, 0.2], [0.15]]
    assert run.status()["limits"]["kind"].tolist() == ["max_risk"]
    assert_allclose(run.risks(run.call("tally", [], periods)), run.risks())


def test_a_pause_sends_every_row_to_people_and_is_no_stop():
    X, y = stream(3000)
    run = Run(max_risk=0.1, paused=True)
    rows = run.live(X, y)
    assert (rows["answer"] < 0).all()
    assert run.status()["stopped"] == ""
    run.configure(max_risk=0.1)
    assert np.mean(run.route(X[:500])["answer"] >= 0) > 0.5


def test_no_part_keeps_a_trace_of_a_forgotten_row():
    X, y = stream(70)
    run = Run(max_risk=0.05, audit=1)
    rows = pd.concat([run.live(X[:60], y[:60]), run.live(X[60:], y[60:])])
    notes = unpacked(rows["note"].tolist())
    traces = [note["log_p"].tobytes() for note in notes]
    traces += [value.tobytes() for value in rows["priority"].to_numpy()]

    def n_found():
        return sum(any(trace in part for part in run.parts.values()) for trace in traces)

    before = run.risks()
    assert n_found() > len(rows)
    run.call("forget", rows["note"].tolist())
    assert n_found() == 0
    assert_allclose(run.risks(), before)
    assert (run.route(X)["answer"] >= 0).any()


def test_one_row_and_one_label_write_little():
    X, y = stream(6000)
    run, sizes = Run(max_risk=0.02, audit=1), []
    run.live(X[:5000], y[:5000], size=2500)
    for i in range(5000, 5100):
        rows = run.route(X[[i]])
        sizes.append(sum(map(len, run.written.values())))
        run.learn(rows, y[[i]])
        sizes.append(sum(map(len, run.written.values())))
    assert np.median(sizes) < 3000 < 200_000 < sum(map(len, run.parts.values()))


# Merged classes


def three_classes(n_rows):
    """Classes 1 and 2 are so alike that the model cannot tell them apart."""
    rng = np.random.default_rng(0)
    z = rng.normal(0, 4, n_rows)
    X = softmax(np.c_[z, rng.normal(0, 0.1, (n_rows, 2))], axis=1)
    return X, (rng.random(n_rows)[:, None] > X.cumsum(axis=1)).sum(axis=1)


def test_a_merge_frees_the_rows_between_two_classes_and_forgives_their_confusion():
    X, y = three_classes(4000)
    run = Run(TERNARY, max_risk=0.3, audit=0.5)
    rows, late = run.live(X[:2000], y[:2000]), run.route(X[2000:3000])
    assert run.risks()[1] > 0.15

    merged, asked = np.minimum(y, 1), rows["asked"].to_numpy()
    run.learn(rows[asked], np.full(asked.sum(), NO_LABEL), before=y[:2000][asked])
    run.call("merge_classes", np.array([0, 1, 1]))
    run.learn(rows[asked], merged[:2000][asked])
    run.learn(late[late["asked"]], merged[2000:3000][late["asked"]])
    rows = pd.concat([rows, late], ignore_index=True)
    truth = true_risk(rows.assign(answer=rows["answer"].clip(upper=1)), merged[:3000])
    assert run.risks()[1] == pytest.approx(truth, abs=0.025)
    verdicts = Verdicts.of(np.where(rows["asked"], merged[:3000], NO_LABEL))
    tally = run.call("tally", [(rows["note"].tolist(), verdicts)])
    assert_allclose(run.risks(tally), run.risks())

    run.configure(max_risk=0.3, audit=0.5, renamed={2: 1})
    rows = run.route(X[3000:])
    assert set(rows["answer"]) <= {-1, 0, 1}
    assert np.mean(rows["answer"][X[3000:, 0] < 0.1] == 1) == 1
    assert true_risk(rows, merged[3000:]) < 0.15


def test_an_answer_that_is_merged_into_a_class_is_no_miss_of_it():
    X, y = three_classes(3000)
    run = Run(TERNARY, max_miss={1: 0.9}, audit=1)
    rows = run.live(X, y)
    assert run.status()["limits"]["value"] > 0.4
    run.learn(rows, np.full(len(y), NO_LABEL), before=y)
    run.call("merge_classes", np.array([0, 1, 1]))
    run.learn(rows, np.minimum(y, 1))
    limits, truth = run.status()["limits"], np.mean(rows["answer"][y > 0] == 0)
    assert limits["value"] == pytest.approx([truth])
    assert limits["low"] < truth < limits["high"] < 0.2


def test_a_models_own_rule_and_costs_follow_a_merge():
    X = np.array([[0.1, 0.7, 0.2], [0.1, 0.2, 0.7], [0.1, 0.45, 0.45], [0.5, 0.25, 0.25]])
    assert Run(TERNARY, renamed={2: 1}).route(X)["answer"].tolist() == [1, 1, -1, -1]
    costs = CostAbstainer("precomputed", abstain_cost=0.2).fit(np.eye(3), [0, 1, 2])
    rows = Run(costs, max_risk=0.45, renamed={2: 1}).route(X)
    assert rows["answer"].tolist() == [1, 1, 1, -1]


def test_a_merged_class_keeps_the_strictest_limit_and_the_highest_audit():
    settings = Settings.of(
        TERNARY, max_risk={0: 0.3, 1: 0.2, 2: 0.1}, audit={1: 0.2, 2: 0.4}, renamed={2: 1}
    )
    assert settings.levels == {"max_risk": {0: 0.3, 1: 0.1}}
    assert settings.audit.tolist() == [0.05, 0.4]
    by_group = {"north": {"a": 0.2, "b": 0.1}, "a": 0.3}
    renamed = renamed_level("max_risk", by_group, {"a": "b"}, ["b"], is_grouped=True)
    assert renamed == {"north": {"b": 0.1}, "a": 0.3}
