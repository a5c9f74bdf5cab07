"""What the policy is told to do: the queue's arguments, completed by the model's own."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from ..._inputs.checks import check_number
from ..._inputs.groups import By, locate_by, read_groups
from ..._inputs.names import Names, respelt, shown
from ..._inputs.types import Estimator, Features
from ..._rules.limits import Level, Limit, check_level, is_by_group, read_limits
from ..._wrapping.nesting import groups_of, limits_of, never_answered, outermost, targets_of
from . import parameters

GroupReader = Callable[[Features], list[Hashable] | None]


class Traits(NamedTuple):
    """What the settings need of a model, as Python literals that a database can hold."""

    classes: list
    never_answer: list[bool]
    levels: dict[str, Level]  # its own "max_risk" and "max_miss", where they are set
    groups: list[Hashable] | None  # None unless its rule has `by`

    @classmethod
    def of(cls, model: Estimator) -> "Traits":
        classes = np.asarray(outermost(model).model.classes_)
        groups = limits_of(model).groups
        return cls(
            classes.tolist(),
            never_answered(model, classes).tolist(),
            {kind: _with_plain_keys(level) for kind, level in targets_of(model).items()},
            None if groups is None else list(map(plain_group, groups)),
        )


@dataclass(frozen=True)
class Settings:
    """A queue's checked arguments, for a model whose classes go by K names today."""

    classes: np.ndarray  # (K,)
    columns: np.ndarray  # for each of the model's own classes, its place in `classes`
    never_answer: np.ndarray  # (K,) bool
    levels: dict[str, Level]  # "max_risk" and "max_miss", where they are set
    read_groups: GroupReader | None  # None for a queue without groups
    named_groups: list[Hashable]  # those that are known before any row comes
    steers: bool  # Otherwise the model's decisions stand, unless there is a capacity.
    audit: np.ndarray  # (K,) the chance that each answer is audited
    delta: float | None
    paused: bool = False  # whether every row goes to people

    @classmethod
    def of(
        cls,
        model: Estimator,
        *,
        max_risk: Level | None = None,
        max_miss: Mapping | None = None,
        by: By = None,
        audit: Level = parameters.DEFAULT_AUDIT,
        delta: float | None = 0.1,
        paused: bool = False,
        renamed: Mapping | None = None,
        traits: Traits | None = None,
    ) -> "Settings":
        """Check the arguments against each other and against the model.

        `renamed` maps former names of classes to today's. With `traits`, the model may be
        None. Such settings can be checked and put in force, but cannot route.
        """
        if traits is None:
            traits = Traits.of(model)
        renamed = dict(renamed or {})
        today = [renamed.get(name, name) for name in traits.classes]
        classes = list(dict.fromkeys(today))
        columns = Names(classes).places(today)
        never_answer = np.bincount(columns, traits.never_answer) > 0

        is_grouped = by is not None or traits.groups is not None
        levels = {
            kind: renamed_level(kind, level, renamed, traits.classes, is_grouped)
            for kind, level in traits.levels.items()
        }
        # The queue's own arguments may use either name. Today's wins where they clash.
        former = {old: new for old, new in renamed.items() if old not in classes}
        for kind, level in [("max_risk", max_risk), ("max_miss", max_miss)]:
            if level is not None:
                level = check_level(level, kind)
                levels[kind] = renamed_level(kind, level, former, classes, is_grouped)
        is_given = max_risk is not None or max_miss is not None or by is not None
        if delta is not None:
            check_number(delta, "delta", "(0, 1)")

        reader: GroupReader | None = None
        groups: list[Hashable] = []
        if by is not None:
            reader = partial(_read_by, by)
        elif traits.groups is not None:
            reader, groups = partial(groups_of, model), list(traits.groups)
        for kind, level in levels.items():
            if is_grouped and is_by_group(kind, level, classes, []):
                groups += map(plain_group, cast(Mapping, level))

        class_array = np.array(classes)
        if model is not None and classes == traits.classes:
            class_array = np.asarray(outermost(model).model.classes_)  # in its own dtype
        settings = cls(
            classes=class_array,
            columns=columns,
            never_answer=never_answer,
            levels=levels,
            read_groups=reader,
            named_groups=groups,
            steers=is_given and bool(levels),
            audit=_audit_rates(audit, classes, former),
            delta=delta,
            paused=paused,
        )
        for limit in settings.limits(list(dict.fromkeys(groups)) or [None]):
            settings._refuse_unchecked(limit, audit)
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

    def exposed_to(self, limit: Limit) -> np.ndarray:
        """Return the (K,) mask of the answers that could count against a limit."""
        answers = ~self.never_answer
        if limit.label is None:
            return answers
        is_its_class = np.arange(len(self.classes)) == limit.label
        if limit.kind == "max_miss":
            return answers & ~is_its_class
        return answers & is_its_class

    def groups_of(self, X: Features) -> list[Hashable] | None:
        """Return the group of each row, or None if the queue has no groups."""
        groups = None if self.read_groups is None else self.read_groups(X)
        if groups is None:
            return None
        return list(map(plain_group, groups))

    @cached_property
    def signature(self) -> str:
        """Text that differs between settings whose accounts or aims differ."""
        is_grouped = self.read_groups is not None
        never_answer = np.flatnonzero(self.never_answer).tolist()
        return repr(
            (self.levels, is_grouped, never_answer, self.audit.tolist(), self.delta)
        )

    def _refuse_unchecked(self, limit: Limit, audit: Level) -> None:
        """Refuse to steer by a limit that answers could break without any audit seeing."""
        unchecked = self.classes[self.exposed_to(limit) & (self.audit == 0)]
        if not (self.steers and len(unchecked)):
            return
        name = f"{limit.kind}={limit.level:g}"
        if limit.label is not None:
            name += f" for the class {self.classes.tolist()[limit.label]!r}"
        raise ValueError(
            f"With a limit, audit must be above 0 for each answer that could break it, got "
            f"{audit!r}. No audit could check {name} on the answers {shown(unchecked)}. "
            "Audit those too, or give max_risk as a dict that names only audited answers."
        )


