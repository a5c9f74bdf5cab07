"""All that only `partial_fit` needs: one epoch on a batch, from the last batch's state.

A later batch may show what the first did not: a column that starts to vary, or a new
category. And a row must land in the same fold on every pass, or the network that holds it
out would have trained on it.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._encode.categories import OTHER
from .._encode.encoder import Encoder, TrainingSet
from .._encode.scaling import Scaling, centered, runs_of
from .._encode.text_model import FEW_IN_A_STREAM
from .._folds import REMEMBERED_ROWS, folds_by_hash
from .._hashes import copy_numbers, row_hashes, row_keys, sealed
from .._inputs.containers import count_missing
from .._inputs.types import Matrix
from .adam import fresh_state
from .batches import training_rows
from .layers import initial_weights, layer_views
from .predictor import Predictor
from .recipe import Settings, batch_recipe
from .start import INITIAL_GAIN
from .state import SeenRows, TrainingState
from .train import Trainer

# A batch with this share of the held-out rows sets the calibration. Less only nudges it.
_DECISIVE_SHARE = 0.05
# `TrainingState.n_scaled` counts the cells, off a feature's centre, that its scale rests
# on. A feature that has had no value has no centre, and a settled one keeps its scale.
NO_CENTER = -1
SETTLED = 100
_YOUNG_ROWS = 100  # A stream is young until it has had so many rows.


def train_on_batch(
    encoder: Encoder,
    predictor: Predictor,
    state: TrainingState,
    data: TrainingSet,
    settings: Settings,
) -> tuple[Encoder, Predictor, TrainingState, dict[str, float]]:
    """Return the model after one more batch, and its line of the history.

    The arguments stay unchanged.
    """
    # 1. Make room for what is new in the columns.
    encoder, state = _scale_late_columns(data.X, encoder, predictor, state)
    encoder, predictor, state = _add_categories(data.X, encoder, predictor, state)

    # 2. Give the rows their folds, and their weights relative to the running mean, so that
    # a weight means the same in every batch.
    hashes = row_hashes(data.X, state.seed)
    folds, keys, seen = batch_folds(hashes, state.seen, settings.n_folds)
    n_rows = state.n_rows + len(data.y)
    change = (data.mean_weight - state.mean_weight) * (len(data.y) / n_rows)
    state = replace(state, seen=seen, n_rows=n_rows, mean_weight=state.mean_weight + change)
    rows = training_rows(encoder, data, settings, folds, keys, state.mean_weight)
    if predictor.head_start is not None:
        inputs = rows.inputs(np.arange(len(rows.y)))
        rows = replace(rows, offsets=inputs @ predictor.head_start)

    # 3. Train for one epoch.
    recipe = batch_recipe(
        settings,
        len(data.y),
        encoder.n_numeric_features,
        earlier_steps=state.n_steps,
        earlier_rows=len(state.held_out.y) if state.held_out else 0,
    )
    trainer = _StreamTrainer(predictor, state, rows, recipe, encoder.input_signs)
    line = trainer.epoch()
    return encoder, *trainer.finish(), line


class _StreamTrainer(Trainer):
    """Trains on one batch, and keeps Adam's state for the next."""

    def finish(self) -> tuple[Predictor, TrainingState]:
        predictor, state = super().finish()
        before, after = self._predictor.calibration, predictor.calibration
        if before is not None and after is not None and state.held_out is not None:
            decisive_rows = max(1, _DECISIVE_SHARE * len(state.held_out.y))
            share = min(1, len(self.rows.y) / decisive_rows)
            predictor = replace(predictor, calibration=before + share * (after - before))

        optimizers = [stack.adam for stack in self._stacks.values()]
        for adam in optimizers:
            adam.apply_decay()
        joined = np.concatenate([adam.state for adam in optimizers], axis=1)
        return predictor, replace(state, adam=joined, adam_steps=optimizers[0].n_steps)

    def _calibration_weight(self) -> np.ndarray:
        return self.rows.weight  # One batch does not show which classes a network has seen.


def batch_folds(
    hashes: np.ndarray, seen: SeenRows | None, n_folds: int
) -> tuple[np.ndarray, np.ndarray, SeenRows]:
    """Return the folds and keys of a batch, and the rows to remember after it.

    A row's fold follows from its hash, unless it is remembered. Each further copy of a row
    goes to the next fold. The keys are those of `TrainingRows`.
    """
    if seen is None:
        seen = SeenRows(np.zeros(0, np.uint64), np.zeros(0, np.intp), np.zeros(0, np.intp))
    distinct, pattern, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    stored = sealed(distinct)
    # The places of the remembered rows: among the batch's distinct rows, and in `seen`.
    _, in_batch, in_seen = np.intersect1d(stored, seen.hashes, return_indices=True)

    first_fold = folds_by_hash(distinct, n_folds)
    first_fold[in_batch] = seen.folds[in_seen]
    copy = copy_numbers(pattern)
    # A row that comes again is the same row on a later pass. But among few distinct rows it
    # is a new copy, or a network would never see the patterns that it holds out.
    if len(seen.hashes) < FEW_IN_A_STREAM:
        earlier_copies = np.zeros_like(counts)
        earlier_copies[in_batch] = seen.counts[in_seen]
        copy += earlier_copies[pattern]
    folds = (first_fold[pattern] + copy) % n_folds

    totals = seen.counts.copy()
    totals[in_seen] += counts[in_batch]
    room = REMEMBERED_ROWS - len(totals)
    new = np.delete(np.arange(len(distinct)), in_batch)[:room]
    seen = SeenRows(
        hashes=np.append(seen.hashes, stored[new]),
        folds=np.append(seen.folds, first_fold[new]),
        counts=np.append(totals, counts[new]),
    )
    return folds, row_keys(hashes, copy), seen


