"""The encoder, from format 4 to format 5."""

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if "_table" in state:  # The guard has a table alone.
        return state | {"_table": _table(state["_table"])}
    if "_encoder" not in state:
        return state
    encoder = dict(state["_encoder"])
    encoder["table"] = _table(encoder["table"])
    if encoder["embedding"] is not None:
        encoder["embedding"] = _embedding(encoder["embedding"])
    return state | {"_encoder": encoder}


def _table(old: State) -> State:
    """A table that reads polars' times as bare integers had a type of its own."""
    table = old | {"__type__": "Table"}
    table["tick_centers"] = table.pop("centers", None)
    return table


def _embedding(old: State) -> State:
    """Its last outputs passed the scaled row through, which is now a block of its own."""
    n_own = len(old["features"])
    return old | {key: old[key][..., :n_own].copy() for key in ("matrix", "low", "high")}
