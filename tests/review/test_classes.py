"""Classes that are renamed, merged, or brought by people's labels."""

import json

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy.special import softmax

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue

_rng = np.random.default_rng(0)
P = softmax(_rng.normal(0, 3, (3000, 3)), axis=1)
Y = np.array(list("abc"))[(_rng.random((3000, 1)) > P.cumsum(axis=1)).sum(axis=1)]


def scores(classes="abc"):
    model = ThresholdAbstainer("precomputed", threshold=0.8)
    return model.fit(np.eye(len(classes)), list(classes))


def new_queue(storage=None, **params):
    params = {"max_risk": 0.08, "audit": 0.3, "random_state": 0} | params
    return ReviewQueue(scores(), storage=storage, **params)


def run(queue, rows, names=None):
    """Route rows, label what is asked for under these names, and return the answers."""
    routed = queue.route(P[rows], np.arange(len(P))[rows])
    ids = routed["id"][routed["abstained"] | routed["audit"]]
    queue.feedback(ids, [(names or {}).get(label, label) for label in Y[ids]])
    return routed["answer"]


def test_a_rename_changes_nothing_but_the_names(shared):
    queue, plain = (new_queue(s, max_miss={"a": 0.05}) for s in (shared, None))
    for each in queue, plain:
        run(each, slice(0, 500))
    ReviewQueue.open(shared).rename_classes({"a": "zeta"})
    for rows, names in (slice(500, 1000), None), (slice(1000, 1500), {"a": "Zeta"}):
        expected = [{"a": "zeta"}.get(answer, answer) for answer in run(plain, rows)]
        assert run(queue, rows, names).tolist() == expected
    assert queue.max_miss == {"zeta": 0.05}
    assert queue.status().classes.tolist() == ["zeta", "b", "c"]
    assert "zeta" in queue.status().limits["label"]
    assert queue.status().risk == pytest.approx(plain.status().risk)
    assert queue.status().changes["detail"][-1] == "{'a': 'zeta'}"

    records = queue.records()
    for column in "answer", "label":
        assert {"a", "zeta"} & set(records[column][:500]) == {"a"}
        assert {"a", "zeta"} & set(records[column][500:]) == {"zeta"}
    assert "a" not in queue.route(P[:500], range(500))["answer"]
    assert new_queue(shared, max_miss={"a": 0.05}).max_miss == {"zeta": 0.05}


def test_a_merge_costs_no_answers_and_forgives_the_confusion(storage):
    queue, plain = new_queue(storage), new_queue()
    for each in queue, plain:
        run(each, slice(0, 1500))
    queue.rename_classes({"b": "bc", "c": "bc"})
    assert queue.status().risk < plain.status().risk - 0.002
    assert queue.status(start="2001-01-01").risk == pytest.approx(queue.status().risk)

    answers, before = run(queue, slice(1500, None)), run(plain, slice(1500, None))
    assert set(answers) == {"a", "bc", "abstain"}
    assert np.mean(answers == "abstain") < np.mean(before == "abstain")
    wrong = answers != np.where(Y[1500:] == "a", "a", "bc")
    assert wrong[answers != "abstain"].mean() < 0.1


def test_models_with_old_and_new_names_share_a_queue(shared):
    old = new_queue(shared, max_risk=None)
    old.rename_classes({"c": "b", "a": "x"})
    new = ReviewQueue(scores("bx"), storage=shared, version="new")
    assert old.route([[0.9, 0.1, 0], [0, 0.1, 0.9]])["answer"].tolist() == ["x", "b"]
    assert new.route([[0.1, 0.9]])["answer"].tolist() == ["x"]


def test_a_merge_takes_the_strictest_limit_and_ends_disputes_between_its_parts():
    queue = new_queue(max_risk={"a": 0.3, "b": 0.2, "c": 0.1}, audit={"b": 1, "c": 0.1})
    queue.route([[0, 0.9999, 0.0001]])
    queue.feedback([0], ["c"], reviewer="kim")
    queue.feedback(queue.claim("lou")["id"], ["b"], reviewer="lou")
    assert queue.status().n_disputed == 1
    queue.rename_classes({"c": "b"})
    assert (queue.max_risk, queue.audit) == ({"a": 0.3, "b": 0.1}, {"b": 1})
    assert (queue.status().n_disputed, queue.records()["label"][0]) == (0, "c")


def test_a_merged_class_may_take_the_name_of_any_of_its_parts():
    queue = new_queue(max_risk=None).rename_classes({"a": "x", "c": "x"})
    queue.rename_classes({"x": "c"})
    assert queue.status().classes.tolist() == ["c", "b"]
    assert queue.route(np.eye(3))["answer"].tolist() == ["c", "b", "c"]


