"""The steps of a pipeline, one at a time: by our own converters or by skl2onnx.

Given a whole pipeline, skl2onnx needs float32 for all steps if one does, has no way to feed
missing text, and cannot say which step it got wrong.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import (
    CountVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from .._inputs.containers import as_frame, take_columns
from .._inputs.names import is_null
from .._inputs.types import Estimator, Features
from ._check import TOLERANCE
from ._columns import ENCODERS, Columns, Slot, encoded, is_blank
from ._feed import as_block, columns_of, names_of
from ._graph import OPSETS, Tensor, open_session
from ._trees import route_missing_values

_TYPES = {
    np.dtype(float): DoubleTensorType,
    np.dtype(np.float32): FloatTensorType,
    np.dtype(object): StringTensorType,
}
_EXACT = 1e-9  # A conversion that is this close has kept the doubles throughout.
# A step that is wrong on more rows is named. Fewer are left to the check of the whole.
_MOST_WRONG = 0.01
_REASON_LENGTH = 300
_TERMS_TRIED = 50
# skl2onnx's own patterns know only ASCII, and take one letter for a word.
_TOKENS = {r"(?u)\b\w\w+\b": r"[\pL\pN_]{2,}", r"(?u)\b\w+\b": r"[\pL\pN_]+"}


def transformed(steps: list[Estimator], columns: Columns) -> Columns:
    """Pass the columns through fitted transformers."""
    for step in steps:
        if step is None or isinstance(step, str):  # As "passthrough" is.
            continue
        if type(step) not in (ColumnTransformer, Pipeline):  # These only hand columns on.
            for slot in columns.slots:
                slot.is_verbatim = True
        result = step.transform(columns.sample)
        columns = Columns(columns.graph, _slots(step, columns, result), result)
    return columns


def _slots(step: Estimator, columns: Columns, result: Features) -> list[Slot]:
    """Convert one step, which gave this `result` for the sample, and return its columns."""
    kind = type(step)
    if kind is FrozenEstimator:
        return _slots(step.estimator, columns, result)
    if isinstance(step, Pipeline):
        return transformed([inner for _, inner in step.steps], columns).slots
    if kind is ColumnTransformer:
        parts = [(n, t, _chosen(step, columns, key)) for n, t, key in step.transformers_]
        return _joined(step, parts)
    if kind is FeatureUnion:
        return _joined(step, [(name, t, columns) for name, t in step.transformer_list])
    if kind is FunctionTransformer:
        if step.func is not None:
            raise ValueError(
                f"FunctionTransformer cannot be exported: it calls {step.func!r}. Apply "
                "that function before the model."
            )
        return columns.slots
    if kind is SimpleImputer:
        return _imputed(step, columns)
    arrays = columns_of(result)
    if kind is StandardScaler:
        block = _scaled(step, columns.read_numbers(step).astype(arrays[0].dtype))
    elif kind is Normalizer:
        block = _normalized(columns.read_numbers(step), step.norm).astype(arrays[0].dtype)
    elif kind is TfidfTransformer:
        block = _tf_idf(step, columns.read_numbers(step)).astype(arrays[0].dtype)
    elif kind is TfidfVectorizer:
        block = _tf_idf(step, _term_counts(step, columns)).astype(arrays[0].dtype)
    elif kind in ENCODERS:
        block = encoded(step, columns, len(arrays))
    else:
        expected = as_block(arrays, [False] * len(arrays))
        block = convert(step, columns, expected)
    return Columns.of(block, len(arrays), result).slots


def _chosen(step: ColumnTransformer, columns: Columns, key: Any) -> Columns:
    """Return the columns that one of a ``ColumnTransformer``'s keys selects."""
    names = list(getattr(step, "feature_names_in_", ()))

    def place(name: Any) -> Any:
        return names.index(name) if isinstance(name, str) else name

    if isinstance(key, slice):  # A slice of names includes its end.
        stop = place(key.stop) + 1 if isinstance(key.stop, str) else key.stop
        key = slice(place(key.start), stop, key.step)
    else:
        key = place(key) if np.isscalar(key) else [place(name) for name in key]
    fitted = np.arange(step.n_features_in_)[key]
    now = np.atleast_1d(fitted).tolist()
    if names and as_frame(columns.sample) is not None:
        now = [columns.locate(names[i], i) for i in now]
    sample = take_columns(columns.sample, now if fitted.ndim else now[0])
    return Columns(columns.graph, [columns.slots[i] for i in now], sample)


