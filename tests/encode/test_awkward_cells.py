"""Cells and containers that once changed the answers."""

import tracemalloc
import warnings
from datetime import datetime
from enum import Enum
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer
from sklearn_humble._encode.column import open_table
from sklearn_humble._encode.table import fit_table

pytestmark = pytest.mark.filterwarnings("ignore:X .* feature names")
DAYS = pd.date_range("2015", periods=365)
Plan = Enum("Plan", {"A": "basic", "B": "pro"}, type=str)


def read(X, later=None, **options):
    table, matrix = fit_table(owner := BaseEstimator(), open_table(X), **options)
    return (matrix if later is None else table.read(table.open(owner, later)))[:, 0]


def frame(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize(
    ("cells", "option"),
    [
        (["1,200", "800", "2,400", "950", "75"], "thousands="),
        (["$800", "$1,200", "$95"], "converters="),
        (["1,5", "2,25", "3,75"], "decimal="),
        (["31/01/2024", "01/02/2024", "15/03/2024"], "parse_dates="),
        (["Jan 31, 2024", "Feb 1, 2024", "Mar 15, 2024"], "parse_dates="),
        ([f"{k} kr" for k in range(800, 900)], "converters="),
        ([f"{month:02}/2015" for month in range(1, 13)] * 20, "parse_dates="),
        (list(DAYS.strftime("%a, %d %b %Y %H:%M:%S GMT")), "parse_dates="),
        (list(DAYS.strftime("%d-%m-%Y 9.59")), "parse_dates="),
        (list(DAYS.strftime("%b-%y")), "parse_dates="),
        (list(DAYS.strftime("%B %Y")), "parse_dates="),
        ([f"Q{1 + k % 4} {2015 + k // 4}" for k in range(20)], "parse_dates="),
        (list(DAYS.strftime("%A, %B %d, %Y at 9:30 PM")), "parse_dates="),
        *(
            ([form.format(k) for k in range(800, 900)], "converters=")
            for form in (
                "USD {}",
                "kr {}",
                "Rs.{}",
                "z\u0142 {}",
                "R${}",
                "-CHF {}",
                "EUR{}.50",
                "{} per square foot",
            )
        ),
        (list(DAYS.strftime("%Y\u5e74%m\u6708%d\u65e5")), "parse_dates="),
    ],
)
def test_a_format_is_named_with_the_option_that_parses_it(cells, option):
    with pytest.warns(UserWarning, match=f"Column 'x' has text such as .*{option}"):
        read(frame(cells * 3))


@pytest.mark.parametrize(
    "cells",
    [
        ["18-29", "30-44", "45-60", "> 60"],
        [f"store {k}" for k in range(40)],
        [f"A-{k}-{k % 3}" for k in range(40)],
        [f"SKU-{k}" for k in range(40)],
        [f"market {k}" for k in range(40)],
    ],
)
def test_bands_and_numbered_names_are_no_format(cells):
    assert len(np.unique(read(frame(cells * 20)))) == len(cells)


def test_columns_may_be_named_like_attributes(make_any, table):
    names = ["dtype", "sparse", "tolist", "to_pylist", "column_names", "nnz"]
    X = pd.DataFrame(table[0], columns=names)
    assert (make_any().fit(X, table[1]).predict(X) == table[1]).mean() > 0.4


def test_a_stray_space_in_a_header_can_be_seen():
    with pytest.raises(ValueError, match=r"lacks the columns \['x'\].*\['x '\]"):
        read(frame([1, 2]), frame([1, 2]).add_suffix(" "))
    with pytest.raises(ValueError, match=r"has 'x', .* \['x '\]"):
        read(frame([1, 2]).add_suffix(" "), categorical_features=["x"])


HOLDERS = {
    "list": lambda cells: [[cell] for cell in cells],
    "objects": lambda cells: frame(cells, object),
    "nullable": lambda cells: pd.DataFrame(
        {"x": pd.array(cells)}, index=range(len(cells), 0, -1)
    ),
    "categorical": lambda cells: pd.DataFrame({"x": pd.Categorical(pd.array(cells))}),
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "arrow": lambda cells: pa.table({"x": cells}),
    "dictionary": lambda cells: pa.table({"x": pa.array(cells).dictionary_encode()}),
}
CELLS = [
    st.sampled_from(["a", "b c", "Nan", "07", "\u65e5"]),
    st.integers(2**60, 2**60 + 3),
    st.sampled_from([0.5, 2.0, -1e-3]),
    st.booleans(),
]


@given(
    st.one_of([st.lists(cell, min_size=1, max_size=8) for cell in CELLS]),
    st.sampled_from(sorted(HOLDERS)),
    st.booleans(),
)
def test_any_container_reads_alike_with_and_without_a_missing_row(cells, holder, as_codes):
    train = HOLDERS["list"](cells * 2)
    options = {"categorical_features": [0] if as_codes else None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected, hold = read(train, train[: len(cells)], **options), HOLDERS[holder]
        assert_array_equal(read(train, hold(cells), **options), expected)
        assert_array_equal(
            read(train, hold([None, *cells]), **options), [np.nan, *expected]
        )


def test_bands_beside_a_missing_row():
    bands = pd.cut([1, 1, 1, 7, 7, np.nan], [0, 5, 10])
    assert_array_equal(read(frame(bands[:5]), frame(bands)), [0, 0, 0, 1, 1, np.nan])


def test_periods_enums_and_a_repeated_hour():
    assert read(frame(pd.period_range("1970-01", periods=2, freq="M"))).tolist() == [
        0,
        31 * 86400,
    ]
    assert read(frame(["basic", "pro"] * 2), frame([Plan.B, Plan.A], object)).tolist() == [
        1,
        0,
    ]
    night = [
        datetime(2024, 10, 27, 2, 30, fold=k, tzinfo=ZoneInfo("Europe/Paris"))
        for k in (0, 1)
    ]
    assert np.diff(read([[moment] for moment in night])) == 3600


def test_sparse_columns_with_the_default_fill():
    assert_array_equal(read(frame([1, np.nan, 0], pd.SparseDtype(float))), [1, np.nan, 0])


@pytest.mark.parametrize("guard", [lambda model: model, NoveltyAbstainer])
def test_one_row_that_is_no_table_is_told_how_to_be_one(small, guard):
    X = pd.DataFrame({"x": np.arange(60.0), "job": ["a", "b"] * 30})
    model, row = guard(small(max_iter=1, gamma=0)).fit(X, X["job"]), X.iloc[0]
    for given_row, advice in (row, "iloc"), (dict(row), "Frame"), ([dict(row)], "Frame"):
        with pytest.raises(ValueError, match=advice):
            model.predict(given_row)


def test_a_lazy_frame_and_no_rows(make_any):
    with pytest.raises(ValueError, match="Collect it first"):
        make_any().fit(pl.LazyFrame({"x": [1, 2]}), [0, 1])
    dates = frame(pd.date_range("2024", periods=3)).assign(z=1)
    with pytest.raises(ValueError, match="0 sample"):
        read(dates, dates[:0])


def test_an_arrow_table_in_a_wrapper_that_makes_folds(small, table):
    columns = dict(zip("abcdef", table[0].T, strict=True))
    model = ThresholdAbstainer(small(max_iter=4), coverage=0.8, cv=2, random_state=0)
    assert (
        len(
            {
                model.fit(hold(columns), table[1]).threshold_
                for hold in (pa.table, pd.DataFrame)
            }
        )
        == 1
    )


@pytest.mark.parametrize("target", [{"coverage": 0.8}, {"max_risk": 0.5}])
@pytest.mark.parametrize("row", [0, 1])
def test_one_text_among_numbers_fails_no_fold(small, table, target, row):
    X = pd.DataFrame(table[0]).add_prefix("x").astype({"x0": object})
    X.iloc[row, 0] = "unknown"
    halves = [(np.arange(0, 300, 2), np.arange(1, 300, 2))]
    model = ThresholdAbstainer(NoveltyAbstainer(small()), cv=halves, **target)
    with pytest.warns(UserWarning, match="such as 'unknown', as missing"):
        model.fit(X, table[1])
    assert model.score(X, table[1]) > 0.7


@pytest.mark.filterwarnings("ignore:Column")
def test_one_long_cell_does_not_swell_a_list():
    rows = [["a", "b", 1.0] for _ in range(999)] + [["a" * 10_000, "b", 1.0]]
    tracemalloc.start()
    read(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
