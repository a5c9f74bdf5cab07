"""What holds for all the estimators, on data as users hold it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict

from sklearn_humble import abstention_objective
from sklearn_humble._network.train import Trainer
from sklearn_humble.metrics import abstention_score

WORDS = np.array(["a", "b", "c"])
NAMES = list("uvwxyz")


@pytest.fixture
def noisy(table):
    """In a fifth of the table the labels are chance, so that abstaining there pays."""
    X, y = table
    is_chance = X[:, 0] > np.quantile(X[:, 0], 0.8)
    return X, np.where(is_chance, np.arange(len(y)) % 3, y)


@pytest.mark.parametrize(
    ("relabel", "marker"),
    [
        (lambda y: y.tolist(), -1),
        (lambda y: y * 2.0, -1),
        (lambda y: y.astype(np.uint8), -1),
        (lambda y: y.astype(object), -1),
        (lambda y: pd.Series(y, dtype="Int64", index=np.arange(len(y))[::-1]), -1),
        (lambda y: pd.Categorical(y), -1),
        (pl.Series, -1),
        (lambda y: WORDS[y], "abstain"),
        (lambda y: WORDS[y].tolist(), "abstain"),
        (lambda y: pd.Series(WORDS[y], dtype="string"), "abstain"),
        (lambda y: pd.Categorical(WORDS[y], categories=["z", "c", "b", "a"]), "abstain"),
        (lambda y: pl.Series(WORDS[y].tolist(), dtype=pl.Categorical), "abstain"),
    ],
)
def test_label_types(make_any, noisy, relabel, marker):
    X, y = noisy
    plain, model = make_any().fit(X, y), make_any().fit(X, relabel(y))
    codes = plain.predict(X)
    assert 0 < (codes == -1).mean() < 1
    table = [*np.unique(list(relabel(y))).tolist(), marker]
    assert model.predict(X).tolist() == [table[code] for code in codes]
    assert model.score(X, relabel(y)) == plain.score(X, y)
    score = abstention_score(relabel(y), model.predict(X), gamma=0.7)
    assert score == abstention_objective(model, X, relabel(y))


def test_boolean_labels_are_widened(make_any, table):
    X, y = table
    labels = np.where(y == 2, np.arange(len(y)) % 2 == 0, y == 1)  # A third is chance.
    predictions = make_any().fit(X, labels).predict(X)
    assert predictions.dtype == np.int64
    assert set(predictions) == {-1, 0, 1}


@pytest.mark.parametrize(
    ("labels", "marker"), [([-1, 0, 1], -2), (["abstain", "no", "yes"], "abstain_")]
)
def test_a_class_that_is_the_usual_marker(make_any, table, labels, marker):
    X, y = table[0], np.array(labels)[table[1]]
    with pytest.warns(UserWarning, match="is a class"):
        model = make_any().fit(X, y)
    assert_array_equal(model.predict(X) == marker, model.predict_abstention(X))
    assert abstention_objective(model, X, y) > 0.75


@pytest.mark.parametrize(
    ("marker", "message"), [(1, "also a class"), ("?", "finite number")]
)
def test_a_bad_marker_is_refused_in_predict_only(make_any, table, marker, message):
    X, y = table
    model = make_any(abstain_label=marker).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.predict(X)


def test_a_text_marker_survives_ensembles_that_re_encode(small, table):
    X, y = table[0], WORDS[table[1]]
    model = small(abstain_label="?")
    assert set(cross_val_predict(model, X, y, cv=2)) == {"a", "b", "c", "?"}
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == (300, 3)
    assert set(BaggingClassifier(model, 2, random_state=0).fit(X, y).predict(X)) == set(y)


def nullable(X):
    frame = pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1]).convert_dtypes()
    assert frame.iloc[0, 0] is pd.NA
    return frame


@pytest.mark.parametrize(
    "container",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        lambda X: np.where(np.isnan(X), None, X),
        nullable,
        lambda X: nullable(X).astype(object),
        lambda X: pl.DataFrame(X, schema=NAMES, orient="row").fill_nan(None),
    ],
)
def test_containers(make_any, table, container):
    X, y = np.round(8 * table[0]), table[1]
    X[::10, 0] = np.nan
    model, plain = make_any().fit(container(X), y), make_any().fit(X, y)
    assert_allclose(model.predict_proba(container(X)), plain.predict_proba(X))
    assert_array_equal(model.predict(container(X)), plain.predict(X))


def test_read_only_memory_map(make_any, table, tmp_path):
    X, y = table
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(
        make_any().fit(mapped, y).predict(mapped), make_any().fit(X, y).predict(X)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_reordered_columns_are_refused(make_any, table, frame):
    X = frame(dict(zip(NAMES, table[0].T, strict=True)))
    model = make_any().fit(X, table[1])
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[NAMES[::-1]])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("y", [[0, 1], [0] * 20 + [1], [0, 1] * 10 + [2]])
def test_two_rows_or_a_class_of_one(make_any, table, y):
    proba = make_any().fit(table[0][: len(y)], y).predict_proba(table[0])
    assert proba.shape == (300, max(y) + 1)
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X, y + 0.5), "continuous"),
        (lambda X, y: (X, [None, *y[1:]]), "missing label"),
        (lambda X, y: (X, ["a", *y[1:]]), "only strings or only numbers"),
        (lambda X, y: (X, y[1:]), "inconsistent numbers of samples"),
        (lambda X, y: (np.where(X > 2, np.inf, X)[:, :3], y), "infinity"),
        (lambda X, y: (X[:, 0], y), "Expected 2D array"),
        (lambda X, y: (X[:, :3], y, y - 1), "negative, got -1"),
        (lambda X, y: (X, y, y[1:]), "one value per row"),
        (lambda X, y: (X, y, y * np.nan), "finite"),
    ],
)
def test_a_refused_fit_names_the_cause_and_loses_nothing(make_any, table, spoil, message):
    model, (X, y, *weight) = make_any(), spoil(*table)
    arguments = {"X": X, "y": y, "sample_weight": weight[0] if weight else None}
    with pytest.raises(ValueError, match=message):
        model.fit(**arguments)
    with pytest.raises(NotFittedError):
        model.predict(table[0])
    before = pickle.dumps(model.fit(*table))
    with pytest.raises(ValueError, match=message):
        model.fit(**arguments)
    assert pickle.dumps(model) == before


def test_an_interrupted_fit_loses_nothing(make_any, table, monkeypatch):
    X, y = table
    model, epoch = make_any().fit(X, y), Trainer.epoch
    before = pickle.dumps(model)

    def interrupted(self):
        epoch(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], WORDS[y])
    assert pickle.dumps(model) == before


def test_grid_search_sees_abstentions(make_any, noisy):
    X, y = noisy
    model = make_any()
    name = "estimator__gamma" if hasattr(model, "estimator") else "gamma"
    scoring = abstention_objective(gamma=0.6)
    search = GridSearchCV(model, {name: [0.6, 0.7]}, scoring=scoring, cv=2).fit(X, y)
    assert -1 in search.predict(X)
    assert search.score(X, y) == abstention_score(y, search.predict(X), gamma=0.6)
