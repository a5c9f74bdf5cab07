"""From format 3 to 4: the table and the network's inputs become the encoder."""

import unicodedata
from functools import cache
from typing import Any

import numpy as np

from .._inputs.types import State

_CYCLES_PER_DATE = 3
_WORD_PLACES = 64


def upgrade(state: State, classes: set[str]) -> State:
    """Convert the state, fitted or not, of an object of these classes."""
    if "_table" not in state:
        return state
    if "_predictor" not in state:  # The guard has a table alone.
        return state | {"_table": _table(state["_table"])}
    old, predictor = state.pop("_table"), dict(state["_predictor"])
    time_column = state["time_column_"]
    if isinstance(time_column, str):
        time_column = old["names"].index(time_column)
    encoder = _encoder(old, predictor.pop("inputs"), state["n_features_in_"], time_column)
    del state["text_features_"], state["time_column_"]
    return state | {"_encoder": encoder, "_predictor": predictor}


def _record(name: str, **fields: Any) -> State:
    """Return the saved form of one of format 4's private classes."""
    return {"__type__": name} | fields


def _mapping(entries: dict) -> State:
    """Return the saved form of a dict whose keys may be anything."""
    return {"__type__": "builtins.dict", "arguments": [list(entries.items())]}


def _encoder(table: State, inputs: State, n_columns: int, time: int | None) -> State:
    marks = inputs["indicators"]
    scaling = {"empty": np.zeros_like(inputs["scaling"]["varies"])} | inputs["scaling"]
    # Why a column was left out was not saved.
    set_aside = dict.fromkeys(_left_out(inputs, n_columns), "it did not help in training")
    return _record(
        "Encoder",
        table=_table(table),
        n_columns=n_columns,
        text_model=table["text"] and _text_model(table["text"]),
        features=_record("NumericFeatures", **inputs["columns"]),
        scaling=_record("Scaling", **scaling),
        embedding=inputs["embedding"] and _embedding(inputs["embedding"]),
        indicators=_record(
            "Indicators",
            columns=marks["columns"],
            codes=marks["codes"],
            means=marks["shares"],
            unknown=marks["stand_ins"],
        ),
        target_encodings=[_record("TargetEncoding", **own) for own in inputs["shares"]],
        time_column=time,
        set_aside=_mapping(set_aside),
    )


def _left_out(inputs: State, n_columns: int) -> list[int]:
    """Return the columns of X that give the network no input."""
    features = inputs["columns"]
    numbers = features["numbers"]
    if numbers is None:  # Every column, and then the logits of any text.
        n_logits = 0 if inputs["offsets"] is None else len(inputs["offsets"])
        numbers = np.arange(n_columns + n_logits)
    used = np.append(numbers, np.repeat(features["dates"], _CYCLES_PER_DATE))
    if features["kept"] is not None:
        used = used[features["kept"]]
    used = np.append(used, inputs["indicators"]["columns"])
    return np.setdiff1d(np.arange(n_columns), used).tolist()


def _table(old: State) -> State:
    readers = {column["index"]: _reader(column) for column in old["columns"]}
    table = _record(
        "Table", names=old["names"], readers=_mapping(readers), usual_unread=old["unread"]
    )
    if old["tick_centers"] is None:
        return table
    return table | _record("TickTable", centers=old["tick_centers"])


def _reader(column: State) -> State:
    kind = column["kind"]
    if kind == "nothing":
        return _record("EmptyReader")
    if kind == "categories":
        if not column["levels"]:
            kind = "ids"
        return _record("CategoryReader", levels=_mapping(column["levels"]), kind=kind)
    if kind == "text":
        return _record("TextReader", levels=_mapping(column["levels"]), kind=kind)
    if kind == "strangeness of text":
        return _record(
            "StrangenessReader",
            hashes=np.unique(_hash_pieces(column["grams"].splitlines())),
            alphabet="".join(sorted(set(column["grams"]))),
            dropped_marks=_all_marks(),
            added=10,
            added_new=0,
        )
    if kind in ("dates", "times with a zone"):
        return _record("DateReader", kind=kind, blanks=column["blanks"])
    return _record("NumberReader", kind=kind, blanks=column["blanks"])


def _text_model(old: State) -> State:
    """The terms were spelt out, one a line, and unknown ones did not count.

    Its network has only seen logits that stay as they are, so a stream must not move them.
    """
    vocabularies, coefficients = [], []
    for own, weights in zip(old["vocabularies"], old["coefficients"], strict=True):
        column, analyzer = own["column"], own["analyzer"]
        terms = own["terms"].split("\n") if own["terms"] else []
        hashes = _hash_terms(terms, analyzer)
        order = np.argsort(hashes)
        spelt = "".join(v["terms"] for v in old["vocabularies"] if v["column"] == column)
        vocabulary = _record(
            "Vocabulary",
            column=column,
            analyzer=analyzer,
            dropped_marks=_all_marks(),
            alphabet="".join(sorted(set(spelt) - {"\n", "\0"})),
            hashes=hashes[order],
            idf=own["idf"][order],
            unknown_idf=0.0,
        )
        vocabularies.append(vocabulary)
        coefficients.append(weights[order])
    return _record(
        "TextModel",
        vocabularies=vocabularies,
        coefficients=coefficients,
        intercept=old["intercept"],
        hashes=old["hashes"],
        held_out=old["held_out"],
        learns=False,
    )


@cache
def _all_marks() -> str:
    """Return the marks that format 3 dropped from every text."""
    return "".join(filter(unicodedata.combining, map(chr, range(0x20000))))


def _embedding(old: State) -> State:
    """Find the feature of each input: a ramp draws on one, a whitened input on several."""
    matrix = old["matrix"]
    # The last row is the bias, and the last columns pass the scaled row through.
    draws = matrix[:-1, : -len(matrix)] != 0
    features = np.where(draws.sum(axis=0) == 1, draws.argmax(axis=0), -1)
    return _record(
        "Embedding", matrix=matrix, low=old["low"], high=old["high"], features=features
    )


def _hash_terms(terms: list[str], analyzer: str) -> np.ndarray:
    """Return format 4's int64 hash of each term. A pair of words has one space."""
    if analyzer == "characters":
        return _hash_pieces(terms)
    firsts = _hash_pieces([term.rpartition(" ")[0] for term in terms])
    lasts = _hash_pieces([term.rpartition(" ")[2] for term in terms])
    return firsts * _factors(np.array([_WORD_PLACES])) + lasts


def _hash_pieces(pieces: list[str]) -> np.ndarray:
    """Sum key(character) * factor(place) over each piece. The integers wrap around."""
    owners = np.repeat(np.arange(len(pieces)), list(map(len, pieces)) or 0)
    characters = [ord(character) for piece in pieces for character in piece]
    places = [place % _WORD_PLACES for piece in pieces for place in range(len(piece))]
    hashes = np.zeros(len(pieces), np.int64)
    np.add.at(hashes, owners, _keys(characters) * _factors(np.array(places, np.int64)))
    return hashes


def _factors(places: np.ndarray) -> np.ndarray:
    return _keys(2**32 + places) | 1


def _keys(numbers: Any) -> np.ndarray:
    """Return the output of SplitMix64 at these steps, counted from 0."""
    bits = (np.asarray(numbers, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits ^ (bits >> np.uint64(31))).view(np.int64)
