"""Names for what users pass in. They say what `Any` stands for."""

from typing import Any, TypeAlias

import numpy as np

# X as the user holds it: a frame, an array, a sparse matrix, lists, or documents.
Features: TypeAlias = Any
# One label, group or decision for each row: a list, an array or a Series.
Labels: TypeAlias = Any
# One class label or abstain marker: a string or a number.
Label: TypeAlias = Any
# One number for each row, or None for equal weights.
Weights: TypeAlias = Any
# Numbers in any container and shape.
Numbers: TypeAlias = Any
# A checked two-dimensional ndarray or CSR matrix of numbers.
Matrix: TypeAlias = Any
# Anything with scikit-learn's estimator methods.
Estimator: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | None
# What is saved: arrays, numbers, strings, lists and dicts, and no type of ours.
State: TypeAlias = dict[str, Any]
