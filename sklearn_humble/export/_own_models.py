"""The network, the ensemble and `NoveltyAbstainer`'s default detector, in a graph."""

import math
from collections.abc import Callable

import numpy as np

from .._calibration import parts_of, uncalibrated
from .._encode.scaling import LARGEST
from .._ensemble import HumbleEnsembleClassifier
from .._ensemble.members import LEAST_PROBABILITY
from .._ensemble.trees import BoostedTrees
from .._guard.neighbors import DECIMALS, fingerprint_weights
from .._guard.space import INDICATOR, NOISE, Space
from .._inputs.containers import dense
from .._inputs.types import Estimator
from .._mlp import HumbleMLPClassifier
from .._network.layers import layer_views
from .._novelty import NoveltyAbstainer
from ._columns import Columns
from ._encoder import encoder_matrix, network_inputs, table_matrix, tree_inputs
from ._graph import Tensor, side_by_side, total
from ._trees import boosting_probabilities

_MOST_CELLS = 50_000_000  # A graph holds the guard's means as a dense matrix.
_CHUNK_ROWS = 256  # So that the distances of a large batch never stand all at once.


def network_probabilities(
    model: HumbleMLPClassifier, columns: Columns
) -> tuple[Tensor, Tensor]:
    """Return the probabilities, and mark the rows whose largest output is to abstain."""
    log_q, u = _outputs(model, encoder_matrix(model, columns))
    calibration, n_classes = model._predictor.calibration, len(model.classes_)
    if calibration is None:
        calibration = uncalibrated(n_classes)
    return _calibrated([log_q], u, calibration, n_classes), u > log_q.log_softmax().max()


def ensemble_probabilities(
    model: HumbleEnsembleClassifier,
    columns: Columns,
    convert: Callable[[str, Estimator], Tensor],
) -> Tensor:
    """Return the probabilities. `convert` gives those of a model that the user brought."""
    X, n_classes = encoder_matrix(model, columns), len(model.classes_)
    log_q, u = _outputs(model, X)
    log_ps = []
    for name, member in model._members.items():
        if member is None:  # The network.
            log_ps.append(log_q)
        elif isinstance(member, np.ndarray):  # The linear model's coefficients.
            logits = network_inputs(X, model._encoder) @ X.graph.doubles(member)
            log_ps.append(logits.log_softmax())
        elif isinstance(member, BoostedTrees):
            probas = boosting_probabilities(member, tree_inputs(X, model._encoder))
            placing = np.eye(n_classes)[member.classes]
            log_ps.append(_mean_logarithm([proba @ placing for proba in probas]))
        else:
            log_ps.append(_mean_logarithm([convert(name, fitted) for fitted in member]))
    return _calibrated(log_ps, u, model._calibration, n_classes)


