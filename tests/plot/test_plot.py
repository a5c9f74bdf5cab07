import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import NoveltyAbstainer, ThresholdAbstainer
from sklearn_humble.metrics import aurc, coverage_score, selective_risk
from sklearn_humble.monitor import DriftMonitor
from sklearn_humble.plot import (
    BacktestDisplay,
    DriftDisplay,
    ObjectiveDisplay,
    RiskCoverageDisplay,
    TrainingDisplay,
)


def test_the_area_under_the_drawn_line_is_the_aurc(table):
    X, y = table
    model = GaussianNB().fit(X, y)
    coverage, risk = RiskCoverageDisplay.from_estimator(model, X, y).line_.get_data()
    expected = aurc(model.predict(X) == y, model.predict_proba(X).max(axis=1))
    assert np.diff(coverage) @ risk[1:] == pytest.approx(expected)


def test_objective_is_that_of_a_threshold_at_gamma(table):
    X, y = table
    model, gammas = GaussianNB().fit(X, y), [0, 0.6, 0.9]
    display = ObjectiveDisplay.from_estimator(model, X, y, gammas=gammas)
    scores = [
        ThresholdAbstainer(model, threshold=g, gamma=g).fit(X, y).score(X, y)
        for g in gammas
    ]
    assert_allclose(display.line_.get_ydata(), scores)
    assert_allclose(display.always_answer_.get_ydata(), model.score(X, y))
    assert_allclose(display.always_abstain_.get_ydata(), [0, 0.9])


def test_training_display(small, table):
    model = small().fit(*table)
    (line,) = TrainingDisplay.from_estimator(model, quantities="loss").lines_
    assert_allclose(line.get_ydata(), model.loss_curve_)
    with pytest.raises(ValueError, match="no history_"):
        TrainingDisplay.from_estimator(GaussianNB())


@pytest.mark.parametrize(
    "display", [RiskCoverageDisplay, ObjectiveDisplay, TrainingDisplay]
)
def test_models_share_an_axis_and_names_stay_text(small, table, display):
    model, ax = small().fit(*table), None
    data = () if display is TrainingDisplay else table
    for name in ("$5_$", "_hidden"):
        ax = display.from_estimator(model, *data, name=name, ax=ax).ax_
    ax.figure.canvas.draw()  # Read as mathematics, the first name would raise here.
    legend = " ".join(text.get_text() for text in ax.get_legend().get_texts())
    assert r"\$5_\$" in legend
    assert "_hidden" in legend
    assert legend.count("Always abstain") == (display is ObjectiveDisplay)


def test_matplotlib_is_imported_only_to_draw():
    code = "import sys, sklearn_humble.plot; print('matplotlib' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    )


def test_without_matplotlib_a_display_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "sklearn-humble\[plot\]"'):
        RiskCoverageDisplay.from_predictions([1, 0], [0.9, 0.6])


@pytest.mark.parametrize(
    ("target", "axis"), [({"coverage": 0.7}, 0), ({"max_risk": 0.4}, 1)]
)
def test_the_operating_point_and_target_are_found_inside_containers(table, target, axis):
    X, y = table
    inner = ThresholdAbstainer(GaussianNB(), random_state=0, **target)
    pipeline = make_pipeline(StandardScaler(), NoveltyAbstainer(inner))
    model = GridSearchCV(pipeline, {}, cv=2).fit(X, y)
    weight = np.arange(len(y)) % 3
    display = RiskCoverageDisplay.from_estimator(model, X, y, sample_weight=weight)
    scores = [
        f(y, model.predict(X), sample_weight=weight)
        for f in (coverage_score, selective_risk)
    ]
    assert_allclose(np.ravel(display.point_.get_data()), scores)
    assert set(display.target_line_.get_data()[axis]) == set(target.values())
    assert display.name == ObjectiveDisplay.from_estimator(model, X, y).name
    assert display.name == "NoveltyAbstainer"


def test_no_point_for_a_model_that_always_or_never_answers(table):
    for model in (GaussianNB(), ThresholdAbstainer(GaussianNB(), threshold=2)):
        display = RiskCoverageDisplay.from_estimator(model.fit(*table), *table)
        assert display.point_ is display.target_line_ is None


