"""The one cross-fit: split the rows, fit a clone on each split, and score the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from .._encode.text import copies_of_texts
from .._encode.time_order import find_times
from .._estimator.base import BaseAbstainer
from .._estimator.offers import probabilities_only
from .._folds import Split, assign_folds, forward_splits
from .._inputs.checks import blaming, check_number, draw_seed, warn
from .._inputs.containers import take_columns, take_rows
from .._inputs.groups import group_numbers
from .._inputs.labels import encode
from .._inputs.names import shown
from .._inputs.plain import saved
from .._inputs.types import Estimator, Features, Labels, Seed
from .._rules.decisions import Confidence, Decisions, Opinion, Request, confidences
from .._rules.limits import Target
from .._rules.scored import FINAL_MODEL, ScoredRows
from .nesting import are_training_rows, innermost, table_models, time_source
from .reading import admit, opinion_over

# A number of folds, a splitter or an iterable of splits.
Splitter: TypeAlias = Any
# Scores the rows of these numbers, from a model's opinion of them.
Scorer: TypeAlias = Callable[[Opinion, np.ndarray], ScoredRows]
# Part of the rows of `fit` is no batch of the user's, and is not checked as one.
_PART = Request(check_batch=False)


class FitJob(NamedTuple):
    """An estimator with all that its ``fit`` takes."""

    estimator: Estimator
    X: Features
    y: np.ndarray
    params: dict[str, Any]

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def rows(self, rows: np.ndarray, train: np.ndarray) -> Features:
        """Return these rows of X, for a model that is trained on the rows `train`."""
        X = take_rows(self.X, rows)
        return take_columns(X, train) if is_pairwise(self.estimator) else X

    def part(self, train: np.ndarray) -> "FitJob":
        """Return the job of training on some of the rows."""
        params = {
            name: take_rows(value, train) if _length(value) == len(self.y) else value
            for name, value in self.params.items()
        }
        return FitJob(self.estimator, self.rows(train, train), self.y[train], params)

    def times(self) -> np.ndarray | None:
        """Return each row's time, if the rows follow time."""
        times = find_times(*time_source(self.estimator, self.X, self.y))
        return None if times is None else times.values

    def fit(self, *, rule_is_used: bool = False) -> Estimator:
        """Return a trained clone. One of ours warns of its rule only if that is used."""
        model = clone(self.estimator)
        with probabilities_only(not rule_is_used):
            model.fit(self.X, self.y, **self.params)
        return model

    def fit_on(self, train: np.ndarray) -> Estimator:
        """Return a clone that is trained on some of the rows, and can read them all."""
        model = self.part(train).fit()
        if not is_pairwise(self.estimator):
            admit(model, self.X)
        return model


def make_splits(
    job: FitJob,
    cv: Splitter,
    random_state: Seed,
    *,
    groups: Labels = None,
    guarantee: bool = False,
) -> list[Split]:
    """Return the splits of a user's splitter, or of a number of folds."""
    rows = np.arange(len(job.y))
    if cv is None or isinstance(cv, Integral):
        n_folds = 5 if cv is None else cv
        check_number(n_folds, "cv", "[2, inf)", integer=True)
        rng = np.random.default_rng(draw_seed(random_state))
        splits = _own_splits(job, int(n_folds), rng, groups, guarantee)
    else:
        pairs = check_cv(cv).split(job.X, job.y, groups)
        splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or any(not len(a) or np.isin(b, a).any() for a, b in splits):
        raise ValueError(
            "cv must give at least one split, and hold out rows that it does not train "
            f"on, got {cv!r} for n_samples={len(rows)}."
        )
    return splits


def _own_splits(
    job: FitJob, n_folds: int, rng: np.random.Generator, groups: Labels, guarantee: bool
) -> list[Split]:
    # Stratified rows are not independent, as those of a guarantee must be.
    y = np.unique(job.y, return_inverse=True)[1] * (not guarantee)
    numbers, times = group_numbers(groups, np.ones(len(y), bool)), job.times()
    if times is not None:
        return forward_splits(y, times, n_folds, rng, groups=numbers)
    copies = _copies_of_rare_texts(job) if numbers is None else None
    folds = assign_folds(y, n_folds, rng, groups=numbers if copies is None else copies)
    splits = [
        (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)
    ]
    if copies is None or not guarantee:
        return splits
    # Copies are not independent tests. Where a row has four, every fourth row is counted.
    step = round(np.bincount(copies)[copies].mean())
    return [
        (train, np.sort(test[np.argsort(copies[test], kind="stable")][::step]))
        for train, test in splits
    ]


