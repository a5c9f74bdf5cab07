"""Data on which abstaining pays."""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.utils import Bunch, check_random_state

from ._inputs.checks import check_number, check_option

__all__ = ["load_noisy_digits"]


def load_noisy_digits(
    *,
    noise: str = "uniform",
    fraction: float = 0.3,
    return_X_y: bool = False,
    random_state: Any = None,
) -> Bunch | tuple[np.ndarray, np.ndarray]:
    """Load scikit-learn's 1,797 digits, scaled to [0, 1], and corrupt some of them.

    Parameters
    ----------
    noise : {"uniform", "gaussian", "gradual"}, default="uniform"
        ``"uniform"`` replaces a row by draws from U(0, 1). ``"gaussian"`` adds noise
        of standard deviation 2 to it. ``"gradual"`` adds Gaussian noise to *every*
        row, with a standard deviation drawn from U(0, 0.9).
    fraction : float in [0, 1], default=0.3
        The share of corrupted rows. With gradual noise, the share of noisiest rows
        that are marked as corrupted.
    return_X_y : bool, default=False
        Return only ``(data, target)``.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of rows and the noise.

    Returns
    -------
    Bunch or tuple
        ``data`` (1797, 64), ``target``, ``images`` (1797, 8, 8), the mask
        ``corrupted``, and each row's ``noise_level``: the standard deviation of the
        added noise, or 1 for a replaced row.

    Examples
    --------
    >>> digits = load_noisy_digits(noise="gaussian", random_state=0)
    >>> digits.data.shape, int(digits.corrupted.sum())
    ((1797, 64), 539)
    """
    check_option(noise, "noise", ("uniform", "gaussian", "gradual"))
    check_number(fraction, "fraction", "[0, 1]")
    rng = check_random_state(random_state)
    X, y = load_digits(return_X_y=True)
    X = X / 16

    severity = rng.uniform(size=len(y))
    corrupted = np.zeros(len(y), dtype=bool)
    corrupted[np.argsort(-severity)[: round(fraction * len(y))]] = True
    if noise == "uniform":
        level = 1.0 * corrupted
        X[corrupted] = rng.uniform(size=X[corrupted].shape)
    else:
        level = 2.0 * corrupted if noise == "gaussian" else 0.9 * severity
        X += level[:, None] * rng.standard_normal(X.shape)

    if return_X_y:
        return X, y
    images = X.reshape(-1, 8, 8)
    return Bunch(data=X, target=y, images=images, corrupted=corrupted, noise_level=level)
