"""Free text: what is taken for it, what is learnt, and that held-out rows stay so."""

import pickle
import unicodedata
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession, SessionOptions
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator

from sklearn_humble import HumbleMLPClassifier, NoveltyAbstainer, decide
from sklearn_humble._encode import terms, text, text_model
from sklearn_humble._encode.column import Column
from sklearn_humble._encode.text_model import tells_of_label
from sklearn_humble._wrapping.cross_fit import FitJob, make_splits
from sklearn_humble.export import to_onnx

FILLER = "please my the has not could you help with today again why is it for a I".split()  # noqa: SIM905
TOPICS = {
    "card": ["card", "r\u00e9silier", "\u94f6\u884c\u5361", "\U0001f4b3"],
    "login": [
        "password",
        "Stra\u00dfe",
        "\u043f\u0430\u0440\u043e\u043b\u044c",
        "\ub85c\uadf8\uc778",
    ],
    "refund": [
        "refund",
        "\u03bb\u03cc\u03b3\u03bf\u03c2",
        "\u0930\u093f\u092b\u0902\u0921",
        "money-back",
    ],
}


def tickets(n_rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(list(TOPICS), n_rows)
    words = [[*rng.choice(FILLER, 6), rng.choice(TOPICS[topic])] for topic in y]
    return [" ".join(rng.permutation(row)) + "?" for row in words], y


TEXTS, y = tickets(300, 0)
NEW, y_new = tickets(100, 1)
ODD = [
    "",
    None,
    " ",
    "x" * 10**6,
    "CARD!!",
    "a\tb\n\nc",
    "\ufdfa \ufb01 \u2103 \u0130",
    "card " * 3000 + "refund " * 9000,
]
rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def router(small):
    return small(max_iter=6).fit(TEXTS, y)


def letters(n, length):
    codes = np.random.default_rng([n, length]).integers(26, size=(n, length)) + ord("a")
    return ["".join(map(chr, row)) for row in codes]


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (TEXTS, True),
        (TEXTS[:60] * 5, True),
        (["".join(map(chr, row)) for row in rng.integers(0x4E00, 0x4F00, (300, 12))], True),
        (
            [
                f"{a} {b}"
                for a, b in zip(
                    rng.choice(FILLER, 300), rng.choice(letters(20, 7), 300), strict=True
                )
            ],
            True,
        ),
        ([f"{k:032x}" for k in rng.integers(2**62, size=300)], False),
        ([f"Order {k}" for k in range(300)], False),
        (letters(300, 10), False),
        (rng.choice(letters(60, 5) + letters(60, 8), 600), False),
        (rng.choice(TEXTS[:6], 300), False),
    ],
)
def test_prose_and_messy_names_are_told_from_ids_and_categories(cells, is_text):
    assert bool(text.TextReader.recognise(Column("x", np.array(cells, object)))) == is_text


@pytest.mark.parametrize(
    "form",
    [
        "card payment to {shop} ref {number} on {day}",
        "{day}/03/2024 card payment to {shop} {number}",
        "POS {number} {shop}-purchase",
        "{shop} ref {number}",
    ],
)
def test_memos_are_text(small, rng, form):
    shops = rng.choice(["shell", "esso", "tesco", "aldi"], 300)
    memos = [
        form.format(shop=shop, number=rng.integers(10_000), day=rng.integers(1, 29))
        for shop in shops
    ]
    X, is_fuel = pd.DataFrame({"memo": memos}), np.isin(shops, ["shell", "esso"])
    assert (
        small(max_iter=2).fit(X[:200], is_fuel[:200]).score(X[200:], is_fuel[200:]) > 0.97
    )


def test_documents_in_any_container_and_case(router):
    assert router.text_features_ == [0]
    assert router.score(NEW, y_new) > 0.97
    expected = router.predict_proba(NEW)
    upper = [unicodedata.normalize("NFD", cell.upper()) for cell in NEW]
    for X in pd.Series(NEW), pl.Series(NEW), np.array(NEW), [[cell] for cell in NEW], upper:
        assert_array_equal(router.predict_proba(X), expected)
    assert_allclose(router.predict_proba(NEW[:1]), expected[:1])


def test_empty_and_long_texts(router):
    assert router.predict(ODD)[[0, 1, 2, 7]].tolist() == ["abstain"] * 3 + ["card"]


@pytest.mark.parametrize(
    ("analyzer", "options"),
    [
        ("characters", {"analyzer": "char_wb", "ngram_range": (2, 4)}),
        ("words", {"token_pattern": terms.WORD, "ngram_range": (1, 2)}),
    ],
)
def test_the_terms_are_those_of_scikit_learn(analyzer, options, monkeypatch):
    monkeypatch.setattr(terms, "_CHARACTERS_AT_ONCE", 1000)
    texts = [
        terms.casefolded(t, "") for t in [*TEXTS[:40], "", "a\tb\n c", "ab" * 50 + "c d"]
    ]
    vocabulary, x = terms.fit_vocabulary(texts, 0, analyzer, "", 10**6)
    theirs = TfidfVectorizer(sublinear_tf=True, lowercase=False, **options)
    expected = theirs.fit_transform(texts).toarray()
    hashes = terms.hash_terms(list(theirs.get_feature_names_out()), analyzer)
    assert_array_equal(np.sort(hashes), vocabulary.hashes)
    unpadded = replace(vocabulary, unknown_idf=0).tf_idf(texts)
    assert_allclose(unpadded.toarray(), expected[:, np.argsort(hashes)], atol=1e-6)
    assert_allclose(vocabulary.tf_idf(texts).toarray(), x.toarray())


