"""The display of selective risk against coverage."""

from typing import Any

import numpy as np

from .._estimator.base import BaseAbstainer
from .._inputs.labels import check_labels, encode
from .._inputs.types import Estimator, Features, Labels, Numbers, Weights
from .._inputs.weights import check_weights
from .._rules.decisions import Confidence
from .._wrapping.nesting import limits_of, outermost
from .._wrapping.reading import predicted_codes
from ..metrics import aurc, risk_coverage_curve
from ..metrics._intervals import share_interval
from ._shared import (
    NO_BREAK,
    Artist,
    Axes,
    draw,
    in_percent,
    keeping_axis_limits,
    labelled_axes,
    legend_name,
    name_of,
    ranked_guesses,
    shade,
)

_BAND_POINTS = 400  # More than the eye can tell apart.


class RiskCoverageDisplay:
    """Selective risk against coverage, as the threshold on a confidence falls.

    A band gives the 95% interval of the risk at each coverage, taken by itself. The risk
    of the first few rows is mostly chance, so the band starts where it is as narrow as at
    full coverage, or at half of the rows. The curve before it does not set the scale. For
    an abstainer, a dot marks what it does on these rows, and a dashed line its target.

    Parameters
    ----------
    coverage, risk : ndarray of shape (n_thresholds,)
        As from :func:`~sklearn_humble.metrics.risk_coverage_curve`.
    aurc : float, default=None
        The area to show in the legend.
    n_answered : ndarray of shape (n_thresholds,), default=None
        The number of rows behind each risk, for the band. None draws no band.
    operating_point : tuple of two floats, default=None
        The coverage and the risk to mark.
    target : dict, default=None
        A ``"coverage"`` or a ``"max_risk"`` to draw as a line.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The curve.
    band_ : matplotlib.collections.PolyCollection or None
        Its band.
    point_, target_line_ : matplotlib.lines.Line2D or None
        The operating point and the target.
    ax_ : matplotlib.axes.Axes
        Their axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> display = RiskCoverageDisplay.from_predictions([1, 1, 0], [0.9, 0.8, 0.6])
    >>> display.risk
    array([0. , 0. , 0.333...])
    """

    def __init__(
        self,
        *,
        coverage: Numbers,
        risk: Numbers,
        aurc: float | None = None,
        n_answered: Numbers = None,
        operating_point: tuple[float, float] | None = None,
        target: dict[str, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.coverage = coverage
        self.risk = risk
        self.aurc = aurc
        self.n_answered = n_answered
        self.operating_point = operating_point
        self.target = target
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Estimator,
        X: Features,
        y: Labels,
        *,
        confidence: str | Confidence = "max_proba",
        sample_weight: Weights = None,
        name: str | None = None,
        ax: Axes = None,
        **line_kwargs: Any,
    ) -> "RiskCoverageDisplay":
        """Plot the curve of a fitted classifier's ``predict_proba`` on new rows.

        The dot lies off the curve if the model decides by more than one threshold on
        this confidence, as with costs, groups or two cuts on a rare outcome. A target is
        drawn only if it is the same for all rows: the curve is not the figure that other
        limits bound.

        Parameters
        ----------
        estimator : fitted classifier with ``predict_proba``
            Any classifier, pipeline or search.
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows that the estimator was not fitted on.
        y : array-like of shape (n_samples,)
            Their true labels.
        confidence : {"max_proba", "entropy", "margin"} or callable, default="max_proba"
            What ranks the rows, as in :class:`~sklearn_humble.ThresholdAbstainer`.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. The band then rests on the effective number of rows.
        name : str, default=None
            The name in the legend; by default the class of the final classifier.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        RiskCoverageDisplay
            The display, drawn.
        """
        name = name_of(estimator, name)
        display = cls._of(*ranked_guesses(estimator, X, y, confidence), sample_weight, name)
        if isinstance(outermost(estimator).model, BaseAbstainer):
            display.operating_point = _operating_point(estimator, X, y, sample_weight)
            display.target = _target(estimator)
        return display.plot(ax, **line_kwargs)

    @classmethod
    def from_predictions(
        cls,
        correct: Numbers,
        confidence: Numbers,
        *,
        sample_weight: Weights = None,
        name: str | None = None,
        ax: Axes = None,
        **line_kwargs: Any,
    ) -> "RiskCoverageDisplay":
        """Plot :func:`~sklearn_humble.metrics.risk_coverage_curve` of these rows.

        Parameters
        ----------
        correct : array-like of bool, of shape (n_samples,)
            Whether the model's best guess is right.
        confidence : array-like of shape (n_samples,)
            Scores on any scale; higher means safer.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. The band then rests on the effective number of rows.
        name : str, default=None
            The name in the legend.
        ax, **line_kwargs
            As in :meth:`plot`.

        Returns
        -------
        RiskCoverageDisplay
            The display, drawn.
        """
        return cls._of(correct, confidence, sample_weight, name).plot(ax, **line_kwargs)

    def plot(
        self, ax: Axes = None, *, name: str | None = None, **line_kwargs: Any
    ) -> "RiskCoverageDisplay":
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
        self.ax_, self.figure_ = labelled_axes(ax, "Coverage", "Selective risk")
        label = legend_name(name, self.name)
        if self.aurc is not None:
            label += f" (AURC{NO_BREAK}={NO_BREAK}{self.aurc:.3g})"
        # Steps from coverage 0, so that the area under the line is the AURC.
        x, y = np.append(0, self.coverage), np.append(self.risk[0], self.risk)
        with keeping_axis_limits(self.ax_):
            self.line_ = draw(self.ax_, x, y, label, line_kwargs, drawstyle="steps-pre")
        self.ax_.update_datalim([(0, 0)])
        if self.n_answered is None:
            self.band_ = None
            self.ax_.update_datalim(np.column_stack([x, y]))
        else:
            self.band_ = self._draw_band()
        in_percent(self.ax_.xaxis, self.ax_.yaxis)
        self.point_ = self._draw_point()
        self.target_line_ = self._draw_target()
        return self

    @classmethod
    def _of(
        cls, correct: Numbers, confidence: Numbers, weights: Weights, name: str | None
    ) -> "RiskCoverageDisplay":
        coverage, risk, thresholds = risk_coverage_curve(
            correct, confidence, sample_weight=weights
        )
        return cls(
            coverage=coverage,
            risk=risk,
            aurc=aurc(correct, confidence, sample_weight=weights),
            n_answered=_effective_rows(
                np.ravel(confidence).astype(float), weights, thresholds
            ),
            name=name,
        )

    def _draw_band(self) -> Artist:
        coverage, risk, n = np.array([self.coverage, self.risk, self.n_answered])
        steps = np.unique(coverage.searchsorted(np.linspace(0, coverage[-1], _BAND_POINTS)))
        low, high = share_interval((risk * n)[steps], n[steps])
        is_informative = (high - low <= high[-1] - low[-1]) | (coverage[steps] >= 0.5)
        first = is_informative.argmax()
        # A step reaches back to the coverage before it, as those of the curve do.
        x = np.append(0, coverage)[np.append(steps[first], steps[first:] + 1)]
        low, high = np.append(low[first], low[first:]), np.append(high[first], high[first:])
        return shade(self.line_, x, low, high, step="pre")

    def _draw_point(self) -> Artist:
        if self.operating_point is None:
            return None
        coverage, risk = self.operating_point
        label = f"answers {coverage:.1%} at risk {risk:.1%}"
        style = {"color": self.line_.get_color(), "marker": "o", "ls": "", "mec": "white"}
        return draw(self.ax_, [coverage], [risk], label, {}, **style, ms=9, zorder=3)

    def _draw_target(self) -> Artist:
        line = None
        for key, value in (self.target or {}).items():
            across = self.ax_.axhline
            if key == "coverage":
                across = self.ax_.axvline
            style = {"color": self.line_.get_color(), "ls": "--", "linewidth": 1}
            line = across(value, label=f"target: {key} = {value:g}", **style)
            self.ax_.legend()
        return line


def _effective_rows(
    confidence: np.ndarray, weights: Weights, thresholds: np.ndarray
) -> np.ndarray:
    """Return how many equal rows would be as informative as those at each threshold.

    That is Kish's effective sample size, sum(weight) ** 2 / sum(weight ** 2).
    """
    order = np.argsort(-confidence)
    weight = check_weights(weights, len(order))[order]
    last = np.searchsorted(-confidence[order], -thresholds, side="right") - 1
    squares = np.maximum(np.cumsum(weight**2)[last], np.finfo(float).tiny)
    return np.cumsum(weight)[last] ** 2 / squares


def _operating_point(
    estimator: Estimator, X: Features, y: Labels, weights: Weights
) -> tuple[float, float] | None:
    """Return the coverage and the risk of `predict`, unless it answers nothing."""
    classes, codes = np.asarray(estimator.classes_), predicted_codes(estimator, X)
    weight = check_weights(weights, len(codes))
    answered = weight * (codes < len(classes))
    if not answered.any():
        return None
    wrong = codes != encode(check_labels(y), classes)
    return float(answered.sum() / weight.sum()), float(np.average(wrong, weights=answered))


def _target(model: Estimator) -> dict[str, float]:
    """Return the budget or the bound that the model decides by, if it is one number."""
    limits, target = limits_of(model), {}
    for kind in ("coverage", "min_coverage", "max_risk"):
        if (level := limits.overall(kind).get(None)) is not None:
            target[kind.removeprefix("min_")] = level
    return target
