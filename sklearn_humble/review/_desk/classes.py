"""The classes of a queue, and the names that they once had.

Each class has a *place* in a list that only grows, so stored bytes can name it by a number.
A renamed class keeps its place. A class that is merged into another leaves its place
unused. A name keeps its meaning for good, so old models and old labels need no rewriting.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._inputs.labels import check_labels, check_same_type, usual_marker
from ..._inputs.names import Names, shown
from ..._inputs.types import Label

MOST_NEW_CLASSES = 1000  # Of those that only people's labels have brought.
_DICTS = "former", "merged", "n_labels"


def label_text(label: Label) -> str:
    """Return a label as it is stored. A queue's labels are all texts or all numbers."""
    if isinstance(label, str):
        return label
    return json.dumps(label)


@dataclass
class Classes:
    """The classes that a desk knows.

    One that a model has, or that was declared, stays for good. One that only people have
    given is known for as long as it is some row's label, so a typo goes once it is mended.
    """

    names: list = field(default_factory=list)  # by place
    former: dict = field(default_factory=dict)  # the place that each former name means
    merged: dict[int, int] = field(default_factory=dict)  # where each unused place went
    # Only for the classes that people brought: on how many rows each is the label.
    n_labels: dict[int, int] = field(default_factory=dict)
    # What becomes of a label that is no class. By default `new_classes` decides.
    is_open: bool = False  # It always becomes one.
    is_closed: bool = False  # It is always refused.

    def __post_init__(self) -> None:
        self._reindex()

    @classmethod
    def from_json(cls, text: str) -> "Classes":
        stored = json.loads(text)
        # The dicts are stored as pairs, since the keys of JSON can only be texts.
        dicts = {name: dict(stored.get(name, ())) for name in _DICTS}
        return cls(**stored | dicts)

    def to_json(self) -> str:
        stored = {name: list(getattr(self, name).items()) for name in _DICTS}
        stored |= {"names": self.names}
        return json.dumps(stored | {"is_open": self.is_open, "is_closed": self.is_closed})

    # Looking up

    @property
    def into(self) -> list[int]:
        """For each place, the one that it means: another, if its class was merged."""
        return [self.merged.get(place, place) for place in range(len(self.names))]

    @property
    def today(self) -> list:
        """For each place, the name that its class has now."""
        return [self.names[place] for place in self.into]

    @property
    def known(self) -> list:
        """The names of the classes that there are now."""
        places = dict.fromkeys(self.into)
        return [self.names[place] for place in places if not self._is_gone(place)]

    @property
    def renamed(self) -> dict:
        """For each former name, the name that its class has now."""
        return {name: self.names[place] for name, place in self.former.items()}

    @property
    def only_from_people(self) -> Counter[Label]:
        """For each class that no model has had, on how many rows it is the label."""
        return +Counter({self.names[place]: n for place, n in self.n_labels.items()})

    def place(self, name: Label) -> int | None:
        """Return the place that a name means, in any spelling, or None if it is new."""
        return self._places[self._spellings.place(name)]

    def label_of(self, text: str | None) -> Label:
        """Undo `label_text`."""
        if text is None or not self.names or isinstance(self.names[0], str):
            return text
        return json.loads(text)

    def place_of(self, text: str | None) -> int | None:
        """Return the place that a stored label means."""
        if text not in self._by_text:
            self._by_text[text] = None if text is None else self.place(self.label_of(text))
        return self._by_text[text]

    def _reindex(self) -> None:
        places = dict(zip(self.today, self.into, strict=True)) | self.former
        self._spellings = Names(list(places))
        self._places = [*places.values(), None]  # `Names` puts a new name after the last.
        self._by_text: dict[str | None, int | None] = {}

    # Adding

    def add(self, names: Iterable[Label]) -> None:
        """Keep these classes for good, as those of a model."""
        names = list(names)
        self.names += [name for name in names if self.place(name) is None]
        self._reindex()
        for name in names:
            self.n_labels.pop(self.place(name), None)  # type: ignore[arg-type]

    def check(self, y: np.ndarray, *, new_classes: bool) -> None:
        """Refuse people's labels that are no class, unless they may become one."""
        if self.names:
            check_same_type(y, np.array(self.names[:1]), "y", "the classes")
        unknown = [name for name in dict.fromkeys(y.tolist()) if not self._is_known(name)]
        if not unknown:
            return
        problem = (
            f"y has the labels {shown(unknown)}, which are not among the classes "
            f"{shown(self.known)}. Nothing was counted."
        )
        if self.is_closed:
            raise ValueError(problem)
        if not (new_classes or self.is_open):
            raise ValueError(f"{problem} If they are no slip, pass new_classes=True.")
        if usual_marker(y) in unknown and not self.is_open:
            raise ValueError(
                f"{problem} {usual_marker(y)!r} marks an abstention: use skip."
            )
        n_brought = len(unknown) + sum(n > 0 for n in self.n_labels.values())
        if n_brought > MOST_NEW_CLASSES:
            raise ValueError(
                f"Labels may bring at most {MOST_NEW_CLASSES:,} classes that no model has, "
                f"and these would make {n_brought:,}. {problem}"
            )

    def admit(self, label: Label) -> str:
        """Return a person's label as it is stored: under its class's name of today."""
        place = self.place(label)
        if place is None:
            place = len(self.names)
            self.names.append(label)
            self.n_labels[place] = 0
            self._reindex()
        elif self._is_gone(place) and label not in self.former:
            self.names[place] = label  # A mended typo does not set the class's spelling.
            self._reindex()
        return label_text(self.names[place])

    def count(self, text: str | None, change: int) -> None:
        """Note that a stored label now stands on more rows, or on fewer."""
        place = self.place_of(text)
        if place in self.n_labels:
            self.n_labels[place] += change

    def _is_known(self, name: Label) -> bool:
        place = self.place(name)
        return place is not None and not self._is_gone(place)

    def _is_gone(self, place: int) -> bool:
        """Tell a class that people brought, and that is no row's label any more."""
        return self.n_labels.get(place) == 0

    # Renaming

    def renamed_by(self, mapping: Mapping) -> "Classes":
        """Return the classes after a user's renames. Those that share a name are merged."""
        result = Classes.from_json(self.to_json())
        for place, name in self._check_renames(mapping):
            target = result.place(name)
            if target is None or target == place:
                result._rename(place, name)
            else:
                result._merge(place, target)
        if len(result.known) < 2 <= len(self.known):
            raise ValueError(f"mapping must leave at least two classes, got {mapping!r}.")
        return result

    def _rename(self, place: int, name: Label) -> None:
        self.former[self.names[place]] = place
        self.former.pop(name, None)  # It may go back to a name that it had.
        self.names[place] = name
        self._reindex()

    def _merge(self, place: int, target: int) -> None:
        self.former[self.names[place]] = self.merged[place] = place
        for pointers in self.former, self.merged:
            pointers.update({key: target for key, to in pointers.items() if to == place})
        if place not in self.n_labels:
            self.n_labels.pop(target, None)  # It holds a model's class now, so it stays.
        elif target in self.n_labels:
            self.n_labels[target] += self.n_labels[place]
        self.n_labels.pop(place, None)
        self._reindex()

    def _check_renames(self, mapping: Mapping) -> Sequence[tuple[int, Label]]:
        """Return the place and the new name of each class in a user's dict."""
        if not hasattr(mapping, "items") or not len(mapping):
            raise ValueError(
                f"mapping must be a dict from old names to new ones, got {mapping!r}."
            )
        old, new = (
            check_labels(list(s), "mapping") for s in zip(*mapping.items(), strict=True)
        )
        if unknown := [name for name in old.tolist() if not self._is_known(name)]:
            raise ValueError(
                f"mapping has {shown(unknown)}, which is not among the classes "
                f"{shown(self.known)}."
            )
        check_same_type(new, old, "the new names", "the classes")

        renames: dict[int, Label] = {}
        for old_name, name in zip(old.tolist(), new.tolist(), strict=True):
            place = self.place(old_name)
            assert place is not None
            if renames.setdefault(place, name) != name:
                raise ValueError(f"mapping gives {old_name!r} two names, got {mapping!r}.")
        renames = {place: n for place, n in renames.items() if n != self.names[place]}

        for place, name in renames.items():
            target = self.place(name)
            if target is None and name == usual_marker(new):
                raise ValueError(f"{name!r} marks an abstention, so it cannot be a class.")
            if target is None or target == place:
                continue
            # Old models and old labels use that name, and could not be told from new ones.
            if target in renames or name in self.former:
                raise ValueError(
                    f"A name keeps its meaning for good, so {name!r} cannot pass from one "
                    f"class to another, got {mapping!r}. Choose a name that is new."
                )
        return list(renames.items())
