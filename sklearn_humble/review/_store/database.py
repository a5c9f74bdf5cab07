"""Connections and transactions. Only this file tells SQLite and PostgreSQL apart."""

import os
import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote
from weakref import WeakValueDictionary

from ..._inputs.checks import import_extra

Storage: TypeAlias = str | os.PathLike | None

TIMEOUT = 20  # Seconds to wait for a lock; under a web worker's usual 30.
_CONNECT_TIMEOUT = 10
ROWS_AT_ONCE = 10_000  # So many rows of a query fit in memory.


def connect(storage: Storage, *, create: bool) -> "Database":
    """Return the database at an address. It is opened when it is first used."""
    if storage is None or storage == ":memory:":
        return SQLite(None, create=True)
    if not isinstance(storage, str | os.PathLike) or not os.fspath(storage):
        raise _bad_storage(f"a value of type {type(storage).__name__}" if storage else "''")
    address = os.fspath(storage)
    if address.startswith(("postgresql://", "postgres://")):
        return PostgreSQL(address)
    # These may hold a password, so they are neither shown nor taken for a file's name.
    if scheme := re.match(r"\s*[\w+:]{2,}:/", address):
        raise _bad_storage(f"an address that starts with {scheme[0]!r}")
    if re.search(r"password\s*=", address):
        raise _bad_storage("a list of connection settings")
    return SQLite(Path(address).expanduser().absolute(), create=create)


def _bad_storage(received: str) -> ValueError:
    return ValueError(
        "storage must be None, the path of a file, or a string that starts with "
        f"'postgresql://', got {received}."
    )


class Dialect(NamedTuple):
    """The words that differ. A statement leaves them open, as in ``{bytes}``."""

    bytes: str
    serial: str
    for_update: str
    in_list: str  # a test for the items of a parameter that is a list in JSON


class Database(ABC):
    """One connection, which threads use in turn. Statements mark parameters with ``?``."""

    address: str | None  # It has no password, and is None in memory.
    dialect: Dialect
    driver_error: type[Exception]

    def __init__(self) -> None:
        self.lock = RLock()
        self._connection: Any = None
        self._cursors = ExitStack()  # One that is left open would outlive a rollback.
        with _FORK_LOCK:
            _DATABASES[object()] = self

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Run a block as a whole or not at all. A reader sees one moment throughout."""
        with self._turn():
            try:
                self._begin(write)
                with self._cursors:
                    yield
                self._run("COMMIT")
            except BaseException:
                self._roll_back()
                raise

    def execute(self, sql: str, parameters: Sequence = ()) -> list[tuple]:
        """Run a statement in the open transaction, and return its rows."""
        cursor = self._run(self._translate(sql), parameters)
        return cursor.fetchall() if cursor.description else []

    def execute_many(self, sql: str, rows: Iterable[Sequence]) -> None:
        """Run a statement once for each row of parameters."""
        self._connection.cursor().executemany(self._translate(sql), rows)

    def stream(self, sql: str, parameters: Sequence = ()) -> Iterator[list[tuple]]:
        """Yield a query's rows in chunks, so that memory does not grow with them."""
        cursor = self._cursors.enter_context(closing(self._streaming_cursor()))
        cursor.execute(self._translate(sql), parameters)
        while rows := cursor.fetchmany(ROWS_AT_ONCE):
            yield rows
        cursor.close()

    def close(self) -> None:
        """Close the connection. The next transaction opens another."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self.close()

    @abstractmethod
    def table_names(self) -> set[str]:
        """Return the names of the tables that a queue would share its database with."""

    @abstractmethod
    def prepare(self) -> None:
        """Set up a database that is known to be a queue's, outside a transaction."""

    @abstractmethod
    def lock_schema(self) -> None:
        """Keep others from creating tables until this writing transaction ends."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what deleted rows left in the files, outside a transaction."""

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the connection, and turn its driver's errors into built-in ones."""
        with self.lock:
            try:
                yield
            except self.driver_error as error:
                raise self._explain(error) from None

    def _roll_back(self) -> None:
        if self._connection is not None:
            with suppress(self.driver_error):  # Losing a connection rolls back too.
                self._connection.rollback()

    def _run(self, sql: str, parameters: Sequence = ()) -> Any:
        return self._connection.execute(sql, parameters)

    def _translate(self, sql: str) -> str:
        return sql.format_map(self.dialect._asdict())

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor()

    @abstractmethod
    def _begin(self, write: bool) -> None:
        """Connect if need be, and start a transaction."""

    @abstractmethod
    def _explain(self, error: Exception) -> Exception:
        """Return the error that a user gets for one of the driver's."""


