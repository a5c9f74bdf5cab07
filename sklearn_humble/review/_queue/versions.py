"""The model and the limits that one process works with, and their names in the store.

A store holds no model. It knows each by a version, with its classes and columns, so that
workers with different versions can share a queue.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._estimator.base import BaseAbstainer
from ..._inputs.checks import warn
from ..._inputs.labels import check_labels, check_same_type, choose_marker, label_table
from ..._inputs.names import Names, shown
from ..._inputs.types import Estimator
from ..._wrapping.nesting import outermost
from .._desk.ids import check_name
from .._policy.batch import Settings
from .._store.tables import Change, Tables, Version, now


class Options(NamedTuple):
    """The queue's arguments that say how it steers, as the user gave them."""

    max_risk: Any = None
    max_miss: Any = None
    by: Any = None
    audit: float = 0.05
    delta: float | None = 0.1

    def to_text(self) -> str:
        """Return them as they would be written in a call."""
        given = {k: v for k, v in self._asdict().items() if v is not None or k == "delta"}
        return ", ".join(f"{name}={_written(value)}" for name, value in given.items())

    @classmethod
    def from_text(cls, text: str) -> "Options":
        """Undo `to_text`, without running any code."""
        try:
            call: Any = ast.parse(f"Options({text})", mode="eval").body
            return cls(**{k.arg: ast.literal_eval(k.value) for k in call.keywords})
        except (SyntaxError, ValueError):
            raise ValueError(
                f"The queue runs with {text}, which a database cannot hold. Pass these "
                "arguments to ReviewQueue again."
            ) from None


def _written(value: Any) -> str:
    """Return text that is the same in every process. A function's own has its address."""
    return "<a function>" if callable(value) else repr(_literal(value))


def _literal(value: Any) -> Any:
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_literal, value))
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class Setup:
    """A model, and all that the queue has read from it."""

    model: Estimator
    options: Options
    settings: Settings
    classes: np.ndarray
    answers: np.ndarray  # the classes, and then the marker of an abstention
    features: list[str] | int | None  # the columns' names, or else their number
    version: str = ""

    @classmethod
    def of(cls, model: Estimator, options: Options, version: str = "") -> "Setup":
        """Check a model and the options, and read them."""
        if not hasattr(model, "predict_proba"):
            raise TypeError(
                f"ReviewQueue needs a classifier with predict_proba, got {model!r}."
            )
        final = outermost(model).model
        if not hasattr(final, "classes_"):
            raise NotFittedError(f"ReviewQueue needs a fitted model, got {model!r}.")
        classes = check_labels(np.array(final.classes_), "the model's classes")
        if isinstance(final, BaseAbstainer):
            marker = final.abstain_label_
        else:
            marker = choose_marker("auto", classes)
        settings = Settings.of(model, **options._asdict())
        answers = label_table(classes, marker)
        return cls(model, options, settings, classes, answers, _features(model), version)

    @property
    def columns(self) -> list[str] | None:
        return self.features if isinstance(self.features, list) else None

    def check_unchanged(self) -> None:
        """Refuse a model that was fitted again in place, to other classes."""
        classes = np.asarray(outermost(self.model).model.classes_).tolist()
        if classes != self.classes.tolist():
            raise ValueError(
                f"The model had the classes {shown(self.classes)}, and now has "
                f"{shown(classes)}. If it was trained again, pass it to set_model."
            )

    def find(self, tables: Tables) -> tuple[int, np.ndarray]:
        """Return the model's number, and its classes' places among the queue's."""
        stored = tables.version(self.version)
        if stored is None:
            raise ValueError(
                f"The queue has no version {self.version!r}. Pass the model to set_model."
            )
        # Some libraries' models forget their columns when they are saved.
        fit = stored.features == self.features or not (stored.features and self.features)
        if stored.classes != self.classes.tolist() or not fit:
            raise ValueError(
                f"The queue's version {self.version!r} has {_described(*stored[1:])}, but "
                f"this model has {_described(self.classes.tolist(), self.features)}. "
                "Give it a version of its own, with version=... or set_model."
            )
        return stored.model, Names(tables.classes).places(stored.classes)


def _features(model: Estimator) -> list[str] | int | None:
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return list(map(str, names))
    return int(getattr(model, "n_features_in_", None) or 0) or None


def _described(classes: list, features: list[str] | int | None) -> str:
    if isinstance(features, list):
        return f"the classes {shown(classes)} and the columns {shown(features)}"
    return f"the classes {shown(classes)}" + (
        f" and {features} columns" if features else ""
    )


def join(tables: Tables, setup: Setup, version: str | None) -> Setup:
    """Start to work on a queue that exists, and return the setup with its version.

    A worker that starts with an earlier version brings back neither that nor its settings.
    """
    current = tables.changes()[-1]
    if setup.options.to_text() == Options().to_text():
        setup = Setup.of(setup.model, Options.from_text(current.settings))
    version = current.version if version is None else check_name(version, "version")
    if tables.version(version) is None:
        setup = swap(tables, setup, version)
    else:
        setup = replace(setup, version=version)
    configure(tables, setup, is_shared=True)
    return setup


def configure(tables: Tables, setup: Setup, *, is_shared: bool) -> None:
    """Make the setup's options the queue's, if its version is the current one."""
    model, places = setup.find(tables)
    current, settings = tables.changes()[-1], setup.options.to_text()
    if settings == current.settings:
        return
    if setup.version != current.version:
        warn(
            f"The queue runs with {current.settings}, but this worker runs the earlier "
            f"version {setup.version!r} with {settings}."
        )
        return
    if is_shared:
        warn(
            f"The queue ran with {current.settings}, and now runs with {settings}. Other "
            "workers keep their settings until they start again."
        )
    tables.add_change(Change(now(), current.version, settings))
    tables.policy.set_model(setup.settings, model=model, places=places)


def swap(tables: Tables, setup: Setup, version: str | None) -> Setup:
    """Make a model the current one, and return the setup with its version."""
    number = tables.n_models() + 1
    name = _free_name(tables, number) if version is None else check_name(version, "version")
    changes = tables.changes()
    if tables.version(name) is None:
        if changes:
            _check_successor(setup, tables.version(changes[-1].version))
        classes, known = setup.classes.tolist(), Names(tables.classes)
        tables.classes += [c for c in classes if known.place(c) == len(tables.classes)]
        tables.add_version(name, Version(number, classes, setup.features))
    setup = replace(setup, version=name)
    model, places = setup.find(tables)
    tables.policy.set_model(setup.settings, model=model, places=places)
    if not changes:
        tables.add_change(Change(now(), name, setup.options.to_text()))
    elif name != changes[-1].version:
        tables.add_change(Change(now(), name, changes[-1].settings))
    return setup


def _free_name(tables: Tables, number: int) -> str:
    while tables.version(str(number)) is not None:
        number += 1
    return str(number)


def _check_successor(new: Setup, old: Version | None) -> None:
    """Refuse a model that was made for another job."""
    assert old is not None
    classes = new.classes.tolist()
    both = (
        f"The new model has {_described(classes, new.features)}, and the old one had "
        f"{_described(old.classes, old.features)}."
    )
    check_same_type(
        new.classes, np.array(old.classes), "the new model's classes", "the old model's"
    )
    if (Names(old.classes).places(classes) == len(old.classes)).all():
        raise ValueError(f"{both} With no class in common, it needs a queue of its own.")
    columns = old.features if isinstance(old.features, list) else None
    if columns and new.columns and set(columns).isdisjoint(new.columns):
        raise ValueError(f"{both} With no column in common, it needs a queue of its own.")
