"""Stored records as the columns that users get. `ReviewQueue.route` explains each."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .._store.schema import Record, now
from .candidates import N_CANDIDATES, n_candidates, unpack_candidates
from .classes import Classes, label_text
from .desk import is_claimed
from .ids import Id, id_column, id_of
from .opinions import opinions_of, settle
from .times import as_times

Columns: TypeAlias = dict[str, np.ndarray]
Fields: TypeAlias = Mapping[str, Sequence]  # columns of humble_records, as they are stored


def fields_of(records: Sequence[Record]) -> Fields:
    """Turn a list of records into a sequence for each of their fields."""
    if not records:
        return dict.fromkeys(Record._fields, ())
    return dict(zip(Record._fields, zip(*records, strict=True), strict=True))


def routed_columns(
    ids: list[Id], fields: Fields, classes: Classes, dtype: np.dtype
) -> Columns:
    """Return the columns of `ReviewQueue.route`, for new decisions or for repeated ones.

    `dtype` is that of the model's classes, whose texts may be objects or NumPy's own.
    """
    label_type = object if dtype.kind == "O" else None
    answers = _labels(_in_todays_names(fields, classes), classes)
    columns = {
        "answer": np.asarray(answers, label_type),
        "abstained": np.array(fields["abstained"], bool),
        "reason": np.array(fields["reason"], str),
        "detail": np.array(fields["detail"], str),
        "confidence": np.array(fields["confidence"], float),
    }
    if any(fields.get("stage", ())):
        columns["stage"] = np.array([stage or "" for stage in fields["stage"]], str)
    most = min(N_CANDIDATES, len(classes.known))
    n_ranks = min(map(n_candidates, fields["candidates"]), default=most)
    columns |= _candidates(fields, n_ranks, np.array(classes.today, label_type))
    return columns | {
        "id": id_column(ids),
        "threshold": np.array(fields["threshold"], float),
        "audit": np.array(fields["audit"], bool),
        "chance": np.array(fields["chance"], float),
        "priority": np.array(fields["priority"], float),
        "overflow": np.array([state == "overflow" for state in fields["state"]], bool),
    }


def claimed_columns(records: list[Record]) -> Columns:
    """Return the columns of `ReviewQueue.claim`. No column reveals why a row came."""
    fields = fields_of(records)
    return {
        "id": id_column(list(map(id_of, records))),
        "routed_at": as_times(fields["routed_at"]),
        "group": _groups(fields["group_json"]),
        "priority": np.array(fields["priority"], float),
        "lease_ends": as_times(fields["lease_ends"]),
    }


def record_columns(records: list[Record], classes: Classes) -> Columns:
    """Return the columns of `ReviewQueue.records`. Answers keep the names of their day."""
    fields, moment = fields_of(records), now()
    claimants = [r.claimed_by if is_claimed(r, moment) else None for r in records]
    n_ranks = min(N_CANDIDATES, len(classes.names))
    # The last name is for the candidates that a row lacks, whose place is -1.
    candidate_names = _objects([*classes.today, None])
    return {
        "id": id_column(list(map(id_of, records))),
        "routed_at": as_times(fields["routed_at"]),
        "version": _interned(fields["version"]),
        "answer": _labels(fields["answer"], classes),
        "abstained": np.array(fields["abstained"], bool),
        "reason": np.array(fields["reason"], str),
        "detail": _interned([detail or "" for detail in fields["detail"]]),
        "confidence": np.array(fields["confidence"], float),
        "stage": _interned([stage or "" for stage in fields["stage"]]),
        **_candidates(fields, n_ranks, candidate_names),
        "threshold": np.array(fields["threshold"], float),
        "group": _groups(fields["group_json"]),
        "audit": np.array(fields["audit"], bool),
        "chance": np.array(fields["chance"], float),
        "priority": np.array(fields["priority"], float),
        "state": np.array(fields["state"], str),
        "claimed_by": _interned(claimants),
        "label": _labels(fields["label"], classes),
        "reviewer": _interned(fields["reviewer"]),
        "labelled_at": as_times(fields["labelled_at"]),
        "earlier_labels": _objects([_other_opinions(r, classes) for r in records]),
    }


def streamed_columns(chunks: Iterable[list[Record]], classes: Classes) -> Columns:
    """Return `record_columns` in the order of routing, from chunks in any order.

    A record takes several times the memory of its columns, so only one chunk is held.
    """
    parts, numbers = [], []
    for records in chunks:
        parts.append(record_columns(records, classes))
        numbers.append(np.array([record.number for record in records]))
    if not parts:
        return record_columns([], classes)
    order = np.argsort(np.concatenate(numbers))
    return {
        name: np.concatenate([part.pop(name) for part in parts])[order]
        for name in list(parts[0])
    }


def group_text(group: Hashable) -> str:
    """Return a group as it is stored."""
    return json.dumps(group, default=str)


def _groups(texts: Sequence[str | None]) -> np.ndarray:
    """Undo `group_text`."""
    groups = {}
    for text in set(texts):
        groups[text] = json.loads(text or "null")
        if isinstance(groups[text], list):  # A group of several columns is a tuple.
            groups[text] = tuple(groups[text])
    return _objects([groups[text] for text in texts])


def _candidates(fields: Fields, n_ranks: int, names: np.ndarray) -> Columns:
    columns = {}
    for rank, column in enumerate(unpack_candidates(fields["candidates"], n_ranks).T, 1):
        columns[f"candidate_{rank}"] = names[column["place"]]
        columns[f"probability_{rank}"] = column["probability"].copy()
    return columns


def _in_todays_names(fields: Fields, classes: Classes) -> list[str]:
    """Return the stored answers under today's names. Abstentions stay as they are."""
    today = {label_text(old): label_text(new) for old, new in classes.renamed.items()}
    pairs = zip(fields["answer"], fields["abstained"], strict=True)
    return [text if abstained else today.get(text, text) for text, abstained in pairs]


def _labels(texts: Sequence[str | None], classes: Classes) -> np.ndarray:
    """Return stored labels in the classes' type, or as objects if some are missing."""
    if not texts:
        return np.array(classes.names)[:0]
    labels = {text: classes.label_of(text) for text in set(texts)}
    return np.array([labels[text] for text in texts])


def _other_opinions(record: Record, classes: Classes) -> str:
    """Return as JSON all that was said of a row, but for the opinion that stands."""
    if record.opinions is None:
        return "[]"
    opinions = opinions_of(record)
    stands = settle(opinions, classes).stands
    entries = []
    for opinion in opinions:
        if opinion is stands:
            continue
        entry = {
            "label": classes.label_of(opinion.label),
            "reviewer": opinion.reviewer,
            "labelled_at": f"{np.datetime64(opinion.given_at, 'us')}Z",
        }
        if opinion.is_withdrawn:
            entry["withdrawn"] = True
        entries.append(entry)
    return json.dumps(entries, ensure_ascii=False)


def _objects(values: Sequence) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _interned(texts: Sequence[str | None]) -> np.ndarray:
    """Return texts as objects, of which the equal ones share their memory."""
    distinct = {text: text for text in texts}
    return _objects([distinct[text] for text in texts])
