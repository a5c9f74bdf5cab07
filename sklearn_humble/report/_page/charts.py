"""Charts of shares, as inline SVG and HTML."""

from collections.abc import Iterable

import numpy as np

from ...metrics._intervals import Share
from .markup import Content, Html, fill, joined, paragraph, small_print, unbroken
from .words import level

BLUE, ORANGE, PALE = "#2b6cb0", "#d9480f", "#c5ccd6"
_GREY, _GRID = "#525d6c", "#e2e6ec"
# A chart's size, and the edges of its plotting area. In SVG, y grows downwards.
_WIDTH, _HEIGHT = 420, 205
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 402, 24, 168


def stacked_bar(title: Content, parts: Iterable[tuple[str, Share, str]]) -> Html:
    """Return a bar with its key. Each part has its words, its share and its colour."""
    keys, pieces = [], []
    for words, share, color in parts:
        if not share.n_hits:
            continue
        swatch = fill('<i class="hr-key" style="background: {}"></i>', color)
        keys.append(unbroken(joined([swatch, f"{share.n_hits:,} {words}"])))
        style = f"width: {share.value:.3%}; background: {color}"
        pieces.append(fill('<span style="{}"></span>', style))
    heading = paragraph(title, small_print(joined(keys, " ")))
    return fill('{}<div class="hr-bar">{}</div>', heading, joined(pieces))


class Chart:
    """x runs from 0 to 1, and y from 0 to `top`, a round share of at least `highest`."""

    def __init__(self, x_name: str, y_name: str, highest: float) -> None:
        self.ticks = _round_ticks(max(highest, 0.001))
        self.top = float(self.ticks[-1])
        self._parts: list[Html] = []
        self._write(0, 12, y_name, "start")
        self._write(self._x(0.5), _HEIGHT - 4, x_name, "middle")
        for tick in self.ticks:
            y = self._y(tick)
            self._add("path", d=f"M{_LEFT},{y}H{_RIGHT}", stroke=_GRID)
            self._write(_LEFT - 6, y + 4, level(tick), "end")

    def tick(self, x: float, words: str) -> None:
        self._write(self._x(x), _BOTTOM + 16, words, "middle")

    def dot_with_range(self, x: float, share: Share) -> None:
        if np.isnan(share.value):
            return
        path = f"M{self._x(x)},{self._y(share.low)}V{self._y(share.high)}"
        self._add("path", d=path, stroke=BLUE, stroke_width=8, opacity=".25")
        if share.value <= self.top:
            self._add("circle", cx=self._x(x), cy=self._y(share.value), r=3.5, fill=BLUE)

    def curve_with_range(self, xs: list[float], shares: list[Share]) -> None:
        def points(ys: Iterable[float]) -> list[str]:
            return [f"{self._x(x)},{self._y(y)}" for x, y in zip(xs, ys, strict=True)]

        # The band's outline runs out along the low ends, and back along the high ones.
        band = points(s.low for s in shares) + points(s.high for s in shares)[::-1]
        self._add("polygon", points=" ".join(band), fill=BLUE, opacity=".15")
        line = " ".join(points(s.value for s in shares))
        self._add("polyline", points=line, fill="none", stroke=BLUE, stroke_width=2)

    def dashed_line(self, y_left: float, y_right: float, legend: str) -> None:
        path = f"M{_LEFT},{self._y(y_left)}L{_RIGHT},{self._y(y_right)}"
        self._add("path", d=path, stroke=ORANGE, stroke_dasharray="5 4")
        self._write(_RIGHT, 12, f"- - {legend}", "end", ORANGE)

    def mark(self, x: float, y: float, words: str) -> None:
        self._add("circle", cx=self._x(x), cy=self._y(y), r=5, fill=ORANGE)
        if x < 0.75:
            self._write(self._x(x) + 9, self._y(y) - 8, words, "start", ORANGE)
        else:  # There is no room on the right.
            self._write(self._x(x) - 9, self._y(y) - 8, words, "end", ORANGE)

    def svg(self, meaning: str) -> Html:
        """Return the chart. `meaning` is what a screen reader says."""
        return fill(
            '<svg viewBox="{}" role="img" aria-label="{}">{}</svg>',
            f"0 0 {_WIDTH} {_HEIGHT}",
            meaning,
            joined(self._parts),
        )

    def _x(self, x: float) -> float:
        return round(_LEFT + x * (_RIGHT - _LEFT), 1)

    def _y(self, y: float) -> float:
        return round(_BOTTOM - min(y / self.top, 1) * (_BOTTOM - _TOP), 1)

    def _add(self, tag: str, **attributes: object) -> None:
        written = joined(
            fill(' {}="{}"', name.replace("_", "-"), str(value))
            for name, value in attributes.items()
        )
        self._parts.append(fill("<{}{}/>", tag, written))

    def _write(
        self, x: float, y: float, words: str, anchor: str, color: str = _GREY
    ) -> None:
        text = fill(
            '<text x="{}" y="{}" text-anchor="{}" fill="{}">{}</text>',
            f"{x:.1f}",
            f"{y:.1f}",
            anchor,
            color,
            words,
        )
        self._parts.append(text)


def _round_ticks(highest: float) -> np.ndarray:
    """Return at most six round values from 0 to at least `highest`."""
    least_step = highest / 5
    steps = 10 ** np.floor(np.log10(least_step)) * np.array([1, 2, 5, 10])
    # The small terms keep a rounding error from adding a step.
    step = steps[np.searchsorted(steps, least_step * (1 - 1e-9))]
    return step * np.arange(np.ceil(highest / step - 1e-9) + 1)
