"""What a user asks of a rule: from parameters in any accepted form to a list of limits.

``max_risk={"ill": 0.75}`` becomes a `Target` when it is checked, and one `Limit` for each
group once the classes and groups, the `Layout`, are known. A fit keeps them as `Limits`.

A *group* here is one value of the parameter ``by``, such as a region, and has limits of its
own. The ``groups`` that are given to `fit` are another thing: sets of related rows, such as
one patient's. Only `one_per_group` is about those.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from .._inputs.checks import check_number
from .._inputs.groups import group_labels
from .._inputs.names import Names, respelt, shown
from .._inputs.plain import saved

# A number, or a dict of them by class or by group, or by group and then by class.
Level: TypeAlias = float | Mapping

# The parameters that set a target, with the numbers that each may hold.
RANGES = {
    "threshold": "[-inf, inf]",
    "coverage": "(0, 1]",
    "max_risk": "(0, 1)",
    "max_miss": "(0, 1)",
}


@saved
@dataclass(frozen=True)
class Limit:
    """One level that a share of rows is held to.

    The kind is "max_risk", "max_miss", "coverage" (a budget, to be met from either side)
    or "min_coverage". While thresholds are chosen, "threshold" and "gamma" are kinds too.
    """

    kind: str
    level: float
    group: int | None = None  # A place in the list of groups, or None for all rows.
    label: int | None = None  # A place in classes_: predicted for a risk, true for a miss.

    def share_masks(
        self, true: np.ndarray, codes: np.ndarray, n_classes: int, group: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the rows in the numerator and in the denominator of the share.

        The arrays are (n_rows,): true classes, decisions, and places among the groups. A
        code of `n_classes` is an abstention.
        """
        answered = codes < n_classes
        among = np.ones(len(codes), bool)
        if self.group is not None:
            among &= group == self.group
        if self.kind in ("coverage", "min_coverage"):
            return among & answered, among
        if self.kind == "max_miss":
            among &= true == self.label
        elif self.label is None:
            among &= answered
        else:
            among &= codes == self.label
        return among & answered & (codes != true), among

    def reaches_below_half(self, n_classes: int) -> bool:
        """Tell whether this asks for its class to be answered below a chance of one half.

        Only a level of the class's own does. For example, a lender who limits the risk of
        "decline" to 0.2 must not start to decline people who are likely to repay. Neither
        must a lender who gives one number for all classes.
        """
        if n_classes != 2 or self.label is None:
            return False
        if self.kind == "threshold":
            return -np.inf < self.level < 0.5
        return self.kind == "max_risk" and self.level > 0.5


@saved
@dataclass(frozen=True)
class Limits:
    """The limits that a model was fitted to, and how its thresholds were set."""

    items: list[Limit] = field(default_factory=list)
    groups: list[Hashable] | None = None  # None without `by`.
    delta: float | None = None  # None for an aim, which is met on average.
    # "split": on held-out rows, with no refit. "cross": on all out-of-fold scores, and the
    # folds' models decide. "folds": on those scores, and the model was then refitted.
    # "given": on rows that the user says are new to the model.
    calibration: str = "given"
    weighted: bool = False
    n_rows: int = 0  # The calibration rows; 0 if that is unknown.
    n_periods: int = 0  # The blocks of time in each of which the limits were kept too.
    overridden: bool = False  # Whether the user has assigned other thresholds since.
    targets: dict[str, Level] = field(default_factory=dict)  # For `read_limits`.
    # Whether a guarantee counted only one random row of each set of related rows.
    one_per_group: bool = False

    def __iter__(self) -> Iterator[Limit]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def is_guarantee(self) -> bool:
        return self.delta is not None

    def overall(self, kind: str) -> dict[int | None, float]:
        """Return the levels of a kind that hold for all groups alike, by class or None."""
        levels: dict[int | None, list[float]] = {}
        for limit in self.items:
            if limit.kind == kind:
                levels.setdefault(limit.label, []).append(limit.level)
        n_groups = _count_groups(self.groups)
        return {
            label: of_groups[0]
            for label, of_groups in levels.items()
            if len(of_groups) == n_groups and len(set(of_groups)) == 1
        }