def _copies_of_rare_texts(job: FitJob) -> np.ndarray | None:
    """Number the rows so that copies of a text share a number, if a model reads it."""
    for layer in table_models(clone(job.estimator)):
        if layer.frozen:
            continue
        model, X = layer.model, layer.preview(job.X, job.y)
        copies = copies_of_texts(X, model.categorical_features, model.text_features)
        if copies is not None:
            return copies
    return None


def calibration_split(splits: list[Split]) -> Split:
    """Return the first split, or the last if each trains on more, as in time order."""
    grows = all(len(b) >= len(a) + len(held) / 2 for (a, held), (b, _) in pairwise(splits))
    forward = all(train.max() < test.min(initial=train.max() + 1) for train, test in splits)
    return splits[-1 if grows or forward else 0]


def cross_fit(
    job: FitJob, splits: list[Split], n_jobs: int | None = None
) -> list[Estimator]:
    """Return a clone that is trained on each split."""
    return Parallel(n_jobs)(delayed(_fit_fold)(job, train) for train, _ in splits)


def score_folds(
    job: FitJob,
    splits: list[Split],
    classes: np.ndarray,
    scorers: Sequence[Scorer],
    *,
    final: tuple[Estimator, Scorer] | None = None,
    n_jobs: int | None = None,
) -> ScoredRows:
    """Score each split's held-out rows with its own model and scorer, and keep no model.

    A budget gives the `final` model, which was trained on all rows. Every model's training
    rows are then scored too, by which the threshold is carried over to it.

    ``cross_val_predict`` would re-encode y, which breaks class weights given by label, and
    it refuses splits that do not cover every row once.
    """
    if not job.is_frozen:
        _warn_of_lacking_classes(job.y, splits)
    parts = Parallel(n_jobs)(
        delayed(_score_fold)(job, fold, split, classes, scorers[fold], final is not None)
        for fold, split in enumerate(splits)
    )
    if final is not None:
        model, scorer = final
        seen = scorer(_training_opinion(model, job.X, classes), np.arange(len(job.y)))
        parts.append(seen.scored_by(FINAL_MODEL, held_out=False))
    return ScoredRows.joined(parts)


def score_held_out(
    job: FitJob, model: Estimator, split: Split, classes: np.ndarray, scorer: Scorer
) -> ScoredRows:
    """Score the held-out rows of a split, with the model that was trained on it."""
    train, test = split
    return scorer(opinion_over(classes, model, job.rows(test, train), _PART), test)


@blaming("A fold of cv")
def _fit_fold(job: FitJob, train: np.ndarray) -> Estimator:
    y = job.y[train]
    if (y == y[0]).all() and not job.is_frozen:
        # All of a rare class is held out, and most classifiers refuse a single class.
        return DummyClassifier().fit(job.rows(train, train), y)
    return job.fit_on(train)


def _score_fold(
    job: FitJob,
    fold: int,
    split: Split,
    classes: np.ndarray,
    scorer: Scorer,
    training_rows_too: bool,
) -> ScoredRows:
    train = split[0]
    model = _fit_fold(job, train)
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
    opinion, (_, inner, frozen) = opinion_over(classes, model, X, _PART), innermost(model)
    if frozen or not isinstance(inner, BaseAbstainer):
        return opinion
    out_of_fold = inner._out_of_fold()
    if out_of_fold is None or out_of_fold.n_rows != len(opinion.proba):
        return opinion
    rows, own_proba, _ = out_of_fold
    proba = opinion.proba.copy()
    proba[np.ix_(rows, encode(inner.classes_, classes))] = own_proba
    return opinion._replace(proba=proba)


