"""The two promises: public names keep working, and saved models keep opening."""

import inspect
import io
import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_humble
from sklearn_humble import abstention_objective

SAVED = Path(__file__).parent / "saved_models"
TRUSTED = [
    "sklearn_humble._cost.CostAbstainer",
    "sklearn_humble._mlp.HumbleMLPClassifier",
    "sklearn_humble._novelty.NoveltyAbstainer",
    "sklearn_humble._threshold.ThresholdAbstainer",
]
LOADERS = {
    "pickle": pickle.load,
    "joblib": joblib.load,
    "skops": lambda file: skops.io.loads(file.read(), trusted=TRUSTED),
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


def test_a_saved_scorer_still_opens():
    assert pickle.loads((SAVED / "scorer.pickle").read_bytes()) == abstention_objective(
        gamma=0.8
    )


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def public_signatures(module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(thing):
            yield from public_signatures(thing)
            continue
        yield f"{path}{signature(thing)}"
        for method, function in inspect.getmembers(thing, inspect.isroutine):
            ours = str(getattr(function, "__module__", "")).startswith("sklearn_humble")
            if ours and not method.startswith("_"):
                yield f"{path}.{method}{signature(function)}"


def test_public_names_and_signatures():
    pinned = (Path(__file__).parent / "public_api.txt").read_text().splitlines()
    assert list(public_signatures(sklearn_humble)) == pinned
