"""
Which gamma should the model be trained with?
=============================================

What an abstention is worth to *you* is fixed, and goes to the scorer. The gamma of the
model is then a setting like any other. Without the scorer, each candidate would be
scored at its own gamma, and the largest would always win.
"""

import warnings

import matplotlib.pyplot as plt
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from sklearn_humble import HumbleMLPClassifier, abstention_objective
from sklearn_humble.datasets import load_noisy_digits

warnings.simplefilter("ignore", ConvergenceWarning)  # At 0.99, whole classes go unanswered.
X, y = load_noisy_digits(return_X_y=True, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)

network = HumbleMLPClassifier(max_iter=60, random_state=0)
pipeline = Pipeline([("select", VarianceThreshold()), ("network", network)])
gammas = [0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99]
search = GridSearchCV(
    pipeline,
    {"network__gamma": gammas},
    scoring=abstention_objective(gamma=0.6),
    cv=3,
    n_jobs=2,
).fit(X, y)
print(search.best_params_, f"scores {search.score(X_test, y_test):.3f} on test rows")

results = search.cv_results_
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.errorbar(gammas, results["mean_test_score"], results["std_test_score"], fmt="o-")
ax.set(xlabel="gamma of the model", ylabel="Cross-validated objective at gamma = 0.6")
plt.show()
