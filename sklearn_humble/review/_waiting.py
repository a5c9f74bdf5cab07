"""The rows whose labels were asked for, and the ids of the latest others."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np

from .._inputs.containers import cells_in
from .._inputs.names import shown
from .._inputs.types import Labels, State

MOST_WAITING = 100_000
Id: TypeAlias = int | str
# The row's number, its answer's place among all classes ever known (-1 for an abstention),
# its chance of error, its chance of being asked for, and its float32 log-probabilities.
Ticket: TypeAlias = tuple[int, int, float, float, bytes]
_FIELDS = {"row": np.int64, "answer": np.int64, "error": np.float64, "chance": np.float64}


def check_ids(ids: Labels) -> list[Id]:
    """Return ids as Python's integers and strings, which are equal across libraries."""
    if isinstance(ids, str | bytes | set | dict) or not np.iterable(ids):
        raise ValueError(f"ids must be a list with one id for each row, got {ids!r}.")
    values = cells_in(ids).tolist()
    return values if set(map(type, values)) <= {int, str} else list(map(_as_id, values))


def _as_id(value: object) -> Id:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    # A larger float may be another id, rounded.
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if number.is_integer() and abs(number) < 2**53:
            return int(number)
    raise ValueError(f"Each id must be an integer or a string, got {value!r}.")


def as_tickets(columns: State, log_p: np.ndarray) -> list[Ticket]:
    """Return a ticket for each row of the columns."""
    packed = log_p.view(f"V{log_p.shape[1] * log_p.itemsize}").ravel().tolist()
    return list(zip(*(columns[name].tolist() for name in _FIELDS), packed, strict=True))


def as_columns(tickets: list[Ticket]) -> State:
    """Return the tickets' numbers as arrays, by name."""
    return {
        name: np.array([ticket[i] for ticket in tickets], dtype)
        for i, (name, dtype) in enumerate(_FIELDS.items())
    }


def joined_log_p(tickets: list[Ticket]) -> np.ndarray:
    """Return the tickets' log-probabilities, end to end."""
    return np.frombuffer(b"".join(ticket[-1] for ticket in tickets), np.float32).copy()


@dataclass
class Waiting:
    """Both dicts are oldest first. They change in place, since copies would be slow."""

    tickets: dict[Id, Ticket] = field(default_factory=dict)
    closed: dict[Id, bool] = field(default_factory=dict)  # whether a label was counted

    def check_new(self, ids: list[Id]) -> None:
        """Refuse ids by which a label could not find its one row."""
        if len(set(ids)) < len(ids):
            last = {name: i for i, name in enumerate(ids)}
            twice = [name for i, name in enumerate(ids) if last[name] != i]
            raise ValueError(f"ids must be distinct, got {shown(twice)} more than once.")
        if not self.tickets.keys().isdisjoint(ids):
            taken = [name for name in ids if name in self.tickets]
            raise ValueError(
                f"The ids {shown(taken)} are still waiting for their labels from an "
                "earlier batch. Send those labels first, or give these rows other ids."
            )

    def outcomes(self, ids: list[Id]) -> list[str]:
        """Say what becomes of a label for each id."""
        first = {name: i for i, name in reversed(list(enumerate(ids)))}
        words = {True: "repeated", False: "unasked", None: "unknown"}
        return [
            ("counted" if first[name] == i else "repeated")
            if name in self.tickets
            else words[self.closed.get(name)]
            for i, name in enumerate(ids)
        ]

    def surplus(self, added: dict[Id, Ticket]) -> list[Id]:
        """Return the oldest ids, which must go to make room."""
        n_over = max(0, len(self.tickets) + len(added) - MOST_WAITING)
        old = list(islice(self.tickets, n_over))
        return old + list(islice(added, n_over - len(old)))

    @contextmanager
    def changed(
        self, added: dict[Id, Ticket], removed: list[Id], closed: dict[Id, bool]
    ) -> Iterator[None]:
        """Make the changes, and undo them if that or the block is interrupted."""
        old_tickets = {name: self.tickets[name] for name in removed if name not in added}
        memory = self.closed
        old_closed = {name: memory[name] for name in memory.keys() & closed.keys()}
        try:
            self.tickets.update(added)
            for name in removed:
                del self.tickets[name]
            memory.update(closed)
            if len(memory) > 2 * MOST_WAITING:
                self.closed = dict(islice(memory.items(), len(memory) - MOST_WAITING, None))
            yield
        except BaseException:
            kept = [
                pair
                for pair in (self.tickets | old_tickets).items()
                if pair[0] not in added
            ]
            self.tickets = dict(sorted(kept, key=lambda pair: pair[1][0]))
            self.closed = {
                name: old_closed.get(name, value)
                for name, value in memory.items()
                if name in old_closed or name not in closed
            }
            raise

    def to_plain(self) -> State:
        """Return a few arrays and texts. skops is slow on many small values."""
        tickets = list(self.tickets.values())
        return as_columns(tickets) | {
            "ids": json.dumps(list(self.tickets)),
            "log_p": joined_log_p(tickets),
            "n_bytes": np.array([len(ticket[-1]) for ticket in tickets], np.int64),
            "closed_ids": json.dumps(list(self.closed)),
            "counted": np.array(list(self.closed.values()), bool),
        }

    @classmethod
    def from_plain(cls, state: State) -> "Waiting":
        """Undo `to_plain`."""
        data, ends = state["log_p"].astype(np.float32).tobytes(), state["n_bytes"].cumsum()
        packed = [data[a:b] for a, b in zip(ends - state["n_bytes"], ends, strict=True)]
        tickets = zip(*(state[name].tolist() for name in _FIELDS), packed, strict=True)
        closed = zip(
            json.loads(state["closed_ids"]), state["counted"].tolist(), strict=True
        )
        return cls(dict(zip(json.loads(state["ids"]), tickets, strict=True)), dict(closed))
