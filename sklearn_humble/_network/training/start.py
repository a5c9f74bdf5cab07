"""From the table's matrix to a trainer."""

from dataclasses import replace

import numpy as np

from ..._folds import REMEMBERED_ROWS, Deck, copy_numbers, deal, row_hashes, row_keys
from ..._table.training_set import TrainingSet
from ..embedding import MAX_FEATURES
from ..predictor import Predictor
from .loop import Trainer
from .noise import auto_blend
from .rows import Rows, input_source
from .schedule import BestEpoch, Cosine
from .state import Seen, Settings, TrainingState
from .untrained import check_size, untrained


def start_fit(data: TrainingSet, settings: Settings, seed: int) -> Trainer:
    """Return the trainer of new networks on a whole table."""
    check_size(data.X.shape[1], data.n_classes, settings)
    folds, keys, seen = _first_folds(data, settings.n_folds, seed)
    predictor, state = untrained(data, folds, settings, seed)
    state = replace(state, seen=seen)
    rows, state = rows_to_train(data, folds, keys, predictor, state, settings)
    schedule = Cosine(settings, len(data.y))
    if settings.calibrated:
        schedule = BestEpoch(settings, len(data.y), noisy=any(rows.noise))
    return Trainer(predictor, state, rows, settings, schedule)


def _first_folds(
    data: TrainingSet, n_folds: int, seed: int
) -> tuple[np.ndarray, np.ndarray, Seen]:
    """Return the rows' folds and keys, and as many as a stream is to remember."""
    hashes = row_hashes(data.X, seed)
    folds = deal(
        Deck(data.y, data.groups, hashes), n_folds, np.random.default_rng([seed, 0])
    )
    distinct, first, pattern, counts = np.unique(hashes, True, True, True)
    distinct, first, counts = (
        a[:REMEMBERED_ROWS].copy() for a in (distinct, first, counts)
    )
    seen = Seen(hashes=distinct, folds=folds[first], counts=counts, grid=None)
    return folds, row_keys(hashes, copy_numbers(pattern)), seen


def rows_to_train(
    data: TrainingSet,
    folds: np.ndarray,
    keys: np.ndarray,
    predictor: Predictor,
    state: TrainingState,
    settings: Settings,
) -> tuple[Rows, TrainingState]:
    """Return the rows for the networks, and a state that has counted them."""
    # Weights keep their meaning from one batch of a stream to the next.
    n_rows = state.n_rows + len(data.y)
    change = (data.mean_weight - state.mean_weight) * (len(data.y) / n_rows)
    state = replace(state, n_rows=n_rows, mean_weight=state.mean_weight + change)
    held_out = folds if settings.calibrated or settings.n_networks > 1 else None
    # Noise on the inputs distorts the raw outputs, and only calibration undoes that.
    noise, is_wide = (0.0, 0.0), len(predictor.inputs["scaling"]["scale"]) > MAX_FEATURES
    if settings.calibrated and settings.dropout and is_wide:
        # A stream may repeat its rows, and the ones kept for calibration are distinct.
        n_distinct = max(len(data.y), len(state.pool["y"]) if state.pool else 0)
        noise = auto_blend(n_distinct), settings.dropout
    inputs, weight = (
        input_source(data.X, predictor, held_out),
        data.weight / state.mean_weight,
    )
    return Rows(inputs, data.y, weight, held_out, keys, noise), state
