"""Logistic regression on each fold: the networks' head start, and a member of the ensemble.

scikit-learn's cannot bound a coefficient's sign, which monotonic constraints need.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

from .._inputs.types import Matrix
from .loss import FLOOR


def fit_logistic(
    x: Matrix,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    C: float,
    signs: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Fit F multinomial models at once, and return their (F, inputs + 1, K) coefficients.

    `x` is (rows, inputs + 1) and ends in a 1. `weights` is (F, rows), with 0 for the rows
    that a model leaves out. `C` is as in scikit-learn. An input with a sign of 1 can only
    favour the second of two classes, and one with -1 the first. `start` is a warm start.
    """
    n_models, (n_rows, width) = len(weights), x.shape
    shape = n_models, n_classes, width
    share = (weights / n_rows).astype(x.dtype)
    true_cells = slice(None), y, np.arange(n_rows)

    strength = 1 / C
    if n_classes == 2:
        # scikit-learn gives two classes one vector of coefficients. Here each has half of
        # it, and the squares of the two halves add up to half of its square.
        strength = 2 / C
    penalty = np.append(np.full(width - 1, strength), 0) / n_rows  # The bias is free.

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(-1, width)
        z = np.ascontiguousarray(coefficients.astype(x.dtype) @ x.T)
        z = z.reshape(n_models, n_classes, n_rows)
        z -= z.max(axis=1, keepdims=True)
        exp_z = np.exp(np.maximum(z, FLOOR))
        total = exp_z.sum(axis=1)
        loss = np.sum(share * (np.log(total) - z[true_cells]), dtype=np.float64)
        # d loss / d z = share * (softmax(z) - one_hot(y))
        d_z = np.multiply(exp_z, (share / total)[:, None], out=exp_z)
        d_z[true_cells] -= share
        shrinkage = penalty * coefficients
        gradient = d_z.reshape(-1, n_rows) @ x + shrinkage
        return loss + np.vdot(shrinkage, coefficients) / 2, gradient.ravel()

    if start is None:
        start = np.zeros((n_models, width, n_classes))
    result = minimize(
        loss_and_gradient,
        start.swapaxes(1, 2).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=_sign_bounds(signs, shape),
        options={"gtol": 1e-3, "maxiter": 100},  # To stop early is one more penalty.
    )
    return result.x.reshape(shape).swapaxes(1, 2)


def _sign_bounds(signs: np.ndarray | None, shape: tuple[int, int, int]) -> Bounds | None:
    """Return the bounds of the flattened (F, 2, inputs + 1) coefficients."""
    if signs is None:
        return None
    with_bias = np.pad(signs, (0, 1))
    direction = np.broadcast_to([-with_bias, with_bias], shape).ravel()
    return Bounds(np.where(direction > 0, 0, -np.inf), np.where(direction < 0, 0, np.inf))
