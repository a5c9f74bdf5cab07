"""The table: a reader for each column, which together turn X into one matrix of numbers.

The matrix has one column for each column of X, in the same order, with NaN for a missing
value. Numeric arrays and sparse matrices pass through with their dtype and without a copy,
so never write into the matrix.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import bdtrc
from sklearn.utils.validation import validate_data

from .._inputs.checks import FEWEST_IN_A_BATCH, warn
from .._inputs.containers import cells_in, count_missing, stored_cells, table_shape
from .._inputs.names import shown
from .._inputs.plain import saved
from .._inputs.types import Estimator, Features, Matrix
from .categories import CategoryReader
from .column import Column, RawTable, Reader, open_table
from .dates import DateReader
from .declared import as_declared
from .numbers import EmptyReader, NumberReader
from .text import TextReader
from .ticks import with_ticks

# The kinds of column. The first to recognise a column takes it, and the last takes any.
READERS = TextReader, EmptyReader, NumberReader, DateReader, CategoryReader

_PLAIN = NumberReader()
# A cell is *unread* if it is missing, or a category that the table does not know. A batch
# may have twice the training rows' share of such cells in a column, and this much more.
_LEEWAY = 0.1
_CHANCE = 1e-6  # A warning needs a batch that is this unlikely even at that share.


@saved
@dataclass(frozen=True)
class Table:
    """How the columns of X are read."""

    names: list[str] | None
    readers: dict[int, Reader]  # By position. Columns of plain numbers are left out.
    # (columns,): the share of the cells that are missing or unknown in ordinary rows.
    usual_unread: np.ndarray | None = None
    tick_centers: np.ndarray | None = None  # Only in old saved models; see `ticks.py`.

    def reader(self, position: int) -> Reader:
        return self.readers.get(position, _PLAIN)

    def name(self, position: int) -> str | int:
        """Return a column's name, or its position if it has none."""
        if not self.names:
            return position
        return self.names[position]

    @property
    def categories(self) -> dict[int, CategoryReader]:
        """The readers of the columns that hold codes, by position. Texts are among them."""
        return self._readers_of(CategoryReader)

    @property
    def text_columns(self) -> list[int]:
        return list(self._readers_of(TextReader))

    @property
    def date_columns(self) -> list[int]:
        return list(self._readers_of(DateReader))

    def _readers_of(self, kind: type) -> dict[int, Any]:
        return {i: reader for i, reader in self.readers.items() if isinstance(reader, kind)}

    def open(self, estimator: Estimator, X: Features) -> RawTable:
        """Open X, and refuse other columns than those that the estimator was fitted on."""
        if self.tick_centers is not None:
            X = with_ticks(X, self.tick_centers)
        raw, width = open_table(X), estimator.n_features_in_
        if raw.names == self.names and raw.shape[1] == width:
            return raw
        if not raw.is_matrix and table_shape(X) == (width,):
            raise ValueError(
                f"X must be a table of rows, got {width} values in one dimension. Reshape "
                "your data: one row of a frame is X.iloc[[0]]."
            )
        try:  # scikit-learn raises, or warns if only one side has names.
            _check_names(estimator, raw, reset=False)
        except ValueError as error:
            if not (raw.names and self.names):
                raise
            raise ValueError(f"{error}{_differences(self.names, raw.names)}") from None
        if raw.names and self.names:  # Older scikit-learn sees no names in a polars frame.
            raise ValueError(
                "The feature names must be those of fit, in the same order. "
                + _differences(self.names, raw.names)
            )
        return raw

    def read(self, raw: RawTable) -> Matrix:
        """Return the (rows, columns) matrix."""
        matrix: Matrix = raw.data
        if self.readers or not raw.is_matrix:
            matrix = np.empty(raw.shape)
            for position, column in enumerate(raw.columns):
                matrix[:, position] = self.reader(position).read(column)
        if np.isinf(stored_cells(matrix)).any():
            cells = sparse.coo_array(matrix)
            position = int(cells.col[np.isinf(cells.data)][0])
            raise ValueError(
                f"Input X contains infinity in column {self.name(position)!r}. "
                "Give a finite number, or NaN for a missing value."
            )
        return matrix

    def admit(self, raw: RawTable) -> "Table":
        """Let a table that was fitted on some of these rows read all of them."""
        if raw.is_matrix:
            return self
        readers = [self.reader(i).admit(column) for i, column in enumerate(raw.columns)]
        return replace(self, readers=_without_plain(readers))

    def extend(self, raw: RawTable) -> "Table":
        """Learn from a stream's batch: new categories, and columns that were empty so far.

        Codes that were given keep their meaning.
        """
        readers = {}
        for position, reader in self.readers.items():
            column = raw.column(position)
            if isinstance(reader, EmptyReader):  # It is too late to add a text model.
                reader = _recognise(replace(column, is_text=False))
            readers[position] = reader.extend(column)
        return replace(self, readers=readers)

    def with_usual_unread(self, matrix: Matrix) -> "Table":
        """Return a table whose `check_batch` takes rows like these for ordinary."""
        if sparse.issparse(matrix):
            return self
        counts = self._count_unread(matrix)
        for position in self.categories:
            # Leave one row out, as if it were new: a category of two rows is then rare.
            sizes = np.unique(matrix[:, position], return_counts=True)[1]
            counts[position] += 2 * (sizes == 2).sum()
        return replace(self, usual_unread=np.minimum(counts / len(matrix), 1))

    def check_batch(self, matrix: Matrix, raw: RawTable) -> None:
        """Warn if far more of a column is unknown or missing than in training."""
        n_rows, usual = matrix.shape[0], self.usual_unread
        if n_rows < FEWEST_IN_A_BATCH or usual is None or sparse.issparse(matrix):
            return
        counts = self._count_unread(matrix)
        allowed = np.minimum(2 * usual + _LEEWAY, (1 + usual) / 2)  # Always below 1.
        odd = np.flatnonzero(counts > n_rows * allowed)
        # The binomial tail: the chance of so many or more at the allowed share.
        odd = odd[bdtrc(counts[odd] - 1, n_rows, allowed[odd]) < _CHANCE]
        if not len(odd):
            return
        first, *others = odd.tolist()
        column, example = raw.column(first), [None]
        unknown = np.isnan(matrix[:, first])
        if unknown.any() and first not in self.text_columns:
            example = cells_in(column.values[unknown][:1]).tolist()
        more = ""
        if others:
            more = f" So are {shown([self.name(i) for i in others])}."
        warn(
            f"Column {column.name!r} is unknown or missing in {counts[first]:,} of these "
            f"{n_rows:,} rows, such as {shown(example)[1:-1]}, against {usual[first]:.0%} "
            f"of the training rows.{more} The answers may be far off. Give the values as "
            "they were spelt at fit, or fit again on such rows."
        )

    def _count_unread(self, matrix: np.ndarray) -> np.ndarray:
        """Return the (columns,) counts of cells that are missing or unknown."""
        counts = count_missing(matrix)
        counts[self.text_columns] = 0  # A new text has no code, and is read all the same.
        for position, reader in self.categories.items():
            missing_code = reader.levels.get("")
            if missing_code is not None:
                counts[position] += np.count_nonzero(matrix[:, position] == missing_code)
        return counts


