"""The report on a model. Its readers say "case" for a row, and "refer" for abstain."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.utils import Bunch

from .._estimator.base import DEFAULT_GAMMA
from .._inputs.checks import blaming
from .._inputs.groups import By, distinct_groups, group_codes, read_by
from .._inputs.labels import encode, positions
from .._inputs.names import Names
from .._inputs.types import Estimator, Features, Labels, Weights
from .._inputs.weights import check_weights
from .._rules.decisions import Reason
from .._wrapping.nesting import (
    actual_costs,
    are_training_rows,
    gamma_of,
    group_codes_of,
    limits_of,
    outermost,
    thresholds_of,
)
from .._wrapping.periods import Timeline, check_rows, measure_limits
from .._wrapping.reading import decisions_of, predicted_codes
from ..metrics import risk_coverage_curve
from ..metrics._difference import Mean, figures, paired_difference
from ..metrics._intervals import LEVEL, Share, shares_by
from . import _html as html
from ._html import counted, level, names, note, percent, section, soft, table, with_range
from ._promises import (
    Finding,
    kind_of_promise,
    promise_table,
    thresholds_in_words,
)

_BUDGETS = (0, 0.05, 0.1, 0.2, 0.3, 0.5)
_SAME_BUDGET = 0.01  # A budget this near to the model's own is not listed beside it.
_FEW = 4  # The most classes or columns that a sentence or a table's head names.
_MOST_PERIODS, _MOST_BINS = 6, 8
_ROWS_PER_POINT = 50  # of a chart. With fewer, the ranges are too wide to show anything.
_LEAST_REFERENCE = 30  # A smaller group would often be the best-treated one by chance.
_FIGURES = {"objective": "Score", "coverage": "Cases answered", "risk": "Wrong answers"}
_WHY = {
    Reason.UNSURE: "The model is not sure enough",
    Reason.UNFAMILIAR: "The case is unlike those the model learnt from",
    Reason.NEVER_ANSWER: "The likeliest class is one that is never given as an answer",
    Reason.COST: "An answer is expected to cost more than a review",
    Reason.REVIEWER: "A reviewer is expected to do better",
    Reason.ERROR: "A stage of the model failed",
}
_CAUTION = (
    f"A range shows how far a figure may be off by chance (a {LEVEL:.0%} interval). Fewer "
    "cases give a wider range. The figures hold only if the model had not seen these "
    "cases, and future cases are like them. Errors that people make on referred cases are "
    "not counted."
)


class Cases:
    """Labelled rows, and what a model decided on them. The arrays are (n_rows,)."""

    def __init__(
        self, model: Estimator, X: Features, y: Labels, sample_weight: Weights
    ) -> None:
        self.model, self.X, self.y = model, X, check_rows(X, y)
        self.is_weighted = sample_weight is not None
        self.weight = check_weights(sample_weight, len(self.y))
        self.decisions = decisions_of(model, X)
        self.limits = limits_of(model)
        self.are_training_rows = are_training_rows(model, X)

        self.known = np.asarray(outermost(model).model.classes_)
        self.truth = encode(self.y, self.known)
        # Labels that the model never learnt come last, where no answer can match them.
        new = self.truth == len(self.known)
        classes = [*self.known.tolist(), *np.unique(self.y[new]).tolist()]
        self.truth[new] = positions(self.y[new], np.array(classes, dtype=object))
        self.class_names = names(classes)

        self.every = np.ones(len(self.y), dtype=bool)
        self.answered = self.decisions.reason == Reason.ANSWERED
        # The answer, or for an abstention the likeliest class that may be given.
        opinion = self.decisions.opinion
        likeliest = np.where(opinion.never_answer, -1, opinion.proba).argmax(axis=1)
        self.guess = np.where(self.answered, self.decisions.codes, likeliest)
        self.guess_is_wrong = self.guess != self.truth
        self.wrong = self.answered & self.guess_is_wrong

    def share(self, hit: np.ndarray, among: np.ndarray | None = None) -> Share:
        return self.shares(np.zeros_like(self.truth), 1, hit, among)[0]

    def shares(
        self,
        keys: np.ndarray,
        n_keys: int,
        hit: np.ndarray,
        among: np.ndarray | None = None,
    ) -> list[Share]:
        among = self.every if among is None else among
        return shares_by(keys, n_keys, hit, among, self.weight)


@dataclass(frozen=True)
class _Breakdown:
    """The referrals and errors of each class or group."""

    names: list[str]
    referred: list[Share]
    risk: list[Share]

    @classmethod
    def of(cls, cases: Cases, keys: np.ndarray, names: list[str]) -> "_Breakdown":
        referred = cases.shares(keys, len(names), ~cases.answered)
        return cls(
            names, referred, cases.shares(keys, len(names), cases.wrong, cases.answered)
        )

    def line(self, i: int) -> list[str]:
        referred, risk = self.referred[i], self.risk[i]
        n_rows = f"{referred.n_rows:,}"
        return [self.names[i], n_rows, with_range(referred, "no cases"), with_range(risk)]

    def worst(self, plural: str, n_lines: int, *more: list[float]) -> tuple[list[int], str]:
        """Return the ones to list, and a remark on those that are left out.

        The errors, the referrals and any more scores take turns to name their worst. Shares
        go by the low end of their range, so that one error in two cases does not lead.
        """
        lows = [[share.low for share in shares] for shares in (self.risk, self.referred)]
        scores = np.nan_to_num([*lows, *more], nan=-1)
        occurs = scores.max(axis=0) >= 0
        turns = np.argsort(-scores, axis=1, kind="stable").T.ravel()
        shown = list(dict.fromkeys(turns[occurs[turns]].tolist()))[:n_lines]
        shown.sort(key=lambda i: -np.nan_to_num(self.risk[i].value))
        if len(shown) == occurs.sum():
            return shown, ""
        remark = (
            f"These {len(shown)} of the {occurs.sum():,} {plural} most clearly fare badly. "
            "Being picked from many, they may look worse than they are."
        )
        if n_silent := sum(share.value == 1 for share in self.referred):
            remark += f" In {n_silent:,} of the {plural}, every case is referred."
        return shown, remark


def model_sections(cases: Cases, by: By | Labels, baseline: Estimator) -> list[str]:
    """Return the page's sections, in order."""
    labels = None if by is None else read_by(by, cases.X)
    groups = [] if labels is None else distinct_groups(labels)
    classes = _Breakdown.of(cases, cases.truth, cases.class_names)
    # Classes and groups share the lines of one table.
    half = html.MOST_LINES // 2
    class_lines = html.MOST_LINES - min(len(groups), half)
    group_lines = html.MOST_LINES - min(len(classes.names), half)
    sections = [
        html.alert(_alerts(cases, classes)),
        _promised(cases),
        "" if baseline is None else _against_baseline(cases, baseline),
        _summary(cases),
        _over_time(cases),
        html.side_by_side(_against_simple_rules(cases), _calibration(cases)),
        _reasons(cases),
        _budgets(cases),
        _classes(cases, classes, class_lines),
    ]
    if labels is not None:
        name = by if isinstance(by, str) else getattr(by, "name", None)
        heading = names([name])[0] if isinstance(name, str) and name else "Group"
        codes = group_codes(labels, groups)
        sections.append(_groups(cases, codes, names(groups), heading, group_lines))
    return [*sections, section("How far to trust this", note(_CAUTION))]


