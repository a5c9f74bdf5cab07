"""Labelled rows, and what a model decided on them.

A report's readers call a row a *case*, and an abstention a *referral* to a person.
"""

import numpy as np

from ..._inputs.labels import encode, positions
from ..._inputs.types import Estimator, Features, Labels, Weights
from ..._inputs.weights import check_weights
from ..._rules.decisions import Reason
from ..._rules.limits import Limits
from ..._wrapping.nesting import are_training_rows, limits_of, outermost
from ..._wrapping.periods import check_rows
from ..._wrapping.reading import decisions_of
from ...metrics._intervals import Share, shares_by, unit_numbers


class Cases:
    """The rows of a report. Their shares are taken here, with weights and groups.

    A class is a place in `classes`: first the `model_classes`, and then any labels that
    the model never learnt. These arrays are (n_rows,):

    truth
        The true class.
    guess
        The answer, or for an abstention the likeliest class that may be given.
    units
        Related rows, by the report's `groups`, share a unit. Intervals count the units.
    answered, wrong, guess_is_wrong, every
        Masks. A row is `wrong` only if it is answered.
    """

    def __init__(
        self,
        model: Estimator,
        X: Features,
        y: Labels,
        sample_weight: Weights,
        groups: Labels,
    ) -> None:
        self.model, self.X, self.y = model, X, check_rows(X, y)
        self.is_weighted = sample_weight is not None
        self.weight = check_weights(sample_weight, len(self.y))
        self.is_grouped = groups is not None
        self.units = unit_numbers(groups, len(self.y))
        self.decisions = decisions_of(model, X)
        self.limits = limits_of(model)
        self.are_training_rows = are_training_rows(model, X)

        # Labels that the model never learnt come last, where no answer can match them.
        self.model_classes = np.asarray(outermost(model).model.classes_)
        self.truth = encode(self.y, self.model_classes)
        is_new = self.truth == len(self.model_classes)
        self.classes = [*self.model_classes.tolist(), *np.unique(self.y[is_new]).tolist()]
        self.truth[is_new] = positions(self.y[is_new], np.array(self.classes, dtype=object))

        opinion = self.decisions.opinion
        likeliest = np.where(opinion.never_answer, -1, opinion.proba).argmax(axis=1)
        self.every = np.ones(len(self.y), dtype=bool)
        self.answered = self.decisions.reason == Reason.ANSWERED
        self.guess = np.where(self.answered, self.decisions.codes, likeliest)
        self.guess_is_wrong = self.guess != self.truth
        self.wrong = self.answered & self.guess_is_wrong

        limited = {limit.label for limit in self.limits if limit.kind == "max_miss"}
        self.with_limit_on_misses = [
            k for k in range(len(self.model_classes)) if k in limited
        ]
        self.positive = self._positive()

    @property
    def watched(self) -> list[int]:
        """The classes whose misses are shown: those with a limit, or the positive one."""
        if not self.with_limit_on_misses and self.positive is not None:
            return [self.positive]
        return self.with_limit_on_misses

    def weight_under(self, limits: Limits) -> np.ndarray:
        """Return the rows' weights. Under a guarantee on groups, all groups weigh 1."""
        if not limits.one_per_group:
            return self.weight
        of_unit = np.bincount(self.units, self.weight)[self.units]
        return self.weight / np.where(of_unit > 0, of_unit, 1)

    def share(self, hit: np.ndarray, among: np.ndarray | None = None) -> Share:
        """Return the share of the rows `among`, by default of all, that are a `hit`."""
        return self.shares(np.zeros_like(self.truth), 1, hit, among)[0]

    def shares(
        self,
        keys: np.ndarray,
        n_keys: int,
        hit: np.ndarray,
        among: np.ndarray | None = None,
    ) -> list[Share]:
        """Return `share` for the rows of each key from 0 to ``n_keys - 1``."""
        if among is None:
            among = self.every
        return shares_by(keys, n_keys, hit, among, self.weight, self.units)

    def _positive(self) -> int | None:
        """Of two classes, return the one that must not be missed, or else the rarer."""
        if not len(self.model_classes) == len(self.classes) == 2:
            return None
        if len(self.with_limit_on_misses) == 1:
            return self.with_limit_on_misses[0]
        first, second = np.bincount(self.truth, self.weight, 2)
        return int(second <= first)
