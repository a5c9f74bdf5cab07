"""A row's likeliest classes, as they are stored: pairs of a place and a probability."""

from collections.abc import Sequence

import numpy as np

from .._store.schema import Record

N_CANDIDATES = 3
_CANDIDATE = np.dtype([("place", "<i4"), ("probability", "<f8")])
_NO_CANDIDATE = np.array((-1, np.nan), _CANDIDATE).tobytes()


def pack_candidates(proba: np.ndarray, places: np.ndarray) -> list[bytes]:
    """Return bytes for each row of (n_rows, K) probabilities of the classes at `places`."""
    # A stable sort puts tied classes in the order in which `predict` prefers them.
    ranked = np.argsort(-proba, axis=1, kind="stable")[:, :N_CANDIDATES]
    packed = np.empty(ranked.shape, _CANDIDATE)
    packed["place"] = places[ranked]
    packed["probability"] = np.take_along_axis(proba, ranked, axis=1)
    return packed.view(f"V{packed[0].nbytes}").ravel().tolist()


def unpack_candidates(stored: Sequence[bytes | None], n_ranks: int) -> np.ndarray:
    """Return (n_rows, n_ranks) candidates. One that a row lacks is -1 with NaN."""
    size, filling = n_ranks * _CANDIDATE.itemsize, n_ranks * _NO_CANDIDATE
    data = b"".join([((row or b"") + filling)[:size] for row in stored])
    return np.frombuffer(data, _CANDIDATE).reshape(len(stored), n_ranks)


def n_candidates(stored: bytes | None) -> int:
    return len(stored or b"") // _CANDIDATE.itemsize


def candidates_of(record: Record) -> list[tuple[int, float]]:
    """Return one record's candidates, the likeliest first."""
    return np.frombuffer(record.candidates or b"", _CANDIDATE).tolist()
