"""The labelling job: its bound, its economy, and labels as they really come."""

import io
import logging
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_humble import HumbleMLPClassifier
from sklearn_humble.review import LabellingJob, ReviewQueue
from sklearn_humble.review._pile.certificate import LabelCertificate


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
        doubt = 0.01 * ((X[:, 0] * self.shift_) % 1)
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


def test_the_bound_holds_for_copies_and_counts_their_rows():
    """Each wrong case has six rows, so a bound on cases would allow six times too many."""
    is_wrong = np.arange(120) % 6 == 0
    case_of_row = np.repeat(np.arange(120), np.where(is_wrong, 6, 1))
    y, n_runs, delta, n_broken = is_wrong[case_of_row].astype(int), 60, 0.25, 0
    for seed in range(n_runs):
        X = np.random.default_rng(seed).random((120, 1))[case_of_row] * [1, 0.5]
        job = LabellingJob(X, Stubborn(), max_error=0.2, delta=delta, random_state=seed)
        n_broken += np.mean(finish(job, y)["label"] != y) > 0.2
    assert 0 < n_broken <= binom.ppf(0.99, n_runs, delta)


def finish_or_skip(job, y, is_undecidable):
    while len(rows := job.ask()):
        job.skip(rows[is_undecidable[rows]])
        rows = rows[~is_undecidable[rows]]
        job.tell(rows, y[rows])
    return job.result()


@pytest.mark.parametrize("where", ["surest", "most doubtful", "anywhere"])
def test_the_bound_holds_with_undecidable_rows_counted_as_wrong(where):
    place, n_runs, delta, n_broken = np.arange(400), 50, 0.25, 0
    y = (place % 4 == 1).astype(int)
    undecidable = {"surest": place < 20, "most doubtful": place >= 380}
    is_undecidable = undecidable.get(where, place % 20 == 0)
    params = {"guesses": 0 * y, "confidence": -place, "max_error": 0.1, "delta": delta}
    for seed in range(n_runs):
        job = LabellingJob(**params, random_state=seed)
        result = finish_or_skip(job, y, is_undecidable)
        assert job.status().error_high <= 0.1
        n_broken += np.mean((result["label"] != y) | is_undecidable) > 0.1
    assert 0 < n_broken <= binom.ppf(0.99, n_runs, delta)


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
    job = LabellingJob(guesses=[1] + [0] * 399, delta=1e-6, random_state=0)
    job.tell([0], [0])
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
    return [f"about my {label} of day {i} please" for i, label in enumerate(y)], y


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
        ({"X": [[0]], "guesses": [0, 1]}, "got 2 for 1"),
        ({"guesses": [0], "classes": ["a", "b"]}, "Strings cannot"),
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
    with pytest.warns(UserWarning, match="failed in a trial"):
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
@pytest.mark.parametrize("source", ["guesses", "X", "both"])
def test_a_saved_job_goes_on_as_it_would_have(kind, source):
    y, guesses, confidence = service(300)
    params = {"guesses": guesses, "confidence": confidence}
    if source == "X":
        params = {"X": np.eye(3)[guesses] * confidence[:, None], "model": MultinomialNB()}
    if source == "both":
        params |= {"X": np.eye(3)[y] + confidence[:, None], "model": MultinomialNB()}
    job = LabellingJob(**params, max_error=0.15, random_state=0)
    while len(rows := job.ask(25)):
        job.tell(rows, y[rows])
        job = reloaded(job, kind)
    expected = finish(LabellingJob(**params, max_error=0.15, random_state=0), y)
    np.testing.assert_equal(job.result(), expected)


def test_a_job_of_format_4_gets_back_the_numbers_and_rates_of_its_draw():
    path = Path(__file__).parents[1] / "saved_models" / "0.4.0" / "guesses_job.pickle"
    certificate = pickle.loads(path.read_bytes())._plan.certificate
    assert (np.diff(certificate.numbers) > 0).all()
    for look in certificate.looks:
        assert (certificate.numbers < look.rate).sum() == look.size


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


