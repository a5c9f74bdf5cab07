"""The columns that flow through a graph, and their look-up among known categories.

A graph's inputs are strings or doubles, and only the model knows which a column must be:
"7" may be an amount, or a category beside "7a". So an input's type stays open until the
first step reads it, and the inputs are declared last. Each ``read`` of `Columns` fixes the
types of the columns that it returns.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import onnx
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._encode.categories import CATEGORY, IDS
from .._encode.column import Reader
from .._inputs.cells import EXACT_INTEGERS, NUMBER, TEXT, parse
from .._inputs.containers import as_frame
from .._inputs.names import is_null, shown
from .._inputs.types import Estimator, Features
from ._feed import Entry, holds_text, named_columns, names_of, unseen_value
from ._graph import Graph, Tensor, declare, side_by_side

# skl2onnx gets their missing, infrequent and fractional categories wrong, or refuses them.
ENCODERS = OneHotEncoder, OrdinalEncoder, TargetEncoder

_DIGITS = 7  # `spellings` tells fractions apart by this many significant digits.


@dataclass(eq=False)
class Slot:
    """Where one column is: at `position` in a block of strings or of doubles."""

    block: str  # The name of a (rows, width) tensor.
    position: int = 0
    width: int = 1
    is_text: bool = False
    is_open: bool = False  # An input that nothing has read yet may still change its type.
    readers: list[Reader] = field(default_factory=list)  # From `_encode.table.Table`.
    kind: str = NUMBER  # What the sample holds, if it is fed as doubles.
    is_verbatim: bool = False  # Whether another library's step sees its spelling.

    @property
    def dtype(self) -> type:
        return object if self.is_text else float

    def entry(self, name: str | None) -> Entry:
        """Describe an input, so that `make_feed` can read it as the model would."""
        categories: list[str] = []
        blanks: list[str] = []
        for reader in self.readers:
            blanks += getattr(reader, "blanks", ())
            if not self.is_verbatim:
                categories += getattr(reader, "levels", ())
        return Entry(
            name=name,
            type="string" if self.is_text else "double",
            kind=self._kind_as_read(),
            categories=list(dict.fromkeys(categories)),
            blanks=sorted(set(blanks)),
        )

    def _kind_as_read(self) -> str:
        kinds = [reader.kind for reader in self.readers]
        if TEXT in kinds:
            return TEXT
        if not kinds:  # Only other libraries' steps read it.
            return CATEGORY if self.is_text else self.kind
        if kinds[-1] == IDS:
            return CATEGORY
        return kinds[-1]


@dataclass(frozen=True)
class Columns:
    """The columns at one step of a model, and a `sample` of what that step gets there."""

    graph: Graph
    slots: list[Slot]
    sample: Features

    @classmethod
    def of(cls, block: Tensor, width: int, sample: Features) -> "Columns":
        """Return the columns of one (rows, width) block of numbers."""
        name = block.astype(float).name
        return cls(block.graph, [Slot(name, i, width) for i in range(width)], sample)

    def locate(self, name: object, position: int) -> int:
        """Find a column of fit: in a frame by its name if it had one, else by position."""
        names = names_of(self.sample)
        if name is None or names is None:
            return position
        return names.index(str(name))

    def prefer(self, index: int, *, text: bool) -> None:
        """Have a column fed as text or as numbers, if that is not settled yet."""
        if self.slots[index].is_open:
            self.slots[index].is_text = text

    def read_one(self, index: int) -> Tensor:
        """Fix the type of one column, and return it as (rows, 1)."""
        return self.read([index])

    def read(self, indices: Iterable[int]) -> Tensor:
        """Fix the type, which is the same, of some columns. Return them side by side."""
        slots = [self.slots[i] for i in indices]
        parts = []
        # Neighbours from one block are taken from it together.
        for name, neighbours in groupby(slots, lambda slot: slot.block):
            run = list(neighbours)
            run[0].is_open = False
            part = Tensor(self.graph, name, run[0].dtype)
            positions = [slot.position for slot in run]
            if positions != list(range(run[0].width)):
                part = part.take(positions)
            parts.append(part)
        return side_by_side(parts)

    def read_numbers(self, step: object, indices: Iterable[int] | None = None) -> Tensor:
        """Read some columns, or all, as doubles, for a step that takes nothing else."""
        if indices is None:
            indices = range(len(self.slots))
        indices = list(indices)
        for index in indices:
            self.prefer(index, text=False)
            if self.slots[index].is_text:
                name = (names_of(self.sample) or range(len(self.slots)))[index]
                raise ValueError(
                    f"Column {name!r} cannot be exported: {type(step).__name__} reads it "
                    "as numbers, and another step as text. Make it numeric before fit."
                )
        return self.read(indices)


class GraphInputs:
    """The graph's inputs. They are declared last, when the model has chosen their types."""

    def __init__(self, graph: Graph, sample: Features, outputs: list[str]) -> None:
        self._names, samples = names_of(sample), named_columns(sample)
        if taken := sorted({*outputs, ""}.intersection(self._names or ())):
            raise ValueError(
                f"Column {taken[0]!r} cannot name an input of the graph, whose outputs are "
                f"{outputs}. Rename the column, and fit again."
            )
        self._is_matrix = (
            as_frame(sample) is None and samples[0].values.dtype.kind in "biuf"
        )
        if self._is_matrix:
            self.columns = Columns.of(Tensor(graph, "X", float), len(samples), sample)
        else:
            slots = []
            for column in samples:
                kind = next((k for k in column.parsed.cells_by_kind if k != TEXT), NUMBER)
                is_text = holds_text(column.values)
                slots.append(
                    Slot(graph.new_name(), is_text=is_text, is_open=True, kind=kind)
                )
            self.columns = Columns(graph, slots, sample)

    def declare(self) -> list[onnx.ValueInfoProto]:
        """Connect the inputs to the columns, ahead of all other nodes."""
        graph, slots = self.columns.graph, self.columns.slots
        later, graph.nodes = graph.nodes, []
        if self._names:  # A frame has an input for each column.
            declared = []
            for name, slot in zip(self._names, slots, strict=True):
                graph.alias(Tensor(graph, name, slot.dtype), slot.block)
                declared.append(declare(name, slot.dtype, 1))
        elif self._is_matrix:  # The slots already point into "X".
            declared = [declare("X", float, len(slots))]
        else:
            declared = [self._split_one_input()]
        graph.nodes += later
        return declared

    def _split_one_input(self) -> onnx.ValueInfoProto:
        """Cut "X" into columns. If one is text, all come as strings, and are parsed."""
        graph, slots = self.columns.graph, self.columns.slots
        has_text = any(slot.is_text for slot in slots)
        X = Tensor(graph, "X", object if has_text else float)
        for index, slot in enumerate(slots):
            column = X.take([index])
            if has_text and not slot.is_text:
                column = column.replace(is_blank(column), "nan").astype(float)
            graph.alias(column, slot.block)
        return declare("X", X.dtype, len(slots))

    def entries(self) -> list[Entry]:
        """Describe each column, for the graph's metadata."""
        slots = self.columns.slots
        if not self._names:
            return [slot.entry(None) for slot in slots]
        return [slot.entry(name) for slot, name in zip(slots, self._names, strict=True)]


