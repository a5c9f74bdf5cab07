"""Watch a model in use, and ring when its coverage or its risk has drifted."""

import threading
from collections.abc import Sized
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_expit, logit

from ._block_sums import BlockSums
from ._estimator.saving import Versioned
from ._inputs.checks import check_number
from ._inputs.labels import check_same_type
from ._inputs.plain import saved
from ._inputs.types import Label, Labels
from .metrics._outcomes import RowOutcomes, check_marker, read_outcomes

__all__ = ["DriftMonitor"]

_PARAMETERS = ("coverage", "max_risk", "tolerance", "delta", "abstain_label")
_LOCK = threading.Lock()  # One for all monitors, since a lock cannot be saved.
# The rises in log-odds that are bet on. Any rise between them is near enough to one.
_RISES = 2.0 ** np.arange(-6, 3)
# The stakes after outcome t sum to log(_HEAD_START) / log(_HEAD_START + t). That falls
# so slowly that a change after months is found almost as soon as one on the first day.
_HEAD_START = 100
# A limit of 0 has no log-odds. Raising it can only make an alarm rarer.
_LEAST_LIMIT = 1e-12
_CHUNK = 2**14  # Outcomes that are tested at once, which bounds the memory.
_MOST_BLOCKS = 512


class DriftMonitor(Versioned):
    """Ring when a model answers too few or too many rows, or is wrong too often.

    The monitor reads only predictions and the labels of audited rows, so it can watch a
    model that is served elsewhere. You may look at it after every batch, for as long
    as you like: while the model stays within its limits, the chance that any alarm ever
    rings is at most `delta`. The result does not depend on how the rows are batched.

    See :doc:`/going_live`.

    Parameters
    ----------
    coverage : float in [0, 1], default=None
        The share of rows that the model is meant to answer. None leaves it unwatched.
    max_risk : float in (0, 1), default=None
        The highest acceptable share of wrong answers. None leaves it unwatched.
    tolerance : float in [0, 1), default=0.05
        How far the coverage may lie from `coverage`, either way.
    delta : float in (0, 1), default=0.05
        The chance of any false alarm over the monitor's whole life, for both alarms
        together.
    abstain_label : str or number, default="auto"
        The marker of an abstention: by default -1 among numbers and ``"abstain"`` among
        strings. For any other, pass the model's ``abstain_label_``.

    Attributes
    ----------
    alarms_ : dict
        Maps ``"coverage"`` or ``"risk"`` to the number of rows seen when that alarm
        rang. It is empty until then. An alarm stays on.
    history_ : dict of ndarray
        One entry for each block of consecutive rows: ``"n_rows"`` seen at its end, its
        ``"coverage"``, its ``"n_audited"`` answers and their ``"risk"`` (NaN without
        any). Blocks have 100 rows at first, and double so that there are at most 512.

    Examples
    --------
    >>> from sklearn_humble.monitor import DriftMonitor
    >>> monitor = DriftMonitor(coverage=0.8)
    >>> monitor.update(["good", "bad", "good", "good", "abstain"] * 200).alarms_
    {}
    >>> monitor.update(["good", "abstain"] * 200).alarms_
    {'coverage': 1...}
    """

    def __init__(
        self,
        *,
        coverage: float | None = None,
        max_risk: float | None = None,
        tolerance: float = 0.05,
        delta: float = 0.05,
        abstain_label: Label = "auto",
    ) -> None:
        self.coverage = coverage
        self.max_risk = max_risk
        self.tolerance = tolerance
        self.delta = delta
        self.abstain_label = abstain_label
        self.alarms_: dict[str, int] = {}
        self._tests = self._new_tests()
        self._started_with = self._parameters()
        # The counts of rows, of answers, of audited answers and of wrong ones.
        self._tally = BlockSums.empty(4, _MOST_BLOCKS)
        self._example = np.empty(0)  # One earlier answer, whose type the later ones share.

    def update(self, y_pred: Labels, y_true: Labels = None) -> "DriftMonitor":
        """Take the next rows, in the order in which they were predicted. It is thread-safe.

        Parameters
        ----------
        y_pred : array-like of shape (n_samples,)
            The model's answers and abstentions.
        y_true : array-like of shape (n_samples,), default=None
            The true labels, with None, NaN, ``pd.NA``, null or a blank where a row was not
            audited. The audited rows must be a random sample of the answers. The label
            of an abstention is not used.

        Returns
        -------
        self
            The monitor. A batch that is refused leaves it as it was.
        """
        if _is_empty(y_pred) and (y_true is None or _is_empty(y_true)):
            return self
        with _LOCK:
            self._check_unchanged()
            batch = read_outcomes(y_true, y_pred, self.abstain_label, allow_missing=True)
            if len(batch.answers) and len(self._example):
                check_same_type(
                    batch.answers, self._example, "y_pred", "the earlier batches"
                )
            self._record(batch)
        return self

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """The coverage and the audited risk, block by block."""
        counts = self._tally.sums.astype(np.int64)
        n_rows, n_answered, n_audited, n_wrong = counts[:, counts.any(axis=0)]
        with np.errstate(invalid="ignore"):
            return {
                "n_rows": np.cumsum(n_rows),
                "coverage": n_answered / n_rows,
                "n_audited": n_audited,
                "risk": n_wrong / n_audited,
            }

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def _parameters(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _PARAMETERS}

    def _new_tests(self) -> dict[str, "_RateTest"]:
        """Return a test for each event whose rate has a limit. They share `delta`."""
        check_number(self.tolerance, "tolerance", "[0, 1)")
        check_number(self.delta, "delta", "(0, 1)")
        check_marker(self.abstain_label)
        limits = {}
        if self.coverage is not None:
            check_number(self.coverage, "coverage", "[0, 1]")
            shares = {"answered": self.coverage, "abstained": 1 - self.coverage}
            limits = {event: share + self.tolerance for event, share in shares.items()}
            limits = {event: limit for event, limit in limits.items() if limit < 1}
            if not limits:
                raise ValueError(
                    f"coverage={self.coverage} with tolerance={self.tolerance} allows "
                    "every share of answers. Lower the tolerance."
                )
        if self.max_risk is not None:
            check_number(self.max_risk, "max_risk", "(0, 1)")
            limits["wrong"] = self.max_risk
        if not limits:
            raise ValueError("Give coverage, max_risk or both: there is nothing to watch.")
        delta = float(self.delta) / len(limits)
        return {e: _RateTest(max(float(limits[e]), _LEAST_LIMIT), delta) for e in limits}

    def _check_unchanged(self) -> None:
        for name, value in self._started_with.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} was changed from {value!r} to {getattr(self, name)!r}, but "
                    "the evidence so far is about the old value. Start a new DriftMonitor."
                )

    def _record(self, batch: RowOutcomes) -> None:
        every, audited = np.ones_like(batch.answered), batch.answered & batch.labelled
        rows_by_block, *_ = self._tally.sums
        rows = int(rows_by_block.sum()) + np.arange(len(every))
        # For each event: its alarm, the rows where it happened, and those where it could.
        streams = {
            "answered": ("coverage", batch.answered, every),
            "abstained": ("coverage", ~batch.answered, every),
            "wrong": ("risk", batch.wrong, audited),
        }
        tests, rang = {}, []
        for event, test in self._tests.items():
            alarm, happened, counted = streams[event]
            if alarm not in self.alarms_:
                tests[event], position = test.advance(happened[counted])
                if position is not None:
                    rang.append((int(rows[counted][position]) + 1, alarm))
        alarms = dict(self.alarms_)
        for n_rows, alarm in sorted(rang):
            alarms.setdefault(alarm, n_rows)
        tally = self._tally.plus(
            rows, np.array([every, batch.answered, audited, batch.wrong])
        )
        example = batch.answers[:1].copy() if len(batch.answers) else self._example
        # One step, so that an interruption cannot leave half a batch behind.
        vars(self).update(alarms_=alarms, _tests=tests, _tally=tally, _example=example)