def blobs(n_rows, n_classes=3, spread=0.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    return np.eye(n_classes)[y] + spread * rng.normal(size=(n_rows, n_classes)), y


def asked_by(job, y):
    asked = []
    while len(rows := job.ask()):
        asked.extend(rows)
        job.tell(rows, y[rows])
    return np.array(asked)


def test_guesses_and_rows_together_need_far_fewer_labels_than_either():
    X, y = blobs(6000, n_classes=5, spread=0.4)
    rng = np.random.default_rng(1)
    doubt = 0.7 * rng.random(len(y)) ** 3
    guesses = np.where(rng.random(len(y)) < doubt, (y + rng.integers(1, 5, len(y))) % 5, y)

    def n_labels(**params):
        return len(asked_by(LabellingJob(**params, random_state=0), y))

    rows, outside = (
        {"X": X, "model": GaussianNB()},
        {"guesses": guesses, "confidence": -doubt},
    )
    alone = n_labels(**rows)
    assert n_labels(**rows, **outside) < 0.55 * min(alone, n_labels(**outside))
    assert n_labels(**rows, guesses=rng.permutation(guesses)) < 1.15 * alone


@pytest.mark.parametrize("with_guesses", [False, True])
def test_a_frozen_model_may_know_a_class_that_people_never_give(with_guesses):
    X, y = blobs(600, spread=0.2)
    model = FrozenEstimator(GaussianNB().fit(X, np.where(X[:, 0] > 1.4, 7, y)))
    job = LabellingJob(X, model, guesses=y if with_guesses else None, random_state=0)
    assert set(finish(job, y)["label"]) == {0, 1, 2}


def test_a_service_with_its_own_names_is_translated():
    X, y = blobs(2000, spread=2)
    job = LabellingJob(X, GaussianNB(), guesses=y + 10, random_state=0)
    result = finish(job, y)
    assert set(result["label"]) == {0, 1, 2}
    assert result["by_person"].mean() < 0.2


@pytest.mark.parametrize("container", [np.asarray, pl.DataFrame, sparse.csr_matrix])
def test_copies_are_asked_for_once_and_share_their_label(container):
    X, y = blobs(500)
    case = np.random.default_rng(0).permutation(1500) % 500
    job = LabellingJob(container(abs(X[case])), MultinomialNB(), random_state=0)
    asked = case[asked_by(job, y[case])]
    assert len(set(asked)) == len(asked)
    result = job.result()
    assert_array_equal(result["by_person"], np.isin(case, asked))
    assert len(set(zip(case, result["label"], strict=True))) == 500
    assert job.status().n_labelled == 3 * len(asked)


def test_rows_that_are_equal_by_chance_are_no_copies():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(1000, 3))
    y = (rng.random(1000) < 0.1 + 0.4 * X[:, 0]).astype(int)
    result = finish(LabellingJob(X, GaussianNB(), delta=0.01, random_state=0), y)
    assert np.mean(result["label"] != y) <= 0.05


def test_a_label_for_a_copy_corrects_all_and_a_conflict_is_named():
    job = LabellingJob(
        ["hi", "bye", "hi", "hi"], make_pipeline(CountVectorizer(), MultinomialNB())
    )
    with pytest.warns(UserWarning, match=r"positions \[2\] are copies"):
        job.tell([0, 1, 2], ["a", "b", "b"])
    assert job.result()["label"].tolist() == ["a", "b", "a", "a"]
    job.tell([3], ["c"])
    assert job.result()["label"].tolist() == ["c", "b", "c", "c"]


