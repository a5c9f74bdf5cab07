"""What a graph says of itself in its metadata, and the feed that follows from that."""

import json
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from .._inputs.cells import MISSING, TEXT
from .._inputs.names import is_missing, shown
from .._inputs.types import Features
from .._table import categories, numbers
from .._table.categories import CATEGORY, loose_levels
from .._table.column import Column, Description
from .._table.text import LONGEST
from ._feed import as_block, as_text, named_columns, names_of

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
            "graph must come from to_onnx of release 0.3 or later, got one that does not "
            "list its inputs. Export the model again."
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
        return _spelt(column, entry) if entry["categories"] else as_text(column.values)
    if kind in (CATEGORY, MISSING):
        floats = column.parsed[0].astype(np.float64)
        return np.where(np.isnan(floats) & ~is_missing(column.values), _NO_CATEGORY, floats)
    floats = numbers.read(column, Description(kind=kind, blanks=entry["blanks"]))
    if np.isinf(floats).any():
        raise ValueError(
            f"Column {column.name!r} holds infinity. Give a finite number or NaN."
        )
    return floats.astype(np.float64)


def _spelt(column: Column, entry: Entry) -> np.ndarray:
    """Return each cell in the spelling that the graph knows it by, if there is one."""
    known = entry["categories"]
    levels = {name: code for code, name in enumerate(known)}
    codes = categories.read(
        column, Description(levels=levels, respelt=loose_levels(levels))
    )
    texts = np.where(is_missing(column.values), "", as_text(column.values))
    texts[codes >= 0] = np.array(known, object)[codes[codes >= 0].astype(np.intp)]
    return (
        np.array([t[:LONGEST] for t in texts], object) if entry["kind"] == TEXT else texts
    )
