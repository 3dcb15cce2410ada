"""ROUGE, equal to rouge-score's: figures for each document first, and their mean afterwards."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import version
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from rouge_score import tokenizers

from bq.data.language import sentences
from bq.errors import BqError
from bq.evaluate import overlap
from bq.evaluate.significance import intervals

METRICS = ("rouge1", "rouge2", "rouge3", "rougeL", "rougeLsum")
FIGURES = ("precision", "recall", "f1")
References = Sequence[str | Sequence[str]]  # for each document, its reference or several
MAX_WORDS = 5000  # ROUGE-L's work grows with the product of the two lengths

LETTER = regex.compile(r"\p{L}")
NOT_LATIN = regex.compile(r"[^\P{L}\p{Latin}]")
# Scripts that are written without spaces are scored a character at a time.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)


class StemmedWords:
    """rouge-score's own tokens. It treats each word by itself, so a word is stemmed only once."""

    def __init__(self) -> None:
        self._tokens_of = lru_cache(maxsize=2**18)(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)

    def tokenize(self, text: str) -> list[str]:
        return list(chain.from_iterable(map(self._tokens_of, text.split())))


class UnicodeWords:
    """For other scripts, whose letters rouge-score would delete."""

    def tokenize(self, text: str) -> list[str]:
        return WORD.findall(text.casefold())


@cache
def tokenizer(latin: bool) -> StemmedWords | UnicodeWords:
    return StemmedWords() if latin else UnicodeWords()


def is_latin(text: str) -> bool:
    return text.isascii() or 10 * len(NOT_LATIN.findall(text)) <= len(LETTER.findall(text))


def one_sentence_a_line(text: str) -> str:
    """ROUGE-Lsum takes lines for sentences, so a text without line breaks is split."""
    text = text.strip()
    return "\n".join(sentences(text)) if "\n" not in text and re.search(r"[.!?]\S*\s", text) else text


def _as_list(references: str | Sequence[str]) -> Sequence[str]:
    return [references] if isinstance(references, str) else references or [""]


def score_each(predictions: Sequence[str], references: References) -> NDArray[np.float64]:
    """[documents, metrics, figures], from 0 to 100. Each metric takes the reference with the best F1."""
    if len(predictions) != len(references):
        raise BqError(f"there are {len(predictions):,} predictions for {len(references):,} references")
    if not predictions:
        raise BqError("there is nothing to score")
    rows = []
    for number, (own, prediction) in enumerate(zip(map(_as_list, references), predictions, strict=True), 1):
        if max(len(text.split()) for text in (prediction, *own)) > MAX_WORDS:
            raise BqError(f"pair {number} has a summary of over {MAX_WORDS:,} words, the most that bq scores")
        words = tokenizer(is_latin(own[0])).tokenize
        ours, *theirs = (list(map(words, one_sentence_a_line(text).split("\n"))) for text in (prediction, *own))
        by_reference = [[_figures(*counts) for counts in overlap.count(ours, reference)] for reference in theirs]
        rows.append([max(figures, key=itemgetter(-1)) for figures in zip(*by_reference, strict=True)])
    return 100 * np.array(rows, dtype=np.float64)


def _figures(shared: int, ours: int, theirs: int) -> tuple[float, float, float]:
    if not shared:
        return 0.0, 0.0, 0.0
    precision, recall = shared / ours, shared / theirs
    return precision, recall, 2 * precision * recall / (precision + recall)


def score(predictions: Sequence[str], references: References) -> dict[str, Any]:
    """Each metric's mean precision, recall and F1, with a 95% interval for the F1."""
    return summarize_scores(score_each(predictions, references), references)


def summarize_scores(each: NDArray[np.float64], references: References) -> dict[str, Any]:
    scores: dict[str, Any] = {
        metric: dict(zip(FIGURES, means, strict=True)) | {"f1_interval": interval}
        for metric, means, interval in zip(METRICS, each.mean(0).tolist(), intervals(each[..., -1]), strict=True)
    }
    others = sum(not is_latin(_as_list(own)[0]) for own in references)
    signature = f"rouge-score:{version('rouge-score')}|stem:yes|lsum:lines|mean|non-latin-pairs:{others}"
    return scores | {"documents": len(each), "signature": signature}


def mean_f1(predictions: Sequence[str], references: References) -> dict[str, float]:
    return mean_of(score_each(predictions, references))


def mean_of(each: NDArray[np.float64]) -> dict[str, float]:
    return dict(zip(METRICS, each[..., -1].mean(0).tolist(), strict=True))
