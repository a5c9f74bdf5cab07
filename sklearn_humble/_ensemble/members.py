"""The ensemble's trees and linear model, and the weights that combine all its members.

The network is trained first, and the other members take its folds and its encoder. Each
member gives (rows, K) log-probabilities: of the held-out rows in `fit`, which set the
weights, and of new rows in `predict`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import gen_batches

from .._calibration import CalibrationLoss, class_probabilities, parts_of
from .._encode.encoder import Encoder, TrainingSet
from .._folds import class_lies_in_one_fold
from .._inputs.types import Estimator, Matrix
from .._network.linear import fit_logistic
from .trees import BoostedTrees

OWN_MEMBERS = "network", "boosting", "linear"
LEAST_PROBABILITY = 1e-6  # It is added before a logarithm is taken.
_LEAST_SHARE = 0.02  # A member with less of the weight is not worth its time in `predict`.
_LEAST_FOLD_WEIGHT = 1e-20  # Where a row's mean weight is 1.
_CHUNK_CELLS = 2**19  # Rows are predicted in chunks with about this many inputs.

# The trees' held-out loss is taken after these numbers of rounds. Each look makes
# scikit-learn bin the rows again, and the loss is flat near its best, so they lie apart.
_ROUNDS = 15, 30, 50, 80, 125, 190, 280
# A gain below this share of the loss, or below this loss, is not worth the next rounds.
_GAIN, _LEAST_GAIN = 0.03, 0.001
# Each round grows a tree for each class, whose cost grows with the features, if there are
# more than a few. Past this product, the trees take many times as long as the network.
_MOST_WORK, _FEW_FEATURES = 1000, 60

# The linear model's C, tried from the strongest penalty on until the held-out loss turns.
_PENALTIES = 0.01, 0.05, 0.25, 1.25, 6, 30
# With more classes or coefficients, it takes far longer than the network.
_MOST_CLASSES, _MOST_COEFFICIENTS = 40, 400_000


@dataclass(frozen=True)
class Folds:
    """Splits of the training rows, and the held-out rows on which members are compared."""

    y: np.ndarray
    weight: np.ndarray  # With a mean of 1.
    n_classes: int
    held_out: np.ndarray  # Row numbers. On a large table they are a sample.
    held_out_weight: np.ndarray
    # For each fold, its training rows and the places in `held_out` of its own rows.
    splits: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        folds: np.ndarray,
        held_out: np.ndarray,
    ) -> "Folds":
        """Make the splits. Each trains on every class, as most classifiers need.

        So a class that lies in one fold is never truly held out, and counts in no loss.
        """
        alone = class_lies_in_one_fold(y, folds)
        splits = []
        for fold in np.unique(folds[held_out]):
            train = np.flatnonzero((folds != fold) | alone)
            places = np.flatnonzero(folds[held_out] == fold)
            splits.append((train, places))
        if min(weight[train].sum() for train, _ in splits) < _LEAST_FOLD_WEIGHT:
            raise ValueError(
                f"sample_weight gives some rows over {1 / _LEAST_FOLD_WEIGHT:.0e} times "
                "the weight of most others, so a fold has nothing to train on. Cap the "
                "weights."
            )
        # Not quite 0, or the weights would sum to 0 if every class lay in one fold.
        held_out_weight = (weight * np.where(alone, 1e-12, 1))[held_out]
        return cls(y, weight, n_classes, held_out, held_out_weight, splits)

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The weights, or None where they are equal."""
        return self.weight if np.ptp(self.weight) else None

    def loss(self, log_p: np.ndarray) -> float:
        """Return the log-loss of the held-out rows' (rows, K) log-probabilities."""
        losses = -log_p[np.arange(len(log_p)), self.y[self.held_out]]
        return float(np.average(losses, weights=self.held_out_weight))


# What is kept of a member: the trees, the linear model's (inputs + 1, K) coefficients, or a
# model for each fold of a member that the user brought. The network, kept apart, is None.
Member = BoostedTrees | np.ndarray | list[Estimator] | None


def fit_own_members(
    encoder: Encoder, data: TrainingSet, folds: Folds, seed: int
) -> Iterator[tuple[str, Member, np.ndarray]]:
    """Yield the trees and the linear model, unless they would take too long.

    Each comes with its name, and the (rows, K) log-probabilities of the held-out rows.
    """
    if _trees_are_affordable(encoder, data):
        features = encoder.tree_inputs(data.X, data.folds)
        signs = None
        if data.signs is not None:
            signs = np.concatenate([block.signs for block in encoder.tree_blocks])
        trees, log_p = _grow_trees(features, signs, folds, seed)
        yield "boosting", trees, log_p
    n_coefficients = len(encoder.input_columns) * (data.n_classes - 1)
    if data.n_classes <= _MOST_CLASSES and n_coefficients <= _MOST_COEFFICIENTS:
        inputs = encoder.inputs(data.X, folds=data.folds)
        coefficients, log_p = _logistic_regressions(inputs, encoder.input_signs, folds)
        yield "linear", coefficients, log_p


def _trees_are_affordable(encoder: Encoder, data: TrainingSet) -> bool:
    if sparse.issparse(data.X):
        return False
    n_features = encoder.tree_inputs(data.X[:1]).shape[1]
    n_trees = data.n_classes if data.n_classes > 2 else 1
    return n_features > 0 and n_trees * max(n_features, _FEW_FEATURES) <= _MOST_WORK


