"""A rare outcome: rule out below one cut on its risk, and rule in above another."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, ndtri
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_humble import (
    CascadeAbstainer,
    CostAbstainer,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    decide,
)
from sklearn_humble._wrapping.nesting import limits_of, targets_of
from sklearn_humble.inspection import explain

LIMITS = {"max_miss": {"ill": 0.05}, "max_risk": {"ill": 0.75}}


def chance_of(marker):
    """6% are ill, and 0.4% have a chance above a half."""
    return expit(1.25 * marker - 3.37)


def patients(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    marker = rng.normal(size=n_rows)
    chance = pd.Series(chance_of(marker), name="ill")
    return marker[:, None], chance, np.where(rng.random(n_rows) < chance, "ill", "well")


X, CHANCE, y = patients(10_000)
POPULATION = pd.Series(chance_of(ndtri((np.arange(20_000) + 0.5) / 20_000)), name="ill")
GRID = pd.Series([0.01, 0.1, 0.2, 0.3, 0.5, 0.6, 0.9], name="ill")


def initials(answers):
    return "".join(answer[0] for answer in answers)


def fixed(threshold, **params):
    return ThresholdAbstainer("precomputed", threshold=threshold, **params).fit(CHANCE, y)


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        ({"ill": 0.2, "well": 0.97}, "waiiiii"),
        ({"ill": 0.2, "well": 0.6}, "wwiiiii"),  # The cuts cross, and the low one wins.
        ({"ill": 0.2}, "wwiiiii"),
        ({"ill": 0.8, "well": 0.35}, "wwwwwwi"),
        ({"ill": 0.2, "well": 0.3}, "wwwwiii"),  # Both are low, so the likelier wins.
        ({"ill": -np.inf, "well": 0.97}, "waaaiii"),
        (0.2, "wwwwiii"),  # One number is no class's own threshold.
    ],
)
def test_fixed_cuts(threshold, expected):
    assert initials(fixed(threshold).predict(GRID)) == expected
    assigned = fixed(0.9)
    assigned.threshold_ = threshold
    assert initials(pickle.loads(pickle.dumps(assigned)).predict(GRID)) == expected


def test_a_low_cut_beside_a_class_that_is_never_answered():
    assert initials(fixed({"ill": 0.2}, never_answer=["well"]).predict(GRID)) == "aaiiiii"
    model = fixed({"ill": 0.2, "well": 0.85}, never_answer=["ill"])
    assert initials(model.predict(GRID)) == "wwaaaaa"


def true_rates(model):
    """Return the share of the ill that are missed and found, and each answer's risk."""
    answers, p = model.predict(POPULATION), POPULATION.to_numpy()
    out, in_ = p[answers == "well"], p[answers == "ill"]
    risk_in, risk_out = (1 - in_).sum() / max(len(in_), 1), out.sum() / max(len(out), 1)
    return out.sum() / p.sum(), in_.sum() / p.sum(), risk_in, risk_out


@pytest.mark.filterwarnings("ignore:For predicted class 'ill'")
def test_both_limits_hold_and_the_upper_cut_finds_most_that_it_could():
    model = ThresholdAbstainer("precomputed", **LIMITS)
    rates = [true_rates(model.fit(*patients(10_000, seed)[1:])) for seed in range(60)]
    missed, found, risk, _ = np.transpose(rates)
    # Without the guarantee, three draws in four break one of the limits.
    assert np.sum((missed > 0.05) | (risk > 0.75)) <= binom.ppf(0.99, 60, 0.1)
    p = POPULATION.to_numpy()[::-1]
    n_best = np.sum(p.cumsum() >= 0.25 * np.arange(1, len(p) + 1))
    assert found.mean() >= 0.7 * p[:n_best].sum() / p.sum()


