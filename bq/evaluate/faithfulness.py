"""The names and numbers of a summary that its document lacks, and how much of it is copied.

This compares words, so it needs no tagger. It cannot see a wrong claim that is made of the document's own words.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

WORD = re.compile(r"\d+(?:[.,]\d+)*|(?:[^\W\d_]\.){2,}|[^\W\d_]+")  # a number, initials, or letters
OPENING = re.compile(r"""(?:^|[\n:"“]|(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?]|\s')\W*$""")
# Titles, and words that mostly open a sentence, so that a tokenizer knows them best with a capital.
NEVER_NAMES = re.compile(
    r"mrs?|ms|dr|it|he|she|we|they|the|this|these|there|but|yes|no|how(ever)?|meanwhile|although|despite|according|"
    r"further(more)?|moreover|nevertheless|nonetheless|instead|please|thanks?|\w{4,}(al|te|ng|nt|ul|ar|ed|us)ly",
    re.IGNORECASE,
)
SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
NUMBERS = (
    {word: str(value) for value, word in enumerate(SMALL.split())}
    | {word: str(10 * value) for value, word in enumerate(TENS.split(), 2)}
    | {word: str(value) for value, word in enumerate(ORDINALS.split(), 1)}
    | {"dozen": "12", "hundred": "100", "thousand": "1000", "million": "1000000", "billion": "1000000000"}
)
SELDOM_NUMBERS = {"one", "first", "second"}

# Whether a word is a name even where any word would have a capital: at a sentence's start, or in a title.
NameTest = Callable[[str], bool]


@dataclass(frozen=True)
class Mention:
    text: str
    kind: Literal["name", "number"]
    start: int  # in the summary, in characters
    end: int


@dataclass(frozen=True)
class Faithfulness:
    unsupported: list[Mention]
    copy_rate: float  # the share of the summary's word pairs that the document has too


def check(summary: str, document: str, is_name: NameTest | None = None) -> Faithfulness:
    words, source = list(WORD.finditer(summary)), list(map(_key, WORD.findall(unicodedata.normalize("NFC", document))))
    keys, known = [_key(word[0]) for word in words], set(source)
    known |= {part for key in known if not key.isalnum() for part in re.split(r"\W", key)}  # 3.5 may be a score

    def is_lacking(index: int) -> bool:
        key = keys[index]
        return known.isdisjoint((key,) if key[0].isdecimal() else (key, f"{key}s", key.removesuffix("s")))

    unsupported = []
    for kind, indices in _mentions(summary, words, is_name):
        if any(map(is_lacking, indices)):
            start, end = words[indices[0]].start(), words[indices[-1]].end()
            unsupported.append(Mention(summary[start:end], kind, start, end))
    wanted = set(pairwise(keys))
    present = wanted.intersection(pairwise(source))
    copied = [pair in present for pair in pairwise(keys)] or [key in known for key in keys]
    return Faithfulness(unsupported, round(sum(copied) / max(1, len(copied)), 4))


def is_number(word: str) -> bool:
    return word[:1].isdecimal() or (word.lower() in NUMBERS and word.lower() not in SELDOM_NUMBERS)


def spellings(document: str) -> set[str]:
    """The ways, in lower case, in which a summary can write the document's words and their parts."""
    keys = set(map(_key, set(WORD.findall(document))))
    runs = {
        run for pattern in (r"[^\W_]+", r"[^\W_]+(?:[.,][^\W_]+)+") for run in re.findall(pattern, document.lower())
    }
    words = keys | runs | {word for word, key in NUMBERS.items() if key in keys}
    return words | {word.removesuffix("s") if word.endswith("s") else f"{word}s" for word in words}


def _key(word: str) -> str:
    """Equal for 1,000 and 1000, seven and 7, U.S. and US, Zürich and ZURICH."""
    if word[0].isdecimal():
        return re.sub(r",(?=\d{3})|\.0+$", "", word)
    letters = (
        word.lower()
        if word.isascii() and word.isalpha()
        else "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word.casefold()))) or word
    )
    return NUMBERS.get(letters, letters)


def _mentions(
    summary: str, words: list[re.Match[str]], is_name: NameTest | None
) -> Iterator[tuple[Literal["name", "number"], list[int]]]:
    """Each number, and each run of capitalised words that are names, as indices of `words`."""
    longer = [word[0][0].isupper() for word in words if len(word[0]) > 3 and word[0].isalpha()]
    in_title = all(longer)

    def kind(index: int) -> Literal["name", "number"] | None:
        word = words[index][0]
        if is_number(word):
            return "number"
        if not word[0].isupper() or len(word) < 2 or NEVER_NAMES.fullmatch(word):
            return None
        before = summary[max(0, words[index].start() - 12) : words[index].start()]
        is_ambiguous = in_title or not index or OPENING.search(f"x{before}")
        return "name" if not is_ambiguous or (is_name and is_name(word)) else None

    run = 0
    labels = []
    for index, word in enumerate(words):
        run += not index or summary[words[index - 1].end() : word.start()] not in (" ", "-", "'")
        labels.append((kind(index), run))
    for (own, _), indices in groupby(range(len(words)), labels.__getitem__):
        if own:
            yield own, list(indices)
