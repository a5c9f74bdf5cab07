"""The epochs of M networks. After each, they are evaluated on their held-out rows.

The letters are those of `loss.py`. q is the softmax over the K classes, and u is the logit
of abstention. r is the share of a row's gradient that raises its true class: near 1 the row
teaches a network to answer, and near 0 to abstain. A *stream* is a run of `partial_fit`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._calibration import CalibrationLoss
from .._folds import class_lies_in_one_fold
from .._rules.decisions import chows_rule
from .adam import Adam, fresh_state
from .batches import Batches, TrainingRows
from .held_out import KEPT_ROWS, HeldOutOutputs
from .layers import count_weights, layer_views
from .outcomes import Outcomes
from .predictor import Predictor, calibrated, largest_output
from .recipe import Recipe
from .stack import Stack
from .state import HeldOutRows, TrainingState
from .threads import run_in_turns

# Past so many rows times weights in a step, a stack no longer fits in the cache. Each
# network then steps alone, and can take a thread of its own.
_STACKED_WORK = 5_000_000
# Steps of L-BFGS. Each epoch's calibration starts from the previous one, so a few will do.
_ROUGH_STEPS = 2
_FINAL_STEPS = 100
_DIVERGED = 1e4  # Guessing costs log(K). A mean loss this far beyond does not come back.
_STILL_FALLING = 0.01  # As a share of the loss, over the last quarter of the epochs.


class Checkpoint(NamedTuple):
    """The networks after one epoch, and how they fared."""

    epoch: int  # Counted from 1.
    predictor: Predictor
    scale_parameters: np.ndarray
    held_out: HeldOutRows | None
    outcomes: Outcomes


class Trainer:
    """Trains a copy of the predictor. Call `epoch` until `is_over`, and then `finish`.

    `signs` has each input's monotonic constraint, if there are any.
    """

    kept: Checkpoint  # The best epoch so far, or the latest if nothing is calibrated.

    def __init__(
        self,
        predictor: Predictor,
        state: TrainingState,
        rows: TrainingRows,
        recipe: Recipe,
        signs: np.ndarray | None,
    ) -> None:
        self.rows = rows
        self.recipe = recipe
        self.losses: list[float] = []  # Each epoch's held-out loss, or NaN without any.
        # The stacks write into these weights.
        self._predictor = replace(predictor, weights=predictor.weights.copy())
        self._calibration = predictor.calibration
        self._state = state
        self._signs = signs
        self._stacks = self._make_stacks()

        self._held_out = None
        if rows.folds is not None:
            self._held_out = HeldOutOutputs(
                self._predictor, rows, self._calibration_weight()
            )
            if state.n_epochs >= recipe.settings.warmup_epochs:
                # There is no warm-up left, so the very first step needs these outputs.
                self._held_out.refresh(range(len(predictor.weights)))

    @property
    def is_over(self) -> bool:
        """Whether the epochs have run out, or there is no more to gain."""
        return self.recipe.is_over(self.losses)

    @property
    def was_cut_short(self) -> bool:
        """Whether the held-out loss was still falling clearly when training ended."""
        stopped_early = self.is_over and len(self.losses) < self.recipe.n_epochs
        if stopped_early:
            return False
        earlier = self.losses[: len(self.losses) * 3 // 4]
        return not earlier or min(self.losses) < (1 - _STILL_FALLING) * min(earlier)

    def latest(self) -> Predictor:
        """Return the networks as they are now."""
        weights = self._predictor.weights.copy()
        return replace(self._predictor, weights=weights, calibration=self._calibration)

    def epoch(self) -> dict[str, float]:
        """Train for one epoch, and return its line of the history."""
        settings, stacks = self.recipe.settings, self._stacks.values()
        epoch = self._state.n_epochs + len(self.losses) + 1
        gamma = settings.gamma if epoch > settings.warmup_epochs else 0.0

        self._train_stacks(gamma)
        loss_sum, r_sum, weight_sum = np.sum([stack.sums for stack in stacks], axis=0)
        mean_loss = _mean(loss_sum, weight_sum)
        self._check_divergence(epoch, mean_loss)

        held_out, outcomes, held_out_loss = self._evaluate()
        self.losses.append(held_out_loss)
        if self.recipe.last_epoch_is_best(self.losses):
            scales = np.vstack([stack.scale_parameters for stack in stacks])
            self.kept = Checkpoint(epoch, self.latest(), scales, held_out, outcomes)

        right = _mean(outcomes.right.sum(), outcomes.support.sum())
        abstained = _mean(outcomes.abstained.sum(), outcomes.support.sum())
        line = {
            "loss": mean_loss,
            "gamma": gamma,
            "mean_r": _mean(r_sum, weight_sum),
            "coverage": 1 - abstained,
            "objective": right + settings.gamma * abstained,
        }
        if held_out is not None:
            line["held_out_loss"] = held_out_loss
        return line

    def finish(self) -> tuple[Predictor, TrainingState]:
        """Return the kept predictor, fully calibrated, and the state to go on from."""
        predictor, held_out = self.kept.predictor, self.kept.held_out
        any_stack = next(iter(self._stacks.values()))  # All take the same steps.
        state = replace(
            self._state,
            n_epochs=self._state.n_epochs + len(self.losses),
            n_steps=any_stack.n_steps,
        )
        if predictor.calibration is None or held_out is None:
            return predictor, state
        if len(held_out.y):
            calibration = self._calibrate(held_out, predictor.calibration, _FINAL_STEPS)
            predictor = replace(predictor, calibration=calibration)
        state = replace(
            state,
            scale_parameters=self.kept.scale_parameters,
            held_out=held_out.take(slice(KEPT_ROWS)),
        )
        return predictor, state

    def out_of_fold(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sampled rows' positions, and their kept (K + 1, rows) outputs."""
        assert self._held_out is not None
        assert self.kept.held_out is not None
        return self._held_out.sample, self.kept.held_out.outputs

    def _make_stacks(self) -> dict[range, Stack]:
        """Return the stacks, keyed by their networks. `n_jobs` has no say in the split."""
        predictor, state, recipe = self._predictor, self._state, self.recipe
        n_networks = len(predictor.weights)
        own_rows = [self.rows.of_network(m) for m in range(n_networks)]
        longest = max(map(len, own_rows))

        work = min(recipe.batch_size, longest) * count_weights(predictor.sizes)
        is_dense = isinstance(self.rows.inputs(np.zeros(1, np.intp)), np.ndarray)
        stack_size = n_networks if is_dense and work <= _STACKED_WORK else 1

        stacks = {}
        for first in range(0, n_networks, stack_size):
            networks = slice(first, first + stack_size)
            stacks[range(first, first + stack_size)] = Stack(
                predictor.weights[networks],
                self._optimizer(networks),
                predictor.sizes,
                scales=state.scales,
                signs=self._signs,
                rows=self.rows,
                batches=Batches(own_rows[networks], longest, recipe),
                recipe=recipe,
                n_steps=state.n_steps,
                rng=np.random.default_rng([state.seed, 1 + state.n_epochs, first]),
            )
        return stacks

    def _optimizer(self, networks: slice) -> Adam:
        """Resume the Adam that the last `partial_fit` left, or else start a new one."""
        state = self._state
        if state.adam is not None:
            return Adam(state.adam[:, networks].copy(), state.adam_steps)
        parameters = self._predictor.weights[networks]
        if state.scales is not None and state.scale_parameters is not None:
            # The predictor's first layer has the scales in it. Adam keeps the two apart.
            parameters = np.hstack([parameters, state.scale_parameters[networks]])
            first_layer = layer_views(parameters, self._predictor.sizes)[0]
            first_layer /= state.scales.factors(state.scale_parameters[networks])
        return Adam(fresh_state(parameters))

    def _calibration_weight(self) -> np.ndarray:
        """Return the row weights, none above the median for a class in only one fold.

        The network that holds such a row out never saw its class, and is bound to be wrong.
        Under ``"balanced"`` it would weigh as a whole class, and flatten the calibration.
        """
        weight = self.rows.weight
        alone = class_lies_in_one_fold(self.rows.y, np.asarray(self.rows.folds))
        return np.where(alone, np.minimum(weight, np.median(weight)), weight)

    def _train_stacks(self, gamma: float) -> None:
        """Run each stack's epoch. Each has its own random numbers, so any order will do."""
        held_out, recipe = self._held_out, self.recipe
        log_q_y = None
        if held_out is not None and recipe.settings.n_networks > 1:
            log_q_y = held_out.log_q_y.copy()  # A stack that ends early refreshes its part.

        def epoch(networks: range, stack: Stack) -> Iterator[None]:
            yield from stack.epoch(gamma, log_q_y)
            if held_out is not None:
                held_out.refresh(networks, len(self.losses), recipe.epochs_per_pass)

        tasks = [epoch(networks, stack) for networks, stack in self._stacks.items()]
        run_in_turns(tasks, recipe.settings.n_jobs)

    def _check_divergence(self, epoch: int, mean_loss: float) -> None:
        weights = self._predictor.weights.ravel()
        with np.errstate(all="ignore"):
            squared_norm = np.dot(weights, weights)
        weights_are_sane = squared_norm < _DIVERGED**2 * len(weights)  # False for NaN.
        if mean_loss > _DIVERGED or not weights_are_sane:
            raise ValueError(
                f"Training diverged in epoch {epoch}: the loss is {mean_loss:.3g} and the "
                f"weights have norm {math.sqrt(squared_norm):.3g}. Lower "
                f"learning_rate_init={self.recipe.settings.learning_rate}."
            )

    def _evaluate(self) -> tuple[HeldOutRows | None, Outcomes, float]:
        """Update the calibration roughly, and return the held-out rows, outcomes, loss."""
        if self._held_out is None:  # A single network, which can only go by its batches.
            (stack,) = self._stacks.values()
            return None, Outcomes(*stack.outcomes.copy()), math.nan

        rows, loss = self._held_out.calibration_rows(self._state.held_out), math.nan
        has_rows = len(rows.y) > 0  # One network may hold out none of a tiny batch.
        if has_rows and self._calibration is not None:
            self._calibration = self._calibrate(rows, self._calibration, _ROUGH_STEPS)
        proba = calibrated(rows.outputs, self._calibration)  # (K, rows)
        if has_rows:
            log_losses = -np.log(proba[rows.y, np.arange(len(rows.y))] + 1e-30)
            loss = float(np.average(log_losses, weights=rows.weight))

        gamma, sample = self.recipe.settings.gamma, self._held_out.sample
        if self._calibration is None:
            codes = largest_output(rows.outputs, gamma)
        else:
            codes = chows_rule(proba.T, gamma)
        # The outcomes are those of this call's own rows, which come first.
        outcomes = Outcomes.of_decisions(
            self.rows.y[sample], codes[: len(sample)], self.rows.weight[sample], len(proba)
        )
        return rows, outcomes, loss

    def _calibrate(self, rows: HeldOutRows, start: np.ndarray, n_steps: int) -> np.ndarray:
        log_q, u = rows.outputs[None, :-1], rows.outputs[-1]
        # The abstain output is not monotonic, so a constrained model must not use it.
        loss = CalibrationLoss(log_q, u, rows.y, rows.weight, gated=self._signs is None)
        return loss.minimum(start, n_steps)


def _mean(weighted_sum: float, weight: float) -> float:
    """Return NaN if no row counts, as when a stream's tiny batch is held out whole."""
    if not weight:
        return math.nan
    return float(weighted_sum / weight)