def _alerts(cases: Cases, classes: _Breakdown) -> list[str]:
    """Say if these are training rows, and which classes are mostly answered wrongly."""
    alerts = []
    if cases.are_training_rows:
        alerts.append(
            "<b>The model was trained on these cases.</b> It looks better on them than it "
            "will on new ones, so this page gives no verdict. Make it again from cases "
            "that the model has not seen."
        )
    risk = np.array([share.value for share in classes.risk])
    # Any answer to a class that is never given is wrong, so there all its cases count.
    never = np.flatnonzero(cases.decisions.opinion.never_answer)
    risk[never] *= [1 - classes.referred[k].value for k in never]
    failing = sorted(np.flatnonzero(risk > 0.5), key=lambda k: -classes.risk[k].low)
    for k in failing[:_FEW]:
        referred, errors = classes.referred[k], classes.risk[k]
        n_right = errors.n_rows - errors.n_hits
        alerts.append(
            f"<b>Unless they are referred, cases of “{classes.names[k]}” are mostly "
            "answered wrongly.</b> Of "
            f"{counted(referred.n_rows, 'such case')}, the model gets "
            f"{f'{n_right:,}' if n_right else 'none'} right and {errors.n_hits:,} wrong, "
            f"and refers {referred.n_hits:,}."
        )
    if rest := [f"“{classes.names[k]}”" for k in failing[_FEW:]]:
        alerts.append(f"So are the cases of {html.listed(rest)}.")
    return alerts


