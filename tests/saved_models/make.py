"""Add this release's saved models and public names. It never replaces earlier ones.

Run it with the oldest scikit-learn and with NumPy 1.26. NumPy 1.24 cannot read the pickles
of NumPy 2, and the oldest dependencies must be able to open these files.
"""

import gc
import inspect
import json
import pickle
from functools import partial
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import sklearn
import skops.io

import sklearn_humble as humble
from sklearn_humble import _ensemble
from sklearn_humble._ensemble import members

HERE = Path(__file__).parent


def loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    income, shop = rng.normal(size=n_rows).round(3), rng.integers(24, size=n_rows)
    X = {
        "income": np.where(rng.uniform(size=n_rows) < 0.1, np.nan, income).tolist(),
        "job": rng.choice(["fixed", "part", None], n_rows, p=[0.5, 0.4, 0.1]).tolist(),
        "shop": [f"shop {k}" for k in shop],
        "day": (np.datetime64("2024-01-01") + rng.integers(400, size=n_rows))
        .astype(str)
        .tolist(),
    }
    score = (
        2 * income
        + 2 * (shop % 2)
        - 1
        + np.linspace(-3, 3, n_rows)
        + rng.logistic(size=n_rows)
    )
    X["amount"] = rng.integers(1, 9, n_rows).tolist()
    mood = np.where(score + rng.logistic(size=n_rows) > 0, "steady", "late")
    words = rng.choice(
        ["the", "pay", "is", "a", "bit", "new", "régulier", "now", "and", "then", "said"],
        (n_rows, 4),
    )
    X["note"] = [" ".join([*row, last]) for row, last in zip(words, mood, strict=True)]
    X["when"] = (
        (np.datetime64("2024-01-01") + 600 * seed + np.arange(n_rows)).astype(str).tolist()
    )
    return X, np.where(score > 0, "good", "bad")


@patch.object(_ensemble, "Settings", partial(_ensemble.Settings, hidden=(4,)))
@patch.object(members, "_ROUNDS", (10,))
def small_ensemble(X, y, with_trees):
    with patch.object(members, "_trees_are_affordable", return_value=with_trees):
        model = humble.HumbleEnsembleClassifier(random_state=0).fit(X, y)
    assert (model.weights_["boosting"] > 0) == with_trees
    return model


