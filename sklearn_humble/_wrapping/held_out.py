"""Score rows with models that were not trained on them, for a rule to choose from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.utils.parallel import delayed

from .._estimator.base import BaseAbstainer
from .._folds import Split
from .._inputs.checks import blaming, warn
from .._inputs.groups import group_numbers
from .._inputs.labels import encode
from .._inputs.names import shown
from .._inputs.types import Estimator, Features, Labels
from .._rules.decisions import Confidence, Opinion, Request, confidences
from .._rules.limits import Target
from .._rules.scored import FINAL_MODEL, ITS_OWN_FOLDS, ScoredRows
from .cross_fit import FitJob, Splitter, fit_fold, is_number_of_folds, run_folds
from .nesting import are_training_rows, innermost
from .progress import Progress
from .reading import opinion_over

# Scores the rows at these positions, from a model's opinion of them.
Scorer: TypeAlias = Callable[[Opinion, np.ndarray], ScoredRows]
# Part of the rows of `fit` is no batch of the user's, and is not checked as one.
_PART = Request(check_batch=False)


@dataclass(frozen=True)
class ConfidenceScorer:
    """Scores rows by their confidence. It holds all that is known of them apart from X."""

    confidence: str | Confidence
    never_answer: np.ndarray  # (K,) bool
    true: np.ndarray | None  # (n_rows,) class numbers, and K for an unknown label
    known: ScoredRows  # All rows, with their weights, groups and times.

    def __call__(self, opinion: Opinion, rows: np.ndarray) -> ScoredRows:
        opinion = opinion.forbidding(self.never_answer)
        predicted = opinion.proba.argmax(axis=1)
        confidence = confidences(self.confidence, opinion.proba)
        scored = self.known.take(rows)._replace(
            confidence=np.where(opinion.answerable(predicted), confidence, -np.inf),
            predicted=predicted,
        )
        if len(self.never_answer) == 2:
            can_answer_other = opinion.answerable(1 - predicted)
            chance = np.where(can_answer_other, opinion.proba.min(axis=1), -np.inf)
            scored = scored._replace(other_chance=chance)
        if self.true is None:
            return scored
        true = self.true[rows]
        return scored._replace(true=true, correct=(predicted == true).astype(float))


def known_rows(
    job: FitJob, weight: np.ndarray, target: Target, groups: Labels, *, are_new: bool
) -> ScoredRows:
    """Return what is known of the rows before they are scored.

    That is their weights, and for a guarantee their times and which are not independent.
    Unless the rows `are_new` to a fitted model, they will be split, and without `groups`
    the splits of a guarantee count copies once already.
    """
    rows = ScoredRows.unscored(weight)
    if not target.is_guarantee:
        return rows
    times = job.times()
    if times is not None:
        # Rows of one time keep their order, so that coarse times make periods too.
        rows = rows._replace(time=np.argsort(np.argsort(times, kind="stable")))
    units = group_numbers(groups, np.ones(len(weight), dtype=bool))
    if units is not None:
        rows = rows._replace(unit=units)
    if are_new or units is not None:
        copies = job.copies()
        if copies is not None:
            rows = rows._replace(original=copies)
    return rows


def true_codes(y: np.ndarray | None, classes: np.ndarray) -> np.ndarray | None:
    """Return the class numbers of the labels, and warn of those that the model lacks."""
    if y is None:
        return None
    codes = encode(y, classes)
    unknown = np.unique(y[codes == len(classes)])
    if len(unknown):
        warn(
            f"The estimator was not trained on the labels {shown(unknown)}, only on "
            f"{shown(classes)}. Every answer on their rows counts as wrong."
        )
    return codes


def check_rows_are_new(model: Estimator, X: Features, target: Target) -> None:
    """Refuse a guarantee from rows that the model was trained on, and warn of an aim."""
    if target.kind not in ("max_risk", "max_miss") or not are_training_rows(model, X):
        return
    message = (
        "The model was trained on many of these rows. It is far more often right on them "
        f"than on new ones, so {target.kind}={target.level} would not hold. Give rows that "
        "it has not seen."
    )
    if target.is_guarantee:
        raise ValueError(message)
    warn(message)


def score_held_out(
    job: FitJob, model: Estimator, split: Split, classes: np.ndarray, scorer: Scorer
) -> ScoredRows:
    """Score the held-out rows of a split, with the model that was trained on it."""
    train, test = split
    return scorer(opinion_over(classes, model, job.rows(test, train), _PART), test)


def score_by_own_folds(
    job: FitJob,
    model: Estimator,
    cv: Splitter,
    classes: np.ndarray,
    scorer: Scorer,
    *,
    for_budget: bool = False,
) -> ScoredRows | None:
    """Score the rows by the folds that `model` held out in its own fit, in their order.

    That saves a fit for each fold. The result is None if those folds will not do: the
    user has chosen others, a step before the model has seen the held-out rows, or the rows
    follow time, and must be scored by a model of the earlier ones alone.
    """
    if not (isinstance(model, BaseAbstainer) and is_number_of_folds(cv)):
        return None
    out_of_fold = model._out_of_fold()
    if out_of_fold is None or job.times() is not None:
        return None
    order = np.argsort(out_of_fold.rows)
    opinion = Opinion.of(out_of_fold.proba[order].astype(np.float64))
    opinion = opinion.widened(encode(model.classes_, classes), len(classes))
    rows = out_of_fold.rows[order]
    parts = [scorer(opinion, rows).scored_by(ITS_OWN_FOLDS, held_out=True)]
    if for_budget:
        seen = score_held_out(job, model, (rows, rows), classes, scorer)
        parts.append(seen.scored_by(FINAL_MODEL, held_out=False))
    return ScoredRows.joined(parts)


def score_folds(
    job: FitJob,
    splits: list[Split],
    classes: np.ndarray,
    scorers: Sequence[Scorer],
    *,
    final: tuple[Estimator, Scorer] | None = None,
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> ScoredRows:
    """Score each split's held-out rows with its own model and scorer, and keep no model.

    A budget gives the `final` model, which was trained on all rows. Every model's training
    rows are then scored too, by which the threshold is carried over to it.

    ``cross_val_predict`` would re-encode y, which breaks class weights given by label, and
    it refuses splits that do not cover every row once.
    """
    if not job.is_frozen:
        _warn_of_lacking_classes(job.y, splits)
    tasks = [
        delayed(_score_fold)(job, fold, split, classes, scorers[fold], final is not None)
        for fold, split in enumerate(splits)
    ]
    parts = run_folds(tasks, n_jobs, progress)
    if final is not None:
        model, scorer = final
        seen = scorer(_training_opinion(model, job.X, classes), np.arange(len(job.y)))
        parts.append(seen.scored_by(FINAL_MODEL, held_out=False))
    return ScoredRows.joined(parts)


def _score_fold(
    job: FitJob,
    fold: int,
    split: Split,
    classes: np.ndarray,
    scorer: Scorer,
    training_rows_too: bool,
) -> ScoredRows:
    train, _ = split
    model = fit_fold(job, train)
    with blaming("A fold of cv"):
        new = score_held_out(job, model, split, classes, scorer)
        parts = [new.scored_by(fold, held_out=True)]
        if training_rows_too:
            seen = scorer(_training_opinion(model, job.rows(train, train), classes), train)
            parts.append(seen.scored_by(fold, held_out=False))
    return ScoredRows.joined(parts)


def _training_opinion(model: Estimator, X: Features, classes: np.ndarray) -> Opinion:
    """Return a model's opinion of the rows that it was just trained on.

    How far a network has memorised them depends on the epoch at which it happened to
    stop. So the network and the ensemble give their own out-of-fold probabilities.
    """
    opinion = opinion_over(classes, model, X, _PART)
    _, inner, frozen = innermost(model)
    if frozen or not isinstance(inner, BaseAbstainer):
        return opinion
    out_of_fold = inner._out_of_fold()
    # After a resampler in a pipeline, the model's rows are not those of X.
    if out_of_fold is None or out_of_fold.n_rows != len(opinion.proba):
        return opinion
    proba = opinion.proba.copy()
    proba[np.ix_(out_of_fold.rows, encode(inner.classes_, classes))] = out_of_fold.proba
    return opinion._replace(proba=proba)


def _warn_of_lacking_classes(y: np.ndarray, splits: list[Split]) -> None:
    """Warn if some fold's model is asked about a class that it has never seen."""
    classes, codes = np.unique(y, return_inverse=True)
    lacking = [np.setdiff1d(codes[test], codes[train]) for train, test in splits]
    n_folds = sum(len(part) > 0 for part in lacking)
    if n_folds:
        warn(
            f"The training rows of {n_folds} of {len(splits)} folds lack classes: "
            f"{shown(classes[np.unique(np.concatenate(lacking))])}. Those folds get such "
            "rows wrong, which distorts the threshold. Unless these classes come late in "
            "time, use shuffled or stratified folds, such as cv=5."
        )