def _promised(cases: Cases) -> str:
    heading, limits = "What was promised", cases.limits
    thresholds = thresholds_in_words(thresholds_of(cases.model))
    if not limits.items:
        words = "<p>The model was given no budget and no error limit.</p>"
        return section(heading, words, note(thresholds))
    group = group_codes_of(cases.model, cases.X)
    n_classes, codes = len(cases.known), cases.decisions.codes
    shares = measure_limits(limits, cases.truth, codes, n_classes, group, cases.weight)
    group_names = names(limits.groups or [])
    findings = []
    for limit, share in zip(limits, shares, strict=True):
        label = None if limit.label is None else cases.class_names[limit.label]
        in_group = None if limit.group is None else group_names[limit.group]
        findings.append(Finding(limit, share, label, in_group))
    kind, obstacle = kind_of_promise(limits), ""
    if cases.is_weighted and not limits.weighted:
        kind += " It was set without weights, and is judged here with them."
    if cases.are_training_rows:
        obstacle = "the model was trained on these cases"
    elif limits.weighted and not cases.is_weighted:
        obstacle = (
            "the promise is about weighted cases, and these came without weights. Pass "
            "them as sample_weight"
        )
    return section(
        heading,
        promise_table(findings, len(cases.y), judge=not obstacle),
        f"<p>There is no verdict, because {obstacle}.</p>" if obstacle else "",
        f"<p>{kind} {thresholds}</p>",
    )


def _against_baseline(cases: Cases, baseline: Estimator) -> str:
    """Say which model is better: by costs if either has them, and else by the objective."""
    if not (hasattr(baseline, "predict") and hasattr(baseline, "classes_")):
        raise TypeError(f"baseline must be a fitted classifier, got {baseline!r}.")
    with blaming("The baseline"):
        classes, codes = np.asarray(baseline.classes_), predicted_codes(baseline, cases.X)
        answered = codes < len(classes)
        wrong = answered & (codes != encode(cases.y, classes))
    gamma = _gamma(cases.model, baseline)
    ours = figures(cases.answered, cases.wrong, gamma, cases.weight)
    theirs = figures(answered, wrong, gamma, cases.weight)
    rows = np.arange(len(codes))
    changes = {key: paired_difference(ours[key], theirs[key], rows) for key in _FIGURES}
    lines = [
        [words, percent(ours[key].value), percent(theirs[key].value), _points(changes[key])]
        for key, words in _FIGURES.items()
    ]
    obstacle = paid = None
    try:
        paid = _costs_of_both(cases, baseline, codes)
    except ValueError:
        obstacle = "the costs do not cover every class of these cases and of both models"
    for who, model in {"baseline": baseline, "model": cases.model}.items():
        if are_training_rows(model, cases.X):
            obstacle = f"the {who} was trained on these cases"
    if paid is None:
        change = changes["objective"]
        is_better, amount = (
            change.low > 0,
            f"{html.in_points(abs(change.difference))[1:]} points",
        )
        amount = f"<b>{amount}</b> of score"
        meaning = (
            "In the score, a right answer earns 100%, a wrong one nothing, and a referral "
            f"{level(gamma)}."
        )
    else:
        new, old, span = paid
        change = paired_difference(new, old, rows, span=span)
        is_better = change.high < 0
        amount = f"<b>{html.amount(abs(change.difference))}</b> a case in costs"
        low, high, middle = (
            html.amount(change[k], "+") for k in ("low", "high", "difference")
        )
        difference = f"{middle} {soft(f'({low} to {high})')}"
        lines[0] = [
            "Cost of a case",
            html.amount(new.value),
            html.amount(old.value),
            difference,
        ]
        meaning = "Both are charged the same costs for errors and for referrals."

    if obstacle:
        verdict = f"There is <b>no verdict</b>, because {obstacle}."
    elif change.low <= 0 <= change.high:
        verdict = "These cases show <b>no clear difference</b> between the two models."
    else:
        word = (
            html.badge("better", html.GOOD) if is_better else html.badge("worse", html.BAD)
        )
        verdict = f"This model is {word} than the baseline, by {amount}."
    name = html.text(type(outermost(baseline).model).__name__)
    return section(
        "Compared with the baseline",
        f"<p>{verdict}</p>",
        table(["Figure", "This model", "Baseline", "Difference (range)"], lines),
        note(f"The baseline is {name}. Shares differ by percentage points. {meaning}"),
    )


