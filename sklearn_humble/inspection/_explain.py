"""Which columns and words speak for and against a decision."""

from collections.abc import Mapping
from datetime import datetime
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number, draw_seed
from .._inputs.containers import (
    aligned,
    as_array,
    as_frame,
    cells_in,
    columns_in,
    count_rows,
    refuse_bare_row,
    table_shape,
)
from .._inputs.names import Names, is_missing, shown, shown_columns
from .._inputs.types import Estimator, Features, Label, Seed
from .._rules.decisions import Request
from .._wrapping.nesting import innermost, outermost
from .._wrapping.precomputed import Precomputed
from .._wrapping.reading import decisions_of, opinion_of
from ._shapley import shapley_values, word_effects

Word = tuple[str, str, float]  # Its column, the word and its effect.

_MADE_UP = Request(explain=False, check_batch=False, guard=False)
# The work for one row grows with the features times the columns.
_MOST_FEATURES = 2000
# A smaller effect may be the rounding of a model in float32, and is no reason to give.
_LEAST_EFFECT = 1e-6
_CELLS_SHOWN = 5


def explain(
    model: Estimator,
    X: Features,
    background: Features,
    *,
    n_factors: int = 3,
    random_state: Seed = None,
    toward: Label = None,
    features: Mapping[str, list[Any]] | None = None,
) -> Bunch:
    """Tell which columns and words speak for and against each row's answer.

    The contributions are estimated Shapley values of the probabilities that
    :func:`~sklearn_humble.decide` shows, over the columns of X as you hold them. A text,
    a date or a category is one column. Read :ref:`what they mean <explanations>` before
    you give them to anyone as reasons.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        Any classifier or pipeline, whether or not it abstains.
    X : array-like, frame or sparse matrix of shape (n_samples, n_columns)
        The rows to explain. A list of documents is a table of one column.
    background : array-like, frame or sparse matrix of shape (n_background, n_columns)
        The rows to compare with, held as X is: the training rows, say, or a sample of
        them. For each row of X, the model is asked about ``2 * (n_features - 1)`` made-up
        rows for each of 100 to 200 background rows. A smaller background is used several
        times, and a larger one is sampled, evenly over the model's probabilities.
    n_factors : int, default=3
        How many features to list for each row, and how many words. With 0, the model is
        not asked about words.
    random_state : int, RandomState instance or None, default=None
        Seeds the orders in which features and words are tried. None stands for a fixed
        seed, so that a row gets the same reasons whenever it is explained.
    toward : class label, default=None
        The class to give reasons for. By default it is the row's answer, or the likeliest
        class of an abstention.
    features : dict of str to list, default=None
        Names for lists of columns that count as one feature, such as ``{"debt": ["loan",
        "cards"]}``. Columns go by name or position. Any other column is its own feature.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        factors : dict of ndarray of shape (n_samples,)
            Columns to put beside those of ``decide``. ``toward`` is the class. The
            features ``factor_1``, ``factor_2``, ... speak for it, the strongest first,
            with the row's own cell as text in ``value_1``, ... and the ``effect_1``, ...
            on the probability. ``against_1``, ``against_value_1`` and the negative
            ``against_effect_1`` speak most against it. Where no such feature is left, the
            name and the value are ``""`` and the effect is 0.
        words : list of list of (str, str, float)
            For each row, the column, word and effect of the words that speak most for
            that class, the strongest first. It is empty if the model reads no text.
        contributions : ndarray of shape (n_samples, n_features, n_classes)
            What each feature adds to the probability of each class.
        base_values : ndarray of shape (n_classes,)
            The mean probabilities of the background.
        probabilities : ndarray of shape (n_samples, n_classes)
            The model's probabilities, which are the base plus the contributions.
        feature_names : list of str
            The names of the features. Columns without one are ``"x0"``, ``"x1"``, ...
        feature_values : ndarray of shape (n_samples, n_features)
            The rows' own cells, or ``"missing"``. Several columns give one text, such as
            ``"loan: 800, cards: missing"``.
        classes : ndarray of shape (n_classes,)
            The class labels.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble.inspection import explain
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> reasons = explain(GaussianNB().fit(X, y), X.iloc[[120]], X, n_factors=1)
    >>> [reasons.factors[name].item() for name in ("toward", "factor_1", "value_1")]
    [2, 'petal width (cm)', '2.3']
    """
    check_number(n_factors, "n_factors", "[0, inf)", integer=True)
    _check_model(model)
    refuse_bare_row(X, columns_in(background))
    columns = _column_names(X, "X")
    _column_names(background, "background")
    names, feature_of = _read_features(features, columns, columns_in(X))
    background = aligned(background, X, "background")
    seed = 0 if random_state is None else draw_seed(random_state)

    def predict(rows: Features) -> np.ndarray:
        return np.asarray(opinion_of(model, rows, _MADE_UP).proba, dtype=np.float64)

    decisions = decisions_of(model, X)
    proba = np.asarray(decisions.opinion.proba, dtype=np.float64)
    classes = np.asarray(outermost(model).model.classes_)
    codes = np.where(decisions.codes == len(classes), proba.argmax(axis=1), decisions.codes)
    if toward is not None:
        codes[:] = _class_number(toward, classes)
    contributions, base = shapley_values(predict, X, background, proba, feature_of, seed)
    cells = _cells(X, len(columns))
    values = _feature_values(cells, np.array(columns), feature_of)
    effects = contributions[np.arange(len(codes)), :, codes]
    words: list[list[Word]] = [[] for _ in codes]
    for j, name in enumerate(columns if n_factors else []):
        for row, word, effect in word_effects(predict, X, j, cells[:, j], codes, seed):
            words[row].append((name, word, effect))
    return Bunch(
        factors={"toward": classes[codes]} | _factors(effects, names, values, n_factors),
        words=[_strongest(found, n_factors) for found in words],
        contributions=contributions,
        base_values=base,
        probabilities=proba,
        feature_names=names,
        feature_values=values,
        classes=classes,
    )


