"""Changes to a queue: a worker starts, a model is swapped, a setting or a class changes.

The store holds no model. It knows each by a version, with its classes, its columns and a
hash of its state, so that workers with different versions can share a queue.
"""

import ast
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._inputs.labels import check_same_type
from ..._inputs.names import shown
from .._desk import labels
from .._desk.desk import Finding
from .._policy import Policy
from .._policy.settings import Settings, Traits, renamed_level
from .._store.schema import Version
from .options import FUNCTION, SWITCHES, written
from .session import Session
from .workers import Setup, Worker, settings_of

# Workers start


def start(
    session: Session, worker: Worker, digest: str, version: str | None, seed: int
) -> Worker:
    """Begin a queue, or join the one that is there. Return the worker with its version."""
    _refuse_job(session)
    anew = _given_anew(session, worker.given)
    if not session.version:
        session.policy = Policy.new(seed)
        session.options = session.options.with_values(anew)
        return swap(session, worker, digest, version)

    # A new model and a limit on its new class can only be checked together.
    before = session.options
    session.options = before.with_values(anew)
    name = version or _recognise(session, worker, digest)
    if name is None or session.tables.version(name) is None:
        worker = swap(session, worker, digest, name)
    else:
        # An earlier version goes on under its own name. It does not come back into use.
        worker = _register(session, worker, digest, name)
        _put_in_force(session, worker)
    if session.options != before:
        session.add_change("settings", session.version)
    return worker


