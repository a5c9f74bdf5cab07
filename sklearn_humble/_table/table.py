"""The table encoder: any frame, array or list of rows to one matrix of numbers.

The matrix has one column for each column of X, in the same order, with NaN for a missing
value. Dates and durations are in seconds. A category is its code: 0 for the commonest, 1
for the next, and NaN for one that is rare, new or missing. A column of ids has no codes.
Numeric arrays and sparse matrices pass through with their dtype and without a copy, so
never write into the matrix.

A fitted *table* is plain saved state, a dict of

- `names`: the column names, or None;
- `columns`: a description, as in `columns.py`, of each column that is not plain numbers;
- `tick_centers`, only if it was migrated from format 1; see `ticks.py`.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._inputs.cells import DATE, MISSING, MOMENT, NUMBER
from .._inputs.containers import as_frame, as_ticks
from .._inputs.types import Estimator, Features, Matrix, State
from .column import CATEGORY, Column, describe, read, with_new_levels

_PLAIN: State = {"kind": NUMBER, "blanks": []}


def fit_table(
    estimator: Estimator,
    X: Features,
    categorical_features: Any = "from_dtype",
    rows: np.ndarray | None = None,
) -> tuple[State, Matrix]:
    """Learn the columns from X, or from the `rows` of it that a mask keeps, and read them.

    Sets the estimator's ``n_features_in_`` and ``feature_names_in_``.
    """
    names, data = _open(X)
    _check_names(estimator, X, data, reset=True)
    if rows is not None:
        data = _take(data, rows)
    marked = _marked(categorical_features, names, data)
    table: State = {"names": names, "columns": []}
    if sparse.issparse(data) or not (isinstance(data, list) or marked.any()):
        if marked.any():
            raise ValueError(
                f"categorical_features={categorical_features!r} needs dense input: a "
                "sparse matrix cannot tell the code 0 from an empty cell."
            )
        return table, _finite(data, names)
    data = _columns(data)
    for index, column in enumerate(data):
        if (description := describe(column, marked[index])) != _PLAIN:
            table["columns"].append({"index": index, **description})
    return table, _read(data, table)


def read_table(estimator: Estimator, X: Features, table: State) -> Matrix:
    """Check X against the columns of fit, and read it as they were read."""
    return _read(_open_known(estimator, X, table), table)


def extend_table(
    estimator: Estimator, X: Features, table: State, rows: np.ndarray, most_levels: int
) -> tuple[State, Matrix]:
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
                known = known | describe(column, column.is_categorical)
            if known["kind"] == CATEGORY and known["n_levels"] < most_levels:
                known = with_new_levels(column, known, most_levels)
            columns.append(known)
        table = table | {"columns": columns}
    return table, _read(data, table)


def table_of_format_1(names: list[str] | None, centers: np.ndarray) -> State:
    """Return the table of a model of release 0.1.0, which took every column for numbers."""
    return {"names": names, "columns": [], "tick_centers": centers}


def n_levels(table: State) -> dict[int, int]:
    """Return the number of codes in each column of categories, by its position."""
    return {c["index"]: c["n_levels"] for c in table["columns"] if c["kind"] == CATEGORY}


def date_columns(table: State) -> list[int]:
    """Return the positions of the columns of dates and times."""
    return [c["index"] for c in table["columns"] if c["kind"] in (DATE, MOMENT)]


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


def _open_known(estimator: Estimator, X: Features, table: State) -> Matrix | list[Column]:
    names, data = _open(
        as_ticks(X, table["tick_centers"]) if "tick_centers" in table else X
    )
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


def _read(data: Matrix | list[Column], table: State) -> Matrix:
    if not (isinstance(data, list) or table["columns"]):
        return _finite(data, table["names"])
    data = _columns(data)
    described = {column["index"]: column for column in table["columns"]}
    matrix = np.empty((len(data[0].values), len(data)))
    for index, column in enumerate(data):
        matrix[:, index] = read(column, described.get(index, _PLAIN))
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
