"""The decisions on one batch: under a limit, under a capacity, or the model's own."""

import numpy as np

from .._inputs.types import State
from .._rules.decisions import Decisions, Opinion, Reason, answer_or_abstain
from ._control import WINDOW, beyond, surest
from ._recalibration import logarithms, recalibrated


def new_window(n_classes: int) -> State:
    """Return a window of no rows. It holds what the model thought of the latest ones."""
    return {"log_p": np.zeros((0, n_classes), np.float32), "barred": np.zeros(0, bool)}


def slide(window: State, opinion: Opinion) -> State:
    """Return the window that ends with a batch, and holds all of it."""
    barred = ~opinion.answerable(opinion.proba.argmax(axis=1))
    new = {"log_p": logarithms(opinion.proba), "barred": barred}
    first = max(0, len(window["barred"]) + len(barred) - WINDOW)
    return {name: np.concatenate([old[first:], new[name]]) for name, old in window.items()}


def within_limit(
    opinion: Opinion,
    window: State,
    recalibration: State,
    aim: float,
    rng: np.random.Generator,
) -> tuple[Decisions, float]:
    """Decide the batch at the window's end. Also return the whole window's coverage."""
    proba = recalibrated(recalibration, window["log_p"])
    confidence, barred = proba.max(axis=1), window["barred"]
    if opinion.never_answer.any():
        barred = barred | opinion.never_answer[proba.argmax(axis=1)]
    safe = surest(np.where(barred, np.inf, 1 - confidence), aim, rng)
    batch = slice(-len(opinion.proba), None)
    # A row that the model itself puts in a forbidden class keeps that reason.
    reason = np.where(barred[batch], Reason.NEVER_ANSWER, Reason.UNSURE)
    codes = answer_or_abstain(proba[batch], ~safe[batch])
    opinion = opinion._replace(proba=proba[batch])
    return Decisions.of(opinion, codes, reason, confidence[batch]), float(safe.mean())


def guesses(decisions: Decisions) -> np.ndarray:
    """Return each row's answer, or the likeliest class in the place of an abstention."""
    proba = decisions.opinion.proba
    return np.where(decisions.codes < proba.shape[1], decisions.codes, proba.argmax(axis=1))


def filling(own: Decisions, capacity: int, priority: np.ndarray) -> Decisions:
    """Give people the rows that may not be answered, and then those of highest priority."""
    choice, n_classes = guesses(own), own.opinion.proba.shape[1]
    free = own.opinion.answerable(choice)
    answered = beyond(max(0, capacity - int((~free).sum())), priority, free)
    reason = np.where(own.reason == Reason.ANSWERED, Reason.UNSURE, own.reason)
    return own._replace(
        codes=np.where(answered, choice, n_classes),
        reason=np.where(answered, Reason.ANSWERED, reason),
    )
