"""Shapley values of features and of words, from what any model says of made-up rows.

A walk turns a background row into the explained row, one feature at a time, and credits
each feature with the change that it makes. The steps of a walk add up to the whole change,
and a walk with its reverse is exact where at most two features act together. A feature is
a column, or several that count as one. A walk through a text starts from no words.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from .._inputs.containers import as_array, as_frame, stacked, table_shape, take_rows
from .._inputs.types import Features

Predict = Callable[[Features], np.ndarray]
# From rows and a made-up text for each, to the probability of each row's explained class.
PredictTexts = Callable[[np.ndarray, list[str]], np.ndarray]

# A smaller background is walked from several times, in other orders, and a larger one is
# sampled.
_FEWEST_WALKS, _MOST_WALKS = 100, 200
# One call of the model gets about this many cells, or the variants of this many texts.
_CELLS, _TEXTS = 2**19, 32
# The work for a text grows with the square of this. Its other words count as one.
_MOST_WORDS = 12
# Chinese and Japanese have no spaces, so a Han character or a run of kana is a word.
_UNSPACED = r"[\u4e00-\u9fff]|[\u3040-\u309f]+|[\u30a0-\u30ff]+"
# \w would cut a word at its accents and vowel signs, so this lists what is no letter.
_LETTERS = r"[^\s!-/:-@\[-`{-~¡«»¿\u2010-\u205e\u3000-\u30ff\u4e00-\u9fff\uff01-\uff20]+"
_WORD = re.compile(rf"({_UNSPACED}|{_LETTERS}(?:['\u2019-]{_LETTERS})*)")


def shapley_values(
    predict: Predict,
    X: Features,
    background: Features,
    proba: np.ndarray,
    feature_of: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n_rows, n_features, K) values and the (K,) base.

    `proba` is that of X, and `feature_of` has the number of each column's feature.
    """
    start = predict(background)
    base = start.mean(axis=0)
    if feature_of.max() == 0:  # A single feature makes the whole change.
        return (proba - base)[:, None], base
    rng = np.random.default_rng(seed)
    if len(start) <= _MOST_WALKS:
        return _mean_credits(predict, X, background, start, proba, feature_of, rng), base

    sample = _stratified_sample(start, rng)
    background, start = take_rows(background, sample), start[sample]
    values = _mean_credits(predict, X, background, start, proba, feature_of, rng)
    # The sample's mean is a little off the base. The features share that gap by the size of
    # their values, so these still add up, and a feature that the model ignores keeps its 0.
    sizes = abs(values).sum(axis=2, keepdims=True)
    sizes[~sizes.any(axis=(1, 2))] = 1
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    return values + shares * (start.mean(axis=0) - base), base


