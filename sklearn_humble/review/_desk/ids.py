"""How a row is recognised again: by its id, and by a fingerprint of its cells.

Keys and fingerprints are stored, so changing how they are made needs a new schema version.
"""

import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeAlias
from uuid import UUID

import numpy as np

from ..._inputs.cells import text_of
from ..._inputs.containers import (
    cells_in,
)
from ..._inputs.names import shown
from ..._inputs.types import Labels

Id: TypeAlias = int | str | UUID
ID_TYPES = {"int": int, "str": str, "UUID": UUID}

_LONGEST_KEY = 200  # PostgreSQL cannot index much longer texts.
_NUMERAL = re.compile(r"0*([0-9]+?)(?:\.0*)?")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EXACT_FLOATS = 2**53  # From here on, a float may be another integer, rounded.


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


def refuse_other_order(y: Labels, keys: list, name: str) -> None:
    """Refuse pandas labels whose index holds just these keys, but in another order.

    The keys 0 to n - 1 pass, since the index of any shuffled column has those.
    """
    if not hasattr(y, "iloc") or (index := y.index.tolist()) == keys:
        return
    if set(index) == set(keys) != set(range(len(keys))):
        raise ValueError(
            f"y has the index {shown(index)}, which holds the {name} {shown(keys)} in "
            f"another order. Labels go by position, so pass y.loc[{name}], or y.tolist() "
            "if y is right. Nothing was taken."
        )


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


def check_name(name: object, what: str) -> str:
    """Return the name of a queue, a version or a reviewer, as text."""
    is_number = isinstance(name, Integral) and not isinstance(name, bool)
    if not (is_number or isinstance(name, str | UUID)) or not text_of(name).strip():
        raise ValueError(f"{what} must be a string that is not blank, got {name!r}.")
    _check_texts([text_of(name)], what)
    return text_of(name)


def _check_texts(texts: list[str], what: str) -> None:
    """Refuse the characters that a database cannot hold."""
    if _UNSTORABLE.search("".join(texts)):
        wrong = [text for text in texts if _UNSTORABLE.search(text)]
        raise ValueError(
            f"{what} must not hold a null character or half of a surrogate pair, got "
            f"{shown(wrong)}."
        )


def row_ids(ids: Labels, n_rows: int) -> list[Id]:
    """Return the ids of a batch, in which each label must find its one row."""
    names = check_ids(ids)
    same = list(map(identity, names)) if UUID in set(map(type, names)) else names
    if len(set(same)) < len(same):
        twice = [name for name, count in Counter(same).items() if count > 1]
        raise ValueError(f"ids must be distinct, got {shown(twice)} more than once.")
    if len(names) != n_rows:
        raise ValueError(
            f"ids must have one id for each row: got {len(names)} for {n_rows}."
        )
    return names


def identity(name: Id) -> int | str:
    """Return what makes two ids the same. A UUID is its text, but 7 is not "7"."""
    return str(name) if isinstance(name, UUID) else name


def id_key(name: Id) -> str:
    """Return what is left of an id after a spreadsheet: no zeros, case or outer spaces."""
    if isinstance(name, int):
        return str(name)
    text = str(name).strip().lower()
    if numeral := _NUMERAL.fullmatch(text):
        text = numeral[1]
    return text[:_LONGEST_KEY]


def may_mean(typed: Id, name: Id) -> bool:
    """Tell whether an id that has the key of another may be that one, retyped."""
    return len(id_key(name)) < _LONGEST_KEY or identity(typed) == identity(name)


def id_column(names: list[Id]) -> np.ndarray:
    """NumPy's own choice of type would turn 1 beside "a" into "1", and round huge ids."""
    if set(map(type, names)) <= {int}:
        with suppress(OverflowError):
            return np.array(names, np.int64)
    return np.fromiter(names, object, len(names))
