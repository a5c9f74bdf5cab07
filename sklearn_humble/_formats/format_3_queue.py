"""From format 3 to 4: a queue's state becomes a dump of the tables of schema 1.

The model becomes version "1", and the one limit becomes account 1. The queue goes on aiming
at that limit, so its `delta` is None.
"""

import json
import re
import time
import zlib
from collections import Counter
from typing import Any

import numpy as np

from .._inputs.types import State
from .schema_1_policy import dump, note_type

_RECORD_COLUMNS = (
    *("id", "id_type", "id_key", "superseded", "fingerprint", "routed_at", "version"),
    *("answer", "abstained", "reason", "detail", "stage", "confidence", "threshold"),
    *("group_json", "audit", "chance", "priority", "state", "claimed_by", "lease_ends"),
    *("label", "reviewer", "labelled_at", "earlier_labels", "candidates", "note"),
)
_LOWEST_LOG = -700.0  # It stands for the logarithm of 0.
_NO_CLASS = -1
_N_KNOTS = 16
_SHORTEST_HORIZON = 60


def upgrade(state: State, classes: set[str]) -> State:
    """Turn a saved queue into the tables of a store."""
    if "ReviewQueue" not in classes:
        return state
    old, waiting = state["_state"], state["_waiting"]
    max_risk = None if state["max_risk"] is None else float(state["max_risk"])
    audit = float(state["audit"])
    settings = f"audit={audit!r}, delta=None"
    if max_risk is not None:
        settings = f"max_risk={max_risk!r}, {settings}"

    records = _closed_records(waiting) + _waiting_records(old, waiting, max_risk)
    n_rows = int(old["n_rows"])
    states = Counter(record["state"] for record in records if record["state"] != "answered")
    states["dropped"] = int(old["n_dropped"])
    states["answered"] = n_rows - states.total()  # Nothing more is known of the others.
    counts = {"states": states, "n_forgotten": n_rows - len(records)}

    model_classes = json.dumps(old["known"][old["places"]].tolist())
    model = ["1", 1, model_classes, json.dumps(_features(old["model"]))]
    change = [time.time_ns() // 1000, "1", settings]
    parts = [[name, dump(1, part)] for name, part in _policy_parts(old, max_risk).items()]
    rows = [[record.get(name) for name in _RECORD_COLUMNS] for record in records]
    tables = {
        "classes": json.dumps(old["known"].tolist()),
        "counts": json.dumps(counts | {"first": None, "last": None}),
        "next_id": n_rows,
        "chunks": [
            _chunk("humble_models", ("version", "model", "classes", "features"), [model]),
            _chunk("humble_changes", ("changed_at", "version", "settings"), [change]),
            _chunk("humble_policy", ("part", "data"), parts),
            _chunk("humble_records", _RECORD_COLUMNS, rows),
        ],
    }
    options = {"max_risk": max_risk, "max_miss": None, "by": None, "audit": audit}
    saved = {"storage": None, "name": "default", "tables": tables, "version": "1"}
    return {"_saved": saved | {"model": old["model"], "options": options | {"delta": None}}}


def _chunk(table: str, columns: tuple[str, ...], rows: list[list]) -> np.ndarray:
    """Return rows of a table as compressed JSON, with bytes in hexadecimal."""
    text = json.dumps([table, columns, rows], default=bytes.hex)
    return np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)


def _features(model: Any) -> list[str] | int | None:
    """Return the names of a model's columns, or else their number."""
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return list(map(str, names))
    return int(getattr(model, "n_features_in_", None) or 0) or None


# The records


def _record(name: int | str, **columns: Any) -> dict:
    """Return a record. Its key is what a spreadsheet leaves of its id."""
    key = str(name)
    if not isinstance(name, int):
        key = key.strip().lower()
        if numeral := re.fullmatch(r"([0-9]+)(?:\.0*)?", key):
            key = numeral[1].lstrip("0") or "0"
    identity = {"id": str(name), "id_type": type(name).__name__, "id_key": key[:200]}
    return identity | {"superseded": 0, "abstained": 0, "audit": 0, "reason": ""} | columns


def _closed_records(waiting: State) -> list[dict]:
    """Of these rows, only the id was kept, and whether a label was counted."""
    closed = dict(zip(json.loads(waiting["closed_ids"]), waiting["counted"], strict=True))
    for name in json.loads(waiting["ids"]):
        closed.pop(name, None)  # The id was used again.
    return [
        _record(name, state="labelled" if was_counted else "answered")
        for name, was_counted in closed.items()
    ]


