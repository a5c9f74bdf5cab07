"""From probabilities to a class number, or K to abstain, as in `_rules`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr

from .._cost import CostAbstainer
from .._encode.categories import CategoryReader
from .._inputs.labels import positions
from .._inputs.names import Names
from .._rules.cost import TIE
from .._rules.cuts import NO_CLASS
from .._rules.decisions import Reason, confidences
from .._threshold import ThresholdAbstainer
from .._wrapping.precomputed import Precomputed
from .._wrapping.reading import WIDEST_GAP
from ._columns import Columns, category_codes
from ._graph import Tensor, side_by_side, total
from ._text import with_other_spellings

# A chosen threshold is some row's confidence, and such a row is answered. So a graph that
# rounds otherwise than Python must allow for that: by this much,
_SLACK = 4e-6
# but in doubles no more than this share of the way to 1, where confidences may crowd.
_SLACK_NEAR_ONE = 1e-4
_LAST_BITS = 1e-15  # What two libraries' logarithms may add to an entropy.


class GraphOpinion(NamedTuple):
    """A model's (rows, K) probabilities, and what a rule must know of them."""

    proba: Tensor  # In float32 if they were worked out so.
    never_answer: np.ndarray  # (K,) bool
    is_exact: bool = False  # Whether they equal Python's to the last bit.
    n_votes: int = 1  # Exact ones are often multiples of one over this.
    unfamiliar: Tensor | None = None  # (rows, 1) bool

    @property
    def n_classes(self) -> int:
        return len(self.never_answer)

    def flagging(self, far: Tensor) -> "GraphOpinion":
        if self.unfamiliar is not None:
            far |= self.unfamiliar
        return self._replace(unfamiliar=far)

    def widened(self, own: np.ndarray, classes: np.ndarray) -> "GraphOpinion":
        """Put a model's `own` classes among others, which get a probability of zero."""
        placing = np.eye(len(classes))[positions(np.asarray(own), classes)]
        if np.array_equal(placing, np.eye(len(classes))):
            return self
        proba, never = self.proba.astype(float) @ placing, self.never_answer @ placing > 0
        return self._replace(proba=proba, never_answer=never)

    def flattened(self) -> Tensor:
        """Return ``predict_proba``, which is flat for an unfamiliar row."""
        proba = self.proba.astype(float)
        if self.unfamiliar is None:
            return proba
        return proba.replace(self.unfamiliar, 1 / self.n_classes)


def answer_or_abstain(opinion: GraphOpinion, abstain: Tensor) -> Tensor:
    """Return the (rows, 1) decisions that pick the likeliest class, except where masked."""
    return opinion.proba.argmax().replace(abstain, opinion.n_classes)


def by_threshold(
    model: ThresholdAbstainer, opinion: GraphOpinion, columns: Columns
) -> Tensor:
    """Abstain below the threshold of each row's group and class, as `Cuts` does."""
    confidence, name = _confidence(model, opinion), str(model._confidence)
    cuts, n_classes = model._cuts(), opinion.n_classes
    likeliest = opinion.proba.argmax()
    group = likeliest * 0
    if model._groups is not None:
        group = _group_codes(model, columns)
    thresholds = _with_slack(cuts.table, name, opinion)
    threshold = (group * n_classes + likeliest).look_up(thresholds.ravel())
    codes = answer_or_abstain(opinion, confidence < threshold)

    for label in set(cuts.low_class.tolist()) - {NO_CLASS}:  # A low cut wins.
        low_cuts = np.where(cuts.low_class == label, thresholds[:, label], np.inf)
        chance = opinion.proba.astype(float).take([label])
        codes = codes.replace(~(chance < group.look_up(low_cuts)), label)
    return codes


def precomputed_opinion(model: Precomputed, columns: Columns) -> GraphOpinion:
    """Read the probabilities from the graph's inputs, as `Precomputed` does."""
    never_answer = np.zeros(len(model.classes_), dtype=bool)
    if len(columns.slots) == 1:  # The sample may be a flat array, which has no columns.
        proba = columns.read_numbers(model)
    else:
        proba = columns.read_numbers(model, model.find_columns(columns.sample))
    if model.chance_of == 0:
        proba = side_by_side([proba, 1 - proba])
    elif model.chance_of == 1:
        proba = side_by_side([1 - proba, proba])
    return GraphOpinion(proba, never_answer, is_exact=True)


