"""What the text step costs, and what a pretrained encoder's vectors add.

Run as: python examples/benchmarks/questions.py cost|encoder FILE.csv TEXT_COLUMN

The encoder needs sentence-transformers, and downloads all-MiniLM-L6-v2.
"""

import pickle
import sys
import warnings
from functools import partial
from timeit import repeat

import numpy as np
import pandas as pd
from rivals import tf_idf
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from sklearn_humble import HumbleMLPClassifier


def split(X: pd.DataFrame, y: pd.Series) -> list:
    return train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)


def cost(X: pd.DataFrame, y: pd.Series, column: str) -> None:
    X, X_test, y, _ = split(X, y)
    texts, one = X[column].tolist(), X_test[column][:1].tolist()
    network = HumbleMLPClassifier(random_state=0).fit(texts, y)
    # The rival's own steps, without the time that it takes to pick a frame's column.
    encoder, linear = tf_idf(X)
    rival = make_pipeline(encoder.transformers[0][1][-1], linear).fit(texts, y)
    ours, theirs = (
        min(repeat(partial(m.predict, one), number=20)) for m in (network, rival)
    )
    print(f"One document, over the rival's time: {ours / theirs:.2f}")
    print(f"The saved model: {len(pickle.dumps(network)) / 1e6:.1f} MB")


def encoder(X: pd.DataFrame, y: pd.Series, column: str) -> None:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    vectors = pd.DataFrame(model.encode(X[column].fillna("").tolist())).add_prefix("v")
    tables = {
        "text": X,
        "vectors": X.drop(columns=column).join(vectors),
        "both": X.join(vectors),
    }
    for name, table in tables.items():
        train, test, y_train, y_test = split(table, y)
        network = HumbleMLPClassifier(gamma=0.8, random_state=0).fit(train, y_train)
        scores = [network.set_params(gamma=g).score(test, y_test) for g in (0.7, 0.9)]
        print(f"{name}: {np.mean(scores):.4f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    _, measure, path, column = sys.argv
    X = pd.read_csv(path)
    {"cost": cost, "encoder": encoder}[measure](X, X.pop("label"), column)
