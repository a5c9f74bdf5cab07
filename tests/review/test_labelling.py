"""The labelling job: its bound, its economy, and labels as they really come."""

import io
import pickle
from itertools import product

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import binom, nbinom
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_humble.review import LabellingJob
from sklearn_humble.review._pile.certificate import (
    LabelCertificate,
    SampleLook,
    plan_looks,
)
from sklearn_humble.review._pile.labels import UNKNOWN


def finish(job, y, n=None):
    while len(rows := job.ask(n)):
        job.tell(rows, y[rows])
    return job.result()


def service(n_rows, power=3, seed=0):
    """Return true labels, guesses and an honest confidence."""
    rng = np.random.default_rng(seed)
    y, doubt = rng.integers(3, size=n_rows), 0.7 * rng.random(n_rows) ** power
    return y, np.where(rng.random(n_rows) < doubt, (y + 1) % 3, y), 1 - doubt


def outside_job(n_rows=1000, **params):
    y, guesses, confidence = service(n_rows)
    params = {"guesses": guesses, "confidence": confidence, "random_state": 0} | params
    return LabellingJob(**params), y


@pytest.mark.parametrize("budget", [0, 1, 7, 96, 2500, 50_000])
@pytest.mark.parametrize("delta", [0.001, 0.1, 0.6])
def test_the_looks_spend_delta_and_no_more(budget, delta):
    allowed, rates = plan_looks(budget, delta, power=3)
    assert 0.94 * delta < nbinom.sf(budget, allowed + 1, rates).sum() < delta + 1e-9
    assert (np.diff(rates) > 0).all()


def test_a_look_fails_with_exactly_the_chance_that_the_proof_gives():
    wrong, budget, allowed, rate = np.array([1, 0, 1, 1, 0, 1, 1, 1, 1]), 3, 1, 0.4
    guesses, chance = np.zeros(9, int), 0
    for drawn in map(np.array, product([False, True], repeat=9)):
        looks = [SampleLook(drawn.sum(), allowed)]
        certificate = LabelCertificate(np.arange(9), np.flatnonzero(drawn), looks)
        labels = np.full(9, UNKNOWN)
        while len(rows := certificate.next_step(labels, guesses)[0]):
            labels[rows] = wrong[rows]
        if wrong[labels == UNKNOWN].sum() > budget:
            chance += np.where(drawn, rate, 1 - rate).prod()
    assert chance == pytest.approx(nbinom.sf(budget, allowed + 1, rate))


def careless(job, y, rng):
    """Tell a part of what is asked, add other rows, slip, and correct the slips later."""
    while len(rows := job.ask()):
        rows = np.union1d(rows[rng.random(len(rows)) < 0.9], rng.integers(len(y), size=1))
        job.tell(rows, np.where(rng.random(len(rows)) < 0.3, 0, y[rows]))
        job.ask()
        job.tell(rows, y[rows])
    return job.result()


class Stubborn(ClassifierMixin, BaseEstimator):
    """Is sure of class 0, and surer of other rows after each fit."""

    def fit(self, X, y):
        self.classes_, self.shift_ = np.array([0, 1]), len(y)
        return self

    def predict_proba(self, X):
        doubt = 0.01 * ((X * self.shift_) % 1)
        return np.c_[1 - doubt, doubt]


@pytest.mark.parametrize("case", ["ties", "surest are wrong", "careless", "retrained"])
def test_the_bound_holds_and_is_not_slack(case):
    n_rows, n_runs, delta, n_broken = 200, 60, 0.25, 0
    y = (np.arange(n_rows) % 4 == 0).astype(int)
    source = {"guesses": np.zeros(n_rows, int)}
    if case == "surest are wrong":
        source["confidence"] = np.where(np.arange(n_rows) < 60, y, -np.arange(n_rows))
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        if case == "retrained":
            source = {"X": rng.random((n_rows, 1)), "model": Stubborn()}
        job = LabellingJob(**source, max_error=0.1, delta=delta, random_state=seed)
        result = careless(job, y, rng) if case == "careless" else finish(job, y)
        n_broken += np.mean(result["label"] != y) > 0.1
    assert 0 < n_broken <= binom.ppf(0.99, n_runs, delta)


