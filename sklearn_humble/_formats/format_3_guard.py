"""The guard and the monitor, from format 3 to format 4."""

import numpy as np

from .._inputs.types import State

_INDICATOR = 0.5**0.5  # The value of a category's own column in a point.


def upgrade(state: State, classes: set[str]) -> State:
    """The guard held rows, and the monitor held dicts."""
    if "_neighbors" in state:
        state["_neighbors"] = _neighbors(state["_neighbors"])
    if "DriftMonitor" in classes:
        tests = state["_tests"].items()
        state["_tests"] = {event: test | {"__type__": "_RateTest"} for event, test in tests}
        state["_tally"] = state["_tally"] | {"__type__": "_BlockCounts"}
    return state


def _neighbors(old: State) -> State:
    """The points were the training rows themselves, with their categories as codes."""
    space, points, codes = dict(old["space"]), old["values"], old["codes"]

    # Only the columns that rose with time had an anchor and a leeway.
    rising = space.pop("rising")
    anchor, leeway = np.zeros((2, len(space["center"])))
    anchor[rising], leeway[rising] = space.pop("latest"), space.pop("leeway")

    # Each code of each category gets a column of its own. The code -1 means rare.
    pairs = [
        (k, code) for k, own in enumerate(codes.T) for code in range(-1, int(own.max()) + 1)
    ]
    places, levels = np.array(pairs, np.intp).reshape(-1, 2).T
    if pairs:
        points = np.hstack([points, _INDICATOR * (codes[:, places] == levels)])
    indicators = np.array([space.pop("categories")[places], levels], np.intp)

    space |= {"anchor": anchor, "leeway": leeway, "indicators": indicators}
    return {
        "__type__": "Neighbors",
        "space": space | {"__type__": "Space"},
        "stored": points,
        "repeated": np.empty(0, np.float32),
        "n_neighbors": old["n_neighbors"],
    }