@dataclass(frozen=True)
class Target:
    """A rule's checked parameters, before the classes and the groups are known.

    The kind is "gamma" or a key of `RANGES`. Limits on misses may join "max_risk".
    """

    kind: str
    level: Level
    delta: float | None  # None unless this is a guarantee.
    max_miss: Level | None = None
    one_per_group: bool = False  # As in `Limits`.

    @classmethod
    def of(
        cls,
        gamma: float,
        delta: float | None,
        max_miss: Mapping | None = None,
        **levels: Level | None,
    ) -> "Target":
        """Check the parameters. With none of the levels, the target is the objective."""
        check_number(gamma, "gamma", "[0, 1]")
        if delta is not None:
            check_number(delta, "delta", "(0, 1)")
        given = {name: level for name, level in levels.items() if level is not None}
        if len(given) > 1:
            raise ValueError(f"Give at most one of {', '.join(levels)}, got {given}.")
        misses = None
        if max_miss is not None:
            misses = check_level(max_miss, "max_miss")
        if not given:
            if misses is None:
                return cls("gamma", gamma, None)
            return cls("max_miss", misses, delta, misses)
        ((kind, level),) = given.items()
        level = check_level(level, kind)
        if kind == "max_risk":
            return cls(kind, level, delta, misses)
        if misses is not None:
            raise ValueError(f"max_miss can join max_risk, but not {kind}={level}.")
        return cls(kind, level, None)

    @property
    def needs_labels(self) -> bool:
        return self.kind not in ("threshold", "coverage")

    @property
    def is_guarantee(self) -> bool:
        return self.delta is not None

    @property
    def gamma(self) -> float | None:
        """What an abstention is worth, if the objective is the target."""
        if self.kind == "gamma":
            return cast(float, self.level)
        return None

    @property
    def levels(self) -> dict[str, Level]:
        """The arguments of `read_limits` that this target has."""
        levels = {}
        if self.kind in ("coverage", "max_risk"):
            levels[self.kind] = self.level
        if self.max_miss is not None:
            levels["max_miss"] = self.max_miss
        return levels

    def check_weights(self, sample_weight: object) -> None:
        """Refuse weights under a guarantee."""
        if self.is_guarantee and sample_weight is not None:
            raise ValueError(
                f"sample_weight cannot be used with {self.kind}={self.level}: the test "
                "behind the guarantee counts rows of equal weight. With delta=None, the "
                "target is met on average."
            )

    def with_related_rows(self, groups: object) -> "Target":
        """Return the target for rows that `fit` gets with these ``groups``, or None."""
        return replace(self, one_per_group=self.is_guarantee and groups is not None)


class Layout(NamedTuple):
    """The labels that the numbers of classes and of groups stand for."""

    classes: list[Hashable]
    never_answer: np.ndarray  # (K,) bool
    groups: list[Hashable] | None  # None without `by`

    @property
    def n_groups(self) -> int:
        return _count_groups(self.groups)

    def limits(self, **levels: Level | None) -> list[Limit]:
        """Return `read_limits` of these parameters."""
        return read_limits(
            self.classes, self.groups, never_answer=self.never_answer, strict=True, **levels
        )

    def is_by_group(self, target: Target) -> bool:
        """Tell whether the target is a dict by group."""
        if self.groups is None:
            return False
        return is_by_group(target.kind, target.level, self.classes, self.groups)

    def name(self, limit: Limit) -> str:
        """Say which rows a limit is about, or "" for all."""
        parts = []
        if self.groups is not None and limit.group is not None:
            parts.append(f"group {self.groups[limit.group]!r}")
        if limit.label is not None:
            side = "true" if limit.kind == "max_miss" else "predicted"
            parts.append(f"{side} class {self.classes[limit.label]!r}")
        return ", ".join(parts)


def read_limits(
    classes: list[Hashable],
    groups: list[Hashable] | None,
    *,
    never_answer: np.ndarray | None = None,
    strict: bool = True,
    **levels: Level | None,
) -> list[Limit]:
    """Return a limit for each group and class that the levels bind.

    `levels` are parameters by their names, such as ``max_risk=0.05``. `groups` is None
    without `by`. A class that a dict leaves out gets no limit. Unless
    `strict`, a dict by group may lack some groups and name others.
    """
    limits = []
    for kind, given in levels.items():
        if given is None:
            continue
        by_group = _by_group(kind, check_level(given, kind), classes, groups, strict)
        for group, level in by_group.items():
            if isinstance(level, Mapping):
                by_class = _by_class(kind, level, classes, never_answer)
                limits += [Limit(kind, value, group, k) for k, value in by_class.items()]
            else:
                limits.append(Limit(kind, level, group))
    return limits


