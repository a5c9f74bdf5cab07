"""Take the action of least expected cost."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length

from ._inputs.checks import as_floats
from ._inputs.containers import cells_in, columns_in, count_rows
from ._inputs.groups import read_column
from ._inputs.labels import check_labels, encode
from ._inputs.names import shown, shown_columns
from ._inputs.types import Estimator, Features, Label, Labels, Numbers, Weights
from ._inputs.weights import check_weights
from ._rules.cost import CostTerms, RowCosts, cheapest_action, cost_terms, named_columns
from ._rules.decisions import Decisions, Opinion, Reason, Request
from ._wrapping.wrapper import BaseWrapper


class CostAbstainer(BaseWrapper):
    """Answer or abstain, whichever has the least expected cost.

    The decision is only as good as the wrapped ``predict_proba``, which should be
    calibrated. A tie goes to the answer. The wrapped estimator's own abstentions are
    ignored, except on unfamiliar rows and on classes that it never answers. One that keeps
    a `max_risk` or `max_miss` is refused, since its limit would not hold.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, or "precomputed"
        A classifier or pipeline. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted. With ``"precomputed"``, X holds the probabilities, and the classes are
        a frame's column names, or else the sorted labels of y.
    cost_matrix : array-like of shape (n_classes, n_classes) or callable, default=None
        ``cost_matrix[true, predicted]``, in the order of ``classes_``. A pandas
        DataFrame is matched by its index (true) and columns (predicted), and may list
        classes that the training rows lack, as they can in a search. None means 0 for
        a right answer and 1 for a wrong one. A cell may be the name of a column of X, such
        as ``"amount"``, which then holds that cost for each row. A callable takes X and
        returns costs of shape (n_samples, n_classes, n_classes).
    abstain_cost : float, str, array-like, dict or callable, default=0.3
        The cost of abstaining: one number, or one for each true class. A dict or a
        pandas Series is matched by its labels. Any number may be the name of a column
        instead. A callable takes X and returns costs of shape (n_samples,).
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.

    Attributes
    ----------
    costs_ : ndarray of shape (n_classes, n_classes + 1)
        The cost of each action for each true class, with abstention last. It is NaN
        where the cost depends on the row.
    estimator_ : classifier
        The fitted estimator.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    n_features_in_ : int
        As on `estimator_`, if it has it.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    Missing class 1 costs ten times as much as a false alarm:

    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble import CostAbstainer
    >>> model = CostAbstainer(
    ...     LogisticRegression(), cost_matrix=[[0, 1], [10, 0]], abstain_cost=0.4
    ... ).fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    >>> model.predict([[-5], [-1], [1]])
    array([ 0, -1,  1])
    """

    _allows_precomputed = True
    _decides_by_costs = True
    _has_gamma = False

    def __init__(
        self,
        estimator: Estimator,
        *,
        cost_matrix: Numbers = None,
        abstain_cost: Numbers = 0.3,
        abstain_label: Label = "auto",
    ) -> None:
        self.estimator = estimator
        self.cost_matrix = cost_matrix
        self.abstain_cost = abstain_cost
        self.abstain_label = abstain_label

    def fit(
        self,
        X: Features,
        y: Labels = None,
        sample_weight: Weights = None,
        **fit_params: Any,
    ) -> "CostAbstainer":
        """Fit the estimator and match the costs to its classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows in any form that the wrapped estimator takes.
        y : array-like of shape (n_samples,), default=None
            Class labels. A frozen or precomputed model does not need them.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the estimator (of a pipeline, its last step).
        **fit_params : dict
            Passed on to the estimator's ``fit``; ``groups`` only if it takes them.

        Returns
        -------
        self
            The fitted estimator.
        """
        X, y, _ = self._check_fit_input(X, y, sample_weight, needs_labels=self._trains)
        costs = self.cost_matrix, self.abstain_cost
        # Costs that depend on the row come from functions of X, or from its named columns.
        functions: list[Any] = [cost if callable(cost) else None for cost in costs]
        sources = [_locate_amounts(name, X) for name in named_columns(costs, columns_in(X))]
        with self._all_or_nothing():
            params = self._inner_params(fit_params, sample_weight)
            self._fit_estimator(X, y, params, *sources, *functions)
            self._warn_of_an_unused_threshold()
            names = [name for name, _ in sources]
            self.costs_, cells = self._terms_of(self.classes_, names)
            # For each column: its name, its position, and the cells that name it.
            self._amounts: list[list] = [[name, at, cells[name]] for name, at in sources]
            self._cost_functions = functions
        return self

    def score(self, X: Features, y: Labels, sample_weight: Weights = None) -> float:
        """Return minus the mean cost, so that higher is better.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.
        y : array-like of shape (n_samples,)
            True labels. One that is not in ``classes_`` needs costs that are given by
            label, or are the same for every class.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
            Minus the mean cost of the decisions.
        """
        codes = self._codes(X)
        costs = self._actual_costs(X, y)[np.arange(len(codes)), codes]
        return -float(np.average(costs, weights=check_weights(sample_weight, len(codes))))

    def _apply_rule(self, opinion: Opinion, X: Features, request: Request) -> Decisions:
        codes = cheapest_action(self._row_costs(X).expected(opinion.proba))
        return Decisions.of(opinion, codes, Reason.COST)

    def _row_costs(self, X: Features) -> RowCosts:
        """Read all that the costs need of these rows."""
        cells = {name: mask for name, _, mask in self._amounts}
        amounts = {name: _read_amounts(X, name, place) for name, place, _ in self._amounts}
        answering, abstaining = self._cost_functions
        n = len(self.classes_)
        if answering is not None:
            answering = _call_costs(answering, X, "cost_matrix", n, n)
        if abstaining is not None:
            abstaining = _call_costs(abstaining, X, "abstain_cost")
        return RowCosts(CostTerms(self.costs_, cells), amounts, answering, abstaining)

    def _actual_costs(self, X: Features, y: Labels) -> np.ndarray:
        """Return the (n_rows, K + 1) cost of each action, given the true labels."""
        labels, true = np.unique(check_labels(y), return_inverse=True)
        check_consistent_length(true, np.empty(count_rows(X)))
        codes, costs = encode(labels, self.classes_), self._row_costs(X)
        unseen = codes == len(self.classes_)
        if unseen.any():  # Each label that the model lacks gets a further row of costs.
            codes[unseen] += np.arange(unseen.sum())
            costs = costs._replace(terms=self._with_unseen(costs.terms, labels[unseen]))
        # The actual cost is the expected one, were the true class certain.
        certain = np.eye(len(costs.terms.fixed))[codes[true]]
        return costs.expected(certain)

    def _with_unseen(self, known: CostTerms, labels: np.ndarray) -> CostTerms:
        """Return the costs, with more rows for true labels that the model lacks."""
        matrix_function, _ = self._cost_functions
        if matrix_function is not None:
            raise ValueError(
                f"cost_matrix gives costs for the classes {shown(self.classes_)}, but y "
                f"also has {shown(labels)}."
            )
        new = self._terms_of(labels, list(known.cells))
        cells = {name: np.r_[mask, new.cells[name]] for name, mask in known.cells.items()}
        return CostTerms(np.r_[known.fixed, new.fixed], cells)

    def _terms_of(self, true: np.ndarray, names: list[str]) -> CostTerms:
        costs = self.cost_matrix, self.abstain_cost
        return cost_terms(*costs, names, true.tolist(), self.classes_.tolist())


def _locate_amounts(name: str, X: Features) -> list:
    """Return the name and position of a column of costs, and check its values."""
    names = columns_in(X)
    if names.count(name) != 1:
        raise ValueError(
            f"cost_matrix and abstain_cost must hold numbers, or names of columns of X, "
            f"got {name!r}. X has {shown_columns(names, name)}."
        )
    _read_amounts(X, name, names.index(name))
    return [name, names.index(name)]


def _read_amounts(X: Features, name: str, position: int) -> np.ndarray:
    """Return one column as (n_rows,) finite numbers of at least 0."""
    column = read_column(X, name, position)
    if isinstance(column, np.ndarray):  # That of a sparse matrix has two dimensions.
        column = np.ravel(column)
    cells = cells_in(column)
    try:
        amounts = cells.astype(np.float64)
    except (TypeError, ValueError):
        amounts = np.array([_number(cell) for cell in cells])
    is_bad = ~np.isfinite(amounts) | (amounts < 0)
    if is_bad.any():
        i = int(is_bad.argmax())
        where = f"row {i}"
        if hasattr(column, "iloc") and (label := column.index[[i]].tolist()[0]) != i:
            where += f" (index {label!r})"
        raise ValueError(
            f"The column {name!r} is a cost, so it must hold finite numbers of at least 0, "
            f"got {cells[i]!r} in {where}."
        )
    return amounts


def _number(cell: Numbers) -> float:
    """Return a cell as a number, or NaN if it is none."""
    with suppress(TypeError, ValueError):
        return float(cell)
    return np.nan


def _call_costs(
    function: Callable[[Features], Numbers], X: Features, name: str, *shape: int
) -> np.ndarray:
    """Return a function's finite costs, of the shape (n_rows, *shape)."""
    values, wanted = function(X), (count_rows(X), *shape)
    if np.shape(values) != wanted:
        raise ValueError(f"{name} must return shape {wanted}, got {np.shape(values)}.")
    try:
        return as_floats(values, name)
    except ValueError as error:
        cells = np.asarray(values, dtype=object).reshape(wanted[0], -1)
        is_sound = np.isfinite(np.vectorize(_number)(cells)).all(axis=1)
        raise ValueError(f"In row {is_sound.argmin()}, {error}") from error