@pytest.mark.parametrize("source", ["guesses", "X"])
def test_the_certificate_is_drawn_afresh_after_the_choice_to_stop(source, monkeypatch):
    """The proof needs random numbers on which no earlier choice has depended."""
    streams, draws = [], []
    default_rng, draw = np.random.default_rng, LabelCertificate.draw

    def noting_stream(seed):
        rng = default_rng(seed)
        streams.append(rng.bit_generator.state)
        return rng

    def noting_draw(*args):
        state = args[-1].bit_generator.state
        draws.append((state, draw(*args)))
        return draws[-1][1]

    y, guesses, confidence = service(2000)
    params = {"guesses": guesses, "confidence": confidence}
    if source == "X":
        params = {"X": np.eye(3)[guesses] * confidence[:, None], "model": MultinomialNB()}
    monkeypatch.setattr(np.random, "default_rng", noting_stream)
    monkeypatch.setattr(LabelCertificate, "draw", noting_draw)
    job = LabellingJob(**params, random_state=0)
    finish(job, y)

    *trials, (state, certificate) = draws
    assert job._plan.certificate is certificate
    assert trials[-1][1].order is certificate.order  # That trial chose to stop.
    assert streams.count(state) == 1  # Nothing else has drawn from this generator.


def test_the_status_bounds_the_errors_on_the_way_and_forecasts_the_rest():
    job, y = outside_job(10_000, delta=0.001)
    totals = []
    while len(rows := job.ask(200)):
        status = job.status()
        assert not status.done
        assert status.error_high > 0.05
        assert status.error_high >= np.mean(job.result()["label"] != y)
        totals.append(status.n_labelled + status.n_needed)
        job.tell(rows, y[rows])
    status = job.status()
    assert (status.done, status.n_needed, status.error_high) == (True, 0, 0.05)
    assert totals[-1] == status.n_labelled == job.result()["by_person"].sum()
    assert totals[4:] == pytest.approx([status.n_labelled] * len(totals[4:]), rel=0.3)


def test_few_more_labels_are_needed_than_with_hindsight():
    y, guesses, confidence = service(20_000)
    fewest = np.sum(np.cumsum((y != guesses)[np.argsort(-confidence)]) > 1000)
    results = [finish(outside_job(20_000, random_state=s)[0], y) for s in range(4)]
    assert np.mean([r["by_person"].sum() for r in results]) < fewest + 0.11 * len(y)
    result = results[0]
    assert_array_equal(result["label"], np.where(result["by_person"], y, guesses))
    assert_array_equal(result["confidence"], np.where(result["by_person"], 1, confidence))


def test_a_large_pile_of_good_guesses_needs_a_small_sample():
    y, guesses, confidence = service(200_000, power=60)
    job = LabellingJob(guesses=guesses, confidence=confidence, random_state=0)
    assert finish(job, y)["by_person"].sum() < 1000


def test_the_guessed_class_tells_apart_rows_that_tie():
    guesses = np.arange(3000) % 2
    y = np.where(np.arange(3000) % 4 == 1, 2, guesses)
    result = finish(LabellingJob(guesses=guesses, random_state=0), y)
    assert result["by_person"][guesses == 0].mean() < 0.25


def test_guesses_that_are_all_wrong_leave_just_the_allowed_rows():
    job = LabellingJob(guesses=[0] * 400, delta=1e-6, random_state=0)
    assert finish(job, np.ones(400, int))["by_person"].sum() == 380


def test_a_model_learns_from_the_doubtful_rows():
    X, y = load_digits(return_X_y=True)
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)
    result = finish(LabellingJob(X, model, random_state=0), y, n=70)
    assert result["by_person"].mean() < 0.3
    assert np.mean(result["label"] != y) <= 0.05
    assert not hasattr(model, "classes_")


def texts(n_rows=400):
    y = np.random.default_rng(0).choice(["card", "loan"], n_rows)
    return [f"about my {label} of day {i % 7} please" for i, label in enumerate(y)], y


def test_the_default_model_reads_a_list_of_texts():
    X, y = texts()
    result = finish(LabellingJob(X, max_error=0.1, random_state=0), y)
    assert_array_equal(result["label"], y)
    assert result["by_person"].mean() < 0.5


@pytest.mark.parametrize("n_rows", [1, 2, 19, 300])
def test_a_tiny_pile_or_a_single_class_ends(n_rows):
    y = np.array(["spam"] * n_rows)
    job = LabellingJob(sparse.eye(n_rows), MultinomialNB(), random_state=0)
    assert_array_equal(finish(job, y)["label"], y)
    assert_array_equal(finish(LabellingJob(guesses=y[::-1]), y)["label"], y)


