"""Watch a model in use, and ring when its coverage or its risk has drifted."""

import threading
from collections.abc import Sized

import numpy as np

from ._estimator.saving import Versioned
from ._inputs.audits import Batch, read_batch
from ._inputs.checks import check_number
from ._inputs.types import Label, Labels, State
from ._rules.drift import advance, new_test
from .metrics._tally import add_to_tally, new_tally

__all__ = ["DriftMonitor"]

_PARAMETERS = ("coverage", "max_risk", "tolerance", "delta", "abstain_label")
_LOCK = threading.Lock()  # One for all, since a lock cannot be saved.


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
        self._tally = new_tally(n_counts=4)
        self._example = np.empty(0)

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
        if not _is_empty(y_pred, y_true):
            with _LOCK:
                self._record(self._read(y_pred, y_true))
        return self

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """The coverage and the audited risk, block by block."""
        n_rows, n_answered, n_audited, n_wrong = self._tally["counts"].T
        with np.errstate(invalid="ignore"):
            return {
                "n_rows": np.cumsum(n_rows),
                "coverage": n_answered / n_rows,
                "n_audited": n_audited.copy(),
                "risk": n_wrong / n_audited,
            }

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._parameters().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def _n_rows(self) -> int:
        return int(self._tally["counts"][:, 0].sum())

    def _parameters(self) -> State:
        return {name: getattr(self, name) for name in _PARAMETERS}

    def _new_tests(self) -> dict[str, State]:
        """Return a test for each event whose rate has a limit. They share `delta`."""
        check_number(self.tolerance, "tolerance", "[0, 1)")
        check_number(self.delta, "delta", "(0, 1)")
        marker = self.abstain_label
        if not np.isscalar(marker) or marker != marker:
            raise ValueError(f"abstain_label must be a string or a number, got {marker!r}.")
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
        return {
            event: new_test(limits[event], self.delta / len(limits)) for event in limits
        }

    def _read(self, y_pred: Labels, y_true: Labels) -> Batch:
        for name, value in self._started_with.items():
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} was changed from {value!r} to {getattr(self, name)!r}, but "
                    "the evidence so far is about the old value. Start a new DriftMonitor."
                )
        return read_batch(y_pred, y_true, self.abstain_label, self._example)

    def _record(self, batch: Batch) -> None:
        every = np.ones_like(batch.answered)
        rows = self._n_rows + np.arange(len(every))
        streams = {
            "answered": ("coverage", batch.answered, every),
            "abstained": ("coverage", ~batch.answered, every),
            "wrong": ("risk", batch.wrong, batch.audited),
        }
        tests, rang = {}, []
        for event, test in self._tests.items():
            alarm, happened, counted = streams[event]
            if alarm not in self.alarms_:
                tests[event], position = advance(test, happened[counted])
                if position is not None:
                    rang.append((int(rows[counted][position]) + 1, alarm))
        alarms = dict(self.alarms_)
        for n_rows, alarm in sorted(rang):
            alarms.setdefault(alarm, n_rows)
        marks = [every, batch.answered, batch.audited, batch.wrong]
        tally = add_to_tally(self._tally, rows, marks)
        # One step, so that an interruption cannot leave half a batch behind.
        vars(self).update(
            alarms_=alarms, _tests=tests, _tally=tally, _example=batch.example
        )


def _is_empty(y_pred: Labels, y_true: Labels) -> bool:
    """Tell a batch of no rows, as on a quiet day."""
    given = [y_pred] if y_true is None else [y_pred, y_true]
    return all(isinstance(labels, Sized) and len(labels) == 0 for labels in given)