class SQLite(Database):
    """A file, or with no path a database in memory."""

    driver_error = sqlite3.DatabaseError
    dialect = Dialect("BLOB", "INTEGER", "", "IN (SELECT value FROM json_each(?))")

    def __init__(self, path: Path | None, *, create: bool) -> None:
        super().__init__()
        self.address = None if path is None else str(path)
        self._path, self._may_create = path, create

    def table_names(self) -> set[str]:
        rows = self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for (name,) in rows}

    def prepare(self) -> None:
        with self._turn():
            self._open()
            # With a write-ahead log, readers and the writer do not wait for each other.
            self._run("PRAGMA journal_mode = WAL").fetchall()

    def lock_schema(self) -> None:
        """A writer already has the whole file to itself."""

    def scrub(self) -> None:
        if self._path is None:
            return
        with self._turn():
            self._open()
            # secure_delete would miss the copies that a row left when it moved to
            # another page. Only writing the file anew removes those.
            self._run("VACUUM")
            deadline = time.monotonic() + TIMEOUT
            while self._run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked")
                time.sleep(0.001)

    def _open(self) -> None:
        if self._connection is not None:
            return
        uri = "file::memory:"
        if self._path is not None:
            needed = self._path.parent if self._may_create else self._path
            if not needed.exists():
                raise FileNotFoundError(
                    f"There is no queue at {self.address!r}: "
                    f"{str(needed)!r} does not exist."
                )
            if self._path.is_file() and self._path.stat().st_size == 1:
                raise sqlite3.DatabaseError("not a database")  # SQLite would overwrite it.
            uri = f"{self._path.as_uri()}?mode={'rwc' if self._may_create else 'rw'}"
        self._connection = sqlite3.connect(
            uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        self._may_create = False  # A file that has gone must not come back empty.
        try:
            self._run("PRAGMA synchronous = FULL")  # A commit survives a power cut.
        except BaseException:
            self.close()
            raise

    def _begin(self, write: bool) -> None:
        self._open()
        self._run("BEGIN IMMEDIATE" if write else "BEGIN")

    def _run(self, sql: str, parameters: Sequence = ()) -> Any:
        """Wait for a lock by polling.

        SQLite's own timeout sleeps up to 0.1 s at a time, which starves a worker, and it
        does not cover two processes that switch to the write-ahead log at once.
        """
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                return self._connection.execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if "database is locked" not in str(error) or time.monotonic() > deadline:
                    raise
            time.sleep(0.0005)

    def _explain(self, error: Exception) -> Exception:
        where = "memory" if self.address is None else repr(self.address)
        if "database is locked" in str(error):
            return _timed_out(where)
        if "not a database" in str(error):
            return ValueError(
                f"{where} is not a queue's database, and was left as it is. If it is a "
                "saved queue, load it and call its copy_to."
            )
        return OSError(
            f"The queue in {where} could not be read or written: {error}. Check the space "
            "on the disk, and the permissions of the file and its folder."
        )


class PostgreSQL(Database):
    """A database on a server."""

    dialect = Dialect(
        "BYTEA",
        "BIGSERIAL",
        "FOR UPDATE",
        "= ANY(ARRAY(SELECT json_array_elements_text(?::json)))",
    )

    def __init__(self, url: str) -> None:
        self._driver = import_extra("psycopg", extra="postgres", feature="PostgreSQL")
        self.driver_error = self._driver.Error
        self.address, self._passwords = _split_passwords(url)
        super().__init__()

    def table_names(self) -> set[str]:
        """A server's database may hold other tables too, so only ours are listed."""
        rows = self.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"
        )
        return {name for (name,) in rows if name.startswith("humble_")}

    def prepare(self) -> None:
        """A server needs no setting up."""

    def scrub(self) -> None:
        """A server's files and logs are in the care of its administrator."""

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", [int.from_bytes(b"humble", "big")])

    def _begin(self, write: bool) -> None:
        level = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        begin = f"BEGIN ISOLATION LEVEL {level}; SET LOCAL lock_timeout = '{TIMEOUT}s'"
        # Each query on records has an index, which a young table's statistics would hide.
        for setting in "enable_seqscan", "enable_sort", "jit":
            begin += f"; SET LOCAL {setting} = off"
        if write:  # A machine that vanishes must not hold the queue's lock for hours.
            begin += "; SET LOCAL idle_in_transaction_session_timeout = '5min'"
        if self._connection is not None:
            try:
                self._run(begin)
                return
            except self._driver.OperationalError:  # The server may have been restarted.
                self.close()
        settings = self._driver.conninfo.conninfo_to_dict(self.address)
        settings = {"connect_timeout": _CONNECT_TIMEOUT} | settings | self._passwords
        self._connection = self._driver.connect(
            autocommit=True, client_encoding="utf8", **settings
        )
        self._run(begin)

    def _translate(self, sql: str) -> str:
        return super()._translate(sql).replace("?", "%s")

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor("humble_stream")  # A name keeps it on the server.

    def _explain(self, error: Exception) -> Exception:
        where, cause = repr(self.address), str(error).strip()
        if isinstance(error, self._driver.errors.LockNotAvailable):
            return _timed_out(where)
        if self._connection is None or self._connection.closed:
            return ConnectionError(
                f"The queue in {where} could not be reached: {cause}\nThe call took effect "
                "as a whole or not at all, and with the same ids it is safe to repeat."
            )
        return OSError(f"The queue in {where} could not be read or written: {cause}")


