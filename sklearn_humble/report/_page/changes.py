"""The table of a queue's changes: of its model, settings and classes, and its stops."""

import ast

from ..._rules.limits import Level
from ...review._queue.options import Options
from .._figures.queue import LogEntry
from .markup import (
    MOST_LINES,
    Content,
    Html,
    fill,
    joined,
    note,
    paragraph,
    section,
    small_print,
    table,
)
from .words import flattened, level, listed, moment, names

_KINDS = {
    "earlier": "Already in use",
    "start": "The queue began",
    "swap": "New model",
    "rollback": "Back to an earlier model",
    "settings": "New settings",
    "pause": "Paused",
    "resume": "Resumed",
    "rename": "Classes renamed",
    "stop": "Stopped answering by itself",
    "restart": "Started to answer again",
}
_OF_MODELS = "earlier", "start", "swap", "rollback"


def changes_table(changes: list[LogEntry]) -> Html:
    heading = "What was changed"
    if not changes:
        return section(heading, paragraph("Nothing was changed in this period."))
    lines: list[list[Content]] = []
    last_settings = None
    for change in changes[-MOST_LINES:]:
        version: Content = ""
        if change.version is not None and change.kind in _OF_MODELS:
            (version,) = names([change.version])
        details: Content = ""
        settings = _settings(change.settings)
        if change.kind == "rename":
            details = _renames(change.detail)
        elif change.kind == "stop":
            details = f"Under {change.detail}."
        elif settings != last_settings:  # They stand until the next line that has any.
            details = last_settings = settings
        lines.append(
            [moment(change.moment), _KINDS[change.kind], version, small_print(details)]
        )
    remark = ""
    if len(changes) > len(lines):
        remark = f"These are the last {len(lines)} of {len(changes):,} changes."
    log = table(["Since", "Change", "Model", "Details"], lines)
    return section(heading, fill('<div class="hr-log">{}</div>', log), note(remark))


def _renames(written: str) -> Html:
    """`written` is a dict from old names to new ones, as Python writes it."""
    renames = ast.literal_eval(written).items()
    return listed([fill("“{}” is now “{}”", *names(pair)) for pair in renames])


def _settings(written: str) -> Content:
    try:
        options = Options.from_text(written)
    except (SyntaxError, ValueError):  # A class or a group is no literal, such as a date.
        return written
    sentences: list[Content] = []
    if options.max_risk is not None:
        sentences.append(fill("Wrong answers: at most {}.", _levels(options.max_risk)))
    if options.max_miss is not None:
        sentences.append(fill("Missed cases: at most {}.", _levels(options.max_miss)))
    if options.by is ...:  # It is a function.
        sentences.append("Each group has its own limits.")
    elif options.by is not None:
        columns = options.by
        if not isinstance(columns, list | tuple):
            columns = [columns]
        sentences.append(
            fill("Each group by column {} has its own limits.", listed(names(columns)))
        )
    if isinstance(options.audit, dict):
        sentences.append(fill("Answers that people check: {}.", _levels(options.audit)))
    else:
        sentences.append(f"People check {level(options.audit)} of the answers.")
    if options.delta is None:
        sentences.append("Limits have no safety margin.")
    else:
        sentences.append(
            f"The accepted chance of ending above a limit is {level(options.delta)}."
        )
    if not options.second_opinion:
        sentences.append("No second opinions are asked for.")
    return joined(sentences, " ")


def _levels(levels: Level) -> Html:
    return listed([joined([level(value), whose]) for value, whose in flattened(levels)])