def by_cost(model: CostAbstainer, opinion: GraphOpinion, columns: Columns) -> Tensor:
    """Take the cheapest action. A tie goes to the answer, and to the first class."""
    proba, costs = opinion.proba.astype(float), np.nan_to_num(model.costs_)
    expected, amounts = proba @ costs, []
    for name, index, cells in model._amounts:
        amounts.append(columns.read_numbers(model, [columns.locate(name, index)]))
        expected += (proba @ cells.astype(float)) * amounts[-1]
    slack = _SLACK if opinion.proba.dtype == np.float32 else 0
    is_abstention = np.eye(opinion.n_classes + 1)[-1]
    allowance = expected.op("Abs") * (TIE * is_abstention)
    allowance += slack * np.ptp(costs) * is_abstention
    if amounts:
        allowance += expected.op("Abs") * (slack * is_abstention)
    codes = (0 - (expected + allowance)).argmax()
    for amount in amounts:  # A graph cannot refuse a bad amount, as `predict` does.
        codes = codes.replace((amount < 0) | ~(amount < np.inf), opinion.n_classes)
    return codes


def within_limits(
    codes: Tensor, opinion: GraphOpinion, why: Reason
) -> tuple[Tensor, Tensor]:
    """Return the decisions and reasons, as `Decisions.of` does.

    Also abstain where `predict` would refuse the probabilities.
    """
    total, n_classes = opinion.proba.sum(), opinion.n_classes
    is_sound = ((total - 1).op("Abs") < WIDEST_GAP) | total.equals(0)
    is_sound &= (0 - opinion.proba).max() < _SLACK
    codes = codes.replace(~is_sound, n_classes)
    abstained = codes.equals(n_classes)
    reason = (codes * 0).replace(abstained, why)
    choice = codes.replace(abstained, opinion.proba.argmax())
    reason = reason.replace(choice.look_up(opinion.never_answer), Reason.NEVER_ANSWER)
    if opinion.unfamiliar is not None:
        reason = reason.replace(opinion.unfamiliar, Reason.UNFAMILIAR)
    return codes.replace(reason > 0, n_classes), reason


def _confidence(model: ThresholdAbstainer, opinion: GraphOpinion) -> Tensor:
    proba = opinion.proba.astype(float)
    top = proba.max()
    if model._confidence == "max_proba":
        return top
    if model._confidence == "margin":
        is_top = proba.argmax().equals(np.arange(opinion.n_classes, dtype=np.int64))
        return top - proba.replace(is_top, 0).max()
    terms = 0 - proba * proba.replace(~(proba > 0), 1).op("Log")
    if opinion.is_exact:  # Python's own logarithms settle the ties among shares of votes.
        n = opinion.n_votes
        votes = (proba.replace(proba.isnan(), 0) * n).op("Round").clip(0, n)
        known = votes.look_up(entr(np.arange(n + 1) / n))
        terms = (terms - _LAST_BITS).replace((votes / n).equals(proba), known)
    entropy = terms.sum_in_order().reshape(-1, 1) / np.log(max(opinion.n_classes, 2))
    return (1 - entropy).clip(0, 1)


def _with_slack(
    thresholds: np.ndarray, confidence: str, opinion: GraphOpinion
) -> np.ndarray:
    if opinion.is_exact:
        return thresholds
    slack = np.full(thresholds.shape, _SLACK)
    if opinion.proba.dtype != np.float32:
        slack = np.clip(_SLACK_NEAR_ONE * (1 - thresholds), 0, _SLACK)
    # A threshold just above flat probabilities is there to keep those out.
    flat_proba = np.full((1, opinion.n_classes), 1 / opinion.n_classes)
    (flat,) = confidences(confidence, flat_proba)
    keeps_flat_out = (flat < thresholds) & (thresholds < flat + slack)
    return np.where(keeps_flat_out, flat + slack, thresholds - slack)


def _group_codes(model: ThresholdAbstainer, columns: Columns) -> Tensor:
    """Return each row's place among the groups, or ``len(groups)`` for a new group."""
    groups: list = model._groups or []
    sources: Any = model._by if isinstance(model._by, tuple) else (model._by,)
    owner = f"by={model.by!r}"
    if len(sources) == 1:
        return _label_codes(columns, sources[0], groups, owner)
    # Each column gives one digit of a group's number.
    digits, numbers, unit = [], np.zeros(len(groups), np.int64), 1
    for source, parts in zip(sources, zip(*groups, strict=True), strict=True):
        labels = list(dict.fromkeys(parts))
        digits.append(_label_codes(columns, source, labels, owner) * unit)
        numbers += unit * Names(labels).places(parts)
        unit *= len(labels) + 1
    return total(digits).position_in(numbers.tolist())


def _label_codes(columns: Columns, source: list, labels: list, owner: str) -> Tensor:
    """Return the places of a column's cells among the labels, as `Names` finds them."""
    index = columns.locate(*source)
    codes, column = category_codes(columns, index, labels, owner), columns.read_one(index)
    if column.dtype is not object:
        return codes
    names = [label for label in labels if isinstance(label, str)]
    columns.slots[index].readers.append(CategoryReader(dict.fromkeys(names, 0)))
    is_new = codes.equals(len(labels))
    return with_other_spellings(column, codes, is_new, ["", *names], Names(labels).places)