def _timed_out(where: str) -> TimeoutError:
    return TimeoutError(
        f"The queue in {where} has been locked by another connection for {TIMEOUT} "
        "seconds. Try again, or end the program that holds it."
    )


def _split_passwords(url: str) -> tuple[str, dict[str, str]]:
    """Return a URL without its passwords, and those by their names in libpq.

    The driver never sees them as part of the URL, which it quotes in its errors.
    """
    parts = re.fullmatch(
        r"(\w+://)(?:([^:@/]*)(?::([^@/]*))?@)?([^@?]*)(?:\?([^@]*))?", url
    )
    if parts is None:
        raise ValueError(
            "The URL in storage must have the form postgresql://user:password@host/name. "
            "Within its parts, write @ as %40 and / as %2F."
        )
    scheme, user, password, place, query = parts.groups("")
    passwords, others = {}, []
    if password:
        passwords["password"] = unquote(password)
    for setting in filter(None, query.split("&")):
        name, _, value = map(unquote, setting.partition("="))
        if "password" in name.lower():
            passwords[name] = value
        else:
            others.append(setting)
    address = scheme + (f"{user}@" if user else "") + place
    return address + (f"?{'&'.join(others)}" if others else ""), passwords


# A child that inherits a connection would share a server's socket with its parent, or
# believe that it holds the parent's locks on a file. So each is closed before a fork.
# They are locked oldest first, which is the order in which a copy locks its two.
_DATABASES: WeakValueDictionary[object, Database] = WeakValueDictionary()
_FORK_LOCK = RLock()
_HELD: list[Database] = []


def _before_fork() -> None:
    _FORK_LOCK.acquire()
    for database in list(_DATABASES.values()):
        database.lock.acquire()
        _HELD.append(database)
        if database.address is not None:
            database.close()


def _after_fork() -> None:
    while _HELD:
        _HELD.pop().lock.release()
    _FORK_LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