def test_the_band_is_the_exact_interval_and_the_first_rows_do_not_set_the_scale():
    correct = ~np.isin(np.arange(200), [0, *range(191, 200)])
    weight = np.full(200, 7.0)  # Equal weights add no information.
    display = RiskCoverageDisplay.from_predictions(
        correct, -np.arange(200), sample_weight=weight
    )
    x, y = display.band_.get_paths()[0].vertices.T
    assert_allclose([y[x == 1].min(), y[x == 1].max()], binomtest(10, 200).proportion_ci())
    assert display.risk[0] == 1
    assert y.max() < display.ax_.get_ylim()[1] < 0.1
    assert 0.2 < x.min() <= 0.5
    assert display.ax_.get_xlim()[0] <= 0


def test_the_objective_of_good_models_fills_the_axes():
    rng, ax = np.random.default_rng(0), None
    for spread in (0.8, 0.4):  # They are right on about 96% and 97% of the rows.
        confidence = 1 - rng.beta(spread, 8, 5000) / 2
        correct = rng.random(5000) < confidence
        display = ObjectiveDisplay.from_predictions(correct, confidence, ax=ax)
        ax = display.ax_
        bottom, top = ax.get_ylim()
        assert 0.94 < bottom < display.accuracy
        assert 1 <= top < 1.01
        assert 0.45 < ax.get_xlim()[0] < confidence.min()


def test_losses_and_shares_have_their_own_axes_and_the_best_epoch():
    history = {"loss": [9, 5, 3], "held_out_loss": [np.nan, 6, 7], "coverage": [0, 1, 1]}
    display = TrainingDisplay(history=history, best_epoch=2)
    upper, lower = display.plot(quantities=["coverage", "loss"]).axes_
    assert [line.axes for line in display.lines_] == [lower, upper]
    assert upper.lines[1].get_xydata().tolist() == [[2, 6], [3, 7]]
    assert [set(ax.lines[-1].get_xdata()) for ax in (upper, lower)] == [{2}, {2}]
    assert display.plot(upper, quantities=["loss", "coverage"]).axes_ == [upper, lower]
    history["held_out_loss"] = [np.nan] * 3
    assert len(TrainingDisplay(history=history).plot(quantities="loss").ax_.lines) == 1


def test_drift_display():
    monitor = DriftMonitor(coverage=0.8, max_risk=0.1)
    with pytest.raises(ValueError, match="no rows"):
        DriftDisplay.from_monitor(monitor)
    monitor.update([1, 1, 1, 1, -1] * 60).update([0, -1] * 150, [1] * 300)
    display = DriftDisplay.from_monitor(monitor)
    assert_allclose(display.lines_["coverage"].get_xdata(), np.arange(0, 601, 100))
    assert_allclose(display.lines_["coverage"].get_ydata(), [0.8] * 4 + [0.5] * 3)
    assert_allclose(display.lines_["risk"].get_ydata(), [np.nan] * 4 + [1] * 3)
    drawn = {key: line.get_xdata()[0] for key, line in display.alarm_lines_.items()}
    assert drawn == monitor.alarms_
    limits = [line.get_ydata()[0] for ax in display.axes_ for line in ax.lines[1:-1]]
    assert_allclose(limits, [0.75, 0.85, 0.1])
    assert len(DriftDisplay.from_monitor(DriftMonitor(coverage=1).update([1])).axes_) == 1


@pytest.mark.parametrize(("n_independent", "is_broken"), [(200, True), (20, False)])
def test_pooled_periods_are_no_surer_than_their_own_intervals(n_independent, is_broken):
    low, high = binomtest(n_independent // 10, n_independent).proportion_ci()
    period = {"n_rows": 200, "coverage": 1, "expected_risk": 0.1, "max_risk": 0.06}
    period |= {"risk": 0.1, "risk_low": low, "risk_high": high}
    periods = {name: np.full(32, value) for name, value in period.items()}
    periods |= {"start": np.arange(32) * 200, "stop": np.arange(1, 33) * 200}
    assert BacktestDisplay(periods).plot().broken_.tolist() == [is_broken] * 16
