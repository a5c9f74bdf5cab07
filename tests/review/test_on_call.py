"""One set of settings for all workers, their versions, the log and the command line."""

import io
import json
import logging
import pickle
import subprocess
import sys
from datetime import date

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review.__main__ import main

_rng = np.random.default_rng(0)
X = _rng.normal(0, 3, (1200, 1))
Y = (_rng.random(len(X)) < expit(X[:, 0])) * 1
OLD, NEW = (LogisticRegression().fit(X[:n], Y[:n]) for n in (100, 200))


def worker(storage, model=OLD, **params):
    return ReviewQueue(model, storage=storage, random_state=0, **params)


# Settings


def test_a_new_limit_reaches_a_running_worker_and_outlasts_its_restart(shared, caplog):
    running = worker(shared, max_risk=0.3)
    assert running.route(X)["abstained"].mean() < 0.3
    desk = ReviewQueue.open(shared)
    desk.max_risk = 0.02
    assert "max_risk=0.02" in repr(desk.status())
    for each in running, worker(shared, max_risk=0.3):
        assert each.route(X[:400])["abstained"].mean() > 0.4
        assert each.max_risk == 0.02
    assert "keeps max_risk=0.02, although a worker starts with max_risk=0.3" in caplog.text
    assert desk.status().changes["kind"].tolist() == ["start", "settings"]


def test_a_starting_worker_changes_only_what_it_gives_anew(shared):
    first = worker(shared, max_risk={0: np.float64(0.1), 1: 0.2}, delta=None)
    worker(shared, audit=0.2, max_risk=None)
    assert (first.max_risk, first.audit, first.delta) == ({0: 0.1, 1: 0.2}, 0.2, None)
    worker(shared, audit=0.05, max_miss={1: 0.1})  # A default that is given is given.
    worker(shared, audit=0.2)  # This is a restart of unchanged code.
    first.route(X[:1])
    assert (first.audit, first.max_miss) == (0.05, {1: 0.1})
    assert "max_miss" in first.status().limits["kind"]


def test_a_period_shows_the_limits_that_it_had(storage):
    queue = worker(storage, max_risk=0.1, max_miss={1: 0.05})
    queue.route(X[:100])
    queue.max_miss = None
    cut = queue.status().changes["changed_at"][-1]
    queue.route(X[100:200])
    assert sorted(queue.status(stop=cut).limits["kind"]) == ["max_miss", "max_risk"]
    assert queue.status(start=cut).limits["kind"].tolist() == ["max_risk"]


def test_a_desk_checks_a_setting_against_the_model_that_it_lacks(shared):
    model = ThresholdAbstainer(LogisticRegression(), max_miss={1: 0.1}, delta=None)
    worker(shared, model.fit(X, Y), max_risk=0.2)
    desk = ReviewQueue.open(shared)
    for name, value in ("max_risk", 2), ("max_miss", {7: 0.1}), ("audit", 0), ("by", len):
        with pytest.raises(ValueError, match=name):
            setattr(desk, name, value)
    desk.max_risk = 0.1
    assert sorted(desk.status().limits["kind"]) == ["max_miss", "max_risk"]


def test_each_worker_brings_a_function_itself(shared):
    def sign(X):
        return X[:, 0] > 0

    running = worker(shared, max_risk=0.1, by=sign)
    with pytest.raises(ValueError, match=r"by=<a function>.*again"):
        worker(shared)
    ReviewQueue.open(shared).max_risk = {True: 0.1, False: 0.2}
    running.route(X)
    assert sorted(worker(shared, by=sign).status().limits["level"]) == [0.1, 0.2]


def test_a_worker_recovers_from_a_setting_that_did_not_fit_its_rows(shared):
    frame = pd.DataFrame({"x": X[:, 0], "shop": np.arange(len(X)) % 2})
    running = worker(shared, LogisticRegression().fit(frame, Y), max_risk=0.1)
    desk = ReviewQueue.open(shared)
    with pytest.raises(ValueError, match=r"'shpo'.*did you mean 'shop'"):
        desk.by = "shpo"
    worker(shared, running.model, by="shpo")
    with pytest.raises(ValueError, match="shpo"):
        running.route(frame)
    desk.by = "shop"
    running.route(frame[:2])
    assert desk.records()["group"].tolist() == [0, 1]


