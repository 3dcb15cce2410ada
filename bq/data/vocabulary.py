"""The tokenizer, the placeholder ids after it, and what follows from a token's id alone."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from bq.errors import BqError
from bq.storage import Location, write_text

FILE = "tokenizer.json"
CONTROL_TOKENS = ("<s>", "<pad>", "</s>", "<mask>")
SPACE = "Ġ"  # as a byte-level BPE spells it
SYMBOLS = "+-="
MIN_TOKENS_FOR_NAMES = 20_000  # a smaller tokenizer has seen too few words to tell a name from a sentence's start

Ids = NDArray[np.int32]


class WordClass(IntEnum):
    NOUN = 0
    VERB = 1
    REST = 2
    NONE = 3  # punctuation, line breaks and the end of text, which every view keeps


VIEWS = {"noun": WordClass.NOUN, "verb": WordClass.VERB, "rest": WordClass.REST}


class Source(NamedTuple):
    ids: Ids  # <s> ... </s>
    dropped: int  # tokens that did not fit

    @property
    def read(self) -> int:
        return len(self.ids) - 2


class Vocabulary:
    """Ids run through the tokenizer's tokens, six placeholders, and unused ids up to a multiple of 64.

    Placeholder `2 * class` stands for a word's first subword, and `2 * class + 1` for a later one.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        ids = tokenizer.get_vocab()
        if not ids.keys() >= {*CONTROL_TOKENS, SPACE} or not isinstance(
            tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel
        ):
            raise BqError(f"the tokenizer must be a byte-level BPE with {' '.join(CONTROL_TOKENS)}, like RoBERTa's")
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "<mask>" in a document stays text
        self.tokenizer = tokenizer
        self.bos, self.pad, self.eos, self.mask = (ids[token] for token in CONTROL_TOKENS)
        self.space, self._symbols = ids[SPACE], [ids[symbol] for symbol in SYMBOLS]
        self.first_placeholder: int = tokenizer.get_vocab_size()
        self.placeholders = slice(self.first_placeholder, self.first_placeholder + 2 * len(VIEWS))
        self.size = -(-self.placeholders.stop // 64) * 64
        self.knows_names = self.first_placeholder >= MIN_TOKENS_FOR_NAMES

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls(Tokenizer.from_str((folder / FILE).read_bytes().decode()))

    @classmethod
    def train(cls, texts: Iterable[str], size: int) -> Self:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            special_tokens=list(CONTROL_TOKENS),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(map(encodable, texts), trainer)
        return cls(tokenizer)

    def save(self, folder: Location) -> None:
        write_text(folder / FILE, self.tokenizer.to_str(pretty=True))

    @cached_property
    def texts(self) -> list[str]:
        """Each token's text. Control tokens, placeholders and unused ids have none."""
        texts: list[str] = self.tokenizer.decode_batch([[id] for id in range(self.first_placeholder)])
        return texts + [""] * (self.size - len(texts))

    @cached_property
    def is_text(self) -> NDArray[np.bool_]:
        return np.array([bool(text) for text in self.texts])

    @cached_property
    def is_word(self) -> NDArray[np.bool_]:
        """Tokens with a letter or digit. A fragment of a multi-byte character decodes to U+FFFD, and counts."""
        return np.array([bool(re.search(r"[^\W_]|\ufffd", text)) for text in self.texts])

    @cached_property
    def is_classless(self) -> NDArray[np.bool_]:
        classless = self.is_text & ~self.is_word
        classless[self.eos] = True
        return classless

    @cached_property
    def is_writable(self) -> NDArray[np.bool_]:
        return self.is_word | self.is_classless

    @cached_property
    def is_first(self) -> NDArray[np.bool_]:
        """Tokens that start with a space, and the placeholders for them."""
        first = np.array([text.startswith(" ") for text in self.texts])
        first[self.placeholders][::2] = True
        return first

    @cached_property
    def ends_sentence(self) -> NDArray[np.bool_]:
        return np.array([bool(re.fullmatch(r"\W*[.!?]\W*", text)) for text in self.texts])

    @cached_property
    def ends_line(self) -> NDArray[np.bool_]:
        return np.array([text.endswith("\n") for text in self.texts])

    @cached_property
    def may_open_sentence(self) -> NDArray[np.bool_]:
        return np.array([text.startswith(" ") and not text[1:2].islower() for text in self.texts])

    def is_name(self, word: str) -> bool:
        """Whether the tokenizer's corpus had the word more often with a capital. Common tokens have low ids."""
        if not self.knows_names:
            return False
        spellings = [f" {spelling}" for spelling in (word.lower(), word, word.capitalize())]
        encodings = self.tokenizer.encode_batch_fast(spellings, add_special_tokens=False)
        lower, *capitalised = (np.log1p(encoding.ids).sum() for encoding in encodings)
        return bool(min(capitalised) < lower)

    def is_suffix(self, id: int) -> bool:
        """Whether the token is like `'s`, which belongs to the word before it."""
        return self.texts[id].startswith("'")

    def placeholder(self, classes: NDArray[np.integer], ids: NDArray[np.integer]) -> Ids:
        return (self.first_placeholder + 2 * classes.astype(np.int32) + ~self.is_first[ids]).astype(np.int32)

    def placeholder_class(self, id: int) -> WordClass | None:
        return WordClass((id - self.first_placeholder) // 2) if id >= self.first_placeholder else None

    def view(self, ids: Ids, classes: NDArray[np.integer], own: WordClass) -> Ids:
        """The summary with the words of the two other classes replaced by their placeholders."""
        return np.where((classes == own) | (classes == WordClass.NONE), ids, self.placeholder(classes, ids))

    def sources(self, texts: Sequence[str], max_tokens: int) -> list[Source]:
        encodings = self.tokenizer.encode_batch_fast([encodable(text) for text in texts], add_special_tokens=False)
        room = max_tokens - 2
        return [
            Source(np.array([self.bos, *encoding.ids[:room], self.eos], dtype=np.int32), max(0, len(encoding) - room))
            for encoding in encodings
        ]

    def text(self, ids: Iterable[int]) -> str:
        lines = self.tokenizer.decode(list(map(int, ids))).splitlines()
        return "\n".join(filter(None, map(str.strip, lines)))

    def show(self, ids: Iterable[int]) -> str:
        """Like `text`, with control tokens visible and one symbol for each word's placeholders."""
        shown, previous = [], None
        for id in map(int, ids):
            word_class = self.placeholder_class(id)
            if word_class is None:
                shown.append(id)
            elif self.is_first[id] or word_class != previous:
                shown += [self.space] * bool(self.is_first[id]) + [self._symbols[word_class]]
            previous = word_class
        return self.tokenizer.decode(shown, skip_special_tokens=False).replace("\n ", "\n").strip()


def encodable(text: str) -> str:
    """Replace the lone surrogates that JSON can hold and UTF-8 cannot."""
    return text.encode(errors="replace").decode()
