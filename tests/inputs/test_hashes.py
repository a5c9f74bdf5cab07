"""The one hash of rows, and what may be stored of it."""

from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_equal
from sklearn.dummy import DummyClassifier

from sklearn_humble import ThresholdAbstainer
from sklearn_humble._estimator.own_rows import OwnRows, sketch_rows
from sklearn_humble._formats import upgrade
from sklearn_humble._formats.schema_1_fingerprints import upgrade_fingerprints
from sklearn_humble._hashes import fingerprints, hash_rows, row_hashes
from sklearn_humble._inputs.plain import from_plain
from sklearn_humble.review import ReviewQueue

NESTED = {
    "tags": [["a", "b"], [], None],
    "numbers": [[1, None], [2.5], [3, 4]],
    "deep": [[[1], [2, 3]], [[4]], []],
    "record": [{"k": 1, "v": "x"}, {"k": None, "v": "y"}, {"k": 3, "v": None}],
    "days": [[datetime(2024, 1, day)] for day in (1, 2, 3)],
    "vector": np.linspace(0, 1, 300).reshape(3, 100).tolist(),
}


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", NESTED)
def test_a_list_in_a_cell_is_the_same_from_any_library(name, exact):
    cells = {"x": [1, 1, 1], name: NESTED[name]}
    arrow = pa.table(cells)
    expected = hash_rows(pd.DataFrame(cells), exact=exact)
    assert len(set(expected)) == 3
    through_numpy = arrow.to_pandas()  # Its cells are arrays.
    for X in arrow, pl.from_arrow(arrow), through_numpy, through_numpy.to_numpy():
        assert_equal(hash_rows(X, exact=exact), expected)


def test_a_retry_from_another_library_is_counted_once():
    queue = ReviewQueue(DummyClassifier().fit([[0], [1]], [0, 1]))
    for X in pd.DataFrame(NESTED), pl.from_arrow(pa.table(NESTED)):
        queue.route(X, ["a", "b", "c"])
    assert queue.records()["id"].tolist() == ["a", "b", "c"]


def test_training_rows_are_known_in_any_zone_and_from_a_file(tmp_path):
    times = pd.date_range("2024-03-30", periods=200, freq="h", tz="UTC")
    table = pd.DataFrame({"x": np.sin(np.arange(200)), "at": times})
    table.to_csv(tmp_path / "rows.csv", index=False)
    own = sketch_rows(table)
    berlin = table.assign(at=times.tz_convert("Europe/Berlin"))
    for X in berlin, pl.from_pandas(table), pl.from_pandas(berlin), berlin.to_numpy():
        assert own.are_among(X)
    assert own.are_among(pd.read_csv(tmp_path / "rows.csv"))
    assert not own.are_among(table.assign(at=times + pd.Timedelta(hours=1)))
    y = table["x"] > 0
    model = ThresholdAbstainer(DummyClassifier(), threshold=0).fit(table, y)
    with pytest.raises(ValueError, match="trained on many"):
        model.retune(pl.from_pandas(berlin), y, threshold=None, max_risk=0.02)


def test_what_is_stored_is_no_sum_over_cells():
    # A sum has h(a, b) + h(c, d) = h(a, d) + h(c, b), so halves can be searched alone.
    rows = np.array([[1, 2], [3, 4], [1, 4], [3, 2]])
    open_hashes, stored = hash_rows(rows), fingerprints(rows, None)
    assert_equal(open_hashes[:2].sum(keepdims=True), open_hashes[2:].sum(keepdims=True))
    assert (stored[:2].sum() - stored[2:].sum()) % 2**32 != 0
    # Nor can the last step be undone: half of the bits are gone.
    assert stored.max() < 2**32
    assert sketch_rows(rows).hashes.max() < 2**32


def test_stored_fingerprints_of_schema_1_are_still_those_of_their_rows():
    X = pd.DataFrame({"n": [1, 2], "s": ["é", None], "tags": [["a", "b"], [7]]})
    stored = [6245079720146683495, -8008139845641272099]
    assert upgrade_fingerprints(stored) == fingerprints(X, list(X)).tolist()


def test_own_rows_of_format_4_are_sealed_and_still_known():
    X = np.random.default_rng(0).normal(size=(200, 3))
    hashes = row_hashes(X[:100], 0, np.float32)
    old = {"__type__": "OwnRows", "hashes": hashes, "chance": 0.07, "n_rows": 100}
    state = upgrade({"_own_rows": old | {"names": None}}, 4, set())
    own = from_plain(state)["_own_rows"]
    assert isinstance(own, OwnRows)
    assert own.hashes.max() < 2**32
    assert own.are_among(X[:100])
    assert not own.are_among(X[100:])


def test_equal_rows_share_a_hash():
    hashes = hash_rows([["a", 1], ["a", 2], ["a", 1.0], ["A", 1]])
    assert hashes[0] == hashes[2]
    assert len(set(hashes)) == 3