@pytest.mark.filterwarnings("ignore:.*leave it out of the dict")
@pytest.mark.parametrize("delta", [0.1, None])
@pytest.mark.parametrize(
    "limits",
    [
        LIMITS,
        {"max_risk": {"ill": 0.8}},
        {"max_risk": {"ill": 0.8, "well": 0.02}},
        {"max_risk": {"ill": 0.8, "well": 0.2}},  # Alone, "well" would take every row.
        {"max_risk": {"ill": 0.8, "well": 0.99}},
        {"max_risk": {"ill": 0.9}, "max_miss": {"ill": 0.5}},
    ],
)
def test_the_cuts_never_cross_and_the_operating_point_is_that_of_predict(limits, delta):
    model = ThresholdAbstainer("precomputed", delta=delta, **limits).fit(CHANCE, y)
    cuts, answers = model.threshold_, model.predict(CHANCE)
    assert 1 - cuts["well"] <= cuts["ill"] + 1e-15 < 0.3
    assert_array_equal(answers == "ill", cuts["ill"] <= CHANCE)
    assert_array_equal(answers == "well", cuts["well"] <= 1 - CHANCE)
    for label, risk in limits["max_risk"].items():
        assert np.mean(y[answers == label] != label) <= risk
    answered, point = answers != "abstain", model.operating_point_
    assert point.coverage == pytest.approx(answered.mean())
    assert point.risk == pytest.approx(np.mean((answers != y)[answered]))


@pytest.mark.filterwarnings("ignore:The class 'ill'")
@pytest.mark.parametrize("max_risk", [0.75, {"ill": 0.5}, {"well": 0.2}])
def test_no_other_limit_answers_below_a_half(max_risk):
    model = ThresholdAbstainer("precomputed", max_risk=max_risk, delta=None).fit(CHANCE, y)
    assert CHANCE[model.predict(CHANCE) == "ill"].min() >= 0.5


@pytest.mark.filterwarnings("ignore:.*leave it out of the dict")
def test_a_low_cut_of_the_common_class_keeps_the_limit_on_the_rare_one():
    chance = 1 - CHANCE.rename("well") / 4 - 0.75  # Every row looks ill.
    limits = {"max_risk": {"well": 0.99}, "max_miss": {"ill": 0.1}}
    answers = ThresholdAbstainer("precomputed", **limits).fit(chance, y).predict(chance)
    assert 0.05 < np.mean(answers[y == "ill"] == "well") <= 0.1


@pytest.mark.filterwarnings("ignore:The class 'ill'")
def test_a_class_that_is_left_out_uses_up_no_delta():
    alone = ThresholdAbstainer("precomputed", max_risk={"well": 0.02}).fit(CHANCE, y)
    assert len(limits_of(alone)) == 1
    assert alone.operating_point_.never_referred == ["ill"]
    likely_well = CHANCE < 0.5
    one_class = ThresholdAbstainer("precomputed", max_risk=0.02)
    one_class.fit(CHANCE[likely_well], y[likely_well])
    assert alone.threshold_ == {"ill": 0.5, "well": one_class.threshold_}


@pytest.mark.filterwarnings("ignore:The class .well.")
def test_a_placeholder_is_named():
    model = ThresholdAbstainer("precomputed", max_risk={"ill": 0.99})
    with pytest.warns(UserWarning, match="answering every row .* leave it out"):
        model.fit(CHANCE, y)


def test_each_group_has_its_own_cuts():
    table = pd.DataFrame({"ill": CHANCE, "site": np.arange(10_000) % 2})
    risks = {0: {"ill": 0.8}, 1: 0.03}
    model = ThresholdAbstainer("precomputed", max_risk=risks, by="site").fit(table, y)
    new = pd.DataFrame({"ill": 0.3, "site": [0, 1, 2]})
    assert initials(model.predict(new)) == "iaa"
    assert initials(fixed({"ill": 0.2}).retune(CHANCE).predict(GRID)) == "wwiiiii"


