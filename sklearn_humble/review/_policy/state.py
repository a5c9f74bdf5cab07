"""The policy's state: the parts that it is stored in, and their bytes.

The parts are split by how often they change, so that a small call writes little:

    ========  ==========================================  ==========================
    part      holds                                       is written
    ========  ==========================================  ==========================
    Pending   the rows since the thresholds were set      by every call
    Arrivals  the labels since the last recalibration     with every label
    Plan      thresholds and recalibrations               when either is set again
    Ledger    the accounts                                when either is set again
    Window    the latest rows                             when the thresholds are set
    Labelled  the latest labelled rows                    at each recalibration
    ========  ==========================================  ==========================
"""

import json
import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..._block_sums import BlockSums
from . import parameters
from .accounts import Ledger, Verdicts
from .memory import Labelled
from .notes import Notes, joined, no_notes, note_type, shape_of
from .plan import Plan, Scoring
from .recalibration import Recalibration
from .settings import plain_group

_FORMAT = 2
LABEL_KINDS = "reviews", "audits"


@dataclass(frozen=True)
class Pending:
    """The rows that are not in the ledger yet, and how long labels have stayed away.

    The lists have an item for each of `LABEL_KINDS`.
    """

    n_routed: int = 0
    notes: Notes = field(default_factory=no_notes)
    n_asked_ever: int = 0
    n_asked: list[int] = field(default_factory=lambda: [0, 0])  # since the last one came
    # The row at which the first of those was asked for.
    silent_since: list[int] = field(default_factory=lambda: [0, 0])
    delay: list[int] = field(default_factory=lambda: [0, 0])  # of the last labels, in rows

    def after_asking(
        self, reviews: np.ndarray, audits: np.ndarray, notes: Notes
    ) -> "Pending":
        """Count a batch by its (n_rows,) masks. `notes` are the rows that then pend."""
        n_asked, silent_since = list(self.n_asked), list(self.silent_since)
        for kind, is_asked in enumerate([reviews, audits]):
            if not n_asked[kind]:  # Until a label is asked for, none can be late.
                silent_since[kind] = self.n_routed
            n_asked[kind] += int(np.count_nonzero(is_asked))
        n_routed = self.n_routed + len(reviews)
        n_asked_ever = self.n_asked_ever + sum(n_asked) - sum(self.n_asked)
        return Pending(n_routed, notes, n_asked_ever, n_asked, silent_since, self.delay)

    def after_labels(self, notes: Notes) -> "Pending":
        """Note that the labels of these rows have come, and how late."""
        n_asked, delay = list(self.n_asked), list(self.delay)
        for kind, is_of_kind in enumerate([~notes["answered"], notes["answered"]]):
            if is_of_kind.any():
                n_asked[kind] = 0
                delay[kind] = int(self.n_routed - np.median(notes["row"][is_of_kind]))
        return replace(self, n_asked=n_asked, delay=delay)

    def overdue(self) -> list[str]:
        """Name the kinds of label that have stayed away far longer than they last took."""
        names = []
        for kind, name in enumerate(LABEL_KINDS):
            usual = parameters.OVERDUE_DELAYS * self.delay[kind]
            n_rows = self.n_routed - self.silent_since[kind]
            is_late = n_rows > max(parameters.OVERDUE_ROWS, usual)
            if is_late and self.n_asked[kind] >= parameters.OVERDUE_LABELS:
                names.append(name)
        return names


@dataclass(frozen=True)
class Arrivals:
    """The first labels that are neither in the ledger nor among the labelled rows yet."""

    notes: Notes = field(default_factory=no_notes)
    columns: list[np.ndarray] = field(default_factory=lambda: list(Verdicts.of([])))
    n_since_fit: int = 0  # all labels that the recalibration has not seen

    @property
    def verdicts(self) -> Verdicts:
        return Verdicts(*self.columns)

    def plus(self, notes: Notes, verdicts: Verdicts) -> "Arrivals":
        columns = [np.append(*pair) for pair in zip(self.columns, verdicts, strict=True)]
        return Arrivals(joined([self.notes, notes]), columns, self.n_since_fit + len(notes))


@dataclass(frozen=True)
class Window:
    """The latest typical rows, oldest first. They fill up a batch that is too small."""

    notes: Notes = field(default_factory=no_notes)

    def plus(self, notes: Notes) -> "Window":
        typical = notes.take(np.flatnonzero(~notes["atypical"])[-parameters.WINDOW :])
        return Window(joined([self.notes, typical])[-parameters.WINDOW :])


_TYPES = (
    Plan,
    Pending,
    Arrivals,
    Ledger,
    Window,
    Labelled,
    Scoring,
    Recalibration,
    BlockSums,
)
_TYPES_BY_NAME = {kind.__name__: kind for kind in _TYPES}


def dump(part: object) -> bytes:
    """Return a line of JSON, followed by the raw arrays. Reading it can run no code."""
    data = bytearray()

    def describe(value: Any) -> dict:
        if not isinstance(value, np.ndarray):
            return {"type": type(value).__name__, **vars(value)}
        dtype = shape_of(value) if value.dtype.names else value.dtype.str
        start = len(data)
        padding = bytes(-value.nbytes % 8)  # It keeps the next array aligned.
        data.extend(value.tobytes() + padding)
        return {"array": [dtype, value.shape, start]}

    header = json.dumps([_FORMAT, part], default=describe)
    return header.encode() + b"\n" + data


def load(blob: bytes) -> Any:
    """Undo `dump`. The arrays are read-only."""
    header, _, data = bytes(blob).partition(b"\n")

    def build(fields: dict) -> Any:
        if "type" in fields:
            return _TYPES_BY_NAME[fields.pop("type")](**fields)
        dtype, shape, start = fields["array"]
        if not isinstance(dtype, str):
            dtype = note_type(*dtype)
        return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)

    _, part = json.loads(header, object_hook=build)
    return part


@lru_cache(maxsize=4)  # Most calls find the plan as the last one left it.
def load_plan(blob: bytes) -> Plan:
    plan = load(blob)
    return replace(plan, groups=list(map(plain_group, plan.groups)))  # JSON has no tuples.