def is_blank(text: Tensor) -> Tensor:
    """Mark the missing strings."""
    return text.position_in([""]).equals(0)


def place_among(column: Tensor, keys: list) -> Tensor:
    """Return each cell's place among distinct strings or numbers, or else ``len(keys)``."""
    if column.dtype is object:
        return column.position_in(keys)
    # 1. Whole numbers are looked up as integers.
    values = np.array(keys, dtype=float)
    is_whole = (values == np.floor(values)) & (abs(values) < EXACT_INTEGERS)
    whole = column.astype(np.int64)
    place = whole.position_in(values[is_whole].astype(np.int64).tolist())
    place = place.look_up(np.append(np.flatnonzero(is_whole), len(keys)))
    place = place.replace(~whole.astype(float).equals(column), len(keys))
    if is_whole.all():
        return place
    # 2. Any other key is matched to within half of its last significant digit.
    others = values[~is_whole]
    half_a_digit = 10 ** (np.floor(np.log10(abs(others))) + 1 - _DIGITS) / 2
    near = ((column - others).op("Abs") < half_a_digit).astype(float)
    found = place.equals(len(keys)) & (near.max() > 0)
    return place.replace(found, near.argmax().look_up(np.flatnonzero(~is_whole)))


def needs_text(keys: list) -> bool:
    """Tell whether these categories must be fed as text, since doubles would merge some."""
    return any(k == TEXT or abs(v) >= EXACT_INTEGERS for k, v in map(parse, keys))


