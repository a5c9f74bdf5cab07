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
def note_type(n_entries: int, n_classes: int, n_later: int = 0) -> np.dtype:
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
            ("stage", "u1"),  # the last stage of a cascade that saw the row, from 0
            ("n_asked_before", "<i8"),  # the labels that earlier rows were asked for
            ("chance", "<f4"),  # of being asked for its label
            ("account", "<i4", (n_entries,)),
            ("missed", "<i2", (n_entries,)),  # the class of a limit on misses
            ("level", "<f4", (n_entries,)),  # of the entry's limit
            ("p", "<f4", (n_entries,)),  # the chance of that class, or else of an error
            ("log_p", "<f4", (n_classes,)),  # by the model, or by its first stage
            ("later_log_p", "<f4", (n_later,)),  # by that last stage, if it is a later one
        ]
    )


_STAGE_OFFSET = dict(note_type(0, 0).fields or {})["stage"][1]


def no_notes(n_entries: int = FIRST_MISS) -> Notes:
    return np.zeros(0, note_type(n_entries, 0))


def shape_of(notes: Notes) -> tuple[int, int, int]:
    """Return the arguments of the notes' `note_type`."""
    fields = notes.dtype
    return (
        fields["account"].shape[0],
        fields["log_p"].shape[0],
        fields["later_log_p"].shape[0],
    )


def joined(parts: Sequence[Notes]) -> Notes:
    """Concatenate notes, of which some may have fewer entries, classes or stages."""
    n_entries, n_classes, n_later = map(max, zip(*map(shape_of, parts), strict=True))
    if n_later:
        n_later = n_classes
    # Joining bytes is several times as fast as np.concatenate is on records.
    data = bytearray()
    for part in parts:
        if len(part):
            data += resized(part, n_entries, n_classes, n_later).tobytes()
    return np.frombuffer(data, note_type(n_entries, n_classes, n_later))


def resized(notes: Notes, n_entries: int, n_classes: int, n_later: int) -> Notes:
    """Cut or pad the notes. A new entry has no account, and a new class no probability."""
    layout = note_type(n_entries, n_classes, n_later)
    if notes.dtype == layout:
        return notes
    result = np.zeros(len(notes), layout)
    result["account"] = NO_ACCOUNT
    result["log_p"] = result["later_log_p"] = LOWEST_LOG
    for name in notes.dtype.names or ():
        if notes[name].ndim == 1:
            result[name] = notes[name]
        else:
            width = min(notes[name].shape[1], result[name].shape[1])
            result[name][:, :width] = notes[name][:, :width]
    result["n_entries"] = n_entries
    return result


def packed(notes: Notes, is_asked: np.ndarray) -> list[bytes]:
    """Return each note as bytes, without the scores that nothing will be learnt from."""
    n_entries, n_classes, _ = shape_of(notes)
    n_score_arrays = is_asked * np.where(notes["stage"] > 0, 2, 1)
    sizes = note_type(n_entries, 0).itemsize + 4 * n_classes * n_score_arrays
    blobs = notes.view(f"V{notes.itemsize}").tolist()
    return [blob[:size] for blob, size in zip(blobs, sizes.tolist(), strict=True)]


def unpacked(blobs: Sequence[bytes]) -> Notes:
    """Undo `packed`, also for notes of several batches, whose layouts may differ."""
    # A note starts with its number of entries. Its stage and its size tell the rest.
    by_layout: dict[tuple[bytes, bool, int], list[int]] = {}
    for i, blob in enumerate(blobs):
        key = bytes(blob[:2]), blob[_STAGE_OFFSET] > 0, len(blob)
        by_layout.setdefault(key, []).append(i)
    parts, positions = [no_notes()], []
    for (head, is_later, size), members in by_layout.items():
        n_entries = int.from_bytes(head, "little")
        n_scores = (size - note_type(n_entries, 0).itemsize) // 4
        n_later = n_scores // 2 if is_later else 0
        data = b"".join([blobs[i] for i in members])
        parts.append(np.frombuffer(data, note_type(n_entries, n_scores - n_later, n_later)))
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
    n_entries, n_classes, n_later = shape_of(notes)
    n_classes = max(n_classes, into[moved].max() + 1)
    notes = resized(notes, n_entries, n_classes, n_classes if n_later else 0).copy()
    notes["guess"] = merged_places(notes["guess"], into)
    notes["missed"] = merged_places(notes["missed"], into)
    for log_p in (notes["log_p"], notes["later_log_p"]):
        for old in moved[moved < log_p.shape[1]]:
            rows, new = log_p[:, old] > LOWEST_LOG, into[old]
            log_p[rows, new] = np.logaddexp(log_p[rows, new], log_p[rows, old])
            log_p[:, old] = LOWEST_LOG
    return notes
