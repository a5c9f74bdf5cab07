"""The network and the ensemble, from format 4 to format 5."""

import numpy as np

from .._inputs.types import State
from .schema_1_fingerprints import upgrade_fingerprints


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if classes & {"HumbleMLPClassifier", "HumbleEnsembleClassifier"}:
        state.setdefault("gamma", 0.7)  # The default was left out.
    if "_training" in state:
        training = dict(state["_training"])
        for record, field in ("seen", "hashes"), ("held_out", "keys"):
            if old := training[record]:
                training[record] = old | {field: _sealed(old[field])}
        state["_training"] = training
    return state


def _sealed(hashes: np.ndarray) -> np.ndarray:
    """The rows' hashes were saved whole, and could be solved for the rows."""
    return np.array(upgrade_fingerprints(hashes.astype(np.int64).tolist()), np.uint64)
