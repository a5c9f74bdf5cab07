"""Each guess's chance of being wrong, learnt from the guesses that people have checked.

These chances order the guesses and forecast the work. The job's bound does not rest on
them, so a poor fit only costs labels.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

# The standard deviations of the normal prior on each kind of coefficient.
_INTERCEPT_SD = 3.0
_SLOPE_SD = 1.0
_GROUP_SD = 0.4


def fit_error_chances(
    doubt: np.ndarray, groups: np.ndarray, is_checked: np.ndarray, is_wrong: np.ndarray
) -> np.ndarray:
    """Fit a logistic regression to the checked guesses, and return its chances for all.

        logit P(wrong) = intercept + (1 + slope) * doubt + term[group]

    All arrays are (n_cases,). `doubt` is a first idea of these log-odds, and stands while
    nothing is checked. `groups` are numbers from 0. scikit-learn's `LogisticRegression`
    has no such offset, and refuses guesses that were all right.
    """
    n_groups = groups.max() + 1
    prior_sd = np.concatenate([[_INTERCEPT_SD, _SLOPE_SD], np.full(n_groups, _GROUP_SD)])
    precision = prior_sd**-2
    x, group, wrong = doubt[is_checked], groups[is_checked], is_wrong[is_checked]

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        z = _log_odds(coefficients, x, group)
        log_loss = np.logaddexp(0, z).sum() - z @ wrong
        penalty = precision @ coefficients**2 / 2
        residual = expit(z) - wrong
        by_group = np.bincount(group, residual, n_groups)
        gradient = np.concatenate([[residual.sum(), residual @ x], by_group])
        return log_loss + penalty, gradient + precision * coefficients

    start = np.zeros(n_groups + 2)
    fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-5).x
    return expit(_log_odds(fitted, doubt, groups))


def _log_odds(coefficients: np.ndarray, doubt: np.ndarray, group: np.ndarray) -> np.ndarray:
    intercept, slope, terms = coefficients[0], coefficients[1], coefficients[2:]
    return intercept + (1 + slope) * doubt + terms[group]
