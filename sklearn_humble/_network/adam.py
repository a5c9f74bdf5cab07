"""Adam with decoupled weight decay (AdamW), in place on float32 arrays."""

import math

import numpy as np

BETA_1, BETA_2 = 0.9, 0.99
EPSILON = 1e-8
# Four blocks of this many float32 stay in the cache through the whole update.
_BLOCK = 32_768
_DECAY_EVERY = 16  # Steps.


class Adam:
    """Updates `parameters` from `gradient`, which it overwrites as scratch space.

    `state` is (3, ...), contiguous: the parameters w and their two moments m and v. The
    moments are discounted sums, and not the textbook's means. The constant factors go into
    the step size, which saves two passes over the parameters.
    """

    def __init__(self, state: np.ndarray, n_steps: int = 0) -> None:
        self.state = state
        self.n_steps = n_steps
        self.parameters = state[0]
        self.gradient = np.zeros_like(state[0])
        self._pending_decay = (
            1.0  # The factor on the weights that `apply_decay` has yet to apply.
        )

        w, m, v = state.reshape(3, -1)
        g = self.gradient.reshape(-1)
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(w), _BLOCK)]
        self._blocks = [(w[block], g[block], m[block], v[block]) for block in blocks]

    def step(self, learning_rate: float, decay: float) -> None:
        """Take one step, and shrink the weights by the share ``learning_rate * decay``."""
        self.n_steps += 1
        # These turn the discounted sums into Adam's bias-corrected means.
        mean_factor = (1 - BETA_1) / (1 - BETA_1**self.n_steps)
        square_factor = (1 - BETA_2) / (1 - BETA_2**self.n_steps)
        step_size = learning_rate * mean_factor / math.sqrt(square_factor)
        for w, g, m, v in self._blocks:
            # m = beta_1 * m + g
            m *= BETA_1
            m += g
            # v = beta_2 * v + g ** 2
            v *= BETA_2
            v += np.square(g, out=g)
            # w = w - step_size * m / sqrt(v)
            np.divide(m, np.sqrt(v, out=g), out=g)
            g *= step_size
            w -= g
        # Without the floor, an absurd rate would zero the weights and hide its divergence.
        self._pending_decay *= max(1 - learning_rate * decay, 0.5)
        if self.n_steps % _DECAY_EVERY == 0:
            self.apply_decay()

    def apply_decay(self) -> None:
        """Apply the decay that has built up, and keep values from going denormal.

        A dead unit's weights and moments shrink without end, and denormal arithmetic
        is many times slower. The floor under v also does the work of Adam's epsilon.
        """
        for w, _, m, v in self._blocks:
            w *= self._pending_decay
            v += EPSILON**2
            _flush_to_zero(w, 1e-8)
            _flush_to_zero(m, 1e-18)
        self._pending_decay = 1.0


def fresh_state(parameters: np.ndarray) -> np.ndarray:
    """Return Adam's (3, ...) state before the first step."""
    state = np.zeros((3, *parameters.shape), np.float32)
    state[0] = parameters
    state[2] = EPSILON**2
    return state


def _flush_to_zero(values: np.ndarray, tiny: float) -> None:
    """Round away, in place, the values that are far smaller than `tiny`."""
    values += tiny
    values -= tiny
