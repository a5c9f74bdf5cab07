"""A stand-in for a model that ran elsewhere: X holds its probabilities."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import sparse

from .._inputs.containers import columns_in, table_shape, take_columns
from .._inputs.groups import Source, read_column
from .._inputs.labels import check_labels, is_text
from .._inputs.names import Names, shown
from .._inputs.plain import saved
from .._inputs.types import Features, Labels
from .reading import check_probabilities

_NAME = 'With estimator="precomputed", X'


def is_precomputed(estimator: object) -> bool:
    return isinstance(estimator, str) and estimator == "precomputed"


@saved
@dataclass
class Precomputed:
    """Finds the column of each class: by name in a frame, and otherwise by position."""

    classes_: np.ndarray  # sorted
    names: list[str]
    positions: list[int]
    n_features_in_: int
    named: bool  # whether the names came from a frame, or are just the classes

    @classmethod
    def of(cls, X: Features, y: np.ndarray | None, *sources: Source) -> "Precomputed":
        """Take every column for a class, apart from those that hold groups or costs."""
        shape = table_shape(X)
        kept = list(range(shape[1])) if len(shape) == 2 else []
        several = [part for each in sources if isinstance(each, tuple) for part in each]
        taken = [source[1] for source in (*sources, *several) if isinstance(source, list)]
        kept = [i for i in kept if i not in taken]
        if any(map(callable, sources)):  # A function does not say which columns it reads.
            kept = [i for i in kept if _holds_probabilities(read_column(X, None, i))]
        if len(kept) < 2:
            raise ValueError(
                f"{_NAME} must have a column of probabilities for each class, got shape "
                f"{shape}. For a single score, use choose_threshold."
            )
        columns = columns_in(X)
        names = [columns[i] for i in kept] if columns else []
        labels = None if y is None else np.unique(y)
        all_seen = labels is not None and len(labels) == len(kept)
        named = bool(names) and not (
            _are_positions(columns) and (all_seen or not _are_positions(names))
        )
        classes = _named(names, labels) if named else _unnamed(len(kept), labels)
        order = np.argsort(classes)
        names = [str(name) for name in (names if named else classes.tolist())]
        positions = [kept[k] for k in order]
        return cls(classes[order], [names[k] for k in order], positions, shape[1], named)

    def predict_proba(self, X: Features) -> np.ndarray:
        values = take_columns(X, self._find(X))
        if sparse.issparse(values):
            values = values.toarray()
        return check_probabilities(values, _NAME)

    def _find(self, X: Features) -> list[int]:
        columns = columns_in(X)
        places = Names(list(map(str, columns))).places(self.names)
        if not _are_positions(columns):
            found = places < len(columns)
            if found.all():
                return places.tolist()
            # Names that say nothing of the classes leave the columns in their places.
            if self.named or (places != self.positions)[found].any():
                lacking = list(compress(self.names, ~found))
                raise ValueError(
                    f"{_NAME} lacks the columns {shown(lacking)}, and has {shown(columns)}."
                )
        elif self.named and (places < len(columns)).all():
            return places.tolist()
        if (shape := table_shape(X))[1:] != (self.n_features_in_,):
            raise ValueError(
                f"{_NAME} must have {self.n_features_in_} columns as in fit, got shape "
                f"{shape}."
            )
        return self.positions


def _are_positions(columns: list) -> bool:
    """Tell no names, or pandas' default names, which need not be classes."""
    return columns == list(range(len(columns)))


def _holds_probabilities(column: Labels) -> bool:
    """Tell fractions from labels. A mistake here shows as rows that do not sum to 1."""
    values = np.array(np.asarray(column).tolist())
    return values.dtype.kind == "f" and not (abs(values - 0.5) > 0.5 + 1e-6).any()


def _unnamed(n_columns: int, labels: np.ndarray | None) -> np.ndarray:
    if labels is None:
        return np.arange(n_columns)
    if len(labels) != n_columns:
        raise ValueError(
            f"{_NAME} has {n_columns} columns of probabilities, but y has the "
            f"{len(labels)} classes {shown(labels)}. Pass a frame whose column names are "
            "the classes."
        )
    return labels


def _named(names: list, labels: np.ndarray | None) -> np.ndarray:
    """Return the classes that the columns are named for, in the type of the labels."""
    if labels is not None and not is_text(labels):
        # The names in a polars frame, or from a file, are strings whatever the labels.
        spelt = {str(label): label for label in labels.tolist()}
        names = [spelt.get(name, _as_integer(name)) for name in names]
    elif labels is not None:
        spelling = Names(labels.tolist()).spelling
        names = (
            names
            if len(set(map(spelling, names))) < len(names)
            else list(map(spelling, names))
        )
    foreign = labels is not None and set(labels.tolist()).isdisjoint(names)
    mixed = len({isinstance(name, str) for name in names}) > 1
    if foreign or mixed or len(set(names)) < len(names):
        such_as = "" if labels is None else f", such as those in y, {shown(labels)}"
        raise ValueError(
            f"{_NAME} must have one column for each class, named for it{such_as}. Got the "
            f"columns {shown(names)}."
        )
    return check_labels(names, "the column names of X")


def _as_integer(name: object) -> object:
    return int(name) if isinstance(name, str) and name.lstrip("-").isdecimal() else name
