"""The sections for two classes: the three zones, and what other cuts would give."""

from ...metrics._intervals import Share
from .._figures.triage import Accuracy, Triage, Zone
from .charts import BLUE, ORANGE, PALE, stacked_bar
from .markup import (
    Content,
    Html,
    aside,
    bold,
    fill,
    joined,
    note,
    paragraph,
    section,
    table,
    with_line_below,
)
from .words import count_of, level, likely_range, percent, with_range


def three_zones(triage: Triage, classes: list[Html]) -> Html:
    positive, negative = classes[triage.positive], classes[1 - triage.positive]
    lead = fill(
        "Of these cases, {} are truly “{}”. The model rules that out for <b>{}</b> of all "
        "cases, rules it in for <b>{}</b>, and refers <b>{}</b>.",
        with_range(triage.prevalence),
        positive,
        percent(triage.ruled_out.of_all.value),
        percent(triage.ruled_in.of_all.value),
        percent(triage.referred.of_all.value),
    )
    header: list[Content] = [
        "Zone",
        fill("Chance of “{}” given", positive),
        "Cases",
        fill("Truly “{}”", positive),
        "Their share (range)",
    ]
    lines = [
        _zone("Ruled out", triage.ruled_out),
        _zone("Referred", triage.referred),
        _zone("Ruled in", triage.ruled_in),
    ]
    of_positives = [
        ("missed", triage.ruled_out.of_positives, ORANGE),
        ("referred", triage.referred.of_positives, PALE),
        ("ruled in", triage.ruled_in.of_positives, BLUE),
    ]
    of_negatives = [
        ("ruled out", triage.ruled_out.of_negatives, BLUE),
        ("referred", triage.referred.of_negatives, PALE),
        ("false alarms", triage.ruled_in.of_negatives, ORANGE),
    ]
    return section(
        "Ruled out, referred and ruled in",
        paragraph(lead),
        table(header, lines),
        stacked_bar(fill("Truly “{}”", positive), of_positives),
        stacked_bar(fill("Truly “{}”", negative), of_negatives),
        _accuracy(triage, positive, negative),
    )


def _zone(name: str, zone: Zone) -> list[Content]:
    chances: Content = ""
    if zone.chances is not None:
        chances = fill("{} to {}", *map(percent, zone.chances))
    return [
        name,
        chances,
        f"{zone.of_all.n_hits:,}",
        f"{zone.prevalence.n_hits:,}",
        with_range(zone.prevalence, "no cases"),
    ]


def _accuracy(triage: Triage, positive: Html, negative: Html) -> Html:
    """Return the table of the four measures, for each of the two cuts."""
    measures = [
        with_line_below("Sensitivity", fill("cases of “{}” that test positive", positive)),
        with_line_below("Specificity", fill("cases of “{}” that test negative", negative)),
        with_line_below(
            "Positive predictive value", fill("positive tests that are “{}”", positive)
        ),
        with_line_below(
            "Negative predictive value", fill("negative tests that are “{}”", negative)
        ),
    ]
    prevalence = fill(
        "The predictive values hold only where “{}” is as common as it is here.", positive
    )
    out, in_ = triage.ruling_out, triage.ruling_in
    if not triage.referred.of_all.n_hits:  # The two cuts are then one.
        cells = [_cell(share) for share in _in_order(out)]
        lines = zip(measures, cells, strict=True)
        return joined([table(["Measure", "Value (range)"], lines), note(prevalence)])

    header: list[Content] = [
        "Measure",
        with_line_below("Ruling out", "a referral counts as positive"),
        with_line_below("Ruling in", "a referral counts as negative"),
    ]
    # The sensitivity and the negative predictive value say how safe it is to rule out.
    ruling_out = map(_cell, _in_order(out), [True, False, False, True])
    ruling_in = map(_cell, _in_order(in_), [False, True, True, False])
    remark = "No case is left out. The figures in bold say how safe each answer is."
    return joined(
        [
            table(header, zip(measures, ruling_out, ruling_in, strict=True)),
            note(remark, prevalence),
        ]
    )


def _in_order(accuracy: Accuracy) -> list[Share]:
    return [
        accuracy.sensitivity,
        accuracy.specificity,
        accuracy.positive_predictive_value,
        accuracy.negative_predictive_value,
    ]


def _cell(share: Share, is_bold: bool = False) -> Html:
    if not share.n_rows:
        return with_range(share, "no cases")
    value = percent(share.value)
    if is_bold:
        value = bold(value)
    return with_line_below(aside(value, likely_range(share)), count_of(share))


def other_cuts(triage: Triage, classes: list[Html]) -> Html:
    header = [
        "Cut",
        "Sensitivity",
        "Specificity",
        "Positive predictive value",
        "Negative predictive value",
    ]
    lines: list[list[Content]] = []
    for cut, accuracy in triage.other_cuts.items():
        cells = [with_range(share, "no cases") for share in _in_order(accuracy)]
        lines.append([f"From {level(cut)}", *cells])
    meaning = fill(
        "A case tests positive if its chance of “{}” reaches the cut. A cut that is picked "
        "from this table carries no guarantee.",
        classes[triage.positive],
    )
    return section("What other cuts would give", note(meaning), table(header, lines))
