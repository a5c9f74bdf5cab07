"""From raw features to what the first layer sees.

Rows are scaled and softly clipped, marks for missing cells and a column of ones are
appended, and the result is kept in float32. Ramps, the piecewise-linear embedding of
each feature, are added a batch at a time, so that they take no memory by the row.
"""

from typing import Any

import numpy as np
from scipy import sparse

from .._scaling import (
    chunks,
    fit_scaling,
    missing_marks,
    sample_rows,
    scaled,
    side_by_side,
    stored_cells,
)

# Half of a column's values that differ from its median lie within this of zero.
_QUANTILE, _SPREAD = 0.5, 0.7
_CLIP = 3.0
_MAX_RAMPS = 256
_ROWS_PER_RAMP = 200
_MIN_RAMPS = 4
_RAMP_HEIGHT = 0.5


def fit_inputs(X: Any) -> dict[str, np.ndarray]:
    """Return the scaling of the columns."""
    scaling = fit_scaling(X, _QUANTILE)
    scaling["scale"] /= _SPREAD
    return scaling


def prepare(X: Any, scaling: dict[str, np.ndarray]) -> Any:
    """Return the float32 rows: scaled features, marks of missing cells, and a 1."""
    n_rows, n_features = X.shape
    holes = scaling["has_missing"]
    if sparse.issparse(X):
        blocks = _clipped(X, scaling), missing_marks(X, holes), np.ones((n_rows, 1), bool)
        return side_by_side(*blocks).astype(np.float32, copy=False)
    Z = np.empty((n_rows, n_features + holes.sum() + 1), dtype=np.float32)
    for rows in chunks(X):
        Z[rows, :n_features] = _clipped(X[rows], scaling)
        Z[rows, n_features:-1] = missing_marks(X[rows], holes)
    Z[:, -1] = 1
    return Z


def _clipped(X: Any, scaling: dict[str, np.ndarray]) -> Any:
    """Return z / sqrt(1 + (z / clip)^2) of the scaled values z."""
    Z = scaled(X, scaling, np.float32)
    z = stored_cells(Z)
    root = np.square(z)
    root *= _CLIP**-2
    root += 1
    z /= np.sqrt(root, out=root)
    return Z


def fit_ramps(Z: Any, n_features: int) -> np.ndarray | None:
    """Return the matrix for `with_ramps`, or None where ramps would not pay.

    A ramp rises between two neighbouring quantiles of one feature and is flat outside
    them. Ramps let a network find steps as a tree does, but overfit small tables.
    """
    per_feature = min(_MAX_RAMPS // n_features, Z.shape[0] // _ROWS_PER_RAMP, 32)
    if per_feature < _MIN_RAMPS:
        return None
    identity = np.eye(Z.shape[1], dtype=np.float32)
    levels = np.linspace(0, 1, per_feature + 1)
    sample = sample_rows(Z) @ identity[:, :n_features]
    ramps = []
    for j, knots in enumerate(np.quantile(sample, levels, axis=0, method="nearest").T):
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-3]
        if len(knots) > 2:
            middle, width = (knots[1:] + knots[:-1]) / 2, np.diff(knots)
            offsets = identity[:, [j]] - identity[:, [-1]] * middle
            ramps.append(offsets * (2 * _RAMP_HEIGHT / width))
    return np.hstack([*ramps, identity], dtype=np.float32) if ramps else None


def with_ramps(Z: Any, ramps: np.ndarray | None, out: np.ndarray | None = None) -> Any:
    """Put the ramps before the columns of Z."""
    if ramps is None:
        return Z
    x = Z @ ramps if out is None else np.matmul(Z, ramps, out=out)
    rising = x[..., : -len(ramps)]
    rising.clip(-_RAMP_HEIGHT, _RAMP_HEIGHT, out=rising)
    return x
