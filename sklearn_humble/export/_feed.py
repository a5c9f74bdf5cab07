"""What a graph says of itself, and the doubles and strings that it is fed."""

import json
import re
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from .._encode.categories import CATEGORY, CategoryReader
from .._encode.column import Column
from .._encode.numbers import NumberReader
from .._encode.text import LONGEST
from .._inputs.cells import MISSING, TEXT, text_of
from .._inputs.containers import as_array, as_frame
from .._inputs.frames import open_frame
from .._inputs.names import is_missing, is_null, shown
from .._inputs.types import Features

if TYPE_CHECKING:
    from onnx import ModelProto

_NO_CATEGORY = -1e300  # Stands for a text among numeric codes, which is a new category.


class Entry(TypedDict):
    """One column of X, as the metadata's "inputs" lists it."""

    name: str | None  # None for a column of the one input "X".
    type: str  # "string" or "double".
    kind: str
    categories: list[str]  # The spellings that the graph knows, where no other will do.
    blanks: list[str]  # Texts that stand for a missing number.


def make_feed(graph: "ModelProto", X: Features) -> dict[str, np.ndarray]:
    """Return rows as a graph takes them, read as ``predict`` would read them.

    Dates become seconds, text that spells numbers becomes numbers, and a category in
    another letter case gets the spelling of training. This needs only the graph.

    Parameters
    ----------
    graph : onnx.ModelProto
        From :func:`to_onnx`, or from ``onnx.load``.
    X : DataFrame, array-like, sparse matrix or list of documents
        The rows to decide on. A frame's columns are found by name.

    Returns
    -------
    dict of ndarray
        The second argument of onnxruntime's ``InferenceSession.run``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import CostAbstainer
    >>> from sklearn_humble.export import make_feed, to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> make_feed(to_onnx(CostAbstainer(GaussianNB()).fit(X, y), X), [[5, 3, 1, "0.2"]])
    {'X': array([[5. , 3. , 1. , 0.2]])}
    """
    if not hasattr(graph, "metadata_props"):
        raise TypeError(
            "graph must be what to_onnx or onnx.load(path) returns, got a "
            f"{type(graph).__name__}."
        )
    metadata = {prop.key: prop.value for prop in graph.metadata_props}
    if "inputs" not in metadata:
        raise ValueError(
            "graph must come from to_onnx, got one whose metadata does not list its "
            "inputs. Export the model again."
        )
    entries: list[Entry] = json.loads(metadata["inputs"])
    pairs = zip(_columns_for(entries, X), entries, strict=True)
    columns = [_read(column, entry) for column, entry in pairs]
    if entries[0]["name"] is not None:
        return {str(e["name"]): c[:, None] for e, c in zip(entries, columns, strict=True)}
    return {"X": as_block(columns, [entry["type"] == "string" for entry in entries])}


def _columns_for(entries: list[Entry], X: Features) -> list[Column]:
    columns, names, wanted = named_columns(X), names_of(X), [e["name"] for e in entries]
    if names and wanted[0] is not None:
        if lacking := [name for name in wanted if name not in names]:
            raise ValueError(
                f"X lacks the columns {shown(lacking)}, which the graph takes."
            )
        return [columns[names.index(str(name))] for name in wanted]
    if len(columns) != len(entries):
        raise ValueError(
            f"X has {len(columns)} columns, and the graph takes {len(entries)}."
        )
    return columns


def _read(column: Column, entry: Entry) -> np.ndarray:
    kind = entry["kind"]
    if entry["type"] == "string":
        return _strings(column, entry)
    if kind in (CATEGORY, MISSING):
        floats = column.parsed.numbers.astype(np.float64)
        return np.where(np.isnan(floats) & ~is_missing(column.values), _NO_CATEGORY, floats)
    floats = NumberReader(kind, entry["blanks"]).read(column)
    if np.isinf(floats).any():
        raise ValueError(
            f"Column {column.name!r} holds infinity. Give a finite number or NaN."
        )
    return floats.astype(np.float64)


def _strings(column: Column, entry: Entry) -> np.ndarray:
    """Return the cells as strings, and each category as the graph spells it."""
    texts, known = as_text(column.values), np.array(entry["categories"], object)
    if entry["kind"] == TEXT:
        return np.array([text[:LONGEST] for text in texts], object)
    if len(known):
        codes = CategoryReader({name: code for code, name in enumerate(known)}).read(column)
        texts[is_missing(column.values)] = ""
        texts[codes >= 0] = as_text(known[codes[codes >= 0].astype(np.intp)])
    return texts


def names_of(X: Features) -> list[str] | None:
    """Return a frame's column names as text."""
    frame = as_frame(X)
    return None if frame is None else list(map(str, frame.columns))


def named_columns(X: Features) -> list[Column]:
    """Return the columns. Unlike `open_table`, this also takes a table without rows."""
    frame = open_frame(X)
    if frame is None:
        array = as_array(X)
        if array.ndim == 1:  # Documents.
            return [Column(0, array)]
        return [Column(position, values) for position, values in enumerate(array.T)]
    columns = []
    for name, column in zip(frame.names, frame.columns, strict=True):
        values = column.values
        if column.is_integer and values.dtype.kind == "f":
            # Beside a null too, 7 is not spelt "7.0".
            is_present = ~np.isnan(values)
            values = np.full(len(values), None)
            values[is_present] = column.values[is_present].astype(np.int64)
        columns.append(Column(name, values, column.has_zone))
    return columns


def columns_of(X: Features) -> list[np.ndarray]:
    return [column.values for column in named_columns(X)]


def holds_text(values: np.ndarray) -> bool:
    """Tell whether a column is fed as strings, unless a model knows better."""
    if values.dtype.kind not in "OUST":
        return False
    cells = values[~is_null(values)]
    return not len(cells) or any(isinstance(cell, str | bytes) for cell in cells)


def as_numbers(values: np.ndarray) -> np.ndarray:
    return Column(None, values).parsed.numbers.astype(np.float64)


def as_text(values: np.ndarray) -> np.ndarray:
    cells = values.astype(object)
    texts = np.array([as_utf8(text_of(cell)) for cell in cells], object)
    return np.where(is_null(cells), "", texts)


def as_utf8(text: str) -> str:
    """Replace each half of a surrogate pair, as of a cut emoji, which UTF-8 cannot hold."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def as_block(columns: list[np.ndarray], is_text: list[bool]) -> np.ndarray:
    """Return one (rows, columns) input. Beside any text, numbers are spelt out too."""
    read = []
    for values, as_strings in zip(columns, is_text, strict=True):
        if not as_strings:
            values = as_numbers(values)
        if any(is_text):
            values = as_text(values)
        read.append(values)
    return np.column_stack(read)


def unseen_value(values: np.ndarray) -> str | float:
    """Return a value of a column's type that it does not hold."""
    if holds_text(values):
        return "a category never seen"
    return np.floor(np.nanmax(as_numbers(values), initial=0)) * 2 + 100
