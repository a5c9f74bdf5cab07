"""The display of how each limit held, period by period."""

from typing import Any, NamedTuple

import numpy as np

from .._inputs.containers import columns_in
from .._inputs.names import shown
from .._inputs.types import Features
from ..metrics._intervals import estimated_share, share_interval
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

_COLUMNS = (
    *("start", "stop", "n_rows", "coverage"),
    *("expected_risk", "risk", "risk_low", "risk_high", "max_risk"),
)
_MOST_STEPS = 16  # Finer steps would show mostly noise.
_MOST_PANELS = 4  # for limits other than the one on all answers
_PANEL_INCHES = 1.7


class _Series(NamedTuple):
    """A share with its interval and its limit, for each period."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    limit: np.ndarray
    n_rows: np.ndarray  # The share's denominator.
    n_known: np.ndarray  # Of a queue's own history, only the audited rows are known.

    @property
    def broken(self) -> np.ndarray:
        return self.low > self.limit

    def pooled(self, firsts: np.ndarray) -> "_Series":
        """Join the periods from each of `firsts` to the next."""
        if len(firsts) == len(self.value):
            return self
        value = _means(self.value, self.n_rows, firsts)
        # Related rows, or audits that still wait, tell less than their number. A period's
        # own interval shows how much less.
        periods = map(estimated_share, self.value, self.low, self.high)
        n_effective = np.fmin(self.n_known, [period.n_effective for period in periods])
        n_rows, n_known = _sums(self.n_rows, firsts), _sums(n_effective, firsts)
        limit = _means(self.limit, np.ones(len(self.limit)), firsts)
        return _Series(
            value, *share_interval(value * n_known, n_known), limit, n_rows, n_known
        )


class BacktestDisplay:
    """The share of wrong answers in each period against its limit, and the coverage.

    Limits on misses, by class or by group get a panel each, for the four that were broken
    most often. A period is red where even the low end of its 95% interval is above the
    limit. Many short periods, such as the batches of a replay, are pooled into 16 steps.

    Parameters
    ----------
    periods : dict of ndarray, or a data frame
        What :func:`~sklearn_humble.model_selection.backtest` or
        :func:`~sklearn_humble.review.replay` returns, or a queue's ``history_``.

    Attributes
    ----------
    lines_ : dict of matplotlib.lines.Line2D
        The steps, under ``"risk"`` and ``"coverage"``, and under ``"expected_risk"`` and
        ``"max_risk"`` where those are known. Those of other limits are under the names of
        their columns, such as ``"miss_fraud"`` and ``"max_miss_fraud"``.
    broken_ : ndarray of bool
        For each step, whether any limit was clearly broken.
    ax_ : matplotlib.axes.Axes
        The axes of the risk.
    axes_ : list of matplotlib.axes.Axes
        Those, the axes of the coverage, and those of the other limits.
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

    def __init__(self, periods: Features) -> None:
        self.periods = periods

    def plot(self, ax: Axes = None, **line_kwargs: Any) -> "BacktestDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or several of them, default=None
            Where to draw; by default in a new figure. Too few axes are split.
        **line_kwargs : dict
            Passed to matplotlib's ``plot``, for the measured shares.

        Returns
        -------
        self
            The display.
        """
        columns = _read(self.periods)
        firsts = even_starts(len(columns["start"]), _MOST_STEPS)
        spans = _spans(columns, firsts)
        limits = {name: series.pooled(firsts) for name, series in _series(columns).items()}
        self.broken_ = np.any([series.broken for series in limits.values()], axis=0)
        risk = limits.pop("risk")
        others = sorted(limits, key=lambda name: -limits[name].broken.sum())[:_MOST_PANELS]

        ylabels = ["Wrong answers", "Rows answered", *map(_ylabel, others)]
        self.axes_ = panels(ax, _xlabel(columns), ylabels)
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        if ax is None and others:
            self.figure_.set_figheight(_PANEL_INCHES * len(ylabels) + 1)
            self.figure_.subplots_adjust(top=0.97, bottom=0.08)
        self.lines_: dict[str, Artist] = {}
        x = spans.ravel()  # Each step has two ends, so each of its values is repeated.

        self._draw_series(self.ax_, "risk", "Measured", risk, spans, line_kwargs)
        answers = columns["n_rows"] * columns["coverage"]
        expected = _means(columns["expected_risk"], answers, firsts).repeat(2)
        if not np.isnan(expected).all():
            style = {"color": self.lines_["risk"].get_color(), "ls": ":"}
            self.lines_["expected_risk"] = draw(self.ax_, x, expected, "Expected", style)
        coverage = _means(columns["coverage"], columns["n_rows"], firsts).repeat(2)
        self.lines_["coverage"] = draw(self.axes_[1], x, coverage, "Measured", line_kwargs)
        for panel, name in zip(self.axes_[2:], others, strict=True):
            self._draw_series(panel, name, _subject(name), limits[name], spans, line_kwargs)
        _format_axes(self.axes_, is_dated="first_date" in columns)
        return self

    def _draw_series(
        self,
        ax: Axes,
        name: str,
        label: str,
        series: _Series,
        spans: np.ndarray,
        line_kwargs: dict[str, Any],
    ) -> None:
        x = spans.ravel()
        line = self.lines_[name] = draw(ax, x, series.value.repeat(2), label, line_kwargs)
        shade(line, x, series.low.repeat(2), series.high.repeat(2), step="post")
        if not np.isnan(series.limit).all():
            style = {"color": "black", "ls": "--"}
            self.lines_[f"max_{name}"] = draw(ax, x, series.limit.repeat(2), "Limit", style)
        words = "Limit broken"
        for start, stop in spans[series.broken]:
            ax.axvspan(start, stop, color="tab:red", alpha=0.15, lw=0, label=words)
            words = ""  # The legend needs it only once.


def _read(periods: Features) -> dict[str, np.ndarray]:
    names = columns_in(periods) or list(periods)
    if lacking := [name for name in _COLUMNS if name not in names]:
        raise ValueError(
            f"periods must be the result of backtest or replay, but lacks {shown(lacking)}."
        )
    if not len(periods["start"]):
        raise ValueError("periods is empty: no rows have been decided yet.")
    return {name: np.asarray(periods[name]) for name in names}


def _series(columns: dict[str, np.ndarray]) -> dict[str, _Series]:
    """Return the risk, and each other share that has a limit, by the name of its column."""
    answers = columns["n_rows"] * columns["coverage"]
    found = {
        "risk": _Series(
            value=columns["risk"],
            low=columns["risk_low"],
            high=columns["risk_high"],
            limit=columns["max_risk"],
            n_rows=answers,
            n_known=columns.get("n_audited", answers),
        )
    }
    # Any other share, such as "miss_fraud", comes with four columns that have a prefix.
    for name in columns:
        others = [f"{prefix}_{name}" for prefix in ("low", "high", "max", "n")]
        if set(others) <= columns.keys():
            low, high, limit, n_rows = (columns[other] for other in others)
            if not np.isnan(limit).all():
                found[name] = _Series(columns[name], low, high, limit, n_rows, n_rows)
    return found


def _spans(columns: dict[str, np.ndarray], firsts: np.ndarray) -> np.ndarray:
    """Return the (n_steps, 2) ends of the steps, as dates if there are any."""
    start, stop = columns["start"], columns["stop"]
    if "first_date" in columns:
        # A step lasts until the next begins, unless rows were left out between them.
        adjoins = np.append(stop[:-1] == start[1:], False)
        start = columns["first_date"]
        stop = np.where(adjoins, np.roll(start, -1), columns["last_date"])
    lasts = np.append(firsts[1:], len(start)) - 1
    return np.column_stack([start[firsts], stop[lasts]])


def _sums(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.nan_to_num(values), firsts)


def _means(values: np.ndarray, weight: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Return the weighted mean from each of `firsts` to the next, without the NaNs."""
    if len(firsts) == len(values):
        return values
    whole = _sums(weight * ~np.isnan(values), firsts)
    return _sums(values * weight, firsts) / np.where(whole > 0, whole, np.nan)


def _xlabel(columns: dict[str, np.ndarray]) -> str:
    words = []
    if "first_date" not in columns:
        words.append("Rows in time order.")
    if "gap" in columns:
        rows = np.median(columns["gap"])
        words.append(f"Training stops about {rows:,.0f} rows before each period.")
    return " ".join(words).removesuffix(".")


def _ylabel(name: str) -> str:
    if name.startswith("miss_"):
        return "Missed"
    return "Wrong answers"


def _subject(name: str) -> str:
    """Turn the name of a column into the rows that its share is of."""
    if name.startswith("miss_"):
        return f"True class: {name.removeprefix('miss_')}"
    if name.startswith("class_risk_"):
        return f"Answer: {name.removeprefix('class_risk_')}"
    return f"All answers {name.removeprefix('risk')}"


def _format_axes(axes: list[Axes], is_dated: bool) -> None:
    from matplotlib.dates import ConciseDateFormatter

    for ax in axes:
        if ax is axes[1]:  # The coverage.
            ax.get_legend().remove()
            ax.set_ylim(0, 1.05)
        else:
            legend_above_lines(ax)
        in_percent(ax.yaxis)
        if is_dated:
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
