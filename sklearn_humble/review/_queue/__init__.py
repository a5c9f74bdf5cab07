"""The queue's public face. A call checks its arguments, and then runs one session.

session.py      one transaction, which joins the desk to the policy
options.py      the settings, which the store owns
workers.py      a process's model, and what is read from it
changes.py      workers that start, swaps of models, new settings and new names
routing.py      the decisions on a batch, and retries
status.py       the counts and the estimates
forgetting.py   erasing records
cases.py        the labelled rows that a model can learn from, or be judged on
comparing.py    how much more a rival would answer
retraining.py   a new model, with own_rule.py and renaming.py
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace as replaced
from datetime import timedelta
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import Bunch

from ..._estimator.saving import Versioned
from ..._hashes import fingerprints, pickled_fingerprints
from ..._inputs.checks import check_number, check_option, draw_seed
from ..._inputs.containers import count_rows, refuse_bare_row, refuse_lazy
from ..._inputs.frames import keeping_opened
from ..._inputs.groups import By
from ..._inputs.labels import check_labels
from ..._inputs.names import Names, shown
from ..._inputs.plain import to_plain
from ..._inputs.types import Estimator, Features, Labels, Numbers, Seed, State
from .._desk import claims, labels
from .._desk.columns import (
    Columns,
    claimed_columns,
    fields_of,
    group_text,
    record_columns,
    routed_columns,
    streamed_columns,
)
from .._desk.ids import check_ids, check_name, find_all, refuse_other_order, row_ids
from .._desk.times import as_duration, as_period, as_zoned_moment
from .._policy.batch import read_batch
from .._policy.settings import plain_group
from .._store import Store, copies
from .._store.database import Storage
from .._store.schema import STATES
from . import changes, comparing, forgetting, retraining, routing
from .cases import Cases, find_cases
from .options import Options
from .session import Session, open_session
from .status import read_status
from .workers import Setup, Worker, model_digest

_Method = TypeVar("_Method", bound=Callable)


def _setting(name: str, meaning: str) -> Any:
    """Return an attribute that reads a setting from the store, and writes it there."""

    def get(queue: "ReviewQueue") -> Any:
        with queue._session(write=False) as session:
            return session.options.value(name, queue._given())

    def assign(queue: "ReviewQueue", value: Any) -> None:
        worker = queue._worker
        if worker is not None and callable(value):
            worker = replaced(worker, given={**worker.given, name: value})
        with queue._session(write=True) as session:
            changes.assign(session, worker, name, value)
        if callable(value):
            queue._worker = worker

    return property(get, assign, doc=f"{meaning} Assigning to it reaches every worker.")


def _noting_keywords(init: _Method) -> _Method:
    """Let `__init__` tell an argument that was left out from one at its default."""

    @wraps(init)
    def noting(queue: "ReviewQueue", *args: Any, **keywords: Any) -> None:
        queue._keywords = set(keywords)
        init(queue, *args, **keywords)

    return cast(_Method, noting)


class ReviewQueue(Versioned):
    """Route rows to a model or to people, and keep the limits while the rows change.

    Each abstention comes back from a person with its label, and so does a random audit of
    the answers. From these the queue recalibrates the model's probabilities and moves its
    own thresholds. It keeps a record of each decision, but no feature value.

    Most users set `max_risk` and `storage`, with which any number of processes share one
    queue. A call takes effect as a whole or not at all. See :doc:`/going_live`.

    The store owns the settings. A worker that starts changes only those that it gives
    anew: what it leaves out stays, and a restart with unchanged code changes nothing.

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
    audit : float in [0, 1] or dict, default=0.05
        The chance that a person checks an answer, or a dict of chances by answer. A limit
        needs audits of every answer that could break it.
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
        is there is opened. With None the queue is in memory.
    name : str, default="default"
        Tells apart the queues in one database.
    version : str, default=None
        The model's name in the records. A new name swaps the model in, as `set_model`
        does. With None, a model that the queue has had is recognised, and any other is
        swapped in under the next number.
    second_opinion : bool, default=True
        Whether `claim` hands a label that contradicts the model to a second reviewer, and
        some audits that agree too. See :doc:`/reviewers`.

    Attributes
    ----------
    paused : bool
        Assign True, and every worker sends every row to people.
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

    _unsaved = ("_store", "_worker", "_setup", "_keywords")
    _store: Store
    # Each of these two is replaced as a whole, since other threads may be reading it.
    _worker: Worker | None = None
    _setup: Setup | None = None  # the worker's, under the settings that it last saw
    _keywords: set[str]
    _is_quiet = False  # In a replay, late labels and spells without answers are no news.

    max_risk = _setting("max_risk", "The limit on the share of wrong answers.")
    max_miss = _setting("max_miss", "The limits on the misses of some classes.")
    by = _setting("by", "The groups that each keep the limits.")
    audit = _setting("audit", "The chance that a person checks an answer.")
    delta = _setting("delta", "The share of runs that may end above a limit.")
    second_opinion = _setting("second_opinion", "Whether labels are asked about again.")
    paused = _setting("paused", "Whether every row goes to people.")

    @_noting_keywords
    def __init__(
        self,
        model: Estimator,
        *,
        max_risk: Any = None,
        audit: float | Mapping = 0.05,
        random_state: Seed = None,
        max_miss: Any = None,
        by: By = None,
        delta: float | None = 0.1,
        storage: Storage = None,
        name: str = "default",
        version: str | None = None,
        second_opinion: bool = True,
    ) -> None:
        # A limit of None counts as left out, so that no worker erases one by starting.
        limits = {"max_risk": max_risk, "max_miss": max_miss, "by": by}
        others = {"audit": audit, "delta": delta, "second_opinion": second_opinion}
        given = {key: value for key, value in limits.items() if value is not None}
        given |= {key: value for key, value in others.items() if key in self._keywords}

        worker, digest = Worker.of(model, given), model_digest(model)
        version, seed = _optional_name(version, "version"), draw_seed(random_state)
        self._store = Store(storage, check_name(name, "name"), create=True)
        with open_session(self._store, write=True, create=True) as session:
            self._worker = changes.start(session, worker, digest, version, seed)

    @classmethod
    def open(cls, storage: Storage, *, name: str = "default") -> "ReviewQueue":
        """Open a stored queue or labelling job without a model, for people and reports.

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
        return None if self._worker is None else self._worker.model

    @property
    def version(self) -> str:
        """The name of `model` in the records, or else of the store's current model."""
        if self._worker is not None:
            return self._worker.version
        with self._session(write=False) as session:
            return session.version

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
        with self._session(write=False) as session:
            return session.policy.history()

    # Rows come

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
        its decision again, and counts once. If it was overflow or met an outage, it is
        decided afresh. With other cells it is refused while it waits, and is otherwise a
        new case.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            New rows, or a table of one row, in any form that the model takes.
        ids : array-like of int, str or UUID, of shape (n_samples,), default=None
            The names by which the other methods find the rows. By default the rows are
            numbered on from those so far, past any number that is taken.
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
        setup = self._setup
        if setup is None or setup.worker is not self._worker:
            setup = self._model_setup()
        worker = setup.worker
        worker.check_unchanged()
        refuse_lazy(X)
        refuse_bare_row(X, worker.columns or [])
        n_rows = count_rows(X)
        names = None if ids is None else row_ids(ids, n_rows)
        if not n_rows:
            with self._session(write=False) as session:
                classes = session.desk.classes
            return routed_columns([], fields_of([]), classes, setup.classes.dtype)

        pickled = cache(partial(pickled_fingerprints, X, worker.columns))
        # The model runs before the store is locked, under the settings that were last
        # seen. If they turn out to have changed, it runs again.
        while True:
            try:
                with keeping_opened(X):
                    batch = read_batch(worker.model, X, setup.settings, capacity, stakes)
                    hashes = fingerprints(X, worker.columns).tolist()
            except Exception:  # The old settings may be to blame, such as a `by`.
                latest = self._model_setup(worker)
                if latest is setup:
                    raise
                setup = latest
                continue
            with self._session(write=True) as session:
                if setup.is_up_to_date(session):
                    return routing.route(session, setup, batch, names, hashes, pickled)
                setup = self._setup = Setup.read(worker, session)

    # People work

    def claim(
        self,
        reviewer: str,
        n: int = 1,
        *,
        lease: timedelta = timedelta(minutes=30),
        group: Hashable = None,
        audits: bool = True,
    ) -> Columns:
        """Give a reviewer the next rows that wait for a person.

        Of four rows, two go by priority and one is the oldest. The fourth is an audit, or a
        row that needs a second opinion and that this reviewer has not seen. No row shows
        the model's guess or another person's label, so all look alike.

        Parameters
        ----------
        reviewer : str
            Who takes the rows.
        n : int, default=1
            The most rows to take. Fewer may be waiting.
        lease : timedelta, default=30 minutes
            For so long, no other claim gets these rows. Those that still wait then are
            handed out again.
        group : label of a group, default=None
            Take only rows of this group of `by`.
        audits : bool, default=True
            False leaves the audits waiting, as when their labels come from outcomes.

        Returns
        -------
        dict of ndarray
            The columns ``id``, ``routed_at``, ``group``, ``priority`` and ``lease_ends``.
        """
        check_number(n, "n", "[0, 1e18)", integer=True)
        if not isinstance(audits, bool | np.bool_):
            raise ValueError(f"audits must be True or False, got {audits!r}.")
        reviewer, span = check_name(reviewer, "reviewer"), as_duration(lease, "lease")
        with self._session(write=True) as session:
            group_json = _stored_group(session, group)
            records = claims.claim(
                session.desk, reviewer, int(n), span, group_json=group_json, audits=audits
            )
        return claimed_columns(records)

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
            The rows' ids. A number also finds the one id that it equals without leading
            zeros, as when a spreadsheet has made 123 of ``"000123"``.
        y : array-like of shape (n_labels,)
            Their true labels, in the order of `ids`.
        new_classes : bool, default=False
            Whether to accept labels that the queue does not know, so that an answer to
            such a row counts as wrong. By default they are taken for slips, and the whole
            call is refused.
        reviewer : str, default=None
            Who gave the labels. Only a label with a name can get a second opinion.
        replace : bool, default=False
            Whether a label overrules the earlier ones, which then stay only in the records.

        Returns
        -------
        ndarray of str, of shape (n_labels,)
            What became of each label: ``"counted"`` or ``"replaced"``, or else nothing.
            ``"unasked"`` is a label that the queue did not ask for, such as a complaint.
            ``"repeated"`` is a second label that no claim asked for; the first one stands.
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
        reviewer = _optional_name(reviewer, "reviewer")
        if not names:
            return np.zeros(0, str)
        with self._session(write=True) as session:
            outcomes = labels.label(
                session.desk,
                names,
                y,
                new_classes=new_classes,
                reviewer=reviewer,
                replace=replace,
            )
        return np.array(outcomes)

    def skip(self, ids: Labels, *, reviewer: str | None = None) -> np.ndarray:
        """End the wait of rows that nobody can decide. A later label still counts.

        A skipped audit is an answer that nobody could confirm, so it counts as wrong. To
        hand a row back for someone else, use `withdraw`.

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
        names, reviewer = check_ids(ids), _optional_name(reviewer, "reviewer")
        with self._session(write=True) as session:
            return np.array(labels.skip(session.desk, names, reviewer), str)

    def withdraw(
        self, ids: Labels = None, *, reviewer: str | None = None, start: Any = None
    ) -> int:
        """Take back claims, skips and labels, and unlearn them.

        A row that is left with no label waits again. The records keep what was withdrawn.
        Give `ids`, `reviewer` or both; all conditions that you give must hold.

        Parameters
        ----------
        ids : array-like of int, str or UUID, default=None
            Only on these rows.
        reviewer : str, default=None
            Only this person's.
        start : datetime, date or str, default=None
            Only what was claimed or said at this time or later.

        Returns
        -------
        int
            The number of claims, skips and labels that were taken back.
        """
        if ids is None and reviewer is None:
            raise ValueError("withdraw needs ids, or a reviewer.")
        names = None if ids is None else check_ids(ids)
        reviewer, period = _optional_name(reviewer, "reviewer"), as_period(start, None)
        with self._session(write=True) as session:
            known = session.desk.counts.reviewers
            n_withdrawn = labels.withdraw(session.desk, names, reviewer, period)
            if not n_withdrawn and names is None and known and reviewer not in known:
                session.warnings.append(
                    f"Nothing was withdrawn. The labels and skips are from {shown(known)}, "
                    f"got reviewer={reviewer!r}."
                )
            return n_withdrawn

    def rename_classes(self, mapping: Mapping) -> "ReviewQueue":
        """Rename classes, or merge several into one, for all workers.

        Models, labels and limits may go on using the old names, which from now on mean the
        new ones. The records keep the answers and labels as they were given. A merge cannot
        be undone, and a name cannot pass from one class to another.

        Parameters
        ----------
        mapping : dict
            The new name for each old one. Classes that end up with one name are merged, and
            their limit is the strictest of theirs.

        Returns
        -------
        self
            The queue.
        """
        with self._session(write=True) as session:
            changes.rename_classes(session, self._worker, mapping)
        return self

    # What has happened

    def forget(self, ids: Labels = None, *, before: Any = None) -> int:
        """Erase records, also waiting ones. The sums that they went into stay.

        A SQLite file is written anew, so that nothing of them is left in it. Other calls
        wait meanwhile, so forget many rows in one call.

        Parameters
        ----------
        ids : array-like of int, str or UUID, default=None
            Erase every record of exactly these ids.
        before : datetime or str, default=None
            Erase the records that were routed before this time, which must have a zone.
            With `ids`, both must hold.

        Returns
        -------
        int
            The number of records erased.
        """
        if ids is None and before is None:
            raise ValueError("forget needs ids, or a time in before.")
        names = None if ids is None else check_ids(ids)
        moment = None if before is None else as_zoned_moment(before, "before")
        with self._session(write=True) as session:
            n_erased = forgetting.forget(session, names, moment)
            traces = session.tables.header.n_traces
        if traces:
            forgetting.remove_traces(self._store, traces)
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
            The columns that `route` gave, but for ``overflow``. In addition:

            routed_at, version, group
                When the row was decided, by which model, and in which group of `by`.
            state
                ``"answered"``, ``"waiting"``, ``"labelled"``, ``"skipped"``,
                ``"overflow"`` or ``"dropped"``. An audit waits too.
            claimed_by
                Who holds the row now, or None.
            label, reviewer, labelled_at
                The label that stands, and who gave it or skipped the row, and when; or
                None and NaT.
            earlier_labels
                A list in JSON of every other label and skip, with the same three fields.
                One that was taken back also has ``withdrawn``.
        """
        states = list(STATES if state is None else np.atleast_1d(state).tolist())
        for name in states or [state]:
            check_option(name, "state", STATES)
        period = as_period(start, stop)
        with self._session(write=False) as session:
            tables, classes = session.tables, session.desk.classes
            if ids is None:
                return streamed_columns(tables.in_period(period, states), classes)
            found = find_all(tables, check_ids(ids))
        found = [r for r in found if r.state in states and period.holds(r.routed_at)]
        return record_columns(found, classes)

    def status(self, *, start: Any = None, stop: Any = None) -> Bunch:
        """Say how the queue has done on all rows so far, or on those of a period.

        Parameters
        ----------
        start, stop : datetime, date or str, default=None
            Count only the rows that were routed at `start` or later, and before `stop`.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            It prints as a few lines. A share is NaN until there is something to measure.

            n_rows, n_waiting, n_labelled, n_skipped, n_overflow, n_dropped
                The rows that were routed, and how many of them are in each state now.
            n_disputed
                How many of the labelled rows need another opinion.
            n_forgotten
                How many of the rows have no record any more. They still count.
            coverage
                The share of the rows that were answered.
            expected_risk
                The answers' mean chance of error, which needs no labels.
            risk, risk_low, risk_high
                That figure as corrected by the audits, and their 95% interval. A skipped
                audit counts as wrong, and one that still waits counts in ``risk_high``.
            limits
                Columns with a row for each limit: its ``kind``, ``group``, ``label`` and
                ``level``, and the estimate ``value`` between ``low`` and ``high``, from
                ``n_audited`` audits. A level that was changed is its mean over the rows.
            paused
                Whether someone has paused the queue.
            stopped
                Since when and why the queue does not answer, or ``""``.
            labels_overdue
                True if the reviews or the audits have stopped coming back.
            first_routed_at, last_routed_at, oldest_waiting
                When the first and the last row were routed, and the first that waits.
            classes
                The labels that people may give now.
            reviewers
                Columns with a row for each ``reviewer``: ``n_labelled``, ``n_skipped``, and
                ``n_overturned``, the labels that a majority or a correction overruled.
            versions
                Columns with a row for each ``version`` that decided any rows: ``n_rows``
                and ``last_routed_at``.
            changes
                Columns with a row for each change: ``changed_at``, the ``version`` and
                ``settings`` from then on, a ``detail``, and its ``kind``, which is
                ``"start"``, ``"swap"``, ``"rollback"``, ``"settings"``, ``"pause"``,
                ``"resume"``, ``"rename"``, or ``"stop"`` and ``"restart"`` for a queue
                that stops answering by itself.
            job
                The figures of the labelling job whose storage this is, or else None.
        """
        period = as_period(start, stop)
        with self._session(write=False) as session:
            return read_status(session, period)

    # Models change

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
        return self._swap(model, _optional_name(version, "version"))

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
            a warning. If most differ, the call is refused.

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
        return comparing.compare(setup, setup.with_model(model), X, cases)

    def retrain(
        self, X: Features, ids: Labels, *, X_past: Features = None, y_past: Labels = None
    ) -> Bunch:
        """Train a clone of the model with the reviewers' labels, and swap it in if better.

        A first clone leaves out the latest third of the labels, and is judged on those
        against the model in use. Only if they speak for it does a second clone learn from
        all labels and take over. It keeps the model's pipeline, wrappers and rule, and
        takes up new classes. Otherwise the model in use stays, and ``reason`` says why.

        Training rows that lack one of the model's classes are refused, and a fit that fails
        changes nothing. Other workers go on with their model until they load this one. See
        :doc:`/retraining`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows that were routed, in any order. Those with a label are trained on.
        ids : array-like of int, str or UUID, of shape (n_samples,)
            Their ids, which are checked against the rows as in `compare`.
        X_past, y_past : array-like, default=None
            Earlier rows and their labels, such as those of the first training. The labels
            may have the names that they had before `rename_classes`.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            The fields of `compare`, which are NaN if there were no rows to judge on, and:

            model
                The new model, for you to save. If it was not swapped in, this is the first
                clone, or None if none was trained.
            swapped
                Whether the queue now uses it.
            version
                Its version, for other workers to give to `set_model`; or None if it was
                not swapped in.
            reason
                Why the model was swapped or stayed, in a sentence.
        """
        setup, cases = self._cases(X, ids)
        with self._session(write=False) as session:
            changes.refuse_if_replaced(session, setup.worker)
        result = retraining.retrain(setup, X, cases, X_past, y_past)
        result.version = None
        if result.swapped:
            result.version = self._swap(result.model, None, replacing=setup.worker).version
        return result

    # Copying and saving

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
        store = Store(storage, check_name(name, "name"), create=True)
        return self._copy(store, records=True)

    def __repr__(self) -> str:
        """Name a stored queue by its address, since its database may be out of reach."""
        if self._worker is None:
            return f"ReviewQueue.open({self.storage!r}, name={self.name!r})"
        if self.storage is not None:
            return (
                f"ReviewQueue({self.model!r}, storage={self.storage!r}, name={self.name!r})"
            )
        with self._session(write=False) as session:
            return f"ReviewQueue({self.model!r}, {session.options.to_text()})"

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse a mistyped setting, such as ``pause``, which would do nothing."""
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(
                f"A queue has no setting {name!r}. It has {', '.join(Options._fields)}."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> State:
        """A queue in memory is saved whole. Of a stored one, only the address is."""
        saved: State = {"storage": self.storage, "name": self.name}
        worker = self._worker
        if worker is not None:
            saved |= {"model": worker.model, "version": worker.version}
            saved["given"] = {k: v for k, v in worker.given.items() if callable(v)}
        if self._store.in_memory:
            with self._store.transaction(write=False) as tables:
                saved["tables"] = copies.dump(tables)
        return super().__getstate__() | {"_saved": to_plain(saved)}

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        saved = vars(self).pop("_saved")
        self._store = Store(saved["storage"], saved["name"])
        if "model" in saved:
            self._worker = Worker.of(saved["model"], saved["given"], saved["version"])
        if "tables" in saved:
            with self._store.setting_up() as tables:
                copies.load(tables, saved["tables"])

    @classmethod
    def _of(cls, store: Store, worker: Worker | None) -> "ReviewQueue":
        queue = cls.__new__(cls)
        queue._store, queue._worker = store, worker
        return queue

    def _copy(self, store: Store, *, records: bool) -> "ReviewQueue":
        with self._store.transaction(write=False) as source, store.setting_up() as target:
            if target.changes() or target.header.job is not None:
                raise ValueError(
                    f"{store.database.address!r} already has a queue named {store.name!r}. "
                    "Give the copy another name."
                )
            copies.copy(source, target, records=records)
        return self._of(store, self._worker)

    def _copy_in_memory(self) -> "ReviewQueue":
        """Return a quiet queue that steers as this one does, and has no records."""
        copy = self._copy(Store(None, self.name), records=False)
        copy._is_quiet = True
        return copy

    def _swap(
        self, model: Estimator, version: str | None, replacing: Worker | None = None
    ) -> "ReviewQueue":
        worker, digest = Worker.of(model, self._given()), model_digest(model)
        with self._session(write=True) as session:
            if replacing is not None:
                changes.refuse_if_replaced(session, replacing)
            worker = changes.swap(session, worker, digest, version)
        self._worker = worker
        return self

    def _session(self, *, write: bool) -> AbstractContextManager[Session]:
        return open_session(self._store, write=write, quiet=self._is_quiet)

    def _given(self) -> Mapping[str, Any]:
        return {} if self._worker is None else self._worker.given

    def _model_setup(self, worker: Worker | None = None) -> Setup:
        """Return a worker's setup under the settings that the store has now."""
        worker, setup = worker or self._worker, self._setup
        if worker is None:
            raise ValueError(
                "This queue was opened without a model. Use ReviewQueue(model, "
                f"storage={self.storage!r}, name={self.name!r}) instead."
            )
        with self._session(write=False) as session:
            if setup and setup.worker is worker and setup.is_up_to_date(session):
                return setup
            setup = self._setup = Setup.read(worker, session)
        return setup

    def _cases(self, X: Features, ids: Labels) -> tuple[Setup, Cases]:
        setup = self._model_setup()
        setup.worker.check_unchanged()
        with self._session(write=False) as session:
            return setup, find_cases(session, setup, X, ids)

    def _renamed(self) -> dict:
        """Return for each former name of a class the one that it has now."""
        with self._session(write=False) as session:
            return session.desk.classes.renamed


def _optional_name(name: object, what: str) -> str | None:
    return None if name is None else check_name(name, what)


def _stored_group(session: Session, group: Hashable) -> str | None:
    """Return a user's group as the records have it, or None for all groups."""
    if group is None:
        return None
    known = session.policy.groups()
    if not known and session.options.texts["by"] == "None":
        raise ValueError(f"This queue has no groups, got group={group!r}. See by.")
    if isinstance(group, np.generic):
        group = group.item()
    return group_text(Names(known).spelling(plain_group(group)))
