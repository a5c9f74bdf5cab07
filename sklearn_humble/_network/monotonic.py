"""Monotonic constraints, kept by the signs of the weights.

Each input and each hidden unit has a sign: 1 if it rises with the constrained columns in
their given directions, -1 if it falls, and 0 if it does not depend on them. A weight out
of a signed unit must have the product of the signs at its two ends, and is 0 into an
unsigned unit. The second class's logit rises and the first's falls.

The abstain output is left free, so a constrained model's calibration must not use it.
"""

from collections.abc import Mapping
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._encode.encoder import TrainingSet
from .._encode.numbers import EmptyReader, NumberReader
from .._inputs.names import shown_columns
from .layers import count_weights, layer_views

# Hidden units take these signs in turn. A ReLU bends only upwards, so a rising unit in the
# next layer needs both rising and falling ones to draw any rising curve.
_UNIT_SIGNS = 1, 0, -1, 0


def column_signs(monotonic_cst: Any, data: TrainingSet) -> np.ndarray | None:
    """Check the parameter, and return each column's sign, or None if all are 0."""
    if monotonic_cst is None:
        return None
    table, n_columns = data.table, data.raw.shape[1]
    signs = np.zeros(n_columns, np.int8)
    for position, sign in _by_position(monotonic_cst, table.names, n_columns).items():
        name, reader = table.name(position), table.reader(position)
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be 1, -1 or 0 for column {name!r}, got {sign!r}."
            )
        if sign and not isinstance(reader, NumberReader | EmptyReader):
            raise ValueError(
                f"monotonic_cst needs columns of numbers, and {name!r} is read as "
                f"{reader.kind!r}. Leave it out, or turn it into numbers in their order."
            )
        signs[position] = float(sign)
    if not signs.any():
        return None
    if data.n_classes != 2:
        raise ValueError(f"monotonic_cst needs 2 classes, got {data.n_classes}.")
    return signs


def _by_position(given: Any, names: list[str] | None, n_columns: int) -> dict[int, Any]:
    """Read a dict by name or position, or a list with an entry for each column."""
    if hasattr(given, "keys"):  # A pandas Series goes by its index too.
        given = dict(given)
    if not isinstance(given, Mapping):
        if np.ndim(given) != 1 or len(given) != n_columns:
            raise ValueError(
                "monotonic_cst must be None, a dict by name or position, or a list for all "
                f"{n_columns} columns, got {given!r}."
            )
        return dict(enumerate(given))
    signs: dict[int, Any] = {}
    for key, sign in given.items():
        position = key
        if names and key in names:
            position = names.index(key)
        if not isinstance(position, Integral) or int(position) not in range(n_columns):
            known = shown_columns(names, key)
            raise ValueError(
                f"monotonic_cst names {key!r}, but X has {known}, and the positions 0 to "
                f"{n_columns - 1}."
            )
        if signs.setdefault(int(position), sign) is not sign:
            raise ValueError(f"monotonic_cst names column {key!r} twice, got {given!r}.")
    return signs


def weight_bounds(input_signs: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return the (2, weights) lowest and highest values of a network's weights."""
    bounds = np.full((2, count_weights(sizes)), np.inf, np.float32)
    bounds[0] = -np.inf
    hidden_signs = [np.resize(_UNIT_SIGNS, width) for width in sizes[1:-1]]
    class_signs = np.array([-1, 1])
    signs = [input_signs, *hidden_signs, class_signs]
    layers = layer_views(bounds, sizes)
    for layer, (before, after) in zip(layers, pairwise(signs), strict=True):
        lowest, highest = layer[:, :-1, : len(after)]  # Not the bias, nor abstention.
        from_signed_unit = before[:, None] != 0
        product = np.outer(before, after)  # Where it is 0, both bounds are.
        lowest[from_signed_unit & (product >= 0)] = 0
        highest[from_signed_unit & (product <= 0)] = 0
    return bounds
