"""The wrappers, from format 4 to format 5."""

from .._inputs.types import State

_WITH_GAMMA = {"ThresholdAbstainer", "NoveltyAbstainer", "CascadeAbstainer"}


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if classes & _WITH_GAMMA:
        state.setdefault("gamma", None)  # A gamma that was left out was not saved.
    return state
