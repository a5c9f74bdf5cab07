"""What the network and the ensemble share: they take raw tables and train on them."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._encode.column import open_table
from .._encode.dates import UnixTimeReader
from .._encode.encoder import TREND, Encoder, TrainingSet, fit_encoder
from .._encode.numbers import NumberReader
from .._encode.table import fit_table
from .._encode.time_order import Times, find_times, warn_if_rows_follow_a_number
from .._encode.trends import label_follows_time
from .._inputs.checks import warn
from .._inputs.groups import group_numbers
from .._inputs.labels import check_class_count, check_labels, choose_marker, encode, is_auto
from .._inputs.names import shown, warn_of_lookalikes
from .._inputs.types import Features, Label, Labels, Matrix, Seed, Weights
from .._inputs.weights import training_weights, warn_if_few_rows_outweigh
from .._network.monotonic import column_signs
from .._network.predictor import Predictor
from .base import BaseAbstainer
from .offers import OutOfFold
from .own_rows import sketch_rows

_FEWEST_ROWS = 10  # A class of fewer rows is hard to judge whatever their groups are.
_NAME_THE_TIME = (
    "Name it in time_column, or drop it. If it is an amount by which the rows were merely "
    "sorted, pass time_column=None."
)


class TableModel(BaseAbstainer):
    """An abstainer that reads X through its own encoder."""

    abstain_label: Label
    categorical_features: Any
    class_weight: Any
    monotonic_cst: Any
    random_state: Seed
    text_features: Any
    time_column: Any
    verbose: bool
    _unsaved = ("_last_out_of_fold",)
    _last_out_of_fold: OutOfFold | None = None
    _encoder: Encoder
    _predictor: Predictor

    __metadata_request__fit: ClassVar = {"groups": True}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_encoder" in vars(self)

    @property
    def columns_(self) -> dict[str, np.ndarray]:
        """How each column of X was read, whether it is used, and if not, why not."""
        return self._fitted_encoder().describe()

    @property
    def text_features_(self) -> list[str | int]:
        """The names or the positions of the columns that are read as free text."""
        table = self._fitted_encoder().table
        return [table.name(position) for position in table.text_columns]

    @property
    def time_column_(self) -> str | int | None:
        """The name or the position of the time column that `fit` followed."""
        encoder = self._fitted_encoder()
        if isinstance(encoder.time_column, int):
            return encoder.table.name(encoder.time_column)
        return encoder.time_column

    def _out_of_fold(self) -> OutOfFold | None:
        """Return the out-of-fold probabilities of the last `fit`. They are not saved."""
        return self._last_out_of_fold

    def _training_set(
        self, X: Features, y: Labels, sample_weight: Weights, groups: Labels
    ) -> TrainingSet:
        """Check the arguments of `fit`, and learn the classes and the columns."""
        self._last_out_of_fold = None
        labels = check_labels(y)
        self._set_classes(np.unique(labels))
        codes = encode(labels, self.classes_)
        weight = training_weights(sample_weight, self.class_weight, codes, self.classes_)
        kept = weight > 0
        if not kept.any():
            raise ValueError("sample_weight is zero for every row.")
        raw = open_table(X).take(kept)
        table, matrix = fit_table(self, raw, self.categorical_features, self.text_features)
        codes, weight = codes[kept], weight[kept]
        self._own_rows = sketch_rows(X, labels)
        if (codes == codes[0]).all():
            raise ValueError(
                "Training needs at least 2 classes of positive weight, got one class: "
                f"{self.classes_.tolist()[codes[0]]!r}."
            )
        warn_if_few_rows_outweigh(codes, weight, self.classes_)
        group_ids = group_numbers(groups, kept)
        if group_ids is not None:
            _warn_of_classes_in_one_group(codes, group_ids, self.classes_)
        rows, n_classes = np.flatnonzero(kept), len(self.classes_)
        data = TrainingSet(table, raw, matrix, codes, n_classes, weight, rows, group_ids)
        data = replace(data, signs=column_signs(self.monotonic_cst, data))
        if (times := find_times(X, self.time_column)) is None:
            if is_auto(self.time_column):
                warn_if_rows_follow_a_number(X, _NAME_THE_TIME, ignoring=table.categories)
            return data
        self._say(f"The folds follow time, by the column {times.name!r}.")
        return _in_time_order(data, times)

    def _fit_encoder(
        self, data: TrainingSet, n_folds: int, seed: int, *, plain: bool = False
    ) -> TrainingSet:
        """Fit the encoder, and return the rows with their folds."""
        self._encoder, data = fit_encoder(data, n_folds, seed, plain=plain)
        for position, reason in self._encoder.set_aside.items():
            self._say(f"Column {data.table.name(position)!r} is not used: {reason}.")
        if is_auto(self.time_column):
            _warn_of_a_telling_trend(self._encoder, data)
        return data

    def _keep_out_of_fold(self, rows: np.ndarray, proba: np.ndarray) -> None:
        """Keep the (rows, K) probabilities that these rows of `fit` got while held out."""
        assert self._own_rows is not None
        n_rows = self._own_rows.n_rows
        self._last_out_of_fold = OutOfFold(rows, proba.astype(np.float32), n_rows)

    def _say(self, line: str) -> None:
        if self.verbose:
            print(line)

    def _admit(self, X: Features) -> None:
        table = self._encoder.table.admit(open_table(X))
        self._encoder = replace(self._encoder, table=table)

    def _set_classes(self, classes: np.ndarray) -> None:
        check_class_count(len(classes))
        warn_of_lookalikes(classes.tolist(), "y")
        self.classes_ = classes
        self.abstain_label_ = choose_marker(self.abstain_label, classes)

    def _read(self, X: Features, check_batch: bool = True) -> Matrix:
        """Return the encoder's matrix of rows to decide on."""
        return self._fitted_encoder().read(self, X, check_batch)

    def _fitted_encoder(self) -> Encoder:
        # check_is_fitted builds the tags, which takes as long as a layer of one row.
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._encoder


