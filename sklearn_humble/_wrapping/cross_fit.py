"""The one cross-fit: split the rows, and fit a clone of a model on each split."""

from dataclasses import dataclass
from itertools import chain, pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from .._encode.text import main_texts_of
from .._encode.time_order import find_times, warn_if_rows_follow_a_number
from .._estimator.base import BaseAbstainer
from .._estimator.offers import probabilities_only
from .._folds import Split, assign_folds, forward_splits
from .._folds.copies import counted_once, find_copies
from .._inputs.checks import blaming, check_number, draw_seed
from .._inputs.containers import take_columns, take_rows
from .._inputs.groups import group_numbers
from .._inputs.plain import saved
from .._inputs.types import Estimator, Features, Labels, Seed
from .._rules.decisions import Decisions, Request
from .nesting import table_models, time_source
from .progress import Progress
from .reading import admit, opinion_over

# A number of folds, a splitter or an iterable of splits.
Splitter: TypeAlias = Any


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
        if is_pairwise(self.estimator):
            return take_columns(X, train)
        return X

    def part(self, train: np.ndarray) -> "FitJob":
        """Return the job of training on some of the rows."""
        params = dict(self.params)
        for name, value in self.params.items():
            if _length(value) == len(self.y):  # It has an entry for each row.
                params[name] = take_rows(value, train)
        return FitJob(self.estimator, self.rows(train, train), self.y[train], params)

    def times(self) -> np.ndarray | None:
        """Return each row's time, if the rows follow time."""
        times = find_times(*time_source(self.estimator, self.X, self.y))
        if times is None:
            return None
        return times.values

    def copies(self) -> np.ndarray | None:
        """Return (n_rows,) ids that the copies of a row share, or None without any.

        If a model of ours reads a text in X, rows are copies if their texts are.
        """
        for layer in table_models(clone(self.estimator, safe=False)):
            model, X = layer.model, layer.preview(self.X, self.y)
            texts = main_texts_of(X, model.categorical_features, model.text_features)
            if texts is not None:
                return find_copies(self.X, self.y, texts)
        return find_copies(self.X, self.y)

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


def is_pairwise(estimator: Estimator) -> bool:
    """Tell whether the columns of X stand for the rows that are given to ``fit``."""
    frozen = isinstance(estimator, FrozenEstimator)
    return not frozen and get_tags(estimator).input_tags.pairwise


def _length(value: object) -> int | None:
    """Return the length of a list or an array, and None for any other value."""
    if isinstance(value, list | tuple | range):
        return len(value)
    shape = getattr(value, "shape", ())
    return shape[0] if shape else None


def is_number_of_folds(cv: Splitter) -> bool:
    """Tell whether the user has left it to us which rows share a fold."""
    return cv is None or isinstance(cv, Integral)


def make_splits(
    job: FitJob,
    cv: Splitter,
    random_state: Seed,
    *,
    groups: Labels = None,
    guarantee: bool = False,
) -> list[Split]:
    """Return the splits of a user's splitter, or of a number of folds.

    For a `guarantee`, no held-out row has a copy, or a row of its group, in training.
    """
    rows = np.arange(len(job.y))
    group_ids = group_numbers(groups, np.ones(len(rows), bool))
    copies = None
    if guarantee or (groups is None and is_number_of_folds(cv)):
        copies = job.copies()

    if is_number_of_folds(cv):
        n_folds = 5 if cv is None else cv
        check_number(n_folds, "cv", "[2, inf)", integer=True)
        rng = np.random.default_rng(draw_seed(random_state))
        splits = _own_splits(job, int(n_folds), rng, group_ids, copies, guarantee)
    else:
        pairs = check_cv(cv).split(job.X, job.y, groups)
        splits = [(rows[train], rows[test]) for train, test in pairs]
    if guarantee and group_ids is not None:
        _check_groups_are_whole(splits, group_ids, cv)
    _check_splits(splits, cv, len(rows))
    if guarantee and copies is not None:
        if groups is None:
            splits = counted_once(splits, copies)
        else:  # All rows of a held-out group stay, since one of them will be drawn.
            splits = [
                (train[~np.isin(copies[train], copies[test])], test)
                for train, test in splits
            ]
        _check_splits(splits, cv, len(rows))
    return splits


