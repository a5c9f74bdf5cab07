"""What the texts of a row say of its class: a linear model on their TF-IDF.

The model is a blend of a logistic regression and naive Bayes, each the mean of the folds'
models. Its logits follow the other columns of the matrix. A training row gets them out of
fold, from models that saw neither its fold nor a copy of its text.

`texts` always has a list of documents for each of the table's columns of text, and K is the
number of classes. A *stream* is a run of `partial_fit`.
"""

import re
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2_contingency
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB

from .._calibration import CalibrationLoss, parts_of
from .._inputs.plain import saved
from .._inputs.types import Matrix
from .terms import (
    ACCENTS,
    ANALYZERS,
    WORD,
    Vocabulary,
    batches_of,
    casefolded,
    count_terms,
    fit_vocabulary,
    places_in,
)

_MOST_TERMS = 100_000  # In one vocabulary.
_MOST_COEFFICIENTS = 5_000_000  # In all of them.
_N_LEARNERS = 2
_BIAS_PRIOR = 3.0  # In rows. The learners have no intercept, so the blend's is nearly free.
# So many out-of-fold logits are remembered after a fit, and in a stream.
_REMEMBERED, _REMEMBERED_IN_A_STREAM = 2**19, 2**21
# Among fewer distinct rows or texts than this, one that comes again in a stream is a new
# copy, and not the same one on a later pass.
FEW_IN_A_STREAM = 100
# A batch of a stream is fitted with this C, as of a logistic regression, times its share of
# all the texts so far. So many more are counted, or a young stream would jump about.
_STREAM_C, _PRIOR_TEXTS = 200.0, 1000
_BY_CHANCE = 1e-4  # The p-value at which an accent is taken to tell words apart.

# The permutation test of whether a column tells of the label.
_FEWEST_TESTED, _MOST_TESTED = 100, 4000  # Distinct texts.
_TESTED_CLASSES = 8  # More classes are pooled into so many.
_SHUFFLES = 40
_DEVIATIONS = 4  # The standard deviations by which the true labels must stand out.

# scikit-learn's fits change the process's warning filters and then put back what they
# found, so two that overlap would leave the change behind.
_ONE_FIT_AT_A_TIME = threading.Lock()


