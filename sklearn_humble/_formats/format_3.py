"""From format 3, of release 0.3.0, to format 4."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch

from .._ensemble.trees import BoostedTrees
from .._guard.neighbors import Neighbors
from .._guard.space import INDICATOR, Space
from .._inputs.plain import from_plain
from .._inputs.types import State
from .._network.predictor import Predictor
from .._network.stack import InputScales
from .._network.train import HeldOutRows, SeenRows, TrainingState
from .._rules.limits import Limit, Limits, Target, read_limits
from . import format_3_encoder, format_3_queue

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

# Ensembles of format 3 hold scikit-learn's boosted trees. Up to version 1.8 their pickles
# name its loss module "_loss", an alias that it made itself and no longer makes.
if "sklearn._loss._loss" in sys.modules:
    sys.modules.setdefault("_loss", sys.modules["sklearn._loss._loss"])


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    state = format_3_encoder.upgrade(state, classes)
    for step in _network, _guard_and_trees, _wrapper, _monitor, format_3_queue.upgrade:
        state = step(state, classes)
    return state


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


def _network(state: State, classes: set[str]) -> State:
    """The predictor and the training state were dicts."""
    if classes & {"HumbleMLPClassifier", "HumbleEnsembleClassifier"}:
        state["monotonic_cst"] = None
    if "_predictor" in state:
        state["_predictor"] = Predictor(**state["_predictor"])
    if "_training" in state:
        state["_training"] = _training_state(state["_training"])
    return state


def _training_state(old: State) -> TrainingState:
    """Each network had its own count of steps, and its own (3, parameters) for Adam."""
    scales, adam, adam_steps, seen = None, None, 0, old.get("seen")
    if old.get("sources") is not None:
        scales = InputScales(old["sources"], old["speeds"])
    if old.get("optimizers") is not None:
        adam = np.ascontiguousarray(old["optimizers"].swapaxes(0, 1))
        adam_steps = int(old["optimizer_steps"].max())
    return TrainingState(
        **{
            key: old[key]
            for key in ("seed", "n_epochs", "n_steps", "n_rows", "mean_weight")
        },
        scales=scales,
        scale_parameters=old.get("log_scales"),
        held_out=HeldOutRows(**old["pool"]) if old.get("pool") else None,
        seen=SeenRows._make(map(seen.get, SeenRows._fields)) if seen else None,
        adam=adam,
        adam_steps=adam_steps,
        n_scaled=old.get("n_scaled"),
    )


def _guard_and_trees(state: State, classes: set[str]) -> State:
    """The guard held rows, and the ensemble held scikit-learn's own trees."""
    if "_neighbors" in state:
        state["_neighbors"] = _neighbors(state["_neighbors"])
    if "boosting" in state.get("_members", ()):
        state["_members"]["boosting"] = BoostedTrees.of(state["_members"]["boosting"])
    return state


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


def _wrapper(state: State, classes: set[str]) -> State:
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


def _monitor(state: State, classes: set[str]) -> State:
    """The monitor's tests and counts were dicts."""
    if "DriftMonitor" not in classes:
        return state
    tests = {event: t | {"__type__": "_RateTest"} for event, t in state["_tests"].items()}
    tally = state["_tally"] | {"__type__": "_BlockCounts"}
    return state | from_plain({"_tests": tests, "_tally": tally})
