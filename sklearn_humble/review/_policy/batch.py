"""What the policy is told of a model: its limits, and its view of a batch of rows."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._inputs.checks import check_number
from ..._inputs.containers import count_rows
from ..._inputs.groups import By, locate_by, read_groups
from ..._inputs.types import Estimator, Features, Numbers
from ..._inputs.weights import row_weights
from ..._rules.cost import RowCosts, cheapest_action
from ..._rules.decisions import FULL, Decisions, Opinion, Reason, Request
from ..._rules.limits import Level, Limit, check_level, is_by_group, read_limits
from ..._wrapping.nesting import (
    costs_of,
    groups_of,
    limits_of,
    never_answered,
    outermost,
    targets_of,
)
from ..._wrapping.reading import decisions_of, opinion_of

GroupReader = Callable[[Features], list[Hashable] | None]


@dataclass(frozen=True)
class Settings:
    """A queue's parameters, with the model's own in the place of those not given."""

    classes: np.ndarray
    never_answer: np.ndarray  # (K,) bool
    levels: dict[str, Level]  # "max_risk" and "max_miss", where they are set
    read_groups: GroupReader | None
    named_groups: list[Hashable]  # those that are known before any row comes
    steers: bool  # Otherwise the model's decisions stand, unless there is a capacity.
    audit: float
    delta: float | None

    @classmethod
    def of(
        cls,
        model: Estimator,
        *,
        max_risk: Level | None = None,
        max_miss: Mapping | None = None,
        by: By = None,
        audit: float = 0.05,
        delta: float | None = 0.1,
    ) -> "Settings":
        """Check the parameters against each other and against the model."""
        given = {"max_risk": max_risk, "max_miss": max_miss}
        own = {kind: check_level(v, kind) for kind, v in given.items() if v is not None}
        levels = targets_of(model) | own
        steers = bool(own or (levels and by is not None))
        check_number(audit, "audit", "[0, 1]")
        if steers:
            check_number(audit, "With a limit, audit", "(0, 1]")
        if delta is not None:
            check_number(delta, "delta", "(0, 1)")

        classes = np.asarray(outermost(model).model.classes_)
        reader: GroupReader | None = None
        groups: list[Hashable] = []
        if by is not None:
            reader = partial(_read_by, by)
        elif (fitted_groups := limits_of(model).groups) is not None:
            reader, groups = partial(groups_of, model), list(fitted_groups)
        for kind, level in levels.items():
            if isinstance(level, Mapping) and is_by_group(
                kind, level, classes.tolist(), []
            ):
                groups += level if reader else []
        groups = list(map(plain_group, groups))
        never = never_answered(model, classes)
        settings = cls(classes, never, levels, reader, groups, steers, audit, delta)
        settings.limits(list(dict.fromkeys(groups)) or [None])  # Refuse bad ones now.
        return settings

    def limits(self, groups: list[Hashable]) -> list[Limit]:
        """Return the limits of these groups, or of all rows if the queue has no groups."""
        return read_limits(
            self.classes.tolist(),
            None if self.read_groups is None else groups,
            never_answer=self.never_answer,
            strict=False,
            **self.levels,
        )

    def groups_of(self, X: Features) -> list[Hashable] | None:
        """Return the group of each row, or None if the queue has no groups."""
        groups = None if self.read_groups is None else self.read_groups(X)
        return None if groups is None else list(map(plain_group, groups))

    @cached_property
    def signature(self) -> str:
        """Text that differs between settings whose accounts or aims differ."""
        is_grouped = self.read_groups is not None
        return repr((self.levels, is_grouped, self.never_answer.nonzero(), self.delta))


def _read_by(by: By, X: Features) -> list[Hashable]:
    return read_groups(locate_by(by, X), X)


def plain_group(label: Hashable) -> Hashable:
    """Return a group's label in types that JSON has. Others, such as dates, become text."""
    if isinstance(label, tuple | list):
        return tuple(map(plain_group, label))
    return label if label is None or type(label) in (str, int, float, bool) else str(label)


