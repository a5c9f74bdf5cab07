"""The training rows as the networks take them: dealt into batches, and with noise added.

S networks step together, each on its own batch of B rows.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._encode.encoder import Encoder, TrainingSet
from .._inputs.types import Matrix
from .recipe import Recipe, Settings

# Inputs with more cells than this are made anew for each batch, if that saves much memory.
_MOST_STORED_CELLS = 2**27
_CHUNK_CELLS = 2**18  # Stored inputs are made so many cells at a time.
# Rows with a muted text have this share of all the weight, and are at least so many.
_MUTED_SHARE = 0.03
_FEWEST_MUTED = 60
# The labels and weights of a run of this many steps are looked up at once.
_STEPS_PER_RUN = 32
# Input dropout masks repeat with this prime period, so a sparse cell can look its own up.
_MASK_PERIOD = 65521


@dataclass(frozen=True)
class TrainingRows:
    """The rows of one call to `fit` or `partial_fit`, with one entry for each."""

    inputs: Callable[[np.ndarray], Matrix]  # From row numbers to a copy of their inputs.
    offsets: np.ndarray | None  # (rows, K): added to the classes' logits.
    y: np.ndarray  # Class numbers.
    weight: np.ndarray  # With a mean of about 1.
    folds: np.ndarray | None  # Network m holds out fold m. None if nothing is held out.
    # Random numbers that tell the rows apart, also in a later call. Rows with a muted text
    # come last and have none, since nothing is judged on them.
    keys: np.ndarray

    def of_network(self, m: int) -> np.ndarray:
        """Return the numbers of the rows that network m trains on."""
        if self.folds is None:
            return np.arange(len(self.y))
        return np.flatnonzero(self.folds != m).astype(np.min_scalar_type(len(self.y)))


def training_rows(
    encoder: Encoder,
    data: TrainingSet,
    settings: Settings,
    folds: np.ndarray,
    keys: np.ndarray,
    mean_weight: float,
) -> TrainingRows:
    """Return the rows as the networks take them."""
    X, y, weight = data.X, data.y, data.weight / mean_weight
    if encoder.text_model is not None and settings.calibrated:
        # A text that says nothing lies between the classes' clusters of text logits, where
        # a network would make its answer up. So some rows come again with their text muted.
        n_muted = min(len(y), max(_FEWEST_MUTED, int(_MUTED_SHARE * len(y))))
        # Even steps through the rows in the order of their classes are a stratified sample.
        steps = np.linspace(0, len(y) - 1, n_muted).astype(np.intp)
        muted = np.lexsort((keys, y))[steps]
        X = np.vstack([X, encoder.with_muted_texts(X, muted)])
        weight = np.append(weight, weight[muted] * _MUTED_SHARE * len(y) / n_muted)
        folds = np.append(folds, folds[muted])
        y = np.append(y, y[muted])
    held_out_folds = folds if settings.holds_out else None
    inputs = _input_source(X, encoder, held_out_folds)
    return TrainingRows(inputs, encoder.text_logits(X), y, weight, held_out_folds, keys)


def _input_source(
    X: Matrix, encoder: Encoder, folds: np.ndarray | None
) -> Callable[[np.ndarray], Matrix]:
    """Return the function that gives the inputs of some rows of X."""
    n_rows, width = X.shape[0], len(encoder.input_columns) + 1

    def encode(rows: np.ndarray | slice) -> Matrix:
        if folds is None:
            return encoder.inputs(X[rows])
        return encoder.inputs(X[rows], folds=folds[rows])

    if sparse.issparse(X) and encoder.embedding is None:
        sparse_inputs = encode(slice(None))
        return lambda rows: sparse_inputs[rows]
    if n_rows * width > _MOST_STORED_CELLS and width > 3 * X.shape[1]:
        return encode
    stored = np.empty((n_rows, width), np.float32)
    step = max(1, _CHUNK_CELLS // width)
    for start in range(0, n_rows, step):
        stored[start : start + step] = encode(slice(start, start + step))
    return lambda rows: stored.take(rows, axis=0)


class Batches:
    """Deals each network's rows into batches. All get the same number and size of them.

    A network with fewer rows than the `longest` fills up with repeats that do not count.
    """

    def __init__(self, rows: list[np.ndarray], longest: int, recipe: Recipe) -> None:
        self._rows = rows
        self._epochs_per_pass = recipe.epochs_per_pass
        self._n_epochs = 0
        rows_per_epoch = max(1, math.ceil(longest / recipe.epochs_per_pass))
        self.n_steps = math.ceil(rows_per_epoch / recipe.batch_size)
        self.size = math.ceil(rows_per_epoch / self.n_steps)

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield runs of (steps, S * B) row numbers, and a mask of those that count."""
        part = self._n_epochs % self._epochs_per_pass
        self._n_epochs += 1
        if part == 0:  # A new pass.
            self._rows = [rng.permutation(rows) for rows in self._rows]
        own_rows = [rows[part :: self._epochs_per_pass] for rows in self._rows]

        # Step t takes the places t, t + n_steps, t + 2 * n_steps, and so on. The places
        # past a network's last row are thus spread evenly over the steps.
        strides = self.n_steps * np.arange(self.size)
        for start in range(0, self.n_steps, _STEPS_PER_RUN):
            steps = np.arange(start, min(start + _STEPS_PER_RUN, self.n_steps))
            places = steps[:, None] + strides
            numbers = [_take_with_repeats(rows, places) for rows in own_rows]
            counted = [places < len(rows) for rows in own_rows]
            yield np.hstack(numbers), np.hstack(counted)