def fitted_models():
    X, y = loans(450, 0)
    X = pd.DataFrame(X)
    small = {"hidden_layer_sizes": (4,), "n_networks": 2, "max_iter": 15, "random_state": 0}

    def network(**params):
        return humble.HumbleMLPClassifier(**small | params)

    stream = network()
    for _ in range(15):
        stream.partial_fit(X, y, classes=["bad", "good"])
    plain = {"n_networks": 1, "class_loss_weight": 0, "decision": "argmax", "gamma": 0.4}
    risks = {"max_risk": {"good": 0.2, "bad": 0.3}, "delta": None}
    models = {
        "mlp": network(),
        "numbers": network(text_features=None),
        "misses": humble.ThresholdAbstainer(network(), max_miss={"bad": 0.1}, delta=None),
        "amounts": humble.CostAbstainer(network(), cost_matrix=[[0, "amount"], [1, 0]]),
        "cascade": humble.CascadeAbstainer(
            [("cheap", network(max_iter=1)), ("dear", network())], costs=[0, 0.01], cv=2
        ),
        "cross": humble.ThresholdAbstainer(
            network(), max_risk=0.3, calibration="cross", cv=2, random_state=0
        ),
        "monotonic": network(monotonic_cst={"income": 1}),
        "plain": network(**plain),
        "by_class": humble.ThresholdAbstainer(network(), **risks, random_state=0),
        "by_group": humble.ThresholdAbstainer(
            network(), coverage=0.8, by="job", random_state=0
        ),
        "cost": humble.CostAbstainer(network(), cost_matrix=[[0, 3], [1, 0]]),
        "novelty": humble.NoveltyAbstainer(network(), false_alarm_rate=0.2, random_state=0),
    }
    reviewer = humble.ReviewerAbstainer(
        network(), reviewer_model=network(gamma=0), random_state=0
    )
    reviews = np.where(X["job"] == "fixed", y, y[::-1])
    cuts = {"max_miss": {"bad": 0.2}, "max_risk": {"bad": 0.55}, "random_state": 0}
    two_cuts = humble.ThresholdAbstainer(network(time_column=None), **cuts, cv=2)
    return {name: model.fit(X, y) for name, model in models.items()} | {
        "two_cuts": two_cuts.fit(X[150:], y[150:], groups=np.arange(300) // 2),
        "stream": stream,
        "ensemble": small_ensemble(X, y, with_trees=False),
        "ensemble_with_trees": small_ensemble(X, y, with_trees=True),
        "reviewer": reviewer.fit(X, y, reviews),
    }


def save(thing, path):
    path.with_suffix(".pickle").write_bytes(pickle.dumps(thing))
    joblib.dump(thing, path.with_suffix(".joblib"))
    skops.io.dump(thing, path.with_suffix(".skops"))


def save_jobs(folder, network):
    """Save jobs that are still training, and one that has drawn its sample."""
    X, y = loans(200, 2)
    X = pd.DataFrame(X)
    sources = {
        "training_job": {"X": X, "model": sklearn.clone(network)},
        "guesses_job": {"guesses": network.classes_[network.predict_proba(X).argmax(1)]},
    }
    # This one has rows and guesses together, copies, a skip, and a class with a past.
    rows = np.arange(200)
    rows[190:] = np.arange(10)
    sources["both_job"] = {
        "X": X.iloc[rows].reset_index(drop=True),
        "model": sklearn.clone(network),
        "guesses": sources["guesses_job"]["guesses"][rows],
        "classes": ["bad", "good"],
    }
    expected = {}
    for name, source in sources.items():
        job = humble.review.LabellingJob(
            **source, max_error=0.2, delta=1e-3, random_state=0
        )
        job.tell(range(90), y[:90])
        if name == "both_job":
            y = y[rows]
            job.skip([90])
            job.rename_classes({"good": "fine"})
            job.rename_classes({"fine": "good"})
        ask, label = job.ask().tolist(), job.result()["label"].tolist()
        assert ask
        assert (job._plan.certificate is None) == (name != "guesses_job")
        save(job, folder / name)
        expected[name] = {"ask": ask, "label": label, "y": y.tolist()}
    return expected


def save_team(storage, model):
    """Add a paused queue with disputes, a withdrawal and a rename, and a labelling job."""
    X, y = loans(40, 1)
    queue = humble.review.ReviewQueue(
        model, audit={"good": 1, "bad": 1}, random_state=0, storage=storage, name="team"
    )
    queue.route(pd.DataFrame(X))
    for reviewer, n_rows in ("kim", 40), ("lou", 12), ("max", 3):
        ids = queue.claim(reviewer, n_rows)["id"]
        queue.feedback(ids, y[ids if reviewer != "kim" else ids - 1], reviewer=reviewer)
    queue.withdraw([0, 1], reviewer="kim")
    queue.rename_classes({"good": "fine"})
    queue.paused = True

    job = humble.review.LabellingJob(guesses=y, random_state=0, storage=storage, name="job")
    asked = job.ask()
    desk = humble.review.ReviewQueue.open(storage, name="job")
    desk.feedback(asked[:3], y[asked[:3]], reviewer="kim")
    status = queue.status()
    assert status.n_disputed
    assert status.reviewers["n_overturned"].any()
    return {
        "n_disputed": status.n_disputed,
        "reviewers": {name: column.tolist() for name, column in status.reviewers.items()},
        "records": {k: v.astype(str).tolist() for k, v in queue.records().items()},
        "ask": job.ask().tolist(),
    }


def save_database(folder, model):
    """Save a stored queue that has had labels, a correction, a swap and an erasure."""
    X, y = loans(40, 1)
    X, ids = pd.DataFrame(X), np.array([f"{i:04}" for i in range(40)])
    limit = 0.17
    queue = humble.review.ReviewQueue(model, max_risk=limit, audit=0.5, random_state=0)
    queue.route(X[:25], ids[:25], capacity=1)
    routed = queue.set_model(model, version="june").route(X[25:], ids[25:])
    waiting = queue.records(state="waiting")["id"]
    queue.feedback(waiting[:5], ["bad"] * 5, reviewer="kim")
    queue.feedback(waiting[:5], y[waiting[:5].astype(int)], reviewer="lou", replace=True)
    queue.skip(waiting[5:6], reviewer="kim")
    queue.forget(waiting[:1])
    queue.copy_to(folder / "queue.db")
    team = save_team(folder / "queue.db", model)
    gc.collect()  # This closes the connections, and so empties the write-ahead log.
    assert [path.name for path in folder.glob("queue.db*")] == ["queue.db"]
    status = queue.status()
    assert 0 < status.coverage < 1, "Choose a limit that suits the model."
    return {
        "max_risk": limit,
        "team": team,
        "records": {k: v.astype(str).tolist() for k, v in queue.records().items()},
        "status": {k: v for k, v in status.items() if isinstance(v, int | float)},
        "retry": {name: routed[name].tolist() for name in ("id", "answer", "confidence")},
    }


def save_models(folder):
    expected = {"X": loans(40, 1)[0], "scikit-learn": sklearn.__version__}
    X = pd.DataFrame(expected["X"])
    for name, model in (models := fitted_models()).items():
        save(model, folder / name)
        expected[name] = {
            "predict": model.predict(X).tolist(),
            "predict_proba": model.predict_proba(X).round(8).tolist(),
        }
    queue = humble.review.ReviewQueue(
        models["mlp"], max_risk=0.17, audit=0.5, random_state=0
    )
    labels = loans(40, 1)[1]
    queue.route(X)
    queue.feedback(range(30), labels[:30])
    save(queue, folder / "queue")
    queue.feedback(range(30, 40), labels[30:])
    routed = queue.route(X)
    expected["queue"] = {name: routed[name].tolist() for name in ("answer", "audit", "id")}
    expected["y"] = labels.tolist()
    monitor = humble.monitor.DriftMonitor(coverage=0.8, max_risk=0.05)
    save(monitor.update([0, 1, 1, 0, -1] * 100, [0, 1, 1, 0, 1] * 100), folder / "monitor")
    expected["monitor"] = monitor.update([0, -1] * 300, [1, 1] * 300).alarms_
    expected |= save_jobs(folder, models["mlp"])
    expected["database"] = save_database(folder, models["mlp"])
    (folder / "expected.json").write_text(json.dumps(expected))


def public_calls(owner, path):
    """Yield the signature of each public function, class and method of ours."""
    for name in getattr(owner, "__all__", None) or dir(owner):
        thing, full = getattr(owner, name, None), f"{path}.{name}"
        if inspect.ismodule(thing) and owner is humble:
            yield from public_calls(thing, full)
        elif (
            callable(thing)
            and name[0] != "_"
            and thing.__module__.startswith(humble.__name__)
        ):
            parameters = inspect.signature(thing).parameters.values()
            bare = [p.replace(annotation=p.empty) for p in parameters]
            yield f"{full}{inspect.Signature(bare)}"
            if inspect.isclass(thing):
                yield from public_calls(thing, full)


if __name__ == "__main__":
    (folder := HERE / humble.__version__).mkdir()
    save_models(folder)
    calls = sorted(public_calls(humble, humble.__name__))
    (folder / "public_api.txt").write_text("\n".join(calls) + "\n")
