"""The comparison with another model, such as the one in use."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._estimator.promises import gamma_of
from .._estimator.reading import predicted_codes, unwrap
from .._inputs.checks import blaming
from .._inputs.labels import encode
from .._inputs.types import Estimator, Features
from ..metrics._difference import Marks, paired_differences
from ._markup import level, note, percent, section, soft, table, text

_USUAL_GAMMA = 0.7  # For two models that have none, such as those that decide by costs.
_FIGURES = {"objective": "Score", "coverage": "Cases answered", "risk": "Wrong answers"}


class Contest(NamedTuple):
    """Two models on the same rows. The figures are in the order of `_FIGURES`."""

    name: str
    gamma: float
    new: list[float]
    old: list[float]
    differences: Bunch


def contest(
    model: Estimator, baseline: Estimator, X: Features, y: np.ndarray, new: Marks
) -> Contest:
    """Let the baseline decide. Its classes and its marker may differ from the model's."""
    if not (hasattr(baseline, "predict") and hasattr(baseline, "classes_")):
        raise TypeError(f"baseline must be a fitted classifier, got {baseline!r}.")
    with blaming("The baseline"):
        classes, codes = np.asarray(baseline.classes_), predicted_codes(baseline, X)
        answered = codes < len(classes)
        old = answered, answered & (codes == encode(y, classes))
    gammas = gamma_of(model), gamma_of(baseline), _USUAL_GAMMA
    gamma = float(next(gamma for gamma in gammas if gamma is not None))
    differences = paired_differences(new, old, gamma, np.arange(len(y)))
    name = type(unwrap(baseline)[1]).__name__
    return Contest(name, gamma, _figures(*new, gamma), _figures(*old, gamma), differences)


def against_baseline(result: Contest | None) -> str:
    """Say which model is better, and by how much."""
    if result is None:
        return ""
    lines = [
        [words, _percent(new), _percent(old), _change(result.differences[key])]
        for (key, words), new, old in zip(
            _FIGURES.items(), result.new, result.old, strict=True
        )
    ]
    meaning = (
        f"The baseline is {text(result.name)}, on the same cases. In the score, a right "
        f"answer earns 100%, a wrong one nothing, and a referral {level(result.gamma)}."
    )
    return section(
        "Compared with the baseline",
        f"<p>{_verdict(result.differences.objective)}</p>",
        table(["Figure", "This model", "Baseline", "Difference in points (range)"], lines),
        note(meaning),
    )


def _figures(answered: np.ndarray, right: np.ndarray, gamma: float) -> list[float]:
    risk = 1 - right[answered].mean() if answered.any() else np.nan
    return [np.where(answered, right, gamma).mean(), answered.mean(), risk]


def _verdict(gain: Bunch) -> str:
    if gain.low <= 0 <= gain.high:
        return "These cases show <b>no clear difference</b> between the two models' scores."
    word, style = ("better", "hr-good") if gain.low > 0 else ("worse", "hr-bad")
    return (
        f'This model is <b class="hr-verdict {style}">{word}</b> than the baseline, by '
        f"<b>{_points(abs(gain.difference))[1:]} points</b> of score."
    )


def _percent(share: float) -> str:
    return soft("no answers") if np.isnan(share) else percent(share)


def _change(change: Bunch) -> str:
    if np.isnan(change.difference):
        return soft("unknown")
    likely = soft(f"({_points(change.low)} to {_points(change.high)})")
    return f"{_points(change.difference)} {likely}"


def _points(share: float) -> str:
    digits = 2 if abs(share) < 0.001 else 1
    return f"{100 * share:+.{digits}f}".replace("-", "\N{MINUS SIGN}") if share else "0"
