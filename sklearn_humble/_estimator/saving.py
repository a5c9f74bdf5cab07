"""Saved state: plain values, stamped with their format."""

from .._formats import FORMAT_VERSION, upgrade
from .._inputs.plain import from_plain, to_plain
from .._inputs.types import State


class Versioned:
    """Saves its attributes as plain values, and brings older state up to date.

    pickle, joblib and skops all go through these two methods.
    """

    _unsaved: tuple[str, ...] = ()  # Attributes that are left out.

    def __getstate__(self) -> State:
        state = {k: v for k, v in vars(self).items() if k not in self._unsaved}
        return to_plain(state) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, and this "
                f"release reads formats up to {FORMAT_VERSION}. Upgrade sklearn-humble."
            )
        if version < FORMAT_VERSION:
            state = upgrade(state, version, {kind.__name__ for kind in type(self).__mro__})
        vars(self).update(from_plain(state))
