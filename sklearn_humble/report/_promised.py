"""The section that opens the report: each promise, its figure and the verdict."""

from collections import Counter

from .._estimator.promises import Promise
from ._facts import Facts
from ._markup import counted, level, names, note, section, share_with_range, soft, table
from ._verdicts import BROKEN, KEPT, UNDECIDED, VERDICTS, Check, allowed

_MOST_LINES = 12
_STYLES = {KEPT: "hr-good", BROKEN: "hr-bad", UNDECIDED: "hr-open"}
_MEANING = (
    "A promise is kept if the whole range meets it, and broken if none of the range does. "
    "Otherwise these cases are too few to tell."
)


def promised(facts: Facts) -> str:
    """List the promises, the broken ones first."""
    heading = "What was promised"
    if not facts.checks:
        return section(heading, "<p>The model was given no budget and no error limit.</p>")
    checks = sorted(facts.checks, key=lambda check: VERDICTS.index(check.verdict))
    classes, groups = names(facts.classes), names(facts.promised_groups)
    lines = [_line(check, classes, groups) for check in checks[:_MOST_LINES]]
    content = table(["Promise", "On these cases (range)", "Verdict"], lines)
    return section(heading, content, note(_MEANING + _of_many(checks)))


def _line(check: Check, classes: list[str], groups: list[str]) -> list[str]:
    promise, hits, total, verdict = check
    words = _wording(promise, "" if promise.label is None else classes[promise.label])
    if promise.group is not None:
        words = f"In group {groups[promise.group]}: {words[0].lower()}{words[1:]}"
    empty = "no answers" if promise.name == "max_risk" else "no cases"
    figure = share_with_range(hits, total, empty)
    if total:
        figure += " " + soft(f"{hits:,} of {total:,}")
    return [words, figure, f'<b class="hr-verdict {_STYLES[verdict]}">{verdict}</b>']


def _wording(promise: Promise, label: str) -> str:
    share = f"<b>{level(promise.level)}</b>"
    if promise.name == "max_miss":
        return f"At most {share} of the cases that are truly “{label}” get a wrong answer"
    if promise.name == "max_risk":
        return f"At most {share} of the answers {label and f'“{label}” '}are wrong"
    least, most = map(level, allowed(promise))
    if promise.at_least:
        return f"At least {share} of the cases are answered {soft(f'({least} will do)')}"
    return f"About {share} of the cases are answered {soft(f'({least} to {most} will do)')}"


def _of_many(checks: list[Check]) -> str:
    if len(checks) <= _MOST_LINES:
        return ""
    counts = Counter(check.verdict for check in checks)
    tally = "; ".join(f"{verdict}: {counts[verdict]:,}" for verdict in VERDICTS)
    return (
        f" These are {_MOST_LINES} of {counted(len(checks), 'promise', 'promises')} "
        f"({tally}). Among many, up to 1 in 40 may seem broken by chance."
    )
