import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import (
    HumbleEnsembleClassifier,
    ThresholdAbstainer,
    abstention_objective,
)
from sklearn_humble.metrics import abstention_score


@pytest.fixture
def model():
    return ThresholdAbstainer(GaussianNB(), threshold=0.8)


def test_bare_configured_and_pickled(model, table):
    X, y = table
    pipeline = make_pipeline(StandardScaler(), model.set_params(abstain_label=99)).fit(X, y)
    for scorer, gamma in [
        (abstention_objective, 0.7),
        (abstention_objective(gamma=0.2), 0.2),
    ]:
        expected = abstention_score(y, pipeline.predict(X), gamma=gamma, abstain_label=99)
        assert pickle.loads(pickle.dumps(scorer))(pipeline, X, y) == expected


def test_multimetric_in_parallel(model, table):
    scoring = {
        "ours": abstention_objective(gamma=0.6),
        "made": make_scorer(abstention_score, gamma=0.6),
    }
    scores = cross_validate(model, *table, scoring=scoring, n_jobs=2)
    assert_allclose(scores["test_ours"], scores["test_made"])


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_weights_the_score(model, table, routing):
    if not routing and sklearn.__version__.startswith("1.6"):
        pytest.skip("scikit-learn 1.6 passes weights to scorers only with routing")
    X, y = table
    weight, (train, test) = 1.0 + 9 * (y == 0), np.split(np.arange(300), [200])
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(sample_weight=True).estimator.set_fit_request(
                sample_weight=True
            )
        search = GridSearchCV(model, {}, scoring=abstention_objective, cv=[(train, test)])
        search.fit(X, y, sample_weight=weight)
        model.fit(X[train], y[train], sample_weight=weight[train])
    assert search.best_score_ == model.score(X[test], y[test], weight[test])
    assert search.best_score_ != model.score(X[test], y[test])


def test_a_column_of_labels_does_not_broadcast(model, table):
    X, y = table
    with pytest.warns(DataConversionWarning):
        assert abstention_objective(model.fit(X, y), X, y[:, None]) == model.score(X, y)


def test_abstaining_on_everything_earns_just_gamma(model, table):
    search = GridSearchCV(model, {"threshold": [2, 0.6]}, scoring=abstention_objective)
    assert search.fit(*table).best_params_ == {"threshold": 0.6}
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(0.7)


def test_an_unseen_label_is_wrong_unless_abstained_on(model, table):
    X, y = table
    abstained = model.fit(X, y).predict_abstention(X)
    assert model.score(X, y + 3) == pytest.approx(0.7 * abstained.mean())


def test_folds_are_stratified(model, iris):
    assert is_classifier(model)
    assert cross_val_score(model, *iris, cv=3, scoring=abstention_objective).min() > 0.9


def test_misuse():
    with pytest.raises(ValueError, match=r"gamma.*got nan"):
        abstention_objective(gamma=np.nan)
    with pytest.raises(TypeError, match=r"gamma=\.\.\..*got 0\.8"):
        abstention_objective(0.8)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_scores_equal_serial_ones(small, table):
    import joblib
    from dask.distributed import Client, LocalCluster

    models = {"model": [small(), HumbleEnsembleClassifier(random_state=0)]}
    search = GridSearchCV(
        Pipeline([("model", small())]),
        models,
        scoring=abstention_objective,
        cv=2,
        refit=False,
    )
    serial = search.fit(*table).cv_results_["mean_test_score"]
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        with joblib.parallel_backend("dask"):
            search.set_params(n_jobs=-1).fit(*table)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) > 0
    assert_array_equal(search.cv_results_["mean_test_score"], serial)
