"""The one rule on copies, by itself and in the estimators that follow it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import LocalOutlierFactor

from sklearn_humble import (
    CascadeAbstainer,
    HumbleMLPClassifier,
    NoveltyAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._estimator.own_rows import sketch_rows
from sklearn_humble._folds import assign_folds
from sklearn_humble._folds.copies import counted_once, find_copies, find_same_cases
from sklearn_humble._wrapping.cross_fit import FitJob, make_splits

RNG = np.random.default_rng(0)
X = RNG.normal(size=(700, 5))
Y = (X[:, 0] + RNG.normal(size=700) > 1.2).astype(int)
BITS = RNG.integers(2, size=(700, 10))
RARE = np.flatnonzero(Y)
REPEATED = {
    "three times": RNG.permutation(np.tile(np.arange(700), 3)),
    "twenty times": np.repeat(np.arange(100), 20),
    "some of them": np.r_[:700, :200],
    "bootstrap": RNG.integers(700, size=2000),
    "an uneven join": np.r_[:700, np.repeat(np.arange(150), 15)],
    "one class": np.r_[:700, RNG.choice(RARE, 500)],
    "a very rare class": np.r_[np.flatnonzero(Y == 0), RNG.choice(RARE[:6], 500)],
}


def are_same_sets(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array, list])
@pytest.mark.parametrize("how", REPEATED)
def test_copies_are_found(how, container):
    rows = REPEATED[how]
    assert are_same_sets(find_copies(container(X[rows]), Y[rows]), rows)


def by_chance():
    rng = np.random.default_rng(0)
    levels = pd.DataFrame(rng.integers(4, size=(3000, 5))).astype(str)
    marker, product = rng.normal(size=(3000, 1)).round(2), rng.integers(200, size=3000)
    design = np.tile(np.indices((2,) * 6).reshape(6, -1).T, (20, 1))
    return {
        "no repeats": (X, Y),
        "flags": (BITS, BITS.sum(axis=1) % 2),
        "dummies": (pd.get_dummies(levels), levels[0] == "1"),
        "a rounded marker": (marker, rng.normal(size=3000) + marker[:, 0] > 2),
        "a catalogue": (X[product], rng.normal(size=3000) + X[product, 0] > 0),
        "a list of cases": (X[product % 20], product % 2),
        "a code": (product[:, None], product % 2),
        "codes in turn": (np.arange(3000)[:, None] % 100, np.arange(3000) % 2),
        "a code's dummies": (sparse.csr_array(np.eye(200)[product]), product % 2),
        "zip and city": ([[p, f"city{p // 2}"] for p in product], product // 2 % 2),
        "a full design": (design, design.sum(axis=1) % 2),
        "a form letter": (np.r_[X, np.zeros((100, 5))], np.r_[Y, [0] * 100]),
    }


@pytest.mark.parametrize("name", by_chance())
def test_repeats_by_chance_are_no_copies(name):
    assert find_copies(*by_chance()[name]) is None


@pytest.mark.parametrize("how", ["three times", "one class"])
def test_copies_of_two_whole_numbers_are_found(how):
    rows = REPEATED[how]
    assert are_same_sets(find_copies((X[rows, :2] * 1e4).round(), Y[rows]), rows)


@pytest.mark.parametrize("both_classes", [False, True])
def test_sure_scores_tie_by_their_rounding(both_classes):
    rng = np.random.default_rng(0)
    p = (1 / (1 + np.exp(rng.normal(-6, 5, size=5000)))).astype(np.float32)
    y = rng.random(5000) < p
    scores = np.c_[1 - p, p] if both_classes else p[:, None]
    assert len(np.unique(p)) < 4600
    copies = find_copies(scores, y)
    assert copies is None or len(set(copies)) > 4950
    rows = rng.choice(np.flatnonzero(p < 0.99), 2000)
    assert len(set(find_copies(scores[rows], y[rows]))) < 1.05 * len(set(rows))


def test_a_stacked_table_keeps_its_repeats_by_chance():
    copies = find_copies(np.tile(BITS, (3, 1)), np.tile(Y, 3))
    assert np.bincount(copies).tolist() == [3] * 700


def test_texts_follow_the_same_rule():
    rows = np.r_[np.flatnonzero(Y == 0), np.repeat(RARE[:20], 25)]
    texts = [f"text {row}" for row in rows] + ["form letter"] * 100 + [""] * 30
    y = np.r_[Y[rows], [0] * 130]
    copies = find_copies(np.arange(len(y))[:, None], y, texts)
    assert are_same_sets(copies, np.r_[rows, 1000:1130])
    # A class may be nothing but a few form letters.
    texts = [f"text {row}" for row in range(300)] + ["away", "on leave", "ill"] * 40
    assert find_copies(np.zeros((420, 1)), [0] * 300 + [1] * 120, texts) is None


def test_copies_share_a_fold_and_folds_stay_stratified():
    rows = np.repeat(np.arange(700), 5)
    folds = assign_folds(Y[rows], 5, np.random.default_rng(0), copies=rows)
    assert np.ptp(folds.reshape(700, 5), axis=1).max() == 0
    assert np.ptp(np.bincount(folds[Y[rows] == 1])) <= 5


def test_a_guarantee_tests_each_set_of_copies_once_and_unseen():
    copies, every = REPEATED["three times"], np.arange(2100)
    splits = [(every[every % 5 != k], every[every % 5 == k]) for k in range(5)]
    splits = counted_once(splits, copies)
    assert sorted(copies[np.concatenate([test for _, test in splits])]) == list(range(700))
    assert not any(np.isin(copies[test], copies[train]).any() for train, test in splits)


def test_a_model_of_copied_rows_knows_them_again():
    own = sketch_rows(np.tile(X[:400], (3, 1)), np.tile(Y[:400], 3))
    assert own.are_among(X[:400])
    assert not own.are_among(X[400:])
    marker, y = by_chance()["a rounded marker"]
    assert not sketch_rows(marker[:2000], y[:2000]).are_among(marker[2000:])


def test_one_label_does_for_copies_and_form_letters_but_not_for_flags():
    texts = ["form letter"] * 50 + [f"text {i // 2}" for i in range(100)]
    assert are_same_sets(find_same_cases(texts), texts)
    for cells in BITS, X[:, :1].round(1), pd.DataFrame(BITS[:, 0]):
        assert len(set(find_same_cases(cells))) == 700


# In the estimators


def noisy(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return X, (rng.random(n_rows) < 1 / (1 + np.exp(-2 * X[:, 0]))).astype(int)


def wrong_share(model):
    """Return the wrong answers among all new rows, and the share that is answered."""
    X, y = noisy(4000, 1)
    answers = model.predict(X)
    return (answers == 1 - y).mean(), (answers >= 0).mean()


FOREST = ExtraTreesClassifier(20, random_state=0)
TRIPLED = [part[REPEATED["three times"]] for part in noisy(700, 0)]


@pytest.mark.filterwarnings("ignore:.*(No threshold|abstain)")
@pytest.mark.parametrize(
    "model",
    [
        ThresholdAbstainer(FOREST, max_risk=0.05),
        ThresholdAbstainer(FOREST, max_risk=0.05, calibration="cross"),
        ThresholdAbstainer(FOREST, max_risk=0.05, cv=KFold(5)),
        ThresholdAbstainer(FOREST, max_risk=0.05, delta=None),
        CascadeAbstainer([("forest", FOREST)], max_risk=0.05),
    ],
    ids=["split", "cross", "own cv", "aim", "cascade"],
)
def test_a_limit_holds_on_tripled_rows(model):
    wrong, answered = wrong_share(model.set_params(random_state=0).fit(*TRIPLED))
    assert wrong <= 0.1 * answered  # A forest that answers everything is wrong in 0.25.


def test_a_splitter_calibrates_on_its_first_split_despite_copies():
    model = ThresholdAbstainer(LogisticRegression(), max_risk=0.3, cv=KFold(3))
    first_fold = set(REPEATED["three times"][:700])
    assert model.fit(*TRIPLED).operating_point_.n_rows == len(first_fold)


def test_a_limit_on_misses_holds_where_one_class_was_oversampled():
    X, y = noisy(1200, 0)
    ill = np.flatnonzero(y)[:150]
    rows = np.r_[np.flatnonzero(y == 0), ill, np.random.default_rng(0).choice(ill, 450)]
    model = ThresholdAbstainer(FOREST, max_miss={1: 0.2}, random_state=0)
    new, true = noisy(4000, 1)
    assert (model.fit(X[rows], y[rows]).predict(new[true == 1]) == 0).mean() < 0.2


def test_a_wrapper_keeps_the_oversampled_texts_of_one_class_together():
    rng = np.random.default_rng(0)
    texts = np.array([" ".join(rng.choice(list("abcdefghij"), 12)) for _ in range(420)])
    rows = np.r_[:400, np.repeat(np.arange(400, 420), 20)]
    X = pd.DataFrame({"text": texts[rows], "x": rng.normal(size=800)})
    job = FitJob(HumbleMLPClassifier(text_features=["text"]), X, rows >= 400, {})
    for train, test in make_splits(job, 5, 0):
        assert not np.isin(rows[test], rows[train]).any()


def test_copies_of_new_rows_certify_no_more_than_the_rows_themselves():
    model = LogisticRegression().fit(*noisy(500, 2))
    X, y = noisy(700, 0)
    wrapper = ThresholdAbstainer(FrozenEstimator(model), max_risk=0.15, random_state=0)
    expected = pytest.approx(wrapper.fit(X, y).threshold_, abs=0.01)
    assert wrapper.fit(np.tile(X, (5, 1)), np.tile(y, 5)).threshold_ == expected
    assert wrapper.retune(np.tile(X, (5, 1)), np.tile(y, 5)).threshold_ == expected


def test_a_wrapper_knows_its_tripled_rows():
    model = ThresholdAbstainer(FOREST, threshold=0.8).fit(*TRIPLED)
    with pytest.raises(ValueError, match="trained on many"):
        model.retune(*noisy(700, 0), threshold=None, max_risk=0.05)


def test_the_network_is_as_sure_on_tripled_rows_as_it_should_be():
    wrong, answered = wrong_share(
        HumbleMLPClassifier(gamma=0.9, random_state=0).fit(*TRIPLED)
    )
    assert 0.05 < answered < 0.5
    assert wrong < 0.12 * answered


def test_another_detector_keeps_its_rate_on_tripled_rows():
    detector = LocalOutlierFactor(4, novelty=True)
    model = NoveltyAbstainer(DummyClassifier(), detector=detector, random_state=0)
    model.set_params(false_alarm_rate=0.05).fit(*TRIPLED)
    assert model.predict_abstention(noisy(2000, 1)[0]).mean() < 0.1
