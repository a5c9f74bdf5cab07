"""From texts to TF-IDF, of words and their pairs or of runs of 2 to 4 characters.

A term is kept as a 64-bit hash, so that a saved model spells out no word:

    hash(word or run) = sum over its places i of key(character i) * FACTORS[i]
    hash(pair of words) = hash(first) * FACTORS[-1] + hash(second)

The integers wrap around. NumPy computes this for all texts at once, and an ONNX graph can
too. Saved models hold such hashes, so `casefolded`, `keys_of` and `FACTORS` must never
change.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._hashes import GOLDEN, scrambled
from .._inputs.plain import saved

# As scikit-learn's "word" with ngram_range=(1, 2), and its "char_wb" with (2, 4).
ANALYZERS = "words", "characters"
# A word runs up to a space or a punctuation mark. So the vowel signs of Hindi stay in it.
_BETWEEN_WORDS = r"\s!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u205e\u3001-\u3003"
WORD = f"[^{_BETWEEN_WORDS}]+"
# Marks that writers often leave out: the accents of Latin, Greek and Cyrillic letters, and
# the vowel points of Hebrew and Arabic. Others, such as those of Japanese, always count.
ACCENTS = "".join(
    chr(code)
    for code in [*range(0x300, 0x370), *range(0x591, 0x671)]
    if unicodedata.combining(chr(code))
)
WORD_PLACES = 64  # Further on in a word, the factors come round again.

_PLAIN_LETTER = 0x3005  # No character from here on is a space or ends a word.
_CHARACTERS_AT_ONCE = 2**18
_PADDING = {"words": 1, "characters": 8}  # The terms of about one word; see `padding`.
_FEW_TEXTS = 50  # Among more, a term must occur in two.


def keys_of(code_points: np.ndarray) -> np.ndarray:
    """Return a well-mixed int64 for each number: that output of SplitMix64."""
    numbers = np.asarray(code_points, np.uint64) + np.uint64(1)
    return scrambled(numbers * GOLDEN).view(np.int64)


# One for each place in a term. The last is that of the first word of a pair.
FACTORS = keys_of(2**32 + np.arange(WORD_PLACES + 1)) | 1


@saved
@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms of one kind that were learnt from one column."""

    column: int  # Its place among the table's columns of text.
    analyzer: str
    dropped_marks: str  # See `casefolded`.
    alphabet: str  # The characters of the folded texts, which a graph must be told.
    hashes: np.ndarray  # (terms,), sorted.
    idf: np.ndarray  # (terms,): the inverse document frequencies.
    # An unknown term counts towards the length of its row with this weight. So a text says
    # less, the more of it is unknown.
    unknown_idf: float

    @property
    def padding(self) -> float:
        """What is added to each row's squared length, so that a tiny text says little."""
        return _PADDING[self.analyzer] * self.unknown_idf**2

    def tf_idf(self, texts: list[str]) -> sparse.csr_array:
        """Return (texts, terms) rows of length at most 1."""
        return self.weigh(*count_terms(self.folded(texts), self.analyzer))

    def folded(self, texts: list[str]) -> list[str]:
        """Fold the texts, and write NUL for each letter outside the alphabet."""
        return [
            self._unknown_letters.sub("\0", casefolded(t, self.dropped_marks))
            for t in texts
        ]

    @cached_property
    def _unknown_letters(self) -> re.Pattern[str]:
        return re.compile(f"[^{re.escape(self.alphabet)}{_BETWEEN_WORDS}]")

    def weigh(self, hashes: np.ndarray, counts: sparse.csr_array) -> sparse.csr_array:
        """Return `tf_idf` from the result of `count_terms`."""
        # These arrays have an entry for each term of each text.
        n_rows = counts.shape[0]
        rows = np.repeat(np.arange(n_rows), np.diff(counts.indptr))
        places = places_in(self.hashes, hashes)[counts.indices]
        known = places >= 0
        idf = np.full(len(places), self.unknown_idf, np.float64)
        idf[known] = self.idf[places[known]]

        # value = (1 + log(count)) * idf / sqrt(the row's sum of squares + padding)
        values = (1 + np.log(counts.data, dtype=np.float64)) * idf
        lengths = np.sqrt(np.bincount(rows, values**2, n_rows) + self.padding)
        rows = rows[known]
        values = (values[known] / lengths[rows]).astype(np.float32)
        return _csr(values, rows, places[known], (n_rows, len(self.hashes)))

    def extend(self, texts: list[str]) -> tuple["Vocabulary", sparse.csr_array]:
        """Add all the new terms of these texts as rare ones, and return their TF-IDF."""
        folded = [casefolded(text, self.dropped_marks) for text in texts]
        found, counts = count_terms(folded, self.analyzer)
        new = found[places_in(self.hashes, found) < 0]
        places = np.searchsorted(self.hashes, new)
        rarest_idf = self.idf.max(initial=self.unknown_idf or 1)
        grown = replace(
            self,
            alphabet="".join(sorted(set(self.alphabet).union(*folded))),
            hashes=np.insert(self.hashes, places, new),
            idf=np.insert(self.idf, places, rarest_idf),
        )
        return grown, grown.weigh(found, counts)

    def take(self, places: np.ndarray) -> "Vocabulary":
        """Keep the terms at these sorted places."""
        return replace(self, hashes=self.hashes[places], idf=self.idf[places])


