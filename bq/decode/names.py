"""A penalty on the names, numbers and stutters that a beam writes and its document lacks.

A beam's state is a hash of the letters of the name that it is in the middle of, or else 0. Hashing letters, not tokens,
makes the match blind to case and to how a word is cut, and leaves a step with only table lookups on the device.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bq.data.vocabulary import Ids, Vocabulary
from bq.evaluate.faithfulness import NEVER_NAMES, is_number, spellings

PRIME = 2**31 - 1
POINTS = (".", ",")  # they count as letters, or 5 and 7 in a document would allow 5.7
STUTTER_TOKENS = 4  # a word is a stutter if it comes again within these; a short one, only if it comes next
SHORT_LETTERS = 3

Keys = NDArray[np.int64]


def _hash(text: str) -> int:
    return int.from_bytes(text.encode()) % PRIME


class Letters(NamedTuple):
    """For each token. Appending it to a word turns the hash `h` into `h * shift + own`."""

    own: Tensor
    shift: Tensor
    word: Tensor  # it has letters or digits only
    continues: Tensor  # it joins the word before it
    opens: Tensor  # it begins a name or a number wherever it stands
    capital: Tensor  # it begins a name after a `lower` token or another name
    lower: Tensor
    reach: Tensor  # over how many tokens it would be a stutter

    @classmethod
    def of(cls, vocabulary: Vocabulary, device: torch.device) -> Letters:
        ids = {text: id for id, text in enumerate(vocabulary.texts)}

        def describe(id: int, text: str) -> tuple[int, ...]:
            word = text.removeprefix(" ")
            # Part of a character has no letters to hash, so it ends the watch on its word.
            own = word.lower() if word.isalnum() or text in POINTS else ""
            capital = word[:1].isupper() and not NEVER_NAMES.fullmatch(word)
            # As in Vocabulary.is_name: common tokens have low ids.
            is_name = capital and vocabulary.knows_names and ids.get(f" {own}", id + 1) > id
            reach = STUTTER_TOKENS if len(word) > SHORT_LETTERS or is_name else 1
            return (
                _hash(own),
                pow(256, len(own.encode()), PRIME) if own else 0,
                word.isalnum(),
                text[:1].isalnum() or text[:1] == "\ufffd" or text in POINTS,
                is_name or is_number(own),
                capital,
                word[:1].islower() or word == ",",
                reach if word != text and word.isalpha() else 0,
            )

        rows = np.array([describe(id, text) for id, text in enumerate(vocabulary.texts)])
        own, shift, *flags, reach = torch.from_numpy(rows.T.copy()).to(device)
        return cls(*(own, shift, *(flag.bool() for flag in flags), reach))


class NamePenalty:
    """A name pays when it stops being the start of one of the document's words, or ends short of one."""

    def __init__(
        self, sources: Sequence[Ids], vocabulary: Vocabulary, letters: Letters, size: float, beams: int
    ) -> None:
        self.letters, self.size, device = letters, size, letters.own.device
        hashed = (_word_hashes(spellings(vocabulary.text(source))) for source in sources)
        self.words, self.starts = (_table(each, device) for each in zip(*hashed, strict=True))
        self.distances = torch.arange(1, STUTTER_TOKENS + 1, device=device)
        self.stutters = _table(list(map(_stutters, sources)), device)
        self.states = letters.own.new_zeros(len(sources), beams, 1)
        self.recent = letters.own.new_full((len(sources), beams, STUTTER_TOKENS), vocabulary.bos)  # the latest first

    def of(self, tokens: Tensor) -> Tensor:
        """The penalties for each beam's next [documents, beams, candidates] tokens."""
        letters, recent = self.letters, self.recent
        strays = ~_among(self._after(tokens), self.starts)
        ends_short = ~letters.continues[tokens] & ~_among(self.states, self.words)
        barred = (self.distances <= letters.reach[recent]) & ~_among(_key(recent, self.distances), self.stutters)
        stutters = ((tokens[..., None] == recent[:, :, None]) & barred[:, :, None]).any(-1)
        return self.size * (strays | ends_short | stutters)

    def follow(self, parents: Tensor, tokens: Tensor) -> None:
        """Each beam continues beam `parents` with `tokens`, both [documents, beams]."""
        for own in (self.states, self.recent):
            own.copy_(own.take_along_dim(parents[..., None], 1))
        states = self._after(tokens[..., None])
        self.states.copy_(states * _among(states, self.starts))
        self.recent.copy_(torch.cat([tokens[..., None], self.recent[..., :-1]], -1))

    def keep(self, documents: Tensor) -> None:
        self.words, self.starts, self.stutters = (own[documents] for own in (self.words, self.starts, self.stutters))
        self.states, self.recent = self.states[documents], self.recent[documents]

    def _after(self, tokens: Tensor) -> Tensor:
        letters, in_name, last = self.letters, self.states > 0, self.recent[..., :1]
        own, shift = letters.own[tokens], letters.shift[tokens]
        joins = letters.continues[tokens] & (letters.own[last] > 0)
        mid_sentence = letters.lower[last] | (in_name & letters.word[last])
        opens = letters.opens[tokens] | (letters.capital[tokens] & mid_sentence)
        return torch.where(joins, in_name * (self.states * shift + own) % PRIME, opens * own)


def _word_hashes(words: Iterable[str]) -> tuple[Keys, Keys]:
    """`_hash` of each word, with and without a point after it; and of all their starts, the words too."""
    encoded = [word.encode() for word in words]
    letters, lengths = np.frombuffer(b"".join(encoded), np.uint8), np.fromiter(map(len, encoded), np.int64)
    ends, starts = lengths.cumsum(), []
    hashes, going = np.zeros_like(ends), np.flatnonzero(lengths)
    while len(going):
        starts.append((256 * hashes[going] + letters[ends[going] - lengths[going]]) % PRIME)
        hashes[going] = starts[-1]
        lengths -= 1
        going = going[lengths[going] > 0]
    whole = np.concatenate([hashes, *((256 * hashes + ord(point)) % PRIME for point in POINTS)])
    return whole, np.concatenate([whole, *starts])


def _key(tokens: Any, distances: Tensor | int) -> Any:
    return tokens * STUTTER_TOKENS + distances


def _stutters(ids: Ids) -> Keys:
    """The document's own, such as "side by side"."""
    return np.concatenate([_key(ids[gap:][ids[gap:] == ids[:-gap]], gap) for gap in range(1, STUTTER_TOKENS + 1)])


def _table(keys: Sequence[Keys], device: torch.device) -> Tensor:
    """Each document's keys in order, from 0 to padding that is above them all."""
    table = np.full((len(keys), max(map(len, keys)) + 2), PRIME)
    table[:, 0] = 0
    for row, own in zip(table, keys, strict=True):
        row[1 : len(own) + 1] = np.sort(own)
    return torch.from_numpy(table).to(device)


def _among(keys: Tensor, table: Tensor) -> Tensor:
    return table.gather(1, torch.searchsorted(table, keys.flatten(1))).view_as(keys) == keys
