"""Training that stops by its held-out folds, on tables that mislead a fixed schedule."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from sklearn_humble import HumbleMLPClassifier
from sklearn_humble._network import train

pytestmark = pytest.mark.filterwarnings("ignore:No held-out row", "ignore:The rare classes")


def logistic_rows(n_rows, offset, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    return X, (rng.uniform(size=n_rows) < expit(X.sum(axis=1) / 2 - offset)).astype(int)


@pytest.mark.parametrize("offset", [1.2, 2.9, 3.9])  # Minorities of 30%, 11% and 5%.
def test_an_imbalanced_table_gets_the_probabilities_of_the_true_model(offset):
    (X, y), (X_new, y_new) = logistic_rows(2000, offset, 0), logistic_rows(5000, offset, 1)
    model = HumbleMLPClassifier(random_state=0).fit(X, y)
    peer = LogisticRegression().fit(X, y).predict_proba(X_new)
    assert log_loss(y_new, model.predict_proba(X_new)) < log_loss(y_new, peer) + 0.02
    if y.mean() > 0.2:  # A rarer class is hardly ever that likely.
        assert (model.predict(X_new[peer[:, 1] > 0.85]) == 1).mean() > 0.9


def test_it_stops_by_itself_and_keeps_the_best_epoch(small, table):
    X, y = table
    model = small(max_iter="auto").fit(X, y)
    assert model.best_epoch_ == np.argmin(model.history_["held_out_loss"]) + 1
    assert model.best_epoch_ < model.n_iter_
    longer = small(max_iter=model.n_iter_ + 5).fit(X, y)
    assert longer.n_iter_ == model.n_iter_ + 5
    stopped_there = small(max_iter=model.best_epoch_).fit(X, y)
    assert_array_equal(stopped_there.predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_kept_weights_have_met_the_abstention_loss():
    X, y = logistic_rows(300, 0, 0)
    model = HumbleMLPClassifier(warmup_epochs=15, random_state=0).fit(X, y)
    losses = model.history_["held_out_loss"]
    assert np.argmin(losses) < 15  # By its loss alone, the warm-up would win.
    assert model.best_epoch_ == 16 + np.argmin(losses[15:])
    assert model.history_["gamma"][model.best_epoch_ - 1] == 0.7


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_groups_keep_the_model_from_trusting_what_it_knows_by_heart(small):
    rng, groups = np.random.default_rng(0), np.arange(600) % 60
    patients, y = rng.normal(size=(60, 12)), groups % 2  # The label cannot be learnt.
    X, strangers = patients[groups] + rng.normal(0, 0.05, (600, 12)), -patients
    assert small(gamma=0.85).fit(X, y).predict_abstention(strangers).mean() < 0.5
    names = [f"patient {group}" for group in groups]
    model = small(gamma=0.85).fit(X, y, groups=names)
    assert model.predict_abstention(strangers).mean() > 0.7


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_copied_rows_do_not_make_the_model_trust_what_it_knows_by_heart(make_table_model):
    X, y = logistic_rows(300, 0, 0)
    X_new, y_new = logistic_rows(3000, 0, 1)
    once, thrice = (
        make_table_model().fit(np.tile(X, (n, 1)), np.tile(y, n)).predict_proba(X_new)
        for n in (1, 3)
    )
    assert log_loss(y_new, thrice) < log_loss(y_new, once) + 0.02


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], "groups must give a group for each of 300 rows, got 2"),
        (["a"] * 300, "at least 2 groups.*'a'"),
    ],
)
def test_bad_groups(small, table, groups, message):
    with pytest.raises(ValueError, match=message):
        small().fit(*table, groups=groups)


@pytest.mark.parametrize("n_jobs", [2, -1])
def test_the_model_is_the_same_for_every_n_jobs(small, table, n_jobs, monkeypatch):
    monkeypatch.setattr(train, "_STACKED_WORK", 0)  # As on a large table.
    X, y = table
    expected = small(batch_size=4, max_iter=5).fit(X, y).predict_proba(X)
    model = small(batch_size=4, max_iter=5, n_jobs=n_jobs).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected)


def test_a_callback_that_stops_training_leaves_a_calibrated_model(small, table):
    pytest.importorskip("sklearn.callback")

    class Stop:
        epochs = 0

        def setup(self, estimator, context): ...

        def teardown(self, estimator, context): ...

        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context):
            self.epochs += 1
            return self.epochs >= 6

    X, y = table
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stopped, expected = (
            small().set_callbacks(Stop()).fit(X, y),
            small(max_iter=6).fit(X, y),
        )
    assert stopped.n_iter_ == 6
    assert_array_equal(stopped.predict_proba(X), expected.predict_proba(X))


def test_a_hard_table_is_not_called_a_collapse(small):
    rng = np.random.default_rng(0)
    y = rng.integers(9, size=900)
    X = rng.normal(size=(900, 3)) + 0.3 * y[:, None] * [1, 0, 0]
    with pytest.warns(UserWarning, match="table is hard.*lower gamma"):
        small(max_iter="auto").fit(X, y)


def test_a_rare_class_that_is_mostly_missed_is_named(make_table_model):
    rng = np.random.default_rng(0)
    y = np.where(np.arange(1000) < 100, "ill", "well")
    X = rng.normal(size=(1000, 2))
    X[:20, 0] += 8  # Only a fifth of the ill stand out.
    with pytest.warns(UserWarning, match=r"rare classes \['ill'\].* 8\d% of their"):
        make_table_model().fit(X, y)


@pytest.mark.filterwarnings("ignore:This table is hard")
def test_history_of_many_copies_of_a_few_rows(small):
    rng, pattern = np.random.default_rng(0), np.arange(24_000) % 6
    y = np.where(pattern < 4, pattern, rng.integers(100, size=len(pattern)))
    model = small(max_iter=3, warmup_epochs=1).fit(np.eye(6)[pattern], y)
    assert model.history_["coverage"][-1] == pytest.approx(2 / 3, abs=0.03)


def test_a_balanced_class_of_one_row_is_named_and_the_model_is_usable(small, table):
    X, y = table[0], np.append(table[1][:-1], 3)
    with pytest.warns(UserWarning, match=r"classes \[3\] have only 1 of"):
        model = small(class_weight="balanced").fit(X, y)
    assert model.predict_abstention(X).mean() < 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_class_weights_in_a_fold_that_lacks_a_class(small, table):
    X, y = table[0], np.append(table[1][:-1], 3)
    model = small(class_weight={0: 1, 1: 2, 2: 1, 3: 1})
    assert cross_val_score(model, X, y, cv=2, error_score="raise").min() > 0.7


def test_columns_that_were_empty_in_training_have_no_say(small, table):
    X, y = table
    empty = np.column_stack([X, np.full((len(X), 30), np.nan)])
    filled = np.column_stack([X, np.random.default_rng(0).normal(size=(len(X), 30))])
    model = small().fit(empty, y)
    assert_array_equal(model.predict_proba(filled), model.predict_proba(empty))
