"""Label a whole pile with few labels from people, and a bound on the wrong ones.

A job has two phases. While it learns, people label the doubtful rows in rounds, and each
round improves the guesses or their order. Then it fixes both, and draws the certificate
that says which rows are still needed. Only the certificate matters to the bound.
"""

from difflib import ndiff
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import Bunch, gen_batches

from .._estimator.saving import Versioned
from .._inputs.checks import as_floats, blaming, check_number, draw_seed, warn
from .._inputs.containers import as_frame, count_rows, take_rows
from .._inputs.labels import check_labels, check_same_type
from .._inputs.names import Names, nearest, shown, warn_of_lookalikes
from .._inputs.plain import saved
from .._inputs.types import Estimator, Features, Labels, Numbers, Seed
from .._mlp import HumbleMLPClassifier
from .._rules.decisions import Request
from .._wrapping.reading import opinion_of
from ._desk.ids import refuse_other_order
from ._pile.certificate import UNKNOWN, LabelCertificate, error_chances

# With a model: the smallest round, each round's growth, and its share of random rows. The
# random rows are held out for some rounds, to show how often the guesses are wrong.
_ROUND, _GROWTH, _RANDOM_SHARE, _ROUNDS_HELD_OUT = 100, 0.25, 0.1, 6
# Retraining ends when the rows past the cut are at most this share of those labelled.
_REST_SHARE = 0.1
# With outside guesses: the first, random round, and the most labels before the order is
# fixed, as a number and as a share of the forecast, which may be too high.
_PILOT, _MOST_TO_LEARN, _LEARNING_SHARE = 20, 600, 0.6
_TYPO_LIKENESS = 0.8  # By difflib, one slip in a word of five letters.
_ANY_ROWS = Request(explain=False, check_batch=False, guard=False)
_NO_ROWS = np.zeros(0, np.intp)
_ROWS_AT_ONCE = 20_000  # The probabilities of a whole pile may not fit in memory.


@saved
class PileGuesses(NamedTuple):
    """The (n_rows,) guesses. A row that the model was trained on has none."""

    codes: np.ndarray
    confidence: np.ndarray
    doubt: np.ndarray  # The log-odds of a wrong guess, before any label corrects them.


@saved
class LabellingRound(NamedTuple):
    """Rows to ask for. The round is over once as many labels have come, of any rows."""

    rows: np.ndarray
    start: int  # The labels that there were before it.
    total: int  # The labels that the job would need in all, if it learnt no more.
    most_after: int  # The most labels that can be needed after it.
    held_out: np.ndarray  # Those of `rows` that are random, and test the next models.
    first: int = 0  # All of `rows` before this place have a label.