def _audit_rates(audit: Any, classes: list, former: Mapping) -> np.ndarray:
    """Return the (K,) audit rates, from a number or from a dict by answer.

    An answer that a dict leaves out has the default rate. So no answer goes unchecked by an
    oversight, such as a class that comes with a later model.
    """
    if not hasattr(audit, "items"):
        check_number(audit, "audit", "[0, 1]")
        return np.full(len(classes), float(audit))
    rates = dict(audit.items())
    for answer, rate in rates.items():
        check_number(rate, f"audit[{answer!r}]", "[0, 1]")
    rates = respelt(renamed_level("audit", rates, former, classes), classes, "audit")
    if unknown := [answer for answer in rates if answer not in classes]:
        raise ValueError(
            f"The keys of audit must be among the classes {shown(classes)}, got "
            f"{shown(unknown)}."
        )
    return np.array([rates.get(name, parameters.DEFAULT_AUDIT) for name in classes], float)


def renamed_level(
    kind: str, level: Any, renamed: Mapping, classes: list, is_grouped: bool = False
) -> Any:
    """Rename the classes in the argument "max_risk", "max_miss" or "audit".

    A merged class gets the strictest of its parts' levels, and the highest of their audit
    rates. `classes` and the keys of `renamed` tell a dict by class from one by group.
    """
    if not (renamed and isinstance(level, Mapping)):
        return level
    known = list(dict.fromkeys([*classes, *renamed]))
    if kind != "audit" and is_grouped and is_by_group(kind, level, known, []):
        return {
            group: renamed_level(kind, inner, renamed, classes)
            for group, inner in level.items()
        }
    strictest = max if kind == "audit" else min
    spelling = Names(known).spelling
    result: dict = {}
    for name, value in level.items():
        name = renamed.get(spelling(name), name)
        result[name] = strictest(result[name], value) if name in result else value
    return result


def _read_by(by: By, X: Features) -> list[Hashable]:
    return read_groups(locate_by(by, X), X)


def plain_group(label: Hashable) -> Hashable:
    """Return a group's label in types that JSON has. Others, such as dates, become text."""
    if isinstance(label, tuple | list):
        return tuple(map(plain_group, label))
    if label is None or type(label) in (str, int, float, bool):
        return label
    return str(label)


def _with_plain_keys(level: Level) -> Level:
    if not isinstance(level, Mapping):
        return level
    return {plain_group(key): _with_plain_keys(value) for key, value in level.items()}
