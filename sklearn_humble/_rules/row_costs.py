"""Costs that depend on the row: cells that name a column, and functions of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._inputs.types import Label
from .cost import cost_table


class CostTerms(NamedTuple):
    """The costs as a fixed table, plus each named column times the cells that name it."""

    fixed: np.ndarray  # (n_true, K + 1), and NaN where the cost depends on the row
    cells: dict[str, np.ndarray]  # (n_true, K + 1) masks


def named_columns(*costs: Any) -> list[str]:
    """Return the columns of X that the costs name."""
    found: list[str] = []

    def note(name: str) -> float:
        found.append(name)
        return 0.0

    for cost in costs:
        _replaced(cost, note)
    return list(dict.fromkeys(found))


def cost_terms(
    cost_matrix: Any, abstain_cost: Any, true: list[Label], classes: list[Label]
) -> CostTerms:
    """Match the costs to the classes, as `cost_table` does for numbers alone."""
    by_function = np.append([callable(cost_matrix)] * len(classes), callable(abstain_cost))
    matrix = None if callable(cost_matrix) else cost_matrix
    abstain = 0 if callable(abstain_cost) else abstain_cost

    def table(name: str | None) -> np.ndarray:
        """Return the costs of a row with 1 in this column, and 0 in the others."""
        answering, abstaining = (
            _replaced(cost, lambda cell: float(cell == name)) for cost in (matrix, abstain)
        )
        return cost_table(answering, abstaining, true, classes)

    fixed = table(None)
    cells = {name: table(name) != fixed for name in named_columns(matrix, abstain)}
    for mask in cells.values():
        fixed[mask] = np.nan
    fixed[:, by_function] = np.nan
    return CostTerms(fixed, cells)


def expected_costs(
    proba: np.ndarray, terms: CostTerms, amounts: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the (n_rows, K + 1) expected costs, apart from those of functions."""
    expected = proba @ np.nan_to_num(terms.fixed)
    for name, mask in terms.cells.items():
        expected += amounts[name][:, None] * (proba @ mask)
    return expected


def _replaced(cost: Any, number: Callable[[str], float]) -> Any:
    """Return the costs with a number in the place of each name."""
    if isinstance(cost, str):
        try:  # An array that holds one name turns its numbers into text too.
            return float(cost)
        except ValueError:
            return number(str(cost))
    if hasattr(cost, "iloc") and cost.ndim == 2:
        rows = _replaced(cost.to_numpy(), number)
        return type(cost)(rows, index=cost.index, columns=cost.columns)
    if isinstance(cost, dict):
        return {key: _replaced(value, number) for key, value in cost.items()}
    if hasattr(cost, "iloc"):
        return type(cost)(_replaced(cost.to_numpy(), number), index=cost.index)
    if isinstance(cost, np.ndarray) and cost.dtype.kind in "OU":
        return _replaced(cost.tolist(), number)
    if isinstance(cost, list | tuple):
        return [_replaced(value, number) for value in cost]
    return cost
