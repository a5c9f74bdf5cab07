"""Which columns speak for and against a decision."""

import numpy as np
from sklearn.utils import Bunch

from ._estimator.precomputed import Precomputed
from ._estimator.reading import opinion_of, unwrap
from ._estimator.wrapper import innermost
from ._inputs.checks import check_number, draw_seed, switched_off
from ._inputs.containers import columns_in, count_rows, refuse_lazy, table_shape
from ._inputs.mixing import aligned
from ._inputs.types import Estimator, Features, Seed
from ._novelty import GUARD
from ._shapley import shapley_values
from ._table.batch import BATCH_CHECK

__all__ = ["explain"]

# The work for one row grows with the square of the number of columns.
_MOST_COLUMNS = 2000
# A smaller effect may be the rounding of a model in float32, and is no reason to give.
_LEAST_EFFECT = 1e-6


def explain(
    model: Estimator,
    X: Features,
    background: Features,
    *,
    n_factors: int = 3,
    random_state: Seed = None,
) -> Bunch:
    """Tell which columns speak for and against each row's likeliest class.

    The contributions are estimated Shapley values of the probabilities that
    :func:`~sklearn_humble.decide` shows, over the columns of X as you hold them. A text,
    a date or a category is one column. Read :ref:`what they mean <explanations>` before
    you give them to anyone as reasons.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        Any classifier or pipeline, whether or not it abstains.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        The rows to explain. A list of documents is a table of one column.
    background : array-like, frame or sparse matrix of shape (n_background, n_features)
        The rows to compare with, held as X is: about 100 random training rows, say. For
        each row of X, the model is asked about ``2 * (n_features - 1) * n_background``
        made-up rows. A background of under 100 rows is used several times.
    n_factors : int, default=3
        How many of the columns that speak for the likeliest class to list.
    random_state : int, RandomState instance or None, default=None
        Seeds the orders in which the columns are tried. None stands for a fixed seed, so
        that a row gets the same reasons whenever it is explained.

    Returns
    -------
    :class:`~sklearn.utils.Bunch`
        contributions : ndarray of shape (n_samples, n_features, n_classes)
            What each column adds to the probability of each class.
        base_values : ndarray of shape (n_classes,)
            The mean probabilities of the background.
        probabilities : ndarray of shape (n_samples, n_classes)
            The model's probabilities, which are the base plus the contributions.
        feature_names : list of str
            The names of the columns, or ``"x0"``, ``"x1"`` and so on.
        classes : ndarray of shape (n_classes,)
            The class labels.
        factors : dict of ndarray of shape (n_samples,)
            Columns to put beside those of ``decide``. ``factor_1``, ``effect_1``,
            ``factor_2``, ... speak for the likeliest class, the strongest first.
            ``against_1`` speaks most against it, with the negative ``against_effect_1``.
            Where no such column is left, the name is ``""`` and the effect is 0.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble.inspection import explain
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> reasons = explain(GaussianNB().fit(X, y), X.iloc[[120]], X, n_factors=1)
    >>> reasons.factors["factor_1"].tolist()
    ['petal width (cm)']
    """
    check_number(n_factors, "n_factors", "[0, inf)", integer=True)
    _check_model(model)
    names = _feature_names(X, "X")
    _feature_names(background, "background")
    background = aligned(background, X)
    seed = 0 if random_state is None else draw_seed(random_state)

    def predict(rows: Features) -> np.ndarray:
        return np.asarray(opinion_of(model, rows).proba, dtype=np.float64)

    with switched_off(GUARD):
        proba = predict(X)  # These rows are the user's, and keep the batch warnings.
        with switched_off(BATCH_CHECK):
            contributions, base = shapley_values(predict, X, background, proba, seed)
    effects = contributions[np.arange(len(proba)), :, proba.argmax(axis=1)]
    return Bunch(
        contributions=contributions,
        base_values=base,
        probabilities=proba,
        feature_names=names,
        classes=np.asarray(unwrap(model)[1].classes_),
        factors=_factors(effects, np.array(names), n_factors),
    )


def _check_model(model: Estimator) -> None:
    if not hasattr(model, "predict_proba"):
        raise TypeError(f"explain needs a classifier with predict_proba, got {model!r}.")
    if hasattr(unwrap(model)[1], "classes_") and isinstance(
        innermost(model)[1], Precomputed
    ):
        raise ValueError(
            'With estimator="precomputed", X holds probabilities and no columns that they '
            "come from. Explain the model that gave them."
        )


def _feature_names(X: Features, what: str) -> list[str]:
    """Return a name for each column, and refuse what is no table that can be explained."""
    refuse_lazy(X)
    if isinstance(X, str | dict) or not (hasattr(X, "shape") or hasattr(X, "__len__")):
        raise ValueError(f"{what} must be a table of rows, got {X!r}.")
    if not count_rows(X):
        raise ValueError(f"{what} has no rows.")
    shape = table_shape(X)
    if len(shape) == 1:
        return [str(getattr(X, "name", None) or "x0")]
    if len(shape) > 2 or shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"{what} must be a table of at most {_MOST_COLUMNS:,} columns, got shape "
            f"{shape}. Put the encoder in a pipeline with the model, and explain raw rows."
        )
    return list(map(str, columns_in(X))) or [f"x{j}" for j in range(shape[1])]


def _factors(effects: np.ndarray, names: np.ndarray, n: int) -> dict[str, np.ndarray]:
    """Rank the (n_rows, n_columns) effects on each row's likeliest class."""
    ranked = np.argsort(-effects, axis=1, kind="stable")
    wanted = [
        (f"factor_{i}", f"effect_{i}", column, 1)
        for i, column in enumerate(ranked.T[:n], start=1)
    ]
    wanted.append(("against_1", "against_effect_1", ranked[:, -1], -1))
    factors = {}
    for name, size, column, sign in wanted:
        effect = effects[np.arange(len(effects)), column]
        counts = sign * effect > _LEAST_EFFECT
        factors[name] = np.where(counts, names[column], "")
        factors[size] = np.where(counts, effect, 0.0)
    return factors
