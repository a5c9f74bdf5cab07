"""A stand-in for a model that ran elsewhere: X holds its probabilities.

X has a column for each class, or for two classes one column of chances, as a risk score
comes. Beside them it may have columns of groups or costs.
"""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.stats import mannwhitneyu

from .._inputs.checks import as_floats
from .._inputs.containers import columns_in, dense, table_shape, take_columns
from .._inputs.groups import Source, read_column
from .._inputs.labels import check_labels, is_text
from .._inputs.names import Names, shown
from .._inputs.plain import saved
from .._inputs.types import Features, Labels
from .reading import check_probabilities

_NAME = 'With estimator="precomputed", X'
_ROUNDING = 1e-6
# Chances are taken for those of the wrong class if luck would reverse them this seldom.
_SIGNIFICANCE = 1e-3


def is_precomputed(estimator: object) -> bool:
    """Tell the string "precomputed" from an estimator."""
    return isinstance(estimator, str) and estimator == "precomputed"


@saved
@dataclass
class Precomputed:
    """Finds the column of each class: by name in a frame, and otherwise by position."""

    classes_: np.ndarray  # sorted
    names: list[str]  # of the columns, in the order of the classes
    positions: list[int]
    n_features_in_: int
    named: bool  # whether the names came from a frame, or are just the classes
    chance_of: int | None = None  # if there is one column, the number of its class

    @classmethod
    def of(cls, X: Features, y: np.ndarray | None, *sources: Source) -> "Precomputed":
        """Take every column for a class, apart from those that hold groups or costs."""
        shape = table_shape(X)
        labels = None if y is None else np.unique(y)
        if len(shape) == 1:
            return cls._of_one_column(X, y, position=0, n_columns=1)
        kept = _probability_columns(X, sources)
        if len(shape) != 2 or not kept:
            raise ValueError(
                f"{_NAME} must have a column of probabilities for each class, or one "
                f"column of chances, got shape {shape}."
            )
        if len(kept) == 1:
            return cls._of_one_column(X, y, kept[0], shape[1])

        named = _are_named_for_classes(columns_in(X), kept, labels)
        if named:
            names = [columns_in(X)[i] for i in kept]
            classes = _classes_from_names(names, labels)
        else:
            classes = _classes_by_position(len(kept), labels)
            names = classes.tolist()
        order = np.argsort(classes)
        sorted_names = [str(names[k]) for k in order]
        return cls(classes[order], sorted_names, [kept[k] for k in order], shape[1], named)

    @classmethod
    def _of_one_column(
        cls, X: Features, y: np.ndarray | None, position: int, n_columns: int
    ) -> "Precomputed":
        """The column is the chance of the class that it is named for, or of the second."""
        classes = np.arange(2) if y is None else np.unique(y)
        if len(classes) != 2:
            raise ValueError(
                f"{_NAME} has one column of chances, which needs two classes, but y has "
                f"{shown(classes)}. For one score of any kind, use choose_threshold."
            )
        name = _name_of_column(X, position)
        own_class = _class_named(name, classes)
        chance_of = 1 if own_class is None else own_class
        if name is None:
            names, named = [str(classes[chance_of])], False
        else:
            names, named = [name], True
        model = cls(classes, names, [position], n_columns, named, chance_of)
        if own_class is None and y is not None:
            _check_direction(model.predict_proba(X)[:, 1], y, classes)
        return model

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the (n_rows, K) probabilities that X holds."""
        if self.chance_of is not None and len(table_shape(X)) == 1:
            self._check_name_of_column(X)
            values = X
        else:
            values = take_columns(X, self.find_columns(X))
        values = dense(values)
        if self.chance_of is None:
            return check_probabilities(values, _NAME)

        chance = _check_chances(values)
        if self.chance_of == 0:
            return np.column_stack([chance, 1 - chance])
        return np.column_stack([1 - chance, chance])

    def find_columns(self, X: Features) -> list[int]:
        """Return the positions in X of the columns `names`."""
        columns = columns_in(X)
        places = Names(list(map(str, columns))).places(self.names)
        found = places < len(columns)
        if _are_positions(columns):
            if self.named and found.all():  # The classes are numbers, such as 0 and 1.
                return places.tolist()
        elif found.all():
            return places.tolist()
        elif self.named or (places != self.positions)[found].any():
            lacking = list(compress(self.names, ~found))
            raise ValueError(
                f"{_NAME} lacks the columns {shown(lacking)}, and has {shown(columns)}."
            )
        elif self.chance_of is not None:
            self._check_name_of_column(X)
        # Names that say nothing of the classes leave the columns in their places.
        shape = table_shape(X)
        if shape[1:] != (self.n_features_in_,):
            raise ValueError(
                f"{_NAME} must have {self.n_features_in_} columns as in fit, got shape "
                f"{shape}."
            )
        return self.positions

    def _check_name_of_column(self, X: Features) -> None:
        """Refuse one column that is named for the other class than that of fit."""
        name = _name_of_column(X, 0)
        if _class_named(name, self.classes_) not in (None, self.chance_of):
            label = self.classes_.tolist()[self.chance_of or 0]
            raise ValueError(
                f"{_NAME} must hold the chance of {label!r} as in fit, got {name!r}."
            )


def _probability_columns(X: Features, sources: tuple[Source, ...]) -> list[int]:
    """Return the positions of the columns that none of the `sources` reads."""
    taken = set()
    for source in sources:
        for column in source if isinstance(source, tuple) else [source]:
            if isinstance(column, list):
                _, position = column
                taken.add(position)
    kept = [i for i in range(table_shape(X)[-1]) if i not in taken]
    if any(map(callable, sources)):  # A function does not say which columns it reads.
        kept = [i for i in kept if _holds_probabilities(read_column(X, None, i))]
    return kept


def _holds_probabilities(column: Labels) -> bool:
    """Tell fractions from labels. A mistake here shows as rows that do not sum to 1."""
    values = np.array(np.asarray(column).tolist())
    return values.dtype.kind == "f" and not _are_outside_0_and_1(values).any()


def _are_outside_0_and_1(values: np.ndarray) -> np.ndarray:
    return (values < -_ROUNDING) | (values > 1 + _ROUNDING)


def _check_chances(values: Features) -> np.ndarray:
    """Return one column as (n_rows,) numbers between 0 and 1."""
    chance = as_floats(values, _NAME).ravel()
    outside = _are_outside_0_and_1(chance)
    if outside.any():
        raise ValueError(
            f"{_NAME} must hold chances between 0 and 1, got {chance[outside][0]:.6g}. "
            "Divide percentages by 100. For a score on another scale, use "
            "choose_threshold, or wrap a LogisticRegression on that one column."
        )
    return chance.clip(0, 1)


def _check_direction(chance: np.ndarray, y: np.ndarray, classes: np.ndarray) -> None:
    """Refuse chances of the second class that are clearly higher for the first.

    "ill" sorts before "well", so a risk of illness is easily given for the wrong class.
    """
    is_second = y == classes[1]
    if np.ptp(chance) == 0:
        return
    test = mannwhitneyu(
        chance[is_second], chance[~is_second], alternative="less", method="asymptotic"
    )
    if test.pvalue < _SIGNIFICANCE:
        first, second = classes.tolist()
        raise ValueError(
            f"{_NAME} is read as the chance of the second class, {second!r}, but it is "
            f"higher for the rows of {first!r}. If it is the chance of {first!r}, name it "
            f"so, as in pandas.Series(chances, name={str(first)!r})."
        )


def _name_of_column(X: Features, position: int) -> str | None:
    """Return the name of a Series or of a frame's column, if it is a text."""
    columns = columns_in(X)
    name = columns[position] if columns else getattr(X, "name", None)
    if isinstance(name, str) and name:
        return str(name)
    return None


