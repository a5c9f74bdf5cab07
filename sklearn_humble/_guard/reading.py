"""The table as the guard reads it: no rare categories, and a text as its strangeness.

The *guard* is `NoveltyAbstainer`. `_encode/table.py` defines a table and its matrix.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._encode.categories import CategoryReader
from .._encode.column import Column, RawTable, Reader
from .._encode.numbers import EmptyReader
from .._encode.table import Table
from .._encode.terms import ACCENTS, casefolded, count_terms, places_in
from .._encode.text import TextReader, documents
from .._encode.text_model import tells_of_label
from .._inputs.cells import TEXT
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .means import RARE_SHARE, ROWS_A_MEAN


@saved
@dataclass(frozen=True, eq=False)
class StrangenessReader(Reader):
    """Reads the share of a text's character n-grams that are new; NaN for a missing text.

    It is near 0 for a text like those of training, and high for gibberish.
    """

    hashes: np.ndarray  # Of the known n-grams, sorted.
    alphabet: str  # The characters of the training texts, which a graph must be told.
    dropped_marks: str = ACCENTS
    # Every text gets so many more n-grams, of which so many are new. So a text that is too
    # short to say anything, such as "7", is strange.
    added: int = 3
    added_new: int = 3
    kind = TEXT

    def read(self, column: Column) -> np.ndarray:
        texts = [casefolded(text, self.dropped_marks) for text in documents(column)]
        hashes, counts = count_terms(texts, "characters")
        return self.shares(counts, places_in(self.hashes, hashes) < 0)

    def shares(self, counts: sparse.csr_array, is_new: np.ndarray) -> np.ndarray:
        """Return the strangeness of texts, from their counts of n-grams."""
        new, every = counts @ (1.0 * is_new), counts @ np.ones(len(is_new))
        return np.where(every > 0, (new + self.added_new) / (every + self.added), np.nan)


def recode_in_place(table: Table, matrix: Matrix, raw: RawTable, y: np.ndarray) -> Table:
    """Return the guard's table, and change these rows' matrix to match it."""
    readers = dict(table.readers)
    for position, reader in table.categories.items():
        codes = matrix[:, position]
        if not isinstance(reader, TextReader):
            # Rare ones count as one, or a customer's number would make new customers odd.
            counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
            n_common = int((counts >= RARE_SHARE * len(codes)).sum())  # These come first.
            readers[position] = reader.commonest(n_common)
            if n_common and _is_never_missing(reader, raw.column(position), codes):
                levels = reader.commonest(n_common).levels | {"": n_common}
                readers[position] = replace(reader, levels=levels)
            codes[codes >= n_common] = np.nan
        elif tells_of_label(texts := documents(raw.column(position)), y):
            readers[position], codes[:] = _fit_strangeness(texts, is_frequent=codes > 0)
        else:  # Such as names, by which a guard would refer everyone from abroad.
            readers[position], codes[:] = EmptyReader(), np.nan
    return replace(table, readers=readers).with_usual_unread(matrix)


def _is_never_missing(reader: CategoryReader, column: Column, codes: np.ndarray) -> bool:
    """Tell whether a missing category should get a code that no training row has."""
    if "" in reader.levels:
        return False
    without_code = column.take(np.isnan(codes))
    return not (CategoryReader({"": 0}).read(without_code) == 0).any()


def _fit_strangeness(
    texts: list[str], is_frequent: np.ndarray
) -> tuple[Reader, np.ndarray]:
    """Return the reader, and the texts' values as if each were new.

    An n-gram is known if several texts have it, or one text that comes often.
    """
    places: dict[str, int] = {}
    rows = np.array([places.setdefault(casefolded(t, ACCENTS), len(places)) for t in texts])
    weight = np.ones(len(places))
    weight[rows[is_frequent]] = ROWS_A_MEAN + 1
    hashes, counts = count_terms(list(places), "characters")
    n_texts = weight @ counts.sign()
    alphabet = "".join(sorted(set().union(*places)))
    reader = StrangenessReader(hashes[n_texts >= ROWS_A_MEAN], alphabet)
    shares = reader.shares(counts, n_texts - 1 < ROWS_A_MEAN)
    # Copies of a row count once, so different texts get slightly different values.
    return reader, (shares + np.linspace(0, 1e-4, len(shares)))[rows]
