"""The table encoder: any frame, array or list of rows to one matrix of numbers.

The matrix has one column for each column of X, in the same order, with NaN for a missing
value. Dates and durations are in seconds. A category is its code: 0 for the commonest, 1
for the next, and NaN for one that is rare, new or missing. A column of ids has no codes.
Numeric arrays and sparse matrices pass through with their dtype and without a copy, so
never write into the matrix.
"""

from dataclasses import replace
from typing import Any, TypedDict

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._inputs.cells import MISSING, NUMBER
from .._inputs.containers import as_frame, as_ticks
from .._inputs.types import Estimator, Features, Matrix
from . import categories, dates, numbers
from .categories import CATEGORY, with_new_levels
from .column import Column, Description

# Each has the `KINDS` that it can `read`. The first to `recognise` a column takes it.
_OWNERS = numbers, dates, categories
_READERS = {kind: owner.read for owner in _OWNERS for kind in owner.KINDS}
_PLAIN = Description(kind=NUMBER, blanks=[])


class Table(TypedDict):
    """What is saved of the columns."""

    names: list[str] | None
    columns: list[Description]  # Of those that are not plain numbers.
    # If given, polars' times are read as bare integers of the unit that lies near these.
    tick_centers: np.ndarray | None


def fit_table(
    estimator: Estimator,
    X: Features,
    categorical_features: Any = "from_dtype",
    rows: np.ndarray | None = None,
) -> tuple[Table, Matrix]:
    """Learn the columns from X, or from the `rows` of it that a mask keeps, and read them.

    Sets the estimator's ``n_features_in_`` and ``feature_names_in_``.
    """
    names, data = _open(X)
    _check_names(estimator, X, data, reset=True)
    if rows is not None:
        data = _take(data, rows)
    marked = _marked(categorical_features, names, data)
    table: Table = {"names": names, "columns": [], "tick_centers": None}
    if sparse.issparse(data) or not (isinstance(data, list) or marked.any()):
        if marked.any():
            raise ValueError(
                f"categorical_features={categorical_features!r} needs dense input: a "
                "sparse matrix cannot tell the code 0 from an empty cell."
            )
        return table, _finite(data, names)
    data = _columns(data)
    for index, column in enumerate(data):
        if (
            description := _describe(replace(column, is_categorical=marked[index]))
        ) != _PLAIN:
            table["columns"].append(description | {"index": index})
    return table, _read(data, table)


def read_table(estimator: Estimator, X: Features, table: Table) -> Matrix:
    """Check X against the columns of fit, and read it as they were read."""
    return _read(_open_known(estimator, X, table), table)


def extend_table(
    estimator: Estimator, X: Features, table: Table, rows: np.ndarray, most_levels: int
) -> tuple[Table, Matrix]:
    """Read the masked rows of a stream's batch, and learn what they show first.

    That is new categories, up to `most_levels` in a column, and the kind of a column that
    has been empty so far. Codes that were given keep their meaning.
    """
    data = _take(_open_known(estimator, X, table), rows)
    if table["columns"] and rows.any():
        data, columns = _columns(data), []
        for known in table["columns"]:
            column = data[known["index"]]
            if known["kind"] == MISSING:
                known = known | _describe(column)
            if known["kind"] == CATEGORY and known["n_levels"] < most_levels:
                known = with_new_levels(column, known, most_levels)
            columns.append(known)
        table = table | {"columns": columns}
    return table, _read(data, table)


def n_levels(table: Table) -> dict[int, int]:
    """Return the number of codes in each column of categories, by its position."""
    return {c["index"]: c["n_levels"] for c in table["columns"] if c["kind"] == CATEGORY}


def date_columns(table: Table) -> list[int]:
    """Return the positions of the columns of dates and times."""
    return [c["index"] for c in table["columns"] if c["kind"] in dates.KINDS]


def _describe(column: Column) -> Description:
    return next(filter(None, (owner.recognise(column) for owner in _OWNERS)))


