"""Fitting the user's model on some rows of a pile, and asking it about the others."""

import logging
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import gen_batches

from ..._inputs.checks import blaming, warn
from ..._inputs.containers import take_rows
from ..._inputs.types import Estimator, Features
from ..._rules.decisions import Request
from ..._wrapping.reading import admit, opinion_of

logger = logging.getLogger("sklearn_humble.review")

_FEWEST_OF_A_CLASS = 10  # Enough for a model that cross-validates inside, on ten folds.
_TRIAL_ROWS = 100
_ROWS_AT_ONCE = 20_000  # The probabilities of a whole pile may not fit in memory.
_ONLY_PROBABILITIES = Request(explain=False, check_batch=False, guard=False)


def fit_clone(model: Estimator, X: Features, rows: np.ndarray, y: np.ndarray) -> Estimator:
    """Train a clone on these rows of the pile, ready to read all the others."""
    logger.info("Training on %s labels.", f"{len(y):,}")
    blame = blaming(f"The labels are kept, but training on {len(y)} of them")
    with blame, warnings.catch_warnings():
        # scikit-learn suspects a regression when most classes have had only one label yet.
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        fitted = clone(model).fit(take_rows(X, rows), y)
    admit(fitted, X)
    return fitted


def fit_what_it_can(
    model: Estimator, X: Features, rows: np.ndarray, y: np.ndarray
) -> Estimator:
    """Like `fit_clone`, but early rounds have labels that many classifiers refuse.

    Those are a single class, or a class with few rows. Such a class is left out until
    people have given it more. Until then its rows are wrong guesses, as the job will see.
    """
    _, place, counts = np.unique(y, return_inverse=True, return_counts=True)
    is_common = counts >= _FEWEST_OF_A_CLASS
    if len(counts) > 1:
        try:
            return fit_clone(model, X, rows, y)
        except ValueError as error:
            if is_common.all():
                raise
            logger.info("Leaving out the classes with few labels. %s", error)
    if is_common.sum() > 1:
        kept = is_common[place]
        return fit_clone(model, X, rows[kept], y[kept])
    return DummyClassifier().fit(take_rows(X, rows), y)


def probabilities_in_batches(
    model: Estimator, X: Features, rows: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of `rows`, each with its (n, n_classes) probabilities."""
    for batch in gen_batches(len(rows), _ROWS_AT_ONCE):
        yield batch, opinion_of(model, take_rows(X, rows[batch]), _ONLY_PROBABILITIES).proba
        logger.info("Guessed %s of %s rows.", f"{batch.stop:,}", f"{len(rows):,}")


def try_model(
    model: Estimator, X: Features, rows: np.ndarray, classes: np.ndarray | None, seed: int
) -> None:
    """Find a cell that the model cannot read now, and not after people's first round.

    Only the model knows what it can read. So a clone is trained on a few of `rows` with
    made-up labels, asked about all of them, and thrown away.
    """
    if len(rows) < 2 * _FEWEST_OF_A_CLASS:
        return
    if classes is None or len(classes) < 2:
        classes = np.arange(2)
    n_trained = max(_TRIAL_ROWS, _FEWEST_OF_A_CLASS * len(classes))
    trained = np.random.default_rng(seed).permutation(rows)[:n_trained]
    failure = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They would speak of the made-up labels.
        try:
            fitted = clone(model).fit(
                take_rows(X, trained), np.resize(classes, len(trained))
            )
        except Exception as error:
            failure = error
    if failure is not None:  # The labels may be to blame, so this refuses nothing.
        warn(
            f"The model failed in a trial on {len(trained)} rows of X with made-up labels: "
            f"{failure} Mend X or the model before people start. If the model only needs "
            "the names of the classes, give them in classes."
        )
        return
    with blaming("Reading the whole pile"):
        admit(fitted, X)
        for _ in probabilities_in_batches(fitted, X, rows):
            pass
