"""Labelled rows, and what a model decided on them."""

import numpy as np

from ..._inputs.labels import encode, positions
from ..._inputs.types import Estimator, Features, Labels, Weights
from ..._inputs.weights import check_weights
from ..._rules.decisions import Reason
from ..._wrapping.nesting import are_training_rows, limits_of, outermost
from ..._wrapping.periods import check_rows
from ..._wrapping.reading import decisions_of
from ...metrics._intervals import Share, shares_by


class Cases:
    """The rows of a report. Every share of them is taken here, so with the same weights.

    A class is a place in `classes`. These arrays are (n_rows,):

    truth
        The true class.
    guess
        The answer, or for an abstention the likeliest class that may be given.
    answered, wrong, guess_is_wrong, every
        Masks. A row is `wrong` only if it is answered.
    """

    def __init__(
        self, model: Estimator, X: Features, y: Labels, sample_weight: Weights
    ) -> None:
        self.model, self.X, self.y = model, X, check_rows(X, y)
        self.is_weighted = sample_weight is not None
        self.weight = check_weights(sample_weight, len(self.y))
        self.decisions = decisions_of(model, X)
        self.limits = limits_of(model)
        self.are_training_rows = are_training_rows(model, X)

        # Labels that the model never learnt come last, where no answer can match them.
        self.known = np.asarray(outermost(model).model.classes_)
        self.truth = encode(self.y, self.known)
        is_new = self.truth == len(self.known)
        self.classes = [*self.known.tolist(), *np.unique(self.y[is_new]).tolist()]
        self.truth[is_new] = positions(self.y[is_new], np.array(self.classes, dtype=object))

        opinion = self.decisions.opinion
        likeliest = np.where(opinion.never_answer, -1, opinion.proba).argmax(axis=1)
        self.every = np.ones(len(self.y), dtype=bool)
        self.answered = self.decisions.reason == Reason.ANSWERED
        self.guess = np.where(self.answered, self.decisions.codes, likeliest)
        self.guess_is_wrong = self.guess != self.truth
        self.wrong = self.answered & self.guess_is_wrong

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
        return shares_by(keys, n_keys, hit, among, self.weight)