class LabellingJob(Versioned):
    """Label a whole pile of rows, of which people see as few as possible.

    Call `ask`, have those rows labelled, and pass the labels to `tell`, until `ask` returns
    no rows. With probability ``1 - delta``, at most `max_error` of all the labels in
    `result` are then wrong, however bad the model or the confidence is. People's labels
    count as the truth. Save the job with pickle, joblib or skops to go on another day. See
    :doc:`/labelling`.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features), default=None
        The pile, in any form that `model` takes. The job trains on it as labels come.
    model : classifier with ``predict_proba``, default=None
        The model of which clones are trained; by default a
        :class:`~sklearn_humble.HumbleMLPClassifier`.
    guesses : array-like of shape (n_samples,), default=None
        In the place of X, a label for each row from an outside service. No model is
        trained, and no guess is changed except by a person.
    confidence : array-like of shape (n_samples,), default=None
        How sure each guess is, on any scale on which higher is surer. Ties are fine.
    max_error : float in (0, 1), default=0.05
        The largest share of wrong labels in the whole pile.
    delta : float in (0, 1), default=0.1
        The chance that the job ends with more wrong labels than that.
    random_state : int, RandomState instance or None, default=None
        Seeds the samples and the default model.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn_humble.review import LabellingJob
    >>> X, y = load_digits(return_X_y=True)
    >>> job = LabellingJob(X / 16, LogisticRegression(C=10, max_iter=500), random_state=0)
    >>> while len(rows := job.ask()):
    ...     job.tell(rows, y[rows])
    >>> result = job.result()
    >>> print(result["by_person"].mean() < 0.3, (result["label"] != y).mean() <= 0.05)
    True True
    """

    def __init__(
        self,
        X: Features = None,
        model: Estimator = None,
        *,
        guesses: Labels = None,
        confidence: Numbers = None,
        max_error: float = 0.05,
        delta: float = 0.1,
        random_state: Seed = None,
    ) -> None:
        check_number(max_error, "max_error", "(0, 1)")
        check_number(delta, "delta", "(0, 1)")
        _check_source(X, model, guesses, confidence)
        self.model = model
        self._X = X
        self._keys = _keys_of(guesses if X is None else X)
        self._max_error, self._delta = float(max_error), float(delta)
        self._seed = draw_seed(random_state)
        if X is None:
            self._classes, self._guesses = _read_guesses(guesses, confidence)
        else:
            zeros = np.zeros(count_rows(X))
            self._classes = np.zeros(0)
            self._guesses = PileGuesses(np.full(len(zeros), UNKNOWN), zeros, zeros)
        self._labels = np.full(len(self._guesses.codes), UNKNOWN)
        self._n_labelled = 0
        self._certificate: LabelCertificate | None = None  # None while the job learns.
        rows = self._rng(0).permutation(len(self._labels))[: self._first_round]
        self._rounds = [self._new_round(rows, n_needed=len(self._labels))]

    @property
    def max_error(self) -> float:
        """The largest share of wrong labels. It cannot be changed."""
        return self._max_error

    @property
    def delta(self) -> float:
        """The chance of more wrong labels than `max_error`. It cannot be changed."""
        return self._delta

    def ask(self, n: int | None = None) -> np.ndarray:
        """Return the rows to label next. They stay the same until labels are told.

        After a round's last label, this call, `status` or `result` trains the model.

        Parameters
        ----------
        n : int, default=None
            The most rows to return. By default, all that are left of the present round.

        Returns
        -------
        ndarray of int
            Positions in the pile, counted from 0. It is empty once the job is done.
        """
        if n is not None:
            check_number(n, "n", "[1, inf)", integer=True)
        self._advance()
        now = self._rounds[-1]
        n_told = self._n_labelled - now.start
        n = max(min(n or len(now.rows), self._left_in_round), 0)
        # A round may be long, so only the part of it that holds the answer is read.
        rows = now.rows[now.first : n_told + n]
        places = np.flatnonzero(self._labels[rows] == UNKNOWN)[:n]
        if len(places):
            self._rounds[-1] = now._replace(first=now.first + int(places[0]))
        return rows[places]

    def tell(self, positions: Numbers, y: Labels) -> None:
        """Take people's labels, in any order, whether or not they were asked for.

        A second label for a row corrects the first, and may reopen a job that was done.

        Parameters
        ----------
        positions : array-like of int, of shape (n_labels,)
            The rows' positions in the pile, and not the labels of a pandas index.
        y : array-like of shape (n_labels,)
            Their labels, which may be of a new class. Take them from a pandas column with
            ``.iloc[positions]``.
        """
        rows = _check_positions(positions, len(self._labels))
        if not len(rows) and not np.size(y):
            return
        _refuse_lookup_by_key(y, rows, self._keys)
        refuse_other_order(y, rows.tolist(), "positions")
        classes, codes = _encode(check_labels(y), self._classes, "y")
        rows, codes = _one_label_each(rows, codes)
        self._warn_of_typos(classes, rows, codes)
        before = self._labels[rows]
        is_correction = (before != UNKNOWN) & (before != codes)
        if is_correction.any() and self._certificate is not None:
            self._rounds = [self._new_round(_NO_ROWS, 0)]  # The cut may have moved.
        self._classes, self._labels[rows] = classes, codes
        self._n_labelled += int((before == UNKNOWN).sum())

    def result(self) -> dict[str, np.ndarray]:
        """Return a label for every row. Before the job is done, `status` has their bound.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            label
                A person's label where there is one, and otherwise the guess.
            by_person
                True for a person's label.
            confidence
                The guess's confidence. A person's label has 1, or the highest confidence
                of any guess if that is more.
        """
        self._advance()
        by_person, guesses = self._labels != UNKNOWN, self._guesses
        codes = np.where(by_person, self._labels, guesses.codes)
        if (codes == UNKNOWN).any():
            raise ValueError(
                f"There is no model yet to guess the labels. Tell the {len(self.ask())} "
                "labels that ask() wants first."
            )
        certain = max(1.0, guesses.confidence.max())
        return {
            "label": self._classes[codes],
            "by_person": by_person,
            "confidence": np.where(by_person, certain, guesses.confidence),
        }

    def status(self) -> Bunch:
        """Say how far the job has come.

        Returns
        -------
        :class:`~sklearn.utils.Bunch`
            n_labelled
                The rows that have a person's label.
            done
                True if no more labels are needed.
            error_high
                A bound on the share of wrong labels in `result`. With probability
                ``1 - delta`` it holds at all times at once. It is high until near the end.
            n_needed
                A forecast of the labels still to ask for, which is renewed each round. In
                the first round it is all the rest of the pile.
        """
        done, now = not len(self.ask(1)), self._rounds[-1]
        n_open = len(now.rows) - now.first + now.most_after
        n_wrong = min(self._budget + n_open, len(self._labels) - self._n_labelled)
        total = now.total
        if self._X is not None and len(self._rounds) > 3:
            total = _total_after_retraining(self._rounds[1:])
        n_needed = max(total - self._n_labelled, self._left_in_round)
        return Bunch(
            n_labelled=self._n_labelled,
            done=done,
            error_high=n_wrong / len(self._labels),
            n_needed=max(min(n_needed, n_wrong - self._budget), 0),
        )

    def __repr__(self) -> str:
        return (
            f"<LabellingJob: {self._n_labelled:,} of {len(self._labels):,} rows labelled, "
            f"max_error={self.max_error}, delta={self.delta}>"
        )

    @property
    def _budget(self) -> int:
        """The number of wrong labels that is allowed."""
        return int(self.max_error * len(self._labels))

    @property
    def _first_round(self) -> int:
        size = _PILOT if self._X is None else _ROUND
        return min(size, len(self._labels) // 10 + 1)

    @property
    def _left_in_round(self) -> int:
        now = self._rounds[-1]
        return now.start + len(now.rows) - self._n_labelled

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])

    def _warn_of_typos(
        self, classes: np.ndarray, rows: np.ndarray, codes: np.ndarray
    ) -> None:
        """Name each new class that resembles one which other rows or guesses have."""
        new = np.unique(codes[codes >= len(self._classes)])
        if not len(new):
            return
        in_use = np.r_[np.delete(self._labels, rows), codes[~np.isin(codes, new)]]
        if self._X is None:
            in_use = np.r_[in_use, self._guesses.codes]
        known = classes[np.unique(in_use[in_use != UNKNOWN])].tolist()
        for code, label in zip(new, classes[new].tolist(), strict=True):
            twin = nearest(label, known, _TYPO_LIKENESS)
            if twin and _is_one_slip(label, twin):
                warn(
                    f"y has the new class {label!r}, which resembles {twin!r}. If that is "
                    f"a typo, tell the positions {shown(rows[codes == code])} again."
                )

    def _advance(self) -> None:
        """Plan the next round if the present one is over. A failed fit changes nothing."""
        if self._left_in_round > 0 or self._n_labelled == len(self._labels):
            return
        if self._certificate is None:
            self._learn()
        if self._certificate is not None:
            rows, most_after = self._certificate.next_step(
                self._labels, self._guesses.codes
            )
            n_needed = len(rows)
            if most_after:
                errors = self._error_chances()
                n_needed = sum(self._certificate.forecast(self._labels, errors))
            self._rounds = [self._new_round(rows, n_needed)._replace(most_after=most_after)]

    def _learn(self) -> None:
        """Improve the guesses. Then plan another round of that, or draw the certificate."""
        rng = self._rng(1, self._n_labelled)
        if self._X is None:
            errors = self._error_chances()
            sureness = -errors
        else:
            sureness = self._retrain()
            errors = self._error_chances()
        rest = rng.permutation(np.flatnonzero(self._labels == UNKNOWN))  # Ties go by lot.
        order = rest[np.argsort(-sureness[rest], kind="stable")]

        draw = partial(LabelCertificate.draw, order, errors, self._budget, self.delta)
        n_sampled, n_past_cut = draw(rng).forecast(self._labels, errors)
        n_doubtful, n_random = self._next_sizes(n_past_cut)
        if n_doubtful + n_random == 0 or len(order) <= self._budget:
            # That choice has seen the samples above, so the bound needs new ones.
            self._certificate = draw(self._rng(2))
            return
        doubtful, others = np.split(order[::-1], [n_doubtful])
        held_out = rng.permutation(others)[:n_random].copy()
        self._rounds.append(self._new_round(doubtful, n_sampled + n_past_cut, held_out))

    def _next_sizes(self, n_past_cut: int) -> tuple[int, int]:
        """Return the next round's doubtful and random rows; none if learning is over."""
        n_labelled = self._n_labelled
        if self._X is None:
            most = min(_MOST_TO_LEARN, int(_LEARNING_SHARE * (n_labelled + n_past_cut)))
            size = min(2 * n_labelled, most - n_labelled)
            if size < _GROWTH * n_labelled:
                return 0, 0
            return size, 0
        # The rows past the cut need labels anyway, but a better model leaves fewer of them.
        size = max(self._first_round, min(int(_GROWTH * n_labelled), n_past_cut // 2))
        n_random = max(self._first_round // 4, int(_RANDOM_SHARE * size), 1)
        if n_past_cut > _REST_SHARE * n_labelled:
            return size - n_random, n_random
        if len(self._rounds) <= 2:  # Two rounds of random rows must test the model first.
            return 0, n_random
        return 0, 0

    def _retrain(self) -> np.ndarray:
        """Replace the guesses by a new model's, and return their (n_rows,) margins."""
        train = self._labels != UNKNOWN
        for past in self._rounds[-_ROUNDS_HELD_OUT:]:
            train[past.held_out] = False
        y = self._labels[train]
        model = self._fit(take_rows(self._X, np.flatnonzero(train)), self._classes[y])
        classes, places = _encode(np.asarray(model.classes_), self._classes, "y")
        codes, first, second = np.full(len(train), UNKNOWN), *np.zeros((2, len(train)))
        others = np.flatnonzero(~train)
        for batch in gen_batches(len(others), _ROWS_AT_ONCE):
            rows = others[batch]
            proba = opinion_of(model, take_rows(self._X, rows), _ANY_ROWS).proba
            codes[rows] = places[proba.argmax(axis=1)]
            proba = np.c_[proba, np.zeros(len(rows))]  # There may be only one class.
            second[rows], first[rows] = np.partition(proba, -2)[:, -2:].T
        doubt = -logit(np.clip(first, 1e-4, 1 - 1e-4))
        self._classes, self._guesses = classes, PileGuesses(codes, first, doubt)
        return first - second

    def _fit(self, X: Features, y: np.ndarray) -> Estimator:
        if (y == y[0]).all():  # Most classifiers refuse a single class.
            model = DummyClassifier()
        elif self.model is not None:
            model = clone(self.model)
        else:
            # The job decides where to abstain, and a pile has no later rows to prepare for.
            model = HumbleMLPClassifier(gamma=0, time_column=None, random_state=self._seed)
        with blaming(f"The labels are kept, but training on {len(y)} of them"):
            return model.fit(X, y)

    def _error_chances(self) -> np.ndarray:
        """Return `error_chances`. Outside guesses get a term for each guessed class."""
        codes = self._guesses.codes
        groups = codes if self._X is None else np.zeros_like(codes)
        return error_chances(self._guesses.doubt, groups, self._labels, codes)

    def _new_round(
        self, rows: np.ndarray, n_needed: int, held_out: np.ndarray = _NO_ROWS
    ) -> LabellingRound:
        # As many rows as the budget may stay without a label, even if all are wrong.
        room = max(len(self._labels) - self._budget - self._n_labelled, 0)
        rows, start = np.r_[rows, held_out][:room], self._n_labelled
        return LabellingRound(rows, start, start + min(n_needed, room), room, held_out)


def _is_one_slip(label: str, known: str) -> bool:
    """Tell whether one character is wrong, lacking, extra or moved.

    A last digit or capital tells classes apart, as in "level 2" and "grade B".
    """
    changes = "".join(line[0] for line in ndiff(list(known), list(label)))
    is_close = changes.count("-") <= 1 and changes.count("+") <= 1
    return is_close and not (label[-1].isdigit() or label[-1].isupper())


def _total_after_retraining(rounds: list[LabellingRound]) -> int:
    """Return the total of labels, if it goes on falling as in the latest rounds."""
    starts, totals = np.array([(r.start, r.total) for r in rounds[-_ROUNDS_HELD_OUT:]]).T
    slope, intercept = np.polyfit(np.log(starts), totals, 1)
    later = np.geomspace(starts[-1], totals[-1], 100)
    trend = np.minimum(intercept + slope * np.log(later), totals[-1])
    return int(np.maximum(trend, (1 + _REST_SHARE) * later).min())


def _check_source(
    X: Features, model: Estimator, guesses: Labels, confidence: Numbers
) -> None:
    """Refuse anything but a pile with its model, or guesses with their confidence."""
    if (X is None) == (guesses is None):
        given = "neither" if X is None else "both"
        raise ValueError(f"LabellingJob needs either X or guesses, got {given}.")
    if X is None:
        if model is not None:
            raise ValueError(f"Nothing is trained on guesses, but got model={model!r}.")
        return
    if confidence is not None:
        raise ValueError("confidence goes with guesses. With X, the model gives its own.")
    if model is not None and not hasattr(model, "predict_proba"):
        raise TypeError(f"model must be a classifier with predict_proba, got {model!r}.")
    as_frame(X)  # This refuses a lazy frame, and two columns of one name.
    if isinstance(X, str | dict) or not (hasattr(X, "shape") or hasattr(X, "__len__")):
        raise ValueError(f"X must be a table or a list of texts, got a {type(X).__name__}.")
    if not count_rows(X):
        raise ValueError("X has no rows.")


def _read_guesses(guesses: Labels, confidence: Numbers) -> tuple[np.ndarray, PileGuesses]:
    """Return the classes and the guesses. Only the ranks of the confidence are used."""
    classes, codes = _encode(check_labels(guesses, "guesses"), np.zeros(0), "guesses")
    if confidence is None:
        confidence = np.zeros(len(codes))
    confidence = as_floats(confidence, "confidence").copy()
    if confidence.shape != codes.shape:
        raise ValueError(
            f"confidence must have one number for each guess, shape {codes.shape}, got "
            f"shape {confidence.shape}."
        )
    # Until labels say otherwise, the surest guess errs 1 time in 100, and the last 7 in 10.
    doubt = 1 - 5.5 * (rankdata(confidence) - 0.5) / len(codes)
    return classes, PileGuesses(codes, confidence, doubt)


def _encode(y: np.ndarray, classes: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, followed by any new ones in y, and each label's place there."""
    if len(classes):
        check_same_type(y, classes, name, "the labels so far")
    is_new = Names(classes.tolist()).places(y.tolist()) == len(classes)
    if is_new.any():
        new = np.array(sorted(set(y[is_new].tolist())), dtype=y.dtype)
        warn_of_lookalikes(new.tolist(), name)
        classes = np.concatenate([classes, new]) if len(classes) else new
    return classes, Names(classes.tolist()).places(y.tolist())


def _check_positions(positions: Numbers, n_rows: int) -> np.ndarray:
    rows = np.asarray(positions)
    if rows.ndim != 1:
        raise ValueError(f"positions must be a list of rows, got shape {rows.shape}.")
    if rows.dtype.kind == "b":
        raise ValueError(
            "positions must be integers, got a mask. Use np.flatnonzero(mask)."
        )
    rows = as_floats(rows, "positions")
    if (bad := (rows != rows.round()) | (rows < 0) | (rows >= n_rows)).any():
        raise ValueError(
            f"positions must be integers from 0 to {n_rows - 1}, got "
            f"{shown(np.asarray(positions)[bad])}."
        )
    return rows.astype(np.intp)


def _keys_of(pile: Features) -> np.ndarray | None:
    """Return the pile's pandas index, if it has numbers that are not the positions."""
    if not hasattr(pile, "iloc"):
        return None
    keys = np.array(pile.index.infer_objects())
    if keys.dtype.kind not in "iuf":
        return None
    return None if np.array_equal(keys, np.arange(len(keys))) else keys


def _refuse_lookup_by_key(y: Labels, rows: np.ndarray, keys: np.ndarray | None) -> None:
    """Refuse labels whose index shows that the positions were used as the pile's keys."""
    if keys is None or not hasattr(y, "iloc"):
        return
    is_fresh = getattr(y.index, "start", None) == 0 and y.index.step == 1
    if is_fresh or y.index.tolist() != rows.tolist():
        return
    if (keys[rows] != rows).any() and np.isin(rows, keys).all():
        raise ValueError(
            f"y has the index {shown(rows)}, but the rows at these positions of the pile "
            f"have the index {shown(keys[rows])}. So the labels seem to be those of other "
            "rows, as from labels[positions] or labels.loc[positions]. Use "
            "labels.iloc[positions], or pass y.tolist() if y is right. Nothing was taken."
        )


def _one_label_each(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row once, and refuse one that is given two labels."""
    if len(rows) != len(codes):
        raise ValueError(
            f"y must have one label for each position: got {len(codes)} for {len(rows)}."
        )
    distinct, first, place = np.unique(rows, return_index=True, return_inverse=True)
    if (differs := codes != codes[first][place]).any():
        raise ValueError(
            f"The positions {shown(np.unique(rows[differs]))} have two different labels in "
            "one call. Nothing was taken."
        )
    return distinct, codes[first]
