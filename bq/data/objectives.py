"""An objective turns an example and a random generator into samples. The training loop knows nothing more."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bq.config import Method, PretrainConfig
from bq.data.examples import Example
from bq.data.vocabulary import VIEWS, Ids, Vocabulary, WordClass

IGNORE = -100
MASK_RATE = 0.15
WORD_SHARE = 0.2  # of a placeholder's label in `dadu`, which goes to the word that it stands for
THESIS_OBJECTIVE = "mlm+mslm-noun"


class Sample(NamedTuple):
    source: Ids
    decoder_input: Ids | None  # None: the labels belong to the source's positions
    labels: Ids  # IGNORE where there is nothing to predict
    words: Ids | None = None  # second labels, which take WORD_SHARE of each first one


Objective = Callable[[Example, np.random.Generator], list[Sample]]


def mlm(vocabulary: Vocabulary, by_sentence: bool, example: Example, rng: np.random.Generator) -> list[Sample]:
    sources = _sentences(vocabulary, example.source) if by_sentence else [example.source]
    return [_corrupt(vocabulary, source, rng) for source in sources]


def _sentences(vocabulary: Vocabulary, source: Ids) -> list[Ids]:
    body = source[1:-1]
    ends = np.flatnonzero(vocabulary.ends_sentence[body[:-1]] & vocabulary.is_first[body[1:]]) + 1
    return [np.concatenate([source[:1], sentence, source[-1:]]) for sentence in np.split(body, ends)]


def _corrupt(vocabulary: Vocabulary, source: Ids, rng: np.random.Generator) -> Sample:
    """Choose 15% of the tokens: 80% of them become the mask, 10% a random token, and 10% stay."""
    chosen = (rng.random(len(source)) < MASK_RATE) & vocabulary.is_text[source]
    action = rng.random(len(source))
    random = rng.integers(vocabulary.first_placeholder, size=len(source), dtype=np.int32)
    corrupted = np.where(chosen & (action < 0.8), vocabulary.mask, source)
    corrupted = np.where(chosen & (action >= 0.9) & vocabulary.is_text[random], random, corrupted)
    return Sample(corrupted, None, np.where(chosen, source, IGNORE))


def mslm(
    vocabulary: Vocabulary, masked: WordClass, positions: int, example: Example, rng: np.random.Generator
) -> list[Sample]:
    """`<s> document </s></s> summary </s>`, with one class of the summary masked. The document is cut to fit."""
    document = example.source[:-1][: positions - len(example.target) - 2]
    context = np.concatenate([document, example.source[[-1, -1]]])
    hidden = example.classes == masked
    source = np.concatenate([context, np.where(hidden, vocabulary.mask, example.target)])
    labels = np.concatenate([np.full_like(context, IGNORE), np.where(hidden, example.target, IGNORE)])
    return [Sample(source, None, labels)]


def seq2seq(
    vocabulary: Vocabulary,
    own: WordClass | None,
    reads_view: bool,
    prefix: Ids,
    example: Example,
    rng: np.random.Generator,
) -> list[Sample]:
    """The decoder reads `prefix` before the summary, and is not asked to predict any of it."""
    labels = example.target if own is None else vocabulary.view(example.target, example.classes, own)
    read = labels if reads_view else example.target
    labels, words = (np.concatenate([np.full_like(prefix[1:], IGNORE), ids]) for ids in (labels, example.target))
    learns_words = own is not None and not reads_view
    return [Sample(example.source, np.concatenate([prefix, read[:-1]]), labels, words if learns_words else None)]


def pretraining(config: PretrainConfig, vocabulary: Vocabulary, positions: int) -> dict[str, Objective]:
    return {
        name: partial(mlm, vocabulary, config.mlm_unit == "sentence")
        if name == "mlm"
        else partial(mslm, vocabulary, VIEWS[name.removeprefix("mslm-")], positions)
        for name in (config.objective or THESIS_OBJECTIVE).split("+")
    }


def parts(method: Method) -> list[str]:
    """The names of the models that a method trains."""
    return ["model"] if method == "plain" else list(VIEWS)


def finetuning(method: Method, part: str, vocabulary: Vocabulary, prefix: Sequence[int] = ()) -> Objective:
    start = np.array(prefix or [vocabulary.bos], dtype=np.int32)
    return partial(seq2seq, vocabulary, VIEWS.get(part), method == "dadu-thesis", start)
