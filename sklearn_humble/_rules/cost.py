"""The action of least expected cost, with fixed costs or ones that depend on the row.

There are K + 1 actions: to answer with one of the classes, or to abstain. A table of costs
has a row for each true class and a column for each action. The user may put the name of a
column of X in a cell, whose cost is then each row's value there, such as its amount.
"""

from collections.abc import Callable, Container
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._inputs.checks import as_floats
from .._inputs.names import Names, shown
from .._inputs.types import Label, Numbers

# An abstention must be cheaper by this share, or it is a tie but for rounding.
TIE = 1e-12


class CostTerms(NamedTuple):
    """The costs as a fixed table, and the cells that each named column of X fills."""

    fixed: np.ndarray  # (n_true, K + 1), and NaN where the cost depends on the row
    cells: dict[str, np.ndarray]  # (n_true, K + 1) masks


class RowCosts(NamedTuple):
    """The costs of a batch, with all that they need of X."""

    terms: CostTerms
    amounts: dict[str, np.ndarray]  # (n_rows,) for each named column
    answering: np.ndarray | None  # (n_rows, K, K), from a function as cost_matrix
    abstaining: np.ndarray | None  # (n_rows,), from a function as abstain_cost

    def expected(self, proba: np.ndarray) -> np.ndarray:
        """Return the (n_rows, K + 1) expected cost of each action, with abstention last."""
        # expected[row, action] = sum over true classes of proba[row, true] * cost
        expected = proba @ np.nan_to_num(self.terms.fixed)
        for name, mask in self.terms.cells.items():
            expected += self.amounts[name][:, None] * (proba @ mask)
        if self.answering is not None:
            expected[:, :-1] = np.einsum("it,itk->ik", proba, self.answering)
        if self.abstaining is not None:
            expected[:, -1] = self.abstaining
        return expected


def cheapest_action(expected: np.ndarray) -> np.ndarray:
    """Return (n_rows,) class numbers, or K to abstain, for (n_rows, K + 1) costs."""
    expected = expected.copy()
    expected[:, -1] += TIE * abs(expected[:, -1])
    return expected.argmin(axis=1)


def named_columns(costs: Any, columns: Container[str]) -> list[str]:
    """Return the cells of the costs that are names, given the `columns` that X has."""
    found: list[str] = []

    def note(name: str) -> float:
        found.append(name)
        return 0.0

    _replaced(costs, columns, note)
    return list(dict.fromkeys(found))


def cost_terms(
    cost_matrix: Any,
    abstain_cost: Any,
    names: list[str],
    true: list[Label],
    classes: list[Label],
) -> CostTerms:
    """Match the costs to the classes. `names` is the result of `named_columns`."""
    # A function's costs are worked out for each batch. Here it has any fixed ones instead.
    fixed_matrix, fixed_abstain_cost = cost_matrix, abstain_cost
    by_function = np.zeros(len(classes) + 1, dtype=bool)
    if callable(cost_matrix):
        fixed_matrix, by_function[:-1] = None, True
    if callable(abstain_cost):
        fixed_abstain_cost, by_function[-1] = 0, True

    def table(name: str | None) -> np.ndarray:
        """Return the costs of a row that has 1 in this column of X, and 0 in the others."""
        answering, abstaining = _replaced(
            [fixed_matrix, fixed_abstain_cost], names, lambda cell: float(cell == name)
        )
        answers = _answer_costs(answering, true, classes)
        return np.column_stack([answers, _abstain_costs(abstaining, true, classes)])

    fixed = table(None)
    # The cells that name a column are those that change with it.
    cells = {name: table(name) != fixed for name in names}
    for mask in cells.values():
        fixed[mask] = np.nan
    fixed[:, by_function] = np.nan
    return CostTerms(fixed, cells)


def _replaced(cost: Any, columns: Container[str], number: Callable[[str], float]) -> Any:
    """Return the costs with ``number(name)`` in the place of each name.

    Text that reads as a number is one, unless it is among the `columns`.
    """
    if isinstance(cost, str):
        if cost in columns or not _is_number(cost):
            return number(str(cost))
        return float(cost)
    if isinstance(cost, dict):
        return {key: _replaced(value, columns, number) for key, value in cost.items()}
    if isinstance(cost, list | tuple):
        return [_replaced(value, columns, number) for value in cost]
    if hasattr(cost, "iloc"):  # A pandas DataFrame or Series keeps its labels.
        values = _replaced(cost.to_numpy(), columns, number)
        return type(cost)(values, *cost.axes)
    if isinstance(cost, np.ndarray) and cost.dtype.kind in "OU":
        if cost.dtype.kind == "U" and not all(map(_is_number, cost.flat)):
            columns = ()  # One name has turned all the array's numbers into text.
        return _replaced(cost.tolist(), columns, number)
    return cost


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _answer_costs(matrix: Numbers, true: list[Label], classes: list[Label]) -> np.ndarray:
    """Return the (n_true, K) costs of the answers. None means 1 for each wrong one."""
    if matrix is None:
        return (np.array(true)[:, None] != np.array(classes)).astype(np.float64)
    if hasattr(matrix, "columns") and not hasattr(matrix, "index"):
        raise ValueError(
            f"cost_matrix is a {type(matrix).__name__} without row labels, so its rows "
            "cannot be matched to classes. Pass a pandas DataFrame or an array."
        )
    costs, n = as_floats(matrix, "cost_matrix"), len(classes)
    if hasattr(matrix, "columns"):
        rows = _order(list(matrix.index), true, "the index of cost_matrix")
        columns = _order(list(matrix.columns), classes, "the columns of cost_matrix")
        return costs[np.ix_(rows, columns)]
    if costs.shape != (n, n):
        raise ValueError(
            f"cost_matrix must have shape ({n}, {n}) for the classes {shown(classes)}, "
            f"got shape {costs.shape}. If the rows may lack a class, as a fold of a search "
            "can, pass a pandas DataFrame that is labelled with the classes."
        )
    return costs[_order(classes, true, "cost_matrix")]


def _abstain_costs(cost: Numbers, true: list[Label], classes: list[Label]) -> np.ndarray:
    """Return the (n_true,) costs of abstaining, from a number, a list or a dict."""
    labels = classes
    if hasattr(cost, "items"):
        labels = [label for label, _ in cost.items()]
        cost = [value for _, value in cost.items()]
    costs = as_floats(cost, "abstain_cost")
    if costs.shape == ():
        return np.full(len(true), costs)
    if costs.shape != (len(labels),):
        raise ValueError(
            f"abstain_cost must be one number, a dict, or one for each of the classes "
            f"{shown(classes)}, got shape {costs.shape}."
        )
    return costs[_order(labels, true, "abstain_cost")]


def _order(labels: list[Label], wanted: list[Label], name: str) -> list[int]:
    """Return where each wanted class stands among the user's labels."""
    places = Names(labels).places(wanted)
    lacking = list(compress(wanted, places == len(labels)))
    if lacking or len(set(labels)) < len(labels):
        fault = f"which lacks {shown(lacking)}" if lacking else "which repeats one"
        raise ValueError(
            f"The labels in {name} must be the classes, got {shown(labels)}, {fault}."
        )
    return places.tolist()
