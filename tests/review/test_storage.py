"""Several processes on one queue, and what can go wrong with its database."""

import multiprocessing
import os
import pickle
import resource
import sqlite3
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from numpy.testing import assert_array_less, assert_equal

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._queue import status
from sklearn_humble.review._store.database import base as _database

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:.*are overdue"),
]

MODEL = ThresholdAbstainer("precomputed", threshold=0.8).fit(np.eye(2), [0, 1])
P = np.random.default_rng(0).dirichlet([0.3, 0.3], 2000)
BATCH = 7


def new_queue(storage):
    return ReviewQueue(MODEL, max_risk=0.08, audit=0.3, random_state=0, storage=storage)


def start(target, *arguments):
    worker = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    worker.start()
    return worker


def run_all(target, arguments):
    workers = [start(target, argument) for argument in arguments]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * len(workers)


def connect(storage):
    """Return a connection of our own, as another program would have."""
    if storage.startswith("postgresql"):
        import psycopg

        return closing(psycopg.connect(storage, autocommit=True))
    return closing(sqlite3.connect(storage, isolation_level=None))


def check_sums(queue):
    """The running sums must agree with the records."""
    records, status = queue.records(), queue.status()
    states, recounted = Counter(records["state"]), queue.status(start="2001-01-01")
    assert status.n_rows == len(set(records["id"])) == len(records["id"])
    assert (status.n_waiting, status.n_labelled) == (states["waiting"], states["labelled"])
    assert status.risk == pytest.approx(recounted.risk, nan_ok=True)
    return records


def test_workers_that_start_at_once_share_one_queue(shared, tmp_path):
    gate = multiprocessing.get_context("fork").Barrier(4)

    def work(name):
        gate.wait()
        queue = new_queue(shared)
        queue.route(P[:30], [f"both {i}" for i in range(30)])
        for i in range(10):
            queue.route(P[i * BATCH : (i + 1) * BATCH])
            ids = queue.claim(name, 3)["id"]
            assert set(queue.feedback(ids, [0] * len(ids), reviewer=name)) <= {"counted"}

    run_all(work, "abcd")
    records = check_sums(ReviewQueue.open(shared))
    assert len(records["id"]) == 30 + 4 * 10 * BATCH
    assert set(records["reviewer"]) == {None, *"abcd"}


def test_a_queue_can_be_opened_before_a_fork(shared):
    queues = [new_queue(shared)]
    queues[0].route(P[:1])
    gate = multiprocessing.get_context("fork").Barrier(2)

    def work():
        queues[0].route(P[:1])
        gate.wait()
        gate.wait()
        queues[0].route(P[:1])

    worker = start(work)
    gate.wait()
    queues.clear()  # Closing the last connection to a file deletes its log.
    gate.wait()
    worker.join()
    assert ReviewQueue.open(shared).status().n_rows == 3


def work_for_ever(storage, name, log):
    """Route and label, and note down each reply. A call that fails is repeated."""
    queue = new_queue(storage)
    with open(log, "a", buffering=1) as file:
        for batch in count():
            ids = [f"{name}/{batch}/{i}" for i in range(BATCH)]
            rows = P[(batch * BATCH + np.arange(BATCH)) % len(P)]
            while True:
                with suppress(OSError):
                    routed = queue.route(rows, ids)
                    file.write(f"{ids[0]} answer {routed['answer'][0]}\n")
                    for case in ids if batch % 2 else []:
                        if queue.feedback([case], [1], replace=True)[0] != "unasked":
                            file.write(f"{case} label 1\n")
                    break
                time.sleep(0.02)


def wait_for_replies(log, n_lines):
    deadline, goal = time.monotonic() + 60, len(log.read_text().splitlines()) + n_lines
    while len(log.read_text().splitlines()) < goal:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def check_replies(storage, log):
    records = check_sums(ReviewQueue.open(storage))
    row = {name: i for i, name in enumerate(records["id"])}
    for line in log.read_text().splitlines():
        name, column, value = line.split()
        assert records[column][row[name]] == int(value)
    assert set(Counter(name.rpartition("/")[0] for name in row).values()) == {BATCH}


def test_killed_workers_lose_nothing_that_they_returned(shared, tmp_path):
    (log := tmp_path / "replies").touch()
    rng = np.random.default_rng(0)
    for turn in range(8):
        workers = [start(work_for_ever, shared, f"{turn}{w}", log) for w in "ab"]
        try:
            wait_for_replies(log, turn)  # The first may die while they create the tables.
        finally:
            for worker in workers:
                time.sleep(rng.uniform(0, 0.03))
                worker.kill()
                worker.join()
    check_replies(shared, log)


