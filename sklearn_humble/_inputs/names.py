"""Names of categories, groups and labels: when two are one, and how they are shown.

An exact match comes first. An unknown spelling then falls to the one known name that it
equals apart from case, outer spaces and Unicode form.
"""

import reprlib
import sys
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from .cells import DATE, DURATION, MOMENT, parse, text_of
from .checks import warn
from .types import Label, Labels

# A message lists this many names, and counts the rest.
_NAMES_SHOWN = 10
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
# Controls, lone surrogates and breaks. `str.isprintable` refuses far more, such as the
# joiners that Persian is spelt with, and every space but the plain one.
_CONTROLS = ("Cc", "Cs", "Zl", "Zp")
_OVERRIDES = "\u202d\u202e"  # They would reverse the figures that follow.


def shown(names: Labels) -> str:
    """List names for a message, which stays short however many and long they are."""
    first = names[:_NAMES_SHOWN]
    if hasattr(first, "tolist"):
        first = first.tolist()
    parts = list(map(_SHORT.repr, first))
    if len(names) > _NAMES_SHOWN:
        parts.append(f"and {len(names) - _NAMES_SHOWN} more")
    return f"[{', '.join(parts)}]"


def shown_columns(names: Sequence[Hashable] | None, wanted: object) -> str:
    """List the columns for a message, with the one that a name not found may mean."""
    if not names:
        return "no column names"
    listed = f"the columns {shown(names)}"
    if wanted not in names and (twin := nearest(wanted, names)) is not None:
        return f"{listed} (did you mean {_SHORT.repr(twin)}?)"
    return listed


def as_written(value: object) -> str:
    """Return a user's text, with its control characters spelt out as escapes."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in _CONTROLS or c in _OVERRIDES else c
        for c in str(value)
    )


def distinct_names(labels: Sequence[Label]) -> list[str]:
    """Write labels plainly, but in quotes or with escapes where they would look alike."""
    names = [", ".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in labels]
    for spell_out in (repr, ascii):
        looks = list(map(_look, names))
        uses = Counter(looks)
        for i, label in enumerate(labels):
            if uses[looks[i]] > 1:
                names[i] = spell_out(label)
    return names


def _look(name: str) -> str:
    """Drop what a reader cannot see: outer and repeated spaces, and the Unicode form."""
    letters = unicodedata.normalize("NFKC", name)
    return " ".join("".join(c for c in letters if unicodedata.category(c) != "Cf").split())


def nearest(name: object, known: Iterable[Hashable], cutoff: float = 0.6) -> str | None:
    """Return the known text that is most like a name, if any is as alike as `cutoff`."""
    if not isinstance(name, str):
        return None
    texts = {loose(text): str(text) for text in known if isinstance(text, str)}
    matches = get_close_matches(loose(name), texts, 1, cutoff)
    return texts[matches[0]] if matches else None


def is_null(values: np.ndarray) -> np.ndarray:
    """Mark None, NaN, NaT and ``pd.NA`` in an object array."""
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    marks = [v is None or v is pandas_na or v != v for v in values.flat]
    return np.array(marks, dtype=bool).reshape(values.shape)


def is_missing(values: np.ndarray) -> np.ndarray:
    """Mark the nulls and the blank texts among (n_rows,) values of any dtype."""
    if values.dtype.kind not in "OU":
        return values != values  # Only NaN and NaT differ from themselves.
    blank = [isinstance(v, str) and not v.strip() for v in values.tolist()]
    return is_null(values) | np.array(blank, dtype=bool)


def loose(name: str) -> str:
    """Return a name without what its spellings differ in: case, outer spaces and form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return unicodedata.normalize("NFKC", folded).strip()


class Names:
    """Finds the places, that is the indices, of names in a list of known ones."""

    def __init__(self, known: Sequence[Hashable]) -> None:
        self._known = known
        self._exact = {name: place for place, name in enumerate(known)}

    def place(self, name: Hashable) -> int:
        """Return the name's place, or ``len(known)`` if it is new."""
        if (place := self._exact.get(name)) is not None:
            return place
        return self._by_key.get(_key(name), len(self._known))

    def places(self, names: Sequence[Hashable]) -> np.ndarray:
        """Return `place` of each name."""
        found = {name: self.place(name) for name in set(names)}
        return np.fromiter(map(found.__getitem__, names), np.intp, len(names))

    def spelling(self, name: Hashable) -> Hashable:
        """Return the known spelling of a name, or the name if it is new."""
        place = self.place(name)
        return self._known[place] if place < len(self._known) else name

    @cached_property
    def _by_key(self) -> dict[Hashable, int]:
        places: dict[Hashable, int] = {}
        for place, key in enumerate(map(_key, self._known)):
            if key in places:  # It could mean either of two names, so it means neither.
                places[key] = len(self._known)
            else:
                places[key] = place
        return places


def extended(known: Sequence[Hashable], names: Iterable[Hashable]) -> list:
    """Return the known names and then the new ones, each in its first spelling."""
    result = list(known)
    found = Names(result)
    for name in dict.fromkeys(names):
        if found.place(name) == len(result):
            result.append(name)
            found = Names(result)
    return result


def respelt(by_name: Mapping, known: Sequence[Hashable], what: str) -> dict:
    """Return a user's dict with its keys in their known spellings."""
    spelling = Names(known).spelling
    result = {spelling(name): value for name, value in by_name.items()}
    if len(result) < len(by_name):
        raise ValueError(f"{what} must name each label once, got {shown(list(by_name))}.")
    return result


def warn_of_lookalikes(names: Iterable[Hashable], where: str) -> None:
    """Name distinct texts that may be meant as one. They stay apart."""
    first: dict[str, str] = {}
    for name in names:
        if isinstance(name, str) and (twin := first.setdefault(loose(name), name)) != name:
            warn(
                f"{where} has {shown([twin, name])}, which differ only in case, outer "
                "spaces or Unicode form. They are kept apart. If they mean the same, give "
                "them one spelling, as with .str.strip().str.lower()."
            )
            return


def _key(name: Hashable) -> Hashable:
    """Return what the spellings of a name share.

    A time is the same in every library's type, and as ISO text.
    """
    if isinstance(name, tuple):
        return tuple(map(_key, name))
    if isinstance(name, str | bytes | date | timedelta) or hasattr(name, "to_timestamp"):
        kind, value = parse(name)
        if kind in (DATE, MOMENT, DURATION):
            return kind, value
    if isinstance(name, str | bytes):
        return loose(text_of(name)) or None  # A blank name is the missing one.
    return name
