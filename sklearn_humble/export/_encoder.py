"""The fitted encoder in a graph, step for step as in `_encode` and in its precision.

Each kind of reader has a branch in `_read_column`, and each kind of block one converter.
"""

from functools import singledispatch
from itertools import compress

import numpy as np

from .._encode import blocks
from .._encode.categories import COMMON_LEVELS, OTHER, CategoryReader
from .._encode.column import Column, Reader
from .._encode.dates import PERIODS, SHIFTS, STEPS, DateReader, UnixTimeReader
from .._encode.encoder import Encoder
from .._encode.numbers import EmptyReader, NumberReader
from .._encode.scaling import LARGEST, SOFT_CLIP, NumericFeatures
from .._encode.table import Table
from .._encode.text import TextReader
from .._guard.reading import StrangenessReader
from .._inputs.cells import parse, spellings
from .._inputs.types import Estimator
from ._columns import Columns, needs_text, place_among
from ._feed import as_text, columns_of
from ._graph import Tensor, side_by_side
from ._text import strangeness, text_logits, with_other_spellings


def encoder_matrix(model: Estimator, columns: Columns) -> Tensor:
    """Return what `Encoder.read` does: the table's matrix, and then any text logits."""
    table, text_model = model._encoder.table, model._encoder.text_model
    matrix = table_matrix(model, columns, table)
    if text_model is None:
        return matrix
    texts = [columns.read_one(position) for position in table.text_columns]
    return side_by_side([matrix, text_logits(texts, text_model)])


def table_matrix(model: Estimator, columns: Columns, table: Table) -> Tensor:
    """Return the table's matrix: numbers, seconds and codes, with NaN for a missing one."""
    for index, slot in enumerate(columns.slots):
        slot.readers.append(table.reader(index))
    if not table.readers:
        return columns.read_numbers(model)
    parts = []
    for index, sample in enumerate(columns_of(columns.sample)):
        parts.append(_read_column(model, columns, index, table.reader(index), sample))
    return side_by_side(parts)


def _read_column(
    model: Estimator, columns: Columns, index: int, reader: Reader, sample: np.ndarray
) -> Tensor:
    """Return the (rows, 1) numbers that a reader's `read` gives."""
    if isinstance(reader, TextReader | StrangenessReader):
        columns.prefer(index, text=True)
    if isinstance(reader, CategoryReader):
        return _codes(columns, index, reader, sample)
    if isinstance(reader, StrangenessReader):
        return strangeness(columns.read_one(index), reader)
    if isinstance(reader, EmptyReader):  # It may hold anything, and none of it is read.
        return place_among(columns.read_one(index), []).look_up(np.array([np.nan]))
    if isinstance(reader, UnixTimeReader):
        return columns.read_numbers(model, [index]) / reader.unit
    if type(reader) in (NumberReader, DateReader):
        return columns.read_numbers(model, [index])
    raise ValueError(
        f"Columns of kind {reader.kind!r} cannot be exported, and column {index} of X is "
        "one."
    )


def _codes(
    columns: Columns, index: int, reader: CategoryReader, sample: np.ndarray
) -> Tensor:
    """Return the (rows, 1) codes of a column that is fed as numbers or as strings."""
    levels = reader.levels
    if needs_text(list(levels)):
        columns.prefer(index, text=True)
    column = columns.read_one(index)
    if column.dtype is not object:
        code_of = {}
        for name, code in levels.items():
            # A number that is spelt "07" is found through its other name, "7".
            _, number = parse(name)
            if not np.isnan(number) and name in spellings(number):
                code_of[number] = code
        places = place_among(column, list(code_of))
        found = places.look_up(np.array([*code_of.values(), np.nan]))
        return found.replace(column.isnan(), levels.get("", np.nan))

    def read(texts: list[str]) -> np.ndarray:
        return reader.read(Column(index, np.array(texts, object)))

    # Python also reads "7.0" as the level "7". The graph learns such spellings from X.
    names = list(dict.fromkeys([*levels, "nan", "NaN", *as_text(sample)]))
    names = list(compress(names, read(names) >= 0))
    if not names:
        return column.position_in([]).look_up(np.array([np.nan]))
    found = column.position_in(names).look_up(np.append(read(names), np.nan))
    return with_other_spellings(column, found, found.isnan(), names, read)


