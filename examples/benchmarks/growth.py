"""How time and memory grow with the data, on one thread.

Run as: python examples/benchmarks/growth.py [the names of some measures]
"""

import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from sklearn_humble import HumbleMLPClassifier, NoveltyAbstainer
from sklearn_humble.datasets import load_noisy_digits
from sklearn_humble.metrics import augrc, aurc, risk_coverage_curve

rng = np.random.default_rng(0)


def seconds(function: Callable[..., Any], *args: Any, repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(function: Callable[..., Any], *args: Any) -> int:
    """Return the most memory that the call holds at once, beyond its arguments."""
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = rng.normal(size=(n_rows, 50))
    return X, X.reshape(n_rows, 5, -1).sum(axis=2).argmax(axis=1)  # Every column counts.


def dense_rows() -> None:
    (X, y), model = table(500_000), HumbleMLPClassifier(max_iter=1, warmup_epochs=0)
    ratio = seconds(model.fit, X, y) / seconds(model.fit, X[:50_000], y[:50_000])
    print(f"An epoch, 500,000 rows over 50,000: {ratio:.1f}")
    for name, call in {"fit": (model.fit, X, y), "predict": (model.predict, X)}.items():
        print(f"Extra memory of {name} over the float32 data: ", end="")
        print(f"{peak_bytes(*call) / (4 * X.size):.2f}")


def million_rows() -> None:
    X, y = table(1_000_000)
    model, y = HumbleMLPClassifier(random_state=0), np.where(rng.random(len(y)) < 0.2, 0, y)
    tenth, start = (
        seconds(model.fit, X[:100_000], y[:100_000], repeats=1),
        time.perf_counter(),
    )
    peak = peak_bytes(model.fit, X, y)
    ratio = (time.perf_counter() - start) / tenth
    print(f"A default fit on a million rows: {ratio:.1f} times that on 100,000, ", end="")
    print(f"in {peak / 1e6:.0f} MB, or {peak / (4 * X.size):.2f} of the float32 data")


def text() -> None:
    words = np.array(
        [
            f"w{k:x}".translate(str.maketrans("0123456789", "ghijklmnop"))
            for k in range(20_000)
        ]
    )

    def cost(n_rows: int, n_words: int) -> np.ndarray:
        y = rng.integers(4, size=n_rows)
        drawn = (rng.zipf(1.3, (n_rows, n_words)) + y[:, None]) % len(words)
        call = HumbleMLPClassifier(max_iter=2).fit, list(map(" ".join, words[drawn])), y
        return np.array([seconds(*call, repeats=1), peak_bytes(*call)])

    base = cost(1000, 15)
    for name, size in {"rows": (10_000, 15), "length": (1000, 150)}.items():
        print(
            "Text, ten times the {}: time {:.1f}, memory {:.1f}".format(
                name, *cost(*size) / base
            )
        )


def sparse_rows() -> None:
    X = sparse.random(20_000, 50_000, density=0.001, format="csr", random_state=rng)
    model = HumbleMLPClassifier((16,), max_iter=1)
    peak = peak_bytes(model.fit, X, rng.integers(10, size=20_000))
    print(f"Sparse 20,000 x 50,000, hidden layers (16,): {peak / 1e6:.0f} MB")


def levels() -> None:
    X, y = table(300_000)
    X = pd.DataFrame(X[:, :5]).add_prefix("x")
    frames = [
        X.assign(shop=rng.integers(n, size=len(y)).astype(str)) for n in (1000, 100_000)
    ]
    for model in HumbleMLPClassifier(max_iter=1), NoveltyAbstainer(DummyClassifier()):
        ratios = [
            measure(model.fit, frames[1], y) / measure(model.fit, frames[0], y)
            for measure in (partial(seconds, repeats=1), peak_bytes)
        ]
        print(f"{type(model).__name__}.fit, 100,000 levels over 1,000: ", end="")
        print("time {:.2f}, memory {:.2f}".format(*ratios))


def wide_rows() -> None:
    times = []
    for width in 5000, 50_000:
        X = rng.normal(size=(200, width))
        model = HumbleMLPClassifier((32,), max_iter=1).fit(X, X[:, 0] > 0)
        times.append(seconds(model.predict, X, repeats=3))
    print(f"predict of 200 rows, 50,000 columns over 5,000: {times[1] / times[0]:.1f}")


def digits_and_streams() -> None:
    for noise in ("uniform", "gaussian", "gradual"):
        X, y = load_noisy_digits(noise=noise, return_X_y=True, random_state=0)
        X, X_test, y, y_test = train_test_split(
            X, y, test_size=0.4, stratify=y, random_state=0
        )
        model, stream = (
            HumbleMLPClassifier(random_state=0),
            HumbleMLPClassifier(random_state=0),
        )
        cost = (
            f"{seconds(model.fit, X, y):.1f} s, {peak_bytes(model.fit, X, y) / 1e6:.0f} MB"
        )
        for rows in np.array_split(np.arange(len(y)), 4) * 30:
            stream.partial_fit(X[rows], y[rows], classes=range(10))
        gap = stream.score(X_test, y_test) - model.score(X_test, y_test)
        print(f"Digits, {noise}: fit takes {cost}; 30 streamed passes score {gap:+.3f}")


def curves() -> None:
    confidence = rng.uniform(size=1_000_000)
    rows = rng.uniform(size=len(confidence)) < confidence, confidence
    for function in (risk_coverage_curve, aurc, augrc):
        ratio = seconds(function, *rows, repeats=5) / seconds(
            np.argsort, confidence, repeats=5
        )
        per_row = peak_bytes(function, *rows) / len(confidence)
        print(f"{function.__name__}, 1e6 rows: {ratio:.1f} argsorts, {per_row:.0f} B a row")


def novelty() -> None:
    (X, y), model = table(1_000_000), NoveltyAbstainer(DummyClassifier())
    ratio = seconds(model.fit, X, y) / seconds(model.fit, X[:10_000], y[:10_000])
    print(f"NoveltyAbstainer.fit, a million rows over 10,000: {ratio:.1f}, ", end="")
    print(f"in {peak_bytes(model.fit, X, y) / 1e6:.0f} MB")


MEASURES = (
    dense_rows,
    million_rows,
    text,
    sparse_rows,
    levels,
    wide_rows,
    digits_and_streams,
    curves,
    novelty,
)

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # One epoch is enough for a timing.
    with threadpool_limits(1):
        for measure in MEASURES:
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure()