def test_workers_go_on_after_the_server_has_crashed(server, tmp_path, monkeypatch):
    url, log = server.new_url(), tmp_path / "replies"
    log.touch()
    workers = [start(work_for_ever, url, name, log) for name in "ab"]
    try:
        wait_for_replies(log, 20)
        idle, told = ReviewQueue.open(url), ReviewQueue.open(url)
        server.crash()
        try:
            with monkeypatch.context() as patch:
                patch.setattr(_database, "TIMEOUT", 0.1)  # A pooler waits for its server.
                with pytest.raises(ConnectionError, match="safe to repeat"):
                    told.status()
        finally:
            server.start()
        wait_for_replies(log, 20)  # By then a pooler has found its server again too.
        assert idle.status().n_rows
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    check_replies(url, log)


def test_a_full_disk_loses_nothing(tmp_path):
    queue = new_queue(tmp_path / "queue.db")
    queue.route(P[:100])

    def work(limit):
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, room[1]))
        with pytest.raises(OSError, match=r"queue\.db.*space on the disk"):
            queue.route(P)
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        queue.route(P[:100])

    for limit in 0, 100_000:
        run_all(work, [limit])
    assert len(check_sums(queue)["id"]) == 300


def test_a_server_that_cannot_write_loses_nothing(server):
    queue = new_queue(url := server.new_url())
    queue.route(P[:100])
    with connect(url) as other:
        other.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER fail BEFORE UPDATE ON humble_queues EXECUTE FUNCTION fail()"
        )
    with pytest.raises(OSError, match="disk_full"):
        queue.route(P[:100])
    assert len(check_sums(queue)["id"]) == 100


def test_a_lock_times_out_and_readers_do_not_wait(shared, monkeypatch):
    monkeypatch.setattr(_database, "TIMEOUT", 0.1)
    queue = new_queue(shared)
    with connect(shared) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM humble_queues").fetchall()
        queue.route(P[:5])
        other.execute("ROLLBACK")
        other.execute("BEGIN")
        other.execute("UPDATE humble_queues SET next_id = 0")
        assert ReviewQueue.open(shared).status().n_rows == 5
        with pytest.raises(TimeoutError, match="locked by another connection"):
            queue.route(P[:5])
    assert queue.route(P[:1])["id"].tolist() == [5]


