"""Abstain on rows that are unlike the training rows."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state, get_tags

from ._encode.column import open_table
from ._encode.table import Table, fit_table
from ._encode.time_order import find_times
from ._folds import assign_folds
from ._folds.copies import find_copies
from ._guard.neighbors import MAX_ROWS, TIME_BLOCKS, Neighbors, fit_neighbors
from ._guard.reading import recode_in_place
from ._guard.space import ColumnRoles
from ._inputs.checks import check_number, draw_seed, warn
from ._inputs.containers import take_rows
from ._inputs.groups import group_numbers
from ._inputs.types import Estimator, Features, Label, Labels, Seed, Weights
from ._rules.decisions import Decisions, Request
from ._wrapping.nesting import column_settings, time_source
from ._wrapping.reading import decisions_of
from ._wrapping.wrapper import BaseWrapper


class NoveltyAbstainer(BaseWrapper):
    """Abstain on unfamiliar rows, and leave the rest to the wrapped classifier.

    An unfamiliar row stays an abstention inside any of the other wrappers, and
    :func:`decide` names the column that is most to blame. Abstentions of the wrapped
    estimator are kept. See :doc:`/unfamiliar`.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``
        A classifier or pipeline. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted.
    false_alarm_rate : float in [0, 1), default=0.01
        The share of ordinary rows to flag. At 0, no row is flagged.
    categorical_features : array-like, "from_dtype" or None, default="from_dtype"
        The columns that the default detector reads as categories though they hold
        numbers: names, positions or a mask. ``"from_dtype"`` means those of a
        categorical dtype. Words need no marking. The wrapped estimator is not told of this.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows for the detector.

    Other Parameters
    ----------------
    detector : estimator with ``score_samples``, default=None
        Scores rows, lower for the unfamiliar, and gets X as it came. It is fitted on
        two thirds of the rows and the threshold comes from the rest; if it is frozen,
        from all. None means the distance to the nearest mean of three training rows, which
        takes arrays, sparse matrices and frames with text, dates and missing values.
    gamma : float in [0, 1], default=None
        What an abstention is worth in `score`. It changes no decision. None takes the gamma
        of a model inside, or else 0.7.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.

    Attributes
    ----------
    threshold_ : float
        A row whose detector score is below this is flagged.
    detector_ : estimator or None
        The fitted `detector`, or None for the default.
    estimator_ : classifier
        The fitted estimator.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    n_features_in_ : int
        The number of features, where it is known.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import NoveltyAbstainer
    >>> model = NoveltyAbstainer(GaussianNB()).fit(*load_iris(return_X_y=True))
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [50, 34, 15, 2]])
    array([ 0, -1])
    """

    _keeps_decisions = True
    _table: Table  # These two are the default detector.
    _neighbors: Neighbors

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Estimator,
        *,
        detector: Estimator = None,
        false_alarm_rate: float = 0.01,
        categorical_features: Any = "from_dtype",
        gamma: float | None = None,
        abstain_label: Label = "auto",
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.detector = detector
        self.false_alarm_rate = false_alarm_rate
        self.categorical_features = categorical_features
        self.gamma = gamma
        self.abstain_label = abstain_label
        self.random_state = random_state

    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Weights = None,
        *,
        groups: Labels = None,
        **fit_params: Any,
    ) -> "NoveltyAbstainer":
        """Fit the detector, its threshold and the estimator.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows in a form that both the estimator and the detector take.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the estimator (of a pipeline, its last step). The detector
            leaves out rows of weight zero and counts the others alike.
        groups : array-like of shape (n_samples,), default=None
            Whom each row is about. The threshold is then set for rows of a new group. They
            also reach an estimator whose ``fit`` takes them.
        **fit_params : dict
            Passed on to the estimator's ``fit``.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        X, y, weight = self._check_fit_input(X, y, sample_weight)
        if np.count_nonzero(weight) < 2:
            raise ValueError("NoveltyAbstainer needs at least 2 rows, got 1 sample.")
        with self._all_or_nothing():
            scores, n_rows = self._fit_detector(X, y, weight > 0, groups)
            if groups is not None:
                fit_params["groups"] = groups
            self._fit_estimator(X, y, self._inner_params(fit_params, sample_weight))
            self.threshold_ = _threshold(scores, n_rows, self.false_alarm_rate)
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the wrapped estimator's probabilities, made flat for flagged rows.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``, and each row sums to 1.
        """
        return self._decide(X, Request(own_rule=False, explain=False)).opinion.flattened()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.detector is not None:
            detector = get_tags(self.detector).input_tags
            tags.input_tags.sparse &= detector.sparse
            tags.input_tags.allow_nan &= detector.allow_nan
        return tags

    def _check_parameters(self) -> None:
        check_number(self.false_alarm_rate, "false_alarm_rate", "[0, 1)")
        check_number(self._price(), "gamma", "[0, 1]")
        if self.detector is not None and not hasattr(self.detector, "score_samples"):
            raise TypeError(
                f"detector must have score_samples, got {self.detector!r}. "
                "LocalOutlierFactor has it with novelty=True."
            )

    def _admit(self, X: Features) -> None:
        if self.detector_ is None:
            self._table = self._table.admit(open_table(X))

    def _decide(self, X: Features, request: Request) -> Decisions:
        X = self._check_predict_input(X)
        if not request.guard:
            return decisions_of(self.estimator_, X, request)
        rows, details = self._unfamiliar(X, request)
        return decisions_of(self.estimator_, X, request).flagging(rows, details)

    def _unfamiliar(
        self, X: Features, request: Request
    ) -> tuple[np.ndarray, np.ndarray | str]:
        """Return the positions of the unfamiliar rows, and the column to blame for each."""
        if self.detector_ is not None:
            scores = np.asarray(self.detector_.score_samples(X))
            return np.flatnonzero(~(scores >= self.threshold_)), ""  # NaN is flagged too.
        raw = self._table.open(self, X)
        matrix, names = self._table.read(raw), self._table.names
        if request.check_batch:
            self._table.check_batch(matrix, raw)
        rows = self._neighbors.far_rows(matrix, -self.threshold_)
        if not (request.explain and len(rows)):
            return rows, ""
        details = np.full(len(rows), "", dtype=object)
        for row, column in enumerate(self._neighbors.blame(matrix[rows])):
            if column >= 0:  # An empty row has no column to blame.
                details[row] = names[column] if names else f"x{column}"
        return rows, details

    def _fit_detector(
        self, X: Features, y: np.ndarray, kept: np.ndarray, groups: Labels
    ) -> tuple[np.ndarray, int]:
        """Fit on the `kept` rows; return held-out scores, and the rows they stand for."""
        groups = group_numbers(groups, kept)
        found = find_times(*time_source(self.estimator, X, y))
        times = None if found is None else found.values[kept]
        self.detector_: Estimator = None
        if self.detector is None:
            return self._fit_neighbors(X, y[kept], kept, groups, times)
        for name in ("_table", "_neighbors"):  # Of an earlier fit.
            self.__dict__.pop(name, None)
        self.detector_, rows = clone(self.detector), np.flatnonzero(kept)
        if not isinstance(self.detector, FrozenEstimator):
            copies = find_copies(take_rows(X, rows), y[kept])
            held_out = self._hold_out_a_third(len(rows), groups, times, copies)
            # No refit afterwards: the scores of many detectors shift with the row count.
            self.detector_.fit(take_rows(X, rows[~held_out]))
            rows = rows[held_out]
        return np.asarray(self.detector_.score_samples(take_rows(X, rows))), len(rows)

    def _hold_out_a_third(
        self,
        n_rows: int,
        groups: np.ndarray | None,
        times: np.ndarray | None,
        copies: np.ndarray | None,
    ) -> np.ndarray:
        """Mark the rows that set a user's detector's threshold."""
        rng = np.random.default_rng(draw_seed(self.random_state))
        one_class = np.zeros(n_rows, np.intp)
        if times is not None:  # Blocks of time are held out whole, as groups are.
            groups = assign_folds(one_class, TIME_BLOCKS, rng, groups=groups, times=times)
        return assign_folds(one_class, 3, rng, groups=groups, copies=copies) == 0

    def _fit_neighbors(
        self,
        X: Features,
        y: np.ndarray,
        kept: np.ndarray,
        groups: np.ndarray | None,
        times: np.ndarray | None,
    ) -> tuple[np.ndarray, int]:
        """Fit the default detector. All but X and `kept` are of the kept rows alone."""
        texts = column_settings(self.estimator).get("text_features", "auto")
        raw = open_table(X).take(kept)
        table, matrix = fit_table(self, raw, self.categorical_features, texts)
        sample = check_random_state(self.random_state).permutation(len(y)) < MAX_ROWS
        matrix, codes = matrix[sample], np.unique(y[sample], return_inverse=True)[1]
        self._table = recode_in_place(table, matrix, raw.take(sample), codes)
        roles = ColumnRoles(
            n_levels={i: reader.n_levels for i, reader in self._table.categories.items()},
            dates=table.date_columns,
            times=None if times is None else times[sample],
        )
        if groups is not None:
            groups = groups[sample]
        self._neighbors, distances = fit_neighbors(
            matrix, roles, groups, self.false_alarm_rate
        )
        return -distances, len(codes)


def _threshold(scores: np.ndarray, n_rows: int, rate: float) -> float:
    """Return the score that a new ordinary row falls below with this probability."""
    if rate == 0:
        return -np.inf
    if np.isnan(scores).any():
        raise ValueError("The detector's score_samples gave NaN for training rows.")
    if (least := 1 / (n_rows + 1)) > rate + 0.01:
        warn(
            f"{n_rows} rows are too few for false_alarm_rate={rate}: expect about "
            f"{least:.2g}. Give at least {round(1 / rate)} rows to set the threshold."
        )
    # Clipping keeps a log-density of -inf out of the interpolation.
    return float(np.quantile(scores.clip(-1e300, 1e300), rate, method="weibull"))
