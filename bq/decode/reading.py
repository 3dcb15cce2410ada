"""What the model gets to read of a document: all of it, its start, or its parts and then their summaries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from bq.config import LongDocuments
from bq.data.vocabulary import Ids, Source, Vocabulary

WHOLE = 2**31
ABBREVIATION = re.compile(r"\b[A-Z][a-z]{0,2}\.$")  # Mr., Gov. and U.S., but also a short name


@dataclass(frozen=True)
class Reading:
    sources: list[Source]  # to search next: none if the document is blank or rejected, several if it is split
    read: int
    dropped: int
    parts: int

    @classmethod
    def of(cls, source: Source, policy: LongDocuments, vocabulary: Vocabulary, max_tokens: int) -> Self:
        """`source` is the whole document."""
        body, room = source.ids[1:-1], max_tokens - 2
        if len(body) > room and policy == "reject":
            return cls([], 0, len(body), 0)
        parts = [body[:room]] if policy == "truncate" else split(body, room, vocabulary)
        sources = [Source(np.concatenate([source.ids[:1], part, source.ids[-1:]]), 0) for part in parts if len(part)]
        read = sum(map(len, parts))
        return cls(sources, read, len(body) - read, len(sources))

    @property
    def is_split(self) -> bool:
        return len(self.sources) > 1

    def condensed(self, summaries: Sequence[str], vocabulary: Vocabulary, max_tokens: int) -> Reading:
        """The next round, which reads the parts' summaries as one document."""
        lines = (line for summary in summaries for line in summary.splitlines())
        text = " ".join(f"{line}." if line[-1].isalnum() else line for line in lines)
        (source,) = vocabulary.sources([text], WHOLE)
        # Only a broken model writes more than it reads, and then the rounds would never end.
        shrinks = source.read < 0.9 * sum(part.read for part in self.sources)
        following = Reading.of(source, "split" if shrinks else "truncate", vocabulary, max_tokens)
        return replace(self, sources=following.sources or [source], dropped=self.dropped + following.dropped)


def split(ids: Ids, room: int, vocabulary: Vocabulary) -> list[Ids]:
    """Parts of about equal length. A sentence that is longer than a part is cut between words, and a word anywhere."""
    if len(ids) <= room:
        return [ids]
    stops = vocabulary.ends_sentence[ids[:-1]] & vocabulary.may_open_sentence[ids[1:]]
    for stop in np.flatnonzero(stops):
        stops[stop] = not ABBREVIATION.search(vocabulary.text(ids[max(0, stop - 4) : stop + 1]))
    sentences, words = (
        np.flatnonzero(cuts) + 1 for cuts in (stops | vocabulary.ends_line[ids[:-1]], vocabulary.is_first[ids[1:]])
    )
    cuts = [0]
    while (left := len(ids) - cuts[-1]) > room:
        ideal = cuts[-1] + ceil(left / ceil(left / room))
        bounds = [cuts[-1] + ceil(room / 4), cuts[-1] + room + 1]
        choices = (places[slice(*np.searchsorted(places, bounds))] for places in (sentences, words))
        places = next((places for places in choices if len(places)), np.array([ideal]))
        cuts.append(int(places[min(int(np.searchsorted(places, ideal)), len(places) - 1)]))
    return np.split(ids, cuts[1:])
