"""The fitted encoder: what it says of each column, and of each input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from sklearn_humble._encode.encoder import MIXED

N = 600
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": rng.normal(size=N),
        "age": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N)),
        "plan": rng.choice(["basic", "pro"], N),
        "city": rng.choice([f"city_{i}" for i in range(30)], N),
        "born": rng.permutation(pd.date_range("1970", periods=N, freq="233h")),
        "country": "NZ",
        "zero": 0.0,
        "fax": None,
    }
)
y = X["amount"] + (X["plan"] == "pro") + rng.logistic(size=N) / 3 > 0.5


def test_columns_say_how_each_was_read_and_why_one_is_not_used(make_table_model):
    model = make_table_model()
    with pytest.raises(NotFittedError):
        model.columns_  # noqa: B018
    with pytest.warns(UserWarning, match="looks like ids"):
        model.fit(X.assign(key=[f"K-{i}" for i in range(N)]), y)
    columns = pd.DataFrame(model.columns_).set_index("name")
    assert list(columns.itertuples(name=None)) == [
        ("amount", "numbers", True, ""),
        ("age", "numbers", True, ""),
        ("plan", "categories", True, ""),
        ("city", "categories", True, ""),
        ("born", "dates", True, ""),
        ("country", "categories", False, "it does not vary"),
        ("zero", "numbers", False, "it does not vary"),
        ("fax", "nothing", False, "it has no values"),
        ("key", "ids", False, "it looks like ids"),
    ]


def test_columns_name_those_that_were_screened_out(small, rng):
    wide = np.column_stack([X["amount"], rng.normal(size=(N, 80))])
    columns = small(max_iter=1, gamma=0).fit(wide, y).columns_
    assert columns["name"].tolist() == list(range(81))
    assert columns["used"][0]
    assert (columns["why_not"] == "it says nothing of the label").sum() > 70


def test_a_column_moves_only_its_own_inputs_and_the_mixed_ones(small):
    model = small(max_iter=1, gamma=0).fit(X, y)
    encoder, owners = model._encoder, model._encoder.input_columns
    before = encoder.inputs(encoder.read(model, X))[:, :-1]
    for position, name in enumerate(X.columns[:5]):
        moved = X.assign(**{name: X[name].to_numpy()[::-1]})
        changed = (encoder.inputs(encoder.read(model, moved))[:, :-1] != before).any(axis=0)
        own = (owners == position) & (np.ptp(before, axis=0) > 0)
        assert own.any()
        assert_array_equal(changed[owners != MIXED], own[owners != MIXED])


def test_a_target_encoding_never_sees_its_own_rows_label(make_table_model):
    """Labels are drawn by lot, so a model that is sure has read them from its inputs."""
    customers = pd.DataFrame({"customer": [f"customer_{i // 3}" for i in range(N)]})
    by_lot = np.random.default_rng(1).integers(2, size=N)
    model = make_table_model(gamma=0).fit(customers, by_lot)
    assert model._encoder.target_encodings
    assert model.predict_proba(customers).max(axis=1).mean() < 0.6
