"""The page on a model, section by section."""

import numpy as np

from ..._rules.decisions import Reason
from ..._rules.limits import Level, Limits
from ...metrics._intervals import LEVEL, Share
from .._figures.model import Calibration, ModelFigures, Referrals, Split
from .breakdown import classes_and_groups
from .charts import BLUE, ORANGE, PALE, Chart, stacked_bar
from .comparison import against_baseline
from .markup import (
    Content,
    Html,
    alert,
    aside,
    fill,
    joined,
    note,
    paragraph,
    section,
    side_by_side,
    table,
    tile,
    tiles,
)
from .shared import LimitWords, over_time, promise_table
from .triage import other_cuts, three_zones
from .words import (
    amount,
    count_of,
    counted,
    flattened,
    level,
    likely_range,
    listed,
    names,
    percent,
    quoted,
    with_range,
)

_FEW = 4  # The most classes or columns that get a sentence, or a place in one.
_WHY = {
    Reason.UNSURE: "The model is not sure enough",
    Reason.UNFAMILIAR: "The case is unlike those the model learnt from",
    Reason.NEVER_ANSWER: "The likeliest class is one that is never given as an answer",
    Reason.COST: "An answer is expected to cost more than a review",
    Reason.REVIEWER: "A reviewer is expected to do better",
    Reason.ERROR: "A stage of the model failed",
}
_CAUTION = (
    f"A range shows how far a figure may be off by chance (a {LEVEL:.0%} interval). Fewer "
    "cases give a wider range. The figures hold only if the model had not seen these "
    "cases, and future cases are like them. Errors that people make on referred cases are "
    "not counted."
)
_INDEPENDENT = (
    "The ranges take the cases to be unrelated. If several are of one person, they are too "
    "narrow."
)


def model_page(figures: ModelFigures) -> tuple[Content, list[Content]]:
    """Return a sentence on what the page covers, and its sections."""
    about = (
        f"{figures.model_name}, tried on {counted(figures.n_rows)} whose right answer is "
        "known."
    )
    if figures.n_units is not None:
        about += (
            f" They come in {counted(figures.n_units, 'set')} of related cases, such as "
            "those of one person, and every range allows for that."
        )
    if figures.is_weighted:
        about += " Shares are weighted. Counts are of the cases that have any weight."

    classes = names(figures.labels)
    sections = [alert(_warnings(figures, classes)), _promised(figures, classes)]
    if figures.triage is not None:
        sections.append(three_zones(figures.triage, classes))
    if figures.comparison is not None:
        sections.append(against_baseline(figures.comparison, classes))
    sections.append(_summary(figures))
    if figures.periods is not None:
        sections.append(over_time(figures.periods))
    sections += [
        side_by_side(
            _against_simple_rules(figures, classes),
            _calibration(figures.calibration, classes),
        ),
        _reasons(figures.referrals),
    ]
    # One threshold on the confidence is no alternative to a cut for each class.
    if figures.triage is not None and figures.triage.other_cuts:
        sections.append(other_cuts(figures.triage, classes))
    else:
        sections.append(_budgets(figures))
    sections += classes_and_groups(figures, classes)
    caution = [_CAUTION]
    if figures.n_units is None:
        caution.append(_INDEPENDENT)
    return about, [*sections, section("How far to trust this", note(*caution))]


def _warnings(figures: ModelFigures, classes: list[Html]) -> list[Html]:
    """Say if these are training rows, and what the model never does or does wrongly."""
    warnings = []
    if figures.are_training_rows:
        warnings.append(
            fill(
                "<b>The model was trained on these cases.</b> It looks better on them than "
                "it will on new ones, so this page gives no verdict. Make it again from "
                "cases that the model has not seen."
            )
        )
    if figures.coverage.value == 0:
        warnings.append(
            fill("<b>The model answers none of these cases,</b> so it can break no limit.")
        )
    elif figures.triage is not None and not figures.triage.ruled_out.of_all.n_hits:
        positive = classes[figures.triage.positive]
        warnings.append(
            fill("<b>The model never rules “{}” out,</b> so it can miss none.", positive)
        )

    by_truth, failing = figures.classes.by_truth, figures.classes.failing
    for k in failing[:_FEW]:
        referred, errors = by_truth.referred[k], by_truth.risk[k]
        n_right = "none"
        if errors.n_hits < errors.n_rows:
            n_right = f"{errors.n_rows - errors.n_hits:,}"
        lead = fill(
            "<b>Unless they are referred, cases of “{}” are mostly answered wrongly.</b>",
            classes[k],
        )
        counts = (
            f"Of {counted(referred.n_rows, 'such case')}, the model gets {n_right} right "
            f"and {errors.n_hits:,} wrong, and refers {referred.n_hits:,}."
        )
        warnings.append(joined([lead, counts], " "))
    if len(failing) > _FEW:
        rest = [quoted(classes[k]) for k in failing[_FEW:]]
        warnings.append(fill("So are the cases of {}.", listed(rest)))
    return warnings