def _take_with_repeats(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    if not len(rows):  # The network holds out all of a stream's tiny batch.
        return np.zeros_like(places)
    return rows.take(places, mode="wrap")


class InputNoise:
    """Mixup and dropout on the (S * B, inputs + 1) rows of a step, in place if dense.

    Mixup moves a row up to the share `mixup` of the way to the next row of its batch. The
    row keeps its label, so the loss stays as it is.
    """

    def __init__(
        self, mixup: float, dropout: float, batch_size: int, rng: np.random.Generator
    ) -> None:
        self._mixup = mixup
        self._batch_size = batch_size
        self._rng = rng
        kept = rng.random(_MASK_PERIOD, dtype=np.float32) >= dropout
        self._mask = kept / np.float32(1 - dropout)

    def __call__(self, x: Matrix) -> Matrix:
        if self._mixup and self._batch_size > 1:
            x = self._mixed(x)
        return self._dropped(x)

    def _mixed(self, x: Matrix) -> Matrix:
        # Squared, so that most rows move only a little.
        shares = self._rng.random(x.shape[0], dtype=np.float32) ** 2 * self._mixup
        # The row after a batch's last belongs to another network, and may be held out here.
        shares[self._batch_size - 1 :: self._batch_size] = 0
        # x[i] = (1 - share[i]) * x[i] + share[i] * x[i + 1]
        if sparse.issparse(x):
            return sparse.diags([1 - shares, shares[:-1]], [0, 1], format="csr") @ x
        x[:-1] += (x[1:] - x[:-1]) * shares[:-1, None]
        return x

    def _dropped(self, x: Matrix) -> Matrix:
        """Multiply the cells, row by row, with the mask from a random start on."""
        n_rows, width = x.shape
        start = int(self._rng.integers(_MASK_PERIOD))
        if sparse.issparse(x):
            row = np.repeat(np.arange(n_rows), np.diff(x.indptr))
            mask = self._mask[(start + row * width + x.indices) % _MASK_PERIOD]
            is_bias = x.indices == width - 1
            x.data *= np.where(is_bias, 1, mask)
            return x
        if len(self._mask) < _MASK_PERIOD + x.size:  # Repeat it, so that any window fits.
            self._mask = np.resize(self._mask[:_MASK_PERIOD], _MASK_PERIOD + x.size)
        x *= self._mask[start : start + x.size].reshape(x.shape)
        x[:, -1] = 1  # For the bias.
        return x