def test_asking_changes_nothing_and_neither_does_the_size_of_a_batch():
    (job, y), (other, _) = outside_job(), outside_job()
    first = job.ask()
    job.ask()[:] = 0
    assert_array_equal(job.ask(), first)
    assert_array_equal(job.ask(3), first[:3])
    assert_array_equal(finish(job, y)["by_person"], finish(other, y, n=7)["by_person"])


def test_labels_in_any_order_leave_the_other_rows_to_ask_for():
    (job, y), rng = outside_job(), np.random.default_rng(0)
    while len(rows := job.ask()):
        left = rows.tolist()
        for batch in np.array_split(rng.permutation(rows), 5):
            if len(batch):
                assert job.ask(4).tolist() == left[:4]
                assert job.status().error_high >= 0.05 + len(left) / 1000 - 1e-9
                job.tell(batch, y[batch])
                left = [row for row in left if row not in batch]
    np.testing.assert_equal(job.result(), finish(outside_job()[0], y))


def test_labels_from_before_the_job_are_used_and_not_asked_for():
    X, y = texts(2000)
    job = LabellingJob(X, make_pipeline(CountVectorizer(), MultinomialNB()), random_state=0)
    job.tell(range(1000), y[:1000].tolist())
    job.tell([], [])
    assert job.ask().min() >= 1000
    assert finish(job, y)["by_person"].sum() < 1250


def test_a_correction_reopens_the_job():
    guesses, y = np.zeros(1000, int), (np.arange(1000) % 3 == 0).astype(int)
    job = LabellingJob(guesses=guesses, random_state=0)
    seen = np.flatnonzero(finish(job, guesses)["by_person"])
    job.tell(seen, y[seen])
    assert not job.status().done
    assert job.status().n_labelled == len(seen) < 200
    assert finish(job, y)["by_person"].sum() > 700


def test_labels_go_by_position_in_any_spelling_and_may_be_new():
    guesses = pd.Series(["ham", "spam"] * 50, index=range(100, 0, -1), dtype="category")
    job = LabellingJob(guesses=guesses, confidence=pl.Series(range(100)))
    job.tell(pd.Series([3.0, 0, 2, 2]), pl.Series([" Ham", "phishing", "SPAM", "spam"]))
    result = job.result()
    assert result["label"][:5].tolist() == ["phishing", "spam", "spam", "ham", "ham"]
    assert result["confidence"][:2].tolist() == [99, 1]


