"""An MLP with one more output than classes, which learns when to abstain."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from ._encode.column import open_table
from ._encode.encoder import TrainingSet, feature_signs, fit_encoder
from ._encode.table import fit_table
from ._estimator.progress import (
    CallbackSupportMixin,
    epoch_line,
    warn_of_collapse,
    warn_of_hard_table,
    warn_of_raw_outputs,
    with_callbacks,
)
from ._estimator.table_model import TableModel
from ._inputs.checks import check_jobs, check_number, check_option, draw_seed, warn
from ._inputs.labels import check_labels, encode, is_auto
from ._inputs.types import Features, Label, Labels, Seed, Weights
from ._inputs.weights import training_weights
from ._network.loss import all_probabilities
from ._network.monotonic import column_signs
from ._network.predictor import calibrated, largest_output
from ._network.recipe import Settings
from ._network.start import new_networks, start_fit
from ._network.state import TrainingState
from ._network.stream import train_on_batch
from ._network.threads import one_blas_thread
from ._network.train import Trainer
from ._rules.decisions import Decisions, Opinion, Request, chows_rule

_ROWS_TO_SCALE = 100  # The first batch of `partial_fit`, a *stream*, should have so many.


class HumbleMLPClassifier(CallbackSupportMixin, TableModel):
    """A multi-layer perceptron that learns when not to answer.

    The network has K + 1 outputs, the last for abstention, and is trained on
    ``-log(p_true + gamma * p_abstain)``. It takes raw tables: pandas and polars frames
    with text, dates and missing values, and dense or sparse arrays of numbers in any
    unit. See :doc:`/tables`.

    Most users set only `gamma`. The *other parameters* belong to the :doc:`method
    </method>`, and their defaults suit tables of any size. ``n_networks=1,
    class_loss_weight=0, decision="argmax"`` is the *plain recipe*: that loss and no more.

    Parameters
    ----------
    gamma : float in [0, 1], default=0.7
        The price of an abstention, where a right answer earns 1 and a wrong one 0. The
        model answers where it is at least that sure, so at 0 it never abstains. Set it by
        what a review and a mistake cost you. It is not a setting to tune.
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
        dict goes by name or position. It needs ``decision="calibrated"``. See
        :doc:`/tables`.
    class_weight : dict, "balanced" or None, default=None
        Weights by label. Like row weights, they weight the objective too, so the
        probabilities are those of the reweighted data.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the weights, the folds, the batches and dropout.
    n_jobs : int or None, default=None
        The number of threads that train the networks; -1 takes every core. It pays on
        large tables, and the model is the same for every value.
    verbose : bool, default=False
        Print a line for each epoch.

    Other Parameters
    ----------------
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The widths of the ReLU layers. ``"auto"`` is two layers of 16 units for each class,
        but at least 64 and at most 128; a stream starts with 128. A model of more than 500
        million weights, over all its networks, is refused.
    warmup_epochs : int, default=3
        The number of first epochs that are trained with gamma = 0. Their weights are
        kept only if training ends among them.
    n_networks : int, default=5
        The number of networks. Each holds out one fold of the rows, so that the
        abstain output learns from the errors that new rows would meet.
    class_loss_weight : float in [0, 1], default=0.3
        The share of plain cross-entropy in the loss. It prevents collapse.
    decision : {"calibrated", "argmax"}, default="calibrated"
        ``"calibrated"`` fits the probabilities to held-out rows (a fifth of them, with
        one network) and abstains where the top one is below gamma. ``"argmax"``
        abstains where the abstain output is the largest.
    dropout : float in [0, 1), default=0.1
        The share of hidden units dropped in each step. On a table of more than 32 numeric
        columns, a calibrated model drops inputs too, and mixes rows if there are few. 0
        turns all of this off. From 25,000 rows, ``max_iter="auto"`` drops fewer units.
    alpha : float or "auto", default="auto"
        Decoupled weight decay. ``"auto"`` is 0.05 in a calibrated `fit`, and otherwise
        gives less to a longer run.
    batch_size : int or "auto", default="auto"
        The most rows in a network's step. ``"auto"`` grows with the table, from 32 to 512.
    learning_rate_init : float, default=0.007
        Adam's step size. A calibrated `fit` raises it by up to 1.4 times for a large
        ``"auto"`` batch, and from 25,000 rows ``max_iter="auto"`` lowers it with the fifth
        root of their number. With ``decision="argmax"``, it falls to 0 along a cosine.
    max_iter : int or "auto", default="auto"
        The number of epochs. With ``"auto"``, a calibrated model stops once its held-out
        loss no longer falls, and from 37,500 rows an epoch is a part of a pass. A number
        runs that many passes. Either way, a calibrated model keeps its best epoch.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    abstain_label_ : str or number
        The marker in use.
    history_ : dict of lists
        For each epoch: the ``"loss"``, the ``"gamma"`` in it, the true class's mean
        share of the gradient ``"mean_r"``, and ``"coverage"`` and ``"objective"`` on
        held-out rows, or on the training rows where none are held out. With held-out
        rows, also their log-loss after calibration, ``"held_out_loss"``.
    best_epoch_ : int or None
        The epoch whose weights were kept, counted from 1. It has the lowest held-out loss
        of those after the warm-up. None where the last weights are kept: with
        ``decision="argmax"``, and in a stream.
    loss_curve_ : list of float
        The loss in each epoch.
    n_iter_ : int
        The number of epochs trained.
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
    >>> from sklearn_humble import HumbleMLPClassifier
    >>> from sklearn_humble.datasets import load_noisy_digits
    >>> X, y = load_noisy_digits(fraction=0.3, return_X_y=True, random_state=0)
    >>> model = HumbleMLPClassifier(max_iter=30, random_state=0).fit(X[300:], y[300:])
    >>> print(f"{(model.predict(X[:300]) == -1).mean():.1f}")
    0.3
    """

    _training: TrainingState
    best_epoch_: int | None
    history_: dict[str, list[float]]

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        gamma: float = 0.7,
        warmup_epochs: int = 3,
        n_networks: int = 5,
        class_loss_weight: float = 0.3,
        decision: str = "calibrated",
        dropout: float = 0.1,
        alpha: float | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float = 0.007,
        max_iter: int | str = "auto",
        class_weight: Any = None,
        abstain_label: Label = "auto",
        random_state: Seed = None,
        verbose: bool = False,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        time_column: Any = "auto",
        text_features: Any = "auto",
        monotonic_cst: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.gamma = gamma
        self.warmup_epochs = warmup_epochs
        self.n_networks = n_networks
        self.class_loss_weight = class_loss_weight
        self.decision = decision
        self.dropout = dropout
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.abstain_label = abstain_label
        self.random_state = random_state
        self.verbose = verbose
        self.time_column = time_column
        self.text_features = text_features
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.monotonic_cst = monotonic_cst

    @with_callbacks
    def fit(
        self,
        X: Features,
        y: Labels,
        sample_weight: Weights = None,
        *,
        groups: Labels = None,
    ) -> "HumbleMLPClassifier":
        """Train from scratch. If it fails or is interrupted, the earlier model stays.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The table, which may hold text, dates and missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights. A row of weight zero is left out.
        groups : array-like of shape (n_samples,), default=None
            Whom each row is about, such as a patient. A group's rows share a fold, so that
            the model is as sure as it should be of a group that it has not seen.

        Returns
        -------
        self
            The fitted estimator.
        """
        settings = self._settings()
        with self._all_or_nothing(), one_blas_thread():
            seed = draw_seed(self.random_state)
            data = self._training_set(X, y, sample_weight, groups)
            settings.layer_sizes(data.X.shape[1], data.n_classes)  # Refuse a huge one now.
            data = self._fit_encoder(
                data, settings.n_folds, seed, plain=not settings.calibrated
            )
            trainer = start_fit(self._encoder, data, settings, seed)
            self._train(trainer, X=X, y=y, metadata={"sample_weight": sample_weight})
            self._warn_if_stuck(trainer)
            if settings.n_networks > 1:  # Each row was held out by one of the networks.
                rows, outputs = trainer.out_of_fold()
                proba = calibrated(outputs, self._predictor.calibration).T
                self._keep_out_of_fold(data.rows[rows], proba)
        return self

    def partial_fit(
        self, X: Features, y: Labels, classes: Labels = None, sample_weight: Weights = None
    ) -> "HumbleMLPClassifier":
        """Train for one epoch on these rows, at a constant learning rate.

        Warm-up counts calls. The first call fixes the scaling of the features, so it
        should have a few hundred typical rows. Later calls may bring new categories.
        See :doc:`/scaling`.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The table, which may hold text, dates and missing values.
        y : array-like of shape (n_samples,)
            Class labels.
        classes : array-like of shape (n_classes,), default=None
            Every label of the stream. The first call needs it, unless it follows `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, on the same scale in every call.

        Returns
        -------
        self
            The fitted estimator.
        """
        settings = self._settings()
        with self._all_or_nothing(keep_fitted=True), one_blas_thread():
            self._check_stream_classes(classes)
            data = self._stream_batch(X, y, sample_weight)
            if data is None:
                return self
            if self.__sklearn_is_fitted__():
                self._check_unchanged(settings, data)
                encoder, data = self._encoder.extend(data)
                predictor, state = self._predictor, self._training
            else:
                seed = draw_seed(self.random_state)
                encoder, data = fit_encoder(
                    data, settings.n_folds, seed, plain=not settings.calibrated, stream=True
                )
                predictor, state = new_networks(
                    encoder, data, settings.for_a_new_stream(), seed
                )
                self.history_ = {}
            self._encoder, self._predictor, self._training, line = train_on_batch(
                encoder, predictor, state, data, settings
            )
            self.best_epoch_ = None
            self._last_out_of_fold = None
            self._record(line)
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """Return class probabilities, with the abstention mass spread evenly.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns follow ``classes_``, and each row sums to 1.
        """
        matrix = self._read(X)
        return self._predictor.predict_proba(self._encoder, matrix)

    def predict_outputs(self, X: Features) -> np.ndarray:
        """Return the networks' own softmax, before calibration.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            The rows to decide on.

        Returns
        -------
        ndarray of shape (n_samples, n_classes + 1)
            Columns follow ``classes_``, with abstention last.
        """
        matrix = self._read(X)
        return self._predictor.predict(self._encoder, matrix, all_probabilities)

    @property
    def loss_curve_(self) -> list[float]:
        """The loss in each epoch."""
        return self.history_["loss"]

    @property
    def n_iter_(self) -> int:
        """The number of epochs trained."""
        return len(self.history_["loss"])

    def _decide(self, X: Features, request: Request) -> Decisions:
        matrix = self._read(X, request.check_batch)
        calibration = self._predictor.calibration
        check_number(self.gamma, "gamma", "[0, 1]")

        def proba_and_code(outputs: np.ndarray) -> np.ndarray:
            proba = calibrated(outputs, calibration)
            if calibration is None:
                codes = largest_output(outputs, self.gamma)
            else:
                codes = chows_rule(proba.T, self.gamma)
            return np.vstack([proba, codes])

        both = self._predictor.predict(self._encoder, matrix, proba_and_code)
        opinion, codes = Opinion.of(both[:, :-1]), both[:, -1].astype(np.intp)
        if not request.own_rule:
            return Decisions.likeliest(opinion)
        if calibration is None:  # No threshold decides.
            return Decisions.of(opinion, codes, threshold=np.nan)
        return Decisions.of(opinion, codes, threshold=self.gamma)

    def _settings(self) -> Settings:
        """Check the parameters, and return them for the trainer."""
        check_number(self.gamma, "gamma", "[0, 1]")
        check_number(self.class_loss_weight, "class_loss_weight", "[0, 1]")
        check_number(self.dropout, "dropout", "[0, 1)")
        check_number(self.learning_rate_init, "learning_rate_init", "(0, inf)")
        check_number(self.warmup_epochs, "warmup_epochs", "[0, inf)", integer=True)
        check_number(self.n_networks, "n_networks", "[1, inf)", integer=True)
        check_option(self.decision, "decision", ("calibrated", "argmax"))
        check_jobs(self.n_jobs)
        if self.monotonic_cst is not None and self.decision == "argmax":
            raise ValueError(
                'monotonic_cst needs decision="calibrated", got "argmax", whose '
                "probabilities depend on the unconstrained abstain output."
            )
        return Settings(
            gamma=float(self.gamma),
            hidden=self._hidden_layer_sizes(),
            warmup_epochs=int(self.warmup_epochs),
            n_networks=int(self.n_networks),
            class_loss_weight=float(self.class_loss_weight),
            calibrated=self.decision == "calibrated",
            dropout=float(self.dropout),
            decay=self._unless_auto("alpha", "[0, inf)", float),
            batch_size=self._unless_auto("batch_size", "[1, inf)", int),
            learning_rate=float(self.learning_rate_init),
            n_epochs=self._unless_auto("max_iter", "[1, inf)", int),
            n_jobs=self.n_jobs,
        )

    def _hidden_layer_sizes(self) -> tuple[int, ...] | None:
        if is_auto(self.hidden_layer_sizes):
            return None
        widths = np.array(self.hidden_layer_sizes, dtype=object, ndmin=1).tolist()
        for width in widths:
            name = 'Each of hidden_layer_sizes, unless "auto",'
            check_number(width, name, "[1, inf)", integer=True)
        return tuple(map(int, widths))

    def _unless_auto(self, name: str, interval: str, kind: type) -> Any:
        """Return a parameter as a checked `kind` of number, or None if it is "auto"."""
        value = getattr(self, name)
        if is_auto(value):
            return None
        check_number(value, f'{name}, unless "auto",', interval, integer=kind is int)
        return kind(value)

    def _check_stream_classes(self, given: Labels) -> None:
        """Set the classes of the whole stream in its first call, and check them later."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"partial_fit cannot use class_weight={self.class_weight!r}: one batch "
                "does not show the class frequencies. Pass a dict, as from "
                "compute_class_weight."
            )
        known = getattr(self, "classes_", None)
        if given is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return
        classes = np.unique(check_labels(given, "classes"))
        if len(classes) < 2:
            raise ValueError(
                f"classes must have at least 2 labels, got {classes.tolist()}."
            )
        if known is None:
            self._set_classes(classes)
        elif classes.tolist() != known.tolist():
            raise ValueError(
                f"classes={classes.tolist()} is not the same as on the last call, "
                f"{known.tolist()}."
            )

    def _stream_batch(
        self, X: Features, y: Labels, sample_weight: Weights
    ) -> TrainingSet | None:
        """Return the rows of a stream's batch that have a weight, or None if none has."""
        codes = encode(check_labels(y), self.classes_, strict=True)
        weight = training_weights(sample_weight, self.class_weight, codes, self.classes_)
        kept = weight > 0
        rows = np.flatnonzero(kept)
        if self.__sklearn_is_fitted__():
            raw = self._encoder.table.open(self, X).take(kept)
            if not len(rows):
                return None
            table = self._encoder.table.extend(raw)
            matrix = table.read(raw)
        else:
            raw = open_table(X).take(kept)
            if not len(rows):
                return None
            table, matrix = fit_table(
                self, raw, self.categorical_features, self.text_features
            )
            if len(rows) < _ROWS_TO_SCALE:
                warn(
                    "The first call to partial_fit fixes the input scaling for good, and "
                    f"{len(rows)} rows are too few. Start with at least {_ROWS_TO_SCALE} "
                    "typical rows."
                )
        data = TrainingSet(
            table, raw, matrix, codes[kept], len(self.classes_), weight[kept], rows
        )
        return replace(data, signs=column_signs(self.monotonic_cst, data))

    def _check_unchanged(self, settings: Settings, data: TrainingSet) -> None:
        """Refuse parameters that the networks of a stream were not built for."""
        predictor = self._predictor
        hidden = predictor.sizes[1:-1]
        decision = "argmax" if predictor.calibration is None else "calibrated"
        fitted = hidden, len(predictor.weights), decision
        if settings.hidden is not None:  # "auto" accepts the widths that there are.
            hidden = list(settings.hidden)
        given = hidden, self.n_networks, self.decision
        if given != fitted:
            raise ValueError(
                "partial_fit cannot change hidden_layer_sizes, n_networks and decision "
                f"from {fitted} to {given}. Call fit to start again."
            )
        signs = feature_signs(data.signs, self._encoder.features, self._encoder.width)
        if not np.array_equal(np.asarray(signs), np.asarray(self._encoder.scaling.signs)):
            raise ValueError(
                f"partial_fit cannot change monotonic_cst, got {self.monotonic_cst!r}. "
                "Call fit to start again."
            )

    def _train(self, trainer: Trainer, **data: Any) -> None:
        """Run the epochs, and report them and the `data` to scikit-learn's callbacks."""
        n_epochs: int | None = trainer.recipe.n_epochs
        if trainer.recipe.stops_early:
            n_epochs = None
        self.history_ = {}
        start = time.perf_counter()

        def model_so_far() -> dict[str, Any]:
            return {"_predictor": trainer.latest()}

        fit_task = self._init_callback_context(max_subtasks=n_epochs)
        fit_task.call_on_fit_task_begin(estimator=self, **data)
        while not trainer.is_over:
            task = fit_task.subcontext(task_name="epoch")
            task.call_on_fit_task_begin(estimator=self, **data)
            self._record(trainer.epoch(), n_epochs, time.perf_counter() - start)
            was_told_to_stop = task.call_on_fit_task_end(
                estimator=self, reconstruction_attributes=model_so_far, **data
            )
            if was_told_to_stop:
                break
        self._predictor, self._training = trainer.finish()
        self.best_epoch_ = trainer.kept.epoch if self.decision == "calibrated" else None
        fit_task.call_on_fit_task_end(estimator=self, reconstruction_attributes={}, **data)

    def _record(
        self, line: dict[str, float], n_epochs: int | None = None, spent: float = 0.0
    ) -> None:
        """Add an epoch to the history. `spent` is the seconds of all the epochs so far."""
        for key, value in line.items():
            self.history_.setdefault(key, []).append(value)
        self._say(epoch_line(self.n_iter_, n_epochs, line, spent))

    def _warn_if_stuck(self, trainer: Trainer) -> None:
        outcomes = trainer.kept.outcomes
        if self.decision == "argmax" or self.class_loss_weight == 0:
            warn_of_raw_outputs(outcomes, self)
        elif trainer.was_cut_short:
            remedy = (
                f"The held-out loss was still falling: raise max_iter={self.max_iter!r}."
            )
            warn_of_collapse(outcomes, self, remedy)
        else:
            rows, outputs = trainer.out_of_fold()
            proba = calibrated(outputs, self._predictor.calibration).T
            warn_of_hard_table(trainer.rows.y[rows], proba, trainer.rows.weight[rows], self)
