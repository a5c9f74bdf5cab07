"""Take the action of least expected cost."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length

from ._estimator.wrapper import BaseWrapper
from ._inputs.checks import check_weights
from ._inputs.labels import check_labels, encode
from ._inputs.types import Estimator, Features, Label, Labels, Numbers, Weights
from ._rules.cost import cheapest_action, cost_table
from ._rules.decisions import Decisions, Reason


class CostAbstainer(BaseWrapper):
    """Answer or abstain, whichever has the least expected cost.

    The decision is only as good as the wrapped ``predict_proba``, which should be
    calibrated. A tie goes to the answer. The wrapped estimator's own abstentions are
    ignored, except on unfamiliar rows and on classes that it never answers.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, or "precomputed"
        A classifier or pipeline. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted. With ``"precomputed"``, X holds the probabilities, and the classes are
        a frame's column names, or else the sorted labels of y.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        ``cost_matrix[true, predicted]``, in the order of ``classes_``. A pandas
        DataFrame is matched by its index (true) and columns (predicted), and may list
        classes that the training rows lack, as they can in a search. None means 0 for
        a right answer and 1 for a wrong one.
    abstain_cost : float, array-like of shape (n_classes,) or dict, default=0.3
        The cost of abstaining: one number, or one for each true class. A dict or a
        pandas Series is matched by its labels.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.

    Attributes
    ----------
    costs_ : ndarray of shape (n_classes, n_classes + 1)
        The cost of each action for each true class, with abstention last.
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
    _by_label = ("abstain_cost", "cost_matrix")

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
        with self._all_or_nothing():
            self._fit_estimator(X, y, self._inner_params(fit_params, sample_weight))
            self._warn_of_an_unused_threshold()
            self.costs_ = self._costs_of(self.classes_)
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
        decisions = self._decide(X)
        labels, true = np.unique(check_labels(y), return_inverse=True)
        check_consistent_length(true, decisions)
        codes = encode(labels, self.classes_)
        costs = self.costs_.take(codes, axis=0, mode="clip")
        if (unseen := codes == len(self.classes_)).any():
            costs[unseen] = self._costs_of(labels[unseen])
        weight = check_weights(sample_weight, len(true))
        return -float(np.average(costs[true, decisions], weights=weight))

    def _explain(self, X: Features) -> Decisions:
        opinion = self._opinion(X)
        codes = cheapest_action(opinion.proba, self.costs_)
        return Decisions.of(opinion, codes, Reason.COST)

    def _costs_of(self, true: np.ndarray) -> np.ndarray:
        classes = self.classes_.tolist()
        return cost_table(self.cost_matrix, self.abstain_cost, true.tolist(), classes)