def _outputs(model: Estimator, X: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (rows, K) log q and the (rows, 1) u, averaged over the networks.

    q is the softmax of the classes' outputs alone, and u is the log-odds of abstaining.
    """
    encoder, predictor, n_classes = model._encoder, model._predictor, len(model.classes_)
    x, doubles = network_inputs(X, encoder), X.graph.doubles
    first, *later = layer_views(predictor.weights, predictor.sizes)
    z = x @ doubles(first)  # (networks, rows, units)
    for layer in later:
        z = z.op("Relu") @ doubles(layer[:, :-1]) + doubles(layer[:, -1:])
    if encoder.text_model is not None:  # Its logits add to the classes' outputs.
        text_logits = X.take(range(encoder.n_columns, encoder.width))
        z += text_logits @ np.eye(n_classes, n_classes + 1)
    if predictor.head_start is not None:
        z += x @ doubles(np.pad(predictor.head_start, [(0, 0), (0, 1)]))
    # Subtract the logsumexp of the classes' outputs.
    z -= z.take(range(n_classes)).max(axis=2)
    z -= z.take(range(n_classes)).op("Exp").sum(axis=2).op("Log")
    mean = z.op("ReduceMean", np.array([0], np.int64), keepdims=0)
    # `predict` refuses infinity. A graph cannot, but it abstains on NaN.
    has_infinity = X.op("Abs").equals(np.inf).astype(float).max() > 0
    mean = mean.replace(has_infinity, np.nan)
    return mean.take(range(n_classes)), mean.take([n_classes])


def _calibrated(
    log_ps: list[Tensor], u: Tensor, calibration: np.ndarray, n_classes: int
) -> Tensor:
    """Return (rows, K) probabilities, as in `_calibration.py`.

    p = (1 - gate) * softmax(sum of weight * log_p, plus bias) + gate / K
    """
    (slope, offset), bias, weights = parts_of(calibration, n_classes)
    gate = (u * slope + offset).op("Sigmoid")
    z = total([log_p * weight for log_p, weight in zip(log_ps, weights, strict=True)])
    z += bias
    q = (z - z.max()).op("Exp")
    return (1 - gate) / q.sum() * q + gate / n_classes


def _mean_logarithm(probas: list[Tensor]) -> Tensor:
    logs = [(proba.replace(proba < 0, 0) + LEAST_PROBABILITY).op("Log") for proba in probas]
    return total(logs) / len(logs)


def unfamiliar(model: NoveltyAbstainer, columns: Columns) -> Tensor:
    """Return the (rows, 1) marks of the rows that are far from the training rows."""
    if model.detector_ is not None:
        raise ValueError(
            f"NoveltyAbstainer's detector cannot be exported: it is {model.detector_!r}. "
            "Use the default detector, or export the model inside."
        )
    neighbors, k = model._neighbors, model._neighbors.n_neighbors
    if (n_cells := math.prod(neighbors.points.shape)) > _MOST_CELLS:
        raise ValueError(
            f"NoveltyAbstainer cannot be exported: its means of rows have {n_cells:,} "
            f"cells, and a graph takes at most {_MOST_CELLS:,}. Export the model inside."
        )
    values, surplus = _to_points(
        table_matrix(model, columns, model._table), neighbors.space
    )
    known = dense(neighbors.points)

    def distances(chunk: Tensor) -> Tensor:
        """Return the mean distance to the k nearest known points."""
        own, surplus = chunk.cut(1, None, axis=1), chunk.take([0])
        # |a - b|^2 = |a|^2 - 2 a.b + |b|^2, and |a|^2 does not change which are nearest.
        squares = (own @ (-2 * known.T) + (known**2).sum(axis=1)).smallest(k)
        squares += (own * own).sum() + surplus
        distance = squares.op("Max", 0).op("Sqrt").sum() / k
        if not len(neighbors.repeated):
            return distance
        # A row that equals one that often repeats has the distance 0.
        fingerprint = own @ fingerprint_weights(known.shape[1])[:, None] + surplus
        matches = fingerprint.astype(np.float32).equals(neighbors.repeated)
        return distance.replace(matches.astype(np.float32).max() > 0, 0)

    distance = side_by_side([surplus, values]).in_chunks(_CHUNK_ROWS, distances)
    return (distance * 10**DECIMALS).op("Round") / 10**DECIMALS > -model.threshold_


def _to_points(X: Tensor, space: Space) -> tuple[Tensor, Tensor]:
    """Return the points' `values` and `surplus`, as `Space.to_points` does."""
    Z = X - space.center
    for sentinel in space.sentinels:
        Z = Z.replace((Z / sentinel - 1).op("Abs") < NOISE, np.nan)
    is_missing = Z.isnan()
    if space.leeway.any():
        Z -= (Z - space.anchor).clip(space.leeway.clip(max=0), space.leeway.clip(min=0))
    Z, marks = Z.replace(is_missing, 0), is_missing.astype(float)
    scaled = (Z / space.scale).clip(-LARGEST, LARGEST)
    jumps = scaled.op("Abs").op("Max", space.jump)
    blocks = [scaled.replace(Z.op("Abs") > space.noise, jumps)]
    if space.has_missing.any():
        blocks.append(marks.take(np.flatnonzero(space.has_missing)))
    if space.indicators.size:
        codes = X.replace(X.isnan(), -1).take(space.indicators[0])
        blocks.append(codes.equals(1.0 * space.indicators[1]).astype(float) * INDICATOR)
    was_always_filled = ~space.has_missing & np.isfinite(space.scale)
    surplus = (marks * (space.gap * was_always_filled)).sum()
    if space.gap_codes.size:  # The same for the code of a missing category.
        positions, missing_codes = space.gap_codes
        is_gap = X.take(positions).equals(missing_codes.astype(float))
        surplus += is_gap.astype(float).sum() * space.gap
    if space.refuses_empty:
        surplus = surplus.replace((~X.equals(0)).astype(float).sum().equals(0), np.inf)
    return side_by_side(blocks), surplus
