"""Columns of free text: how they are told from ids and categories, and what is read.

The matrix holds a text as a category: missing, one that often repeats, or neither.
`text_model.py` learns from its words.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._inputs.cells import TEXT, text_of
from .._inputs.names import is_missing
from .._inputs.plain import saved
from .._inputs.types import Features
from .categories import CategoryReader, Level, count_levels, level_codes
from .column import Column, Reader, open_table
from .declared import as_declared
from .formats import formatted_cell
from .terms import ACCENTS, casefolded

LONGEST = 10_000  # A text is cut after so many characters.
# A short text with so many rows, and this share of all, is a category as well.
_OFTEN, _OFTEN_SHARE, _SHORT = 10, 0.005, 100

# How text is told from categories and ids.
_FEW_TEXTS = 20  # So few distinct values are categories, unless most of them occur once.
_RARE_SHARE = 0.1  # Among categories, fewer rows have a value that does not come `_OFTEN`.
_PHRASE, _SENTENCE = 3, 5  # Mean numbers of words.
_TEXTS_SEEN, _CHARACTERS_SEEN = 500, 200
_CODE = re.compile(r"[!-~]*\d[!-~]*")  # Such as "A-17" or a hash. It is no word.
# Scripts without spaces, and emoji. Two of their characters count as a word.
_WORD = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u2600-\ua4cf\U0001f000-\U0003ffff]{1,2}|[^\W\d]+"
)


@saved
@dataclass(frozen=True)
class TextReader(CategoryReader):
    """Reads the code 0 for a missing text, a code for each frequent text, else NaN."""

    kind: str = TEXT

    @classmethod
    def recognise(cls, column: Column) -> Reader | None:
        """Take the column if the user names it, or if it holds prose or messy names."""
        if not _is_text(column):
            return None
        missing = Level([""], n_rows=1)
        return cls(level_codes([missing, *_frequent_texts(column)], fewest=1))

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
    n_rare = counts[counts < often].sum()
    if len(counts) > _FEW_TEXTS and n_rare < _RARE_SHARE * counts.sum():
        return []
    frequent = [level for level in levels if level.n_rows >= often]
    return [level for level in frequent if len(level.names[0]) <= _SHORT]


def main_texts(texts: list[list[str]]) -> list[str]:
    """Return the longest column of documents, spelt so that copies of a text are equal."""
    main = max(texts, key=lambda column: sum(map(len, column)))
    return [" ".join(casefolded(text, ACCENTS).split()) for text in main]


def main_texts_of(
    X: Features, categorical_features: Any, text_features: Any
) -> list[str] | None:
    """Return the `main_texts` that a model would find in X, or None if it has no text."""
    raw = as_declared(open_table(X), categorical_features, text_features)
    if raw.is_matrix:
        return None
    texts = [documents(column) for column in raw.columns if _is_text(column)]
    if not texts:
        return None
    return main_texts(texts)


def documents(column: Column) -> list[str]:
    """Return the texts, cut to length, and "" for a missing one."""
    cells, places = column.distinct
    texts = np.array([text_of(cell)[:LONGEST] for cell in cells], object)
    texts[is_missing(np.fromiter(cells, object))] = ""
    return texts[places].tolist()


def _is_text(column: Column) -> bool:
    """Take the user's word, or else look for prose or messy names."""
    if column.is_text is not None:
        return column.is_text
    if column.values.dtype.kind not in "OUT" or column.is_categorical:
        return False
    if column.numeric_kind is not None or formatted_cell(column):  # Numbers or dates.
        return False
    cells, places = column.distinct
    is_filled = ~is_missing(np.fromiter(cells, object))
    counts = np.bincount(places)[is_filled]  # The rows of each distinct value.
    single_share = (counts == 1).sum() / counts.sum()
    rare_share = counts[counts < _OFTEN].sum() / counts.sum()
    is_few = len(counts) <= _FEW_TEXTS
    if is_few and single_share <= 0.5 and not column.is_document:
        return False

    # The words of some values. "Order 17" and "Order 18" are one phrase.
    texts = sorted(text_of(cells[i])[:_CHARACTERS_SEEN] for i in np.flatnonzero(is_filled))
    sample = [text.casefold() for text in texts[:: 1 + len(texts) // _TEXTS_SEEN]]
    phrases = {tuple(_WORD.findall(_CODE.sub(" ", text))) for text in sample} - {()}
    if len(phrases) < 2:
        return False
    n_words = np.mean([len(phrase) for phrase in phrases])
    if column.is_document or n_words >= _SENTENCE:
        return True
    if rare_share < _RARE_SHARE:
        return False
    if n_words >= _PHRASE:
        return True
    if is_few:
        return False
    return _share_words(phrases) or (single_share >= 0.3 and _are_free_words(sample))


def _share_words(phrases: set[tuple[str, ...]]) -> bool:
    """Tell whether many have a word of another, as job titles do and categories do not."""
    n_phrases_with = Counter(word for phrase in phrases for word in set(phrase))
    shares = [any(n_phrases_with[word] > 1 for word in phrase) for phrase in phrases]
    return bool(np.mean(shares) >= 0.3)


def _are_free_words(sample: list[str]) -> bool:
    """Tell words that people typed from codes made of letters, which have few lengths."""
    lengths = [len(text) for text in sample if text.replace(" ", "").isalpha()]
    return len(lengths) > len(sample) / 2 and len(set(lengths)) > 3
