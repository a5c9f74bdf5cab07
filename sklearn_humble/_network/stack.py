"""The training steps of a stack of S networks.

The networks of a stack take each step together, each on a batch of its own. On a small
table most of a step's time goes to NumPy's calls, and a stack makes each call once.
A batch has B rows, and there are K classes. `loss.py` defines q, u and r.
"""

from collections.abc import Iterator

import numpy as np

from .._inputs.types import Matrix
from .adam import Adam
from .batches import Batches, InputNoise, TrainingRows
from .layers import Backprop, count_weights, layer_views
from .loss import LossGradient, loss, true_class_share
from .monotonic import weight_bounds
from .outcomes import Outcomes
from .recipe import Recipe
from .scales import InputScales

# A calibrated model gets a running average of the weights, which is far steadier than the
# latest. It looks back over this share of the steps so far, and at most so many.
_AVERAGED_SHARE = 0.25
_MOST_AVERAGED_STEPS = 200
_AVERAGE_EVERY = 4  # Steps.


class Stack:
    """Trains S networks. It shares nothing that it writes with other stacks.

    `adam.parameters` is (S, parameters): each network's weights, and then the parameters
    of its input `scales`. `published` is the predictor's (S, weights), which the stack
    keeps up to date. `signs` has each input's monotonic constraint, and `n_steps` counts
    the steps of earlier calls.
    """

    def __init__(
        self,
        published: np.ndarray,
        adam: Adam,
        sizes: list[int],
        *,
        scales: InputScales | None,
        signs: np.ndarray | None,
        rows: TrainingRows,
        batches: Batches,
        recipe: Recipe,
        n_steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.adam = adam
        self.n_steps = n_steps
        self._published = published
        self._published_at = n_steps
        self._scales = scales
        self._rows = rows
        self._batches = batches
        self._recipe = recipe
        self._rng = rng
        self._bounds = None
        if signs is not None:
            self._bounds = weight_bounds(signs, sizes)

        # All of these are views on Adam's two arrays.
        n_weights = count_weights(sizes)
        self._weights, self.scale_parameters = np.hsplit(adam.parameters, [n_weights])
        self._gradient, self._scale_gradient = np.hsplit(adam.gradient, [n_weights])
        layers = layer_views(self._weights, sizes)
        gradients = layer_views(self._gradient, sizes)
        self._first_gradient = gradients[0]

        # Adam updates the unscaled first layer, and the rows go through a scaled copy.
        self._unscaled_first_layer = layers[0]
        if scales is not None:
            layers[0] = layers[0] * scales.factors(self.scale_parameters)
        self._first_layer = layers[0]

        self._backprop = Backprop(layers, gradients, batches.size, recipe.dropout, rng)
        self._loss_gradient = LossGradient(
            self._backprop.logits, recipe.settings.class_loss_weight
        )
        self._noise = None
        if recipe.input_dropout:
            self._noise = InputNoise(recipe.mixup, recipe.input_dropout, batches.size, rng)

        # This epoch's weighted sums over the batches: of the loss, of r and of 1.
        self.sums = np.zeros(3)
        # Where no row is held out, the (3, K) fields of the batches' `Outcomes` too.
        self.outcomes = np.zeros((3, sizes[-1] - 1))

    def epoch(self, gamma: float, held_out_log_q_y: np.ndarray | None) -> Iterator[None]:
        """Train for one epoch, and yield after each run of steps to let other stacks run.

        `held_out_log_q_y` has each row's log-probability of its true class, from the
        network that holds the row out. Without it, the loss takes each network's own.
        """
        self.sums[:] = 0
        self.outcomes[:] = 0
        # Overflow is left to the trainer, which reports a divergence by name.
        for batches, counted in self._batches.epoch(self._rng):
            with np.errstate(all="ignore"):
                self._run(batches, counted, gamma, held_out_log_q_y)
            yield
        with np.errstate(all="ignore"):
            self._publish()

    def _run(
        self,
        batches: np.ndarray,
        counted: np.ndarray,
        gamma: float,
        held_out_log_q_y: np.ndarray | None,
    ) -> None:
        """Take a step on each row of the (steps, S * B) `batches`, and add up the loss."""
        settings = self._recipe.settings
        y = self._rows.y[batches]
        true_cells = self._loss_gradient.cells(y)
        weight = self._rows.weight[batches] * counted / self._recipe.batch_size
        weight = weight.astype(np.float32)
        record = np.empty((len(batches), 3, batches.shape[1]), np.float32)

        for i, batch in enumerate(batches):
            x = self._forward(batch)
            held_out = None if held_out_log_q_y is None else held_out_log_q_y.take(batch)
            self._loss_gradient(true_cells[i], weight[i], gamma, held_out, record[i])
            self._backprop.backward(x)
            self._update()

        log_q_y, largest_log_q, u = record.swapaxes(0, 1).copy()
        if held_out_log_q_y is None:
            r = true_class_share(log_q_y, u, gamma)
        else:
            r = true_class_share(held_out_log_q_y[batches], u, gamma)
        losses = loss(log_q_y, u, gamma, settings.class_loss_weight)
        self.sums += np.vdot(weight, losses), np.vdot(weight, r), weight.sum()
        if self._rows.folds is None:
            is_right = log_q_y == largest_log_q
            is_abstained = (u > largest_log_q) & (settings.gamma > 0)
            n_classes = self.outcomes.shape[1]
            self.outcomes += Outcomes.of_rows(y, is_right, is_abstained, weight, n_classes)

    def _forward(self, batch: np.ndarray) -> Matrix:
        """Fill the logits of S * B rows, and return the inputs that gave them."""
        x = self._rows.inputs(batch)
        if self._noise is not None:
            x = self._noise(x)
        if isinstance(x, np.ndarray):
            x = x.reshape(len(self._weights), -1, x.shape[1])  # (S, B, inputs + 1)
        self._backprop.forward(x)
        if self._rows.offsets is not None:
            self._backprop.logits[:-1] += self._rows.offsets.take(batch, axis=0).T
        return x

    def _update(self) -> None:
        """Take Adam's step along the gradient, and keep the monotonic constraints."""
        recipe, scales = self._recipe, self._scales
        if scales is not None:
            # The unscaled layer keeps the scaled one's gradient. The two differ by the
            # scales, and Adam's step does not depend on the size of a gradient.
            self._scale_gradient[:] = scales.gradient(
                self._first_layer, self._first_gradient
            )
        progress = self.n_steps / (recipe.n_epochs * self._batches.n_steps)
        self.adam.step(recipe.rate(progress), recipe.decay)
        if self._bounds is not None:
            lowest, highest = self._bounds
            np.maximum(self._weights, lowest, out=self._weights)
            np.minimum(self._weights, highest, out=self._weights)
        if scales is not None:
            factors = scales.factors(self.scale_parameters)
            np.multiply(self._unscaled_first_layer, factors, out=self._first_layer)
        self.n_steps += 1
        if recipe.settings.calibrated and self.n_steps % _AVERAGE_EVERY == 0:
            self._publish()

    def _publish(self) -> None:
        """Give the predictor the latest weights, or update its running average of them."""
        if not self._recipe.settings.calibrated:
            self.adam.apply_decay()
            self._published[:] = self._weights
            return
        n_new_steps = self.n_steps - self._published_at
        if not n_new_steps:
            return
        window = min(_MOST_AVERAGED_STEPS, _AVERAGED_SHARE * self.n_steps)
        # published += share * (latest - published), in the gradient's buffer, which is free
        # between steps. The latest weights are those with the scaled first layer.
        change = self._gradient
        change[:] = self._weights
        self._first_gradient[:] = self._first_layer
        change -= self._published
        change *= min(1, n_new_steps / window)
        self._published += change
        self._published_at = self.n_steps
