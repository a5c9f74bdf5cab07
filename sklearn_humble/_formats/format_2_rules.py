"""From format 2 to format 3: limits on misses, and costs that depend on the row."""

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Add what the wrappers of release 0.2.0 lack."""
    if "ThresholdAbstainer" in classes:
        state["max_miss"] = None
    if "CostAbstainer" in classes and "costs_" in state:
        state["_amounts"], state["_cost_functions"] = [], [None, None]
    return state
