"""scikit-learn's own checks, on a setting that never abstains and on one that does."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from sklearn_humble import (
    CascadeAbstainer,
    CostAbstainer,
    HumbleEnsembleClassifier,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._ensemble import members
from sklearn_humble._network import recipe

# The checks use tiny random tables, on which the estimators rightly warn.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _short_training(monkeypatch):
    """The checks fit hundreds of times, and need no model at its best."""
    monkeypatch.setattr(recipe, "_planned_epochs", lambda n_rows: 4)
    monkeypatch.setattr(members, "_ROUNDS", (2, 4))


STAGES = [("first", LogisticRegression(C=0.01)), ("second", LogisticRegression())]
NEVER_ABSTAINING = [
    CascadeAbstainer(STAGES, gamma=0, costs=[0, 0.1], cv=2),
    HumbleMLPClassifier((32,), gamma=0, n_networks=2, max_iter=30),
    HumbleEnsembleClassifier(gamma=0),
    ThresholdAbstainer(LogisticRegression(), threshold=0),
    CostAbstainer(LogisticRegression(), abstain_cost=1),
    NoveltyAbstainer(LogisticRegression(), false_alarm_rate=0),
    ReviewerAbstainer(LogisticRegression()),  # The checks give it no reviews.
]
DEFAULTS = [
    CascadeAbstainer(STAGES, cv=2),
    HumbleMLPClassifier(),
    ThresholdAbstainer(LogisticRegression()),
    CostAbstainer(LogisticRegression()),
    NoveltyAbstainer(LogisticRegression()),
]


def expected_failures(estimator):
    failures, abstains = {}, any(estimator is default for default in DEFAULTS)
    if abstains and not isinstance(estimator, NoveltyAbstainer):
        failures["check_classifiers_train"] = "an abstention is not the likeliest class"
    if isinstance(estimator, HumbleMLPClassifier | HumbleEnsembleClassifier):
        for kind in ("dense", "sparse"):
            name = f"check_sample_weight_equivalence_on_{kind}_data"
            failures[name] = "repeated rows change the folds and the batches"
    return failures


CHECKS = parametrize_with_checks(
    NEVER_ABSTAINING + DEFAULTS, expected_failed_checks=expected_failures
)


# scikit-learn 1.6 hands pytest a generator, which pytest warns about.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", NEVER_ABSTAINING)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
