"""The two promises: public names keep working, and saved models keep opening."""

import datetime
import inspect
import io
import json
import pickle
import shutil
from operator import attrgetter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_humble
from sklearn_humble import abstention_objective
from sklearn_humble.review import LabellingJob, ReviewQueue

TESTS = Path(__file__).parent
SAVED = TESTS / "saved_models"
TRUSTED = [
    "sklearn_humble._cascade.CascadeAbstainer",
    "sklearn_humble.review._labelling.LabellingJob",
    "sklearn_humble.review._queue.ReviewQueue",
    "sklearn_humble._cost.CostAbstainer",
    "sklearn_humble._ensemble.HumbleEnsembleClassifier",
    "sklearn_humble._mlp.HumbleMLPClassifier",
    "sklearn_humble._novelty.NoveltyAbstainer",
    "sklearn_humble._reviewer.ReviewerAbstainer",
    "sklearn_humble._threshold.ThresholdAbstainer",
    "sklearn_humble.monitor.DriftMonitor",
]
LATER_RELEASES = sorted(path.parent for path in SAVED.glob("*/expected.json"))
SAVED_FILES = [
    path
    for folder in LATER_RELEASES
    for path in sorted(folder.iterdir())
    if path.suffix in (".pickle", ".joblib", ".skops")
]
DATABASES = sorted(SAVED.glob("*/queue.db"))
CALLS = sorted(
    {
        line
        for path in TESTS.rglob("public_api.txt")
        for line in path.read_text().splitlines()
    }
)


def load_skops(file):
    """Trust no type of ours but the public classes, and else only scikit-learn's."""
    data = file.read()
    needed = skops.io.get_untrusted_types(data=data)
    theirs = [name for name in needed if name.startswith(("sklearn.", "_loss."))]
    return skops.io.loads(data, trusted=TRUSTED + theirs)


LOADERS = {
    "pickle": pickle.load,
    "joblib": joblib.load,
    "skops": load_skops,
}
DUMPERS = {"pickle": pickle.dump, "joblib": joblib.dump, "skops": skops.io.dump}


@pytest.mark.parametrize("kind", LOADERS)
def test_round_trip(make_any, table, kind):
    X, y = table[0], np.array(["a", "b", "c"], dtype=object)[table[1]]
    model, file = make_any().fit(X, y), io.BytesIO()
    DUMPERS[kind](model, file)
    loaded = LOADERS[kind](io.BytesIO(file.getvalue()))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("name", ["mlp", "plain", "threshold", "cost", "novelty"])
def test_models_of_the_first_release_still_open(name, kind):
    expected = json.loads((SAVED / "expected.json").read_text())
    X = np.array(expected["X"], dtype=float)
    with (SAVED / f"{name}.{kind}").open("rb") as file:
        model = LOADERS[kind](file)
    assert model.predict(X).tolist() == expected[name]["predict"]
    assert_allclose(model.predict_proba(X), expected[name]["predict_proba"], atol=1e-6)
    if hasattr(model, "partial_fit"):
        n_epochs = model.n_iter_
        assert model.partial_fit(X[:1], model.classes_[:1]).n_iter_ == n_epochs + 1


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_first_release_model_of_polars_dates_takes_any_unit(unit):
    model, days = pickle.loads((SAVED / "dated.pickle").read_bytes()), np.arange(0, 200, 20)
    dates = np.datetime64("2020-01-01", unit) + days * np.timedelta64(1, "D")
    X = pl.DataFrame({"day": dates, "x": days % 7 * 1.0})
    assert model.predict(X).tolist() == [0] * 5 + [-1] + [1] * 4


@pytest.mark.parametrize("path", SAVED_FILES, ids=lambda p: f"{p.parent.name}/{p.name}")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_models_of_later_releases_still_open(path):
    everything = json.loads((path.parent / "expected.json").read_text())
    X, expected = pd.DataFrame(everything["X"]), everything[path.stem]
    with path.open("rb") as file:
        model = LOADERS[path.suffix[1:]](file)
    if path.stem == "queue":
        model.feedback(range(30, 40), everything["y"][30:])
        routed = model.route(X)
        assert {name: routed[name].tolist() for name in expected} == expected
        return
    if path.stem.endswith("job"):
        assert model.ask().tolist() == expected["ask"]
        assert model.result()["label"].tolist() == expected["label"]
        y = np.array(expected["y"])
        while len(rows := model.ask()):
            model.tell(rows, y[rows])
        assert np.mean(model.result()["label"] != y) <= model.status().error_high <= 0.2
        return
    if path.stem == "monitor":
        assert model.update([0, -1] * 300, [1, 1] * 300).alarms_ == expected
        return
    assert model.predict(X).tolist() == expected["predict"]
    assert_allclose(model.predict_proba(X), expected["predict_proba"], atol=1e-6)
    if hasattr(model, "partial_fit"):
        model.partial_fit(X[:1], model.classes_[:1])
        assert_allclose(model.predict_proba(X), expected["predict_proba"], atol=0.05)


