"""A database of schema 1, as release 0.4.0 left it, becomes one of schema 2."""

import json
import pickle
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal
from sklearn.dummy import DummyClassifier

from sklearn_humble._formats import schema_1
from sklearn_humble._formats.schema_1_fingerprints import upgrade_fingerprints
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._store.database import connect

SAVED = Path(__file__).parents[1] / "saved_models" / "0.4.0"
EVERYTHING = json.loads((SAVED / "expected.json").read_text())
X, EXPECTED = pd.DataFrame(EVERYTHING["X"]), EVERYTHING["database"]
# Each call of a worker of 0.4.0 begins with this, and fails unless the version is 1.
FIRST_QUERY = (
    "SELECT (SELECT version FROM humble_schema), queue, classes, counts, next_id "
    "FROM humble_queues WHERE name = 'default' {for_update}"
)


def query(storage, sql, parameters=()):
    with closing(connect(storage, create=False)) as db, db.transaction(write=True):
        return db.execute(sql, parameters)


@pytest.fixture
def old(shared, tmp_path):
    """The saved database in each kind of storage, with one row claimed."""
    source = shutil.copy(SAVED / "queue.db", tmp_path / "source.db")
    if shared.startswith("postgresql"):
        copy_to_server(source, shared)
    else:
        shutil.copy(source, shared)
    first = "SELECT min(number) FROM humble_records WHERE state = 'waiting'"
    claim = "UPDATE humble_records SET claimed_by = 'kim', lease_ends = ? WHERE number ="
    query(shared, f"{claim} ({first})", [int((time.time() + 600) * 1e6)])
    return shared


def copy_to_server(path, url):
    server = connect(url, create=True)
    with (
        closing(sqlite3.connect(path)) as file,
        closing(server),
        server.transaction(write=True),
    ):
        parts = file.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
        for kind, name, sql in parts.fetchall():
            sql = sql.replace("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY")
            server.execute(sql.replace("BLOB", "BYTEA"))
            if kind == "table" and (
                rows := file.execute(f"SELECT * FROM {name}").fetchall()
            ):
                marks = ", ".join("?" * len(rows[0]))
                server.execute_many(f"INSERT INTO {name} VALUES ({marks})", rows)
        for table in (
            "humble_queues_queue",
            "humble_records_number",
            "humble_changes_number",
        ):
            server.execute(f"SELECT setval('{table}_seq', 1000)")


def test_records_labels_claims_and_retries_survive(old):
    model = pickle.loads((SAVED / "mlp.pickle").read_bytes())
    queue = ReviewQueue(model, storage=old, max_risk=EXPECTED["max_risk"], audit=0.5)
    records, status = queue.records(), queue.status()
    for name in "id", "answer", "state", "label", "reviewer", "labelled_at", "version":
        assert records[name].astype(str).tolist() == EXPECTED["records"][name]
    assert status.expected_risk == pytest.approx(EXPECTED["status"]["expected_risk"])
    assert status.changes["kind"].tolist() == ["start", "swap"]
    assert status.versions["n_rows"].sum() == len(records["id"])
    assert status.reviewers["reviewer"].tolist() == ["kim"]
    assert_equal(status.reviewers, queue.status(start="2001-01-01").reviewers)

    retry = queue.route(X[25:], EXPECTED["retry"]["id"])
    assert retry["answer"].tolist() == EXPECTED["retry"]["answer"]
    assert queue.status().n_rows == status.n_rows
    [held] = records["id"][records["claimed_by"] == "kim"]
    others = queue.claim("lou", 99)["id"]
    assert sorted([held, *others]) == records["id"][records["state"] == "waiting"].tolist()
    assert queue.feedback([int(held)], ["good"]).tolist() == ["counted"]


def test_a_restart_of_unchanged_code_brings_back_no_placeholder(old):
    limits = {"bad": 0.99, "good": 0.1}
    settings = f"max_risk={limits}, audit=0.5, delta=0.1"
    query(old, "UPDATE humble_changes SET settings = ?", [settings])
    model = pickle.loads((SAVED / "mlp.pickle").read_bytes())
    assert ReviewQueue(model, storage=old, max_risk=limits).max_risk == {"good": 0.1}


