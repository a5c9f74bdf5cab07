"""Notice when the labels that were asked for stop coming.

Each array has an entry for the reviews and one for the audits, since either may stop alone.
"""

import numpy as np

from .._inputs.types import State

_KINDS = "reviews", "audits"
_PATIENCE, _FEWEST_ASKED = 3000, 30  # rows, and labels


def new_silence() -> State:
    """Return the state of a queue that has asked for nothing."""
    return {name: np.zeros(2, np.int64) for name in ("n_rows", "n_asked", "delay")}


def after_asking(silence: State, n_rows: int, n_asked: list[int]) -> State:
    """Count a batch. Rows count only from the first label that is asked for."""
    asked = silence["n_asked"] + n_asked
    return silence | {"n_rows": silence["n_rows"] + n_rows * (asked > 0), "n_asked": asked}


def after_labels(silence: State, audited: np.ndarray, delays: np.ndarray) -> State:
    """Count labels that came so many rows late."""
    silence = {name: values.copy() for name, values in silence.items()}
    for kind in np.unique(audited).astype(int):
        silence["n_rows"][kind] = silence["n_asked"][kind] = 0
        silence["delay"][kind] = np.median(delays[audited == kind])
    return silence


def overdue(silence: State) -> list[str]:
    """Name the kinds of label that have stayed away far longer than they last took."""
    late = silence["n_rows"] > np.maximum(_PATIENCE, 3 * silence["delay"])
    return [_KINDS[k] for k in np.flatnonzero(late & (silence["n_asked"] >= _FEWEST_ASKED))]
