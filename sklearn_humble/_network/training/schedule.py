"""How fast and how long to train, and which epoch's weights to keep."""

import math
from typing import NamedTuple

import numpy as np

from .rows import Batches
from .state import Settings

_DECAY = 0.05
# The plain recipe was tuned to this curve; see _planned_epochs.
_EPOCHS_OF_ONE_ROW, _EPOCHS_POWER = 6700, 0.55
# On a small table, a pace's rows of patience would be thousands of steps or epochs.
_PATIENCE_STEPS, _PATIENCE_EPOCHS = 300, 40
_GAIN = 0.004  # A smaller share of the held-out loss is not worth waiting for.
# Once the loss is this far above its best, wait less. It may fall again, but only because
# the abstain output learns held-out labels from the other networks' mistakes. With noise on
# the inputs, networks do recover.
_OVERFITTED, _OVERFITTED_STEPS = 0.01, 60
# Short epochs have at least this many rows. They end once the last few, about one pass over
# a very large table, have gained less than this share of the loss.
_EPOCH_ROWS, _WINDOW, _GAIN_IN_WINDOW = 20_000, 4, 0.006


class _Pace(NamedTuple):
    steps_per_epoch: int
    # Without a gain, wait for this many rows, or this share of the time so far.
    patience_rows: int
    patience_share: float


# The thorough pace takes 40% longer, for about 0.0005 of the objective on most tables.
_BRISK, _THOROUGH = _Pace(26, 8000, 0.25), _Pace(36, 16_000, 0.4)
# On blended rows, the loss lies flat for long and then falls again.
_PATIENT = _Pace(20, 30_000, 0.7)


class Cosine:
    """The rate falls to zero over a set number of epochs, and the last weights are kept."""

    def __init__(self, settings: Settings, n_rows: int) -> None:
        self._settings = settings
        self.n_epochs = settings.n_epochs or _planned_epochs(n_rows)
        self.batch_size = settings.batch_size or _steady_batch_size(n_rows)
        self.epoch_rows = n_rows

    def rate_and_decay(self, step: int, batches: Batches) -> tuple[float, float]:
        """Return the learning rate and the weight decay of a step, counted from 0."""
        n_steps = self.n_epochs * batches.n_steps
        factor = (1 + math.cos(math.pi * step / n_steps)) / 2
        return self._with(factor, decay_over(n_steps))

    def keeps(self, losses: list[float]) -> bool:
        """Tell, from each epoch's held-out loss, if the latest weights are the best yet."""
        return True

    def is_over(self, losses: list[float], batches: Batches) -> bool:
        """Tell whether to stop before `n_epochs`."""
        return False

    def _with(self, factor: float, auto_decay: float) -> tuple[float, float]:
        decay = self._settings.decay
        return self._settings.learning_rate * factor, auto_decay if decay is None else decay


class BestEpoch(Cosine):
    """A constant rate, so that every epoch is a fair place to stop. The best is kept."""

    def __init__(self, settings: Settings, n_rows: int, noise: tuple[float, float]) -> None:
        self._settings, self._noisy = settings, any(noise)
        self._pace = _THOROUGH if self._noisy or settings.is_member else _BRISK
        if noise[0]:
            self._pace = _PATIENT
        self.n_epochs = settings.n_epochs or 2 * _planned_epochs(n_rows)
        by_pace = n_rows // self._pace.steps_per_epoch
        auto = max(min(by_pace, 256), min(n_rows // 200, 512), 32)
        self.batch_size = settings.batch_size or auto
        self.epoch_rows = n_rows

    def rate_and_decay(self, step: int, batches: Batches) -> tuple[float, float]:
        return self._with(1, _DECAY)

    def keeps(self, losses: list[float]) -> bool:
        return int(np.argmin(losses)) == len(losses) - 1

    def is_over(self, losses: list[float], batches: Batches) -> bool:
        if self._settings.n_epochs or len(losses) <= self._settings.warmup_epochs:
            return False
        mark = 0
        for epoch, loss in enumerate(losses):
            if loss < (1 - _GAIN) * losses[mark]:
                mark = epoch
        steps = min(self._pace.patience_rows / batches.size, _PATIENCE_STEPS)
        steps = min(steps, _PATIENCE_EPOCHS * batches.n_steps)
        if losses[-1] > (1 + _OVERFITTED) * losses[mark] and not self._noisy:
            steps = min(steps, _OVERFITTED_STEPS)
        patience = max(steps / batches.n_steps, self._pace.patience_share * (mark + 1))
        return len(losses) - 1 - mark >= patience


class ShortEpochs(BestEpoch):
    """For a large table, which is learnt in a few passes, so it is judged within each."""

    def __init__(self, settings: Settings, n_rows: int, noise: tuple[float, float]) -> None:
        super().__init__(settings, n_rows, noise)
        self.epoch_rows = max(_EPOCH_ROWS, n_rows // 5)
        self.n_epochs *= round(n_rows / self.epoch_rows)
        # With this many steps, the noise of a high rate costs more than its speed gains.
        self._factor = math.sqrt(_EPOCH_ROWS / n_rows)

    def rate_and_decay(self, step: int, batches: Batches) -> tuple[float, float]:
        return self._with(self._factor, _DECAY)

    def is_over(self, losses: list[float], batches: Batches) -> bool:
        earlier = losses[self._settings.warmup_epochs : -_WINDOW]
        return bool(earlier) and min(losses) > (1 - _GAIN_IN_WINDOW) * min(earlier)


def stopping_schedule(
    settings: Settings, n_rows: int, noise: tuple[float, float]
) -> BestEpoch:
    """Return the schedule of a fit that is judged on held-out rows."""
    is_large = n_rows >= 2 * _EPOCH_ROWS and not settings.n_epochs
    return (ShortEpochs if is_large else BestEpoch)(settings, n_rows, noise)


def _steady_batch_size(n_rows: int) -> int:
    """Return 128, or more where an epoch would still have hundreds of steps."""
    return int(np.clip(n_rows // 200, 128, 512))


def _planned_epochs(n_rows: int) -> int:
    """Return fewer epochs, but more steps, for more rows: 120 at 1,500, 15 at 65,000."""
    return int(np.clip(_EPOCHS_OF_ONE_ROW / n_rows**_EPOCHS_POWER, 15, 120))


def decay_over(n_steps: int) -> float:
    """Return a weight decay that adds up to about the same over any run of steps."""
    return min(0.1, 100 / n_steps)
