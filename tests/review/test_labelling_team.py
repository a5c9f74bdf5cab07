"""A labelling job at the queue's desk, on each kind of storage."""

import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import binom
from sklearn.naive_bayes import GaussianNB

from sklearn_humble.review import LabellingJob, ReviewQueue
from sklearn_humble.review.__main__ import main

NAMES = np.array(["card", "loan", "tax"], object)


def pile(kind="guesses", n_rows=500):
    """Return a job's arguments, and the true labels."""
    rng = np.random.default_rng(0)
    y, doubt = rng.integers(3, size=n_rows), 0.7 * rng.random(n_rows) ** 3
    guesses = np.where(rng.random(n_rows) < doubt, (y + 1) % 3, y)
    rows = {"X": np.eye(3)[y] + 0.5 * rng.normal(size=(n_rows, 3)), "model": GaussianNB()}
    outside = {"guesses": NAMES[guesses], "confidence": 100 - doubt}
    params = {"guesses": outside, "X": rows, "both": rows | outside}[kind]
    return params | {"max_error": 0.1, "random_state": 0}, NAMES[y]


def finish(job, y):
    while len(rows := job.ask()):
        job.tell(rows, y[rows])
    return job.result()


def work(desk, y, reviewer="kim", n=10_000):
    ids = desk.claim(reviewer, n)["id"]
    desk.feedback(ids, y[ids], reviewer=reviewer)
    return ids


def finish_at_desk(job, desk, y, reviewer="kim"):
    while len(job.ask()):
        assert len(work(desk, y, reviewer))
    return job.result()


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "job.db")


def test_a_job_that_is_started_anew_at_every_step_ends_as_one_in_memory(shared):
    params, y = pile("both")
    expected = finish(LabellingJob(**params), y)
    LabellingJob(**params, storage=shared, name="archive")
    desk = ReviewQueue.open(shared, name="archive")
    params |= {"random_state": None, "storage": shared, "name": "archive"}
    while len(rows := (job := LabellingJob(**params)).ask()):
        assert set(desk.records(state="waiting")["id"]) == set(rows)
        work(desk, y, n=60)
    np.testing.assert_equal(job.result(), expected)
    assert desk.status().n_waiting == 0
    assert desk.status().job["done"]


def test_a_job_that_is_killed_while_it_trains_loses_no_label(file):
    script = f"""
import os, pickle, sys
from sklearn_humble.review import LabellingJob
params, y = pickle.load(sys.stdin.buffer)
job = LabellingJob(**params, storage={file!r})
job.tell(rows := job.ask(), y[rows])
type(job.model).fit = lambda *_: os._exit(9)
job.ask()
"""
    params, y = pile("X")
    ended = subprocess.run([sys.executable, "-c", script], input=pickle.dumps((params, y)))
    assert ended.returncode == 9
    job = LabellingJob(**params, storage=file)
    assert job.status().n_labelled == 51
    np.testing.assert_equal(finish(job, y), finish(LabellingJob(**params), y))


def test_two_processes_and_a_stale_copy_never_draw_two_samples(file):
    params, y = pile("X")
    first = LabellingJob(**params, storage=file)
    second = LabellingJob(**params | {"model": GaussianNB(var_smoothing=1)}, storage=file)
    stale, desk = pickle.dumps(first), ReviewQueue.open(file)
    while len(rows := first.ask()):
        assert_array_equal(second.ask(), rows)
        work(desk, y)
        first, second = second, first
    np.testing.assert_equal(pickle.loads(stale).result(), second.result())


def test_a_round_that_another_process_stored_during_training_wins(file):
    class Slow(GaussianNB):
        def fit(self, X, y):
            rivals.append(rival.ask())
            return super().fit(X[::2], y[::2])

    params, y = pile("X")
    job, rival, rivals = (
        LabellingJob(**params, storage=file),
        LabellingJob(**params, storage=file),
        [],
    )
    job.tell(rows := job.ask(), y[rows])
    job.model = Slow()
    assert_array_equal(job.ask(), rivals[0])