def fit_vocabulary(
    texts: list[str], column: int, analyzer: str, dropped_marks: str, most: int
) -> tuple[Vocabulary, sparse.csr_array]:
    """Keep the `most` commonest terms, and return the texts' TF-IDF. Copies count once."""
    place_of: dict[str, int] = {}
    places = [
        place_of.setdefault(casefolded(t, dropped_marks), len(place_of)) for t in texts
    ]
    distinct = list(place_of)
    hashes, counts = count_terms(distinct, analyzer)

    n_texts = np.bincount(counts.indices, minlength=len(hashes))  # With each term.
    kept = np.sort(np.argsort(-n_texts, kind="stable")[:most])
    if len(distinct) > _FEW_TEXTS:
        kept = kept[n_texts[kept] > 1]
    vocabulary = Vocabulary(
        column=column,
        analyzer=analyzer,
        dropped_marks=dropped_marks,
        alphabet="".join(sorted(set().union(*distinct))),
        hashes=hashes[kept],
        idf=_idf(n_texts[kept], len(distinct)),
        unknown_idf=float(_idf(np.array(1), len(distinct))),  # As rare as any.
    )
    return vocabulary, vocabulary.weigh(hashes, counts)[places]


def _idf(n_with_term: np.ndarray, n_texts: int) -> np.ndarray:
    """Return scikit-learn's smoothed inverse document frequency."""
    return (1 + np.log((1 + n_texts) / (1 + n_with_term))).astype(np.float32)


def casefolded(text: str, dropped_marks: str) -> str:
    """Drop case and these marks, and spell each character in one way.

    It works a character at a time, as a graph can too. NUL becomes a space, since it is
    kept for the letters that a vocabulary does not know.
    """
    if text.isascii():
        return text.lower().replace("\0", " ")
    return text.translate(_folding(dropped_marks))


class _Folding(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, dropped_marks: str) -> None:
        self._dropped = dict.fromkeys(map(ord, dropped_marks))
        self[0] = " "

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if 0xD800 <= code < 0xE000:  # Half of a surrogate pair, as of a cut emoji.
            character = "\ufffd"
        parts = unicodedata.normalize("NFKD", character)
        self[code] = parts.translate(self._dropped).casefold()
        return self[code]


_folding = lru_cache(maxsize=16)(_Folding)