def test_limits_by_date_are_stored(shared):
    days = [date(2025, 1, 1), date(2025, 1, 2)]
    limits = dict(zip(days, [0.1, 0.2], strict=True))
    worker(shared, max_risk=limits, by=lambda X: days).route(X[:2])
    assert ReviewQueue.open(shared).status().limits["level"].tolist() == [0.1, 0.2]


# Versions


def test_a_worker_with_the_old_model_is_recognised(shared):
    worker(shared).set_model(NEW)
    for model in OLD, NEW:
        worker(shared, pickle.loads(pickle.dumps(model))).route(X[:2])
    status = ReviewQueue.open(shared).status()
    assert status.versions["version"].tolist() == status.changes["version"].tolist()
    assert ReviewQueue.open(shared).records()["version"].tolist() == ["1", "1", "2", "2"]
    with pytest.raises(ValueError, match="is the queue's version '1', got version='2'"):
        worker(shared, OLD, version="2")


def test_an_unknown_model_never_goes_by_anothers_name(shared):
    worker(shared, version="may")
    assert worker(shared, NEW).version == "2"
    changes = worker(shared).set_model(OLD, version="may").status().changes
    assert changes["kind"].tolist() == ["start", "swap", "rollback"]


@pytest.mark.parametrize("kind", ["forest", "boosting", "network"])
def test_a_model_is_recognised_however_it_was_saved(kind, small, tmp_path):
    if kind == "boosting" and np.lib.NumpyVersion(np.__version__) < "1.25.0":
        pytest.skip("skops cannot save its random generator")
    model = {
        "forest": RandomForestClassifier(3),
        "boosting": HistGradientBoostingClassifier(max_iter=3),
        "network": ThresholdAbstainer(small(max_iter=3), threshold=0.6),
    }[kind].fit(X, Y)
    first = worker(tmp_path / "queue.db", model)
    first.route(X)
    joblib.dump(model, file := io.BytesIO())
    saved = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=saved)
    for same in joblib.load(io.BytesIO(file.getvalue())), skops.io.loads(saved, trusted):
        assert worker(first.storage, same).version == "1"
    assert worker(first.storage, model.fit(X[:600], Y[:600])).version == "2"


def test_a_worker_whose_model_was_replaced_cannot_retrain(shared):
    stale = worker(shared, audit=1)
    stale.feedback(stale.route(X)["id"], Y)
    worker(shared, NEW, version="best")
    with pytest.raises(
        ValueError, match="now uses version 'best', and this worker has '1'"
    ):
        stale.retrain(X, range(len(X)))


def test_a_version_that_decided_nothing_is_not_listed():
    queue = worker(None).set_model(NEW)
    queue.route(X[:5])
    versions = queue.status().versions
    assert (versions["version"].tolist(), versions["n_rows"].tolist()) == (["2"], [5])
    assert versions["last_routed_at"][0] == queue.status().last_routed_at


# Pausing and the log


@pytest.mark.parametrize("limit", [None, 0.2])
def test_a_pause_reaches_every_worker(shared, limit):
    running, desk = worker(shared, max_risk=limit), ReviewQueue.open(shared)
    before = running.route(X[:300])["abstained"].mean()
    desk.paused = True
    for each in running, worker(shared, max_risk=limit):
        routed = each.route(X[:300])
        assert set(routed["reason"]) == {"paused"}
        assert routed["abstained"].all()
        assert set(routed["answer"]) == {-1}
    assert desk.status().paused
    assert desk.status().n_waiting >= 600
    desk.paused = False
    assert running.route(X[:300])["abstained"].mean() == pytest.approx(before, abs=0.1)


