"""The policy's bytes, from version 1 of the queue's schema to version 2.

Version 2 keeps sums for each audit rate, counts the audits that wait or were skipped, and
stores the window and the latest labels in parts of their own.

A part is a line of JSON followed by raw arrays. Here it is read into plain dicts, each with
the name of its class under "type".
"""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_NEW_FIELDS_AT = 21  # the offset in a note of the fields that version 2 adds
_OLD_SUMS = (
    *("rows", "answers", "base", "allowed", "expected"),
    *("weight", "squared_weight", "harm", "surprise"),
)
_NEW_SUMS = (
    *_OLD_SUMS,
    "squared_harm",
    "doubtful_harm",
    "open_harm",
    "waiting",
    "squared_waiting",
)


def note_type(version: int, n_entries: int, n_classes: int) -> np.dtype:
    """Return the layout of a note in a version of the schema."""
    fields: list[tuple] = [
        ("n_entries", "<i2"),
        ("row", "<i8"),
        ("model", "<i4"),
        ("group", "<i2"),
        ("guess", "<i2"),
        ("allowed", "?"),
        ("atypical", "?"),
        ("answered", "?"),
    ]
    if version == 2:
        fields += [("audited", "?"), ("stratum", "u1"), ("stage", "u1")]
        fields += [("n_asked_before", "<i8")]
    fields += [
        ("chance", "<f4"),
        ("account", "<i4", (n_entries,)),
        ("missed", "<i2", (n_entries,)),
        ("level", "<f4", (n_entries,)),
        ("p", "<f4", (n_entries,)),
        ("log_p", "<f4", (n_classes,)),
    ]
    return np.dtype(fields)


def dump(version: int, part: Any) -> bytes:
    """Return a part as it is stored."""
    data = bytearray()

    def describe(array: np.ndarray) -> dict:
        dtype: Any = array.dtype.str
        if array.dtype.names:
            dtype = array["account"].shape[1], array["log_p"].shape[1]
        start = len(data)
        data.extend(array.tobytes() + bytes(-array.nbytes % 8))
        return {"array": [dtype, array.shape, start]}

    return json.dumps([version, part], default=describe).encode() + b"\n" + data


def _load(blob: bytes) -> dict:
    """Read a part of version 1. Its notes come in the layout of version 2."""
    header, _, data = bytes(blob).partition(b"\n")

    def build(fields: dict) -> Any:
        if "type" in fields:
            return fields
        dtype, shape, start = fields["array"]
        if isinstance(dtype, str):
            return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
        old = np.frombuffer(data, note_type(1, *dtype), shape[0], start)
        new = np.zeros(len(old), note_type(2, *dtype))
        for name in old.dtype.names or ():
            new[name] = old[name]
        return new

    return json.loads(header, object_hook=build)[1]


def upgrade_note(note: bytes) -> bytes:
    """Convert a record's note. Of its new fields, all but "audited" are 0."""
    note = bytes(note)
    n_entries = int.from_bytes(note[:2], "little")
    # Only a row whose label was asked for has log-probabilities after its entries.
    is_asked = len(note) > _NEW_FIELDS_AT + 4 + 14 * n_entries
    is_audited = is_asked and note[_NEW_FIELDS_AT - 1] != 0
    return note[:_NEW_FIELDS_AT] + bytes([is_audited]) + bytes(10) + note[_NEW_FIELDS_AT:]


def upgrade_tally(blob: bytes) -> bytes:
    """Convert the sums of erased records."""
    return dump(2, _with_new_sums(np.frombuffer(blob, "<f8").reshape(len(_OLD_SUMS), -1)))


def _with_new_sums(old: np.ndarray) -> np.ndarray:
    """Turn (9, n_columns) sums into (14, 1, n_columns) ones, of one stratum."""
    new = np.zeros((len(_NEW_SUMS), 1, old.shape[1]))
    new[: len(old), 0] = old
    sums = dict(zip(_NEW_SUMS, new[:, 0], strict=True))
    # This is exact if the audit rate never changed.
    typical_weight = sums["squared_weight"] / np.maximum(sums["weight"], 1)
    sums["squared_harm"][:] = sums["harm"] * typical_weight
    return new


