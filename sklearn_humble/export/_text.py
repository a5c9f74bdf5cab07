"""Free text and loosely spelt names in a graph, which can only split and look up strings.

So the texts are split into characters, and each is looked up in a table that says what it
folds to. The characters of all the rows then lie in one line of integers, beside a line of
their rows' positions. Terms are hashed from that line as in `_encode/terms.py`.
"""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import chain

import numpy as np

from .._encode import terms
from .._encode.terms import FACTORS, WORD, WORD_PLACES, Vocabulary, keys_of
from .._encode.text import LONGEST
from .._encode.text_model import TextModel
from .._guard.reading import StrangenessReader
from ._graph import Tensor, side_by_side, total

# The tokenizer pads each row to the longest. So texts are first cut into pieces of this
# many characters, and one long text does not multiply the cost of the others.
_PIECE = 100
_NO_SPACE = r"[^\t-\r\x1c- \x85\pZ]"
_TRIMMED = f"(?s){_NO_SPACE}(.*{_NO_SPACE})?"
_WORD = re.compile(WORD)
_UNKNOWN_LETTER = "\0"  # Stands for each letter outside an alphabet.
_LAST_CHARACTER = 0x2FFFF  # No later one has a case or an accent.


def text_logits(columns: list[Tensor], model: TextModel) -> Tensor:
    """Return the (rows, K) logits, as `TextModel.logits` does."""
    scores = []
    for column in model.columns:
        own = [i for i, each in enumerate(model.vocabularies) if each.column == column]
        vocabularies = [model.vocabularies[i] for i in own]
        # A column's words and its runs of characters share one line.
        alphabet = "".join(vocabulary.alphabet for vocabulary in vocabularies)
        line = _Line(columns[column], alphabet, vocabularies[0].dropped_marks)
        scores += [_scores(line, model.vocabularies[i], model.coefficients[i]) for i in own]
    return total(scores) + model.intercept.astype(float)


def _scores(line: "_Line", vocabulary: Vocabulary, coefficients: np.ndarray) -> Tensor:
    """Return the rows' TF-IDF times the (terms, K) coefficients."""
    if vocabulary.analyzer == "words":
        hashes, rows = line.words()
    else:
        hashes, rows = line.runs()
    # Count by one number for each row and term. These come out sorted, and so by row.
    firsts, counts = (rows * (2**44 + 1) + hashes.op("Mod", 2**44)).distinct()
    hashes, rows = hashes.pick(firsts), rows.pick(firsts)

    # An unknown term has the place after the last, with coefficients of zero.
    places = hashes.position_in(vocabulary.hashes.tolist())
    idf = places.look_up(np.append(vocabulary.idf.astype(float), vocabulary.unknown_idf))
    weights = places.look_up(np.pad(coefficients, [(0, 1), (0, 0)])).astype(float)

    # value = (1 + log(count)) * idf / sqrt(the row's sum of squares + padding)
    values = ((counts.astype(float).op("Log") + 1) * idf).reshape(-1, 1)
    squares = _sum_by_row(line.column, rows, values * values) + vocabulary.padding
    sums = _sum_by_row(line.column, rows, weights * values, coefficients.shape[1])
    return sums / squares.replace(squares.equals(0), 1).op("Sqrt")


def strangeness(column: Tensor, reader: StrangenessReader) -> Tensor:
    """Return the (rows, 1) shares of new n-grams."""
    hashes, rows = _Line(column, reader.alphabet, reader.dropped_marks).runs()
    is_new = hashes.position_in(reader.hashes.tolist()).equals(len(reader.hashes))
    # For each n-gram, whether it is new, and a 1.
    marks = is_new.astype(np.int64).look_up(np.array([[0.0, 1], [1, 1]]))
    counts = _sum_by_row(column, rows, marks, 2)
    new, every = counts.take([0]), counts.take([1])
    shares = (new + reader.added_new) / (every + reader.added)
    return shares.replace(every.equals(0), np.nan)


