"""
A web service with reviewers
============================

Two web workers route support tickets through one queue. Reviewers get the doubtful tickets
in a spreadsheet or in Label Studio, and their labels go back into the queue. Copy this file
into an empty folder, install ``flask gunicorn openpyxl``, and run::

    python review_service.py train
    gunicorn --workers 2 "review_service:create_app()"
    curl localhost:8000/tickets --json '{"id": "000123", "text": "card and parcel"}'

    python review_service.py to-sheet cases.xlsx --reviewer kim
    python review_service.py from-sheet cases.xlsx --reviewer kim

    python review_service.py label-config config.xml
    python review_service.py to-tasks tasks.json --reviewer lou@example.com
    python review_service.py from-export export.json

In Label Studio, paste ``config.xml`` into a project's labelling interface, import
``tasks.json``, and export the finished tasks as JSON.

The same commands serve a :doc:`labelling job </labelling>`. In another empty folder, start
one on a file with a text on each line, and run this again after each round of labels::

    python review_service.py label-pile texts.txt

For several machines, set ``QUEUE_STORAGE`` to a PostgreSQL URL, and keep the tickets' texts
in a shared database too. The service checks no logins, so put it behind your own.
:doc:`/sharing` describes the calls.
"""

import argparse
import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import joblib
import numpy as np
from flask import Flask, request
from openpyxl import Workbook, load_workbook
from openpyxl.worksheet.datavalidation import DataValidation
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from sklearn_humble.review import LabellingJob, ReviewQueue

STORAGE = os.environ.get("QUEUE_STORAGE", "queue.db")
TEAMS = {
    "billing": ["invoice", "card", "refund", "charged", "price"],
    "delivery": ["parcel", "courier", "late", "address", "tracking"],
    "account": ["password", "login", "email", "locked", "profile"],
}
CANNOT_TELL = "cannot tell"
CHOICES = [*TEAMS, CANNOT_TELL]
Case = tuple[str, str]  # a ticket's id and its text

# %%
# The model and the tickets
# -------------------------
# The model learns from made-up tickets; put your own in its place. The queue keeps no
# feature values, so the texts that reviewers will read go into a table of our own.


def new_model() -> Pipeline:
    return make_pipeline(TfidfVectorizer(), LogisticRegression())


def train() -> None:
    rng = np.random.default_rng(0)
    teams = rng.choice(list(TEAMS), 1500)
    words = [word for own in TEAMS.values() for word in own]
    texts = [" ".join(rng.choice(words + 6 * TEAMS[team], 4)) for team in teams]
    joblib.dump(new_model().fit(texts, teams), "model.joblib")


def run_sql(statement: str, *parameters: str) -> list[tuple]:
    with closing(sqlite3.connect("tickets.db", timeout=20)) as tickets, tickets:
        tickets.executescript(
            "CREATE TABLE IF NOT EXISTS tickets (id TEXT PRIMARY KEY, text TEXT);"
            "CREATE TABLE IF NOT EXISTS answers "
            "(reviewer TEXT, id TEXT, at TEXT, label TEXT, PRIMARY KEY (reviewer, id))"
        )
        return tickets.execute(statement, parameters).fetchall()


def ticket_text(ticket: str, new: str | None = None) -> str:
    """Return a ticket's text. A ticket that has none yet gets the new one."""
    if new is not None:
        run_sql("INSERT OR IGNORE INTO tickets VALUES (?, ?)", ticket, new)
    [(text,)] = run_sql("SELECT text FROM tickets WHERE id = ?", ticket)
    return text


# %%
# The service
# -----------
# Each worker opens the same queue. A client that gets no reply sends its request again,
# and gets the same decision.


def create_app() -> Flask:
    app = Flask(__name__)
    queue = ReviewQueue(joblib.load("model.joblib"), max_risk=0.05, storage=STORAGE)

    @app.post("/tickets")
    def route() -> tuple[dict, int]:
        match request.get_json():
            case {"id": str(ticket), "text": str(text)} if ticket and ticket.isprintable():
                pass
            case _:
                return {"error": "A ticket needs an id and a text, both strings."}, 400
        try:
            if ticket_text(ticket, text) != text:
                return {"error": "This id belongs to another ticket."}, 409
            routed = queue.route([text], [ticket])
        except ValueError as error:
            return {"error": str(error)}, 400
        except OSError:
            app.logger.exception("The queue's database is locked, full or away.")
            return {"error": "Please try again."}, 503
        team = None if routed["abstained"][0] else str(routed["answer"][0])
        return {"id": ticket, "team": team}, 200

    return app


