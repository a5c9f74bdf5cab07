"""Row weights and class weights: their checks, and their product for training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .checks import as_floats, check_number, warn
from .names import respelt, shown
from .types import Weights

# A class of fewer rows cannot be learnt well, however much they weigh.
_FEW_ROWS = 10


def row_weights(values: Weights, n_rows: int, name: str = "sample_weight") -> np.ndarray:
    """Return (n_rows,) numbers of at least 0, on the user's scale. None means ones."""
    if values is None:
        return np.ones(n_rows)
    weight = as_floats(values, name)
    if weight.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one value per row, shape ({n_rows},), got shape "
            f"{weight.shape}."
        )
    if weight.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, got {weight.min()}.")
    return weight


def check_weights(values: Weights, n_rows: int, name: str = "sample_weight") -> np.ndarray:
    """Return `row_weights` scaled to a maximum of 1, so that no sum overflows."""
    weight = row_weights(values, n_rows, name)
    if n_rows and not weight.any():
        raise ValueError(f"{name} is zero for every row.")
    return weight / weight.max(initial=0)


def training_weights(
    sample_weight: Weights, class_weight: Any, y: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a weight for each row, on the user's scale. `y` holds class numbers.

    ``compute_class_weight`` would take a negative weight, and it ignores row weights
    before scikit-learn 1.7.
    """
    weight = row_weights(sample_weight, len(y))  # A stream's batch may weigh nothing.
    if class_weight is None:
        return weight
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(y, check_weights(weight, len(y)))
        by_class = totals.mean() / np.where(totals > 0, totals, 1)
        return _product(weight, by_class[y])
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f'class_weight must be a dict, "balanced" or None, got {class_weight!r}.'
        )
    labels = classes.tolist()
    class_weight = respelt(class_weight, labels, "class_weight")
    for label, value in class_weight.items():
        # A fold may lack a class. As in scikit-learn, a full dict shows it is no typo.
        if label not in labels and not all(known in class_weight for known in labels):
            raise ValueError(
                f"class_weight has {label!r}, not among the classes {shown(labels)}. If "
                "these rows merely lack that class, give a weight for every class."
            )
        check_number(value, f"class_weight[{label!r}]", "[0, inf)")
    by_class = np.array([class_weight.get(label, 1.0) for label in labels])
    if not by_class.any():
        raise ValueError(f"class_weight={class_weight!r} gives every row a weight of zero.")
    return _product(weight, by_class[y])


def _product(weight: np.ndarray, factor: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return as_floats(weight * factor, "sample_weight times class_weight")


def warn_if_few_rows_outweigh(
    y: np.ndarray, weight: np.ndarray, classes: np.ndarray
) -> None:
    """Name the classes whose handful of rows would make a model unsure of all others."""
    counts, totals = np.bincount(y), np.bincount(y, weight / weight.max())
    shares = totals / totals.sum()
    # Far more than its share of the rows, and enough to matter.
    is_heavy = shares > 10 * counts / len(y) + 0.05
    heavy = np.flatnonzero((counts < _FEW_ROWS) & is_heavy)
    if len(heavy):
        warn(
            f"The classes {shown(classes[heavy])} have only {counts[heavy].sum()} of the "
            f"{len(y):,} rows, but {shares[heavy].sum():.0%} of the weight, which may make "
            "the model abstain on other rows too. Drop or merge these classes, or give "
            "them less weight."
        )
