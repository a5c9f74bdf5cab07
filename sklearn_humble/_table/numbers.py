"""Columns of numbers and durations, and columns with nothing in them."""

import re

import numpy as np

from .._inputs.cells import DURATION, MISSING, NUMBER, TEXT, text_of
from .._inputs.checks import warn
from .column import FEWEST_IDS, Column, Description

KINDS = NUMBER, DURATION, MISSING

_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")


def recognise(column: Column) -> Description | None:
    """Describe the column if it is of this kind."""
    if column.measure not in KINDS or _are_ids(column):
        return None
    return describe_measure(column)


def describe_measure(column: Column) -> Description:
    """Describe a column that has a `measure`, and warn of any text in it."""
    if texts := column.parsed[1].get(TEXT, []):
        warn(
            f"Column {column.name!r} is read as {column.measure}, and its text, such as "
            f"{texts[0]!r}, as missing values. Clean it to say so, or name it in "
            "categorical_features if it holds categories."
        )
    return Description(kind=str(column.measure), blanks=sorted(map(text_of, texts)))


def read(column: Column, description: Description) -> np.ndarray:
    """Return the (rows,) numbers or seconds, with NaN for what is missing."""
    kind = description["kind"]
    if kind == MISSING:  # Nothing was learnt from it, so it may hold anything.
        return np.full(len(column.values), np.nan)
    floats, kinds = column.parsed
    for other in kinds.keys() - {kind}:
        blanks = set(description["blanks"])
        if strays := [cell for cell in kinds[other] if text_of(cell) not in blanks]:
            raise ValueError(
                f"Column {column.name!r} held {kind} at fit, but now holds {other}, such "
                f"as {strays[0]!r}. Give {kind}, and None for a missing value."
            )
    return floats


def _are_ids(column: Column) -> bool:
    """Distinct whole numbers may well be amounts, so the name must say "id" too."""
    name, floats = column.name, column.parsed[0]
    if column.measure != NUMBER or not (isinstance(name, str) and _ID_NAME.search(name)):
        return False
    whole = bool((floats == np.round(floats.astype(float))).all())
    return whole and len(np.unique(floats)) == len(floats) > FEWEST_IDS
