"""Numbers and dates in a format that is not read, such as "800 kr" or "31/01/2024"."""

import re

from .._inputs.cells import TEXT, text_of
from .._inputs.checks import warn
from .column import Column

# A value that begins with a number, or has several after a word. "store 17" is a name.
_NUMERIC = re.compile(r"\W*\d|[^\d]*\s\W?\d+\D+\d")
# Formatted values are short, and have few words: a unit, or the months and the weekdays.
_LONGEST_FORMAT, _MOST_WORDS = 50, 30
_FORMATS_TRIED = 200
_FEW_BANDS = 10  # So few values, each in so many rows, lose nothing as categories.


def formatted_cell(column: Column) -> str | None:
    """Return one cell, if most of the distinct texts look like numbers or dates."""
    cells = column.parsed[1].get(TEXT, [])
    is_banded = len(cells) <= min(_FEW_BANDS, len(column.values) / _FEW_BANDS)
    if column.measure is None and (len(cells) < 3 or is_banded):
        return None
    texts = [text_of(cell).strip() for cell in cells[:_FORMATS_TRIED]]
    found = [text for text in texts if len(text) < _LONGEST_FORMAT and _NUMERIC.match(text)]
    words = set(re.findall(r"[^\W\d_]+", " ".join(found).lower()))
    if found and len(found) >= len(texts) / 2 and len(words) <= _MOST_WORDS:
        return found[0]
    return None


def warn_of_a_format(column: Column) -> bool:
    """Warn if the column has a `formatted_cell`, and tell whether it has."""
    if cell := formatted_cell(column):
        read_as = "missing values" if column.measure else "categories"
        warn(
            f"Column {column.name!r} has text such as {cell!r}, which looks like numbers "
            f"or dates but is read as {read_as}. Parse it first, as with parse_dates= and "
            "date_format=, thousands=, decimal= or converters= in pandas.read_csv. If it "
            "holds categories, name it in categorical_features."
        )
    return bool(cell)
