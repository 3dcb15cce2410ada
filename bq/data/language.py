"""Word classes and sentences, from spaCy, which is imported on first use."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bq.data.limits import MAX_CHARACTERS
from bq.data.vocabulary import WordClass
from bq.storage import Location, local

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Token


UNUSED = ["parser", "ner", "lemmatizer", "senter"]
RULER = "attribute_ruler"


@cache
def _tagger(folder: Location) -> Language:
    import spacy
    from thinc.api import use_ops

    # numpy's matrix products are up to four times as fast as those that spaCy brings.
    with local(folder) as path, use_ops("numpy", use_blis=False):
        return spacy.load(path, exclude=UNUSED)


@cache
def sentencizer() -> Language:
    import spacy

    pipeline = spacy.blank("en")
    pipeline.add_pipe("sentencizer")
    pipeline.max_length = MAX_CHARACTERS
    return pipeline


def word_class(word: Token) -> WordClass:
    if word.pos_ in ("NOUN", "PROPN") or word.tag_ == "PRP":
        return WordClass.NOUN
    return WordClass.VERB if word.pos_ == "VERB" else WordClass.REST


def character_classes(texts: Sequence[str], tagger: Location) -> Iterator[NDArray[np.uint8]]:
    """For each text, the class of the word that each character belongs to."""
    # Tagged a line at a time: highlights often end without a full stop, and would run into each other.
    pipeline, lines = _tagger(tagger), [list(re.finditer(r"\S.*", text)) for text in texts]
    docs = pipeline.pipe((line[0] for own in lines for line in own), batch_size=256, disable=[RULER])
    tagged = [doc.to_array(["IDX", "LENGTH", "LOWER", "TAG"]).tolist() for doc in docs]
    known, remaining = _classes(pipeline, {(word, tag) for line in tagged for _, _, word, tag in line}), iter(tagged)
    for text, own in zip(texts, lines, strict=True):
        classes = np.full(len(text), WordClass.REST, dtype=np.uint8)
        for line in own:
            in_line = classes[line.start() :]
            for start, length, word, tag in next(remaining):
                in_line[start : start + length] = known[word, tag]
        yield classes


def _classes(pipeline: Language, pairs: set[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Without a parser, a word's part of speech follows from its spelling and tag. So the rules see each pair once."""
    from spacy.tokens import Doc

    strings = pipeline.vocab.strings
    doc = Doc(pipeline.vocab, [strings[word] for word, _ in pairs], tags=[strings[tag] for _, tag in pairs])
    return {pair: word_class(word).value for pair, word in zip(pairs, pipeline.get_pipe(RULER)(doc), strict=True)}


def sentences(text: str) -> list[str]:
    spans = (text[span.start_char : span.end_char].split() for span in sentencizer()(text).sents)
    return [" ".join(words) for words in spans if words]
