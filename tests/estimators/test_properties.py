import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

LABELS = [[0, 1, 2], [-2, -1, 5], [1.0, 4.0, 9.0], [False, True], ["abstain", "<b>", "$é"]]
CONTAINERS = [np.array, np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sparse.csr_array]


@st.composite
def datasets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, width = draw(st.integers(2, 40)), draw(st.sampled_from([1, 2, 5, 130]))
    X = rng.normal(size=(n, width)).round(draw(st.sampled_from([-1, 0, 8])))
    X = X * 10.0 ** draw(st.integers(-200, 200)) + draw(st.sampled_from([0, 1e9]))
    X[rng.uniform(size=X.shape) < draw(st.sampled_from([0, 0.3]))] = np.nan
    labels = draw(st.sampled_from(LABELS))
    y = [labels[i % len(labels)] for i in range(n)]
    weight = rng.uniform(0.1, 1, n) * 10.0 ** draw(st.integers(-200, 200))
    return (
        draw(st.sampled_from(CONTAINERS))(X),
        draw(st.sampled_from([list, np.array, pd.Series, pl.Series]))(y),
        draw(st.sampled_from([None, weight])),
    )


def values(data):
    return data.toarray() if sparse.issparse(data) else np.asarray(data)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=20)
@given(datasets())
def test_any_table_gives_sound_predictions_and_stays_unchanged(make_any, data):
    before, (X, y, weight) = copy.deepcopy(data), data
    model = make_any().fit(X, y, sample_weight=weight)
    proba, abstained = model.predict_proba(X), model.predict_abstention(X)
    assert np.isfinite(proba).all()
    assert proba.min() >= 0
    assert_allclose(proba.sum(axis=1), 1)
    predictions = model.predict(X)
    assert_array_equal(predictions == model.abstain_label_, abstained)
    assert set(predictions[~abstained].tolist()) <= set(model.classes_.tolist())
    for now, then in zip(data, before, strict=True):
        assert_array_equal(values(now), values(then))
