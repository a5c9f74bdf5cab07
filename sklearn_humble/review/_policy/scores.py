"""A model's scores for some rows, and their recalibration stage by stage.

Most models have one stage. A cascade's stages differ in how far they can be trusted, so
each has a recalibration of its own. The first stage has scored every row, and learns from
every label. A later stage's recalibration pools its scores with the first stage's. So a
stage that gives only a label and a coarse confidence adds to what is known of a row, and
hides nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._rules.decisions import Opinion
from . import parameters
from .notes import Notes, log_probabilities
from .recalibration import Recalibration, recalibrate


class Scores(NamedTuple):
    """What a recalibration reads of n rows and K classes. Notes have the same fields."""

    log_p: np.ndarray  # (n, K) by the model, or by a cascade's first stage
    later_log_p: np.ndarray  # (n, K) by the last stage that saw the row; or else (n, 0)
    stage: np.ndarray  # (n,) the number of that stage, from 0
    group: np.ndarray  # (n,)

    @classmethod
    def of_opinion(
        cls,
        opinion: Opinion,
        group: np.ndarray,
        places: np.ndarray,
        n_classes: int,
        unit: float = 1.0,
    ) -> "Scores":
        """Read an opinion. The last three arguments are those of `log_probabilities`."""
        if opinion.first_proba is None or opinion.stage_number is None:
            log_p = log_probabilities(opinion.proba, places, n_classes, unit)
            return cls(log_p, log_p[:, :0], np.zeros(len(group), np.uint8), group)
        log_p = log_probabilities(opinion.first_proba, places, n_classes, unit)
        # No temperature could temper a later stage that claims to be certain.
        later = log_probabilities(opinion.proba + parameters.OUTLIER, places, n_classes)
        return cls(log_p, later, opinion.stage_number, group)

    @classmethod
    def of_notes(cls, notes: Notes) -> "Scores":
        return cls(
            notes["log_p"], notes["later_log_p"], notes["stage"], notes["group"].astype(int)
        )

    def recalibrate(
        self, y: np.ndarray, weight: np.ndarray, half_life: float
    ) -> list[Recalibration]:
        """Fit a recalibration for each stage. The arguments are those of `recalibrate`."""
        fits = [recalibrate(self.log_p, self.group, y, weight, half_life)]
        for stage in range(1, self.stage.max() + 1):
            rows = np.flatnonzero(self.stage == stage)
            if not len(rows):
                fits.append(Recalibration.identity())
                continue
            labels = self.group[rows], y[rows], weight[rows]
            fits.append(
                recalibrate(self.later_log_p[rows], *labels, half_life, self.log_p[rows])
            )
        return fits

    def probabilities(self, fits: Sequence[Recalibration]) -> np.ndarray:
        """Return the (n, K) probabilities, each row's by the fit of its last stage."""
        proba = fits[0].probabilities(self.log_p, self.group)
        for stage in range(1, self.stage.max(initial=0) + 1):
            rows = np.flatnonzero(self.stage == stage)
            fit = fits[stage] if stage < len(fits) else Recalibration.identity()
            fit = fit.widened(self.group.max() + 1, proba.shape[1])
            proba[rows] = fit.probabilities(
                self.later_log_p[rows], self.group[rows], self.log_p[rows]
            )
        return proba
