"""Run examples/review_service.py as its own text says."""

import json
import os
import runpy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest

import sklearn_humble
from sklearn_humble.review import ReviewQueue

EXAMPLE = Path(__file__).parents[2] / "examples" / "review_service.py"
FORMULA = '=SUM(1,2) <b>"é"</b>'


def post(port, ticket):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request(
        "POST", "/tickets", json.dumps(ticket), {"Content-Type": "application/json"}
    )
    with connection.getresponse() as response:
        reply = response.status, json.load(response)
    connection.close()
    return reply


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("QUEUE_STORAGE", raising=False)
    main = runpy.run_path(str(EXAMPLE))["main"]
    main(["train"])
    return lambda line: main(line.split())


@pytest.fixture
def port(command):
    folders = EXAMPLE.parent, Path(sklearn_humble.__file__).parents[1]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"-w 2 --preload --no-control-socket -b fd://{listener.fileno()}".split()
        with subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, "review_service:create_app()"],
            pass_fds=[listener.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        ) as server:
            try:
                yield listener.getsockname()[1]
            finally:
                server.terminate()


def test_tickets_go_to_the_reviewers_and_back(command, port):
    texts = np.tile(["invoice card refund", FORMULA, "parcel late courier", "#N/A\x0b"], 10)
    tickets = [{"id": f"{i:06}", "text": text} for i, text in enumerate(texts.tolist())]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda ticket: post(port, ticket), tickets * 2))
    assert replies[:40] == replies[40:]
    assert replies[:2] == [
        (200, {"id": "000000", "team": "billing"}),
        (200, {"id": "000001", "team": None}),
    ]
    assert post(port, {"id": "000001", "text": "other"})[0] == 409
    assert post(port, {"id": 1})[0] == 400
    queue = ReviewQueue.open("queue.db")
    assert queue.status().n_rows == 40

    command("to-sheet cases.xlsx --reviewer kim --cases 12")
    sheet = openpyxl.load_workbook("cases.xlsx").active
    rows = list(sheet.iter_rows(min_row=2))
    assert {cell.data_type for row in rows for cell in row[:2]} == {"s"}
    assert FORMULA in [row[1].value for row in rows]
    in_sheet = [row[0].value for row in rows]
    for row, label in zip(rows, ["Cannot tell", *["Account "] * 10], strict=False):
        row[0].value, row[2].value = int(row[0].value), label
    sheet.insert_rows(1, 2)
    sheet.parent.save("cases.xlsx")
    command("from-sheet cases.xlsx --reviewer kim")
    assert queue.records(in_sheet)["state"].tolist() == [
        "skipped",
        *["labelled"] * 10,
        "waiting",
    ]

    command("label-config config.xml")
    choices = [c.get("value") for c in ElementTree.parse("config.xml").iter("Choice")]
    assert choices == ["billing", "delivery", "account", "cannot tell"]


@pytest.fixture
def queue(command):
    """A queue in which six tickets wait, of which the model knows no word."""
    client = runpy.run_path(str(EXAMPLE))["create_app"]().test_client()
    for i in range(6):
        client.post("/tickets", json={"id": f"0{i}", "text": f"what\ufffe \uffff{i}"})
    return ReviewQueue.open("queue.db")


def fill_in(path, label):
    """Give every row of a sheet one label, and return their ids."""
    sheet = openpyxl.load_workbook(path).active
    rows = list(sheet.iter_rows(min_row=2))
    for row in rows:
        row[2].value = label
    sheet.parent.save(path)
    return [row[0].value for row in rows]


def test_a_sheet_is_never_overwritten_and_a_failed_one_frees_its_cases(command, queue):
    with pytest.raises(FileNotFoundError):
        command("to-sheet typo/cases.xlsx --reviewer kim")
    assert set(queue.records()["claimed_by"]) == {None}

    command("to-sheet cases.xlsx --reviewer lou --cases 4")
    ids = fill_in("cases.xlsx", "billing")  # It opens, whatever characters the texts have.
    with pytest.raises(SystemExit, match="Hand it in"):
        command("to-sheet cases.xlsx --reviewer lou")
    command("from-sheet cases.xlsx --reviewer lou")
    assert queue.records(ids)["label"].tolist() == ["billing"] * 4
    assert set(queue.records()["claimed_by"]) == {None}

    fill_in("cases.xlsx", "biling")
    with pytest.raises(SystemExit, match="'biling'"):
        command("from-sheet cases.xlsx --reviewer lou")
    assert queue.records(ids)["label"].tolist() == ["billing"] * 4
    fill_in("cases.xlsx", "account")
    command("from-sheet cases.xlsx --reviewer lou")
    assert queue.records(ids)["label"].tolist() == ["account"] * 4


