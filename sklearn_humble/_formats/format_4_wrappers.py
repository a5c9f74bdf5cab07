"""The wrappers, from format 4 to format 5."""

from typing import Any

import numpy as np

from .._inputs.types import State

_WITH_GAMMA = {"ThresholdAbstainer", "NoveltyAbstainer", "CascadeAbstainer"}


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if classes & _WITH_GAMMA:
        state.setdefault("gamma", None)  # A gamma that was left out was not saved.
    if "ThresholdAbstainer" in classes and "_thresholds" in state:
        _without_low_cuts(state)
    return state


def _without_low_cuts(state: State) -> None:
    """Only the likeliest class was answered, whatever the thresholds and limits were."""
    state["_low_class"] = np.full(len(state["_thresholds"]), -1)
    if len(state["classes_"]) != 2:
        return
    state["_limits"] = _without_lax_risks(state["_limits"])
    if state["_confidence"] == "max_proba":  # A threshold under a half acted as 0.5.
        for name in ("threshold_", "_chosen"):
            state[name] = _at_least_half(state[name])
        point = state["operating_point_"]
        state["operating_point_"] = point | {"threshold": state["threshold_"]}


def _at_least_half(threshold: Any) -> Any:
    if not isinstance(threshold, dict):
        return max(threshold, 0.5)
    return _as_dict([(key, _at_least_half(value)) for key, value in _pairs(threshold)])


def _without_lax_risks(limits: State) -> State:
    """A class's risk above a half stood for no limit. A queue would now rule it in."""
    risks = [item for item in limits.get("items", []) if item["kind"] == "max_risk"]
    if not any(item["label"] is not None and item["level"] > 0.5 for item in risks):
        return limits

    def strict(by_class: State) -> list:
        return [(label, level) for label, level in _pairs(by_class) if level <= 0.5]

    targets = dict(limits["targets"])
    given = targets.pop("max_risk")
    if any(isinstance(level, dict) for _, level in _pairs(given)):
        kept = []
        for group, level in _pairs(given):
            if not isinstance(level, dict):
                kept.append((group, level))
            elif strict(level):
                kept.append((group, _as_dict(strict(level))))
    else:
        kept = strict(given)
    if kept:
        targets["max_risk"] = _as_dict(kept)
    return limits | {"targets": targets}


def _pairs(mapping: State) -> list:
    """Return the (key, value) pairs of a dict in either of its plain forms."""
    if "__type__" in mapping:
        return mapping["arguments"][0]
    return list(mapping.items())


def _as_dict(pairs: list) -> State:
    return {"__type__": "builtins.dict", "arguments": [pairs]}
