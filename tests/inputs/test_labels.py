"""The limit on classes, and the labels' table."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sklearn_humble import HumbleMLPClassifier, NoveltyAbstainer
from sklearn_humble._inputs.labels import MAX_CLASSES, check_class_count, label_table


def test_the_limit_on_classes_is_stated():
    check_class_count(MAX_CLASSES)
    with pytest.raises(ValueError, match="2,001 distinct labels, and at most 2,000"):
        check_class_count(MAX_CLASSES + 1)


@pytest.mark.parametrize(
    "model", [HumbleMLPClassifier(), NoveltyAbstainer(LogisticRegression())]
)
def test_fit_refuses_ids_as_labels(model):
    with pytest.raises(ValueError, match="50,000 distinct labels"):
        model.fit(np.zeros((50_000, 1)), np.arange(50_000))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_narrow_labels_make_room_for_any_marker(dtype):
    assert label_table(np.array([0, 1], dtype), 2**24 + 1).tolist() == [0, 1, 2**24 + 1]
