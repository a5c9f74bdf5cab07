import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from sklearn_humble.datasets import load_noisy_digits

CLEAN = load_digits().data / 16


@pytest.mark.parametrize("noise", ["uniform", "gaussian"])
def test_only_the_marked_rows_change(noise):
    d = load_noisy_digits(noise=noise, fraction=0.2, random_state=0)
    assert_array_equal((d.data != CLEAN).any(axis=1), d.corrupted)
    assert d.corrupted.sum() == 359
    X, _ = load_noisy_digits(noise=noise, fraction=0.2, random_state=0, return_X_y=True)
    assert_array_equal(X, d.images.reshape(-1, 64))


@pytest.mark.parametrize(("noise", "largest"), [("gaussian", 2), ("gradual", 0.9)])
def test_noise_has_the_stated_level(noise, largest):
    d = load_noisy_digits(noise=noise, random_state=0)
    assert_allclose((d.data - CLEAN).std(axis=1), d.noise_level, rtol=0.4)
    assert d.noise_level.max() == pytest.approx(largest, abs=0.01)
    assert d.noise_level[d.corrupted].min() > d.noise_level[~d.corrupted].max()


def test_bad_options():
    with pytest.raises(ValueError, match=r"noise.*got 'pink'"):
        load_noisy_digits(noise="pink")
    with pytest.raises(ValueError, match=r"fraction.*got 30"):
        load_noisy_digits(fraction=30)
