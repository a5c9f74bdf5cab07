"""The queue's public face: it checks a call, works out the new state, and then commits."""

from contextvars import ContextVar
from itertools import compress
from threading import RLock

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from .._estimator.base import BaseAbstainer
from .._estimator.decide import decision_columns
from .._estimator.reading import decisions_of, opinion_of, unwrap
from .._estimator.saving import Versioned
from .._inputs.checks import as_floats, check_number, draw_seed, warn
from .._inputs.containers import count_rows, refuse_lazy
from .._inputs.labels import (
    check_labels,
    check_same_type,
    choose_marker,
    encode,
    label_table,
)
from .._inputs.names import Names, shown
from .._inputs.types import Estimator, Features, Labels, Numbers, Seed, State
from .._rules.decisions import Decisions
from . import _ledger, _silence
from ._control import WINDOW, aim_of, beyond, debt_of, write_off
from ._recalibration import learn, logarithms, new_recalibration, recalibrated
from ._routing import filling, guesses, new_window, slide, within_limit
from ._waiting import (
    MOST_WAITING,
    Id,
    Ticket,
    Waiting,
    as_columns,
    as_tickets,
    check_ids,
    joined_log_p,
)

LABEL_CHECK = ContextVar("label_check", default=True)


class ReviewQueue(Versioned):
    """Route rows to a model or to people, and keep an error limit while the rows change.

    Each abstention comes back from a person with its label, and so does a random audit of
    the answers. From these the queue recalibrates the model's probabilities and moves its
    own threshold. Nothing is trained, and no feature value is kept.

    Calls from several threads take turns, and a call that is refused or interrupted
    changes nothing. At most 100,000 rows wait for a label; beyond that, the oldest are
    given up with a warning. See :doc:`/going_live`.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        One of ours or any other, also in a pipeline or a search. For scores from
        elsewhere, take a ``ThresholdAbstainer("precomputed")``.
    max_risk : float in (0, 1), default=None
        The limit on the share of wrong answers in the long run. It replaces the model's
        own threshold, but unfamiliar rows and classes in ``never_answer`` stay
        abstentions. With None, the model's decisions stand unless `route` gets a capacity.
    audit : float in [0, 1], default=0.05
        The chance that a person checks an answer. A limit needs more than 0.
    random_state : int, RandomState instance or None, default=None
        Seeds the audits, and the lot between rows that are equally sure.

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
    >>> asked = routed["id"][routed["abstained"] | routed["audit"]]
    >>> set(queue.feedback(asked, y[asked]).tolist())
    {'counted'}
    >>> queue.status().n_waiting
    0
    """

    def __init__(
        self,
        model: Estimator,
        *,
        max_risk: float | None = None,
        audit: float = 0.05,
        random_state: Seed = None,
    ) -> None:
        self.max_risk = max_risk
        self.audit = audit
        self._check_parameters()
        self._lock = RLock()
        self._waiting = Waiting()
        # Replaced as a whole by each call, and never written into.
        self._state: State = {
            "seed": draw_seed(random_state),
            "n_rows": 0,
            "n_dropped": 0,
            "written_off": 0.0,
            "ledger": _ledger.new_ledger(),
            "silence": _silence.new_silence(),
        }
        self.set_model(model)

    @property
    def model(self) -> Estimator:
        """The model in use. `set_model` replaces it."""
        return self._state["model"]

    @property
    def history_(self) -> dict[str, np.ndarray]:
        return _ledger.history(self._state["ledger"])

    def route(
        self,
        X: Features,
        ids: Labels = None,
        *,
        capacity: int | None = None,
        stakes: Numbers = None,
    ) -> dict[str, np.ndarray]:
        """Answer the rows that are safe, and say which rows people should label.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            New rows, or a table of one row, in any form that the model takes.
        ids : array-like of int or str, of shape (n_samples,), default=None
            The names by which `feedback` finds the rows. An id that is still waiting is
            refused. By default, all rows ever routed are numbered from 0.
        capacity : int, default=None
            How many of these rows people can review, audits aside. The limit comes first,
            so further abstentions are marked as overflow. Without `max_risk`, so many rows
            are abstained on: those that may not be answered, then by priority.
        stakes : array-like of shape (n_samples,), default=None
            What a mistake on each row would cost; 1 by default.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            The columns of :func:`~sklearn_humble.decide`, in the order of X. Under
            `max_risk` their probabilities are recalibrated. In addition:

            id
                The row's id.
            audit
                True for an answer that a person should check too.
            chance
                The chance that the label is asked for: 1 for a review, `audit` for an
                answer, and 0 for overflow.
            priority
                The stakes times the chance that the model's guess is wrong.
            overflow
                True for the abstentions of lowest priority, which are past the capacity.
        """
        refuse_lazy(X)
        stakes = _check_batch(count_rows(X), capacity, stakes)
        with self._lock:
            self._check_parameters()
            names = self._new_ids(ids, len(stakes))
            # The row count makes each call's draws new, and the same after a reload.
            rng = np.random.default_rng([self._state["seed"], self._state["n_rows"]])
            if self.max_risk is None:
                decisions, log_p, error = self._decide_freely(X, capacity, stakes)
                state = self._state
            else:
                decisions, log_p, state = self._decide_within(self.max_risk, X, rng)
                error = 1 - decisions.confidence
            answer = state["answers"][decisions.codes]
            columns = decision_columns(decisions, state["classes"], answer, 3)
            columns["id"] = _id_column(names)
            columns |= self._requests(columns["abstained"], stakes * error, capacity, rng)
            self._record(state, names, columns, decisions.codes, error, log_p)
        return columns

    def feedback(self, ids: Labels, y: Labels, *, new_classes: bool = False) -> np.ndarray:
        """Take true labels, at any time after their rows were routed, and in any order.

        Parameters
        ----------
        ids : array-like of int or str, of shape (n_labels,)
            The rows' ids.
        y : array-like of shape (n_labels,)
            Their true labels.
        new_classes : bool, default=False
            Whether to accept labels that are no class of the model, so that an answer to
            such a row counts as wrong. By default they are taken for slips, and the whole
            call is refused.

        Returns
        -------
        ndarray of str, of shape (n_labels,)
            What became of each label. Only ``"counted"`` ones have any effect.
            ``"unasked"`` is a label that the queue did not ask for, such as a complaint.
            ``"repeated"`` is a second label for a row, and the first one stands.
            ``"unknown"`` is an id that was never routed, or was given up or forgotten.
            The last two also give a warning.
        """
        names = check_ids(ids)
        y = check_labels(y) if names or np.size(y) else np.zeros(0)
        if len(y) != len(names):
            raise ValueError(
                f"y must have one label for each id: got {len(y)} for {len(names)}."
            )
        if not names:
            return np.zeros(0, str)
        with self._lock:
            codes = self._encode(y, new_classes)
            outcomes = np.array(self._waiting.outcomes(names))
            _warn_of_strays(names, outcomes)
            counted = list(compress(names, outcomes == "counted"))
            tickets = [self._waiting.tickets[name] for name in counted]
            state = _after_labels(self._state, tickets, codes[outcomes == "counted"])
            self._commit(state, {}, counted, dict.fromkeys(counted, True))
        return outcomes

    def set_model(self, model: Estimator) -> "ReviewQueue":
        """Swap in a retrained model. The waiting rows, the history and the debt stay.

        The recalibration starts afresh, since it describes the old model.

        Parameters
        ----------
        model : fitted classifier with ``predict_proba``
            Its classes may differ from the old model's, but not in type.

        Returns
        -------
        self
            The queue.
        """
        classes, answers = _labels_of(model)
        with self._lock:
            known = self._state.get("known", classes)
            check_same_type(classes, known, "the new model's classes", "the old model's")
            is_new = Names(known.tolist()).places(classes.tolist()) == len(known)
            known = np.concatenate([known, classes[is_new]])
            self._state = self._state | {
                "model": model,
                "first_row": self._state["n_rows"],
                "classes": classes,
                "answers": answers,
                "known": known,  # It only grows, so the codes of waiting rows stay right.
                "places": Names(known.tolist()).places(classes.tolist()),
                "recalibration": new_recalibration(len(classes)),
                "window": new_window(len(classes)),
            }
        return self

    def status(self) -> Bunch:
        """Say how the queue has done on all rows so far. `history_` has the course.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            A share is NaN while there is nothing to measure it on.

            n_rows, n_waiting, n_dropped
                The rows that were routed, that wait for a label, and that were given up.
            coverage
                The share of the rows that were answered.
            expected_risk
                The answers' mean chance of error, which needs no labels.
            risk, risk_low, risk_high
                That figure as corrected by the audits, and their 95% interval.
            labels_overdue
                True if the reviews or the audits have stopped coming back.
        """
        with self._lock:
            state, n_waiting = self._state, len(self._waiting.tickets)
        shares = _ledger.estimates(_ledger.totals(state["ledger"]))
        return Bunch(
            n_rows=state["n_rows"],
            n_waiting=n_waiting,
            n_dropped=state["n_dropped"],
            **{name: float(share) for name, share in shares.items()},
            labels_overdue=bool(_silence.overdue(state["silence"])),
        )

    def __repr__(self) -> str:
        return f"ReviewQueue({self.model!r}, max_risk={self.max_risk}, audit={self.audit})"

    def __getstate__(self) -> State:
        with self._lock:
            return super().__getstate__()

    def _to_plain(self, state: State) -> State:
        del state["_lock"]
        return state | {"_waiting": state["_waiting"].to_plain()}

    def _from_plain(self, state: State) -> State:
        return state | {"_waiting": Waiting.from_plain(state["_waiting"]), "_lock": RLock()}

    def _check_parameters(self) -> None:
        if self.max_risk is None:
            check_number(self.audit, "audit", "[0, 1]")
        else:
            check_number(self.max_risk, "max_risk", "(0, 1)")
            check_number(self.audit, "With max_risk, audit", "(0, 1]")

    def _new_ids(self, ids: Labels, n_rows: int) -> list[Id]:
        first = self._state["n_rows"]
        names = check_ids(np.arange(first, first + n_rows) if ids is None else ids)
        if len(names) != n_rows:
            raise ValueError(
                f"ids must have one id for each row: got {len(names)} for {n_rows}."
            )
        self._waiting.check_new(names)
        return names

    def _decide_freely(
        self, X: Features, capacity: int | None, stakes: np.ndarray
    ) -> tuple[Decisions, np.ndarray, np.ndarray]:
        """Return the decisions, the log-probabilities, and the chances of error."""
        decisions = decisions_of(self.model, X)
        log_p = logarithms(self._check_shape(decisions.opinion.proba, X))
        proba = recalibrated(self._state["recalibration"], log_p)
        error = 1 - proba[np.arange(len(proba)), guesses(decisions)]
        if capacity is not None:
            decisions = filling(decisions, capacity, stakes * error)
        return decisions, log_p, error

    def _decide_within(
        self, limit: float, X: Features, rng: np.random.Generator
    ) -> tuple[Decisions, np.ndarray, State]:
        """Return the decisions, the log-probabilities, and the state to go on from."""
        state, opinion = self._state, opinion_of(self.model, X)
        n_rows = len(self._check_shape(opinion.proba, X))
        window = slide(state["window"], opinion)
        sums = _ledger.totals(state["ledger"])
        debt = debt_of(sums, state["written_off"])
        aim = aim_of(limit, debt, n_rows, sums["weight"])
        decisions, coverage = within_limit(
            opinion, window, state["recalibration"], aim, rng
        )
        changes = {
            "window": {name: column[-WINDOW:].copy() for name, column in window.items()},
            "written_off": state["written_off"] + write_off(limit, debt, coverage, n_rows),
        }
        return decisions, window["log_p"][-n_rows:], state | changes

    def _check_shape(self, proba: np.ndarray, X: Features) -> np.ndarray:
        if proba.shape != (shape := (count_rows(X), len(self._state["classes"]))):
            raise ValueError(
                f"The model must give probabilities of shape {shape}, got {proba.shape}. "
                "If it was trained again, pass it to set_model."
            )
        return proba

    def _requests(
        self,
        abstained: np.ndarray,
        priority: np.ndarray,
        capacity: int | None,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """Return the columns that say which labels are asked for."""
        overflow = np.zeros(len(abstained), bool)
        if capacity is not None:
            overflow = beyond(capacity, priority, abstained)
        return {
            "audit": ~abstained & (rng.random(len(abstained)) < self.audit),
            "chance": np.where(abstained, ~overflow, float(self.audit)),
            "priority": priority,
            "overflow": overflow,
        }

    def _record(
        self,
        state: State,
        names: list[Id],
        columns: State,
        codes: np.ndarray,
        error: np.ndarray,
        log_p: np.ndarray,
    ) -> None:
        """Enter a routed batch in the books."""
        rows, answered = state["n_rows"] + np.arange(len(names)), ~columns["abstained"]
        reviewed = columns["abstained"] & ~columns["overflow"]
        asked = reviewed | columns["audit"]
        answer = np.append(state["places"], -1)[codes]
        fields = {
            "row": rows,
            "answer": answer,
            "error": error,
            "chance": columns["chance"],
        }
        tickets = as_tickets({name: v[asked] for name, v in fields.items()}, log_p[asked])
        added = dict(zip(compress(names, asked.tolist()), tickets, strict=True))
        dropped = self._waiting.surplus(added)
        _warn_of_lost_labels(_silence.overdue(state["silence"]), dropped)
        # Answers that were given under no limit neither add to the debt nor repay it.
        limit = self.max_risk or 0.0
        excused = 0.0 if limit else float(error @ answered)
        n_asked = [int(reviewed.sum()), int(columns["audit"].sum())]
        state = state | {
            "n_rows": state["n_rows"] + len(names),
            "n_dropped": state["n_dropped"] + len(dropped),
            "written_off": state["written_off"] + excused,
            "ledger": _ledger.with_rows(state["ledger"], rows, answered, error, limit),
            "silence": _silence.after_asking(state["silence"], len(names), n_asked),
        }
        unasked = dict.fromkeys(compress(names, (~asked).tolist()), False)
        self._commit(state, added, dropped, unasked)

    def _encode(self, y: np.ndarray, new_classes: bool) -> np.ndarray:
        known = self._state["known"]
        codes = encode(y, known)
        if not new_classes and (unknown := codes == len(known)).any():
            raise ValueError(
                f"y has the labels {shown(np.unique(y[unknown]))}, which are not among the "
                f"classes {shown(known)}. Nothing was counted. If they are no slip, pass "
                "new_classes=True."
            )
        return codes

    def _commit(
        self,
        state: State,
        added: dict[Id, Ticket],
        removed: list[Id],
        closed: dict[Id, bool],
    ) -> None:
        before = self._state
        try:
            with self._waiting.changed(added, removed, closed):
                self._state = state
        except BaseException:
            self._state = before
            raise


def _labels_of(model: Estimator) -> tuple[np.ndarray, np.ndarray]:
    """Return the model's classes, and those followed by its marker of an abstention."""
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            f"ReviewQueue needs a classifier with predict_proba, got {model!r}."
        )
    _, final = unwrap(model)
    if not hasattr(final, "classes_"):
        raise NotFittedError(f"ReviewQueue needs a fitted model, got {model!r}.")
    classes = check_labels(np.array(final.classes_), "the model's classes")
    is_ours = isinstance(final, BaseAbstainer)
    marker = final.abstain_label_ if is_ours else choose_marker("auto", classes)
    return classes, label_table(classes, marker)


