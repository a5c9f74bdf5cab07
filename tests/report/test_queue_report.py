import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.report import make_report
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._desk import desk
from sklearn_humble.review._queue import session

pytestmark = pytest.mark.filterwarnings("ignore:The queue has stopped")
MARCH_1 = np.datetime64("2025-03-01T09:00", "us").astype(np.int64).item()


def text_of(report):
    body = report.html.split("</style>")[1]
    return re.sub("<[^>]*>", "", body.replace("<td>", "|"))


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Four days of 1,000 rows. On day 3 a new model comes, and the labels turn bad."""
    rng, moment = np.random.default_rng(0), [MARCH_1]
    for module in (desk, session):
        monkeypatch.setattr(module, "now", lambda: moment[0])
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
        moment[0] = MARCH_1 + day * 86_400_000_000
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