@dataclass(frozen=True)
class ConfidenceScorer:
    """Scores rows by their confidence. It holds all that is known of them apart from X."""

    confidence: str | Confidence
    never_answer: np.ndarray  # (K,) bool
    true: np.ndarray | None  # (n_rows,) class numbers, and K for an unknown label
    known: ScoredRows  # All rows, with their weights, groups and times.

    def __call__(self, opinion: Opinion, rows: np.ndarray) -> ScoredRows:
        predicted = opinion.proba.argmax(axis=1)
        answerable = opinion.forbidding(self.never_answer).answerable(predicted)
        confidence = confidences(self.confidence, opinion.proba)
        scored = self.known.take(rows)._replace(
            confidence=np.where(answerable, confidence, -np.inf), predicted=predicted
        )
        if self.true is None:
            return scored
        true = self.true[rows]
        return scored._replace(true=true, correct=(predicted == true).astype(float))


@saved
@dataclass(eq=False, repr=False)
class FoldAverage(BaseAbstainer):
    """The mean of the folds' models. A row that any finds unfamiliar is unfamiliar."""

    models: list[Estimator]
    classes_: np.ndarray
    _has_gamma = False

    @property
    def n_features_in_(self) -> int:
        return self.models[0].n_features_in_

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the mean of the models' probabilities."""
        return self._decide(X, Request(explain=False)).opinion.flattened()

    def predict(self, X: Features) -> np.ndarray:
        """Return the likeliest class of each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _inner_models(self) -> list[Estimator]:
        return self.models

    def _decide(self, X: Features, request: Request) -> Decisions:
        first, *others = self.models
        opinion = opinion_over(self.classes_, first, X, request)
        total = opinion.proba.astype(np.float64)
        for model in others:
            more = opinion_over(
                self.classes_, model, X, request._replace(check_batch=False)
            )
            total += more.proba
            rows = np.flatnonzero(more.unfamiliar & ~opinion.unfamiliar)
            opinion = opinion.flagging(rows, more.detail[rows]).forbidding(
                more.never_answer
            )
            opinion = opinion._replace(failed=opinion.failed | more.failed)
        return Decisions.likeliest(opinion._replace(proba=total / len(self.models)))


def known_rows(job: FitJob, weight: np.ndarray, target: Target) -> ScoredRows:
    """Return the rows with their weights, and with their times for a guarantee."""
    rows = ScoredRows.unscored(weight)
    if target.is_guarantee and (times := job.times()) is not None:
        # Rows of one time keep their order, so that coarse times make periods too.
        return rows._replace(time=np.argsort(np.argsort(times, kind="stable")))
    return rows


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


def true_codes(y: np.ndarray | None, classes: np.ndarray) -> np.ndarray | None:
    """Return the class numbers of the labels, and warn of those that the model lacks."""
    if y is None:
        return None
    codes = encode(y, classes)
    if len(unknown := np.unique(y[codes == len(classes)])):
        warn(
            f"The estimator was not trained on the labels {shown(unknown)}, only on "
            f"{shown(classes)}. Every answer on their rows counts as wrong."
        )
    return codes


def is_pairwise(estimator: Estimator) -> bool:
    """Tell whether the columns of X stand for the rows that are given to ``fit``."""
    frozen = isinstance(estimator, FrozenEstimator)
    return not frozen and get_tags(estimator).input_tags.pairwise


def _warn_of_lacking_classes(y: np.ndarray, splits: list[Split]) -> None:
    """Warn if some fold's model is asked about a class that it has never seen."""
    classes, codes = np.unique(y, return_inverse=True)
    lacking = [np.setdiff1d(codes[test], codes[train]) for train, test in splits]
    if n_folds := sum(len(part) > 0 for part in lacking):
        warn(
            f"The training rows of {n_folds} of {len(splits)} folds lack classes: "
            f"{shown(classes[np.unique(np.concatenate(lacking))])}. Those folds get such "
            "rows wrong, which distorts the threshold. Unless these classes come late in "
            "time, use shuffled or stratified folds, such as cv=5."
        )


def _length(value: object) -> int | None:
    if isinstance(value, list | tuple | range):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)
