"""The page on a queue, or on a labelling job's storage, section by section."""

import numpy as np
from sklearn.utils import Bunch

from ...metrics._intervals import LEVEL
from .._figures.breakdown import worst_first
from .._figures.queue import QueueFigures, Reviewer
from .._figures.records import RecordFigures, WaitKind
from .changes import changes_table
from .markup import (
    BAD,
    MOST_LINES,
    Content,
    Html,
    alert,
    badge,
    fill,
    joined,
    note,
    paragraph,
    section,
    small_print,
    table,
    tile,
    tiles,
)
from .shared import LimitWords, over_time, promise_table, risk_with_range
from .words import (
    counted,
    duration,
    level,
    likely_range,
    moment,
    names,
    percent,
    with_range_and_count,
)

_STATES = {
    "n_labelled": "Decided or checked by a person",
    "n_disputed": "Of those, waiting for another opinion",
    "n_waiting": "Still waiting for a person",
    "n_skipped": "Skipped, since nobody could decide them",
    "n_overflow": "Turned away for lack of capacity",
    "n_dropped": "Given up while they waited",
}
_WAITS = {
    WaitKind.DONE_REVIEW: "Reviews that are done",
    WaitKind.OPEN_REVIEW: "Reviews that still wait",
    WaitKind.DONE_AUDIT: "Audits that are done",
    WaitKind.OPEN_AUDIT: "Audits that still wait",
}


def queue_page(figures: QueueFigures) -> tuple[Content, list[Content]]:
    """Return a sentence on what the page covers, and its sections."""
    status, is_job = figures.status, figures.status.job is not None
    sections = [alert(_warnings(figures))]
    if is_job and "done" in status.job:  # Before its first `ask`, a job has no figures.
        sections.append(_job(status.job))
    if status.n_rows and not is_job:
        sections += [_promised(figures), _summary(figures)]
    if figures.periods is not None:
        sections.append(over_time(figures.periods))
    sections += [
        _classes(figures.records),
        _versions(figures),
        _reviewers(figures.reviewers),
        _backlog(figures),
    ]
    if not is_job:
        sections.append(changes_table(figures.changes))
    return _about(figures), [*sections, _caution(figures)]


def _about(figures: QueueFigures) -> Html:
    status, (name,) = figures.status, names([figures.name])
    if status.job is None:
        what = fill("The queue “{}”, with {} routed", name, counted(status.n_rows))
    else:
        what = fill(
            "The labelling job “{}”, with {} put to people", name, counted(status.n_rows)
        )
    if np.isnat(status.first_routed_at):
        return fill("{} in this period.", what)
    first, last = moment(status.first_routed_at), moment(status.last_routed_at)
    return fill("{} from {} to {} UTC.", what, first, last)


def _warnings(figures: QueueFigures) -> list[Content]:
    """Say what needs attention now, whatever period the page is on."""
    today = figures.today
    warnings: list[Content] = []
    if today.paused:
        warnings.append(fill("<b>The queue is paused.</b> Every case goes to people."))
    if today.stopped:
        warnings.append(today.stopped)
    if today.labels_overdue:
        warnings.append(
            fill(
                "<b>Reviews or audits have stopped coming back.</b> Without them the queue "
                "cannot tell how often it is wrong."
            )
        )
    if today.job is not None:
        warnings += today.job.get("alerts", [])
    if warnings and today is not figures.status:
        warnings.append(
            small_print("That is so now, and may not have been in this period.")
        )
    return warnings


def _job(job: dict) -> Html:
    """`job` has the figures of `LabellingJob.status`, as the job last stored them."""
    goal = f"at most {level(job['max_error'])} of its labels may be wrong"
    lead = fill("The pile has {}, and {}.", counted(job["n_rows"]), goal)
    state = fill("The job is <b>not done</b>.")
    if job["done"]:
        state = fill("The job is <b>done</b>.")
    boxes = [
        tile(
            f"{job['n_labelled']:,}",
            "have a person's label",
            f"{job['n_skipped']:,} skipped",
        ),
        tile(
            percent(job["error_high"]),
            "at most are wrong or skipped",
            "as certified so far",
        ),
    ]
    if not job["done"]:
        boxes.append(
            tile(f"{job['n_needed']:,}", "more labels are needed", "by a rough estimate")
        )
    checked_at = moment(np.datetime64(job["checked_at"].removesuffix("+00:00")))
    checked = note(fill("The job last took in people's labels at {}.", checked_at))
    return section("Where the job stands", paragraph(lead, state), tiles(boxes), checked)