def _promised(figures: ModelFigures, classes: list[Html]) -> Html:
    heading, limits = "What was promised", figures.limits
    thresholds = _thresholds(figures.thresholds)
    if not figures.measured_limits:
        nothing = paragraph("The model was given no budget and no error limit.")
        return section(heading, nothing, note(thresholds))

    no_verdict: Content = ""
    if figures.are_training_rows:
        no_verdict = paragraph(
            "There is no verdict, because the model was trained on these cases."
        )
    elif limits.weighted and not figures.is_weighted:
        no_verdict = paragraph(
            "There is no verdict, because the promise is about weighted cases, and these "
            "came without weights. Pass them as sample_weight."
        )
    elif limits.one_per_group and figures.n_units is None:
        no_verdict = paragraph(
            "There is no verdict, because the promise is about sets of related cases, and "
            "these came without theirs. Pass them as groups."
        )
    kind = _kind_of_promise(limits)
    if figures.is_weighted and not limits.weighted:
        kind.append("It was set without weights, and is judged here with them.")
    words = LimitWords(classes, names(limits.groups or []))
    promises = promise_table(
        figures.measured_limits, words, figures.n_rows, judge=not no_verdict
    )
    return section(heading, promises, no_verdict, paragraph(*kind, thresholds))


def _kind_of_promise(limits: Limits) -> list[Content]:
    """Say whether the limits are a guarantee or an aim, and on which rows they were set."""
    sentences: list[Content] = []
    if limits.delta is None:
        sentences.append(
            fill(
                "This is an <b>aim</b>, not a guarantee. It is met on average, so new "
                "cases may fall on either side of it."
            )
        )
    else:
        sentences.append(
            fill(
                "This is a <b>guarantee</b>. If new cases are like the calibration cases, "
                "the chance that any of its limits fails is at most {} (delta = {}).",
                level(limits.delta),
                f"{limits.delta:g}",
            )
        )
        if limits.calibration == "cross":
            sentences.append(
                "It rests on cross-validation, where that chance has held in simulations "
                "but has no proof."
            )
    if limits.one_per_group:
        sentences.append(
            f"It was set on {counted(limits.n_rows, 'set')} of related cases. It holds for "
            "a random case of a new set. So in this table each set counts the same, while "
            "in those below each case does, which can give other figures."
        )
    elif limits.n_rows:
        noun = "calibration case"
        if limits.weighted:
            noun = "weighted calibration case"
        sentences.append(f"It was set on {counted(limits.n_rows, noun)}.")
    if limits.n_periods:
        sentences.append(
            f"They were the latest, and it held in each of {limits.n_periods} periods. "
            "No past period can show that the future will be like it."
        )
    if limits.overridden:
        sentences.append(
            fill("<b>The threshold was changed by hand since, which voids the promise.</b>")
        )
    return sentences


def _thresholds(thresholds: Level | None) -> Content:
    if thresholds is None:
        return ""
    special = {np.inf: "out of reach", -np.inf: "absent"}
    entries = [
        joined([special.get(value, f"{value:.4g}"), whose])
        for value, whose in flattened(thresholds)
    ]
    return fill(
        "The threshold, which is the least confidence for an answer, is {}.",
        listed(entries),
    )


def _summary(figures: ModelFigures) -> Html:
    coverage, risk = figures.coverage, figures.risk
    if coverage.value == 0:
        lead = fill(
            "The model answers <b>none</b> of these cases: it refers all to a person."
        )
    else:
        rest = ""
        if coverage.value < 1:
            rest = ", and refers the rest to a person"
        lead = fill(
            "The model answers <b>{}</b> of the cases by itself{}. Of its answers, "
            "<b>{}</b> are wrong.",
            percent(coverage.value),
            rest,
            percent(risk.value),
        )
    boxes = [
        _tile(coverage, "are answered automatically"),
        _tile(risk, "of those answers are wrong"),
        _tile(figures.simple_rules.always_answering.wrong, "wrong if it always answered"),
    ]
    kinds = ""
    if figures.triage is not None and risk.n_hits:
        n_misses = figures.triage.ruled_out.of_positives.n_hits
        n_alarms = risk.n_hits - n_misses
        kinds = f"Misses make up {n_misses:,} of those, and false alarms {n_alarms:,}."
    return section("What the model does", paragraph(lead, kinds), tiles(boxes))


