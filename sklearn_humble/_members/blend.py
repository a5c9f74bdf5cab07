"""The blend: a weighted sum of log-probabilities, flattened where the network abstains.

    w = sigmoid(slope * u + offset)
    proba = (1 - w) * softmax(sum of weight * log p) + w / K

With the network alone, this is its own calibration. Its abstain output u tells garbage
rows, of which trees and linear models may be quite sure.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from .._calibration import class_probabilities, with_doubt
from .._inputs.types import State
from .member import Folds

# In rows' worth of log-loss. On a small table, it holds the weights near to equal.
_PRIOR = 3.0
# The slope starts gently. At a steep one, w and its gradient vanish under a sure network.
_GATE, _GATE_PRIOR = np.array([0.3, -3.0]), 0.1
_LEAST_SHARE = 0.02  # A member with less is not worth its time in `predict`.


def fit_blend(log_ps: dict[str, np.ndarray], u: np.ndarray, folds: Folds) -> State:
    """Return the `weights` by member, and the `gate`, with the least held-out log-loss."""
    numbers = _minimise(np.array(list(log_ps.values())), u, folds)
    weights = dict(zip(log_ps, numbers[:-2].tolist(), strict=True))
    least = _LEAST_SHARE * sum(weights.values())
    if 0 < len(kept := [name for name in weights if weights[name] > least]) < len(weights):
        return fit_blend({name: log_ps[name] for name in kept}, u, folds)
    return {"weights": weights, "gate": numbers[-2:]}


def blended(log_ps: dict[str, np.ndarray], u: np.ndarray, blend: State) -> np.ndarray:
    """Return the (rows, K) probabilities."""
    total = np.sum([w * log_ps[name] for name, w in blend["weights"].items()], axis=0)
    return class_probabilities(np.vstack([total.T, u]), np.append(blend["gate"], 0)).T


def _minimise(log_ps: np.ndarray, u: np.ndarray, folds: Folds) -> np.ndarray:
    """Fit to (members, rows, K) log-probabilities; return the weights, then the gate."""
    n_members, n_rows, n_classes = log_ps.shape
    rows, y, share = with_doubt(folds.y[folds.judged], folds.judging_weight, n_classes)
    log_ps, u, true = log_ps.take(rows, axis=1), u[rows], np.s_[..., np.arange(len(y)), y]
    start = np.append(np.full(n_members, 1 / n_members), _GATE)
    prior = np.append(np.full(n_members, _PRIOR), [_GATE_PRIOR] * 2) / n_rows

    def loss_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        q = np.exp(log_softmax(np.tensordot(numbers[:-2], log_ps, 1), axis=1))
        w = expit(numbers[-2] * u + numbers[-1])
        by_class = (1 - w) * q[true]
        likelihood = by_class + w / n_classes + 1e-30
        from_class = by_class / likelihood
        pull = np.einsum("mbk,bk->mb", log_ps, q) - log_ps[true]
        d_gate = share * (w - 1 + from_class)
        gradient = np.append(pull @ (share * from_class), [d_gate @ u, d_gate.sum()])
        shift = numbers - start
        return prior @ shift**2 - share @ np.log(likelihood), gradient + 2 * prior * shift

    # The first member keeps a trace, so that the weights can always be given as shares.
    bounds = [(1e-9, 20)] + [(0, 20)] * n_members + [(-50, 50)]
    return minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
