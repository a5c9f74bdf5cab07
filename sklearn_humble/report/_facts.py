"""The counts that a report shows."""

import re
from collections import Counter
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length

from .._estimator.promises import promised_groups
from .._estimator.reading import decisions_of, unwrap
from .._inputs.groups import (
    By,
    distinct_groups,
    group_codes,
    group_labels,
    locate,
    read_groups,
)
from .._inputs.labels import check_labels, check_same_type, encode, positions
from .._inputs.types import Estimator, Features, Labels
from .._rules.decisions import Decisions, Reason
from ..metrics import risk_coverage_curve
from ._baseline import Contest, contest
from ._periods import periods
from ._verdicts import Check, check_promises


class Counts(NamedTuple):
    """Rows, the answered ones and the wrong answers: (n,) arrays, for n sets of rows."""

    rows: np.ndarray
    answered: np.ndarray
    wrong: np.ndarray


class Facts(NamedTuple):
    """What a model did with some labelled rows."""

    model_name: str
    n_rows: int
    n_answered: int
    n_wrong: int
    curve: Counts  # At each threshold; the last answers every row.
    reasons: dict[Reason, int]
    blamed: list[str]  # The columns of unfamiliar rows, the commonest first.
    classes: list
    by_truth: Counts
    by_answer: Counts
    groups: list
    by_group: Counts | None
    group_name: str | None
    checks: list[Check]
    promised_groups: list
    periods: list[str]
    by_period: Counts | None
    contest: Contest | None


def gather(
    model: Estimator, X: Features, y: Labels, by: By | Labels, baseline: Estimator
) -> Facts:
    """Let the model decide once, and count."""
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            f"make_report needs a classifier with predict_proba, got {model!r}."
        )
    y = check_labels(y)
    check_consistent_length(X, y)
    labels = None if by is None else _read_groups(by, X, len(y))
    decisions, final = decisions_of(model, X), unwrap(model)[1]
    known = np.asarray(final.classes_)
    check_same_type(y, known, "y", "the model's classes")
    # Labels that the model never learnt come last, where no answer can match them.
    classes = [
        *known.tolist(),
        *np.unique(y[(truth := encode(y, known)) == len(known)]).tolist(),
    ]
    new = truth == len(known)
    truth[new] = positions(y[new], np.array(classes, dtype=object))
    answered, guess = decisions.reason == Reason.ANSWERED, _guesses(decisions)
    wrong = answered & (guess != truth)

    def counts(keys: np.ndarray, size: int) -> Counts:
        return Counts(
            *(np.bincount(k, minlength=size) for k in (keys, keys[answered], keys[wrong]))
        )

    groups = [] if labels is None else distinct_groups(labels)
    reasons = Counter(decisions.reason[~answered].tolist())
    blamed = Counter(decisions.opinion.detail[decisions.reason == Reason.UNFAMILIAR])
    name = by if isinstance(by, str) else getattr(by, "name", None)
    spans = periods(model, X)
    marks = answered, answered & ~wrong
    return Facts(
        model_name=type(final).__name__,
        n_rows=len(y),
        n_answered=int(answered.sum()),
        n_wrong=int(wrong.sum()),
        curve=_curve(decisions, guess == truth),
        reasons={Reason(reason): count for reason, count in reasons.most_common()},
        # The stand-in for a column without a name would tell the reader nothing.
        blamed=[c for c, _ in blamed.most_common() if not re.fullmatch(r"(x\d+)?", c)],
        classes=classes,
        by_truth=counts(truth, len(classes)),
        by_answer=counts(guess, len(classes)),
        groups=groups,
        by_group=None
        if labels is None
        else counts(group_codes(labels, groups), len(groups)),
        group_name=name if isinstance(name, str) else None,
        checks=check_promises(model, X, truth, decisions.codes, len(known)),
        promised_groups=promised_groups(model),
        periods=spans[0] if spans else [],
        by_period=counts(spans[1], len(spans[0])) if spans else None,
        contest=None if baseline is None else contest(model, baseline, X, y, marks),
    )


def _read_groups(by: By | Labels, X: Features, n_rows: int) -> list:
    if callable(by) or isinstance(by, str | Integral):
        return read_groups(locate(by, X), X)  # type: ignore[arg-type]
    return group_labels(by, n_rows)


def _guesses(decisions: Decisions) -> np.ndarray:
    """Return each answer, or for an abstention the likeliest class that may be given."""
    opinion = decisions.opinion
    likeliest = np.where(opinion.never_answer, -1, opinion.proba).argmax(axis=1)
    return np.where(decisions.reason == Reason.ANSWERED, decisions.codes, likeliest)


def _curve(decisions: Decisions, right: np.ndarray) -> Counts:
    """Count at each threshold. Rows that no threshold would answer enter last, together."""
    barred = np.isin(decisions.reason, [Reason.UNFAMILIAR, Reason.NEVER_ANSWER])
    ranks = np.unique(decisions.confidence, return_inverse=True)[1]
    coverage, risk, _ = risk_coverage_curve(right, np.where(barred, -1, ranks))
    answered = np.round(coverage * len(right)).astype(int)
    return Counts(
        np.full(len(risk), len(right)), answered, np.round(risk * answered).astype(int)
    )
