"""Between the store's values and the user's: records as columns, labels and times."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias

import numpy as np

from ..._inputs.cells import DATE, DURATION, MOMENT, parse
from ..._inputs.checks import warn
from ..._inputs.types import Label
from .._store.tables import Period, Record
from .ids import ID_TYPES, Id, id_column

Columns: TypeAlias = dict[str, np.ndarray]

N_CANDIDATES = 3
_CANDIDATE = np.dtype([("place", "<i4"), ("probability", "<f8")])


# Records as columns


def record_columns(records: list[Record], classes: list) -> Columns:
    """Return the columns of `ReviewQueue.records`."""
    fields = _transposed(records)
    return {
        "id": id_column(list(map(id_of, records))),
        "routed_at": as_times(fields.routed_at),
        "version": _objects(fields.version),
        "answer": _labels(fields.answer, classes),
        "abstained": np.array(fields.abstained, bool),
        "reason": np.array(fields.reason, str),
        "confidence": np.array(fields.confidence, float),
        "threshold": np.array(fields.threshold, float),
        "group": _groups(fields.group_json),
        "audit": np.array(fields.audit, bool),
        "chance": np.array(fields.chance, float),
        "priority": np.array(fields.priority, float),
        "state": np.array(fields.state, str),
        "label": _labels(fields.label, classes),
        "reviewer": _objects(fields.reviewer),
        "labelled_at": as_times(fields.labelled_at),
        "earlier_labels": _objects([_history(h, classes) for h in fields.earlier_labels]),
    }


def claimed_columns(records: list[Record]) -> Columns:
    """Return the columns of `ReviewQueue.claim`. None of them tells an audit apart."""
    fields = _transposed(records)
    return {
        "id": id_column(list(map(id_of, records))),
        "routed_at": as_times(fields.routed_at),
        "group": _groups(fields.group_json),
        "priority": np.array(fields.priority, float),
        "lease_ends": as_times(fields.lease_ends),
    }


def routed_columns(records: list[Record], classes: list, dtype: np.dtype) -> Columns:
    """Return the columns that `ReviewQueue.route` gave for these records.

    `dtype` is that of the model's classes. Texts may be objects, or NumPy's own.
    """
    fields, kind = _transposed(records), object if dtype.kind == "O" else None
    columns = {
        "answer": np.asarray(_labels(fields.answer, classes), kind),
        "abstained": np.array(fields.abstained, bool),
        "reason": np.array(fields.reason, str),
        "detail": np.array(fields.detail, str),
        "confidence": np.array(fields.confidence, float),
    }
    if any(stage is not None for stage in fields.stage):
        columns["stage"] = np.array([stage or "" for stage in fields.stage], str)
    sizes = (len(data) // _CANDIDATE.itemsize for data in fields.candidates)
    n_ranks = min(sizes, default=min(N_CANDIDATES, len(classes)))
    packed = b"".join(data[: n_ranks * _CANDIDATE.itemsize] for data in fields.candidates)
    candidates = np.frombuffer(packed, _CANDIDATE).reshape(-1, n_ranks)
    for rank, column in enumerate(candidates.T, start=1):
        columns[f"candidate_{rank}"] = np.array(classes, kind)[column["place"]]
        columns[f"probability_{rank}"] = column["probability"].copy()
    return columns | {
        "id": id_column(list(map(id_of, records))),
        "threshold": np.array(fields.threshold, float),
        "audit": np.array(fields.audit, bool),
        "chance": np.array(fields.chance, float),
        "priority": np.array(fields.priority, float),
        "overflow": np.array(fields.state, str) == "overflow",
    }


def pack_candidates(columns: Columns, places: np.ndarray) -> list[bytes]:
    """Return each row's candidates as bytes. In `columns` they are the model's codes."""
    packed = np.empty((len(columns["answer"]), min(N_CANDIDATES, len(places))), _CANDIDATE)
    for rank, column in enumerate(packed.T, start=1):
        column["place"] = places[columns[f"candidate_{rank}"]]
        column["probability"] = columns[f"probability_{rank}"]
    return packed.view(f"V{packed[0].nbytes}").ravel().tolist()


def _transposed(records: list[Record]) -> Any:
    """Return a record in which each field is a whole column."""
    return Record._make(
        zip(*records, strict=True) if records else [()] * len(Record._fields)
    )


def _objects(values: Sequence) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _history(stored: str | None, classes: list) -> str:
    if stored is None:
        return "[]"
    entries = [
        {
            "label": _label(text, classes),
            "reviewer": who,
            "labelled_at": f"{as_times([at])[0]}Z",
        }
        for text, who, at in json.loads(stored)
    ]
    return json.dumps(entries, ensure_ascii=False)


# Values as they are stored


def id_of(record: Record) -> Id:
    """Return a record's id, in the type in which it was routed."""
    return ID_TYPES[record.id_type](record.id)


def label_text(label: Label) -> str:
    """Return a label as it is stored. A queue's labels are all texts or all numbers."""
    return label if isinstance(label, str) else json.dumps(label)


def _label(text: str | None, classes: list) -> Label:
    return text if text is None or isinstance(classes[0], str) else json.loads(text)


def _labels(texts: Sequence[str | None], classes: list) -> np.ndarray:
    """Return stored labels in the classes' type, or as objects if some are missing."""
    labels = {text: _label(text, classes) for text in set(texts)}
    return np.array([labels[text] for text in texts] or np.array(classes)[:0])


def group_texts(groups: Sequence) -> list[str]:
    """Return groups as JSON. What JSON has no type for, such as a date, becomes text."""
    texts = {group: json.dumps(group, default=str) for group in set(groups)}
    return [texts[group] for group in groups]


def _groups(texts: Sequence[str | None]) -> np.ndarray:
    groups = {}
    for text in set(texts):
        group = json.loads(text or "null")
        groups[text] = tuple(group) if isinstance(group, list) else group
    return _objects([groups[text] for text in texts])


def as_times(moments: Sequence[int | None]) -> np.ndarray:
    """Return stored times as NumPy's, which are in UTC. None becomes NaT."""
    return np.array(moments, "datetime64[us]")


def as_moment(value: Any, name: str) -> int | None:
    """Return a user's time in microseconds since 1970. Without a zone, it is in UTC."""
    if value is None:
        return None
    kind, seconds = parse(value)
    if kind not in (DATE, MOMENT):
        raise ValueError(
            f"{name} must be a date or a time, such as '2025-03-01' or a datetime, got "
            f"{value!r}."
        )
    if type(value) is datetime and kind == DATE and datetime.now().astimezone().utcoffset():
        warn(
            f"{name}={value!r} has no time zone, so it is taken for UTC, and not for this "
            "machine's local time. Say which you mean, as in datetime.now(timezone.utc)."
        )
    return round(seconds * 1e6)


def as_period(start: Any, stop: Any) -> Period:
    """Return the period between a user's two times."""
    first, end = as_moment(start, "start"), as_moment(stop, "stop")
    if first is not None and end is not None and first > end:
        raise ValueError(f"start must not be after stop, got {start!r} and {stop!r}.")
    return Period(first, end)


def as_duration(value: timedelta, name: str) -> int:
    """Return a user's span of time in microseconds."""
    kind, seconds = parse(value)
    if kind != DURATION or not 0 < seconds < 1e11:
        raise ValueError(
            f"{name} must be a positive timedelta, such as timedelta(minutes=30), got "
            f"{value!r}."
        )
    return round(seconds * 1e6)
