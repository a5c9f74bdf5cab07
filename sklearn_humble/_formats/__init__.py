"""Saved state of earlier releases. Each file turns a part of one format into the next.

A step takes and returns plain values, as `_inputs/plain.py` writes them. It imports none of
the code that uses the state, so that code can change while the step stays as it is.
"""

from .._inputs.types import State
from . import (
    format_1,
    format_2,
    format_3_encoder,
    format_3_guard,
    format_3_network,
    format_3_queue,
    format_3_wrappers,
    format_4_encoder,
    format_4_guard,
    format_4_job,
    format_4_network,
    format_4_queue,
    format_4_wrappers,
)

# For each past format, the steps to the next one.
_STEPS = {
    1: [format_1.upgrade],
    2: [format_2.upgrade],
    3: [
        format_3_encoder.upgrade,
        format_3_network.upgrade,
        format_3_guard.upgrade,
        format_3_wrappers.upgrade,
        format_3_queue.upgrade,
    ],
    4: [
        format_4_encoder.upgrade,
        format_4_network.upgrade,
        format_4_guard.upgrade,
        format_4_wrappers.upgrade,
        format_4_queue.upgrade,
        format_4_job.upgrade,
    ],
}
FORMAT_VERSION = len(_STEPS) + 1


def upgrade(state: State, version: int, classes: set[str]) -> State:
    """Return today's plain state for the older state of an object of these classes."""
    if version <= 3:
        state = format_3_wrappers.with_labels_decoded(state, version, classes)
    for past in range(version, FORMAT_VERSION):
        for step in _STEPS[past]:
            state = step(state, classes)
    return state
