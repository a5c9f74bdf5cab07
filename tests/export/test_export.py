"""The graph is compared on rows that its check never saw."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from sklearn_humble import (
    CostAbstainer,
    HumbleEnsembleClassifier,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._encode.numbers import NumberReader
from sklearn_humble.export import _encoder, make_feed, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def serve(graph, X):
    session = InferenceSession(graph.SerializeToString())
    return session.run(["label", "abstained", "probabilities"], make_feed(graph, X))


def assert_same(model, X, new, atol=1e-5):
    graph = to_onnx(model, X)
    onnx.checker.check_model(graph, full_check=True)
    label, abstained, proba = serve(graph, new)
    assert_allclose(proba, model.predict_proba(new), atol=atol, rtol=0)
    assert_array_equal(label, model.predict(new))
    assert_array_equal(abstained, ~np.isin(label, model.classes_))
    assert 0 < abstained.mean() < 1
    return graph


def orders(n, seed):
    rng = np.random.default_rng(seed)

    def holes(values):
        return pd.Series(values).mask(rng.random(n) < 0.1)

    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=n), "s")
    X = pd.DataFrame(
        {
            "amount (€)": holes(rng.normal(size=n)),
            "meter": 1e9 + rng.normal(size=n),
            "count": holes(rng.integers(5, size=n)).astype("Int64"),
            "region": holes(rng.choice(["north", "süd", "east"], n)),
            "shop": pd.Categorical(rng.choice([f"s{i}" for i in range(30)], n)),
            "code": pd.Categorical(rng.choice([3, 70, 10**10 + 1, 10**10 + 2], n)),
            "rate": pd.Categorical(rng.choice([0.1, 1 / 3, 2], n)),
            "paid": rng.random(n) < 0.5,
            "agreed": holes(rng.random(n) < 0.5).astype("boolean"),
            "price": np.where(rng.random(n) < 0.1, "n/a", rng.random(n).round(2)),
            "when": holes(when),
            "zoned": when.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "day_text": when.strftime("%Y-%m-%d"),
            "wait": holes(pd.to_timedelta(rng.integers(9999, size=n), "s")),
            "order_id": [f"o{seed}-{i}" for i in range(n)],
            "empty": None,
        }
    )
    score = 2 * (X["meter"] > 1e9) + (X["region"] == "north") + 2 * (when.day_of_week > 4)
    score += (X["code"] == 10**10 + 1) + X["amount (€)"].fillna(1) + rng.normal(size=n) / 2
    return X, np.array(["keep", "check", "drop"])[np.digitize(score, [1.5, 3])]


@pytest.fixture(scope="module")
def frames():
    """Training rows, their labels, and new rows with values that those lack."""
    new = orders(300, 1)[0].astype({"shop": object, "code": float})
    new.loc[::7, ["region", "shop"]] = "unheard of"
    new.loc[1::7, "code"] = 4
    new.loc[2::7, ["shop", "code", "meter", "zoned"]] = np.nan
    return *orders(400, 0), new


@pytest.mark.parametrize(
    "params",
    [{}, {"decision": "argmax", "gamma": 0.6, "class_loss_weight": 0, "max_iter": 40}],
)
def test_the_network_takes_a_raw_frame(small, frames, params):
    X, y, new = frames
    graph = assert_same(small(**params).fit(X, y), X, new)
    types = {i.name: i.type.tensor_type.elem_type for i in graph.graph.input}
    assert list(types) == list(X)
    text = [name for name in types if types[name] != onnx.TensorProto.DOUBLE]
    assert text == ["region", "shop", "order_id", "empty"]
    assert [len(part) for part in serve(graph, new[:0])] == [0, 0, 0]
    assert serve(graph, new[:1])[2].shape == (1, 3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_ensemble_with_every_member(frames, n_classes, monkeypatch):
    def keep_all(log_ps, *_):
        return list(log_ps), np.r_[1, -2, np.arange(n_classes) / 9, [0.3] * len(log_ps)]

    monkeypatch.setattr("sklearn_humble._ensemble.fit_weights", keep_all)
    monkeypatch.setattr("sklearn_humble._ensemble.members._ROUNDS", [8])
    X, y, new = frames
    columns = make_column_transformer((SimpleImputer(), ["meter"]))
    extra = make_pipeline(columns, GaussianNB())
    model = HumbleEnsembleClassifier(gamma=0.65, extra_estimators=[("bayes", extra)])
    model.set_params(random_state=0).fit(X, y if n_classes == 3 else y == "keep")
    assert list(model.weights_.values()) == pytest.approx([0.25] * 4)
    assert_same(model, X, new)


@pytest.mark.parametrize("columns", [["region", "shop"], ["order_id", "meter"]])
def test_tables_without_numbers_or_without_categories(small, frames, columns):
    X, y, new = frames
    model = ThresholdAbstainer(FrozenEstimator(small().fit(X[columns], y)), coverage=0.5)
    assert_same(model.fit(X[columns]), X[columns], new[columns])


def test_polars_gives_the_same_graph(small, frames):
    X, y, new = frames
    names = ["amount (€)", "region", "paid", "when"]
    rows = {n: [None if pd.isna(v) else v for v in X[n].tolist()] for n in names}
    model = small(gamma=0.45).fit(pl.DataFrame(rows), y)
    assert_same(model, pl.DataFrame(rows), new[names])


def test_an_array_with_text_is_fed_as_strings(small, frames):
    X, y, _ = frames
    X = X[["meter", "amount (€)", "region"]]
    model = small(gamma=0.5).fit(X.to_numpy(), y)
    feed = X.astype("string").fillna("").to_numpy(object)
    label = serve(to_onnx(model, X.to_numpy().tolist()), feed)[0]
    assert_array_equal(label, model.predict(X.to_numpy()))


def test_codes_too_long_for_a_double_are_text(small):
    X = pd.DataFrame({"account": pd.Categorical([2**60, 2**60 + 1, 5, 5] * 40)})
    assert_same(small(max_iter=60).fit(X, [0, 1, 0, 1] * 40), X, X)


def test_a_stream_and_sparse_rows(small, table):
    X, y = table
    model = small(gamma=0.6)
    for rows in np.tile(np.arange(300).reshape(3, -1), (8, 1)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert_same(model, X[:50], X)
    assert_same(small().fit(sparse.csr_array(X), y), sparse.csr_array(X), X)


@pytest.mark.parametrize("name", ["mlp", "plain", "threshold", "cost"])
def test_models_of_the_first_release(name):
    model = pickle.loads(
        (Path(__file__).parents[1] / f"saved_models/{name}.pickle").read_bytes()
    )
    X = np.random.default_rng(0).normal(2, 3, size=(2000, model.n_features_in_))
    label, _, proba = serve(to_onnx(model, X[:50]), X)
    assert_array_equal(label, model.predict(X))
    assert_allclose(proba, model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "marker"),
    [
        ([True, False, True], "auto"),
        (np.array([1, 2, 200], np.uint8), "auto"),
        ([-1.0, 2.0, 5.0], "auto"),
        ([1, 2, 2**60 + 1], 0),
        ([1, 2, 3], 0.5),
        (["a", "ß", "c"], "ask a person"),
    ],
)
def test_every_label_type(table, classes, marker):
    X, y = table[0], np.array(classes)[table[1]]
    model = CostAbstainer(LogisticRegression(), abstain_label=marker).fit(X, y)
    label = serve(assert_same(model, X[:50], X), X)[0]
    assert label.dtype.kind == model.predict(X).dtype.kind.replace("U", "O")


@pytest.mark.parametrize("confidence", ["max_proba", "margin", "entropy"])
@pytest.mark.parametrize(
    "inner",
    [
        RandomForestClassifier(10, random_state=0),
        DecisionTreeClassifier(max_depth=4, random_state=0),
        KNeighborsClassifier(),
        GradientBoostingClassifier(n_estimators=3, max_depth=2, random_state=0),
        HistGradientBoostingClassifier(max_iter=3, max_depth=2),
        GaussianNB(),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_ties_at_the_threshold_fall_as_in_predict(table, inner, confidence):
    X, y = table
    frozen = FrozenEstimator(inner.fit(X[:150], y[:150]))
    for coverage in 0.55, 0.8:
        model = ThresholdAbstainer(frozen, coverage=coverage, confidence=confidence).fit(X)
        assert_array_equal(serve(to_onnx(model, X[:3]), X)[0], model.predict(X))


def test_a_tie_in_cost_goes_to_the_answer(table):
    X, y = table
    model = CostAbstainer(RandomForestClassifier(10, random_state=0)).fit(X[:99], y[:99])
    assert (model.predict_proba(X).max(axis=1) == 0.7).any()
    assert_same(model, X[:3], X, atol=0)


def encoder(*text_steps):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, slice("amount (€)", "meter")),
        (make_pipeline(*text_steps), ["region", "shop"]),
        (OneHotEncoder(handle_unknown="ignore"), ["code", "rate"]),
        ("passthrough", [7]),
    )


@pytest.mark.parametrize(
    ("text_steps", "last"),
    [
        (
            [OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=12)],
            LogisticRegression(),
        ),
        ([TargetEncoder()], LogisticRegression()),
        (
            [
                SimpleImputer(strategy="most_frequent"),
                OneHotEncoder(handle_unknown="ignore"),
            ],
            RandomForestClassifier(10, min_samples_leaf=3, random_state=0),
        ),
        (
            [OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)],
            HistGradientBoostingClassifier(max_iter=10),
        ),
    ],
)
def test_pipelines_on_text_with_holes(frames, text_steps, last):
    X, y, new = frames
    model = ThresholdAbstainer(
        make_pipeline(encoder(*text_steps), last), coverage=0.7, cv=2
    )
    assert_same(model.fit(X, y), X, new)


@pytest.mark.parametrize("by", ["region", "count", "code", "rate", ["region", "paid"]])
def test_thresholds_by_group_with_missing_and_unseen_ones(frames, by):
    X, y, new = frames
    columns = make_column_transformer((SimpleImputer(), ["meter"]))
    model = ThresholdAbstainer(make_pipeline(columns, GaussianNB()), coverage=0.6, by=by)
    assert_same(model.set_params(random_state=0).fit(X, y), X, new)


def test_containers_and_nested_limits(small, table):
    X, y = table
    inner = ThresholdAbstainer(small(), threshold=0.99, never_answer=[2])
    outer = CostAbstainer(inner, cost_matrix=[[0, 1, 1], [3, 0, 1], [1, 1, 0]])
    union = make_union(PCA(2), StandardScaler()).set_params(transformer_weights={"pca": 2})
    search = GridSearchCV(make_pipeline(union, "passthrough", outer), {}, cv=2).fit(X, y)
    assert 2 not in serve(assert_same(FrozenEstimator(search), X[:50], X), X)[0]


def test_thresholds_by_class_and_one_set_by_hand(table):
    X, y = table
    inner = CalibratedClassifierCV(LogisticRegression(), cv=2)
    model = ThresholdAbstainer(inner, threshold={0: 0.5, 1: 0.7, 2: 0.9}).fit(X, y)
    assert_same(model, X[:50], X)
    model.threshold_ = 0.6
    assert_same(model, X[:50], X)


def test_precomputed_columns_are_found_by_name():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.multinomial(10, [0.4, 0.6], 200) / 10, columns=["yes", "no"])
    X["team"] = rng.choice(["a", "b"], 200)
    model = ThresholdAbstainer("precomputed", threshold={"a": 0.6, "b": 0.8}, by="team")
    graph = assert_same(model.fit(X), X[["team", "no", "yes"]], X, atol=0)
    unsound = pd.DataFrame({"yes": [np.nan, 7, 2], "no": [1, 0, -1], "team": "a"})
    assert serve(graph, unsound)[1].all()


@pytest.mark.parametrize(
    "hold",
    [
        np.asarray,
        pd.Series,
        list,
        lambda chances: chances[:, None],
        lambda chances: pd.DataFrame({"risk": chances}),
        lambda chances: pd.DataFrame({"fit": 1 - chances}),
    ],
)
def test_one_column_of_chances_with_two_cuts(hold):
    chances = np.arange(101) / 100
    y = np.where(np.random.default_rng(0).random(101) < chances, "sick", "fit")
    model = ThresholdAbstainer("precomputed", threshold={"sick": 0.2, "fit": 0.9})
    graph = assert_same(model.fit(hold(chances), y), hold(chances), hold(chances), atol=0)
    labels = serve(graph, hold(np.array([0.05, 0.15, 0.25, 0.9, 1.5, np.nan])))[0]
    assert labels.tolist() == ["fit", "abstain", "sick", "sick", "abstain", "abstain"]


def test_a_graph_abstains_on_the_infinity_that_predict_refuses(make_table_model, table):
    X, y = table
    graph = to_onnx(make_table_model(gamma=0).fit(X, y), X[:20])
    rows = X[:4].astype(float)
    rows[0, 0], rows[1, -1], rows[2, 0] = np.inf, -np.inf, np.nan
    session = InferenceSession(graph.SerializeToString())
    assert session.run(["abstained"], {"X": rows})[0].tolist() == [True, True, False, False]


def test_trees_inside_other_models_route_missing_values(table):
    X, y = table
    new = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    inner = CalibratedClassifierCV(BaggingClassifier(n_estimators=3, random_state=0), cv=2)
    assert_same(CostAbstainer(inner).fit(X, y), X[:50], new)


def test_documents():
    rng = np.random.default_rng(0)
    X = [" ".join(rng.choice(["Refund", "late", "card", "lost"], 4)) for _ in range(80)]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = CostAbstainer(pipeline).fit(X, ["card" in text for text in X])
    label = serve(to_onnx(model, X[:20]), np.array(X, object)[:, None])[0]
    assert_array_equal(label, model.predict(X))


@pytest.mark.parametrize("n_rows", [1, 300])
def test_native_categories_are_refused(n_rows):
    X = np.random.default_rng(0).integers(8, size=(300, 2)).astype(float)
    inner = HistGradientBoostingClassifier(categorical_features=[0], max_iter=10)
    model = CostAbstainer(inner).fit(X, X[:, 0] % 2)
    with pytest.raises(
        ValueError, match="HistGradientBoostingClassifier cannot be exported"
    ):
        to_onnx(model, X[:n_rows])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda X: X * 1.01, "rows of X"),
        (lambda X: X.replace(X.isnan(), 1), "rows with missing values"),
        (lambda X: X.replace(X > 50, 0), "rows with unseen values"),
        (lambda X: X.replace(X.equals(0), 1), "rows of nothing but zero values"),
    ],
)
def test_the_check_finds_a_faulty_graph(small, table, monkeypatch, fault, message):
    sound = _encoder.table_matrix
    monkeypatch.setattr(_encoder, "table_matrix", lambda *args: fault(sound(*args)))
    with pytest.raises(ValueError, match=f"disagrees with the model on .* {message}"):
        to_onnx(small().fit(*table), table[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ThresholdAbstainer(GaussianNB(), confidence=lambda p: p[:, 0]), "'s confidence"),
        (ThresholdAbstainer(GaussianNB(), by=lambda X: X[:, 0] > 0), "'s by"),
        (NoveltyAbstainer(GaussianNB(), detector=PCA(1)), "'s detector"),
        (CostAbstainer(make_pipeline(FunctionTransformer(abs), GaussianNB())), "Function"),
        (CostAbstainer(make_pipeline(SplineTransformer(), GaussianNB())), "Spline"),
    ],
)
def test_what_cannot_be_exported_is_named(table, model, message):
    with pytest.raises(ValueError, match=rf"{message}\w* cannot be exported"):
        to_onnx(model.fit(*table), table[0])


def test_other_refusals(small, table):
    X, y = table
    with pytest.raises(ValueError, match="ReviewerAbstainer cannot be exported"):
        to_onnx(
            ReviewerAbstainer(GaussianNB(), reviewer_model=GaussianNB()).fit(X, y, y[::-1]),
            X,
        )
    with pytest.raises(TypeError, match="needs an abstainer, got GaussianNB"):
        to_onnx(GaussianNB().fit(X, y), X)
    with pytest.raises(NotFittedError):
        to_onnx(small(), X)
    frame = pd.DataFrame({"label": X[:, 0]})
    with pytest.raises(ValueError, match="Column 'label' cannot name an input"):
        to_onnx(CostAbstainer(GaussianNB()).fit(frame, y), frame)


def test_without_the_extra_the_call_says_what_to_install():
    code = (
        "import sys; sys.modules.update(onnx=None, onnxruntime=None, skl2onnx=None)\n"
        "import sklearn_humble; sklearn_humble.export.to_onnx(None, None)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "sklearn-humble[onnx]"' in result.stderr


def test_a_kind_of_column_without_a_branch_is_refused(monkeypatch):
    class PriceReader(NumberReader):
        @classmethod
        def recognise(cls, column):
            return cls("prices") if column.name == "price" else None

        def read(self, column):
            return np.array([float(cell[1:]) for cell in column.values])

    monkeypatch.setattr("sklearn_humble._encode.table.READERS", (PriceReader, NumberReader))
    X = pd.DataFrame({"x": np.arange(60.0) % 7, "price": ["$5", "$50"] * 30})
    model = HumbleMLPClassifier(random_state=0).fit(X, np.arange(60) % 2)
    with pytest.raises(ValueError, match="Columns of kind 'prices' cannot be exported"):
        to_onnx(model, X)
