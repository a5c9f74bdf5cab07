"""The display of how a promise held, period by period."""

from typing import Any

import numpy as np

from .._inputs.names import shown
from .._inputs.types import State
from ..metrics._intervals import share_interval
from ._shared import Artist, Axes, draw, panels, shade

_PLACES = ("start", "stop", "n_rows", "coverage")
_COLUMNS = (*_PLACES, "expected_risk", "risk", "risk_low", "risk_high", "max_risk")
_MOST_STEPS = 16  # Finer steps would show mostly noise.


class BacktestDisplay:
    """The share of wrong answers in each period against its limit, and the coverage.

    A period is red where even the low end of its 95% interval is above the limit. Many
    short periods, such as the batches of a replay, are pooled into 16 steps.

    Parameters
    ----------
    periods : dict of ndarray, or a data frame
        What :func:`~sklearn_humble.model_selection.backtest` or
        :func:`~sklearn_humble.review.replay` returns, or a queue's ``history_``.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
        The steps, under ``"risk"`` and ``"coverage"``, and under ``"expected_risk"`` and
        ``"max_risk"`` where those are known.
    broken_ : ndarray of bool
        For each step, whether the limit was clearly broken.
    ax_ : matplotlib.axes.Axes
        The axes of the risk.
    axes_ : list of matplotlib.axes.Axes
        Those, and the axes of the coverage.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble import ThresholdAbstainer
    >>> from sklearn_humble.model_selection import backtest
    >>> X, y = make_classification(1200, class_sep=2, random_state=0)
    >>> y[900:] = 1 - y[900:]
    >>> model = ThresholdAbstainer(LogisticRegression(), max_risk=0.1, delta=None)
    >>> BacktestDisplay(backtest(model, X, y, cv=3)).plot().broken_.tolist()
    [False, False, True]
    """

    def __init__(self, periods: Any) -> None:
        self.periods = periods

    def plot(self, ax: Axes = None, **line_kwargs: Any) -> "BacktestDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or a pair of them, default=None
            Where to draw; by default in a new figure. Single axes are split in two.
        **line_kwargs : dict
            Passed to matplotlib's ``plot``, for the measured risk and the coverage.

        Returns
        -------
        self
            The display.
        """
        steps = _pooled(_read(self.periods))
        is_dated = steps["start"].dtype.kind == "M"
        ylabels = ["Wrong answers", "Rows answered"]
        self.axes_ = panels(ax, "" if is_dated else "Rows in time order", ylabels)
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        self.broken_ = steps["risk_low"] > steps["max_risk"]
        self.lines_ = self._draw_lines(steps, line_kwargs)
        self._mark_breaks(steps)
        _format_axes(self.axes_, is_dated)
        return self

    def _draw_lines(self, steps: State, given: State) -> dict[str, Artist]:
        x = np.column_stack([steps["start"], steps["stop"]]).ravel()
        y = {name: values.repeat(2) for name, values in steps.items()}
        risk = draw(self.ax_, x, y["risk"], "Measured", given)
        shade(risk, x, y["risk_low"], y["risk_high"], step="post")
        lines = {"risk": risk}
        others = {
            "expected_risk": ("Expected", {"color": risk.get_color(), "ls": ":"}),
            "max_risk": ("Limit", {"color": "black", "ls": "--"}),
        }
        for name, (label, style) in others.items():
            if not np.isnan(y[name]).all():
                lines[name] = draw(self.ax_, x, y[name], label, {}, **style)
        lines["coverage"] = draw(self.axes_[1], x, y["coverage"], "Measured", given)
        self.axes_[1].get_legend().remove()
        return lines

    def _mark_breaks(self, steps: State) -> None:
        spans = zip(steps["start"][self.broken_], steps["stop"][self.broken_], strict=True)
        for i, (start, stop) in enumerate(spans):
            label = None if i else "Limit broken"
            self.ax_.axvspan(start, stop, color="tab:red", alpha=0.15, lw=0, label=label)
        self.ax_.legend(ncols=2, fontsize="small")


def _read(periods: Any) -> State:
    """Return the columns as arrays, with dates for the ends if there are any."""
    names = list(getattr(periods, "columns", periods))
    if lacking := [name for name in _COLUMNS if name not in names]:
        raise ValueError(
            f"periods must be the result of backtest or replay, but lacks {shown(lacking)}."
        )
    columns = {name: np.asarray(periods[name]) for name in _COLUMNS}
    if not len(columns["start"]):
        raise ValueError("periods is empty: no rows have been decided yet.")
    if "n_audited" in names:
        columns["n_audited"] = np.asarray(periods["n_audited"])
    if "first_date" in names:
        first, last = np.asarray(periods["first_date"]), np.asarray(periods["last_date"])
        adjoins = np.append(columns["stop"][:-1] == columns["start"][1:], False)
        columns |= {"start": first, "stop": np.where(adjoins, np.roll(first, -1), last)}
    return columns


def _pooled(columns: State) -> State:
    """Return at most `_MOST_STEPS` periods, each of some consecutive ones."""
    if (n_periods := len(columns["start"])) <= _MOST_STEPS:
        return columns
    firsts = np.arange(_MOST_STEPS) * n_periods // _MOST_STEPS
    answers = columns["n_rows"] * columns["coverage"]

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.nan_to_num(values), firsts)

    def mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        whole = total(weight * ~np.isnan(values))
        return total(values * weight) / np.where(whole > 0, whole, np.nan)

    steps = {name: mean(columns[name], answers) for name in ("risk", "expected_risk")}
    # Of a queue's own history, only the audited answers are evidence.
    evidence = total(columns.get("n_audited", answers))
    low, high = share_interval(steps["risk"] * evidence, evidence)
    return steps | {
        "start": columns["start"][firsts],
        "stop": columns["stop"][np.append(firsts[1:], 0) - 1],
        "coverage": mean(columns["coverage"], columns["n_rows"]),
        "max_risk": mean(columns["max_risk"], columns["n_rows"]),
        "risk_low": low,
        "risk_high": high,
    }


def _format_axes(axes: list[Axes], is_dated: bool) -> None:
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.ticker import PercentFormatter

    # The room at the top is for the legend.
    axes[0].set_ylim(0, max(1.35 * axes[0].dataLim.y1, 0.01))
    axes[1].set_ylim(0, 1.05)
    for ax in axes:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        if is_dated:
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