def _waiting_records(old: State, waiting: State, max_risk: float | None) -> list[dict]:
    # An answer of -1 is an abstention, whose marker comes last.
    answers = old["known"].tolist() + old["answers"][-1:].tolist()
    texts = [each if isinstance(each, str) else json.dumps(each) for each in answers]
    is_audit, error = waiting["answer"] >= 0, waiting["error"]
    is_current = waiting["row"] >= old["first_row"]

    # The stakes were not kept. An audit takes the priority of a random review.
    priority = error.copy()
    reviews = np.ones(1) if is_audit.all() else error[~is_audit]
    priority[is_audit] = np.random.default_rng(old["seed"]).choice(reviews, is_audit.sum())

    # The rows of earlier models have probabilities for classes that are no longer known.
    log_p = np.full((len(error), len(old["places"])), _LOWEST_LOG)
    current_values = np.repeat(is_current, waiting["n_bytes"] // 4)
    log_p[is_current] = waiting["log_p"][current_values].reshape(-1, log_p.shape[1])
    notes = _notes(old, waiting["row"], log_p, max_risk)
    notes["answered"] = is_audit
    notes["chance"] = waiting["chance"]
    notes["guess"] = np.where(is_audit, waiting["answer"], notes["guess"])
    notes["p"] = error[:, None]
    return [
        _record(
            name,
            version="1" if is_current[i] else None,
            answer=texts[waiting["answer"][i]],
            abstained=int(not is_audit[i]),
            audit=int(is_audit[i]),
            confidence=float(1 - error[i]),
            chance=float(waiting["chance"][i]),
            priority=float(priority[i]),
            state="waiting",
            note=notes[i].tobytes(),
        )
        for i, name in enumerate(json.loads(waiting["ids"]))
    ]


# The policy


def _notes(
    old: State,
    rows: np.ndarray,
    log_p: np.ndarray,
    max_risk: float | None,
    n_entries: int = 2,
) -> np.ndarray:
    """Return the notes of some rows of model 1, whose `log_p` go by its own classes."""
    notes = np.zeros(len(rows), note_type(1, n_entries, len(old["known"])))
    notes["n_entries"] = n_entries
    notes["row"] = rows
    notes["model"] = 1
    notes["log_p"] = _LOWEST_LOG
    notes["log_p"][:, old["places"]] = log_p
    notes["guess"] = notes["log_p"].argmax(axis=1)
    notes["account"] = np.arange(n_entries)
    notes["missed"] = _NO_CLASS
    notes["level"] = max_risk or 0
    return notes


def _policy_parts(old: State, max_risk: float | None) -> dict[str, dict]:
    n_rows, silence = int(old["n_rows"]), old["silence"]
    pending = {
        "type": "Pending",
        "n_routed": n_rows,
        "notes": np.zeros(0, note_type(1, 2, 0)),
        "n_asked": silence["n_asked"].tolist(),
        "silent_since": (n_rows - silence["n_rows"]).tolist(),
        "delay": silence["delay"].tolist(),
    }
    labels = old["recalibration"]["labels"]
    labelled = {
        "type": "Labelled",
        # What was expected of these rows was not kept, so they have no level.
        "notes": _notes(old, labels["row"], labels["log_p"], None, n_entries=1),
        "labels": old["places"][labels["y"]].astype(np.int32),
        "n_unused": int(old["recalibration"]["n_unused"]),
    }
    return {
        "plan": _plan(old, max_risk),
        "pending": pending,
        "ledger": _ledger(old, max_risk),
        "labelled": labelled,
    }


def _plan(old: State, max_risk: float | None) -> dict:
    """Return a plan without a signature, whose tables the next call therefore fills in."""
    n_classes, calibration = len(old["known"]), old["recalibration"]["calibration"]
    bias = np.zeros((1, n_classes))
    bias[0, old["places"]] = calibration[2:-1]
    recalibration = {
        "type": "Recalibration",
        "scale": float(calibration[-1]),
        "bias": bias,
        "class_curves": np.zeros((n_classes, _N_KNOTS)),
        "group_curves": np.zeros((1, _N_KNOTS)),
    }
    scoring = {
        "type": "Scoring",
        "model": 1,
        "last_row": int(old["n_rows"]) - 1,
        "recalibration": recalibration,
        "unit": 1.0,
        "is_new": False,
    }
    return {
        "type": "Plan",
        "seed": int(old["seed"]),
        "signature": "",
        "groups": [None],
        "accounts": np.array([[0, 0, _NO_CLASS]] * 2),
        "levels": np.array([0.0, max_risk or 0.0]),
        "thresholds": np.zeros(2),
        "ceilings": np.ones(2),
        "risk_accounts": np.full((1, n_classes), 1 if max_risk else -1, np.int32),
        "miss_accounts": np.zeros((1, 0), np.int32),
        "missed": np.zeros(0, np.int64),
        "scorings": [scoring],
        "priorities": np.zeros(0),
        "stopped": [],
        "optimism": 1.0,
        "stale": True,
    }


def _ledger(old: State, max_risk: float | None) -> dict:
    n_rows, is_barred = int(old["n_rows"]), old["window"]["barred"]
    rows = np.arange(n_rows - len(is_barred), n_rows)
    window = _notes(old, rows, old["window"]["log_p"], max_risk)
    window["allowed"] = ~is_barred

    routed, answers, expected, allowed, *audits = old["ledger"]["sums"]
    blocks = np.array([routed, answers, answers, allowed, expected, *audits])
    # Format 3 aimed lower until audits had come. Its caution carries over as debt.
    audited_weight = audits[0].sum()
    caution = min(0.03 + 0.3 * 1000 / (1000 + audited_weight), 0.3)
    block_size = int(old["ledger"]["block_size"])
    return {
        "type": "Ledger",
        "sums": np.column_stack([blocks.sum(axis=1)] * 2),
        "written_off": np.array([0.0, old["written_off"] - caution * _SHORTEST_HORIZON]),
        "history": {"type": "History", "block_size": block_size, "sums": blocks},
        "window": window,
    }
