"""A model's probabilities for some rows, their confidence, and a rule's decisions.

K is the number of classes. A row is *unfamiliar* if the *guard*, `NoveltyAbstainer`, finds
it far from the training rows.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from .._inputs.checks import as_floats, check_option

# From (n_rows, K) probabilities to (n_rows,) numbers, where higher is safer.
Confidence = Callable[[np.ndarray], np.ndarray]


class Reason(IntEnum):
    """Why a row is abstained on. Users see the names in lower case."""

    ANSWERED = 0
    UNSURE = 1
    UNFAMILIAR = 2
    NEVER_ANSWER = 3
    COST = 4
    REVIEWER = 5
    ERROR = 6


class Request(NamedTuple):
    """What a caller needs of a model's decisions. What is False may be left out."""

    own_rule: bool = True  # The decisions. A wrapper with a rule reads only the opinion.
    explain: bool = True  # More than the decisions: probabilities, and columns to blame.
    check_batch: bool = True  # False for rows that are no fair sample of a user's batch.
    guard: bool = True  # False for made-up rows, which a guard would find unfamiliar.


FULL = Request()


class Opinion(NamedTuple):
    """A model's probabilities, and the rows and classes that no rule may answer."""

    proba: np.ndarray  # (n_rows, K), not flattened for unfamiliar rows
    unfamiliar: np.ndarray  # (n_rows,) bool
    detail: np.ndarray  # (n_rows,) strings as objects; "" for a familiar row
    never_answer: np.ndarray  # (K,) bool
    failed: np.ndarray  # (n_rows,) bool: a stage of a cascade raised an error
    # The rest is given only by a cascade.
    stage: np.ndarray | None = None  # (n_rows,) names: the last stage that saw the row
    stage_number: np.ndarray | None = None  # (n_rows,) how many stages saw it before that
    first_proba: np.ndarray | None = None  # (n_rows, K) of the first stage that is asked

    @classmethod
    def of(cls, proba: np.ndarray) -> "Opinion":
        """Return an opinion that rules out nothing."""
        n_rows, n_classes = proba.shape
        return cls(
            proba,
            unfamiliar=np.zeros(n_rows, bool),
            detail=np.full(n_rows, "", dtype=object),
            never_answer=np.zeros(n_classes, bool),
            failed=np.zeros(n_rows, bool),
        )

    def flagging(self, rows: np.ndarray, details: np.ndarray | str) -> "Opinion":
        """Mark the rows at these positions as unfamiliar, each with its detail."""
        unfamiliar, detail = self.unfamiliar.copy(), self.detail.copy()
        unfamiliar[rows], detail[rows] = True, details
        return self._replace(unfamiliar=unfamiliar, detail=detail)

    def forbidding(self, classes: np.ndarray) -> "Opinion":
        """Add to the classes, a (K,) mask, that are never given as an answer."""
        return self._replace(never_answer=self.never_answer | classes)

    def widened(self, columns: np.ndarray, n_classes: int) -> "Opinion":
        """Put the classes in these columns, among others of probability zero."""
        if np.array_equal(columns, np.arange(n_classes)):
            return self
        proba, never = np.zeros((len(self.proba), n_classes)), np.zeros(n_classes, bool)
        proba[:, columns], never[columns] = self.proba, self.never_answer
        first_proba = None
        if self.first_proba is not None:
            first_proba = np.zeros_like(proba)
            first_proba[:, columns] = self.first_proba
        return self._replace(proba=proba, never_answer=never, first_proba=first_proba)

    def revised(self, rows: np.ndarray, newer: "Opinion") -> "Opinion":
        """Take a later stage's opinion of the rows at these positions."""
        fields = {}
        for name in ("proba", "unfamiliar", "detail", "failed", "stage"):
            fields[name] = getattr(self, name).copy()
            fields[name][rows] = getattr(newer, name)
        return self._replace(**fields)

    def answerable(self, choice: np.ndarray) -> np.ndarray:
        """Tell which rows may be answered with the classes chosen for them."""
        return ~(self.unfamiliar | self.failed | self.never_answer[choice])

    def flattened(self) -> np.ndarray:
        """Return the probabilities as ``predict_proba`` does: flat for unfamiliar rows."""
        return np.where(self.unfamiliar[:, None], 1 / self.proba.shape[1], self.proba)