def test_another_pile_or_a_queue_in_the_storage_is_refused(shared):
    params, y = pile("both")
    job = LabellingJob(**params, storage=shared)
    job.tell([0], y[:1])
    for name in "X", "guesses", "confidence":
        with pytest.raises(ValueError, match=f"started with another {name}"):
            LabellingJob(**params | {name: params[name][::-1]}, storage=shared)
    with pytest.raises(ValueError, match=r"max_error=0\.1, and not 0\.2"):
        LabellingJob(**params | {"max_error": 0.2}, storage=shared)
    same = {"X": pd.DataFrame(params["X"]), "guesses": params["guesses"].tolist()}
    assert LabellingJob(**params | same, storage=shared).status().n_labelled == 1

    model = GaussianNB().fit(params["X"], y)
    with pytest.raises(ValueError, match="hold a labelling job"):
        ReviewQueue(model, storage=shared)
    ReviewQueue(model, storage=shared, name="live")
    with pytest.raises(ValueError, match="is a queue with a model"):
        LabellingJob(**params, storage=shared, name="live")


def test_the_desk_refuses_labels_that_the_job_could_not_take(file):
    params, _ = pile()
    row = LabellingJob(**params, storage=file).ask(1)
    desk = ReviewQueue.open(file)
    assert desk.status().n_waiting == 1
    with pytest.raises(ValueError, match="Strings cannot"):
        desk.feedback(row, [1])
    LabellingJob(**params, storage=file, classes=NAMES)
    with pytest.raises(ValueError, match="not among the classes"):
        desk.feedback(row, ["fraud"], new_classes=True)
    job = LabellingJob(**params, storage=file, classes=[*NAMES, "fraud"])
    desk.feedback(row, ["Fraud"])
    assert job.result()["label"][row] == "fraud"


def test_skips_and_renames_are_the_same_from_either_side(shared):
    params, y = pile()
    job = LabellingJob(**params, classes=NAMES, storage=shared)
    desk, rows = ReviewQueue.open(shared), job.ask()
    desk.skip(rows[:1], reviewer="kim")
    job.skip(rows[1:2])
    before = finish_at_desk(job, desk, y)["label"]
    assert job.status().n_skipped == desk.status().n_skipped == 2

    desk.rename_classes({"card": "cards"})
    job.rename_classes({"tax": "loan"})
    expected = pd.Series(before).replace({"card": "cards", "tax": "loan"}).tolist()
    for running in job, LabellingJob(**params, classes=NAMES, storage=shared):
        assert running.status().done
        assert running.result()["label"].tolist() == expected


@pytest.mark.parametrize(("kind", "how"), [("X", "withdraw"), ("guesses", "forget")])
def test_the_labels_of_a_careless_reviewer_are_asked_for_again(shared, kind, how):
    """Lee agrees with a wrong rule, so the job ends early on guesses that follow it."""
    params, y = pile(kind)
    careless = params["guesses"] if kind == "guesses" else NAMES[params["X"].argmax(axis=1)]
    job = LabellingJob(**params | {"delta": 0.01}, storage=shared)
    desk = ReviewQueue.open(shared)
    assert np.mean(finish_at_desk(job, desk, careless, "lee")["label"] != y) > 0.1
    if how == "withdraw":
        desk.withdraw(reviewer="lee")
    else:
        desk.forget(desk.records()["id"])
    status = job.status()
    assert (status.done, status.n_labelled, status.error_high) == (False, 0, 1)
    assert np.mean(finish_at_desk(job, desk, y)["label"] != y) <= 0.1


