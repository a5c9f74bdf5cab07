"""The fitted encoder: all that happens to X before a model sees it.

It works in two steps. `Encoder.read` gives the *matrix*: one float for each cell of X, and
then the text model's K logits if there is text. `Encoder.inputs` turns any rows of the
matrix into what the network sees, by the list in `Encoder.blocks`.

Between the two lie the *numeric features*: the matrix's columns that are no categories, and
the cycles of its dates. An *input* is one column of what a model sees. K counts the
classes, and a *stream* is a run of `partial_fit`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from .._folds import assign_folds, folds_by_hash
from .._folds.copies import find_copies
from .._hashes import row_hashes
from .._inputs.cells import MISSING
from .._inputs.containers import dense
from .._inputs.plain import saved
from .._inputs.types import Estimator, Features, Matrix
from .blocks import (
    MIXED,
    BinaryOneHot,
    Block,
    BlockInput,
    EmbeddedNumbers,
    OneHot,
    RawNumbers,
    ScaledNumbers,
    TargetShares,
)
from .categories import (
    COMMON_LEVELS,
    IDS,
    CategoryReader,
    Indicators,
    TargetEncoding,
    target_tables,
)
from .column import RawTable
from .embedding import Embedding, fit_embedding
from .scaling import NumericFeatures, Scaling, fit_scaling
from .screening import FEW_COLUMNS, useful_columns
from .table import Table
from .text import documents, main_texts
from .text_model import TextModel, fit_text_model, tells_of_label
from .trends import drop_or_clip_trends

_FAINT = 0.25  # The most that a muted text says, as a share of what a real one does.

# Why a column is not used, as `columns_` says it.
_WHY_NOT = {MISSING: "it has no values", IDS: "it looks like ids"}
_CONSTANT = "it does not vary"
_NO_LINK = "it says nothing of the label"
TREND = "it follows time, and does not help on later rows"


@dataclass(frozen=True)
class TrainingSet:
    """The rows of positive weight that a model trains on, with one entry for each."""

    table: Table
    raw: RawTable
    X: Matrix  # The table's matrix.
    y: np.ndarray  # Places in `classes_`.
    n_classes: int
    weight: np.ndarray
    rows: np.ndarray  # Their places among all the rows that `fit` got.
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    time_column: int | str | None = None  # Its position, or the name of the index.
    signs: np.ndarray | None = None  # Each column's monotonic constraint, if any has one.
    # `fit_encoder` adds these two, and the text logits to X.
    folds: np.ndarray | None = None
    hashes: np.ndarray | None = None

    @property
    def mean_weight(self) -> float:
        """The mean of the weights, whose sum may overflow."""
        return float(self.weight.max() * (self.weight / self.weight.max()).mean())


@saved
@dataclass(frozen=True, eq=False)
class Encoder:
    """What was learnt of the columns, in the order in which it is applied."""

    table: Table
    n_columns: int  # Of X.
    text_model: TextModel | None
    features: NumericFeatures
    scaling: Scaling
    embedding: Embedding | None
    indicators: Indicators
    target_encodings: list[TargetEncoding]
    time_column: int | str | None = None  # Its position, or the name of the index.
    set_aside: dict[int, str] = field(default_factory=dict)  # By position, with the reason.

    # From X to the matrix.

    def read(self, estimator: Estimator, X: Features, check_batch: bool = True) -> Matrix:
        """Return the matrix of rows to decide on. The estimator knows the names of fit."""
        raw = self.table.open(estimator, X)
        matrix = self.table.read(raw)
        if check_batch:
            self.table.check_batch(matrix, raw)
        if self.text_model is None:
            return matrix
        return np.hstack([matrix, self.text_model.logits(_texts(self.table, raw))])

    def extend(self, data: TrainingSet) -> tuple["Encoder", TrainingSet]:
        """Learn from a stream's later batch, and add held-out text logits to its rows."""
        if self.text_model is None:
            return replace(self, table=data.table), data
        texts = _texts(data.table, data.raw)
        text_model, logits = self.text_model.extend(texts, data.y, data.weight)
        encoder = replace(self, table=data.table, text_model=text_model)
        return encoder, replace(data, X=np.hstack([data.X, logits]))

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        if self.text_model is None:
            return self.n_columns
        return self.n_columns + len(self.text_model.intercept)

    def text_logits(self, X: Matrix) -> np.ndarray | None:
        """Return the text model's (rows, K) logits in a matrix, or None without text."""
        if self.text_model is None:
            return None
        return X[:, self.n_columns :]

    def with_muted_texts(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return these rows of a matrix as if their texts said next to nothing.

        Each gets the logits of an empty text, and a faint trace of some random row's. From
        such rows a network learns what to do with a text that has no known word.
        """
        assert self.text_model is not None
        rng, empty = np.random.default_rng(0), self.text_model.intercept
        others = X[rng.integers(len(X), size=len(rows)), self.n_columns :]
        strength = rng.uniform(0, _FAINT, (len(rows), 1))
        muted = X[rows]
        muted[:, self.n_columns :] = empty + strength * (others - empty)
        return muted

    # From the matrix to a model's inputs.

    @cached_property
    def blocks(self) -> list[Block]:
        """The inputs of a network or a linear model, from left to right."""
        blocks: list[Block] = []
        if len(self.indicators.columns):
            blocks.append(OneHot(self.indicators))
        blocks += map(TargetShares, self.target_encodings)
        columns = self.feature_columns
        if self.embedding is not None:
            blocks.append(EmbeddedNumbers(self.scaling, columns, self.embedding))
        blocks.append(ScaledNumbers(self.scaling, columns))
        return blocks

    @cached_property
    def tree_blocks(self) -> list[Block]:
        """The inputs of trees, from left to right."""
        blocks: list[Block] = [RawNumbers(self.scaling, self.feature_columns)]
        if len(self.indicators.columns):
            blocks.append(BinaryOneHot(self.indicators))
        blocks += map(TargetShares, self.target_encodings)
        return blocks

    def inputs(
        self, X: Matrix, dtype: type = np.float32, folds: np.ndarray | None = None
    ) -> Matrix:
        """Return the (rows, inputs + 1) values, of which the last is a 1 for the bias.

        Training rows come with their `folds`, to get out-of-fold target encodings.
        """
        scaled = self.scaling.inputs(self.features.of(X))
        if isinstance(scaled, np.ndarray) or self.embedding is not None:
            scaled = scaled.astype(dtype, copy=False)
        batch = BlockInput(X, scaled, folds)
        parts = [block.transform(batch) for block in self.blocks]
        if len(parts) == 1:  # Only then do sparse rows stay sparse.
            return parts[0]
        return np.concatenate(list(map(dense, parts)), axis=1)

    def tree_inputs(self, X: Matrix, folds: np.ndarray | None = None) -> np.ndarray:
        """Return the (rows, inputs) of trees. Training rows come with their `folds`."""
        batch = BlockInput(X, self.features.of(dense(X)), folds)
        parts = [block.transform(batch) for block in self.tree_blocks]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    # What training needs to know of the network's inputs. None of these counts the bias.

    @property
    def feature_columns(self) -> np.ndarray:
        """The column of X behind each numeric feature, or `MIXED` for a text logit."""
        columns = self.features.columns(self.width)
        return np.where(columns < self.n_columns, columns, MIXED)

    @property
    def n_numeric_features(self) -> int:
        """How many numeric features come from X itself, and not from the text model."""
        return int((self.feature_columns != MIXED).sum())

    @property
    def input_columns(self) -> np.ndarray:
        """The column of X behind each input, or `MIXED`."""
        return np.concatenate([block.columns for block in self.blocks])

    @property
    def input_signs(self) -> np.ndarray | None:
        """The monotonic constraint of each input, or None without any."""
        if self.scaling.signs is None:
            return None
        return np.concatenate([block.signs for block in self.blocks]).astype(np.int8)

    @property
    def numeric_inputs(self) -> np.ndarray:
        """The place among the inputs of each scaled feature, in the last block."""
        n_before = sum(len(block.columns) for block in self.blocks[:-1])
        return n_before + np.arange(len(self.scaling.scale))

    @property
    def input_groups(self) -> np.ndarray:
        """An id for each input, shared by those that come from one feature or column."""
        # The first ids are kept for indicators, since a stream may yet add some.
        n_taken = 0
        if self.table.readers:
            n_taken = self.width
        groups = []
        for block in self.blocks:
            if isinstance(block, OneHot):
                groups.append(block.groups)
            else:
                groups.append(n_taken + block.groups)
                n_taken += block.groups.max(initial=-1) + 1
        return np.concatenate(groups)

    # What the user is told.

    def describe(self) -> dict[str, np.ndarray]:
        """Return the estimators' ``columns_``."""
        used, names, kinds, reasons = self._used_columns(), [], [], []
        for position in range(self.n_columns):
            kind, why_not = self.table.reader(position).kind, ""
            if not used[position]:
                why_not = _WHY_NOT.get(kind) or self.set_aside.get(position, _CONSTANT)
            if position == self.time_column:
                kind = "time"
            names.append(self.table.name(position))
            kinds.append(kind)
            reasons.append(why_not)
        return {
            "name": np.array(names, object),
            "kind": np.array(kinds, object),
            "used": used,
            "why_not": np.array(reasons, object),
        }

    def _used_columns(self) -> np.ndarray:
        """Mark the columns of X that have several categories, a feature, or read words."""
        used = np.bincount(self.indicators.columns, minlength=self.n_columns) > 1
        columns = self.feature_columns[self.scaling.informs]
        used[columns[columns != MIXED]] = True
        if self.text_model is not None:
            used[np.take(self.table.text_columns, self.text_model.columns)] = True
        return used


def fit_encoder(
    data: TrainingSet, n_folds: int, seed: int, *, plain: bool = False, stream: bool = False
) -> tuple[Encoder, TrainingSet]:
    """Return the encoder, and the rows with their folds and held-out text logits.

    The `plain` recipe has no screening and no embedding. The first batch of a `stream` is
    too small to screen, and takes the folds that its rows would get in a later batch.
    """
    n_columns = data.X.shape[1]

    # 1. The folds, and the text model, whose logits join the matrix.
    text_model = None
    if data.table.text_columns:
        text_model, data = _split_and_learn_text(data, n_folds, seed, stream)
    data = replace(data, hashes=row_hashes(data.X, seed))
    if stream:
        data = replace(data, folds=folds_by_hash(np.asarray(data.hashes), n_folds))
    elif data.folds is None:
        data = _split(data, n_folds, seed, find_copies(data.X, data.y))

    # 2. Which columns to use.
    screen = n_columns > FEW_COLUMNS and not (plain or stream)
    features, categories, set_aside = _choose_columns(data, text_model, screen)

    # 3. The inputs that they give.
    values = features.of(data.X)
    signs = feature_signs(data.signs, features, data.X.shape[1])
    scaling = replace(fit_scaling(values), signs=signs)
    embedding = None
    if not plain:
        embedding = fit_embedding(values, scaling)
    encoder = Encoder(
        table=data.table,
        n_columns=n_columns,
        text_model=text_model,
        features=features,
        scaling=scaling,
        embedding=embedding,
        indicators=Indicators.none().extend(data.X, categories),
        target_encodings=_target_encodings(data, categories, n_folds),
        time_column=data.time_column,
        # The text model's logits may be set aside too, but they are no columns of X.
        set_aside={i: why for i, why in set_aside.items() if i < n_columns},
    )
    return encoder, data


def feature_signs(
    signs: np.ndarray | None, features: NumericFeatures, width: int
) -> np.ndarray | None:
    """Return the monotonic constraints of the features, from those of the columns of X."""
    if signs is None:
        return None
    with_text_logits = np.pad(signs, (0, width - len(signs)))
    return with_text_logits[features.columns(width)]


def _split(
    data: TrainingSet, n_folds: int, seed: int, copies: np.ndarray | None
) -> TrainingSet:
    """Give the rows their folds. Rows with the same id in `copies` share a fold."""
    folds = assign_folds(
        data.y,
        n_folds,
        np.random.default_rng([seed, 0]),
        groups=data.groups,
        times=data.times,
        hashes=data.hashes,
        copies=copies,
    )
    return replace(data, folds=folds)


def _split_and_learn_text(
    data: TrainingSet, n_folds: int, seed: int, stream: bool
) -> tuple[TextModel | None, TrainingSet]:
    """Give the rows their folds, and the logits that their texts get while held out."""
    texts = _texts(data.table, data.raw)
    copies = find_copies(data.X, data.y, main_texts(texts))
    data = _split(data, n_folds, seed, copies)
    assert data.folds is not None
    # A stream's first batch may be too small to show what a column says.
    columns = [i for i, own in enumerate(texts) if stream or tells_of_label(own, data.y)]
    if not columns:
        return None, data
    if copies is None:
        copies = np.arange(len(data.y))
    model, logits = fit_text_model(
        texts, columns, data.y, data.n_classes, data.weight, data.folds, copies
    )
    return model, replace(data, X=np.hstack([data.X, logits]))


def _choose_columns(
    data: TrainingSet, text_model: TextModel | None, screen: bool
) -> tuple[NumericFeatures, dict[int, CategoryReader], dict[int, str]]:
    """Return the numeric features, the columns of categories, and why others are left."""
    table, X, width = data.table, data.X, data.X.shape[1]
    categories, numeric_columns = table.categories, None  # None stands for all columns.
    if categories:
        numeric_columns = np.delete(np.arange(width), list(categories))
    features = NumericFeatures(numeric_columns, np.array(table.date_columns, np.intp))

    set_aside = {}
    for place, position in enumerate(table.text_columns):
        if text_model is None or place not in text_model.columns:
            set_aside[position] = _NO_LINK

    if data.times is not None:
        kept = drop_or_clip_trends(
            X, data.y, data.weight, data.times, features, list(categories)
        )
        set_aside |= dict.fromkeys(_lost_columns(features, kept, width), TREND)
        features = kept

    if screen:
        keep_features, keep_codes = useful_columns(X, data.y, features, list(categories))
        kept = features.keeping(keep_features)
        lost = [*_lost_columns(features, kept, width), *compress(categories, ~keep_codes)]
        set_aside |= dict.fromkeys(lost, _NO_LINK)
        features, categories = kept, dict(compress(categories.items(), keep_codes))
    return features, categories, set_aside


def _lost_columns(before: NumericFeatures, after: NumericFeatures, width: int) -> list[int]:
    """Return the columns of the matrix that had a feature before, and have none after."""
    return np.setdiff1d(before.columns(width), after.columns(width)).tolist()


def _target_encodings(
    data: TrainingSet, categories: dict[int, CategoryReader], n_folds: int
) -> list[TargetEncoding]:
    """Encode each column that has more categories than indicators."""
    assert data.folds is not None
    weight, encodings = data.weight / data.mean_weight, []
    for column, reader in categories.items():
        if reader.n_levels > COMMON_LEVELS:
            tables = target_tables(data.X[:, column], data.y, weight, data.folds, n_folds)
            encodings.append(TargetEncoding(column, tables))
    return encodings


def _texts(table: Table, raw: RawTable) -> list[list[str]]:
    """Return the documents of each column of text."""
    return [documents(raw.column(position)) for position in table.text_columns]
