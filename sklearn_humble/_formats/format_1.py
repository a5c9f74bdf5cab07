"""The migration of a network that release 0.1.0 saved as one dict."""

from itertools import pairwise

import numpy as np

from .._inputs.types import State
from .._network.layers import count_weights, layer_views
from .._network.predictor import Predictor
from .._network.stream.late_columns import SETTLED
from .._network.training.state import TrainingState
from .._table.categories import no_indicators


def from_format_1(old: State) -> tuple[Predictor, TrainingState]:
    """Return the predictor and the training state that the dict held together."""
    sizes, scaling, embedding = old["sizes"], old["scaling"], old["embedding"]
    if embedding is not None:
        bounds = embedding["bounds"]
        embedding = {"matrix": embedding["matrix"], "low": -bounds, "high": bounds}
    inputs = {
        "columns": {"numbers": None, "dates": np.zeros(0, np.intp)},
        "scaling": scaling,
        "embedding": embedding,
        "indicators": no_indicators(),
        "shares": [],
    }
    weights, optimizers, steps = _by_network(old["weights"], sizes), None, None
    if old["adam"] is not None:
        moments, n_steps = old["adam"]
        optimizers = np.stack([weights, *(_by_network(m, sizes) for m in moments)], axis=1)
        steps = np.full(len(weights), n_steps)
    # A column may be scaled anew only as long as nothing was learnt from it.
    n_columns, n_holes = len(scaling["varies"]), scaling["has_missing"].sum()
    numbers = layer_views(weights, sizes)[0][:, -(n_columns + n_holes + 1) :][:, :n_columns]
    state = TrainingState(
        **{
            key: old[key]
            for key in ("seed", "n_epochs", "n_steps", "n_rows", "mean_weight")
        },
        n_scaled=np.where(scaling["varies"] | numbers.any(axis=(0, 2)), SETTLED, 0),
        optimizers=optimizers,
        optimizer_steps=steps,
        pool=old["held_out"],
        folds_from_scaled=True,
    )
    return Predictor(inputs, sizes, weights, old["calibration"]), state


def _by_network(flat: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Format 1 held each layer of all the networks together. Return (M, weights)."""
    n_networks = len(flat) // count_weights(sizes)
    ends = n_networks * np.cumsum([count_weights(pair) for pair in pairwise(sizes)])
    return np.hstack([part.reshape(n_networks, -1) for part in np.split(flat, ends[:-1])])