@saved
@dataclass(frozen=True, eq=False)
class TextModel:
    """logits = intercept + the sum over the vocabularies of TF-IDF @ coefficients."""

    vocabularies: list[Vocabulary]
    coefficients: list[np.ndarray]  # For each vocabulary, (terms, K).
    intercept: np.ndarray  # (K,)
    # Sorted hashes of some training texts, and their logits while they were held out. A
    # stream that brings them again must not get logits that have seen their labels.
    hashes: np.ndarray  # (remembered,)
    held_out: np.ndarray  # (remembered, K)
    learns: bool = True  # Whether a stream may change it.

    @property
    def columns(self) -> list[int]:
        """The places, among the columns of text, of those that it reads."""
        return sorted({vocabulary.column for vocabulary in self.vocabularies})

    def logits(self, texts: list[list[str]]) -> np.ndarray:
        """Return the (rows, K) logits of new rows."""
        logits = np.tile(self.intercept, (len(texts[0]), 1))
        for vocabulary, own in zip(self.vocabularies, self.coefficients, strict=True):
            column = texts[vocabulary.column]
            for rows in batches_of(column):
                logits[rows] += vocabulary.tf_idf(column[rows]) @ own
        return logits

    def extend(
        self, texts: list[list[str]], y: np.ndarray, weight: np.ndarray
    ) -> tuple["TextModel", np.ndarray]:
        """Learn a stream's batch, and return the logits that its rows had before that."""
        logits, hashes = self.logits(texts), _row_hashes(texts)
        places = places_in(self.hashes, hashes)
        is_known = (places >= 0) & (len(self.hashes) >= FEW_IN_A_STREAM)
        logits[is_known] = self.held_out[places[is_known]]
        new = np.flatnonzero(~is_known)
        if not (len(new) and self.learns):
            return self, logits

        new_texts = [[column[row] for row in new] for column in texts]
        model = self._after_one_step(
            new_texts, logits[new], y[new], weight[new] / weight.mean()
        )

        # Remember the texts of the least hashes, which are a random sample of them all.
        # The new ones come first, so that a text that was learnt again has its new logits.
        hashes, rows = np.unique(np.append(hashes[new], self.hashes), return_index=True)
        n_kept = _REMEMBERED_IN_A_STREAM // len(self.intercept)
        held_out = np.vstack([logits[new], self.held_out])[rows[:n_kept]]
        return replace(model, hashes=hashes[:n_kept], held_out=held_out), logits

    def _after_one_step(
        self, texts: list[list[str]], logits: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> "TextModel":
        """Return the model after one step towards the labels of these new texts."""
        # 1. Add their new terms, with coefficients of zero.
        vocabularies, coefficients, present, blocks = [], [], [], []
        for old, own in zip(self.vocabularies, self.coefficients, strict=True):
            vocabulary, tf_idf = old.extend(texts[old.column])
            grown = np.zeros((len(vocabulary.hashes), own.shape[1]), np.float32)
            grown[np.searchsorted(vocabulary.hashes, old.hashes)] = own
            terms = np.unique(tf_idf.indices)
            vocabularies.append(vocabulary)
            coefficients.append(grown)
            present.append(terms)
            blocks.append(tf_idf[:, terms])

        # 2. Move the coefficients of the terms that are present.
        C = _STREAM_C * len(y) / (len(y) + len(self.hashes) + _PRIOR_TEXTS)
        step = _proximal_step(sparse.hstack(blocks, "csr"), logits, y, weight, C)
        steps = _split(step, [len(terms) for terms in present])
        for own, terms, change in zip(coefficients, present, steps, strict=True):
            own[terms] += change

        # 3. Where a vocabulary is full, the terms that say least make room.
        most = _most_terms(len(vocabularies), len(self.intercept))
        for i, own in enumerate(coefficients):
            if len(own) > most:
                kept = np.sort(np.argsort(-abs(own).max(axis=1))[:most])
                vocabularies[i] = vocabularies[i].take(kept)
                coefficients[i] = own[kept]
        return replace(self, vocabularies=vocabularies, coefficients=coefficients)


def fit_text_model(
    texts: list[list[str]],
    columns: list[int],
    y: np.ndarray,
    n_classes: int,
    weight: np.ndarray,
    folds: np.ndarray,
    copies: np.ndarray,
) -> tuple[TextModel, np.ndarray]:
    """Learn from these `columns` of the texts; return the rows' held-out logits too.

    The arrays are (rows,). Rows that are copies of each other share an id in `copies`.
    """
    # 1. The TF-IDF of each column's words, and of its runs of characters.
    most = _most_terms(len(columns) * len(ANALYZERS), n_classes)
    vocabularies, blocks = [], []
    for column in columns:
        dropped = droppable_accents(texts[column], y)
        for analyzer in ANALYZERS:
            vocabulary, x = fit_vocabulary(texts[column], column, analyzer, dropped, most)
            vocabularies.append(vocabulary)
            blocks.append(x)
    x = sparse.csr_matrix(sparse.hstack(blocks, format="csr"), dtype=np.float64)

    # 2. Each learner's coefficients, and its scores out of fold.
    weight = weight / weight.max()
    mean, scores = _cross_fit(x, y, n_classes, weight, folds, copies)

    # 3. The blend of the learners, and the bias, with the least log-loss on those scores.
    loss = CalibrationLoss(
        scores.transpose(0, 2, 1), np.zeros(len(y)), y, weight, _BIAS_PRIOR
    )
    _, bias, blend = parts_of(loss.minimum(), n_classes)
    coefficients = _centred(np.tensordot(blend, mean, 1)).astype(np.float32)
    logits = _centred(np.tensordot(blend, scores, 1) + bias).astype(np.float32)

    hashes, rows = np.unique(_row_hashes(texts), return_index=True)
    n_kept = _REMEMBERED // n_classes
    model = TextModel(
        vocabularies=vocabularies,
        coefficients=_split(coefficients, [block.shape[1] for block in blocks]),
        intercept=_centred(bias),
        hashes=hashes[:n_kept].copy(),
        held_out=logits[rows[:n_kept]],
    )
    return model, logits


def tells_of_label(documents: list[str], y: np.ndarray) -> bool:
    """Tell whether the terms go with the class numbers more than with shuffled ones.

    It is a permutation test. The statistic sums the fourth powers of the standardised
    counts of each term in each class, so that a few strong terms show as well as many weak
    ones. A column with too few distinct texts to tell gets the benefit of the doubt.
    """
    row_of = {casefolded(text, ""): row for row, text in enumerate(documents)}
    if len(row_of) < _FEWEST_TESTED:
        return True
    rng = np.random.default_rng(0)
    texts, y = list(row_of), y[list(row_of.values())]

    # Draw rows with a chance of about one over their class's size, to keep the rare ones.
    sizes = np.bincount(y)
    rows = np.argsort(rng.random(len(y)) * sizes[y])[:_MOST_TESTED]
    texts = [texts[row] for row in rows]
    rank_by_size = np.argsort(np.argsort(sizes))
    pooled = rank_by_size[y[rows]] % _TESTED_CLASSES
    one_hot = np.eye(_TESTED_CLASSES, dtype=np.float32)[pooled]
    one_hot = one_hot[:, one_hot.any(axis=0)]  # (texts, classes)

    counts = sparse.hstack([count_terms(texts, kind)[1] for kind in ANALYZERS], "csc")
    in_several_texts = np.diff(counts.indptr) > 1
    has_term = counts[:, in_several_texts].T.sign()  # (terms, texts)
    expected = np.outer(has_term @ np.ones(len(texts)), one_hot.mean(axis=0))

    def statistic(classes: np.ndarray) -> float:
        squared_residuals = (has_term @ classes - expected) ** 2 / (expected + 1)
        return np.square(squared_residuals).sum()

    shuffled = [statistic(rng.permutation(one_hot)) for _ in range(_SHUFFLES)]
    return bool(statistic(one_hot) > np.mean(shuffled) + _DEVIATIONS * np.std(shuffled))


def droppable_accents(documents: list[str], y: np.ndarray) -> str:
    """Return the `ACCENTS` that may be dropped from these texts.

    An accent stays if a word with it and the same word without it go with different
    classes, by a chi-squared test.
    """
    if all(text.isascii() for text in documents):
        return ACCENTS
    # For each word without its accents: the texts of each spelling and class.
    tallies: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for text, label in dict(zip(documents, y.tolist(), strict=True)).items():
        for word in set(re.findall(WORD, casefolded(text, ""))):
            tallies[casefolded(word, ACCENTS)][word, label] += 1
    telling: set[str] = set()
    for tally in tallies.values():
        spellings = sorted({word for word, _ in tally})
        labels = sorted({label for _, label in tally})
        if len(spellings) > 1 and len(labels) > 1:
            table = [[tally[word, label] for label in labels] for word in spellings]
            if chi2_contingency(table).pvalue < _BY_CHANCE:
                telling.update(*spellings)
    return "".join(mark for mark in ACCENTS if mark not in telling)


def _cross_fit(
    x: Matrix,
    y: np.ndarray,
    n_classes: int,
    weight: np.ndarray,
    folds: np.ndarray,
    copies: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean (learners, terms, K) coefficients and (learners, rows, K) scores."""
    # All the copies of a text are held out with the first, also where they span folds.
    _, first_copy = np.unique(copies, return_index=True)
    held_out_by = folds[first_copy][copies]
    used_folds = np.unique(held_out_by)

    mean = np.zeros((_N_LEARNERS, x.shape[1], n_classes), np.float32)
    scores = np.zeros((_N_LEARNERS, len(y), n_classes))
    for k in used_folds:
        test = held_out_by == k
        train = np.flatnonzero((folds != k) & ~test)
        classes = np.unique(y[train])
        if len(classes) < 2 or not x.shape[1]:
            continue
        if len(train) < 2 * len(classes):  # scikit-learn would take y for a regression's.
            train = np.tile(train, 2)
        for i, learnt in enumerate(_fit_learners(x[train], y[train], weight[train])):
            if len(learnt) == 1:  # Two classes share one row.
                learnt = np.vstack([-learnt, learnt]) / 2
            coefficients = np.zeros((x.shape[1], n_classes))
            coefficients[:, classes] = _centred(learnt.T)
            mean[i] += coefficients / len(used_folds)
            scores[i, test] = x[test] @ coefficients
    return mean, scores


def _fit_learners(x: Matrix, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Return the (classes, terms) coefficients of two quick learners, as about log-odds.

    Their blend does as well as a logistic regression, in far less time for many classes.
    They have no intercept, so that a text without a known term says nothing.
    """
    sgd = SGDClassifier(
        "log_loss", fit_intercept=False, max_iter=6, tol=None, random_state=0
    )
    weight = weight / weight.mean()
    with _ONE_FIT_AT_A_TIME:
        sgd.set_params(alpha=0.1 / len(y)).fit(x, y, sample_weight=weight)
        bayes = MultinomialNB(alpha=0.1).fit(x, y, sample_weight=weight)
    # Naive Bayes is too sure, since the terms of a text overlap.
    return [sgd.coef_, bayes.feature_log_prob_ / 3]


def _proximal_step(
    x: Matrix, logits: np.ndarray, y: np.ndarray, weight: np.ndarray, C: float
) -> np.ndarray:
    """Return the (terms, K) change W that best trades the rows' log-loss against its size.

    It minimises |W|^2 / (2 C) - sum(weight * log softmax(logits + x @ W)[y]).
    """
    shape = x.shape[1], logits.shape[1]
    true = np.arange(len(y)), y

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(logits + x @ flat.reshape(shape), axis=1)
        errors = np.exp(log_p)
        errors[true] -= 1
        loss = flat @ flat / (2 * C) - weight @ log_p[true]
        return loss, (x.T @ (weight[:, None] * errors)).ravel() + flat / C

    if not x.shape[1]:
        return np.zeros(shape)
    start, options = np.zeros(shape).ravel(), {"maxiter": 10, "maxcor": 3}
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape)


def _most_terms(n_vocabularies: int, n_classes: int) -> int:
    return min(_MOST_TERMS, _MOST_COEFFICIENTS // (n_vocabularies * n_classes))


def _split(coefficients: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    """Cut (terms, K) coefficients into those of vocabularies of these sizes."""
    return np.split(coefficients, np.cumsum(sizes)[:-1])


def _centred(scores: np.ndarray) -> np.ndarray:
    """Subtract the mean over the classes, which a softmax ignores."""
    return scores - scores.mean(axis=-1, keepdims=True)


def _row_hashes(texts: list[list[str]]) -> np.ndarray:
    """Hash all the texts of each row."""
    digests = []
    for row in zip(*texts, strict=True):
        joined = "\0".join(casefolded(text, ACCENTS) for text in row)
        digests.append(blake2b(joined.encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), "<u8")
