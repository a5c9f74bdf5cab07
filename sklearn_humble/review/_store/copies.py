"""Copy a whole queue: into another database, or into the plain values of saved state."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._inputs.names import shown
from .schema import Change, Header, Record, Version
from .tables import Tables


class _Copied(NamedTuple):
    """What is copied of a table. Serial numbers are dealt anew, in the same order."""

    columns: Sequence[str]
    order: str


_TABLES = {
    "humble_models": _Copied(Version._fields, "model"),
    "humble_changes": _Copied(Change._fields, "number"),
    "humble_policy": _Copied(("part", "data"), "part"),
    "humble_records": _Copied(Record._fields[1:], "number"),
    "humble_forgotten": _Copied(("since", "counts", "tally"), "since"),
}
_BINARY = {"data", "candidates", "note", "tally"}


def copy(source: Tables, target: Tables, *, records: bool = True) -> None:
    """Fill a new queue with another's state. Without records, it still steers alike."""
    target.header = replace(source.header, n_traces=0)
    if not records:
        target.header.counts = Header().counts
    for table in _TABLES:
        if records or table not in ("humble_records", "humble_forgotten"):
            for rows in _chunks(source, table):
                _insert(target, table, _TABLES[table].columns, rows)


def dump(tables: Tables) -> dict:
    """Return a whole queue as a few plain values, since skops is slow on many small ones.

    Each chunk is compressed JSON of a table's name, its columns and some rows. Bytes are
    written in hexadecimal.
    """
    chunks = []
    for table, (columns, _) in _TABLES.items():
        for rows in _chunks(tables, table):
            text = json.dumps([table, columns, rows], default=bytes.hex)
            chunks.append(np.frombuffer(zlib.compress(text.encode(), 1), np.uint8))
    return {"header": vars(replace(tables.header, n_traces=0)), "chunks": chunks}


def load(tables: Tables, saved: dict) -> None:
    """Fill a new queue with what `dump` returned."""
    tables.header = Header(**saved["header"])
    for chunk in saved["chunks"]:
        table, columns, rows = json.loads(zlib.decompress(chunk.tobytes()))
        if not set(columns) <= set(_TABLES[table].columns):  # They go into a statement.
            raise ValueError(f"The saved queue has unknown columns: {shown(columns)}.")
        binary = [i for i, name in enumerate(columns) if name in _BINARY]
        for row in rows:
            for i in binary:
                if row[i] is not None:
                    row[i] = bytes.fromhex(row[i])
        _insert(tables, table, columns, rows)


def _chunks(tables: Tables, table: str) -> Iterator[list[tuple]]:
    columns, order = _TABLES[table]
    return tables.stream(f"{', '.join(columns)} FROM {table}", f"ORDER BY {order}")


def _insert(tables: Tables, table: str, columns: Sequence[str], rows: Sequence) -> None:
    if rows:
        tables.insert(table, dict(zip(columns, zip(*rows, strict=True), strict=True)))
