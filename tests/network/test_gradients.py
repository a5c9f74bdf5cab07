import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax, logsumexp, softmax

from sklearn_humble._network.layers import (
    Backprop,
    initial_weights,
    layer_views,
    network_logits,
)
from sklearn_humble._network.loss import LossGradient, loss, true_class_share

M, K, B = 2, 3, 7
Y = np.random.default_rng(0).integers(K, size=(M, B))
WEIGHT = np.random.default_rng(1).uniform(size=(M, B))


def true_class(values):
    return np.take_along_axis(values, Y[:, None], axis=1)[:, 0]


def written_out(z, gamma, c):
    """The loss of each row, straight from its definition."""
    log_gamma = np.log(gamma) if gamma else -np.inf
    humble = logsumexp(z, axis=1) - np.logaddexp(true_class(z), z[:, -1] + log_gamma)
    return (1 - c) * humble - c * true_class(log_softmax(z[:, :-1], axis=1))


def gradient(z, gamma, c, held_out=None):
    z, record = z.copy(), np.zeros((3, M, B))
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
    z = scale * np.random.default_rng(2).normal(size=(M, K + 1, B))
    analytic, (log_q_y, _, u) = gradient(z, gamma, c)
    numeric = finite_differences(lambda z: (WEIGHT * written_out(z, gamma, c)).sum(), z)
    assert_allclose(analytic, numeric, atol=1e-6)
    assert_allclose(loss(log_q_y, u, gamma, c), written_out(z, gamma, c), atol=1e-8)


def test_gamma_zero_is_cross_entropy():
    z = np.random.default_rng(3).normal(size=(M, K + 1, B))
    one_hot = np.eye(K + 1)[Y].swapaxes(1, 2)
    analytic, (log_q_y, _, u) = gradient(z, 0, 0)
    assert_allclose(analytic, WEIGHT[:, None] * (softmax(z, axis=1) - one_hot))
    assert_allclose(loss(log_q_y, u, 0, 0), -true_class(log_softmax(z, axis=1)))


def test_cross_fitted_gradient_holds_r_constant():
    rng = np.random.default_rng(4)
    z, q_held_out = rng.normal(size=(M, K + 1, B)), rng.uniform(size=(M, B))
    a = softmax(z, axis=1)[:, -1]
    r = (1 - a) * q_held_out / ((1 - a) * q_held_out + 0.7 * a)

    def surrogate(z):
        log_p = log_softmax(z, axis=1)
        return -(WEIGHT * (r * true_class(log_p) + (1 - r) * log_p[:, -1])).sum()

    analytic, record = gradient(z, 0.7, 0, np.log(q_held_out))
    assert_allclose(true_class_share(np.log(q_held_out), record[2], 0.7), r)
    assert_allclose(analytic, finite_differences(surrogate, z), atol=1e-8)


@pytest.mark.parametrize("hidden", [[], [5], [4, 6]])
@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_backprop(hidden, dropout, is_sparse):
    rng, sizes = np.random.default_rng(5), [3, *hidden, K + 1]
    weights = initial_weights(sizes, M, rng).astype(np.float64)
    x = np.concatenate([rng.normal(size=(M, B, 3)), np.ones((M, B, 1))], axis=2)
    x = [sparse.csr_array(part) for part in x] if is_sparse else x

    def forward(weights):
        network = Backprop(weights, sizes, B, dropout, np.random.default_rng(6))
        network.forward(x)
        return network, network.logits.copy()

    network, z = forward(weights)
    network.logits[:] = gradient(z, 0.6, 0.3)[0]
    network.backward(x)
    numeric = finite_differences(
        lambda w: (WEIGHT * written_out(forward(w)[1], 0.6, 0.3)).sum(), weights
    )
    assert_allclose(network.gradient, numeric, atol=1e-7)
    if not dropout:
        assert_allclose(network_logits(layer_views(weights, sizes), 1, x[1], float), z[1])
