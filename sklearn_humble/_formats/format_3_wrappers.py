"""The wrappers and their labels, from format 3 to format 4."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch

from .._inputs.plain import from_plain
from .._inputs.types import State
from .._rules.limits import Limit, Limits, Target, read_limits

# The attributes that held users' labels. Formats 2 and 3 encoded them in their own way.
_BY_LABEL = {
    "ThresholdAbstainer": (
        "threshold",
        "coverage",
        "max_risk",
        "max_miss",
        "threshold_",
        "_chosen",
        "_groups",
    ),
    "CostAbstainer": ("abstain_cost", "cost_matrix"),
    "CascadeAbstainer": ("costs", "thresholds_", "shares_"),
}
_LIBRARIES = dict.fromkeys(["datetime", "date", "time", "timedelta"], "datetime")
_LIBRARIES["Decimal"] = "decimal"


def with_labels_decoded(state: State, version: int, classes: set[str]) -> State:
    """Return state of format 1, 2 or 3 with its labels as the user gave them."""
    if version == 1:
        return state
    names = [name for kind in classes for name in _BY_LABEL.get(kind, ())]
    if version == 3:
        names.append("class_weight")
    return state | {name: _decoded(state[name]) for name in names if name in state}


def _decoded(value: Any) -> Any:
    """A dict, date or frame was saved as a dict of one entry, which named its type."""
    if type(value) in (list, tuple):
        return type(value)(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    ((name, arguments),) = value.items()
    if name == "pairs":
        return dict(_decoded(arguments))
    kind = f"{_LIBRARIES.get(name, 'pandas')}.{name}"
    return from_plain({"__type__": kind, "arguments": _decoded(arguments)})


def upgrade(state: State, classes: set[str]) -> State:
    """Operating points were dicts, and limits were only parameters."""
    if "BaseAbstainer" in classes and state.get("gamma") == 0.7:
        del state["gamma"]  # It is taken for the default, which is not saved.
    if isinstance(state.get("estimator_"), dict):
        state["estimator_"] = from_plain({"__type__": "Precomputed", **state["estimator_"]})
    if "ThresholdAbstainer" in classes:
        state["calibration"] = "split"
        if "threshold_" in state:
            point = Bunch(threshold=state["threshold_"], **state["operating_point_"])
            state["operating_point_"] = point
            state["_limits"] = _limits(state, [state["estimator"]])
    if "CascadeAbstainer" in classes:
        state["on_error"] = "raise"
        if "thresholds_" in state:
            state["operating_point_"] = Bunch(**state["operating_point_"])
            state["_chosen"] = np.array(list(state["thresholds_"].values()), float)
            state["_limits"] = _limits(state, [stage for _, stage in state["stages"]])
    if "ReviewerAbstainer" in classes and "classes_" in state and state["coverage"]:
        budget = Limit("min_coverage", float(state["coverage"]))
        state["_limits"] = Limits([budget], calibration="folds")
    return state


def _limits(state: State, models: list) -> Limits:
    """The limits were not kept, so they are read from the parameters."""
    classes, groups = state["classes_"].tolist(), state.pop("_groups", None)
    levels = {name: state.get(name) for name in ("coverage", "max_risk", "max_miss")}
    with suppress(ValueError):  # The parameters may have been changed since the fit.
        target = Target.of(0, state["delta"], **levels)
        calibration = "split" if target.is_guarantee else "folds"
        if all(isinstance(model, FrozenEstimator | str) for model in models):
            calibration = "given"
        never = state["_never_answer"]
        return Limits(
            read_limits(classes, groups, never_answer=never, strict=True, **target.levels),
            groups,
            target.delta,
            calibration,
            n_rows=state["operating_point_"]["n_rows"],
            targets=target.levels,
        )
    return Limits(groups=groups)