def check_level(level: Level, name: str) -> Level:
    """Return a parameter as floats in plain dicts, also if it is a pandas Series."""
    if name == "max_miss" and _depths(level) not in ({1}, {2}):
        raise ValueError(
            'max_miss must be a dict by true class, such as {"fraud": 0.1}, or with by '
            f"a dict of those by group, got {level!r}."
        )
    return _as_floats(level, name, RANGES.get(name, "[0, 1]"))


def is_by_group(
    kind: str, level: Level, classes: list[Hashable], groups: list[Hashable]
) -> bool:
    """Tell a dict by group from one by class, whose keys are classes and no groups."""
    if not isinstance(level, Mapping):
        return False
    if kind == "max_miss":
        return _depths(level) == {2}
    keys = list(level)
    all_are_classes = (Names(classes).places(keys) < len(classes)).all()
    any_is_a_group = (Names(groups).places(keys) < len(groups)).any()
    return kind == "coverage" or not all_are_classes or bool(any_is_a_group)


def _count_groups(groups: list[Hashable] | None) -> int:
    """Without `by`, all rows are one group."""
    return len(groups) if groups else 1


def _by_group(
    kind: str,
    level: Level,
    classes: list[Hashable],
    groups: list[Hashable] | None,
    strict: bool,
) -> Mapping[int | None, Level]:
    """Return each group's level by its place, or without `by` the one level under None."""
    if groups is None:
        if kind == "max_miss" and _depths(level) == {2}:
            raise ValueError(f"max_miss by group needs by, got {level}.")
        return {None: level}
    if not isinstance(level, Mapping) or not is_by_group(kind, level, classes, groups):
        return dict.fromkeys(range(len(groups)), level)
    levels = respelt(level, groups, kind)
    if strict:
        _check_groups(levels, groups, kind)
    return {place: levels[group] for place, group in enumerate(groups) if group in levels}


def _by_class(
    kind: str, level: Mapping, classes: list[Hashable], never_answer: np.ndarray | None
) -> dict[int, float]:
    """Return the level of each class that the dict names, by its place."""
    if kind == "coverage":
        raise ValueError(
            "coverage takes a dict by group, together with by, and none by class. "
            f"Got the keys {shown(list(level))}."
        )
    levels = respelt(level, classes, kind)
    if not levels or not set(levels) <= set(classes):
        raise ValueError(
            f"The keys of {kind} must be among the classes {shown(classes)}, got "
            f"{shown(list(level))}."
        )
    for value in levels.values():
        if isinstance(value, Mapping):
            raise ValueError(f"{kind} of a class must be a number, got {value}.")
    if kind == "max_miss":  # A class that is never answered can still be missed.
        return {classes.index(label): value for label, value in levels.items()}
    if never_answer is None:
        never_answer = np.zeros(len(classes), dtype=bool)
    return {
        k: levels[label]
        for k, label in enumerate(classes)
        if label in levels and not never_answer[k]
    }


def _check_groups(levels: Mapping, groups: list[Hashable], name: str) -> None:
    """Refuse a dict by group that does not name just the groups of the rows."""
    known, faults = set(groups), []
    if lacking := [group for group in groups if group not in levels]:
        faults.append(f"lacks {shown(lacking)}")
    if unknown := [key for key in levels if key not in known]:
        faults.append(f"has the unknown {shown(unknown)}")
    if faults:
        raise ValueError(
            f"{name} must have an entry for each of the groups {shown(groups)}, but it "
            f"{' and '.join(faults)}."
        )


def _as_floats(level: Level, name: str, interval: str) -> Level:
    """Check each number in a nest of dicts, and return them under plain keys."""
    if not hasattr(level, "items"):
        check_number(level, name, interval)
        return float(level)
    items = list(level.items())
    keys = group_labels([key for key, _ in items], len(items))
    if len(set(keys)) < len(keys):
        raise ValueError(f"{name} must name each label once, got {shown(keys)}.")
    return {
        key: _as_floats(value, f"{name}[{key!r}]", interval)
        for key, (_, value) in zip(keys, items, strict=True)
    }


def _depths(level: Level) -> set[int]:
    """Return how many dicts deep the numbers lie."""
    if not hasattr(level, "items"):
        return {0}
    return {depth + 1 for _, value in level.items() for depth in _depths(value)}
