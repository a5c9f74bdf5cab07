"""Walk a fitted model from the outside in, and give each part to its converter."""

import json
from functools import partial

import numpy as np
import onnx
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import KNeighborsClassifier

from .._cascade import CascadeAbstainer
from .._cost import CostAbstainer
from .._ensemble import HumbleEnsembleClassifier
from .._ensemble.trees import BoostedTrees
from .._estimator.base import BaseAbstainer
from .._inputs.containers import count_rows, take_columns, take_rows
from .._inputs.labels import label_table
from .._inputs.types import Estimator, Features
from .._mlp import HumbleMLPClassifier
from .._novelty import NoveltyAbstainer
from .._rules.decisions import Reason, reason_names
from .._threshold import ThresholdAbstainer
from .._version import __version__
from .._wrapping.cross_fit import FoldAverage
from .._wrapping.nesting import is_search, outermost
from .._wrapping.precomputed import Precomputed
from .._wrapping.reading import probabilities
from ._columns import Columns, GraphInputs
from ._graph import Graph, Tensor, total
from ._own_models import ensemble_probabilities, network_probabilities, unfamiliar
from ._rules import (
    GraphOpinion,
    answer_or_abstain,
    by_cost,
    by_threshold,
    precomputed_opinion,
    within_limits,
)
from ._steps import convert, transformed
from ._trees import FORESTS, boosting_probabilities, forest_probabilities

_REASONS = reason_names()
_USE_A_COLUMN = "Put its values in a column of X, and name that."
_USE_A_NAME = 'Use "max_proba", "entropy" or "margin".'
_SAMPLE_ROWS = 500  # Each step of a pipeline is tried on this many rows of X.


def check_exportable(model: Estimator) -> None:
    """Refuse what makes no abstentions. An unfitted search is left to its `predict`."""
    final = outermost(model).model
    if not (isinstance(final, BaseAbstainer) or is_search(final)):
        raise TypeError(
            f"to_onnx needs an abstainer, got {type(final).__name__}. Wrap it in "
            "ThresholdAbstainer or CostAbstainer."
        )


def build_graph(model: Estimator, X: Features, reasons: bool) -> onnx.ModelProto:
    """Return the graph, with all that a server must know in its metadata."""
    graph, n_rows = Graph(), count_rows(X)
    spread = np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE_ROWS)).astype(int)
    names = ["label", "abstained", "probabilities"] + ["reason"] * bool(reasons)
    inputs = GraphInputs(graph, take_rows(X, spread), names)
    steps, final, _ = outermost(model)
    opinion, codes, why = _decide(final, transformed(steps, inputs.columns))
    codes, reason = (part.reshape(-1) for part in within_limits(codes, opinion, why))
    labels = label_table(final.classes_, final.abstain_label_)
    outputs = [
        graph.output("label", codes.look_up(labels)),
        graph.output("abstained", codes.equals(opinion.n_classes)),
        graph.output("probabilities", opinion.flattened(), opinion.n_classes),
    ]
    if reasons:
        outputs.append(graph.output("reason", reason.look_up(_REASONS)))
    built = graph.to_model(inputs.declare(), outputs)
    metadata = {
        "classes": labels[:-1].tolist(),
        "abstain_label": labels[-1:].tolist()[0],
        "reasons": _REASONS.tolist(),
        "inputs": inputs.entries(),
    }
    texts = {key: json.dumps(value) for key, value in metadata.items()}
    built.producer_version = __version__
    onnx.helper.set_model_props(built, texts | {"version": __version__})
    return built


def _decide(model: Estimator, columns: Columns) -> tuple[GraphOpinion, Tensor, Reason]:
    """Return a model's opinion, its rule's (rows, 1) decisions, and that rule's reason."""
    if isinstance(model, NoveltyAbstainer):  # It keeps the decisions of the model inside.
        far, (steps, inner, _) = unfamiliar(model, columns), outermost(model.estimator_)
        opinion, codes, why = _decide(inner, transformed(steps, columns))
        return opinion.flagging(far), codes, why
    if isinstance(model, HumbleMLPClassifier):
        proba, abstention_wins = network_probabilities(model, columns)
        opinion = GraphOpinion(proba, _forbid_nothing(model))
        if model._predictor.calibration is None and model.gamma:
            return opinion, answer_or_abstain(opinion, abstention_wins), Reason.UNSURE
    else:
        opinion = _opinion(model, columns)
    if isinstance(model, CostAbstainer):
        matrix_function, abstain_function = model._cost_functions
        _refuse_callable(model, "cost_matrix", matrix_function, _USE_A_COLUMN)
        _refuse_callable(model, "abstain_cost", abstain_function, _USE_A_COLUMN)
        return opinion, by_cost(model, opinion, columns), Reason.COST
    if isinstance(model, ThresholdAbstainer):
        _refuse_callable(model, "confidence", model._confidence, _USE_A_NAME)
        _refuse_callable(model, "by", model._by, _USE_A_COLUMN)
        return opinion, by_threshold(model, opinion, columns), Reason.UNSURE
    gamma = float(model.gamma) if isinstance(model, BaseAbstainer) else 0.0
    return opinion, answer_or_abstain(opinion, opinion.proba.max() < gamma), Reason.UNSURE


