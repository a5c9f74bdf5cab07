"""SQL and connections. Bytes and plain values go in and come out.

database/     connections and transactions, on SQLite and on PostgreSQL
schema.py     the tables, and a type for the rows of each
tables.py     the queries on one queue's rows
copies.py     a whole queue, moved to another database or into saved state
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._formats import schema_1
from ..._inputs.names import shown
from .database import Storage, connect
from .schema import SCHEMA, SCHEMA_VERSION, now
from .tables import Tables, create_queue, open_queue


class Store:
    """One named queue in a database. All of its state is there, and none here."""

    def __init__(self, storage: Storage, name: str, *, create: bool = False) -> None:
        self.database = connect(storage, create=create)
        self.name = name
        self._is_up_to_date = False

    @property
    def in_memory(self) -> bool:
        return self.database.address is None

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Tables]:
        """Yield the queue's tables. A writer has them to itself."""
        if not self._is_up_to_date:
            self._bring_up_to_date(may_be_empty=False)
        with self.database.transaction(write=write):
            tables = self._open(write)
            if tables is None:
                names = self.database.execute("SELECT name FROM humble_queues ORDER BY 1")
                raise ValueError(
                    f"{self.database.address!r} has no queue named {self.name!r}, only "
                    f"{shown([name for (name,) in names])}."
                )
            yield tables
            if write:
                tables.save()

    @contextmanager
    def setting_up(self) -> Iterator[Tables]:
        """Yield the tables for writing, and first create the queue if it is not there."""
        database = self.database
        self._bring_up_to_date(may_be_empty=True)
        database.prepare()
        with database.transaction(write=True):
            database.lock_schema()
            if not database.table_names():
                for statement in SCHEMA.split(";"):
                    database.execute(statement)
                database.execute("INSERT INTO humble_schema VALUES (?)", [SCHEMA_VERSION])
            tables = self._open(write=True)
            if tables is None:
                tables = create_queue(database, self.name)
            yield tables
            tables.save()

    def _open(self, write: bool) -> Tables | None:
        tables = open_queue(self.database, self.name, lock=write)
        if tables is not None:
            # A later release may have upgraded the database since this worker began.
            self._refuse_other_schema(tables.schema_version)
        return tables

    def _bring_up_to_date(self, *, may_be_empty: bool) -> None:
        """Refuse a database that is no queue's, and upgrade one of an earlier schema."""
        with self.database.transaction(write=False):
            names = self.database.table_names()
            if not names and may_be_empty:
                return
            if "humble_schema" not in names:
                raise ValueError(
                    f"{self.database.address!r} is not a queue's database, and was left "
                    f"as it is. Its tables are {shown(sorted(names))}."
                )
            version = self._schema_version()
        if version == 1:
            self._upgrade()
        else:
            self._refuse_other_schema(version)
        self._is_up_to_date = True

    def _upgrade(self) -> None:
        """Migrate all queues of the database in one transaction, unless another has."""
        with self.database.transaction(write=True):
            self.database.lock_schema()
            if self._schema_version() != 1:
                return
            schema_1.upgrade_database(self.database, now())
        # The old hashes of rows could be solved for their cells, so their bytes go too.
        # If a reader is in the way, `n_traces` leaves that to the next `forget`.
        with suppress(OSError):
            self.database.scrub()
            with self.database.transaction(write=True):
                self.database.execute(
                    "UPDATE humble_queues SET n_traces = 0 WHERE n_traces = 1"
                )

    def _schema_version(self) -> int:
        [(version,)] = self.database.execute("SELECT max(version) FROM humble_schema")
        return version

    def _refuse_other_schema(self, version: int) -> None:
        if version != SCHEMA_VERSION:
            raise ValueError(
                f"{self.database.address!r} has version {version} of the queue's schema, "
                f"and this release knows version {SCHEMA_VERSION}. Upgrade sklearn-humble."
            )
