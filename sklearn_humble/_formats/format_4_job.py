"""The labelling job, from format 4 to format 5.

Its attributes move into three records. A job that is under way does not start to look for
copies, since its sample may be drawn: each row is a case of its own.
"""

import numpy as np
from scipy.stats import beta

from .._inputs.types import State


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state of an object of these classes."""
    if "LabellingJob" not in classes:
        return state
    source = {
        "__type__": "OutsideGuesses",
        "guesses": state["_guesses"],
        "model": state["model"],
    }
    if state["_X"] is not None:
        source |= {"__type__": "ModelGuesses", "X": state["_X"], "seed": state["_seed"]}
    budget = int(state["_max_error"] * len(state["_labels"]))
    plan = {
        "__type__": "LabellingPlan",
        "budget": budget,
        "delta": state["_delta"],
        "seed": state["_seed"],
        "rounds": [_round(past, state["_n_labelled"]) for past in state["_rounds"]],
        "certificate": _certificate(state, budget),
    }
    return {
        "_max_error": state["_max_error"],
        "_index": state["_keys"],
        "_labels": _labels(state),
        "_source": source,
        "_plan": plan,
    }


def _labels(state: State) -> State:
    codes, classes = state["_labels"], state["_classes"]
    positions = np.arange(len(codes))
    return {
        "__type__": "PileLabels",
        "cases": {
            "__type__": "PileCases",
            "of_row": positions,
            "first_row": positions,
            "sizes": np.ones_like(positions),
        },
        "codes": codes,
        "classes": classes,
        "class_counts": np.bincount(codes[codes >= 0], minlength=len(classes)),
        "n_open_rows": len(codes) - state["_n_labelled"],
    }


def _round(past: State, n_labelled: int) -> State:
    n_lacking = None
    if past["most_after"] == 0:
        n_lacking = len(past["rows"]) - past["first"]
    return {
        "__type__": "LabellingRound",
        "cases": past["rows"].copy(),
        "n_left": past["start"] + len(past["rows"]) - n_labelled,
        "start": past["start"],
        "total": past["total"],
        "held_out": past["held_out"],
        "n_lacking": n_lacking,
        "first": past["first"],
    }


def _certificate(state: State, budget: int) -> State | None:
    """Add what skips need: the random numbers and the rates, as format 4 drew them."""
    certificate = state["_certificate"]
    if certificate is None:
        return None
    numbers = np.random.default_rng([state["_seed"], 2]).random(len(certificate["order"]))
    *early, main = certificate["looks"]
    n_early = max(int(np.log2(main["allowed"] + 1)), 1)
    shares = [0.05 / n_early] * len(early) + [0.95]
    looks = []
    for look, share in zip(certificate["looks"], shares, strict=True):
        rate = beta.isf(share * state["_delta"], look["allowed"] + 1, budget + 1)
        looks.append(look | {"rate": float(rate)})
    numbers = numbers[certificate["sample"]]
    return certificate | {"numbers": numbers, "looks": looks, "budget": budget}
