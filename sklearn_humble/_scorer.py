"""The objective as a scorer. Saved searches name this module and its class."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from ._estimator.base import objective_of
from ._inputs.checks import check_number
from ._wrapping.reading import predicted_codes


@dataclass(frozen=True, repr=False)
class _AbstentionObjective:
    """Score an abstaining classifier at one fixed gamma.

    Pass it as ``scoring=abstention_objective(gamma=0.8)``; bare, it scores at 0.7.
    Any prediction outside ``classes_`` is an abstention, so it sees through pipelines
    and searches. It takes ``sample_weight`` with metadata routing on or off.

    Parameters
    ----------
    gamma : float in [0, 1], default=0.7
        What an abstention is worth to you. It stays the same for every candidate of
        a search, whatever gamma the candidate is trained with. It is a price, and no
        setting to tune: a search over a model's gamma mostly returns this one.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn_humble import HumbleMLPClassifier, abstention_objective
    >>> search = GridSearchCV(
    ...     HumbleMLPClassifier(max_iter=20, random_state=0),
    ...     {"gamma": [0.5, 0.7, 0.9]},
    ...     scoring=abstention_objective(gamma=0.8),
    ...     cv=3,
    ... ).fit(*load_wine(return_X_y=True))
    >>> print(search.best_score_ > 0.9)
    True
    """

    gamma: float = 0.7
    _weight_request: bool | str | None = field(default=True, compare=False)

    def __call__(
        self,
        estimator: Any = None,
        X: Any = None,
        y_true: Any = None,
        sample_weight: Any = None,
        *,
        gamma: float | None = None,
    ) -> Any:
        gamma = self.gamma if gamma is None else gamma
        check_number(gamma, "gamma", "[0, 1]")
        if estimator is None:
            return replace(self, gamma=float(gamma))
        if not hasattr(estimator, "predict"):
            raise TypeError(
                "Call abstention_objective(gamma=...) or abstention_objective("
                f"estimator, X, y); got {estimator!r} in the place of an estimator."
            )
        decisions, classes = predicted_codes(estimator, X), np.asarray(estimator.classes_)
        return objective_of(decisions, y_true, classes, gamma, sample_weight)

    def __repr__(self) -> str:
        return f"abstention_objective(gamma={self.gamma})"

    def set_score_request(
        self, *, sample_weight: bool | str | None
    ) -> "_AbstentionObjective":
        """Say whether, or under what name, metadata routing passes the scorer weights.

        The bare ``abstention_objective`` is shared by all, so it returns a changed copy.
        """
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "set_score_request is only available when metadata routing is enabled. "
                "Use sklearn.set_config(enable_metadata_routing=True)."
            )
        replace(self, _weight_request=sample_weight).get_metadata_routing()  # Validates.
        scorer = replace(self) if self is abstention_objective else self
        object.__setattr__(scorer, "_weight_request", sample_weight)
        return scorer

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight`` when metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # With routing off, searches ask this by name before they pass weights on.
        return True


abstention_objective = _AbstentionObjective()
