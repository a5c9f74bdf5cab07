"""A queue's database in a SQLite file, or in memory.

A file runs with a write-ahead log: a commit appends pages to ``queue.db-wal``, and now and
then a *checkpoint* copies them into ``queue.db``, the main file.
"""

import secrets
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from . import base
from .base import Database, Dialect

_POLL_SECONDS = 0.0005
# Closing a file drops all the locks that the process has on it. So no thread may connect
# to a new file before the thread that creates it has closed it.
_CREATING = Lock()


class SQLite(Database):
    """A file, or with no path a database in memory."""

    driver_error = sqlite3.DatabaseError
    dialect = Dialect(
        bytes="BLOB",
        serial="INTEGER",
        for_update="",  # A writer has the whole file to itself.
        in_list="IN (SELECT value FROM json_each(?))",
    )

    def __init__(self, path: Path | None, *, create: bool) -> None:
        super().__init__()
        self._may_create = create
        self.address = None
        self._file = None
        if path is not None:
            self.address = str(path)
            self._file = _WatchedFile(path)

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
        if self._file is None:
            return
        with self._turn():
            self._open()
            # secure_delete would miss the copies that a row left when it moved to
            # another page. Only writing the file anew removes those.
            self._run("VACUUM")
            self._deadline = time.monotonic() + base.TIMEOUT  # That may have taken long.
            while True:
                [(is_busy, _, _)] = self._run("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                if not is_busy:
                    break
                self._pause()  # A reader still needs the old pages.
            self._file.check(self._run)

    def _open(self) -> None:
        if self._connection is not None:
            return
        uri = "file::memory:"
        if self._file is not None:
            _ensure_file(self._file.path, create=self._may_create)
            self._may_create = False  # A file that has gone must not come back empty.
            self._file.forget_log()
            uri = f"{self._file.path.as_uri()}?mode=rw"
        self._connection = sqlite3.connect(
            uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            self._run("PRAGMA synchronous = FULL")  # A commit survives a power cut.
        except BaseException:
            self.close()
            raise

    def _begin(self, write: bool) -> None:
        self._open()
        if write:
            self._run("BEGIN IMMEDIATE")
        else:
            self._run("BEGIN")
        if self._file is not None:
            self._run("PRAGMA user_version").fetchall()  # The first read opens the log.
            self._file.check(self._run)

    def _commit(self, write: bool) -> None:
        if not write or self._file is None:
            self._run("COMMIT")
            return
        _stamp_commit(self._run)
        self._run("COMMIT")
        self._file.check(self._run)

    def _run(self, sql: str, parameters: Sequence = ()) -> Any:
        """Run a statement, and wait for its lock by polling.

        SQLite's own timeout sleeps up to 0.1 s at a time, which starves a worker, and it
        does not cover two processes that switch to the write-ahead log at once.
        """
        while True:
            try:
                return self._connection.execute(sql, parameters)
            except sqlite3.OperationalError as error:
                if "database is locked" not in str(error):
                    raise
            self._pause()

    def _pause(self) -> None:
        """Wait a moment before another try for a lock, unless the time is up."""
        if self._seconds_left() < 0:
            raise self._timed_out()
        time.sleep(_POLL_SECONDS)

    def _explain(self, error: Exception) -> Exception:
        # Before Python 3.11, only its text tells one of SQLite's errors from another.
        cause = str(error)
        if "database is locked" in cause:
            return self._timed_out()
        if "not a database" in cause:
            return _not_a_database(self._where())
        if "malformed" in cause:
            return OSError(
                f"The queue in {self._where()} is damaged: {cause}. The file may have been "
                "cut short, or copied while it was in use. Restore a backup."
            )
        return OSError(
            f"The queue in {self._where()} could not be read or written: {cause}. Check "
            "the space on the disk, and the permissions of the file and its folder."
        )


def _ensure_file(path: Path, *, create: bool) -> None:
    """Raise unless a file is there. With `create`, make one that only its owner reads."""
    if create and path.parent.exists():
        # SQLite gives the -wal and -shm files the permissions of the main file.
        with _CREATING, suppress(FileExistsError):
            path.resolve().touch(mode=0o600, exist_ok=False)
    for needed in (path.parent, path):
        if not needed.exists():
            raise FileNotFoundError(
                f"There is no queue at {str(path)!r}: {str(needed)!r} does not exist."
            )
    if path.stat().st_size == 1:  # SQLite would take it for empty, and overwrite it.
        raise _not_a_database(repr(str(path)))


def _not_a_database(where: str) -> ValueError:
    return ValueError(
        f"{where} is not a queue's database, or its start is damaged. It was left as it "
        "is. If it is a saved queue, load it and call its copy_to."
    )


class _Stamp(NamedTuple):
    """Three numbers of SQLite's header, which tell a file from its backups."""

    file_id: int  # drawn by lot at the first commit, and 0 before
    n_commits: int
    n_schema_changes: int  # SQLite's own count. It is one higher in a VACUUM INTO's copy.

    @classmethod
    def read(cls, run: Callable) -> "_Stamp":
        pragmas = "application_id", "user_version", "schema_version"
        return cls(*(run(f"PRAGMA {name}").fetchall()[0][0] for name in pragmas))

    def lies_between(self, earlier: "_Stamp", latest: "_Stamp") -> bool:
        """Tell whether one file can have gone from `earlier` through this to `latest`."""
        if self == earlier:
            return True
        return (
            self.file_id == (earlier.file_id or latest.file_id)
            and earlier.n_commits <= self.n_commits <= latest.n_commits
            and earlier.n_schema_changes <= self.n_schema_changes <= latest.n_schema_changes
        )


def _stamp_commit(run: Callable) -> None:
    """Count the open transaction in the header, whose fields have 31 bits."""
    stamp = _Stamp.read(run)
    if stamp.file_id == 0:
        run(f"PRAGMA application_id = {1 + secrets.randbelow(2**31 - 1)}")
    run(f"PRAGMA user_version = {min(stamp.n_commits + 1, 2**31 - 1)}")


class _WatchedFile:
    """Notices that a database's files were deleted or replaced under a connection.

    SQLite does not. It goes on committing to a file that no longer has a name, or lays its
    log over the pages of a backup.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = Path(f"{path.resolve()}-wal")
        self._inodes: dict[Path, int] = {}
        # The main file as it was last seen: its time and size, and the stamp in it.
        self._written: tuple[int, int] | None = None
        self._stamp: _Stamp | None = None

    def forget_log(self) -> None:
        """Allow for a new log, since SQLite deletes it with the last connection."""
        self._inodes.pop(self._log, None)

    def check(self, run: Callable) -> None:
        """Raise if the files are not those that `run`, a connection's execute, works on."""
        self._check_inode(self.path)
        self._check_inode(self._log)

        # A copy over the main file keeps its inode. It changes the file's time, but so
        # does a checkpoint. Only a checkpoint moves the stamp towards the latest one.
        status = self.path.stat()
        written = status.st_mtime_ns, status.st_size
        if written == self._written:
            return
        stamp = self._stamp_of_main_file()
        if self._stamp and not stamp.lies_between(self._stamp, _Stamp.read(run)):
            raise self._error(self.path, "overwritten")
        self._written, self._stamp = written, stamp

    def _check_inode(self, path: Path) -> None:
        try:
            inode = path.stat().st_ino
        except FileNotFoundError:
            if path in self._inodes:
                raise self._error(path, "deleted or moved") from None
            return  # A new database has no log yet.
        if self._inodes.setdefault(path, inode) != inode:
            raise self._error(path, "replaced")

    def _stamp_of_main_file(self) -> _Stamp:
        # "immutable" makes SQLite ignore the log. To read the bytes with open() would
        # drop this process's locks on the file.
        uri = f"{self.path.as_uri()}?immutable=1&mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            # During a checkpoint the header may count pages that are not yet written.
            connection.execute("PRAGMA writable_schema = ON")
            return _Stamp.read(connection.execute)

    def _error(self, path: Path, how: str) -> OSError:
        return OSError(
            f"{str(path)!r} was {how} while this queue had it open, so no call can be "
            "recorded. Stop all workers. To restore a backup, then delete the queue's file "
            "with its -wal and -shm files, and copy the backup to its place."
        )
