"""Serve a fitted abstainer without Python. This needs the ``onnx`` extra.

`_models.py` walks a model and builds its graph, and `_check.py` runs that graph against the
model. The other files convert one kind of part each, with the tensors of `_graph.py`.
"""

from ._export import to_onnx
from ._feed import make_feed

__all__ = ["make_feed", "to_onnx"]
