"""A learnt scale for each column, by which a network turns a useless one down as a whole.

That takes a few steps, where each of the column's weights would take long to reach zero.
"""

from dataclasses import dataclass

import numpy as np

from .._encode.embedding import wideness
from .._encode.encoder import Encoder
from .._inputs.containers import sample_rows
from .._inputs.plain import saved
from .._inputs.types import Matrix

# A scale learns this many times as fast as a weight.
_SPEED = 30.0
# In a wide table, the scale of a column that few rows use, such as a word's, would learn
# those rows by heart. So below this share of the rows its speed falls in step, to a floor.
_COMMON_SHARE = 0.1
_SLOWEST = 3.0
# Keeps a scale far from overflow and from denormal numbers.
_LARGEST_LOG_SCALE = 10.0


@saved
@dataclass(frozen=True)
class InputScales:
    """The scale exp(speed * parameter) of each group of inputs, such as a column's ramps.

    A predictor's first layer is already multiplied by the scales.
    """

    groups: np.ndarray  # The group of each input.
    speeds: np.ndarray  # For each group, how many times as fast as a weight it learns.

    @classmethod
    def of(cls, encoder: Encoder, X: Matrix) -> "InputScales":
        """Return the groups and speeds for the training rows of an encoder."""
        groups = encoder.input_groups
        # There is room for a group at each column's position, which is where the
        # categories go that a stream brings later.
        n_groups = max(encoder.width, groups.max(initial=0) + 1)
        speeds = np.full(n_groups, _SPEED, np.float32)
        how_wide = wideness(encoder.n_numeric_features)
        if how_wide:
            sample = encoder.scaling.scaled(encoder.features.of(sample_rows(X)))
            share_in_use = np.asarray((sample != 0).mean(axis=0)).ravel()
            by_use = np.clip(_SPEED * share_in_use / _COMMON_SHARE, _SLOWEST, _SPEED)
            speeds[groups[encoder.numeric_inputs]] += how_wide * (by_use - _SPEED)
        return cls(groups, speeds)

    def factors(self, parameters: np.ndarray) -> np.ndarray:
        """Return the (S, inputs + 1, 1) scales of S networks' (S, groups) parameters."""
        logs = np.minimum(self.speeds * parameters, _LARGEST_LOG_SCALE)
        scales = np.exp(np.maximum(logs, -_LARGEST_LOG_SCALE))
        factors = np.ones((len(parameters), len(self.groups) + 1, 1), parameters.dtype)
        factors[:, :-1, 0] = scales.take(self.groups, axis=1)  # The bias keeps its 1.
        return factors

    def gradient(self, first_layer: np.ndarray, its_gradient: np.ndarray) -> np.ndarray:
        """Return the (S, groups) gradient, from the scaled first layer and its gradient.

        The derivative by the logarithm of an input's scale is the product of that input's
        row of weights with the row's gradient. A group's is the sum over its inputs.
        """
        by_input = np.einsum("sij,sij->si", first_layer[:, :-1], its_gradient[:, :-1])
        n_networks, n_groups = len(by_input), len(self.speeds)
        cells = self.groups + n_groups * np.arange(n_networks)[:, None]
        by_group = np.bincount(cells.ravel(), by_input.ravel(), n_networks * n_groups)
        return self.speeds * by_group.reshape(n_networks, n_groups)