def _given_anew(session: Session, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a starting worker that no worker has started with before.

    The others are unchanged code, whose restart must not undo a later change.
    """
    header, anew = session.tables.header, {}
    earlier = json.loads(header.given)
    for name, value in given.items():
        setting, in_force = f"{name}={written(value)}", session.options.texts[name]
        if setting not in earlier:
            earlier.append(setting)
            anew[name] = value
        elif written(value) != in_force:
            news = (
                f"keeps {name}={in_force}, although a worker starts with {setting}, since "
                f"that was changed later. To go back, assign queue.{name}"
            )
            session.news.append((logging.WARNING, news))
    header.given = json.dumps(earlier)
    return anew


def _recognise(session: Session, worker: Worker, digest: str) -> str | None:
    """Return the version of a model that comes without one, or None if it is new."""
    current = _stored(session, session.version)
    for version in current, *reversed(session.tables.versions()):
        if digest in json.loads(version.digests):
            return version.version
    _check_same_inputs_and_outputs(worker, current)
    if not json.loads(current.digests):  # Schema 1 kept none, so the first comer has it.
        return current.version
    return None


# Models are swapped


def swap(session: Session, worker: Worker, digest: str, version: str | None) -> Worker:
    """Make a model the one in use, and return the worker with its version."""
    _refuse_job(session)
    current, name = session.version, version or _free_name(session)
    if not current:
        kind = "start"
    elif session.tables.version(name) is None:
        kind = "swap"
        _check_successor(session, worker, _stored(session, current))
    else:
        kind = "rollback"
    worker = _register(session, worker, digest, name)
    if name != current:
        session.add_change(kind, name)
    _put_in_force(session, worker)
    return worker


def _free_name(session: Session) -> str:
    taken = {version.version for version in session.tables.versions()}
    number = len(taken) + 1
    while str(number) in taken:
        number += 1
    return str(number)


def _register(session: Session, worker: Worker, digest: str, name: str) -> Worker:
    """Enter a model under a name, or check that it may be the model of that name."""
    versions, traits = session.tables.versions(), repr(tuple(worker.traits))
    stored = session.tables.version(name)
    if stored is None:
        classes = worker.classes.tolist()
        session.desk.classes.add(classes)
        about = json.dumps(classes), json.dumps(worker.features), json.dumps([digest])
        stored = Version(name, len(versions) + 1, *about, traits)
    else:
        _check_same_inputs_and_outputs(worker, stored)
        known_as = [v.version for v in versions if digest in json.loads(v.digests)]
        if known_as and name not in known_as:
            raise ValueError(
                f"This model is the queue's version {known_as[-1]!r}, got "
                f"version={name!r}. Load that version's model, or leave the version out."
            )
        if not known_as:  # The user knows best: its state may have been migrated since.
            digests = json.dumps([*json.loads(stored.digests), digest])
            stored = stored._replace(digests=digests, traits=traits)
    session.tables.write_version(stored)
    return replace(worker, version=name)


def _check_same_inputs_and_outputs(worker: Worker, stored: Version) -> None:
    """Refuse a model that cannot be a version, since its classes or columns differ."""
    classes, features = json.loads(stored.classes), json.loads(stored.features)
    # Some libraries' models forget their columns when they are saved.
    columns_differ = features and worker.features and features != worker.features
    if classes != worker.classes.tolist() or columns_differ:
        raise ValueError(
            f"The queue's version {stored.version!r} has {_described(classes, features)}, "
            f"but this model has {_described(worker.classes.tolist(), worker.features)}. "
            "Give it a version of its own, with version=... or set_model."
        )


def _check_successor(session: Session, new: Worker, old: Version) -> None:
    """Refuse a model that was made for another job."""
    classes, features = json.loads(old.classes), json.loads(old.features)
    check_same_type(
        new.classes, np.array(classes), "the new model's classes", "the old model's"
    )
    both = (
        f"The new model has {_described(new.classes.tolist(), new.features)}, and the old "
        f"one had {_described(classes, features)}."
    )
    place = session.desk.classes.place
    if set(map(place, classes)).isdisjoint(map(place, new.classes.tolist())):
        raise ValueError(f"{both} With no class in common, it needs a queue of its own.")
    if isinstance(features, list) and new.columns and set(features).isdisjoint(new.columns):
        raise ValueError(f"{both} With no column in common, it needs a queue of its own.")


def _described(classes: list, features: list[str] | int | None) -> str:
    if isinstance(features, list):
        return f"the classes {shown(classes)} and the columns {shown(features)}"
    if features:
        return f"the classes {shown(classes)} and {features} columns"
    return f"the classes {shown(classes)}"


def _stored(session: Session, version: str) -> Version:
    stored = session.tables.version(version)
    if stored is None:
        raise ValueError(
            f"The queue has no version {version!r}. Pass the model to set_model."
        )
    return stored


def _refuse_job(session: Session) -> None:
    if session.is_job:
        raise ValueError(
            "This storage and name hold a labelling job, which has no model and no limits. "
            "Give the queue another name."
        )


def locate(session: Session, version: str, settings: Settings) -> tuple[int, np.ndarray]:
    """Return what the policy knows a model by: its number, and its classes' places."""
    places = list(map(session.desk.classes.place, settings.classes.tolist()))
    return _stored(session, version).model, np.array(places, np.intp)


# Settings and classes change


def assign(session: Session, worker: Worker | None, name: str, value: Any) -> None:
    """Change one setting for all workers."""
    if name != "second_opinion":
        _refuse_job(session)
    if callable(value) and worker is None:
        raise ValueError(
            f"{name} cannot be a function here, since no worker would have it, got "
            f"{value!r}. Start the workers with it."
        )
    before = session.options
    session.options = before.with_values({name: value})
    if name not in SWITCHES:
        _put_in_force(session, worker)
    if session.options == before:
        return
    if name == "paused":
        session.add_change("pause" if value else "resume", session.version)
    else:
        session.add_change("settings", session.version)


def rename_classes(session: Session, worker: Worker | None, mapping: Mapping) -> None:
    """Rename and merge classes on the desk, in the policy and in the settings."""
    desk = session.desk
    old = desk.classes
    revisions = labels.rename_classes(desk, mapping)
    pairs = zip(old.today, desk.classes.today, strict=True)
    changed = {before: after for before, after in pairs if before != after}
    if not changed:
        return

    if not session.is_job:
        if desk.classes.into != old.into:
            # A label is unlearnt by the classes that it was learnt by.
            session.learn([r._replace(after=Finding()) for r in revisions])
            session.policy.merge_classes(np.array(desk.classes.into))
            session.learn([r._replace(before=Finding()) for r in revisions])
        is_grouped, by_class = bool(session.policy.groups()), {}
        for name in "max_risk", "max_miss", "audit":
            level = session.options.value(name)
            by_class[name] = renamed_level(
                name, level, desk.classes.renamed, desk.classes.known, is_grouped
            )
        session.options = session.options.with_values(by_class)
        _put_in_force(session, worker)
    session.add_change("rename", session.version, repr(changed))


def _put_in_force(session: Session, worker: Worker | None) -> None:
    """Check the settings, and open the policy's accounts for the version in use.

    That version's model need not be at hand, since the store has its traits.
    """
    given: dict[str, Any] = {}
    if worker is not None:
        Setup.read(worker, session)
        given = dict(worker.given)
    elif session.options.texts["by"] == FUNCTION:
        given = {"by": _never_called}

    stored, options = _stored(session, session.version), session.options.values(given)
    if stored.traits is None:  # No worker has brought this model since schema 1.
        classes = json.loads(stored.classes)
        traits = Traits(classes, [False] * len(classes), levels={}, groups=None)
    else:
        traits = Traits(*ast.literal_eval(stored.traits))
    settings = settings_of(traits, options, session.desk.classes.renamed)
    model, places = locate(session, stored.version, settings)
    session.policy.set_model(settings, model=model, places=places)


def _never_called(X: Any) -> None:
    """Stands for the workers' function in `by`, where no rows are routed."""
