"""Carry labels and a model's parameters over to the names that the classes have today."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._inputs.names import Names, shown
from ..._inputs.types import Estimator
from ..._wrapping.nesting import limits_of, outermost
from .._policy.settings import Settings, renamed_level

# Parameters, of ours and of the usual libraries, that may go by the order of the classes.
_BY_ORDER = (
    "abstain_cost",
    "class_prior",
    "class_weights",
    "cost_matrix",
    "monotone_constraints",
    "monotonic_cst",
    "priors",
)
_BY_NAME = "abstain_cost", "class_weight", "class_weights", "cost_matrix"


def under_todays_names(y: np.ndarray, renamed: dict) -> np.ndarray:
    """Return labels with each former name, in any spelling, replaced by today's."""
    if not renamed:
        return y
    distinct, inverse = np.unique(y, return_inverse=True)
    return np.array([_today(label, renamed) for label in distinct.tolist()])[inverse]


def with_todays_names(model: Estimator, settings: Settings) -> Estimator:
    """Return a model of which a clone can be trained on the classes of `settings`.

    A merged class gets the strictest of its parts' limits. Costs and weights cannot be
    merged unless they are equal, and nothing tells how to move a value that goes by the
    classes' order. Those are refused.
    """
    own = np.asarray(outermost(model).model.classes_).tolist()
    today = settings.classes[settings.columns].tolist()
    if own == today:
        return model
    renamed = dict(zip(own, today, strict=True))
    is_grouped = limits_of(model).groups is not None
    keeps_order = today == sorted(set(today))

    changes = {}
    for path, value in model.get_params().items():
        name = path.rpartition("__")[2]
        if value is None:
            continue
        if name in ("max_risk", "max_miss"):
            changes[path] = renamed_level(name, value, renamed, own, is_grouped)
        elif name == "threshold" and isinstance(value, Mapping):
            # Here the strictest is the highest.
            negated = renamed_level(name, _negated(value), renamed, own, is_grouped)
            changes[path] = _negated(negated)
        elif name == "never_answer":
            labels = np.atleast_1d(np.array(value, dtype=object)).tolist()
            changes[path] = list(dict.fromkeys(_today(label, renamed) for label in labels))
        elif name in _BY_NAME and hasattr(value, "items"):
            changes[path] = _with_renamed_keys(value, renamed, path)
        elif name in _BY_ORDER and not keeps_order and _may_go_by_order(name, value):
            raise _cannot_follow(path, renamed)
    return clone(model).set_params(**changes)


def _today(label: Any, renamed: dict) -> Any:
    known = list(dict.fromkeys([*renamed, *renamed.values()]))
    return renamed.get(Names(known).spelling(label), label)


def _negated(level: Any) -> Any:
    if isinstance(level, Mapping):
        return {key: _negated(value) for key, value in level.items()}
    return -level


def _with_renamed_keys(table: Any, renamed: dict, path: str) -> Any:
    """Rename the keys of a dict or a Series, or both axes of a frame of costs."""
    if hasattr(table, "columns"):
        columns = {name: _with_renamed_keys(table[name], renamed, path) for name in table}
        return type(table)(_with_renamed_keys(columns, renamed, path))
    result: dict = {}
    for label, value in table.items():
        if result.setdefault(_today(label, renamed), value) != value:
            raise _cannot_follow(path, renamed)
    return result


def _may_go_by_order(name: str, value: Any) -> bool:
    if name == "abstain_cost":  # A number, a column or a function is one for all classes.
        return np.ndim(value) > 0
    return True


def _cannot_follow(path: str, renamed: dict) -> ValueError:
    changed = [old for old, new in renamed.items() if old != new]
    return ValueError(
        f"The classes {shown(changed)} were renamed or merged, and the model's parameter "
        f"{path} cannot be carried over to the new ones. Nothing was changed. Train a "
        "model with today's classes yourself, and pass it to set_model."
    )
