"""The training loop: epochs of all the networks, each judged on the held-out rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._calibration import CalibrationLoss
from ..predictor import Predictor, calibrated, decide_from_outputs
from .cross_fit import HeldOut, judging_weight, kept_part
from .learner import Learner
from .rows import Rows, outcomes_of
from .schedule import Cosine
from .state import Pool, Settings, TrainingState
from .threads import interleave

# Guessing costs log(K). A mean loss this far beyond it does not come back.
_DIVERGED = 1e4
_STILL_FALLING = 0.01  # As a share of the loss, over the last quarter of the epochs.
# Steps of L-BFGS. Each epoch's calibration starts from the last, so a few are enough.
_ROUGH, _THOROUGH = 4, 100


class Checkpoint(NamedTuple):
    """The networks after one epoch, which is counted from 1."""

    epoch: int
    predictor: Predictor
    log_scales: np.ndarray
    pool: Pool | None
    outcomes: np.ndarray  # See `outcomes_of`.


class Trainer:
    """Trains a copy of the predictor. Call `epoch` until `is_over`, and then `finish`."""

    def __init__(
        self,
        predictor: Predictor,
        state: TrainingState,
        rows: Rows,
        settings: Settings,
        schedule: Cosine,
    ) -> None:
        self._predictor = predictor = replace(predictor, weights=predictor.weights.copy())
        self._state, self._settings = state, settings
        self.rows, self.schedule = rows, schedule
        self._learners = [
            Learner(m, predictor, state, rows, settings, schedule)
            for m in range(len(predictor.weights))
        ]
        self._calibration, self._judging_weight = predictor.calibration, self._weights()
        self.held_out = None
        if rows.folds is not None:
            self.held_out = HeldOut(predictor, rows, rows.folds)
            if state.n_epochs >= settings.warmup_epochs:
                for m in range(len(self._learners)):
                    self.held_out.refresh(m)
        self.losses: list[float] = []  # Held out, and NaN where nothing is.
        self.kept: Checkpoint

    @property
    def is_over(self) -> bool:
        """Whether the schedule has run out, or sees no more to gain."""
        if len(self.losses) == self.schedule.n_epochs:
            return True
        return self.schedule.is_over(self.losses, self._learners[0].batches)

    @property
    def was_cut_short(self) -> bool:
        """Whether the held-out loss was still falling clearly when training ended."""
        earlier = self.losses[: len(self.losses) * 3 // 4]
        return not earlier or min(self.losses) < (1 - _STILL_FALLING) * min(earlier)

    def latest(self) -> Predictor:
        """Return the networks as they are now."""
        weights = self._predictor.weights.copy()
        return replace(self._predictor, weights=weights, calibration=self._calibration)

    def epoch(self) -> dict[str, float]:
        """Train for one epoch, and return its line of the history."""
        settings, epoch = self._settings, self._state.n_epochs + len(self.losses) + 1
        gamma = settings.gamma if epoch > settings.warmup_epochs else 0.0
        self._train_networks(gamma)
        sums = np.sum([learner.sums for learner in self._learners], axis=0)
        with np.errstate(invalid="ignore"):  # A tiny batch may be held out whole.
            mean_loss, mean_r = sums[:2] / sums[2]
        self._check_divergence(epoch, mean_loss)
        pool, outcomes, held_out_loss = self._judge()
        self.losses.append(held_out_loss)
        if self.schedule.keeps(self.losses):
            log_scales = np.array([learner.log_scales for learner in self._learners])
            self.kept = Checkpoint(epoch, self.latest(), log_scales, pool, outcomes)
        with np.errstate(invalid="ignore"):  # Or it may hold no row out.
            _, right, abstained = outcomes.sum(axis=0) / outcomes.sum()
        line = {
            "loss": float(mean_loss),
            "gamma": gamma,
            "mean_r": float(mean_r),
            "coverage": float(1 - abstained),
            "objective": float(right + settings.gamma * abstained),
        }
        return line if pool is None else line | {"held_out_loss": held_out_loss}

    def finish(self) -> tuple[Predictor, TrainingState]:
        """Return the kept predictor, fully calibrated, and the state to go on from."""
        _, predictor, log_scales, pool, _ = self.kept
        if predictor.calibration is not None and pool is not None and len(pool["y"]):
            calibration = _fitted(pool, predictor.calibration, _THOROUGH)
            predictor = replace(predictor, calibration=calibration)
        return predictor, replace(
            self._state,
            log_scales=None if self._state.sources is None else log_scales,
            n_epochs=self._state.n_epochs + len(self.losses),
            n_steps=max(learner.n_steps for learner in self._learners),
            pool=None if pool is None or predictor.calibration is None else kept_part(pool),
        )

    def _weights(self) -> np.ndarray:
        rows = self.rows
        return rows.weight if rows.folds is None else judging_weight(rows, rows.folds)

    def _train_networks(self, gamma: float) -> None:
        """Run the networks apart. Each has its own random stream, so any order will do."""
        held_out, learners = self.held_out, self._learners
        judged = held_out.log_q_y.copy() if held_out and len(learners) > 1 else None

        def epoch(m: int) -> Iterator[None]:
            yield from learners[m].epoch(gamma, judged)
            if held_out is not None:
                held_out.refresh(m, len(self.losses), learners[m].batches.epochs_per_pass)

        interleave([epoch(m) for m in range(len(learners))], self._settings.n_jobs)

    def _check_divergence(self, epoch: int, mean_loss: float) -> None:
        weights = self._predictor.weights.ravel()
        with np.errstate(all="ignore"):
            size = np.dot(weights, weights)
        if mean_loss > _DIVERGED or not size < _DIVERGED**2 * len(weights):
            raise ValueError(
                f"Training diverged in epoch {epoch}: the loss is {mean_loss:.3g} and the "
                f"weights have norm {math.sqrt(size):.3g}. Lower learning_rate_init="
                f"{self._settings.learning_rate}."
            )

    def _judge(self) -> tuple[Pool | None, np.ndarray, float]:
        """Calibrate roughly; return the pool, this call's outcomes, and the pool's loss."""
        if self.held_out is None:
            return None, self._learners[0].outcomes.copy(), math.nan
        pool, loss = self.held_out.pool(self._judging_weight, self._state.pool), math.nan
        if len(pool["y"]):
            if self._calibration is not None:
                self._calibration = _fitted(pool, self._calibration, _ROUGH)
            loss = _log_loss(pool, self._calibration)
        sample, n_classes = self.held_out.sample, len(pool["outputs"]) - 1
        outputs, y = pool["outputs"][:, : len(sample)], self.rows.y[sample]
        decisions = decide_from_outputs(outputs, self._calibration, self._settings.gamma)
        marks = decisions == y, decisions == n_classes
        return pool, outcomes_of(y, *marks, self.rows.weight[sample], n_classes), loss


def _fitted(pool: Pool, start: np.ndarray, n_steps: int) -> np.ndarray:
    outputs = pool["outputs"]
    loss = CalibrationLoss(outputs[None, :-1], outputs[-1], pool["y"], pool["weight"])
    return loss.minimum(start, n_steps)


def _log_loss(pool: Pool, calibration: np.ndarray | None) -> float:
    proba = calibrated(pool["outputs"], calibration)[pool["y"], np.arange(len(pool["y"]))]
    return float(-np.average(np.log(proba + 1e-30), weights=pool["weight"]))
