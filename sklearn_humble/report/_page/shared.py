"""What the pages on a model and on a queue share: promises, and errors over time."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..._rules.limits import Limit
from ...metrics._intervals import Share
from .._figures.breakdown import Periods
from .._figures.verdicts import MOST_GROWTH, MeasuredLimit, Verdict
from .charts import Chart
from .markup import (
    BAD,
    GOOD,
    MOST_LINES,
    OPEN,
    Content,
    Html,
    aside,
    badge,
    bold,
    fill,
    joined,
    note,
    section,
    small_print,
    table,
    unbroken,
    with_line_below,
)
from .words import counted, level, percent, spans, with_range, with_range_and_count

_WIDEST_RANGE = 0.5  # A range that spans half of all shares tells next to nothing.
_VERDICTS = {
    Verdict.BROKEN: ("broken", BAD),
    Verdict.UNDECIDED: ("too few rows to tell", OPEN),
    Verdict.KEPT: ("kept", GOOD),
    None: ("no verdict", OPEN),
}


@dataclass(frozen=True)
class LimitWords:
    """Words for limits, whose classes and groups are places in these lists of names."""

    classes: list[Html]
    groups: list[Html]

    def promise(self, limit: Limit, allowed: tuple[float, float]) -> Html:
        """Return a sentence such as "At most 5% of the answers are wrong"."""
        least, most = map(level, allowed)
        answered = "of the cases are answered"
        rest: Content
        if limit.kind == "coverage":
            start, rest = "About", aside(answered, f"{least} to {most} will do")
        elif limit.kind == "min_coverage":
            start, rest = "At least", aside(answered, f"{least} will do")
        elif limit.label is None:
            start, rest = "At most", "of the answers are wrong"
        elif limit.kind == "max_risk":
            start = "At most"
            rest = fill("of the answers “{}” are wrong", self.classes[limit.label])
        else:
            start, name = "At most", self.classes[limit.label]
            rest = fill("of the cases that are truly “{}” get a wrong answer", name)
        bound = bold(level(limit.level))
        if limit.group is None:
            return joined([start, bound, rest], " ")
        group = self.groups[limit.group]
        return fill("In group {}: {} {} {}", group, start.lower(), bound, rest)


def promise_table(
    measured_limits: list[MeasuredLimit],
    words: LimitWords,
    n_rows: int,
    *,
    judge: bool = True,
    if_none: str = "",
    if_undecided: str = "",
) -> Html:
    """List the promises, the broken ones first. They were measured on `n_rows` rows.

    `if_none` stands in the place of an unknown share, if the usual words would be wrong.
    `if_undecided` says why there is no verdict, if more rows would not give one.
    """
    verdicts: list[Verdict | None] = [None] * len(measured_limits)
    ranked = list(zip(measured_limits, verdicts, strict=True))
    remarks = []
    if judge:
        verdicts = [measured.verdict for measured in measured_limits]
        ranked = sorted(
            zip(measured_limits, verdicts, strict=True), key=lambda p: p[0].verdict
        )
        remarks.append(
            "A promise is kept if the whole range meets it, and broken if none of the "
            "range does."
        )

    lines = []
    for measured, verdict in ranked[:MOST_LINES]:
        outcome = badge(*_VERDICTS[verdict])
        if verdict == Verdict.UNDECIDED:
            outcome = with_line_below(
                outcome, if_undecided or _what_would_tell(measured, n_rows)
            )
        promise = words.promise(measured.limit, measured.allowed)
        lines.append([promise, _shown_share(measured, if_none), outcome])

    if Verdict.UNDECIDED in verdicts and not if_undecided:
        remarks.append("The number of cases that would tell assumes that the share stays.")
    if len(measured_limits) > MOST_LINES:
        tally = "; ".join(f"{_VERDICTS[v][0]}: {n:,}" for v, n in Counter(verdicts).items())
        remarks.append(
            f"These are {MOST_LINES} of {counted(len(verdicts), 'promise')} ({tally}). "
            "Among many, up to 1 in 40 may seem broken by chance."
        )
    header = ["Promise", "On these cases (range)", "Verdict"]
    return joined([table(header, lines), note(*remarks)])


def _shown_share(measured: MeasuredLimit, if_none: str) -> Html:
    if measured.limit.kind == "max_risk":
        return with_range_and_count(measured.share, if_none or "no answers")
    return with_range_and_count(measured.share, if_none or "no cases")


def _what_would_tell(measured: MeasuredLimit, n_rows: int) -> str:
    if np.isnan(measured.share.value):
        noun = "such case"
        if measured.limit.kind == "max_risk":
            noun = "checked answer"
        return f"it takes {counted(measured.fewest_rows_to_keep(), noun)} or more"
    needed = measured.rows_to_tell(n_rows)
    if needed is None:
        return f"so near the limit that {counted(MOST_GROWTH * n_rows)} would not tell"
    return f"about {counted(needed)} would tell"


def over_time(periods: Periods) -> Html:
    """Return the section with each period's first and last time, referrals and errors."""
    chart = Chart("Period", "Wrong answers", _highest(periods))
    lines = []
    for i, span in enumerate(spans(periods.ends)):
        x = (i + 0.5) / len(periods.ends)
        chart.tick(x, str(i + 1))
        chart.dot_with_range(x, periods.risk[i])
        ends = joined(
            map(unbroken, dict.fromkeys(span)), " to "
        )  # A single day stands once.
        name = small_print(joined([bold(f"{i + 1}."), ends], " "))
        risk = risk_with_range(periods.risk[i], 1 - periods.referred[i])
        lines.append([name, percent(periods.referred[i]), risk])
    if periods.max_risk is not None:
        limit = periods.max_risk
        chart.dashed_line(limit, limit, f"limit {level(limit)}")
    content = fill(
        '<div class="hr-row"><div>{}</div><div class="hr-wide">{}</div></div>',
        chart.svg("The share of wrong answers in each period"),
        table(["Period", "Referred", "Wrong answers (range)"], lines),
    )
    return section("Wrong answers over time", content)


def risk_with_range(risk: Share, coverage: float) -> Html:
    """Write a risk, or why it is unknown: a queue may have answers but no audits."""
    if coverage > 0:
        return with_range(risk, "no audits")
    return small_print("no answers")


def _highest(periods: Periods) -> float:
    """Return what the chart must reach. A period of few rows does not stretch it."""
    known = [risk for risk in periods.risk if not np.isnan(risk.value)]
    telling = [risk for risk in known if risk.high - risk.low < _WIDEST_RANGE]
    highs = [risk.high for risk in telling or known]
    return max([*highs, *(risk.low for risk in known), periods.max_risk or 0])