def _joined(step: Estimator, parts: list[tuple[str, Estimator, Columns]]) -> list[Slot]:
    """Put the (name, transformer, input) parts of a union side by side."""
    slots, weights = [], step.transformer_weights or {}
    for name, inner, columns in parts:
        if inner == "drop" or not columns.slots:
            continue
        part = transformed([inner], columns)
        if name in weights:
            part = Columns.of(
                part.read_numbers(step) * weights[name], len(part.slots), None
            )
        slots += part.slots
    return slots


def _imputed(step: SimpleImputer, columns: Columns) -> list[Slot]:
    filled, missing, samples = [], [], columns_of(columns.sample)
    for index, fill in enumerate(step.statistics_):
        columns.prefer(index, text=isinstance(fill, str))
        column = columns.read_one(index)
        missing.append(_missing_cells(step, column, samples[index], columns))
        was_empty = fill != fill  # Only NaN differs from itself. None is a value here.
        if not was_empty or step.keep_empty_features:  # Otherwise the column is dropped.
            is_text = column.dtype is object
            value = as_block([np.array([fill], object)], [is_text])
            filled.append(column.replace(missing[-1], value))
    if step.add_indicator:
        filled += [missing[index].astype(float) for index in step.indicator_.features_]
    return [Slot(column.name, is_text=column.dtype is object) for column in filled]


def _missing_cells(
    step: SimpleImputer, column: Tensor, sample: np.ndarray, columns: Columns
) -> Tensor:
    marker = step.missing_values
    marks_null = is_null(np.array([marker], object))[0]
    if column.dtype is not object:
        return column.isnan() if marks_null else column.equals(marker)
    if not marks_null:
        return column.position_in([str(marker)]).equals(0)
    # An imputer of NaN leaves None as it is, which is what polars has for missing text.
    has_none = as_frame(columns.sample) is not None and not hasattr(columns.sample, "iloc")
    has_none |= any(cell is None for cell in sample)
    if has_none and isinstance(marker, float):
        return column.position_in([]) < 0
    return is_blank(column)


def _scaled(step: StandardScaler, X: Tensor) -> Tensor:
    """Round as scikit-learn does, since a tree's threshold may equal a scaled value."""
    if step.with_mean:
        X -= step.mean_.astype(X.dtype)
    if step.with_std:
        X /= step.scale_.astype(X.dtype)
    return X


def _normalized(X: Tensor, norm: str) -> Tensor:
    """Scale each row to a norm of 1. skl2onnx turns a row of zeros into NaN."""
    if norm == "l2":
        norms = (X * X).sum().op("Sqrt")
    elif norm == "l1":
        norms = X.op("Abs").sum()
    else:
        norms = X.op("Abs").max()
    return X / norms.replace(norms.equals(0), 1)


def _tf_idf(step: TfidfTransformer | TfidfVectorizer, counts: Tensor) -> Tensor:
    """Weight the counts of terms. skl2onnx has another formula for ``sublinear_tf``."""
    if step.sublinear_tf:
        counts = (counts.op("Log") + 1).replace(counts.equals(0), 0)
    if step.use_idf:
        counts = counts * step.idf_.astype(float)
    if step.norm is None:
        return counts
    return _normalized(counts, step.norm)


def _term_counts(step: TfidfVectorizer, columns: Columns) -> Tensor:
    """Return what the vectorizer counts before it weights."""
    counter = CountVectorizer()
    counter.set_params(**{name: getattr(step, name) for name in counter.get_params()})
    counter.vocabulary_ = step.vocabulary_
    try:
        expected = counter.transform(columns.sample).toarray()
        return convert(counter, columns, expected).astype(float)
    except ValueError as error:
        raise ValueError(f"TfidfVectorizer cannot be exported. Its {error}") from error


class _Trial(NamedTuple):
    """One conversion of a step by skl2onnx, and how far off it is on the sample."""

    model: onnx.ModelProto
    inputs: list[tuple[list[int], np.ndarray]]  # Each one's columns, and a row of it.
    dtype: np.dtype  # Of the output.
    errors: np.ndarray  # The largest in each row of the sample.

    @property
    def n_wrong(self) -> int:
        return int((self.errors > TOLERANCE).sum())