def _gamma(model: Estimator, baseline: Estimator) -> float:
    """Return the gamma that the user gave the model, or else the baseline."""
    for gamma in (gamma_of(model), gamma_of(baseline)):
        if gamma is not None and gamma is not DEFAULT_GAMMA:
            return float(gamma)
    return DEFAULT_GAMMA


def _costs_of_both(
    cases: Cases, baseline: Estimator, codes: np.ndarray
) -> tuple[Mean, Mean, np.ndarray] | None:
    """Return what each model pays, and each row's gap between its best and worst action."""
    their_classes = np.asarray(baseline.classes_)
    costs, classes = actual_costs(cases.model, cases.X, cases.y), cases.known
    if costs is None:
        costs, classes = actual_costs(baseline, cases.X, cases.y), their_classes
    if costs is None:
        return None
    paid = []
    for own_classes, own_codes in (
        (cases.known, cases.decisions.codes),
        (their_classes, codes),
    ):
        places = Names(classes.tolist()).places(own_classes.tolist())
        actions = np.append(places, len(classes))[own_codes]
        if (actions == len(classes))[own_codes < len(own_classes)].any():
            raise ValueError("One model gives an answer that the costs do not cover.")
        paid.append(Mean(costs[np.arange(len(costs)), actions], cases.weight))
    return paid[0], paid[1], np.ptp(costs, axis=1)


def _points(change: Bunch) -> str:
    if np.isnan(change.difference):
        return soft("unknown")
    likely = soft(f"({html.in_points(change.low)} to {html.in_points(change.high)})")
    return f"{html.in_points(change.difference)} {likely}"


def _summary(cases: Cases) -> str:
    coverage, risk = cases.share(cases.answered), cases.share(cases.wrong, cases.answered)
    lead = "The model answers <b>none</b> of these cases: it refers all to a person."
    if coverage.value:
        rest = "" if coverage.value == 1 else ", and refers the rest to a person"
        lead = (
            f"The model answers <b>{percent(coverage.value)}</b> of the cases by itself"
            f"{rest}. Of its answers, <b>{percent(risk.value)}</b> are wrong."
        )
    tiles = [
        _tile(coverage, "are answered automatically"),
        _tile(risk, "of those answers are wrong"),
        _tile(cases.share(cases.guess_is_wrong), "wrong if it always answered"),
    ]
    return section("What the model does", f"<p>{lead}</p>", html.tiles(tiles))


def _tile(share: Share, meaning: str) -> tuple[str, str, str]:
    if not share.n_rows:
        return "No answers", "so none can be right or wrong", ""
    detail = (
        f"{share.n_hits:,} of {share.n_rows:,}<br>likely range {html.likely_range(share)}"
    )
    return percent(share.value), meaning, detail


