"""The lead baseline: a document's first sentences."""

from collections.abc import Iterable, Sequence

from bq.data.corpus import Document
from bq.data.language import sentences
from bq.evaluate.rouge import score_each

LEAD_CHARACTERS = 5000  # a lead comes from this much of a document


def leads(documents: Sequence[Document], lengths: Iterable[int]) -> dict[int, list[str]]:
    """For each number of sentences, every document's lead."""
    openings = [sentences(document.text[:LEAD_CHARACTERS]) for document in documents]
    return {length: ["\n".join(opening[:length]) for opening in openings] for length in lengths}


def best_lead_length(validation: Sequence[Document]) -> int:
    """From one to five sentences, whichever has the best mean F1 over the metrics."""
    references = [document.summary for document in validation]
    candidates = leads(validation, range(1, 6))
    return max(candidates, key=lambda length: score_each(candidates[length], references)[..., -1].mean())
