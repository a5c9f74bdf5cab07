"""The thresholds that a rule decides by, and the scale of confidence that they lie on.

As a rule, a row is answered with its likeliest class if its confidence reaches that class's
threshold. With two classes, one of them may instead have a *low cut*: it is answered
wherever its own chance reaches its threshold, though that is under one half. So a rare
illness is ruled in above one cut on its risk and ruled out below another. Where the two
cuts cross, the low one wins.
"""

from typing import NamedTuple

import numpy as np

from .decisions import Confidence, confidences

NO_CLASS = -1
# A threshold that is this far above a confidence keeps out the rows that have it.
JUST_ABOVE = 1e-12


class Cuts(NamedTuple):
    """A threshold for each group and class. Without `by` there is one group."""

    table: np.ndarray  # (n_groups, K)
    low_class: np.ndarray  # (n_groups,) the class with a low cut, or NO_CLASS

    def choose(self, proba: np.ndarray, group: np.ndarray | int) -> np.ndarray:
        """Return the class that each row is answered with, if it is answered."""
        likeliest = proba.argmax(axis=1)
        low_class = self.low_class[group]
        chance = proba[np.arange(len(proba)), low_class]
        reaches = (low_class != NO_CLASS) & (chance >= self.table[group, low_class])
        return np.where(reaches, low_class, likeliest)


class Scale(NamedTuple):
    """What is known of a measure of confidence. The defaults fit any score."""

    blind_guess: float = -np.inf  # The least confidence, that of flat probabilities.
    floor: float = -np.inf  # The laxest threshold that may be chosen.
    is_binary_chance: bool = False  # Whether it is the chance of one of two classes.

    @classmethod
    def of(
        cls, confidence: str | Confidence, n_classes: int, gamma: float | None = None
    ) -> "Scale":
        """Describe a confidence. `gamma` is given if the objective is the target."""
        if callable(confidence):
            return cls()  # It may rank flat probabilities anywhere.
        is_chance = confidence == "max_proba"
        blind_guess = 1 / n_classes if is_chance else 0.0
        # A blind guess is not answered, even if every row seen was worth answering. The
        # exception is an abstention that is worth still less than a guess.
        guessing_pays = n_classes == 1 or (gamma is not None and gamma <= 1 / n_classes)
        floor = -np.inf
        if not guessing_pays:
            flat = np.full((1, n_classes), 1 / n_classes)
            floor = float(confidences(confidence, flat)[0]) + JUST_ABOVE
        return cls(blind_guess, floor, is_chance and n_classes == 2)

    def readable(self, thresholds: np.ndarray) -> np.ndarray:
        """Return thresholds for users: the laxest is shown as the least confidence.

        With two classes that is 0.5, in the place of -inf or 0.500000000001.
        """
        is_laxest = (thresholds == -np.inf) | (thresholds == self.floor)
        return np.where(is_laxest, self.blind_guess, thresholds)
