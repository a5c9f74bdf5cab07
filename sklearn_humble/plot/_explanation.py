"""The columns that speak for and against one row's likeliest class."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number
from .._inputs.containers import count_rows, take_rows
from .._inputs.types import Estimator, Features, Seed
from ..inspection import explain
from ._shared import Axes, labelled_axes


class ExplanationDisplay:
    """A bar for what each column adds to the probability of a row's likeliest class.

    Parameters
    ----------
    explanation : :class:`~sklearn.utils.Bunch`
        What :func:`~sklearn_humble.inspection.explain` returns.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The bars, from the largest effect down.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble.plot import ExplanationDisplay
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> display = ExplanationDisplay.from_estimator(GaussianNB().fit(X, y), X, X, row=120)
    >>> len(display.bars_)
    4
    """

    def __init__(self, explanation: Bunch) -> None:
        self.explanation = explanation

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Features,
        background: Features,
        *,
        row: int = 0,
        max_features: int = 10,
        random_state: Seed = None,
        ax: Axes = None,
        **kwargs: Any,
    ) -> "ExplanationDisplay":
        """Explain one row, and draw the result.

        Parameters
        ----------
        estimator : fitted classifier with ``predict_proba``
            The model to explain.
        X : array-like or frame of shape (n_samples, n_features)
            Rows in any form that the model takes.
        background : array-like or frame of shape (n_background, n_features)
            The rows to compare with.
        row : int, default=0
            The position in X of the row to explain.
        max_features : int, default=10
            The most columns with a bar of their own. The others share one.
        random_state : int, RandomState instance or None, default=None
            As in :func:`~sklearn_humble.inspection.explain`.
        ax : matplotlib Axes, default=None
            Where to draw; by default on a new figure.
        **kwargs : dict
            Passed on to matplotlib's ``barh``.

        Returns
        -------
        ExplanationDisplay
            The display, whose explanation is of that row alone.
        """
        check_number(row, "row", f"[0, {count_rows(X)})", integer=True)
        one = take_rows(X, np.array([row]))
        display = cls(explain(estimator, one, background, random_state=random_state))
        return display.plot(ax, max_features=max_features, **kwargs)

    def plot(
        self, ax: Axes = None, *, row: int = 0, max_features: int = 10, **kwargs: Any
    ) -> "ExplanationDisplay":
        """Draw the explanation of one row.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default on a new figure.
        row : int, default=0
            The position of the row among those that were explained.
        max_features : int, default=10
            The most columns with a bar of their own. The others share one.
        **kwargs : dict
            Passed on to matplotlib's ``barh``.

        Returns
        -------
        ExplanationDisplay
            This display.
        """
        found = self.explanation
        check_number(row, "row", f"[0, {len(found.contributions)})", integer=True)
        check_number(max_features, "max_features", "[1, inf)", integer=True)
        k = found.probabilities[row].argmax()
        names, effects = _largest(
            found.feature_names, found.contributions[row, :, k], max_features
        )
        axes, self.figure_ = labelled_axes(ax, "Change in probability", "")
        if ax is None:  # Column names are often longer than the default margin.
            self.figure_.set_layout_engine("constrained")
        places = -np.arange(len(names))
        style = {"color": np.where(effects < 0, "C1", "C0").tolist()} | kwargs
        self.ax_, self.bars_ = axes, axes.barh(places, effects, **style)
        axes.bar_label(self.bars_, fmt="%+.3f", padding=3)
        axes.set_yticks(places, names, parse_math=False)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.margins(x=0.18)
        axes.set_title(
            f"Probability of {found.classes[k]}: {found.probabilities[row, k]:.2f}, "
            f"against {found.base_values[k]:.2f} in the background",
            parse_math=False,
        )
        return self


def _largest(names: list[str], effects: np.ndarray, n: int) -> tuple[list[str], np.ndarray]:
    """Return the n largest effects, and the sum of the others if there are several."""
    order = np.argsort(-abs(effects), kind="stable")
    if len(order) <= n + 1:
        return [names[j] for j in order], effects[order]
    shown = [*(names[j] for j in order[:n]), f"{len(order) - n} other columns"]
    return shown, np.append(effects[order[:n]], effects[order[n:]].sum())
