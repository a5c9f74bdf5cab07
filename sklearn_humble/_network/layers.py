"""Stacked ReLU networks on one flat weight vector: forward pass and backprop.

A layer is (M, inputs + 1, outputs). Its last row is the bias, which meets a column
of ones in its input. Logits are (M, K + 1, B): NumPy sums over a few classes many
times faster when they are not the last axis.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

# A dropout mask is a window at a random offset into one array of random draws.
_OFFSETS = 2**14


def count_weights(sizes: Sequence[int], n_networks: int) -> int:
    """Count the weights, given the widths from the input to the K + 1 outputs."""
    return n_networks * sum((n_in + 1) * n_out for n_in, n_out in pairwise(sizes))


def layer_views(flat: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Return the layers as views on a flat vector of weights or gradients."""
    n_networks = len(flat) // count_weights(sizes, 1)
    layers, start = [], 0
    for n_in, n_out in pairwise(sizes):
        stop = start + n_networks * (n_in + 1) * n_out
        layers.append(flat[start:stop].reshape(n_networks, n_in + 1, n_out))
        start = stop
    return layers


def initial_weights(
    sizes: Sequence[int], n_networks: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw each layer uniformly within one over the root of its inputs."""
    flat = rng.random(count_weights(sizes, n_networks), dtype=np.float32)
    flat -= 0.5
    for layer in layer_views(flat, sizes):
        layer *= 2 / layer.shape[1] ** 0.5
    return flat


def network_logits(layers: list[np.ndarray], m: int, x: Any, dtype: type) -> np.ndarray:
    """Return the (K + 1, rows) logits of network m, without dropout."""
    z: np.ndarray = (x @ layers[0][m]).astype(dtype, copy=False)
    for layer in layers[1:]:
        np.maximum(z, 0, out=z)
        z = z @ layer[m, :-1]
        z += layer[m, -1]
    return np.ascontiguousarray(z.T)


class Backprop:
    """One batch's way through the networks and back, in buffers made once.

    The input `x` is (M, B, inputs + 1), or a list of M sparse matrices.
    """

    def __init__(
        self,
        weights: np.ndarray,
        sizes: Sequence[int],
        batch_size: int,
        dropout: float,
        rng: np.random.Generator,
    ) -> None:
        self.gradient = np.zeros_like(weights)
        self._layers = layer_views(weights, sizes)
        self._gradients = layer_views(self.gradient, sizes)
        n_networks, dtype = len(self._layers[0]), weights.dtype
        shapes = [(n_networks, batch_size, width + 1) for width in sizes[1:-1]]
        self._hidden = [np.ones(shape, dtype) for shape in shapes]
        self._gates = [np.zeros(shape, dtype) for shape in shapes]
        self.logits = np.zeros((n_networks, sizes[-1], batch_size), dtype)
        self._dropout = dropout
        # A unit is active above its bar: 0 for a ReLU, infinity if it is dropped.
        largest = max((h.size for h in self._hidden), default=0)
        self._bars = np.zeros(largest + _OFFSETS, dtype)
        self._bars[rng.random(len(self._bars), dtype=np.float32) < dropout] = np.inf
        self._rng = rng

    def forward(self, x: Any) -> None:
        """Fill `logits`."""
        for layer, h, gate in zip(self._layers, self._hidden, self._gates, strict=False):
            _product(x, layer, out=h[..., :-1])
            start = self._rng.integers(_OFFSETS) if self._dropout else 0
            np.greater(h, self._bars[start : start + h.size].reshape(h.shape), out=gate)
            if self._dropout:
                gate *= 1 / (1 - self._dropout)
                gate[..., -1] = 1
            h *= gate
            x = h
        _product(x, self._layers[-1], out=self.logits.swapaxes(1, 2))

    def backward(self, x: Any) -> None:
        """Fill `gradient`, once `logits` holds the loss's derivative by them."""
        delta = self.logits.swapaxes(1, 2)
        for i in range(len(self._hidden), 0, -1):
            h = self._hidden[i - 1]
            np.matmul(h.swapaxes(1, 2), delta, out=self._gradients[i])
            # The activations are spent, so their buffer takes their derivative.
            back = self._layers[i][:, :-1].swapaxes(1, 2)
            delta = np.matmul(delta, back, out=h[..., :-1])
            h *= self._gates[i - 1]
        x_t = [part.T for part in x] if isinstance(x, list) else x.swapaxes(1, 2)
        _product(x_t, delta, out=self._gradients[0])


def _product(x: Any, right: np.ndarray, out: np.ndarray) -> None:
    if isinstance(x, list):
        for m, part in enumerate(x):
            out[m] = part @ right[m]
    else:
        np.matmul(x, right, out=out)