@pytest.mark.parametrize(
    ("positions", "y", "message"),
    [
        ([0, 1000], [1, 7], r"0 to 999, got \[1000\]"),
        ([-1], [7], r"got \[-1\]"),
        ([0.5], [7], r"got \[0.5\]"),
        ([True], [7], "mask"),
        (3, 7, "list of rows"),
        ([0, 1], [7], "got 1 for 2"),
        ([0], ["7"], "Strings cannot"),
        ([0], [np.nan], "missing"),
        ([4, 5, 5], [7, 0, 1], r"\[5\] have two"),
    ],
)
def test_a_refused_call_takes_no_label(positions, y, message):
    job, _ = outside_job()
    before = pickle.dumps(job)
    with pytest.raises(ValueError, match=message):
        job.tell(positions, y)
    assert pickle.dumps(job) == before


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "got neither"),
        ({"X": [[0]], "guesses": [0]}, "got both"),
        ({"X": [[0]], "confidence": [0]}, "goes with guesses"),
        ({"X": [[0]], "model": LinearSVC()}, "predict_proba"),
        ({"X": []}, "no rows"),
        ({"X": "pile.csv"}, "got a str"),
        ({"guesses": [0], "model": MultinomialNB()}, "Nothing is trained"),
        ({"guesses": [0, 1], "confidence": [1]}, r"got shape \(1,\)"),
        ({"guesses": [0], "confidence": [np.nan]}, "finite"),
        ({"guesses": ["a", None]}, "missing"),
        ({"guesses": [0], "max_error": 5}, "got 5"),
        ({"guesses": [0], "delta": 0}, "got 0"),
    ],
)
def test_a_bad_job_is_refused(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LabellingJob(**params)


def test_a_failed_fit_loses_no_label():
    X, y = texts()
    job = LabellingJob(X, MultinomialNB(), random_state=0)
    with pytest.raises(ValueError, match="no model yet"):
        job.result()
    job.tell(rows := job.ask(), y[rows])
    with pytest.raises(ValueError, match="labels are kept"):
        job.ask()
    job.model = make_pipeline(CountVectorizer(), MultinomialNB())
    assert job.status().n_labelled == len(rows)
    assert_array_equal(finish(job, y)["label"], y)


def reloaded(job, kind):
    if kind == "skops":
        trusted = ["sklearn_humble.review._labelling.LabellingJob"]
        return skops.io.loads(skops.io.dumps(job), trusted=trusted)
    module, file = {"pickle": pickle, "joblib": joblib}[kind], io.BytesIO()
    module.dump(job, file)
    return module.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("kind", ["pickle", "joblib", "skops"])
@pytest.mark.parametrize("source", ["guesses", "X"])
def test_a_saved_job_goes_on_as_it_would_have(kind, source):
    y, guesses, confidence = service(300)
    params = {"guesses": guesses, "confidence": confidence}
    if source == "X":
        params = {"X": np.eye(3)[guesses] * confidence[:, None], "model": MultinomialNB()}
    job = LabellingJob(**params, max_error=0.15, random_state=0)
    while len(rows := job.ask(25)):
        job.tell(rows, y[rows])
        job = reloaded(job, kind)
    expected = finish(LabellingJob(**params, max_error=0.15, random_state=0), y)
    np.testing.assert_equal(job.result(), expected)


@pytest.mark.parametrize("kind", ["pickle", "skops"])
def test_a_saved_pile_keeps_the_types_of_its_columns(kind):
    frame = pd.DataFrame(
        {
            "code": pd.Categorical([7, 9], categories=[9, 8, 7]),
            "id": [2**60 + 1, 3],
            "count": pd.array([1, None], dtype="Int8"),
            "size": np.float32([0.1, np.nan]),
            "day": pd.to_datetime(["2024-01-01", None]).tz_localize("Europe/Berlin"),
            "text": ["late", None],
        },
        index=[5, 5],
    )
    pd.testing.assert_frame_equal(reloaded(LabellingJob(frame), kind)._source.X, frame)
    frame = pl.DataFrame({"code": ["a", None]}, schema={"code": pl.Enum(["b", "a"])})
    assert reloaded(LabellingJob(frame), kind)._source.X.schema == frame.schema


@pytest.mark.parametrize("source", ["X", "guesses"])
def test_labels_looked_up_by_a_shuffled_index_are_refused(source):
    y, guesses, confidence = service(300)
    frame = pd.DataFrame({"label": y, "guess": guesses, "x": confidence})
    frame = frame.sample(frac=1, random_state=0)
    pile = {"X": frame[["x"]]} if source == "X" else {"guesses": frame.guess}
    job = pickle.loads(pickle.dumps(LabellingJob(**pile, random_state=0)))
    rows, first = job.ask(5), np.arange(5)
    for places in (rows, first):
        for wrong in (frame.label[places], frame.label.loc[places]):
            with pytest.raises(ValueError, match=r"labels\.iloc\[positions\]"):
                job.tell(places, wrong)
    assert job.status().n_labelled == 0
    for places in (rows, first):
        right = frame.label.iloc[places]
        for labels in (right, right.tolist(), pd.Series(right.tolist())):
            job.tell(places, labels)
    assert job.status().n_labelled == len({*rows, *first})


def test_labels_indexed_by_the_positions_in_another_order_are_refused():
    y, guesses, _ = service(50)
    job = LabellingJob(guesses=guesses, random_state=0)
    with pytest.raises(ValueError, match="another order"):
        job.tell([7, 3, 5], pd.Series(y)[[3, 5, 7]])
    assert job.status().n_labelled == 0


@pytest.mark.parametrize("index", [range(50), range(100, 150), list(map(str, range(50)))])
def test_labels_indexed_by_position_pass_where_no_key_can_mislead(index):
    y, guesses, _ = service(50)
    job = LabellingJob(guesses=pd.Series(guesses, index=index), random_state=0)
    job.tell([7, 3], pd.Series(y[[7, 3]], index=[7, 3]))
    assert job.status().n_labelled == 2


def test_a_corrected_typo_leaves_no_trace():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = np.where(X[:, 0] + 0.3 * rng.normal(size=400) > 0, "agrees", "neutral")
    jobs = [LabellingJob(X, LinearDiscriminantAnalysis(), random_state=0) for _ in "ab"]
    for job in jobs:
        job.tell(range(10), y[:10])
    jobs[0].tell([3, 4], ["agres", y[4]])
    jobs[0].tell([3], y[[3]])
    first, second = (finish(job, y) for job in jobs)
    for column in first:
        assert_array_equal(first[column], second[column])