def _class_named(name: str | None, classes: np.ndarray) -> int | None:
    """Return the number of the class that has this name, or None."""
    place = Names(list(map(str, classes.tolist()))).place(name)
    if name is None or place == len(classes):
        return None
    return place


def _are_positions(columns: list) -> bool:
    """Tell no names, or pandas' default names, which need not be classes."""
    return columns == list(range(len(columns)))


def _are_named_for_classes(
    columns: list, kept: list[int], labels: np.ndarray | None
) -> bool:
    """Tell whether the names of the `kept` columns are the classes."""
    if not columns:
        return False
    if not _are_positions(columns):
        return True
    # pandas' default names 0, 1, ... are classes only if y lacks some, and so cannot say.
    y_has_all = labels is not None and len(labels) == len(kept)
    return not y_has_all and _are_positions(kept)


def _classes_by_position(n_columns: int, labels: np.ndarray | None) -> np.ndarray:
    """Return the classes of columns without names: the sorted labels, or 0, 1, ..."""
    if labels is None:
        return np.arange(n_columns)
    if len(labels) != n_columns:
        raise ValueError(
            f"{_NAME} has {n_columns} columns of probabilities, but y has the "
            f"{len(labels)} classes {shown(labels)}. Pass a frame whose column names are "
            "the classes."
        )
    return labels


def _classes_from_names(names: list, labels: np.ndarray | None) -> np.ndarray:
    """Return the classes that the columns are named for, in the type of the labels."""
    wanted = "one column for each class, named for it"
    none_is_a_label = False
    if labels is not None:
        names = _as_labels(names, labels)
        none_is_a_label = set(labels.tolist()).isdisjoint(names)
        wanted += f", such as those in y, {shown(labels)}"
    are_mixed = len({isinstance(name, str) for name in names}) > 1
    if none_is_a_label or are_mixed or len(set(names)) < len(names):
        raise ValueError(f"{_NAME} must have {wanted}. Got the columns {shown(names)}.")
    return check_labels(names, "the column names of X")


def _as_labels(names: list, labels: np.ndarray) -> list:
    """Return the names as y spells them."""
    if is_text(labels):
        respelt = list(map(Names(labels.tolist()).spelling, names))
        if len(set(respelt)) < len(names):  # Two columns differ only in their spelling.
            return names
        return respelt
    # The names in a polars frame, or from a file, are strings whatever the labels.
    by_text = {str(label): label for label in labels.tolist()}
    return [by_text.get(name, _as_integer(name)) for name in names]


def _as_integer(name: object) -> object:
    if isinstance(name, str) and name.lstrip("-").isdecimal():
        return int(name)
    return name
