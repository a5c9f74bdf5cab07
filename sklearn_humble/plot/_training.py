"""The display of a network's training history."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from .._inputs.checks import check_option
from .._inputs.types import Estimator
from .._wrapping.nesting import innermost
from ._shared import Artist, Axes, draw, panels

_STYLES = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)))


class TrainingDisplay:
    """What a :class:`~sklearn_humble.HumbleMLPClassifier` recorded in each epoch.

    Losses are drawn above, and shares such as the coverage below. The held-out loss, where
    there is one, is drawn with the loss, and a dotted line marks the best epoch. Each
    model has a colour, and each quantity a line style.

    The two losses are not on one scale. The training loss gives credit for abstaining once
    the warm-up ends, and the held-out loss is the plain log-loss of the probabilities.

    Parameters
    ----------
    history : dict of lists
        A model's ``history_``.
    best_epoch : int, default=None
        The epoch, counted from 1, whose weights the model kept.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        One line for each quantity that was asked for.
    ax_ : matplotlib.axes.Axes
        The upper axes, or the only ones.
    axes_ : list of matplotlib.axes.Axes
        All the axes: two if both losses and shares are drawn.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_humble import HumbleMLPClassifier
    >>> model = HumbleMLPClassifier(max_iter=30).fit(*load_iris(return_X_y=True))
    >>> len(TrainingDisplay.from_estimator(model, quantities=["loss", "mean_r"]).lines_)
    2
    """

    _QUANTITIES = ("loss", "coverage", "objective")

    def __init__(
        self,
        *,
        history: dict[str, list[float]],
        best_epoch: int | None = None,
        name: str | None = None,
    ) -> None:
        self.history = history
        self.best_epoch = best_epoch
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        *,
        quantities: str | Sequence[str] = _QUANTITIES,
        name: str | None = None,
        ax: Axes = None,
        **line_kwargs: Any,
    ) -> "TrainingDisplay":
        """Plot a fitted network's ``history_``.

        Parameters
        ----------
        estimator : HumbleMLPClassifier
            A fitted network, also inside a pipeline, a search or a wrapper.
        quantities : str or list of str, default=("loss", "coverage", "objective")
            The keys of the history to draw.
        name : str, default=None
            The name in the legend.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        TrainingDisplay
            The display, drawn.
        """
        network = innermost(estimator).model
        if not hasattr(network, "history_"):
            raise ValueError(
                f"{type(network).__name__} has no history_. Pass a fitted "
                "HumbleMLPClassifier, or a model that wraps one."
            )
        best_epoch = getattr(network, "best_epoch_", None)
        display = cls(history=network.history_, best_epoch=best_epoch, name=name)
        return display.plot(ax, quantities=quantities, **line_kwargs)

    def plot(
        self,
        ax: Axes = None,
        *,
        quantities: str | Sequence[str] = _QUANTITIES,
        name: str | None = None,
        **line_kwargs: Any,
    ) -> "TrainingDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or a pair of them, default=None
            Where to draw; by default in a new figure. Single axes are split in two if
            both losses and shares are drawn.
        quantities : str or list of str, default=("loss", "coverage", "objective")
            The keys of the history to draw.
        name : str, default=None
            The name in the legend; by default the display's own.
        **line_kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        self
            The display.
        """
        asked = [quantities] if isinstance(quantities, str) else list(quantities)
        for key in asked or [""]:  # An empty list is refused too.
            check_option(key, "Each of quantities", self.history)
        groups = self._groups(asked)
        self.axes_ = panels(ax, "Epoch", list(groups))
        self.ax_, self.figure_ = self.axes_[0], self.axes_[0].figure
        if name is None:
            name = self.name
        is_alone = sum(map(len, groups.values())) == 1
        lines: dict[str, Artist] = {}
        color = None  # matplotlib picks the first line's, and the others follow it.
        for panel, keys in zip(self.axes_, groups.values(), strict=True):
            for key, style in zip(keys, cycle(_STYLES)):
                values = np.array(self.history[key], dtype=float)
                known = np.flatnonzero(~np.isnan(values))
                label = _label(name, key, is_alone)
                lines[key] = draw(
                    panel, known + 1, values[known], label, line_kwargs, ls=style, c=color
                )
                color = lines[key].get_color()
            if self.best_epoch is not None:
                mark = panel.axvline(self.best_epoch, color=color, ls=":")
                if panel is self.ax_:
                    mark.set_label(f"best epoch ({self.best_epoch})")
                    panel.legend()
        self.ax_.locator_params(axis="x", integer=True)
        self.lines_ = [lines[key] for key in asked]
        return self

    def _groups(self, asked: list[str]) -> dict[str, list[str]]:
        """Return the keys to draw in each panel, by the panel's label."""
        losses = [key for key in asked if key.endswith("loss")]
        shares = [key for key in asked if key not in losses]
        held_out = np.array(self.history.get("held_out_loss", []), dtype=float)
        if losses == ["loss"] and not np.isnan(held_out).all():
            losses.append("held_out_loss")
        groups = {"Loss": losses, ", ".join(shares): shares}
        return {label: keys for label, keys in groups.items() if keys}


def _label(name: str | None, key: str, is_only_line: bool) -> str:
    if name is None:
        return key
    if is_only_line:
        return name
    return f"{name}, {key}"
