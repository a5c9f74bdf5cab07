"""The columns that the user names in ``categorical_features`` and ``text_features``."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._inputs.names import shown_columns
from .column import RawTable


def as_declared(raw: RawTable, categorical_features: Any, text_features: Any) -> RawTable:
    """Mark the columns as the user declares them. A matrix with no marks stays whole."""
    codes = _marks(categorical_features, "categorical_features", "from_dtype", raw)
    texts = _marks(text_features, "text_features", "auto", raw)
    if raw.is_matrix and not any(codes + texts):
        return raw
    if sparse.issparse(raw.data):
        given = f"text_features={text_features!r}"
        if any(codes):
            given = f"categorical_features={categorical_features!r}"
        raise ValueError(
            f"{given} needs dense input: a sparse matrix cannot tell the code 0 from an "
            "empty cell."
        )
    columns = []
    for column, is_code, is_text in zip(raw.columns, codes, texts, strict=True):
        if is_code and is_text:
            raise ValueError(
                f"Column {column.name!r} is in both categorical_features and "
                "text_features. Name it in one: a text that often repeats counts as a "
                "category anyway."
            )
        if is_code is None:  # Its dtype decides.
            is_code = column.is_categorical
        columns.append(replace(column, is_categorical=is_code, is_text=is_text))
    return replace(raw, data=columns)


def _marks(value: Any, parameter: str, default: str, raw: RawTable) -> list[bool | None]:
    """Say of each column whether a parameter names it, or None if it has its default."""
    width = raw.shape[1]
    if value is None:
        return [False] * width
    if isinstance(value, str) and value == default:
        return [None] * width
    given = np.asarray(value)
    if given.dtype == bool and given.shape == (width,):
        return given.tolist()
    if given.ndim != 1 or given.dtype == bool:
        raise ValueError(
            f'{parameter} must be "{default}", None, a list of names or positions, or a '
            f"mask of {width} columns, got {value!r}."
        )
    marks: list[bool | None] = [False] * width
    for key in given.tolist():
        marks[_position(key, parameter, raw)] = True
    return marks


def _position(key: object, parameter: str, raw: RawTable) -> int:
    if raw.names and isinstance(key, str) and key in raw.names:
        return raw.names.index(key)
    if isinstance(key, int) and 0 <= key < raw.shape[1]:
        return key
    raise ValueError(
        f"{parameter} has {key!r}, which is neither the name nor the position of one of "
        f"the {raw.shape[1]} columns of X. It has {shown_columns(raw.names, key)}."
    )
