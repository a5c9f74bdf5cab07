"""The network and the ensemble, from format 4 to format 5."""

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if classes & {"HumbleMLPClassifier", "HumbleEnsembleClassifier"}:
        state.setdefault("gamma", 0.7)  # The default was left out.
    return state
