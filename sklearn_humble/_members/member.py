"""The network's folds, as the other members use them."""

from dataclasses import dataclass

import numpy as np

from .._folds import class_lies_in_one_fold
from .._network.training.loop import Trainer

# Stands in for the logarithm of a probability of zero.
LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Folds:
    """Splits of the training rows, and the rows on which the members are judged."""

    y: np.ndarray
    weight: np.ndarray  # With a mean of 1.
    n_classes: int
    judged: np.ndarray  # Row numbers.
    # For each fold, its training rows and the places in `judged` of those it holds out.
    splits: list[tuple[np.ndarray, np.ndarray]]
    judging_weight: np.ndarray  # For each of `judged`.

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        folds: np.ndarray,
        judged: np.ndarray,
    ) -> "Folds":
        """Make the splits. Each trains on every class, as most classifiers need.

        So a class that lies in one fold is never truly held out, and is not judged.
        """
        alone = class_lies_in_one_fold(y, folds)
        splits = [
            (np.flatnonzero((folds != fold) | alone), np.flatnonzero(folds[judged] == fold))
            for fold in np.unique(folds[judged])
        ]
        # The trace keeps a mean defined where every class is of that kind.
        judging_weight = (weight * np.where(alone, 1e-12, 1))[judged]
        return cls(y, weight, n_classes, judged, splits, judging_weight)

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The weights, or None where they are equal."""
        return self.weight if np.ptp(self.weight) else None

    def loss(self, log_p: np.ndarray, places: np.ndarray | slice = slice(None)) -> float:
        """Return the log-loss of some judged rows, from the log-probabilities of all."""
        losses = -log_p[np.arange(len(log_p)), self.y[self.judged]]
        return float(np.average(losses[places], weights=self.judging_weight[places]))


def network_evidence(
    trainer: Trainer, n_classes: int
) -> tuple[Folds, np.ndarray, np.ndarray]:
    """Return a trained network's folds, and its log q and u for the judged rows."""
    rows, pool, held_out = trainer.rows, trainer.kept.pool, trainer.held_out
    assert rows.folds is not None  # A calibrated network always holds rows out.
    assert pool is not None
    assert held_out is not None
    outputs = pool["outputs"].T.astype(np.float64)
    folds = Folds.of(rows.y, rows.weight, n_classes, rows.folds, held_out.sample)
    return folds, outputs[:, :-1], outputs[:, -1]


def log_probabilities(proba: np.ndarray, columns: np.ndarray, n_classes: int) -> np.ndarray:
    """Return (rows, K) finite logarithms, from probabilities of the classes `columns`."""
    full = np.zeros((len(proba), n_classes))
    full[:, columns] = proba
    return np.log(full.clip(min=0) + LEAST_PROBABILITY)