def _in_time_order(data: TrainingSet, times: Times) -> TrainingSet:
    """Add the rows' times. Unix times are read as dates from now on, for their cycles."""
    position, table = times.position, data.table
    column = str(times.name) if position is None else position
    data = replace(data, times=times.values[data.rows], time_column=column)
    if position is None or times.unix_unit is None or sparse.issparse(data.X):
        return data
    if not isinstance(old := table.reader(position), NumberReader):  # Declared as codes.
        return data
    reader = UnixTimeReader(blanks=old.blanks, unit=times.unix_unit)
    table = replace(table, readers=table.readers | {position: reader})
    return replace(data, table=table, X=table.read(data.raw))


def _warn_of_a_telling_trend(encoder: Encoder, data: TrainingSet) -> None:
    """Warn if a trend that tells much was set aside. The rows may not follow time."""
    if data.times is None or encoder.features.bounds is not None:  # The trend is in use.
        return
    trends = {position for position, why in encoder.set_aside.items() if why == TREND}
    trends |= {date for date in data.table.date_columns if date == data.time_column}
    if trends and label_follows_time(data.y, data.times):
        names = [data.table.name(position) for position in sorted(trends)]
        warn(
            f"The rows seem to be in time order, so the trend of {shown(names)} "
            "is set aside: it tells much of the label, but did not help on later rows. If "
            "these columns do not say when a row happened, pass time_column=None. To "
            "confirm the order, name the column in time_column."
        )


def _warn_of_classes_in_one_group(
    y: np.ndarray, groups: np.ndarray, classes: np.ndarray
) -> None:
    """Name the classes that no fold can both train on and hold out."""
    pairs = np.unique(groups * len(classes) + y)  # Each distinct group and class.
    n_groups = np.bincount(pairs % len(classes))
    lone = np.flatnonzero((n_groups == 1) & (np.bincount(y) >= _FEWEST_ROWS))
    if len(lone):
        warn(
            f"The classes {shown(classes[lone])} each have all their rows in one group, so "
            "they cannot be judged on a new group, and the probabilities may be far off. "
            "Add rows of these classes from other groups, or use finer groups."
        )
