"""The start of a fit: new networks, and the linear model that gives them a head start."""

import math
from dataclasses import replace

import numpy as np

from .._calibration import uncalibrated
from .._encode.encoder import Encoder, TrainingSet
from .._folds import REMEMBERED_ROWS, class_lies_in_one_fold
from .._hashes import copy_numbers, row_keys, sealed
from .batches import TrainingRows, training_rows
from .layers import initial_weights, layer_views
from .linear import fit_logistic
from .monotonic import weight_bounds
from .predictor import Predictor
from .recipe import Settings, fit_recipe
from .scales import InputScales
from .state import SeenRows, TrainingState
from .train import Trainer

# A calibrated network starts with weights this many times as large, and learns sooner.
INITIAL_GAIN = 2.0
# A network that only corrects another model's logits starts with outputs this much smaller.
_CORRECTION = 0.1
_ABSTAIN_BIAS = -2.0  # The abstain output starts at about a tenth.


def start_fit(
    encoder: Encoder, data: TrainingSet, settings: Settings, seed: int
) -> Trainer:
    """Return the trainer of new networks on a whole table."""
    recipe = fit_recipe(settings, np.bincount(data.y), encoder.n_numeric_features)
    folds, hashes = np.asarray(data.folds), np.asarray(data.hashes)
    distinct, first_copy, pattern, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    keys = row_keys(hashes, copy_numbers(pattern))
    rows = training_rows(encoder, data, settings, folds, keys, data.mean_weight)

    head_start = None
    if recipe.head_start and _can_take_a_head_start(rows, encoder):
        head_start, offsets = _fit_head_start(
            rows, encoder, data.n_classes, C=recipe.head_start
        )
        rows = replace(rows, offsets=offsets)

    predictor, state = new_networks(encoder, data, settings, seed, head_start)
    # A later `partial_fit` must put these rows into the same folds.
    kept = np.arange(min(len(distinct), REMEMBERED_ROWS))
    seen = SeenRows(sealed(distinct[kept]), folds[first_copy[kept]], counts[kept])
    state = replace(state, n_rows=len(data.y), mean_weight=data.mean_weight, seen=seen)
    return Trainer(predictor, state, rows, recipe, encoder.input_signs)


def new_networks(
    encoder: Encoder,
    data: TrainingSet,
    settings: Settings,
    seed: int,
    head_start: np.ndarray | None = None,
) -> tuple[Predictor, TrainingState]:
    """Return the networks before their first step."""
    n_classes = data.n_classes
    sizes = settings.layer_sizes(len(encoder.input_columns), n_classes)
    weights = initial_weights(sizes, settings.n_networks, np.random.default_rng(seed))
    layers = layer_views(weights, sizes)
    # A column that never varied gets no gradient, so its weights must start at zero.
    layers[0][:, encoder.numeric_inputs[~encoder.scaling.varies]] = 0
    if not settings.calibrated:
        return Predictor(sizes, weights, None), TrainingState(seed)

    weights *= INITIAL_GAIN
    output_layer = layers[-1]
    if head_start is None and encoder.text_model is None:
        # Start at the classes' shares, with one more row for each class.
        totals = np.bincount(data.y, data.weight / data.mean_weight, n_classes) + 1
        class_biases = np.log(totals / totals.sum())
    else:
        # The logits of the linear model or the text model have those shares in them.
        output_layer *= _CORRECTION
        class_biases = np.full(n_classes, -math.log(n_classes))
    output_layer[:, -1] = [*class_biases, _ABSTAIN_BIAS]  # A layer's last row is its bias.

    signs = encoder.input_signs
    if signs is not None:
        np.clip(weights, *weight_bounds(signs, sizes), out=weights)

    scales = InputScales.of(encoder, data.X)
    scale_parameters = np.zeros((settings.n_networks, len(scales.speeds)), np.float32)
    calibration = uncalibrated(n_classes, gated=signs is None)
    return (
        Predictor(sizes, weights, calibration, head_start),
        TrainingState(seed, scales, scale_parameters),
    )


def _can_take_a_head_start(rows: TrainingRows, encoder: Encoder) -> bool:
    """Tell whether a linear model on the numbers can be trained and judged on the folds."""
    assert rows.folds is not None
    if not encoder.scaling.varies.any():
        return False
    if encoder.text_model is not None:  # Its logits are the head start already.
        return False
    if rows.weight.max() >= rows.weight.sum() / 2:  # One row outweighs all others.
        return False
    return not class_lies_in_one_fold(rows.y, rows.folds).any()


def _fit_head_start(
    rows: TrainingRows, encoder: Encoder, n_classes: int, C: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear model's (inputs + 1, K) coefficients, and its out-of-fold logits.

    The networks learn a correction to it. Few rows of a class cannot teach a network that
    a straight line goes on rising, so it would stay too unsure of the clearest rows.
    """
    # It gets only the plain numbers, which are the last inputs. On ramps and categories,
    # it would overfit.
    first = encoder.numeric_inputs[0]
    all_rows = np.arange(len(rows.y))
    x = rows.inputs(all_rows)[:, first:].copy()
    signs = encoder.input_signs
    if signs is not None:
        signs = signs[first:]

    folds, fold_of_row = np.unique(np.asarray(rows.folds), return_inverse=True)
    weights = rows.weight * (rows.folds != folds[:, None])  # (folds, rows)
    by_fold = fit_logistic(x, rows.y, weights, n_classes, C, signs)

    logits = np.stack([x @ coefficients for coefficients in by_fold])  # (folds, rows, K)
    out_of_fold = logits[fold_of_row, all_rows]
    coefficients = np.pad(by_fold.mean(axis=0), [(first, 0), (0, 0)])
    return coefficients.astype(np.float32), out_of_fold.astype(np.float32)
