"""What every abstaining estimator shares."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from .._inputs.labels import check_labels, encode, label_table
from .._inputs.types import Features, Label, Labels, Weights
from .._rules.decisions import Decisions, Opinion
from ..metrics import abstention_score
from .saving import Versioned


class BaseAbstainer(Versioned, ClassifierMixin, BaseEstimator):
    """A classifier whose decisions are 0..K-1 for a class and K for an abstention."""

    classes_: np.ndarray
    abstain_label_: Label
    gamma: float

    def _decide(self, X: Features) -> np.ndarray:
        """Return the (n_rows,) decisions."""
        raise NotImplementedError

    def _opinion(self, X: Features) -> Opinion:
        """Return what a wrapper around this estimator decides from."""
        return Opinion.of(self.predict_proba(X))

    def _admit(self, X: Features) -> None:
        """Get ready for the rest of X, after a fit on some of its rows."""

    def _explain(self, X: Features) -> Decisions:
        """Return the decisions of `_decide`, with their reasons."""
        return Decisions.of(self._opinion(X), self._decide(X))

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
        decisions = self._decide(X)
        return label_table(self.classes_, self.abstain_label_)[decisions]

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
        return self._decide(X) == len(self.classes_)

    def score(self, X: Features, y: Labels, sample_weight: Weights = None) -> float:
        """Return the objective at this estimator's own ``gamma``.

        A larger gamma scores higher by itself, so a search over gamma must pass
        ``scoring=abstention_objective(gamma=...)`` instead.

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
        decisions = self._decide(X)
        return objective_of(decisions, y, self.classes_, self.gamma, sample_weight)

    @contextmanager
    def _all_or_nothing(self, *, keep_fitted: bool = False) -> Iterator[None]:
        """Restore the attributes if the block fails or is interrupted.

        The block must replace fitted arrays, never write into them.
        """
        before = vars(self).copy()
        try:
            for name in before:
                if (name.endswith("_") or name == "_held_out") and not keep_fitted:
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
