"""What people have said of the rows of a pile.

A *case* is a row together with its copies, and takes one label. All of `_pile` works on
cases, which are numbered from 0. A class is a *code*: its place in `PileLabels.classes`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._inputs.labels import check_labels, check_same_type
from ..._inputs.names import Names, warn_of_lookalikes
from ..._inputs.plain import saved
from .._desk.classes import Classes

UNKNOWN = -1  # In the place of a code: the case has no label yet, or no guess.
SKIPPED = -2  # Nobody can decide the case.


@saved
class PileCases(NamedTuple):
    """Which rows of the pile are copies of each other."""

    of_row: np.ndarray  # (n_rows,) each row's case
    first_row: np.ndarray  # (n_cases,) the position under which people are asked
    sizes: np.ndarray  # (n_cases,) the number of rows

    @classmethod
    def of(cls, case_of_row: np.ndarray) -> "PileCases":
        _, first_row, sizes = np.unique(case_of_row, return_index=True, return_counts=True)
        return cls(case_of_row, first_row, sizes)


class LabelUpdate(NamedTuple):
    """What a batch of labels and skips did."""

    n_closed: int  # The cases that had neither a label nor a skip, and now have one.
    revised: np.ndarray  # The cases that had one, and now have another or none.
    n_skipped_before: int  # The rows that were skipped until then.


@saved
@dataclass
class PileLabels:
    """The classes so far, and people's labels. Counts are kept, since piles are large."""

    cases: PileCases
    codes: np.ndarray  # (n_cases,) a code, UNKNOWN or SKIPPED
    classes: np.ndarray  # (n_classes,) with those that only a service has guessed
    class_counts: np.ndarray  # (n_classes,) the cases that people gave each class
    n_open_rows: int  # The rows that are neither labelled nor skipped.
    n_skipped_rows: int = 0
    declared: np.ndarray | None = None  # The only labels that people may give, if any.
    renamed: dict = field(default_factory=dict)  # {former name: today's name}

    @classmethod
    def of(cls, cases: PileCases) -> "PileLabels":
        """Return the labels of a pile that nobody has looked at."""
        codes = np.full(len(cases.sizes), UNKNOWN)
        return cls(cases, codes, np.zeros(0), np.zeros(0, np.intp), len(cases.of_row))

    @property
    def n_rows(self) -> int:
        return len(self.cases.of_row)

    @property
    def n_labels(self) -> int:
        """The cases that have a label."""
        return int(self.class_counts.sum())

    @property
    def n_labelled_rows(self) -> int:
        return self.n_rows - self.n_open_rows - self.n_skipped_rows

    def store(self, cases: np.ndarray, codes: np.ndarray) -> LabelUpdate:
        """Store the codes of distinct cases. UNKNOWN takes a label or a skip back."""
        before, sizes = self.codes[cases], self.cases.sizes[cases]
        n_skipped_before = self.n_skipped_rows
        self.codes[cases] = codes
        for sign, counted in (-1, before), (1, codes):
            np.add.at(self.class_counts, counted[counted >= 0], sign)
            self.n_open_rows += sign * int(sizes[counted == UNKNOWN].sum())
            self.n_skipped_rows += sign * int(sizes[counted == SKIPPED].sum())
        differs, was_open = before != codes, before == UNKNOWN
        n_closed = int((differs & was_open).sum())
        return LabelUpdate(n_closed, cases[differs & ~was_open], n_skipped_before)

    def is_given(self, codes: np.ndarray) -> np.ndarray:
        """Mark the codes of classes that a person has given. UNKNOWN is none."""
        return np.isin(codes, np.flatnonzero(self.class_counts))

    def is_allowed(self, codes: np.ndarray) -> np.ndarray:
        """Mark the codes of classes that people may give."""
        if self.declared is None:
            return np.ones(len(codes), bool)
        return np.isin(codes, self._names.places(self.declared.tolist()))

    def encode(self, y: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the classes followed by any new ones in y, and each label's code.

        A label may have any spelling, or a former name. Nothing is changed.
        """
        if self.renamed:
            y = self._renamed_labels(y)
        if len(self.classes):
            check_same_type(y, self.classes, name, "the labels so far")
        codes = self._names.places(y.tolist())
        is_new = codes == len(self.classes)
        if not is_new.any():
            return self.classes, codes
        classes = np.array(sorted(set(y[is_new].tolist())), dtype=y.dtype)
        warn_of_lookalikes(classes.tolist(), name)
        if len(self.classes):
            classes = np.concatenate([self.classes, classes])
        return classes, Names(classes.tolist()).places(y.tolist())

    def extend(self, classes: np.ndarray) -> None:
        """Adopt the classes that `encode` returned."""
        if n_new := len(classes) - len(self.classes):
            self._set_classes(classes, np.pad(self.class_counts, (0, n_new)))

    def declare(self, names: np.ndarray) -> None:
        """Let people give only these classes."""
        classes, codes = self.encode(names, "classes")
        self.extend(classes)
        self.declared = classes[np.unique(codes)]

    def renamed_by(self, mapping: Mapping) -> dict:
        """Return what `renamed` becomes by a user's mapping, under the desk's rules."""
        former = {past: self._names.place(today) for past, today in self.renamed.items()}
        return Classes(self.classes.tolist(), former).renamed_by(mapping).renamed

    def rename(self, renamed: dict) -> np.ndarray:
        """Take on all these former names. Return the new code of each old class."""
        former = Names(list(renamed))
        names = [renamed.get(former.spelling(name), name) for name in self.classes.tolist()]
        # Each former name must find its class, also one that has no label any more.
        classes, into = np.unique(
            check_labels([*names, *renamed.values()]), return_inverse=True
        )
        into = into[: len(names)]
        if self.declared is not None:
            self.declared = classes[np.unique(into[self.is_allowed(np.arange(len(into)))])]
        self.renamed = renamed
        self.codes = recode(self.codes, into)
        counts = np.bincount(into, self.class_counts, len(classes)).astype(np.intp)
        self._set_classes(classes, counts)
        return into

    @cached_property
    def _names(self) -> Names:
        """Kept between calls: a service that writes freely can give a class to each row."""
        return Names(self.classes.tolist())

    def _set_classes(self, classes: np.ndarray, counts: np.ndarray) -> None:
        self.classes, self.class_counts = classes, counts
        vars(self).pop("_names", None)

    def _renamed_labels(self, y: np.ndarray) -> np.ndarray:
        former = Names(list(self.renamed))
        names = y.tolist()
        todays = {}
        for name in set(names):
            if self._names.place(name) == len(self.classes):
                todays[name] = self.renamed.get(former.spelling(name), name)
        return check_labels([todays.get(name, name) for name in names])


def recode(codes: np.ndarray, into: np.ndarray) -> np.ndarray:
    """Return the codes after a rename. UNKNOWN and SKIPPED stay."""
    is_class = codes >= 0
    codes = codes.copy()
    codes[is_class] = into[codes[is_class]]
    return codes
