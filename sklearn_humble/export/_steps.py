"""The transformers of a pipeline, one at a time.

Given a whole pipeline, skl2onnx needs float32 for all steps if one does, has no way to feed
missing text, and cannot say which step it got wrong.
"""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from .._inputs.containers import as_frame, take_columns
from .._inputs.names import is_null
from .._inputs.types import Estimator, Features
from ._encoders import ENCODERS, encoded
from ._feed import as_block, columns_of
from ._foreign import convert
from ._graph import Tensor
from ._rows import Rows, Slot, is_blank


def transformed(steps: list[Estimator], rows: Rows) -> Rows:
    """Pass the rows through fitted transformers."""
    for step in steps:
        if step is not None and not isinstance(step, str):  # As "passthrough" is.
            if type(step) not in (ColumnTransformer, Pipeline):
                for slot in rows.slots:
                    slot.is_verbatim = True
            result = step.transform(rows.sample)
            rows = Rows(rows.graph, _slots(step, rows, result), result)
    return rows


def _slots(step: Estimator, rows: Rows, result: Features) -> list[Slot]:
    kind = type(step)
    if kind is FrozenEstimator:
        return _slots(step.estimator, rows, result)
    if isinstance(step, Pipeline):
        return transformed([inner for _, inner in step.steps], rows).slots
    if kind is ColumnTransformer:
        parts = [(n, t, _chosen(step, rows, key)) for n, t, key in step.transformers_]
        return _joined(step, parts)
    if kind is FeatureUnion:
        return _joined(step, [(name, t, rows) for name, t in step.transformer_list])
    if kind is FunctionTransformer:
        if step.func is not None:
            raise ValueError(
                f"FunctionTransformer cannot be exported: it calls {step.func!r}. Apply "
                "that function before the model."
            )
        return rows.slots
    if kind is SimpleImputer:
        return _imputed(step, rows)
    columns = columns_of(result)
    if kind is StandardScaler:
        block = _scaled(step, rows.numbers(step).astype(columns[0].dtype))
    elif kind in ENCODERS:
        block = encoded(step, rows, len(columns))
    else:
        expected = as_block(columns, [False] * len(columns))
        block = convert(step, rows, expected)
    return Rows.of(block, len(columns), result).slots


def _chosen(step: ColumnTransformer, rows: Rows, key: Any) -> Rows:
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
    if names and as_frame(rows.sample) is not None:
        now = [rows.position(names[i]) for i in now]
    sample = take_columns(rows.sample, now if fitted.ndim else now[0])
    return Rows(rows.graph, [rows.slots[i] for i in now], sample)


def _joined(step: Estimator, parts: list[tuple[str, Estimator, Rows]]) -> list[Slot]:
    slots, weights = [], step.transformer_weights or {}
    for name, inner, rows in parts:
        if inner == "drop" or not rows.slots:
            continue
        part = transformed([inner], rows)
        if name in weights:
            part = Rows.of(part.numbers(step) * weights[name], len(part.slots), None)
        slots += part.slots
    return slots


def _imputed(step: SimpleImputer, rows: Rows) -> list[Slot]:
    filled, holes = [], []
    for index, fill in enumerate(step.statistics_):
        rows.prefer(index, text=isinstance(fill, str))
        column = rows.column(index)
        holes.append(
            _holes(step, column, columns_of(take_columns(rows.sample, [index]))[0], rows)
        )
        if fill == fill or step.keep_empty_features:  # An empty column is dropped.
            is_text = column.dtype is object
            value = as_block([np.array([fill], object)], [is_text])
            filled.append(column.replace(holes[-1], value))
    if step.add_indicator:
        filled += [holes[index].astype(float) for index in step.indicator_.features_]
    return [Slot(column.name, is_text=column.dtype is object) for column in filled]


def _holes(step: SimpleImputer, column: Tensor, sample: np.ndarray, rows: Rows) -> Tensor:
    marker = step.missing_values
    is_hole = is_null(np.array([marker], object))[0]
    if column.dtype is not object:
        return column.isnan() if is_hole else column.equals(marker)
    if not is_hole:
        return column.position_in([str(marker)]).equals(0)
    # An imputer of NaN leaves None as it is, which is what polars has for missing text.
    has_none = as_frame(rows.sample) is not None and not hasattr(rows.sample, "iloc")
    has_none |= any(cell is None for cell in sample)
    if has_none and isinstance(marker, float):
        return column.position_in([]) < 0
    return is_blank(column)


def _scaled(step: StandardScaler, X: Tensor) -> Tensor:
    """Round as scikit-learn does, since a tree's threshold may equal a scaled value."""
    X = X - step.mean_.astype(X.dtype) if step.with_mean else X
    return X / step.scale_.astype(X.dtype) if step.with_std else X
