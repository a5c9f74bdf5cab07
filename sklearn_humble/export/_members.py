"""The ensemble: its members' log-probabilities, and their blend, as in `_members`."""

from collections.abc import Callable

import numpy as np

from .._ensemble import HumbleEnsembleClassifier
from .._inputs.labels import positions
from .._inputs.types import Estimator
from .._members.member import LEAST_PROBABILITY
from .._network.inputs import Inputs
from ._graph import Tensor, side_by_side, total
from ._network import class_probabilities, indicate, outputs, prepare, shares
from ._table import numeric_features
from ._trees import boosting_probabilities


def blend_probabilities(
    model: HumbleEnsembleClassifier, X: Tensor, convert: Callable[[str, Estimator], Tensor]
) -> Tensor:
    """Blend on the table's matrix. `convert` gives an extra member's probabilities."""
    inputs, n_classes = model._predictor.inputs, len(model.classes_)
    log_q, u = outputs(X, model._predictor)
    log_ps = {}
    for name, member in model._members.items():
        if name == "network":
            log_ps[name] = log_q
            continue
        if name == "linear":
            log_ps[name] = (prepare(X, inputs) @ X.graph.doubles(member)).log_softmax()
            continue
        if name == "boosting":
            features = _tree_features(X, inputs)
            each = [(boosting_probabilities(m, features), m.classes_) for m in member]
        else:
            each = [
                (convert(name, m), positions(np.asarray(m.classes_), model.classes_))
                for m in member
            ]
        log_ps[name] = total([_log(*pair, n_classes) for pair in each]) / len(each)
    return class_probabilities(list(log_ps.values()), u, model._calibration, n_classes)


def _tree_features(X: Tensor, inputs: Inputs) -> Tensor:
    """The columns that `tree_features` sets to 0 can stay, since no tree splits on them."""
    blocks = []
    if len(inputs["scaling"]["center"]):
        blocks.append(numeric_features(X, inputs["columns"]))
    if len(inputs["indicators"]["codes"]):
        blocks.append((indicate(X, inputs["indicators"]) > 0).astype(float))
    return side_by_side(blocks + shares(X, inputs))


def _log(proba: Tensor, columns: np.ndarray, n_classes: int) -> Tensor:
    if columns.tolist() != list(range(n_classes)):
        proba = proba @ np.eye(n_classes)[columns]
    return (proba.replace(proba < 0, 0) + LEAST_PROBABILITY).op("Log")