class Proposal(NamedTuple):
    """The decisions on a batch, from which limits and a capacity may take answers away."""

    decisions: Decisions
    guess: np.ndarray  # (n_rows,) the answer, or the class in the place of an abstention
    allowed: np.ndarray  # (n_rows,) whether the guess may be given


class Batch(NamedTuple):
    """All that routing needs of the model and of X, read before the store is locked."""

    opinion: Opinion
    own: Decisions | None  # The model's decisions, unless the queue makes them afresh.
    costs: RowCosts | None
    groups: list[Hashable] | None
    stakes: np.ndarray
    capacity: int | None
    fills: bool  # Whether the capacity, in the place of the model's rule, sets the reviews.
    again: np.ndarray | None = None  # (n_rows,) marks overflow that is routed afresh

    def take(self, rows: np.ndarray) -> "Batch":
        """Return the rows at these positions, or under this mask."""
        rows = np.arange(len(self.stakes))[rows]
        opinion, own, costs = self.opinion, self.own, self.costs
        opinion = opinion._replace(**_columns_at(opinion, rows, "never_answer"))
        if own is not None:
            own = own._replace(opinion=opinion, **_columns_at(own, rows))
        if costs is not None:
            amounts = {name: column[rows] for name, column in costs.amounts.items()}
            costs = costs._replace(amounts=amounts, **_columns_at(costs, rows))
        groups = None if self.groups is None else [self.groups[i] for i in rows]
        batch = self._replace(**_columns_at(self, rows))
        return batch._replace(opinion=opinion, own=own, costs=costs, groups=groups)

    def propose(self, proba: np.ndarray) -> Proposal:
        """Decide on (n_rows, K) recalibrated probabilities, as if there were no limit."""
        opinion, top = self.opinion, self.opinion.proba.argmax(axis=1)
        if self.own is not None:
            decisions = self.own
            guess = np.where(decisions.codes < proba.shape[1], decisions.codes, top)
        elif self.costs is not None:
            proba = proba / proba.sum(axis=1, keepdims=True)
            expected = self.costs.expected(proba)
            guess, codes = expected[:, :-1].argmin(axis=1), cheapest_action(expected)
            decisions = Decisions.of(opinion._replace(proba=proba), codes, Reason.COST)
        else:
            # A row that the model itself puts in a forbidden class stays forbidden.
            guess = np.where(opinion.never_answer[top], top, proba.argmax(axis=1))
            decisions = Decisions.of(opinion._replace(proba=proba), guess)
        if self.fills:
            return Proposal(decisions, guess, opinion.answerable(guess))
        return Proposal(decisions, guess, decisions.reason == Reason.ANSWERED)


def _columns_at(table: NamedTuple, rows: np.ndarray, skipped: str = "") -> dict:
    """Return these rows of the fields that are arrays."""
    return {
        name: column[rows]
        for name, column in table._asdict().items()
        if isinstance(column, np.ndarray) and name != skipped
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
    n_rows = count_rows(X)
    stakes = row_weights(stakes, n_rows, "stakes")
    if capacity is not None:
        check_number(capacity, "capacity", "[0, inf)", integer=True)
    fills = capacity is not None and not settings.steers
    costs = costs_of(model, X) if settings.steers or fills else None
    if settings.steers or (fills and (settings.levels or costs is not None)):
        own, opinion = None, opinion_of(model, X, request)
    else:
        own = decisions_of(model, X, request)
        opinion = own.opinion
    if opinion.proba.shape != (shape := (n_rows, len(settings.classes))):
        raise ValueError(
            f"The model must give probabilities of shape {shape}, got "
            f"{opinion.proba.shape}. If it was trained again, pass it to set_model."
        )
    return Batch(opinion, own, costs, settings.groups_of(X), stakes, capacity, fills)