def _grow_trees(
    features: np.ndarray, signs: np.ndarray | None, folds: Folds, seed: int
) -> tuple[BoostedTrees, np.ndarray]:
    """Return the folds' trees at the best number of rounds, and their held-out log p."""
    models = [
        HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_leaf_nodes=32,
            max_features=0.4,
            min_samples_leaf=2,
            l2_regularization=3.0,
            monotonic_cst=signs,
            early_stopping=False,
            warm_start=True,
            random_state=(seed + fold) % 2**31,
        )
        for fold in range(len(folds.splits))
    ]
    best_loss = np.inf
    for n_rounds in _ROUNDS:
        log_p = np.empty((len(folds.held_out), folds.n_classes))
        for model, (train, places) in zip(models, folds.splits, strict=True):
            _grow_to(n_rounds, model, features, folds, train)
            proba = model.predict_proba(features[folds.held_out[places]])
            log_p[places] = _logarithms(proba, model.classes_, folds.n_classes)
        loss = folds.loss(log_p)
        gain = best_loss - loss
        if gain > 0:
            best_loss, best_rounds, best_log_p = loss, n_rounds, log_p
        if gain < max(_GAIN * loss, _LEAST_GAIN):
            break
    return BoostedTrees.of(models, best_rounds), best_log_p


def _grow_to(
    n_rounds: int,
    model: HistGradientBoostingClassifier,
    features: np.ndarray,
    folds: Folds,
    train: np.ndarray,
) -> None:
    """Add rounds to a fold's model, on the rows `train`."""
    x, weight = features[train], folds.sample_weight
    x[:, np.isnan(x).all(axis=0)] = 0  # scikit-learn fails on a column with no value.
    if weight is not None:
        weight = weight[train]
    model.set_params(max_iter=n_rounds).fit(x, folds.y[train], weight)


def _logistic_regressions(
    x: Matrix, signs: np.ndarray | None, folds: Folds
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (inputs + 1, K) mean of the folds' coefficients, and their held-out log p.

    `x` is (rows, inputs + 1), and ends in a 1.
    """
    weights = np.zeros((len(folds.splits), len(folds.y)))
    for fold, (train, _) in enumerate(folds.splits):
        weights[fold, train] = folds.weight[train]
    best_loss, by_fold = np.inf, None
    for C in _PENALTIES:
        by_fold = fit_logistic(x, folds.y, weights, folds.n_classes, C, signs, by_fold)
        log_p = np.empty((len(folds.held_out), folds.n_classes))
        for coefficients, (_, places) in zip(by_fold, folds.splits, strict=True):
            log_p[places] = log_softmax(x[folds.held_out[places]] @ coefficients, axis=1)
        loss = folds.loss(log_p)
        if loss >= best_loss:
            break
        best_loss, best_coefficients, best_log_p = loss, by_fold.mean(axis=0), log_p
    return best_coefficients, best_log_p


def own_log_proba(
    member: BoostedTrees | np.ndarray, encoder: Encoder, matrix: Matrix, n_classes: int
) -> np.ndarray:
    """Return the (rows, K) log-probabilities of the trees or of the linear model."""
    parts, step = [], max(1, _CHUNK_CELLS // (len(encoder.input_columns) + 1))
    for rows in gen_batches(matrix.shape[0], step):
        if isinstance(member, BoostedTrees):
            probas = member.predict_proba(encoder.tree_inputs(matrix[rows]))
            parts.append(_logarithms(probas, member.classes, n_classes).mean(axis=0))
        else:
            logits = encoder.inputs(matrix[rows], np.float64) @ member
            parts.append(log_softmax(logits, axis=1))
    return np.vstack(parts)


def _logarithms(proba: np.ndarray, columns: np.ndarray, n_classes: int) -> np.ndarray:
    """Return (..., K) finite logarithms, from probabilities of the classes `columns`."""
    full = np.zeros((*proba.shape[:-1], n_classes))
    full[..., columns] = proba
    return np.log(full + LEAST_PROBABILITY)


def fit_weights(
    log_ps: dict[str, np.ndarray], u: np.ndarray, folds: Folds, gated: bool = True
) -> tuple[list[str], np.ndarray]:
    """Return the members to keep, and the calibration with the least held-out log-loss.

    `u` is the logit of the network's abstain output, which is used only if `gated`.
    """
    stacked = np.array([log_p.T for log_p in log_ps.values()])  # (members, K, rows)
    y, weight = folds.y[folds.held_out], folds.held_out_weight
    calibration = CalibrationLoss(stacked, u, y, weight, gated=gated).minimum()
    _, _, weights = parts_of(calibration, folds.n_classes)
    kept = list(compress(log_ps, weights > _LEAST_SHARE * weights.sum()))
    if 0 < len(kept) < len(log_ps):  # Share the weight out again among the others.
        return fit_weights({name: log_ps[name] for name in kept}, u, folds, gated)
    return list(log_ps), calibration


def combine(log_ps: list[np.ndarray], u: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Return the ensemble's (rows, K) probabilities."""
    stacked = np.array([log_p.T for log_p in log_ps])
    return np.ascontiguousarray(class_probabilities(stacked, u, calibration).T)