def upgrade_parts(
    parts: dict[str, bytes], waiting: Sequence[bytes], skipped: Sequence[bytes]
) -> dict[str, bytes]:
    """Convert all parts. The lists have the old notes of the records in those states."""
    plan, pending, ledger, labelled = (
        _load(parts[name]) for name in ("plan", "pending", "ledger", "labelled")
    )
    window = {"type": "Window", "notes": ledger.pop("window")}
    labelled["is_split"] = labelled["is_open"] = np.zeros(len(labelled["labels"]), bool)
    pending["n_asked_ever"] = 0
    no_labels = np.zeros(0, np.int64)
    arrivals = {
        "type": "Arrivals",
        "notes": np.zeros(0, note_type(2, 2, 0)),
        "columns": [no_labels, no_labels, np.zeros(0), *np.zeros((2, 0), bool)],
        "n_since_fit": labelled.pop("n_unused"),
    }

    n_accounts = len(plan["levels"])
    old_sums = np.pad(ledger["sums"], [(0, 0), (0, n_accounts - ledger["sums"].shape[1])])
    ledger["sums"] = _with_new_sums(old_sums)
    history = ledger["history"]
    # The pending rows are not in the history yet, and may need its blocks to be larger.
    blocks = history["sums"]
    while pending["n_routed"] > history["block_size"] * blocks.shape[1]:
        history["block_size"] *= 2
        pairs = blocks[:, ::2] + blocks[:, 1::2]
        blocks = np.hstack([pairs, np.zeros_like(pairs)])
    history["sums"] = _with_new_sums(blocks)
    # No note of version 1 says that it was audited. So even a pending row adds no waiting
    # audit when it is entered, and all of them are counted here.
    for note in waiting:
        _count_audit(ledger, note, is_skipped=False)
    for note in skipped:
        _count_audit(ledger, note, is_skipped=True)

    # Stratum 0 goes on with the latest audit rate.
    rates = [
        chance
        for notes in (window["notes"], pending["notes"])
        for chance in notes["chance"][notes["answered"]].tolist()
    ]
    for scoring in plan["scorings"]:
        scoring["stages"] = [scoring.pop("recalibration") | {"first_scale": 0.0}]
    ledger["history"] = [history | {"type": "BlockSums", "sums": history["sums"][:, 0]}]
    del plan["optimism"]
    plan |= {
        "signature": "",  # The next call then fills in the tables that are empty.
        "merged_into": np.zeros(0, np.int64),
        "thresholds": np.pad(plan["thresholds"], (0, n_accounts - len(plan["thresholds"]))),
        "last_levels": plan["levels"],
        "lowest_audits": np.zeros(n_accounts),
        "people_slip": False,
        "likely_slips": np.zeros((0, 0)),
        "low_accounts": [],
        "low_classes": np.zeros(0, np.int64),
        "audit_rates": rates[-1:],
        "strata": np.zeros(0, np.uint8),
        "priority_rows": np.full(len(plan["priorities"]), -1.0),
    }
    new_parts = plan, pending, arrivals, ledger, window, labelled
    return {part["type"].lower(): dump(2, part) for part in new_parts}


def _count_audit(ledger: dict, blob: bytes, *, is_skipped: bool) -> None:
    """Add an audit that has no label to the sums. A skipped one counts as harm."""
    layout = note_type(1, int.from_bytes(blob[:2], "little"), 0)
    note = np.frombuffer(blob, layout, 1)[0]
    if not note["answered"]:
        return
    weight, history = 1 / float(note["chance"]), ledger["history"]
    for entry, account in enumerate(note["account"]):
        missed = note["missed"][entry]
        if account < 0 or missed == note["guess"]:
            continue
        terms = {"waiting": weight, "squared_waiting": weight**2}
        if is_skipped:
            surprise = weight * (1 - float(note["p"][entry]))
            terms = dict.fromkeys(["weight", "harm", "doubtful_harm"], weight)
            terms |= dict.fromkeys(["squared_weight", "squared_harm"], weight**2)
            terms["surprise"] = surprise
            if missed >= 0:
                terms |= {
                    "base": surprise,
                    "allowed": float(note["level"][entry]) * surprise,
                }
        added = [terms.get(name, 0.0) for name in _NEW_SUMS]
        ledger["sums"][:, 0, account] += added
        if entry == 0:
            history["sums"][:, 0, note["row"] // history["block_size"]] += added
