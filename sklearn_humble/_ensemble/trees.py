"""Boosted trees as plain arrays, which open under any version of scikit-learn."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import gen_batches

from .._inputs.plain import saved

# Rows go through the trees in blocks that fit the processor's cache.
_BLOCK_ROWS, _BLOCK_CELLS = 2048, 2**16


@saved
@dataclass(frozen=True)
class BoostedTrees:
    """The trees of one or more models that have the same classes and number of rounds.

    The trees are ordered by model, then by class, then by round. Each has room for S
    splits, numbered from its root, 0. Its leaves are numbered from S.
    """

    classes: np.ndarray
    baseline: np.ndarray  # (models, classes), but (models, 1) for two classes.
    edges: list[np.ndarray]  # For each feature, the sorted thresholds of its splits.
    n_splits: np.ndarray  # (trees,)
    # These five are (trees, S). A row goes left if it is at most edges[feature][edge].
    feature: np.ndarray
    edge: np.ndarray
    missing_goes_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    leaf_values: np.ndarray  # (trees, S + 1)

    @classmethod
    def of(
        cls, models: list[HistGradientBoostingClassifier], n_rounds: int | None = None
    ) -> "BoostedTrees":
        """Copy the first rounds of fitted models that have no categorical features."""
        trees = [
            one_round[k].nodes
            for model in models
            for k in range(model.n_trees_per_iteration_)
            for one_round in model._predictors[:n_rounds]
        ]
        n_splits = np.array([len(nodes) // 2 for nodes in trees])  # And one more leaf.
        room = max(n_splits.max(), 1)
        splits = np.zeros((len(trees), room), trees[0].dtype)
        # Unused room leads to the first leaf, which is all of a tree with no split.
        children = np.full((2, len(trees), room), room, np.min_scalar_type(2 * room))
        leaf_values = np.zeros((len(trees), room + 1))
        for tree, (nodes, n) in enumerate(zip(trees, n_splits, strict=True)):
            # scikit-learn mixes splits and leaves in one list. Number each kind in turn.
            is_leaf = nodes["is_leaf"] > 0
            number = np.where(is_leaf, room + is_leaf.cumsum(), (~is_leaf).cumsum()) - 1
            own = nodes[~is_leaf]
            splits[tree, :n] = own
            children[:, tree, :n] = number[own["left"]], number[own["right"]]
            leaf_values[tree, : n + 1] = nodes["value"][is_leaf]

        # A threshold becomes its rank among those of its feature, which is a small integer.
        edges, edge = [], np.zeros(splits.shape, np.intp)
        feature, threshold = splits["feature_idx"].astype(np.int32), splits["num_threshold"]
        for index in range(models[0].n_features_in_):
            uses = feature == index
            distinct, edge[uses] = np.unique(threshold[uses], return_inverse=True)
            edges.append(distinct)
        return cls(
            classes=models[0].classes_,
            baseline=np.vstack([model._baseline_prediction for model in models]),
            edges=edges,
            n_splits=n_splits,
            feature=feature,
            edge=edge.astype(np.min_scalar_type(edge.max() + 1)),
            missing_goes_left=splits["missing_go_to_left"] > 0,
            left=children[0],
            right=children[1],
            leaf_values=leaf_values,
        )

    @property
    def output(self) -> np.ndarray:
        """For each tree, the place in the flattened `baseline` that it adds to."""
        n_rounds = len(self.n_splits) // self.baseline.size
        return np.arange(self.baseline.size).repeat(n_rounds)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return each model's probabilities, as (models, rows, classes)."""
        sums, output = np.zeros((self.baseline.size, len(X))), self.output
        for rows in gen_batches(len(X), _BLOCK_ROWS):
            bins = self._bins(X[rows])
            for trees in gen_batches(len(output), _BLOCK_CELLS // bins.shape[1]):
                values = self._values(bins, trees)
                for place in np.unique(output[trees]):
                    sums[place, rows] += values[output[trees] == place].sum(axis=0)
        logits = sums.reshape(*self.baseline.shape, -1) + self.baseline[..., None]
        if logits.shape[1] == 1:  # Two classes have one logit, that of the second.
            logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
        return softmax(logits, axis=1).transpose(0, 2, 1)

    def _bins(self, X: np.ndarray) -> np.ndarray:
        """Count the edges below each cell, as (2 * features, rows).

        A missing cell is above every edge in the first half, and below in the second.
        """
        pairs = zip(self.edges, X.T, strict=True)
        bins = np.array([edges.searchsorted(x) for edges, x in pairs], self.edge.dtype)
        return np.vstack([bins, bins * ~np.isnan(X.T)])

    def _values(self, bins: np.ndarray, trees: slice) -> np.ndarray:
        """Return the (trees, rows) values of the leaves that the rows reach.

        Walking down from the root is slow in NumPy, since each row takes its own path.
        So every split is evaluated for all rows, from the last back to the root: the leaf
        that a split leads to is that of its left child or that of its right one.
        """
        n_trees, room = self.feature[trees].shape
        tree = np.arange(n_trees)
        # The row of `bins` that each split reads.
        source = self.feature[trees] + len(self.edges) * self.missing_goes_left[trees]
        # The leaf that each row reaches from each node. From a leaf, it is that leaf.
        leaf = np.empty((2 * room + 1, n_trees, bins.shape[1]), self.left.dtype)
        leaf[room:] = np.arange(room + 1)[:, None, None]
        for split in reversed(range(max(self.n_splits[trees].max(), 1))):
            goes_left = bins[source[:, split]] <= self.edge[trees, split, None]
            left = leaf[self.left[trees, split], tree]
            right = leaf[self.right[trees, split], tree]
            leaf[split] = right + goes_left * (left - right)  # np.where is much slower.
        from_root = leaf[0] + (room + 1) * tree[:, None]  # In the flattened values.
        return self.leaf_values[trees].take(from_root)
