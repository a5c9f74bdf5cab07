"""What one process brings to a queue: a model, and what the queue has read from it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from inspect import isclass, ismodule, isroutine
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._estimator.base import BaseAbstainer
from ..._inputs.labels import check_labels, choose_marker, label_table
from ..._inputs.names import shown
from ..._inputs.types import Estimator, Label
from ..._rules.limits import is_by_group
from ..._wrapping.nesting import outermost
from .._desk.classes import Classes
from .._policy.settings import Settings, Traits
from .options import Options, StoredOptions
from .session import Session


@dataclass(frozen=True)
class Worker:
    """A fitted model, with its name in the records."""

    model: Estimator
    classes: np.ndarray  # the model's own, which may have been renamed since
    marker: Label  # of an abstention
    features: list[str] | int | None  # the columns' names, or else their number
    traits: Traits
    version: str = ""
    # The settings that this process gave. Only those that no store can hold are used.
    given: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Estimator, given: Mapping[str, Any], version: str = "") -> "Worker":
        """Check a model, and read it."""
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
        return cls(
            model, classes, marker, _features(model), Traits.of(model), version, given
        )

    @property
    def columns(self) -> list[str] | None:
        """The names of the model's columns, if it knows them."""
        return self.features if isinstance(self.features, list) else None

    def check_unchanged(self) -> None:
        """Refuse a model that was fitted again in place, to other classes."""
        classes = np.asarray(outermost(self.model).model.classes_).tolist()
        if classes != self.classes.tolist():
            raise ValueError(
                f"The model had the classes {shown(self.classes)}, and now has "
                f"{shown(classes)}. If it was trained again, pass it to set_model."
            )


def _features(model: Estimator) -> list[str] | int | None:
    names = getattr(model, "feature_names_in_", None)
    if names is not None:
        return list(map(str, names))
    return int(getattr(model, "n_features_in_", None) or 0) or None


@dataclass(frozen=True)
class Setup:
    """A worker's model under the settings and the class names that the store has now."""

    worker: Worker
    stored: StoredOptions
    known: Classes  # the queue's, which may be more than the model's
    options: Options
    settings: Settings
    answers: np.ndarray  # `classes`, and then the marker of an abstention

    @classmethod
    def of(cls, worker: Worker, stored: StoredOptions, known: Classes) -> "Setup":
        """Check the settings against the model."""
        options = stored.values(worker.given)
        settings = settings_of(worker.traits, options, known, worker.model)
        answers = label_table(settings.classes, worker.marker)
        return cls(worker, stored, known, options, settings, answers)

    @classmethod
    def read(cls, worker: Worker, session: Session) -> "Setup":
        return cls.of(worker, session.options, session.desk.classes)

    def is_up_to_date(self, session: Session) -> bool:
        """Tell whether nobody has changed the settings or renamed a class since."""
        return (self.stored, self.renamed) == (
            session.options,
            session.desk.classes.renamed,
        )

    def with_model(self, model: Estimator) -> "Setup":
        """Return the setup of a rival model, under the same settings."""
        return Setup.of(Worker.of(model, self.worker.given), self.stored, self.known)

    @property
    def renamed(self) -> dict:
        """For each former name of a class, the one that it has now."""
        return self.known.renamed

    @property
    def model(self) -> Estimator:
        return self.worker.model

    @property
    def classes(self) -> np.ndarray:
        """The model's classes under today's names. Merged ones are there once."""
        return self.settings.classes


def settings_of(
    traits: Traits,
    options: Options,
    known: Classes,
    model: Estimator = None,
    *,
    strict: bool = False,
) -> Settings:
    """Check a queue's options, and return what the policy is told of them for one model.

    A setting on a class that only another version has must not stop this one's workers, so
    it is left out. With `strict`, a limit on its misses is refused: nothing would keep it.
    """
    steering = options._asdict()
    del steering["second_opinion"]  # It is the desk's.
    is_grouped = options.by is not None or traits.groups is not None
    lacking = set(known.into) - set(map(known.place, traits.classes))
    for name in "max_risk", "max_miss", "audit":
        if not (strict and name == "max_miss"):
            steering[name] = _without(lacking, name, steering[name], known, is_grouped)
    return Settings.of(model, traits=traits, renamed=known.renamed, **steering)


def _without(lacking: set[int], name: str, level: Any, known: Classes, by: bool) -> Any:
    """Return a setting without its entries for the classes at these places."""
    if not (lacking and isinstance(level, Mapping)):
        return level
    if (
        by
        and name != "audit"
        and is_by_group(name, level, [*known.today, *known.former], [])
    ):
        rest = {g: _without(lacking, name, each, known, False) for g, each in level.items()}
    else:
        rest = {key: each for key, each in level.items() if known.place(key) not in lacking}
    if name == "audit":
        return rest
    return {key: each for key, each in rest.items() if each is not None} or None


def model_digest(model: Estimator) -> str:
    """Return a hash of a model's fitted state, which is the same after saving and loading.

    A hash of its pickle would not be: that depends on which objects happen to be shared,
    on the padding between an array's fields, and on the versions of the libraries.
    """
    digest = blake2b(digest_size=16)
    for part in _contents(model, {}):
        digest.update(part)
    return digest.hexdigest()


def _contents(value: Any, visited: dict[int, Any]) -> Iterator[bytes]:
    """Yield the numbers and texts in an object, in an order that is always the same."""
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            yield from _contents([value[name] for name in value.dtype.names], visited)
        elif value.dtype.hasobject:
            yield from _contents(value.tolist(), visited)
        else:
            yield value.tobytes()
    elif isinstance(value, np.generic):
        yield from _contents(value.item(), visited)
    elif isinstance(value, Real | str):
        yield ascii(value).encode()
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            if key not in ("_sklearn_version", "_format_version"):
                yield from _contents(value[key], visited)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _contents(item, visited)
    elif not (
        isclass(value) or isroutine(value) or ismodule(value) or id(value) in visited
    ):
        visited[id(value)] = value  # Holding it keeps its id from being used again.
        yield from _contents(_state(value), visited)


def _state(value: Any) -> Any:
    """Return what an object would be saved as, or else its attributes."""
    with suppress(AttributeError, TypeError):  # A client of a service may not be saved.
        return value.__getstate__()
    return getattr(value, "__dict__", None)
