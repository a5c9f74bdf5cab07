"""The queue's public face. A call checks its arguments, and then runs one transaction."""

from datetime import timedelta
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ..._estimator.saving import Versioned
from ..._fingerprints import fingerprints
from ..._inputs.checks import check_number, check_option, draw_seed, warn
from ..._inputs.containers import count_rows, refuse_bare_row, refuse_lazy
from ..._inputs.groups import By
from ..._inputs.labels import check_labels
from ..._inputs.plain import to_plain
from ..._inputs.types import Estimator, Features, Labels, Numbers, Seed, State
from .._desk.columns import (
    Columns,
    as_duration,
    as_moment,
    as_period,
    claimed_columns,
    record_columns,
    routed_columns,
)
from .._desk.ids import check_ids, check_name, refuse_other_order, row_ids
from .._policy import Policy
from .._policy.batch import read_batch
from .._store.database import Storage
from .._store.tables import STATES, Store
from . import learning as _learning
from . import records as _records
from . import versions as _versions
from .versions import Options, Setup


def _option(name: str) -> Any:
    """Return an attribute for an argument. Assigning to it changes the queue."""

    def get(queue: "ReviewQueue") -> Any:
        return getattr(queue._options(), name)

    def change(queue: "ReviewQueue", value: Any) -> None:
        old = queue._model_setup()
        new = Setup.of(old.model, old.options._replace(**{name: value}), old.version)
        with queue._store.transaction(write=True) as tables:
            _versions.configure(tables, new, is_shared=queue.storage is not None)
        queue._setup = new

    return property(get, change, doc=f"The argument `{name}`, which may be assigned.")


