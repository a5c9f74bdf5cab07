"""Columns of numbers and durations, and columns with nothing in them."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from .._inputs.cells import DURATION, MISSING, NUMBER, TEXT, text_of
from .._inputs.checks import warn
from .._inputs.plain import saved
from .column import FEWEST_IDS, Column, Reader
from .formats import warn_of_a_format

# "id", "customer_id" or "customerId", but not "paid".
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")


@saved
@dataclass(frozen=True)
class NumberReader(Reader):
    """Reads numbers as they are, and durations as seconds."""

    kind: str = NUMBER
    blanks: list[str] = field(default_factory=list)  # Texts such as "n/a", read as NaN.

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        if column.numeric_kind not in (NUMBER, DURATION) or _are_ids(column):
            return None
        return cls(column.numeric_kind).admit(column)

    def read(self, column: Column) -> np.ndarray:
        """Refuse any other kind of cell, so that a change of format cannot pass unseen."""
        if self.kind == NUMBER and column.values.dtype.kind in "biuf":
            return column.values
        numbers, cells_by_kind = column.parsed
        blanks = set(self.blanks)
        for kind, cells in cells_by_kind.items():
            if kind == self.kind:
                continue
            strays = [cell for cell in cells if text_of(cell) not in blanks]
            if strays:
                raise ValueError(
                    f"Column {column.name!r} held {self.kind} at fit, but now holds "
                    f"{kind}, such as {strays[0]!r}. Give {self.kind}, and None for a "
                    "missing value."
                )
        return numbers

    def admit(self, column: Column) -> Reader:
        """Take the texts among these numbers for missing values, and say so."""
        texts = column.parsed.cells_by_kind.get(TEXT, [])
        blanks = set(map(text_of, texts))
        if blanks <= set(self.blanks):
            return self
        if not warn_of_a_format(column):
            warn(
                f"Column {column.name!r} is read as {self.kind}, and its text, such as "
                f"{texts[0]!r}, as missing values. Clean it to say so, or name it in "
                "categorical_features if it holds categories."
            )
        return replace(self, blanks=sorted(blanks.union(self.blanks)))


@saved
@dataclass(frozen=True)
class EmptyReader(Reader):
    """Nothing was learnt from a column without values, so it may hold anything later."""

    kind = MISSING

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        if column.numeric_kind != MISSING:
            return None
        return cls()

    def read(self, column: Column) -> np.ndarray:
        return np.full(len(column.values), np.nan)


def _are_ids(column: Column) -> bool:
    """Distinct whole numbers may well be amounts, so the name must say "id" too."""
    has_id_name = isinstance(column.name, str) and _ID_NAME.search(column.name)
    if column.numeric_kind != NUMBER or not has_id_name:
        return False
    numbers = column.parsed.numbers
    are_whole = bool((numbers == np.round(numbers.astype(float))).all())
    are_distinct = len(np.unique(numbers)) == len(numbers)
    return are_whole and are_distinct and len(numbers) > FEWEST_IDS