def _promised(figures: QueueFigures) -> Html:
    heading, promises = "What was promised", figures.promises
    if not promises.measured_limits:
        return section(heading, paragraph("The queue was given no error limit."))
    words = LimitWords(names(promises.classes), names(promises.groups))
    if_undecided = ""
    if figures.records.n_open_audits:  # They widen the range, however many rows there are.
        if_undecided = f"with {counted(figures.records.n_open_audits, 'audit')} still to do"
    lines = promise_table(
        promises.measured_limits,
        words,
        figures.status.n_rows,
        if_none="no audits",
        if_undecided=if_undecided,
    )
    kind = fill(
        "Each limit is an <b>aim</b>, not a proved guarantee. The queue steers by its "
        "audits to keep it over its whole life, so a short period may lie above it. A "
        "limit that was changed during the period is given as its mean."
    )
    return section(heading, lines, paragraph(kind))


def _summary(figures: QueueFigures) -> Html:
    status, risk = figures.status, figures.risk
    coverage, n_answered = percent(status.coverage), round(status.coverage * status.n_rows)
    lead = [fill("The queue answered <b>{}</b> of the cases by itself.", coverage)]
    counts = f"{n_answered:,} of {status.n_rows:,}"
    boxes = [tile(coverage, "were answered automatically", counts)]
    if not np.isnan(risk.value):
        value = percent(risk.value)
        lead.append(fill("By the audits, <b>{}</b> of its answers were wrong.", value))
        if n_skipped := figures.records.n_skipped_audits:
            skipped = counted(n_skipped, "skipped audit")
            lead.append(fill("That takes {} for wrong answers.", skipped))
        detail = fill("likely range {}", likely_range(risk))
        boxes.append(tile(value, "of those answers were wrong", detail))
    elif n_answered:
        boxes.append(tile("No audits", "so the share of wrong answers is unknown", ""))
    if n_answered:
        expected = percent(status.expected_risk)
        boxes.append(tile(expected, "were expected to be wrong", "before the audits came"))
    return section("What the queue did", paragraph(*lead), tiles(boxes))


def _classes(records: RecordFigures) -> Content:
    """List the classes that are most clearly given wrongly, or that make the most work."""
    by_answer, n_labels = records.by_answer, records.n_labels
    labels = list(dict.fromkeys([*by_answer, *n_labels]))
    if not labels:
        return ""
    harms: list[list[float]] = [[n_labels[label] for label in labels]]
    if by_answer:
        lows = {label: outcome.risk.low for label, outcome in by_answer.items()}
        harms.append([lows.get(label, np.nan) for label in labels])
    shown, class_names = worst_first(*harms)[:MOST_LINES], names(labels)

    header, lines = ["Class", "Decided by people"], []
    if by_answer:
        header += ["Given as the answer", "Wrong when given (range)"]
    for i in sorted(shown, key=lambda i: -n_labels[labels[i]]):
        name = class_names[i]
        if labels[i] in records.new_classes:
            name = joined([name, badge("the model lacks it", BAD)], " ")
        line: list[Content] = [name, f"{n_labels[labels[i]]:,}"]
        if labels[i] in by_answer:
            outcome = by_answer[labels[i]]
            line += [f"{outcome.n_rows:,}", risk_with_range(outcome.risk, outcome.coverage)]
        elif by_answer:
            line += ["0", small_print("never given")]
        lines.append(line)
    remark = ""
    if len(labels) > len(shown):
        remark = (
            f"These {len(shown)} of the {len(labels):,} classes make the most work, or are "
            "most clearly given wrongly."
        )
    return section("Each class", table(header, lines), note(remark))


