"""The report on what a review queue did in a period. It reads only the queue's status."""

from datetime import date
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from sklearn.utils import Bunch

from .._rules.limits import Limit
from ..metrics._intervals import LEVEL, Share, share_interval
from ..review import ReviewQueue
from ..review._queue.options import Options
from . import _html as html
from ._html import counted, names, note, percent, section, table
from ._promises import Finding, promise_table

Moment: TypeAlias = date | np.datetime64 | str | None

_MOST_PERIODS = 6
# The sums of forgotten records are kept by the quarter hour, so no cut is finer.
_DAY, _QUARTER_HOUR = np.timedelta64(1, "D"), np.timedelta64(15, "m")
_STATES = {
    "n_labelled": "Decided or checked by a person",
    "n_waiting": "Still waiting for a person",
    "n_skipped": "Skipped, since nobody could decide them",
    "n_overflow": "Turned away for lack of capacity",
    "n_dropped": "Given up while they waited",
}
_CAUTION = (
    "People check a random sample of the answers. The shares of errors are estimated from "
    f"those audits, and a range shows how far one may be off by chance (a {LEVEL:.0%} "
    "interval). Audits that still wait are not counted, and neither are errors that people "
    "make. Times are in UTC."
)
_FORGOTTEN = (
    " Cases whose records were erased still count, but those of one quarter hour all fall "
    "into the period of the first of them."
)


def queue_sections(
    queue: ReviewQueue, start: Moment, stop: Moment
) -> tuple[str, list[str]]:
    """Return a sentence on what the page covers, and its sections."""
    status = queue.status(start=start, stop=stop)
    today = status if start is None and stop is None else queue.status()
    about = f"The queue “{names([queue.name])[0]}”, with {counted(status.n_rows)} routed"
    if np.isnat(status.first_routed_at):
        about += "." if status.n_rows else " in this period."
    else:
        about += (
            f" from {_time(status.first_routed_at)} to {_time(status.last_routed_at)} UTC."
        )
    sections = [html.alert(_alerts(today))]
    if status.n_rows:
        sections += [
            _promised(status),
            _summary(status),
            _over_time(queue, status, start, stop),
        ]
    sections += [_backlog(status, today), _changes(status, today)]
    caution = _CAUTION + _FORGOTTEN * bool(today.n_forgotten)
    return about, [*sections, section("How far to trust this", note(caution))]


def _alerts(today: Bunch) -> list[str]:
    alerts = []
    if today.stopped:
        alerts.append(f"<b>The queue has stopped answering.</b> {html.text(today.stopped)}")
    if today.labels_overdue:
        alerts.append(
            "<b>Reviews or audits have stopped coming back.</b> Without them the queue "
            "cannot tell how often it is wrong."
        )
    return alerts


def _promised(status: Bunch) -> str:
    heading, limits = "What was promised", status.limits
    if not len(limits["kind"]):
        return section(heading, "<p>The queue was given no error limit.</p>")
    labels, groups = _names(limits["label"]), _names(limits["group"])
    findings = []
    for i, kind in enumerate(limits["kind"]):
        value, low, high = (limits[name][i] for name in ("value", "low", "high"))
        if high - low == 1:  # Without audits, the value is only what the model expects.
            value = np.nan
        limit, share = Limit(kind, limits["level"][i]), _estimate(value, low, high)
        findings.append(Finding(limit, share, labels[i], groups[i], "no audits"))
    words = (
        "Each limit is an <b>aim</b>, not a proved guarantee. The queue steers by its "
        "audits to keep it over its whole life, so a short period may lie above it. A "
        "limit that was changed during the period is given as its mean."
    )
    return section(heading, promise_table(findings, status.n_rows), f"<p>{words}</p>")


def _names(labels: np.ndarray) -> list[str | None]:
    """Name each limit's class or group, or give None if it has none."""
    distinct = [label for label in dict.fromkeys(labels.tolist()) if label is not None]
    return list(map(dict(zip(distinct, names(distinct), strict=True)).get, labels.tolist()))


def _estimate(value: float, low: float, high: float) -> Share:
    """Return an estimate, with the size of a plain sample that would be as precise."""
    sizes = np.geomspace(1, 1e9, 2000)
    lows, highs = share_interval(value * sizes, sizes)
    return Share(value, low, high, 0, 0, sizes[np.argmax(highs - lows <= high - low)])


def _risk(status: Bunch) -> Share:
    return _estimate(status.risk, status.risk_low, status.risk_high)


def _summary(status: Bunch) -> str:
    n_answered, risk = round(status.coverage * status.n_rows), _risk(status)
    lead = f"The queue answered <b>{percent(status.coverage)}</b> of the cases by itself."
    tiles = [
        (
            percent(status.coverage),
            "were answered automatically",
            f"{n_answered:,} of {status.n_rows:,}",
        )
    ]
    if not np.isnan(risk.value):
        lead += f" By the audits, <b>{percent(risk.value)}</b> of its answers were wrong."
        detail = f"likely range {html.likely_range(risk)}"
        tiles.append((percent(risk.value), "of those answers were wrong", detail))
    elif n_answered:
        tiles.append(("No audits", "so the share of wrong answers is unknown", ""))
    if n_answered:
        expected = percent(status.expected_risk)
        tiles.append((expected, "were expected to be wrong", "before the audits came"))
    return section("What the queue did", f"<p>{lead}</p>", html.tiles(tiles))


