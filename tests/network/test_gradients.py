import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

from sklearn_humble._network.layers import (
    Backprop,
    initial_weights,
    layer_views,
    mean_outputs,
)
from sklearn_humble._network.linear import fit_logistic
from sklearn_humble._network.loss import LossGradient, loss, split_logits, true_class_share
from sklearn_humble._network.scales import InputScales

K, B = 3, 7
Y = np.random.default_rng(0).integers(K, size=B)
WEIGHT = np.random.default_rng(1).uniform(size=B)


def true_class(values):
    return values[Y, np.arange(B)]


def written_out(z, gamma, c):
    """The loss of each row, straight from its definition."""
    log_gamma = np.log(gamma) if gamma else -np.inf
    humble = logsumexp(z, axis=0) - np.logaddexp(true_class(z), z[-1] + log_gamma)
    return (1 - c) * humble - c * true_class(log_softmax(z[:-1], axis=0))


def gradient(z, gamma, c, held_out=None):
    z, record = z.copy(), np.zeros((3, B))
    function = LossGradient(z, c)
    function(function.cells(Y), WEIGHT, gamma, held_out, record)
    return z, record


def finite_differences(function, x, step=1e-5):
    result = np.zeros_like(x)
    for cell in np.ndindex(x.shape):
        shift = np.zeros_like(x)
        shift[cell] = step
        result[cell] = (function(x + shift) - function(x - shift)) / (2 * step)
    return result


@pytest.mark.parametrize("scale", [1, 30, 1000])
@pytest.mark.parametrize("gamma", [0, 0.3, 1])
@pytest.mark.parametrize("c", [0, 0.3, 1])
def test_loss_and_gradient(scale, gamma, c):
    z = scale * np.random.default_rng(2).normal(size=(K + 1, B))
    analytic, (log_q_y, _, u) = gradient(z, gamma, c)
    numeric = finite_differences(lambda z: (WEIGHT * written_out(z, gamma, c)).sum(), z)
    assert_allclose(analytic, numeric, atol=1e-6)
    assert_allclose(loss(log_q_y, u, gamma, c), written_out(z, gamma, c), atol=1e-8)


def test_gamma_zero_is_cross_entropy():
    z = np.random.default_rng(3).normal(size=(K + 1, B))
    one_hot = np.eye(K + 1)[Y].T
    analytic, (log_q_y, _, u) = gradient(z, 0, 0)
    assert_allclose(analytic, WEIGHT * (softmax(z, axis=0) - one_hot))
    assert_allclose(loss(log_q_y, u, 0, 0), -true_class(log_softmax(z, axis=0)))


def test_cross_fitted_gradient_holds_r_constant():
    rng = np.random.default_rng(4)
    z, q_held_out = rng.normal(size=(K + 1, B)), rng.uniform(size=B)
    a = softmax(z, axis=0)[-1]
    r = (1 - a) * q_held_out / ((1 - a) * q_held_out + 0.7 * a)

    def surrogate(z):
        log_p = log_softmax(z, axis=0)
        return -(WEIGHT * (r * true_class(log_p) + (1 - r) * log_p[-1])).sum()

    analytic, record = gradient(z, 0.7, 0, np.log(q_held_out))
    assert_allclose(true_class_share(np.log(q_held_out), record[2], 0.7), r)
    assert_allclose(analytic, finite_differences(surrogate, z), atol=1e-8)


def backprop(weights, sizes, x, dropout=0):
    """Return the logits and the loss of a stack, and the gradient that backprop finds."""
    found, n_networks = np.zeros_like(weights), len(weights)
    layers = layer_views(weights, sizes), layer_views(found, sizes)
    network = Backprop(*layers, B, dropout, np.random.default_rng(6))
    network.forward(x)
    logits = np.hsplit(network.logits.copy(), n_networks)
    network.logits[:] = np.hstack([gradient(z, 0.6, 0.3)[0] for z in logits])
    network.backward(x)
    return logits, sum((WEIGHT * written_out(z, 0.6, 0.3)).sum() for z in logits), found


def stack_of(n_networks, sizes):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(n_networks, B, sizes[0] + 1))
    x[..., -1] = 1
    return initial_weights(sizes, n_networks, rng).astype(np.float64), x


@pytest.mark.parametrize("hidden", [[], [5], [4, 6]])
@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_backprop(hidden, dropout, is_sparse):
    sizes = [3, *hidden, K + 1]
    weights, rows = stack_of(1 if is_sparse else 2, sizes)
    x = sparse.csr_array(rows[0]) if is_sparse else rows
    logits, _, analytic = backprop(weights, sizes, x, dropout)
    numeric = finite_differences(lambda w: backprop(w, sizes, x, dropout)[1], weights)
    assert_allclose(analytic, numeric, atol=1e-7)
    if not dropout:
        last = mean_outputs(layer_views(weights[-1:], sizes), rows[-1])
        assert_allclose(last, split_logits(logits[-1]))


def test_gradient_of_the_learnt_scales():
    sizes, scales = (
        [4, 5, K + 1],
        InputScales(np.array([0, 2, 2, 1]), np.array([30, 3, 10])),
    )
    weights, x = stack_of(2, sizes)
    parameters = np.random.default_rng(7).normal(size=(2, 3)) / 50

    def scaled(parameters):
        copy = weights.copy()
        layer_views(copy, sizes)[0][:] *= scales.factors(parameters)
        return copy

    numeric = finite_differences(
        lambda p: backprop(scaled(p), sizes, x)[1], parameters, 1e-7
    )
    both = scaled(parameters), backprop(scaled(parameters), sizes, x)[2]
    analytic = scales.gradient(*(layer_views(flat, sizes)[0] for flat in both))
    assert_allclose(analytic, numeric, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_folds_logistic_regressions_are_those_of_scikit_learn(table, n_classes):
    X, y = table[0], table[1] % n_classes
    x, rng = np.column_stack([X, np.ones(len(X))]), np.random.default_rng(0)
    weights = rng.integers(3, size=(2, len(X)))
    fitted = fit_logistic(x, y, weights, n_classes, 0.05)
    for weight, coefficients in zip(weights, fitted, strict=True):
        expected = LogisticRegression(C=0.05).fit(X, y, weight).predict_proba(X)
        assert_allclose(softmax(x @ coefficients, axis=1), expected, atol=0.01)