def _check_model(model: Estimator) -> None:
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"explain needs a classifier with predict_proba, got {model!r}.")
    if isinstance(innermost(model).model, Precomputed):
        raise ValueError(
            'With estimator="precomputed", X holds probabilities and no columns that they '
            "come from. Explain the model that gave them."
        )


def _column_names(X: Features, what: str) -> list[str]:
    """Return a name for each column, and refuse what is no table."""
    as_frame(X)  # This refuses a lazy frame, and two columns of one name.
    if isinstance(X, str | dict) or not (hasattr(X, "shape") or hasattr(X, "__len__")):
        raise ValueError(f"{what} must be a table of rows, got {X!r}.")
    if not count_rows(X):
        raise ValueError(f"{what} has no rows.")
    shape = table_shape(X)
    if len(shape) == 1:
        return [str(getattr(X, "name", None) or "x0")]
    if len(shape) > 2:
        raise ValueError(f"{what} must be a table of rows and columns, got shape {shape}.")
    return list(map(str, columns_in(X))) or [f"x{j}" for j in range(shape[1])]


def _read_features(
    features: Mapping[str, list[Any]] | None, columns: list[str], own_names: list[Any]
) -> tuple[list[str], np.ndarray]:
    """Return the features' names, in the order of X, and each column's place among them."""
    if not isinstance(features, Mapping | None):
        raise ValueError(f"features must be a dict of lists of columns, got {features!r}.")
    places: dict[Any, int] = {}
    # A frame's own name for a column, which may be a number, wins over a position.
    for keys in range(len(columns)), columns, own_names:
        places |= {key: j for j, key in enumerate(keys)}
    owners: dict[int, str] = {}
    for name, members in (features or {}).items():
        members = [members] if np.isscalar(members) else list(members)
        is_mask = any(isinstance(member, bool | np.bool_) for member in members)
        if is_mask or not members or not set(members) <= set(places):
            unknown = next((member for member in members if member not in places), None)
            raise ValueError(
                f"features[{name!r}] must list some of {shown_columns(columns, unknown)}, "
                f"by name or position, got {shown(members)}."
            )
        for j in map(places.__getitem__, members):
            if owners.setdefault(j, str(name)) != str(name):
                raise ValueError(
                    f"{columns[j]!r} is in two features, {owners[j]!r} and {name!r}."
                )
    alone = {column for j, column in enumerate(columns) if j not in owners}
    if taken := sorted(alone & set(owners.values())):
        raise ValueError(f"The features {shown(taken)} have the names of other columns.")
    owner_of = [owners.get(j, column) for j, column in enumerate(columns)]
    names = list(dict.fromkeys(owner_of))
    if len(names) * len(columns) > _MOST_FEATURES**2:
        raise ValueError(
            f"X must be a table of at most {_MOST_FEATURES:,} columns, got "
            f"{len(columns):,}. Join them into a few features, or put the encoder in a "
            "pipeline with the model and explain raw rows."
        )
    return names, Names(names).places(owner_of)


