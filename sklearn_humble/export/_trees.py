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
    RandomForestClassifier,
)
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier, ExtraTreeClassifier

from .._ensemble.trees import BoostedTrees
from .._inputs.types import Estimator
from ._graph import ML, Tensor, side_by_side

FORESTS = (
    DecisionTreeClassifier,
    ExtraTreeClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
)
_FLOAT32 = 3e-7  # How far skl2onnx may have moved a threshold, as a share of it.


class _Nodes(NamedTuple):
    """One entry for each node. A leaf adds its `value` to the column `target`."""

    tree: np.ndarray
    number: np.ndarray  # Within its tree, whose root comes first.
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
    # The operator gives only float32, so each tree gives a line in a table of doubles.
    lines: dict[bytes, int] = {}
    trees = []
    for index, member in enumerate(getattr(model, "estimators_", [model])):
        t = member.tree_
        is_leaf, line = t.children_left < 0, np.zeros(t.node_count)
        shares = t.value[is_leaf, 0]
        line[is_leaf] = [lines.setdefault(leaf.tobytes(), len(lines)) for leaf in shares]
        splits = t.feature, t.threshold, t.children_left, t.children_right
        own, numbers = np.full(t.node_count, index), np.arange(t.node_count)
        trees.append((own, numbers, is_leaf, *splits, t.missing_go_to_left, line, own))
    nodes = _Nodes(*map(np.concatenate, zip(*trees, strict=True)))
    table = np.frombuffer(b"".join(lines)).reshape(len(lines), -1)
    rounded = X.astype(np.float32).astype(float)  # As scikit-learn's trees do.
    return _add_up(nodes, rounded).look_up(table).sum_in_order() / len(trees), len(trees)


def boosting_probabilities(trees: BoostedTrees, X: Tensor) -> list[Tensor]:
    """Return each model's (rows, classes) probabilities."""
    # Each tree has room for so many splits, and its leaves are numbered after those.
    room, n_splits = trees.feature.shape[1], trees.n_splits[:, None]
    # A tree without a split keeps its root, which leads to the one leaf on both sides.
    splits = np.arange(room) < n_splits.clip(min=1)
    leaves = np.arange(room + 1) <= n_splits
    tree, number = np.hstack([splits, leaves]).nonzero()
    # Each node is looked up both as a split and as a leaf. `_add_up` takes what applies.
    split = tree, number.clip(max=room - 1)
    leaf = tree, (number - room).clip(min=0)
    first_edges = np.cumsum([0, *map(len, trees.edges)])[trees.feature]
    nodes = _Nodes(
        tree,
        number,
        is_leaf=number >= room,
        feature=trees.feature[split],
        threshold=np.concatenate(trees.edges)[(first_edges + trees.edge)[split]],
        left=trees.left[split],
        right=trees.right[split],
        missing_goes_left=trees.missing_goes_left[split],
        value=trees.leaf_values[leaf],
        target=trees.output[tree],
    )
    logits, each = _add_up(nodes, X) + trees.baseline.ravel().astype(float), []
    # The logits are those of each model in turn. Two classes have one between them.
    for places in np.arange(trees.baseline.size).reshape(trees.baseline.shape):
        if len(places) > 1:
            each.append(logits.take(places).log_softmax().op("Exp"))
        else:
            second = logits.take(places).op("Sigmoid")
            each.append(side_by_side([1 - second, second]))
    return each


def _add_up(nodes: _Nodes, X: Tensor) -> Tensor:
    """Return the (rows, targets) sums of the leaves that the rows reach."""
    leaf = nodes.is_leaf

    def of_splits(values: np.ndarray) -> list[int]:
        return np.where(leaf, 0, values).astype(np.int64).tolist()

    return X.op(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        domain=ML,
        n_targets=int(nodes.target.max()) + 1,
        nodes_treeids=nodes.tree.tolist(),
        nodes_nodeids=nodes.number.tolist(),
        nodes_modes=np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=of_splits(nodes.feature),
        nodes_values_as_tensor=numpy_helper.from_array(nodes.threshold),
        nodes_truenodeids=of_splits(nodes.left),
        nodes_falsenodeids=of_splits(nodes.right),
        nodes_missing_value_tracks_true=of_splits(nodes.missing_goes_left),
        target_treeids=nodes.tree[leaf].tolist(),
        target_nodeids=nodes.number[leaf].tolist(),
        target_ids=nodes.target[leaf].tolist(),
        target_weights_as_tensor=numpy_helper.from_array(nodes.value[leaf]),
    ).astype(float)


def route_missing_values(converted: ModelProto, model: Estimator) -> None:
    """Tell the trees that skl2onnx found inside a model where a missing value goes.

    skl2onnx drops that, and does not say which tree became which. So each converted tree is
    matched to the model's by the features and the thresholds of its splits.
    """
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
