"""Numbers and dates in a format that is not read, such as "800 kr" or "31/01/2024".

They are never guessed at, since "1,200" and "01/02/2024" each mean two things. A warning
names the column, and the user parses it.
"""

import re

from .._inputs.cells import TEXT, text_of
from .._inputs.checks import warn
from .column import Column

_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_LETTER = r"[^\W\d_]"
# How such a value begins. A name with a number, such as "store 17" or "A-17", is none.
_BEGINNING = re.compile(
    rf"""
      \W* \d                               # A number: "800 kr", "$800", "31/01/2024".
    | ({_MONTH} | q[1-4]\b) \W* \d         # A month or a quarter: "Feb-15", "Q1 2015".
    | \W* {_LETTER}{{1,3}} [.\s$]+ \W? \d  # A currency: "USD 800", "Rs.800", "R$800".
    | {_LETTER}{{2,3}} \d+ [.,] \d         # One that is not set apart: "EUR1200.50".
    | \D* \s \W? \d+ \D+ \d                # Several numbers: "Monday, 5 Jan 2015".
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(?:[^\w\s]\d+)*")  # "1,200.50" or "12:30" is one.
_WORD = re.compile(f"{_LETTER}+")
# All the values of a format have few words between them: units, months and weekdays.
_MOST_WORDS = 30
_VALUES_SEEN = 200
_FEW_BANDS = 10  # So few values, each in so many rows, lose nothing as categories.


def formatted_cell(column: Column) -> str | None:
    """Return one cell, if most of the distinct texts look like numbers or dates."""
    cells = column.parsed.cells_by_kind.get(TEXT, [])
    if column.numeric_kind is None:  # The column has no plain numbers to speak of.
        n_bands = min(_FEW_BANDS, len(column.values) / _FEW_BANDS)
        if len(cells) <= max(2, n_bands):  # Such as "18-29" and "30-44".
            return None
    texts = [text_of(cell).strip() for cell in cells[:_VALUES_SEEN]]
    found = list(filter(_BEGINNING.match, texts))
    # Words that never change are a unit, however many, as in "930 per square foot".
    wordings = {tuple(_WORD.findall(text.lower())) for text in found}
    if len(wordings) > 1 or len(found) == 1:
        found = list(filter(_has_few_words, found))
    if not found or len(found) < len(texts) / 2:
        return None
    if len(set(_WORD.findall(" ".join(found).lower()))) > _MOST_WORDS:  # As in addresses.
        return None
    return found[0]


def _has_few_words(text: str) -> bool:
    """Beside a month, a format has a word for each number, or two. Prose has more."""
    words = [w for w in _WORD.findall(text.lower()) if not re.fullmatch(_MONTH, w)]
    return len(words) <= max(2, len(_NUMBER.findall(text)))


def warn_of_a_format(column: Column) -> bool:
    """Warn if the column has a `formatted_cell`, and tell whether it has."""
    cell = formatted_cell(column)
    if cell is None:
        return False
    read_as = "categories"
    if column.numeric_kind is not None:  # Most of its cells are plain numbers or dates.
        read_as = "missing values"
    warn(
        f"Column {column.name!r} has text such as {cell!r}, which looks like numbers or "
        f"dates but is read as {read_as}. Parse it first, as with parse_dates= and "
        "date_format=, thousands=, decimal= or converters= in pandas.read_csv. If it holds "
        "categories or text, name it in categorical_features or text_features."
    )
    return True
