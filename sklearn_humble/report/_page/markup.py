"""HTML that is safe by construction, and the elements of a page.

A `str` is always plain text. It becomes `Html` only through `escaped`, which `fill` and
`joined` call on all that they are given. So no other code needs to know which text is a
user's. A template must be a literal, and a test checks that.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from ..._inputs.names import as_written

GOOD, BAD, OPEN = "hr-good", "hr-bad", "hr-open"  # The styles of a badge.
MOST_LINES = 12  # of a table, so that the report stays short enough to be read

# Every rule starts at the report's own class, so that a notebook keeps its look. The rules
# for tables spell out even the defaults, since notebooks have their own.
_STYLE = """
& {box-sizing: border-box; max-width: 900px; margin: 0 auto; padding: 20px; color: #1c2430;
   background: #fff; font: 14px/1.4 system-ui, sans-serif; text-align: left}
& h1 {font-size: 1.7em; font-weight: 700; margin: 0; color: inherit}
& h2 {font-size: 1.15em; font-weight: 700; margin: 1.2em 0 .2em; color: inherit}
& p {margin: .3em 0; text-align: left}
& section {break-inside: avoid; min-width: 0}
& svg {display: block; width: 100%; height: auto; max-width: 480px; font-size: 12px}
& table {width: 100%; margin: .3em 0; border: 0; border-collapse: collapse;
   table-layout: auto; font-size: 1em; color: inherit; font-variant-numeric: tabular-nums}
& table tr, & table tbody tr:nth-child(n) {background: none}
& table th, & table td {padding: .2em .5em; border: 0; border-bottom: 1px solid #e2e6ec;
   text-align: right; vertical-align: top}
& table th {font-size: .9em; font-weight: 600; color: #525d6c; vertical-align: bottom}
& table tr > :first-child {padding-left: 0; text-align: left}
& h1, & bdi {overflow-wrap: anywhere; white-space: pre-wrap}
& h1 {unicode-bidi: plaintext; text-align: start}
& .hr-verdict {display: inline-block; padding: 0 .45em; border: 1px solid;
   border-radius: 4px; text-align: center}
& .hr-good {color: #1b6b3a; background: #e9f6ee}
& .hr-bad {color: #b02a0c; background: #fdece6}
& .hr-open {color: #525d6c; background: #f3f5f8}
& table tr > :first-child {min-width: 6.5em}
& .hr-alert {margin-top: 1em; padding: .1em .9em .4em; border: 1px solid #b02a0c;
   border-radius: 6px; background: #fdece6}
& .hr-alert h2 {margin-top: .4em; color: #b02a0c}
& .hr-table {overflow-x: auto}
& .hr-log table th, & .hr-log table td {text-align: left}
& .hr-log td:last-child {width: 45%}
& .hr-soft {color: #525d6c; font-size: .9em}
& td .hr-soft, & .hr-whole {display: inline-block}
& .hr-row {display: flex; flex-wrap: wrap; gap: 0 2em}
& .hr-row > * {flex: 1 1 22em; min-width: 0}
& .hr-row > .hr-wide {flex-basis: 33em}
& .hr-tiles {display: flex; flex-wrap: wrap; gap: .7em}
& .hr-tiles > div {flex: 1 1 12em; padding: .5em .9em; border: 1px solid #d5dae2;
   border-radius: 6px}
& .hr-tiles b {display: block; font-size: 1.9em; line-height: 1.2}
& .hr-bar {display: flex; height: 1.1em; margin-bottom: .4em}
& .hr-key {display: inline-block; width: .75em; height: .75em; margin: 0 .3em 0 .6em}
& .hr-bar, & .hr-key, & .hr-alert {-webkit-print-color-adjust: exact;
   print-color-adjust: exact}
@media (max-width: 520px) {& {padding: 12px} & table {font-size: .9em}
   & table th, & table td {padding: .2em .25em} & td + td > .hr-soft {min-width: 6em}
   & table tr > :first-child {min-width: 4.5em}}
@media print {& {max-width: none; padding: 0; font-size: 10px} & svg {max-height: 15em}
   & h2 {margin-top: .8em}}
""".replace("&", ".humble-report")


@dataclass(frozen=True)
class Html:
    source: str


Content: TypeAlias = str | Html


def escaped(content: Content) -> str:
    """Return the source that shows `content`. Control characters are spelt out."""
    if isinstance(content, Html):
        return content.source
    return escape(as_written(content))


def fill(template: str, *values: Content, **named: Content) -> Html:
    """Fill a template of HTML, as ``str.format`` does."""
    sources = {name: escaped(value) for name, value in named.items()}
    return Html(template.format(*map(escaped, values), **sources))


def joined(parts: Iterable[Content], separator: str = "") -> Html:
    """Join the parts that are not empty."""
    sources = filter(None, map(escaped, parts))
    return Html(escape(separator).join(sources))


def scoped(parts: Iterable[Content]) -> Html:
    """Return the report's own element, with its styles. Notebooks leave its $ alone."""
    return fill(
        '<div class="humble-report tex2jax_ignore mathjax_ignore"><style>{}</style>\n'
        "{}\n</div>",
        Html(_STYLE),
        joined(parts, "\n"),
    )


def document(title: str, body: Html) -> Html:
    return fill(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        "<title>{}</title></head>\n"
        '<body style="margin: 0">{}</body></html>\n',
        title,
        body,
    )


def bold(content: Content) -> Html:
    return fill("<b>{}</b>", content)


def small_print(content: Content) -> Html:
    return fill('<span class="hr-soft">{}</span>', content)


def unbroken(content: Content) -> Html:
    """Keep words, such as a date, on one line."""
    return fill('<span class="hr-whole">{}</span>', content)


def aside(content: Content, detail: Content) -> Html:
    """Follow `content` with a detail in brackets and smaller print."""
    return joined([content, small_print(fill("({})", detail))], " ")


def with_line_below(content: Content, detail: Content) -> Html:
    """Put a detail in smaller print on a line below `content`."""
    return fill("{}<br>{}", content, small_print(detail))


def badge(words: str, style: str) -> Html:
    return fill('<b class="hr-verdict {}">{}</b>', style, words)


def paragraph(*sentences: Content) -> Html:
    return fill("<p>{}</p>", joined(sentences, " "))


def note(*sentences: Content) -> Content:
    """Return a paragraph in smaller print, if there is anything to put in it."""
    content = joined(sentences, " ")
    if not content.source:
        return ""
    return fill('<p class="hr-soft">{}</p>', content)


def section(heading: Content, *parts: Content) -> Html:
    return fill("<section><h2>{}</h2>{}</section>", heading, joined(parts))


def alert(warnings: Sequence[Content]) -> Content:
    """Return the box that opens a page, if there is anything to put in it."""
    if not warnings:
        return ""
    content = joined(map(paragraph, warnings))
    return fill('<section class="hr-alert"><h2>Read this first</h2>{}</section>', content)


def side_by_side(left: Html, right: Html) -> Html:
    """Return parts that share a line where the page is wide enough."""
    return fill('<div class="hr-row"><div>{}</div><div>{}</div></div>', left, right)


def tile(figure: Content, meaning: Content, detail: Content) -> Html:
    """Return a box with a large figure."""
    return fill("<div><b>{}</b>{}</div>", figure, with_line_below(meaning, detail))


def tiles(boxes: Iterable[Html]) -> Html:
    return fill('<div class="hr-tiles">{}</div>', joined(boxes))


def table(header: Iterable[Content], lines: Iterable[Iterable[Content]]) -> Html:
    head = joined(fill('<th scope="col">{}</th>', cell) for cell in header)
    rows = []
    for line in lines:
        cells = joined(fill("<td>{}</td>", cell) for cell in line)
        rows.append(fill("<tr>{}</tr>", cells))
    return fill(
        '<div class="hr-table"><table><thead><tr>{}</tr></thead>'
        "<tbody>{}</tbody></table></div>",
        head,
        joined(rows, "\n"),
    )
