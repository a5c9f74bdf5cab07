"""
A whole triage job
==================

Tumours from the Wisconsin breast cancer data (Wolberg, Street and Mangasarian) are
called benign or malignant, or go to a person. The operating point is chosen in each of
four ways, always with a guard for unfamiliar rows. This shows the library; it is no
medical device.
"""

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from sklearn_humble import (
    CostAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble.metrics import (
    abstention_report,
    coverage_score,
    gamma_from_costs,
    selective_risk,
)
from sklearn_humble.plot import ObjectiveDisplay, RiskCoverageDisplay, TrainingDisplay

data = load_breast_cancer(as_frame=True)
X, X_test, y, y_test = train_test_split(
    data.data, data.target_names[data.target], test_size=0.3, random_state=0
)

# %%
# Choose the operating point
# --------------------------
# The guard goes *inside* a ``ThresholdAbstainer``, so that the budget and the
# guarantee count it, and *outside* a ``CostAbstainer``, whose abstentions it keeps.
network = HumbleMLPClassifier(gamma=gamma_from_costs(wrong=10, abstain=1), random_state=0)
guarded = NoveltyAbstainer(network, random_state=0)
costs = pd.DataFrame(
    {"benign": [0, 50], "malignant": [5, 0]},  # One column for each answer,
    index=["benign", "malignant"],  # and one row for each true class.
)
models = {
    "a review costs a tenth of an error": guarded,
    "reviewers can take 20%": ThresholdAbstainer(guarded, coverage=0.8, random_state=0),
    "at most 5% of answers wrong": ThresholdAbstainer(
        guarded, max_risk=0.05, cv=2, random_state=0
    ),
    "a missed tumour costs tenfold": NoveltyAbstainer(
        CostAbstainer(network, cost_matrix=costs, abstain_cost=1), random_state=0
    ),
}
for name, model in models.items():
    answers = model.fit(X, y).predict(X_test)
    coverage, risk = coverage_score(y_test, answers), selective_risk(y_test, answers)
    print(f"{name:36} coverage {coverage:.3f}, selective risk {risk:.3f}")

# %%
# Report and plot
# ---------------
chosen = models["a missed tumour costs tenfold"]
print(abstention_report(y_test, chosen.predict(X_test)))

_, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
for name, model in {
    "network": guarded.estimator_,
    "naive Bayes": GaussianNB().fit(X, y),
}.items():
    RiskCoverageDisplay.from_estimator(model, X_test, y_test, name=name, ax=axes[0])
    gammas = [0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98]
    ObjectiveDisplay.from_estimator(
        model, X_test, y_test, gammas=gammas, name=name, ax=axes[1]
    )
axes[1].set_ylim(0.85, 1)
TrainingDisplay.from_estimator(guarded.estimator_, ax=axes[2])
plt.show()

# %%
# Save, load and route new rows
# -----------------------------
# The first new row was entered in the wrong unit.
with tempfile.TemporaryDirectory() as folder:
    joblib.dump(chosen, Path(folder) / "triage.joblib")
    loaded = joblib.load(Path(folder) / "triage.joblib")

new = X_test.head(6).copy()
new.iloc[0] *= 10
route = pd.Series(loaded.predict(new), index=new.index, name="route")
print(route.mask(loaded.predict_abstention(new), "to a person"))
