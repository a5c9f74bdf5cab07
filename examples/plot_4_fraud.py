"""
Fraud: amounts, and a limit on misses
=====================================

A fraud team passes, blocks or reviews each payment. Its rule is "miss at most a tenth of
the frauds", and its losses depend on the amounts. This walk-through meets the rule, and
then asks which decisions would cost least.

**The payments are simulated**, so the figures show the method and say nothing of real
fraud.
"""

# %%
# The payments
# ------------
# Fraud is rare. It is likelier far from home, on a new device and in a burst of payments.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sklearn_humble import CostAbstainer, ThresholdAbstainer

rng, n = np.random.default_rng(0), 60_000
X = pd.DataFrame(
    {
        "amount": rng.lognormal(4, 1.2, n).round(2),
        "distance": rng.normal(size=n),
        "new_device": rng.binomial(1, 0.15, n),
        "last_hour": rng.poisson(1, n),
    }
)
odds = -8.5 + 1.8 * X["distance"] + 2.5 * X["new_device"] + 1.2 * X["last_hour"]
y = np.where(rng.random(n) < expit(odds), "fraud", "fine")

# %%
# One model serves all the policies. A third of the rows train it, a third set the
# thresholds, and a third are for testing.
model = FrozenEstimator(LogisticRegression(max_iter=1000).fit(X[::3], y[::3]))
X_new, y_new, X_test, y_test = X[1::3], y[1::3], X[2::3], y[2::3]

# %%
# Three policies
# --------------
# ``max_risk`` bounds the share of the *answers* that are wrong. Where fraud is rare, a
# model meets that by passing nearly everything. ``max_miss`` bounds the share of the
# *frauds* that are passed, which is what the team asked for.
#
# The third policy goes by money. A fraud that is passed costs its amount, a customer who
# is blocked costs 20, and a review costs 3.
costs = pd.DataFrame({"fine": [0, "amount"], "fraud": [20, 0]}, index=["fine", "fraud"])
policies = {
    "max_risk=0.1": ThresholdAbstainer(model, max_risk=0.1),
    "max_miss=0.1": ThresholdAbstainer(model, max_miss={"fraud": 0.1}),
    "least cost": CostAbstainer(model, cost_matrix=costs, abstain_cost=3),
}
answers = {name: p.fit(X_new, y_new).predict(X_test) for name, p in policies.items()}


def outcome(answer: np.ndarray) -> dict[str, float]:
    is_fraud, amount = y_test == "fraud", X_test["amount"].to_numpy()
    missed, reviewed = is_fraud & (answer == "fine"), answer == "abstain"
    blocked = ~is_fraud & (answer == "fraud")
    return {
        "reviewed": reviewed.mean(),
        "frauds missed": missed.sum() / is_fraud.sum(),
        "money missed": amount[missed].sum() / amount[is_fraud].sum(),
        "cost a payment": np.mean(amount * missed + 20 * blocked + 3 * reviewed),
    }


print(pd.DataFrame({name: outcome(answer) for name, answer in answers.items()}).T.round(3))

# %%
# The limit on misses treats all amounts alike. The policy of least cost misses more of the
# frauds, but they are small ones: the larger the payment, the less suspicion sends it to a
# reviewer. It gives no guarantee, and is only as good as the probabilities.
chance = model.predict_proba(X_test)[:, 1]
actions = {"fine": "pass", "abstain": "review", "fraud": "block"}
_, axes = plt.subplots(1, 2, sharey=True, figsize=(9, 4), layout="constrained")
for ax, name in zip(axes, ["max_miss=0.1", "least cost"], strict=True):
    for label, action in actions.items():
        rows = answers[name] == label
        ax.scatter(X_test["amount"][rows], chance[rows], s=3, label=action)
    ax.set(title=name, xlabel="Amount", xscale="log", yscale="log", ylim=(1e-4, 1.2))
axes[0].set_ylabel("Probability of fraud")
axes[0].legend(markerscale=4, loc="lower left", framealpha=1)
plt.show()