def test_a_correction_that_moves_the_cut_takes_rows_off_the_desk(file):
    params, y = pile(n_rows=2000)
    job = LabellingJob(**params, storage=file)
    desk, slipped = ReviewQueue.open(file), []
    while len(rows := job.ask()) and job.status().error_high > 0.1:
        if job._plan.now.n_lacking is not None:
            break
        given = y[rows]
        if job._plan.certificate is not None:
            given[::4] = "slip"
            slipped.extend(rows[::4])
        desk.feedback(rows, given)
    claimed = desk.claim("kim", 10_000)["id"]
    desk.withdraw(claimed[:-1])
    desk.feedback(slipped, y[slipped], replace=True)
    needed = job.ask()
    assert len(needed) < len(rows) / 2
    assert set(desk.records(state="waiting")["id"]) == {*needed, claimed[-1]}


def test_the_bound_holds_once_second_opinions_have_overturned_the_slips(tmp_path):
    """Lee goes first, and mostly agrees with the sample's wrong guesses.

    Kim and Max never slip. They get nearly each such row, since no guess is trusted.
    """
    y = (np.arange(200) % 10 > 0).astype(int)
    n_runs, delta, n_broken, n_broken_at_first = 10, 0.1, 0, 0
    for seed in range(n_runs):
        storage = tmp_path / f"{seed}.db"
        params = {"max_error": 0.2, "delta": delta, "random_state": seed}
        job = LabellingJob(guesses=0 * y, **params, storage=storage)
        desk, rng = ReviewQueue.open(storage), np.random.default_rng(seed)
        while len(rows := job.ask()):
            is_audit = desk.records(rows)["audit"]
            slips = is_audit & (rng.random(len(rows)) < 0.7)
            desk.feedback(rows, np.where(slips, 0, y[rows]), reviewer="lee")
        n_broken_at_first += np.sum(y[~job.result()["by_person"]]) > 40
        while len(job.ask()) or desk.status().n_disputed:
            work(desk, y, "kim")
            work(desk, y, "max")
        n_broken += np.sum(y[~job.result()["by_person"]]) > 40
    assert n_broken <= binom.ppf(0.99, n_runs, delta) < n_broken_at_first


def test_copies_are_on_the_desk_once(file):
    params, y = pile("X", 200)
    params["X"] = np.tile(params["X"], (3, 1))
    job = LabellingJob(**params, storage=file)
    job.tell([407], y[[7]])
    desk = ReviewQueue.open(file)
    result = finish_at_desk(job, desk, y)
    assert desk.records()["id"].max() < 200
    assert result["by_person"].sum() == 3 * desk.status().n_labelled


def test_the_command_line_shows_the_job_and_too_many_skips(shared, monkeypatch, capsys):
    params, y = pile()
    job = LabellingJob(**params, storage=shared)
    job.tell(rows := job.ask(), y[rows])
    status = job.status()
    monkeypatch.setattr(sys, "argv", ["review", "status", shared])
    assert main() == 0
    shown = json.loads(capsys.readouterr().out)["job"]
    assert {name: shown[name] for name in status} == status
    with pytest.warns(UserWarning, match="rows are skipped"):
        job.skip(range(100))
    job.ask()
    assert main() == 1
    assert "More rows are skipped" in capsys.readouterr().out


def test_the_walk_through_runs_on_cached_vectors(tmp_path, monkeypatch, capsys):
    params, y = pile("X", 600)
    table, vectors = tmp_path / "tickets.csv", tmp_path / "vectors.npy"
    pd.DataFrame({"text": "a question", "team": y}).to_csv(table, index=False)
    np.save(vectors, params["X"] + 0.7 * (y[:, None] == NAMES))
    monkeypatch.setattr(sys, "argv", ["tickets.py", str(table), str(vectors)])
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr(pyplot, "show", pyplot.close)
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "tickets.py"))
    names["folder"].cleanup()
    assert np.mean(names["is_wrong"] & ~names["by_person"]) <= 0.05
    assert "150 rows." in capsys.readouterr().out
