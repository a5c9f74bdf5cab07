"""What the user says of the columns, in `categorical_features` and `text_features`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._inputs.types import Matrix
from .column import Column, as_columns, width_of


def as_declared(
    data: Matrix | list[Column], names: list[str] | None, categorical: Any, text: Any
) -> Matrix | list[Column]:
    """Mark the columns. A matrix of which nothing is said stays as it is."""
    codes = _mask(categorical, "categorical_features", "from_dtype", names, width_of(data))
    texts = _mask(text, "text_features", "auto", names, width_of(data))
    if not isinstance(data, list) and not any(codes + texts):
        return data
    if sparse.issparse(data):
        given = (
            f"categorical_features={categorical!r}"
            if any(codes)
            else f"text_features={text!r}"
        )
        raise ValueError(
            f"{given} needs dense input: a sparse matrix cannot tell the code 0 from an "
            "empty cell."
        )
    columns = []
    for column, is_code, is_text in zip(as_columns(data), codes, texts, strict=True):
        if is_code and is_text:
            raise ValueError(
                f"Column {column.name!r} is in both categorical_features and "
                "text_features. Name it in one: a text that often repeats counts as a "
                "category anyway."
            )
        is_code = column.is_categorical if is_code is None else is_code
        columns.append(replace(column, is_categorical=is_code, is_text=is_text))
    return columns


def _mask(
    value: Any, name: str, default: str, names: list[str] | None, width: int
) -> list[bool | None]:
    """Say of each column whether it is named, or None where that is left to us."""
    if isinstance(value, str) and value == default:
        return [None] * width
    given = np.asarray([] if value is None else value)
    if given.dtype == bool and given.shape == (width,):
        return given.tolist()
    if given.ndim != 1 or given.dtype == bool:
        raise ValueError(
            f'{name} must be "{default}", None, a list of names or positions, or a mask of '
            f"{width} columns, got {value!r}."
        )
    mask: list[bool | None] = [False] * width
    for key in given.tolist():
        if names and key in names:
            key = names.index(key)
        if not (isinstance(key, int) and 0 <= key < width):
            raise ValueError(
                f"{name} has {key!r}, which is neither the name nor the position of one of "
                f"the {width} columns of X."
            )
        mask[key] = True
    return mask