@pytest.mark.filterwarnings("ignore:The queue has stopped")
def test_stops_starts_swaps_and_changes_are_logged(caplog):
    caplog.set_level(logging.INFO, "sklearn_humble")
    queue = worker(None, max_risk=0.1, audit=1, delta=None)
    for labels in [_rng.permutation(Y)] * 2 + [Y] * 6:
        queue.feedback(queue.route(X)["id"], labels)
    queue.set_model(NEW).rename_classes({1: 7})
    queue.audit, queue.paused, queue.paused = 0.5, True, False
    with pytest.raises(ValueError, match="got 9"):
        queue.audit = 9
    words = "begins", "has stopped", "has started", "swaps", "renames", "audit=0.5"
    words += "is paused", "no longer"
    assert len(caplog.messages) == len(words)
    assert all(word in line for word, line in zip(words, caplog.messages, strict=True))


def test_the_status_prints_as_a_few_lines():
    queue = worker(None, max_risk=0.1, audit=1)
    assert repr(queue.status()).startswith("0 rows.")
    queue.feedback(queue.route(X)["id"], Y)
    status = queue.status()
    first, _, limit, people = repr(status).splitlines()
    assert f"{status.coverage:.1%} were answered, at a risk of {status.risk:.1%}" in first
    assert limit.startswith("max_risk=0.1 stands at")
    assert people == "1,200 labelled, 0 waiting."


# The command line


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["review", *map(str, arguments)])
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


def test_the_command_line_pauses_and_says_when_to_act(shared, command, tmp_path):
    queue = worker(shared, max_risk=0.1, audit=1, name="loans")
    ids = queue.route(X[:600])["id"]
    code, text = command("status", shared, "--name", "loans")
    assert (code, json.loads(text)["n_rows"], json.loads(text)["risk"]) == (0, 600, None)

    assert command("pause", shared, "--name", "loans")[0] == 0
    code, text = command("status", shared, "--name", "loans")
    assert (code, queue.paused, json.loads(text)["paused"]) == (1, True, True)
    command("resume", shared, "--name", "loans")

    queue.feedback(ids, 1 - Y[:600])
    code, text = command("status", shared, "--name", "loans")
    assert code == 1
    assert "broken beyond doubt" in json.loads(text)["alerts"][0]
    page = tmp_path / "page.html"
    assert command("report", shared, "--name", "loans", "--output", page)[0] == 0
    assert "loans" in page.read_text()
    assert command("status", shared)[0] == 2


def test_the_command_line_shows_no_password(command, tmp_path):
    url = f"postgresql://kim:sesame@/none?host={tmp_path}"
    for arguments in ["status", url], [url], ["status", "a.db", url]:
        code, text = command(*arguments)
        assert code == 2
        assert "sesame" not in text


def test_the_command_line_runs_as_a_module(tmp_path):
    worker(tmp_path / "queue.db").paused = True
    line = [sys.executable, "-m", "sklearn_humble.review", "status", tmp_path / "queue.db"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["paused"]) == (1, True)


# Slips of whoever is on call


def test_a_mistyped_setting_is_refused():
    queue = worker(None, max_risk=0.1)
    with pytest.raises(
        AttributeError, match=r"no setting 'pause'. It has max_risk.*paused"
    ):
        queue.pause = True


def test_withdrawing_from_a_mistyped_name_warns():
    queue = worker(None, audit=1)
    queue.route(X[:4])
    queue.feedback([0, 1], Y[:2], reviewer="ann")
    with pytest.warns(UserWarning, match=r"from \['ann'\], got reviewer='anne'"):
        assert queue.withdraw(reviewer="anne") == 0
    assert queue.withdraw(reviewer="ann", start="2200-01-01") == 0


def test_a_worker_that_starts_with_an_earlier_model_says_so(tmp_path, caplog):
    worker(tmp_path / "q.db").set_model(NEW)
    worker(tmp_path / "q.db", NEW)
    assert not caplog.text
    worker(tmp_path / "q.db", OLD)
    assert (
        "version '2', but this worker starts with the model of version '1'" in caplog.text
    )