@pytest.mark.parametrize(
    "nest",
    [
        lambda rule: rule,
        lambda rule: rule.set_params(calibration="cross"),
        lambda rule: make_pipeline(StandardScaler(), rule),
        lambda rule: GridSearchCV(rule, {}, cv=2),
        lambda rule: NoveltyAbstainer(rule, random_state=0),
    ],
)
def test_decide_and_explain_follow_a_low_cut(nest):
    limits = LIMITS | {"max_risk": {"ill": 0.85}}
    rule = ThresholdAbstainer(LogisticRegression(), cv=2, random_state=0, **limits)
    model, rows = nest(rule).fit(X, y), np.array([[-2], [0.3], [2]])
    columns = decide(model, rows)
    assert initials(columns["answer"]) == initials(model.predict(rows)) == "wai"
    assert columns["reason"].tolist() == ["", "unsure", ""]
    assert columns["confidence"][2] == columns["probability_2"][2] < 0.5
    assert explain(model, rows, X[:20]).factors["toward"][2] == "ill"


def test_another_confidence_says_that_it_has_no_low_cut():
    model = ThresholdAbstainer("precomputed", confidence="margin", delta=None, **LIMITS)
    with pytest.warns(UserWarning, match='only with confidence="max_proba"'):
        model.fit(CHANCE, y)


@pytest.mark.parametrize(
    "wrap",
    [
        CostAbstainer,
        lambda inner: CostAbstainer(NoveltyAbstainer(make_pipeline(inner))),
        lambda inner: CostAbstainer(FrozenEstimator(inner.fit(X, y))),
        lambda inner: ThresholdAbstainer(inner, coverage=0.8),
        lambda inner: ThresholdAbstainer(inner, max_risk=0.1, calibration="cross"),
        lambda inner: CascadeAbstainer([("a", inner)]),
        lambda inner: ReviewerAbstainer(inner, reviewer_model=FrozenEstimator(inner)),
    ],
)
def test_a_rule_around_a_limit_refuses_to_drop_it(wrap):
    model = wrap(ThresholdAbstainer(LogisticRegression(), max_miss={"ill": 0.2}))
    with pytest.raises(ValueError, match=r"limit max_miss=\{'ill': 0.2\} .* not hold"):
        model.fit(X[:2000], y[:2000])


@pytest.mark.parametrize("target", [{}, {"gamma": 0.8}, {"coverage": 0.95}])
def test_a_target_that_misses_most_of_a_rare_class_says_so(target):
    with pytest.warns(UserWarning, match=r"'ill' is .* [6-9]\d% .* max_miss=\{'ill'"):
        ThresholdAbstainer(LogisticRegression(), random_state=0, **target).fit(X, y)
    ThresholdAbstainer(LogisticRegression(), gamma=0.97, random_state=0).fit(
        X, y
    )  # It misses few.


@pytest.mark.filterwarnings("ignore:The class 'ill'")
def test_a_warning_says_which_answers_are_not_given():
    model = ThresholdAbstainer("precomputed", max_risk={"ill": 0.01, "well": 0.02})
    with pytest.warns(UserWarning, match="no row is answered with 'ill'") as caught:
        model.fit(CHANCE, y)
    assert not any("every row" in str(warning.message) for warning in caught)


def test_thresholds_are_readable_and_a_blind_guess_is_still_abstained_on():
    model = ThresholdAbstainer("precomputed", max_miss={"ill": 0.05}).fit(CHANCE, y)
    assert model.threshold_["ill"] == model.operating_point_.threshold["ill"] == 0.5
    assert initials(model.predict([0.5, 0.5000001])) == "ai"
    assert ThresholdAbstainer("precomputed", coverage=1).fit(CHANCE).threshold_ == 0.5
    always_right = FrozenEstimator(
        LogisticRegression(C=1e6).fit([[-1], [1]], [False, True])
    )
    cascade = CascadeAbstainer([("a", always_right)], gamma=0.51).fit(X, X[:, 0] > 0)
    assert cascade.thresholds_ == {"a": 0.5}
    assert not limits_of(cascade).overridden


def as_in_format_4(model, **changes):
    state = model.__getstate__() | changes | {"_format_version": 4}
    del state["_low_class"], state["gamma"]
    old = ThresholdAbstainer.__new__(ThresholdAbstainer)
    old.__setstate__(state)
    return old


