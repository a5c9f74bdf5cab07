import numpy as np

from sklearn_humble import ThresholdAbstainer
from sklearn_humble.report import make_report
from sklearn_humble.review import ReviewQueue
from sklearn_humble.review._store.database import base


def test_a_report_is_the_same_however_its_records_are_cut_into_chunks(storage, monkeypatch):
    rng = np.random.default_rng(0)
    chance = rng.random(300)
    y = (rng.random(300) < chance).astype(int)
    model = ThresholdAbstainer("precomputed", threshold=0.7).fit(chance, y)
    queue = ReviewQueue(model, audit=0.5, random_state=0, storage=storage)
    routed = queue.route(chance, ids=range(300))
    asked = routed["id"][routed["abstained"] | routed["audit"]]
    queue.feedback(asked, y[asked], reviewer="kim")
    whole = make_report(queue).html
    assert "Wrong when given" in whole
    monkeypatch.setattr(base, "ROWS_AT_ONCE", 70)
    assert make_report(queue).html == whole
