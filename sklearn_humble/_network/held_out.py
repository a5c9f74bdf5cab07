"""Each training row's outputs from the one network that holds it out.

They serve twice. The loss takes every row's log-probability of its true class from them,
so that the abstain output learns from the errors that new rows would meet. And a sample of
the rows calibrates the networks and tells when to stop. `loss.py` defines the outputs.
"""

import numpy as np

from .._hashes import sealed
from .batches import TrainingRows
from .layers import layer_views, mean_outputs
from .predictor import Predictor, rows_per_chunk
from .state import HeldOutRows

# The model keeps this many held-out rows, so that a stream's batch of one can calibrate.
KEPT_ROWS = 2000
# The sample has as many rows as have this many outputs in all, up to so many rows.
_SAMPLE_CELLS = 2**18
_LARGEST_SAMPLE = 30_000


class HeldOutOutputs:
    """Follows a predictor whose weights are being trained in place.

    `sample` has the numbers of the sampled rows, and `log_q_y` an entry for every row.
    `weight` is what each row counts for in the calibration.
    """

    def __init__(
        self, predictor: Predictor, rows: TrainingRows, weight: np.ndarray
    ) -> None:
        assert rows.folds is not None
        self._predictor = predictor
        self._rows = rows
        self._weight = weight
        n_networks, n_outputs = len(predictor.weights), predictor.sizes[-1]

        # The copies with a muted text come last and have no key, so they are left out. And
        # a single network holds out only one fold.
        held_out = np.flatnonzero(rows.folds[: len(rows.keys)] < n_networks)
        # The keys are random, so the first rows in their order are a fair sample.
        self._shuffled = held_out[np.argsort(rows.keys[held_out], kind="stable")]
        self._folds = rows.folds[self._shuffled]
        n_sampled = np.clip(_SAMPLE_CELLS // n_outputs, KEPT_ROWS, _LARGEST_SAMPLE)
        self.sample = self._shuffled[:n_sampled]
        # Sealing takes time, and only the first rows are ever saved or looked up.
        self._sample_keys = np.zeros(len(self.sample), np.uint64)
        self._sample_keys[:KEPT_ROWS] = sealed(rows.keys[self.sample[:KEPT_ROWS]])
        self._sample_outputs = np.zeros((n_outputs, len(self.sample)), np.float32)
        self.log_q_y = np.zeros(len(rows.y), np.float32)

    def refresh(self, networks: range, epoch: int = 0, epochs_per_pass: int = 1) -> None:
        """Send these networks' folds through them.

        The sample is sent in every epoch, and each other row once in a pass.
        """
        step = rows_per_chunk(self._predictor.sizes, 1)
        for m in networks:
            places = np.flatnonzero(self._folds == m)
            is_sampled = places < len(self.sample)
            is_due = places % epochs_per_pass == epoch % epochs_per_pass
            places = places[is_sampled | is_due]
            for start in range(0, len(places), step):
                self._update_outputs(m, places[start : start + step])

    def calibration_rows(self, earlier: HeldOutRows | None) -> HeldOutRows:
        """Return the sample, filled up with other rows from a stream's `earlier` ones."""
        sample = self.sample
        new = HeldOutRows(
            keys=self._sample_keys,
            outputs=self._sample_outputs.copy(),
            y=self._rows.y[sample],
            weight=self._weight[sample],
        )
        if earlier is None or len(sample) >= KEPT_ROWS:
            return new
        others = earlier.take(~np.isin(earlier.keys, new.keys))
        return new.followed_by(others).take(slice(KEPT_ROWS))

    def _update_outputs(self, m: int, places: np.ndarray) -> None:
        """Store network m's outputs for the rows at these places of the shuffled order."""
        rows, predictor = self._shuffled[places], self._predictor
        layers = layer_views(predictor.weights[m : m + 1], predictor.sizes)
        offsets = None
        if self._rows.offsets is not None:
            offsets = self._rows.offsets[rows]
        with np.errstate(all="ignore"):  # The trainer reports a divergence by name.
            outputs = mean_outputs(layers, self._rows.inputs(rows), offsets)
        self.log_q_y[rows] = outputs[self._rows.y[rows], np.arange(len(rows))]
        is_sampled = places < len(self.sample)
        self._sample_outputs[:, places[is_sampled]] = outputs[:, is_sampled]
