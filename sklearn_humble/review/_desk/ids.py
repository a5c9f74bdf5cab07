"""The ids by which users name rows, and how a row's record is found again.

An id is found exactly as it was routed. There is one exception, for spreadsheets: a number
finds the one id that it equals without leading zeros.
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeAlias
from uuid import UUID

import numpy as np

from ..._inputs.cells import text_of
from ..._inputs.containers import cells_in
from ..._inputs.names import shown
from ..._inputs.types import Labels
from .._store.schema import Record
from .._store.tables import Tables

Id: TypeAlias = int | str | UUID

_ID_TYPES = {"int": int, "str": str, "UUID": UUID}
_LONGEST_KEY = 200  # PostgreSQL cannot index much longer texts.
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0*)?")  # as a spreadsheet writes it
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EXACT_FLOATS = 2**53  # From here on, a float may be another integer, rounded.


# Checking what users give


def check_ids(ids: Labels) -> list[Id]:
    """Return ids as Python's own integers, strings and UUIDs."""
    if isinstance(ids, str | bytes | set | dict) or not np.iterable(ids):
        raise ValueError(f"ids must be a list with one id for each row, got {ids!r}.")
    names = cells_in(ids).tolist()
    types = set(map(type, names))
    if not types <= {int, str}:
        names = list(map(_as_id, names))
    if types != {int}:
        _check_texts([name for name in names if isinstance(name, str)], "An id")
    return names


def row_ids(ids: Labels, n_rows: int) -> list[Id]:
    """Return the ids of a batch, in which each label must find its one row."""
    names = check_ids(ids)
    if len(set(map(identity, names))) < len(names):
        uses = Counter(map(identity, names))
        twice = [name for name, count in uses.items() if count > 1]
        raise ValueError(f"ids must be distinct, got {shown(twice)} more than once.")
    if len(names) != n_rows:
        raise ValueError(
            f"ids must have one id for each row: got {len(names)} for {n_rows}."
        )
    return names


def refuse_other_order(y: Labels, keys: list, name: str) -> None:
    """Refuse pandas labels whose index holds just these keys, but in another order.

    The keys 0 to n - 1 pass, since the index of any shuffled column has those.
    """
    if not hasattr(y, "iloc"):
        return
    index = y.index.tolist()
    if index != keys and set(index) == set(keys) != set(range(len(keys))):
        raise ValueError(
            f"y has the index {shown(index)}, which holds the {name} {shown(keys)} in "
            f"another order. Labels go by position, so pass y.loc[{name}], or y.tolist() "
            "if y is right. Nothing was taken."
        )


def check_name(name: object, what: str) -> str:
    """Return the name of a queue, a version or a reviewer, as text."""
    is_number = isinstance(name, Integral) and not isinstance(name, bool)
    if not (is_number or isinstance(name, str | UUID)) or not text_of(name).strip():
        raise ValueError(f"{what} must be a string that is not blank, got {name!r}.")
    _check_texts([text_of(name)], what)
    return text_of(name)


def _as_id(value: object) -> Id:
    if isinstance(value, UUID):
        return value
    if isinstance(value, str):
        return text_of(value)
    if not isinstance(value, bool):
        if isinstance(value, Integral):
            return int(value)
        if isinstance(value, Real | Decimal):
            number = float(value)
            if number.is_integer() and abs(number) < _EXACT_FLOATS:
                return int(number)
    raise ValueError(f"Each id must be an integer, a string or a UUID, got {value!r}.")


def _check_texts(texts: list[str], what: str) -> None:
    """Refuse the characters that a database cannot hold."""
    if _UNSTORABLE.search("".join(texts)):
        wrong = [text for text in texts if _UNSTORABLE.search(text)]
        raise ValueError(
            f"{what} must not hold a null character or half of a surrogate pair, got "
            f"{shown(wrong)}."
        )


# Ids as they are stored


def identity(name: Id) -> int | str:
    """Return what makes two ids the same. A UUID is its text, but 7 is not "7"."""
    if isinstance(name, UUID):
        return str(name)
    return name


def id_fields(ids: list[Id]) -> dict[str, list[str]]:
    """Return the columns of humble_records that hold these ids."""
    return {
        "id": list(map(str, ids)),
        "id_type": [type(name).__name__ for name in ids],
        "id_key": list(map(_key, ids)),
    }


def id_of(record: Record) -> Id:
    """Return a record's id, in the type in which it was routed."""
    return _ID_TYPES[record.id_type](record.id)


def id_column(names: list[Id]) -> np.ndarray:
    """Return ids as an array. NumPy's own would turn 1 beside "a" into "1"."""
    if set(map(type, names)) <= {int}:
        with suppress(OverflowError):
            return np.array(names, np.int64)
    return np.fromiter(names, object, len(names))


def _without_leading_zeros(name: Id) -> str:
    text = str(name)
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return text


def _key(name: Id) -> str:
    """Return what an id is indexed by. Keys are stored, so this must not change."""
    return _without_leading_zeros(name)[:_LONGEST_KEY]


# Finding records


def find_alike(tables: Tables, ids: list[Id], superseded_too: bool = False) -> list[Record]:
    """Return the records of these ids, and of those that equal them but for their zeros."""
    return tables.with_keys(list(set(map(_key, ids))), superseded_too=superseded_too)


def find_exact(tables: Tables, ids: list[Id]) -> list[Record | None]:
    """Return the latest record of exactly each id, or None if it has none."""
    by_id = {identity(id_of(record)): record for record in find_alike(tables, ids)}
    return [by_id.get(identity(name)) for name in ids]


def find(tables: Tables, ids: list[Id]) -> list[Record | None]:
    """Return the latest record that each id finds, or None if it finds none."""
    return [next(iter(records), None) for records in _find(tables, ids, False)]


def find_all(tables: Tables, ids: list[Id]) -> list[Record]:
    """Return all records that each id finds in turn, those of its earlier cases first."""
    found = _find(tables, ids, True)
    return list(dict.fromkeys(record for records in found for record in records))


def _find(tables: Tables, ids: list[Id], superseded_too: bool) -> list[list[Record]]:
    numbers = list(map(_as_number, ids))
    names = ids + [number for number in numbers if number is not None]
    records_of: dict[int | str, list[Record]] = defaultdict(list)
    for record in sorted(find_alike(tables, names, superseded_too)):
        records_of[identity(id_of(record))].append(record)
    ids_equal_to = defaultdict(list)
    for stored in records_of:
        ids_equal_to[_without_leading_zeros(stored)].append(stored)

    found = []
    for name, number in zip(map(identity, ids), numbers, strict=True):
        if name in records_of:
            found.append(records_of[name])
        elif number is not None and len(ids_equal_to[number]) == 1:
            found.append(records_of[ids_equal_to[number][0]])
        else:
            found.append([])
    return found


def _as_number(name: Id) -> str | None:
    """Return the digits of an integer, or of a text such as "46.0"; else None."""
    if match := _WHOLE_NUMBER.fullmatch(str(name).strip()):
        return match[1]
    return None
