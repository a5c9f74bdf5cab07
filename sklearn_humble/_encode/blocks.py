"""The blocks that a model's inputs are made of, side by side.

Each block knows its own inputs: how they are computed, which column of X is behind each,
and their monotonic constraints. So the layout of all the inputs is just a list of blocks,
which `encoder.py` makes. ``export/_encoder.py`` has one converter for each kind of block.
`embedding.py` says what ramps and whitened features are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._inputs.types import Matrix
from .categories import Indicators, TargetEncoding
from .embedding import WHITENED, Embedding
from .scaling import Scaling

MIXED = -1  # In `Block.columns`, an input that draws on several columns.


class BlockInput(NamedTuple):
    """Some rows, in the forms from which the blocks compute their inputs."""

    matrix: Matrix  # A number for each cell of X; categories as their codes.
    numbers: Matrix  # The numeric features: scaled for a network, as they are for trees.
    folds: np.ndarray | None  # (rows,) if they are training rows.


class Block:
    """Some neighbouring inputs of a model. The properties have one entry for each."""

    def transform(self, batch: BlockInput) -> Matrix:
        """Return the (rows, inputs) values."""
        raise NotImplementedError

    @property
    def columns(self) -> np.ndarray:
        """The position in X of the column behind each input, or `MIXED`."""
        raise NotImplementedError

    @property
    def signs(self) -> np.ndarray:
        """1 or -1 if the model must rise or fall with an input, and otherwise 0."""
        return np.zeros(len(self.columns), np.int8)

    @property
    def groups(self) -> np.ndarray:
        """Ids from 0, shared by inputs that belong together, such as a feature's ramps."""
        return np.zeros(len(self.columns), np.intp)


@dataclass(frozen=True)
class OneHot(Block):
    """A centred indicator for each common category of each column."""

    indicators: Indicators

    def transform(self, batch: BlockInput) -> np.ndarray:
        return self.indicators.inputs(batch.matrix)

    @property
    def columns(self) -> np.ndarray:
        return self.indicators.columns

    @property
    def groups(self) -> np.ndarray:
        # By the column's position, so that an indicator which is added later can join in.
        return self.indicators.columns


@dataclass(frozen=True)
class BinaryOneHot(OneHot):
    """The indicators as true or false, for trees.

    The trees' own handling of categories stops at 255 levels, and is lost in ONNX.
    """

    def transform(self, batch: BlockInput) -> np.ndarray:
        return super().transform(batch) > 0


@dataclass(frozen=True)
class TargetShares(Block):
    """The classes' shares in the row's category, for one column of many categories."""

    encoding: TargetEncoding

    def transform(self, batch: BlockInput) -> np.ndarray:
        return self.encoding.inputs(batch.matrix, batch.folds)

    @property
    def columns(self) -> np.ndarray:
        return np.full(self.encoding.tables.shape[2], self.encoding.column)


@dataclass(frozen=True)
class _OfNumbers(Block):
    """A block that is computed from the numeric features."""

    scaling: Scaling
    feature_columns: np.ndarray  # (features,): the column of X behind each, or `MIXED`.

    @property
    def feature_signs(self) -> np.ndarray:
        if self.scaling.signs is None:
            return np.zeros(len(self.feature_columns), np.int8)
        return self.scaling.signs


@dataclass(frozen=True)
class EmbeddedNumbers(_OfNumbers):
    """The ramps of each numeric feature, and then the whitened features."""

    embedding: Embedding

    def transform(self, batch: BlockInput) -> np.ndarray:
        return self.embedding.inputs(batch.numbers)

    @property
    def columns(self) -> np.ndarray:
        features = self.embedding.features
        return np.where(features == WHITENED, MIXED, self.feature_columns[features])

    @property
    def signs(self) -> np.ndarray:
        features = self.embedding.features
        return np.where(features == WHITENED, 0, self.feature_signs[features])

    @property
    def groups(self) -> np.ndarray:
        # One feature's ramps lie side by side. Each whitened input is a group of its own.
        features = self.embedding.features
        starts_a_group = (np.diff(features, prepend=WHITENED) != 0) | (features == WHITENED)
        return np.cumsum(starts_a_group) - 1


@dataclass(frozen=True)
class ScaledNumbers(_OfNumbers):
    """The scaled features, and then a mark for each feature that may be missing.

    It is the network's last block, and its values end in one more column: the 1 for the
    bias, which is not counted as an input.
    """

    def transform(self, batch: BlockInput) -> Matrix:
        return batch.numbers

    @property
    def columns(self) -> np.ndarray:
        return self.feature_columns[self.groups]

    @property
    def signs(self) -> np.ndarray:
        # A missing value has no place in the order.
        marks = np.zeros(self.scaling.has_missing.sum(), np.int8)
        return np.append(self.feature_signs, marks)

    @property
    def groups(self) -> np.ndarray:
        features = np.arange(len(self.feature_columns))
        return np.append(features, features[self.scaling.has_missing])


@dataclass(frozen=True)
class RawNumbers(_OfNumbers):
    """The numeric features as they are, with NaN for a missing one, for trees."""

    def transform(self, batch: BlockInput) -> np.ndarray:
        # A constant says nothing, and scikit-learn's trees fail on a column with no value.
        return np.where(self.scaling.informs, batch.numbers, 0)

    @property
    def columns(self) -> np.ndarray:
        return self.feature_columns

    @property
    def signs(self) -> np.ndarray:
        return self.feature_signs

    @property
    def groups(self) -> np.ndarray:
        return np.arange(len(self.feature_columns))