@pytest.mark.parametrize("classes", [None, ["a", "b", "c", "rare"]])
def test_a_class_that_no_person_has_given_is_never_a_final_label(classes):
    y, guesses, confidence = service(2000, power=30)
    names = np.array(["a", "b", "c"], object)
    y, guesses = names[y], names[guesses]
    guesses[:10], guesses[10:13] = "abstain", ["Sorry", "I cannot say", "As a model, I"]
    y[20:30] = guesses[20:30] = "rare"
    confidence[:30] = 1
    job = LabellingJob(
        guesses=guesses, confidence=confidence, classes=classes, random_state=0
    )
    job.skip([0])
    result = finish(job, y)
    assert set(result["label"]) == {"a", "b", "c", "rare"}
    assert result["by_person"][1:13].all()
    assert 0 < result["by_person"][20:30].sum() < 5  # One label confirms a class.


def test_only_the_given_classes_are_taken():
    job = LabellingJob(guesses=["ham", "Sorry", "spam"], classes=["ham", "spam"])
    for label in "spma", "Sorry":
        with pytest.raises(ValueError, match=f"'{label}'.*not among the classes"):
            job.tell([0, 1], ["ham", label])
    job.tell([0, 1, 2], ["HAM", "spam", "spam"])
    assert job.result()["label"].tolist() == ["ham", "spam", "spam"]


def test_a_marker_for_no_label_is_named_unless_it_is_a_class():
    y = np.where(np.arange(30) < 10, 1, -1)
    with pytest.warns(UserWarning, match="-1 for 20 rows"):
        LabellingJob(guesses=abs(y)).tell(range(30), y)
    job = LabellingJob(guesses=abs(y), classes=[-1, 1])
    job.tell(range(30), y)
    assert job.status().done


@pytest.mark.parametrize(
    ("model", "cell", "message"),
    [
        (GaussianNB(), "n/a", "n/a"),
        (GaussianNB(), np.inf, "infinity"),
        (None, np.inf, "'b'"),
    ],
)
def test_a_cell_that_the_model_cannot_read_is_refused_at_once(model, cell, message):
    X = pd.DataFrame(blobs(2000)[0], columns=list("abc")).astype({"b": object})
    X.loc[1234, "b"] = cell
    with pytest.raises(ValueError, match=f"(?s)whole pile.*{message}"):
        LabellingJob(X, model, random_state=0)


def test_the_network_reads_a_stray_text_among_numbers_as_missing():
    X, y = blobs(1000, spread=0.1)
    X = pd.DataFrame(X, columns=list("abc")).astype({"b": object})
    X.loc[567, "b"] = "n/a"
    model = HumbleMLPClassifier(8, gamma=0, n_networks=2, max_iter=20, random_state=0)
    with pytest.warns(UserWarning, match="n/a"):
        result = finish(LabellingJob(X, model, random_state=0), y)
    assert np.mean(result["label"] != y) <= 0.05


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_too_rare_for_the_model_waits_for_more_labels(n_classes):
    X, y = blobs(1500, n_classes=n_classes - 1, spread=0.2)
    X[::50], y[::50] = X[::50] + 3, n_classes - 1
    model = CalibratedClassifierCV(GaussianNB(), cv=5)
    result = finish(LabellingJob(X, model, max_error=0.01, random_state=0), y)
    assert np.mean(result["label"] != y) <= 0.01
    assert result["by_person"].mean() < 0.6


def test_a_skipped_row_is_not_asked_for_again_and_may_get_a_label_later():
    job, y = outside_job()
    row = job.ask(1)
    job.skip(row)
    assert row not in asked_by(job, y)
    assert (job.status().done, job.status().n_skipped) == (True, 1)
    assert not job.result()["by_person"][row]
    job.tell(row, y[row])
    job.skip(row)
    assert job.status().n_skipped == 0


def test_skips_in_a_finished_job_reopen_it_and_too_many_are_named():
    job, y = outside_job()
    unseen = np.flatnonzero(~finish(job, y)["by_person"])
    job.skip(unseen[:30])
    assert not job.status().done
    with pytest.warns(UserWarning, match="60 rows are skipped"):
        job.skip(unseen[:60])
    finish(job, y)
    assert job.status().error_high == 0.06


