"""The extractive baselines: a document's first sentences, and a greedy oracle's choice of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from bq.data.corpus import Document
from bq.data.language import sentences
from bq.evaluate.rouge import is_latin, score_each, tokenizer

LEAD_CHARACTERS = 5000  # a lead comes from this much of a document
ORACLE_CHARACTERS, ORACLE_SENTENCES = 50_000, 10


def leads(documents: Sequence[Document], lengths: Iterable[int]) -> dict[int, list[str]]:
    """For each number of sentences, every document's lead."""
    openings = [sentences(document.text[:LEAD_CHARACTERS]) for document in documents]
    return {length: ["\n".join(opening[:length]) for opening in openings] for length in lengths}


def best_lead_length(validation: Sequence[Document]) -> int:
    """From one to five sentences, whichever has the best mean F1 over the metrics."""
    references = [document.references for document in validation]
    candidates = leads(validation, range(1, 6))
    return max(candidates, key=lambda length: score_each(candidates[length], references)[..., -1].mean())


def oracle(document: Document) -> str:
    """Add the sentence that raises ROUGE-1 plus ROUGE-2 most, while one does."""
    words = tokenizer(is_latin(document.summary)).tokenize
    wanted, candidates = _grams(words(document.summary)), sentences(document.text[:ORACLE_CHARACTERS])
    grams = {row: _grams(words(sentence)) for row, sentence in enumerate(candidates)}
    chosen: list[int] = []
    have, best = _grams([]), 0.0
    while grams and len(chosen) < ORACLE_SENTENCES:
        gains = {row: sum(map(_f1_with, have, own, wanted, strict=True)) for row, own in grams.items()}
        row = max(gains, key=gains.__getitem__)
        if gains[row] <= best:
            break
        have, best = [ours + added for ours, added in zip(have, grams.pop(row), strict=True)], gains[row]
        chosen.append(row)
    return "\n".join(candidates[row] for row in sorted(chosen))


def _grams(words: list[str]) -> list[Counter[Any]]:
    return [Counter(words), Counter(pairwise(words))]


def _f1_with(have: Counter[Any], added: Counter[Any], wanted: Counter[Any]) -> float:
    shared = sum(min(count, have.get(gram, 0) + added.get(gram, 0)) for gram, count in wanted.items())
    return 2 * shared / max(1, have.total() + added.total() + wanted.total())
