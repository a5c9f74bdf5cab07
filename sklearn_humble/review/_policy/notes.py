"""The policy's note on a routed row: all that it needs to count the row and its label.

Notes are NumPy records. The queue stores each as bytes, and hands it back with the label.
Classes, groups and accounts are *places* in lists that only grow, so a note stays valid.

A row falls under several limits, and its note has one *entry* for each: entry 0 for the
risk of all answers, entry 1 for its limit on risk, and one more for each class that has a
limit on misses. `accounts.py` sums the entries.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

Notes: TypeAlias = np.ndarray  # (n_rows,) of `note_type`
OVERALL, RISK, FIRST_MISS = 0, 1, 2  # the entries
NO_ACCOUNT = NO_CLASS = -1
LOWEST_LOG = -700.0  # It stands for the logarithm of 0.


@lru_cache
def note_type(n_entries: int, n_classes: int) -> np.dtype:
    """Return the layout of a note. It is stored, so a change needs a new schema."""
    return np.dtype(
        [
            ("n_entries", "<i2"),
            ("row", "<i8"),  # counts all rows ever routed
            ("model", "<i4"),
            ("group", "<i2"),
            ("guess", "<i2"),  # the answer, or what it would have been
            ("allowed", "?"),  # whether the row may be answered, limits aside
            ("atypical", "?"),  # no sample of new rows: it came again, or a stage failed
            ("answered", "?"),
            ("audited", "?"),
            ("stratum", "u1"),  # the place of its audit rate in `Plan.audit_rates`
            ("chance", "<f4"),  # of being asked for its label
            ("account", "<i4", (n_entries,)),
            ("missed", "<i2", (n_entries,)),  # the class of a limit on misses
            ("level", "<f4", (n_entries,)),  # of the entry's limit
            ("p", "<f4", (n_entries,)),  # the chance of that class, or else of an error
            ("log_p", "<f4", (n_classes,)),  # the model's own log-probabilities
        ]
    )


def no_notes(n_entries: int = FIRST_MISS) -> Notes:
    return np.zeros(0, note_type(n_entries, 0))


def shape_of(notes: Notes) -> tuple[int, int]:
    """Return the notes' numbers of entries and of classes."""
    return notes["account"].shape[1], notes["log_p"].shape[1]


def joined(parts: Sequence[Notes]) -> Notes:
    """Concatenate notes, of which some may have fewer entries or classes."""
    shapes = [shape_of(part) for part in parts]
    n_entries = max(shape[0] for shape in shapes)
    n_classes = max(shape[1] for shape in shapes)
    # Joining bytes is several times as fast as np.concatenate is on records.
    data = [resized(part, n_entries, n_classes).tobytes() for part in parts if len(part)]
    return np.frombuffer(bytearray().join(data), note_type(n_entries, n_classes))


def resized(notes: Notes, n_entries: int, n_classes: int) -> Notes:
    """Cut or pad the notes. A new entry has no account, and a new class no probability."""
    if shape_of(notes) == (n_entries, n_classes):
        return notes
    result = np.zeros(len(notes), note_type(n_entries, n_classes))
    result["account"] = NO_ACCOUNT
    result["log_p"] = LOWEST_LOG
    for name in notes.dtype.names or ():
        if notes[name].ndim == 1:
            result[name] = notes[name]
        else:
            width = min(notes[name].shape[1], result[name].shape[1])
            result[name][:, :width] = notes[name][:, :width]
    result["n_entries"] = n_entries
    return result


def packed(notes: Notes, is_asked: np.ndarray) -> list[bytes]:
    """Return each note as bytes. Only rows that will get a label keep their `log_p`."""
    blobs = notes.view(f"V{notes.itemsize}").tolist()
    size_without_log_p = note_type(shape_of(notes)[0], 0).itemsize
    for i in np.flatnonzero(~is_asked).tolist():
        blobs[i] = blobs[i][:size_without_log_p]
    return blobs


def unpacked(blobs: Sequence[bytes]) -> Notes:
    """Undo `packed`, also for notes of several batches, whose layouts may differ."""
    # A note starts with its number of entries, and its size then tells that of classes.
    by_layout: dict[tuple[bytes, int], list[int]] = {}
    for i, blob in enumerate(blobs):
        by_layout.setdefault((bytes(blob[:2]), len(blob)), []).append(i)
    parts, positions = [no_notes()], []
    for (head, size), members in by_layout.items():
        n_entries = int.from_bytes(head, "little")
        n_classes = (size - note_type(n_entries, 0).itemsize) // 4
        data = b"".join([blobs[i] for i in members])
        parts.append(np.frombuffer(data, note_type(n_entries, n_classes)))
        positions += members
    return joined(parts).take(np.argsort(positions))


def log_probabilities(
    proba: np.ndarray, places: np.ndarray, n_classes: int, unit: float = 1.0
) -> np.ndarray:
    """Return a model's (n_rows, K) probabilities as (n_rows, n_classes) `log_p`.

    `places` has the place of each of the model's classes. The logs are divided by `unit`.
    """
    logs = np.full(proba.shape, -np.inf)
    np.log(proba, out=logs, where=proba > 0)
    log_p = np.full((len(proba), n_classes), LOWEST_LOG, np.float32)
    log_p[:, places] = np.maximum(logs / unit, LOWEST_LOG)
    return log_p


def chances_of_harm(notes: Notes, proba: np.ndarray) -> np.ndarray:
    """Return the `p` of the notes' entries, for (n_rows, n_classes) probabilities."""
    rows = np.arange(len(notes))[:, None]
    error = 1 - proba[rows, notes["guess"][:, None]]
    return np.where(notes["missed"] == NO_CLASS, error, proba[rows, notes["missed"]])


def merged_places(places: np.ndarray, into: np.ndarray) -> np.ndarray:
    """Replace place k by ``into[k]``. Negative codes and later classes stay as they are."""
    result = places.copy()
    is_listed = (places >= 0) & (places < len(into))
    result[is_listed] = into[places[is_listed]]
    return result


def with_merged_classes(notes: Notes, into: np.ndarray) -> Notes:
    """Return the notes as they would be if class k had always been ``into[k]``."""
    moved = np.flatnonzero(into != np.arange(len(into)))
    if not len(moved):
        return notes
    n_entries, n_classes = shape_of(notes)
    notes = resized(notes, n_entries, max(n_classes, into[moved].max() + 1)).copy()
    notes["guess"] = merged_places(notes["guess"], into)
    notes["missed"] = merged_places(notes["missed"], into)
    log_p = notes["log_p"]
    for old in moved[moved < log_p.shape[1]]:
        rows = log_p[:, old] > LOWEST_LOG
        log_p[rows, into[old]] = np.logaddexp(log_p[rows, into[old]], log_p[rows, old])
        log_p[:, old] = LOWEST_LOG
    return notes