def _over_time(queue: ReviewQueue, status: Bunch, start: Moment, stop: Moment) -> str:
    """Cut the period at whole days, or at quarter hours if it is short."""
    first, last = status.first_routed_at, status.last_routed_at
    if not last - first >= 2 * _QUARTER_HOUR:
        return ""
    unit = _DAY if last - first >= 2 * _DAY else _QUARTER_HOUR
    origin = first - (first - np.datetime64(0, "D")) % unit
    step = unit * ((last - origin) // unit // _MOST_PERIODS + 1)
    cuts = [origin + i * step for i in range(1, (last - origin) // step + 1)]
    # Rows from a queue that kept no times belong to no part of the period.
    edges = [origin if start is None else start, *cuts, stop]
    parts = [queue.status(start=a, stop=b) for a, b in pairwise(edges)]
    parts = [part for part in parts if part.n_rows]
    ends = np.array([[part.first_routed_at, part.last_routed_at] for part in parts])
    limits = status.limits
    overall = [
        limits["level"][i]
        for i, kind in enumerate(limits["kind"])
        if kind == "max_risk" and limits["label"][i] is None and limits["group"][i] is None
    ]
    referred = [1 - part.coverage for part in parts]
    limit = min(overall, default=None)
    return html.over_time(
        html.date_spans(ends), referred, list(map(_risk, parts)), limit, "no audits"
    )


def _backlog(status: Bunch, today: Bunch) -> str:
    words = "Nothing is waiting now."
    if today.n_waiting:
        words = f"The backlog now is <b>{counted(today.n_waiting)}</b>, from all periods."
        if not np.isnat(today.oldest_waiting):
            words += f" The oldest has waited since {_time(today.oldest_waiting)}."
    lines = [[state, f"{status[key]:,}"] for key, state in _STATES.items() if status[key]]
    return section(
        "The backlog",
        f"<p>{words}</p>",
        table(["Cases of this period that were sent to people", "Cases"], lines)
        if lines
        else "",
    )


def _changes(status: Bunch, today: Bunch) -> str:
    """List the swaps of models and the changes of settings, after those then in force."""
    every, within = today.changes, status.changes["changed_at"]
    began = np.fmin.reduce([status.first_routed_at, *within[:1]])
    in_force = np.flatnonzero(every["changed_at"] < began)[-1:]
    shown = [*in_force, *np.flatnonzero(np.isin(every["changed_at"], within))]
    versions, lines = _names(every["version"]), []
    for i in shown[-html.MOST_LINES :]:
        if i in in_force:
            what = "Already in use"
        elif i == 0:
            what = "The queue began"
        elif versions[i] != versions[i - 1]:
            what = "New model"
        else:
            what = "New settings"
        settings = html.soft(_settings_in_words(every["settings"][i]))
        lines.append([_time(every["changed_at"][i]), what, str(versions[i]), settings])
    heading = "Swaps of models"
    if not lines:
        return section(heading, "<p>There were none in this period.</p>")
    remark = ""
    if len(shown) > len(lines):
        remark = f"These are the last {len(lines)} of {len(shown):,} changes."
    return section(
        heading, table(["Since", "Change", "Model", "Settings"], lines), note(remark)
    )


def _settings_in_words(written: str) -> str:
    try:
        options = Options.from_text(written.replace("by=<a function>", "by=..."))
    except ValueError:  # A class or a group is no literal, such as a date.
        return html.text(written)
    words = []
    if options.max_risk is not None:
        words.append(f"Wrong answers: at most {html.listed(_levels(options.max_risk))}.")
    if options.max_miss is not None:
        words.append(f"Missed cases: at most {html.listed(_levels(options.max_miss))}.")
    if options.by is not None:
        columns = options.by if isinstance(options.by, list | tuple) else [options.by]
        by = "" if options.by is ... else f" by column {html.listed(names(columns))}"
        words.append(f"Each group{by} has its own limits.")
    words.append(f"People check {html.level(options.audit)} of the answers.")
    if options.delta is None:
        words.append("Limits have no safety margin.")
    else:
        chance = html.level(options.delta)
        words.append(f"The accepted chance of ending above a limit is {chance}.")
    return " ".join(words)


def _levels(level: float | dict) -> list[str]:
    """Flatten a level, or dicts of them by class or group."""
    if not isinstance(level, dict):
        return [html.level(level)]
    pairs = zip(names(list(level)), level.values(), strict=True)
    return [f"{entry} for “{name}”" for name, inner in pairs for entry in _levels(inner)]


def _time(moment: np.datetime64) -> str:
    return html.whole(np.datetime_as_string(moment, "m").replace("T", " "))
