"""Changes to a queue: a worker starts, a model is swapped, a setting or a class changes.

The store holds no model. It knows each by a version, with its classes, its columns and a
hash of its state, so that workers with different versions can share a queue. A model's
*traits* are its own limits and groups; see `_policy/settings.py`.
"""

import ast
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..._inputs.labels import check_same_type
from ..._inputs.names import shown, shown_columns
from .._desk import labels
from .._desk.classes import Classes
from .._desk.desk import Finding
from .._policy import Policy
from .._policy.settings import Settings, Traits, renamed_level
from .._store.schema import Version
from .options import SWITCHES, Options, written
from .session import Session
from .workers import Setup, Worker, settings_of

# Workers start


def start(
    session: Session, worker: Worker, digest: str, version: str | None, seed: int
) -> Worker:
    """Begin a queue, or join the one that is there. Return the worker with its version."""
    _refuse_job(session)
    anew = _take_new_settings(session, worker.given)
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
        _check_and_apply(session, worker)
        if name != session.version:
            message = (
                f"uses version {session.version!r}, but this worker starts with the model "
                f"of version {name!r}, and decides its rows by that"
            )
            session.log_messages.append((logging.WARNING, message))
    if session.options != before:
        session.add_change("settings", session.version)
    return worker


def _take_new_settings(session: Session, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a starting worker that no worker has started with before.

    The others are unchanged code, whose restart must not undo a later change. The store
    notes these as given.
    """
    header, anew = session.tables.header, {}
    earlier = json.loads(header.given)
    for name, value in given.items():
        setting, in_force = f"{name}={written(value)}", session.options.texts[name]
        if setting not in earlier:
            earlier.append(setting)
            anew[name] = value
        elif written(value) != in_force:
            message = (
                f"keeps {name}={in_force}, although a worker starts with {setting}, since "
                f"that was changed later. To go back, assign queue.{name}"
            )
            session.log_messages.append((logging.WARNING, message))
    header.given = json.dumps(earlier)
    return anew


def _recognise(session: Session, worker: Worker, digest: str) -> str | None:
    """Return the version of a model that comes without one, or None if it is new."""
    current = _stored(session, session.version)
    for version in current, *reversed(session.tables.versions()):
        if digest in json.loads(version.digests):
            return version.version
    _check_same_inputs_and_outputs(worker, current)
    if not json.loads(current.digests):
        # Schema 1 stored no hashes, so this model is taken for the version in use.
        if len(session.tables.versions()) > 1:
            message = f"takes a model without a version for its version {current.version!r}"
            session.log_messages.append((logging.WARNING, message))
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
    _check_and_apply(session, worker)
    return worker


def refuse_if_replaced(session: Session, worker: Worker) -> None:
    """Keep a model that has only beaten an earlier version from replacing a later one."""
    if worker.version != session.version:
        raise ValueError(
            f"The queue now uses version {session.version!r}, and this worker has "
            f"{worker.version!r}. A new model must beat the one in use, so pass that to "
            "set_model with its version, and retrain again."
        )


def _free_name(session: Session) -> str:
    taken = {version.version for version in session.tables.versions()}
    number = len(taken) + 1
    while str(number) in taken:
        number += 1
    return str(number)


def _register(session: Session, worker: Worker, digest: str, name: str) -> Worker:
    """Enter a model under a name, or check that it may be the model of that name."""
    versions = session.tables.versions()
    stored = session.tables.version(name)
    if stored is None:
        session.desk.classes.add(worker.classes.tolist())
        stored = Version(
            version=name,
            model=len(versions) + 1,
            classes=json.dumps(worker.classes.tolist()),
            features=json.dumps(worker.features),
            digests="[]",
            traits=None,
            marker=None,
        )
    _check_same_inputs_and_outputs(worker, stored)

    digests = json.loads(stored.digests)
    if digests and digest not in digests:
        if others := [v.version for v in versions if digest in json.loads(v.digests)]:
            raise ValueError(
                f"This model is the queue's version {others[-1]!r}, got version={name!r}. "
                "Load that version's model, or leave the version out."
            )
        # The user knows best, since a new release of some library may change the state.
        message = (
            f"takes a model with another state for its version {name!r}, as it is told"
        )
        session.log_messages.append((logging.WARNING, message))
    if digest not in digests:
        stored = stored._replace(
            digests=json.dumps([*digests, digest]),
            traits=repr(tuple(worker.traits)),
            marker=json.dumps(np.asarray(worker.marker).item()),
        )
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
            "This storage and name hold a labelling job, which has no model, no limits and "
            "no pause. A queue in the same storage needs another name."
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
    if worker is None and value is not None and name == "by":
        _check_by_without_rows(value, _stored(session, session.version))
    before = session.options
    session.options = before.with_values({name: value})
    if name not in SWITCHES:
        _check_and_apply(session, worker)
    if session.options == before:
        return
    if name == "paused":
        session.add_change("pause" if value else "resume", session.version)
    else:
        session.add_change("settings", session.version)


def _check_by_without_rows(by: Any, version: Version) -> None:
    """Refuse a `by` that would fail in every worker: only the model's columns are sure."""
    features = json.loads(version.features) or 0
    names = features if isinstance(features, list) else []
    n_columns = len(names) or features
    for column in by if isinstance(by, list | tuple) else [by]:
        is_position = isinstance(column, Integral) and -n_columns <= int(column) < n_columns
        if not (is_position or column in names):
            raise ValueError(
                f"Without a model, by must name the model's columns, got {column!r}. It "
                f"has {shown_columns(names, column)}. Give any other to a starting worker."
            )


def rename_classes(session: Session, worker: Worker | None, mapping: Mapping) -> None:
    """Rename and merge classes on the desk, in the policy and in the settings."""
    desk = session.desk
    old = desk.classes
    revisions = labels.rename_classes(desk, mapping)
    pairs = zip(old.today, desk.classes.today, strict=True)
    changed = {before: after for before, after in pairs if before != after}
    if not changed:
        return

    markers = [json.loads(v.marker) for v in session.tables.versions() if v.marker]
    if taken := [name for name in changed.values() if name in markers]:
        raise ValueError(f"{taken[0]!r} marks an abstention, so it cannot be a class.")

    if not session.is_job:
        if desk.classes.into != old.into:
            # Take the labels back under the old classes, merge, and count them again.
            no_label = Finding()
            session.learn([r._replace(after=no_label) for r in revisions])
            session.policy.merge_classes(np.array(desk.classes.into))
            session.learn([r._replace(before=no_label) for r in revisions])
        _rename_in_settings(session, old)
        _check_and_apply(session, worker)
    session.add_change("rename", session.version, repr(changed))


def _rename_in_settings(session: Session, old: Classes) -> None:
    classes, is_grouped = session.desk.classes, bool(session.policy.groups())
    values = {
        name: session.options.value(name) for name in ("max_risk", "max_miss", "audit")
    }
    if isinstance(values["audit"], dict):
        # A class that the dict leaves out has a rate too, which may be the highest.
        listed_after_merge = set(map(classes.place, values["audit"]))
        listed_before = set(map(old.place, values["audit"]))
        for name in old.known:
            was_listed = old.place(name) in listed_before
            if classes.place(name) in listed_after_merge and not was_listed:
                values["audit"][name] = Options().audit
    for name, level in values.items():
        values[name] = renamed_level(
            name, level, classes.renamed, classes.known, is_grouped
        )
    session.options = session.options.with_values(values)


def _check_and_apply(session: Session, worker: Worker | None) -> None:
    """Check the settings against this worker's model and the one in use, and apply them."""
    if worker is not None:
        Setup.read(worker, session)  # This raises if they do not fit.
    give_limits_to_policy(session, strict=True)


def give_limits_to_policy(session: Session, *, strict: bool) -> None:
    """Give the policy the limits of the version in use, whose traits the store has.

    `strict` refuses a limit on the misses of a class that this version lacks.
    """
    stored, classes = _stored(session, session.version), session.desk.classes
    if stored.traits is None:  # No worker has brought this model since schema 1.
        names = json.loads(stored.classes)
        traits = Traits(names, [False] * len(names), levels={}, groups=None)
    else:
        traits = Traits(*ast.literal_eval(stored.traits))
    options = session.options.values({"by": _never_called})
    settings = settings_of(traits, options, classes, strict=strict)
    model, places = locate(session, stored.version, settings)
    session.policy.set_model(settings, model=model, places=places)


def _never_called(X: Any) -> None:
    """Stands for the workers' function in `by`, where no rows are routed."""
