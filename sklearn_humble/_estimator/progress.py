"""What training tells the user: its progress, and warnings if it never answers."""

from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._inputs.checks import warn
from .._inputs.names import shown
from .._inputs.types import Estimator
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
_NEXT_TO_NONE = 0.01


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
    if n_epochs is None:
        held_out = line.get("held_out_loss")
        return f"Epoch {epoch}: {figures}" + (
            f", held-out loss {held_out:.4f}" if held_out else ""
        )
    return (
        f"Epoch {epoch}/{n_epochs}: {figures}, {spent * (n_epochs / epoch - 1):.1f} s left"
    )


def warn_of_collapse(outcomes: np.ndarray, model: Estimator, remedy: str) -> None:
    """Warn if next to no row is answered, in all or of some class.

    `outcomes` is (K, 3): each class's rows that were wrong, right and abstained on.
    """
    if lost := _lost(outcomes, model.classes_):
        warn(f"Training collapsed onto abstention for {lost}. {remedy}", ConvergenceWarning)


def warn_of_raw_outputs(outcomes: np.ndarray, model: Estimator) -> None:
    """Warn of a network that nothing protects from collapse, or from learning by heart."""
    remedy = (
        f"Raise warmup_epochs={model.warmup_epochs} or class_loss_weight="
        f"{model.class_loss_weight}, lower gamma={model.gamma}, or keep the default "
        "decision."
    )
    warn_of_collapse(outcomes, model, remedy)
    should_abstain = model.decision == "argmax" and model.gamma >= 0.5
    if (
        should_abstain
        and model._rule_is_used
        and rule_is_used()
        and outcomes.any()
        and not outcomes[:, 2].any()
    ):
        warn(
            "The network abstains on no row. It may have memorised its errors away, or "
            f"spent its epochs in warm-up (warmup_epochs={model.warmup_epochs}). The "
            "default recipe learns from held-out errors instead.",
            ConvergenceWarning,
        )


def warn_of_hard_table(outcomes: np.ndarray, model: Estimator) -> None:
    """Warn of classes that a fully trained, calibrated model is never sure of."""
    support, right = outcomes.sum(axis=1), outcomes[:, 1]
    unanswered = (support >= _FEWEST_ROWS) & (right == 0)
    if not (model._rule_is_used and rule_is_used() and model.gamma and unanswered.any()):
        return
    names = f"the classes {shown(model.classes_[unanswered])}"
    if unanswered.sum() > len(support) / 2 and _lost(outcomes, model.classes_):
        warn(
            f"This table is hard: on held-out rows, {names} are never as likely as gamma="
            f"{model.gamma}, so the model rightly does not answer them. A lower gamma "
            "answers more rows, and better features or more rows may help."
        )
    else:
        warn(
            f"No held-out row of {names} was answered with its class, which is never as "
            f"likely as gamma={model.gamma}. If these rows matter more than others, "
            "limit their misses with ThresholdAbstainer(model, max_miss=...).",
            ConvergenceWarning,
        )


def _lost(outcomes: np.ndarray, classes: np.ndarray) -> str:
    support, answered = outcomes.sum(axis=1), outcomes[:, :2].sum(axis=1)
    if answered.sum() < _NEXT_TO_NONE * support.sum():
        return "nearly every row"
    lost = classes[(support >= _FEWEST_ROWS) & (answered < _NEXT_TO_NONE * support)]
    return f"the classes {shown(lost)}" if len(lost) else ""
