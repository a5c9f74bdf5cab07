from functools import partial

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_iris, make_classification
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from sklearn_humble import (
    CascadeAbstainer,
    CostAbstainer,
    HumbleEnsembleClassifier,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    _ensemble,
)
from sklearn_humble._ensemble import members
from sklearn_humble._network.recipe import Settings
from sklearn_humble.datasets import load_noisy_digits

matplotlib.use("Agg")
threadpool_limits(1)  # The tests run in parallel themselves.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if n_tests := sum("needs PostgreSQL" in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(
            f"Skipped {n_tests} tests on PostgreSQL. To run them, set POSTGRES_BIN to the "
            "folder that holds its initdb."
        )


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def rng():
    """A test's own generator, so that its draws do not depend on the tests before it."""
    return np.random.default_rng(0)


@pytest.fixture
def iris():
    return load_iris(return_X_y=True)


@pytest.fixture(scope="session")
def table():
    """Three classes that overlap, so that a model both answers and abstains."""
    return make_classification(
        300, 6, n_informative=4, n_classes=3, n_clusters_per_class=1, random_state=0
    )


@pytest.fixture(scope="session")
def digits():
    """X_train, X_test, y_train, y_test, and both masks of corrupted rows."""
    d = load_noisy_digits(random_state=0)
    return train_test_split(
        d.data, d.target, d.corrupted, test_size=0.4, stratify=d.target, random_state=0
    )


@pytest.fixture(scope="session")
def small():
    def make(**params):
        quick = {"hidden_layer_sizes": (16,), "max_iter": 25, "random_state": 0}
        return HumbleMLPClassifier(**quick | params)

    return make


def reviewers():
    """Return a frozen model of reviewers who are right on seven rows in ten."""
    return FrozenEstimator(DummyClassifier().fit([[0]] * 10, [0] * 3 + [1] * 7))


@pytest.fixture(
    params=["mlp", "ensemble", "threshold", "cost", "novelty", "reviewer", "cascade"]
)
def make_any(request, small, monkeypatch):
    """Make each estimator in turn, the wrappers around a small MLP."""
    tiny = partial(small, n_networks=2, max_iter=8, learning_rate_init=0.03)
    quick = {"hidden": (16,), "n_networks": 2, "n_epochs": 8, "learning_rate": 0.03}
    monkeypatch.setattr(_ensemble, "Settings", partial(Settings, **quick))
    monkeypatch.setattr(members, "_ROUNDS", (3,))
    return {
        "ensemble": partial(HumbleEnsembleClassifier, random_state=0),
        "reviewer": lambda **p: ReviewerAbstainer(tiny(), reviewer_model=reviewers(), **p),
        "mlp": tiny,
        "threshold": lambda **p: ThresholdAbstainer(tiny(), cv=2, random_state=0, **p),
        "cascade": lambda **p: CascadeAbstainer([("a", tiny())], cv=2, random_state=0, **p),
        "cost": lambda **p: CostAbstainer(tiny(), **p),
        "novelty": lambda **p: NoveltyAbstainer(tiny(), random_state=0, **p),
    }[request.param]


@pytest.fixture(params=["mlp", "ensemble"])
def make_table_model(request, small, monkeypatch):
    """Make the network and the ensemble in turn, both small."""
    monkeypatch.setattr(_ensemble, "Settings", partial(Settings, hidden=(16,), n_epochs=25))
    monkeypatch.setattr(members, "_ROUNDS", (10,))
    return (
        small
        if request.param == "mlp"
        else partial(HumbleEnsembleClassifier, random_state=0)
    )
