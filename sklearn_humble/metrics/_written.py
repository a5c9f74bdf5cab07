"""A user's text, made fit to show."""

import unicodedata

# Controls, lone surrogates and breaks. `str.isprintable` refuses far more, such as the
# joiners that Persian is spelt with, and every space but the plain one.
_UNFIT = ("Cc", "Cs", "Zl", "Zp")
_OVERRIDES = "\u202d\u202e"  # They would reverse the figures that follow.


def as_written(value: object) -> str:
    """Return the text unchanged, but for the characters that act instead of showing."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in _UNFIT or c in _OVERRIDES else c
        for c in str(value)
    )
