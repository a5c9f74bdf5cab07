"""Saved state: plain values, stamped with their format."""

from .._formats import FORMAT_VERSION, UPGRADES
from .._inputs.plain import from_plain, to_plain
from .._inputs.types import State


class Versioned:
    """Stamps saved state with its format, and brings older state up to date.

    pickle, joblib and skops all go through these two methods.
    """

    _by_label: tuple[str, ...] = ()  # Attributes that hold the user's labels.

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
        for upgrade in UPGRADES[version - 1 :]:
            state = upgrade(state, {kind.__name__ for kind in type(self).__mro__})
        vars(self).update(self._from_plain(state))

    def _to_plain(self, state: State) -> State:
        """Replace objects of our private types, which a saved model must not name."""
        return state | {n: to_plain(state[n]) for n in self._by_label if n in state}

    def _from_plain(self, state: State) -> State:
        """Undo `_to_plain`."""
        return state | {n: from_plain(state[n]) for n in self._by_label if n in state}