def category_codes(columns: Columns, index: int, categories: list, owner: str) -> Tensor:
    """Return a column's (rows, 1) places in `categories`, or ``len(categories)`` if new."""
    is_missing = is_null(np.fromiter(categories, object))
    present = [c for c, null in zip(categories, is_missing, strict=True) if not null]
    if any(isinstance(category, str) for category in present) or needs_text(present):
        columns.prefer(index, text=True)
    column = columns.read_one(index)
    is_text = column.dtype is object
    keys: list[Any]
    if is_text:
        keys = list(map(str, categories))
    else:
        keys = [number for _, number in map(parse, categories)]
    # A text such as "n/a" among numbers arrives as a missing value.
    is_missing |= is_null(np.fromiter(keys, object))
    is_missing |= np.array([key == "" for key in keys], dtype=bool)
    kept, blank = np.flatnonzero(~is_missing), np.flatnonzero(is_missing).tolist()
    if len({keys[k] for k in kept}) < len(kept) or len(blank) > 1:
        raise ValueError(
            f"{owner} cannot be exported: some of {shown(categories)} look the same in a "
            "feed. Give each category, and a missing value, one spelling."
        )
    place = place_among(column, [keys[k] for k in kept])
    codes = place.look_up(np.append(kept, len(keys)).astype(np.int64))
    if not blank:
        return codes
    if is_text:
        return codes.replace(is_blank(column), blank[0])
    return codes.replace(column.isnan(), blank[0])


def encoded(step: Estimator, columns: Columns, n_outputs: int) -> Tensor:
    """Look up what the encoder itself gives for each category, and for a new one."""
    is_one_hot, n_columns = isinstance(step, OneHotEncoder), len(step.categories_)
    widths = [n_outputs // n_columns] * n_columns  # The outputs of each column.
    if is_one_hot:
        widths = step._n_features_outs
    blocks = []
    for index, categories in enumerate(step.categories_):
        start, width = sum(widths[:index]), widths[index]
        if not width:
            continue
        known = _transform(step, index, categories)[:, start : start + width]
        try:
            new = _transform(step, index, [unseen_value(categories)])
            new = new[:, start : start + width].toarray()
        except ValueError:  # A graph cannot refuse a row, but on NaN most models abstain.
            new = np.full((1, width), np.nan)
        codes = category_codes(columns, index, categories.tolist(), type(step).__name__)
        if is_one_hot:  # The whole table would grow with the square of the categories.
            # For each category, which output is 1, counted from 1; or 0 if none is.
            hot = np.append(known @ np.arange(1, width + 1), 0).astype(np.int64)
            block = codes.look_up(hot).equals(np.arange(1, width + 1)).astype(float)
            blocks.append(block.replace(codes.equals(len(categories)), new))
        else:
            blocks.append(codes.reshape(-1).look_up(np.vstack([known.toarray(), new])))
    return side_by_side(blocks)


def _transform(step: Estimator, index: int, values: Any) -> sparse.csr_array:
    """Encode these values of one column, with a known category in every other."""
    X = np.array([[categories[0] for categories in step.categories_]] * len(values), object)
    X[:, index] = values
    result = step.transform(X)
    if not sparse.issparse(result):
        result = np.asarray(result)
    return sparse.csr_array(result, dtype=np.float64)
