"""
Why does training collapse?
===========================

Without warm-up the plain recipe abstains on everything, and stays there. One
explanation is that the true class's share ``r`` of the gradient has vanished. Another,
the guess of the HumbleNet write-up, is that the hidden features are spoilt. This
example tests both. It reaches into private parts, which your own code should not.
"""

import warnings
from copy import deepcopy

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import HumbleMLPClassifier
from sklearn_humble._network.inputs import prepare
from sklearn_humble._network.layers import layer_views
from sklearn_humble.datasets import load_noisy_digits
from sklearn_humble.plot import TrainingDisplay

warnings.simplefilter("ignore", ConvergenceWarning)
digits = load_noisy_digits(random_state=0)
X, X_test, y, y_test, _, corrupted = train_test_split(
    digits.data, digits.target, digits.corrupted, test_size=0.4, random_state=0
)
X_clean, y_clean = X_test[~corrupted], y_test[~corrupted]


def plain(**params: float) -> HumbleMLPClassifier:
    model = HumbleMLPClassifier(n_networks=1, class_loss_weight=0, decision="argmax")
    return model.set_params(**{"max_iter": 40, "random_state": 0} | params).fit(X, y)


# %%
# With and without delayed onset
# ------------------------------
collapsed, healthy = plain(warmup_epochs=0), plain(warmup_epochs=5)
_, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
for ax, quantity in zip(axes, ("loss", "coverage", "mean_r"), strict=True):
    for name, model in {"no warm-up": collapsed, "5 epochs of warm-up": healthy}.items():
        TrainingDisplay.from_estimator(model, quantities=quantity, name=name, ax=ax)
axes[2].set_yscale("log")


# %%
# Are the hidden features spoilt?
# -------------------------------
# A linear probe of the last hidden layer, scored on clean test rows.
def layers(model: HumbleMLPClassifier) -> list[np.ndarray]:
    return [
        layer[0] for layer in layer_views(model._state["weights"], model._state["sizes"])
    ]


def hidden(model: HumbleMLPClassifier, X: np.ndarray) -> np.ndarray:
    h = prepare(X, model._state["scaling"])[:, :-1]
    for layer in layers(model)[:-1]:
        h = np.maximum(h @ layer[:-1] + layer[-1], 0)
    return h


untrained = plain(max_iter=1, learning_rate_init=1e-12)
for name, model in {
    "untrained": untrained,
    "collapsed": collapsed,
    "healthy": healthy,
}.items():
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    accuracy = probe.fit(hidden(model, X), y).score(hidden(model, X_clean), y_clean)
    print(f"{name:10} probe accuracy {accuracy:.3f}")

# %%
# What brings it back?
# --------------------
# Each remedy starts from the collapsed network, and trains on for 60 epochs.
reset = deepcopy(collapsed)
layers(reset)[-1][:, -1] = layers(reset)[-1][:, :-1].mean(axis=1)
remedies = {
    "none": deepcopy(collapsed),
    "reset only the abstain output": reset,
    "gamma off for 20 epochs": deepcopy(collapsed).set_params(warmup_epochs=40 + 20),
    "add the class loss": deepcopy(collapsed).set_params(class_loss_weight=0.3),
}
_, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for name, model in remedies.items():
    right = [
        (model.partial_fit(X, y).predict(X_clean) == y_clean).mean() for _ in range(60)
    ]
    ax.plot(range(1, 61), right, label=name)
    print(f"{name:30} answers {right[-1]:.3f} of the clean rows rightly")
ax.set(xlabel="Epochs after the collapse", ylabel="Clean test rows answered rightly")
ax.legend()
plt.show()
