"""The labelling job, from format 4 to format 5: its attributes move into three records."""

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state of an object of these classes."""
    if "LabellingJob" not in classes:
        return state
    labels = {
        "__type__": "PileLabels",
        "classes": state["_classes"],
        "codes": state["_labels"],
        "n_labelled": state["_n_labelled"],
    }
    source = {
        "__type__": "OutsideGuesses",
        "guesses": state["_guesses"],
        "model": state["model"],
    }
    if state["_X"] is not None:
        source |= {"__type__": "ModelGuesses", "X": state["_X"], "seed": state["_seed"]}
    plan = {
        "__type__": "LabellingPlan",
        "budget": int(state["_max_error"] * len(state["_labels"])),
        "delta": state["_delta"],
        "seed": state["_seed"],
        "rounds": state["_rounds"],
        "certificate": state["_certificate"],
    }
    return {
        "_max_error": state["_max_error"],
        "_index": state["_keys"],
        "_labels": labels,
        "_source": source,
        "_plan": plan,
    }
