"""The thesis's positional merge of three views that were decoded independently."""

from collections import deque
from collections.abc import Sequence

from bq.data.vocabulary import Vocabulary, WordClass


def merge_positional(
    noun: Sequence[int], verb: Sequence[int], rest: Sequence[int], vocabulary: Vocabulary
) -> tuple[list[int], list[int]]:
    """Fill the noun view's slots with the other views' words, in order. Spare slots and spare words are dropped.

    Returns the tokens, and the view that each came from.
    """
    queues = {WordClass.VERB: _words(verb, vocabulary), WordClass.REST: _words(rest, vocabulary)}
    merged: list[int] = []
    writers: list[int] = []
    previous = None
    for id in noun:
        slot = vocabulary.placeholder_class(id)
        if slot is None:
            merged.append(id)
        elif (vocabulary.is_first[id] or slot != previous) and queues.get(slot):
            word = queues[slot].popleft()
            # A word that followed a quote or hyphen in its own view has no space before it.
            if vocabulary.is_first[id] and not vocabulary.is_first[word[0]] and not vocabulary.is_suffix(word[0]):
                merged.append(vocabulary.space)
            merged += word
        writers += [slot or WordClass.NOUN] * (len(merged) - len(writers))
        previous = slot
    return merged, writers


def _words(view: Sequence[int], vocabulary: Vocabulary) -> deque[list[int]]:
    words: deque[list[int]] = deque()
    inside = False
    for id in view:
        if vocabulary.is_word[id]:
            if vocabulary.is_first[id] or not inside:
                words.append([])
            words[-1].append(id)
        inside = vocabulary.is_word[id]
    return words
