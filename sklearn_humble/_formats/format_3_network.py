"""The network and the ensemble, from format 3 to format 4."""

import sys

import numpy as np

from .._inputs.types import State
from .._network.predictor import Predictor
from .._network.stack import InputScales
from .._network.train import HeldOutRows, SeenRows, TrainingState

# Ensembles of format 3 hold scikit-learn's boosted trees. Up to version 1.8 their pickles
# name its loss module "_loss", an alias that it made itself and no longer makes.
if "sklearn._loss._loss" in sys.modules:
    sys.modules.setdefault("_loss", sys.modules["sklearn._loss._loss"])


def upgrade(state: State, classes: set[str]) -> State:
    """The predictor and the training state were dicts."""
    if classes & {"HumbleMLPClassifier", "HumbleEnsembleClassifier"}:
        state["monotonic_cst"] = None
    if "_predictor" in state:
        state["_predictor"] = Predictor(**state["_predictor"])
    if "_training" in state:
        state["_training"] = _training_state(state["_training"])
    if "boosting" in state.get("_members", ()):
        from .._ensemble.trees import BoostedTrees

        state["_members"]["boosting"] = BoostedTrees.of(state["_members"]["boosting"])
    return state


def _training_state(old: State) -> TrainingState:
    """Each network had its own count of steps, and its own (3, parameters) for Adam."""
    scales, adam, adam_steps, seen = None, None, 0, old.get("seen")
    if old.get("sources") is not None:
        scales = InputScales(old["sources"], old["speeds"])
    if old.get("optimizers") is not None:
        adam = np.ascontiguousarray(old["optimizers"].swapaxes(0, 1))
        adam_steps = int(old["optimizer_steps"].max())
    return TrainingState(
        **{
            key: old[key]
            for key in ("seed", "n_epochs", "n_steps", "n_rows", "mean_weight")
        },
        scales=scales,
        scale_parameters=old.get("log_scales"),
        held_out=HeldOutRows(**old["pool"]) if old.get("pool") else None,
        seen=SeenRows._make(map(seen.get, SeenRows._fields)) if seen else None,
        adam=adam,
        adam_steps=adam_steps,
        n_scaled=old.get("n_scaled"),
    )
