"""Warnings of what a fitted rule does not do: a target that it misses, or a whole class."""

from collections.abc import Mapping

import numpy as np

from .._inputs.checks import warn
from .._inputs.names import shown
from .limits import Layout, Level, Limit, Limits
from .scored import Choice, ScoredRows

# One warning explains this many missed targets, and names the rest.
_SHORTFALLS_EXPLAINED = 5
# A class is hardly ever answered if at most this share of its rows get the right answer.
_HARDLY_EVER = 0.05
# The share of fewer rows that is missed says too little.
_FEWEST_ROWS = 10


def warn_of_shortfalls(
    choices: list[tuple[Limit, Choice]], limits: Limits, layout: Layout
) -> None:
    """Give one warning for all the targets that these thresholds miss."""
    lines: list[str] = []
    unexplained = []
    for limit, choice in choices:
        if choice.shortfall is None:
            continue
        where = layout.name(limit)
        if len(lines) == _SHORTFALLS_EXPLAINED:
            unexplained.append(where)
            continue
        line = choice.shortfall()
        if choice.threshold == np.inf:
            line += f" {_consequence(limit, layout)}"
        if where:
            line = f"For {where}: {line}"
        lines.append(line)
    if not lines:
        return
    if unexplained:
        lines.append(f"The target is also missed for {shown(unexplained)}.")
    if limits.one_per_group:
        lines.append(
            "With groups, one row is drawn from each group, and only those count. So a "
            "group counts for a class only if that row is of it."
        )
    if limits.calibration == "split":
        lines.append(
            f"Only the {limits.n_rows:,} rows that cv holds out are calibration rows, and "
            'a limit counts those of its own group and class. calibration="cross" counts '
            "all rows, but has no proof."
        )
    warn("\n".join(lines))


def _consequence(limit: Limit, layout: Layout) -> str:
    """Say which answers are not given, now that no threshold meets this limit."""
    row = "row" if limit.group is None or layout.groups is None else "row of this group"
    if limit.kind == "max_miss" and limit.label is not None and len(layout.classes) == 2:
        return f"So no {row} is answered with {layout.classes[1 - limit.label]!r}."
    if limit.kind == "max_miss":
        return f"No other class is given as an answer to any {row}."
    if limit.label is not None:
        return f"So no {row} is answered with {layout.classes[limit.label]!r}."
    return f"So every {row} is abstained on."


def warn_of_a_vacuous_limit(limit: Limit, rows: ScoredRows, layout: Layout) -> None:
    """Warn of a low cut's limit that holds even if all these rows get its class."""
    if rows.weight @ (1 - rows.correct) < limit.level * rows.weight.sum():
        warn(
            f"For {layout.name(limit)}: max_risk={limit.level} is met by answering every "
            "row with that class, however unlikely it is, so it gets all the rows that the "
            "other limits leave. If the class needs no limit, leave it out of the dict."
        )


def warn_of_no_low_cut() -> None:
    """Warn that a limit asks for a low cut on a confidence that is no chance."""
    warn(
        "A max_risk above 0.5 lets a class be answered below a chance of one half only "
        'with confidence="max_proba". Here it is answered only where it is likelier.'
    )


def missed_classes(
    true: np.ndarray, codes: np.ndarray, weight: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return the (K,) mask of the rare classes of which most rows get a wrong answer.

    A class is rare if it has under half of an even share of the rows. The arrays are
    (n_rows,), and a code of `n_classes` is an abstention.
    """
    n_rows, support, _, wrong = _outcomes(true, codes, weight, n_classes)
    is_rare = support < weight.sum() / n_classes / 2
    return is_rare & (wrong > support / 2) & (n_rows >= _FEWEST_ROWS)


def _outcomes(
    true: np.ndarray, codes: np.ndarray, weight: np.ndarray, n_classes: int
) -> list[np.ndarray]:
    """Return each class's count of rows, and the weights of all, right and wrong rows."""
    is_right = codes == true
    is_wrong = (codes < n_classes) & ~is_right
    return [
        np.bincount(true, counted, minlength=n_classes)[:n_classes]
        for counted in (weight > 0, weight, weight * is_right, weight * is_wrong)
    ]


def warn_of_missed_classes(
    rows: ScoredRows, codes: np.ndarray, kind: str, limits: Limits, layout: Layout
) -> None:
    """Warn of true classes that the target, of this `kind`, lets be answered wrongly.

    `codes` are the decisions on the held-out `rows`.
    """
    if kind == "threshold" or np.isnan(rows.correct).any():
        return  # The user chose the threshold, or gave no labels.
    n_classes = len(layout.classes)
    n_rows, support, right, wrong = _outcomes(rows.true, codes, rows.weight, n_classes)
    hardly_ever = right <= _HARDLY_EVER * support

    missed = missed_classes(rows.true, codes, rows.weight, n_classes)
    risks = [limit for limit in limits if limit.kind == "max_risk"]
    if risks:
        # The user has set the precision of these classes, and so accepts some misses.
        missed[[limit.label for limit in risks if limit.label is not None]] = False
        # A limit on the risk also misleads about a class that gets only wrong answers.
        tolerated = max(_HARDLY_EVER, *(limit.level for limit in risks))
        missed |= hardly_ever & (wrong > tolerated * support) & (n_rows >= _FEWEST_ROWS)
    for limit in limits:
        if limit.kind == "max_miss":
            missed[limit.label] = False
    missed &= ~layout.never_answer
    if not missed.any():
        return

    worst, *others = sorted(np.flatnonzero(missed), key=lambda k: -wrong[k] / support[k])
    label = layout.classes[worst]
    if right[worst] == 0:
        how_often = "never"
    elif hardly_ever[worst]:
        how_often = "hardly ever"
    else:
        how_often = "seldom"
    message = (
        f"The class {label!r} is {how_often} given as an answer, and "
        f"{wrong[worst] / support[worst]:.0%} of its held-out rows get a wrong one."
    )
    if others:
        message += f" So it is for {shown([layout.classes[k] for k in others])}."
    if kind == "max_miss":
        message += " max_miss does not name it."
    else:
        message += f" {kind} allows that, since it counts all answers together."
    warn(f"{message} To limit it, give ThresholdAbstainer max_miss={{{label!r}: 0.1}}.")


def warn_of_percentages(threshold: Level) -> None:
    """Warn of a threshold that no confidence between 0 and 1 can reach."""
    if isinstance(threshold, Mapping):
        for level in threshold.values():
            warn_of_percentages(level)
    elif 2 < threshold < np.inf:  # Up to 2, it is a common way to say "never".
        warn(
            f"threshold={threshold:g} abstains on every row that it applies to, since a "
            "confidence lies between 0 and 1. For 80%, give 0.8. To abstain on purpose, "
            "give inf."
        )
