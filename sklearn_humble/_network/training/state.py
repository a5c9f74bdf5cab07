"""What a network remembers only in order to go on training."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np


class Pool(TypedDict):
    """The held-out rows that calibrate the networks."""

    keys: np.ndarray  # Random numbers that tell the rows apart, also in a later call.
    outputs: np.ndarray  # (K + 1, rows)
    y: np.ndarray
    weight: np.ndarray


class Seen(TypedDict):
    """Distinct rows whose folds are remembered, so that a stream can keep them."""

    hashes: np.ndarray
    folds: np.ndarray
    counts: np.ndarray
    grid: list[np.ndarray] | None  # Each column's distinct values, while they are few.


@dataclass(frozen=True)
class TrainingState:
    """Saved models hold these fields as a dict: to change one takes a migration."""

    seed: int
    # In a stream, the cells behind each number's scale; see stream/late_columns.py.
    n_scaled: np.ndarray | None = None
    # The learnt scales, if any: the one that each input takes, the speed of each, and their
    # (M, scales) parameters. See scales.py.
    sources: np.ndarray | None = None
    speeds: np.ndarray | None = None
    log_scales: np.ndarray | None = None
    n_epochs: int = 0
    n_steps: int = 0
    n_rows: int = 0
    mean_weight: float = 0.0
    # A stream's (M, 3, parameters) latest values and Adam's moments, and its (M,) steps.
    optimizers: np.ndarray | None = None
    optimizer_steps: np.ndarray | None = None
    pool: Pool | None = None
    seen: Seen | None = None
    # Whether a row's fold is drawn from its scaled values, and not from its own.
    folds_from_scaled: bool = False

    @property
    def scales(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The `sources` and the `speeds`, or None where no scales are learnt."""
        if self.sources is None or self.speeds is None:
            return None
        return self.sources, self.speeds


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, checked. None stands for "auto"."""

    gamma: float
    hidden: tuple[int, ...]
    warmup_epochs: int
    n_networks: int
    class_loss_weight: float
    calibrated: bool
    dropout: float
    decay: float | None
    batch_size: int | None
    learning_rate: float
    n_epochs: int | None
    n_jobs: int | None
    is_member: bool = False  # In an ensemble, it trains more thoroughly; see schedule.py.

    @property
    def n_folds(self) -> int:
        """A single network holds out a fifth of the rows."""
        return self.n_networks if self.n_networks > 1 else 5
