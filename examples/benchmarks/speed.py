"""The time of the plain recipe's whole fit, as ratios. It needs torch==2.13.0.

Run as: python examples/benchmarks/speed.py
"""

import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits
from torch.nn.functional import cross_entropy

from sklearn_humble import HumbleMLPClassifier

# Rows, features, hidden layers, classes, epochs.
SHAPES = [
    (1800, 64, (100,), 10, 100),
    (20_000, 16, (128, 128), 26, 20),
    (20_000, 784, (256,), 10, 10),
]
BATCH, REPEATS, GAMMA, WARMUP = 200, 3, 0.7, 3
Hidden = tuple[int, ...]


def humble(X: np.ndarray, y: np.ndarray, hidden: Hidden, epochs: int) -> None:
    plain = {"n_networks": 1, "class_loss_weight": 0, "decision": "argmax", "dropout": 0}
    model = HumbleMLPClassifier(hidden, gamma=GAMMA, batch_size=BATCH, max_iter=epochs)
    model.set_params(**plain).fit(X, y)


def mlp(X: np.ndarray, y: np.ndarray, hidden: Hidden, epochs: int) -> None:
    MLPClassifier(hidden, batch_size=BATCH, max_iter=epochs, n_iter_no_change=epochs).fit(
        X, y
    )


def humble_loss(z: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    z_y = z.gather(1, y[:, None])[:, 0]
    return (z.logsumexp(1) - torch.logaddexp(z_y, z[:, -1] + np.log(GAMMA))).mean()


def pytorch(
    X: np.ndarray, y: np.ndarray, hidden: Hidden, epochs: int, loss: Callable
) -> None:
    rows, labels = torch.as_tensor(X, dtype=torch.float32), torch.as_tensor(y)
    layers = []
    for n_in, n_out in pairwise([X.shape[1], *hidden, y.max() + 2]):
        layers += [torch.nn.Linear(n_in, n_out), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers[:-1])
    adam = torch.optim.Adam(network.parameters(), fused=True)
    for epoch in range(epochs):
        criterion = cross_entropy if epoch < WARMUP else loss
        for batch in torch.randperm(len(y)).split(BATCH):
            adam.zero_grad()
            criterion(network(rows[batch]), labels[batch]).backward()
            adam.step()


def products(X: np.ndarray, y: np.ndarray, hidden: Hidden, epochs: int) -> None:
    """Do only the float32 matrix products of the same steps."""
    sizes = [X.shape[1], *hidden, y.max() + 2]
    steps = []
    for i, (n_in, n_out) in enumerate(pairwise(sizes)):
        x, w, delta = (
            np.ones(shape, np.float32)
            for shape in [(BATCH, n_in), (n_in, n_out), (BATCH, n_out)]
        )
        steps += [(x, w, delta.copy()), (x.T, delta, w.copy())]
        if i > 0:
            steps.append((delta, w.T, x.copy()))
    for _ in range(epochs * len(y) // BATCH):
        for left, right, out in steps:
            np.matmul(left, right, out=out)


CONTENDERS = {
    "ours": humble,
    "MLPClassifier": mlp,
    "PyTorch, the same loss": partial(pytorch, loss=humble_loss),
    "PyTorch, cross-entropy": partial(pytorch, loss=cross_entropy),
    "bare products": products,
}


def ratios(dtype: type, threads: int) -> pd.DataFrame:
    """Return each contender's time over ours, from the best of interleaved repeats."""
    torch.set_num_threads(threads)
    rng, rows = np.random.default_rng(0), {}
    for n_rows, n_features, hidden, n_classes, epochs in SHAPES:
        X = rng.normal(size=(n_rows, n_features)).astype(dtype)
        y = (X @ rng.normal(size=(n_features, n_classes))).argmax(axis=1)
        best = dict.fromkeys(CONTENDERS, np.inf)
        for name in [*CONTENDERS] * REPEATS:
            with threadpool_limits(threads):
                start = time.perf_counter()
                CONTENDERS[name](X, y, hidden, epochs)
                best[name] = min(best[name], time.perf_counter() - start)
        ours = best.pop("ours")
        rows[f"{n_rows} x {n_features}"] = pd.Series(best) / ours
    table = pd.DataFrame(rows)
    table["geometric mean"] = np.exp(np.log(table).mean(axis=1))
    return table.round(2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for dtype, threads in [(np.float64, 1), (np.float32, 1), (np.float64, os.cpu_count())]:
        print(f"Time over ours, with {dtype.__name__} input on {threads} thread(s)")
        print(ratios(dtype, threads).to_string(), end="\n\n", flush=True)
