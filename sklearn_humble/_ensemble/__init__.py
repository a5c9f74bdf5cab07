"""The network, boosted trees and a linear model, weighted by their held-out log-loss."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._calibration import parts_of
from .._encode.encoder import TrainingSet
from .._estimator.progress import epoch_line, warn_of_hard_table
from .._estimator.table_model import TableModel
from .._inputs.checks import check_jobs, check_number, draw_seed
from .._inputs.types import Estimator, Features, Label, Labels, Seed, Weights
from .._network.recipe import Settings
from .._network.start import start_fit
from .._network.threads import one_blas_thread
from .._rules.decisions import Decisions, Opinion, Request, chows_rule
from .extras import GivenRows, check_extra_estimators, extra_log_proba, fit_extra_member
from .members import (
    OWN_MEMBERS,
    Folds,
    Member,
    combine,
    fit_own_members,
    fit_weights,
    own_log_proba,
)


class HumbleEnsembleClassifier(TableModel):
    """An ensemble of the humble network, boosted trees and a linear model, which abstains.

    No one kind of model wins on every table. Each member is trained on the same five
    folds, and the weights are those with the least log-loss on the held-out rows. The
    ensemble takes the same raw tables as :class:`HumbleMLPClassifier`, and abstains where
    its top probability is below gamma. See :doc:`/method`.

    Parameters
    ----------
    gamma : float in [0, 1], default=0.7
        The price of an abstention, where a right answer earns 1 and a wrong one 0. The
        model answers where it is at least that sure, so at 0 it never abstains. Set it by
        what a review and a mistake cost you. It is not a setting to tune.
    extra_estimators : list of (str, classifier) or None, default=None
        More members, each with ``predict_proba``. They get X as it came, so give them
        whatever encoder they need. Each is cloned and fitted once for each fold. A
        :class:`~sklearn.frozen.FrozenEstimator` is not refitted, so the rows must be new
        to it.
    categorical_features : "from_dtype", list, mask or None, default="from_dtype"
        The columns of numbers that are codes of categories, by name, position or mask.
        ``"from_dtype"`` takes those of a categorical dtype. Words need no marking.
    text_features : "auto", list, mask or None, default="auto"
        The columns of free text, by name, position or mask. ``"auto"`` takes prose and
        messy names, but neither ids nor clean categories. A list of documents is a table of
        one column. A text is cut after 10,000 characters. See :doc:`/text`.
    time_column : str, int, "auto" or None, default="auto"
        The column of dates or numbers that says when each row happened. The folds are then
        blocks of time, and a trend is used only if it helps on later rows. ``"auto"`` takes
        the column or index of times that the rows mostly follow, if any. See :doc:`/time`.
    monotonic_cst : dict, array-like of shape (n_features,) or None, default=None
        For two classes: 1 where the probability of ``classes_[1]`` must never fall as a
        column of numbers rises, -1 where it must never rise, and 0 for no constraint. A
        dict goes by name or position. It rules out `extra_estimators`. See :doc:`/tables`.
    class_weight : dict, "balanced" or None, default=None
        Weights by label. Like row weights, they weight the objective too, so the
        probabilities are those of the reweighted data.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the built-in members.
    n_jobs : int or None, default=None
        The number of jobs that train the network and the extra members. The trees use
        scikit-learn's own threads. The model is the same for every value.
    verbose : bool, default=False
        Print a line for each of the network's epochs and for each other member.

    Attributes
    ----------
    weights_ : dict
        Each member's share of the weight, by name: ``"network"``, ``"boosting"``,
        ``"linear"`` and the extra members. The shares sum to 1. A member has 0 if it adds
        nothing, or if it was left out because it would take far longer than the others:
        the trees on sparse input, past 16 classes or on very wide tables, and the linear
        model past 40 classes.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    columns_ : dict of ndarray
        A row for each column of X: its ``"name"``, the ``"kind"`` that it was read as,
        whether it is ``"used"``, and if not, ``"why_not"``. See :doc:`/tables`.
    text_features_ : list
        The names or the positions of the columns that are read as free text.
    time_column_ : str, int or None
        The name or the position of the time column that `fit` followed.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_humble import HumbleEnsembleClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = HumbleEnsembleClassifier(gamma=0.9, random_state=0).fit(X[::2], y[::2])
    >>> list(model.weights_)
    ['network', 'boosting', 'linear']
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    """

    _members: dict[str, Member]  # Those that have a weight, in the order of their weights.
    _calibration: np.ndarray

    def __init__(
        self,
        *,
        gamma: float = 0.7,
        extra_estimators: list[tuple[str, Estimator]] | None = None,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        abstain_label: Label = "auto",
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool = False,
        time_column: Any = "auto",
        text_features: Any = "auto",
        monotonic_cst: Any = None,
    ) -> None:
        self.gamma = gamma
        self.extra_estimators = extra_estimators
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.abstain_label = abstain_label
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.time_column = time_column
        self.text_features = text_features
        self.monotonic_cst = monotonic_cst

    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Weights = None,
        *,
        groups: Labels = None,
    ) -> "HumbleEnsembleClassifier":
        """Train and weight the members. If it fails, the earlier model stays.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The table, which may hold text, dates and missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. A row of weight zero is left out.
        groups : array-like of shape (n_samples,), default=None
            Whom each row is about, such as a patient. A group's rows share a fold.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_number(self.gamma, "gamma", "[0, 1]")
        check_jobs(self.n_jobs)
        extras = check_extra_estimators(self.extra_estimators)
        if extras and self.monotonic_cst is not None:
            raise ValueError(
                "monotonic_cst cannot be kept with extra_estimators, which it does not "
                f"constrain, got {list(extras)}. Leave one of the two out."
            )
        with self._all_or_nothing(), one_blas_thread():
            seed = draw_seed(self.random_state)
            data = self._training_set(X, y, sample_weight, groups)

            # 1. The network, whose encoder and folds the other members take.
            data, folds, outputs = self._train_network(data, seed)
            log_q, u = outputs[:, :-1], outputs[:, -1]
            self._say(f"Member 'network': held-out loss {folds.loss(log_q):.4f}")

            # 2. The other members, and their log-probabilities of the held-out rows.
            members: dict[str, Member] = {"network": None}
            log_ps = {"network": log_q}
            given = GivenRows(X, y, groups, data.rows)
            for name, member, log_p in self._fit_members(extras, given, data, folds, seed):
                members[name], log_ps[name] = member, log_p
                self._say(f"Member {name!r}: held-out loss {folds.loss(log_p):.4f}")

            # 3. The weights. The abstain output is not monotonic, so a constrained
            # ensemble must not use it.
            kept, self._calibration = fit_weights(log_ps, u, folds, data.signs is None)
            self._members = {name: members[name] for name in kept}
            self._set_weights([*OWN_MEMBERS, *extras])

            proba = combine([log_ps[name] for name in kept], u, self._calibration)
            self._keep_out_of_fold(data.rows[folds.held_out], proba)
            warn_of_hard_table(folds.y[folds.held_out], proba, folds.held_out_weight, self)
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the combined class probabilities.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``, and each row sums to 1.
        """
        return self._probabilities(X, Request(explain=False))

    def _decide(self, X: Features, request: Request) -> Decisions:
        opinion = Opinion.of(self._probabilities(X, request))
        if not request.own_rule:
            return Decisions.likeliest(opinion)
        check_number(self.gamma, "gamma", "[0, 1]")
        codes = chows_rule(opinion.proba, self.gamma)
        return Decisions.of(opinion, codes, threshold=self.gamma)

    def _probabilities(self, X: Features, request: Request) -> np.ndarray:
        matrix = self._read(X, request.check_batch)
        outputs = self._predictor.predict(self._encoder, matrix, lambda outputs: outputs)
        log_q, u = outputs[:, :-1], outputs[:, -1]
        log_ps = []
        for member in self._members.values():
            if member is None:  # The network.
                log_p = log_q
            elif isinstance(member, list):  # The folds' models of a user's member.
                log_p = extra_log_proba(member, X, self.classes_, request)
            else:
                log_p = own_log_proba(member, self._encoder, matrix, len(self.classes_))
            log_ps.append(log_p)
        return combine(log_ps, u, self._calibration)

    def _train_network(
        self, data: TrainingSet, seed: int
    ) -> tuple[TrainingSet, Folds, np.ndarray]:
        """Fit the encoder and the network, whose held-out outputs are (rows, K + 1)."""
        settings = Settings(gamma=float(self.gamma), n_jobs=self.n_jobs)
        settings.layer_sizes(data.X.shape[1], data.n_classes)  # Refuse a huge one now.
        data = self._fit_encoder(data, settings.n_folds, seed)
        trainer = start_fit(self._encoder, data, settings, seed)
        while not trainer.is_over:
            line = trainer.epoch()
            self._say(epoch_line(len(trainer.losses), None, line, 0))
        self._predictor, _ = trainer.finish()

        held_out, outputs = trainer.out_of_fold()
        weight = data.weight / data.mean_weight
        folds = Folds.of(data.y, weight, data.n_classes, np.asarray(data.folds), held_out)
        return data, folds, outputs.T.astype(np.float64)

    def _fit_members(
        self,
        extras: dict[str, Estimator],
        given: GivenRows,
        data: TrainingSet,
        folds: Folds,
        seed: int,
    ) -> Iterator[tuple[str, Member, np.ndarray]]:
        """Yield each other member with its name and its held-out log-probabilities."""
        yield from fit_own_members(self._encoder, data, folds, seed)
        for name, estimator in extras.items():
            models, log_p = fit_extra_member(
                name, estimator, given, self.classes_, folds, self.n_jobs
            )
            yield name, models, log_p

    def _set_weights(self, names: list[str]) -> None:
        _, _, weights = parts_of(self._calibration, len(self.classes_))
        self.weights_ = dict.fromkeys(names, 0.0)
        for name, weight in zip(self._members, weights, strict=True):
            self.weights_[name] = float(weight / weights.sum())
        self._say("Weights: " + ", ".join(f"{k} {w:.2f}" for k, w in self.weights_.items()))
