"""The columns that flow through a graph, from its inputs on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

import onnx

from .._inputs.cells import NUMBER, TEXT
from .._inputs.containers import as_frame
from .._inputs.types import Features
from .._table.categories import CATEGORY
from .._table.column import Description
from .._table.strangeness import STRANGENESS
from ._feed import columns_of, holds_text, named_columns, names_of
from ._graph import Graph, Tensor, declare, side_by_side
from ._manifest import Entry


@dataclass(eq=False)
class Slot:
    """Where one column is: at `position` in a block of strings or of doubles."""

    block: str
    position: int = 0
    width: int = 1
    is_text: bool = False
    is_open: bool = False  # An input that nothing has read yet may still change its type.
    readers: list[Description] = field(default_factory=list)  # How our tables read it.
    kind: str = NUMBER  # What the sample holds, if it is fed as doubles.
    is_verbatim: bool = False  # Whether another library's step sees its spelling.

    def entry(self, name: str | None) -> Entry:
        """Describe an input."""
        kinds = [reader["kind"] for reader in self.readers]
        kinds = kinds or [CATEGORY if self.is_text else self.kind]
        levels = (level for reader in self.readers for level in reader.get("levels", ()))
        blanks = (blank for reader in self.readers for blank in reader.get("blanks", ()))
        return Entry(
            name=name,
            type="string" if self.is_text else "double",
            kind=TEXT if {TEXT, STRANGENESS} & set(kinds) else kinds[-1],
            categories=[] if self.is_verbatim else list(dict.fromkeys(levels)),
            blanks=sorted(set(blanks)),
        )


@dataclass(frozen=True)
class Rows:
    """The columns at one step of a model, and a `sample` of what that step gets there."""

    graph: Graph
    slots: list[Slot]
    sample: Features

    @classmethod
    def of(cls, block: Tensor, width: int, sample: Features) -> "Rows":
        name = block.astype(float).name
        return cls(block.graph, [Slot(name, i, width) for i in range(width)], sample)

    def position(self, name: object) -> int:
        """Return the place of the column with this name."""
        return (names_of(self.sample) or []).index(str(name))

    def prefer(self, index: int, *, text: bool) -> None:
        """Have a column fed as text or as numbers, if that is not settled yet."""
        if self.slots[index].is_open:
            self.slots[index].is_text = text

    def column(self, index: int) -> Tensor:
        """Return one (rows, 1) column."""
        return self.block([index])

    def block(self, indices: Iterable[int] | None = None) -> Tensor:
        """Return columns of one type side by side; by default, all of them."""
        slots = self.slots if indices is None else [self.slots[i] for i in indices]
        parts = []
        for name, run in groupby(slots, lambda slot: slot.block):
            first, *rest = run
            first.is_open = False
            part = Tensor(self.graph, name, object if first.is_text else float)
            positions = [slot.position for slot in (first, *rest)]
            whole = positions == list(range(first.width))
            parts.append(part if whole else part.take(positions))
        return side_by_side(parts)

    def numbers(self, reader: object, indices: Iterable[int] | None = None) -> Tensor:
        """Return columns as doubles, for a `reader` that takes nothing else."""
        indices = list(range(len(self.slots)) if indices is None else indices)
        for index in indices:
            self.prefer(index, text=False)
            if self.slots[index].is_text:
                name = (names_of(self.sample) or range(len(self.slots)))[index]
                raise ValueError(
                    f"Column {name!r} cannot be exported: {type(reader).__name__} reads it "
                    "as numbers, and another step as text. Make it numeric before fit."
                )
        return self.block(indices)


class GraphInputs:
    """The graph's inputs. They are declared last, when the model has chosen their types."""

    def __init__(self, graph: Graph, sample: Features, outputs: list[str]) -> None:
        self._names, columns = names_of(sample), columns_of(sample)
        if taken := sorted({*outputs, ""}.intersection(self._names or ())):
            raise ValueError(
                f"Column {taken[0]!r} cannot name an input of the graph, whose outputs are "
                f"{outputs}. Rename the column, and fit again."
            )
        self._is_matrix = as_frame(sample) is None and columns[0].dtype.kind in "biuf"
        if self._is_matrix:
            self.rows = Rows.of(Tensor(graph, "X", float), len(columns), sample)
        else:
            slots = [
                Slot(graph.new_name(), is_text=holds_text(column), is_open=True)
                for column in columns
            ]
            for slot, column in zip(slots, named_columns(sample), strict=True):
                slot.kind = next((k for k in column.parsed[1] if k != TEXT), NUMBER)
            self.rows = Rows(graph, slots, sample)

    def declare(self) -> list[onnx.ValueInfoProto]:
        """Connect the inputs to the columns, ahead of all other nodes."""
        graph, slots = self.rows.graph, self.rows.slots
        later, graph.nodes = graph.nodes, []
        dtypes = [object if slot.is_text else float for slot in slots]
        if self._names:
            for name, slot, dtype in zip(self._names, slots, dtypes, strict=True):
                graph.alias(Tensor(graph, name, dtype), slot.block)
            declared = [declare(n, d, 1) for n, d in zip(self._names, dtypes, strict=True)]
        else:
            X = Tensor(graph, "X", object if object in dtypes else float)
            for index, slot in enumerate([] if self._is_matrix else slots):
                column = X.take([index])
                if X.dtype is object and not slot.is_text:
                    column = column.replace(is_blank(column), "nan").astype(float)
                graph.alias(column, slot.block)
            declared = [declare("X", X.dtype, len(slots))]
        graph.nodes += later
        return declared

    def entries(self) -> list[Entry]:
        """Describe each column, for the graph's metadata."""
        names = self._names
        return [s.entry(names[i] if names else None) for i, s in enumerate(self.rows.slots)]


def is_blank(text: Tensor) -> Tensor:
    """Mark the missing strings."""
    return text.position_in([""]).equals(0)
