"""A frame as arrays: the same in every library, and opened once for a model and a hash."""

from datetime import datetime, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sklearn_humble._inputs.frames import keeping_opened, open_frame
from sklearn_humble._inputs.names import is_null

LONG = 2**60 + 1
NOON = datetime(2024, 5, 1, 12, tzinfo=timezone.utc)
ARROW = pa.table(
    {
        "code": [LONG, None],
        "plan": pa.array([None, "pro"]).dictionary_encode(),
        "when": pa.array([NOON, NOON], pa.timestamp("us", "Asia/Tokyo")),
    }
)


@pytest.mark.parametrize(
    "X",
    [
        ARROW,
        pl.from_arrow(ARROW),
        ARROW.to_pandas(types_mapper=pd.ArrowDtype),
        ARROW.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    ],
)
def test_a_null_changes_no_other_cell_and_times_come_in_utc(X):
    names, n_rows, (code, plan, when) = open_frame(X)
    assert (names, n_rows) == (["code", "plan", "when"], 2)
    assert code.values[0] == LONG
    assert plan.is_categorical
    assert is_null(plan.values).tolist() == [True, False]
    assert when.has_zone
    assert when.values[0] == np.datetime64("2024-05-01T12:00")


def test_names_that_repeat_are_refused():
    with pytest.raises(ValueError, match="unique column names"):
        open_frame(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_an_opening_is_reused_only_on_request_and_inside_the_block():
    X = pd.DataFrame({"x": [1.0]})
    with keeping_opened(X):
        first = open_frame(X)
        assert open_frame(X, reuse=True) is first
        assert open_frame(X.copy(), reuse=True) is not first
        X["x"] = 2.0  # As a step of a pipeline may.
        assert open_frame(X).columns[0].values[0] == 2
    X["x"] = 3.0
    assert open_frame(X, reuse=True).columns[0].values[0] == 3
