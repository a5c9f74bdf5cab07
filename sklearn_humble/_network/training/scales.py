"""A learnt scale for each source of inputs, such as a column's indicators or its ramps.

It lets a network turn a useless column down as a whole, long before each of its weights
would find its way to zero. The scales exist only in training: the predictor gets a first
layer that has been multiplied by them.
"""

import numpy as np

from ..._inputs.types import Matrix

# A scale is exp(speed * parameter), so it learns that many times as fast as a weight.
SPEED = 30.0
# The scale of a column that few rows use, such as a word's, would learn those by heart.
# Below this share of the rows, its speed falls in step, down to the slowest.
_COMMON, _SLOWEST = 0.1, 3.0
# Keeps a scale far from overflow and from denormal numbers.
_LIMIT = 10.0


def speeds_by_use(Z: Matrix) -> np.ndarray:
    """Return a speed for each column of a sample of centred rows."""
    used = np.asarray((Z != 0).mean(axis=0)).ravel()
    return np.clip(SPEED * used / _COMMON, _SLOWEST, SPEED)


def input_scales(
    parameters: np.ndarray, sources: np.ndarray, speeds: np.ndarray
) -> np.ndarray:
    """Return the (inputs + 1,) scales. The last, of the bias, is 1."""
    logs = np.zeros(len(sources) + 1, parameters.dtype)
    logs[:-1] = (speeds * parameters)[sources]
    return np.exp(np.maximum(np.minimum(logs, _LIMIT), -_LIMIT))


def apply_scales(x: Matrix, scales: np.ndarray) -> None:
    """Multiply the columns of a batch, in place."""
    if isinstance(x, np.ndarray):
        x *= scales
    else:
        x.data *= scales[x.indices]


def scales_gradient(
    layer: np.ndarray, gradient: np.ndarray, sources: np.ndarray, speeds: np.ndarray
) -> np.ndarray:
    """Return the parameters' gradient from that of the first layer alone.

    To scale an input is to scale its row of weights, so the derivative by the logarithm of
    its scale is the product of that row with its gradient.
    """
    by_input = np.matmul(layer[:-1, None], gradient[:-1, :, None]).ravel()
    return speeds * np.bincount(sources, by_input, len(speeds))
