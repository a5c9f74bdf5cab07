import pytest

from sklearn_humble.metrics import abstention_confusion_matrix, abstention_report

TRUE, PRED = list("aabbc"), ["a", "abstain", "a", "b", "abstain"]


def test_confusion_matrix():
    matrix = abstention_confusion_matrix(TRUE, PRED)
    assert matrix.tolist() == [[1, 0, 0, 1], [1, 1, 0, 0], [0, 0, 0, 1]]
    chosen = abstention_confusion_matrix(
        TRUE, PRED, labels=["c", "b"], sample_weight=range(5)
    )
    assert chosen.tolist() == [[0, 0, 4], [0, 3, 0]]


def test_report_as_dict():
    report = abstention_report(TRUE, PRED, gamma=0.5, output_dict=True)
    assert report["b"] == {
        "coverage": 1,
        "selective_risk": 0.5,
        "objective": 0.5,
        "support": 2,
    }
    assert list(report["overall"].values()) == pytest.approx([0.6, 1 / 3, 0.6, 5])


def test_labels_stay_text():
    labels = ["overall", "two\nlines", "{0}%s"]
    names = [line.split()[0] for line in abstention_report(labels, labels).splitlines()[1:]]
    assert names == ["overall", r"'two\nlines'", "{0}%s", "overall_"]


def test_boolean_classes_keep_their_names():
    report = abstention_report([True, False], [1, -1], output_dict=True)
    assert list(report) == ["False", "True", "overall"]
