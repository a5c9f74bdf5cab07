"""From format 3 to 4: a queue's state becomes the tables of a store."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Turn a saved queue into the tables of a store. It goes on aiming at its limit."""
    if "ReviewQueue" not in classes:
        return state
    # The queue's modules import those that save state, which import this one.
    from ..review._queue.versions import Options, Setup, swap
    from ..review._store.tables import Counts, Store

    old, waiting = state["_state"], state["_waiting"]
    options = Options(max_risk=state["max_risk"], audit=state["audit"], delta=None)
    parts, notes = _policy_parts(old, waiting, options.max_risk)
    closed, still_waiting = _closed_records(waiting), _waiting_records(old, waiting)

    n_rows, n_dropped = int(old["n_rows"]), int(old["n_dropped"])
    states = Counter(waiting=len(notes), dropped=n_dropped)
    states["labelled"] = closed["state"].count("labelled")
    states["answered"] = n_rows - states.total()  # Nothing more is known of the others.
    store = Store(None, "default")
    with store.setting_up() as tables:
        tables.classes, tables.next_id = old["known"].tolist(), n_rows
        tables.counts = Counts(states, n_rows - len(closed["id"]) - len(notes))
        tables.write_policy(parts)
        setup = swap(tables, Setup.of(old["model"], options), None)
        tables.add_records(closed)
        tables.add_records(still_waiting | {"note": notes})
    with store.transaction(write=False) as tables:
        saved = {"storage": None, "name": store.name, "tables": tables.dump()}
    saved |= {"model": setup.model, "options": options._asdict(), "version": setup.version}
    return {"_saved": saved}


def _closed_records(waiting: State) -> dict[str, list]:
    """Of these rows, only the id was kept, and whether a label was counted."""
    closed = dict(zip(json.loads(waiting["closed_ids"]), waiting["counted"], strict=True))
    for name in json.loads(waiting["ids"]):
        closed.pop(name, None)  # The id was used again.
    return _id_columns(list(closed)) | {
        "abstained": [0] * len(closed),
        "audit": [0] * len(closed),
        "reason": [""] * len(closed),
        "state": ["labelled" if counted else "answered" for counted in closed.values()],
    }


def _waiting_records(old: State, waiting: State) -> dict[str, list]:
    from ..review._queue.records import label_text

    answers = list(map(label_text, old["known"].tolist() + old["answers"][-1:].tolist()))
    audit, error = waiting["answer"] >= 0, waiting["error"]
    priority = error.copy()  # The stakes were not kept.
    reviews = error[~audit] if (~audit).any() else np.ones(1)
    priority[audit] = np.random.default_rng(old["seed"]).choice(reviews, audit.sum())
    return _id_columns(json.loads(waiting["ids"])) | {
        "version": ["1" if row >= old["first_row"] else None for row in waiting["row"]],
        "answer": [answers[place] for place in waiting["answer"]],
        "abstained": (~audit).astype(int).tolist(),
        "audit": audit.astype(int).tolist(),
        "reason": [""] * len(audit),
        "confidence": (1 - error).tolist(),
        "chance": waiting["chance"].tolist(),
        "priority": priority.tolist(),
        "state": ["waiting"] * len(audit),
    }


def _id_columns(ids: list) -> dict[str, list]:
    from ..review._desk.ids import id_key

    return {
        "id": list(map(str, ids)),
        "id_type": [type(name).__name__ for name in ids],
        "id_key": list(map(id_key, ids)),
    }


def _policy_parts(
    state: State, waiting: State, max_risk: float | None
) -> tuple[dict[str, bytes], list[bytes]]:
    """Return the parts of the policy, and a note for each waiting row.

    The model becomes number 1, and the one limit becomes account 1.
    """
    # The queue's modules import those that save state, which import this one.
    from ..review import _policy as policy
    from ..review._policy import accounts
    from ..review._policy.recalibration import LOWEST_LOG, Recalibration

    places, n_known, n_rows = state["places"], len(state["known"]), int(state["n_rows"])

    def notes_of(rows: np.ndarray, log_p: np.ndarray) -> np.ndarray:
        notes = np.zeros(len(rows), accounts.note_type(2, n_known))
        notes["log_p"] = LOWEST_LOG
        notes["log_p"][:, places] = log_p
        notes["n_entries"], notes["model"], notes["row"] = 2, 1, rows
        notes["guess"], notes["missed"] = notes["log_p"].argmax(axis=1), accounts.NO_CLASS
        notes["account"], notes["level"] = (0, 1), max_risk or 0
        return notes

    # The rows of earlier models have probabilities for classes that are no longer known.
    log_p = np.full((len(waiting["row"]), len(places)), LOWEST_LOG)
    own = waiting["row"] >= state["first_row"]
    own_values = np.repeat(own, waiting["n_bytes"] // 4)
    log_p[own] = waiting["log_p"][own_values].reshape(-1, len(places))
    notes = notes_of(waiting["row"], log_p)
    notes["answered"], notes["chance"] = waiting["answer"] >= 0, waiting["chance"]
    notes["guess"] = np.where(notes["answered"], waiting["answer"], notes["guess"])
    notes["p"] = waiting["error"][:, None]

    barred = state["window"]["barred"]
    window = notes_of(np.arange(n_rows - len(barred), n_rows), state["window"]["log_p"])
    window["allowed"] = ~barred
    rows, answers, expected, allowed, *audits = state["ledger"]["sums"]
    blocks = np.array([rows, answers, answers, allowed, expected, *audits])
    # That release aimed lower until audits had come. Its caution carries over as debt.
    caution = min(0.03 + 0.3 * 1000 / (1000 + audits[0].sum()), 0.3)
    ledger = accounts.Ledger(
        sums=np.column_stack([blocks.sum(axis=1)] * 2),
        written_off=np.array(
            [0.0, state["written_off"] - caution * accounts.SHORTEST_HORIZON]
        ),
        history=accounts.History(int(state["ledger"]["block_size"]), blocks),
        window=window,
    )

    old = state["recalibration"]
    recalibration = Recalibration.identity().widened(1, n_known)
    bias = np.zeros((1, n_known))
    bias[0, places] = old["calibration"][2:-1]
    recalibration = replace(recalibration, scale=float(old["calibration"][-1]), bias=bias)
    labels = old["labels"]
    labelled_notes = accounts.resized(notes_of(labels["row"], labels["log_p"]), 1, n_known)
    labelled_notes["level"] = 0  # What was expected of these rows was not kept.
    labelled = policy.Labelled(
        labelled_notes,
        places[labels["y"]].astype(np.int32),
        int(old["n_unused"]),
    )

    silence = state["silence"]
    result = policy.Policy(lambda part: None)
    result.put(
        policy.Plan(
            seed=int(state["seed"]),
            accounts=np.array([[0, 0, accounts.NO_CLASS]] * 2),
            levels=np.array([0.0, max_risk or 0.0]),
            ceilings=np.ones(2),
            scorings=[policy.Scoring(1, n_rows - 1, recalibration)],
        ),
        policy.Pending(
            n_routed=n_rows,
            n_asked=silence["n_asked"].tolist(),
            silent_since=(n_rows - silence["n_rows"]).tolist(),
            delay=silence["delay"].tolist(),
        ),
        ledger,
        labelled,
    )
    return result.changes(), accounts.packed(notes, np.ones(len(notes), bool))
