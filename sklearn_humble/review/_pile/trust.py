"""How far to trust a service's guess beside a model's probabilities, learnt from labels.

This is stacking, by a conditional logit: the chances of a row's classes are the softmax of

    score(k) = w0 * log p(k)                the model's probability
             + w1 * [k is the guess]        the trust in the service
             + w2 * [k is the guess] * s    s is the rank of its confidence, from -1 to 1
             + w3 * log(1 + n(guess, k))    n counts the labels k that such guesses have had

The last term learns which guesses are good, and which class a bad one stands for. The
user's model never sees the guesses, so it may take X in any form, and can later serve rows
that have no guess.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

# The mean and the standard deviation of a normal prior on the weights.
MODEL_ALONE = np.array([1.0, 0.0, 0.0, 0.0])
_PRIOR_SD = np.array([0.5, 2.0, 2.0, 0.5])
_LEAST_CHANCE = 1e-4  # The model may give a class no chance at all.


class Evidence(NamedTuple):
    """What is known of n rows and K classes."""

    proba: np.ndarray  # (n, K) from a model that was not trained on these rows
    is_guess: np.ndarray  # (n, K)
    sureness: np.ndarray  # (n,) from -1 to 1
    pair_counts: np.ndarray  # (n, K) from the labels of other rows

    def terms(self) -> list[np.ndarray]:
        """Return the four (n, K) terms of the score."""
        return [
            np.log(self.proba + _LEAST_CHANCE),
            self.is_guess,
            self.is_guess * self.sureness[:, None],
            np.log1p(self.pair_counts),
        ]


def fit_weights(evidence: list[Evidence], y: np.ndarray) -> np.ndarray:
    """Return the likeliest weights. y has the true column of each row of `evidence`."""
    terms = np.concatenate([np.stack(part.terms(), axis=-1) for part in evidence])
    of_truth = terms[np.arange(len(y)), y].sum(axis=0)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_chances = log_softmax(terms @ weights, axis=1)
        log_loss = -log_chances[np.arange(len(y)), y].sum()
        expected = np.tensordot(np.exp(log_chances), terms, axes=2)
        z = (weights - MODEL_ALONE) / _PRIOR_SD
        return log_loss + z @ z / 2, expected - of_truth + z / _PRIOR_SD

    return minimize(loss_and_gradient, MODEL_ALONE, jac=True, method="L-BFGS-B").x


def combine(evidence: Evidence, weights: np.ndarray) -> np.ndarray:
    """Return the (n, K) chances of the classes."""
    scores = sum(w * term for w, term in zip(weights, evidence.terms(), strict=True))
    return softmax(scores, axis=1)
