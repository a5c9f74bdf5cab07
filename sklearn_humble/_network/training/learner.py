"""One network's training steps. It shares nothing that it writes with the others."""

from collections.abc import Iterator

import numpy as np

from ..layers import Backprop, layer_views
from ..loss import LossGradient, loss, true_class_share
from ..predictor import Predictor
from .adam import Adam, fresh_moments
from .noise import InputNoise
from .rows import Batches, Rows, outcomes_of
from .scales import apply_scales, input_scales, scales_gradient
from .schedule import Cosine
from .state import Settings, TrainingState

# A calibrated predictor gets a running average of the weights, which is far steadier than
# the latest. It looks back over a quarter of the steps so far, and at most this many.
_AVERAGED_STEPS, _AVERAGED_SHARE = 200, 0.25
_AVERAGE_EVERY = 4


class Learner:
    """Trains network m, and keeps its row of the predictor's weights up to date."""

    def __init__(
        self,
        m: int,
        predictor: Predictor,
        state: TrainingState,
        rows: Rows,
        settings: Settings,
        schedule: Cosine,
    ) -> None:
        self._rows, self._settings, self._schedule = rows, settings, schedule
        self._published, self._scales = predictor.weights[m], state.scales
        self._rng = np.random.default_rng([state.seed, 1 + state.n_epochs, m])
        self.batches = Batches(
            rows.training_rows(m), schedule.batch_size, schedule.epoch_rows
        )
        self.n_steps = self._published_at = state.n_steps
        self.optimizer, adam_steps = _optimizer(m, predictor, state)
        parameters, sizes = self.optimizer[0], predictor.sizes
        self._backprop = Backprop(
            parameters, sizes, self.batches.size, settings.dropout, self._rng
        )
        gradient, n_weights = self._backprop.gradient, len(self._published)
        self._weights, self.log_scales = np.split(parameters, [n_weights])
        self._first = layer_views(parameters, sizes)[0], layer_views(gradient, sizes)[0]
        self._scales_gradient = gradient[n_weights:]
        self._loss_gradient = LossGradient(
            self._backprop.logits, settings.class_loss_weight
        )
        self.adam = Adam(parameters, gradient, self.optimizer[1:], adam_steps)
        self._noise = InputNoise(*rows.noise, self._rng) if any(rows.noise) else None
        self.sums = np.zeros(3)  # This epoch's weighted sums of the loss, r and 1.
        self.outcomes = np.zeros((sizes[-1] - 1, 3))  # On the batches; see `outcomes_of`.

    def epoch(self, gamma: float, held_out_log_q_y: np.ndarray | None) -> Iterator[None]:
        """Train for one epoch, with a pause after each run of steps."""
        self.sums[:] = self.outcomes[:] = 0
        for rows, counts in self.batches.runs(self._rng):
            judged = None if held_out_log_q_y is None else held_out_log_q_y[rows]
            with np.errstate(all="ignore"):  # The trainer reports divergence by name.
                self._run(rows, counts, gamma, judged)
            yield
        with np.errstate(all="ignore"):
            self._publish()

    def _run(
        self, rows: np.ndarray, counts: np.ndarray, gamma: float, judged: np.ndarray | None
    ) -> None:
        """Take a step on each of these batches, and then sum up what they recorded."""
        y, settings, scales = self._rows.y[rows], self._settings, self._scales
        cells = self._loss_gradient.cells(y)
        weight = self._rows.weight[rows] * counts / self._schedule.batch_size
        weight = weight.astype(np.float32)
        record = np.empty((len(rows), 3, rows.shape[1]), np.float32)

        for i, batch in enumerate(rows):
            x = self._rows.inputs(batch)
            if self._noise is not None:
                x = self._noise(x)
            if scales is not None:
                apply_scales(x, input_scales(self.log_scales, *scales))
            self._backprop.forward(x)
            if self._rows.offsets is not None:
                self._backprop.logits[:-1] += self._rows.offsets[batch].T
            log_q_y = None if judged is None else judged[i]
            self._loss_gradient(cells[i], weight[i], gamma, log_q_y, record[i])
            self._backprop.backward(x)
            if scales is not None:
                self._scales_gradient[:] = scales_gradient(*self._first, *scales)
            self.adam.step(*self._schedule.rate_and_decay(self.n_steps, self.batches))
            self.n_steps += 1
            if settings.calibrated and self.n_steps % _AVERAGE_EVERY == 0:
                self._publish()

        log_q_y, top, u = record.swapaxes(0, 1).copy()
        r = true_class_share(log_q_y if judged is None else judged, u, gamma)
        losses = loss(log_q_y, u, gamma, settings.class_loss_weight)
        self.sums += np.vdot(weight, losses), np.vdot(weight, r), weight.sum()
        if self._rows.folds is None:
            abstained = (u > top) & (settings.gamma > 0)
            self.outcomes += outcomes_of(
                y, log_q_y == top, abstained, weight, len(self.outcomes)
            )

    def _publish(self) -> None:
        if not self._settings.calibrated:
            self.adam.tidy()
            self._published[:] = self._weights
        elif n_new := self.n_steps - self._published_at:
            change = self._backprop.gradient[: len(self._weights)]  # It is spent by now.
            change[:] = self._weights
            if self._scales is not None:
                first = self._first[1]
                first *= input_scales(self.log_scales, *self._scales)[:, None]
            change -= self._published
            span = min(_AVERAGED_STEPS, _AVERAGED_SHARE * self.n_steps)
            change *= min(1, n_new / span)
            self._published += change
            self._published_at = self.n_steps


def _optimizer(
    m: int, predictor: Predictor, state: TrainingState
) -> tuple[np.ndarray, int]:
    """Return network m's (3, parameters) values and moments, and Adam's count of steps."""
    if state.optimizers is not None and state.optimizer_steps is not None:
        return state.optimizers[m].copy(), int(state.optimizer_steps[m])
    parameters = predictor.weights[m]
    if state.scales is not None and state.log_scales is not None:
        parameters = np.append(parameters, state.log_scales[m])
        first = layer_views(parameters, predictor.sizes)[0]
        first /= input_scales(state.log_scales[m], *state.scales)[:, None]
    return np.vstack([parameters, fresh_moments(len(parameters))]), 0
