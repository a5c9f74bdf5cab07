"""The section that compares a model with a baseline."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._figures.comparison import (
    ByCosts,
    ByDominance,
    ByGamma,
    ByLimits,
    Comparison,
    Difference,
)
from .markup import (
    BAD,
    GOOD,
    MOST_LINES,
    Content,
    Html,
    aside,
    badge,
    fill,
    joined,
    note,
    paragraph,
    section,
    small_print,
    table,
)
from .shared import LimitWords
from .words import amount, in_points, level, names, percent

_NO_DIFFERENCE = fill("These cases show <b>no clear difference</b> between the two models.")


class _Judgement(NamedTuple):
    verdict: Html
    lines: list[list[Content]]  # The figures that it rests on.
    method: str


def against_baseline(found: Comparison, classes: list[Html]) -> Html:
    criterion, misses = found.criterion, found.misses
    if isinstance(criterion, ByCosts):
        verdict, lines, method = _by_costs(criterion)
    elif isinstance(criterion, ByGamma):
        verdict, lines, method = _by_gamma(criterion)
    elif isinstance(criterion, ByLimits):
        verdict, lines, method = _by_limits(criterion, found)
        if any(limit.kind == "max_miss" for limit in criterion.limits):
            misses = {}  # The limits' own lines show them.
    else:
        verdict, lines, method = _by_dominance(criterion)
    if found.trained_on_these:
        verdict = _no_verdict(f"the {found.trained_on_these} was trained on these cases")

    lines += [_line("Cases answered", found.coverage), _line("Wrong answers", found.risk)]
    for k, paired in misses.items():
        lines.append(_line(fill("Cases of “{}” missed", classes[k]), paired))
    about = f"The baseline is {found.baseline_name}. Shares differ by percentage points."
    return section(
        "Compared with the baseline",
        paragraph(verdict),
        table(["Figure", "This model", "Baseline", "Difference (range)"], lines),
        note(about, method),
    )


def _by_costs(criterion: ByCosts) -> _Judgement:
    cost = criterion.cost
    if cost is None:
        why = "the costs do not cover every class of these cases and of both models"
        return _Judgement(_no_verdict(why), [], "")
    by = fill(", by <b>{}</b> a case in costs.", amount(abs(cost.difference)))
    line: list[Content] = ["Cost of a case", amount(cost.ours), amount(cost.theirs)]
    return _Judgement(
        _verdict(-cost.clear_sign, by),
        [[*line, _difference(cost, amount)]],
        "Both are charged the same costs for errors and for referrals.",
    )


def _by_gamma(criterion: ByGamma) -> _Judgement:
    objective = criterion.objective
    return _Judgement(
        _verdict(objective.clear_sign, fill(", by {} of score.", _points(objective))),
        [_line("Score", objective)],
        "In the score, a right answer earns 100%, a wrong one nothing, and a referral "
        f"{level(criterion.gamma)}.",
    )


def _by_limits(criterion: ByLimits, found: Comparison) -> _Judgement:
    words = LimitWords(names(criterion.classes), names(criterion.limits.groups or []))
    deciding_first = sorted(criterion.differences, key=lambda limit: limit.lead == 0)
    lines = [
        _line(words.promise(limit.ours.limit, limit.ours.allowed), limit.paired)
        for limit in deciding_first[:MOST_LINES]
    ]
    if criterion.is_budget:
        aim, lead, gain = "errs less", -found.risk.clear_sign, _points(found.risk)
    else:
        aim, lead, gain = "answers more", found.coverage.clear_sign, _points(found.coverage)
    method = (
        "A model that clearly breaks a limit loses to one that does better on it. "
        f"Otherwise the one that {aim} wins, if it clearly keeps the limits."
    )
    if criterion.limits.one_per_group:
        method += " In the limits' lines, each set of related cases counts the same."

    leader = {1: "this model", -1: "the baseline"}
    leads = {limit.lead for limit in criterion.differences} - {0}
    if len(leads) == 2:
        verdict = _no_verdict("each model breaks a limit on which the other does better")
    elif leads == {1} and not found.coverage.ours:
        verdict = _no_verdict("the baseline breaks a limit, and this model answers nothing")
    elif leads == {-1} and not found.coverage.theirs:
        verdict = _no_verdict("this model breaks a limit, and the baseline answers nothing")
    elif leads:
        (lead,) = leads
        why = fill(", by what was asked for: {} breaks a limit.", leader[-lead])
        verdict = _verdict(lead, why)
    elif lead == 0:
        verdict = _NO_DIFFERENCE
    elif criterion.is_kept_by(lead):
        why = fill(": {} keeps the limits and {}, by {}.", leader[lead], aim, gain)
        verdict = _verdict(lead, why)
    else:
        verdict = _no_verdict(
            fill(
                "{} {}, by {}, but these cases do not show that it keeps the limits",
                leader[lead],
                aim,
                gain,
            )
        )
    return _Judgement(verdict, lines, method)


def _by_dominance(criterion: ByDominance) -> _Judgement:
    verdict = _verdict(criterion.lead, ", whatever an error and a referral cost.")
    if criterion.is_trade_off:
        verdict = fill(
            "Which is better <b>depends on what errors and referrals cost</b>, and neither "
            "model was told that."
        )
    if criterion.is_trade_off and criterion.break_even is not None:
        side = "less"
        if criterion.wrong.difference < 0:
            side = "more"
        break_even = fill(
            "If a right answer earns 100% and any wrong one nothing, this model is ahead "
            "on these cases where a referral is worth {} than {}.",
            side,
            percent(criterion.break_even),
        )
        verdict = joined([verdict, break_even], " ")
    lines = [
        _line("Cases answered rightly", criterion.right),
        _line("Cases answered wrongly", criterion.wrong),
    ]
    return _Judgement(verdict, lines, "")


def _verdict(lead: int, ending: Content) -> Html:
    if lead == 0:
        return _NO_DIFFERENCE
    word = {1: badge("better", GOOD), -1: badge("worse", BAD)}[lead]
    return fill("This model is {} than the baseline{}", word, ending)


def _no_verdict(reason: Content) -> Html:
    return fill("There is <b>no verdict</b>, because {}.", reason)


def _points(paired: Difference) -> Html:
    if np.isnan(paired.difference):
        return small_print("unknown")
    return fill("<b>{} points</b>", in_points(abs(paired.difference), ""))


def _line(name: Content, paired: Difference) -> list[Content]:
    shares = [percent(value, "none") for value in (paired.ours, paired.theirs)]
    return [name, *shares, _difference(paired, in_points)]


def _difference(paired: Difference, write: Callable[[float, str], str]) -> Html:
    if np.isnan(paired.difference):
        return small_print("unknown")
    likely = f"{write(paired.low, '+')} to {write(paired.high, '+')}"
    return aside(write(paired.difference, "+"), likely)
