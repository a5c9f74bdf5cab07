"""A model's view of a batch of rows, which is read before the store is locked."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._inputs.checks import check_number
from ..._inputs.containers import count_rows
from ..._inputs.types import Estimator, Features, Numbers
from ..._inputs.weights import row_weights
from ..._rules.cost import RowCosts, cheapest_action
from ..._rules.decisions import FULL, Decisions, Opinion, Reason, Request
from ..._wrapping.nesting import costs_of
from ..._wrapping.reading import decisions_of, opinion_of
from .settings import Settings


class Proposal(NamedTuple):
    """The decisions on a batch, from which limits and a capacity may take answers away."""

    decisions: Decisions
    guess: np.ndarray  # (n_rows,) the answer, or the class in the place of an abstention
    allowed: np.ndarray  # (n_rows,) whether the guess may be given


class Batch(NamedTuple):
    """All that routing needs of the model and of X. Classes are `Settings.classes`."""

    opinion: Opinion
    own: Decisions | None  # The model's decisions, unless the queue makes them afresh.
    costs: RowCosts | None  # These go by the model's own classes,
    columns: np.ndarray  # which have these places among today's.
    groups: list[Hashable] | None
    stakes: np.ndarray
    capacity: int | None
    fills: bool  # Whether the capacity, in the place of the model's rule, sets the reviews.
    again: np.ndarray | None = None  # (n_rows,) marks overflow that is routed afresh

    def take(self, rows: np.ndarray) -> "Batch":
        """Return the rows at these positions, or under this mask."""
        rows = np.arange(len(self.stakes))[rows]
        batch = self._replace(**_arrays_at(self, rows, but="columns"))
        opinion = self.opinion._replace(
            **_arrays_at(self.opinion, rows, but="never_answer")
        )
        batch = batch._replace(opinion=opinion)
        if self.own is not None:
            own = self.own._replace(opinion=opinion, **_arrays_at(self.own, rows))
            batch = batch._replace(own=own)
        if self.costs is not None:
            amounts = {name: column[rows] for name, column in self.costs.amounts.items()}
            costs = self.costs._replace(amounts=amounts, **_arrays_at(self.costs, rows))
            batch = batch._replace(costs=costs)
        if self.groups is not None:
            batch = batch._replace(groups=[self.groups[i] for i in rows])
        return batch

    def propose(self, proba: np.ndarray, ruled_in: np.ndarray | None = None) -> Proposal:
        """Decide on (n_rows, K) recalibrated probabilities, as if there were no limit.

        `ruled_in` has the class whose low cut each row passes, or -1.
        """
        opinion, top = self.opinion, self.opinion.proba.argmax(axis=1)
        if self.own is not None:
            decisions = self.own
            guess = np.where(decisions.codes < proba.shape[1], decisions.codes, top)
        elif self.costs is not None:
            proba = proba / proba.sum(axis=1, keepdims=True)
            expected = self.expected_costs(proba)
            guess, codes = expected[:, :-1].argmin(axis=1), cheapest_action(expected)
            decisions = Decisions.of(opinion._replace(proba=proba), codes, Reason.COST)
        else:
            # A row that the model itself puts in a forbidden class stays forbidden.
            guess = np.where(opinion.never_answer[top], top, proba.argmax(axis=1))
            confidence = proba.max(axis=1)
            if ruled_in is not None:
                rows = np.flatnonzero(ruled_in >= 0)
                guess[rows], confidence[rows] = ruled_in[rows], proba[rows, ruled_in[rows]]
            opinion = opinion._replace(proba=proba)
            decisions = Decisions.of(opinion, guess, confidence=confidence)
        if self.fills:
            return Proposal(decisions, guess, opinion.answerable(guess))
        return Proposal(decisions, guess, decisions.codes < proba.shape[1])

    def expected_costs(self, proba: np.ndarray) -> np.ndarray:
        """Return the (n_rows, K + 1) expected cost of each answer, and of an abstention."""
        assert self.costs is not None
        n_rows, n_classes = proba.shape
        if n_classes == len(self.columns):
            return self.costs.expected(proba)
        # The parts of a merged class count as equally likely. An answer with it costs what
        # the cheapest of its parts does, so that confusing them costs nothing.
        actions = np.append(self.columns, n_classes)
        n_parts = np.bincount(self.columns)
        expected = np.zeros((n_rows, n_classes + 1))
        for certain, place in zip(np.eye(len(self.columns)), self.columns, strict=True):
            by_part = self.costs.expected(np.tile(certain, (n_rows, 1)))
            cheapest = np.full(expected.shape, np.inf)
            np.minimum.at(cheapest.T, actions, by_part.T)
            expected += proba[:, [place]] / n_parts[place] * cheapest
        return expected


def _arrays_at(table: NamedTuple, rows: np.ndarray, but: str = "") -> dict:
    """Return these rows of the fields that are arrays."""
    return {
        name: column[rows]
        for name, column in table._asdict().items()
        if isinstance(column, np.ndarray) and name != but
    }


def read_batch(
    model: Estimator,
    X: Features,
    settings: Settings,
    capacity: int | None = None,
    stakes: Numbers = None,
    request: Request = FULL,
) -> Batch:
    """Check the arguments of `route`, and ask the model."""
    n_rows, columns = count_rows(X), settings.columns
    stakes = row_weights(stakes, n_rows, "stakes")
    if capacity is not None:
        check_number(capacity, "capacity", "[0, inf)", integer=True)
    fills = capacity is not None and not settings.steers
    costs = costs_of(model, X)
    if settings.steers or (fills and (settings.levels or costs is not None)):
        own, opinion = None, opinion_of(model, X, request)
    else:
        own = decisions_of(model, X, request)
        opinion = own.opinion
    if opinion.proba.shape != (n_rows, len(columns)):
        raise ValueError(
            f"The model must give probabilities of shape {(n_rows, len(columns))}, got "
            f"{opinion.proba.shape}. If it was trained again, pass it to set_model."
        )

    if len(settings.classes) < len(columns):  # Some of the model's classes were merged.
        merge = np.eye(len(settings.classes))[columns]
        proba = opinion.proba @ merge
        opinion = opinion._replace(proba=proba, never_answer=settings.never_answer)
        if opinion.first_proba is not None:
            opinion = opinion._replace(first_proba=opinion.first_proba @ merge)
        if own is not None:
            codes = np.append(columns, len(settings.classes))[own.codes]
            own = Decisions.of(opinion, codes, own.reason, own.confidence, own.threshold)
    groups = settings.groups_of(X)
    return Batch(opinion, own, costs, columns, groups, stakes, capacity, fills)
