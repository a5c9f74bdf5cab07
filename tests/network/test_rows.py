"""Folds, batches, the noise on them, and the encoding of many categories."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_humble._encode.categories import target_tables
from sklearn_humble._folds import assign_folds
from sklearn_humble._formats import format_4_network
from sklearn_humble._hashes import row_hashes, sealed
from sklearn_humble._network.batches import Batches, InputNoise
from sklearn_humble._network.recipe import Recipe, Settings
from sklearn_humble._network.stream import batch_folds


@pytest.fixture
def Z():
    rng = np.random.default_rng(0)
    values = rng.integers(-50, 50, (2000, 12)) * (rng.uniform(size=(2000, 12)) < 0.7)
    return np.column_stack([values / 16, np.ones(2000)]).astype(np.float32)


def folds_of(X, seed=0, seen=None):
    return batch_folds(row_hashes(X, seed), seen, 5)[0]


def test_a_row_keeps_its_fold_in_any_batch_and_format(Z):
    folds = folds_of(Z)
    assert_allclose(np.bincount(folds) / len(Z), 0.2, atol=0.03)
    assert_array_equal(folds_of(Z[::-7]), folds[::-7])
    assert_array_equal(folds_of(sparse.csr_array(Z)), folds)
    assert_array_equal(folds_of(np.where(Z == 0, -Z, Z)), folds)
    assert (folds_of(Z, seed=1) != folds).mean() > 0.7


def test_copies_of_a_row_spread_over_the_folds(Z):
    assert_array_equal(np.bincount(folds_of(Z[[0] * 50])), [10] * 5)


def test_a_small_fit_is_stratified_and_a_stream_keeps_its_folds(Z, small):
    X, y = Z[:200], np.arange(200) < 10
    state = small(max_iter=1, gamma=0).fit(X, y)._training
    folds = folds_of(X, state.seed, state.seen)
    assert_array_equal(np.bincount(folds[y]), [2] * 5)
    assert_array_equal(folds_of(X[::3], state.seed, state.seen), folds[::3])


def test_only_sealed_hashes_of_the_rows_are_saved(Z, small):
    X, y = Z[:200], np.arange(200) % 2
    model = small(max_iter=1, gamma=0).fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    hashes, saved = row_hashes(X, model._training.seed), pickle.dumps(model)
    assert not any(value.tobytes() in saved for value in hashes)
    assert all(value.tobytes() in saved for value in sealed(hashes))


def test_the_hashes_that_format_4_saved_are_sealed_as_new_ones_are(Z):
    hashes = row_hashes(Z, 0)
    old = {"_training": {"seen": {"hashes": hashes}, "held_out": {"keys": hashes}}}
    new = format_4_network.upgrade(old, {"HumbleMLPClassifier"})["_training"]
    assert_array_equal(new["seen"]["hashes"], sealed(hashes))
    assert_array_equal(new["held_out"]["keys"], sealed(hashes))


def test_a_group_lies_in_one_fold(Z):
    groups = np.arange(2000) % 50
    folds = assign_folds(groups % 2, 5, np.random.default_rng(0), groups=groups)
    assert_array_equal(folds, folds[groups])
    assert_array_equal(np.bincount(folds), [400] * 5)


@pytest.mark.parametrize("epochs_per_pass", [1, 4])
def test_a_pass_counts_each_row_of_each_network_once(epochs_per_pass):
    rng, own = np.random.default_rng(0), [np.arange(1, 1000), np.arange(2000, 2300)]
    batches = Batches(own, 999, Recipe(Settings(), 7, 1, 0.1, 0, epochs_per_pass))
    runs = [run for _ in range(epochs_per_pass) for run in batches.epoch(rng)]
    rows, counts = (np.hsplit(np.vstack(part), 2) for part in zip(*runs, strict=True))
    for m in range(2):
        assert_array_equal(np.sort(rows[m][counts[m]]), own[m])
        assert np.isin(rows[m], own[m]).all()  # Not even a filler is a held-out row.


def test_mixup_never_draws_on_another_networks_rows():
    x = np.repeat([[1, 1], [5, 1]], 10, axis=0).astype(np.float32)
    assert_array_equal(InputNoise(0.5, 0, 10, np.random.default_rng(0))(x.copy()), x)


def test_sparse_and_dense_rows_get_the_same_noise(Z):
    dense, other = (
        InputNoise(0.5, 0.2, 20, np.random.default_rng(0))(X)
        for X in (Z[:20].copy(), sparse.csr_array(Z[:20]))
    )
    assert_allclose(other.toarray(), dense, atol=1e-4)
    assert_allclose(dense[:, -1], 1)
    assert not np.allclose(dense, Z[:20])


def test_a_levels_shares_for_a_fold_come_from_the_other_folds():
    rng = np.random.default_rng(0)
    codes, y, folds = rng.integers([30, 2, 5], size=(900, 3)).T
    weight = rng.uniform(0.5, 1.5, 900)
    tables = target_tables(codes.astype(float), y, weight, folds, 5)[..., 0]
    naive = np.zeros((6, 31))
    for fold, level in np.ndindex(naive.shape):
        rows = (folds != fold) & (codes == level)
        excess = weight[rows] @ (y[rows] - np.average(y, weights=weight))
        naive[fold, level] = excess / (weight[rows].sum() + 10)
    assert_allclose(tables, naive / naive[folds, codes].std(), atol=1e-4)


def test_dropout_keeps_the_mean_of_the_inputs():
    x = InputNoise(0, 0.3, 200, np.random.default_rng(0))(np.ones((200, 101), np.float32))
    assert np.mean(x[:, :-1] == 0) == pytest.approx(0.3, abs=0.02)
    assert x[:, :-1].mean() == pytest.approx(1, abs=0.03)
