"""Hold a finished graph against the model, on X and on values that X may lack."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import onnx
from scipy import sparse

from .._inputs.containers import as_array, as_frame, count_rows, take_rows
from .._inputs.names import is_null, shown
from .._inputs.types import Estimator, Features
from ._feed import columns_of, holds_text, names_of, unseen_value
from ._graph import open_session
from ._rows import GraphInputs

TOLERANCE = 1e-3  # In a probability.
_MOST_WRONG = 0.001  # The share of rows that rounding may send down another branch.
_CHUNK_ROWS = 512
_PROBE_ROWS = 256


def check_graph(
    graph: onnx.ModelProto,
    inputs: GraphInputs,
    model: Estimator,
    X: Features,
    labels: np.ndarray,
) -> None:
    """Raise unless the graph gives the model's `labels` of X, and its probabilities."""
    session = open_session(graph)

    def compare(X: Features, labels: np.ndarray, proba: np.ndarray, what: str) -> None:
        chunks = np.array_split(np.arange(len(labels)), -(-len(labels) // _CHUNK_ROWS))
        parts = [session.run(None, inputs.feed(take_rows(X, rows))) for rows in chunks]
        got, _, got_proba = map(np.concatenate, zip(*parts, strict=True))
        gaps = np.nan_to_num(abs(got_proba - proba), nan=1).max(axis=1)
        wrong = (got != labels) | (gaps > TOLERANCE)
        if wrong.mean() > _MOST_WRONG:
            row = int(wrong.argmax())
            raise ValueError(
                f"The ONNX graph disagrees with the model on {wrong.sum()} of {len(wrong)} "
                f"{what}, so it is not returned. On row {row} it gives {got.item(row)!r} "
                f"where predict gives {labels.item(row)!r}, and the probabilities differ "
                f"by {gaps[row]:.2g}."
            )

    compare(X, labels, model.predict_proba(X), "rows of X")
    rows = take_rows(X, np.arange(_PROBE_ROWS) % len(labels))
    for value, indices in _what_to_probe(X, inputs):
        for probe in _probes(model, rows, value, indices):
            compare(*probe)


def _what_to_probe(X: Features, inputs: GraphInputs) -> Iterator[tuple[str, list[int]]]:
    """A column that has holes in X has shown them in the spelling that the model knows."""
    if sparse.issparse(X):
        return
    columns = columns_of(X)
    yield "missing", [i for i, c in enumerate(columns) if not _has_holes(c)]
    is_text = [slot.is_text for slot in inputs.rows.slots]
    yield (
        "unseen",
        [
            i
            for i, column in enumerate(columns)
            if (holds_text(column) if is_text[i] else column.dtype.kind in "iuf")
        ],
    )


def _probes(
    model: Estimator, rows: Features, value: str, indices: list[int]
) -> Iterator[tuple[Features, np.ndarray, np.ndarray, str]]:
    """Yield altered rows and the model's answers. What it refuses has none to compare."""
    if not indices:
        return
    altered = _altered(rows, value, indices[:_PROBE_ROWS])
    try:
        labels, proba = model.predict(altered), model.predict_proba(altered)
    except (ValueError, TypeError, AttributeError):
        for index in indices[:_PROBE_ROWS] if len(indices) > 1 else ():
            yield from _probes(model, rows, value, [index])
        return
    names = names_of(rows)
    where = shown([names[i] for i in indices] if names else indices)
    yield altered, labels, proba, f"rows with {value} values in the columns {where}"


def _altered(rows: Features, value: str, indices: list[int]) -> Features:
    """Change one cell of each row, taking these columns in turn."""
    turn = np.arange(count_rows(rows)) % len(indices)
    columns, frame = columns_of(rows), as_frame(rows)
    if frame is None:
        array = as_array(rows)
        array = array.astype(array.dtype if array.dtype.kind in "fO" else float)
        cells = array.reshape(len(array), -1)
        for k, index in enumerate(indices):
            cells[turn == k, index] = (
                np.nan if value == "missing" else unseen_value(columns[index])
            )
        return array
    is_pandas = hasattr(rows, "iloc")
    altered: Any = rows.reset_index(drop=True) if is_pandas else frame
    for k, index in enumerate(indices):
        new = None if value == "missing" else unseen_value(columns[index])
        if is_pandas:  # narwhals cannot set a column whose name is not text.
            series = altered.iloc[:, index]
            if new is not None:
                series = series.astype(object if isinstance(new, str) else float)
            altered.isetitem(index, series.mask(turn == k, np.nan if new is None else new))
        else:
            series = frame[:, index]
            if new is not None:
                series = series.cast(nw.String if isinstance(new, str) else nw.Float64)
            places = np.flatnonzero(turn == k).tolist()
            altered = altered.with_columns(series.scatter(places, [new] * len(places)))
    return altered if is_pandas else altered.to_native()


def _has_holes(column: np.ndarray) -> bool:
    return bool((is_null(column) if column.dtype == object else column != column).any())