def _check_batch(n_rows: int, capacity: int | None, stakes: Numbers) -> np.ndarray:
    """Return the (n_rows,) stakes."""
    if not n_rows:
        raise ValueError("X is empty.")
    if capacity is not None:
        check_number(capacity, "capacity", "[0, inf)", integer=True)
    stakes = np.ones(n_rows) if stakes is None else as_floats(stakes, "stakes")
    if stakes.shape != (n_rows,):
        raise ValueError(
            f"stakes must have one value per row, shape ({n_rows},), got {stakes.shape}."
        )
    if stakes.min() < 0:
        raise ValueError(f"stakes must not be negative, got {stakes.min()}.")
    return stakes


def _id_column(names: list[Id]) -> np.ndarray:
    """NumPy's own choice of type would turn 1 beside "a" into "1", and round huge ids."""
    column = np.array(names)
    return column if column.dtype.kind == "i" else np.array(names, dtype=object)


def _after_labels(state: State, tickets: list[Ticket], codes: np.ndarray) -> State:
    """Return the state after these rows' labels, as places among the known classes."""
    row, answer, error, chance = as_columns(tickets).values()
    audited = answer >= 0
    audits = (column[audited] for column in (row, answer != codes, error, chance))
    # Only the present model's own rows and classes can recalibrate it.
    n_classes = len(state["classes"])
    own_codes = np.full(len(state["known"]) + 1, -1)
    own_codes[state["places"]] = np.arange(n_classes)
    y = own_codes[codes]
    own = (row >= state["first_row"]) & (y >= 0)
    log_p = joined_log_p(list(compress(tickets, own))).reshape(-1, n_classes)
    labels = {"log_p": log_p, "y": y[own], "row": row[own], "chance": chance[own]}
    return state | {
        "ledger": _ledger.with_audits(state["ledger"], *audits),
        "recalibration": learn(state["recalibration"], labels),
        "silence": _silence.after_labels(state["silence"], audited, state["n_rows"] - row),
    }


def _warn_of_strays(names: list[Id], outcomes: np.ndarray) -> None:
    problems = {
        "repeated": "already have a label, which stands",
        "unknown": (
            "were never routed, or too long ago, so their labels are left out. An id must "
            "keep its type: '7' is not 7"
        ),
    }
    for outcome, problem in problems.items():
        if strays := list(compress(names, outcomes == outcome)):
            warn(f"The ids {shown(strays)} {problem}.")


def _warn_of_lost_labels(overdue: list[str], dropped: list[Id]) -> None:
    if overdue and LABEL_CHECK.get():
        warn(
            f"The labels of the {' and the '.join(overdue)} are overdue: none has come for "
            "thousands of rows. The queue cannot see a change without them, so its risk "
            "may be higher than it says. Pass them to feedback."
        )
    if dropped:
        warn(
            f"More than {MOST_WAITING:,} rows are waiting for a label, so the oldest are "
            "given up. status().n_dropped counts them."
        )
