"""Two classes, as a clinician judges a test: three zones, and the accuracy of each cut."""

from dataclasses import dataclass

import numpy as np

from ...metrics._intervals import Share
from .cases import Cases

_SENSITIVITIES = np.array([0.99, 0.95, 0.9, 0.75, 0.5, 0.25])  # of the other cuts


@dataclass(frozen=True)
class Accuracy:
    """The accuracy of a test that calls some rows positive, and all others negative."""

    sensitivity: Share
    specificity: Share
    positive_predictive_value: Share
    negative_predictive_value: Share

    @classmethod
    def of(cls, cases: Cases, is_called: np.ndarray) -> "Accuracy":
        is_positive = cases.truth == cases.positive
        return cls(
            sensitivity=cases.share(is_called, among=is_positive),
            specificity=cases.share(~is_called, among=~is_positive),
            positive_predictive_value=cases.share(is_positive, among=is_called),
            negative_predictive_value=cases.share(~is_positive, among=~is_called),
        )


@dataclass(frozen=True)
class Zone:
    """The rows that got one decision."""

    of_all: Share
    of_positives: Share
    of_negatives: Share
    prevalence: Share  # The share of the zone's rows that are positive.
    chances: tuple[float, float] | None  # The least and the greatest that the model gave.

    @classmethod
    def of(cls, cases: Cases, is_in: np.ndarray, chance: np.ndarray) -> "Zone":
        is_positive = cases.truth == cases.positive
        # An unfamiliar row is referred whatever its chance, and would hide the cuts.
        is_familiar = ~cases.decisions.opinion.unfamiliar
        chances, seen = None, chance[is_in & is_familiar & (cases.weight > 0)]
        if len(seen):
            chances = seen.min(), seen.max()
        return cls(
            of_all=cases.share(is_in),
            of_positives=cases.share(is_in, among=is_positive),
            of_negatives=cases.share(is_in, among=~is_positive),
            prevalence=cases.share(is_positive, among=is_in),
            chances=chances,
        )


@dataclass(frozen=True)
class Triage:
    """Accuracy among the answered rows alone would flatter a model, so every row counts.

    A referral is not ruled out, so it is positive for `ruling_out`. It is not ruled in
    either, so it is negative for `ruling_in`.
    """

    positive: int
    prevalence: Share
    ruled_out: Zone
    referred: Zone
    ruled_in: Zone
    ruling_out: Accuracy
    ruling_in: Accuracy
    other_cuts: dict[float, Accuracy]  # Empty if the model treats both classes alike.

    @classmethod
    def of(cls, cases: Cases) -> "Triage | None":
        """Return None unless there are two classes."""
        if cases.positive is None:
            return None
        proba, codes = cases.decisions.opinion.proba, cases.decisions.codes
        chance = proba[:, cases.positive]
        is_ruled_in = codes == cases.positive
        is_ruled_out = cases.answered & ~is_ruled_in

        other_cuts = {}
        has_limit_by_class = any(limit.label is not None for limit in cases.limits)
        answers_the_less_likely = (cases.answered & (codes != proba.argmax(axis=1))).any()
        if has_limit_by_class or answers_the_less_likely:
            for cut in _round_cuts(chance[cases.truth == cases.positive]):
                other_cuts[cut] = Accuracy.of(cases, chance >= cut)
        return cls(
            positive=cases.positive,
            prevalence=cases.share(cases.truth == cases.positive),
            ruled_out=Zone.of(cases, is_ruled_out, chance),
            referred=Zone.of(cases, ~cases.answered, chance),
            ruled_in=Zone.of(cases, is_ruled_in, chance),
            ruling_out=Accuracy.of(cases, ~is_ruled_out),
            ruling_in=Accuracy.of(cases, is_ruled_in),
            other_cuts=other_cuts,
        )


def _round_cuts(chances_of_positives: np.ndarray) -> list[float]:
    """Return rising cuts of two digits, which a reader can use just as they are written."""
    if not len(chances_of_positives):
        return []
    cuts = np.quantile(chances_of_positives, 1 - _SENSITIVITIES, method="inverted_cdf")
    return sorted({float(f"{cut:.2g}") for cut in cuts})
