"""A job's progress as bytes, for its storage. They hold no row, no model and no pickle."""

import io
import json
from typing import Any

import numpy as np

from ..._estimator.saving import Versioned
from .labels import PileLabels
from .plan import LabellingPlan
from .sources import Source


class JobSnapshot(Versioned):
    """All that a job needs to go on, beside the arguments that it is started with."""

    def __init__(self, labels: PileLabels, source: Source, plan: LabellingPlan) -> None:
        self.labels = labels
        self.plan = plan
        self.source = {k: v for k, v in vars(source).items() if k not in ("X", "model")}

    def restore(self, labels: PileLabels, source: Source, plan: LabellingPlan) -> None:
        """Overwrite the parts of a job."""
        vars(labels).clear()  # What it has cached goes too.
        vars(labels).update(vars(self.labels))
        vars(plan).update(vars(self.plan))
        vars(source).update(self.source)

    def to_bytes(self) -> bytes:
        """Return an .npz file: the arrays of numbers, and last the JSON of all the rest."""
        arrays = []

        def encode(value: np.ndarray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if value.dtype == object:
                return {"__texts__": value.tolist()}
            arrays.append(value)
            return {"__array__": f"arr_{len(arrays) - 1}"}

        text, file = json.dumps(self.__getstate__(), default=encode), io.BytesIO()
        np.savez(file, *arrays, rest=np.frombuffer(text.encode(), np.uint8))
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "JobSnapshot":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:

            def decode(entry: dict) -> Any:
                if "__texts__" in entry:
                    return np.array(entry["__texts__"], object)
                if "__array__" in entry:
                    return arrays[entry["__array__"]]
                return entry

            state = json.loads(arrays["rest"].tobytes(), object_hook=decode)
        snapshot = cls.__new__(cls)
        snapshot.__setstate__(state)
        return snapshot