class Decisions(NamedTuple):
    """What a rule made of an opinion. The arrays have the shape (n_rows,)."""

    codes: np.ndarray  # A class number, not always the likeliest, or K for an abstention.
    reason: np.ndarray  # Values of `Reason`.
    confidence: np.ndarray
    opinion: Opinion
    threshold: np.ndarray  # What each confidence had to reach; NaN if the rule has none.

    @classmethod
    def of(
        cls,
        opinion: Opinion,
        codes: np.ndarray,
        reason: Reason | np.ndarray = Reason.UNSURE,
        confidence: np.ndarray | None = None,
        threshold: float | np.ndarray = np.nan,
    ) -> "Decisions":
        """Return a rule's `codes`, with abstentions for what the opinion rules out."""
        n_classes = opinion.proba.shape[1]
        abstained = codes == n_classes
        # Each later reason overrules the earlier ones.
        reasons = np.where(abstained, reason, Reason.ANSWERED)
        if opinion.never_answer.any():
            choice = np.where(abstained, opinion.proba.argmax(axis=1), codes)
            reasons[opinion.never_answer[choice]] = Reason.NEVER_ANSWER
        reasons[opinion.unfamiliar] = Reason.UNFAMILIAR
        reasons[opinion.failed] = Reason.ERROR
        if confidence is None:
            confidence = opinion.proba.max(axis=1)
        codes = np.where(reasons == Reason.ANSWERED, codes, n_classes)
        thresholds = np.full(len(codes), threshold, dtype=float)
        return cls(codes, reasons, confidence, opinion, thresholds)

    @classmethod
    def likeliest(cls, opinion: Opinion) -> "Decisions":
        """Return the decisions of no rule at all: the likeliest class of each row."""
        return cls.of(opinion, opinion.proba.argmax(axis=1))

    def flagging(self, rows: np.ndarray, details: np.ndarray | str) -> "Decisions":
        """Abstain on the rows at these positions, as unfamiliar."""
        opinion = self.opinion.flagging(rows, details)
        return self.of(opinion, self.codes, self.reason, self.confidence, self.threshold)


def answer_or_abstain(proba: np.ndarray, abstain: np.ndarray) -> np.ndarray:
    """Return the decisions that pick the likeliest class, except where masked."""
    return np.where(abstain, proba.shape[1], proba.argmax(axis=1))


def chows_rule(proba: np.ndarray, gamma: float) -> np.ndarray:
    """Answer with the likeliest class, unless an abstention is worth more (Chow's rule)."""
    return answer_or_abstain(proba, proba.max(axis=1) < gamma)


def reason_names() -> np.ndarray:
    """Return what users see of each reason, and "" for an answer."""
    _, *abstentions = Reason
    return np.array(["", *(reason.name.lower() for reason in abstentions)])


def _max_proba(proba: np.ndarray) -> np.ndarray:
    return proba.max(axis=1)


def _entropy(proba: np.ndarray) -> np.ndarray:
    """Return 1 - entropy / log(K): 0 for flat probabilities, and 1 for certainty."""
    highest = np.log(max(proba.shape[1], 2))
    return np.clip(1 - entr(proba).sum(axis=1) / highest, 0, 1)


def _margin(proba: np.ndarray) -> np.ndarray:
    """Return the gap between the two highest probabilities."""
    ranked = np.sort(proba, axis=1)
    if proba.shape[1] == 1:
        return ranked[:, -1]
    return ranked[:, -1] - ranked[:, -2]


_NAMED = {"max_proba": _max_proba, "entropy": _entropy, "margin": _margin}


def check_confidence(confidence: Any) -> None:
    """Refuse what is neither a known name nor a callable."""
    if not callable(confidence):
        check_option(confidence, "confidence, unless it is a callable,", _NAMED)


def confidences(confidence: str | Confidence, proba: np.ndarray) -> np.ndarray:
    """Return (n_rows,) confidences for (n_rows, K) probabilities."""
    check_confidence(confidence)
    function = confidence if callable(confidence) else _NAMED[confidence]
    values = as_floats(function(proba), "confidence")
    if values.shape != (len(proba),):
        raise ValueError(
            f"confidence must return one number per row, shape ({len(proba)},), "
            f"got shape {values.shape}."
        )
    return values
