"""What every abstaining estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from .._inputs.labels import check_labels, encode, label_table
from .._inputs.types import Estimator, Features, Label, Labels, Weights
from .._rules.cost import RowCosts
from .._rules.decisions import Decisions, Request
from .._rules.limits import Level, Limits
from ..metrics import abstention_score
from .offers import OutOfFold
from .own_rows import OwnRows
from .saving import Versioned

# What an abstention is worth where the user has not said.
DEFAULT_GAMMA = 0.7


class BaseAbstainer(Versioned, ClassifierMixin, BaseEstimator):
    """A classifier whose decisions are 0..K-1 for a class and K for an abstention.

    A subclass implements `_decide`. The other private members declare what it offers to
    the code that looks into nested models, and their defaults offer nothing.
    """

    classes_: np.ndarray
    abstain_label_: Label
    gamma: Any  # A number. A wrapper takes None, for that of a model inside it.

    _has_gamma = True  # False for a rule that prices an abstention in another way.
    _decides_by_costs = False  # True if `_row_costs` and `_actual_costs` are implemented.
    _keeps_decisions = False  # True for `NoveltyAbstainer`, which has no rule of its own.
    _has_stages = False  # True if no one model inside it gives all the probabilities.
    _limits = Limits()  # What `fit` held the rule to.
    _never_answer: np.ndarray | None = None  # (K,) bool
    _own_rows: OwnRows | None = None  # By which it knows its training rows again.

    def _decide(self, X: Features, request: Request) -> Decisions:
        """Return the decisions, with their reasons and the opinion that they rest on."""
        raise NotImplementedError

    def _codes(self, X: Features) -> np.ndarray:
        """Return the (n_rows,) decisions alone."""
        return self._decide(X, Request(explain=False)).codes

    def _inner_models(self) -> list[Estimator]:
        """Return the classifiers that get X from this one, as fitted if they are."""
        return []

    def _out_of_fold(self) -> OutOfFold | None:
        """Return the probabilities of its training rows, from folds of its own `fit`."""
        return None

    def _admit(self, X: Features) -> None:
        """Get ready to read the rest of X, after a fit on some of its rows."""

    def _shown_thresholds(self) -> Level | None:
        """Return the thresholds as users see them. A network's threshold is its gamma."""
        if self._has_gamma:
            return self.gamma
        return None

    def _is_overridden(self) -> bool:
        """Tell whether the user has assigned other thresholds than `fit` chose."""
        return False

    def _price(self) -> float:
        """Return what an abstention is worth in `score`."""
        return self.gamma

    def _row_costs(self, X: Features) -> RowCosts:
        """Return all that the costs need of these rows."""
        raise NotImplementedError

    def _actual_costs(self, X: Features, y: Labels) -> np.ndarray:
        """Return the (n_rows, K + 1) cost of each action, given the true labels."""
        raise NotImplementedError

    def predict(self, X: Features) -> np.ndarray:
        """Predict a class for each row, or abstain.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples,)
            A label from ``classes_``, or ``abstain_label_``.
        """
        codes = self._codes(X)
        return label_table(self.classes_, self.abstain_label_)[codes]

    def predict_abstention(self, X: Features) -> np.ndarray:
        """Tell which rows `predict` abstains on.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of bool, of shape (n_samples,)
            True for an abstention.
        """
        return self._codes(X) == len(self.classes_)

    def score(self, X: Features, y: Labels, sample_weight: Weights = None) -> float:
        """Return the objective at this estimator's own ``gamma``.

        Gamma is a price, and a larger one scores higher by itself. So compare models of
        different gammas at one price, with ``scoring=abstention_objective(gamma=...)``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.
        y : array-like of shape (n_samples,)
            True labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
            The mean of 1 for a right answer, 0 for a wrong one and gamma for an
            abstention.
        """
        codes = self._codes(X)
        return objective_of(codes, y, self.classes_, self._price(), sample_weight)

    @contextmanager
    def _all_or_nothing(self, *, keep_fitted: bool = False) -> Iterator[None]:
        """Restore the attributes if the block fails or is interrupted.

        The block must replace fitted arrays, never write into them.
        """
        before = vars(self).copy()
        try:
            for name in before:
                if name.endswith("_") and not keep_fitted:
                    delattr(self, name)
            yield
        except BaseException:
            self.__dict__ = before
            raise


def objective_of(
    decisions: np.ndarray,
    y: Labels,
    classes: np.ndarray,
    gamma: float,
    sample_weight: Weights,
) -> float:
    """Return the objective of decisions that are class indices, or K to abstain."""
    codes = encode(check_labels(y), classes)
    # A label that the model never saw is no abstention, and matches no answer.
    codes[codes == len(classes)] = -1
    return abstention_score(
        codes,
        decisions,
        gamma=gamma,
        abstain_label=len(classes),
        sample_weight=sample_weight,
    )
