"""The format version of saved state.

Format 1, of release 0.1.0, carries no number.
"""

from typing import Any

from .._inputs.types import State

FORMAT_VERSION = 2


class Versioned:
    """Stamps saved state with its format, and brings older state up to date.

    pickle, joblib and skops all go through these two methods.
    """

    def __getstate__(self) -> State:
        return {**self._to_plain(vars(self).copy()), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {FORMAT_VERSION}. Upgrade sklearn-humble."
            )
        if version == 1:
            state = self._migrate_format_1(state)
        vars(self).update(self._from_plain(state))

    def _migrate_format_1(self, state: State) -> State:
        """Turn the state of format 1, fitted or not, into that of today."""
        return state

    def _to_plain(self, state: State) -> State:
        """Replace objects of our private types, which a saved model must not name."""
        return state

    def _from_plain(self, state: State) -> State:
        """Undo `_to_plain`."""
        return state


def to_pairs(value: Any) -> Any:
    """Prepare a dict by label for saving: skops mangles keys such as False and None."""
    if not isinstance(value, dict):
        return value
    return {"pairs": [[label, to_pairs(entry)] for label, entry in value.items()]}


def from_pairs(value: Any) -> Any:
    """Undo `to_pairs`."""
    if not isinstance(value, dict):
        return value
    return {label: from_pairs(entry) for label, entry in value["pairs"]}