# %%
# Reviewers
# ---------
# Their tools need no model. A file of cases takes a while to come back, so the lease is a
# day. Some of the cases are second opinions, and look like all the others.


@contextmanager
def new_file_of_cases(path: Path, reviewer: str, n_cases: int) -> Iterator[list[Case]]:
    """Claim cases for a file. If it cannot be written, they are free again at once."""
    if path.exists():
        raise SystemExit(f"{path} may hold labels. Hand it in, and then delete it.")
    queue = ReviewQueue.open(STORAGE)
    ids = queue.claim(reviewer, n_cases, lease=timedelta(days=1))["id"].tolist()
    try:
        yield [(str(ticket), ticket_text(str(ticket))) for ticket in ids]
    except BaseException:
        queue.withdraw(ids, reviewer=reviewer)
        path.unlink(missing_ok=True)
        raise


# %%
# A file may come back any number of times, and a later one may repeat old labels. So a
# table notes what each person has handed in, and only what is new goes to the queue.
# Someone who changes their mind withdraws their own label. That leaves those of others as
# they are, where ``replace=True`` would overrule them.


class Answer(NamedTuple):
    given_at: str  # in ISO format, in UTC
    reviewer: str
    ticket: str | int
    label: str


def hand_in(answers: list[Answer]) -> None:
    answers = [answer._replace(label=answer.label.strip().lower()) for answer in answers]
    if wrong := [answer for answer in answers if answer.label not in CHOICES]:
        raise SystemExit(
            f"Ticket {wrong[0].ticket} has the label {wrong[0].label!r}, which is not "
            f"among {CHOICES}. Nothing was handed in."
        )
    queue = ReviewQueue.open(STORAGE)
    in_order = sorted(answers, key=lambda answer: answer.given_at)
    print(dict(Counter(hand_in_one(queue, answer) for answer in in_order)))


def hand_in_one(queue: ReviewQueue, answer: Answer) -> str:
    """Pass an answer on if it is new, and say what became of it."""
    given_at, reviewer, ticket, label = answer
    # A spreadsheet may have made the number 123 of the id "000123".
    ids = queue.records([ticket])["id"].tolist()[:1]
    if not ids:
        return "unknown"
    key = reviewer, str(ids[0])
    earlier = run_sql("SELECT at, label FROM answers WHERE reviewer = ? AND id = ?", *key)
    for earlier_at, earlier_label in earlier:
        if label == earlier_label or given_at < earlier_at:
            return "handed in before"
        queue.withdraw(ids, reviewer=reviewer)

    if label == CANNOT_TELL:
        [outcome] = queue.skip(ids, reviewer=reviewer)
    else:
        [outcome] = queue.feedback(ids, [label], reviewer=reviewer)
    run_sql("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", *key, given_at, label)
    return str(outcome)


# %%
# A spreadsheet
# -------------
# Each cell is marked as text. Otherwise the id ``000123`` would turn into a number, and a
# ticket that starts with ``=`` into a formula that runs on the reviewer's computer. A CSV
# file has no such marks.

# A workbook is XML, which cannot hold these characters.
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def to_sheet(path: Path, reviewer: str, n_cases: int) -> None:
    with new_file_of_cases(path, reviewer, n_cases) as cases:
        book = Workbook()
        sheet = book.active
        sheet.append(["id", "text", "label"])
        for ticket, text in cases:
            sheet.append([ticket, NOT_IN_XML.sub(" ", text), None])
            for cell in sheet[sheet.max_row][:2]:
                cell.data_type, cell.number_format, cell.quotePrefix = "s", "@", True
        choices = DataValidation("list", f'"{",".join(CHOICES)}"')
        choices.add(f"C2:C{max(2, sheet.max_row)}")
        sheet.add_data_validation(choices)
        sheet.column_dimensions["B"].width = 100
        book.save(path)