def test_a_saved_rule_gets_no_low_cut():
    low = {"ill": 0.2, "well": 0.97}
    for old in as_in_format_4(fixed(low)), as_in_format_4(fixed(0.9), threshold_=low):
        assert initials(old.predict(GRID)) == "waaaiii"
        assert (old.threshold_, old.gamma) == ({"ill": 0.5, "well": 0.97}, None)
    model = ThresholdAbstainer("precomputed", max_risk={"ill": 0.8, "well": 0.02})
    assert targets_of(as_in_format_4(model.fit(CHANCE, y))) == {"max_risk": {"well": 0.02}}


@pytest.mark.parametrize(
    "hold",
    [
        lambda p: (1 - p).tolist(),
        lambda p: (1 - p).to_numpy()[:, None],
        lambda p: (1 - p).rename("health").to_frame(),
        lambda p: p.rename("ILL").astype("Float64").set_axis(p.index[::-1]),
        lambda p: pl.Series("ill", p.to_numpy()),
        lambda p: pl.DataFrame({"ill": p.to_numpy()}),
    ],
)
def test_one_column_is_the_chance_of_its_name_or_of_the_second_class(hold):
    both = pd.DataFrame({"ill": CHANCE, "well": 1 - CHANCE})
    expected = ThresholdAbstainer("precomputed", **LIMITS).fit(both, y).predict(both)
    model = ThresholdAbstainer("precomputed", **LIMITS).fit(hold(CHANCE), y)
    assert_array_equal(model.predict(hold(CHANCE)), expected)
    assert_allclose(model.predict_proba(hold(CHANCE)), both, atol=1e-15)


def test_one_column_beside_costs():
    table = pd.DataFrame({"amount": [1.0, 100], "risk": 0.1})
    costs = [[0, 1], ["amount", 0]]
    model = CostAbstainer("precomputed", cost_matrix=costs, abstain_cost=5).fit(table)
    assert model.predict(table).tolist() == [0, 1]


def test_one_column_that_cannot_be_right_is_refused():
    model = ThresholdAbstainer("precomputed", **LIMITS)
    with pytest.raises(ValueError, match=r"second class, 'well'.*name='ill'"):
        model.fit(CHANCE.to_numpy(), y)
    with pytest.raises(ValueError, match=r"between 0 and 1, got \d.* percentages"):
        model.fit(100 * CHANCE, y)
    with pytest.raises(ValueError, match="chance of 'ill' as in fit, got 'well'"):
        model.fit(CHANCE, y).predict(GRID.rename("well"))


def test_the_advice_for_a_booster():
    class Booster:
        def predict(self, X): ...

    with pytest.raises(
        TypeError, match=r'as X, to ThresholdAbstainer."precomputed"'
    ) as error:
        ThresholdAbstainer(FrozenEstimator(Booster())).fit(X, y)
    assert "Calibrated" not in str(error.value)


def test_a_list_of_numpys_strings_gives_plain_keys():
    model = ThresholdAbstainer("precomputed", **LIMITS).fit(CHANCE, list(y))
    assert set(map(type, model.threshold_)) == {str}


def test_too_few_of_the_ill_get_a_limit_that_they_allow():
    chance = pd.Series(np.linspace(0.01, 0.99, 40), name="ill")
    outcome = np.where(chance > 0.5, "ill", "well")
    model = ThresholdAbstainer("precomputed", max_miss={"ill": 0.05})
    message = r"there are 20.*allow max_miss=0.11. So no row is answered with 'well'"
    with pytest.warns(UserWarning, match=message):
        model.fit(chance, outcome)
    model.set_params(max_miss={"ill": 0.11}).fit(chance, outcome)
    assert model.predict([0.01]) == "well"


def test_a_table_too_small_for_a_low_cut_is_pointed_to_the_plain_rule():
    chance = pd.Series(
        np.r_[np.linspace(0.8, 0.9, 5), np.linspace(0.01, 0.2, 195)], name="ill"
    )
    outcome = np.where(chance > 0.5, "ill", "well")
    model = ThresholdAbstainer("precomputed", max_risk={"ill": 0.55})
    with pytest.warns(UserWarning, match="can also certify max_risk=0.5,"):
        model.fit(chance, outcome)
    model.set_params(max_risk={"ill": 0.5}).fit(chance, outcome)
    assert model.predict([0.9]) == "ill"
