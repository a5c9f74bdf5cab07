"""Noise on the inputs of a wide table, where it is easy to learn rows by heart."""

import numpy as np
from scipy import sparse

from ..._inputs.types import Matrix

# Dropout masks repeat with this prime period, so that a sparse cell can look its up.
_PERIOD = 65521


def auto_blend(n_rows: int) -> float:
    """Return how far rows are blended: it helps a small table and blurs a large one."""
    return float(np.interp(n_rows, [1200, 2000], [0.5, 0]))


class InputNoise:
    """Blends the (B, inputs + 1) rows of a batch and drops inputs, in place if dense.

    To blend is to move a row up to the share `blend` of the way to its neighbour in
    the batch. It is mixup, but the row keeps its label, so the loss stays as it is.
    """

    def __init__(self, blend: float, dropout: float, rng: np.random.Generator) -> None:
        self._blend, self._dropout, self._rng = blend, dropout, rng
        kept = rng.random(_PERIOD, dtype=np.float32) >= dropout
        self._mask = kept / np.float32(1 - dropout)

    def __call__(self, x: Matrix) -> Matrix:
        n_rows, width = x.shape
        if self._blend and n_rows > 1:
            x = self._blended(x)
        start = int(self._rng.integers(_PERIOD))
        if sparse.issparse(x):
            row = np.repeat(np.arange(n_rows), np.diff(x.indptr))
            mask = self._mask[(start + row * width + x.indices) % _PERIOD]
            x.data *= np.where(x.indices == width - 1, 1, mask)
            return x
        if len(self._mask) < _PERIOD + x.size:
            self._mask = np.resize(self._mask[:_PERIOD], _PERIOD + x.size)
        x *= self._mask[start : start + x.size].reshape(x.shape)
        x[:, -1] = 1
        return x

    def _blended(self, x: Matrix) -> Matrix:
        # Squared, so that most rows move only a little.
        shares = self._rng.random(x.shape[0], dtype=np.float32) ** 2 * self._blend
        shares[-1] = 0  # The last row has no neighbour.
        if sparse.issparse(x):
            return sparse.diags([1 - shares, shares[:-1]], [0, 1], format="csr") @ x
        x[:-1] += (x[1:] - x[:-1]) * shares[:-1, None]
        return x
