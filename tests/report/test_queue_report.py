import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import date, datetime, timezone
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.report import make_report
from sklearn_humble.review import LabellingJob, ReviewQueue
from sklearn_humble.review._store import schema

pytestmark = pytest.mark.filterwarnings("ignore:The queue has stopped")
MARCH_1 = np.datetime64("2025-03-01T09:00", "ns").astype(np.int64).item()
HOUR = 3600 * 10**9


def text_of(report):
    body = report.html.split("</style>")[1]
    return re.sub("<[^>]*>", "", body.replace("<td>", "|"))


@contextmanager
def stopped_clock():
    clock = SimpleNamespace(hours=0, time_ns=lambda: MARCH_1 + clock.hours * HOUR)
    with patch.object(schema, "time", clock):
        yield clock


@pytest.fixture
def clock():
    with stopped_clock() as clock:
        yield clock


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with stopped_clock() as clock:
        return four_days(tmp_path_factory.mktemp("queue"), clock)


@pytest.fixture
def path(stored, tmp_path):
    copy = tmp_path / "q.db"
    with closing(sqlite3.connect(stored)) as old, closing(sqlite3.connect(copy)) as new:
        old.backup(new)
    return copy


def four_days(tmp_path, clock):
    """Four days of 1,000 rows. On day 3 a new model comes, and the labels turn bad."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"<b>no": np.tile([0.999, 0.5], 500), "yes": np.tile([0.001, 0.5], 500)}
    )
    model = ThresholdAbstainer("precomputed", threshold=0.9).fit(X)
    queue = ReviewQueue(
        model,
        max_risk=0.05,
        audit=0.5,
        random_state=0,
        storage=tmp_path / "q.db",
        version="old",
    )
    for day in range(4):
        clock.hours = 24 * day
        if day == 2:
            queue.set_model(model, version="<i>new")
        routed = queue.route(X)
        asked = routed["id"][routed["abstained"] | routed["audit"]][
            : None if day < 3 else -7
        ]
        queue.feedback(
            asked, np.where(rng.random(len(asked)) < 0.3 * (day > 1), "yes", "<b>no")
        )
    return tmp_path / "q.db"


def test_each_period_has_its_own_figures_and_verdict(path):
    queue = ReviewQueue.open(path)
    for period, verdict in [
        ({"stop": date(2025, 3, 3)}, "kept"),
        ({"start": "2025-03-03"}, "broken"),
    ]:
        text, status = text_of(make_report(queue, **period)), queue.status(**period)
        assert "2,000 cases routed" in text
        assert re.search(rf"At most 5% of the answers are wrong\|[^|]*\|{verdict}", text)
        assert f"answered {status.coverage:.1%} of the cases" in text
        assert f"to {status.risk_high:.1%})" in text
        assert "backlog now is 7 cases" in text
        assert ("Still waiting for a person|7" in text) == (verdict == "broken")
        assert ("2025-03-03 09:00|New model|&lt;i&gt;new" in text) == (verdict == "broken")


def test_the_days_and_the_model_that_was_in_use(path):
    text = text_of(make_report(ReviewQueue.open(path), start="2025-03-02"))
    assert re.findall(r"\d\. (2025-\d\d-\d\d)\|", text) == [
        "2025-03-02",
        "2025-03-03",
        "2025-03-04",
    ]
    assert "Already in use|old" in text


def test_periods_and_queues_without_rows(path):
    queue = ReviewQueue.open(path)
    assert "0 cases routed" in text_of(make_report(queue, start="2030-01-01"))
    model = ThresholdAbstainer("precomputed", threshold=0.9).fit(np.eye(2), [0, 1])
    fresh = ReviewQueue(model, max_risk=0.1)
    reports = [make_report(fresh)]
    fresh.route(np.eye(2))
    reports.append(make_report(fresh))
    assert "wrong|no audits|too few" in text_of(reports[1])
    assert not any(re.search(r"\b(nan|NaT|inf)\b", text_of(report)) for report in reports)
    with pytest.raises(TypeError, match="takes no X and no y"):
        make_report(queue, np.eye(2), [0, 1])
    with pytest.raises(TypeError, match="takes no start"):
        make_report(model, np.eye(2), [0, 1], start="2025-01-01")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"max_miss": {"<b>": 0.2}}, "Missed cases: at most 20% for “&lt;b&gt;”."),
        ({"max_risk": 0.1, "delta": None}, "Wrong answers: at most 10%."),
        ({"max_risk": 0.1, "by": "no"}, "Each group by column no has its own limits."),
        ({"max_risk": 0.1, "by": lambda X: X["no"] > 0}, "Each group has its own limits."),
    ],
)
def test_the_settings_are_given_in_words(settings, words):
    X = pd.DataFrame(np.eye(2), columns=["<b>", "no"])
    model = ThresholdAbstainer("precomputed", threshold=0.9).fit(X)
    text = text_of(make_report(ReviewQueue(model, **settings)))
    assert words in text
    assert "People check 5% of the answers." in text
    assert "audit=" not in text


def model_of(*classes, threshold=0.9):
    X = pd.DataFrame(np.eye(len(classes)), columns=classes)
    return ThresholdAbstainer("precomputed", threshold=threshold).fit(X)


def rows(n_each, *classes):
    """So many sure rows of each class, and then as many that are unsure."""
    proba = np.vstack([np.eye(len(classes)), np.full(len(classes), 1 / len(classes))])
    return pd.DataFrame(proba.repeat(n_each, axis=0), columns=classes)


def test_each_model_has_the_figures_of_the_period_in_which_it_decided(path):
    queue = ReviewQueue.open(path)
    text = text_of(make_report(queue))
    for name, period in [("old", "stop"), ("&lt;i&gt;new", "start")]:
        status = queue.status(**{period: "2025-03-03"})
        (line,) = re.findall(rf"\|{name}\|2025[^|]*\|2,000\|(.*)", text)
        assert line.startswith(f"{status.coverage:.1%}|")
        assert f"to {status.risk_high:.1%})" in line


def test_merged_classes_are_one_line_under_their_new_name():
    queue = ReviewQueue(model_of("a", "b", "c"), audit=1.0)
    ids = queue.route(rows(100, "a", "b", "c"))["id"]
    queue.feedback(
        ids, np.repeat(["a", "b", "c", "a", "b", "c"], [100, 100, 75, 35, 30, 60])
    )
    queue.rename_classes({"a": "<ab>", "b": "<ab>"})
    text = text_of(make_report(queue))
    assert "|&lt;ab&gt;|40|200|0% (0% to" in text
    assert re.search(r"\|c\|60\|100\|25.0% \(", text)
    assert not re.search(r"\|[ab]\|", text)
    assert "“a” is now “&lt;ab&gt;”" in text


def test_the_reviewer_whose_labels_are_overturned_stands_out():
    queue = ReviewQueue(model_of("a", "b"), audit=1.0)
    ids = queue.route(rows(50, "a", "b")[:50])["id"]
    queue.feedback(ids, ["b"] * 20 + ["a"] * 30, reviewer="<cy>")
    for name in ("ana", "ben"):
        claimed = queue.claim(name, 50)["id"]
        queue.feedback(claimed, ["a"] * len(claimed), reviewer=name)
    text = text_of(make_report(queue))
    assert re.search(
        r"\|&lt;cy&gt;\|50\|0\|above the others 40.0% .* 20 of 50\n\|ana", text
    )
    assert text.count("above the others") == 1
    assert "errors that people make" not in text


def test_how_long_rows_wait(clock):
    queue = ReviewQueue(model_of("a", "b"), audit=0)
    ids = queue.route(rows(12, "a", "b")[24:])["id"]
    for clock.hours, some in [(3, ids[:5]), (10, ids[5:9]), (72, ids[9:10])]:
        queue.feedback(some, ["a"] * len(some))
    clock.hours = 240
    queue.feedback(ids[:1], ["b"], replace=True)  # A correction is no wait.
    text = text_of(make_report(queue))
    assert "Reviews that are done|10|3 hours|10 hours|3 days" in text
    assert "Reviews that still wait|2|10 days|10 days|10 days" in text


def test_a_rollback_is_no_new_model_and_an_idle_version_is_not_listed(clock):
    first, X = model_of("a", "b"), rows(5, "a", "b")
    queue = ReviewQueue(first, version="first")
    queue.route(X)
    clock.hours = 1
    queue.set_model(model_of("a", "b", threshold=0.8), version="idle")
    queue.set_model(first, version="first").route(X)
    text = text_of(make_report(queue))
    assert "Back to an earlier model|first" in text
    assert not re.search("New model|idle", text)


def test_a_period_with_one_audit_does_not_stretch_the_chart(clock):
    queue = ReviewQueue(model_of("a", "b"), audit=1.0)
    for clock.hours, n_rows in [(0, 200), (24, 1), (48, 200)]:
        ids = queue.route(rows(n_rows, "a", "b")[:n_rows])["id"]
        queue.feedback(ids, ["a"] * n_rows)
    chart = make_report(queue).html.split("<svg")[1].split("</svg>")[0]
    assert max(map(float, re.findall(r">([\d.]+)%<", chart))) <= 5


def test_each_alert_stands_once(path):
    queue = ReviewQueue.open(path)
    assert queue.status().stopped
    queue.paused = True
    opening = text_of(make_report(queue)).split("What was promised")[0]
    assert opening.count("stopped answering") == opening.count("is paused") == 1


def test_erased_records_still_count_in_the_totals(path):
    queue = ReviewQueue.open(path)
    queue.forget(before=datetime(2025, 3, 3, tzinfo=timezone.utc))
    text = text_of(make_report(queue))
    assert "4,000 cases routed" in text
    assert "|2,000|no records|no records" in text
    assert "The records of 2,000 cases were erased" in text


def test_the_storage_of_a_labelling_job(tmp_path):
    rng = np.random.default_rng(0)
    guesses = rng.choice(["a", "<b>"], 500)
    job = LabellingJob(
        guesses=guesses,
        confidence=rng.random(500),
        storage=tmp_path / "j.db",
        random_state=0,
    )
    desk = ReviewQueue.open(tmp_path / "j.db")
    assert "0 cases put to people" in text_of(make_report(desk))
    job.ask()
    ids = desk.claim("kim", 10)["id"]
    desk.feedback(ids, guesses[ids], reviewer="kim")
    job.ask()
    text = text_of(make_report(desk))
    assert "The pile has 500 cases" in text
    assert "10have a person" in text
    assert f"|&lt;b&gt;|{sum(guesses[ids] == '<b>')}" in text
    assert "|kim|10|0|0%" in text
    assert not re.search(r"\b(nan|NaT|None|promised|model)\b", text)


def test_a_stop_has_its_time_and_says_what_has_changed_since(path):
    queue = ReviewQueue.open(path)
    changes = pd.DataFrame(queue.status().changes)
    (moment,) = changes.loc[changes["kind"] == "stop", "changed_at"]
    assert f"since {moment:%Y-%m-%dT%H:%M}Z" in queue.status().stopped
    assert "Stopped answering by itself" in text_of(make_report(queue))
    assert "have changed since" not in queue.status().stopped
    queue.audit = 0.4
    assert "have changed since" in queue.status().stopped


def test_skipped_audits_and_new_classes_are_pointed_out():
    queue = ReviewQueue(model_of("a", "b"), audit=1.0)
    routed = queue.route(pd.DataFrame({"a": [1.0] * 5 + [0.5], "b": [0.0] * 5 + [0.5]}))
    assert routed["abstained"].tolist() == [False] * 5 + [True]
    queue.skip([0, 1])
    queue.feedback([2, 3, 4, 5], ["a", "a", "a", "c"], new_classes=True)
    text = text_of(make_report(queue))
    assert "That takes 2 skipped audits for wrong answers" in text
    assert text.count("the model lacks it") == text.count("|c the model lacks it") == 1
    assert "A skipped audit counts as a wrong answer" in repr(queue.status())
