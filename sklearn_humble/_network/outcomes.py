"""How the rows of each class fared, which `history_` and the warnings of a fit report."""

from typing import NamedTuple

import numpy as np


class Outcomes(NamedTuple):
    """The (K,) total weights of each true class's rows, by what the model did with them."""

    wrong: np.ndarray
    right: np.ndarray
    abstained: np.ndarray

    @classmethod
    def of_rows(
        cls,
        y: np.ndarray,
        is_right: np.ndarray,
        is_abstained: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
    ) -> "Outcomes":
        """Add up rows. `is_right` does not matter for those that are abstained on."""
        field = np.where(is_abstained, 2, is_right)  # 0 is wrong, 1 right, 2 abstained.
        cells = field * n_classes + y
        totals = np.bincount(cells.ravel(), weight.ravel(), 3 * n_classes)
        return cls(*totals.reshape(3, n_classes))

    @classmethod
    def of_decisions(
        cls, y: np.ndarray, codes: np.ndarray, weight: np.ndarray, n_classes: int
    ) -> "Outcomes":
        """Add up rows whose decisions are class numbers, or K for an abstention."""
        return cls.of_rows(y, codes == y, codes == n_classes, weight, n_classes)

    @property
    def answered(self) -> np.ndarray:
        return self.wrong + self.right

    @property
    def support(self) -> np.ndarray:
        return self.answered + self.abstained