def test_the_hashes_of_saved_models_never_change():
    assert terms.hash_terms(["card", "my card"], "words").tolist() == [
        2681828514722365687,
        3741774834332666512,
    ]


def test_a_saved_model_spells_out_no_word(small):
    secret = " Wolfeschlegel 4111111111111111"
    model = small(max_iter=1).fit([t + secret for t in TEXTS[:2]] + TEXTS[2:], y)
    saved = pickle.dumps(model).lower()
    assert not any(part in saved for part in (b"wolf", b"41111", b"password"))


def test_a_text_without_known_words_gets_about_the_classes_shares(router):
    proba = router.predict_proba(["", "230", "hello", "7", "the", "xqzt kjhw"])
    assert proba.max() < 0.5


@pytest.mark.parametrize(
    "pair",
    [("\u30d0\u30b9", "\u30d1\u30b9"), ("m\u00e1", "m\u00e0"), ("a\u00f1o", "ano")],
)
def test_marks_that_tell_words_apart_are_kept(small, pair):
    labels = np.arange(200) % 2
    texts = [f"{t} {pair[k]}" for t, k in zip(TEXTS, labels, strict=False)]
    model = small(max_iter=4).fit(texts[:150], labels[:150])
    assert model.score(texts[150:], labels[150:]) > 0.95


def test_other_accents_are_ignored(router):
    proba = router.predict_proba(["r\u00e9silier my c\u00e0rd", "resilier my card"])
    assert_array_equal(proba[0], proba[1])


def test_a_text_that_says_nothing_of_the_label_is_not_used(small, rng):
    first, last = letters(30, 5), letters(40, 7)
    names = [f"{rng.choice(first)} {rng.choice(last)}" for _ in y]
    X = pd.DataFrame({"name": names, "body": TEXTS})
    model = small(max_iter=2).fit(X, y)
    assert model.columns_["why_not"].tolist() == ["it says nothing of the label", ""]
    foreign = X.assign(name="Nguy\u1ec5n V\u0103n An")
    assert_array_equal(model.predict_proba(foreign), model.predict_proba(X))


def test_a_rare_telling_word_is_found_and_chance_is_not():
    rng = np.random.default_rng(0)
    words = np.array(letters(300, 5))
    texts = [" ".join(rng.choice(words, 10)) for _ in range(400)]
    labels = (rng.random(400) < 0.3) * 1
    assert sum(tells_of_label(texts, rng.permutation(labels)) for _ in range(10)) == 0
    labels[:25] = 1
    assert tells_of_label([t + " refund" for t in texts[:25]] + texts[25:], labels)


def test_a_stream_learns_words_that_its_first_batch_lacked(small):
    texts, labels = tickets(600, 2)
    later = [t.replace("card", "visa").replace("password", "pin") for t in texts]
    model = small(gamma=0).partial_fit(TEXTS[:100], y[:100], classes=y)
    before = pickle.loads(pickle.dumps(model))
    for start in range(0, 600, 100):
        model.partial_fit(later[start : start + 100], labels[start : start + 100])
    new = ["why is my visa not for today", "help with my pin please"]
    assert (model.predict_proba(new)[[0, 1], [0, 1]] > 0.8).all()
    assert (before.predict_proba(new)[[0, 1], [0, 1]] < 0.8).all()


def test_a_streams_vocabulary_stays_bounded(small, monkeypatch):
    monkeypatch.setattr(text_model, "_MOST_TERMS", 300)
    model = small(gamma=0).partial_fit(TEXTS[:100], y[:100], classes=y)
    noisy = [f"{t} {word}" for t, word in zip(TEXTS, letters(300, 9), strict=True)]
    model.partial_fit(noisy, y)
    assert max(map(len, model._encoder.text_model.coefficients)) == 300
    assert model.score(NEW, y_new) > 0.9


def test_fits_in_threads_give_one_model_and_leave_no_filter(small):
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: small(max_iter=1).fit(TEXTS, y), range(4)))
    for model in models:
        assert_array_equal(model.predict_proba(NEW), models[0].predict_proba(NEW))
    assert warnings.filters == filters


@pytest.mark.parametrize(("n_copies", "time"), [(4, None), (12, None), (4, "t")])
def test_copies_with_random_labels_leave_the_model_unsure(small, n_copies, time):
    labels = np.tile(np.random.default_rng(5).integers(2, size=100), n_copies)
    X = pd.DataFrame({"body": TEXTS[:100] * n_copies, "t": range(100 * n_copies)})
    model = small(gamma=0, max_iter=10, time_column=time).fit(X, labels)
    assert model.predict_proba(X[:100].assign(body=NEW)).max(axis=1).mean() < 0.65


