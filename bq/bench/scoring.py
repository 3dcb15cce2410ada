"""`bq bench score`: bq's ROUGE beside rouge-score called plainly, on one core."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rouge_score.rouge_scorer import RougeScorer

from bq.bench.timing import OURS, Laps, race, repeated, versions
from bq.data.corpus import Document
from bq.data.language import sentencizer
from bq.evaluate import rouge
from bq.evaluate.baselines import leads

LEAD_SENTENCES = 3

Cases = dict[str, tuple[list[str], list[str]]]  # the predictions and the references


def benchmark(documents: Sequence[Document], repeats: int) -> dict[str, Any]:
    predictions, references = leads(documents, [LEAD_SENTENCES])[LEAD_SENTENCES], [row.summary for row in documents]
    cases = {
        "in lines": (predictions, references),
        "unsplit": ([p.replace("\n", " ") for p in predictions], references),
    }
    systems = {OURS: partial(_time_bq, cases, repeats), "rouge-score": partial(_time_peer, cases, repeats)}
    return {
        "work": f"{len(documents):,} leads of {LEAD_SENTENCES} sentences against their references, in five metrics",
        "hardware": "CPU, 1 thread",
        "versions": versions("rouge-score", "nltk"),
        "rows": race(systems),
    }


def _time_bq(cases: Cases, repeats: int) -> Iterator[Laps]:
    def score(predictions: list[str], references: list[str]) -> Any:
        for cached in (rouge.tokenizer, sentencizer):
            cached.cache_clear()  # or a lap would know every word from the one before
        return rouge.score_each(predictions, references).tolist()

    for case, pairs in cases.items():
        yield repeated(case, partial(score, *pairs), repeats)


def _time_peer(cases: Cases, repeats: int) -> Iterator[Laps]:
    """It is given its sentences, which bq has to find in its own time."""
    scorer = RougeScorer(rouge.METRICS, use_stemmer=True)

    def score(predictions: list[str], references: list[str]) -> Any:
        scores = map(scorer.score, references, predictions, strict=True)
        return [[[100 * figure for figure in each[metric]] for metric in rouge.METRICS] for each in scores]

    for case, pairs in cases.items():
        split = [list(map(rouge.one_sentence_a_line, texts)) for texts in pairs]
        yield repeated(case, partial(score, *split), repeats)
