"""A saved queue, from format 4 to format 5: its tables go from schema 1 to schema 2."""

import json
import time
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from .._inputs.types import State
from .schema_1 import RECORD_COLUMNS, Row, Upgrade

_BINARY = "data", "candidates", "note", "tally"  # They are saved in hexadecimal.


def upgrade(state: State, classes: set[str]) -> State:
    """The store now owns the settings, so a worker keeps only a function in `by`."""
    if "ReviewQueue" not in classes:
        return state
    saved = dict(state["_saved"])
    if "model" in saved:
        by = saved.pop("options")["by"]
        saved["given"] = {"by": by} if callable(by) else {}
    if "tables" in saved:
        saved["tables"] = _tables(saved["tables"])
    return state | {"_saved": saved}


def _tables(old: State) -> State:
    queue, chunks = Upgrade(old, time.time_ns() // 1000), []
    small: dict[str, list[Row]] = {}
    for table, rows in _unpacked(old["chunks"]):
        if table != "humble_records":
            small.setdefault(table, []).extend(rows)
            continue
        for row in rows:
            row["opinions"] = row.pop("earlier_labels", None)
            row |= queue.record(dict.fromkeys(RECORD_COLUMNS) | row)
        chunks += _packed(table, rows)

    steps = {
        "humble_models": queue.models,
        "humble_changes": queue.changes,
        "humble_forgotten": queue.forgotten,
    }
    for table, step in steps.items():
        rows = small.get(table, [])
        chunks += _packed(table, [r | new for r, new in zip(rows, step(rows), strict=True)])
    chunks += _packed("humble_policy", queue.policy(small["humble_policy"]))
    header = queue.header() | {"next_id": old["next_id"], "n_traces": 0}
    return {"header": header, "chunks": chunks}


def _unpacked(chunks: Iterable[np.ndarray]) -> Iterator[tuple[str, list[Row]]]:
    for chunk in chunks:
        table, columns, values = json.loads(zlib.decompress(chunk.tobytes()))
        rows = [dict(zip(columns, row, strict=True)) for row in values]
        for row in rows:
            for name in _BINARY:
                if row.get(name) is not None:
                    row[name] = bytes.fromhex(row[name])
        yield table, rows


def _packed(table: str, rows: list[Row]) -> list[np.ndarray]:
    """Return one chunk, or none if there are no rows."""
    if not rows:
        return []
    values = [list(row.values()) for row in rows]
    text = json.dumps([table, list(rows[0]), values], default=bytes.hex)
    return [np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)]
