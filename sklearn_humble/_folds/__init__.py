"""Which rows are held out together, for the models and the wrappers, and every cut in time.

Arrays have one entry for each row: `y` has class numbers, and `groups` ids from 0.
A *stream* is a run of `partial_fit`, and `copies.py` says which equal rows are *copies*.
"""

from typing import TypeAlias

import numpy as np

from .._hashes import copy_numbers
from .copies import first_of_each

# A model remembers the folds of so many distinct rows. More go by their hashes.
REMEMBERED_ROWS = 2048
_LARGEST_TIE = 2 / 3  # As a share of all the rows.
_SMALLEST_BLOCK = 0.25  # As a share of an even block.
_CROWDED = 0.8  # A class with this share of its rows in one block is of that time alone.
# The numbers of the training rows and of the held-out rows.
Split: TypeAlias = tuple[np.ndarray, np.ndarray]


def assign_folds(
    y: np.ndarray,
    n_folds: int,
    rng: np.random.Generator,
    *,
    groups: np.ndarray | None = None,
    times: np.ndarray | None = None,
    hashes: np.ndarray | None = None,
    copies: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold: by time, or else by group, or else stratified by class.

    Give `hashes`, from `row_hashes`, if a stream may bring the same rows again. The
    `copies`, from `find_copies`, share a fold, unless times or groups say otherwise.
    """
    if times is not None:
        folds = _folds_by_time(y, times, groups, n_folds)
        if folds is not None:
            return folds
    if groups is not None:
        return _folds_by_group(y, groups, n_folds, rng)
    if copies is not None and copies.max() >= n_folds:
        firsts = first_of_each(copies)
        own_hashes = None if hashes is None else hashes[firsts]
        return assign_folds(y[firsts], n_folds, rng, hashes=own_hashes)[copies]
    if hashes is not None and len(np.unique(hashes)) > REMEMBERED_ROWS:
        return folds_by_hash(hashes, n_folds)
    return _folds_by_class(y, hashes, n_folds, rng)


def time_blocks(times: np.ndarray, n_blocks: int) -> np.ndarray:
    """Return each row's block, of at most `n_blocks` of about equal size. 0 is the oldest.

    Rows of the same time share a block, unless that time holds most of the rows. A block
    of very few rows joins its neighbour, since nothing could be learnt from it alone.
    """
    _, tie, counts = np.unique(-times, return_inverse=True, return_counts=True)
    if counts.max() > _LARGEST_TIE * len(times):
        # Not by position, since the rows of one time may be sorted by their label.
        tie = np.argsort(np.lexsort((np.random.default_rng(0).random(len(tie)), tie)))
        counts = np.ones_like(tie)
    # Each time goes to the block in which its middle row lies, counted from the latest.
    ages = (np.cumsum(counts) - counts / 2) * n_blocks // len(times)
    blocks = np.unique(-ages, return_inverse=True)[1][tie]
    is_large = np.bincount(blocks) >= _SMALLEST_BLOCK * len(times) / n_blocks
    return np.maximum(np.cumsum(is_large) - 1, 0)[blocks]


def forward_splits(
    y: np.ndarray,
    times: np.ndarray,
    n_blocks: int,
    rng: np.random.Generator,
    *,
    groups: np.ndarray | None = None,
) -> list[Split]:
    """Hold out each block but the first, oldest first, and train on the rows before it.

    No group is on both sides. Groups that have earlier rows too take turns at being held
    out, and then their earlier rows are not trained on.
    """
    blocks = time_blocks(times, n_blocks)
    if groups is not None:
        turns = _folds_by_group(y, groups, n_blocks, rng)
    splits = []
    for block in range(1, blocks.max() + 1):
        train, test = np.flatnonzero(blocks < block), np.flatnonzero(blocks == block)
        if groups is not None:
            train, test = keep_apart(train, test, groups, turns == blocks.max() - block)
        if len(train) and len(test):
            splits.append((train, test))
    return splits


def keep_apart(
    train: np.ndarray, test: np.ndarray, groups: np.ndarray, has_turn: np.ndarray
) -> Split:
    """Return a split in time with no group on both sides. `has_turn` is (n_rows,) bool.

    A group on both sides stays in the test rows if it has its turn, and else in training.
    """
    is_new = ~np.isin(groups[test], groups[train])
    test = test[is_new | has_turn[test]]
    return train[~np.isin(groups[train], groups[test])], test


def _folds_by_time(
    y: np.ndarray, times: np.ndarray, groups: np.ndarray | None, n_folds: int
) -> np.ndarray | None:
    """Return blocks of time, of which the latest is fold 0, or None if there are too few.

    Held-out rows among the training rows in time would have their label given away by
    their date.
    """
    if groups is not None:  # A group stays whole, at its mean time.
        means = np.bincount(groups, times) / np.bincount(groups).clip(1)
        blocks = time_blocks(means[groups], n_folds)
        if blocks.max() < n_folds - 1:
            return None
        return blocks.max() - blocks
    blocks = time_blocks(times, n_folds)
    folds = blocks.max() - blocks
    counts = np.zeros((y.max() + 1, n_folds))
    np.add.at(counts, (y, folds), 1)
    # One fold's model would never see such a class, and would deny it on every new row.
    for k in np.flatnonzero(counts.max(axis=1) > _CROWDED * counts.sum(axis=1)):
        rows = np.flatnonzero(y == k)
        rank_from_latest = np.argsort(np.argsort(-times[rows], kind="stable"))
        folds[rows] = rank_from_latest * n_folds // len(rows)
    return folds if folds.any() else None


def _folds_by_group(
    y: np.ndarray, groups: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Keep groups whole, and stratify them by their rarest class and then by their size."""
    rarity = np.argsort(np.argsort(np.bincount(y)))[y]  # The rarest class has rank 0.
    rarest = np.full(groups.max() + 1, len(y))
    np.minimum.at(rarest, groups, rarity)
    keys = [rng.random(len(rarest)), -np.bincount(groups), rarest]
    return _round_robin(keys, n_folds)[groups]


def folds_by_hash(hashes: np.ndarray, n_folds: int) -> np.ndarray:
    """Return folds that follow from the rows' values alone. Equal rows take turns."""
    pattern = np.unique(hashes, return_inverse=True)[1]
    start = (hashes % np.uint64(n_folds)).astype(np.intp)
    return (start + copy_numbers(pattern)) % n_folds


def _folds_by_class(
    y: np.ndarray, hashes: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Spread each class's rows evenly over the folds, and rows that are equal by chance.

    Otherwise, in a table of few distinct rows, a model would not know those it holds out.
    """
    draws = rng.random(len(y))
    if hashes is not None:
        _, first, pattern = np.unique(hashes, return_index=True, return_inverse=True)
        draws = draws[first[pattern]]
    return _round_robin([draws, y], n_folds)


def _round_robin(sort_keys: list[np.ndarray], n_folds: int) -> np.ndarray:
    """Give items the folds in turn, sorted by the last key and then by the others."""
    return np.argsort(np.lexsort(sort_keys)) % n_folds


def class_lies_in_one_fold(y: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Mark the rows whose class has no row in any other fold."""
    present = np.zeros((y.max() + 1, folds.max() + 1), dtype=bool)
    present[y, folds] = True
    return (present.sum(axis=1) == 1)[y]
