"""
From a pile of texts to a running queue
=======================================

A bank's help desk has an archive of questions and no labels. It wants each labelled with
one of 77 teams, with at most 5% wrong, and then wants new questions routed as they come.
Three simulated reviewers do the work that is left to people, and each slips now and then.

The questions are Banking77 (Casanueva et al., PolyAI, 2020; CC BY 4.0). Get the folder
``banking_data`` of github.com/PolyAI-LDN/task-specific-datasets, or use your own CSV file
with the text in its first column and the team in its second::

    pip install pandas matplotlib onnxruntime huggingface_hub "tokenizers>=1"
    python examples/tickets.py banking_data/train.csv vectors.npy

.. image:: /_static/tickets.png
   :alt: The wrong labels of the pile fall to the limit, and the queue then keeps its own.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from sklearn_humble.review import LabellingJob, ReviewQueue

if len(sys.argv) != 3:
    raise SystemExit(__doc__)
table, cache = pd.read_csv(sys.argv[1]), Path(sys.argv[2])
texts, teams = table.iloc[:, 0].tolist(), table.iloc[:, 1].to_numpy(object)
classes = np.unique(teams)


# %%
# Texts become vectors
# --------------------
# The job takes a list of texts as it is. But a pretrained encoder already knows which
# questions mean the same, so its vectors need fewer labels. This one, all-MiniLM-L6-v2,
# runs on a CPU. The vectors are computed once, and kept in a file.
def encode(texts: list[str]) -> np.ndarray:
    """Return each text's mean token vector, scaled to a length of 1."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    encoder = InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    vectors = []
    for start in range(0, len(texts), 32):
        batch = tokenizer.encode_batch(
            texts[start : start + 32],
            padding=Padding(),
            truncation=Truncation(max_length=256),
        )
        ids = np.array([text.ids for text in batch])
        mask = np.array([text.attention_mask for text in batch])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (encoder.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        vectors.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    return np.concatenate(vectors).astype(np.float32)


if not cache.exists():
    np.save(cache, encode(texts))
X, X_new, y, y_new = train_test_split(np.load(cache), teams, test_size=0.25, random_state=0)

# %%
# The reviewers
# -------------
# A reviewer claims some rows at a desk, reads their texts, and hands in labels. Here the
# true labels play that part, and 2% of the time another team is given by lot. Among the
# claims are second opinions, which look like any other row.
rng = np.random.default_rng(0)


def clear_the_desk(desk: ReviewQueue, truth: np.ndarray) -> None:
    while desk.status().n_waiting or desk.status().n_disputed:
        for reviewer in "kim", "lou", "max":
            ids = desk.claim(reviewer, 50)["id"]
            slips = rng.random(len(ids)) < 0.02
            labels = np.where(slips, rng.choice(classes, len(ids)), truth[ids])
            desk.feedback(ids, labels, reviewer=reviewer, new_classes=True)


# %%
# Label the pile
# --------------
# ``ask`` takes in what the reviewers have done, retrains after each round, and puts the
# next rows on their desk. In real life it runs in a process of its own, once a minute or
# once a day. If that process ends, the same arguments start the job again where it was.
folder = TemporaryDirectory()
storage = Path(folder.name) / "help_desk.db"
model = LogisticRegression(C=30)
job = LabellingJob(
    X,
    model,
    max_error=0.05,
    classes=classes,
    storage=storage,
    name="archive",
    random_state=0,
)
desk = ReviewQueue.open(storage, name="archive")

rounds = []
while len(job.ask()):
    clear_the_desk(desk, y)
    status = job.status()
    print(f"{status.n_labelled:,} labelled, and about {status.n_needed:,} to go")
    rounds.append((status.n_labelled, np.mean(job.result()["label"] != y)))

result, n_opinions = job.result(), desk.status().reviewers["n_labelled"].sum()
is_wrong, by_person = result["label"] != y, result["by_person"]
print(f"People gave {n_opinions:,} opinions, on {by_person.mean():.0%} of {len(y):,} rows.")
print(f"{np.mean(is_wrong & ~by_person):.1%} of the labels are wrong guesses.")
print(f"{np.mean(is_wrong & by_person):.1%} are slips that no second opinion has mended.")

# %%
# Go live
# -------
# The labels in ``result`` are mostly the model's own guesses, so they cannot show how good
# it is. The queue finds that out by itself, from random audits. It takes ``job.model_``,
# which has learnt from people's labels alone. The same reviewers serve it.
queue = ReviewQueue(
    job.model_, max_risk=0.05, audit=0.1, storage=storage, name="live", random_state=0
)
days = []
for today in np.array_split(np.arange(len(y_new)), 16):
    routed = queue.route(X_new[today], ids=today)
    clear_the_desk(queue, y_new)
    answered = ~routed["abstained"]
    n_wrong = np.sum(answered & (routed["answer"] != y_new[today]))
    days.append((len(today), answered.sum(), n_wrong))

n_routed, n_answered, n_wrong = np.cumsum(days, axis=0).T
print(queue.status())
print(f"In truth, {n_wrong[-1] / n_answered[-1]:.1%} of the answers were wrong.")

# %%
# The whole way
# -------------
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(*np.transpose(rounds), "o-", color="C3", label="wrong labels in the pile")
left.set(title="Labelling the pile", xlabel="Rows that people have labelled")
right.plot(n_routed, n_answered / n_routed, label="answered, so far")
right.plot(n_routed, n_wrong / np.maximum(n_answered, 1), "C3", label="wrong among those")
right.set(title="The running queue", xlabel="New questions")
for ax in left, right:
    ax.axhline(0.05, color="gray", linestyle="--", label="the limit")
    ax.set(xlim=(0, None), ylim=(0, None))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend()
plt.show()
