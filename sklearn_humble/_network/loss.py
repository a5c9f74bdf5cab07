"""The loss (1 - c) * -log(p_y + gamma * a) + c * -log(q_y), and its gradient.

With q the softmax over the classes alone and u = logit(a), p_y is (1 - a) * q_y, and
the true class's share of the gradient is r = q_y / (q_y + gamma * exp(u)).
"""

import math

import numpy as np
from scipy.special import expit

# exp of this is nothing beside 1, and products of such numbers are not yet denormal.
_FLOOR = -25.0


def split_logits(logits: np.ndarray) -> np.ndarray:
    """Turn (K + 1, rows) logits into outputs: K rows of log q, then a row of u."""
    outputs = logits - logits[:-1].max(axis=0)
    outputs -= np.log(np.exp(np.maximum(outputs[:-1], _FLOOR)).sum(axis=0))
    return outputs


def loss(log_q_y: np.ndarray, u: np.ndarray, gamma: float, c: float) -> np.ndarray:
    """Return each row's loss."""
    return (1 - c) * (_softplus(u) - _softplus(u + _log(gamma) - log_q_y)) - log_q_y


def _softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)), several times faster than ``np.logaddexp`` does."""
    return np.maximum(x, 0) + np.log1p(np.exp(np.maximum(-abs(x), _FLOOR)))


def _log(gamma: float) -> float:
    return math.log(gamma) if gamma else -math.inf


class LossGradient:
    """Overwrites (M, K + 1, B) logits with the gradient of their weighted loss."""

    def __init__(self, shape: tuple[int, int, int], c: float, dtype: type) -> None:
        n_networks, n_outputs, batch_size = shape
        self._c = c
        self._scratch: list[np.ndarray] = list(np.zeros((4, n_networks, batch_size), dtype))
        self._floor: np.ndarray = np.full(
            (n_networks, n_outputs - 1, batch_size), _FLOOR, dtype
        )
        first_cell = np.arange(n_networks)[:, None] * n_outputs * batch_size
        self._class_0 = first_cell + np.arange(batch_size)

    def cells(self, y: np.ndarray) -> np.ndarray:
        """Return where the (..., M, B) true classes stand in the flattened logits."""
        return self._class_0 + y * y.shape[-1]

    def __call__(
        self,
        z: np.ndarray,
        cells: np.ndarray,
        weight: np.ndarray,
        gamma: float,
        held_out_log_q_y: np.ndarray | None,
        record: np.ndarray,
    ) -> None:
        """Also fill the (4, M, B) `record` with log q_y, the top log q, u and r."""
        log_q_y, top, u, r = record
        total, a, pull, spare = self._scratch
        classes, z_a, flat = z[:, :-1], z[:, -1], z.reshape(-1)

        np.maximum.reduce(classes, axis=1, out=top)
        z -= top[:, None]
        flat.take(cells, out=log_q_y, mode="clip")
        np.exp(np.maximum(classes, self._floor, out=classes), out=classes)
        np.add.reduce(classes, axis=1, out=total)
        np.negative(np.log(total, out=top), out=top)
        log_q_y += top
        np.add(z_a, top, out=u)

        np.subtract(log_q_y if held_out_log_q_y is None else held_out_log_q_y, u, out=r)
        r -= _log(gamma)
        expit(np.maximum(r, self._floor[:, 0], out=r), out=r)
        expit(np.maximum(u, self._floor[:, 0], out=a), out=a)

        # With w the weight and h = (1 - c) * w the part of it on the abstention loss:
        #   d z_k = q_k * (w - h * a) - [k = y] * (w - h * (1 - r))
        #   d z_a = h * a - h * (1 - r)
        humble = np.multiply(weight, 1 - self._c, out=spare)
        a *= humble
        np.subtract(1, r, out=pull)
        pull *= humble
        np.subtract(a, pull, out=z_a)
        np.divide(np.subtract(weight, a, out=a), total, out=a)
        classes *= a[:, None]
        pull -= weight
        pull += flat.take(cells, out=spare, mode="clip")
        flat[cells] = pull
