import re
import subprocess
import sys
import warnings
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_humble import (
    CostAbstainer,
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    __version__,
)
from sklearn_humble.metrics import abstention_score
from sklearn_humble.report import make_report
from sklearn_humble.report._figures.cases import Cases
from sklearn_humble.report._figures.triage import Accuracy


class Page(HTMLParser):
    """The tags of a report, its text, and the other cells of each line by its first."""

    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(report.html)
        lines = [line.split("\t")[1:] for line in self.text.split("\v")[1:]]
        self.lines = {first: [c.split("\f")[0] for c in rest] for first, *rest in lines}

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.text += {"tr": "\v", "td": "\t", "th": "\t"}.get(tag, "")

    def handle_endtag(self, tag):
        self.text += "\f" * (tag == "tr")

    def handle_data(self, data):
        self.text += data


def with_range(count, total):
    low, high = binomtest(count, total).proportion_ci()
    return f"{count / total:.1%} ({low:.1%} to {high:.1%})".replace("100.0", "100")


@pytest.fixture
def known():
    """Of 50 a, 40 are answered a and 10 b. Of 50 b, 30 are answered b and 20 referred."""
    proba = np.repeat(
        [[0.99, 0.01], [0.1, 0.9], [0.05, 0.95], [0.6, 0.4]], [40, 10, 30, 20], 0
    )
    X, y = pd.DataFrame(proba, columns=["a", "b"]), np.repeat(["a", "b"], 50)
    return ThresholdAbstainer("precomputed", threshold=0.8).fit(X, y), X, y


def test_the_figures(known):
    page = Page(make_report(*known, by=["x", None] * 50))
    assert "answers 80.0% of the cases" in page.text
    assert "10 of 80likely range 6.2% to 21.8%" in page.text
    assert "30.0%wrong if it always answered" in page.text
    assert page.lines["The model is not sure enough"] == ["20", "100%"]
    assert page.lines["20.0%, as it is set"] == [with_range(10, 80), "10"]
    assert page.lines["30.0%"] == ["0% (0% to 5.1%)", "0"]
    assert page.lines["a"][2] == with_range(10, 50)
    assert page.lines["b"][1::2] == [with_range(20, 50), with_range(10, 40)]
    assert page.lines["missing"] == ["50", with_range(10, 50), with_range(5, 40)]


def test_a_label_that_the_model_never_learnt_is_always_wrong(known):
    model, X, y = known
    page = Page(make_report(model, X, ["c"] * 5 + list(y[5:])))
    assert page.lines["c"][2:] == ["100% (47.8% to 100%)", "never given"]


def test_always_answering_gives_no_forbidden_class(known):
    _, X, y = known
    model = ThresholdAbstainer("precomputed", threshold=0, never_answer=["a"]).fit(X, y)
    page = Page(make_report(model, X, y))
    assert "50.0%wrong" in page.text
    assert "never given as an answer\t60" in page.text


def test_any_estimator_inside_containers(make_any, table):
    X, y = table
    search = GridSearchCV(make_pipeline(StandardScaler(), make_any()), {}, cv=2).fit(X, y)
    answered = search.predict(X) != -1
    n_wrong = (search.predict(X) != y)[answered].sum()
    text = Page(make_report(FrozenEstimator(search), X, y)).text
    assert f"{answered.sum()} of 300likely" in text
    assert f"{n_wrong} of {answered.sum()}likely" in text


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_ways_to_give_groups(table, frame):
    X, y = frame({"size": table[0][:, 0], "shop": np.arange(300) % 4}), table[1]
    model = GaussianNB().fit(X, y)
    ways = ["shop", 1, lambda X: X["shop"], X["shop"], list(X["shop"])]
    lines = [Page(make_report(model, X, y, by=by)).lines["3"] for by in ways]
    assert lines == [lines[0]] * 5
    assert lines[0][0] == "75"


