"""ReLU networks on flat weight vectors: the forward pass and backpropagation.

A layer is (inputs + 1, outputs). Its last row is the bias, which meets a column of ones
in its input. Logits are (K + 1, B): NumPy sums over a few classes many times faster
when they are not the last axis.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .._inputs.types import Matrix
from .loss import split_logits

# To draw a dropout mask in each step would be slow. So a mask is a window into one array
# of draws, and starts at one of this many offsets.
_MASK_OFFSETS = 2**14


def count_weights(sizes: Sequence[int]) -> int:
    """Count a network's weights, given the widths from its input to the K + 1 outputs."""
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def layer_views(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Return the layers as views on (..., weights): one network's, or a stack of them."""
    layers, start = [], 0
    for n_in, n_out in pairwise(sizes):
        stop = start + (n_in + 1) * n_out
        layers.append(flat[..., start:stop].reshape(*flat.shape[:-1], n_in + 1, n_out))
        start = stop
    return layers


def initial_weights(
    sizes: Sequence[int], n_networks: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw (M, weights), each layer uniformly within +-1 / sqrt(its inputs)."""
    flat = rng.random((n_networks, count_weights(sizes)), dtype=np.float32)
    flat -= 0.5
    for layer in layer_views(flat, sizes):
        layer *= 2 / layer.shape[1] ** 0.5
    return flat


def mean_outputs(
    layers: list[np.ndarray], x: Matrix, offsets: np.ndarray | None = None
) -> np.ndarray:
    """Return the (K + 1, rows) outputs of `split_logits`, averaged over a stack.

    `x` is (rows, inputs + 1). `offsets` is (rows, K), and adds to the classes' logits.
    """
    if isinstance(x, np.ndarray):
        z = x @ layers[0]  # (S, rows, units)
    else:  # A sparse product does not broadcast over the stack.
        z = np.stack([x @ first_layer for first_layer in layers[0]])
    for layer in layers[1:]:
        # The ReLU. With a scalar 0, NumPy's maximum is several times slower.
        np.maximum(z, np.zeros(z.shape[-1], z.dtype), out=z)
        z = z @ layer[:, :-1]
        z += layer[:, -1:]
    if offsets is not None:
        z[..., :-1] += offsets
    logits = np.ascontiguousarray(z.transpose(0, 2, 1)).swapaxes(0, 1)  # (K + 1, S, rows)
    return np.add.reduce(split_logits(logits), axis=1) / len(z)


class Backprop:
    """The forward and backward pass of a stack of S networks, in buffers made once.

    Each network has its own batch, so the input is (S, B, inputs + 1). A sparse input is
    (B, inputs + 1), for a stack of one. `logits` is (K + 1, S * B).
    """

    def __init__(
        self,
        layers: list[np.ndarray],
        gradients: list[np.ndarray],
        batch_size: int,
        dropout: float,
        rng: np.random.Generator,
    ) -> None:
        self._layers = layers
        self._gradients = gradients
        self._dropout = dropout
        self._rng = rng
        n_networks, dtype = len(layers[0]), layers[0].dtype

        # Each hidden layer's activations, with a last column of ones for the next bias.
        shapes = [(n_networks, batch_size, layer.shape[1]) for layer in layers[1:]]
        self._hidden = [np.ones(shape, dtype) for shape in shapes]
        # A unit's gate is the slope of its ReLU and its dropout together.
        self._gates = [np.zeros(shape, dtype) for shape in shapes]

        # Two views of one buffer: classes first for the loss, and last for the products.
        logits = np.zeros((layers[-1].shape[2], n_networks, batch_size), dtype)
        self.logits = logits.reshape(len(logits), -1)
        self._output = logits.transpose(1, 2, 0)

        # A unit is active above its threshold: 0 for a ReLU, infinity if it is dropped.
        n_draws = max((h.size for h in self._hidden), default=0) + _MASK_OFFSETS
        self._thresholds = np.zeros(n_draws, dtype)
        self._thresholds[rng.random(n_draws, np.float32) < dropout] = np.inf

    def forward(self, x: Matrix) -> None:
        """Fill `logits`."""
        for layer, h, gate in zip(self._layers, self._hidden, self._gates, strict=False):
            _product(x, layer, out=h[..., :-1])
            self._fill_gate(h, gate)
            h *= gate
            x = h
        _product(x, self._layers[-1], out=self._output)

    def backward(self, x: Matrix) -> None:
        """Fill the gradients, once `logits` holds the loss's derivative by them."""
        delta = self._output
        for i in range(len(self._hidden), 0, -1):
            h, weights = self._hidden[i - 1], self._layers[i][:, :-1]
            np.matmul(h.swapaxes(1, 2), delta, out=self._gradients[i])
            # The activations are no longer needed, so their buffer takes their derivative:
            # delta = (delta @ weights.T) * gate
            delta = np.matmul(delta, weights.swapaxes(1, 2), out=h[..., :-1])
            h *= self._gates[i - 1]
        if isinstance(x, np.ndarray):
            _product(x.swapaxes(1, 2), delta, out=self._gradients[0])
        else:
            _product(x.T, delta, out=self._gradients[0])

    def _fill_gate(self, h: np.ndarray, gate: np.ndarray) -> None:
        """Set the gate to 1 / (1 - dropout) for the active units, and to 0 for the rest."""
        start = 0
        if self._dropout:
            start = int(self._rng.random() * _MASK_OFFSETS)
        np.greater(h, self._thresholds[start : start + h.size].reshape(h.shape), out=gate)
        if self._dropout:
            gate *= 1 / (1 - self._dropout)
            gate[..., -1] = 1  # The ones for the bias are never dropped.


def _product(x: Matrix, right: np.ndarray, out: np.ndarray) -> None:
    if isinstance(x, np.ndarray):
        np.matmul(x, right, out=out)
    else:
        out[0] = x @ right[0]
