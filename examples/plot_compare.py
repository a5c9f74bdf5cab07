"""
Does it beat an MLP with a threshold?
=====================================

Three in ten digits are drowned in noise, and nothing marks them. The default model
and the plain recipe meet an ``MLPClassifier`` at its *best possible* threshold, which
is picked on the test rows themselves. This reproduces the HumbleNet write-up.

Given a folder as its argument, the script saves its figures there.
"""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import HumbleMLPClassifier, ThresholdAbstainer
from sklearn_humble.datasets import load_noisy_digits

# The plain recipe collapses at some gammas and memorises at others, and says so.
warnings.simplefilter("ignore", ConvergenceWarning)
digits = load_noisy_digits(noise="gaussian", random_state=0)
X, X_test, y, y_test, _, corrupted = train_test_split(
    digits.data,
    digits.target,
    digits.corrupted,
    test_size=0.4,
    stratify=digits.target,
    random_state=0,
)
figures = {}

# %%
# The data
# --------
clean = load_noisy_digits(fraction=0).images
figures["digits"], axes = plt.subplots(2, 10, figsize=(8, 2), layout="constrained")
for row, images, name in zip(
    axes, (clean, digits.images), ("clean", "as given"), strict=True
):
    row[0].set_ylabel(name)
    for ax, image in zip(row, images, strict=False):
        ax.imshow(image, cmap="gray_r", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[])

# %%
# The objective against gamma
# ---------------------------
gammas = [0, 0.15, 0.3, 0.5, 0.7, 0.9, 0.97]
plain = {"n_networks": 1, "class_loss_weight": 0, "decision": "argmax", "warmup_epochs": 8}
mlp = make_pipeline(StandardScaler(), MLPClassifier(random_state=0)).fit(X, y)
models = {
    "default": [HumbleMLPClassifier(gamma=g, random_state=0).fit(X, y) for g in gammas],
    "plain recipe": [
        HumbleMLPClassifier(gamma=g, random_state=0, **plain).fit(X, y) for g in gammas
    ],
    "MLP, best threshold": [
        ThresholdAbstainer(FrozenEstimator(mlp), gamma=g).fit(X_test, y_test)
        for g in gammas
    ],
}
objective = {name: [m.score(X_test, y_test) for m in ms] for name, ms in models.items()}
answered = {
    name: ~np.array([m.predict_abstention(X_test) for m in ms])
    for name, ms in models.items()
}

print("Objective (coverage) on test rows")
print("gamma", *(f"{name:>20}" for name in models))
for i, gamma in enumerate(gammas):
    cells = (
        f"{objective[name][i]:.3f} ({answered[name][i].mean():.2f})" for name in models
    )
    print(f"{gamma:5.2f}", *(f"{cell:>20}" for cell in cells))

figures["objective"], ax = plt.subplots(figsize=(6, 4), layout="constrained")
for name, values in objective.items():
    ax.plot(gammas, values, "o-", label=name)
ax.plot([0, 1], [0, 1], "--", color="gray", label="always abstain")
ax.set(xlabel="gamma", ylabel="Objective", ylim=(0.55, 1))
_ = ax.legend()

# %%
# Which rows are answered?
# ------------------------
# The ideal model answers no corrupted row until it has run out of clean ones.
figures["coverage"], (left, right) = plt.subplots(
    1, 2, figsize=(9, 3.6), layout="constrained"
)
for name, masks in answered.items():
    left.plot(gammas, masks.mean(axis=1), "o-", label=name)
    masks = masks[masks.any(axis=1)]
    right.plot(
        masks.mean(axis=1), [corrupted[mask].mean() for mask in masks], "o", label=name
    )
coverage = np.linspace(0.01, 1, 100)
right.plot(
    coverage, np.maximum(0, 1 - (1 - corrupted.mean()) / coverage), "k--", label="ideal"
)
left.set(xlabel="gamma", ylabel="Coverage")
right.set(xlabel="Coverage", ylabel="Corrupted share of answered rows")
right.legend()

for folder in map(Path, sys.argv[1:]):
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=110)
    print(f"Saved {len(figures)} figures in {folder}")
if not sys.argv[1:]:
    plt.show()
