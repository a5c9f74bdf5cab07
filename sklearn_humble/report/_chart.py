"""The charts of errors against referrals and over time, as inline SVG."""

import numpy as np

from ..metrics._intervals import share_interval
from ._facts import Counts, Facts
from ._markup import RIGHT, WRONG, level

_WIDTH, _HEIGHT = 420, 205
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 402, 24, 168
_POINTS = 150
_LEAST_COVERAGE = 0.1  # Below it, few answers make the curve jump about.


def chart(facts: Facts) -> str:
    """Draw the share of wrong answers, with its range, against the share referred."""
    _, answered, wrong = facts.curve
    wanted = np.linspace(_LEAST_COVERAGE, 1, _POINTS) * facts.n_rows
    shown = np.unique(np.searchsorted(answered, wanted))
    answered, wrong = answered[shown], wrong[shown]
    referred, risk = 1 - answered / facts.n_rows, wrong / answered
    low, high = share_interval(wrong, answered)
    own_risk = facts.n_wrong / max(facts.n_answered, 1)
    ticks = _ticks(max(high[-1], risk.max(), own_risk))

    def x(share: float) -> str:
        return f"{_LEFT + share * (_RIGHT - _LEFT):.1f}"

    def y(share: float) -> str:
        return f"{_BOTTOM - min(share / ticks[-1], 1) * (_BOTTOM - _TOP):.1f}"

    def path(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{x(a)},{y(b)}" for a, b in zip(xs, ys, strict=True))

    parts = [
        *_frame(ticks, "Cases referred"),
        *(_label(x(t), _BOTTOM + 16, f"{t:.0%}", "middle") for t in np.linspace(0, 1, 6)),
    ]
    band = f"{path(referred, low)} {path(referred[::-1], high[::-1])}"
    parts += [
        f'<polygon points="{band}" fill="{RIGHT}" opacity=".15"/>',
        f'<polyline points="{path(referred, risk)}" fill="none" stroke="{RIGHT}" '
        'stroke-width="2"/>',
    ]
    if facts.n_answered:
        own = 1 - facts.n_answered / facts.n_rows
        side, anchor = (0.025, "start") if own < 0.75 else (-0.025, "end")
        parts += [
            f'<circle cx="{x(own)}" cy="{y(own_risk)}" r="5" fill="{WRONG}"/>',
            _label(x(own + side), float(y(own_risk)) - 8, "As it is set", anchor, WRONG),
        ]
    return _svg(parts, "The share of wrong answers against the share of cases referred")


def time_chart(counts: Counts, limit: float | None) -> str:
    """Draw each period's share of wrong answers with its range, and the limit on it."""
    _, answered, wrong = counts
    low, high = share_interval(wrong, answered)
    ticks = _ticks(np.nanmax([*high, limit or 0.001]))

    def y(share: float) -> float:
        return round(_BOTTOM - share / ticks[-1] * (_BOTTOM - _TOP), 1)

    parts = _frame(ticks, "Period")
    for i, n_answered in enumerate(answered):
        x = round(_LEFT + (i + 0.5) / len(answered) * (_RIGHT - _LEFT))
        parts.append(_label(x, _BOTTOM + 16, str(i + 1), "middle"))
        if n_answered:
            parts += [
                f'<path d="M{x},{y(low[i])}V{y(high[i])}" stroke="{RIGHT}" '
                'stroke-width="10" opacity=".25"/>',
                f'<circle cx="{x}" cy="{y(wrong[i] / n_answered)}" r="4" fill="{RIGHT}"/>',
            ]
    if limit is not None:
        parts += [
            f'<path d="M{_LEFT},{y(limit)}H{_RIGHT}" stroke="{WRONG}" '
            'stroke-dasharray="5 4"/>',
            _label(_RIGHT, 12, f"- - limit {level(limit)}", "end", WRONG),
        ]
    return _svg(parts, "The share of wrong answers in each period")


def _frame(ticks: np.ndarray, across: str) -> list[str]:
    """Return the names of both axes, and the grid of the upright one."""
    parts = [
        _label(0, 12, "Wrong answers", "start"),
        _label((_LEFT + _RIGHT) // 2, _HEIGHT - 4, across, "middle"),
    ]
    for tick, y in zip(ticks, np.linspace(_BOTTOM, _TOP, len(ticks)), strict=True):
        parts.append(f'<path d="M{_LEFT},{y:.1f}H{_RIGHT}" stroke="#e2e6ec"/>')
        parts.append(_label(_LEFT - 6, y + 4, f"{100 * tick:.3g}%", "end"))
    return parts


def _svg(parts: list[str], meaning: str) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{meaning}">'
        f"{''.join(parts)}</svg>"
    )


def _ticks(highest: float) -> np.ndarray:
    """Return at most six round values from 0 to at least `highest`."""
    steps = 10 ** np.floor(np.log10(highest / 5)) * np.array([1, 2, 5, 10])
    step = steps[np.searchsorted(steps, highest / 5 * (1 - 1e-9))]
    return step * np.arange(np.ceil(highest / step - 1e-9) + 1)


def _label(x: object, y: float, words: str, anchor: str, color: str = "#525d6c") -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}" fill="{color}">{words}</text>'
