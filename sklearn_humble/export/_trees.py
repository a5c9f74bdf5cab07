"""scikit-learn's forests and boosted trees, with their thresholds in doubles.

skl2onnx rounds both to float32. That sends a date in seconds down the wrong branch, and
moves a forest's share of votes off the threshold that it sits on.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, numpy_helper
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier, ExtraTreeClassifier

from .._inputs.types import Estimator
from ._graph import ML, Tensor, side_by_side

FORESTS = (
    DecisionTreeClassifier,
    ExtraTreeClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
)
_FLOAT32 = 3e-7  # How far skl2onnx may have moved a threshold, as a share of it.


class _Tree(NamedTuple):
    """One entry for each node. A leaf adds its `value` to the column `target`."""

    is_leaf: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_goes_left: np.ndarray
    value: np.ndarray
    target: np.ndarray


def forest_probabilities(model: Estimator, X: Tensor) -> tuple[Tensor, int]:
    """Return ``predict_proba`` to the last bit, and the number of trees."""
    fitted = [member.tree_ for member in getattr(model, "estimators_", [model])]
    # The operator gives only float32, so each tree gives a line in a table of doubles.
    lines: dict[bytes, int] = {}
    trees = []
    for target, t in enumerate(fitted):
        is_leaf, line = t.children_left < 0, np.zeros(t.node_count)
        shares = t.value[is_leaf, 0]
        line[is_leaf] = [lines.setdefault(leaf.tobytes(), len(lines)) for leaf in shares]
        splits = t.feature, t.threshold, t.children_left, t.children_right
        targets = np.full(t.node_count, target)
        trees.append(_Tree(is_leaf, *splits, t.missing_go_to_left, line, targets))
    table = np.frombuffer(b"".join(lines)).reshape(len(lines), -1)
    rounded = X.astype(np.float32).astype(float)  # As scikit-learn's trees do.
    leaves = _add_up(trees, rounded).look_up(table)
    return leaves.sum_in_order() / len(trees), len(trees)


def boosting_probabilities(model: HistGradientBoostingClassifier, X: Tensor) -> Tensor:
    """Return ``predict_proba`` of a model without native categories."""
    trees = []
    for predictors in model._predictors:
        for target, predictor in enumerate(predictors):
            n = predictor.nodes
            splits = n["feature_idx"], n["num_threshold"], n["left"], n["right"]
            rest = n["missing_go_to_left"], n["value"], np.full(len(n), target)
            trees.append(_Tree(n["is_leaf"] > 0, *splits, *rest))
    raw = _add_up(trees, X) + model._baseline_prediction.astype(float)
    if model.n_trees_per_iteration_ > 1:
        return raw.log_softmax().op("Exp")
    second = raw.op("Sigmoid")
    return side_by_side([1 - second, second])


def _add_up(trees: list[_Tree], X: Tensor) -> Tensor:
    """Return the (rows, targets) sums of the leaves that the rows reach."""
    nodes = _Tree(*map(np.concatenate, zip(*trees, strict=True)))
    sizes, leaf = [len(tree.is_leaf) for tree in trees], nodes.is_leaf
    tree_ids = np.repeat(np.arange(len(trees)), sizes)
    node_ids = np.concatenate([np.arange(size) for size in sizes])

    def of_splits(values: np.ndarray) -> list[int]:
        return np.where(leaf, 0, values).astype(np.int64).tolist()

    return X.op(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        domain=ML,
        n_targets=int(nodes.target.max()) + 1,
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=of_splits(nodes.feature),
        nodes_values_as_tensor=numpy_helper.from_array(nodes.threshold),
        nodes_truenodeids=of_splits(nodes.left),
        nodes_falsenodeids=of_splits(nodes.right),
        nodes_missing_value_tracks_true=of_splits(nodes.missing_goes_left),
        target_treeids=tree_ids[leaf].tolist(),
        target_nodeids=node_ids[leaf].tolist(),
        target_ids=nodes.target[leaf].tolist(),
        target_weights_as_tensor=numpy_helper.from_array(nodes.value[leaf]),
    ).astype(float)


def route_missing_values(converted: ModelProto, model: Estimator) -> None:
    """Tell the trees that skl2onnx found inside a model where a missing value goes."""
    by_shape = defaultdict(list)
    for t in _trees_inside(model):
        by_shape[tuple(t.feature[t.children_left > 0])].append(t)
    for node in converted.graph.node:
        given = {attribute.name: attribute for attribute in node.attribute}
        if not given.keys() >= {"nodes_values", "nodes_missing_value_tracks_true"}:
            continue
        ids, features = (np.array(given[f"nodes_{k}ids"].ints) for k in ("tree", "feature"))
        values = np.array(given["nodes_values"].floats)
        is_split = np.array(given["nodes_modes"].strings) != b"LEAF"
        goes_left = np.array(given["nodes_missing_value_tracks_true"].ints)
        for own in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(ids)) + 1):
            splits = own[is_split[own]]
            for t in by_shape[tuple(features[splits])]:
                inner = t.children_left > 0
                if np.allclose(t.threshold[inner], values[splits], rtol=_FLOAT32, atol=0):
                    goes_left[splits] = t.missing_go_to_left[inner]
        given["nodes_missing_value_tracks_true"].ints[:] = goes_left.tolist()


def _trees_inside(part: Any) -> Iterator[Any]:
    if isinstance(part, BaseDecisionTree):
        yield from [part.tree_] if hasattr(part, "tree_") else []
    elif isinstance(part, list | tuple):
        for inner in part:
            yield from _trees_inside(inner)
    elif hasattr(part, "predict_proba"):
        yield from _trees_inside(list(vars(part).values()))