def test_a_merge_opens_no_dispute_and_keeps_the_default_rate_of_audits():
    queue = new_queue(max_risk=None, audit={"a": 1, "b": 0}, second_opinion=False)
    queue.route([[0.99, 0.01, 0]])
    queue.feedback([0], ["c"], reviewer="kim")
    queue.second_opinion = True
    queue.rename_classes({"c": "b"})
    assert (queue.status().n_disputed, queue.audit) == (0, {"a": 1, "b": 0.05})


def test_the_marker_of_an_abstention_never_becomes_a_class(shared):
    model = scores().set_params(abstain_label="other").fit(np.eye(3), list("abc"))
    queue = ReviewQueue(model, storage=shared)
    queue.route([[0.4, 0.3, 0.3]] * 2)
    with pytest.raises(ValueError, match="marks an abstention"):
        ReviewQueue.open(shared).rename_classes({"a": "other"})
    with pytest.raises(ValueError, match="marks an abstention"):
        queue.feedback([0], ["abstain"], new_classes=True)
    queue.feedback([0], ["other"], new_classes=True)
    queue.rename_classes({"other": "a"})
    assert queue.route([[0.4, 0.3, 0.3]])["answer"].tolist() == ["other"]


def test_a_setting_on_a_new_class_does_not_stop_the_old_workers(shared):
    old = new_queue(shared)
    settings = {"audit": {"d": 1}, "max_miss": {"d": 0.1}}
    new = ReviewQueue(scores("abcd"), storage=shared, version="new", **settings)
    new.route([[0, 0, 0, 1]])
    assert not old.route(P[:50])["abstained"].all()
    assert "d" in old.status().limits["label"]
    with pytest.raises(ValueError, match="max_miss"):  # Nothing would keep that limit.
        old.set_model(scores(), version="1")
    old.max_miss = None
    assert old.set_model(scores(), version="1").audit == {"d": 1}


def test_a_rename_can_be_repeated_and_undone():
    queue = new_queue(max_risk=None)
    for mapping in {"a": "x"}, {"a": "x"}, {"x": "a"}, {"a": "A"}:
        queue.rename_classes(mapping)
    assert queue.route([[1, 0, 0]])["answer"].tolist() == ["A"]
    assert queue.status().changes["kind"].tolist() == ["start"] + ["rename"] * 3


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"x": "b", "b": "x"}, "keeps its meaning"),
        ({"x": "b", "b": "y"}, "keeps its meaning"),
        ({"b": "a"}, "keeps its meaning"),
        ({"x": "b", "c": "b"}, "at least two classes"),
        ({"x": "y", "a": "z"}, "two names"),
        ({"b": "abstain"}, "marks an abstention"),
        ({"b": 7}, "Strings cannot"),
        ({"b": None}, "missing label"),
        ({"q": "b"}, r"\['q'\], which is not among"),
        (["b", "c"], "must be a dict"),
    ],
)
def test_a_rename_that_is_ambiguous_is_refused(mapping, message):
    queue = new_queue().rename_classes({"a": "x"})
    before = queue.__getstate__()
    with pytest.raises(ValueError, match=message):
        queue.rename_classes(mapping)
    assert_equal(queue.__getstate__(), before)


@pytest.mark.parametrize("mend", ["correct", "withdraw"])
def test_a_typo_is_no_class_once_it_is_mended(storage, mend):
    queue = new_queue(storage, audit=1)
    queue.route(P[:3])
    queue.feedback([0], ["typo"], new_classes=True, reviewer="kim")
    assert queue.feedback([1], ["typo"]).tolist() == ["counted"]
    if mend == "correct":
        queue.feedback([0, 1], ["a", "a"], replace=True)
    else:
        queue.withdraw([0, 1])
    with pytest.raises(ValueError, match=r"among the classes \['a', 'b', 'c'\]"):
        queue.feedback([2], ["typo"])
    assert json.loads(queue.records()["earlier_labels"][0])[0]["label"] == "typo"


def test_a_new_class_stays_once_a_model_has_it():
    queue = new_queue(audit=1)
    queue.route(P[:2])
    queue.feedback([0], ["d"], new_classes=True)
    queue.set_model(scores("abcd")).withdraw([0])
    assert queue.feedback([1], ["d"]).tolist() == ["counted"]


def test_thousands_of_new_classes_are_refused():
    queue = new_queue(audit=1)
    queue.route(P[:2500])
    with pytest.raises(ValueError, match=r"at most 1,000 classes.*2,500"):
        queue.feedback(range(2500), [f"id {i}" for i in range(2500)], new_classes=True)
