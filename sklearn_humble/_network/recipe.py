"""Every choice of how to train: `fit_recipe` for a table, and `batch_recipe` in a stream.

A *pass* goes once through the rows, and is one epoch unless the table is large. A *stream*
is a run of `partial_fit`. The *head start* is a logistic regression whose logits the
networks only correct. docs/method.rst has a table of what each aid buys.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._encode.embedding import wideness
from .layers import count_weights

_MAX_WEIGHTS = 500_000_000

# The "auto" width of the two hidden layers grows with the number of classes.
_UNITS_PER_CLASS = 16
_NARROWEST, _WIDEST = 64, 128

# An "auto" batch of a calibrated fit gives a pass so many steps, within these sizes.
_BATCHES_PER_PASS = 18
_SMALL_BATCH, _LARGE_BATCH = 32, 256
# From this size to twice this size, the learning rate grows with the root of the batch's.
_BASE_BATCH = 96
_DECAY = 0.05  # The "auto" weight decay of a calibrated fit.

# A table of more rows is learnt in a few passes, so a pass is cut into several epochs.
_EPOCH_ROWS = 25_000
_EPOCHS_PER_PASS = 4  # At most.

# Mixup helps a small table and blurs a large one, so it fades out over this range of rows.
_MIXUP = 0.5
_MIXUP_ROWS = 1200, 2000

# The head start is for a table where a class has less than this share of the rows.
_RARE_SHARE = 0.1
_HEAD_START_CELLS = 20_000  # The most rows times classes.
_ROWS_TO_TRUST = 1500  # With fewer rows, its penalty is stronger.

# An epoch is a gain if it lowers the held-out loss by this share. On a large table the loss
# creeps down for very long, so more is asked of its epochs.
_GAIN = 0.003
_GAIN_IN_SHORT_EPOCHS = 0.005
# Training ends when there was no gain for so many steps, or for this share of the epochs
# up to the last gain, whichever is longer.
_PATIENCE_STEPS = 50
_PATIENCE_SHARE = 0.25
_PATIENCE_EPOCHS = 3, 40  # The steps come to at least and at most so many epochs.


@dataclass(frozen=True)
class Settings:
    """The network's parameters, checked. None stands for "auto"."""

    gamma: float = 0.7
    hidden: tuple[int, ...] | None = None
    warmup_epochs: int = 3
    n_networks: int = 5
    class_loss_weight: float = 0.3
    calibrated: bool = True
    dropout: float = 0.1
    decay: float | None = None
    batch_size: int | None = None
    learning_rate: float = 0.007
    n_epochs: int | None = None
    n_jobs: int | None = None

    @property
    def n_folds(self) -> int:
        """The number of folds. A single network holds out a fifth of the rows."""
        if self.n_networks == 1:
            return 5
        return self.n_networks

    @property
    def holds_out(self) -> bool:
        """Whether each network leaves a fold out of its training rows."""
        return self.calibrated or self.n_networks > 1

    def for_a_new_stream(self) -> "Settings":
        """Make "auto" the widest: nobody knows yet how much a stream has to learn."""
        if self.hidden is None:
            return replace(self, hidden=(_WIDEST, _WIDEST))
        return self

    def layer_sizes(self, n_inputs: int, n_classes: int) -> list[int]:
        """Return the widths from the inputs to the K + 1 outputs; refuse a huge model."""
        hidden = self.hidden
        if hidden is None:
            hidden = _auto_width(n_classes), _auto_width(n_classes)
        sizes = [n_inputs, *hidden, n_classes + 1]
        n_weights = self.n_networks * count_weights(sizes)
        if n_weights > _MAX_WEIGHTS:
            raise ValueError(
                f"The model would have {n_weights:,} weights, and the limit is "
                f"{_MAX_WEIGHTS:,} (500 million). Reduce the number of features, "
                f"{n_inputs:,}, or the network's hidden_layer_sizes={hidden} or "
                f"n_networks={self.n_networks}."
            )
        return sizes


@dataclass(frozen=True)
class Recipe:
    """How the rows of one call to `fit` or `partial_fit` are trained on."""

    settings: Settings
    batch_size: int
    n_epochs: int  # At most.
    learning_rate: float
    decay: float
    epochs_per_pass: int = 1
    cosine: bool = False  # Whether the rate falls to zero. Otherwise it is constant.
    # Regularisation.
    dropout: float = 0.0
    input_dropout: float = 0.0
    mixup: float = 0.0
    head_start: float = 0.0  # The linear model's C, or 0 for none.
    # Early stopping.
    least_gain: float = _GAIN
    patience: float = math.inf  # In epochs.
    patience_share: float = _PATIENCE_SHARE

    @property
    def stops_early(self) -> bool:
        """Whether the held-out loss may end the training before `n_epochs`."""
        return math.isfinite(self.patience)

    def rate(self, progress: float) -> float:
        """Return the learning rate once this share of the `n_epochs` is done."""
        if self.cosine:
            return self.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate

    def last_epoch_is_best(self, losses: list[float]) -> bool:
        """Tell, from each epoch's held-out loss, whether to keep the last one's weights."""
        if not self.settings.calibrated:
            return True
        # The warm-up's weights have not met the abstention loss, so they do not compete.
        candidates = losses[self.settings.warmup_epochs :]
        return not candidates or bool(np.argmin(candidates) == len(candidates) - 1)

    def is_over(self, losses: list[float]) -> bool:
        """Tell, from each epoch's held-out loss, whether to stop."""
        if len(losses) == self.n_epochs:
            return True
        if len(losses) <= self.settings.warmup_epochs:
            return False
        last_gain = 0
        for epoch, loss in enumerate(losses):
            if loss < (1 - self.least_gain) * losses[last_gain]:
                last_gain = epoch
        waited = len(losses) - 1 - last_gain
        return waited >= max(self.patience, self.patience_share * (last_gain + 1))