def _tile(share: Share, meaning: str) -> Html:
    if not share.n_rows:
        return tile("No answers", "so none can be right or wrong", "")
    detail = fill("{}<br>likely range {}", count_of(share), likely_range(share))
    return tile(percent(share.value), meaning, detail)


def _against_simple_rules(figures: ModelFigures, classes: list[Html]) -> Html:
    rules = figures.simple_rules
    commonest = classes[rules.commonest]
    bars = [
        _bar("As it is set", rules.as_set),
        _bar("Always answering", rules.always_answering),
        _bar(fill("Always giving “{}”", commonest), rules.always_commonest),
    ]
    sentences = [
        fill(
            "Always giving the commonest class, “{}”, is wrong in <b>{}</b> of the cases.",
            commonest,
            percent(rules.always_commonest.wrong.value),
        )
    ]
    if figures.triage is not None and figures.triage.positive != rules.commonest:
        positive = classes[figures.triage.positive]
        sentences.append(fill("Those are all the cases of “{}”.", positive))
    if figures.risk.n_rows:
        sentences.append(
            fill(
                "Where the model answers, that rule is wrong in {}, and the model in {}.",
                percent(rules.risk_of_commonest.value),
                percent(figures.risk.value),
            )
        )
    if rules.mean_cost is not None and rules.least_uniform_cost is not None:
        sentences.append(
            fill(
                "A case costs <b>{}</b> on average. Treating all cases alike would cost at "
                "least {}.",
                amount(rules.mean_cost),
                amount(rules.least_uniform_cost),
            )
        )
    return section("Compared with simple rules", *bars, paragraph(*sentences))


def _bar(title: Content, split: Split) -> Html:
    parts = [
        ("right", split.right, BLUE),
        ("wrong", split.wrong, ORANGE),
        ("referred", split.referred, PALE),
    ]
    return stacked_bar(title, parts)


def _calibration(found: Calibration, classes: list[Html]) -> Html:
    highest = max(*found.stated, *(seen.high for seen in found.seen))
    chart = Chart("Chance that the model gave", "How often it happened", min(highest, 1))
    for tick in chart.ticks:  # Both axes have the same scale.
        chart.tick(tick / chart.top, level(tick))
    chart.dashed_line(0, chart.top, "right on average")
    for stated, seen in zip(found.stated, found.seen, strict=True):
        chart.dot_with_range(stated / chart.top, seen)

    event: Content = "an error"
    if found.label is not None:
        event = quoted(classes[found.label])
    sentences = [fill("Each dot pools cases with a similar chance of {}.", event)]
    if not np.isnan(found.expected_risk):
        expected = percent(found.expected_risk)
        sentences.append(
            fill("The model expected {} of its answers to be wrong.", expected)
        )
    figure = chart.svg("Calibration: the chance that the model gave, against the outcome")
    return section("Are its chances calibrated?", figure, note(*sentences))


def _reasons(referrals: list[Referrals]) -> Html:
    heading = "Why cases are referred"
    if not referrals:
        return section(heading, paragraph("None is referred."))
    lines = []
    for some in referrals:
        why: Content = _WHY[some.reason]
        if some.columns:
            why = aside(why, fill("most often in {}", listed(names(some.columns[:_FEW]))))
        lines.append([why, f"{some.share.n_hits:,}", percent(some.share.value)])
    return section(heading, table(["Reason", "Cases", "Share"], lines))


def _budgets(figures: ModelFigures) -> Html:
    own_coverage, own_risk = figures.coverage.value, figures.risk
    options = figures.budgets.listed | {own_coverage: own_risk}
    lines = []
    for coverage, risk in sorted(options.items(), reverse=True):
        referred = percent(1 - coverage)
        if coverage == own_coverage:
            referred = fill("<b>{}, as it is set</b>", referred)
        lines.append([referred, with_range(risk), f"{risk.n_hits:,}"])

    curve = figures.budgets.curve
    risks = list(curve.values())  # The last is that of answering every row.
    highest = np.nanmax([risks[-1].high, own_risk.value, *(risk.value for risk in risks)])
    chart = Chart("Cases referred", "Wrong answers", highest)
    for tick in np.linspace(0, 1, 6):
        chart.tick(tick, level(tick))
    chart.curve_with_range([1 - coverage for coverage in curve], risks)
    if own_coverage:
        chart.mark(1 - own_coverage, own_risk.value, "As it is set")
    return section(
        "What other review budgets would give",
        note("Each budget refers the cases that the model is least sure of."),
        side_by_side(
            chart.svg("The share of wrong answers against the share of cases referred"),
            table(["Cases referred", "Wrong answers (range)", "Errors"], lines),
        ),
    )