def fit_table(
    estimator: Estimator,
    raw: RawTable,
    categorical_features: Any = "from_dtype",
    text_features: Any = "auto",
) -> tuple[Table, Matrix]:
    """Recognise the columns, and return the table with their matrix.

    Sets the estimator's ``n_features_in_`` and ``feature_names_in_``.
    """
    _check_names(estimator, raw, reset=True)
    raw = as_declared(raw, categorical_features, text_features)
    readers = []
    if not raw.is_matrix:
        readers = [_recognise(column) for column in raw.columns]
    table = Table(raw.names, _without_plain(readers))
    matrix = table.read(raw)
    return table.with_usual_unread(matrix), matrix


def _recognise(column: Column) -> Reader:
    for kind in READERS:
        reader = kind.recognise(column)
        if reader is not None:
            return reader
    raise AssertionError("The last of READERS must take any column.")


def _without_plain(readers: list[Reader]) -> dict[int, Reader]:
    return {position: r for position, r in enumerate(readers) if r != _PLAIN}


def _check_names(estimator: Estimator, raw: RawTable, reset: bool) -> None:
    """Let scikit-learn record or check the names and the number of the columns."""
    shaped = raw.source
    if len(getattr(shaped, "shape", ())) != 2:  # Lists, or documents.
        shaped = np.empty((1, raw.shape[1]))
    validate_data(estimator, shaped, reset=reset, skip_check_array=True)


def _differences(fitted: list[str], given: list[str]) -> str:
    """Name the columns that differ in quotes, in which a stray space can be seen."""
    lacking, new = sorted(set(fitted) - set(given)), sorted(set(given) - set(fitted))
    if lacking or new:
        return f"X lacks the columns {shown(lacking)}, and has the others {shown(new)}."
    return f"Expected {shown(fitted)}, got {shown(given)}."
