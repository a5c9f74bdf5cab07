"""A queue's database on a PostgreSQL server.

Nothing outlasts a transaction: no prepared statement, setting, cursor or lock. So a pooler
such as PgBouncer may give each transaction another connection to the server.
"""

import math
import re
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Event, Thread
from typing import Any
from urllib.parse import unquote

from ...._inputs.checks import import_extra
from . import base
from .base import Database, Dialect

# A reply may take this much longer than a lock, so that the server can report the lock.
_GRACE_SECONDS = 1.0
_SCHEMA_CHANGE_SECONDS = 3600  # One statement of an upgrade may rewrite every record.
_SCHEMA_LOCK = int.from_bytes(b"humble", "big")  # the key of an advisory lock


class PostgreSQL(Database):
    """A database on a server."""

    dialect = Dialect(
        bytes="BYTEA",
        serial="BIGSERIAL",
        for_update="FOR UPDATE",
        in_list="= ANY(ARRAY(SELECT json_array_elements_text(?::json)))",
    )

    def __init__(self, url: str) -> None:
        self._driver = import_extra("psycopg", extra="postgres", feature="PostgreSQL")
        self.driver_error = self._driver.Error
        self.address, self._passwords = _split_passwords(url)
        self._reply_seconds = 0.0  # how long the next reply may take
        self._reply_due = math.inf  # when the reply that is awaited now must have come
        self._has_hung_up = False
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
        self.execute("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])
        self._reply_seconds = _SCHEMA_CHANGE_SECONDS

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence]) -> None:
        """Use COPY. With no prepared statement, an INSERT is planned anew for each row."""
        sql, rows = f"COPY {table} ({', '.join(columns)}) FROM STDIN", iter(rows)
        while chunk := list(islice(rows, base.ROWS_AT_ONCE)):
            with self._awaiting_reply(), self._connection.cursor().copy(sql) as copy:
                for row in chunk:
                    copy.write_row(row)

    def _begin(self, write: bool) -> None:
        self._reply_seconds = self._seconds_left()
        if self._connection is not None:
            try:
                self._run(self._begin_statement(write))
            except self._driver.OperationalError:
                self.close()  # The server may have been restarted since the last call.
                if self._has_hung_up:
                    raise
        if self._connection is None:
            self._connect()
            self._run(self._begin_statement(write))
        self._reply_seconds = base.TIMEOUT

    def _begin_statement(self, write: bool) -> str:
        milliseconds = max(1, round(1000 * self._seconds_left()))  # 0 would mean for ever.
        settings = [f"lock_timeout = {milliseconds}"]
        # Each query on records has an index, which a young table's statistics would hide.
        settings += ["enable_seqscan = off", "enable_sort = off", "jit = off"]
        if write:
            begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
            # A machine that vanishes must not hold the queue's lock for hours.
            settings.append("idle_in_transaction_session_timeout = '5min'")
        else:
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        return "; SET LOCAL ".join([begin, *settings])

    def _connect(self) -> None:
        # Each address of a host is tried for this long. Half leaves time for a second one.
        settings = {"connect_timeout": max(2, round(self._seconds_left() / 2))}
        settings |= self._driver.conninfo.conninfo_to_dict(self.address) | self._passwords
        self._connection = self._driver.connect(
            **settings | {"client_encoding": "utf8"},
            autocommit=True,  # Transactions are begun and ended by our own statements.
            prepare_threshold=None,
        )

    def _translate(self, sql: str) -> str:
        return super()._translate(sql).replace("?", "%s")

    def _streaming_cursor(self) -> Any:
        return self._connection.cursor("humble_stream")  # A name keeps it on the server.

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, self._driver.errors.LockNotAvailable):
            return self._timed_out()
        cause = str(error).strip()
        if self._has_hung_up:
            cause = f"the server has not replied for {base.TIMEOUT} seconds."
        if self._connection is None or self._connection.closed:
            return ConnectionError(
                f"The queue in {self._where()} could not be reached: {cause}\nThe call "
                "took effect as a whole or not at all, and with the same ids it is safe "
                "to repeat."
            )
        return OSError(
            f"The queue in {self._where()} could not be read or written: {cause}"
        )

    # A server that freezes keeps its socket open and enforces no timeout, and libpq has
    # none for a reply. So during each turn a watchdog thread is ready to hang up.

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with super()._turn():
            self._has_hung_up = False
            is_over = Event()
            Thread(target=self._watch, args=[is_over], daemon=True).start()
            try:
                yield
            finally:
                is_over.set()

    @contextmanager
    def _awaiting_reply(self) -> Iterator[None]:
        self._reply_due = time.monotonic() + self._reply_seconds + _GRACE_SECONDS
        try:
            yield
        finally:
            self._reply_due = math.inf

    def _watch(self, is_over: Event) -> None:
        """Shut the socket if a reply is overdue. The call that waits then gets an error."""
        while not is_over.wait(_GRACE_SECONDS / 4):
            connection = self._connection
            if time.monotonic() > self._reply_due:
                self._has_hung_up = True
                with (
                    suppress(OSError, self.driver_error),  # It may just have been closed.
                    socket.socket(fileno=socket.dup(connection.fileno())) as duplicate,
                ):
                    duplicate.shutdown(socket.SHUT_RDWR)


_URL = re.compile(
    r"""
    (?P<scheme> \w+:// )
    (?: (?P<user> [^:@/]* ) (?: : (?P<password> [^@/]* ) )? @ )?
    (?P<place> [^@?]* )  # the host, the port and the database's name
    (?: \? (?P<query> [^@]* ) )?
    """,
    re.VERBOSE,
)


def _split_passwords(url: str) -> tuple[str, dict[str, str]]:
    """Return a URL without its passwords, and those by their names in libpq.

    The driver never sees them as part of the URL, which it quotes in its errors.
    """
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ValueError(
            "The URL in storage must have the form postgresql://user:password@host/name. "
            "Within its parts, write @ as %40 and / as %2F."
        )
    scheme, user, password, place, query = parts.groups("")
    passwords, other_settings = {}, []
    if password:
        passwords["password"] = unquote(password)
    for setting in filter(None, query.split("&")):
        name, _, value = map(unquote, setting.partition("="))
        if "password" in name.lower():
            passwords[name] = value
        else:
            other_settings.append(setting)

    address = scheme
    if user:
        address += f"{user}@"
    address += place
    if other_settings:
        address += "?" + "&".join(other_settings)
    return address, passwords