def _scale_late_columns(
    X: Matrix, encoder: Encoder, predictor: Predictor, state: TrainingState
) -> tuple[Encoder, TrainingState]:
    """Scale the features that were constant at first, and give them weights."""
    before = state.n_scaled
    if before is None:  # This is the first call to `partial_fit`.
        before = np.zeros(len(encoder.scaling.varies), np.intp)
        before[encoder.scaling.empty] = NO_CENTER
        before[encoder.scaling.varies] = SETTLED
    scaling, after = _rescaled(encoder.features.of(X), encoder.scaling, before)
    encoder, state = replace(encoder, scaling=scaling), replace(state, n_scaled=after)

    # From weights of zero, an interaction such as parity is never found. Later on, they do
    # stay at zero, since random ones would disturb what has been learnt.
    starts_to_vary = (before <= 0) & (after > 0)
    if starts_to_vary.any() and state.n_rows < _YOUNG_ROWS:
        state = _draw_weights(encoder.numeric_inputs[starts_to_vary], predictor, state)
    return encoder, state


def _rescaled(
    numbers: Matrix, scaling: Scaling, counts: np.ndarray
) -> tuple[Scaling, np.ndarray]:
    """Update the scales that have not settled, and the `counts` of the cells behind them.

    Such a scale is the geometric mean of the feature's first distances from its centre.
    That needs no memory of them, and a wild cell has little say.
    """
    late = np.flatnonzero(counts < SETTLED)
    if not len(late):
        return scaling, counts
    center, scale, counts = scaling.center.copy(), scaling.scale.copy(), counts.copy()

    # A feature's first values give it its centre.
    empty = np.flatnonzero(counts == NO_CENTER)
    filled = empty[count_missing(numbers[:, empty]) < numbers.shape[0]]
    if len(filled):
        center[filled] = runs_of(numbers[:, filled]).medians()
        counts[filled] = 0

    # A running mean: log scale += sum(log distance - log scale) / count
    distances = sparse.coo_array(abs(centered(numbers[:, late], center[late])))
    off_center = distances.data > 0
    features = late[distances.col[off_center]]
    log_ratios = np.log(distances.data[off_center]) - np.log(scale[features])
    counts += np.bincount(features, minlength=len(counts))
    scale *= np.exp(np.bincount(features, log_ratios, len(counts)) / np.maximum(counts, 1))
    varies = scaling.varies | (counts > 0)
    return replace(scaling, center=center, scale=scale, varies=varies), counts


def _draw_weights(
    inputs: np.ndarray, predictor: Predictor, state: TrainingState
) -> TrainingState:
    """Give these inputs the first weights that they would have had from the start."""
    if state.adam is None:
        return state
    sizes, adam = predictor.sizes, state.adam.copy()
    rng = np.random.default_rng(state.seed)
    drawn = initial_weights(sizes, len(predictor.weights), rng)
    if predictor.calibration is not None:
        drawn *= INITIAL_GAIN
    first_layer = layer_views(adam[0], sizes)[0]
    first_layer[:, inputs] = layer_views(drawn, sizes)[0][:, inputs]
    return replace(state, adam=adam)


def _add_categories(
    X: Matrix, encoder: Encoder, predictor: Predictor, state: TrainingState
) -> tuple[Encoder, Predictor, TrainingState]:
    """Give each new common category an input, whose weights start at zero."""
    n_known = len(encoder.indicators.codes)
    indicators = encoder.indicators.extend(X, encoder.table.categories)
    n_new = len(indicators.codes) - n_known
    if not n_new:
        return encoder, predictor, state
    # The new inputs are not centred, so the rows without that category stay as they are.
    indicators.means[n_known:] = 0
    indicators.unknown[n_known:] = indicators.codes[n_known:] == OTHER

    # The indicators are the first inputs, and each input is one row of the first layer. So
    # the new weights go into the flat vector right after the known indicators' rows.
    n_inputs, width, *later_sizes = predictor.sizes
    places = np.full(n_new * width, n_known * width)
    predictor = replace(
        predictor,
        sizes=[n_inputs + n_new, width, *later_sizes],
        weights=np.insert(predictor.weights, places, 0, axis=1),
    )
    if predictor.head_start is not None:
        grown = np.insert(predictor.head_start, [n_known] * n_new, 0, axis=0)
        predictor = replace(predictor, head_start=grown)
    if state.scales is not None:
        groups = np.insert(state.scales.groups, n_known, indicators.columns[n_known:])
        state = replace(state, scales=replace(state.scales, groups=groups))
    if state.adam is not None:
        fresh = fresh_state(np.zeros((1, len(places))))
        state = replace(state, adam=np.insert(state.adam, places, fresh, axis=2))
    return replace(encoder, indicators=indicators), predictor, state