@pytest.mark.parametrize("path", DATABASES, ids=lambda path: path.parent.name)
def test_databases_of_later_releases_still_open(path, tmp_path):
    everything = json.loads((path.parent / "expected.json").read_text())
    X, expected = pd.DataFrame(everything["X"]), everything["database"]
    storage = shutil.copy(path, tmp_path)
    model = pickle.loads((path.parent / "mlp.pickle").read_bytes())
    queue = ReviewQueue(model, storage=storage)
    assert (queue.version, queue.max_risk) == ("june", expected["max_risk"])
    retry = queue.route(X[25:], expected["retry"]["id"])
    assert {name: retry[name].tolist() for name in expected["retry"]} == expected["retry"]
    records = queue.records()
    for name, column in expected["records"].items():
        assert records[name].astype(str).tolist() == column
    if path.parent.name == "0.4.0":  # It left out the audits that were skipped or waited.
        for name in "risk", "risk_low", "risk_high":
            expected["status"][name] = queue.status()[name]
    for status in queue.status(), queue.status(start="2001-01-01"):
        figures = {name: status[name] for name in expected["status"]}
        assert figures == pytest.approx(expected["status"], nan_ok=True)
    ids = ReviewQueue.open(storage).claim("kim", 40)["id"]
    labels = np.array(everything["y"])[ids.astype(int)]
    assert set(queue.feedback(ids, labels)) == {"counted"}
    assert queue.route(X)["id"].tolist() == list(range(40, 80))


@pytest.mark.parametrize("path", DATABASES[1:], ids=lambda path: path.parent.name)
def test_a_teams_opinions_and_its_job_still_open(path, tmp_path):
    everything = json.loads((path.parent / "expected.json").read_text())
    expected, storage = everything["database"]["team"], shutil.copy(path, tmp_path)
    desk = ReviewQueue.open(storage, name="team")
    status, records = desk.status(), desk.records()
    assert (status.paused, status.classes.tolist()) == (True, ["bad", "fine"])
    assert {k: v.tolist() for k, v in status.reviewers.items()} == expected["reviewers"]
    for name, column in expected["records"].items():
        assert records[name].astype(str).tolist() == column
    assert len(desk.claim("ned", 99)["id"]) == status.n_waiting + expected["n_disputed"]

    job = LabellingJob(guesses=everything["y"], random_state=0, storage=storage, name="job")
    assert job.ask().tolist() == expected["ask"]
    assert job.status().n_labelled == 3


def test_a_queue_of_release_0_3_moves_into_a_database(tmp_path):
    saved = pickle.loads((SAVED / "0.3.0" / "queue.pickle").read_bytes())
    saved.copy_to(tmp_path / "queue.db")
    queue = ReviewQueue.open(tmp_path / "queue.db")
    status = queue.status()
    assert (status.n_rows, status.n_waiting, queue.delta) == (40, 10, None)
    ids = queue.claim("kim", 40)["id"]
    assert sorted(ids) == list(range(30, 40))
    assert set(queue.feedback(ids, ["good"] * len(ids))) == {"counted"}
    with pytest.warns(UserWarning, match="already have a label"):
        queue.feedback(queue.records(state="labelled")["id"][:1], ["good"], replace=True)
    assert queue.forget(before="2001-01-01T00:00Z") == 0
    assert queue.forget(before="2999-01-01T00:00Z") == 40


def test_this_release_has_saved_models():
    assert SAVED / sklearn_humble.__version__ in LATER_RELEASES


def test_a_saved_scorer_still_opens():
    assert pickle.loads((SAVED / "scorer.pickle").read_bytes()) == abstention_objective(
        gamma=0.8
    )


def test_a_later_format_is_refused(make_any):
    model = make_any()
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        model.__setstate__(model.__getstate__() | {"_format_version": 99})


@pytest.mark.parametrize("line", CALLS)
def test_released_calls_still_bind(line):
    """Each argument still reaches the parameter of its name, by position and by keyword."""
    path, arguments = line.removeprefix("sklearn_humble.").split("(", 1)
    function = eval(f"lambda {arguments[:-1]}: None", {"datetime": datetime})
    old = inspect.signature(function).parameters.values()
    new = inspect.signature(attrgetter(path)(sklearn_humble))
    named = [p for p in old if p.kind != p.VAR_KEYWORD]
    by_position = [p.name for p in named if p.kind == p.POSITIONAL_OR_KEYWORD]
    by_keyword = {p.name: p.name for p in named if p.kind == p.KEYWORD_ONLY}
    bound = new.bind(*by_position, **by_keyword).arguments
    assert bound == {p.name: p.name for p in named}
    new.bind(**{p.name: None for p in named if p.default is p.empty})
    if len(named) < len(old):
        new.bind(*by_position, any_other=None)
    for p in named:
        if p.name == "gamma" and path.endswith("Abstainer"):  # A wrapper's is now None.
            assert new.parameters["gamma"].default in (None, p.default)
        elif (p.name, p.default) != ("hidden_layer_sizes", (128, 128)):  # Now "auto".
            assert p.default in (p.empty, new.parameters[p.name].default)
