"""From the table's matrix to a trainer: for a fit, and for each batch of a stream."""

from dataclasses import replace

import numpy as np

from ..._folds import count_folds, first_folds, later_folds, row_hashes
from ..._table.dates import numeric_features
from ..._table.table import n_levels
from ..._table.training_set import TrainingSet
from ..embedding import MAX_FEATURES
from ..inputs import prepare_numbers
from ..predictor import Predictor
from ..stream.late_columns import rescaled, with_new_categories, with_woken_columns
from .loop import StreamTrainer, Trainer
from .noise import auto_blend
from .rows import Rows, input_source
from .schedule import BestEpoch, Cosine, Stream
from .state import Settings, TrainingState
from .untrained import check_size, untrained


def start_fit(data: TrainingSet, settings: Settings, seed: int) -> Trainer:
    """Return the trainer of new networks on a whole table."""
    check_size(data.X.shape[1], data.n_classes, settings)
    n_folds = count_folds(settings.n_networks)
    folds, keys, seen = first_folds(data.X, data.y, data.groups, n_folds, seed)
    predictor, state = untrained(data, folds, settings, seed)
    rows, state = _rows(data, folds, keys, predictor, replace(state, seen=seen), settings)
    schedule = Cosine(settings, len(data.y))
    if settings.calibrated:
        schedule = BestEpoch(settings, len(data.y), noisy=any(rows.noise))
    return Trainer(predictor, state, rows, settings, schedule)


def start_stream(data: TrainingSet, settings: Settings, seed: int) -> Trainer:
    """Return the trainer of new networks on the first batch of a stream."""
    check_size(data.X.shape[1], data.n_classes, settings)
    n_folds = count_folds(settings.n_networks)
    folds = later_folds(data.X, row_hashes(data.X, seed), None, n_folds)[0]
    return resume(data, settings, *untrained(data, folds, settings, seed))


def resume(
    data: TrainingSet, settings: Settings, predictor: Predictor, state: TrainingState
) -> Trainer:
    """Return the trainer that goes on with one more batch. Its arguments stay unchanged."""
    numbers = numeric_features(data.X, predictor.inputs["columns"])
    scaling, counts = rescaled(numbers, predictor.inputs["scaling"], state.n_scaled)
    predictor = replace(predictor, inputs=predictor.inputs | {"scaling": scaling})
    predictor, state = with_woken_columns(counts, predictor, state)
    categories = list(n_levels(data.table))
    predictor, state = with_new_categories(data.X, categories, predictor, state)
    if state.folds_from_scaled:
        hashes = row_hashes(prepare_numbers(numbers, scaling), state.seed, np.float32)
    else:
        hashes = row_hashes(data.X, state.seed)
    n_folds = count_folds(settings.n_networks)
    folds, keys, seen = later_folds(data.X, hashes, state.seen, n_folds)
    state = replace(state, n_scaled=counts, seen=seen)
    rows, state = _rows(data, folds, keys, predictor, state, settings)
    return StreamTrainer(predictor, state, rows, settings, Stream(settings, len(data.y)))


def _rows(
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
    noise, is_wide = (0.0, 0.0), len(state.n_scaled) > MAX_FEATURES
    if settings.calibrated and settings.dropout and is_wide:
        # A stream may repeat its rows, and the ones kept for calibration are distinct.
        n_distinct = max(len(data.y), len(state.pool["y"]) if state.pool else 0)
        noise = auto_blend(n_distinct), settings.dropout
    inputs, weight = (
        input_source(data.X, predictor, held_out),
        data.weight / state.mean_weight,
    )
    return Rows(inputs, data.y, weight, held_out, keys, noise), state