def _opinion(model: Estimator, columns: Columns) -> GraphOpinion:
    """Return what a wrapper decides from. The rule of an inner abstainer plays no part."""
    steps, model, _ = outermost(model)
    columns = transformed(steps, columns)
    if isinstance(model, HumbleMLPClassifier):
        return GraphOpinion(
            network_probabilities(model, columns)[0], _forbid_nothing(model)
        )
    if isinstance(model, HumbleEnsembleClassifier):
        proba = ensemble_probabilities(
            model, columns, partial(_member, model.classes_, columns)
        )
        return GraphOpinion(proba, _forbid_nothing(model))
    if isinstance(model, ThresholdAbstainer):
        if (kept := vars(model).get("_training_columns")) is not None:
            slots = [columns.slots[i] for i in kept]
            columns = Columns(
                columns.graph, slots, take_columns(columns.sample, kept.tolist())
            )
        opinion = _opinion(model.estimator_, columns)
        return opinion._replace(never_answer=opinion.never_answer | model._never_answer)
    if isinstance(model, NoveltyAbstainer):
        far = unfamiliar(model, columns)
        return _opinion(model.estimator_, columns).flagging(far)
    if isinstance(model, CostAbstainer):
        return _opinion(model.estimator_, columns)
    if isinstance(model, FoldAverage):
        return _mean_opinion(model, columns)
    if isinstance(model, CascadeAbstainer):
        raise ValueError(
            "CascadeAbstainer cannot be exported: a graph would ask every stage about "
            "every row. Export each stage inside a ThresholdAbstainer, with its entry of "
            "thresholds_, and call them in turn."
        )
    if isinstance(model, BaseAbstainer):
        raise ValueError(
            f"{type(model).__name__} cannot be exported. Export the model inside it, and "
            "apply this step in Python."
        )
    return _foreign_opinion(model, columns)


def _mean_opinion(average: FoldAverage, columns: Columns) -> GraphOpinion:
    """Average the folds' models. What one of them rules out is ruled out."""
    each = [
        _opinion(m, columns).widened(m.classes_, average.classes_) for m in average.models
    ]
    mean = GraphOpinion(
        total([opinion.proba.astype(float) for opinion in each]) / len(each),
        np.any([opinion.never_answer for opinion in each], axis=0),
        is_exact=all(opinion.is_exact for opinion in each),
        n_votes=sum(opinion.n_votes for opinion in each),
    )
    for opinion in each:
        if opinion.unfamiliar is not None:
            mean = mean.flagging(opinion.unfamiliar)
    return mean


def _foreign_opinion(model: Estimator, columns: Columns) -> GraphOpinion:
    kind, never_answer = type(model), _forbid_nothing(model)
    if kind is Precomputed:
        return precomputed_opinion(model, columns)
    if kind in FORESTS:
        proba, n_trees = forest_probabilities(model, columns.read_numbers(model))
        return GraphOpinion(proba, never_answer, is_exact=True, n_votes=n_trees)
    is_boosting = kind is HistGradientBoostingClassifier
    if is_boosting and model.is_categorical_ is None:
        (proba,) = boosting_probabilities(
            BoostedTrees.of([model]), columns.read_numbers(model)
        )
        return GraphOpinion(proba, never_answer)
    proba = convert(model, columns, probabilities(model, columns.sample))
    if is_boosting:  # A few rows may have passed by luck.
        raise ValueError(
            f"{kind.__name__} cannot be exported with native categories, which skl2onnx "
            "takes for numbers. Put an encoder before it."
        )
    if kind is KNeighborsClassifier and model.weights == "uniform":
        n = model.n_neighbors
        votes = (proba.astype(float) * n).op("Round")
        return GraphOpinion(votes / n, never_answer, is_exact=True, n_votes=n)
    return GraphOpinion(proba, never_answer)


def _member(classes: np.ndarray, columns: Columns, name: str, member: Estimator) -> Tensor:
    try:
        return _opinion(member, columns).widened(member.classes_, classes).flattened()
    except ValueError as error:
        raise ValueError(f"In the member {name!r} of extra_estimators: {error}") from error


def _refuse_callable(model: Estimator, name: str, value: object, remedy: str) -> None:
    if callable(value):
        raise ValueError(
            f"{type(model).__name__}'s {name} cannot be exported: it is the callable "
            f"{value!r}. {remedy}"
        )


def _forbid_nothing(model: Estimator) -> np.ndarray:
    return np.zeros(len(model.classes_), dtype=bool)
