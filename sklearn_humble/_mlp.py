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
from ._network.predictor import calibrated, decide_from_outputs
from ._network.recipe import Settings
from ._network.stream import train_on_batch
from ._network.train import Trainer, TrainingState, new_networks, one_blas_thread, start_fit
from ._rules.decisions import Decisions, Opinion, Request

_ROWS_TO_SCALE = 100


class HumbleMLPClassifier(CallbackSupportMixin, TableModel):
    """A multi-layer perceptron that learns when not to answer.

    The network has K + 1 outputs, the last for abstention, and is trained on
    ``-log(p_true + gamma * p_abstain)``. It takes raw tables: pandas and polars frames
    with text, dates and missing values, and dense or sparse arrays of numbers in any
    unit. ``n_networks=1, class_loss_weight=0, decision="argmax"`` is the *plain recipe*:
    that loss and nothing more. See :doc:`/tables` and :doc:`/method`.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The widths of the ReLU layers. ``"auto"`` is two layers of 16 units for each class,
        but at least 64 and at most 128; a stream starts with 128. A model of more than 500
        million weights, over all its networks, is refused.
    gamma : float in [0, 1], default=0.7
        What an abstention is worth, where a right answer earns 1 and a wrong one 0.
        At 0 the model never abstains.
    warmup_epochs : int, default=3
        The number of first epochs that are trained with gamma = 0.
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
        ``"auto"`` batch, and from 25,000 rows ``max_iter="auto"`` lowers it with the cube
        root of their number. With ``decision="argmax"``, it falls to 0 along a cosine.
    max_iter : int or "auto", default="auto"
        The number of epochs. With ``"auto"``, a calibrated model stops once its held-out
        loss no longer falls, and from 37,500 rows an epoch is a part of a pass. A number
        runs that many passes. Either way, a calibrated model keeps its best epoch.
    class_weight : dict, "balanced" or None, default=None
        Weights by label. Like row weights, they weight the objective too, so the
        probabilities are those of the reweighted data.
    abstain_label : str or number, default="auto"
        What `predict` returns for an abstention: by default -1 for numeric labels and
        ``"abstain"`` for strings.
    random_state : int, RandomState instance or None, default=None
        Seeds the weights, the folds, the batches and dropout.
    verbose : bool, default=False
        Print a line for each epoch.
    categorical_features : "from_dtype", list, mask or None, default="from_dtype"
        The columns of numbers that are codes of categories, by name, position or mask.
        ``"from_dtype"`` takes those of a categorical dtype. Words need no marking.
    n_jobs : int or None, default=None
        The number of threads that train the networks; -1 takes every core. It pays on
        large tables, and the model is the same for every value.
    time_column : str, int, "auto" or None, default="auto"
        The column of dates or numbers that says when each row happened. The folds are then
        blocks of time, and a trend is used only if it helps on later rows. ``"auto"`` takes
        the column or index of times that the rows mostly follow, if any. See :doc:`/time`.
    text_features : "auto", list, mask or None, default="auto"
        The columns of free text, by name, position or mask. ``"auto"`` takes prose and
        messy names, but neither ids nor clean categories. A list of documents is a table of
        one column. A text is cut after 10,000 characters. See :doc:`/text`.
    monotonic_cst : dict, array-like of shape (n_features,) or None, default=None
        For two classes: 1 where the probability of ``classes_[1]`` must never fall as a
        column of numbers rises, -1 where it must never rise, and 0 for no constraint. A
        dict goes by name or position. It needs ``decision="calibrated"``. See
        :doc:`/tables`.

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
        The epoch with the lowest held-out loss, counted from 1, whose weights were kept.
        None where the last weights are kept: with ``decision="argmax"``, and in a stream.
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
            data = self._fit_encoder(data, settings.n_folds, seed, not settings.calibrated)
            trainer = start_fit(self._encoder, data, settings, seed)
            self._train(trainer, X=X, y=y, metadata={"sample_weight": sample_weight})
            self._warn_if_stuck(trainer)
            held_out = trainer.kept.held_out
            if trainer.out_of_fold and held_out and self._offers_out_of_fold():
                proba = calibrated(held_out.outputs, self._predictor.calibration).T
                self._note_held_out(X, data.rows[trainer.out_of_fold.sample], proba)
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
            data = self._batch(X, y, sample_weight)
            if data is None:
                return self
            if self.__sklearn_is_fitted__():
                self._check_unchanged(settings, data)
                encoder, data = self._encoder.extend(data)
                networks = self._predictor, self._training
            else:
                seed, self.history_ = draw_seed(self.random_state), {}
                plain = not settings.calibrated
                encoder, data = fit_encoder(
                    data, settings.n_folds, seed, plain=plain, stream=True
                )
                networks = new_networks(encoder, data, settings.for_a_new_stream(), seed)
            trained = train_on_batch(encoder, *networks, data, settings)
            self._encoder, self._predictor, self._training, line = trained
            self.best_epoch_ = self._last_out_of_fold = None
            self._record(line, None, 0.0)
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

    def _offers_out_of_fold(self) -> bool:
        return self.n_networks != 1

    def _decide(self, X: Features, request: Request) -> Decisions:
        matrix, calibration = (
            self._read(X, request.check_batch),
            self._predictor.calibration,
        )
        check_number(self.gamma, "gamma", "[0, 1]")

        def proba_and_code(outputs: np.ndarray) -> np.ndarray:
            codes = decide_from_outputs(outputs, calibration, self.gamma)
            return np.vstack([calibrated(outputs, calibration), codes])

        both = self._predictor.predict(self._encoder, matrix, proba_and_code)
        opinion = Opinion.of(both[:, :-1])
        if not request.own_rule:
            return Decisions.likeliest(opinion)
        threshold = np.nan if calibration is None else self.gamma
        return Decisions.of(opinion, both[:, -1].astype(np.intp), threshold=threshold)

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
            hidden=self._hidden(),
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

    def _hidden(self) -> tuple[int, ...] | None:
        if is_auto(self.hidden_layer_sizes):
            return None
        widths = np.array(self.hidden_layer_sizes, dtype=object, ndmin=1).tolist()
        for width in widths:
            name = 'Each of hidden_layer_sizes, unless "auto",'
            check_number(width, name, "[1, inf)", integer=True)
        return tuple(map(int, widths))

    def _unless_auto(self, name: str, interval: str, kind: type) -> Any:
        if is_auto(value := getattr(self, name)):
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

    def _batch(self, X: Features, y: Labels, sample_weight: Weights) -> TrainingSet | None:
        """Return the rows of a stream's batch that have a weight, or None if none has."""
        codes = encode(check_labels(y), self.classes_, strict=True)
        weight = training_weights(sample_weight, self.class_weight, codes, self.classes_)
        kept, is_first = weight > 0, not self.__sklearn_is_fitted__()
        raw = open_table(X) if is_first else self._encoder.table.open(self, X)
        raw, rows = raw.take(kept), np.flatnonzero(kept)
        if not len(rows):
            return None
        if is_first:
            table, matrix = fit_table(
                self, raw, self.categorical_features, self.text_features
            )
        else:
            table = self._encoder.table.extend(raw)
            matrix = table.read(raw)
        if is_first and len(rows) < _ROWS_TO_SCALE:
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
        old = self._predictor
        decision = "argmax" if old.calibration is None else "calibrated"
        fitted = old.sizes[1:-1], len(old.weights), decision
        hidden = fitted[0] if settings.hidden is None else list(settings.hidden)
        if fitted != (given := (hidden, self.n_networks, self.decision)):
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
        """Run the epochs, and report them to scikit-learn's callbacks."""
        stops_itself = is_auto(self.max_iter) and self.decision == "calibrated"
        n_epochs = None if stops_itself else trainer.recipe.n_epochs
        self.history_ = {}
        begin, start = {"estimator": self, **data}, time.perf_counter()
        end = begin | {
            "reconstruction_attributes": lambda: {"_predictor": trainer.latest()}
        }
        whole = self._init_callback_context(max_subtasks=n_epochs)
        whole.call_on_fit_task_begin(**begin)
        while not trainer.is_over:
            task = whole.subcontext(task_name="epoch")
            task.call_on_fit_task_begin(**begin)
            self._record(trainer.epoch(), n_epochs, time.perf_counter() - start)
            if task.call_on_fit_task_end(**end):
                break
        self._predictor, self._training = trainer.finish()
        self.best_epoch_ = trainer.kept.epoch if self.decision == "calibrated" else None
        whole.call_on_fit_task_end(**begin, reconstruction_attributes={})

    def _record(self, line: dict[str, float], n_epochs: int | None, spent: float) -> None:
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
            warn_of_hard_table(outcomes, self)
