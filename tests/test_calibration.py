import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_humble._calibration import CalibrationLoss
from sklearn_humble._network.loss import all_probabilities, split_logits
from sklearn_humble._network.predictor import calibrated


def outputs(n):
    return split_logits(3 * np.random.default_rng(0).normal(size=(5, n)))


def fit(outputs, y):
    return CalibrationLoss(
        outputs[None, :-1], outputs[-1], y, np.ones(len(y)), 3.0
    ).minimum()


def test_recovers_the_numbers_that_made_the_labels():
    out, truth = outputs(60_000), np.array([0.6, -1.0, 0.3, -0.3, 0, 0, 0.7])
    draws = np.random.default_rng(1).uniform(size=60_000)
    y = (calibrated(out, truth).cumsum(axis=0) < draws).sum(axis=0)
    assert_allclose(fit(out, y), truth, atol=0.07)


def test_stays_moderate_when_every_row_is_right():
    out = outputs(200)
    assert abs(fit(out, out[:-1].argmax(axis=0))).max() < 10


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_right_rows_leave_a_mistake_about_one_chance_in_their_number(n_rows):
    y = np.arange(n_rows) % 4
    logits = np.full((5, n_rows), -100.0)  # So sure that every gradient vanishes.
    logits[y, np.arange(n_rows)] = 0
    out = split_logits(logits)
    mistake = 1 - calibrated(out, fit(out, y)).max(axis=0)
    assert_allclose(mistake, 1 / n_rows, rtol=0.5)


def test_uncalibrated_spreads_the_abstention_evenly():
    p = all_probabilities(outputs(9))
    assert_allclose(calibrated(outputs(9), None), p[:-1] + p[-1] / 4)


@pytest.mark.parametrize("n_opinions", [1, 3])
def test_the_gradient_against_finite_differences(n_opinions):
    rng = np.random.default_rng(0)
    log_ps, u = rng.normal(size=(n_opinions, 4, 50)), rng.normal(size=50)
    loss = CalibrationLoss(log_ps, u, rng.integers(4, size=50), rng.uniform(size=50))
    point = rng.normal(size=6 + n_opinions)
    steps = 1e-6 * np.eye(len(point))
    slopes = [(loss(point + step)[0] - loss(point - step)[0]) / 2e-6 for step in steps]
    assert_allclose(loss(point)[1], slopes, atol=1e-7)
