"""The frozen forward pass: all that a fitted network needs to predict.

*Outputs* are (K + 1, rows): the log-softmax over the classes, and the logit of abstention.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._calibration import class_probabilities, uncalibrated
from .._encode.encoder import Encoder
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .layers import layer_views, mean_outputs
from .loss import all_probabilities

# Rows are predicted in chunks with about this many activations, which stay in the cache.
_CHUNK_CELLS = 2**17
# Each chunk reads every weight, so even wide rows come this many at a time.
_FEWEST_ROWS = 64


@saved
@dataclass(frozen=True, eq=False)
class Predictor:
    """M trained networks, whose outputs are averaged and then calibrated."""

    sizes: list[int]  # The widths, from the first layer's input to the K + 1 outputs.
    weights: np.ndarray  # (M, weights), in float32.
    calibration: np.ndarray | None  # None where the largest output decides.
    head_start: np.ndarray | None = None  # (inputs + 1, K): adds to the classes' logits.

    def predict_proba(self, encoder: Encoder, X: Matrix) -> np.ndarray:
        """Return the (rows, K) probabilities of the encoder's matrix."""
        return self.predict(encoder, X, lambda out: calibrated(out, self.calibration))

    def predict(
        self, encoder: Encoder, X: Matrix, finish: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return what `finish` makes of the outputs, with the rows as the first axis.

        It gets a chunk of rows at a time, so the outputs of all rows are never held.
        """
        n_rows, step = X.shape[0], rows_per_chunk(self.sizes, len(self.weights))
        if sparse.issparse(X):
            # A sparse chunk also costs time for each column, so wide rows get larger ones.
            step = max(step, min(X.shape[1] // 16, 16 * step))

        first_chunk = finish(self._outputs(encoder, X[:step])).T
        result = np.empty((n_rows, *first_chunk.shape[1:]), first_chunk.dtype)
        result[:step] = first_chunk
        for start in range(step, n_rows, step):
            chunk = slice(start, start + step)
            result[chunk] = finish(self._outputs(encoder, X[chunk])).T
        return result

    def _outputs(self, encoder: Encoder, X: Matrix) -> np.ndarray:
        # In float32, BLAS rounds a row differently by its place among the others.
        x = encoder.inputs(X, np.float64)
        # Sparse rows may have a huge first layer, which is not worth a copy in float64.
        first_layer = self._layers[0]
        if isinstance(x, np.ndarray):
            first_layer = self._first_layer
        if self.head_start is not None:
            offsets = x @ self.head_start
        else:
            offsets = encoder.text_logits(X)
        outputs = mean_outputs([first_layer, *self._later_layers], x, offsets)
        return outputs.astype(np.float64, copy=False)

    @cached_property
    def _layers(self) -> list[np.ndarray]:
        return layer_views(self.weights, self.sizes)

    @cached_property
    def _first_layer(self) -> np.ndarray:
        return self._layers[0].astype(np.float64)

    @cached_property
    def _later_layers(self) -> list[np.ndarray]:
        return [layer.astype(np.float64) for layer in self._layers[1:]]


def rows_per_chunk(sizes: list[int], n_networks: int) -> int:
    """Return how many rows to send through the networks at once."""
    widest = max(sizes[0], n_networks * max(sizes[1:]))
    return max(_FEWEST_ROWS, _CHUNK_CELLS // widest)


def calibrated(outputs: np.ndarray, calibration: np.ndarray | None) -> np.ndarray:
    """Return the (K, rows) probabilities of (K + 1, rows) outputs."""
    if calibration is None:
        calibration = uncalibrated(len(outputs) - 1)
    return class_probabilities(outputs[None, :-1], outputs[-1], calibration)


def largest_output(outputs: np.ndarray, gamma: float) -> np.ndarray:
    """Return the plain recipe's decisions: each row's class, or K to abstain."""
    softmax = all_probabilities(outputs)
    if gamma == 0:  # An abstention is worth nothing, so any guess is better.
        softmax = softmax[:-1]
    return softmax.argmax(axis=0)
