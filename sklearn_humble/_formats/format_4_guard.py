"""The guard, the monitor and a model's own rows, from format 4 to format 5."""

import numpy as np

from .._inputs.types import State
from .schema_1_fingerprints import upgrade_fingerprints


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if state.get("_own_rows") is not None:
        state["_own_rows"] = _sealed_rows(state["_own_rows"])
    if "_neighbors" in state:  # The first gap in a column counted as any other.
        gaps = {"gap": 1.0, "gap_codes": np.zeros((2, 0), np.intp)}
        neighbors = state["_neighbors"]
        state["_neighbors"] = neighbors | {"space": neighbors["space"] | gaps}
    if "DriftMonitor" in classes:
        state["_tally"] = _block_sums(state["_tally"])
    return state


def _block_sums(tally: State) -> State:
    """The monitor had (blocks so far, 4) counts of its own, and has (4, 512) sums."""
    sums = np.zeros((4, 512))
    sums[:, : len(tally["counts"])] = tally["counts"].T
    return {"__type__": "BlockSums", "block_size": tally["block_size"], "sums": sums}


def _sealed_rows(own_rows: State) -> State:
    """The hashes were open, and could be solved for the rows."""
    sealed = upgrade_fingerprints(own_rows["hashes"].view(np.int64).tolist())
    return own_rows | {"hashes": np.array(sorted(sealed), np.uint64), "is_format_4": True}
