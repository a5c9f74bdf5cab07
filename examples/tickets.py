"""
Ticket routing
==============

A bank's help desk sends each question to one of 77 teams, or to a person who reads it. The
questions are Banking77 (Casanueva et al., PolyAI, 2020; CC BY 4.0). Get the folder
``banking_data`` of github.com/PolyAI-LDN/task-specific-datasets, or use your own CSV file
with the text in its first column and the team in its second::

    python examples/tickets.py banking_data/test.csv
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from sklearn_humble import (
    CascadeAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
    decide,
)
from sklearn_humble.metrics import coverage_score, selective_risk
from sklearn_humble.plot import RiskCoverageDisplay

if len(sys.argv) < 2:
    raise SystemExit(__doc__)
table = pd.read_csv(sys.argv[1])
questions, teams = table.iloc[:, 0].tolist(), table.iloc[:, 1].to_numpy()
X, X_rest, y, y_rest = train_test_split(questions, teams, test_size=0.4, random_state=0)
X_held, X_test, y_held, y_test = train_test_split(
    X_rest, y_rest, test_size=0.5, random_state=0
)


def check(name: str, model: ThresholdAbstainer | CascadeAbstainer) -> None:
    answers = model.predict(X_test)
    coverage, risk = coverage_score(y_test, answers), selective_risk(y_test, answers)
    print(f"{name} routes {coverage:.1%} of the questions, {risk:.1%} of them wrongly.")


# %%
# Text goes straight in
# ---------------------
# The guard around the network sends gibberish and other languages to a person.
router = NoveltyAbstainer(HumbleMLPClassifier(gamma=0.8, random_state=0), random_state=0)
router.fit(X, y)
new = ["my card has not arrived", "it is about my account", "Wo ist meine neue Karte?"]
print(pd.DataFrame(decide(router, new), new)[["answer", "reason", "candidate_1"]])

# %%
# A promise
# ---------
# At most 5% of the routed questions may reach the wrong team. The threshold is certified on
# questions that the router has not seen.
promised = ThresholdAbstainer(FrozenEstimator(router), max_risk=0.05).fit(X_held, y_held)
check("The guarantee", promised)
RiskCoverageDisplay.from_estimator(promised, X_test, y_test, name="router")

# %%
# A cheap model first
# -------------------
# Say that asking the router costs a fiftieth of a wrong answer, as a paid service might. A
# cascade lets naive Bayes take the easy questions, and chooses both thresholds together.
cheap = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), MultinomialNB(alpha=0.03)).fit(
    X, y
)
stages = [("bayes", FrozenEstimator(cheap)), ("router", FrozenEstimator(router))]
cascade = CascadeAbstainer(stages, costs=[0, 0.02], gamma=0.8).fit(X_held, y_held)
check("The cascade", cascade)
print(f"Only {cascade.shares_['router']:.0%} of the questions reach the router.")
plt.show()
