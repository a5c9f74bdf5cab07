"""Write an ONNX graph as if it were NumPy code.

A `Tensor` holds no values. Each operation on it, such as ``(x - mean) / scale``, adds a
node to its `Graph` and returns the tensor of that node's output.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import compose, helper, numpy_helper

from ._feed import as_utf8

ML, _RUNTIME = "ai.onnx.ml", "com.microsoft"
# Old enough for most runtimes. ML 3 is the first whose trees compare in doubles.
OPSETS = {"": 18, ML: 3}
_IR_VERSION = 8
_OWN = "sklearn_humble/"  # Keeps our names apart from those of the user's columns.
_FATAL_ONLY = 4  # onnxruntime's highest level of logging.


def _operator(kind: str, dtype: Any = None) -> Callable[["Tensor", Any], "Tensor"]:
    """Return a method that applies an ONNX operator of two inputs."""
    return lambda self, other: self.op(kind, other, dtype=dtype)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Its `dtype` is NumPy's, with `object` for strings."""

    graph: "Graph"
    name: str
    dtype: Any

    def op(self, kind: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Tensor":
        """Apply an operator. An array keeps its dtype, and a scalar takes this one."""
        inputs = [self, *map(self._operand, others)]
        return self.graph.node(kind, inputs, [dtype or self.dtype], **attributes)[0]

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __matmul__ = _operator("MatMul")
    __or__ = _operator("Or")
    __and__ = _operator("And")
    __lt__ = _operator("Less", bool)
    __gt__ = _operator("Greater", bool)
    equals = _operator("Equal", bool)
    pick = _operator("Gather")  # self[other]

    def __rsub__(self, other: float) -> "Tensor":
        return self._operand(other) - self

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def isnan(self) -> "Tensor":
        return ~self.equals(self)

    def astype(self, dtype: Any) -> "Tensor":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.op("Cast", dtype=dtype, to=_element_type(dtype))

    def replace(self, mask: "Tensor", other: Any) -> "Tensor":
        """Return `other` where the mask is true, and this value elsewhere."""
        return mask.op("Where", self._operand(other), self, dtype=self.dtype)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.op("Min", high).op("Max", low)

    def take(self, positions: Any, axis: int = -1) -> "Tensor":
        """Select along an axis by constant positions, as ``np.take`` does."""
        return self.op("Gather", np.asarray(positions, np.int64), axis=axis)

    def look_up(self, table: np.ndarray) -> "Tensor":
        """Return ``table[self]``."""
        return self.graph.constant(table).op("Gather", self.astype(np.int64))

    def position_in(self, keys: list) -> "Tensor":
        """Return each string's or integer's place in `keys`, or else ``len(keys)``."""
        # The operator needs a key, so an empty list gets one that leads nowhere.
        if self.dtype is object:
            given = {"keys_strings": [as_utf8(key) for key in keys] or [""]}
        else:
            given = {"keys_int64s": keys or [0]}
        return self.op(
            "LabelEncoder",
            dtype=np.int64,
            domain=ML,
            values_int64s=list(range(len(keys))) or [0],
            default_int64=len(keys),
            **given,
        )

    def reshape(self, *shape: int) -> "Tensor":
        """Reshape, where 0 keeps the length of that axis."""
        return self.op("Reshape", np.array(shape, np.int64))

    def max(self, axis: int = 1) -> "Tensor":
        """Reduce an axis to length 1. A negative one fails on no rows in older runtimes."""
        return self.op("ReduceMax", np.array([axis], np.int64))

    def sum(self, axis: int = 1) -> "Tensor":
        return self.op("ReduceSum", np.array([axis], np.int64))

    def argmax(self) -> "Tensor":
        """Return the (rows, 1) place of each row's first largest value."""
        return self.op("ArgMax", dtype=np.int64, axis=1)

    def sum_in_order(self) -> "Tensor":
        """Sum axis 1 away from first to last, and so round exactly as a loop does."""
        return self.op("CumSum", np.array(1, np.int64)).take(-1, axis=1)

    def running_sum(self, **attributes: Any) -> "Tensor":
        """Sum cumulatively along axis 0. With ``exclusive=1`` it starts at zero."""
        return self.op("CumSum", np.array(0, np.int64), **attributes)

    def cut(self, start: int, stop: int | None, axis: int = 0) -> "Tensor":
        """Return ``self[start:stop]`` along an axis."""
        if stop is None:
            stop = np.iinfo(np.int64).max
        starts, stops, axes = np.array([[start], [stop], [axis]], np.int64)
        return self.op("Slice", starts, stops, axes)

    def where(self, mask: "Tensor") -> "Tensor":
        """Return ``self[mask]``, along axis 0."""
        return self.pick(mask.nonzero())

    def nonzero(self) -> "Tensor":
        """Return ``np.nonzero(self)[0]`` of a mask."""
        return self.op("NonZero", dtype=np.int64).take(0, axis=0)

    def size(self) -> "Tensor":
        return self.op("Size", dtype=np.int64)

    def arange(self) -> "Tensor":
        """Return ``np.arange(self.size)``."""
        return self.graph.constant(np.array(0, np.int64)).op("Range", self.size(), 1)

    def distinct(self) -> tuple["Tensor", "Tensor"]:
        """Return where each distinct integer first occurs and how often, in their order."""
        _, firsts, _, counts = self.graph.node("Unique", [self], [np.int64] * 4)
        return firsts, counts

    def smallest(self, k: int) -> "Tensor":
        """Return the (rows, k) least values of each row."""
        inputs = [self, self.graph.constant(np.array([k], np.int64))]
        return self.graph.node("TopK", inputs, [self.dtype, np.int64], largest=0)[0]

    def tokens(self, pattern: str | None = None) -> "Tensor":
        """Split (rows,) strings into (rows, any) matches of a pattern, or else characters.

        Rows are padded with "". The operator is onnxruntime's own.
        """
        self.graph.opsets[_RUNTIME] = 1
        how: dict[str, Any] = {"tokenexp": pattern}
        if pattern is None:
            how = {"separators": [""]}
        # One more row keeps both axes where there are no rows or no tokens.
        rows = self.append(np.array(["x"], object))
        options = {"domain": _RUNTIME, "mark": 0, "mincharnum": 1, "pad_value": ""}
        tokens = rows.op("Tokenizer", **options, **how)
        # onnx's checker does not know that operator, and needs to be told the type.
        return tokens.op("Cast", to=onnx.TensorProto.STRING).cut(0, -1)

    def append(self, *others: Any) -> "Tensor":
        return self.op("Concat", *others, axis=0)

    def in_chunks(self, size: int, function: Callable[["Tensor"], "Tensor"]) -> "Tensor":
        """Apply a function from (rows, any) to (rows, 1) to so many rows at a time."""
        graph = self.graph
        # The body of an ONNX Loop gets its turn, whether to go on, and the result so far.
        turn, go_on, so_far = map(graph.new_tensor, (np.int64, bool, self.dtype))
        with graph.subgraph() as nodes:
            start = turn.reshape(1) * size
            chunk = self.op("Slice", start, start + size)
            results = [go_on.op("Identity"), so_far.append(function(chunk))]
        inputs = [turn.declared(()), go_on.declared(()), so_far.declared()]
        body = helper.make_graph(nodes, "chunk", inputs, [r.declared() for r in results])
        n_rows = self.op("Shape", dtype=np.int64).take(0)
        n_turns = (n_rows + (size - 1)) / size  # Integers divide downwards.
        nothing = self.cut(0, 0).take([0])  # (0, 1)
        return n_turns.op("Loop", np.array(True), nothing, dtype=self.dtype, body=body)

    def unless(self, condition: "Tensor", function: Callable[[], "Tensor"]) -> "Tensor":
        """Return this value, or the function's if a scalar holds. Only then does it run."""
        branches = {}
        for name, make in ("then_branch", function), ("else_branch", lambda: self):
            with self.graph.subgraph() as nodes:
                result = make().op("Identity")
            branches[name] = helper.make_graph(nodes, name, [], [result.declared()])
        return condition.op("If", dtype=self.dtype, **branches)

    def declared(self, shape: tuple | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, _element_type(self.dtype), shape)

    def log_softmax(self) -> "Tensor":
        # onnxruntime's own takes the logarithm of a float32.
        shifted = self - self.max()
        return shifted - shifted.op("Exp").sum().op("Log")

    def _operand(self, value: Any) -> "Tensor":
        if isinstance(value, Tensor):
            return value
        if not isinstance(value, np.ndarray):
            value = np.array(value, self.dtype)
        return self.graph.constant(value)


class Graph:
    """The nodes and constants so far."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self.opsets = dict(OPSETS)
        self._n_names = 0

    def new_name(self) -> str:
        self._n_names += 1
        return f"{_OWN}{self._n_names}"

    def new_tensor(self, dtype: Any) -> Tensor:
        return Tensor(self, self.new_name(), dtype)

    def constant(self, values: np.ndarray) -> Tensor:
        dtype: Any = values.dtype
        if values.dtype.kind in "OU":
            dtype = object
        tensor = self.new_tensor(dtype)
        self._constants.append(numpy_helper.from_array(values.astype(dtype), tensor.name))
        return tensor

    def doubles(self, values: np.ndarray) -> Tensor:
        """Store a constant in its own dtype, which may halve the file, and widen it."""
        return self.constant(values).astype(float)

    def node(
        self, kind: str, inputs: list[Tensor], dtypes: list, **attributes: Any
    ) -> list[Tensor]:
        results = [self.new_tensor(dtype) for dtype in dtypes]
        input_names = [tensor.name for tensor in inputs]
        output_names = [tensor.name for tensor in results]
        self.nodes.append(helper.make_node(kind, input_names, output_names, **attributes))
        return results

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """Collect the nodes that are added meanwhile in a list of their own."""
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer

    def alias(self, tensor: Tensor, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))

    def output(self, name: str, tensor: Tensor, *widths: int) -> onnx.ValueInfoProto:
        self.alias(tensor, name)
        return declare(name, tensor.dtype, *widths)

    def include(self, model: onnx.ModelProto, inputs: list[Tensor]) -> str:
        """Run another model on these inputs, and return the name of its last output."""
        part = compose.add_prefix_graph(model.graph, self.new_name() + "/")
        for tensor, declared in zip(inputs, part.input, strict=True):
            self.alias(tensor, declared.name)
        self.nodes.extend(part.node)
        self._constants.extend(part.initializer)
        self._functions |= {(f.domain, f.name): f for f in model.functions}
        self.opsets = {o.domain: o.version for o in model.opset_import} | self.opsets
        return part.output[-1].name

    def to_model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        # onnxruntime complains of constants that nothing reads.
        read = {name for node in self.nodes for name in _names_read(node)}
        constants = [constant for constant in self._constants if constant.name in read]
        return helper.make_model(
            helper.make_graph(self.nodes, "abstainer", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in self.opsets.items()],
            functions=list(self._functions.values()),
            ir_version=_IR_VERSION,
            producer_name="sklearn-humble",
        )


def side_by_side(blocks: list[Tensor]) -> Tensor:
    """Join (rows, any) blocks of one dtype."""
    first, *others = blocks
    if not others:
        return first
    return first.op("Concat", *others, axis=1)


def declare(name: str, dtype: Any, *widths: int) -> onnx.ValueInfoProto:
    """Describe an input or an output with any number of rows."""
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *widths])


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Load a model for a trial, whose failure is reported by its exception alone."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _names_read(node: onnx.NodeProto) -> list[str]:
    """Return the inputs of a node, and of all the nodes in its loops and branches."""
    names = list(node.input)
    for attribute in node.attribute:
        for child in attribute.g.node:
            names += _names_read(child)
    return names


def total(terms: list[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, terms)
