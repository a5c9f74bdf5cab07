"""The rows that each network sees in each step."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .inputs import with_ramps

# What the steps need is looked up for this many at once.
_STEPS_PER_RUN = 64
_BLEND = 0.5


class Batches:
    """Gives each network equal batches of its own rows, so no step is spent on others.

    With `blend`, each row moves part of the way towards its neighbour in the batch and
    keeps its label. This smooths the networks between rows, as mixup does.
    """

    def __init__(
        self,
        Z: Any,
        ramps: np.ndarray | None,
        trains_on: np.ndarray,
        batch_size: int,
        blend: bool,
    ) -> None:
        self._Z, self._ramps, self._trains_on, self._blend = Z, ramps, trains_on, blend
        most = max(1, int(trains_on.sum(axis=1).max()))
        self.n_steps = math.ceil(most / batch_size)
        self.size = math.ceil(most / self.n_steps)
        if not sparse.issparse(Z):
            shape = len(trains_on), self.size
            self._x, self._other = np.zeros((2, *shape, Z.shape[1]), np.float32)
            n_inputs = 0 if ramps is None else ramps.shape[1]
            self._embedded = np.zeros((*shape, n_inputs), np.float32)

    def runs(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield an epoch as (steps, M, B) rows, marks that they count, and blends."""
        shape = len(self._trains_on), self.size, self.n_steps
        rows, counts = np.zeros(shape, np.intp), np.zeros(shape, bool)
        for m, mask in enumerate(self._trains_on):
            own = rng.permutation(np.flatnonzero(mask))
            # Repeats fill up the batches and do not count. They spread over the steps.
            rows[m] = np.resize(own, shape[1:])
            counts[m].reshape(-1)[: len(own)] = True
        for start in range(0, self.n_steps, _STEPS_PER_RUN):
            run = np.s_[..., start : start + _STEPS_PER_RUN]
            run_rows, run_counts = (a[run].transpose(2, 0, 1).copy() for a in (rows, counts))
            yield run_rows, run_counts, self._blends(run_rows.shape, rng)

    def _blends(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        if not self._blend:
            return np.zeros(shape, np.float32)
        return _BLEND * rng.random(shape, dtype=np.float32) ** _POWER

    def inputs(self, rows: np.ndarray, blend: np.ndarray) -> Any:
        """Return the first layer's input for (M, B) rows."""
        if sparse.issparse(self._Z):
            return [self._sparse_inputs(*pair) for pair in zip(rows, blend, strict=True)]
        x = self._Z.take(rows, axis=0, out=self._x, mode="clip")
        if self._blend:
            towards = np.subtract(x[:, 1:], x[:, :-1], out=self._other[:, 1:])
            towards *= blend[:, :-1, None]
            x[:, :-1] += towards
        return with_ramps(x, self._ramps, out=self._embedded)

    def _sparse_inputs(self, rows: np.ndarray, blend: np.ndarray) -> Any:
        x = self._Z[rows]
        if self._blend and len(rows) > 1:
            diagonals = [np.append(1 - blend[:-1], np.float32(1)), blend[:-1]]
            x = sparse.diags(diagonals, [0, 1], format="csr") @ x
        return with_ramps(x, self._ramps)


_POWER = 2.0