def convert(step: Estimator, columns: Columns, expected: np.ndarray) -> Tensor:
    """Return a transformer's columns or a classifier's probabilities, as `expected`."""
    name, trials, failures = type(step).__name__, [], []
    # Some converters work only in float32, and some only with an input for each column.
    for dtype, layout in product([float, np.float32], _layouts(columns)):
        try:
            trials.append(_try(step, columns, layout, dtype, expected))
        except Exception as error:  # Converters and the runtime raise all kinds.
            failures.append(error)
            continue
        if trials[-1].errors.max() < _EXACT:
            break
    if not trials:
        reason = " ".join(str(failures[-1]).split())[:_REASON_LENGTH]
        raise ValueError(
            f"{name} cannot be exported: skl2onnx gives no graph for it that runs. Replace "
            f"that step, or apply it before the model. The reason given is: {reason}"
        ) from failures[-1]
    # Where doubles are not exact and no better, the step itself works in float32.
    best = min(reversed(trials), key=lambda trial: trial.n_wrong)
    if best.n_wrong > _MOST_WRONG * len(expected):
        raise ValueError(
            f"{name} cannot be exported: skl2onnx's graph disagrees with it on "
            f"{best.n_wrong} of {len(expected)} rows, by up to {best.errors.max():.2g}."
        )
    if isinstance(step, CountVectorizer):
        _try_awkward_texts(step, columns)
    # Some operators fail on no rows, so one row of the sample always goes along.
    inputs = [
        columns.read(indices).astype(spare.dtype).append(spare)
        for indices, spare in best.inputs
    ]
    output = Tensor(columns.graph, columns.graph.include(best.model, inputs), best.dtype)
    return output.reshape(-1, expected.shape[1]).cut(0, -1)


def _try_awkward_texts(step: CountVectorizer, columns: Columns) -> None:
    """Tokenizers differ on capitals, accents and short words, which a sample may lack."""
    terms = step.get_feature_names_out()
    terms = [
        *terms[:: 1 + len(terms) // _TERMS_TRIED],
        *[t for t in terms if not t.isascii()][:_TERMS_TRIED],
    ]
    texts = [
        text
        for term in terms
        for text in (term, term.upper(), f"\u00e9{term}, {term}!", term.replace(" ", " a "))
    ]
    expected = step.transform(texts).toarray()
    trial = _try(
        step, Columns(columns.graph, columns.slots, texts), [[0]], np.float32, expected
    )
    if trial.n_wrong:
        raise ValueError(
            f"{type(step).__name__} cannot be exported: skl2onnx's graph reads the text "
            f"{texts[trial.errors.argmax()]!r} otherwise. Use its default analyzer, or "
            "give the text to the network, which exports any script."
        )


def _layouts(columns: Columns) -> list[list[list[int]]]:
    """Return the ways to share out the columns among inputs."""
    indices = list(range(len(columns.slots)))
    kinds = {slot.is_text for slot in columns.slots}
    layouts = []
    if len(indices) > 1 and (True in kinds or names_of(columns.sample)):
        layouts.append([[index] for index in indices])  # An input for each column.
    if len(kinds) == 1:
        layouts.append([indices])  # One for all.
    return layouts


def _try(
    step: Estimator,
    columns: Columns,
    layout: list[list[int]],
    dtype: Any,
    expected: np.ndarray,
) -> _Trial:
    """Convert a step with these inputs and this precision, and run it on the sample."""
    arrays, blocks = columns_of(columns.sample), []
    for indices in layout:
        is_text = [columns.slots[i].is_text for i in indices]
        block = as_block([arrays[i] for i in indices], is_text)
        blocks.append(block if is_text[0] else block.astype(dtype))
    names = names_of(columns.sample) or [f"x{i}" for i in range(len(arrays))]
    types = [
        (names[indices[0]], _TYPES[block.dtype]([None, len(indices)]))
        for indices, block in zip(layout, blocks, strict=True)
    ]
    options: dict[int, dict[str, Any]] = {}
    if isinstance(step, CountVectorizer):  # The default, en_US, is often not installed.
        options[id(step)] = {"locale": "C.UTF-8"}
        if step.analyzer == "word" and step.token_pattern in _TOKENS:
            options[id(step)]["tokenexp"] = _TOKENS[step.token_pattern]
    elif hasattr(step, "predict_proba"):
        options[id(step)] = {"zipmap": False}
    model = convert_sklearn(step, initial_types=types, options=options, target_opset=OPSETS)
    route_missing_values(model, step)
    feed = {i.name: block for i, block in zip(model.graph.input, blocks, strict=True)}
    got = open_session(model).run(None, feed)[-1].reshape(expected.shape)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    errors = np.where(same, 0, abs(got - expected) / np.maximum(abs(expected), 1))
    inputs = [(i, block[:1]) for i, block in zip(layout, blocks, strict=True)]
    return _Trial(model, inputs, got.dtype, np.nan_to_num(errors, nan=np.inf).max(axis=1))
