"""The group of each row: labels of any hashable type, with None for a missing one.

Two parameters give groups. Those of ``by`` each get limits of their own. Those of
``groups`` are related rows, such as one patient's, which are held out together.
"""

from collections.abc import Callable, Hashable
from itertools import compress
from numbers import Integral
from typing import TypeAlias

import numpy as np
from scipy import sparse

from .checks import FEWEST_IN_A_BATCH, warn
from .containers import cells_in, columns_in, count_rows, table_shape, take_columns
from .names import Names, is_missing, shown, shown_columns, warn_of_lookalikes
from .types import Features, Labels

# A column's name or position, a list of names, or a function from X to each row's label.
By: TypeAlias = str | int | list[str] | Callable[[Features], Labels] | None
# `By` after a fit. A column is [its name or None, its position], and several are a tuple.
Source: TypeAlias = list | tuple | Callable[[Features], Labels] | None


def read_by(by: By | Labels, X: Features, n_rows: int | None = None) -> list[Hashable]:
    """Return each row's group, from `by` in any form. Where X is None, give `n_rows`."""
    if X is None:
        if callable(by) or isinstance(by, str | Integral):
            raise ValueError(
                f"by={by!r} needs X, which this function does not get. Give the group of "
                'each row, as in by=X["region"].'
            )
    elif callable(by) or isinstance(by, str | Integral) or _are_columns(by, X):
        return read_groups(locate_by(by, X), X)
    return group_labels(by, count_rows(X) if n_rows is None else n_rows)


def locate_by(by: By, X: Features) -> Source:
    """Note where the groups are, so that those of later rows can be read too."""
    if by is None or callable(by) or isinstance(by, str | Integral):
        return locate(by, X)
    if not (isinstance(by, list | tuple) and _are_columns(by, X)):
        raise ValueError(
            "by must be the name or the position of a column of X, a list of names, or a "
            f"function from X to group labels, got a {type(by).__name__}. Labels for these "
            "rows alone would not tell the groups of later rows."
        )
    return tuple(locate(name, X) for name in by)


def _are_columns(by: Labels, X: Features) -> bool:
    """Tell a list of column names from a list with a label for each row.

    A short list that is neither counts as names, so that the error says which one X lacks.
    """
    if not (isinstance(by, list | tuple) and by and all(isinstance(v, str) for v in by)):
        return False
    return set(by) <= set(columns_in(X)) or len(by) < min(count_rows(X), len(columns_in(X)))


def locate(by: By, X: Features, what: str = "by") -> Source:
    """Note a column's name and position, so that it is found in frames and arrays."""
    if by is None or callable(by):
        return by
    names, shape = columns_in(X), table_shape(X)
    if isinstance(by, str):
        if names.count(by) != 1:
            found = shown_columns(names, by)
            raise ValueError(f"{what}={by!r} must name one column of X, which has {found}.")
        return [by, names.index(by)]
    if isinstance(by, bool) or not isinstance(by, Integral):
        raise ValueError(
            "by must be the name or the position of a column of X, or a function from X "
            f"to group labels, got a {type(by).__name__}."
        )
    if len(shape) != 2 or not -shape[1] <= by < shape[1]:
        raise ValueError(f"{what}={by} is not a column of X, which has shape {shape}.")
    position = int(by) % shape[1]
    if names and isinstance(names[position], str) and names.count(names[position]) == 1:
        return [str(names[position]), position]
    return [None, position]


def read_groups(source: Source, X: Features) -> list[Hashable]:
    """Return the group of each row of X."""
    if isinstance(source, tuple):
        return _combined([read_groups(column, X) for column in source])
    if callable(source):
        return group_labels(source(X), count_rows(X))
    assert source is not None
    name, position = source
    return group_labels(read_column(X, name, position), count_rows(X))


def _combined(columns: list[list[Hashable]]) -> list[Hashable]:
    """Return one column's labels as they are, and those of several as tuples."""
    if len(columns) == 1:
        return columns[0]
    return list(zip(*columns, strict=True))


def read_column(X: Features, name: str | None, position: int) -> Labels:
    """Return one column: of a frame by its name if there is one, else by position."""
    if columns := columns_in(X):
        if name is not None and name not in columns:
            raise ValueError(f"X lacks the column {name!r}, which the model reads.")
        return take_columns(X, position if name is None else columns.index(name))
    if sparse.issparse(X):
        return X.tocsr()[:, [position]].toarray()
    return X[:, position] if hasattr(X, "shape") else [row[position] for row in X]


def group_labels(values: Labels, n_rows: int, name: str = "by") -> list[Hashable]:
    """Return plain Python labels, which compare alike whatever container held them."""
    if len(getattr(values, "shape", ())) == 2:  # Several columns give tuples.
        columns = [
            group_labels(read_column(values, None, i), n_rows, name)
            for i in range(values.shape[1])
        ]
        return _combined(columns)
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise ValueError(f"{name} must give one group for each row, got {values!r}.")
    if len(values) != n_rows:
        raise ValueError(
            f"{name} must give a group for each of {n_rows} rows, got {len(values)}."
        )
    labels = cells_in(values)
    try:
        set(labels)
    except TypeError as error:
        raise ValueError(f"{name} must give labels such as strings: {error}.") from error
    labels[is_missing(labels)] = None
    return [v.item() if isinstance(v, np.generic) else v for v in labels]


def distinct_groups(labels: list[Hashable]) -> list[Hashable]:
    """Return the groups in order, with the missing one last."""
    present: list = list(set(labels) - {None})
    try:
        present.sort()
    except TypeError:  # Labels of mixed types have no order of their own.
        present.sort(key=repr)
    warn_of_lookalikes(present, "by")
    if None in labels:
        present.append(None)
    return present


def group_codes(labels: list[Hashable], groups: list[Hashable]) -> np.ndarray:
    """Return each label's index in `groups`, or ``len(groups)`` for a new one."""
    codes = Names(groups).places(labels)
    new = set(compress(labels, codes == len(groups)))
    if None in new and len(labels) >= FEWEST_IN_A_BATCH and set(labels) == {None}:
        warn(
            f"The group of all {len(labels):,} rows is missing, and none was at fit. Give "
            f"groups such as {shown(groups)}."
        )
    if new := new - {None}:
        were_text = {isinstance(group, str) for group in groups if group is not None}
        are_text = {isinstance(label, str) for label in new}
        if were_text and were_text.isdisjoint(are_text):
            warn(
                f"The groups {shown(list(new))} count as new, because they differ in type "
                f"from those of fit, {shown(groups)}."
            )
    return codes


def group_numbers(groups: Labels, rows: np.ndarray) -> np.ndarray | None:
    """Turn `fit`'s ``groups`` of the masked rows into ids, in order of first appearance."""
    if groups is None:
        return None
    labels = list(compress(group_labels(groups, len(rows), "groups"), rows))
    numbers: dict[object, int] = {}
    # Nothing is known of a row without a group, so it is a group of its own.
    keys = (object() if label is None else label for label in labels)
    codes = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    warn_of_lookalikes(numbers, "groups")
    if len(numbers) < 2:
        raise ValueError(
            f"groups must have at least 2 groups to hold one out, got only {labels[0]!r}."
        )
    return codes