def test_old_corrections_can_be_withdrawn(old):
    earlier = json.dumps([[None, "max", 1], ["good", "lou", 2]])
    query(
        old, "UPDATE humble_records SET earlier_labels = ? WHERE label = 'bad'", [earlier]
    )
    desk = ReviewQueue.open(old)
    corrected = desk.records(state="labelled")["id"]
    status = desk.status()
    assert status.reviewers["n_overturned"].tolist() == [0, len(corrected), 0]
    assert_equal(status.reviewers, desk.status(start="2001-01-01").reviewers)
    assert desk.withdraw(corrected, reviewer="kim") == len(corrected) > 0
    assert set(desk.records(corrected)["label"]) == {"good"}
    running, recounted = desk.status(), desk.status(start="2001-01-01")
    assert running.risk == pytest.approx(recounted.risk, nan_ok=True)


def test_workers_that_start_at_once_upgrade_once(old):
    with ThreadPoolExecutor(4) as pool:
        desks = list(pool.map(ReviewQueue.open, [old] * 4))
    model = pickle.loads((SAVED / "mlp.pickle").read_bytes())
    queue = ReviewQueue(model, storage=old)
    queue.route(X[25:], EXPECTED["retry"]["id"])  # A hash that is sealed twice is another.
    assert {desk.status().n_rows for desk in desks} == {EXPECTED["status"]["n_rows"]}


def test_an_upgrade_that_fails_leaves_schema_1(old, monkeypatch):
    everything = "SELECT * FROM humble_records ORDER BY number"
    before = query(old, everything), query(old, FIRST_QUERY)
    with monkeypatch.context() as patch:
        patch.setattr(schema_1, "_AFTER", schema_1._AFTER + "; SELECT no_such_column")
        with pytest.raises(OSError, match="no_such_column"):
            ReviewQueue.open(old)
    assert (query(old, everything), query(old, FIRST_QUERY)) == before
    assert ReviewQueue.open(old).status().n_rows == EXPECTED["status"]["n_rows"]


def test_a_running_worker_of_schema_1_finishes_its_call_and_then_sees_the_new_version(old):
    with closing(connect(old, create=False)) as worker, ThreadPoolExecutor(1) as pool:
        with worker.transaction(write=True):
            assert worker.execute(FIRST_QUERY)[0][0] == 1
            upgrade = pool.submit(ReviewQueue.open, old)
            time.sleep(0.2)
            worker.execute("UPDATE humble_queues SET next_id = 777")
            assert not upgrade.done()
        upgrade.result()
        with worker.transaction(write=True):
            version, *_, next_id = worker.execute(FIRST_QUERY)[0]
    assert (version, next_id) == (2, 777)


def test_an_upgraded_file_has_the_tables_of_a_new_one_and_no_old_hash(tmp_path):
    path = shutil.copy(SAVED / "queue.db", tmp_path / "old.db")
    hashes = query(path, "SELECT fingerprint FROM humble_records")
    hashes = [np.array(value, ">i8").tobytes() for (value,) in hashes]
    assert all(value in path.read_bytes() for value in hashes)
    ReviewQueue.open(path).copy_to(tmp_path / "new.db")
    data = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(value in data for value in hashes)

    columns = (
        "SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c "
        "UNION SELECT name, sql, '' FROM sqlite_master WHERE type = 'index' ORDER BY 1, 2"
    )
    assert query(path, columns) == query(tmp_path / "new.db", columns)


def test_a_retry_is_known_by_the_hash_that_schema_1_gave_a_list(tmp_path):
    rows, storage = pd.DataFrame({"a": [3], "v": [[1.0, 2.5]]}), str(tmp_path / "queue.db")
    queue = ReviewQueue(DummyClassifier().fit(rows, ["good"]), storage=storage)
    queue.route(rows, ["case"])
    stored = upgrade_fingerprints([2740566490345833087])  # By release 0.4.0.
    query(storage, "UPDATE humble_records SET fingerprint = ?", stored)
    queue.route(rows, ["case"])
    assert queue.status().n_rows == 1
