"""The loss (1 - c) * -log(p_y + gamma * a) + c * -log(q_y), and its gradient.

With q the softmax over the classes alone and u = logit(a), p_y is (1 - a) * q_y, and
the true class's share of the gradient is r = q_y / (q_y + gamma * exp(u)).
"""

import math

import numpy as np
from scipy.special import expit, softmax

# exp of this is nothing beside 1, and products of such numbers are not yet denormal.
FLOOR = -25.0


def split_logits(logits: np.ndarray) -> np.ndarray:
    """Turn (K + 1, ...) logits into outputs: K rows of log q, then a row of u."""
    outputs = logits - np.maximum.reduce(logits[:-1])
    outputs -= np.log(np.add.reduce(np.exp(np.maximum(outputs[:-1], FLOOR))))
    return outputs


def loss(log_q_y: np.ndarray, u: np.ndarray, gamma: float, c: float) -> np.ndarray:
    """Return each row's loss."""
    return (1 - c) * (_softplus(u) - _softplus(u + _log(gamma) - log_q_y)) - log_q_y


def true_class_share(log_q_y: np.ndarray, u: np.ndarray, gamma: float) -> np.ndarray:
    """Return each row's r."""
    return 1 / (1 + np.exp(np.clip(u + _log(gamma) - log_q_y, FLOOR, -FLOOR)))


def _softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)), several times faster than ``np.logaddexp`` does."""
    return np.maximum(x, 0) + np.log1p(np.exp(np.maximum(-abs(x), FLOOR)))


def _log(gamma: float) -> float:
    return math.log(gamma) if gamma else -math.inf


class LossGradient:
    """Overwrites the (K + 1, B) logits `z` with the gradient of their weighted loss."""

    def __init__(self, z: np.ndarray, c: float) -> None:
        batch_size = z.shape[1]
        self._views = z, z[:-1], z[-1], z.reshape(-1)
        self._humble_share = z.dtype.type(1 - c)
        self._scratch = list(np.zeros((2, batch_size), z.dtype))
        odds = np.zeros((2, batch_size), z.dtype)
        self._odds = odds, odds[0], odds[1]
        # Arrays, because NumPy's maximum with a scalar is several times slower.
        self._floor = np.full_like(z[:-1], FLOOR)
        self._ceiling = np.full_like(odds, -FLOOR)

    @staticmethod
    def cells(y: np.ndarray) -> np.ndarray:
        """Return where the (..., B) true classes stand in the flattened logits."""
        return np.arange(y.shape[-1]) + y * y.shape[-1]

    def __call__(
        self,
        cells: np.ndarray,
        weight: np.ndarray,
        gamma: float,
        held_out_log_q_y: np.ndarray | None,
        record: np.ndarray,
    ) -> None:
        """Also fill the (3, B) `record` with log q_y, the top log q, and u."""
        z, classes, z_a, flat = self._views
        log_q_y, top, u = record[0], record[1], record[2]
        (total, spare), (both, a, pull) = self._scratch, self._odds

        np.maximum.reduce(classes, axis=0, out=top)
        z -= top
        flat.take(cells, out=log_q_y, mode="clip")
        np.exp(np.maximum(classes, self._floor, out=classes), out=classes)
        np.add.reduce(classes, axis=0, out=total)
        np.negative(np.log(total, out=top), out=top)
        log_q_y += top
        np.add(z_a, top, out=u)

        # With w the weight and h = (1 - c) * w, find h * a and h * (1 - r) at once:
        # each is h / (1 + exp(x)), for x = -u and for x = logit(r).
        np.negative(u, out=a)
        np.add(log_q_y if held_out_log_q_y is None else held_out_log_q_y, a, out=pull)
        pull -= _log(gamma)
        np.exp(np.minimum(both, self._ceiling, out=both), out=both)
        both += 1
        np.divide(np.multiply(weight, self._humble_share, out=spare), both, out=both)

        # d z_a = h * a - h * (1 - r)
        # d z_k = q_k * (w - h * a) - [k = y] * (w - h * (1 - r))
        np.subtract(a, pull, out=z_a)
        np.divide(np.subtract(weight, a, out=a), total, out=a)
        classes *= a
        pull -= weight
        pull += flat.take(cells, out=spare, mode="clip")
        flat[cells] = pull


def all_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Return the (K + 1, rows) softmax, with abstention last."""
    outputs = outputs.astype(np.float64)
    u = outputs[-1]
    return np.vstack([expit(-u) * softmax(outputs[:-1], axis=0), expit(u)])