def _open(X: Features) -> tuple[list[str] | None, Matrix | list[Column]]:
    """Return the column names, and X as a numeric matrix or else as columns."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return None, X
    if (frame := as_frame(X)) is None:
        return None, _open_array(X)
    named = all(isinstance(name, str) for name in frame.columns)
    names = list(map(str, frame.columns)) if named else None
    if 0 in frame.shape or hasattr(getattr(X, "sparse", None), "to_coo"):
        return names, _open_array(X)
    return names, [_column(series) for series in frame.iter_columns()]


def _column(series: Any) -> Column:
    dtype, values = series.dtype, series.to_numpy()
    if values.ndim > 1 or values.dtype.kind == "c":
        raise ValueError(
            f"Column {series.name!r} must hold real numbers, text, dates or durations, "
            f"got cells such as {values[0]!r}."
        )
    has_zone = getattr(dtype, "time_zone", None) is not None
    return Column(
        series.name, values, has_zone, isinstance(dtype, nw.Categorical | nw.Enum)
    )


def _open_array(X: Features) -> Matrix | list[Column]:
    flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if flat and not sparse.issparse(X) and isinstance(text := next(iter(X), None), str):
        raise ValueError(
            f"X must be a table, got one text for each row, such as {text[:40]!r}. Put the "
            "model after the encoder of that text, such as TfidfVectorizer, in a Pipeline."
        )
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers into text.
    # Integers stay as they are: a float copy could be eight times as large.
    X = check_array(X, "csr", dtype=None, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X if X.dtype.kind in "biuf" else _columns(X)


def _open_known(estimator: Estimator, X: Features, table: Table) -> Matrix | list[Column]:
    centers = table["tick_centers"]
    names, data = _open(X if centers is None else as_ticks(X, centers))
    if names != table["names"] or _width(data) != estimator.n_features_in_:
        _check_names(estimator, X, data, reset=False)
        # Older scikit-learn sees no names in a recent polars frame.
        if names and table["names"]:
            raise ValueError(
                "The feature names must be those of fit, in the same order: "
                f"expected {table['names']}, got {names}."
            )
    return data


def _check_names(estimator: Estimator, X: Features, data: Any, reset: bool) -> None:
    shaped = X if hasattr(X, "shape") else np.empty((1, _width(data)))
    validate_data(estimator, shaped, reset=reset, skip_check_array=True)


def _marked(categorical_features: Any, names: list[str] | None, data: Any) -> np.ndarray:
    """Return the mask of the columns that the user says are categories."""
    mask = np.zeros(_width(data), dtype=bool)
    if isinstance(categorical_features, str) and categorical_features == "from_dtype":
        mask[:] = [c.is_categorical for c in data] if isinstance(data, list) else False
        return mask
    given = np.asarray([] if categorical_features is None else categorical_features)
    if given.dtype == bool and given.shape == mask.shape:
        return given
    if given.ndim != 1 or given.dtype == bool:
        raise ValueError(
            'categorical_features must be "from_dtype", None, a list of names or '
            f"positions, or a mask of {len(mask)} columns, got {categorical_features!r}."
        )
    for key in given.tolist():
        if names and key in names:
            key = names.index(key)
        if not (isinstance(key, int) and 0 <= key < len(mask)):
            raise ValueError(
                f"categorical_features has {key!r}, which is neither the name nor the "
                f"position of one of the {len(mask)} columns of X."
            )
        mask[key] = True
    return mask


def _read(data: Matrix | list[Column], table: Table) -> Matrix:
    if not (isinstance(data, list) or table["columns"]):
        return _finite(data, table["names"])
    data = _columns(data)
    described = {column["index"]: column for column in table["columns"]}
    matrix = np.empty((len(data[0].values), len(data)))
    for index, column in enumerate(data):
        description = described.get(index, _PLAIN)
        matrix[:, index] = _READERS[description["kind"]](column, description)
    return _finite(matrix, table["names"])


def _finite(X: Matrix, names: list[str] | None) -> Matrix:
    infinite = np.isinf(X.data if sparse.issparse(X) else X)
    if infinite.any():
        index = int(
            (X.indices[infinite] if sparse.issparse(X) else infinite.nonzero()[1])[0]
        )
        raise ValueError(
            f"Input X contains infinity in column {names[index] if names else index!r}. "
            "Give a finite number, or NaN for a missing value."
        )
    return X


def _columns(data: Matrix | list[Column]) -> list[Column]:
    if isinstance(data, list):
        return data
    dense = data.toarray() if sparse.issparse(data) else data
    return [Column(index, values) for index, values in enumerate(dense.T)]


def _take(data: Matrix | list[Column], rows: np.ndarray) -> Matrix | list[Column]:
    n_rows = len(data[0].values) if isinstance(data, list) else data.shape[0]
    if n_rows != len(rows):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"[{n_rows}, {len(rows)}]"
        )
    if rows.all():
        return data
    return [c.take(rows) for c in data] if isinstance(data, list) else data[rows]


def _width(data: Matrix | list[Column]) -> int:
    return len(data) if isinstance(data, list) else data.shape[1]
