"""Groups as the unit of a guarantee."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neighbors import KNeighborsClassifier

from sklearn_humble import CascadeAbstainer, ThresholdAbstainer
from sklearn_humble._wrapping.nesting import limits_of

POPULATION = expit(3 * ndtri((np.arange(5000) + 0.5) / 5000))


def visits(n_patients, n_visits, rng):
    """Return near-identical visits, of which each patient's all have one label."""
    marker = rng.normal(size=n_patients)
    is_ill = rng.random(n_patients) < expit(3 * marker)
    patient = np.repeat(np.arange(n_patients), n_visits)
    return marker[patient] + rng.normal(0, 0.01, len(patient)), is_ill[patient] * 1, patient


def outcome(model):
    """Return the true coverage, and whether the true risk is above 0.05."""
    answers = model.predict(POPULATION)
    answered = answers >= 0
    return answered.mean(), np.sum((abs(answers - POPULATION) - 0.05)[answered]) > 0


@pytest.mark.filterwarnings("ignore:No threshold can be certified")
def test_a_guarantee_on_visits_holds_and_answers_as_much_as_on_single_rows():
    rng, model = np.random.default_rng(0), ThresholdAbstainer("precomputed", max_risk=0.05)
    grouped, as_rows, single = [], [], []
    for _ in range(60):
        marker, y, patient = visits(800, 8, rng)
        chance = expit(3 * marker)
        grouped.append(outcome(model.fit(chance, y, groups=patient)))
        as_rows.append(outcome(model.fit(chance, y)))
        single.append(outcome(model.fit(chance[::8], y[::8])))
    most = binom.ppf(0.99, 60, 0.1)
    assert np.sum(grouped, axis=0)[1] <= most < np.sum(as_rows, axis=0)[1]
    assert np.mean(grouped, axis=0)[0] == pytest.approx(
        np.mean(single, axis=0)[0], abs=0.05
    )


def test_every_group_counts_the_same_and_its_row_is_drawn_at_random():
    # Half of the patients come ten times, and are misjudged on all visits but the first.
    sizes = np.tile([1, 10], 1000)
    patient = np.repeat(np.arange(2000), sizes)
    y = np.r_[1, np.diff(patient)]
    chance = np.random.default_rng(0).uniform(0.8, 0.9, len(y))
    model = ThresholdAbstainer("precomputed", threshold=0.5).fit(np.c_[1 - chance, chance])
    with pytest.warns(UserWarning, match="class 0 is never given"):
        point = model.retune(
            np.c_[1 - chance, chance], y, groups=patient, max_risk=0.6
        ).operating_point_
    assert (point.n_rows, point.coverage) == (2000, 1)
    assert point.risk == pytest.approx(0.45, abs=0.02)


@pytest.mark.parametrize(
    ("make", "n_groups"),
    [
        (lambda m: ThresholdAbstainer(m, max_risk=0.4, random_state=0), 120),
        (lambda m: ThresholdAbstainer(m, max_risk=0.3, cv=GroupKFold(3)), 200),
        (lambda m: ThresholdAbstainer(m, max_risk=0.3, calibration="cross", cv=3), 600),
        (
            lambda m: CascadeAbstainer(
                [("a", m)], max_risk=0.4, gamma=0.5, cv=2, random_state=0
            ),
            300,
        ),
    ],
)
def test_no_patient_is_in_both_training_and_calibration(make, n_groups):
    marker, y, patient = visits(600, 4, np.random.default_rng(0))
    noise = np.random.default_rng(1).normal(size=(600, 3))[patient]
    names = [f"patient {number}" for number in patient]
    # A neighbour of the same patient would always be right.
    model = make(KNeighborsClassifier(3)).set_params(random_state=0)
    model.fit(np.c_[3 * marker, noise], y, groups=names)
    assert model.operating_point_.risk > 0.1
    assert (limits_of(model).n_rows, limits_of(model).one_per_group) == (n_groups, True)


def test_a_splitter_that_splits_groups_is_refused():
    marker, y, patient = visits(100, 4, np.random.default_rng(0))
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.3, cv=KFold(3))
    with (
        pytest.raises(ValueError, match="holds out whole groups"),
        pytest.warns(UserWarning, match="groups parameter is ignored"),
    ):
        model.fit(marker[:, None], y, groups=patient)


def test_copies_of_new_rows_count_once():
    marker, y, _ = visits(500, 1, np.random.default_rng(0))
    X = marker[:, None]
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    model = ThresholdAbstainer(frozen, max_risk=0.2).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert (limits_of(model).n_rows, limits_of(model).one_per_group) == (500, False)


@pytest.mark.filterwarnings("ignore:No threshold can be certified")
def test_copies_in_different_groups_do_not_flatter_a_model():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(700, 3)), rng.integers(2, size=700)
    rows, customer = rng.permutation(2100) % 700, np.arange(2100) // 2
    model = ThresholdAbstainer(KNeighborsClassifier(1), max_risk=0.2, random_state=0)
    assert model.fit(X[rows], y[rows], groups=customer).threshold_ == np.inf
    model.set_params(estimator=FrozenEstimator(LogisticRegression().fit(X, y)))
    assert limits_of(model.fit(X[rows], y[rows], groups=np.arange(2100))).n_rows == 700