def from_sheet(path: Path, reviewer: str) -> None:
    """Rows may be sorted, columns moved and titles added. Unlabelled rows still wait."""
    rows = load_workbook(path, data_only=True).worksheets[0].iter_rows(values_only=True)
    for row in rows:
        header = [str(cell).strip().lower() for cell in row]
        if "id" in header and "label" in header:
            break
    else:
        raise SystemExit(f"The first sheet of {path} has no columns 'id' and 'label'.")
    saved_at = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc).isoformat()
    answers = []
    for row in rows:
        ticket, label = row[header.index("id")], row[header.index("label")]
        if label is not None and str(label).strip():
            answers.append(Answer(saved_at, reviewer, ticket, str(label)))
    hand_in(answers)


# %%
# Label Studio
# ------------
# The tasks carry no predictions, since a reviewer who sees the model's guess tends to agree
# with it. Each label goes in under the name of whoever gave it there, which is their email
# address, or ``user 7`` if the export has only a number. For blind second opinions, claim
# under that name, and let each person filter the tasks by the column ``reviewer``.


def label_config(path: Path) -> None:
    choices = "".join(f"<Choice value={quoteattr(choice)}/>" for choice in CHOICES)
    path.write_text(
        '<View><Text name="text" value="$text"/>'
        f'<Choices name="label" toName="text" choice="single">{choices}</Choices></View>',
        encoding="utf-8",
    )


def to_tasks(path: Path, reviewer: str, n_cases: int) -> None:
    with new_file_of_cases(path, reviewer, n_cases) as cases:
        tasks = [
            {"data": {"ticket": ticket, "text": text, "reviewer": reviewer}}
            for ticket, text in cases
        ]
        path.write_text(json.dumps(tasks))


def from_export(path: Path) -> None:
    latest: dict[tuple[str, str], Answer] = {}  # of each person on each ticket
    for task in json.loads(path.read_bytes()):
        for annotation in task["annotations"]:
            # In Label Studio, to skip a task is to leave it to somebody else.
            if annotation["was_cancelled"] or not annotation["result"]:
                continue
            user, ticket = annotation["completed_by"], task["data"]["ticket"]
            reviewer = user["email"] if isinstance(user, dict) else f"user {user}"
            label = annotation["result"][0]["value"]["choices"][0]
            answer = Answer(annotation["updated_at"], reviewer, ticket, label)
            latest[reviewer, ticket] = max(answer, latest.get((reviewer, ticket), answer))
    hand_in(list(latest.values()))


# %%
# A pile of texts
# ---------------
# A job puts its rows on the same desk as a queue, with their positions as ids. Each run
# takes in the labels that have come, and asks for more until the job is done.


def label_pile(path: Path) -> None:
    texts = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    job = LabellingJob(texts, new_model(), classes=list(TEAMS), storage=STORAGE)
    asked = job.ask()
    for position in asked:
        ticket_text(str(position), texts[position])
    if len(asked):
        print(f"{len(asked)} texts wait for people.")
    else:
        labels = path.with_name(f"{path.stem}.labels.txt")
        labels.write_text("".join(f"{label}\n" for label in job.result()["label"]))
        print(f"The job is done. {labels} has a label for each line.")


# %%
# The commands
# ------------


def main(arguments: list[str] | None = None) -> None:
    commands = {
        "train": lambda: train(),
        "to-sheet": lambda: to_sheet(given.file, given.reviewer, given.cases),
        "from-sheet": lambda: from_sheet(given.file, given.reviewer),
        "label-config": lambda: label_config(given.file),
        "to-tasks": lambda: to_tasks(given.file, given.reviewer, given.cases),
        "from-export": lambda: from_export(given.file),
        "label-pile": lambda: label_pile(given.file),
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=commands)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--reviewer")
    parser.add_argument("--cases", type=int, default=50)
    given = parser.parse_args(arguments)
    if given.file is None and given.command != "train":
        parser.error(f"{given.command} needs a file")
    if given.reviewer is None and given.command in ("to-sheet", "from-sheet", "to-tasks"):
        parser.error(f"{given.command} needs --reviewer")
    commands[given.command]()


if __name__ == "__main__":
    main()
