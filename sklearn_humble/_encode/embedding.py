"""More inputs from the scaled numbers Z: ramps, and whitened features.

A *ramp* is flat, rises between two quantiles of one feature, and is flat again. Together a
feature's ramps are its piecewise linear encoding, by which a network finds steps as trees
do. ZCA *whitening* brings out the small differences between correlated features.

Both are clip(Z @ matrix, low, high), which treats dense and sparse rows alike. The last
column of Z is 1, so the last row of the matrix holds the offsets.
"""

from dataclasses import dataclass

import numpy as np

from .._inputs.containers import dense, sample_rows
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .scaling import Scaling

WHITENED = -1  # In `Embedding.features`, an input that draws on several features.

# A table counts as more and more wide over this range of numeric features.
_WIDE_FEATURES = 32, 64
_MOST_FEATURES = 128  # With more, too few ramps would be left for each.

_RAMPS = 200  # In all. The features share them.
_FEWEST_RAMPS, _MOST_RAMPS = 2, 16  # For one feature.
_ROWS_PER_FINER_RAMP = 5000  # A large table can have up to twice the most.
# With fewer rows for each of a feature's ramps, or for each of the table's, ramps overfit.
_ROWS_PER_RAMP, _ROWS_PER_INPUT = 150, 10
_RAMP_HEIGHT = 0.5  # Before it is centred, a ramp rises from minus this to this.
_NARROWEST_RAMP = 1e-3  # In scaled units.

# Directions with less than this share of the mean variance are not fully whitened.
_RIDGE = 0.1
_WHITENED_SPREAD = 0.5


@saved
@dataclass(frozen=True)
class Embedding:
    """Its outputs are the ramps, and then the whitened features."""

    matrix: np.ndarray  # (columns of Z, outputs)
    low: np.ndarray  # (outputs,)
    high: np.ndarray  # (outputs,)
    features: np.ndarray  # (outputs,): the feature of each ramp, or `WHITENED`.

    def inputs(self, Z: Matrix) -> np.ndarray:
        """Return the (rows, outputs) of scaled rows."""
        x = Z @ self.matrix
        np.minimum(x, self.high, out=x)
        return np.maximum(x, self.low, out=x)


def wideness(n_features: int) -> float:
    """Return 0 for a narrow table, rising to 1 for a wide one.

    A wide table is easy to learn by heart. Whitening and the linear head start fade out by
    this measure, and noise on the inputs fades in.
    """
    return float(np.interp(n_features, _WIDE_FEATURES, [0, 1]))


def fit_embedding(X: Matrix, scaling: Scaling) -> Embedding | None:
    """Embed those of the (rows, features) that vary. Return None if it adds nothing."""
    n_rows, n_features = X.shape
    if n_features > _MOST_FEATURES or not scaling.varies.any():
        return None
    Z = scaling.inputs(sample_rows(X))
    sample = dense(Z).astype(np.float64)

    ramps, ramp_features = _all_ramps(sample, np.flatnonzero(scaling.varies), n_rows)
    whitened = _all_whitened(sample, scaling)
    features = np.array(ramp_features + [WHITENED] * whitened.shape[1], np.intp)
    if not len(features):
        return None
    matrix = np.hstack([ramps, whitened])
    height = np.where(features == WHITENED, np.inf, _RAMP_HEIGHT)

    # Centred inputs train faster: clip(x, -h, h) - m = clip(x - m, -h - m, h - m).
    means = np.clip(Z @ matrix, -height, height).mean(axis=0)
    matrix[-1] -= means
    return Embedding(
        matrix=matrix.astype(np.float32),
        low=(-height - means).astype(np.float32),
        high=(height - means).astype(np.float32),
        features=features,
    )


def _all_ramps(
    Z: np.ndarray, varying: np.ndarray, n_rows: int
) -> tuple[np.ndarray, list[int]]:
    """Return the ramps' (columns of Z, ramps) matrix, and the feature of each."""
    tallies = {int(j): np.unique(Z[:, j], return_counts=True) for j in varying}
    # Between two values, a ramp would only repeat the feature.
    graded = [j for j, (values, _) in tallies.items() if len(values) > 2]
    n_each = _ramps_per_feature(n_rows, len(graded))
    blocks, features = [np.zeros((Z.shape[1], 0))], []
    if not n_each:
        return blocks[0], []
    for feature in graded:
        knots = _knots(*tallies[feature], n_each)
        if len(knots) <= 2:
            continue
        # ramp = (z - middle) * slope, which is -height at one knot and height at the next.
        middles = (knots[1:] + knots[:-1]) / 2
        slopes = 2 * _RAMP_HEIGHT / np.diff(knots)
        block = np.zeros((Z.shape[1], len(slopes)))
        block[feature] = slopes
        block[-1] = -middles * slopes
        blocks.append(block)
        features += [feature] * len(slopes)
    return np.hstack(blocks), features


def _ramps_per_feature(n_rows: int, n_features: int) -> int:
    """Return how many ramps each of so many features gets, which may be none."""
    if not n_features:
        return 0
    n_ramps = min(
        round(_RAMPS / n_features),
        n_rows // _ROWS_PER_INPUT // n_features,
        n_rows // _ROWS_PER_RAMP,
        int(np.clip(n_rows // _ROWS_PER_FINER_RAMP, _MOST_RAMPS, 2 * _MOST_RAMPS)),
    )
    if n_ramps < _FEWEST_RAMPS:
        return 0
    return n_ramps


def _knots(distinct: np.ndarray, counts: np.ndarray, n_ramps: int) -> np.ndarray:
    """Return up to ``n_ramps + 1`` rising quantiles of a feature's counted values."""
    # A common value, such as the zeros of a count, must not use up all the knots. So none
    # counts for more than a quarter of one ramp's rows.
    most_rows = max(1, counts.sum() // (4 * n_ramps))
    values = np.repeat(distinct, np.minimum(counts, most_rows))
    knots = np.quantile(values, np.linspace(0, 1, n_ramps + 1), method="nearest")
    return knots[np.diff(knots, prepend=-np.inf) > _NARROWEST_RAMP]


def _all_whitened(Z: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Return the (columns of Z, whitened) matrix, which may have no column."""
    is_free = scaling.varies
    if scaling.signs is not None:
        # A whitened input falls with some features, so it cannot draw on a monotonic one.
        is_free = is_free & (scaling.signs == 0)
    free = np.flatnonzero(is_free)
    spread = _WHITENED_SPREAD * (1 - wideness(len(is_free)))
    if len(free) < 2 or not spread:
        return np.zeros((Z.shape[1], 0))
    # With the covariance U diag(v) U', whitening is U diag(1 / sqrt(v + ridge)) U'.
    variances, axes = np.linalg.eigh(np.cov(Z[:, free].T, bias=True))
    ridge = _RIDGE * max(variances.mean(), 0.1)
    matrix = np.zeros((Z.shape[1], len(free)))
    matrix[free] = axes / np.sqrt(variances + ridge) @ axes.T * spread
    return matrix
