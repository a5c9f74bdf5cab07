"""The wrappers and their labels, from format 3 to format 4."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._inputs.types import State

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
    """Return state of format 1, 2 or 3 with its labels encoded as format 4 has them."""
    if version == 1:
        return state
    names = [name for kind in classes for name in _BY_LABEL.get(kind, ())]
    if version == 3:
        names.append("class_weight")
    return state | {name: _recoded(state[name]) for name in names if name in state}


def _recoded(value: Any) -> Any:
    """A dict, date or frame was saved as a dict of one entry, which named its type."""
    if type(value) in (list, tuple):
        return type(value)(map(_recoded, value))
    if not isinstance(value, dict):
        return value
    ((name, arguments),) = value.items()
    if name == "pairs":
        return {"__type__": "builtins.dict", "arguments": [_recoded(arguments)]}
    kind = f"{_LIBRARIES.get(name, 'pandas')}.{name}"
    return {"__type__": kind, "arguments": _recoded(arguments)}


def upgrade(state: State, classes: set[str]) -> State:
    """Operating points were dicts, and limits were only parameters."""
    if "BaseAbstainer" in classes and state.get("gamma") == 0.7:
        del state["gamma"]  # It is taken for the default, which format 4 does not save.
    if isinstance(state.get("estimator_"), dict):
        state["estimator_"] = {"__type__": "Precomputed"} | state["estimator_"]
    if "ThresholdAbstainer" in classes:
        state["calibration"] = "split"
        if "threshold_" in state:
            point = {"__type__": "Bunch", "threshold": state["threshold_"]}
            state["operating_point_"] = point | state["operating_point_"]
            state["_limits"] = _limits(state, [state["estimator"]])
    if "CascadeAbstainer" in classes:
        state["on_error"] = "raise"
        if "thresholds_" in state:
            state["operating_point_"] = {"__type__": "Bunch"} | state["operating_point_"]
            thresholds = [value for _, value in _pairs(state["thresholds_"])]
            state["_chosen"] = np.array(thresholds, float)
            state["_limits"] = _limits(state, [stage for _, stage in state["stages"]])
    if "ReviewerAbstainer" in classes and "classes_" in state and state["coverage"]:
        budget = _limit("min_coverage", state["coverage"], None, None)
        state["_limits"] = {"__type__": "Limits", "items": [budget], "calibration": "folds"}
    return state


def _limits(state: State, models: list) -> State:
    """The limits were not kept, so they are read from the parameters."""
    groups = state.pop("_groups", None)
    limits = {"__type__": "Limits", "groups": groups}
    names = [n for n in ("coverage", "max_risk", "max_miss") if state.get(n) is not None]
    if "coverage" in names and len(names) > 1:
        return limits  # No fit allowed this: the parameters have been changed since.
    try:
        items = [limit for name in names for limit in _read(name, state, groups)]
        targets = {name: _as_floats(state[name]) for name in names}
    except (TypeError, ValueError):  # Likewise.
        return limits

    delta = None
    if "max_risk" in names or "max_miss" in names:
        delta = state["delta"]
    if all(isinstance(model, FrozenEstimator | str) for model in models):
        calibration = "given"
    elif delta is None:
        calibration = "folds"
    else:
        calibration = "split"
    return limits | {
        "items": items,
        "delta": delta,
        "calibration": calibration,
        "n_rows": state["operating_point_"]["n_rows"],
        "targets": targets,
    }


def _read(kind: str, state: State, groups: list | None) -> list[State]:
    """Return one parameter's limits. A label that the model lacks raises a ValueError."""
    classes, level = state["classes_"].tolist(), state[kind]
    by_group: list[tuple[int | None, Any]]
    if groups is None:
        by_group = [(None, level)]
    elif _is_by_group(kind, level, classes, groups):
        by_group = [(groups.index(group), own) for group, own in _pairs(level)]
        by_group.sort(key=lambda pair: pair[0] or 0)
    else:
        by_group = [(group, level) for group in range(len(groups))]

    limits = []
    for group, own in by_group:
        if not isinstance(own, dict):
            limits.append(_limit(kind, own, group, None))
            continue
        by_class = {classes.index(label): value for label, value in _pairs(own)}
        if kind != "max_miss":
            never = state["_never_answer"]
            by_class = {k: by_class[k] for k in sorted(by_class) if not never[k]}
        limits += [_limit(kind, value, group, k) for k, value in by_class.items()]
    return limits


def _is_by_group(kind: str, level: Any, classes: list, groups: list) -> bool:
    if not isinstance(level, dict):
        return False
    if kind == "max_miss":
        return all(isinstance(value, dict) for _, value in _pairs(level))
    keys = [key for key, _ in _pairs(level)]
    return kind == "coverage" or any(key in groups or key not in classes for key in keys)


def _limit(kind: str, level: float, group: int | None, label: int | None) -> State:
    fields = {"kind": kind, "level": float(level), "group": group, "label": label}
    return {"__type__": "Limit"} | fields


def _pairs(mapping: State) -> list:
    """Return the (key, value) pairs of an encoded dict or pandas Series."""
    if mapping["__type__"] == "builtins.dict":
        return mapping["arguments"][0]
    values, index = mapping["arguments"][:2]
    if isinstance(index, dict):
        index = index["arguments"][0]
    return list(zip(index, values, strict=True))


def _as_floats(level: Any) -> Any:
    if not isinstance(level, dict):
        return float(level)
    pairs = [(key, _as_floats(value)) for key, value in _pairs(level)]
    return {"__type__": "builtins.dict", "arguments": [pairs]}