def test_many_classes_fit_a_page_and_the_worst_are_on_it():
    y = np.arange(150).repeat(20)
    X = np.eye(150)[np.where(y == 70, 71, y)]
    X[y == 140] = 1 / 150
    model = ThresholdAbstainer("precomputed", threshold=0.5).fit(X, y)
    page = Page(make_report(model, X, y, by=[f"g{k}" for k in y]))
    assert page.tags.count("tr") < 32
    assert page.lines["70"][2] == page.lines["g70"][2] == "100% (83.2% to 100%)"
    assert page.lines["140"][2:] == ["no answers", "never given"]
    assert page.lines["71"][3] == with_range(20, 40)


def test_models_that_answer_nothing_or_all_alike(table):
    silent = ThresholdAbstainer(GaussianNB(), threshold=2).fit(*table)
    reports = [make_report(m, *table) for m in (silent, DummyClassifier().fit(*table))]
    assert "answers none" in Page(reports[0]).text
    assert "None is referred" in Page(reports[1]).text
    reports.append(make_report(silent, table[0][:1], table[1][:1]))
    assert not any(re.search(r"\b(nan|inf)\b", report.html) for report in reports)


def test_names_stay_text(table, tmp_path):
    odd = '<u>é & "x"</table>'
    X = pd.DataFrame(table[0]).add_prefix(odd)
    y = [f"{odd}{k}" for k in table[1]]
    model = NoveltyAbstainer(GaussianNB()).fit(X, y)
    X[f"{odd}0"] = 99
    report = make_report(model, X, y, by=pd.Series(y, name=odd), title=odd + "\ud800")
    page = Page(report)
    assert not {"u", "script", "link", "img"} & set(page.tags)
    assert "<u>" not in report.html
    assert {odd, f"{odd}0", f"{odd}1", f"{odd}2"} <= set(page.lines)
    report.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == report.html


def test_a_notebook_keeps_its_own_styles(known):
    fragment = make_report(*known)._repr_html_()
    assert "<body" not in fragment
    style = re.sub(r"@media[^{]*{", "", re.search("<style>(.*)</style>", fragment, re.S)[1])
    selectors = ",".join(re.findall(r"([^{}]+){", style)).split(",")
    assert all(selector.split()[0] == ".humble-report" for selector in selectors)