def _class_number(label: Label, classes: np.ndarray) -> int:
    place = Names(classes.tolist()).place(label) if np.isscalar(label) else len(classes)
    if place == len(classes):
        raise ValueError(
            f"toward must be one of the classes {shown(classes)}, got {label!r}."
        )
    return place


def _cells(X: Features, n_columns: int) -> np.ndarray:
    """Return the (n_rows, n_columns) cells as Python's objects."""
    if (frame := as_frame(X)) is not None:
        return np.column_stack([_cells(c.to_native(), 1) for c in frame.iter_columns()])
    if len(table_shape(X)) == 2:
        X = as_array(X).ravel()
    if str(getattr(X, "dtype", "")).lower() == "float32":
        X = np.asarray(X, np.float32).astype(str).astype(float)  # 0.1, not 0.10000000149
    return cells_in(X).reshape(-1, n_columns)


def _feature_values(
    cells: np.ndarray, columns: np.ndarray, feature_of: np.ndarray
) -> np.ndarray:
    """Return the (n_rows, n_features) values to show."""
    missing = is_missing(cells.ravel()).reshape(cells.shape)
    cells = np.where(missing, "missing", cells)
    _, first, sizes = np.unique(feature_of, return_index=True, return_counts=True)
    values = cells[:, first]
    for feature in np.flatnonzero(sizes > 1):
        own = feature_of == feature
        values[:, feature] = [_joined(columns[own], row) for row in cells[:, own]]
    return values


def _joined(columns: np.ndarray, cells: np.ndarray) -> str:
    """List a few cells with their columns. Many are mostly zeros, as if one-hot encoded."""
    listed = np.arange(len(cells))
    if len(cells) > _CELLS_SHOWN and (cells != 0).any():
        listed = listed[cells != 0]
    parts = [f"{columns[j]}: {_written(cells[j])}" for j in listed[:_CELLS_SHOWN]]
    return ", ".join(parts + ["..."] * (len(listed) > _CELLS_SHOWN))


def _as_text(cells: np.ndarray) -> np.ndarray:
    """Return one type for all rows, as polars needs for a column."""
    return np.array(list(map(_written, cells)), dtype=object)


def _written(cell: object) -> str:
    """Write a cell as a person would: 800 for 800.0, and a day without its midnight."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def _factors(
    effects: np.ndarray, names: list[str], values: np.ndarray, n: int
) -> dict[str, np.ndarray]:
    """Rank the (n_rows, n_features) effects, and return the first n and the last."""
    ranked, rows = np.argsort(-effects, axis=1, kind="stable"), np.arange(len(effects))
    wanted = [
        (f"factor_{i}", f"value_{i}", f"effect_{i}", feature, 1)
        for i, feature in enumerate(ranked.T[:n], start=1)
    ]
    wanted.append(("against_1", "against_value_1", "against_effect_1", ranked[:, -1], -1))
    factors = {}
    for name, value, effect, feature, sign in wanted:
        matters = sign * effects[rows, feature] > _LEAST_EFFECT
        factors[name] = np.where(matters, np.array(names)[feature], "")
        factors[value] = np.where(matters, _as_text(values[rows, feature]), "")
        factors[effect] = np.where(matters, effects[rows, feature], 0.0)
    return factors


def _strongest(words: list[Word], n: int) -> list[Word]:
    """Return the n (column, word, effect) with the largest effects, if they count."""
    ranked = sorted(words, key=itemgetter(2), reverse=True)[:n]
    return [
        (column, word, effect) for column, word, effect in ranked if effect > _LEAST_EFFECT
    ]
