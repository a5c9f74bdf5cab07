"""The check of a finished graph against its model.

Converters go wrong on values that typical rows lack. So the graph is also run on *probes*:
copies of some rows, with missing, unseen or zero values put in.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from onnx import ModelProto
from onnxruntime import InferenceSession
from scipy import sparse

from .._inputs.containers import as_array, as_frame, count_rows, take_rows
from .._inputs.names import is_null, shown
from .._inputs.types import Estimator, Features
from ._feed import columns_of, holds_text, make_feed, names_of, unseen_value
from ._graph import open_session

TOLERANCE = 1e-3  # In a probability.
_MOST_WRONG = 0.001  # The share of rows that rounding may send down another branch.
_CHUNK_ROWS = 512
_PROBE_ROWS = 256


def check_graph(
    graph: ModelProto, model: Estimator, X: Features, labels: np.ndarray
) -> None:
    """Raise unless the graph agrees with the model on X, which has got these labels."""
    session = open_session(graph)
    _check(graph, session, _Probe(X, labels, model.predict_proba(X), "rows of X"))
    for probe in _all_probes(model, X):
        _check(graph, session, probe)


class _Probe(NamedTuple):
    """Rows on which a graph is checked, with the model's answers."""

    X: Features
    labels: np.ndarray
    proba: np.ndarray
    description: str


def _check(graph: ModelProto, session: InferenceSession, probe: _Probe) -> None:
    """Raise unless the graph gives the model's labels and probabilities."""
    X, labels, proba, description = probe
    parts = []
    for start in range(0, len(labels), _CHUNK_ROWS):
        rows = np.arange(start, min(start + _CHUNK_ROWS, len(labels)))
        feed = make_feed(graph, take_rows(X, rows))
        try:
            parts.append(session.run(["label", "probabilities"], feed))
        except Exception as error:  # The runtime's errors have no base class of their own.
            raise ValueError(
                f"The model cannot be exported: its graph fails on {description}. {error}"
            ) from error
    got, got_proba = map(np.concatenate, zip(*parts, strict=True))
    gaps = np.nan_to_num(abs(got_proba - proba), nan=1).max(axis=1)
    wrong = (got != labels) | (gaps > TOLERANCE)
    if wrong.mean() > _MOST_WRONG:
        row = int(wrong.argmax())
        raise ValueError(
            f"The ONNX graph disagrees with the model on {wrong.sum()} of {len(wrong)} "
            f"{description}. On row {row} it gives {got.item(row)!r} "
            f"where predict gives {labels.item(row)!r}, and the probabilities differ "
            f"by {gaps[row]:.2g}."
        )


def _all_probes(model: Estimator, X: Features) -> Iterator[_Probe]:
    """Yield rows with the values on which converters go wrong, and which X may lack."""
    if sparse.issparse(X):
        yield from _probe_with_answers(
            model, take_rows(X, np.arange(1)) * 0, "rows of zeros"
        )
        return
    columns, rows = columns_of(X), take_rows(X, np.arange(_PROBE_ROWS) % count_rows(X))
    is_missing = np.array(list(map(_nulls, columns)))  # (columns, rows)
    # A column of objects with missing cells has shown them as the model knows them.
    nullable = [
        i for i, c in enumerate(columns) if c.dtype != object or not is_missing[i].any()
    ]
    numbers = [i for i, column in enumerate(columns) if column.dtype.kind in "iuf"]
    texts = [i for i, column in enumerate(columns) if holds_text(column)]
    yield from _probes(model, rows, "missing", nullable)
    yield from _probes(model, rows, "unseen", sorted(numbers + texts))
    if is_missing.any():
        gappy = take_rows(X, np.flatnonzero(is_missing.any(axis=0))[:_PROBE_ROWS])
        yield from _probe_with_answers(model, gappy, "rows of X with missing values")
    for value, indices in ("missing", nullable), ("zero", numbers):
        row = take_rows(X, np.arange(1))
        for index in indices[:_PROBE_ROWS]:
            row = _altered(row, value, [index])
        yield from _probe_with_answers(model, row, f"rows of nothing but {value} values")


def _nulls(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return is_null(values)
    return values != values  # Only NaN and NaT differ from themselves.


def _probe_with_answers(model: Estimator, X: Features, what: str) -> list[_Probe]:
    """Return the rows with the model's answers. What it refuses has none to compare."""
    try:
        return [_Probe(X, model.predict(X), model.predict_proba(X), what)]
    except (ValueError, TypeError, AttributeError):
        return []


def _probes(
    model: Estimator, rows: Features, value: str, indices: list[int]
) -> Iterator[_Probe]:
    """Alter these columns together, or one at a time if the model refuses that."""
    indices = indices[:_PROBE_ROWS]
    if not indices:
        return
    where: list[Any] = indices
    if names := names_of(rows):
        where = [names[index] for index in indices]
    what = f"rows with {value} values in the columns {shown(where)}"
    probes = _probe_with_answers(model, _altered(rows, value, indices), what)
    yield from probes
    if not probes and len(indices) > 1:
        for index in indices:
            yield from _probes(model, rows, value, [index])


def _altered(rows: Features, value: str, indices: list[int]) -> Features:
    """Change one cell of each row, taking these columns in turn."""
    turn = np.arange(count_rows(rows)) % len(indices)
    altered: Any = as_frame(rows)
    if altered is None:
        altered = as_array(rows)
        if altered.dtype.kind not in "fO":
            altered = altered.astype(float)
        altered = altered.copy()
    elif hasattr(rows, "iloc"):  # narwhals cannot set a column whose name is not text.
        altered = rows.reset_index(drop=True)
    new_values: list[Any] = [None] * len(indices)
    if value == "zero":
        new_values = [0.0] * len(indices)
    elif value == "unseen":
        columns = columns_of(rows)
        new_values = [unseen_value(columns[index]) for index in indices]
    for k, (index, new) in enumerate(zip(indices, new_values, strict=True)):
        altered = _with_value(altered, turn == k, index, new)
    return nw.to_native(altered, pass_through=True)


def _with_value(X: Any, mask: np.ndarray, index: int, value: str | float | None) -> Any:
    """Set some cells of a column, in an array or in a frame of pandas or of narwhals."""
    if isinstance(X, nw.DataFrame):
        series, places = X[:, index], np.flatnonzero(mask).tolist()
        if value is not None:
            series = series.cast(nw.String if isinstance(value, str) else nw.Float64)
        return X.with_columns(series.scatter(places, [value] * len(places)))
    cell = np.nan if value is None else value
    if isinstance(X, np.ndarray):
        X.reshape(len(X), -1)[mask, index] = cell
        return X
    series = X.iloc[:, index]
    if value is not None:
        series = series.astype(object if isinstance(value, str) else float)
    X.isetitem(index, series.mask(mask, cell))
    return X
