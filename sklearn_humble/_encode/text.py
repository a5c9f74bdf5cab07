"""Columns of free text: how they are told from ids and categories, and what is read.

The matrix holds a text as a category: missing, one that often repeats, or neither.
`text_model.py` learns from its words.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from .._inputs.cells import TEXT, text_of
from .._inputs.names import is_missing
from .._inputs.plain import saved
from .._inputs.types import Features
from .categories import CategoryReader, Level, count_levels, number_levels
from .column import Column, Reader, open_table
from .declared import as_declared
from .formats import formatted_cell
from .terms import ACCENTS, fold

LONGEST = 10_000  # A text is cut after so many characters.
# A short text with so many rows, and this share of all, is a category as well.
_OFTEN, _OFTEN_SHARE, _SHORT = 10, 0.005, 100
_FORM_LETTER = 10  # It has so many times the copies of the median text.
_FEW_TEXTS, _TEXTS_SEEN = 20, 500
_CODE = re.compile(r"[!-~]*\d[!-~]*")  # Such as "A-17" or a hash.
# Scripts without spaces, and emoji. Two of their characters count as a word.
_WORD = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u2600-\ua4cf\U0001f000-\U0003ffff]{1,2}|[^\W\d]+"
)


@saved
@dataclass(frozen=True)
class TextReader(CategoryReader):
    """Reads the code 0 for a missing text, one for each frequent text, and else NaN."""

    kind: str = TEXT

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        """Take the column if the user names it, or if it holds prose or messy names."""
        is_text = column.is_text
        if is_text is None:
            is_text = _looks_like_text(column)
        if not is_text:
            return None
        missing = Level([""], n_rows=1)
        return cls(number_levels([missing, *_frequent_texts(column)], fewest=1))

    def read(self, column: Column) -> np.ndarray:
        if self.n_levels > 1:
            return super().read(column)
        return np.where(is_missing(column.values), 0, np.nan)

    def extend(self, column: Column) -> Reader:
        return self


def _frequent_texts(column: Column) -> list[Level]:
    """Return the short texts that come so often that they are categories as well."""
    levels = [level for level in count_levels(column) if not level.is_missing]
    counts = np.array([level.n_rows for level in levels])
    often = max(_OFTEN, _OFTEN_SHARE * counts.sum())
    # Were nearly every text a category, no held-out row would show how a new text fares.
    if len(counts) > _FEW_TEXTS and counts[counts < often].sum() < 0.1 * counts.sum():
        return []
    frequent = [level for level in levels if level.n_rows >= often]
    return [level for level in frequent if len(level.names[0]) <= _SHORT]


def number_copies(texts: list[list[str]], codes: np.ndarray) -> np.ndarray:
    """Give one number to the rows that share the text of the longest column.

    A model knows a copy of a training text by heart, and new rows will seldom be copies.
    But a missing text, a category or a form letter will come again, so each of their rows
    has a number of its own.
    """
    main = int(np.argmax([sum(map(len, column)) for column in texts]))
    keys = [" ".join(fold(text, ACCENTS).split()) for text in texts[main]]
    sizes = Counter(keys)
    many = _FORM_LETTER * np.median(list(sizes.values()))
    numbers: dict[object, int] = {}
    copies = []
    for key, code in zip(keys, codes[:, main], strict=True):
        comes_again = sizes[key] >= many or not np.isnan(code)
        copies.append(numbers.setdefault(object() if comes_again else key, len(numbers)))
    return np.array(copies)


def copies_of_texts(
    X: Features, categorical_features: Any, text_features: Any
) -> np.ndarray | None:
    """Return `number_copies` for a wrapper, or None if no text of X has a copy."""
    raw = as_declared(open_table(X), categorical_features, text_features)
    texts, codes = [], []
    for column in [] if raw.is_matrix else raw.columns:
        if reader := TextReader.recognise(column):
            texts.append(documents(column))
            codes.append(reader.read(column))
    if not texts:
        return None
    copies = number_copies(texts, np.column_stack(codes))
    return copies if 0 < copies.max() < len(copies) - 1 else None


def documents(column: Column) -> list[str]:
    """Return the texts, cut to length, and "" for a missing one."""
    cells, places = column.distinct
    texts = np.array([text_of(cell)[:LONGEST] for cell in cells], object)
    texts[is_missing(np.fromiter(cells, object))] = ""
    return texts[places].tolist()


def _looks_like_text(column: Column) -> bool:
    if column.values.dtype != object and column.values.dtype.kind not in "UT":
        return False
    if column.is_categorical or column.measure is not None or formatted_cell(column):
        return False
    cells, rows = column.distinct
    filled = ~is_missing(np.fromiter(cells, object))
    counts, texts = (
        np.bincount(rows)[filled],
        sorted(text_of(c)[:200] for c in compress(cells, filled)),
    )
    sample = [text.casefold() for text in texts[:: 1 + len(texts) // _TEXTS_SEEN]]
    phrases = {tuple(_WORD.findall(_CODE.sub(" ", text))) for text in sample} - {()}
    if len(phrases) < 2:
        return False
    n_words, rare = (
        np.mean(list(map(len, phrases))),
        counts[counts < _OFTEN].sum() / counts.sum(),
    )
    if column.is_document and (n_words >= 1.5 or len(texts) <= _FEW_TEXTS):
        return True
    single = (counts == 1).sum() / counts.sum()
    if len(texts) <= _FEW_TEXTS:
        return bool(n_words >= 3 and single > 0.5)
    if n_words >= 3:
        return bool(rare >= 0.05 or (n_words >= 5 and len(phrases) > 2 * _FEW_TEXTS))
    return rare >= 0.1 and _are_messy_names(sample, phrases, single)


def _are_messy_names(
    sample: list[str], phrases: set[tuple[str, ...]], single: float
) -> bool:
    """Clean categories seldom share words, and codes made of letters have one length."""
    if len(phrases) <= max(_FEW_TEXTS, 0.3 * len(sample)):
        return False
    uses = Counter(word for phrase in phrases for word in set(phrase))
    if np.mean([max(map(uses.__getitem__, phrase)) > 1 for phrase in phrases]) >= 0.3:
        return True
    lengths = [len(text) for text in sample if text.replace(" ", "").isalpha()]
    return single >= 0.3 and len(lengths) > len(sample) / 2 and len(set(lengths)) > 3
