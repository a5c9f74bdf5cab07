import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import GaussianNB

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.metrics import aurc
from sklearn_humble.plot import ObjectiveDisplay, RiskCoverageDisplay, TrainingDisplay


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
    assert legend.count("Always abstain") <= 1


def test_matplotlib_is_imported_only_to_draw():
    code = "import sys, sklearn_humble.plot; print('matplotlib' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    )
