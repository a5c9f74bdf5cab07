"""From log-probabilities to honest ones: for the network, the blend and the queue.

An *opinion* is one model's log-probabilities. With M opinions of each row, and u, the logit
of the network's abstain output:

    w = sigmoid(slope * u + offset)
    proba = (1 - w) * softmax(bias + sum of weight * log p) + w / K

A *calibration* is one saved array: the slope, the offset, K biases and M weights. The
weight of a single opinion is one over its temperature. The *gate* w flattens the
probabilities of a row that is only noise, of which trees and linear models may be
quite sure.
"""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# Each number is held near its start by a prior of so many rows' worth of log-loss.
_GATE_PRIOR = 0.1
# Free biases would hide a network that is not yet trained, so they need very many rows.
_BIAS_PRIOR = 1000.0
_TEMPERATURE_PRIOR = 0.1  # For the weight of a single opinion.
_BLEND_PRIOR = 3.0  # On a small table, it keeps the weights of several near to equal.
# The slope starts gently. At a steep one, w and its gradient vanish under a sure network.
_FIRST_SLOPE, _FIRST_OFFSET = 0.3, -3.0
_DOUBTED_ROWS = 256  # At most so many rows come again with a wrong label.


def parts_of(calibration: np.ndarray, n_classes: int) -> tuple[np.ndarray, ...]:
    """Return views of the slope and offset, of the biases, and of the weights."""
    return calibration[:2], calibration[2 : 2 + n_classes], calibration[2 + n_classes :]


def uncalibrated(n_classes: int, gated: bool = True) -> np.ndarray:
    """Return the calibration that gives a network's p + a / K, or one that ignores a.

    p and a are its softmax's shares for the classes and for abstention.
    """
    if gated:
        slope, offset = 1.0, 0.0
    else:
        slope, offset = 0.0, _FIRST_OFFSET
    return np.r_[slope, offset, np.zeros(n_classes), 1.0]


def class_probabilities(
    log_ps: np.ndarray, u: np.ndarray, calibration: np.ndarray
) -> np.ndarray:
    """Return (K, rows) probabilities from (M, K, rows) opinions."""
    gate, bias, weights = parts_of(calibration, log_ps.shape[1])
    w = expit(gate[0] * u.astype(np.float64, copy=False) + gate[1])
    z = np.einsum("m,mkb->kb", weights, log_ps) + bias[:, None]
    # SciPy's softmax would be a tenth of the time that it takes to predict one row.
    q = np.exp(z - np.maximum.reduce(z))
    return (1 - w) / np.add.reduce(q) * q + w / len(q)


class CalibrationLoss:
    """The log-loss of a calibration on held-out rows, with its prior, and the gradient.

    `log_ps` is (M, K, rows), and `u`, `y` and `weight` have an entry for each row.

    Some rows come a second time with a wrong label, and together these weigh as one row.
    Otherwise a hundred right answers could leave a mistake a probability of 1e-40.
    Unless `gated`, the slope is held at 0, so that the probabilities do not depend on u.
    """

    def __init__(
        self,
        log_ps: np.ndarray,
        u: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        bias_prior: float = _BIAS_PRIOR,
        gated: bool = True,
    ) -> None:
        n_opinions, n_classes, n_rows = log_ps.shape

        # Add the doubted rows. The wrong classes take turns as their labels.
        doubted = np.arange(0, n_rows, math.ceil(n_rows / _DOUBTED_ROWS))
        shift = 1 + np.arange(len(doubted)) % max(1, n_classes - 1)
        rows = np.append(np.arange(n_rows), doubted)
        labels = np.append(y, (y[doubted] + shift) % n_classes)
        doubt = np.full(len(doubted), 1 / n_rows / len(doubted))
        self._share = np.append(weight / weight.sum(), doubt)
        self._true_cells = labels * len(rows) + np.arange(len(rows))  # In a flat (K, rows).
        self._log_ps = log_ps.take(rows, axis=2).astype(np.float64)
        self._u = u[rows].astype(np.float64)

        # The prior adds the sum of prior * (calibration - center) ** 2 to the loss.
        weight_prior = _TEMPERATURE_PRIOR if n_opinions == 1 else _BLEND_PRIOR
        part_sizes = 2, n_classes, n_opinions
        self.prior = np.repeat([_GATE_PRIOR, bias_prior, weight_prior], part_sizes) / n_rows
        equal_weights = np.full(n_opinions, 1 / n_opinions)
        self.center = np.r_[_FIRST_SLOPE, _FIRST_OFFSET, np.zeros(n_classes), equal_weights]

        self._bounds = [
            (0, 20),  # The slope.
            *[(-50, 50)] * (1 + n_classes),  # The offset and the biases.
            (1e-9, 150),  # The first weight is never 0, so the weights can be made shares.
            *[(0, 150)] * (n_opinions - 1),
        ]
        if not gated:
            self.center[0] = 0
            self._bounds[0] = 0, 0

    def __call__(self, calibration: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient."""
        log_ps, u, share = self._log_ps, self._u, self._share
        (slope, offset), bias, weights = parts_of(calibration, log_ps.shape[1])

        # q = softmax(z), and a label's likelihood is (1 - w) * q_y + w / K.
        z = np.einsum("m,mkb->kb", weights, log_ps) + bias[:, None]
        z -= z.max(axis=0)
        q = np.exp(np.maximum(z, -60, out=z), out=z)
        q /= q.sum(axis=0)
        w = expit(slope * u + offset)
        from_q = (1 - w) * q.take(self._true_cells)
        likelihood = from_q + w / len(q) + 1e-30

        # With s the share of the likelihood that comes from q:
        #   d loss / d logit(w) = w - 1 + s
        #   d loss / d z        = s * (q - one_hot(y))
        s = from_q / likelihood
        d_gate = share * (w - 1 + s)
        q.reshape(-1)[self._true_cells] -= 1
        d_z = np.multiply(q, share * s, out=q)
        d_weights = log_ps.reshape(len(log_ps), -1) @ d_z.reshape(-1)
        gradient = np.concatenate([[d_gate @ u, d_gate.sum()], d_z.sum(axis=1), d_weights])

        distance = calibration - self.center
        loss = self.prior @ distance**2 - share @ np.log(likelihood)
        return loss, gradient + 2 * self.prior * distance

    def minimum(self, start: np.ndarray | None = None, n_steps: int = 200) -> np.ndarray:
        """Return the best calibration within so many steps of L-BFGS."""
        # Where w is near 1 or 0 for every row, the gradient vanishes and cannot lead back.
        if start is None or self(self.center)[0] < self(start)[0]:
            start = self.center
        options = {"maxiter": n_steps, "ftol": 1e-8}
        return minimize(self, start, jac=True, bounds=self._bounds, options=options).x