def with_other_spellings(
    column: Tensor,
    codes: Tensor,
    is_new: Tensor,
    names: list[str],
    find: Callable[[list[str]], np.ndarray],
) -> Tensor:
    """Look up the new cells again, apart from case, outer spaces and Unicode form.

    `find` gives the codes that Python gives to strings.
    """
    # A padded name is no exact match, so Python says whether its other spellings count.
    padded = find([f" {name} " for name in names])
    by_name = {_loose(name).strip(): code for name, code in zip(names, padded, strict=True)}
    alphabet = set("".join(by_name))
    folds = {c: parts for c, parts in _loose_characters().items() if set(parts) <= alphabet}
    folds = {c: c for c in alphabet} | folds

    def search() -> Tensor:
        """Fold and hash each cell as one piece, and look that up among the names'."""
        trimmed = column.reshape(-1).tokens(_TRIMMED)
        longest = max(map(len, by_name)) + 1
        characters, rows, table = _characters(trimmed, folds, longest)
        keys = characters.look_up(keys_of(np.array(list(map(ord, table)))))
        lengths = _sum_by_row(column, rows, (rows * 0 + 1).reshape(-1, 1)).reshape(-1)
        places = rows.arange() - lengths.running_sum(exclusive=1).pick(rows)
        keys *= places.op("Mod", WORD_PLACES).look_up(FACTORS)
        hashes = _sum_by_row(column, rows, keys.reshape(-1, 1))
        found = hashes.position_in(terms.hash_terms(list(by_name), "characters").tolist())
        values = np.array([*by_name.values(), 0], codes.dtype)
        return codes.replace(is_new & (found < len(by_name)), found.look_up(values))

    # Most batches have no new cell, and skip the search.
    return codes.unless(is_new.nonzero().size() > 0, search)


