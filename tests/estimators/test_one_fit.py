"""How many models a wrapper trains, and how it shows its progress."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import (
    CascadeAbstainer,
    HumbleMLPClassifier,
    ReviewerAbstainer,
    ThresholdAbstainer,
)
from sklearn_humble._rules.budget import meet_budget
from sklearn_humble._rules.scored import FINAL_MODEL, ITS_OWN_FOLDS, ScoredRows

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 3))
y = (2 * X[:, 0] + rng.logistic(size=6000) > 0).astype(int)


def count_fits(kind, monkeypatch):
    fits, fit = [], kind.fit

    def counted(self, X, y, sample_weight=None):
        fits.append(self)
        return fit(self, X, y, sample_weight)

    monkeypatch.setattr(kind, "fit", counted)
    return fits


@pytest.mark.parametrize(
    ("target", "coverage"),
    [({"coverage": 0.8}, 0.8), ({"gamma": 0.8}, 0.49), ({"max_risk": 0.15}, 0.74)],
)
def test_one_fit_is_enough(make_table_model, monkeypatch, target, coverage):
    inner = make_table_model()
    fits = count_fits(type(inner), monkeypatch)
    model = ThresholdAbstainer(inner, delta=None, **target).fit(X[:1500], y[:1500])
    assert (len(fits), model.operating_point_.n_rows) == (1, 1500)
    tolerance = 0.03 if "coverage" in target else 0.15
    answered = 1 - model.predict_abstention(X[1500:]).mean()
    assert answered == pytest.approx(coverage, abs=tolerance)


@pytest.mark.parametrize(
    ("wrap", "n_fits"),
    [
        (lambda net: CascadeAbstainer([("a", GaussianNB()), ("b", net)], cv=2), 1),
        (lambda net: ThresholdAbstainer(net, cv=KFold(2)), 3),
        (lambda net: ThresholdAbstainer(make_pipeline(StandardScaler(), net), cv=2), 3),
        (lambda net: ThresholdAbstainer(net.set_params(n_networks=1), cv=2), 3),
        (lambda net: ThresholdAbstainer(net.set_params(time_column="t"), cv=3), 3),
    ],
)
def test_other_folds_are_trained_where_its_own_will_not_do(
    small, monkeypatch, wrap, n_fits
):
    fits = count_fits(HumbleMLPClassifier, monkeypatch)
    table = pd.DataFrame({"x": X[:300, 0], "t": rng.permutation(300)})
    wrap(small(n_networks=2, max_iter=5, gamma=0)).fit(table, y[:300])
    assert len(fits) == n_fits


def test_a_guarantee_keeps_rows_of_its_own(small):
    model = ThresholdAbstainer(small(max_iter=5), max_risk=0.45, random_state=0)
    assert model.fit(X[:500], y[:500]).estimator_._out_of_fold().n_rows == 400


def test_reviewers_with_a_budget_need_one_fit_of_each_model(small, monkeypatch):
    fits = count_fits(HumbleMLPClassifier, monkeypatch)
    reviews = np.where(np.arange(600) % 20, y[:600], 1 - y[:600])
    model = ReviewerAbstainer(small(), coverage=0.7, random_state=0)
    model.fit(X[:600], y[:600], reviews)
    assert len(fits) == 2
    assert model.predict_abstention(X).mean() == pytest.approx(0.3, abs=0.05)


def test_a_wrapper_of_a_verbose_model_counts_its_fits(capsys):
    ThresholdAbstainer(GaussianNB(), cv=2).fit(X, y)
    assert capsys.readouterr().out == ""
    ThresholdAbstainer(make_pipeline(GaussianNB(), verbose=True), cv=2).fit(X, y)
    lines = [line for line in capsys.readouterr().out.splitlines() if "Abstainer" in line]
    assert [line.split(" after ")[0] for line in lines] == [
        f"ThresholdAbstainer: {step}" for step in ("model 1/1", "fold 1/2", "fold 2/2")
    ]
    assert lines[1].endswith("s left")


def test_callbacks_hear_of_each_fit():
    pytest.importorskip("sklearn.callback")
    heard = []

    class Listener:
        def setup(self, estimator, context): ...

        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context):
            heard.append((context.task_name, context.max_subtasks))

        def teardown(self, estimator, context):
            heard.append("teardown")

    model = ThresholdAbstainer(LogisticRegression(), cv=2).set_callbacks(Listener())
    model.fit(X, y)
    assert heard[2:] == [("fold", 0), ("fold", 0), ("fold", 2), ("fit", None), "teardown"]
    heard.clear()
    with pytest.raises(ValueError, match="cv must be"):
        model.set_params(cv=1).fit(X, y)
    assert heard == ["teardown"]


@pytest.mark.parametrize(("surer", "threshold"), [(0.02, 0.21), (0.7, 0.22)])
def test_training_rows_move_a_budget_halfway_but_not_far(surer, threshold):
    out_of_fold = ScoredRows.unscored(np.ones(1000))._replace(
        confidence=np.arange(1000) / 1000
    )
    seen = out_of_fold._replace(confidence=out_of_fold.confidence + surer)
    rows = ScoredRows.joined(
        [
            out_of_fold.scored_by(ITS_OWN_FOLDS, held_out=True),
            seen.scored_by(FINAL_MODEL, held_out=False),
        ]
    )
    assert meet_budget(rows, 0.8).threshold == pytest.approx(threshold, abs=0.001)
