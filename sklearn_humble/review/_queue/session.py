"""One transaction on a queue. It joins the desk, which has the labels, to the policy."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..._inputs.checks import warn
from .._desk.desk import Desk, Finding, Revision
from .._policy import Policy
from .._policy.accounts import NO_LABEL, SKIPPED, Verdicts
from .._store import Store
from .._store.schema import Change, Record, now
from .._store.tables import Tables
from .options import StoredOptions

logger = logging.getLogger("sklearn_humble.review")

Noted: TypeAlias = tuple[Sequence[bytes], Verdicts]  # rows as the policy counts them

_LOG_MESSAGES = {
    "start": "begins with version {version!r} and {settings}",
    "swap": "swaps to version {version!r}",
    "rollback": "goes back to version {version!r}",
    "settings": "now runs with {settings}",
    "pause": "is paused, so every row goes to people",
    "resume": "is no longer paused",
    "rename": "renames its classes: {detail}",
    "stop": "has stopped answering under {detail}",
    "restart": "has started to answer again",
}


class Session:
    """A queue's state for the length of one transaction."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.options = StoredOptions.from_json(tables.header.settings)
        self.desk = Desk(tables, second_opinion=self.options.value("second_opinion"))
        # Each with its level. They are logged once the transaction is committed.
        self.log_messages: list[tuple[int, str]] = []
        self.warnings: list[str] = []

    @cached_property
    def policy(self) -> Policy:
        if self.is_job:
            return Policy.new(0)  # It has seen nothing, so all its figures are NaN.
        return Policy(self.tables.read_part)

    @property
    def is_job(self) -> bool:
        """Whether the rows are a labelling job's. Then there is no model and no policy."""
        return self.tables.header.job is not None

    @property
    def version(self) -> str:
        """The name of the model that is in use, or "" if there is none."""
        changes = self.tables.changes()
        return changes[-1].version if changes else ""

    def add_change(self, kind: str, version: str, detail: str = "") -> None:
        """Enter a change in the queue's history, and in the log."""
        change = Change(now(), version, self.options.to_text(), kind, detail)
        self.tables.add_change(change)
        level = logging.WARNING if kind in ("pause", "stop") else logging.INFO
        self.log_messages.append((level, _LOG_MESSAGES[kind].format(**change._asdict())))

    def learn(self, revisions: Sequence[Revision]) -> None:
        """Tell the policy how people's findings have changed."""
        noted = [revision for revision in revisions if revision.note]
        if noted:
            notes, before, after = zip(*noted, strict=True)
            self.policy.learn(notes, as_verdicts(before), as_verdicts(after))

    def noted(self, records: Sequence[Record]) -> Noted:
        """Return the notes of some records, with what people have found."""
        records = [record for record in records if record.note]
        notes = [record.note for record in records if record.note]
        return notes, as_verdicts(list(map(self.desk.finding, records)))

    def save(self) -> None:
        self.learn(self.desk.revisions)
        self.desk.save()
        self.tables.header.settings = self.options.to_json()
        if "policy" in vars(self) and not self.is_job:
            self.tables.write_parts(self.policy.changes())


@contextmanager
def open_session(
    store: Store, *, write: bool, create: bool = False, quiet: bool = False
) -> Iterator[Session]:
    """Yield a session. All that it changes is committed together, or nothing is."""
    transaction = store.setting_up() if create else store.transaction(write=write)
    with transaction as tables:
        session = Session(tables)
        yield session
        if quiet:
            session.warnings, session.log_messages = [], []
        for message in session.warnings:
            warn(message)  # Before the commit, so that one which is raised changes nothing.
        if write:
            session.save()
    for level, message in session.log_messages:
        logger.log(level, "The queue %r %s.", store.name, message)


def as_verdicts(findings: Sequence[Finding]) -> Verdicts:
    """Return the desk's findings as the arrays that the policy takes."""

    def code(place: int | None, is_skipped: bool) -> int:
        if place is not None:
            return place
        return SKIPPED if is_skipped else NO_LABEL

    return Verdicts(
        label=np.array([code(f.label, f.is_skipped) for f in findings], np.intp),
        first=np.array([code(f.first, f.is_skipped) for f in findings], np.intp),
        recheck=np.array([f.recheck for f in findings], float),
        is_split=np.array([f.is_split for f in findings], bool),
        is_open=np.array([f.is_open for f in findings], bool),
    )
