import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_humble._calibration import (
    UNCALIBRATED,
    all_probabilities,
    class_probabilities,
    fit_calibration,
)
from sklearn_humble._network.loss import split_logits


def outputs(n):
    return split_logits(3 * np.random.default_rng(0).normal(size=(5, n)))


def fit(outputs, y):
    return fit_calibration(outputs, y, np.ones(len(y)), np.array(UNCALIBRATED), 100)


def test_recovers_the_numbers_that_made_the_labels():
    out, truth = outputs(60_000), np.array([0.6, -1.0, -0.4])
    draws = np.random.default_rng(1).uniform(size=60_000)
    y = (class_probabilities(out, truth).cumsum(axis=0) < draws).sum(axis=0)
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
    mistake = 1 - class_probabilities(out, fit(out, y)).max(axis=0)
    assert_allclose(mistake, 1 / n_rows, rtol=0.5)


def test_uncalibrated_spreads_the_abstention_evenly():
    p = all_probabilities(outputs(9))
    assert_allclose(class_probabilities(outputs(9), None), p[:-1] + p[-1] / 4)