def _own_splits(
    job: FitJob,
    n_folds: int,
    rng: np.random.Generator,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
    guarantee: bool,
) -> list[Split]:
    """Return blocks of time, or else shuffled folds that keep groups and copies whole."""
    if guarantee:  # Stratified rows are not independent, as those of a guarantee must be.
        strata = np.zeros(len(job.y), dtype=np.intp)
    else:
        strata = np.unique(job.y, return_inverse=True)[1]
    times = job.times()
    if times is not None:
        return forward_splits(strata, times, n_folds, rng, groups=groups)
    if groups is None:
        _warn_of_an_unknown_order(job)
    if guarantee and groups is not None:  # `assign_folds` would stratify by size.
        one_stratum = np.zeros(groups.max() + 1, dtype=np.intp)
        folds = assign_folds(one_stratum, n_folds, rng)[groups]
    else:
        folds = assign_folds(strata, n_folds, rng, groups=groups, copies=copies)
    return [
        (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in np.unique(folds)
    ]


def _warn_of_an_unknown_order(job: FitJob) -> None:
    """Name a number that the rows are sorted by, before they are shuffled into folds."""
    if job.is_frozen or is_pairwise(job.estimator):
        return
    if table_models(job.estimator):
        return  # A network or an ensemble gives this warning itself.
    remedy = 'If so, name the column "time" or make it a date, or pass a splitter as cv.'
    warn_if_rows_follow_a_number(job.X, remedy)


def _check_splits(splits: list[Split], cv: Splitter, n_rows: int) -> None:
    is_sound = [len(train) and not np.isin(test, train).any() for train, test in splits]
    if not splits or not all(is_sound):
        raise ValueError(
            "cv must give at least one split, and hold out rows that it does not train "
            f"on, got {cv!r} for n_samples={n_rows}."
        )


def _check_groups_are_whole(splits: list[Split], groups: np.ndarray, cv: Splitter) -> None:
    if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
        raise ValueError(
            "A guarantee on groups needs a cv that holds out whole groups, such as a "
            f"number or GroupKFold. Got {cv!r}, which trains on groups that it holds out."
        )


def calibration_split(splits: list[Split]) -> Split:
    """Return the first split, or the last if the splits move forward in time.

    They do if each holds out later rows than it trains on, or if each trains on much of
    what the one before it held out.
    """
    holds_out_later_rows = all(
        len(test) == 0 or train.max() < test.min() for train, test in splits
    )
    training_grows = all(
        len(next_train) >= len(train) + len(test) / 2
        for (train, test), (next_train, _) in pairwise(splits)
    )
    if holds_out_later_rows or training_grows:
        return splits[-1]
    return splits[0]


def cross_fit(
    job: FitJob,
    splits: list[Split],
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Estimator]:
    """Return a clone that is trained on each split."""
    return run_folds(
        [delayed(fit_fold)(job, train) for train, _ in splits], n_jobs, progress
    )


def run_folds(tasks: list, n_jobs: int | None, progress: Progress | None) -> list:
    """Return the results of joblib's delayed calls, one for each fold."""
    if progress is None:
        return Parallel(n_jobs)(tasks)
    # Folds take about equally long, so little is lost by running them in rounds.
    size = effective_n_jobs(n_jobs)
    rounds = (Parallel(n_jobs)(tasks[i : i + size]) for i in range(0, len(tasks), size))
    return progress.collect("fold", chain.from_iterable(rounds), len(tasks))


@blaming("A fold of cv")
def fit_fold(job: FitJob, train: np.ndarray) -> Estimator:
    """Return a clone that is trained on these rows, even if they are all of one class."""
    y = job.y[train]
    if (y == y[0]).all() and not job.is_frozen:
        # All of a rare class is held out, and most classifiers refuse a single class.
        return DummyClassifier().fit(job.rows(train, train), y)
    return job.fit_on(train)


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
        request = request._replace(check_batch=False)  # The first has checked it.
        total = opinion.proba.astype(np.float64)
        for model in others:
            more = opinion_over(self.classes_, model, X, request)
            total += more.proba
            newly_flagged = np.flatnonzero(more.unfamiliar & ~opinion.unfamiliar)
            opinion = opinion.flagging(newly_flagged, more.detail[newly_flagged])
            opinion = opinion.forbidding(more.never_answer)
            opinion = opinion._replace(failed=opinion.failed | more.failed)
        return Decisions.likeliest(opinion._replace(proba=total / len(self.models)))