def test_bad_input(known):
    model, X, y = known
    for arguments, by, message in [
        ((X, y[1:]), None, "inconsistent numbers"),
        ((X, np.arange(100)), None, "Strings cannot be compared"),
        ((X, y), "region", "'region'"),
        ((X, y), [1, 2], "100 rows, got 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            make_report(model, *arguments, by=by)
    with pytest.raises(TypeError, match="predict_proba"):
        make_report(LinearSVC().fit(X, y), X, y)


def test_it_needs_no_matplotlib():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import sklearn_humble as h;"
        "from sklearn.dummy import DummyClassifier as D; data = [[0], [1]], [0, 1];"
        "h.report.make_report(D().fit(*data), *data)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def promises(model, X, y, **options):
    lines = Page(make_report(model, X, y, **options)).lines
    return {k: v for k, v in lines.items() if k.startswith(("At ", "About", "In group"))}


def fitted_to(X, y, **targets):
    """Return a model with these limits, which decides as the one in `known` does."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = ThresholdAbstainer("precomputed", **targets).fit(X, y)
    model.threshold_ = 0.8
    return model


@pytest.mark.parametrize(
    ("limit", "verdict"), [(0.06, "broken"), (0.15, "too few rows to tell"), (0.22, "kept")]
)
def test_the_verdict_on_a_limit(known, limit, verdict):
    _, X, y = known
    model = fitted_to(X, y, max_risk=limit)
    guarded = NoveltyAbstainer(FrozenEstimator(model)).fit(X, y)
    ((words, line),) = promises(model, X, y).items()
    assert words == f"At most {limit:.0%} of the answers are wrong"
    assert line[0] == f"{with_range(10, 80)} 10 of 80"
    assert line[1].startswith(verdict)
    assert list(promises(make_pipeline(guarded), X, y)) == [words]
    assert "changed by hand" in make_report(model, X, y).html


@pytest.mark.parametrize(("limit", "verdict"), [(0.15, "kept"), (0.11, "broken")])
def test_so_many_cases_as_the_page_says_do_tell(known, limit, verdict):
    _, X, y = known
    model = fitted_to(X, y, max_risk=limit)

    def outcome(repeats):
        (line,) = promises(model, pd.concat([X] * repeats), np.tile(y, repeats)).values()
        return line[1]

    needed = int(re.search(r"about ([\d,]+) cases", outcome(1))[1].replace(",", ""))
    assert outcome(-(-needed // 100)) == verdict
    assert outcome(needed * 8 // 1000).startswith("too few")


@pytest.mark.parametrize(
    ("budget", "repeats", "verdict"),
    [(0.8, 1, "too few"), (0.82, 50, "kept"), (0.9, 50, "broken"), (0.7, 50, "broken")],
)
def test_a_budget_has_a_margin(known, budget, repeats, verdict):
    _, X, y = known
    model = fitted_to(X, y, coverage=budget)
    (line,) = promises(model, pd.concat([X] * repeats), np.tile(y, repeats)).values()
    assert line[1].startswith(verdict)


def test_the_coverage_for_reviewers_is_a_least_share(table):
    X, y = table
    reviews = np.where(np.arange(len(y)) % 2, y, (y + 1) % 3)
    model = ReviewerAbstainer(GaussianNB(), coverage=0.3).fit(X, y, reviews)
    ((words, line),) = promises(model, X + 0.01, y).items()
    assert words.startswith("At least 30%")
    assert line[1] == "kept"


def test_risks_go_by_the_answer_and_misses_by_the_truth(known):
    _, X, y = known
    model = fitted_to(X, y, max_risk={"A": 0.1, "b": 0.1}, max_miss={"a": 0.5, "B": 0.1})
    found = {k: v[0].split(") ")[1] for k, v in promises(model, X, y).items()}
    assert found == {
        "At most 10% of the answers “a” are wrong": "0 of 40",
        "At most 10% of the answers “b” are wrong": "10 of 40",
        "At most 50% of the cases that are truly “a” get a wrong answer": "10 of 50",
        "At most 10% of the cases that are truly “b” get a wrong answer": "0 of 50",
    }
    assert Page(make_report(model, X, y)).lines["b"][3].endswith("limit 10%")


def test_each_group_of_the_model_has_its_promise(known):
    _, X, y = known
    X = X.assign(shop=["x", "z"] * 50)
    misses = {"x": {"a": 0.6}, "z": {"a": 0.3}}
    model = fitted_to(X, y, by="shop", max_risk={"x": 0.01, "z": 0.5}, max_miss=misses)
    lines = promises(model, X.assign(shop=["X", "new"] * 50), y)
    assert list(lines.values()) == [
        [f"{with_range(5, 40)} 5 of 40", "broken"],
        ["no answers", "too few rows to tellit takes 6 checked answers or more"],
        ["no cases", "too few rows to tellit takes 11 such cases or more"],
        [f"{with_range(5, 25)} 5 of 25", "kept"],
    ]


def scores(n_rows, seed):
    """Return calibrated probabilities of a rare class, and labels that follow them."""
    rng = np.random.default_rng(seed)
    chance = rng.beta(0.5, 4, n_rows)
    X = pd.DataFrame({"died": chance, "lived": 1 - chance})
    return X, np.where(rng.random(n_rows) < chance, "died", "lived")


@pytest.mark.filterwarnings("ignore:The class .died. is hardly ever")
def test_the_promise_is_the_one_that_was_fitted():
    model = ThresholdAbstainer("precomputed", max_risk=0.07, delta=0.05).fit(
        *scores(2000, 0)
    )
    model.set_params(max_risk=None, coverage=0.5, delta=None)
    assert list(promises(model, *scores(500, 1))) == ["At most 7% of the answers are wrong"]
    text = Page(make_report(model, *scores(500, 1))).text
    for words in [
        "is a guarantee",
        "delta = 0.05",
        "2,000 calibration",
        f"{model.threshold_:.4g}",
    ]:
        assert words in text
    assert "an aim, not" in Page(make_report(model.fit(*scores(99, 0)), *scores(9, 1))).text


def test_a_weighted_budget_is_judged_by_weight():
    (X, y), (X_new, y_new) = scores(5000, 0), scores(5000, 1)
    model = ThresholdAbstainer("precomputed", coverage=0.5)
    model.fit(X, y, sample_weight=X["died"] + 0.02)
    (line,) = promises(model, X_new, y_new, sample_weight=X_new["died"] + 0.02).values()
    assert line[1] == "kept"
    (line,) = promises(model, X_new, y_new).values()
    assert line[1] == "no verdict"


def test_weights_give_the_shares_of_repeated_rows(known):
    model, X, y = known
    weight = np.arange(100) % 4
    rows, by = np.arange(100).repeat(weight), np.arange(100) % 3
    weighted = make_report(model, X, y, by=by, sample_weight=weight)
    repeated = make_report(model, X.iloc[rows], y[rows], by=by[rows])
    for key in ["a", "b", "0", "1", "2"]:
        first, second = (Page(report).lines[key][1:] for report in (weighted, repeated))
        assert [c.split()[0] for c in first] == [c.split()[0] for c in second]


def test_no_verdict_on_training_rows(table):
    X, y = table
    forest = RandomForestClassifier(10, random_state=0)
    model = ThresholdAbstainer(forest, max_risk=0.3, delta=None, cv=2).fit(X, y)
    page = Page(make_report(model, X, y, baseline=DummyClassifier().fit(X, y)))
    assert "trained on these cases" in page.text.split("What was promised")[0]
    assert not re.search("kept|broken|better than", page.text)
    assert "trained on" not in make_report(model, X + 0.01, y).html


def test_it_opens_with_a_class_that_is_never_found():
    X, y = scores(1000, 0)
    X, y = X[X["died"] < 0.5], y[X["died"] < 0.5]
    model = ThresholdAbstainer("precomputed", threshold=0.7).fit(X, y)
    died, missed = y == "died", model.predict(X) == "lived"
    opening, rest = Page(make_report(model, X, y)).text.split("What was promised")
    assert "“died” are mostly answered wrongly" in opening
    assert f"none right and {(died & missed).sum()} wrong" in opening
    assert "“lived”" not in opening
    assert f"commonest class, “lived”, is wrong in {died.mean():.1%}" in rest


def test_the_answers_of_each_group_and_their_ratios():
    X = np.eye(2)[np.repeat([1, 0, 1, 0, 1], [40, 10, 20, 30, 2])]
    by = np.repeat(["north", "north ", "tiny"], [50, 50, 2])
    model = ThresholdAbstainer("precomputed", threshold=0.5).fit(X, X.argmax(axis=1))
    with pytest.warns(UserWarning, match="differ only in case"):
        text = Page(make_report(model, X, X.argmax(axis=1), by=by)).text
    assert "\t'north'\t20.0% (0.33)\t80.0% (1.00)" in text
    assert "\t'north '\t60.0% (1.00)\t40.0% (0.50)" in text
    assert "\ttiny\t0% (0.00)\t100% (1.25)" in text


@pytest.mark.parametrize(("power", "is_calibrated"), [(1, True), (2, False)])
def test_calibrated_chances_lie_on_the_diagonal(power, is_calibrated):
    X, y = scores(20_000, 0)
    X = pd.DataFrame({"died": X["died"] ** power, "lived": 1 - X["died"] ** power})
    html = make_report(ThresholdAbstainer("precomputed", threshold=0).fit(X, y), X, y).html
    svg = html.split('aria-label="Calibration')[1].split("</svg>")[0]
    x0, y0, x1, y1 = map(float, re.search(r'"M(\S+),(\S+)L(\S+),(\S+)"', svg).groups())
    x, y = np.array(re.findall(r'cx="(\S+)" cy="(\S+)"', svg), dtype=float).T
    assert (abs(np.interp(x, [x0, x1], [y0, y1]) - y).max() < 5) == is_calibrated


def test_the_gamma_that_the_user_gave_counts(small, table):
    X, y = table
    given = ThresholdAbstainer(small(gamma=0.9), threshold=0.5).fit(X, y)
    plain = ThresholdAbstainer(GaussianNB(), threshold=0.5).fit(X, y)
    for model, baseline in [(given, plain), (plain, given)]:
        assert "a referral 90%" in make_report(model, X + 1, y, baseline=baseline).html


def test_a_model_with_costs_is_compared_by_them():
    X, y = scores(3000, 0)
    model = CostAbstainer("precomputed", cost_matrix=[[0, 20], [1, 0]], abstain_cost=2).fit(
        X
    )
    other = ThresholdAbstainer("precomputed", threshold=0).fit(X)
    page = Page(make_report(model, X, y, baseline=other))
    wrong = other.predict(X) != y
    costs = -model.score(X, y), np.mean(wrong * np.where(y == "died", 20, 1))
    assert page.lines["Cost of a case"][:2] == [f"{cost:.2f}" for cost in costs]
    assert f"better than the baseline, by {costs[1] - costs[0]:.2f} a case" in page.text
    assert "worse than" in Page(make_report(other, X, y, baseline=model)).text


def test_the_baseline(known):
    _, X, y = known
    model = ThresholdAbstainer("precomputed", threshold=0.8, gamma=0.7).fit(X, y)
    other = ThresholdAbstainer("precomputed", threshold=0, abstain_label="?").fit(X, y)
    page = Page(make_report(model, X, np.char.upper(y), baseline=other))
    assert "better than the baseline, by 14.0 points" in page.text
    assert page.lines["Score"][:2] == ["84.0%", "70.0%"]
    assert "worse than" in Page(make_report(other, X, y, baseline=model)).text
    assert "no clear difference" in Page(make_report(model, X, y, baseline=model)).text
    with pytest.raises(TypeError, match=r"fitted classifier, got GaussianNB"):
        make_report(model, X, y, baseline=GaussianNB())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_error_over_time(frame):
    days = (np.datetime64("2024-01-01") + np.arange(100)[::-1]).astype("datetime64[ms]")
    X, y = frame({"day": days}), np.arange(100) < 10
    model = DummyClassifier().fit(X, y)
    page = Page(make_report(model, X, y))
    assert page.lines["1. 2024-01-01 to 2024-02-19"] == ["0%", "0% (0% to 7.1%)"]
    assert page.lines["2. 2024-02-20 to 2024-04-09"][1] == with_range(10, 50)
    assert f"with sklearn-humble {__version__}" in page.text
    shuffled = frame({"day": np.random.default_rng(0).permutation(days)})
    assert "over time" not in make_report(model, shuffled, y).html


def test_names_are_shown_as_written_and_told_apart(known):
    title = "تصمیم\u200cها\u00a0۱"  # noqa: RUF001
    by = [f"{'x' * 40}{k}{'x' * 40}" for k in (1, 2)] + [1, "1"]
    page = Page(make_report(*known, by=by * 25, title=title))
    assert page.text.count(title) == 2
    assert {*by[:2], "1", "'1'"} <= set(page.lines)


def test_no_verdict_where_the_costs_lack_a_class():
    X, y = scores(300, 0)
    model = CostAbstainer("precomputed", cost_matrix=[[0, 20], [1, 0]]).fit(X)
    text = Page(make_report(model, X, ["moved", *y[1:]], baseline=model)).text
    assert "no verdict, because the costs do not cover" in text


def test_dates_keep_their_zone():
    days = pd.date_range("2024-01-01", periods=200, tz="Europe/Berlin")
    for X in [pd.DataFrame({"day": days}), pd.DataFrame({"x": np.ones(200)}, index=days)]:
        y = np.arange(200) % 3 == 0
        lines = Page(make_report(DummyClassifier().fit(X, y), X, y)).lines
        assert {"1. 2024-01-01 to 2024-02-19", "4. 2024-05-30 to 2024-07-18"} <= set(lines)


def test_the_three_zones_and_the_accuracy_of_each_cut():
    """Of 40 ill, 2 are ruled out, 8 referred and 30 ruled in. Of 160 well: 100, 50, 10."""
    counts = [2, 8, 30, 100, 50, 10]
    chance = np.repeat([0.05, 0.4, 0.9, 0.01, 0.6, 0.95], counts)
    X = pd.DataFrame({"ill": chance, "well": 1 - chance})
    y = np.repeat(["ill", "well"], [40, 160])
    model = ThresholdAbstainer("precomputed", threshold=0.8).fit(X)
    page = Page(make_report(model, X, y))
    assert page.lines["Ruled out"] == ["1.0% to 5.0%", "102", "2", with_range(2, 102)]
    assert page.lines["Referred"] == ["40.0% to 60.0%", "58", "8", with_range(8, 58)]
    assert page.lines["Ruled in"] == ["90.0% to 95.0%", "40", "30", with_range(30, 40)]
    for measure, cuts in {
        "Sensitivity": [(38, 40), (30, 40)],
        "Specificity": [(100, 160), (150, 160)],
        "Positive predictive value": [(38, 98), (30, 40)],
        "Negative predictive value": [(100, 102), (150, 160)],
    }.items():
        (line,) = (cells for name, cells in page.lines.items() if name.startswith(measure))
        assert line == [f"{with_range(k, n)}{k} of {n}" for k, n in cuts]


def test_more_classes_have_no_zones(table, known):
    assert "Sensitivity" not in make_report(GaussianNB().fit(*table), *table).html
    model, X, y = known
    assert "Sensitivity" not in make_report(model, X, ["c", *y[1:]]).html


@pytest.fixture(scope="module")
def clinic():
    """A limit on misses, a model that always answers, and new rows."""
    X, y = scores(4000, 0)
    model = ThresholdAbstainer("precomputed", max_miss={"died": 0.05}).fit(X, y)
    return model, ThresholdAbstainer("precomputed", threshold=0).fit(X), *scores(12_000, 1)


def test_a_limit_on_misses_is_judged_by_the_misses(clinic):
    model, plain, X, y = clinic
    page = Page(make_report(model, X, y, baseline=plain))
    assert "better than the baseline, by what was asked" in page.text
    assert "Score" not in page.lines
    misses = [np.mean(m.predict(X)[y == "died"] == "lived") for m in (model, plain)]
    line = page.lines["At most 5% of the cases that are truly “died” get a wrong answer"]
    assert line[:2] == [f"{miss:.1%}" for miss in misses]
    assert "Read this first" not in page.text
    assert "worse than" in Page(make_report(plain, X, y, baseline=model)).text


def test_within_the_limits_the_model_that_answers_more_is_better(clinic):
    *_, X, y = clinic
    model = fitted_to(*scores(4000, 0), max_miss={"died": 0.45})  # It misses about 39%.
    timid = ThresholdAbstainer("precomputed", threshold=0.999).fit(X)
    assert "better than" in Page(make_report(model, X, y, baseline=timid)).text
    few = Page(make_report(model, X[:300], y[:300], baseline=timid)).text
    assert "no verdict, because this model answers more" in few
    lived = y == "lived"
    assert "no verdict" in make_report(model, X[lived], y[lived], baseline=timid).html


def test_on_a_budget_the_model_that_errs_less_is_better(clinic):
    _, plain, X, y = clinic
    model = ThresholdAbstainer("precomputed", coverage=0.8).fit(*scores(4000, 0))
    timid = ThresholdAbstainer("precomputed", threshold=0.999).fit(X)
    for baseline, why in [(plain, "errs less, by"), (timid, "baseline breaks a limit")]:
        text = Page(make_report(model, X, y, baseline=baseline)).text
        assert re.search(f"better than the baseline[^.]*{why}", text)


def test_without_a_price_no_gamma_is_made_up(clinic):
    _, plain, X, y = clinic
    model = ThresholdAbstainer("precomputed", threshold=0.8).fit(X)
    text = Page(make_report(model, X, y, baseline=plain)).text
    assert not re.search("Score|better than|worse than", text)
    gamma = float(re.search(r"referral is worth more than (\S+)%", text)[1]) / 100
    ours, theirs = (abstention_score(y, m.predict(X), gamma=gamma) for m in (model, plain))
    assert ours == pytest.approx(theirs, abs=2e-4)


def test_without_a_price_a_model_is_better_only_if_it_gives_up_nothing(known):
    model, X, y = known
    always_a = DummyClassifier(strategy="constant", constant="a").fit(X, y)
    # The model is right more often and wrong less often, but it alone misses an "a".
    assert "depends on" in Page(make_report(model, X, y, baseline=always_a)).text
    rows = np.r_[:40, 50:100]
    text = Page(make_report(model, X.iloc[rows], y[rows], baseline=always_a)).text
    assert "better than the baseline, whatever" in text


def test_the_misses_in_each_group(clinic):
    model, _, X, y = clinic
    is_missed = (y == "died") & (model.predict(X) == "lived")
    sex = np.where(is_missed | (np.arange(len(y)) % 8 == 0), "women", "men")
    sex[np.flatnonzero(is_missed)[:20]] = "men"
    text = Page(make_report(model, X, y, by=sex)).text
    for name, mark in [("women", "above 5% "), ("men", "")]:
        k, n = is_missed[sex == name].sum(), (y == "died")[sex == name].sum()
        assert f"\t{name}\t{mark}{with_range(k, n)} {k:,} of {n:,}" in text


def test_another_cut_gives_what_the_page_says(clinic):
    model, _, X, y = clinic
    lines = Page(make_report(model, X, y)).lines
    cuts = [name for name in lines if name.startswith("From ")]
    assert len(cuts) == 6
    for name in cuts:
        is_called = X["died"] >= float(name[5:-1]) / 100
        assert lines[name][0] == with_range(is_called[y == "died"].sum(), sum(y == "died"))


def test_copies_within_a_group_change_no_range(clinic):
    model, plain, X, y = clinic
    X, y, by = X[:600], y[:600], np.arange(600) % 3
    pages = []
    for rows in (np.arange(600), np.tile(np.arange(600), 4)):
        options = {"by": by[rows], "baseline": plain, "groups": rows}
        text = Page(make_report(model, X.iloc[rows], y[rows], **options)).text
        pages.append(text.split("What other cuts would give"))
    for once, copied in zip(*pages, strict=True):
        once, copied = (
            re.findall(r"(?:\(|range )([\d.]+)% to ([\d.]+)%", t) for t in (once, copied)
        )
        assert len(once) > 10
        assert once == copied
    once, copied = (re.findall(r"\(.([\d.]+) to .([\d.]+)\)", page[0]) for page in pages)
    assert len(once) == 3
    assert np.array(once, float) == pytest.approx(np.array(copied, float), abs=0.7)


def test_the_ranges_hold_for_patients_with_several_visits():
    """A tenth of the ill visits are missed, and those come from a few patients."""
    rng, held = np.random.default_rng(0), {"patients": 0, "visits": 0}
    model = ThresholdAbstainer("precomputed", threshold=0.8).fit(np.eye(2), [0, 1])
    for _ in range(200):
        patient = np.arange(300).repeat(rng.integers(1, 12, 300))
        y = (rng.random(300) < 0.2).astype(int)[patient]
        is_hard = (rng.random(300) < 0.125)[patient] & (rng.random(len(y)) < 0.8)
        X = np.eye(2)[y * ~is_hard]
        for unit, groups in {"patients": patient, "visits": None}.items():
            cases = Cases(model, X, y, None, groups)
            found = Accuracy.of(cases, cases.decisions.codes == 1).sensitivity
            held[unit] += found.low <= 0.9 <= found.high
    assert held["patients"] >= 186
    assert held["visits"] < 160


def test_bad_groups(known):
    for groups, message in [([1, 2], "100 rows, got 2"), (["x"] * 100, "got only 'x'")]:
        with pytest.raises(ValueError, match=message):
            make_report(*known, groups=groups)


def test_a_guarantee_on_groups_is_judged_with_each_group_alike():
    X, y = scores(4000, 0)
    model = ThresholdAbstainer("precomputed", max_miss={"died": 0.2}, random_state=0)
    model.fit(X, y, groups=np.arange(4000) // 2)
    # Of 100 patients who died, the one who was missed came 99 times, and the others once.
    X = pd.DataFrame({"died": np.repeat([0.0, 0.9], 99), "lived": np.repeat([1, 0.1], 99)})
    y, patient = ["died"] * 198, [0] * 99 + list(range(1, 100))
    (line,) = promises(model, X, y, groups=patient).values()
    assert line == [with_range(1, 100).replace("(0.0%", "(0.03%"), "kept"]
    (line,) = promises(model, X, y).values()
    assert line[1] == "no verdict"


def test_a_class_that_is_ruled_in_below_one_half_counts_as_answered():
    X, y = scores(2000, 0)
    cuts = {"died": 0.2, "lived": 0.97}
    model = ThresholdAbstainer("precomputed", threshold=cuts).fit(X, y)
    lines, is_in = Page(make_report(model, X, y)).lines, X["died"] >= 0.2
    assert lines["Ruled in"][3] == with_range((y[is_in] == "died").sum(), is_in.sum())
    assert any(name.startswith("From ") for name in lines)


def test_a_model_that_answers_nothing_is_not_called_better(known):
    baseline, X, y = known
    with pytest.warns(UserWarning, match="No threshold can be certified"):
        silent = ThresholdAbstainer("precomputed", max_risk=0.001).fit(X, y)
    text = Page(make_report(silent, X, y, baseline=baseline)).text
    assert "The model answers none of these cases, so it can break no limit" in text
    assert "no verdict, because the baseline breaks a limit, and this model answers" in text


def test_false_alarms_that_were_asked_for_are_no_failure_but_ruling_nobody_out_is():
    rng = np.random.default_rng(0)
    chance = pd.Series(rng.beta(1, 6, 4000), name="ill")
    y = np.where(rng.random(4000) < chance, "ill", "well")
    limits = {"max_miss": {"ill": 0.01}, "max_risk": {"ill": 0.7}}
    model = ThresholdAbstainer("precomputed", **limits).fit(chance, y)
    answers = model.predict(chance)[y == "well"]
    assert np.sum(answers == "ill") > np.sum(answers == "well") > 0
    text = Page(make_report(model, chance, y)).text
    assert "mostly answered wrongly" not in text
    assert "never rules" not in text
    high = chance > 0.1
    assert "never rules “ill” out" in Page(make_report(model, chance[high], y[high])).text
