"""Each row through the network that holds it out: for r, calibration and stopping."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from ..._folds import class_lies_in_one_fold
from ..layers import layer_views, mean_outputs
from ..predictor import Predictor, rows_per_chunk
from .rows import Rows
from .state import Pool

# The model keeps a pool of this many rows, so that a batch of one can calibrate.
KEPT_ROWS = 2000
# A fit is judged on as many rows as have this many outputs in all, up to this many rows.
_JUDGED_CELLS, _JUDGED_ROWS = 2**18, 30_000


class HeldOut:
    """The outputs for the held-out rows of one call to `fit` or `partial_fit`."""

    def __init__(self, predictor: Predictor, rows: Rows, folds: np.ndarray) -> None:
        self._predictor, self._rows = predictor, rows
        held_out = np.flatnonzero(folds < len(predictor.weights))
        # The keys are random, so the first rows in their order are a fair sample.
        self._ranked = held_out[np.argsort(rows.keys[held_out], kind="stable")]
        self._folds = folds[self._ranked]
        n_judged = np.clip(_JUDGED_CELLS // predictor.sizes[-1], KEPT_ROWS, _JUDGED_ROWS)
        self.sample = self._ranked[:n_judged]
        self._outputs = np.zeros((predictor.sizes[-1], len(self.sample)), np.float32)
        self.log_q_y = np.zeros(len(folds), np.float32)

    def refresh(self, m: int, turn: int = 0, n_turns: int = 1) -> None:
        """Send fold m through network m, with its weights as they are now.

        The rows outside the sample are sent once in `n_turns`.
        """
        sizes, own = self._predictor.sizes, np.flatnonzero(self._folds == m)
        own = own[(own < len(self.sample)) | (own % n_turns == turn % n_turns)]
        layers = layer_views(self._predictor.weights[m : m + 1], sizes)
        step = rows_per_chunk(sizes, 1)
        for places in (own[i : i + step] for i in range(0, len(own), step)):
            rows = self._ranked[places]
            offsets = None if self._rows.offsets is None else self._rows.offsets[rows]
            with np.errstate(all="ignore"):  # The trainer reports divergence by name.
                outputs = mean_outputs(layers, self._rows.inputs(rows), offsets)
            self.log_q_y[rows] = outputs[self._rows.y[rows], np.arange(len(rows))]
            sampled = places < len(self.sample)
            self._outputs[:, places[sampled]] = outputs[:, sampled]

    def pool(self, weight: np.ndarray, earlier: Pool | None) -> Pool:
        """Return the sampled rows, filled up with others from an `earlier` pool."""
        pool: Pool = {
            "keys": self._rows.keys[self.sample],
            "outputs": self._outputs.copy(),
            "y": self._rows.y[self.sample],
            "weight": weight[self.sample],
        }
        if earlier is None or len(self.sample) >= KEPT_ROWS:
            return pool
        older = ~np.isin(earlier["keys"], pool["keys"])
        new, old = dict[str, Any](pool), dict[str, Any](earlier)
        return kept_part({k: np.append(new[k], old[k][..., older], axis=-1) for k in new})


def kept_part(pool: Mapping[str, Any]) -> Pool:
    """Return as much of a pool as is saved with the model."""
    return cast(Pool, {k: values[..., :KEPT_ROWS].copy() for k, values in pool.items()})


def judging_weight(rows: Rows, folds: np.ndarray) -> np.ndarray:
    """Return the weights, with none above the median for a class that lies in one fold.

    Its judge never saw that class, and is bound to be wrong. Under ``"balanced"``, one such
    row would weigh as much as a whole class, and calibration would flatten everything.
    """
    alone = class_lies_in_one_fold(rows.y, folds)
    return np.where(alone, np.minimum(rows.weight, np.median(rows.weight)), rows.weight)
