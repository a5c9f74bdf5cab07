"""What a fitted network remembers only so that `partial_fit` can go on training it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._inputs.plain import saved
from .scales import InputScales


@saved
class HeldOutRows(NamedTuple):
    """The rows that calibrate the networks. Rows are the last axis."""

    keys: np.ndarray  # By which a later batch knows a row again. See `_hashes.sealed`.
    outputs: np.ndarray  # (K + 1, rows), from the network that holds each row out.
    y: np.ndarray
    weight: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "HeldOutRows":
        """Return a copy of some of the rows."""
        return HeldOutRows(*(values[..., rows].copy() for values in self))

    def followed_by(self, other: "HeldOutRows") -> "HeldOutRows":
        """Return these rows and then the other's."""
        pairs = zip(self, other, strict=True)
        return HeldOutRows(*(np.append(ours, theirs, axis=-1) for ours, theirs in pairs))


@saved
class SeenRows(NamedTuple):
    """Distinct rows whose folds are remembered, so that a stream can keep them."""

    hashes: np.ndarray  # By `_hashes.sealed`, so that they cannot be solved for a row.
    folds: np.ndarray  # The fold of each row's first copy.
    counts: np.ndarray  # How many copies of it there have been.


@saved
@dataclass(frozen=True)
class TrainingState:
    """Where training stands. The counts cover all calls to `fit` and `partial_fit`."""

    seed: int
    scales: InputScales | None = None  # Only calibrated networks learn scales.
    scale_parameters: np.ndarray | None = None  # (M, groups of inputs)
    n_epochs: int = 0
    n_steps: int = 0
    n_rows: int = 0
    mean_weight: float = 0.0
    held_out: HeldOutRows | None = None
    seen: SeenRows | None = None
    # Only `partial_fit` sets the rest.
    adam: np.ndarray | None = None  # (3, M, parameters)
    adam_steps: int = 0
    n_scaled: np.ndarray | None = None  # For each feature, the cells behind its scale.
