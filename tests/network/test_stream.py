import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sklearn_humble import HumbleMLPClassifier


def test_thirty_passes_come_close_to_fit(digits):
    X, X_test, y, y_test, *_ = digits
    model, sizes = HumbleMLPClassifier((64,), random_state=0), []
    for _ in range(30):
        for rows in np.array_split(np.arange(len(y)), 4):
            model.partial_fit(X[rows], y[rows], classes=range(10))
        sizes.append(len(pickle.dumps(model._training)))
    fitted = HumbleMLPClassifier((64,), random_state=0).fit(X, y)
    assert model.score(X_test, y_test) > fitted.score(X_test, y_test) - 0.02
    assert model.history_["gamma"][:4] == [0, 0, 0, 0.7]
    assert sizes[-1] < 1.01 * sizes[1]


@pytest.mark.parametrize("n_networks", [1, 5])
def test_single_rows_after_fit_and_loading(small, table, n_networks):
    X, y = table
    model = pickle.loads(pickle.dumps(small(n_networks=n_networks, max_iter=60).fit(X, y)))
    score, proba = model.score(X, y), model.predict_proba(X)
    for i in range(100):
        model.partial_fit(X[[i]], y[[i]])
    assert model.n_iter_ == 160
    assert not np.allclose(model.predict_proba(X), proba)
    assert model.score(X, y) > score - 0.02


def test_saving_does_not_disturb_a_stream(small, table):
    X, y = table
    model = small().partial_fit(X, y, classes=[0, 1, 2])
    loaded = pickle.loads(pickle.dumps(model))
    expected = model.partial_fit(X, y).predict_proba(X)
    assert_array_equal(loaded.partial_fit(X, y).predict_proba(X), expected)


def test_first_batch_may_lack_classes_and_warns_if_small(small, table):
    X, y = table
    with pytest.warns(UserWarning, match="input scaling.*5 rows"):
        model = small().partial_fit(X[y == 0][:5], [0] * 5, classes=[2, 1, 0])
    assert model.predict_proba(X).shape == (len(X), 3)


def test_weights_compare_across_batches(small):
    X, model = np.random.default_rng(0).normal(size=(200, 1)), small(gamma=0)
    for _ in range(150):
        for label, weight in [(0, 1), (1, 4)]:
            model.partial_fit(X + label / 1e3, [label] * 200, [0, 1], np.full(200, weight))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize(
    ("params", "call", "message"),
    [
        ({}, {"y": [7]}, r"labels \[7\]"),
        ({}, {"classes": [0, 1]}, "not the same"),
        ({}, {"X": [[1, 2]]}, "2 features"),
        ({"n_networks": 2}, {}, "cannot change"),
        ({"class_weight": "balanced"}, {}, "class frequencies"),
        ({"learning_rate_init": 1e30}, {}, "diverged"),
    ],
)
def test_a_refused_batch_changes_nothing(small, table, params, call, message):
    X, y = table
    model = small().partial_fit(X, y, classes=[0, 1, 2]).set_params(**params)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": X[:1], "y": y[:1]} | call)
    assert pickle.dumps(model) == before


def test_first_call_needs_the_classes(small, table):
    with pytest.raises(ValueError, match="classes must be passed"):
        small().partial_fit(*table)


@pytest.mark.parametrize("seed", range(3))
def test_one_more_row_after_many_copies_of_a_few(small, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(20_000, 3))
    y = rng.uniform(size=len(X)) < np.array([0.05, 0.1, 0.55, 0.95])[X[:, :2] @ [1, 2]]
    model = small(max_iter=2, warmup_epochs=1, random_state=seed).fit(X, y)
    before = model.predict(X[:100])
    assert 0 < (before == -1).mean() < 0.4
    assert_array_equal(model.partial_fit(X[:1], y[:1]).predict(X[:100]), before)


@pytest.mark.filterwarnings("ignore:The first call")
@pytest.mark.parametrize(("size", "n_calls"), [(1, 600), (8, 100)])
def test_parity_in_tiny_batches(size, n_calls):
    patterns = np.indices((2, 2, 2)).reshape(3, -1).T
    model, y = HumbleMLPClassifier(random_state=1), patterns.sum(axis=1) % 2
    for rows in np.random.default_rng(1).integers(8, size=(n_calls, size)):
        model.partial_fit(patterns[rows], y[rows], classes=[0, 1])
    assert_array_equal(model.predict(patterns), y)


@pytest.mark.filterwarnings("ignore:The first call")
def test_eight_texts_that_come_again_and_again_are_answered():
    texts = [
        "I want my money back for this order",
        "my card was lost on the train today",
        "please refund the last payment to me",
        "someone has stolen the card from my bag",
        "can I be paid back the fee you charged",
        "the new plastic has not arrived in the post",
        "this charge is wrong and must be returned",
        "I need to block it at once thank you",
    ]
    model, y = HumbleMLPClassifier((32,), random_state=0), np.arange(8) % 2
    for _ in range(35):
        model.partial_fit(texts, y, classes=[0, 1])
    assert_array_equal(model.predict(texts), y)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_a_column_that_starts_to_vary_later_has_its_own_scale(small, unit):
    rng, model = np.random.default_rng(0), small()
    for call in range(25):
        y = rng.integers(2, size=300) * (call > 0)
        X = np.column_stack([unit * rng.normal(size=(300, 3)), y])
        model.partial_fit(X, y, classes=[0, 1])
    assert_array_equal(model.predict(X), y)


def test_a_new_category_is_learnt(small):
    rng, model = np.random.default_rng(0), small()
    for call in range(30):
        shops = rng.choice(["a", "b", "c", "d"][: 2 if call < 3 else 4], 300)
        X, y = (
            pd.DataFrame({"shop": shops, "x": rng.normal(size=300)}),
            np.isin(shops, ["a", "c"]),
        )
        model.partial_fit(X, y, classes=[False, True])
    assert_array_equal(model.predict(X), y)


def test_a_batch_that_weighs_nothing_is_left_out(small, table):
    X, y = table
    model = small().partial_fit(X, y, classes=[0, 1, 2])
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit(X, y, sample_weight=np.zeros(len(y)))) == before
