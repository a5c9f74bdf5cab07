"""The guard and the monitor, from format 3 to format 4."""

import numpy as np

from .._guard.neighbors import Neighbors
from .._guard.space import INDICATOR, Space
from .._inputs.plain import from_plain
from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """The guard held rows, and the monitor held dicts."""
    if "_neighbors" in state:
        state["_neighbors"] = _neighbors(state["_neighbors"])
    return _monitor(state, classes)


def _neighbors(old: State) -> Neighbors:
    """The points were the training rows themselves, with their categories as codes."""
    space, values, codes = dict(old["space"]), old["values"], old["codes"]
    anchor, leeway = np.zeros((2, len(space["center"])))
    rising, categories = space.pop("rising"), space.pop("categories")
    anchor[rising], leeway[rising] = space.pop("latest"), space.pop("leeway")
    pairs = [
        (k, code) for k, own in enumerate(codes.T) for code in range(-1, int(own.max()) + 1)
    ]
    places, levels = np.array(pairs, np.intp).reshape(-1, 2).T
    if pairs:
        values = np.hstack([values, INDICATOR * (codes[:, places] == levels)])
    indicators = np.array([categories[places], levels], np.intp)
    return Neighbors(
        Space(**space, anchor=anchor, leeway=leeway, indicators=indicators),
        stored=values,
        repeated=np.empty(0, np.float32),
        n_neighbors=old["n_neighbors"],
    )


def _monitor(state: State, classes: set[str]) -> State:
    """The monitor's tests and counts were dicts."""
    if "DriftMonitor" not in classes:
        return state
    tests = {event: t | {"__type__": "_RateTest"} for event, t in state["_tests"].items()}
    tally = state["_tally"] | {"__type__": "_BlockCounts"}
    return state | from_plain({"_tests": tests, "_tally": tally})
