"""X opened as columns, whatever its container, and the base of what reads a column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._inputs.cells import MISSING, MOMENT, NUMBER, TEXT, parse, times_in_seconds
from .._inputs.containers import as_array, cells_in, column_names, dense
from .._inputs.frames import FrameColumn, open_frame
from .._inputs.names import is_null
from .._inputs.types import Features, Matrix

# A column holds ids or free text if most of its cells, and more than this many, are unique.
FEWEST_IDS = 20
# Text among numbers stands for missing values if it has few spellings or few cells.
_MOST_BLANKS = 10
_MOST_BLANK_SHARE = 0.05


class Distinct(NamedTuple):
    """A column without its repeats, so that each distinct cell is looked at once."""

    cells: list[Any]
    places: np.ndarray  # (rows,): the place of each row's cell among `cells`.


class Parsed(NamedTuple):
    """What the cells of a column spell."""

    numbers: np.ndarray  # (rows,): times in seconds, and NaN for text or a missing cell.
    # For each kind that occurs, such as NUMBER or TEXT, the distinct cells of that kind. A
    # column whose dtype already says its kind gives only its first cell, for messages.
    cells_by_kind: dict[str, list[Any]]


@dataclass(frozen=True)
class Column:
    """A column as it came. `name` is its position where it has none."""

    name: object
    values: np.ndarray  # (rows,) of any dtype.
    has_zone: bool = False  # NumPy's dates have no time zone, so `values` are then UTC.
    is_categorical: bool = False  # By its dtype, or by the user's word.
    is_text: bool | None = None  # By the user's word, if there is any.
    is_document: bool = False  # Whether it came alone, as one text for each row.

    def take(self, rows: np.ndarray) -> "Column":
        """Return the column of these rows alone."""
        return replace(self, values=self.values[rows])

    @cached_property
    def distinct(self) -> Distinct:
        """The distinct cells, in the order in which they first occur."""
        if self.values.dtype.kind in "mM":
            cells = list(self.values)  # `tolist` would turn nanoseconds into integers.
        else:
            cells = self.values.tolist()
        try:
            place_of = dict.fromkeys(cells, 0)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} holds an {error}. Each cell of the X argument must "
                "be a string, a date, a duration or a number."
            ) from error
        for place, cell in enumerate(place_of):
            if type(cell) is not str and getattr(cell, "tzinfo", None):
                # When clocks go back, Python takes two times an hour apart for equal.
                return Distinct(cells, np.arange(len(cells)))
            place_of[cell] = place
        places = np.fromiter(map(place_of.__getitem__, cells), np.intp, len(cells))
        return Distinct(list(place_of), places)

    @cached_property
    def parsed(self) -> Parsed:
        """The rows as numbers, and the kinds of cell among them."""
        if self.values.dtype.kind in "biufmM":
            return self._parsed_by_dtype()
        cells, places = self.distinct
        numbers = []
        cells_by_kind: dict[str, list[Any]] = {}
        for cell in cells:
            kind, number = parse(cell)
            numbers.append(number)
            if kind != MISSING:
                cells_by_kind.setdefault(kind, []).append(cell)
        return Parsed(np.array(numbers)[places], cells_by_kind)

    def _parsed_by_dtype(self) -> Parsed:
        kind, numbers = NUMBER, self.values
        if self.values.dtype.kind in "mM":
            kind, numbers = times_in_seconds(self.values)
        if self.has_zone:
            kind = MOMENT
        present = self.values[~np.isnan(numbers)]
        if not len(present):
            return Parsed(numbers, {})
        return Parsed(numbers, {kind: [present[0]]})

    @cached_property
    def numeric_kind(self) -> str | None:
        """The one kind of number or time that the column holds, such as NUMBER or DATE.

        It is None for text and categories, and MISSING for a column without values.
        """
        if self.is_categorical:
            return None
        cells_by_kind = dict(self.parsed.cells_by_kind)
        texts = cells_by_kind.pop(TEXT, [])
        n_other_values = sum(map(len, cells_by_kind.values()))
        if texts and not self._are_blanks(texts, n_other_values):
            return None
        if len(cells_by_kind) > 1:
            first, second, *_ = (
                f"{kind}, such as {cells[0]!r}," for kind, cells in cells_by_kind.items()
            )
            raise ValueError(
                f"Column {self.name!r} mixes {first} and {second} in its cells."
            )
        return next(iter(cells_by_kind), MISSING)

    def _are_blanks(self, texts: list[Any], n_other_values: int) -> bool:
        """Tell whether these texts, such as "n/a", mark missing values among numbers."""
        if n_other_values <= len(texts):
            return False
        if len(texts) <= _MOST_BLANKS:
            return True
        cells, places = self.distinct
        marks = set(texts)
        is_text = np.array([cell in marks for cell in cells])[places]
        return bool(is_text.mean() <= _MOST_BLANK_SHARE)


class Reader:
    """Turns one kind of column into one number for each row.

    A subclass is a frozen, `@saved` dataclass of what it learnt from the training rows.
    """

    kind: str  # As `columns_` and messages call it.

    @classmethod
    def recognise(cls, column: Column) -> "Reader | None":
        """Return a fitted reader if the training column is of this kind, or else None."""
        raise NotImplementedError

    def read(self, column: Column) -> np.ndarray:
        """Return the (rows,) numbers, with NaN for a missing value."""
        raise NotImplementedError

    def admit(self, column: Column) -> "Reader":
        """Return a reader that refuses none of these rows. It was fitted on only some."""
        return self

    def extend(self, column: Column) -> "Reader":
        """Return a reader that also knows what is new in a batch of `partial_fit`."""
        return self


@dataclass(frozen=True)
class RawTable:
    """X, opened. Numeric arrays and sparse matrices stay whole, and are not copied."""

    source: Features  # As the user gave it.
    names: list[str] | None
    data: Matrix | list[Column]

    @property
    def is_matrix(self) -> bool:
        return not isinstance(self.data, list)

    @property
    def shape(self) -> tuple[int, int]:
        if isinstance(self.data, list):
            return len(self.data[0].values), len(self.data)
        return self.data.shape

    @property
    def columns(self) -> list[Column]:
        if isinstance(self.data, list):
            return self.data
        return _columns_of(self.data)

    def column(self, position: int) -> Column:
        if isinstance(self.data, list):
            return self.data[position]
        return Column(position, dense(self.data[:, [position]])[:, 0])

    def take(self, mask: np.ndarray) -> "RawTable":
        """Return the rows that a mask keeps."""
        if self.shape[0] != len(mask):
            raise ValueError(
                "Found input variables with inconsistent numbers of samples: "
                f"[{self.shape[0]}, {len(mask)}]"
            )
        if mask.all():
            return self
        if self.is_matrix:
            return replace(self, data=self.data[mask])
        return replace(self, data=[column.take(mask) for column in self.data])


def open_table(X: Features) -> RawTable:
    """Open a frame, an array, a sparse matrix, a list of rows or a list of documents."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return RawTable(X, None, X)
    if _is_sparse_frame(X):
        return RawTable(X, column_names(X), _open_array(X))
    frame = open_frame(X)
    if frame is None:
        return RawTable(X, None, _open_array(X))
    if not (frame.n_rows and frame.columns):  # scikit-learn has the message for that.
        return RawTable(X, None, _open_array(np.empty((frame.n_rows, len(frame.names)))))
    names = None
    if all(issubclass(kind, str) for kind in set(map(type, frame.names))):
        names = list(map(str, frame.names))
    return RawTable(X, names, list(map(_checked_column, frame.names, frame.columns)))