class ReviewQueue(Versioned):
    """Route rows to a model or to people, and keep the limits while the rows change.

    Each abstention comes back from a person with its label, and so does a random audit of
    the answers. From these the queue recalibrates the model's probabilities and moves its
    own thresholds. It keeps a record of each decision, but no feature value.

    With `storage`, any number of processes share one queue. A call takes effect as a whole
    or not at all. See :doc:`/going_live` and :doc:`/sharing`.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        One of ours or any other, also in a pipeline or a search. For scores from
        elsewhere, take a ``ThresholdAbstainer("precomputed")``.
    max_risk : float in (0, 1) or dict, default=None
        The limit on the share of wrong answers in the long run, in any form that
        :class:`~sklearn_humble.ThresholdAbstainer` takes. Limits replace the model's own
        threshold, but unfamiliar rows and classes in ``never_answer`` stay abstentions.
        With no limit, the model's decisions stand unless `route` gets a capacity.
    audit : float in [0, 1], default=0.05
        The chance that a person checks an answer. A limit needs more than 0.
    random_state : int, RandomState instance or None, default=None
        Seeds the audits of a new queue, and the lot between rows that are equally sure.
    max_miss : dict, default=None
        For a class, the limit on the share of its rows that get another answer.
    by : str, int, list or callable, default=None
        The groups that each keep the limits. Once the queue steers at all, it takes from
        the model whichever of `max_risk`, `max_miss` and `by` is not given here.
    delta : float in (0, 1) or None, default=0.1
        The share of runs that may end above a limit; it is measured, not proved. None
        aims at the limit itself.
    storage : str, path or None, default=None
        The path of a SQLite file, or a URL that starts with ``postgresql://``. A queue that
        is there is opened, and keeps its settings if all of yours are the defaults. With
        None the queue is in memory, where at most 100,000 rows wait, and about as many
        other records are kept.
    name : str, default="default"
        Tells apart the queues in one database.
    version : str, default=None
        The model's name in the records. A new name swaps the model in, as `set_model`
        does. None means the store's current version, which is ``"1"`` in a new queue.

    Attributes
    ----------
    history_ : dict of ndarray
        The columns of :func:`~sklearn_humble.model_selection.backtest`, for at most 256
        blocks of consecutive rows. The risks are estimated as in `status`, from
        ``n_audited`` labelled audits.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble.review import ReviewQueue
    >>> X, y = make_classification(2000, flip_y=0.1, random_state=0)
    >>> model = LogisticRegression().fit(X[:1000], y[:1000])
    >>> queue = ReviewQueue(model, max_risk=0.08, random_state=0)
    >>> routed = queue.route(X[1000:], ids=range(1000, 2000))
    >>> ids = queue.claim("kim", 20)["id"]
    >>> set(queue.feedback(ids, y[ids], reviewer="kim").tolist())
    {'counted'}
    >>> queue.records(ids[:1])["reviewer"].tolist()
    ['kim']
    """

    _unsaved = ("_store", "_setup")
    _store: Store
    _setup: Setup | None  # Replaced as a whole, since other threads may be reading it.
    _is_quiet = False  # In a replay, late labels and spells without answers are no news.

    max_risk, max_miss, by, audit, delta = map(_option, Options._fields)

    def __init__(
        self,
        model: Estimator,
        *,
        max_risk: Any = None,
        audit: float = 0.05,
        random_state: Seed = None,
        max_miss: Any = None,
        by: By = None,
        delta: float | None = 0.1,
        storage: Storage = None,
        name: str = "default",
        version: str | None = None,
    ) -> None:
        setup = Setup.of(model, Options(max_risk, max_miss, by, audit, delta))
        seed = draw_seed(random_state)
        self._store = Store(storage, check_name(name, "name"), create=True)
        with self._store.setting_up() as tables:
            if tables.changes():
                self._setup = _versions.join(tables, setup, version)
            else:
                tables.policy = Policy.new(seed)
                self._setup = _versions.swap(tables, setup, version)

    @classmethod
    def open(cls, storage: Storage, *, name: str = "default") -> "ReviewQueue":
        """Open a stored queue without a model, for reviewers and reports.

        Parameters
        ----------
        storage : str or path
            The path or the URL with which the queue was made.
        name : str, default="default"
            The queue's name in that database.

        Returns
        -------
        ReviewQueue
            It does all but `route`, until `set_model` gives it a model.
        """
        store = Store(storage, check_name(name, "name"))
        if store.in_memory:
            raise ValueError(f"storage must be a path or a URL, got {storage!r}.")
        with store.transaction(write=False):
            return cls._of(store, None)

    @property
    def model(self) -> Estimator:
        """The model in use, or None after `open`. `set_model` replaces it."""
        return None if self._setup is None else self._setup.model

    @property
    def version(self) -> str:
        """The name of `model` in the records, or else of the store's current model."""
        if self._setup is not None:
            return self._setup.version
        with self._store.transaction(write=False) as tables:
            return tables.changes()[-1].version

    @property
    def storage(self) -> str | None:
        """The database's address without any password, or None in memory."""
        return self._store.database.address

    @property
    def name(self) -> str:
        """The queue's name in its database."""
        return self._store.name

    @property
    def history_(self) -> Columns:
        with self._store.transaction(write=False) as tables:
            return tables.policy.history()

    def route(
        self,
        X: Features,
        ids: Labels = None,
        *,
        capacity: int | None = None,
        stakes: Numbers = None,
    ) -> Columns:
        """Answer the rows that are safe, and say which rows people should label.

        A call with `ids` is safe to repeat. An id that comes again with the same cells gets
        its decision again, or a fresh one if it was overflow, and counts once. With other
        cells it is refused while it waits, and is otherwise a new case.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            New rows, or a table of one row, in any form that the model takes.
        ids : array-like of int, str or UUID, of shape (n_samples,), default=None
            The names by which the other methods find the rows. By default, all rows ever
            routed are numbered from 0.
        capacity : int, default=None
            How many of these rows people can review, audits aside. The limits come first,
            so further abstentions are marked as overflow. Without a limit, so many rows
            are abstained on: those that may not be answered, then by priority.
        stakes : array-like of shape (n_samples,), default=None
            What a mistake on each row would cost; 1 by default.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            The columns of :func:`~sklearn_humble.decide`, in the order of X. Under a limit
            their probabilities are recalibrated. In addition:

            id
                The row's id.
            threshold
                The confidence that an answer needed, or NaN where no threshold decides.
            audit
                True for an answer that a person should check too.
            chance
                The chance that the label is asked for: 1 for a review, `audit` for an
                answer, and 0 for overflow.
            priority
                The stakes times the chance that the model's guess is wrong. An audit has
                that of a random review, so its place in a list says nothing of its risk.
            overflow
                True for the abstentions of lowest priority, which are past the capacity.
        """
        setup = self._model_setup()
        setup.check_unchanged()
        refuse_lazy(X)
        refuse_bare_row(X, setup.columns or [])
        n_rows = count_rows(X)
        names = None if ids is None else row_ids(ids, n_rows)
        if not n_rows:
            return routed_columns([], setup.classes.tolist(), setup.classes.dtype)
        batch = read_batch(setup.model, X, setup.settings, capacity, stakes)
        hashes = fingerprints(X, setup.columns).tolist()
        with self._store.transaction(write=True) as tables:
            overdue = tables.policy.overdue()
            columns, stopped = _records.route(tables, setup, batch, names, hashes)
            if self._store.in_memory:
                _records.bound(tables)
            self._warn(overdue, stopped)
        return columns

    def claim(
        self, reviewer: str, n: int = 1, *, lease: timedelta = timedelta(minutes=30)
    ) -> Columns:
        """Give a reviewer the next waiting rows, by priority.

        Audits are mixed in. No row shows the model's guess, so that the reviewer can
        neither lean on it nor tell an audit from a review.

        Parameters
        ----------
        reviewer : str
            Who takes the rows.
        n : int, default=1
            The most rows to take. Fewer may be waiting.
        lease : timedelta, default=30 minutes
            For so long, no other claim gets these rows. Those that still wait then are
            handed out again.

        Returns
        -------
        dict of ndarray
            The columns ``id``, ``routed_at``, ``group``, ``priority`` and ``lease_ends``.
        """
        check_number(n, "n", "[0, 1e18)", integer=True)
        reviewer, span = check_name(reviewer, "reviewer"), as_duration(lease, "lease")
        with self._store.transaction(write=True) as tables:
            return claimed_columns(_records.claim(tables, reviewer, int(n), span))

    def feedback(
        self,
        ids: Labels,
        y: Labels,
        *,
        new_classes: bool = False,
        reviewer: str | None = None,
        replace: bool = False,
    ) -> np.ndarray:
        """Take true labels, at any time after their rows were routed, and in any order.

        Parameters
        ----------
        ids : array-like of int, str or UUID, of shape (n_labels,)
            The rows' ids. One that was retyped on its way, as ``"000123"`` is to 123 by a
            spreadsheet, is found if only one id fits.
        y : array-like of shape (n_labels,)
            Their true labels, in the order of `ids`.
        new_classes : bool, default=False
            Whether to accept labels that the queue does not know, so that an answer to
            such a row counts as wrong. By default they are taken for slips, and the whole
            call is refused.
        reviewer : str, default=None
            Who gave the labels, for the records.
        replace : bool, default=False
            Whether a label corrects an earlier one, which then stays only in the records.

        Returns
        -------
        ndarray of str, of shape (n_labels,)
            What became of each label: ``"counted"`` or ``"replaced"``, or else nothing.
            ``"unasked"`` is a label that the queue did not ask for, such as a complaint.
            ``"repeated"`` is a second label for a row, and the first one stands.
            ``"unknown"`` is an id that was never routed, or was given up or forgotten.
            The last two also give a warning.
        """
        names = check_ids(ids)
        refuse_other_order(y, names, "ids")
        y = check_labels(y) if names or np.size(y) else np.zeros(0)
        if len(y) != len(names):
            raise ValueError(
                f"y must have one label for each id: got {len(y)} for {len(names)}."
            )
        reviewer = None if reviewer is None else check_name(reviewer, "reviewer")
        if not names:
            return np.zeros(0, str)
        with self._store.transaction(write=True) as tables:
            outcomes = _records.label(
                tables,
                names,
                y,
                new_classes=new_classes,
                reviewer=reviewer,
                replace=replace,
            )
        return np.array(outcomes)

    def skip(self, ids: Labels, *, reviewer: str | None = None) -> np.ndarray:
        """End the wait of rows that nobody can decide. A later label still counts.

        Parameters
        ----------
        ids : array-like of int, str or UUID
            The rows' ids.
        reviewer : str, default=None
            Who gave up, for the records.

        Returns
        -------
        ndarray of str
            For each id ``"skipped"``, or else why not, in the words of `feedback`.
        """
        names = check_ids(ids)
        reviewer = None if reviewer is None else check_name(reviewer, "reviewer")
        with self._store.transaction(write=True) as tables:
            return np.array(_records.skip(tables, names, reviewer), str)

    def forget(self, ids: Labels = None, *, before: Any = None) -> int:
        """Erase records, also waiting ones. The sums that they went into stay.

        A SQLite file is written anew, so that nothing of them is left in it. Other calls
        wait meanwhile, so forget many rows in one call.

        Parameters
        ----------
        ids : array-like of int, str or UUID, default=None
            Erase every record of exactly these ids.
        before : datetime, date or str, default=None
            Erase the records that were routed before this time. With `ids`, both must hold.

        Returns
        -------
        int
            The number of records erased.
        """
        if ids is None and before is None:
            raise ValueError("forget needs ids, or a time in before.")
        names, moment = None if ids is None else check_ids(ids), as_moment(before, "before")
        with self._store.transaction(write=True) as tables:
            n_erased = _records.forget(tables, names, moment)
        try:
            self._store.database.scrub()
        except OSError as error:
            raise type(error)(
                f"{error} The records are erased, but traces of them may be left in the "
                "files until forget is called again."
            ) from None
        return n_erased

    def records(
        self,
        ids: Labels = None,
        *,
        state: str | list[str] | None = None,
        start: Any = None,
        stop: Any = None,
    ) -> Columns:
        """Return the record of each decision, in the order of `ids` or else of time.

        Parameters
        ----------
        ids : array-like of int, str or UUID, default=None
            Only these ids. One may have no record, or several if it came with other cells.
        state : str or list of str, default=None
            Only records in this state, or in one of these.
        start, stop : datetime, date or str, default=None
            Only rows that were routed at `start` or later, and before `stop`. A time
            without a zone is in UTC, as are all times that the queue returns.

        Returns
        -------
        dict of ndarray
            ``id``, ``answer``, ``abstained``, ``reason``, ``confidence``, ``threshold``,
            ``audit``, ``chance`` and ``priority`` are as `route` gave them. In addition:

            routed_at, version, group
                When the row was decided, by which model, and in which group of `by`.
            state
                ``"answered"``, ``"waiting"``, ``"labelled"``, ``"skipped"``,
                ``"overflow"`` or ``"dropped"``. An audit waits too.
            label, reviewer, labelled_at
                The label, and who gave it or skipped the row, and when; or None and NaT.
            earlier_labels
                A list in JSON of the same three fields for each label that was replaced.
        """
        states = list(STATES if state is None else np.atleast_1d(state).tolist())
        for name in states or [state]:
            check_option(name, "state", STATES)
        period = as_period(start, stop)
        with self._store.transaction(write=False) as tables:
            if ids is None:
                found = tables.in_period(period, states)
            else:
                found = _records.with_ids(tables, check_ids(ids))
                found = [
                    r for r in found if r.state in states and period.holds(r.routed_at)
                ]
        return record_columns(found, tables.classes)

    def status(self, *, start: Any = None, stop: Any = None) -> Bunch:
        """Say how the queue has done on all rows so far, or on those of a period.

        Parameters
        ----------
        start, stop : datetime, date or str, default=None
            Count only the rows that were routed at `start` or later, and before `stop`.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            A share is NaN while there is nothing to measure it on.

            n_rows, n_waiting, n_labelled, n_skipped, n_overflow, n_dropped
                The rows that were routed, and how many of them are in each state now.
            n_forgotten
                How many of the rows have no record any more. They still count.
            coverage
                The share of the rows that were answered.
            expected_risk
                The answers' mean chance of error, which needs no labels.
            risk, risk_low, risk_high
                That figure as corrected by the audits, and their 95% interval.
            limits
                Columns with a row for each limit: its ``kind``, ``group``, ``label`` and
                ``level``, and the estimate ``value`` between ``low`` and ``high``, from
                ``n_audited`` audits.
            stopped
                Why the queue does not answer at present, or ``""``.
            labels_overdue
                True if the reviews or the audits have stopped coming back.
            first_routed_at, last_routed_at, oldest_waiting
                When the first and the last row were routed, and the first that waits.
            changes
                Columns with a row for the queue's start, each swap of models and each
                change of settings: ``changed_at``, ``version`` and ``settings``.
        """
        period = as_period(start, stop)
        with self._store.transaction(write=False) as tables:
            return Bunch(**_records.status(tables, period))

    def set_model(self, model: Estimator, *, version: str | None = None) -> "ReviewQueue":
        """Swap in a retrained model. The records, the history and the debts stay.

        Other workers go on with their own model, under its own version, until they too
        load this one.

        Parameters
        ----------
        model : fitted classifier with ``predict_proba``
            Its classes and columns may differ from the old model's, but not all of them.
        version : str, default=None
            Its name in the records; by default the next number. An earlier name brings
            that version back.

        Returns
        -------
        self
            The queue.
        """
        setup = Setup.of(model, self._options())
        with self._store.transaction(write=True) as tables:
            setup = _versions.swap(tables, setup, version)
            stored, own = tables.changes()[-1].settings, setup.options.to_text()
            if stored != own:
                warn(
                    f"The queue now runs with {stored}, but this worker keeps {own} until "
                    "it starts again."
                )
        self._setup = setup
        return self

    def compare(self, model: Estimator, X: Features, ids: Labels) -> Bunch:
        """Say how much another model would answer under the queue's limits.

        Both models are judged on the same labelled rows, each of which is weighted by one
        over its chance of getting a label. Nothing is changed. In a queue without limits,
        the limit is the risk of its answers to these rows.

        Parameters
        ----------
        model : fitted classifier with ``predict_proba``
            The rival of the model in use.
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows that were routed, and that neither model was trained on. Give all rows of
            a period, so that those which never got their labels are allowed for.
        ids : array-like of int, str or UUID, of shape (n_samples,)
            Their ids. A row with other cells than when its id was routed is left out, with
            a warning. If most differ, the call is refused, unless the model in use scores
            them as it did, as after a change of dtype.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            coverage
                The share of such rows that the rival would answer at its best thresholds.
            difference, low, high
                That share less the one of the model in use, and its 95% interval.
            verdict
                ``"better"``, ``"worse"`` or ``"too few rows to tell"``.
        """
        setup, cases = self._cases(X, ids)
        return _learning.compare(setup, Setup.of(model, setup.options), X, cases)

    def retrain(
        self, X: Features, ids: Labels, *, X_past: Features = None, y_past: Labels = None
    ) -> Bunch:
        """Train a clone of the model with the reviewers' labels, and swap it in.

        A first clone leaves out the latest third of the labels, and is judged on those as
        in `compare`. Unless it is worse, a second one learns from all and takes over. It
        keeps the model's pipeline and wrappers, and takes up new classes. A fit that fails
        changes nothing. Other workers go on with their model until they load this one.

        Only rows that the model in use decided are left out, since it may have been trained
        on earlier ones. If none of those has a label, as straight after a swap, or there
        are under three labels, the clone takes over unjudged: ``coverage`` and
        ``difference`` are NaN.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows that were routed, in any order. Those with a label are trained on.
        ids : array-like of int, str or UUID, of shape (n_samples,)
            Their ids, which are checked against the rows as in `compare`.
        X_past, y_past : array-like, default=None
            Earlier rows and their labels, such as those of the first training.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            The fields of `compare`, and also:

            model
                The new model, for you to save.
            swapped
                Whether the queue now uses it.
            version
                Its version, for other workers to give to `set_model`; or None if it was
                not swapped in.
        """
        setup, cases = self._cases(X, ids)
        result = _learning.retrain(setup, X, cases, X_past, y_past)
        if result.swapped:
            self.set_model(result.model)
        result.version = self.version if result.swapped else None
        return result

    def copy_to(self, storage: Storage, *, name: str = "default") -> "ReviewQueue":
        """Copy the whole queue into a database, as when a saved one is to be shared.

        Parameters
        ----------
        storage : str, path or None
            Where the copy goes. With None it is in memory.
        name : str, default="default"
            The copy's name there, which no other queue may have.

        Returns
        -------
        ReviewQueue
            The copy, with the same model. It goes on where this queue stands, and neither
            learns of the other's later calls.
        """
        return self._copy(
            Store(storage, check_name(name, "name"), create=True), records=True
        )

    def __repr__(self) -> str:
        if self._setup is None:
            return f"ReviewQueue.open({self.storage!r}, name={self.name!r})"
        where = f", storage={self.storage!r}, name={self.name!r}" if self.storage else ""
        return f"ReviewQueue({self.model!r}, {self._setup.options.to_text()}{where})"

    def __getstate__(self) -> State:
        """A queue in memory is saved whole. Of a stored one, only the address is."""
        saved: State = {"storage": self.storage, "name": self.name}
        if (setup := self._setup) is not None:
            options = setup.options._asdict()
            saved |= {"model": setup.model, "options": options, "version": setup.version}
        if self._store.in_memory:
            with self._store.transaction(write=False) as tables:
                saved["tables"] = tables.dump()
        return super().__getstate__() | {"_saved": to_plain(saved)}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        saved = vars(self).pop("_saved")
        self._store, self._setup = Store(saved["storage"], saved["name"]), None
        if "model" in saved:
            options = Options(**saved["options"])
            self._setup = Setup.of(saved["model"], options, saved["version"])
        if "tables" in saved:
            with self._store.setting_up() as tables:
                tables.load(saved["tables"])

    @classmethod
    def _of(cls, store: Store, setup: Setup | None) -> "ReviewQueue":
        queue = cls.__new__(cls)
        queue._store, queue._setup = store, setup
        return queue

    def _copy(self, store: Store, *, records: bool) -> "ReviewQueue":
        with self._store.transaction(write=False) as source, store.setting_up() as target:
            if target.changes():
                raise ValueError(
                    f"{store.database.address!r} already has a queue named {store.name!r}. "
                    "Give the copy another name."
                )
            target.copy_from(source, records=records)
        return self._of(store, self._setup)

    def _copy_in_memory(self) -> "ReviewQueue":
        """Return a quiet queue that steers as this one does, and has no records."""
        copy = self._copy(Store(None, self.name), records=False)
        copy._is_quiet = True
        return copy

    def _model_setup(self) -> Setup:
        if (setup := self._setup) is None:
            raise ValueError(
                "This queue was opened without a model. Use ReviewQueue(model, "
                f"storage={self.storage!r}, name={self.name!r}) instead."
            )
        return setup

    def _cases(self, X: Features, ids: Labels) -> tuple[Setup, _learning.Cases]:
        setup = self._model_setup()
        setup.check_unchanged()
        with self._store.transaction(write=False) as tables:
            return setup, _learning.find_cases(tables, setup, X, ids)

    def _options(self) -> Options:
        if self._setup is not None:
            return self._setup.options
        with self._store.transaction(write=False) as tables:
            return Options.from_text(tables.changes()[-1].settings)

    def _warn(self, overdue: list[str], stopped: str) -> None:
        """Warn before the commit, so that a warning that is raised changes nothing."""
        if self._is_quiet:
            return
        if overdue:
            warn(
                f"The labels of the {' and the '.join(overdue)} are overdue: none has come "
                "for thousands of rows. The queue cannot see a change without them, so its "
                "risk may be higher than it says. Pass them to feedback."
            )
        if stopped:
            warn(stopped)