def test_copies_of_a_text_share_a_fold_of_the_network(small):
    texts, labels = TEXTS[:100] * 3, np.tile(y[:100], 3)
    model = small()
    data = model._fit_encoder(model._training_set(texts, labels, None, None), 5, seed=0)
    folds = data.folds.reshape(3, 100)
    assert (folds == folds[0]).all()
    assert set(folds[0]) == set(range(5))


def test_a_form_letter_is_in_every_fold_of_the_network(small):
    letter = "Dear team, " + " ".join(FILLER) * 3
    texts, labels = TEXTS + [letter] * 75, np.r_[y, ["card"] * 75]
    model = small()
    data = model._fit_encoder(model._training_set(texts, labels, None, None), 5, seed=0)
    assert set(data.folds[300:]) == set(range(5))


def test_a_wrapper_keeps_copies_in_one_fold(small):
    job = FitJob(small(), TEXTS[:50] * 3, np.tile(y[:50], 3), {})
    for train, test in make_splits(job, 3, 0):
        assert not np.isin(test % 50, train % 50).any()


def test_several_texts_beside_other_columns_with_weights(make_table_model):
    X = pd.DataFrame(
        {"x": np.arange(300) % 7, "title": TEXTS, "body": TEXTS[::-1], "k": "a"}
    )
    weight = np.arange(300) % 3
    model = make_table_model().fit(X, y, weight, groups=np.arange(300) // 2)
    assert model.text_features_ == ["title", "body"]
    assert model.score(X[:100].assign(title=NEW), y_new) > 0.9
    with pytest.warns(UserWarning, match="looks like ids or free text"):
        assert make_table_model(text_features=None, gamma=0).fit(X, y).text_features_ == []


def test_a_stream_does_not_judge_by_texts_that_it_has_learnt(small):
    model, labels = small(gamma=0), np.random.default_rng(5).integers(2, size=300)
    for _ in range(12):
        model.partial_fit(TEXTS, labels, classes=[0, 1])
    assert model.history_["held_out_loss"][-1] > 0.64
    assert (
        small().partial_fit(TEXTS, y, classes=y).partial_fit(NEW, y_new).score(NEW, y_new)
        > 0.9
    )


def test_it_saves_as_plain_arrays(router):
    loaded = skops.io.loads(skops.io.dumps(router), trusted=[HumbleMLPClassifier])
    assert_array_equal(loaded.predict_proba(NEW), router.predict_proba(NEW))


def test_the_guard_flags_gibberish_and_another_language(router):
    guard = NoveltyAbstainer(FrozenEstimator(router)).fit(TEXTS, y)
    strange = ["xqzt kjhw vvbnm", "ich habe meine Karte gestern verloren"]
    assert decide(guard, strange)["reason"].tolist() == ["unfamiliar"] * 2
    assert (decide(guard, NEW)["reason"] == "unfamiliar").mean() < 0.05


def test_the_graph_reads_any_script_as_predict_does(router):
    session = InferenceSession(to_onnx(router, TEXTS).SerializeToString())
    rows = [*NEW, *map(str.upper, NEW), "", *(cell[:20_000] for cell in ODD[3:])]
    proba = session.run(["probabilities"], {"X": np.array(rows, object)[:, None]})[0]
    assert_allclose(proba, router.predict_proba(rows), atol=1e-5)
    assert session.run(None, {"X": np.empty((0, 1), object)})[2].shape == (0, 3)


def test_the_graph_gives_the_same_in_any_number_of_threads(router):
    graph, options = to_onnx(router, TEXTS[:20]), SessionOptions()
    options.intra_op_num_threads = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = InferenceSession(graph.SerializeToString(), options)
    rows = [" ".join(NEW[k:]) for k in range(0, 30, 3)] + NEW
    expected = router.predict_proba(rows)
    for _ in range(3):
        (proba,) = session.run(["probabilities"], {"X": np.array(rows, object)[:, None]})
        assert_allclose(proba, expected, atol=1e-5)
    # A race shows only now and then, so rule out what causes it, in subgraphs too.
    assert b"reduction" not in graph.SerializeToString()


@pytest.mark.parametrize("n_noise", [0, 50])
def test_screening_sets_aside_only_columns_of_the_table(small, n_noise):
    """With under two rows a class, most of the text model's logits show no sign of use."""
    labels = np.arange(100) % 60
    for seed in range(4):
        rng = np.random.default_rng(seed)
        words = np.array(["".join(map(chr, w)) for w in rng.integers(97, 123, (300, 6))])
        texts = [" ".join([*rng.choice(words, 5), words[k], words[k]]) for k in labels]
        X = pd.DataFrame(rng.normal(size=(100, n_noise))).add_prefix("x").assign(text=texts)
        model = small(max_iter=1, gamma=0).fit(X, labels)
        assert set(model._encoder.set_aside) <= set(range(n_noise + 1))