def fit_recipe(settings: Settings, class_sizes: np.ndarray, n_features: int) -> Recipe:
    """Return the recipe for a table with these rows of each class and numeric features."""
    n_rows = int(class_sizes.sum())
    n_epochs = settings.n_epochs or _planned_epochs(n_rows)
    batch_size = settings.batch_size or _plain_batch_size(n_rows)
    rate = settings.learning_rate

    if not settings.calibrated:
        n_steps = n_epochs * math.ceil(n_rows / batch_size)
        decay = _decay_over(n_steps)
        recipe = Recipe(settings, batch_size, n_epochs, rate, decay, cosine=True)
        return _regularised(recipe, n_rows, n_features)

    if settings.batch_size is None:
        if batch_size < _LARGE_BATCH:
            by_steps = n_rows // _BATCHES_PER_PASS
            batch_size = int(np.clip(by_steps, _SMALL_BATCH, _LARGE_BATCH))
        rate *= math.sqrt(np.clip(batch_size / _BASE_BATCH, 1, 2))
    head_start = _head_start(class_sizes, n_features)
    recipe = Recipe(settings, batch_size, n_epochs, rate, _DECAY, head_start=head_start)
    recipe = _regularised(recipe, n_rows, n_features)
    if settings.n_epochs is None:
        return _with_early_stopping(recipe, n_rows, len(class_sizes), n_features)
    return recipe


def batch_recipe(
    settings: Settings,
    n_rows: int,
    n_features: int,
    *,
    earlier_steps: int,
    earlier_rows: int,
) -> Recipe:
    """Return the recipe for one epoch on a stream's batch.

    `earlier_rows` is a lower bound of the distinct rows so far: a stream may repeat them.
    """
    batch_size = settings.batch_size or _plain_batch_size(n_rows)
    # Adam's step does not shrink with the batch by itself.
    rate = settings.learning_rate * math.sqrt(min(1, n_rows / batch_size))
    decay = _decay_over(earlier_steps + math.ceil(n_rows / batch_size))
    recipe = Recipe(settings, batch_size, 1, rate, decay)
    return _regularised(recipe, max(n_rows, earlier_rows), n_features)


def _regularised(recipe: Recipe, n_rows: int, n_features: int) -> Recipe:
    """Add the dropout and the noise on the inputs, and the user's own weight decay."""
    settings = recipe.settings
    if settings.decay is not None:
        recipe = replace(recipe, decay=settings.decay)
    noise = _input_noise(settings, n_features)
    return replace(
        recipe,
        dropout=settings.dropout,
        input_dropout=noise * settings.dropout,
        mixup=noise * float(np.interp(n_rows, _MIXUP_ROWS, [_MIXUP, 0])),
    )


def _with_early_stopping(
    recipe: Recipe, n_rows: int, n_classes: int, n_features: int
) -> Recipe:
    """Return the recipe of a fit that ends by its held-out loss."""
    epochs_per_pass = int(np.clip(round(n_rows / _EPOCH_ROWS), 1, _EPOCHS_PER_PASS))
    steps_per_epoch = n_rows / epochs_per_pass / recipe.batch_size
    # With noisy inputs or many classes, the loss may lie flat for long and then fall again.
    noise = _input_noise(recipe.settings, n_features)
    steps = _PATIENCE_STEPS * (1 + 3 * noise) * _auto_width(n_classes) / _NARROWEST
    # Over many steps, the noise of a high rate and of dropout costs more than it gains.
    smallness = min(1, _EPOCH_ROWS / n_rows)
    return replace(
        recipe,
        epochs_per_pass=epochs_per_pass,
        n_epochs=2 * recipe.n_epochs * epochs_per_pass,
        learning_rate=recipe.learning_rate * smallness ** (1 / 5),
        dropout=recipe.dropout * smallness,
        least_gain=_GAIN if epochs_per_pass == 1 else _GAIN_IN_SHORT_EPOCHS,
        patience=float(np.clip(steps / steps_per_epoch, *_PATIENCE_EPOCHS)),
        patience_share=_PATIENCE_SHARE * (1 + noise),
    )


def _input_noise(settings: Settings, n_features: int) -> float:
    """Return the strength of the noise on the inputs, from 0 to 1."""
    # The noise distorts the raw outputs, and only calibration undoes that.
    if settings.calibrated and settings.dropout:
        return wideness(n_features)
    return 0.0


def _head_start(class_sizes: np.ndarray, n_features: int) -> float:
    """Return the C of the logistic regression that the networks correct, or 0 for none."""
    n_rows = int(class_sizes.sum())
    has_a_rare_class = class_sizes.min() < _RARE_SHARE * n_rows
    if not has_a_rare_class or n_rows * len(class_sizes) > _HEAD_START_CELLS:
        return 0.0
    return min(1, n_rows / _ROWS_TO_TRUST) * (1 - wideness(n_features))


def _auto_width(n_classes: int) -> int:
    return min(max(_UNITS_PER_CLASS * n_classes, _NARROWEST), _WIDEST)


def _plain_batch_size(n_rows: int) -> int:
    """Return 128, or up to 512 where an epoch then still has 200 steps."""
    return int(np.clip(n_rows // 200, 128, 512))


def _planned_epochs(n_rows: int) -> int:
    """Return fewer epochs, but more steps, for more rows: 120 at 1,500, 15 at 65,000."""
    return int(np.clip(6700 / n_rows**0.55, 15, 120))


def _decay_over(n_steps: int) -> float:
    """Return a weight decay that adds up to about the same over any number of steps."""
    return min(0.1, 100 / n_steps)
