"""What a network remembers only in order to go on training."""

from dataclasses import dataclass

import numpy as np

from ..._inputs.types import State


@dataclass(frozen=True)
class TrainingState:
    """Saved models hold these fields as a dict: to change one takes a migration."""

    seed: int
    # For each column of numbers, the cells behind its scale; see late_columns.py.
    n_scaled: np.ndarray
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
    pool: State | None = None  # The held-out rows that calibrate; see cross_fit.py.
    seen: State | None = None  # Rows whose folds are remembered; see folds.py.
    # Format 1 drew a row's fold from its scaled values. Its rows must keep their folds.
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
    hidden: tuple[int, ...] = (128, 128)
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
    thorough: bool = False  # Smaller batches and more patience; see schedule.py.
