"""Running counts of a queue's rows, so that its status needs no pass over the records."""

import json
from collections import Counter
from dataclasses import dataclass, field

from .._store.schema import Record
from .classes import Classes
from .opinions import opinions_of, settle


@dataclass
class Counts:
    """Sums over some rows: all so far, those of a period, or those that were erased."""

    states: Counter[str] = field(default_factory=Counter)
    n_forgotten: int = 0
    first: int | None = None  # when the first row was routed
    last: int | None = None
    # By version
    n_rows: Counter[str] = field(default_factory=Counter)
    last_routed: dict[str, int] = field(default_factory=dict)
    # By reviewer
    n_labelled: Counter[str] = field(default_factory=Counter)
    n_skipped: Counter[str] = field(default_factory=Counter)
    n_overturned: Counter[str] = field(default_factory=Counter)
    # The rows that need another opinion, by the `seen_by` of their records
    n_disputed: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_json(cls, text: str) -> "Counts":
        stored = json.loads(text)
        return cls(**stored | {name: Counter(stored.get(name, {})) for name in _COUNTERS})

    def to_json(self) -> str:
        # Adding a Counter to nothing leaves out its zeros.
        return json.dumps(vars(self) | {name: +getattr(self, name) for name in _COUNTERS})

    def add(self, other: "Counts") -> None:
        """Add the counts of other rows."""
        for name in _COUNTERS:
            getattr(self, name).update(getattr(other, name))
        self.n_forgotten += other.n_forgotten
        self.add_time(None, other.first)
        self.add_time(None, other.last)
        for version, moment in other.last_routed.items():
            self.add_time(version, moment)

    def add_rows(self, state: str, version: str | None, n_rows: int) -> None:
        """Count rows that a version decided, or with a negative number take them out."""
        self.states[state] += n_rows
        if version is not None:
            self.n_rows[version] += n_rows

    def add_time(self, version: str | None, moment: int | None) -> None:
        """Note that a row was routed at this moment."""
        if moment is None:
            return
        if self.first is None or moment < self.first:
            self.first = moment
        if self.last is None or moment > self.last:
            self.last = moment
        if version is not None:
            self.last_routed[version] = max(moment, self.last_routed.get(version, moment))

    def add_opinions(self, record: Record, classes: Classes, sign: int = 1) -> None:
        """Count what people said of a row, or with a sign of -1 take it out."""
        if record.seen_by is not None:
            self.n_disputed[record.seen_by] += sign
        opinions = opinions_of(record)
        for label, reviewer, _, _, is_withdrawn in opinions:
            if reviewer is None or is_withdrawn:
                continue
            if label is None:
                self.n_skipped[reviewer] += sign
            else:
                self.n_labelled[reviewer] += sign
        if len(opinions) > 1:
            for opinion in settle(opinions, classes).overturned:
                if opinion.reviewer is not None:
                    self.n_overturned[opinion.reviewer] += sign

    @property
    def reviewers(self) -> list[str]:
        """The names of those who have labelled or skipped a row."""
        return sorted(self.n_labelled + self.n_skipped)


_COUNTERS = "states", "n_rows", "n_labelled", "n_skipped", "n_overturned", "n_disputed"