def _stratified_sample(proba: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `_MOST_WALKS` rows, spread evenly over the answers and their confidence."""
    order = np.lexsort((rng.random(len(proba)), proba.max(axis=1), proba.argmax(axis=1)))
    midpoints = (np.arange(_MOST_WALKS) + 0.5) * len(proba) / _MOST_WALKS
    return order[midpoints.astype(np.intp)]


def _mean_credits(
    predict: Predict,
    X: Features,
    background: Features,
    start: np.ndarray,
    end: np.ndarray,
    feature_of: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Walk from each background row to each row of X; return (n_rows, n_features, K).

    `start` has the probabilities of the background, and `end` those of X.
    """
    (n_rows, n_classes), n_features = end.shape, feature_of.max() + 1
    # Each walk's background row, and the step at which each feature changes. All explained
    # rows share them, so that none depends on its batch.
    origins = np.tile(np.arange(len(start)), math.ceil(_FEWEST_WALKS / len(start)))
    ranks = rng.permuted(np.tile(np.arange(n_features), (len(origins), 1)), axis=1)

    table = stacked(X, background)
    values = np.zeros((n_rows, n_features, n_classes))
    step = max(1, _CELLS // (2 * n_features * max(len(feature_of), n_classes)))
    for batch in gen_batches(n_rows * len(origins), step):
        row, walk = np.divmod(np.arange(batch.start, batch.stop), len(origins))
        origin, rank = origins[walk], ranks[walk]
        sources = _sources(row, n_rows + origin, rank)
        between = predict(_mixed(table, sources[:, feature_of]))
        np.add.at(values, row, _credits(start[origin], between, end[row], rank))
    return values / len(origins)


def _sources(row: np.ndarray, origin: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Return where each feature comes from, for the rows between the ends of the walks."""
    n_features = rank.shape[1]
    both_ways = np.stack([rank, n_features - 1 - rank], axis=1)
    # (walks, 2, steps, features): after step s, those of a rank below s have changed.
    changed = both_ways[:, :, None] < np.arange(1, n_features)[:, None]
    sources = np.where(changed, row.reshape(-1, 1, 1, 1), origin.reshape(-1, 1, 1, 1))
    return sources.reshape(-1, n_features)


def _credits(
    start: np.ndarray, between: np.ndarray, end: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """Return the (n_walks, n_features, K) mean changes of each walk and its reverse."""
    n_walks, n_features = rank.shape
    path = np.empty((n_walks, 2, n_features + 1, start.shape[1]))
    path[:, :, 0], path[:, :, -1] = start[:, None], end[:, None]
    path[:, :, 1:-1] = between.reshape(n_walks, 2, n_features - 1, -1)
    changes = np.diff(path, axis=2)
    by_step = (changes[:, 0] + changes[:, 1, ::-1]) / 2
    return np.take_along_axis(by_step, rank[:, :, None], axis=1)


def word_effects(
    predict: Predict,
    X: Features,
    column: int,
    cells: np.ndarray,
    codes: np.ndarray,
    seed: int,
) -> Iterator[tuple[int, str, float]]:
    """Yield the row, word and effect on the row's class in `codes`, for one column."""

    def predict_texts(rows: np.ndarray, texts: list[str]) -> np.ndarray:
        proba = predict(_with_texts(X, rows, column, texts))
        return proba[np.arange(len(rows)), codes[rows]]

    rows = np.flatnonzero([isinstance(cell, str) for cell in cells])
    if len(rows):
        rows = rows[_reads_words(predict_texts, rows, cells[rows].tolist())]
    for first in range(0, len(rows), _TEXTS):
        some = rows[first : first + _TEXTS]
        texts = [_Text(text) for text in cells[some]]
        alone = _predict_each(predict_texts, some, [text.words.tolist() for text in texts])
        places = [_places(scores, seed) for scores in alone]
        worths = _predict_each(
            predict_texts, some, list(map(_Text.variants, texts, places))
        )
        for row, text, place, worth in zip(some, texts, places, worths, strict=True):
            if len(place):
                effects = _shapley_on_a_circle(worth, place.max() + 1)
                for word in np.flatnonzero(np.bincount(place)[place] == 1):
                    yield row, text.words[word], float(effects[place[word]])


class _Text:
    """A text cut into words. All occurrences of a word, in any case, count as one."""

    def __init__(self, text: str) -> None:
        self.pieces = np.array(_WORD.split(text), dtype=object)  # Words are at odd places.
        numbers: dict[str, int] = {}
        found = [numbers.setdefault(w.casefold(), len(numbers)) for w in self.pieces[1::2]]
        self.numbers = np.array(found, dtype=np.intp)
        self.words = self.pieces[1::2][np.unique(self.numbers, return_index=True)[1]]

    def variants(self, places: np.ndarray) -> list[str]:
        """Return the text with no word, the words of each arc of `places`, and all words.

        The arcs go by their length, and then by their start.
        """
        n = places.max(initial=0) + 1
        arcs = [(0, 0), *product(range(1, n), range(n)), (n, 0)]
        texts = []
        for length, start in arcs:
            pieces = self.pieces.copy()
            pieces[1::2][(places[self.numbers] - start) % n >= length] = ""
            texts.append("".join(pieces))
        return texts


def _reads_words(
    predict_texts: PredictTexts, rows: np.ndarray, texts: list[str]
) -> np.ndarray:
    """Mark the texts that the model reads, and does not just look up as a category.

    An encoder of categories takes any changed text for the same unknown one, or refuses it.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            changed = predict_texts(rows, [f"{text} ." for text in texts])
            return changed != predict_texts(rows, ["."] * len(rows))
    except Exception:
        return np.zeros(len(rows), dtype=bool)


def _predict_each(
    predict_texts: PredictTexts, rows: np.ndarray, texts: Sequence[Sequence[str]]
) -> list[np.ndarray]:
    """Predict a list of texts for each row, in one call."""
    sizes = [len(some) for some in texts]
    answers = np.zeros(0)
    if sum(sizes):
        answers = predict_texts(
            np.repeat(rows, sizes), [text for some in texts for text in some]
        )
    return np.split(answers, np.cumsum(sizes)[:-1])


def _places(scores: np.ndarray, seed: int) -> np.ndarray:
    """Give each word a random place on a circle. Those that say least alone share one."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    places = np.random.default_rng(seed).permutation(min(len(ranks), _MOST_WORDS + 1))
    return places[np.minimum(ranks, _MOST_WORDS)]


def _shapley_on_a_circle(worth: np.ndarray, n: int) -> np.ndarray:
    """Return what each place adds to an arc at either end, from the variants' `worth`.

    That is a walk from each place in both directions, so each word is tried once at each
    step, which matters where a few words are enough to make the model sure.
    """
    # A row for each length of arc, from 0 to n, and a column for each start.
    no_words, all_words = np.full(n, worth[0]), np.full(n, worth[-1])
    worth = np.vstack([no_words, worth[1:-1].reshape(-1, n), all_words])
    # Less its first place, an arc is the shorter one that starts a place later. Less its
    # last, it is the shorter one of the same start.
    as_first = worth[1:] - np.roll(worth[:-1], -1, axis=1)
    as_last = [np.roll(step, length) for length, step in enumerate(np.diff(worth, axis=0))]
    return (as_first + as_last).mean(axis=0) / 2


def _mixed(table: Features, sources: np.ndarray) -> Features:
    """Return the rows whose cell (i, j) is that of `table` at ``(sources[i, j], j)``."""
    if (frame := as_frame(table)) is not None:
        pairs = zip(frame.iter_columns(), sources.T.copy(), strict=True)
        parts = [nw.maybe_reset_index(column[rows]).to_frame() for column, rows in pairs]
        return nw.concat(parts, how="horizontal").to_native()
    columns = np.arange(sources.shape[1])
    if not sparse.issparse(table):
        return table[sources, columns]
    used, places = np.unique(sources, return_inverse=True)
    return type(table)(table[used].toarray()[places.reshape(sources.shape), columns])


def _with_texts(X: Features, rows: np.ndarray, column: int, texts: list[str]) -> Features:
    """Return these rows of X, with other texts in one column."""
    held = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(held, nw.Series):
        return nw.new_series(held.name, texts, backend=held.implementation).to_native()
    if isinstance(held, nw.DataFrame):
        new = nw.new_series(held.columns[column], texts, backend=held.implementation)
        return nw.maybe_reset_index(held[rows]).with_columns(new).to_native()
    if len(table_shape(X)) == 1:
        return texts if isinstance(X, list | tuple) else np.array(texts, dtype=object)
    table = as_array(take_rows(X, rows))
    table[:, column] = texts
    return table
