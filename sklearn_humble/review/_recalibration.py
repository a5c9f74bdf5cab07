"""Keep a model's probabilities honest on the latest labels, without training it."""

import numpy as np

from .._calibration import CalibrationLoss, class_probabilities
from .._inputs.types import State

_HALF_LIFE = 1000  # rows
_MOST_LABELS, _LABELS_A_FIT = 3000, 25
# So many labels' worth of log-loss hold the biases near 0 and the temperature near 1.
_BIAS_PRIOR, _TEMPERATURE_PRIOR = 3.0, 3.0
# One mistake at a probability of 0 would otherwise set the temperature by itself.
_LEAST_PROBABILITY = 1e-6
_SHUT_GATE = 0.0, -30.0  # There is no abstain output to open it.


def new_recalibration(n_classes: int) -> State:
    """Return the state that leaves probabilities as they are."""
    labels = {
        "log_p": np.zeros((0, n_classes), np.float32),
        "y": np.zeros(0, np.int64),
        "row": np.zeros(0, np.int64),
        "chance": np.zeros(0),
    }
    return {"calibration": _identity(n_classes), "labels": labels, "n_unused": 0}


def logarithms(proba: np.ndarray) -> np.ndarray:
    """Return (rows, K) log-probabilities, in the form in which they are kept."""
    return np.log(np.maximum(proba, _LEAST_PROBABILITY)).astype(np.float32, order="C")


def recalibrated(state: State, log_p: np.ndarray) -> np.ndarray:
    """Return (rows, K) probabilities for the model's (rows, K) log-probabilities."""
    opinions = log_p.T[None].astype(np.float64, order="C")
    return class_probabilities(opinions, np.zeros(1), state["calibration"]).T


def learn(state: State, new: State) -> State:
    """Return the state after some more labels, given in the columns of those it keeps."""
    labels = {
        name: np.concatenate([old, new[name]]) for name, old in state["labels"].items()
    }
    latest = np.argsort(labels["row"], kind="stable")[-_MOST_LABELS:]
    labels = {name: column[latest] for name, column in labels.items()}
    if (n_unused := state["n_unused"] + len(new["y"])) < _LABELS_A_FIT:
        return state | {"labels": labels, "n_unused": n_unused}
    return {
        "calibration": _fit(labels, state["calibration"]),
        "labels": labels,
        "n_unused": 0,
    }


def _identity(n_classes: int) -> np.ndarray:
    return np.r_[_SHUT_GATE, np.zeros(n_classes), 1.0]


def _fit(labels: State, start: np.ndarray) -> np.ndarray:
    n_labels, n_classes = labels["log_p"].shape
    age = labels["row"][-1] - labels["row"]
    weight = 0.5 ** (age / _HALF_LIFE) / labels["chance"]
    loss = CalibrationLoss(labels["log_p"].T[None], np.zeros(n_labels), labels["y"], weight)
    loss.center = _identity(n_classes)
    prior = np.repeat([1.0, _BIAS_PRIOR, _TEMPERATURE_PRIOR], [2, n_classes, 1])
    # Unequal weights tell as much as this smaller number of equal ones.
    loss.prior = prior / (weight.sum() ** 2 / (weight @ weight))
    return loss.minimum(start, n_steps=30)
