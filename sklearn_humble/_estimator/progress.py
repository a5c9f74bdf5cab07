"""What training tells the user: its progress, and warnings if it never answers."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._inputs.checks import warn
from .._inputs.names import shown
from .._inputs.types import Estimator
from .._network.outcomes import Outcomes
from .._rules.decisions import chows_rule
from .._rules.shortfalls import missed_classes
from .offers import rule_is_used

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # Callbacks came with scikit-learn 1.9.

    class CallbackSupportMixin:  # type: ignore[no-redef]
        def _init_callback_context(self, **_: Any) -> Any:
            return _Silent()

    def with_callbacks(method: Any) -> Any:
        return method


_FEWEST_ROWS = 20  # A handful of rows may all be abstained on by chance.
_NEXT_TO_NONE = 0.01  # As a share of the rows.


class _Silent:
    """A callback context that nobody listens to."""

    def subcontext(self, **_: Any) -> "_Silent":
        return self

    def call_on_fit_task_begin(self, **_: Any) -> None: ...

    def call_on_fit_task_end(self, **_: Any) -> None: ...


def epoch_line(
    epoch: int, n_epochs: int | None, line: dict[str, float], spent: float
) -> str:
    """Describe an epoch. Without a set number of `n_epochs`, the time left is unknown."""
    figures = ", ".join(f"{k} {line[k]:.4f}" for k in ("loss", "coverage", "objective"))
    if n_epochs is not None:
        seconds_left = spent * (n_epochs / epoch - 1)
        return f"Epoch {epoch}/{n_epochs}: {figures}, {seconds_left:.1f} s left"
    if "held_out_loss" in line:
        figures += f", held-out loss {line['held_out_loss']:.4f}"
    return f"Epoch {epoch}: {figures}"


def warn_of_collapse(outcomes: Outcomes, model: Estimator, remedy: str) -> None:
    """Warn if next to no row is answered, in all or of some class."""
    lost = _hardly_answered(outcomes, model.classes_)
    if lost:
        warn(f"Training collapsed onto abstention for {lost}. {remedy}", ConvergenceWarning)


def warn_of_raw_outputs(outcomes: Outcomes, model: Estimator) -> None:
    """Warn of a network that nothing protects from collapse, or from learning by heart."""
    remedy = (
        f"Raise warmup_epochs={model.warmup_epochs} or class_loss_weight="
        f"{model.class_loss_weight}, lower gamma={model.gamma}, or keep the default "
        "decision."
    )
    warn_of_collapse(outcomes, model, remedy)
    should_abstain = rule_is_used() and model.decision == "argmax" and model.gamma >= 0.5
    if should_abstain and outcomes.answered.any() and not outcomes.abstained.any():
        warn(
            "The network abstains on no row. It may have memorised its errors away, or "
            f"spent its epochs in warm-up (warmup_epochs={model.warmup_epochs}). The "
            "default recipe learns from held-out errors instead.",
            ConvergenceWarning,
        )


def warn_of_hard_table(
    y: np.ndarray, proba: np.ndarray, weight: np.ndarray, model: Estimator
) -> None:
    """Warn of classes that a fully trained, calibrated model is never or seldom sure of.

    The arrays describe held-out rows. `y` has class numbers, and `proba` is (rows, K).
    """
    if not rule_is_used() or model.gamma == 0:
        return
    classes, codes = model.classes_, chows_rule(proba, model.gamma)
    outcomes = Outcomes.of_decisions(y, codes, weight, len(classes))
    never_right = (outcomes.support >= _FEWEST_ROWS) & (outcomes.right == 0)
    mostly_wrong = missed_classes(y, codes, weight, len(classes))
    remedy = (
        "If these rows matter more than others, limit their misses with "
        "ThresholdAbstainer(model, max_miss=...)."
    )
    names = f"the classes {shown(classes[never_right])}"
    if never_right.mean() > 0.5 and _hardly_answered(outcomes, classes):
        warn(
            f"This table is hard: on held-out rows, {names} are never as likely as gamma="
            f"{model.gamma}, so the model rightly does not answer them. A lower gamma "
            "answers more rows, and better features or more rows may help."
        )
        return
    if never_right.any():
        warn(
            f"No held-out row of {names} was answered with its class, which is never as "
            f"likely as gamma={model.gamma}. {remedy}",
            ConvergenceWarning,
        )
    seldom_right = mostly_wrong & ~never_right
    if seldom_right.any():
        missed = outcomes.wrong[seldom_right].sum() / outcomes.support[seldom_right].sum()
        warn(
            f"The rare classes {shown(classes[seldom_right])} are seldom given as an "
            f"answer, and {missed:.0%} of their held-out rows get a wrong one. gamma="
            f"{model.gamma} allows that, since it counts all answers together. {remedy}"
        )


def _hardly_answered(outcomes: Outcomes, classes: np.ndarray) -> str:
    """Name the rows of which next to none is answered, or return "" if there are none."""
    answered, support = outcomes.answered, outcomes.support
    if answered.sum() < _NEXT_TO_NONE * support.sum():
        return "nearly every row"
    lost = (support >= _FEWEST_ROWS) & (answered < _NEXT_TO_NONE * support)
    if lost.any():
        return f"the classes {shown(classes[lost])}"
    return ""
