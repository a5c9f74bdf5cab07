"""The tables of the classes and the groups that fare worst."""

import numpy as np

from ..._rules.limits import Limits
from ...metrics._intervals import Share
from .._figures.breakdown import LEAST_REFERENCE, Breakdown, Groups
from .._figures.model import ModelFigures
from .markup import (
    BAD,
    MOST_LINES,
    Content,
    Html,
    badge,
    fill,
    joined,
    note,
    section,
    small_print,
    table,
    unbroken,
    with_line_below,
)
from .words import level, names, percent, with_range, with_range_and_count


def classes_and_groups(figures: ModelFigures, classes: list[Html]) -> list[Html]:
    """Return the sections. Classes and groups share the lines that one table may have."""
    if figures.groups is None:
        return [_classes(figures, classes, MOST_LINES)]
    half = MOST_LINES // 2
    class_lines = MOST_LINES - min(len(figures.groups.by_group.labels), half)
    group_lines = MOST_LINES - min(len(classes), half)
    return [
        _classes(figures, classes, class_lines),
        *_groups(figures.groups, figures.limits, classes, group_lines),
    ]


def _classes(figures: ModelFigures, classes: list[Html], n_lines: int) -> Html:
    by_truth, limits = figures.classes.by_truth, figures.limits.overall("max_risk")
    shown, lines = _shown(by_truth, n_lines), []
    for k in shown:
        when_given = with_range(figures.classes.wrong_when_given[k], "never given")
        # A guarantee on groups bounds another share, which the promises show.
        if k in limits and not figures.limits.one_per_group:
            when_given = with_line_below(when_given, f"limit {level(limits[k])}")
        lines.append([classes[k], *_cells(by_truth, k), when_given])
    header = ["Right answer", "Cases", "Referred", "Answered wrongly", "Wrong when given"]
    meaning = (
        "“Answered wrongly” is among the answered cases that belong to the class. “Wrong "
        "when given” is among the cases where the model gave the class as its answer."
    )
    remarks = _left_out(by_truth, shown, "classes")
    return section(
        "Which classes fare worst", table(header, lines), note(meaning, *remarks)
    )


def _groups(
    groups: Groups, limits: Limits, classes: list[Html], n_lines: int
) -> list[Html]:
    """Show each group's misses, the answers that it gets, and its referrals and errors."""
    by_group, heading = groups.by_group, names([groups.column or "Group"])[0]
    group_names = names(by_group.labels)
    shown = {g: group_names[g] for g in _shown(by_group, n_lines)}
    sections = []
    if groups.misses:
        sections.append(_misses(groups, limits, classes, heading, shown))
    if groups.rates:
        sections.append(_answers(groups, classes, heading, shown))
    lines = [[name, *_cells(by_group, g)] for g, name in shown.items()]
    errors = section(
        "Which groups fare worst",
        table([heading, "Cases", "Referred", "Answered wrongly"], lines),
        note(*_left_out(by_group, list(shown), "groups")),
    )
    return [*sections, errors]


def _misses(
    groups: Groups,
    limits: Limits,
    classes: list[Html],
    heading: Html,
    shown: dict[int, Html],
) -> Html:
    header = [fill("Cases of “{}” missed (range)", classes[k]) for k in groups.misses]
    levels, lines = limits.overall("max_miss"), []
    for g, name in shown.items():
        cells = [_miss(shares[g], levels.get(k)) for k, shares in groups.misses.items()]
        lines.append([name, *cells])
    remarks = ["A case is missed if it gets a wrong answer. A referral is no miss."]
    if levels and limits.groups is None:
        remarks.append("The limit was set for all cases together, and not for each group.")
    return section("Misses in each group", table([heading, *header], lines), note(*remarks))


def _miss(share: Share, limit: float | None) -> Html:
    cell = with_range_and_count(share, "no cases")
    if limit is not None and share.low > limit:
        return joined([badge(f"above {level(limit)}", BAD), cell], " ")
    return cell


def _answers(
    groups: Groups, classes: list[Html], heading: Html, shown: dict[int, Html]
) -> Html:
    header = [fill("“{}” (ratio)", classes[rates.label]) for rates in groups.rates]
    lines = []
    for g, name in shown.items():
        cells = [_with_ratio(rates.shares[g], rates.highest) for rates in groups.rates]
        lines.append([name, *cells])
    remarks = [
        "Each share is of all the group's cases. The ratio compares it with the group that "
        "gets that answer most often, which for a welcome answer is the best-treated group."
    ]
    if groups.has_small_groups:
        remarks.append(
            f"Groups of under {LEAST_REFERENCE} cases are not taken for that one."
        )
    if groups.n_answers > len(groups.rates):
        remarks.append(
            f"These are the {len(groups.rates)} commonest of {groups.n_answers:,} answers."
        )
    return section(
        "Which answers each group gets", table([heading, *header], lines), note(*remarks)
    )


def _shown(breakdown: Breakdown, n_lines: int) -> list[int]:
    """Return the places of the worst, in the order of their risks."""
    worst = breakdown.worst_first[:n_lines]
    return sorted(worst, key=lambda i: -np.nan_to_num(breakdown.risk[i].value))


def _cells(breakdown: Breakdown, i: int) -> list[Content]:
    referred, risk = breakdown.referred[i], breakdown.risk[i]
    return [f"{referred.n_rows:,}", with_range(referred, "no cases"), with_range(risk)]


def _left_out(breakdown: Breakdown, shown: list[int], plural: str) -> list[str]:
    """Return remarks on the classes or groups that have no line."""
    n_all = len(breakdown.worst_first)
    if len(shown) == n_all:
        return []
    remarks = [
        f"These {len(shown)} of the {n_all:,} {plural} most clearly fare badly. "
        "Being picked from many, they may look worse than they are."
    ]
    n_silent = sum(share.value == 1 for share in breakdown.referred)
    if n_silent:
        remarks.append(f"In {n_silent:,} of the {plural}, every case is referred.")
    return remarks


def _with_ratio(share: Share, highest: float) -> Content:
    if not (highest and share.n_rows):
        return percent(share.value)
    ratio = unbroken(small_print(f"({share.value / highest:.2f})"))
    return joined([percent(share.value), ratio], " ")
