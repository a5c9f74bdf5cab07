"""What people have said of the rows of a pile.

Inside the job a class is a *code*: its place in `PileLabels.classes`.
"""

from dataclasses import dataclass

import numpy as np

from ..._inputs.labels import check_same_type
from ..._inputs.names import Names, warn_of_lookalikes
from ..._inputs.plain import saved

UNKNOWN = -1  # The code of a row that has no label, or no guess.


@saved
@dataclass
class PileLabels:
    """The classes so far, and people's labels."""

    classes: np.ndarray  # (n_classes,), in the order in which they came
    codes: np.ndarray  # (n_rows,)
    n_labelled: int = 0

    def take(self, rows: np.ndarray, codes: np.ndarray) -> bool:
        """Store labels for distinct rows, and tell whether any corrects an earlier one."""
        before = self.codes[rows]
        is_new = before == UNKNOWN
        is_correction = ~is_new & (before != codes)
        self.codes[rows] = codes
        self.n_labelled += int(is_new.sum())
        return bool(is_correction.any())


def encode(y: np.ndarray, classes: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, followed by any new ones in y, and each label's code."""
    if len(classes):
        check_same_type(y, classes, name, "the labels so far")
    is_new = Names(classes.tolist()).places(y.tolist()) == len(classes)
    if is_new.any():
        new = np.array(sorted(set(y[is_new].tolist())), dtype=y.dtype)
        warn_of_lookalikes(new.tolist(), name)
        if len(classes):
            new = np.concatenate([classes, new])
        classes = new
    return classes, Names(classes.tolist()).places(y.tolist())
