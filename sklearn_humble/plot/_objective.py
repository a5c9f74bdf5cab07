"""The display of the objective against gamma."""

from typing import Any

import numpy as np

from .._inputs.checks import as_floats
from .._inputs.types import Estimator, Features, Labels, Numbers, Weights
from ..metrics import risk_coverage_curve
from ._shared import (
    Artist,
    Axes,
    draw,
    keeping_axis_limits,
    labelled_axes,
    legend_name,
    name_of,
    ranked_guesses,
    shade,
)


class ObjectiveDisplay:
    """The objective against gamma, for a model that abstains below confidence gamma.

    The model is not refitted. Two lines show what it must beat: always answering, and
    always abstaining. The shade between them and the curve is what choosing rows gains.
    The view starts at the gamma where the model begins to abstain.

    Parameters
    ----------
    gammas, objective : ndarray of shape (n_gammas,)
        The points of the curve.
    accuracy : float
        The objective of always answering.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    line_, always_answer_, always_abstain_ : matplotlib.lines.Line2D
        The curve and the two lines. Models on the same axes share the last.
    ax_ : matplotlib.axes.Axes
        Its axes.
    figure_ : matplotlib.figure.Figure
        Its figure.

    Examples
    --------
    >>> display = ObjectiveDisplay.from_predictions([1, 0], [0.9, 0.6], gammas=[0.5, 0.8])
    >>> display.objective
    array([0.5, 0.9])
    """

    def __init__(
        self,
        *,
        gammas: Numbers,
        objective: Numbers,
        accuracy: float,
        name: str | None = None,
    ) -> None:
        self.gammas = gammas
        self.objective = objective
        self.accuracy = accuracy
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Features,
        y: Labels,
        *,
        gammas: Numbers = None,
        sample_weight: Weights = None,
        name: str | None = None,
        ax: Axes = None,
        **line_kwargs: Any,
    ) -> "ObjectiveDisplay":
        """Plot the curve of a fitted classifier's top probability on new rows.

        Parameters
        ----------
        estimator : fitted classifier with ``predict_proba``
            Any classifier, pipeline or search.
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows that the estimator was not fitted on.
        y : array-like of shape (n_samples,)
            Their true labels.
        gammas : array-like of shape (n_gammas,), default=None
            The values of gamma to draw; by default 101 from 0 to 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        name : str, default=None
            The name in the legend; by default the class of the final classifier.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        ObjectiveDisplay
            The display, drawn.
        """
        return cls.from_predictions(
            *ranked_guesses(estimator, X, y, "max_proba"),
            gammas=gammas,
            sample_weight=sample_weight,
            name=name_of(estimator, name),
            ax=ax,
            **line_kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        correct: Numbers,
        confidence: Numbers,
        *,
        gammas: Numbers = None,
        sample_weight: Weights = None,
        name: str | None = None,
        ax: Axes = None,
        **line_kwargs: Any,
    ) -> "ObjectiveDisplay":
        """Plot the curve from whether each best guess is right, and its probability.

        Parameters
        ----------
        correct : array-like of bool, of shape (n_samples,)
            Whether the model's best guess is right.
        confidence : array-like of shape (n_samples,)
            The probability of that guess.
        gammas : array-like of shape (n_gammas,), default=None
            The values of gamma to draw; by default 101 from 0 to 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        name : str, default=None
            The name in the legend.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        ObjectiveDisplay
            The display, drawn.
        """
        if gammas is None:
            gammas = np.linspace(0, 1, 101)
        gammas = np.sort(as_floats(gammas, "gammas"), axis=None)
        coverage, risk, thresholds = risk_coverage_curve(
            correct, confidence, sample_weight=sample_weight
        )
        for what, values in {"gammas": gammas, "confidence": thresholds}.items():
            if (outside := (values < 0) | (values > 1 + 1e-6)).any():
                raise ValueError(f"{what} must lie in [0, 1], got {values[outside][0]}.")
        # The thresholds fall. A gamma that is above them all has a coverage of 0.
        n_passed = np.searchsorted(-thresholds, -gammas, side="right")
        answered, wrong = np.append(0, coverage)[n_passed], np.append(0, risk)[n_passed]
        objective = answered * (1 - wrong) + (1 - answered) * gammas
        display = cls(gammas=gammas, objective=objective, accuracy=1 - risk[-1], name=name)
        return display.plot(ax, **line_kwargs)

    def plot(
        self, ax: Axes = None, *, name: str | None = None, **line_kwargs: Any
    ) -> "ObjectiveDisplay":
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw; by default in a new figure.
        name : str, default=None
            The name in the legend; by default the display's own.
        **line_kwargs : dict
            Passed to matplotlib's ``plot``, for the curve.

        Returns
        -------
        self
            The display.
        """
        xlabel = "gamma, what an abstention is worth"
        self.ax_, self.figure_ = labelled_axes(ax, xlabel, "Objective")
        gammas, objective = np.asarray(self.gammas), np.asarray(self.objective)
        label, ends = legend_name(name, self.name), [gammas.min(), gammas.max()]
        # Always abstaining falls to 0, and at its scale any good model is a flat line.
        with keeping_axis_limits(self.ax_):
            self.always_abstain_ = _always_abstain(self.ax_, ends)
            self.line_ = draw(self.ax_, gammas, objective, label, line_kwargs)
            style = {"color": self.line_.get_color(), "ls": ":"}
            self.always_answer_ = draw(
                self.ax_, ends, [self.accuracy] * 2, f"{label}, always answer", style
            )
            shade(self.line_, gammas, np.maximum(gammas, self.accuracy), objective)

        abstains = ~np.isclose(objective, self.accuracy)
        first = max(abstains.argmax() - 1, 0)  # This is 0 too if it never abstains.
        self.ax_.update_datalim(np.column_stack([gammas, objective])[first:])
        self.ax_.update_datalim([(ends[1], self.accuracy)])
        return self


def _always_abstain(ax: Axes, ends: list[float]) -> Artist:
    """Return the diagonal, which only the first display on these axes draws."""
    for line in ax.lines:
        if line.get_gid() == "always-abstain":
            return line
    style = {"color": "gray", "ls": "--", "gid": "always-abstain"}
    return draw(ax, ends, ends, "Always abstain", style)
