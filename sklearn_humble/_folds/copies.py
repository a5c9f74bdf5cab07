"""The one rule on copies: which equal rows are one observation that was repeated.

A model knows a copy of a training row by heart, so copies must share a fold, and a
guarantee must count them once. But rows of a few discrete columns are equal by chance, and
so are form letters. New rows will repeat those too, so each stands for itself.

Equal rows are copies unless chance explains them, which it does in four ways:

- Their cells are common: each half of the row also occurs with other halves. A lone score
  is common where its rounding leaves few other values.
- Equal rows of the table often differ in their label, which copies cannot.
- A row is only a key, such as a product's code, and keys repeat in every class.
- They are a form letter: far more frequent than the usual row of their class. But many
  such rows of measurements are the work of a join.

Each class is judged by itself, since often only one was oversampled.
"""

from collections.abc import Sequence, Sized

import numpy as np

from .._hashes import copy_numbers, hash_rows
from .._inputs.cells import MISSING, TEXT, parse, text_of
from .._inputs.containers import (
    as_array,
    count_rows,
    dense,
    is_ragged,
    stored_cells,
    table_shape,
    take_columns,
    take_rows,
)
from .._inputs.types import Features, Labels

# Of the rows that are taken for copies, this share may be repeats by chance.
_FALSE_DISCOVERY_RATE = 0.2
_FORM_LETTER = 10  # It comes so many times as often as the median row of its class.
# Fewer distinct rows than these are a list of cases, and no sample that was copied.
_FEW_IN_A_TABLE = 50
_FEW_IN_A_CLASS = 10
_KEY_PARTS = 3  # A key has at most so many words or whole numbers other than 0.
_KEYS_SEEN = 20
_CERTAIN = 0.9999  # A key's chance to come again is above this from ten rows on.


def find_copies(
    X: Features, y: Labels = None, texts: Sequence[str] | None = None
) -> np.ndarray | None:
    """Return (n_rows,) ids that only copies share, or None if X has no copies.

    The ids count from 0, in the order of the rows. If X has free text, give each row's
    main text, or "" where it has none. Rows are then equal if their texts are.
    """
    n_rows = count_rows(X)
    classes = np.zeros(n_rows, np.intp) if y is None else _as_ids(np.asarray(y))
    if texts is None:
        originals = _originals_of_rows(X, classes)
    else:
        originals = np.arange(n_rows)
        places = {"": 0}
        patterns = np.array([places.setdefault(text, len(places)) for text in texts])
        if len(rows := np.flatnonzero(patterns > 0)):
            originals[rows] = rows[_originals_of_texts(patterns[rows], classes[rows])]
        if len(rows := np.flatnonzero(patterns == 0)):
            originals[rows] = rows[_originals_of_rows(take_rows(X, rows), classes[rows])]
    if (originals == np.arange(n_rows)).all():
        return None
    return _as_ids(originals)


def find_same_cases(X: Features) -> np.ndarray:
    """Return (n_rows,) ids from 0, shared by rows for which one label will do.

    These are the equal rows whose cells are not common. Here a form letter counts too.
    A lone number has no halves to judge it by, and two cases may well share it.
    """
    hashes, firsts, patterns = _distinct_rows(X)
    if len(firsts) == len(patterns) or _is_one_number(X):
        return np.arange(len(patterns))
    chance = _chance_by_cells(take_rows(X, firsts), hashes)
    is_copied = np.bincount(patterns) > 1
    is_copied[is_copied] = benjamini_hochberg(chance[is_copied], n_tests=len(firsts))
    rows = np.arange(len(patterns))
    return _as_ids(np.where(is_copied[patterns], firsts[patterns], rows))


def first_of_each(copies: np.ndarray) -> np.ndarray:
    """Return the sorted positions of the rows that are no copy of an earlier one."""
    return np.sort(np.unique(copies, return_index=True)[1])


