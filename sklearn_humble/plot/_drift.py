"""The display of what a drift monitor has seen."""

from typing import Any

import numpy as np

from .._inputs.types import Numbers
from ..metrics._intervals import share_interval
from ..monitor import DriftMonitor
from ._shared import (
    Artist,
    Axes,
    draw,
    even_starts,
    in_percent,
    legend_above_lines,
    panels,
    shade,
)

# The monitor's blocks of rows are pooled into steps, since finer ones show mostly noise.
_FEWEST_STEPS, _MOST_STEPS = 6, 60
# The audited errors that a step should have if the risk is at its limit.
_ERRORS_A_STEP = 8


class DriftDisplay:
    """Coverage and audited risk over the rows, with their limits and alarms.

    Each step pools some consecutive rows, and its band is a 95% interval. A single step
    beyond a limit can be chance: only an alarm allows for how often you look.

    Parameters
    ----------
    history : dict of ndarray
        The ``history_`` of a :class:`~sklearn_humble.monitor.DriftMonitor`.
    alarms : dict, default=None
        Its ``alarms_``.
    coverage, max_risk : float, default=None
        Its limits. The risk is drawn if it has a limit or any row was audited.
    tolerance : float, default=0.05
        How far the coverage may lie from `coverage`.

    Attributes
    ----------
    lines_, alarm_lines_ : dict of matplotlib.lines.Line2D
        The steps, and the alarms that rang, under ``"coverage"`` and ``"risk"``.
    ax_ : matplotlib.axes.Axes
        The axes of the coverage.
    axes_ : list of matplotlib.axes.Axes
        Those, and the axes of the risk if it is drawn.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from sklearn_humble.monitor import DriftMonitor
    >>> monitor = DriftMonitor(coverage=0.8).update([1, 0, -1] * 1000)
    >>> list(DriftDisplay.from_monitor(monitor).alarm_lines_)
    ['coverage']
    """

    def __init__(
        self,
        *,
        history: dict[str, np.ndarray],
        alarms: dict[str, int] | None = None,
        coverage: float | None = None,
        max_risk: float | None = None,
        tolerance: float = 0.05,
    ) -> None:
        self.history = history
        self.alarms = alarms
        self.coverage = coverage
        self.max_risk = max_risk
        self.tolerance = tolerance

    @classmethod
    def from_monitor(
        cls, monitor: DriftMonitor, *, ax: Axes = None, **line_kwargs: Any
    ) -> "DriftDisplay":
        """Plot what a monitor has seen so far.

        Parameters
        ----------
        monitor : DriftMonitor
            A monitor that has seen at least one row.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        DriftDisplay
            The display, drawn.
        """
        display = cls(
            history=monitor.history_,
            alarms=dict(monitor.alarms_),
            coverage=monitor.coverage,
            max_risk=monitor.max_risk,
            tolerance=monitor.tolerance,
        )
        return display.plot(ax, **line_kwargs)

    def plot(self, ax: Axes = None, **line_kwargs: Any) -> "DriftDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or a pair of them, default=None
            Where to draw; by default in a new figure. Single axes are split in two.
        **line_kwargs : dict
            Passed to matplotlib's ``plot``, for the steps.

        Returns
        -------
        self
            The display.
        """
        ends, n_audited = self.history["n_rows"], self.history["n_audited"]
        if len(ends) == 0:
            raise ValueError("The monitor has seen no rows yet. Call its update first.")
        has_risk = self.max_risk is not None or np.any(n_audited)
        ylabels = ["Coverage"]
        if has_risk:
            ylabels.append("Selective risk")
        self.axes_ = panels(ax, "Rows seen", ylabels)
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.lines_: dict[str, Artist] = {}
        self.alarm_lines_: dict[str, Artist] = {}

        limits = []
        if self.coverage is not None:
            limits = [self.coverage - self.tolerance, self.coverage + self.tolerance]
        n_rows = np.diff(ends, prepend=0)
        self._panel(self.ax_, "coverage", n_rows, _MOST_STEPS, limits, line_kwargs)
        if has_risk:
            limits, n_errors = [], np.sum(n_audited)
            if self.max_risk is not None:
                limits, n_errors = [self.max_risk], n_errors * self.max_risk
            n_steps = int(np.clip(n_errors / _ERRORS_A_STEP, _FEWEST_STEPS, _MOST_STEPS))
            self._panel(self.axes_[1], "risk", n_audited, n_steps, limits, line_kwargs)
        return self

    def _panel(
        self,
        ax: Axes,
        key: str,
        totals: Numbers,
        n_steps: int,
        limits: list[float],
        line_kwargs: dict[str, Any],
    ) -> None:
        """Draw the history's shares under `key`, each of which is of so many `totals`."""
        starts = even_starts(len(totals), n_steps)
        counts = np.add.reduceat(np.nan_to_num(self.history[key] * totals).round(), starts)
        totals = np.add.reduceat(totals, starts)
        block_edges = np.append(0, self.history["n_rows"])
        x = np.append(block_edges[starts], block_edges[-1])
        # There is one more edge than there are steps, so the first value stands twice.
        counts, totals = np.append(counts[0], counts), np.append(totals[0], totals)
        shares = counts / np.where(totals > 0, totals, np.nan)
        line = draw(ax, x, shares, "Measured", line_kwargs, drawstyle="steps-pre")
        self.lines_[key] = line
        shade(line, x, *share_interval(counts, totals), step="pre")
        label = "Limit"
        for limit in limits:
            if 0 <= limit <= 1:
                ax.axhline(limit, color="gray", ls="--", label=label)
                label = ""  # The legend needs it only once.
        if n_rows := (self.alarms or {}).get(key):
            label = f"Alarm at row {n_rows:,}"
            self.alarm_lines_[key] = ax.axvline(n_rows, color="tab:red", label=label)
        legend_above_lines(ax, bottom=np.clip(ax.dataLim.y0 - 0.05, 0, 1))
        in_percent(ax.yaxis)
