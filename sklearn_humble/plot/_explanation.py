"""The columns and words that speak for and against one row's answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._inputs.checks import check_number
from .._inputs.containers import count_rows, take_rows
from .._inputs.types import Estimator, Features, Label, Seed
from ..inspection import explain
from ._shared import Axes, labelled_axes

_LONGEST = 32  # The characters of a value that are shown.


class ExplanationDisplay:
    """A bar for what each column adds to the probability of a row's answer.

    Each bar is named with the row's own value. The words that speak most for the answer
    stand below the columns.

    Parameters
    ----------
    explanation : :class:`~sklearn.utils.Bunch`
        What :func:`~sklearn_humble.inspection.explain` returns.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The columns' bars, from the largest effect down.
    word_bars_ : matplotlib BarContainer
        The words' bars, of which there may be none.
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
        toward: Label = None,
        features: Mapping[str, list[Any]] | None = None,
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
        random_state, toward, features : default=None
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
        found = explain(
            estimator,
            one,
            background,
            n_factors=5,
            random_state=random_state,
            toward=toward,
            features=features,
        )
        return cls(found).plot(ax, max_features=max_features, **kwargs)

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
        k = found.classes.tolist().index(found.factors["toward"][row])
        names = list(map(_label, found.feature_names, found.feature_values[row]))
        names, effects = _largest(names, found.contributions[row, :, k], max_features)
        axes, self.figure_ = labelled_axes(ax, "Change in probability", "")
        if ax is None:  # The names and values need more room than the default.
            self.figure_.set_figwidth(8)
            self.figure_.set_layout_engine("constrained")
        places = -np.arange(len(names), dtype=float)
        style = {"color": np.where(effects < 0, "C1", "C0").tolist()} | kwargs
        self.ax_, self.bars_ = axes, axes.barh(places, effects, **style)

        words = found.words[row][:max_features]
        # A gap of half a bar sets the words apart from the columns.
        below = places[-1] - 1.5 - np.arange(len(words))
        style = kwargs | {"color": "C2"}
        self.word_bars_ = axes.barh(below, [effect for *_, effect in words], **style)
        names += [f'the word "{_short(word)}" in {column}' for column, word, _ in words]

        for bars in self.bars_, self.word_bars_:
            axes.bar_label(bars, fmt="%+.3f", padding=3)
        axes.set_yticks(np.r_[places, below], names, parse_math=False)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.margins(x=0.25)
        axes.set_title(
            f"Probability of {found.classes[k]}: {found.probabilities[row, k]:.2f},\n"
            f"against {found.base_values[k]:.2f} in the background",
            parse_math=False,
        )
        return self


def _label(name: str, value: object) -> str:
    if isinstance(value, float) and abs(value) < 1e6:
        value = f"{value:g}"
    return f"{name}: {_short(str(value))}"


def _short(text: str) -> str:
    """Return the start of a text, on one line."""
    text = " ".join(text.split())
    if len(text) <= _LONGEST:
        return text
    return text[: _LONGEST - 3] + "..."


def _largest(names: list[str], effects: np.ndarray, n: int) -> tuple[list[str], np.ndarray]:
    """Return the n largest effects, and the sum of the others if there are several."""
    order = np.argsort(-abs(effects), kind="stable")
    if len(order) <= n + 1:
        return [names[j] for j in order], effects[order]
    shown = [*(names[j] for j in order[:n]), f"{len(order) - n} other columns"]
    return shown, np.append(effects[order[:n]], effects[order[n:]].sum())
