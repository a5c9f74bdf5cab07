"""What the displays share. matplotlib is imported only when one of them draws."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_consistent_length

from .._inputs.checks import import_extra
from .._inputs.labels import check_labels, encode
from .._inputs.types import Estimator, Features, Labels, Numbers
from .._rules.decisions import Confidence, confidences
from .._wrapping.nesting import outermost
from .._wrapping.reading import probabilities

# matplotlib's own types cannot be named without importing it.
Axes: TypeAlias = Any
Artist: TypeAlias = Any

# In units of the font's size: a generous letter, and a legend's key with its margins.
_LETTER, _KEY = 0.65, 5
_SHORTEST_LINE = 16
NO_BREAK = "\N{NO-BREAK SPACE}"  # A space at which a legend's line does not end.


def ranked_guesses(
    estimator: Estimator, X: Features, y: Labels, confidence: str | Confidence
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each best guess is right, and its confidence."""
    proba = probabilities(estimator, X)
    true = encode(check_labels(y), np.asarray(estimator.classes_))
    check_consistent_length(true, proba)
    return proba.argmax(axis=1) == true, confidences(confidence, proba)


def name_of(estimator: Estimator, given: str | None) -> str:
    """Return the given name, or that of the classifier inside pipelines and searches."""
    if given is not None:
        return given
    return type(outermost(estimator).model).__name__


def legend_name(given: object, stored: object) -> str:
    """Return the name for the legend: that given to ``plot``, or the display's own."""
    for name in (given, stored):
        if name is not None:
            return str(name)
    return "Classifier"


def labelled_axes(ax: Axes, xlabel: str, ylabel: str) -> tuple[Axes, Any]:
    (ax,) = panels(ax, xlabel, [ylabel])
    return ax, ax.figure


def panels(ax: Axes, xlabel: str, ylabels: list[str]) -> list[Axes]:
    """Return axes for each of `ylabels`, one above the other; those in `ax` come first."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", extra="plot", feature="A display")
        ax = pyplot.subplots()[1]
    axes = list(np.ravel(ax))
    while len(axes) < len(ylabels):
        axes += _panels_below(axes[-1], len(ylabels) - len(axes))
    axes = axes[: len(ylabels)]
    for panel, ylabel in zip(axes, ylabels, strict=True):
        panel.set_ylabel(ylabel)
    axes[-1].set_xlabel(xlabel)
    return axes


def _panels_below(ax: Axes, n_panels: int) -> list[Axes]:
    """Split the axes, unless an earlier display has already put panels below them."""
    if ax.get_subplotspec() is None:  # Axes that were placed by hand have no cell to split.
        return [ax.twinx()]
    lower = [other for other in ax.figure.axes if other.get_gid() == "lower-panel"]
    siblings = [other for other in lower if other.get_gridspec() is ax.get_gridspec()]
    if siblings and ax not in lower:
        return siblings
    grid = ax.get_subplotspec().subgridspec(n_panels + 1, 1, hspace=0.08)
    ax.set_subplotspec(grid[0])
    ax.set_xlabel("")
    added = [
        ax.figure.add_subplot(grid[i + 1], sharex=ax, gid="lower-panel")
        for i in range(n_panels)
    ]
    for upper in [ax, *added[:-1]]:
        upper.tick_params(labelbottom=False)
    return added


def draw(
    ax: Axes, x: Numbers, y: Numbers, label: str, given: dict[str, Any], **style: Any
) -> Artist:
    """Draw a line in the style, unless the user's keywords say otherwise."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    style = normalize_kwargs(style, Line2D) | normalize_kwargs(given, Line2D)
    (line,) = ax.plot(x, y, label=legend_text(ax, style.pop("label", label)), **style)
    ax.legend()
    return line


def legend_text(ax: Axes, label: object) -> str:
    """Return a label that shows whole and as written, on lines that fit the axes."""
    from matplotlib import rcParams
    from matplotlib.font_manager import FontProperties

    size = FontProperties(size=rcParams["legend.fontsize"]).get_size_in_points()
    width_in_points = ax.bbox.width * 72 / ax.figure.dpi
    room = width_in_points / size - _KEY
    width = max(int(room / _LETTER), _SHORTEST_LINE)
    text = "\n".join(textwrap.fill(line, width) for line in str(label).split("\n"))
    text = text.replace(NO_BREAK, " ")
    if text.startswith("_"):  # matplotlib would hide the label.
        text = f" {text}"
    return text.replace("$", r"\$")  # It would read $...$ as mathematics.


def shade(
    line: Artist, x: Numbers, low: Numbers, high: Numbers, step: str | None = None
) -> Artist:
    """Draw a band around a line, in its colour."""
    style = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
    return line.axes.fill_between(x, low, high, step=step, **style)


def even_starts(n_items: int, n_steps: int) -> np.ndarray:
    """Return the first item of each step, if they are pooled into at most `n_steps`."""
    n_steps = min(n_items, n_steps)
    return np.arange(n_steps) * n_items // n_steps


@contextmanager
def keeping_axis_limits(ax: Axes) -> Iterator[None]:
    """Draw without moving the limits of the axes, which other displays may share."""
    limits = ax.dataLim.frozen()
    yield
    ax.dataLim.set(limits)


def in_percent(*axes: Any) -> None:
    """Write the ticks of each axis as percentages, with no needless decimals."""

    def label(share: float, _: int) -> str:
        if share > 1 + 1e-9:  # The room for a legend may reach so far, but no share does.
            return ""
        return f"{100 * round(share, 9):g}%"

    for axis in axes:
        axis.set_major_formatter(label)


def legend_above_lines(ax: Axes, bottom: float = 0) -> None:
    """Put the legend in one row, and make room for it, as a low panel needs."""
    ax.legend(ncols=4, fontsize="small", loc="upper left", columnspacing=1)
    height = max(ax.dataLim.y1 - bottom, 0.01)
    ax.set_ylim(bottom, bottom + 1.35 * height)