def test_a_first_round_of_skips_is_followed_by_another():
    X, y = blobs(400)
    job = LabellingJob(X, GaussianNB(), max_error=0.2, random_state=0)
    job.skip(job.ask())
    assert set(finish(job, y)["label"]) == {0, 1, 2}
    assert job.status().error_high <= 0.2


@pytest.mark.parametrize("source", ["guesses", "X", "both"])
def test_a_rename_or_a_merge_costs_no_label(source):
    X, y = blobs(1000)
    params = {"X": X, "model": GaussianNB(), "guesses": X.argmax(axis=1)}
    for name in {"guesses": ["X", "model"], "X": ["guesses"], "both": []}[source]:
        del params[name]
    job = LabellingJob(**params, classes=[0, 1, 2], random_state=0)
    before = finish(job, y)
    job.rename_classes({0: 7})
    job.rename_classes({7: 8, 2: 8})
    assert job.status().done
    assert_array_equal(job.result()["label"], np.array([8, 1, 8])[before["label"]])
    job.tell([0, 1, 2], [2, 1, 0])
    assert job.result()["label"][:3].tolist() == [8, 1, 8]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({7: 1}, r"\[7\], which is not"),
        ({0: "a"}, "Strings cannot"),
        ({0: 1, 1: 0}, "for good"),
        ([0], "a dict"),
    ],
)
def test_a_refused_rename_changes_nothing(mapping, message):
    job, _ = outside_job()
    before = pickle.dumps(job)
    with pytest.raises(ValueError, match=message):
        job.rename_classes(mapping)
    assert pickle.dumps(job) == before


def test_the_model_is_trained_on_all_labels_and_serves_a_queue_without_guesses():
    X, y = blobs(1000)
    job = LabellingJob(X, GaussianNB(), guesses=X.argmax(axis=1), random_state=0)
    with pytest.raises(NotFittedError, match="two classes"):
        job.model_  # noqa: B018
    seen = finish(job, y)["by_person"]
    assert_array_equal(job.model_.theta_, GaussianNB().fit(X[seen], y[seen]).theta_)
    assert job.model_ is job.model_
    assert len(ReviewQueue(job.model_, max_risk=0.1).route(X[:5])["answer"]) == 5
    job.tell(np.flatnonzero(~seen)[:1], [0])
    assert job.model_.class_count_.sum() == seen.sum() + 1
    assert not hasattr(outside_job()[0], "model_")


def test_retraining_logs_its_progress(caplog):
    X, y = blobs(1000)
    job = LabellingJob(X, GaussianNB(), random_state=0)
    job.tell(rows := job.ask(), y[rows])
    with caplog.at_level(logging.INFO, "sklearn_humble.review"):
        job.ask()
    assert caplog.messages[:2] == ["Training on 100 labels.", "Guessed 900 of 900 rows."]
    assert "The next round has" in caplog.messages[2]


def test_small_batches_do_not_read_the_whole_pile_again(monkeypatch):
    """One row stays open, each batch has a correction, and many guesses are free text."""
    n_plans = []
    next_step = LabelCertificate.next_step
    monkeypatch.setattr(
        LabelCertificate, "next_step", lambda *a: n_plans.append(1) or next_step(*a)
    )
    y, guesses, confidence = service(20_000)
    guesses[::100] = 3 + np.arange(200)
    job = LabellingJob(guesses=guesses, confidence=confidence, random_state=0)
    job.tell([0], y[:1])
    names = job._labels._names
    while len(rows := job.ask(50)):
        now = job._plan.now
        assert (
            len(now.cases) - now.n_left - now.first <= 1
        )  # No closed case is kept in front.
        rows = rows[min(1, len(rows) - 1) :]
        job.tell(rows, (y[rows] + 1) % 3)
        job.tell(rows, y[rows])
    job.status()
    assert len(n_plans) < 20
    assert job._labels._names is names
