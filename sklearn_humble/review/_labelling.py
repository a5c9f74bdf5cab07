"""The labelling job's public face. It checks arguments, and `_pile` does the work."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils import Bunch

from .._estimator.saving import Versioned
from .._folds.copies import find_same_cases
from .._inputs.checks import check_number, draw_seed
from .._inputs.labels import check_labels
from .._inputs.types import Estimator, Features, Labels, Numbers, Seed, State
from ._desk.ids import check_name, refuse_other_order
from ._pile.arguments import (
    check_confidence,
    check_positions,
    check_source,
    check_told,
    misleading_index,
    refuse_lookup_by_index,
)
from ._pile.labels import SKIPPED, UNKNOWN, PileCases, PileLabels
from ._pile.plan import LabellingPlan
from ._pile.sources import PileGuesses, make_source, service_guesses
from ._pile.stored import StoredJob, digest_of
from ._store import Store
from ._store.database import Storage


class LabellingJob(Versioned):
    """Label a whole pile of rows, of which people see as few as possible.

    Call `ask`, have those rows labelled, and pass the labels to `tell`, until `ask` returns
    no rows. With probability ``1 - delta``, at most `max_error` of all the labels in
    `result` are then wrong, however bad the model or the confidence is. People's labels
    count as the truth, and one label holds for all copies of a row. See
    :doc:`/labelling`.

    Most jobs set `X` or `guesses` or both, `max_error`, and `classes`. A team also needs
    `storage`. Without it, save the job with pickle, joblib or skops to go on another day.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features), default=None
        The pile, in any form that `model` takes. The job trains on it as labels come.
    model : classifier with ``predict_proba``, default=None
        The model of which clones are trained; by default a
        :class:`~sklearn_humble.HumbleMLPClassifier`. One clone is tried on the whole pile
        at once, so that a cell which it cannot read is found before people start.
    guesses : array-like of shape (n_samples,), default=None
        A label for each row from an outside service. With X, the job learns how far to
        trust them beside its model. Without X, only a person changes a guess.
    confidence : array-like of shape (n_samples,), default=None
        How sure each guess is, on any scale on which higher is surer. Ties are fine.
    max_error : float in (0, 1), default=0.05
        The largest share of wrong labels in the whole pile.
    delta : float in (0, 1), default=0.1
        The chance that the job ends with more wrong labels than that.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples and the default model.
    classes : array-like of shape (n_classes,), default=None
        The only labels that people may give. By default any label starts a class.
    storage : str, path or None, default=None
        A SQLite file or a ``postgresql://`` URL, as for a :class:`ReviewQueue`. People then
        work through ``ReviewQueue.open(storage)``, where the ids are positions in the pile.
        A job that is there goes on. It needs the same pile, `max_error` and `delta`.
    name : str, default="default"
        Tells apart the jobs and queues in one database.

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

    _unsaved = ("_stored", "_trained")
    _stored: StoredJob | None = None
    _trained: tuple[tuple, Estimator] | None = None  # The labels, and `model_` from them.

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
        classes: Labels = None,
        storage: Storage = None,
        name: str = "default",
    ) -> None:
        check_number(max_error, "max_error", "(0, 1)")
        check_number(delta, "delta", "(0, 1)")
        check_source(X, model, guesses, confidence)
        name = check_name(name, "name")
        self._index = misleading_index(guesses if X is None else X)
        if guesses is not None:
            guesses = check_labels(guesses, "guesses")
            confidence = check_confidence(confidence, len(guesses))
        labels, service = _read_pile(X, guesses, confidence, classes)
        seed = draw_seed(random_state)
        self._max_error = float(max_error)
        self._labels = labels
        self._source = make_source(X, model, service, labels, seed)
        self._plan = LabellingPlan(int(self._max_error * labels.n_rows), float(delta), seed)
        self._plan.begin(labels, self._source)

        if storage is not None:
            identity = {
                "X": digest_of(X),
                "guesses": digest_of(guesses),
                "confidence": digest_of(confidence),
                "max_error": self.max_error,
                "delta": self.delta,
            }
            stored = self._connect(Store(storage, name, create=True), identity)
            stored.start(labels.declared)

    @property
    def model(self) -> Estimator:
        """The model of which clones are trained. Another may be assigned."""
        return self._source.model

    @model.setter
    def model(self, model: Estimator) -> None:
        self._source.model = model
        self._trained = None

    @property
    def model_(self) -> Estimator:
        """A clone of `model`, trained on all of people's labels and on no guess.

        It needs only X, so it is ready for a :class:`ReviewQueue`. It is trained when it is
        first read, and again after a label has changed.
        """
        self._take_in()
        labels = self._labels.codes.tobytes(), self._labels.classes.tolist()
        if self._trained is None or self._trained[0] != labels:
            self._trained = labels, self._source.final_model(self._labels)
        return self._trained[1]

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

        After a round's last label, this call, `status` or `result` trains the model. It
        reports its progress to the logger ``"sklearn_humble.review"``, at the level INFO.

        With `storage`, it first takes in what people have done there, and then puts the
        rows that it returns on their desk. It does not wait, so call it now and then.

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
        return self._labels.cases.first_row[self._advance(n)]

    def tell(self, positions: Numbers, y: Labels) -> None:
        """Take people's labels, in any order, whether or not they were asked for.

        A second label for a row, or for a copy of it, corrects the first. That may reopen a
        job that was done.

        Parameters
        ----------
        positions : array-like of int, of shape (n_labels,)
            The rows' positions in the pile, and not the labels of a pandas index.
        y : array-like of shape (n_labels,)
            Their labels, which may be of a new class unless the job has `classes`. Take
            them from a pandas column with ``.iloc[positions]``.
        """
        labels = self._labels
        rows = check_positions(positions, labels.n_rows)
        if not len(rows) and not np.size(y):
            return
        refuse_lookup_by_index(y, rows, self._index)
        refuse_other_order(y, rows.tolist(), "positions")
        self._take_in()
        classes, codes = labels.encode(check_labels(y), "y")
        cases, codes = check_told(labels, classes, rows, codes)
        if self._stored is not None:
            self._stored.tell(cases, classes[codes])
            return
        labels.extend(classes)
        self._plan.note(labels.store(cases, codes), labels)

    def skip(self, positions: Numbers) -> None:
        """Give up on rows that nobody can decide. They count against `max_error`.

        They are not asked for again, and keep their guess. A row that has a label keeps
        that, and a later label ends the skip.

        Parameters
        ----------
        positions : array-like of int
            The rows' positions in the pile.
        """
        labels = self._labels
        cases = np.unique(labels.cases.of_row[check_positions(positions, labels.n_rows)])
        self._take_in()
        cases = cases[labels.codes[cases] == UNKNOWN]
        if self._stored is not None:
            self._stored.skip(cases)
            return
        self._plan.note(labels.store(cases, np.full(len(cases), SKIPPED)), labels)

    def rename_classes(self, mapping: Mapping) -> None:
        """Rename or merge classes, in the labels and in the guesses. It costs no labels.

        Parameters
        ----------
        mapping : dict
            The new name of each class that changes. Classes that get the same name become
            one. `tell` still understands the former names, so a name cannot pass
            from one class to another.
        """
        self._take_in()
        renamed = self._labels.renamed_by(mapping)
        if self._stored is not None:
            self._stored.rename_classes(mapping)
            return
        self._source.rename(self._labels.rename(renamed))
        self._plan.reconsider()

    def result(self) -> dict[str, np.ndarray]:
        """Return a label for every row. Before the job is done, `status` has their bound.

        Do not fit a guarantee on these labels. Most are guesses, and a model repeats their
        errors, so it looks better on them than it is. For new rows, put `model_` in a
        :class:`ReviewQueue`, whose audits keep a limit.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            label
                A person's label where there is one, and otherwise the guess. Once the job
                is done, each is of a class that a person has given.
            by_person
                True for a person's label, of this row or of a copy.
            confidence
                The guess's confidence. A person's label has 1, or the highest confidence
                of any guess if that is more.
        """
        self._advance(0)
        labels, guesses = self._labels, self._source.guesses
        has_no_model = (guesses.codes == UNKNOWN).all()
        if has_no_model and (labels.n_open_rows or not labels.n_labels):
            raise ValueError(
                "There is no model yet to guess the labels. Tell the "
                f"{self._plan.now.n_left} labels that ask() wants first."
            )
        by_person = labels.codes >= 0
        codes = np.where(by_person, labels.codes, guesses.codes)
        certain = max(1.0, guesses.confidence.max())
        confidence = np.where(by_person, certain, guesses.confidence)

        # A case that was skipped, or whose label was withdrawn, may have no usable guess.
        is_unusable = (labels.codes == SKIPPED) & ~labels.is_given(codes)
        is_unusable |= codes == UNKNOWN
        if labels.n_labels:
            codes[is_unusable] = labels.class_counts.argmax()
            confidence[is_unusable] = guesses.confidence.min()

        cases = labels.cases.of_row
        return {
            "label": labels.classes[codes[cases]],
            "by_person": by_person[cases],
            "confidence": confidence[cases],
        }

    def status(self) -> Bunch:
        """Say how far the job has come.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            n_labelled, n_skipped
                The rows that have a person's label, and those that nobody could decide.
                Their copies count too.
            done
                True if no more labels are needed.
            error_high
                A bound on the share of rows in `result` that are wrong or skipped. With
                probability ``1 - delta`` it holds at all times at once. It is high until
                near the end.
            n_needed
                A forecast of the labels still to ask for, which is renewed each round. In
                the first round it is all the rest of the pile.
        """
        self._advance(0)
        return Bunch(**self._figures())

    def __repr__(self) -> str:
        labels = self._labels
        return (
            f"<LabellingJob: {labels.n_labelled_rows:,} of {labels.n_rows:,} rows "
            f"labelled, max_error={self.max_error}, delta={self.delta}>"
        )

    def __getstate__(self) -> State:
        """Of a job's storage, only the address is saved, and without any password."""
        state = super().__getstate__()
        if self._stored is not None:
            store = self._stored.store
            state["_storage"] = [store.database.address, store.name, self._stored.identity]
        return state

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        if "_storage" in vars(self):
            address, name, identity = vars(self).pop("_storage")
            self._connect(Store(address, name), identity)

    def _connect(self, store: Store, identity: dict) -> StoredJob:
        if store.in_memory:
            raise ValueError("storage must be a path or a URL, got a database in memory.")
        self._stored = StoredJob(store, identity, self._labels, self._source, self._plan)
        return self._stored

    def _take_in(self) -> None:
        """Follow what people have done in the job's storage, if it has one."""
        if self._stored is not None:
            self._stored.take_in()

    def _advance(self, n: int | None) -> np.ndarray:
        """Bring the job up to date, and ask for n cases, or for the whole round."""
        while True:
            self._take_in()
            self._plan.advance(self._labels, self._source)
            cases = self._plan.now.next_cases(self._labels, n)
            if self._stored is None or self._stored.publish(cases, self._stored_figures()):
                return cases

    def _figures(self) -> dict:
        labels, plan = self._labels, self._plan
        return {
            "n_labelled": labels.n_labelled_rows,
            "n_skipped": labels.n_skipped_rows,
            "done": plan.is_done,
            "error_high": plan.most_wrong(labels) / labels.n_rows,
            "n_needed": plan.n_needed(labels, self._source),
        }

    def _stored_figures(self) -> dict:
        """Return what the queue's status and its command line show of the job."""
        figures = {"n_rows": self._labels.n_rows, "max_error": self.max_error}
        figures |= self._figures()
        if self._labels.n_skipped_rows > self._plan.budget:
            return figures | {"alerts": ["More rows are skipped than max_error allows."]}
        return figures


def _read_pile(
    X: Features, guesses: Labels, confidence: Numbers, classes: Labels
) -> tuple[PileLabels, PileGuesses | None]:
    """Return the pile's cases and classes with no label yet, and the service's guesses."""
    case_of_row = np.arange(len(guesses)) if X is None else find_same_cases(X)
    labels = PileLabels.of(PileCases.of(case_of_row))
    if classes is not None:
        labels.declare(check_labels(classes, "classes"))
    if guesses is None:
        return labels, None

    if len(guesses) != labels.n_rows:
        raise ValueError(
            f"guesses must have one label for each row of X: got {len(guesses)} for "
            f"{labels.n_rows}."
        )
    known, codes = labels.encode(guesses, "guesses")
    labels.extend(known)
    first = labels.cases.first_row
    return labels, service_guesses(codes[first], confidence[first])