def export(name, tasks, *labels_by_day):
    """Write what Label Studio exports once user 7 has annotated each task."""
    annotations = [
        {
            "completed_by": 7,
            "was_cancelled": False,
            "updated_at": f"2025-03-0{day}T09:00:00.000000Z",
            "result": [{"type": "choices", "value": {"choices": [label]}}],
        }
        for label, day in labels_by_day
    ]
    Path(name).write_text(json.dumps([t | {"annotations": annotations} for t in tasks]))


def test_an_old_annotation_undoes_no_correction(command, queue):
    command("to-tasks tasks.json --reviewer studio")
    tasks = json.loads(Path("tasks.json").read_text())
    export("first.json", tasks, ("billing", 1))
    export("second.json", tasks, ("delivery", 2), ("billing", 1))
    command("from-export first.json")
    command("from-export second.json")
    queue.feedback(["00"], ["account"], reviewer="lead", replace=True)
    queue.withdraw(["01"])
    for name in "second.json", "first.json":
        command(f"from-export {name}")
        records = queue.records([f"0{i}" for i in range(6)])
        assert records["label"].tolist() == ["account", None, *["delivery"] * 4]
        assert set(records["reviewer"][2:]) == {"user 7"}


def test_sheets_carry_second_and_third_opinions(command, queue):
    queue.forget(queue.records()["id"])
    queue.audit = 1
    client = runpy.run_path(str(EXAMPLE))["create_app"]().test_client()
    reply = client.post("/tickets", json={"id": "a", "text": "invoice card refund price"})
    assert reply.json["team"] == "billing"
    for reviewer, label, stands in [
        ("kim", "account", "account"),
        ("lou", "billing", "account"),
        ("max", "billing", "billing"),
    ]:
        command(f"to-sheet {reviewer}.xlsx --reviewer {reviewer}")
        assert fill_in(f"{reviewer}.xlsx", label) == ["a"]
        command(f"from-sheet {reviewer}.xlsx --reviewer {reviewer}")
        assert queue.records(["a"])["label"].tolist() == [stands]
    command("from-sheet kim.xlsx --reviewer kim")
    assert queue.records(["a"])["label"].tolist() == ["billing"]


def test_a_pile_is_labelled_through_sheets_and_label_studio(command):
    teams = runpy.run_path(str(EXAMPLE))["TEAMS"]
    truth = np.random.default_rng(0).choice(list(teams), 200).tolist()
    texts = [f"{' '.join(teams[team][i % 3 :])} n{i}" for i, team in enumerate(truth)]
    Path("texts.txt").write_text("\n".join(texts) + "\n")

    command("label-pile texts.txt")
    command("to-tasks tasks.json --reviewer studio --cases 1")
    [task] = json.loads(Path("tasks.json").read_text())
    first = texts.index(task["data"]["text"])
    export("export.json", [task], (truth[first], 1))
    command("from-export export.json")
    assert ReviewQueue.open("queue.db").records([first])["reviewer"].tolist() == ["user 7"]

    for turn in range(10):
        command(f"to-sheet {turn}.xlsx --reviewer kim --cases 200")
        sheet = openpyxl.load_workbook(f"{turn}.xlsx").active
        for _, text, label in sheet.iter_rows(min_row=2):
            label.value = truth[texts.index(text.value)]
        sheet.parent.save(f"{turn}.xlsx")
        command(f"from-sheet {turn}.xlsx --reviewer kim")
        command("label-pile texts.txt")
        if Path("texts.labels.txt").exists():
            break
    assert Path("texts.labels.txt").read_text().split() == truth