def _versions(figures: QueueFigures) -> Content:
    versions, lines = figures.status.versions, []
    for i, name in enumerate(names(versions["version"].tolist())):
        line: list[Content] = [
            name,
            moment(versions["last_routed_at"][i]),
            f"{versions['n_rows'][i]:,}",
        ]
        outcome = figures.records.by_version.get(versions["version"][i])
        if outcome is None:
            line += [small_print("no records")] * 2
        else:
            line += [
                percent(outcome.coverage),
                risk_with_range(outcome.risk, outcome.coverage),
            ]
        lines.append(line)
    if not lines:
        return ""
    header = ["Model", "Last used", "Cases", "Answered", "Wrong answers (range)"]
    remarks = []
    if len(lines) > 1:
        remarks.append("Each model met other cases, so a difference may not be its doing.")
    if len(lines) > MOST_LINES:
        remarks.append(f"These are the last {MOST_LINES} of {len(lines):,} models.")
    return section("Each model", table(header, lines[-MOST_LINES:]), note(*remarks))


def _reviewers(reviewers: list[Reviewer]) -> Content:
    if not reviewers:
        return ""
    shown = reviewers[:MOST_LINES]
    lines: list[list[Content]] = []
    for name, reviewer in zip(names([r.name for r in shown]), shown, strict=True):
        overturned = with_range_and_count(reviewer.overturned, "no labels")
        if reviewer.stands_out:
            overturned = joined([badge("above the others", BAD), overturned], " ")
        n_labels, n_skips = reviewer.overturned.n_rows, reviewer.n_skipped
        lines.append([name, f"{n_labels:,}", f"{n_skips:,}", overturned])
    remarks = [
        "A label is overturned if a majority or a correction overruled it. Most labels are "
        "seen by nobody else, so people slip more often than this shows."
    ]
    if len(reviewers) > len(shown):
        remarks.append(
            f"These {len(shown)} of {len(reviewers):,} reviewers are overturned most."
        )
    header = ["Reviewer", "Labels", "Skips", "Overturned (range)"]
    return section("Each reviewer", table(header, lines), note(*remarks))


def _backlog(figures: QueueFigures) -> Html:
    status = figures.status
    parts: list[Content] = [_backlog_now(figures.today)]
    states = [[words, f"{status[key]:,}"] for key, words in _STATES.items() if status[key]]
    if states:
        parts.append(
            table(["Cases of this period that were sent to people", "Cases"], states)
        )
    waits = []
    for key, found in figures.records.waits.items():
        times = map(duration, [found.median, found.ninth_decile, found.longest])
        waits.append([_WAITS[key], f"{found.n_rows:,}", *times])
    if waits:
        header = [
            "The wait for a first opinion",
            "Cases",
            "Half within",
            "9 in 10 within",
            "Longest",
        ]
        parts.append(table(header, waits))
    return section("The backlog, and how long cases wait", *parts)


def _backlog_now(today: Bunch) -> Html:
    if not today.n_waiting:
        return paragraph("Nothing is waiting for a first opinion now.")
    sentences = [
        fill("The backlog now is <b>{}</b>, from all periods.", counted(today.n_waiting))
    ]
    if not np.isnat(today.oldest_waiting):
        sentences.append(
            fill("The oldest has waited since {}.", moment(today.oldest_waiting))
        )
    return paragraph(*sentences)


def _caution(figures: QueueFigures) -> Html:
    sentences = [
        f"A range shows how far a figure may be off by chance (a {LEVEL:.0%} interval)."
    ]
    if figures.status.job is None:
        sentences.append(
            "The shares of errors are estimated from audits: people check a random sample "
            "of the answers. A skipped audit counts as a wrong answer, and one that still "
            "waits raises the upper end of the range. Where a person slips in an audit, "
            "the model is blamed or excused wrongly, unless the label is overturned."
        )
    if figures.has_second_opinions and len(figures.reviewers) > 1:
        sentences.append(
            "Doubtful labels go to a second reviewer, and to a third if they differ."
        )
    if figures.status.n_forgotten:
        sentences.append(
            f"The records of {counted(figures.status.n_forgotten)} were erased. They still "
            "count in the totals, by the quarter hour, but not in the shares of each class "
            "and model, nor in the waits."
        )
    return section("How far to trust this", note(*sentences, "Times are in UTC."))