def _loose(name: str) -> str:
    """Spell a name as `names.loose` compares it, a character at a time and untrimmed."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", name).casefold())


class _Line:
    """The folded characters of a column of texts, with spaces around each text."""

    def __init__(self, column: Tensor, alphabet: str, dropped_marks: str) -> None:
        def kept(character: str) -> str:
            if character.isspace():
                return " "
            if character in known or not _is_in_words(character):
                return character
            return _UNKNOWN_LETTER

        known = set(alphabet)
        folds = {c: c for c in known} | _special_characters(dropped_marks)
        folds = {c: "".join(map(kept, parts)) for c, parts in folds.items()}
        characters, rows, table = _characters(column, folds, LONGEST)

        # Each row moves one place further, which leaves a space (number 0) before it.
        places = rows.arange() + rows + 1
        spaces = _zeros(rows.size() + column.size() + 4)
        line = spaces.op("ScatterElements", places, characters + 1)
        self.column = column
        # These have an entry for each place of the line.
        self._rows = spaces.op("ScatterElements", places, rows)
        table = " " + table
        self._keys = line.look_up(keys_of(np.array(list(map(ord, table)))))
        self._is_space = line.look_up(np.array([c == " " for c in table]))
        self._in_word = line.look_up(np.array(list(map(_is_in_words, table))))

    def runs(self) -> tuple[Tensor, Tensor]:
        """Return the hash and the row of each run of 2 to 4 characters, sorted by row."""
        # As in `terms._runs`, a run starts at each place and grows by a character a turn.
        keys, space = self._keys, self._is_space
        sums = keys.cut(0, -3) * FACTORS[0]
        is_run = ~(space.cut(0, -3) & space.cut(1, -2))
        hashes, marks = [], []
        for last, stop in (1, -2), (2, -1), (3, None):
            sums += keys.cut(last, stop) * FACTORS[last]
            hashes.append(sums.reshape(-1, 1))
            marks.append(is_run.reshape(-1, 1))
            is_run &= ~space.cut(last, stop)
        are_runs = side_by_side(marks)  # (places, lengths)
        # A run may start at the space before a text, which has the row 0.
        rows = self._rows.cut(0, -3).op("Max", self._rows.cut(1, -2))
        flat = side_by_side(hashes).reshape(-1).where(are_runs.reshape(-1))
        return flat, rows.pick(are_runs.nonzero())

    def words(self) -> tuple[Tensor, Tensor]:
        """Return the hash and the row of each word, and of each pair of neighbours."""
        # Here position 0 is the line's second character, since the first is a space.
        before, inside = self._in_word.cut(0, -1), self._in_word.cut(1, None)
        starts, ends = (inside & ~before).nonzero(), (before & ~inside).nonzero()
        # Each character's word, counted from 1, and the position at which that starts.
        word = (inside & ~before).astype(np.int64).running_sum()
        first = starts.graph.constant(np.zeros(1, np.int64)).append(starts).pick(word)
        factors = (word.arange() - first).op("Mod", WORD_PLACES).look_up(FACTORS)
        # A word's hash is a difference of one running sum.
        sums = (self._keys.cut(1, None) * factors).running_sum(exclusive=1)
        words, rows = sums.pick(ends) - sums.pick(starts), self._rows.pick(starts + 1)
        pairs = words.cut(0, -1) * FACTORS[-1] + words.cut(1, None)
        same = rows.cut(0, -1).equals(rows.cut(1, None))
        return words.append(pairs.where(same)), rows.append(rows.cut(1, None).where(same))


def _characters(
    column: Tensor, folds: dict[str, str], longest: int
) -> tuple[Tensor, Tensor, str]:
    """Fold the first characters of each text. One that `folds` lacks is unknown.

    Return the flat folded characters as places in a table, the row of each, and the table.
    """
    folds = {c: parts for c, parts in folds.items() if parts != _UNKNOWN_LETTER} | {"": ""}
    table = "".join(sorted(set(_UNKNOWN_LETTER).union(*folds.values())))

    # 1. Cut the texts into pieces, and those into cells of one character. "" is padding.
    pieces = column.reshape(-1).tokens(f"(?s).{{1,{_PIECE}}}")
    pieces = pieces.cut(0, math.ceil(longest / _PIECE), axis=1)
    is_piece = pieces.position_in([""]) > 0
    cells = pieces.reshape(-1).where(is_piece.reshape(-1)).tokens().position_in(list(folds))

    # 2. Drop the cells that fold to nothing: the padding, and accents.
    expansions = [*folds.values(), _UNKNOWN_LETTER]
    lengths = np.array(list(map(len, expansions)))
    is_cell = cells.look_up(lengths > 0)
    rows = is_piece.nonzero().pick(is_cell.nonzero())
    cells = cells.reshape(-1).where(is_cell.reshape(-1))

    # 3. Spell out the others, of which some fold to several characters.
    source, step = _repeat(cells.look_up(lengths))
    places = cells.look_up(np.cumsum(lengths) - lengths).pick(source) + step
    numbers = {c: number for number, c in enumerate(table)}
    folded = places.look_up(np.array([numbers[c] for c in chain(*expansions)]))
    return folded, rows.pick(source), table


def _repeat(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return each copy's item and its number: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    starts = counts.append(np.zeros(1, np.int64)).running_sum(exclusive=1)
    marks = _zeros(starts.take(-1)).op("ScatterElements", starts.cut(0, -1), counts * 0 + 1)
    source = marks.running_sum() - 1
    return source, source.arange() - starts.pick(source)


def _sum_by_row(column: Tensor, rows: Tensor, values: Tensor, width: int = 1) -> Tensor:
    """Add up (any, width) values into (rows of the column, width). `rows` must be sorted.

    ScatterND could add them, but onnxruntime's threads then race for a row. So each row's
    sum is a difference of one running sum, and no index is written twice.
    """
    graph = values.graph
    running = (
        graph.constant(np.zeros((1, width), values.dtype)).append(values).running_sum()
    )
    next_rows = rows.append(np.array([-1], np.int64)).cut(1, None)
    lasts = (~rows.equals(next_rows)).nonzero()  # The last value of each row that has any.
    ends = lasts + 1
    starts = graph.constant(np.zeros(1, np.int64)).append(ends).cut(0, -1)
    sums = running.pick(ends) - running.pick(starts)

    zeros = _zeros(column.size()).reshape(-1, 1) * np.zeros(width, np.int64)
    return zeros.astype(values.dtype).op("ScatterND", rows.pick(lasts).reshape(-1, 1), sums)


def _zeros(length: Tensor) -> Tensor:
    return length.reshape(1).op("ConstantOfShape", dtype=np.float32).astype(np.int64)


def _is_in_words(character: str) -> bool:
    return _WORD.match(character) is not None


def _all_characters() -> list[str]:
    return [chr(code) for code in range(_LAST_CHARACTER) if not 0xD800 <= code < 0xE000]


@lru_cache(maxsize=4)
def _special_characters(dropped_marks: str) -> dict[str, str]:
    """Return what each character is folded to, if that is another or it ends a word."""
    pairs = ((c, terms.casefolded(c, dropped_marks)) for c in _all_characters())
    return {c: parts for c, parts in pairs if parts != c or not _is_in_words(c)}


@lru_cache(maxsize=1)
def _loose_characters() -> dict[str, str]:
    """Return the characters that `_loose` changes, with what becomes of each."""
    return {c: parts for c in _all_characters() if (parts := _loose(c)) != c}