def _over_time(cases: Cases) -> str:
    timeline = Timeline.of(cases.model, cases.X, quiet=True)
    if timeline.times is None:
        return ""
    edges = timeline.edges(int(np.clip(len(cases.y) // _ROWS_PER_POINT, 2, _MOST_PERIODS)))
    keys = np.empty_like(cases.truth)
    for i, (start, stop) in enumerate(pairwise(edges)):
        keys[timeline.order[start:stop]] = i
    ends = np.column_stack([edges[:-1], edges[1:] - 1])
    if timeline.is_dated:
        spans = html.date_spans(timeline.dates(ends))
    else:
        spans = [[f"{time:.12g}" for time in span] for span in timeline.times[ends]]
    periods = _Breakdown.of(cases, keys, [""] * len(spans))
    referred = [share.value for share in periods.referred]
    return html.over_time(
        spans, referred, periods.risk, cases.limits.overall("max_risk").get(None)
    )


def _against_simple_rules(cases: Cases) -> str:
    """Compare with always answering, and with always giving the commonest class."""
    commonest = int(np.bincount(cases.truth, cases.weight).argmax())
    name, other = cases.class_names[commonest], cases.truth != commonest
    rules = {
        "As it is set": (cases.answered, cases.wrong),
        "Always answering": (cases.every, cases.guess_is_wrong),
        f"Always giving “{name}”": (cases.every, other),
    }
    bars = [
        html.outcome_bar(rule, *map(cases.share, (answered & ~wrong, wrong, ~answered)))
        for rule, (answered, wrong) in rules.items()
    ]
    words = (
        f"Always giving the commonest class, “{name}”, is wrong in "
        f"<b>{percent(cases.share(other).value)}</b> of the cases."
    )
    if (risk := cases.share(cases.wrong, cases.answered)).n_rows:
        words += (
            f" On those that the model answers, it is wrong in "
            f"{percent(cases.share(other, cases.answered).value)}, and the model in "
            f"{percent(risk.value)}."
        )
    with suppress(ValueError):  # The costs may not cover a class that is new to the model.
        words += _mean_cost(cases)
    return section("Compared with simple rules", *bars, f"<p>{words}</p>")


def _mean_cost(cases: Cases) -> str:
    costs = actual_costs(cases.model, cases.X, cases.y)
    if costs is None:
        return ""
    paid = Mean(costs[np.arange(len(costs)), cases.decisions.codes], cases.weight)
    least = np.average(costs, axis=0, weights=cases.weight).min()
    return (
        f" A case costs <b>{html.amount(paid.value)}</b> on average. Treating all cases "
        f"alike would cost at least {html.amount(least)}."
    )


def _calibration(cases: Cases) -> str:
    """Draw a reliability diagram: of the rarer of two classes, or else of the errors."""
    proba = cases.decisions.opinion.proba
    error = 1 - proba[np.arange(len(proba)), cases.guess]
    event, stated, happened = "an error", error, cases.guess_is_wrong
    if len(cases.known) == 2:
        rarer = int(np.bincount(cases.truth, minlength=2)[:2].argmin())
        event = f"“{cases.class_names[rarer]}”"
        stated, happened = proba[:, rarer], cases.truth == rarer
    n_bins = int(np.clip(len(stated) // _ROWS_PER_POINT, 2, _MOST_BINS))
    bins = np.searchsorted(np.quantile(stated, np.arange(1, n_bins) / n_bins), stated)
    weights = np.bincount(bins, cases.weight, n_bins)
    filled = np.flatnonzero(weights)
    means = np.bincount(bins, cases.weight * stated)[filled] / weights[filled]
    seen = cases.shares(bins, n_bins, happened)
    highest = min(max(means.max(), *(seen[i].high for i in filled)), 1)
    chart = html.Chart("Chance that the model gave", "How often it happened", highest)
    for tick in chart.ticks:
        chart.tick(tick / chart.top, level(tick))
    chart.dashed_line(0, chart.top, "right on average")
    for i, mean in zip(filled, means, strict=True):
        chart.dot_with_range(mean / chart.top, seen[i])
    words = f"Each dot pools cases with a similar chance of {event}."
    expected = Mean(error, cases.weight * cases.answered).value
    if not np.isnan(expected):
        words += f" The model expected {percent(expected)} of its answers to be wrong."
    figure = chart.svg("Calibration: the chance that the model gave, against the outcome")
    return section("Are its chances calibrated?", figure, note(words))


def _reasons(cases: Cases) -> str:
    heading, reason = "Why cases are referred", cases.decisions.reason
    lines = []
    for code, _ in Counter(reason[~cases.answered].tolist()).most_common():
        why, share = _WHY[Reason(code)], cases.share(reason == code, ~cases.answered)
        if code == Reason.UNFAMILIAR:
            blamed = Counter(cases.decisions.opinion.detail[reason == code]).most_common()
            # The stand-in for a column without a name would tell the reader nothing.
            if columns := [c for c, _ in blamed if not re.fullmatch(r"(x\d+)?", c)]:
                why += " " + soft(f"(most often in {', '.join(names(columns[:_FEW]))})")
        if share.n_hits:
            lines.append([why, f"{share.n_hits:,}", percent(share.value)])
    if not lines:
        return section(heading, "<p>None is referred.</p>")
    return section(heading, table(["Reason", "Cases", "Share"], lines))


def _budgets(cases: Cases) -> str:
    """Show what one threshold on the confidence would give, at other coverages."""
    ranks = np.unique(cases.decisions.confidence, return_inverse=True)[1]
    # Rows that no threshold would answer enter last, together.
    barred = [Reason.UNFAMILIAR, Reason.NEVER_ANSWER, Reason.ERROR]
    ranks[np.isin(cases.decisions.reason, barred)] = -1
    coverage, _, thresholds = risk_coverage_curve(
        ~cases.guess_is_wrong, ranks, sample_weight=cases.weight
    )

    def risks_at(wanted: np.ndarray) -> dict[float, Share]:
        """Tied cases go together, so the coverage may be more than is wanted."""
        steps = np.unique(np.searchsorted(coverage, wanted - 1e-9))
        return {
            coverage[i]: cases.share(cases.guess_is_wrong, ranks >= thresholds[i])
            for i in steps
        }

    own, own_risk = (
        cases.share(cases.answered).value,
        cases.share(cases.wrong, cases.answered),
    )
    options = risks_at(1 - np.array(_BUDGETS))
    options = {c: risk for c, risk in options.items() if abs(c - own) > _SAME_BUDGET}
    lines = []
    for answered, risk in sorted((options | {own: own_risk}).items(), reverse=True):
        referred = percent(1 - answered)
        if answered == own:
            referred = f"<b>{referred}, as it is set</b>"
        lines.append([referred, with_range(risk), f"{risk.n_hits:,}"])

    curve = risks_at(np.linspace(0.1, 1, 37))  # With fewer answers it jumps about.
    risks = list(curve.values())
    highest = np.nanmax([risks[-1].high, own_risk.value, *(risk.value for risk in risks)])
    chart = html.Chart("Cases referred", "Wrong answers", highest)
    for tick in np.linspace(0, 1, 6):
        chart.tick(tick, level(tick))
    chart.curve_with_range([1 - answered for answered in curve], risks)
    if own:
        chart.mark(1 - own, own_risk.value, "As it is set")
    return section(
        "What other review budgets would give",
        note("Each budget refers the cases that the model is least sure of."),
        html.side_by_side(
            chart.svg("The share of wrong answers against the share of cases referred"),
            table(["Cases referred", "Wrong answers (range)", "Errors"], lines),
        ),
    )


def _classes(cases: Cases, classes: _Breakdown, n_lines: int) -> str:
    given = cases.shares(cases.guess, len(classes.names), cases.wrong, cases.answered)
    shown, remark = classes.worst("classes", n_lines, [share.low for share in given])
    limits, lines = cases.limits.overall("max_risk"), []
    for k in shown:
        when_given = with_range(given[k], "never given")
        if k in limits:
            when_given += f"<br>{soft(f'limit {level(limits[k])}')}"
        lines.append([*classes.line(k), when_given])
    header = ["Right answer", "Cases", "Referred", "Answered wrongly", "Wrong when given"]
    meaning = (
        "“Answered wrongly” is among the answered cases that belong to the class. “Wrong "
        "when given” is among the cases where the model gave the class as its answer. "
    )
    return section("Which classes fare worst", table(header, lines), note(meaning + remark))


def _groups(
    cases: Cases, keys: np.ndarray, group_names: list[str], heading: str, n_lines: int
) -> str:
    """Show the share of each answer in each group, and then its referrals and errors."""
    groups = _Breakdown.of(cases, keys, group_names)
    sizes = np.array([share.n_rows for share in groups.referred])
    can_lead = sizes >= min(_LEAST_REFERENCE, sizes.max())
    answers = [k for k, _ in Counter(cases.guess[cases.answered].tolist()).most_common()]
    columns, shortfalls = {}, np.zeros(len(sizes))
    for k in sorted(answers[:_FEW]):
        shares = cases.shares(keys, len(sizes), cases.decisions.codes == k)
        best = max(share.value for share, ok in zip(shares, can_lead, strict=True) if ok)
        columns[f"“{cases.class_names[k]}” (ratio)"] = [
            _with_ratio(s, best) for s in shares
        ]
        if best:
            shortfalls = np.fmax(shortfalls, [1 - share.high / best for share in shares])
    shown, remark = groups.worst("groups", n_lines, shortfalls.tolist())

    meaning = (
        "Each share is of all the group's cases. The ratio compares it with the group that "
        "gets that answer most often, which for a welcome answer is the best-treated group."
    )
    if not can_lead.all():
        meaning += f" Groups of under {_LEAST_REFERENCE} cases are not taken for that one."
    if len(answers) > _FEW:
        meaning += f" These are the {_FEW} commonest of {len(answers):,} answers."
    lines = [[group_names[g], *(column[g] for column in columns.values())] for g in shown]
    treatment = section(
        "Which answers each group gets", table([heading, *columns], lines), note(meaning)
    )
    header = [heading, "Cases", "Referred", "Answered wrongly"]
    errors = section(
        "Which groups fare worst", table(header, map(groups.line, shown)), note(remark)
    )
    return treatment + errors if columns else errors


def _with_ratio(share: Share, best: float) -> str:
    if not (best and share.n_rows):
        return percent(share.value)
    return f"{percent(share.value)} {html.whole(soft(f'({share.value / best:.2f})'))}"
