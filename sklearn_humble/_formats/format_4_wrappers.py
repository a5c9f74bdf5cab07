"""The wrappers, from format 4 to format 5."""

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    return state