def test_an_interrupted_reader_lets_go(shared, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    queue = new_queue(shared)
    queue.route(P[:20])
    monkeypatch.setattr(_database, "TIMEOUT", 0.1)
    monkeypatch.setattr(_database, "ROWS_AT_ONCE", 5)
    monkeypatch.setattr(status, "as_verdicts", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:  # A notebook keeps the traceback too.
        queue.status(start="2001-01-01")
    new_queue(shared).route(P[:1])
    assert queue.route(P[:1])["id"].tolist() == [21]
    del kept


def test_a_newer_schema_is_refused(shared):
    queue = new_queue(shared)
    with connect(shared) as other:
        other.execute("UPDATE humble_schema SET version = 3")
        for call in lambda: queue.route(P), queue.status, lambda: new_queue(shared):
            with pytest.raises(ValueError, match=r"version 3 .* Upgrade"):
                call()
        assert not other.execute("SELECT * FROM humble_records").fetchall()


def test_a_file_that_is_no_queue_is_left_as_it_is(tmp_path):
    saved, table, byte = tmp_path / "queue.pickle", tmp_path / "shop.db", tmp_path / "x"
    saved.write_bytes(pickle.dumps(new_queue(None)))
    byte.write_text("x")
    with connect(str(table)) as other:
        other.execute("CREATE TABLE orders (id)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        for call in new_queue, ReviewQueue.open:
            with pytest.raises(ValueError, match="not a queue's database"):
                call(path)
    with pytest.raises(FileNotFoundError, match=r"typo\.db"):
        ReviewQueue.open(tmp_path / "typo.db")
    with pytest.raises(FileNotFoundError, match="typo' does not exist"):
        new_queue(tmp_path / "typo" / "queue.db")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_relative_path_stays_with_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = pickle.dumps(new_queue("a queue?#%20é.db"))
    monkeypatch.chdir("..")
    assert pickle.loads(saved).status().n_rows == 0
    assert os.listdir(tmp_path) == ["a queue?#%20é.db"]


def refusal(storage):
    with pytest.raises((ValueError, OSError)) as caught:
        new_queue(storage)
    return "".join(traceback.format_exception(caught.value))


def test_no_message_shows_a_password(tmp_path, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGHOST", str(tmp_path))
    nowhere = f"/db?host={tmp_path}"  # No server has a socket there.
    for address in [
        f"postgresql://kim:sesame@{nowhere}",
        f"postgresql://kim@{nowhere}&password=sesame",
        f"postgresql://kim:sesame%zz@{nowhere}&nonsense=1",
        f"postgresql://kim:open@sesame@{nowhere}",
        f"postgresql://kim:open/sesame@{nowhere}",
        f"postgresql://kim:open?sesame@{nowhere}",
        f"postgresql+psycopg://kim:sesame@{nowhere}",
        Path(f"postgresql://kim:sesame@{nowhere}"),
        f"postgresql://kim:sesame@{nowhere}".encode(),
        f"host={tmp_path} password=sesame",
    ]:
        assert "sesame" not in refusal(address)
    assert not os.listdir()


def test_a_wrong_password_is_not_shown(server):
    message = refusal(server.new_url().replace(server.password, "sesame-0815"))
    assert "authentication failed" in message
    assert "sesame" not in message


def test_forgotten_ids_and_feature_values_are_in_none_of_the_files(tmp_path):
    rng, queue = np.random.default_rng(0), new_queue(tmp_path / "queue.db")
    ids = np.array([str(UUID(bytes=rng.bytes(16))) for _ in range(3 * len(P))])
    for some in np.split(ids, 3):
        queue.route(P, some)
        queue.feedback(some, P.argmax(axis=1), reviewer="kim")  # The rows grow, and move.
    reader = ReviewQueue.open(queue.storage)
    assert queue.forget(ids[::3]) == len(P)
    data = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    words = {
        data[i : i + 36] for i in np.flatnonzero(np.frombuffer(data, "S1") == b"-") - 8
    }
    assert_equal([name.encode() in words for name in ids], np.arange(len(ids)) % 3 > 0)
    assert reader.status().n_rows == len(ids)


def test_forget_says_when_a_reader_keeps_the_traces(tmp_path, monkeypatch):
    monkeypatch.setattr(_database, "TIMEOUT", 0.1)
    queue = new_queue(path := str(tmp_path / "queue.db"))
    queue.route(P[:1], ["private"])
    with connect(path) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM humble_records").fetchall()
        with pytest.raises(TimeoutError, match="until forget is called again"):
            queue.forget(["private"])
    assert queue.forget(["private"]) == 0
    assert not any(b"private" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_request_reads_no_more_of_a_large_queue():
    """SQLite counts the steps of its statements, which a scan would multiply."""
    queue, steps = new_queue(None), []

    def steps_of_each_call():
        queue._store.database._connection.set_progress_handler(lambda: steps.append(1), 1)
        for call in (
            lambda: queue.route(P[:50]),
            lambda: queue.feedback(
                queue.claim("kim", 5, lease=timedelta(1))["id"], [0] * 5
            ),
            lambda: queue.records(range(50)),
            lambda: queue.forget([queue.status().n_rows - 1]),
            lambda: queue.status(start="2999-01-01"),
        ):
            steps.clear()
            call()
            yield len(steps)
        queue._store.database._connection.set_progress_handler(None, 1)

    queue.route(P[:200])
    small = np.array(list(steps_of_each_call()))
    for _ in range(5):
        queue.route(P)
    assert (np.array(list(steps_of_each_call())) < 1.5 * small).all()


def work_of(call, database, monkeypatch):
    """Count the steps of SQLite's machine, or the rows that PostgreSQL reads."""
    steps = []
    if not database.address.startswith("postgresql"):
        database._connection.set_progress_handler(lambda: steps.append(1), 1)
        call()
        return len(steps)

    def run(sql, parameters=(), run=database._run):
        rows_read = (
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
            "WHERE starts_with(relname, 'humble_records')"
        )
        if sql == "COMMIT":
            steps.append(run(rows_read).fetchone()[0])
        result = run(sql, parameters)
        if sql.startswith("BEGIN"):
            steps.append(-run(rows_read).fetchone()[0])
        return result

    with monkeypatch.context() as patch:
        patch.setattr(database, "_run", run)
        call()
    return sum(steps)


def test_a_request_does_no_more_work_in_a_long_queue(shared, monkeypatch):
    queue, work = new_queue(shared), []
    for first_id, scores in (10**5, P[:300]), (10**6, np.tile(P, (4, 1))):
        queue.route(scores)
        ids = range(first_id, first_id + 20)
        calls = [
            partial(queue.route, P[:20], ids),
            partial(queue.records, ids),
            partial(queue.claim, "kim", 5),
            queue.status,
        ]
        work.append([work_of(call, queue._store.database, monkeypatch) for call in calls])
    assert work[0][1] >= 20
    assert_array_less(work[1], 2 * np.array(work[0]) + 20)


def test_ids_with_the_marks_of_a_bulk_load_stay_text(storage):
    ids = ["\\N", "a\tb", "a\nb\r", "\\.", "back\\slash", "", "%s"]
    queue = new_queue(storage)
    queue.route(P[: len(ids)], ids)
    assert queue.records()["id"].tolist() == ids
