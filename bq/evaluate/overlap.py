"""What a summary shares with its reference, counted as rouge-score counts it, but faster.

Longest common subsequences are found by the bit-parallel method (Allison and Dix 1986; Hyyrö 2004). One integer holds
a column of the usual table: its bit i is 0 where the reference's word i makes the subsequence longer.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

Words = Sequence[str]
Counts = tuple[int, int, int]  # shared, in the summary, in the reference


def count(summary: Sequence[Words], reference: Sequence[Words]) -> list[Counts]:
    """Both are lists of sentences. -> for ROUGE-1, -2, -3, -L and -Lsum"""
    ours, theirs = list(chain(*summary)), list(chain(*reference))
    grams = [(_shared(_grams(ours, n), _grams(theirs, n)), len(ours) - n + 1, len(theirs) - n + 1) for n in (1, 2, 3)]
    longest = len(theirs) - _columns(ours, _places(theirs), len(theirs))[-1].bit_count()
    covered = [word for sentence in reference for word in _covered(sentence, summary)]
    return [*grams, (longest, len(ours), len(theirs)), (_shared(ours, covered), len(ours), len(theirs))]


def _grams(words: Words, n: int) -> Sequence[object]:
    return words if n == 1 else list(zip(*(words[start:] for start in range(n)), strict=False))


def _shared(ours: Sequence[object], theirs: Sequence[object]) -> int:
    left, shared = Counter(ours), 0
    for item in filter(left.get, theirs):
        left[item] -= 1
        shared += 1
    return shared


def _places(words: Words) -> dict[str, int]:
    places: dict[str, int] = {}
    for index, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << index
    return places


def _columns(words: Words, places: dict[str, int], length: int) -> list[int]:
    """The column before the first of `words`, and after each."""
    column = ones = (1 << length) - 1
    columns = [column]
    for word in words:
        if word in places:
            matches = column & places[word]
            column = ((column + matches) | (column - matches)) & ones
        columns.append(column)
    return columns


def _covered(reference: Words, sentences: Sequence[Words]) -> list[str]:
    """The words that are in a longest common subsequence with any of the sentences; of several, in the last."""
    places, covered = _places(reference), set()
    for sentence in sentences:
        columns, row = _columns(sentence, places, len(reference)), len(reference)
        for word in reversed(sentence):
            matches = places.get(word, 0)
            row = ((matches | ~columns.pop()) & ((1 << row) - 1)).bit_length()  # up to a match, or to a step down
            if not row:
                break
            if matches >> (row - 1) & 1:
                row -= 1
                covered.add(row)
    return [reference[row] for row in covered]
