import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_humble import (
    NoveltyAbstainer,
    ReviewerAbstainer,
    ThresholdAbstainer,
    __version__,
)
from sklearn_humble.report import make_report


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
    assert page.tags.count("tr") < 25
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
    assert page.text.count(odd) == 10  # title, heading, column, classes, by and groups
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


def promises(model, X, y):
    lines = Page(make_report(model, X, y)).lines
    return {k: v for k, v in lines.items() if k.startswith(("At ", "About", "In group"))}


@pytest.mark.parametrize(
    ("limit", "verdict"), [(0.06, "broken"), (0.15, "too few rows to tell"), (0.22, "kept")]
)
def test_the_verdict_on_a_limit(known, limit, verdict):
    model, X, y = known
    model.max_risk = limit
    guarded = NoveltyAbstainer(FrozenEstimator(model)).fit(X, y)
    words = f"At most {limit:.0%} of the answers are wrong"
    assert promises(model, X, y) == {words: [f"{with_range(10, 80)} 10 of 80", verdict]}
    assert list(promises(make_pipeline(guarded), X, y)) == [words]


@pytest.mark.parametrize(
    ("budget", "repeats", "verdict"),
    [(0.8, 1, "too few"), (0.82, 50, "kept"), (0.9, 50, "broken"), (0.7, 50, "broken")],
)
def test_a_budget_has_a_margin(known, budget, repeats, verdict):
    model, X, y = known
    model.coverage = budget
    (line,) = promises(model, pd.concat([X] * repeats), np.tile(y, repeats)).values()
    assert line[1].startswith(verdict)


def test_the_coverage_for_reviewers_is_a_least_share(table):
    X, y = table
    reviews = np.where(np.arange(len(y)) % 2, y, (y + 1) % 3)
    model = ReviewerAbstainer(GaussianNB(), coverage=0.3).fit(X, y, reviews)
    ((words, line),) = promises(model, X, y).items()
    assert words.startswith("At least 30%")
    assert line[1] == "kept"


def test_risks_go_by_the_answer_and_misses_by_the_truth(known):
    model, X, y = known
    model.max_risk, model.max_miss = {"A": 0.1, "b": 0.1}, {"a": 0.5, "B": 0.1}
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
    model = ThresholdAbstainer("precomputed", threshold=0.8, by="shop").fit(X, y)
    model.max_risk = {"x": 0.01, "z": 0.5}
    lines = promises(model, X.assign(shop=["X", "new"] * 50), y)
    assert list(lines.values()) == [
        [f"{with_range(5, 40)} 5 of 40", "broken"],
        ["no answers", "too few rows to tell"],
    ]


def test_the_baseline(known):
    model, X, y = known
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
