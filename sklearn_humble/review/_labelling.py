"""The labelling job's public face. It checks arguments, and `_pile` does the work."""

import numpy as np
from sklearn.utils import Bunch

from .._estimator.saving import Versioned
from .._inputs.checks import check_number, draw_seed
from .._inputs.containers import count_rows
from .._inputs.labels import check_labels
from .._inputs.types import Estimator, Features, Labels, Numbers, Seed
from ._desk.ids import refuse_other_order
from ._pile.arguments import (
    check_confidence,
    check_positions,
    check_source,
    misleading_index,
    one_label_each,
    refuse_lookup_by_index,
)
from ._pile.labels import UNKNOWN, PileLabels, encode
from ._pile.plan import LabellingPlan
from ._pile.sources import ModelGuesses, OutsideGuesses, Source


class LabellingJob(Versioned):
    """Label a whole pile of rows, of which people see as few as possible.

    Call `ask`, have those rows labelled, and pass the labels to `tell`, until `ask` returns
    no rows. With probability ``1 - delta``, at most `max_error` of all the labels in
    `result` are then wrong, however bad the model or the confidence is. People's labels
    count as the truth. Save the job with pickle, joblib or skops to go on another day. See
    :doc:`/labelling`.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features), default=None
        The pile, in any form that `model` takes. The job trains on it as labels come.
    model : classifier with ``predict_proba``, default=None
        The model of which clones are trained; by default a
        :class:`~sklearn_humble.HumbleMLPClassifier`.
    guesses : array-like of shape (n_samples,), default=None
        In the place of X, a label for each row from an outside service. No model is
        trained, and no guess is changed except by a person.
    confidence : array-like of shape (n_samples,), default=None
        How sure each guess is, on any scale on which higher is surer. Ties are fine.
    max_error : float in (0, 1), default=0.05
        The largest share of wrong labels in the whole pile.
    delta : float in (0, 1), default=0.1
        The chance that the job ends with more wrong labels than that.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples and the default model.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble.review import LabellingJob
    >>> X, y = load_digits(return_X_y=True)
    >>> job = LabellingJob(X / 16, LogisticRegression(C=10, max_iter=500), random_state=0)
    >>> while len(rows := job.ask()):
    ...     job.tell(rows, y[rows])
    >>> result = job.result()
    >>> print(result["by_person"].mean() < 0.3, (result["label"] != y).mean() <= 0.05)
    True True
    """

    def __init__(
        self,
        X: Features = None,
        model: Estimator = None,
        *,
        guesses: Labels = None,
        confidence: Numbers = None,
        max_error: float = 0.05,
        delta: float = 0.1,
        random_state: Seed = None,
    ) -> None:
        check_number(max_error, "max_error", "(0, 1)")
        check_number(delta, "delta", "(0, 1)")
        check_source(X, model, guesses, confidence)
        seed = draw_seed(random_state)
        classes = np.zeros(0)
        self._source: Source
        if X is None:
            classes, codes = encode(check_labels(guesses, "guesses"), classes, "guesses")
            n_rows = len(codes)
            self._source = OutsideGuesses.of(codes, check_confidence(confidence, n_rows))
            self._index = misleading_index(guesses)
        else:
            n_rows = count_rows(X)
            self._source = ModelGuesses.of(X, n_rows, model, seed)
            self._index = misleading_index(X)
        self._max_error = float(max_error)
        self._labels = PileLabels(classes, np.full(n_rows, UNKNOWN))
        self._plan = LabellingPlan(int(self._max_error * n_rows), float(delta), seed)
        self._plan.begin(self._labels, self._source)

    @property
    def model(self) -> Estimator:
        """The model of which clones are trained. Another may be assigned."""
        return self._source.model

    @model.setter
    def model(self, model: Estimator) -> None:
        self._source.model = model

    @property
    def max_error(self) -> float:
        """The largest share of wrong labels. It cannot be changed."""
        return self._max_error

    @property
    def delta(self) -> float:
        """The chance of more wrong labels than `max_error`. It cannot be changed."""
        return self._plan.delta

    def ask(self, n: int | None = None) -> np.ndarray:
        """Return the rows to label next. They stay the same until labels are told.

        After a round's last label, this call, `status` or `result` trains the model.

        Parameters
        ----------
        n : int, default=None
            The most rows to return. By default, all that are left of the present round.

        Returns
        -------
        ndarray of int
            Positions in the pile, counted from 0. It is empty once the job is done.
        """
        if n is not None:
            check_number(n, "n", "[1, inf)", integer=True)
        self._plan.advance(self._labels, self._source)
        return self._plan.next_rows(self._labels, n)

    def tell(self, positions: Numbers, y: Labels) -> None:
        """Take people's labels, in any order, whether or not they were asked for.

        A second label for a row corrects the first, and may reopen a job that was done.

        Parameters
        ----------
        positions : array-like of int, of shape (n_labels,)
            The rows' positions in the pile, and not the labels of a pandas index.
        y : array-like of shape (n_labels,)
            Their labels, which may be of a new class. Take them from a pandas column with
            ``.iloc[positions]``.
        """
        labels = self._labels
        rows = check_positions(positions, len(labels.codes))
        if not len(rows) and not np.size(y):
            return
        refuse_lookup_by_index(y, rows, self._index)
        refuse_other_order(y, rows.tolist(), "positions")
        classes, codes = encode(check_labels(y), labels.classes, "y")
        rows, codes = one_label_each(rows, codes)

        labels.classes = classes
        if labels.take(rows, codes):
            self._plan.reconsider(labels)

    def result(self) -> dict[str, np.ndarray]:
        """Return a label for every row. Before the job is done, `status` has their bound.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            label
                A person's label where there is one, and otherwise the guess.
            by_person
                True for a person's label.
            confidence
                The guess's confidence. A person's label has 1, or the highest confidence
                of any guess if that is more.
        """
        self._plan.advance(self._labels, self._source)
        labels, guesses = self._labels, self._source.guesses
        by_person = labels.codes != UNKNOWN
        codes = np.where(by_person, labels.codes, guesses.codes)
        if (codes == UNKNOWN).any():
            raise ValueError(
                f"There is no model yet to guess the labels. Tell the {len(self.ask())} "
                "labels that ask() wants first."
            )
        certain = max(1.0, guesses.confidence.max())
        return {
            "label": labels.classes[codes],
            "by_person": by_person,
            "confidence": np.where(by_person, certain, guesses.confidence),
        }

    def status(self) -> Bunch:
        """Say how far the job has come.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            n_labelled
                The rows that have a person's label.
            done
                True if no more labels are needed.
            error_high
                A bound on the share of wrong labels in `result`. With probability
                ``1 - delta`` it holds at all times at once. It is high until near the end.
            n_needed
                A forecast of the labels still to ask for, which is renewed each round. In
                the first round it is all the rest of the pile.
        """
        done = not len(self.ask(1))
        labels = self._labels
        return Bunch(
            n_labelled=labels.n_labelled,
            done=done,
            error_high=self._plan.most_wrong(labels) / len(labels.codes),
            n_needed=self._plan.n_needed(labels, self._source),
        )

    def __repr__(self) -> str:
        labels = self._labels
        return (
            f"<LabellingJob: {labels.n_labelled:,} of {len(labels.codes):,} rows labelled, "
            f"max_error={self.max_error}, delta={self.delta}>"
        )