def counted_once(
    splits: list[tuple[np.ndarray, np.ndarray]], copies: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (train, test) splits for a guarantee, whose test rows must be independent.

    One row of each set of copies is tested, by a model that trained on none of them.
    """
    is_tested = np.zeros(copies.max() + 1, dtype=bool)
    result = []
    for train, test in splits:
        # Drop the copies of all held-out rows, also of those that an earlier split tested.
        # Otherwise the training sets would grow, as if the splits moved forward in time.
        train = train[~np.isin(copies[train], copies[test])]
        test = test[first_of_each(copies[test])]
        test = test[~is_tested[copies[test]]]
        is_tested[copies[test]] = True
        if len(test):
            result.append((train, test))
    return result


def _distinct_rows(X: Features) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct rows' hashes, where each first occurs, and each row's pattern.

    A row's *pattern* is its place among the distinct rows.
    """
    return np.unique(hash_rows(X), return_index=True, return_inverse=True)


def _is_one_number(X: Features) -> bool:
    if table_shape(X)[1:] not in ((), (1,)) or is_ragged(X):
        return False
    return not any(isinstance(cell, Sized) for cell in np.asarray(dense(X), object).flat)


def _originals_of_rows(X: Features, y: np.ndarray) -> np.ndarray:
    """Return the position of each row's original, which may be the row itself."""
    hashes, firsts, patterns = _distinct_rows(X)
    if len(firsts) == len(y):
        return np.arange(len(y))
    distinct = take_rows(X, firsts)
    by_cells = np.maximum(_chance_by_cells(distinct, hashes), _chance_by_rounding(distinct))
    chance = np.maximum(by_cells[patterns], _chance_by_labels(patterns, y))
    n_parts = _parts_of_a_row(distinct)
    if n_parts <= _KEY_PARTS:
        chance = np.maximum(chance, _chance_by_counts(patterns, y))
    return _originals(patterns, y, chance, fewest=2, are_measured=np.isinf(n_parts))


def _originals_of_texts(patterns: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each text's original. None repeats by chance, but form letters do repeat."""
    return _originals(_as_ids(patterns), y, np.zeros(len(y)), fewest=_FEW_IN_A_CLASS)


def _originals(
    patterns: np.ndarray,
    y: np.ndarray,
    chance: np.ndarray,
    fewest: int,
    are_measured: bool = False,
) -> np.ndarray:
    """Return the position of each row's original. All arrays are (n_rows,).

    Equal rows share an id in `patterns`. `chance` is the probability that another,
    independent sample of this size would hold that row as well. A class needs the `fewest`
    distinct rows to have a usual one. If the rows `are_measured`, a class has only a few
    form letters, such as a row of default values.
    """
    firsts = np.unique(patterns, return_index=True)[1]
    is_list = len(firsts) < _FEW_IN_A_TABLE
    originals = np.arange(len(y))
    if not is_list:
        originals = _undo_stacking(patterns, y, chance)
    is_original = originals == np.arange(len(y))
    sizes = np.bincount(patterns[is_original])

    is_copied = np.zeros(len(firsts), dtype=bool)
    for own in _split_by(y[firsts]):
        if is_list or len(own) < fewest:
            is_form_letter = sizes[own] >= _FORM_LETTER
        else:
            is_form_letter = sizes[own] >= _FORM_LETTER * np.median(sizes[own])
            if are_measured and is_form_letter.sum() >= _FEW_IN_A_CLASS:
                is_form_letter[:] = False
        repeated = own[(sizes[own] > 1) & ~is_form_letter]
        is_copied[repeated] = benjamini_hochberg(chance[firsts[repeated]], n_tests=len(own))
    return np.where(is_copied[patterns], firsts[patterns], originals)


def _undo_stacking(patterns: np.ndarray, y: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return each row's original, in the classes whose counts all share a factor.

    Such a class was stacked on itself, whatever repeats by chance it had before. Only a
    design, with every combination of cells or every key equally often, is left alone.
    """
    originals = np.arange(len(y))
    for rows in _split_by(y):
        own = _as_ids(patterns[rows])
        sizes = np.bincount(own)
        factor = np.gcd.reduce(sizes)
        is_design = sizes.max() == factor and chance[rows].min() > _CERTAIN
        if factor > 1 and len(sizes) >= _FEW_IN_A_CLASS and not is_design:
            # Every `factor` rows of one pattern are one observation.
            observation = own * len(rows) + copy_numbers(own) // factor
            _, firsts, ids = np.unique(observation, return_index=True, return_inverse=True)
            originals[rows] = rows[firsts[ids]]
    return originals


def _chance_by_cells(X: Features, hashes: np.ndarray) -> np.ndarray:
    """Estimate for each of these distinct rows how likely the others are to form it.

    Cut the columns in two. If a of the other rows share its left part, b its right part
    and c neither, then the two parts meet with a chance of about a * b / c. That is 0 for
    a row with a measurement of its own, and 1 in a table of all combinations. Columns on
    one side may depend on each other in any way, so the most telling of three cuts counts.
    """
    chance, shape = np.zeros(len(hashes)), table_shape(X)
    if len(shape) != 2 or is_ragged(X):
        return chance
    for cut in {round(shape[1] * share) for share in (0.25, 0.5, 0.75)} - {0, shape[1]}:
        left = hash_rows(take_columns(X, list(range(cut))))
        right = hashes - left  # A hash is a sum over cells.
        a, b = _count_others(left), _count_others(right)
        c = len(hashes) - 1 - a - b
        chance = np.maximum(chance, a * b / np.maximum(c, 1))
    return chance


def _chance_by_rounding(X: Features) -> np.ndarray:
    """Estimate that chance for distinct rows that are one score, or p beside 1 - p.

    A score is rounded, if only to float32, and the least gap between two scores is taken
    for its step. The chance is the share of the steps around a score that the others fill.
    """
    chance = np.zeros(count_rows(X))
    if table_shape(X)[1:] not in ((), (1,), (2,)) or is_ragged(X):
        return chance
    cells = as_array(dense(X)).reshape(len(chance), -1)
    if cells.dtype.kind != "f" or not np.isfinite(cells).all():
        return chance
    if cells.shape[1] == 2 and not np.allclose(cells.sum(axis=1), 1):
        return chance
    scores, places = np.unique(cells[:, -1], return_inverse=True)
    if len(scores) < _FEW_IN_A_TABLE:
        return chance
    return (np.diff(scores).min() / np.gradient(scores))[places]


def _chance_by_labels(patterns: np.ndarray, y: np.ndarray) -> float:
    """Return the share of the smaller classes' distinct rows that another class has too."""
    pairs = np.unique(patterns * (y.max() + 1) + y)
    pattern, label = np.divmod(pairs, y.max() + 1)
    is_smaller = label != np.bincount(label).argmax()
    if not is_smaller.any():
        return 0.0
    return float((_count_others(pattern) > 0)[is_smaller].mean())


def _parts_of_a_row(X: Features) -> float:
    """Count a usual row's words and whole numbers. A measurement, as 0.37, makes it inf."""
    n_parts = []
    for position in range(min(count_rows(X), _KEYS_SEEN)):
        row = stored_cells(take_rows(X, np.array([position])))
        n_parts.append(sum(map(_count_parts, np.asarray(row, dtype=object).flat)))
    return float(np.median(n_parts))


def _count_parts(cell: object) -> float:
    if isinstance(cell, Sized) and not isinstance(cell, str | bytes):
        return np.inf
    kind, value = parse(cell)
    if kind == TEXT:
        return len(text_of(cell).split())
    if kind == MISSING or value == 0:
        return 0
    return 1 if value.is_integer() else np.inf


def _chance_by_counts(patterns: np.ndarray, y: np.ndarray) -> float:
    """Return Good and Turing's chance that a row comes again, in the least repeated class.

    A row that came c times would be missed by another sample with a chance of exp(-c).
    """
    sizes = np.bincount(patterns)[patterns]
    comes_again = np.where(sizes > 1, 1 - np.exp(-sizes), 0)
    shares = [
        comes_again[rows].mean() for rows in _split_by(y) if len(rows) >= _FEW_IN_A_CLASS
    ]
    return float(min(shares, default=0))


def benjamini_hochberg(
    p_values: np.ndarray, n_tests: int, rate: float = _FALSE_DISCOVERY_RATE
) -> np.ndarray:
    """Mark the discoveries at a false discovery rate. Any other tests have p = 1."""
    ordered = np.sort(p_values)
    limits = rate * np.arange(1, len(ordered) + 1) / n_tests
    return p_values <= ordered[ordered <= limits].max(initial=-1)


def _count_others(values: np.ndarray) -> np.ndarray:
    """Return for each value how many others equal it."""
    numbers = _as_ids(values)
    return np.bincount(numbers)[numbers] - 1


def _split_by(y: np.ndarray) -> list[np.ndarray]:
    """Return the rising positions of each class that occurs."""
    order = np.argsort(y, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(y[order])) + 1)


def _as_ids(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
