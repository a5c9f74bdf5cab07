"""From folded texts to TF-IDF, of words and their pairs or of 2 to 4 characters."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypedDict

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

# A word runs up to a space or a punctuation mark. So the vowel signs of Hindi stay in it.
WORD = r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u205e\u3001-\u3003]+"
ANALYZERS: dict[str, Callable[[str], list[str]]] = {
    "words": CountVectorizer(
        ngram_range=(1, 2), token_pattern=WORD, lowercase=False
    ).build_analyzer(),
    "characters": CountVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), lowercase=False
    ).build_analyzer(),
}
_FEW_TEXTS = 50  # Among more, a term must occur in two.


class Vocabulary(TypedDict):
    """The terms of one kind that were learnt from one column."""

    column: int  # Its place among the columns of text.
    analyzer: str
    terms: str  # One a line, since skops would take minutes over a long list.
    idf: np.ndarray


def count_terms(texts: list[str], analyzer: str) -> tuple[np.ndarray, sparse.csr_array]:
    """Return all the terms, and how often each text has each."""
    if not any(map(ANALYZERS[analyzer], texts)):
        return np.empty(0, object), sparse.csr_array((len(texts), 0))
    vectorizer = CountVectorizer(analyzer=ANALYZERS[analyzer], dtype=np.float32)
    counts = vectorizer.fit_transform(texts)
    return vectorizer.get_feature_names_out(), sparse.csr_array(counts)


def fit_vocabulary(
    texts: list[str], column: int, analyzer: str, most: int
) -> tuple[Vocabulary, sparse.csr_array]:
    """Keep the commonest terms, and return the texts' TF-IDF. Copies count once."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    terms, counts = count_terms(list(places), analyzer)
    n_texts = np.bincount(counts.indices, minlength=len(terms))
    kept = np.sort(np.argsort(-n_texts, kind="stable")[:most])
    kept = kept[n_texts[kept] > (len(places) > _FEW_TEXTS)]
    idf = (1 + np.log((1 + len(places)) / (1 + n_texts[kept]))).astype(np.float32)
    vocabulary = Vocabulary(
        column=column, analyzer=analyzer, terms="\n".join(terms[kept]), idf=idf
    )
    return vocabulary, _weighted(counts[:, kept], idf)[[places[text] for text in texts]]


def tf_idf(texts: list[str], vocabulary: Vocabulary) -> sparse.csr_array:
    """Return rows of length 1, or of zeros for a text without a known term."""
    analyze, find = ANALYZERS[vocabulary["analyzer"]], term_places(vocabulary["terms"]).get
    places: list[Any] = []
    counts, ends = [], [0]
    for text in texts:
        found = Counter(map(find, analyze(text)))
        found.pop(None, None)
        places += found
        counts += list(found.values())
        ends.append(len(places))
    parts = (
        np.array(counts, np.float32),
        np.array(places, np.int32),
        np.array(ends, np.int32),
    )
    return _weighted(
        sparse.csr_array(parts, (len(texts), len(vocabulary["idf"]))), vocabulary["idf"]
    )


@lru_cache(maxsize=64)
def term_places(terms: str) -> dict[str, int]:
    """Return the place of each term."""
    return {term: place for place, term in enumerate(terms.split("\n")) if term}


def _weighted(counts: sparse.csr_array, idf: np.ndarray) -> sparse.csr_array:
    """The checks of scikit-learn's transformer would take as long as one prediction."""
    values = (1 + np.log(counts.data, dtype=np.float64)) * idf[counts.indices]
    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data = values / np.sqrt(np.bincount(rows, values**2))[rows]
    return counts
