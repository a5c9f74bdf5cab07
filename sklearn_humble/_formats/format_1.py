"""From format 1, of release 0.1.0, to format 2. Format 1 carries no number."""

import math
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._inputs.types import State

_SETTLED = 100  # In format 2, a column with this count keeps its scale for good.


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if "HumbleMLPClassifier" in classes:
        return _network(state)
    if "estimator_" in state:
        state["_column_order"] = None
    if "ThresholdAbstainer" in classes:
        return _threshold(state)
    if "NoveltyAbstainer" in classes:
        state["categorical_features"], names = "from_dtype", state.pop("_columns", None)
        if reference := state.pop("_reference", None):
            state["_table"] = _table(names, reference["scaling"])
            state["_neighbors"] = _reference(reference)
    return state


def _table(names: list[str] | None, scaling: State) -> State:
    """Every column was taken for numbers, and polars' times for bare integers."""
    return {"names": names, "columns": [], "tick_centers": scaling["center"]}


def _threshold(state: State) -> State:
    state |= {"by": None, "never_answer": None}
    if "threshold_" not in state:
        return state
    n_classes = len(state["classes_"])
    return state | {
        "_by": None,
        "_groups": None,
        "_training_columns": None,
        "_never_answer": np.zeros(n_classes, dtype=bool),
        "_thresholds": np.full((1, n_classes), state["threshold_"]),
        "operating_point_": {"coverage": np.nan, "risk": np.nan, "n_rows": 0},
    }


def _reference(old: State) -> State:
    """The points had a last column of zeros."""
    center, scale, holes = (old["scaling"][k] for k in ("center", "scale", "has_missing"))
    values, width = old["points"], len(center) + holes.sum()
    if isinstance(values, tuple):
        rows = sparse.csr_array(values, shape=(len(values[2]) - 1, width + 1))[:, :width]
        values = rows.data, rows.indices, rows.indptr
    else:
        values = rows = np.ascontiguousarray(values[:, :width])
    space = {
        "center": center,
        "scale": scale,
        "has_missing": holes,
        "sentinels": np.empty((0, len(center))),
        "constant": np.zeros(len(center), dtype=bool),
        "jump": 1.0,
        "categories": np.empty(0, np.intp),
        "rising": np.empty(0, np.intp),
        "leeway": np.empty(0),
        "latest": np.empty(0),
        "refuses_empty": False,
    }
    return {
        "space": space,
        "values": values,
        "codes": np.empty((rows.shape[0], 0), np.int8),
        "n_neighbors": old["n_neighbors"],
    }


def _network(state: State) -> State:
    """One dict held the predictor and the training state together."""
    state |= {"categorical_features": "from_dtype", "n_jobs": None}
    if (old := state.pop("_state", None)) is None:
        return state
    predictor = _predictor(old)
    if predictor["calibration"] is not None or len(predictor["weights"]) > 1:
        state["history_"]["held_out_loss"] = [math.nan] * len(state["history_"]["loss"])
    state["_table"] = _table(state.pop("_columns"), old["scaling"])
    return state | {
        "_predictor": predictor,
        "_training": _training(old, predictor["weights"]),
        "best_epoch_": None,
    }


def _predictor(old: State) -> State:
    if (embedding := old["embedding"]) is not None:
        bounds = embedding["bounds"]
        embedding = {"matrix": embedding["matrix"], "low": -bounds, "high": bounds}
    codes = np.zeros(0, np.intp)
    inputs = {
        "columns": {"numbers": None, "dates": np.zeros(0, np.intp)},
        "scaling": old["scaling"],
        "embedding": embedding,
        "indicators": {"columns": codes, "codes": codes, "shares": np.zeros(0, np.float32)},
        "shares": [],
    }
    weights = _by_network(old["weights"], old["sizes"])
    return {
        "inputs": inputs,
        "weights": weights,
        **{k: old[k] for k in ("sizes", "calibration")},
    }


def _training(old: State, weights: np.ndarray) -> State:
    sizes, scaling = old["sizes"], old["scaling"]
    state = {k: old[k] for k in ("seed", "n_epochs", "n_steps", "n_rows", "mean_weight")}
    if old["adam"] is not None:
        moments, n_steps = old["adam"]
        state["optimizers"] = np.stack(
            [weights, *(_by_network(m, sizes) for m in moments)], 1
        )
        state["optimizer_steps"] = np.full(len(weights), n_steps)
    # A column may be scaled anew only as long as nothing was learnt from it.
    n_columns, n_holes = len(scaling["varies"]), scaling["has_missing"].sum()
    first_layer = weights[:, : _layer_sizes(sizes)[0]].reshape(len(weights), -1, sizes[1])
    # Its last inputs were the numbers, the marks of their holes, and the bias.
    numbers = first_layer[:, -(n_columns + n_holes + 1) :][:, :n_columns]
    counts = np.where(scaling["varies"] | numbers.any(axis=(0, 2)), _SETTLED, 0)
    return state | {"n_scaled": counts, "pool": old["held_out"]}


def _by_network(flat: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Format 1 held each layer of all the networks together. Return (M, weights)."""
    n_networks = len(flat) // sum(_layer_sizes(sizes))
    ends = n_networks * np.cumsum(_layer_sizes(sizes))
    return np.hstack([part.reshape(n_networks, -1) for part in np.split(flat, ends[:-1])])


def _layer_sizes(sizes: list[int]) -> list[int]:
    """Count the weights of each layer of one network, with its biases."""
    return [(n_in + 1) * n_out for n_in, n_out in pairwise(sizes)]
