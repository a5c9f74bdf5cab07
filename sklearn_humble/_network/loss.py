"""The loss of a row, and its gradient by the K + 1 logits.

One softmax gives p for the classes and a for abstention. With the true class y, and c for
`class_loss_weight`:

    loss = (1 - c) * -log(p_y + gamma * a) + c * -log(q_y)

q is the softmax over the classes alone, so p = (1 - a) * q. A network's *outputs* are
log q and u = logit(a). The first term pulls the true class up with the share r of its
gradient, and abstention with the rest:

    r = p_y / (p_y + gamma * a) = sigmoid(log q_y - u - log gamma)
"""

import math

import numpy as np
from scipy.special import expit, softmax

# exp of this is nothing beside 1, and products of such numbers are not yet denormal.
FLOOR = -25.0


def split_logits(logits: np.ndarray) -> np.ndarray:
    """Turn (K + 1, ...) logits into outputs: K rows of log q, then a row of u."""
    # Both are the logit less the logsumexp of the classes' logits.
    outputs = logits - np.maximum.reduce(logits[:-1])
    outputs -= np.log(np.add.reduce(np.exp(np.maximum(outputs[:-1], FLOOR))))
    return outputs


def all_probabilities(outputs: np.ndarray) -> np.ndarray:
    """Turn (K + 1, rows) outputs into the whole softmax: K rows of p, then a row of a."""
    outputs = outputs.astype(np.float64)
    log_q, u = outputs[:-1], outputs[-1]
    return np.vstack([expit(-u) * softmax(log_q, axis=0), expit(u)])


def loss(log_q_y: np.ndarray, u: np.ndarray, gamma: float, c: float) -> np.ndarray:
    """Return each row's loss."""
    # p_y + gamma * a = (1 - a) * q_y / r, where -log(1 - a) is softplus(u), and -log(r) is
    # softplus(u + log gamma - log q_y).
    return (1 - c) * (_softplus(u) - _softplus(u + _log(gamma) - log_q_y)) - log_q_y


def true_class_share(log_q_y: np.ndarray, u: np.ndarray, gamma: float) -> np.ndarray:
    """Return each row's r."""
    return 1 / (1 + np.exp(np.clip(u + _log(gamma) - log_q_y, FLOOR, -FLOOR)))


def _softplus(x: np.ndarray) -> np.ndarray:
    """Return log(1 + exp(x)), several times faster than ``np.logaddexp`` does."""
    return np.maximum(x, 0) + np.log1p(np.exp(np.maximum(-abs(x), FLOOR)))


def _log(gamma: float) -> float:
    if gamma == 0:
        return -math.inf
    return math.log(gamma)


class LossGradient:
    """Overwrites the (K + 1, B) logits `z` with the gradient of their weighted loss.

    With a row's weight w, and h = (1 - c) * w:

        d loss / d z_a = h * a - h * (1 - r)
        d loss / d z_k = q_k * (w - h * a) - [k = y] * (w - h * (1 - r))

    It runs in every step, so it works in buffers that are made once.
    """

    def __init__(self, z: np.ndarray, c: float) -> None:
        self._z = z
        self._one_less_c = z.dtype.type(1 - c)
        self._total, self._spare = np.zeros((2, z.shape[1]), z.dtype)
        self._sigmoids = np.zeros((2, z.shape[1]), z.dtype)
        # Arrays, because NumPy's maximum with a scalar is several times slower.
        self._floor = np.full_like(z[:-1], FLOOR)
        self._ceiling = np.full_like(self._sigmoids, -FLOOR)

    @staticmethod
    def cells(y: np.ndarray) -> np.ndarray:
        """Return where the (..., B) true classes stand in the flattened logits."""
        batch_size = y.shape[-1]
        return y * batch_size + np.arange(batch_size)

    def __call__(
        self,
        cells: np.ndarray,
        weight: np.ndarray,
        gamma: float,
        held_out_log_q_y: np.ndarray | None,
        record: np.ndarray,
    ) -> None:
        """Also fill the (3, B) `record` with log q_y, the largest log q, and u.

        If `held_out_log_q_y` is given, r takes it in the place of the network's own.
        """
        z, total, spare, sigmoids = self._z, self._total, self._spare, self._sigmoids
        classes, z_a, flat = z[:-1], z[-1], z.reshape(-1)
        log_q_y, top, u = record[0], record[1], record[2]

        # 1. The softmax over the classes. Afterwards q is `classes / total`.
        np.maximum.reduce(classes, axis=0, out=top)
        z -= top
        flat.take(cells, out=log_q_y, mode="clip")  # Any other mode copies `out`.
        np.exp(np.maximum(classes, self._floor, out=classes), out=classes)
        np.add.reduce(classes, axis=0, out=total)
        np.negative(np.log(total, out=top), out=top)  # The largest q is 1 / total.
        log_q_y += top
        np.add(z_a, top, out=u)

        # 2. h * a and h * (1 - r), both at once. Each is h / (1 + exp(x)): the first for
        # x = -u, and the second for x = log q_y - u - log gamma.
        if held_out_log_q_y is not None:
            log_q_y = held_out_log_q_y
        h_a, h_not_r = sigmoids[0], sigmoids[1]
        minus_u = np.negative(u, out=h_a)
        np.add(log_q_y, minus_u, out=h_not_r)
        h_not_r -= _log(gamma)
        np.exp(np.minimum(sigmoids, self._ceiling, out=sigmoids), out=sigmoids)
        sigmoids += 1
        h = np.multiply(weight, self._one_less_c, out=spare)
        np.divide(h, sigmoids, out=sigmoids)

        # 3. The gradient: of abstention, of every class, and then of the true one.
        np.subtract(h_a, h_not_r, out=z_a)
        factor = np.subtract(weight, h_a, out=h_a)
        factor /= total
        classes *= factor
        true_class = np.subtract(h_not_r, weight, out=h_not_r)
        true_class += flat.take(cells, out=spare, mode="clip")
        flat[cells] = true_class
