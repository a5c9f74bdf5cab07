"""The public function. This file can be imported without the extra."""

import warnings
from typing import TYPE_CHECKING

from .._inputs.checks import import_extra
from .._inputs.types import Estimator, Features

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Estimator, X: Features, *, reasons: bool = False) -> "ModelProto":
    """Return an ONNX graph that decides as ``model.predict`` does, and check that it does.

    The graph is run in onnxruntime on X, and on copies of some rows with missing and
    unseen values. Read more in :doc:`/export`.

    Parameters
    ----------
    model : fitted abstainer
        A :class:`~sklearn_humble.HumbleMLPClassifier` or
        :class:`~sklearn_humble.HumbleEnsembleClassifier`, or a
        :class:`~sklearn_humble.NoveltyAbstainer`,
        :class:`~sklearn_humble.ThresholdAbstainer` or
        :class:`~sklearn_humble.CostAbstainer` around these, each other, ``"precomputed"``
        or anything that skl2onnx converts. It may be frozen, or end a pipeline or a search.
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        Some hundreds of typical rows, as `predict` takes them. They give the graph its
        inputs, and it is checked on them.
    reasons : bool, default=False
        Add a fourth output, ``reason``, with the strings of :func:`~sklearn_humble.decide`.

    Returns
    -------
    onnx.ModelProto
        Its outputs are ``label``, which is a class or the marker, ``abstained``, and
        ``probabilities``, whose columns follow ``classes_``. An array gives it one input
        ``"X"``. A frame gives it an input of shape (n_samples, 1) for each column, by name.

    Raises
    ------
    ValueError
        If a part of the model cannot be exported, or if the graph differs from the model on
        more than 0.1% of the rows, in the label or by more than 0.001 in a probability.

    See Also
    --------
    make_feed : Turns rows into the graph's inputs.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import ThresholdAbstainer
    >>> from sklearn_humble.export import to_onnx
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ThresholdAbstainer(GaussianNB(), threshold=0.9).fit(X, y)
    >>> session = InferenceSession(to_onnx(model, X).SerializeToString())
    >>> session.run(["label"], {"X": X[[0, 70]]})
    [array([ 0, -1]...)]
    """
    for module in "onnx", "onnxruntime", "skl2onnx":
        import_extra(module, extra="onnx", feature="to_onnx")
    from ._check import check_graph
    from ._models import build_graph, check_exportable

    check_exportable(model)
    labels = model.predict(X)  # An unfitted model or a bad X gets its usual error here.
    with warnings.catch_warnings():
        # What X deserves has just been said. The rest is about our own trials.
        warnings.simplefilter("ignore")
        graph = build_graph(model, X, reasons)
        check_graph(graph, model, X, labels)
    return graph
