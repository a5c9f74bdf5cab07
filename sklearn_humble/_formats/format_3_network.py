"""The network and the ensemble, from format 3 to format 4."""

import sys
from typing import Any

import numpy as np
import sklearn.ensemble  # noqa: F401  It loads the module that gets an alias below.

from .._inputs.types import State

# Ensembles of format 3 hold scikit-learn's boosted trees. Up to version 1.8 their pickles
# name its loss module "_loss", an alias that it made itself and no longer makes.
if "sklearn._loss._loss" in sys.modules:
    sys.modules.setdefault("_loss", sys.modules["sklearn._loss._loss"])


def upgrade(state: State, classes: set[str]) -> State:
    """The predictor and the training state were bare dicts, and the trees estimators."""
    if classes & {"HumbleMLPClassifier", "HumbleEnsembleClassifier"}:
        state["monotonic_cst"] = None
    if "_predictor" in state:
        state["_predictor"] = {
            "__type__": "Predictor",
            "head_start": None,
            **state["_predictor"],
        }
    if "_training" in state:
        state["_training"] = _training_state(state["_training"])
    if "boosting" in state.get("_members", ()):
        state["_members"]["boosting"] = _boosted_trees(state["_members"]["boosting"])
    return state


def _training_state(old: State) -> State:
    new = {
        "__type__": "TrainingState",
        **{k: old[k] for k in ("seed", "n_epochs", "n_steps", "n_rows", "mean_weight")},
        "scales": None,
        "scale_parameters": old.get("log_scales"),
        "held_out": None,
        "seen": None,
        "adam": None,
        "adam_steps": 0,
        "n_scaled": old.get("n_scaled"),
    }
    if old.get("sources") is not None:
        new["scales"] = {
            "__type__": "InputScales",
            "groups": old["sources"],
            "speeds": old["speeds"],
        }
    if old.get("pool"):
        new["held_out"] = {"__type__": "HeldOutRows", **old["pool"]}
    if old.get("seen"):
        fields = {k: old["seen"].get(k) for k in ("hashes", "folds", "counts")}
        new["seen"] = {"__type__": "SeenRows", **fields}
    if old.get("optimizers") is not None:
        # Each network had its own (3, parameters) for Adam, and its own count of steps.
        new["adam"] = np.ascontiguousarray(old["optimizers"].swapaxes(0, 1))
        new["adam_steps"] = int(old["optimizer_steps"].max())
    return new


def _boosted_trees(models: list[Any]) -> State:
    """Lay out the trees of fitted `HistGradientBoostingClassifier`s as format 4 has them.

    Every tree gets room for the same number of splits, and numbers its leaves after those.
    """
    trees = [
        predictors[k].nodes
        for model in models
        for k in range(model.n_trees_per_iteration_)
        for predictors in model._predictors
    ]
    n_splits = np.array([len(nodes) // 2 for nodes in trees])
    room = max(n_splits.max(), 1)
    splits = np.zeros((len(trees), room), trees[0].dtype)
    left = np.full((len(trees), room), room, np.min_scalar_type(2 * room))
    right = left.copy()
    leaf_values = np.zeros((len(trees), room + 1))
    for tree, nodes in enumerate(trees):
        n, is_leaf = n_splits[tree], nodes["is_leaf"] > 0
        number = np.empty(len(nodes), np.intp)
        number[~is_leaf], number[is_leaf] = np.arange(n), room + np.arange(n + 1)
        splits[tree, :n] = nodes[~is_leaf]
        left[tree, :n] = number[nodes["left"][~is_leaf]]
        right[tree, :n] = number[nodes["right"][~is_leaf]]
        leaf_values[tree, : n + 1] = nodes["value"][is_leaf]

    feature = splits["feature_idx"].astype(np.int32)
    edges, edge = [], np.zeros(splits.shape, np.intp)
    for index in range(models[0].n_features_in_):
        thresholds = splits["num_threshold"][feature == index]
        edges.append(np.unique(thresholds))
        edge[feature == index] = edges[-1].searchsorted(thresholds)
    return {
        "__type__": "BoostedTrees",
        "classes": models[0].classes_,
        "baseline": np.vstack([model._baseline_prediction for model in models]),
        "edges": edges,
        "n_splits": n_splits,
        "feature": feature,
        "edge": edge.astype(np.min_scalar_type(edge.max() + 1)),
        "missing_goes_left": splits["missing_go_to_left"] > 0,
        "left": left,
        "right": right,
        "leaf_values": leaf_values,
    }