def network_inputs(X: Tensor, encoder: Encoder) -> Tensor:
    """Return the (rows, inputs + 1) values of `Encoder.inputs`."""
    numbers = _scaled(X, encoder)
    return side_by_side([_convert(block, X, numbers) for block in encoder.blocks])


def tree_inputs(X: Tensor, encoder: Encoder) -> Tensor:
    """Return the (rows, inputs) values of `Encoder.tree_inputs`."""
    numbers = _features(X, encoder.features)
    filled = [block for block in encoder.tree_blocks if len(block.columns)]
    return side_by_side([_convert(block, X, numbers) for block in filled])


@singledispatch
def _convert(block: blocks.Block, X: Tensor, numbers: Tensor) -> Tensor:
    """Return a block's `transform` in doubles, from the matrix and the numeric features."""
    raise NotImplementedError(f"{type(block).__name__} has no converter.")


@_convert.register
def _one_hot(block: blocks.OneHot, X: Tensor, numbers: Tensor) -> Tensor:
    indicators = block.indicators
    codes = X.take(indicators.columns)
    common = codes.replace(~(codes < COMMON_LEVELS), OTHER)
    marks = common.equals(indicators.codes.astype(float))
    centred = marks.astype(indicators.means.dtype) - indicators.means
    return centred.replace(codes.isnan(), indicators.unknown).astype(float)


@_convert.register
def _binary_one_hot(block: blocks.BinaryOneHot, X: Tensor, numbers: Tensor) -> Tensor:
    return (_one_hot(block, X, numbers) > 0).astype(float)


@_convert.register
def _target_shares(block: blocks.TargetShares, X: Tensor, numbers: Tensor) -> Tensor:
    table = block.encoding.tables[-1]  # The one that is made of all training rows.
    codes = X.take(block.encoding.column)
    lines = codes.replace(~(codes < len(table)), len(table) - 1)
    return lines.look_up(table).astype(float)


@_convert.register
def _embedded(block: blocks.EmbeddedNumbers, X: Tensor, numbers: Tensor) -> Tensor:
    embedding, doubles = block.embedding, X.graph.doubles
    linear = numbers @ doubles(embedding.matrix)
    return linear.clip(doubles(embedding.low), doubles(embedding.high))


@_convert.register(blocks.ScaledNumbers)
@_convert.register(blocks.RawNumbers)  # No tree splits on the features that it sets to 0.
def _numbers(block: blocks.Block, X: Tensor, numbers: Tensor) -> Tensor:
    return numbers


def _features(X: Tensor, features: NumericFeatures) -> Tensor:
    """Return the columns of numbers, and then three cycles for each column of dates."""
    numbers = X
    if features.numbers is not None:
        numbers = X.take(features.numbers)
    if len(features.dates):
        shifts, periods, steps = np.tile([SHIFTS, PERIODS, STEPS], len(features.dates))
        shifted = X.take(np.repeat(features.dates, len(PERIODS))) + shifts
        into_period = shifted - (shifted / periods).op("Floor") * periods
        numbers = side_by_side([numbers, (into_period / steps).op("Floor")])
    if features.kept is not None:
        numbers = numbers.take(features.kept)
    if features.bounds is None:
        return numbers
    return numbers.clip(*features.bounds).replace(numbers.isnan(), np.nan)


def _scaled(X: Tensor, encoder: Encoder) -> Tensor:
    """Return the softly clipped features, the marks of missing ones, and a 1."""
    scaling = encoder.scaling
    one = X.take([0]).isnan().look_up(np.ones(2))  # A column as long as X, whatever it has.
    if not len(scaling.center):
        return one
    numbers = _features(X, encoder.features)
    z = (numbers - scaling.center.astype(float)) / scaling.scale.astype(float)
    z = z.replace(z.isnan(), 0).clip(-LARGEST, LARGEST).astype(np.float32)
    if scaling.signs is not None:  # In float32 the clip is not monotonic.
        z = z.astype(float)
    # A runtime may approximate the root of a float32.
    root = (z * z * SOFT_CLIP**-2 + 1).astype(float).op("Sqrt").astype(z.dtype)
    parts = [(z / root).astype(np.float32).astype(float)]
    if scaling.has_missing.any():
        marked = numbers.take(np.flatnonzero(scaling.has_missing))
        parts.append(marked.isnan().astype(float))
    return side_by_side([*parts, one])
