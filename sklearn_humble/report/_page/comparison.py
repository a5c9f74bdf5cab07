"""The section that compares a model with a baseline."""

from collections.abc import Callable

import numpy as np

from .._figures.comparison import Change, Comparison
from .markup import (
    BAD,
    GOOD,
    Content,
    Html,
    aside,
    badge,
    fill,
    note,
    paragraph,
    section,
    soft,
    table,
)
from .words import amount, in_points, level, percent


def against_baseline(found: Comparison) -> Html:
    lines = [
        ["Score", *_shares(found.objective)],
        ["Cases answered", *_shares(found.coverage)],
        ["Wrong answers", *_shares(found.risk)],
    ]
    if found.cost is None:
        change = found.objective
        is_better = change.low > 0
        by = fill("<b>{} points</b> of score", in_points(abs(change.difference), ""))
        meaning = (
            "In the score, a right answer earns 100%, a wrong one nothing, and a referral "
            f"{level(found.gamma)}."
        )
    else:
        change = found.cost
        is_better = change.high < 0
        by = fill("<b>{}</b> a case in costs", amount(abs(change.difference)))
        lines[0] = [
            "Cost of a case",
            amount(change.ours),
            amount(change.theirs),
            _difference(change, amount),
        ]
        meaning = "Both are charged the same costs for errors and for referrals."
    if found.trained_on_these:
        verdict = fill(
            "There is <b>no verdict</b>, because the {} was trained on these cases.",
            found.trained_on_these,
        )
    elif found.costs_lack_a_class:
        verdict = fill(
            "There is <b>no verdict</b>, because the costs do not cover every class "
            "of these cases and of both models."
        )
    elif change.low <= 0 <= change.high:
        verdict = fill(
            "These cases show <b>no clear difference</b> between the two models."
        )
    else:
        word = badge("better", GOOD) if is_better else badge("worse", BAD)
        verdict = fill("This model is {} than the baseline, by {}.", word, by)
    return section(
        "Compared with the baseline",
        paragraph(verdict),
        table(["Figure", "This model", "Baseline", "Difference (range)"], lines),
        note(
            f"The baseline is {found.baseline_name}. Shares differ by percentage points.",
            meaning,
        ),
    )


def _shares(change: Change) -> list[Content]:
    return [percent(change.ours), percent(change.theirs), _difference(change, in_points)]


def _difference(change: Change, write: Callable[[float, str], str]) -> Html:
    if np.isnan(change.difference):
        return soft("unknown")
    likely = f"{write(change.low, '+')} to {write(change.high, '+')}"
    return aside(write(change.difference, "+"), likely)