def _is_sparse_frame(X: Features) -> bool:
    """Tell whether X is a pandas frame whose columns all leave out their zeros."""
    if not (hasattr(X, "iloc") and X.ndim == 2):
        return False
    # Nearly always, the first column settles it.
    fills = (getattr(series.dtype, "fill_value", None) for _, series in X.items())
    return all(fill == 0 for fill in fills) and len(X.columns) > 0


def _checked_column(name: object, column: FrameColumn) -> Column:
    values = column.values
    if values.dtype.kind == "c":
        raise ValueError(
            f"Column {name!r} must hold real numbers, text, dates or durations, "
            f"got cells such as {values[0]!r}."
        )
    return Column(name, values, column.has_zone, column.is_categorical)


def _open_array(X: Features) -> Matrix | list[Column]:
    """Return numbers as a matrix, and anything else as columns."""
    _refuse_one_row(X)
    if isinstance(X, list | tuple):
        X = as_array(X)
    if len(getattr(X, "shape", ())) == 1 and not sparse.issparse(X):
        cells = cells_in(X)
        if len(cells) and _are_documents(cells):
            return [Column(0, cells, is_document=True)]
    # Integers stay as they are: a float copy could be eight times as large.
    X = check_array(X, "csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if X.dtype.kind in "biuf":
        return X
    return _columns_of(X)


def _refuse_one_row(X: Features) -> None:
    """Refuse a bare text, and rows that are dicts, with the way to make a table of them."""
    if isinstance(X, str | bytes):
        raise ValueError(
            f"X must have one text for each row, got the text {X[:40]!r}. Put it in a list."
        )
    row = X
    if isinstance(X, list | tuple) and X:
        row = X[0]
    if isinstance(row, dict) and not sparse.issparse(row):  # A DOK matrix is a dict too.
        raise ValueError(
            f"X must be a frame or an array, got a {type(X).__name__} of named values. "
            "Make a frame of the rows, as with pd.DataFrame([row])."
        )


def _are_documents(cells: np.ndarray) -> bool:
    """Tell a list of texts, all of which may be missing, from one row of numbers."""
    if any(isinstance(cell, str | bytes) for cell in cells):
        return True
    return bool(is_null(cells).all())


def _columns_of(matrix: Matrix) -> list[Column]:
    return [Column(position, values) for position, values in enumerate(dense(matrix).T)]
