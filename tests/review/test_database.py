"""Connections: addresses, files that change under a worker, and waits that must end."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._store.database import base
from sklearn_humble.review._store.database import postgres as _postgres

MODEL = ThresholdAbstainer("precomputed", threshold=0.8).fit(np.eye(2), [0, 1])
P = np.random.default_rng(0).dirichlet([0.3, 0.3], 200)


def new_queue(storage):
    queue = ReviewQueue(MODEL, random_state=0, storage=storage)
    queue.route(P)
    return queue


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as other:
        return other.execute(statement).fetchall()


def checkpoint(path):
    run_sql(path, "PRAGMA wal_checkpoint(TRUNCATE)")


def copy_file(source, target):
    """Copy in another process, since closing a file drops this one's locks on it."""
    subprocess.run(["cp", source, target], check=True)


@pytest.mark.parametrize(
    "storage", ["host=db dbname=queue", " dbname = queue", "Data Source=db;User=kim"]
)
def test_connection_settings_are_not_taken_for_a_file(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"connection settings.*postgresql://"):
        new_queue(storage)
    assert not os.listdir()
    assert new_queue(tmp_path / storage).status().n_rows == len(P)


def test_only_its_owner_can_read_a_new_file(tmp_path):
    queue = new_queue(path := tmp_path / "queue.db")
    queue.forget([0])
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["queue.db", "queue.db-wal", "queue.db-shm"], 0o600)
    path.chmod(0o660)
    new_queue(path)
    assert path.stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize("name", ["queue.db", "queue.db-wal"])
def test_a_deleted_file_is_an_error(tmp_path, name):
    queue = new_queue(tmp_path / "queue.db")
    (tmp_path / name).unlink()
    for call in lambda: queue.route(P), queue.status:
        with pytest.raises(OSError, match=f"{name}' was deleted"):
            call()


def back_up_by_copy(queue, backup):
    checkpoint(queue.storage)
    copy_file(queue.storage, backup)
    queue.route(P[:1])
    checkpoint(queue.storage)


BACKUPS = {
    "cp": back_up_by_copy,
    "copy_to": lambda queue, backup: queue.copy_to(backup),
    "vacuum": lambda queue, backup: run_sql(queue.storage, f"VACUUM INTO '{backup}'"),
}


@pytest.mark.parametrize("restore", [copy_file, os.replace])
@pytest.mark.parametrize("how", BACKUPS)
def test_a_backup_over_an_open_file_is_an_error(tmp_path, how, restore):
    path, backup = tmp_path / "queue.db", tmp_path / "backup.db"
    queue = new_queue(path)
    BACKUPS[how](queue, backup)
    queue.route(P[:1])
    restore(backup, path)
    for _ in range(2):
        with pytest.raises(OSError, match=r"was (overwritten|replaced) while"):
            queue.route(P)


def test_checkpoints_are_no_alarm_and_leave_the_locks_in_place(tmp_path):
    first, second = new_queue(path := tmp_path / "queue.db"), new_queue(path)
    for mode in "PASSIVE", "FULL", "RESTART", "TRUNCATE":
        first.route(P)
        run_sql(path, f"PRAGMA wal_checkpoint({mode})")
        second.route(P)
    second.forget([0])
    path.touch()
    first.route(P)
    # Without our locks, this reader would be the last connection and delete the log.
    read = f"import sqlite3; c = sqlite3.connect({str(path)!r}); "
    read += "c.execute('SELECT * FROM sqlite_master').fetchall(); c.close()"
    subprocess.run([sys.executable, "-S", "-c", read], check=True)
    assert second.status().n_rows == 11 * len(P)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.5])
def test_a_truncated_file_is_called_damaged(tmp_path, share):
    new_queue(None).copy_to(path := tmp_path / "queue.db")
    shutil.copy(path, cut := tmp_path / "cut.db")
    os.truncate(cut, int(share * path.stat().st_size))
    for call in new_queue, ReviewQueue.open:
        with pytest.raises(OSError, match=r"cut\.db' is damaged"):
            call(cut)


def errors_of_threads(call, n_threads=6):
    with ThreadPoolExecutor(n_threads) as pool:
        futures = [pool.submit(call) for _ in range(n_threads)]
    return [future.exception() for future in futures]


def test_threads_on_a_locked_queue_share_one_timeout(shared, monkeypatch):
    queue, holder = new_queue(shared), ReviewQueue.open(shared)
    monkeypatch.setattr(base, "TIMEOUT", 0.3)
    with holder._store.transaction(write=True):
        start = time.monotonic()
        errors = errors_of_threads(lambda: queue.claim("kim"), 12)
        assert time.monotonic() - start < 6 * 0.3  # One timeout each would be twice that.
    assert {type(error) for error in errors} == {TimeoutError}
    assert len(queue.claim("kim")["id"]) == 1


def test_a_url_may_name_an_encoding(server):
    for encoding in "utf8", "latin1":
        queue = new_queue(f"{server.new_url()}&client_encoding={encoding}")
        queue.route(P[:1], ["猫"])
        assert queue.records(["猫"])["id"].tolist() == ["猫"]


def test_many_calls_of_two_workers_prepare_no_statement(server):
    workers = [new_queue(url := server.new_url()), new_queue(url)]
    for queue in 8 * workers:  # The driver would prepare a statement at its sixth use.
        queue.route(P[:2])
    assert workers[0].status().n_rows == 2 * len(P) + 32


@pytest.mark.parametrize("is_in_transaction", [False, True])
def test_a_frozen_server_gives_an_error(postgres, monkeypatch, is_in_transaction):
    queue = new_queue(postgres.new_url())
    database = queue._store.database
    backend = database._connection.info.backend_pid

    def call():
        if not is_in_transaction:
            os.kill(backend, signal.SIGSTOP)
        with database.transaction(write=True):
            os.kill(backend, signal.SIGSTOP)
            database.execute("SELECT 1")

    with monkeypatch.context() as patch:
        patch.setattr(base, "TIMEOUT", 0.2)
        patch.setattr(_postgres, "_GRACE_SECONDS", 0.1)
        try:
            with pytest.raises(ConnectionError, match=r"has not replied for 0\.2 seconds"):
                call()
        finally:
            os.kill(backend, signal.SIGCONT)
    assert queue.status().n_rows == len(P)