def count_terms(folded: list[str], analyzer: str) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the sorted hashes of all the terms, and their (texts, terms) counts."""
    parts = [_count(folded[rows], analyzer) for rows in batches_of(folded)]
    if len(parts) == 1:
        return parts[0]
    # Each batch has columns for its own terms. Place those among all, and stack them.
    hashes = np.unique(np.concatenate([own for own, _ in parts]))
    blocks = []
    for own, counts in parts:
        places = np.searchsorted(hashes, own).astype(np.int32)[counts.indices]
        shape = counts.shape[0], len(hashes)
        blocks.append(sparse.csr_array((counts.data, places, counts.indptr), shape))
    return hashes, sparse.csr_array(sparse.vstack(blocks, format="csr"))


def batches_of(texts: list[str]) -> Iterator[slice]:
    """Yield slices of the texts that each have a bounded number of characters."""
    batch = np.cumsum([len(text) + 2 for text in texts]) // _CHARACTERS_AT_ONCE
    starts = np.flatnonzero(batch[1:] != batch[:-1]) + 1
    return (slice(*ends) for ends in pairwise([0, *starts, len(texts)]))


def hash_terms(terms: list[str], analyzer: str) -> np.ndarray:
    """Return the hashes of terms that are spelt out. A pair of words has one space."""
    if analyzer == "characters":
        lengths = np.array(list(map(len, terms)), np.intp)
        return _hash_pieces(_code_points("".join(terms)), lengths)
    # A single word has "" before it, whose hash is 0.
    firsts = hash_terms([term.rpartition(" ")[0] for term in terms], "characters")
    lasts = hash_terms([term.rpartition(" ")[2] for term in terms], "characters")
    return firsts * FACTORS[-1] + lasts


def places_in(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the place of each hash among sorted ones, or -1."""
    if not len(known):
        return np.full(len(hashes), -1)
    places = np.searchsorted(known, hashes)
    return np.where(known.take(places, mode="clip") == hashes, places, -1)


def _count(folded: list[str], analyzer: str) -> tuple[np.ndarray, sparse.csr_array]:
    """Return `count_terms` of one batch."""
    # The texts lie in one line of code points, with a space at either end of each. Two more
    # spaces end the line, so that a run of four can start at any character of a text.
    line = _code_points(f" {'  '.join(folded)}   ")
    row_of = np.repeat(np.arange(len(folded)), [len(text) + 2 for text in folded])
    if analyzer == "words":
        hashes, rows = _words(line, row_of)
    else:
        hashes, rows = _runs(line, row_of)
    distinct, terms = np.unique(hashes, return_inverse=True)
    width = max(len(distinct), 1)
    cells, counts = np.unique(rows * width + terms, return_counts=True)
    rows, terms = np.divmod(cells, width)
    shape = len(folded), len(distinct)
    return distinct, _csr(counts.astype(np.float32), rows, terms, shape)


def _words(line: np.ndarray, row_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash and the row of each word, and of each pair of neighbours."""
    _, is_in_word = _character_classes()
    inside = is_in_word.take(line, mode="clip")
    edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    words, rows = _hash_pieces(line[inside], ends - starts), row_of[starts]

    pairs = words[:-1] * FACTORS[-1] + words[1:]
    in_one_text = rows[:-1] == rows[1:]
    return np.append(words, pairs[in_one_text]), np.append(rows, rows[1:][in_one_text])


def _runs(line: np.ndarray, row_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hash and the row of each run within a word and the spaces around it."""
    is_space, _ = _character_classes()
    space = is_space.take(line, mode="clip")
    keys = keys_of(np.where(space, ord(" "), line))

    # A run starts at each of n places, and grows by one character in each turn.
    n = len(line) - 3
    sums = keys[:n] * FACTORS[0]
    is_run = ~(space[:n] & space[1 : n + 1])  # Two spaces are in no word.
    hashes, rows = [], []
    for last in 1, 2, 3:
        sums += keys[last : n + last] * FACTORS[last]
        starts = np.flatnonzero(is_run)
        hashes.append(sums[starts])
        rows.append(row_of[starts])
        is_run &= ~space[last : n + last]  # One that has reached a space grows no more.
    return np.concatenate(hashes), np.concatenate(rows)


def _hash_pieces(code_points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Hash consecutive pieces of these lengths, as differences of one running sum."""
    ends = np.cumsum(lengths)
    starts = ends - lengths
    places = np.arange(len(code_points)) - np.repeat(starts, lengths)  # In their piece.
    running = np.zeros(len(code_points) + 1, np.int64)
    np.cumsum(keys_of(code_points) * FACTORS[places % WORD_PLACES], out=running[1:])
    return running[ends] - running[starts]


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


@cache
def _character_classes() -> tuple[np.ndarray, np.ndarray]:
    """Return, by code point, which characters are spaces and which are part of words."""
    characters = list(map(chr, range(_PLAIN_LETTER + 1)))
    word = re.compile(WORD)
    is_space = [character.isspace() for character in characters]
    is_in_word = [word.match(character) is not None for character in characters]
    return np.array(is_space), np.array(is_in_word)


def _csr(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Make a matrix of cells that are sorted by row, with scikit-learn's 32-bit indices."""
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    return sparse.csr_array((values, columns.astype(np.int32), starts), shape)
