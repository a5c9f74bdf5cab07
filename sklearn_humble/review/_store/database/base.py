"""What the two kinds of database share: transactions, turns for threads, and forks."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import lru_cache
from itertools import islice
from threading import RLock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

TIMEOUT = 20  # Seconds that a call may wait for its turn; under a web worker's usual 30.
ROWS_AT_ONCE = 10_000  # So many rows of a query fit in memory.


class Dialect(NamedTuple):
    """The words of SQL that differ. A statement leaves them open, as in ``{bytes}``."""

    bytes: str  # the type of a binary column
    serial: str  # the type of a primary key that counts up by itself
    for_update: str  # ends a query that locks the rows which it reads
    in_list: str  # follows a column, and tests it against a parameter with a JSON list


@lru_cache  # Each call of a queue runs the same few statements.
def _filled_in(sql: str, dialect: Dialect) -> str:
    return sql.format_map(dialect._asdict())


class Database(ABC):
    """One connection, which threads use in turn. Statements mark parameters with ``?``."""

    address: str | None  # It has no password, and is None in memory.
    dialect: Dialect
    driver_error: type[Exception]  # the base class of the driver's errors

    def __init__(self) -> None:
        self.lock = RLock()
        self._connection: Any = None
        self._deadline = 0.0  # By then, the call whose turn it is must have its locks.
        self._open_cursors = ExitStack()
        with _FORK_LOCK:
            _DATABASES[object()] = self

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Run a block as a whole or not at all. A reader sees one moment throughout."""
        with self._turn():
            try:
                self._begin(write)
                with self._open_cursors:  # One that is left open would outlive a rollback.
                    yield
                self._commit(write)
            except BaseException:
                self._roll_back()
                raise

    def execute(self, sql: str, parameters: Sequence = ()) -> list[tuple]:
        """Run a statement in the open transaction, and return its rows."""
        cursor = self._run(self._translate(sql), parameters)
        if cursor.description is None:
            return []
        return cursor.fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence]) -> None:
        """Run a statement once for each row of parameters."""
        sql, rows = self._translate(sql), iter(rows)
        while chunk := list(islice(rows, ROWS_AT_ONCE)):
            with self._awaiting_reply():
                self._connection.cursor().executemany(sql, chunk)

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence]) -> None:
        """Add rows to a table, in their order."""
        marks = ", ".join("?" * len(columns))
        self.execute_many(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows
        )

    def stream(self, sql: str, parameters: Sequence = ()) -> Iterator[list[tuple]]:
        """Yield a query's rows in chunks, so that memory does not grow with them."""
        cursor = self._streaming_cursor()
        self._open_cursors.callback(self._close_cursor, cursor)
        with self._awaiting_reply():
            cursor.execute(self._translate(sql), parameters)
        while True:
            with self._awaiting_reply():
                rows = cursor.fetchmany(ROWS_AT_ONCE)
            if not rows:
                break
            yield rows
        self._close_cursor(cursor)

    def close(self) -> None:
        """Close the connection. The next transaction opens another."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_connection"):  # A refused address leaves no attributes.
            self.close()

    @abstractmethod
    def table_names(self) -> set[str]:
        """Return the names of the tables that a queue would share its database with."""

    @abstractmethod
    def prepare(self) -> None:
        """Set up a database that is known to be a queue's, outside a transaction."""

    @abstractmethod
    def lock_schema(self) -> None:
        """Keep others from creating or changing tables until this transaction ends."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what deleted rows left in the files, outside a transaction."""

    @abstractmethod
    def _begin(self, write: bool) -> None:
        """Connect if need be, and start a transaction."""

    @abstractmethod
    def _explain(self, error: Exception) -> Exception:
        """Return the built-in error that a user gets for one of the driver's."""

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the connection, and turn its driver's errors into built-in ones.

        The wait for other threads and the wait for other processes share one deadline.
        Otherwise the n-th thread in line would wait n timeouts for a locked database.
        """
        deadline = time.monotonic() + TIMEOUT
        if not self.lock.acquire(timeout=TIMEOUT):
            raise self._timed_out()
        try:
            self._deadline = deadline
            yield
        except self.driver_error as error:
            raise self._explain(error) from None
        finally:
            self.lock.release()

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(
            f"The queue in {self._where()} has been locked by another connection or thread "
            f"for {TIMEOUT} seconds. Try again, or end the program that holds it."
        )

    def _where(self) -> str:
        if self.address is None:
            return "memory"
        return repr(self.address)

    def _commit(self, write: bool) -> None:
        self._run("COMMIT")

    def _roll_back(self) -> None:
        if self._connection is None:
            return
        # If this fails the connection is lost, which rolls back too.
        with suppress(self.driver_error), self._awaiting_reply():
            self._connection.rollback()

    def _run(self, sql: str, parameters: Sequence = ()) -> Any:
        """Run a statement in the driver's own SQL, and return its cursor."""
        with self._awaiting_reply():
            return self._connection.execute(sql, parameters)

    def _translate(self, sql: str) -> str:
        return _filled_in(sql, self.dialect)

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor()

    def _close_cursor(self, cursor: Any) -> None:
        with self._awaiting_reply():
            cursor.close()

    def _awaiting_reply(self) -> AbstractContextManager:
        """Surround each call of the driver, so that a wait for a server can be ended."""
        return nullcontext()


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
        if database.address is not None:  # Closing one in memory would lose it.
            database.close()


def _after_fork() -> None:
    while _HELD:
        _HELD.pop().lock.release()
    _FORK_LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
