"""Find each cell among known categories, for encoders and for thresholds by group."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._inputs.cells import TEXT, parse
from .._inputs.names import is_null, shown
from .._inputs.types import Estimator
from ._feed import EXACT_INTEGERS, unseen_value
from ._graph import Tensor, side_by_side
from ._rows import Rows, is_blank

# skl2onnx gets their missing, infrequent and fractional categories wrong, or refuses them.
ENCODERS = OneHotEncoder, OrdinalEncoder, TargetEncoder

_DIGITS = 7  # `spellings` tells fractions apart by this many significant digits.


def place_among(column: Tensor, keys: list) -> Tensor:
    """Return each cell's place among distinct strings or numbers, or else ``len(keys)``."""
    if column.dtype is object:
        return column.position_in(keys)
    values = np.array(keys, dtype=float)
    is_whole = (values == np.floor(values)) & (abs(values) < EXACT_INTEGERS)
    whole = column.astype(np.int64)
    place = whole.position_in(values[is_whole].astype(np.int64).tolist())
    place = place.look_up(np.append(np.flatnonzero(is_whole), len(keys)))
    place = place.replace(~whole.astype(float).equals(column), len(keys))
    if is_whole.all():
        return place
    others = values[~is_whole]
    half_a_digit = 10 ** (np.floor(np.log10(abs(others))) + 1 - _DIGITS) / 2
    near = ((column - others).op("Abs") < half_a_digit).astype(float)
    found = place.equals(len(keys)) & (near.max() > 0)
    return place.replace(found, near.argmax().look_up(np.flatnonzero(~is_whole)))


def other_cases(names: list) -> list[str]:
    """Return the spellings that a graph also knows, as it cannot fold a text's case."""
    cases = str.lower, str.upper, str.capitalize, str.title
    spelt = {case(name) for name in names if isinstance(name, str) for case in cases}
    return sorted(spelt - set(map(str, names)))


def needs_text(keys: list) -> bool:
    """Tell whether doubles could not tell these categories apart."""
    return any(k == TEXT or abs(v) >= EXACT_INTEGERS for k, v in map(parse, keys))


def category_codes(rows: Rows, index: int, categories: list, owner: str) -> Tensor:
    """Return a column's (rows, 1) places in `categories`, or their count if it is new."""
    is_hole = is_null(np.fromiter(categories, object))
    present = [c for c, null in zip(categories, is_hole, strict=True) if not null]
    if any(isinstance(category, str) for category in present) or needs_text(present):
        rows.prefer(index, text=True)
    column = rows.column(index)
    is_text = column.dtype is object
    keys = [str(category) if is_text else parse(category)[1] for category in categories]
    # A text such as "n/a" among numbers arrives as a missing value.
    is_hole |= np.array([key == "" or key != key for key in keys], dtype=bool)
    kept, blank = np.flatnonzero(~is_hole), np.flatnonzero(is_hole).tolist()
    if len({keys[k] for k in kept}) < len(kept) or len(blank) > 1:
        raise ValueError(
            f"{owner} cannot be exported: some of {shown(categories)} look the same in a "
            "feed. Give each category, and a missing value, one spelling."
        )
    place = place_among(column, [keys[k] for k in kept])
    codes = place.look_up(np.append(kept, len(keys)).astype(np.int64))
    holes = is_blank(column) if is_text else column.isnan()
    return codes.replace(holes, blank[0]) if blank else codes


def encoded(step: Estimator, rows: Rows, n_outputs: int) -> Tensor:
    """Look up what the encoder itself gives for each category, and for a new one."""
    is_one_hot, n_columns = isinstance(step, OneHotEncoder), len(step.categories_)
    widths = step._n_features_outs if is_one_hot else [n_outputs // n_columns] * n_columns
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
        codes = category_codes(rows, index, categories.tolist(), type(step).__name__)
        if is_one_hot:  # The whole table would grow with the square of the categories.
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
    dense = not sparse.issparse(result)
    return sparse.csr_array(np.asarray(result) if dense else result, dtype=np.float64)
