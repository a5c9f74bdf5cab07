"""The network, boosted trees and a linear model, blended by their held-out log-loss."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from sklearn import config_context

from ._estimator.base import answer_or_abstain
from ._estimator.diagnosis import warn_of_hard_table
from ._estimator.fit_params import group_params, weight_params
from ._estimator.out_of_fold import Task
from ._estimator.progress import epoch_line
from ._estimator.table_model import TableModel
from ._inputs.checks import blaming, check_jobs, check_number
from ._inputs.labels import check_labels
from ._inputs.types import Estimator, Features, Label, Labels, Matrix, Seed, State, Weights
from ._members.blend import blended, fit_blend
from ._members.boosting import (
    boosting_log_probabilities,
    can_boost,
    fit_boosting,
    tree_features,
)
from ._members.foreign import OWN_MEMBERS, check_extras, extra_log_probabilities, fit_extra
from ._members.linear import can_fit_linear, fit_linear, linear_log_probabilities
from ._members.member import Folds, network_evidence
from ._network.inputs import prepare
from ._network.predictor import Predictor
from ._network.training.loop import Trainer
from ._network.training.rows import outcomes_of
from ._network.training.start import start_fit
from ._network.training.state import Settings
from ._table.training_set import TrainingSet

# Rows are predicted about this many cells at a time, as each call to the trees is slow.
_CHUNK_CELLS = 2**19
# For each member its name, its saved state and its held-out log-probabilities.
_Fits = Iterator[tuple[str, tuple[Any, np.ndarray]]]


class HumbleEnsembleClassifier(TableModel):
    """A blend of the humble network, boosted trees and a linear model, which abstains.

    No one kind of model wins on every table. Each member is trained on the same five
    folds, and the weights are those with the least log-loss on the held-out rows. The
    ensemble takes the same raw tables as :class:`HumbleMLPClassifier`, and abstains where
    its top probability is below gamma. See :doc:`/method`.

    Parameters
    ----------
    gamma : float in [0, 1], default=0.7
        What an abstention is worth, where a right answer earns 1 and a wrong one 0.
        At 0 the model never abstains.
    extra_estimators : list of (str, classifier) or None, default=None
        More members, each with ``predict_proba``. They get X as it came, so give them
        whatever encoder they need. Each is cloned and fitted once for each fold. A
        :class:`~sklearn.frozen.FrozenEstimator` is not refitted, so the rows must be new
        to it.
    categorical_features : "from_dtype", list, mask or None, default="from_dtype"
        The columns of numbers that are codes of categories, by name, position or mask.
        ``"from_dtype"`` takes those of a categorical dtype. Text needs no marking.
    class_weight : dict, "balanced" or None, default=None
        Weights by label. Like row weights, they weight the objective too, so the
        probabilities are those of the reweighted data.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    n_jobs : int or None, default=None
        The number of jobs that train the network and the extra members. The trees use
        scikit-learn's own threads. The model is the same for every value.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the built-in members.
    verbose : bool, default=False
        Print a line for each of the network's epochs and for each other member.

    Attributes
    ----------
    weights_ : dict
        Each member's share of the blend, by name: ``"network"``, ``"boosting"``,
        ``"linear"`` and the extra members. The shares sum to 1. A member has 0 if it adds
        nothing, or if it was left out because it would take far longer than the others:
        the trees on sparse input, past 16 classes or on very wide tables, and the linear
        model past 40 classes.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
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

    _predictor: Predictor
    _members: State  # By name, the saved state of each other member that has a weight.
    _blend: State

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
    ) -> None:
        self.gamma = gamma
        self.extra_estimators = extra_estimators
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.abstain_label = abstain_label
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Weights = None,
        *,
        groups: Labels = None,
    ) -> "HumbleEnsembleClassifier":
        """Train and blend the members. If it fails, the earlier model stays.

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
        extras = check_extras(self.extra_estimators)
        with self._all_or_nothing():
            data, seed = self._training_set(X, y, sample_weight, groups), self._seed()
            trainer = self._train_network(data, seed)
            folds, log_q, u = network_evidence(trainer, data.n_classes)
            own = self._fit_own_members(data, trainer, folds, seed)
            brought = self._fit_extras(extras, X, y, groups, data, folds)
            members, others = self._gather(chain(own, brought), folds)
            log_ps = {"network": log_q} | others
            self._keep(fit_blend(log_ps, u, folds), members, [*OWN_MEMBERS, *extras])
            self._warn_if_stuck(blended(log_ps, u, self._blend), folds)
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return the blended class probabilities.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``, and each row sums to 1.
        """
        return np.ascontiguousarray(blended(*self._opinions(X), self._blend))

    def _decide(self, X: Features) -> np.ndarray:
        proba = self.predict_proba(X)
        check_number(self.gamma, "gamma", "[0, 1]")
        return answer_or_abstain(proba, proba.max(axis=1) < self.gamma)

    def _opinions(self, X: Features) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return each member's (rows, K) log-probabilities, and the network's u."""
        matrix = self._read(X)
        outputs = self._predictor.predict(matrix, lambda outputs: outputs)
        log_ps = {"network": outputs[:, :-1]}
        for name, member in self._members.items():
            if name in OWN_MEMBERS:
                step = max(1, _CHUNK_CELLS // (self._predictor.sizes[0] + 1))
                parts = (matrix[i : i + step] for i in range(0, len(outputs), step))
                log_ps[name] = np.vstack([self._own_opinion(name, part) for part in parts])
            else:
                log_ps[name] = extra_log_probabilities(member, X, self.classes_)
        return log_ps, outputs[:, -1]

    def _own_opinion(self, name: str, X: Matrix) -> np.ndarray:
        member, inputs = self._members[name], self._predictor.inputs
        if name == "linear":
            return linear_log_probabilities(member, prepare(X, inputs, np.float64))
        return boosting_log_probabilities(
            member, tree_features(X, inputs), len(self.classes_)
        )

    def _train_network(self, data: TrainingSet, seed: int) -> Trainer:
        settings = Settings(float(self.gamma), n_jobs=self.n_jobs, thorough=True)
        trainer = start_fit(data, settings, seed)
        while not trainer.is_over:
            line = trainer.epoch()
            self._say(epoch_line(len(trainer.losses), None, line, 0))
        self._predictor, _ = trainer.finish()
        return trainer

    def _fit_own_members(
        self, data: TrainingSet, trainer: Trainer, folds: Folds, seed: int
    ) -> _Fits:
        inputs, rows = self._predictor.inputs, trainer.rows
        if can_boost(data.X, inputs, data.n_classes):
            features = tree_features(data.X, inputs, rows.folds)
            yield "boosting", fit_boosting(features, folds, seed)
        if can_fit_linear(self._predictor.sizes[0], data.n_classes):
            yield "linear", fit_linear(rows.inputs(np.arange(len(rows.y))), folds)

    def _fit_extras(
        self,
        extras: dict[str, Estimator],
        X: Features,
        y: Labels,
        groups: Labels,
        data: TrainingSet,
        folds: Folds,
    ) -> _Fits:
        for name, estimator in extras.items():
            labels, weight, rows = check_labels(y), None, np.asarray(data.rows)
            if folds.sample_weight is not None:
                weight = np.bincount(rows, folds.weight, len(labels))
            # The ensemble is no router, so weights and groups reach a member unrequested.
            with (
                config_context(enable_metadata_routing=False),
                blaming(f"The member {name!r} of extra_estimators"),
            ):
                params = weight_params(estimator, weight) | group_params(estimator, groups)
                task = Task(estimator, X, labels, params)
                fitted = fit_extra(task, rows, folds, self.classes_, self.n_jobs)
            yield name, fitted

    def _gather(self, fits: _Fits, folds: Folds) -> tuple[State, dict[str, np.ndarray]]:
        """Run the fits in turn; return the states and the log-probabilities by name."""
        members, log_ps = {}, {}
        for name, (state, log_p) in fits:
            members[name], log_ps[name] = state, log_p
            self._say(f"Member {name!r}: held-out loss {folds.loss(log_p):.4f}")
        return members, log_ps

    def _keep(self, blend: State, members: State, names: list[str]) -> None:
        weights, total = blend["weights"], sum(blend["weights"].values())
        self._blend = blend
        self._members = {name: members[name] for name in weights if name in members}
        self.weights_ = {name: weights.get(name, 0.0) / total for name in names}
        self._say("Weights: " + ", ".join(f"{k} {w:.2f}" for k, w in self.weights_.items()))

    def _warn_if_stuck(self, proba: np.ndarray, folds: Folds) -> None:
        y, abstained = folds.y[folds.judged], proba.max(axis=1) < self.gamma
        right, weight = proba.argmax(axis=1) == y, folds.judging_weight
        warn_of_hard_table(outcomes_of(y, right, abstained, weight, folds.n_classes), self)

    def _say(self, line: str) -> None:
        if self.verbose:
            print(line)

    def _to_plain(self, state: State) -> State:
        if "_predictor" in state:
            state["_predictor"] = state["_predictor"].to_plain()
        return state

    def _from_plain(self, state: State) -> State:
        if "_predictor" in state:
            state["_predictor"] = Predictor(**state["_predictor"])
        return state