def _is_empty(labels: Labels) -> bool:
    return isinstance(labels, Sized) and len(labels) == 0


@saved
@dataclass(frozen=True)
class _RateTest:
    """A test that the rate of an event stays under a limit, valid however often it is read.

    A bet on a higher rate multiplies its stake by the likelihood ratio of each outcome.
    While the true rate is at most the limit, no bet gains on average. New bets start at
    every outcome, and the stakes of all time sum to 1, so by Ville's inequality the chance
    that they are ever worth ``1 / delta`` together is at most ``delta``.
    """

    limit: float
    delta: float
    n_seen: int = 0
    n_events: int = 0
    # For each rise, the log of the sum of stake / (likelihood ratio when it started).
    log_stakes: np.ndarray = field(default_factory=lambda: np.full(len(_RISES), -np.inf))

    def advance(self, events: np.ndarray) -> tuple["_RateTest", int | None]:
        """Return the test after (n,) boolean outcomes, and where it first rejects."""
        test = self
        for start in range(0, len(events), _CHUNK):
            test, worth = test.bet(events[start : start + _CHUNK])
            if (rejected := np.flatnonzero(worth >= 1 / self.delta)).size:
                return test, start + int(rejected[0])
        return test, None

    def bet(self, events: np.ndarray) -> tuple["_RateTest", np.ndarray]:
        """Return the test after these outcomes, and what all bets are worth after each.

        The ratios come from whole counts and the stakes are summed in order, so that not
        even the rounding depends on where a batch ends.
        """
        n_seen = self.n_seen + np.arange(len(events) + 1)
        n_events = self.n_events + np.append(0, np.cumsum(events))
        null = logit(self.limit)
        rival = null + _RISES[:, None]
        # (rises, n + 1): the log-likelihood ratio of the rival to the limit, so far.
        log_ratio = n_events * (log_expit(rival) - log_expit(null))
        log_ratio += (n_seen - n_events) * (log_expit(-rival) - log_expit(-null))
        # stake(t) = log(_HEAD_START) * (1 / log(t) - 1 / log(t + 1)), which sums to 1.
        t = n_seen[:-1] + float(_HEAD_START)
        stakes = np.log(_HEAD_START) * np.log1p(1 / t) / (np.log(t) * np.log(t + 1))
        # A bet is worth its stake times the ratio now, over the ratio when it started.
        started = np.log(stakes) - log_ratio[:, :-1]
        log_stakes = np.logaddexp.accumulate(np.c_[self.log_stakes, started], axis=1)
        with np.errstate(over="ignore", under="ignore"):
            worth = np.exp(log_stakes + log_ratio)[:, 1:].mean(axis=0)
        after = replace(
            self,
            n_seen=int(n_seen[-1]),
            n_events=int(n_events[-1]),
            log_stakes=log_stakes[:, -1].copy(),
        )
        return after, worth
