"""One page that tells a reader without statistics what an abstaining model does.

`_figures` works out what a report says, and `_page` writes it. Only `_page/markup.py` turns
text into HTML.
"""

from ._report import make_report

__all__ = ["make_report"]
