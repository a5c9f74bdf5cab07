"""Columns of categories: their codes, and the inputs that a model gets for them.

The commonest category has the code 0, and a rare or new one has NaN. A missing value is the
category "", so that it is told from a new one. Each common category gets an indicator (a
one-hot input), and a column with more categories gets a target encoding too.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._inputs.cells import spellings
from .._inputs.checks import warn
from .._inputs.names import loose, warn_of_lookalikes
from .._inputs.plain import saved
from .column import FEWEST_IDS, Column, Reader
from .formats import warn_of_a_format

CATEGORY, IDS = "categories", "ids"
COMMON_LEVELS = 16  # So many categories of a column get an indicator of their own.
OTHER = -1  # The code of the one indicator that all the others share.

_SPELT_NAN = "nan", "NaN"  # What a cast to text makes of a missing value.
_FEWEST_ROWS = 2  # A category of fewer rows is rare.
_SMALL_BATCH = 100  # In a smaller batch of a stream, even a common category may come once.
_COMMON_AMONG_IDS = 0.05  # A value with this share of a column of ids is still a category.
_SMOOTHING = 10  # A target encoding is shrunk towards the mean by this many rows' worth.


class Level(NamedTuple):
    """One category of a training column. "Level" and "category" mean the same here."""

    names: list[str]  # Its own spelling, and then any other, such as "7" for "07".
    n_rows: int

    @property
    def is_missing(self) -> bool:
        return self.names == [""]


@saved
@dataclass(frozen=True)
class CategoryReader(Reader):
    """Reads categories as codes. It takes any column."""

    levels: dict[str, int]  # From each spelling of a category to its code.
    kind: str = CATEGORY

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        levels = count_levels(column)
        filled = [level for level in levels if not level.is_missing]
        n_cells = sum(level.n_rows for level in filled)
        n_unique = sum(level.n_rows == 1 for level in filled)
        has_warned = not column.is_categorical and warn_of_a_format(column)
        if n_unique <= max(FEWEST_IDS, n_cells / 2):
            names = [level.names[0] for level in filled]
            warn_of_lookalikes(names, f"Column {column.name!r}")
            return cls(level_codes(levels, _FEWEST_ROWS))
        if not has_warned:
            warn(
                f"Column {column.name!r} looks like ids or free text: {n_unique:,} of its "
                f"{n_cells:,} values, such as {filled[-1].names[0][:40]!r}, occur once. "
                "They are ignored. Drop the column, name it in text_features if it holds "
                "text, or parse it if it holds numbers or dates."
            )
        fewest = max(_FEWEST_ROWS, _COMMON_AMONG_IDS * len(column.values))
        return cls(level_codes(levels, fewest), IDS)

    def read(self, column: Column) -> np.ndarray:
        cells, places = column.distinct
        return np.fromiter(map(self._code, cells), np.float64)[places]

    def extend(self, column: Column) -> Reader:
        """Give codes to new categories, until `COMMON_LEVELS` are given."""
        if self.n_levels >= COMMON_LEVELS:
            return self
        fewest = _FEWEST_ROWS
        if len(column.values) < _SMALL_BATCH:
            fewest = 1
        codes, next_code = dict(self.levels), self.n_levels
        for level in count_levels(column):
            if next_code == COMMON_LEVELS or level.n_rows < fewest:
                break
            is_new = np.isnan(self._code(level.names[0])) and level.names[-1] not in codes
            if is_new and not level.is_missing:
                codes |= dict.fromkeys(level.names, next_code)
                next_code += 1
        return replace(self, levels=codes)

    def commonest(self, n_levels: int) -> "CategoryReader":
        """Return a reader that has forgotten all but so many categories."""
        levels = {name: code for name, code in self.levels.items() if code < n_levels}
        return replace(self, levels=levels)

    @cached_property
    def n_levels(self) -> int:
        return max(self.levels.values(), default=-1) + 1

    def _code(self, cell: object) -> float:
        """Find a cell by its exact spelling, or else apart from case and outer spaces."""
        if type(cell) is str and cell in self.levels:  # Most cells need no parsing.
            return self.levels[cell]
        names = spellings(cell)
        for name in names:
            if name in self.levels:
                return self.levels[name]
        if names[0] in _SPELT_NAN:
            return self._loose_levels.get("", np.nan)
        return self._loose_levels.get(loose(names[0]), np.nan)

    @cached_property
    def _loose_levels(self) -> dict[str, float]:
        """The code of each `loose` spelling, or NaN if it is that of several categories."""
        codes: dict[str, float] = {}
        for name, code in self.levels.items():
            key = loose(name)
            if codes.setdefault(key, code) != code:
                codes[key] = np.nan
        return codes


def count_levels(column: Column) -> list[Level]:
    """Return the categories of a column: commonest first, and ties by name."""
    cells, places = column.distinct
    # Distinct cells, such as None and NaN, may be one category.
    n_rows: Counter[str] = Counter()
    all_names = {}
    for cell, count in zip(cells, np.bincount(places).tolist(), strict=True):
        names = spellings(cell)
        n_rows[names[0]] += count
        all_names[names[0]] = names
    ranked = sorted(sorted(n_rows), key=n_rows.__getitem__, reverse=True)
    return [Level(all_names[name], n_rows[name]) for name in ranked]


def level_codes(levels: list[Level], fewest: float) -> dict[str, int]:
    """Give a code to the spellings of each category that has at least `fewest` rows."""
    kept = [level for level in levels if level.n_rows >= fewest]
    codes = {level.names[0]: code for code, level in enumerate(kept)}
    for code, level in enumerate(kept):
        # "07" also goes by "7", unless that is a category of its own.
        codes.setdefault(level.names[-1], code)
    return codes


@saved
@dataclass(frozen=True)
class Indicators:
    """The centred one-hot inputs of all the columns. Each array has one entry an input."""

    columns: np.ndarray  # Positions in the matrix.
    codes: np.ndarray  # The category that it marks, or `OTHER`.
    means: np.ndarray  # Over the training rows.
    unknown: np.ndarray  # Its centred value for a rare or new category.

    @classmethod
    def none(cls) -> "Indicators":
        codes, means = np.zeros(0, np.intp), np.zeros(0, np.float32)
        return cls(codes, codes, means, means)

    def extend(self, X: np.ndarray, readers: dict[int, CategoryReader]) -> "Indicators":
        """Add an indicator for each code in these columns of a matrix that has none yet."""
        known = set(zip(self.columns.tolist(), self.codes.tolist(), strict=True))
        new = []
        for column, reader in readers.items():
            codes, counts = np.unique(_indicator_codes(X[:, column]), return_counts=True)
            if codes.tolist() == [OTHER]:  # A column of ids needs no input.
                continue
            means = counts / len(X)
            unknowns = _marks_of_a_new_category(codes, counts, reader.levels.get(""))
            for code, mean, unknown in zip(codes, means, unknowns, strict=True):
                if (column, int(code)) not in known:
                    new.append((column, code, mean, unknown - mean))
        columns, codes, means, unknowns = np.reshape(new, (-1, 4)).T
        return Indicators(
            columns=np.append(self.columns, columns.astype(np.intp)),
            codes=np.append(self.codes, codes.astype(np.intp)),
            means=np.append(self.means, means.astype(np.float32)),
            unknown=np.append(self.unknown, unknowns.astype(np.float32)),
        )

    def inputs(self, X: np.ndarray) -> np.ndarray:
        """Return the (rows, indicators) inputs of a matrix."""
        codes = X[:, self.columns]
        centred = (_indicator_codes(codes) == self.codes) - self.means
        return np.where(np.isnan(codes), self.unknown, centred)


def _indicator_codes(codes: np.ndarray) -> np.ndarray:
    """Replace each code that has no indicator of its own, and NaN, by `OTHER`."""
    return np.where(codes < COMMON_LEVELS, codes, OTHER)


def _marks_of_a_new_category(
    codes: np.ndarray, counts: np.ndarray, missing_code: int | None
) -> np.ndarray:
    """Return a value for each of one column's indicators, whose rows are counted.

    A new category is marked as `OTHER`, and as the mean of the common ones that are not
    missing. With no mark on those, it would look like a missing value to a model that has
    learnt that as the absence of the others.
    """
    is_other = codes == OTHER
    common_counts = counts * ~is_other * (codes != missing_code)
    return is_other + common_counts / max(common_counts.sum(), 1)


@saved
@dataclass(frozen=True)
class TargetEncoding:
    """The classes' standardised shares in each category of one column, out of fold.

    Table f is made without fold f, so that no training row's input gives its label away,
    and the last table with all rows. Each table's last line is for rare and new levels.
    """

    column: int
    tables: np.ndarray  # (folds + 1, levels + 1, inputs)

    def inputs(self, X: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """Return the (rows, inputs) of a matrix. Training rows come with their `folds`."""
        lines = _table_lines(X[:, self.column], n_levels=self.tables.shape[1] - 1)
        if folds is None:
            return self.tables[-1, lines]
        return self.tables[folds, lines]


def target_tables(
    codes: np.ndarray, y: np.ndarray, weight: np.ndarray, folds: np.ndarray, n_folds: int
) -> np.ndarray:
    """Return the `tables` of a `TargetEncoding`. The arrays are (rows,).

    scikit-learn's ``TargetEncoder`` takes no weights, and keeps no table for each fold.
    """
    n_levels, n_classes = int(np.nanmax(codes)) + 1, int(y.max()) + 1
    lines = _table_lines(codes, n_levels)
    shape = n_folds + 1, n_levels + 1
    cells = np.ravel_multi_index((folds, lines), shape)

    def sums_outside_each_fold(values: np.ndarray) -> np.ndarray:
        inside = np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        return inside.sum(axis=0) - inside  # No row is inside the last "fold".

    # (classes, inputs): each class as one-hot targets, less their means over all rows.
    targets = np.eye(n_classes)
    if n_classes == 2:
        targets = targets[:, 1:]  # The other share would only mirror it.
    targets -= np.bincount(y, weight) @ targets / weight.sum()

    # table[fold, level] = sum(weight * target) / (sum(weight) + smoothing)
    weights = sums_outside_each_fold(weight) + _SMOOTHING
    tables = np.empty((*shape, targets.shape[1]), np.float32)
    for k, target in enumerate(targets.T):
        tables[..., k] = sums_outside_each_fold(weight * target[y]) / weights

    # Standardise, but do not blow up the noise of a class whose share hardly varies.
    spread = tables[folds, lines].std(axis=0)
    least_spread = max(spread.max() / 10, 1e-3)
    return tables / np.maximum(spread, least_spread)


def _table_lines(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return np.fmin(codes, n_levels).astype(np.intp)  # fmin puts n_levels for NaN.
