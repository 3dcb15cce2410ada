"""Score systems side by side."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np

from bq.data.corpus import Document
from bq.data.shards import describe
from bq.evaluate.baselines import leads, oracle
from bq.evaluate.faithfulness import check
from bq.evaluate.predictions import Record
from bq.evaluate.rouge import METRICS, References, score_each, summarize_scores
from bq.evaluate.significance import in_words, paired_comparison

SAMPLES = 3
SHOWN = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "Lsum"}
EXAMPLE_CHARACTERS = 5000  # of an example's document
ORACLE = "oracle"

Report = dict[str, Any]


def compare(documents: Sequence[Document], predictions: Mapping[str, Sequence[Record]]) -> Report:
    """`predictions` has, for each system, a record for each document. The baseline is `plain`, or else the first."""
    references = [document.references for document in documents]
    each = {name: score_each([row["summary"] for row in rows], references) for name, rows in predictions.items()}
    first = next(iter(predictions))
    baseline = "plain" if "plain" in predictions else first
    systems = {}
    has_texts = any(document.text for document in documents)
    checks = {
        name: list(map(_checked, rows, documents, strict=True)) for name, rows in predictions.items() if has_texts
    }
    for system, records in predictions.items():
        systems[system] = summarize_scores(each[system], references) | {"outputs": _outputs(records)}
        if has_texts:
            systems[system]["faithfulness"] = _faithfulness(checks[system])
        if system not in (baseline, ORACLE):
            comparisons = paired_comparison(each[system][..., -1], each[baseline][..., -1])
            systems[system]["versus_baseline"] = dict(zip(METRICS, comparisons, strict=True))

    def example(row: int) -> dict[str, Any]:
        return {
            "id": documents[row].id,
            "document": documents[row].text[:EXAMPLE_CHARACTERS],
            "reference": documents[row].summary,
            "summaries": {system: records[row]["summary"] for system, records in predictions.items()},
            "rouge2": {system: scores[row, METRICS.index("rouge2"), -1] for system, scores in each.items()},
            "unsupported": {system: own[row]["unsupported"] for system, own in checks.items()},
            "views": {system: rows[row]["views"] for system, rows in predictions.items() if "views" in rows[row]},
        }

    order = np.argsort(each[first][..., -1].mean(1), kind="stable").tolist()
    return {
        "documents": len(documents),
        "baseline": baseline,
        "systems": systems,
        "reference_words": _words([document.summary for document in documents]),
        "reference_faithfulness": _faithfulness([_checked({"summary": row.summary}, row) for row in documents])
        if has_texts
        else None,
        "samples": [example(row) for row in range(min(SAMPLES, len(documents)))],
        "examples": {"best": example(order[-1]), "median": example(order[len(order) // 2]), "worst": example(order[0])},
    }


def beside_baselines(documents: Sequence[Document], predictions: Mapping[str, Sequence[Record]]) -> Report:
    """Where there is no validation split to choose a lead's length on. Without the documents' text, there are none."""
    if not any(document.text for document in documents):
        return compare(documents, predictions)
    baselines = {f"lead-{length}": lead for length, lead in leads(documents, (1, 2, 3)).items()}
    baselines[ORACLE] = list(map(oracle, documents))
    added = {name: as_records(documents, texts) for name, texts in baselines.items() if name not in predictions}
    return compare(documents, {**predictions, **added})


def as_records(documents: Sequence[Document], summaries: References) -> list[Record]:
    return [{"id": document.id, "summary": summary} for document, summary in zip(documents, summaries, strict=True)]


def _words(texts: Sequence[str]) -> dict[str, Any]:
    return describe(np.array([len(text.split()) for text in texts]))


def _outputs(records: Sequence[Record]) -> dict[str, Any]:
    """What ROUGE hides: a collapsed encoder writes one summary for everything, and a low limit cuts sentences."""
    summaries = [record["summary"] for record in records]

    def share(field: str, counts: Callable[[Any], bool]) -> float | None:
        """None where the summaries do not say, as with a baseline or another system's file."""
        return fmean(counts(record[field]) for record in records) if field in records[0] else None

    return {
        "words": _words(summaries),
        "distinct_share": len(set(summaries)) / len(summaries),
        "repeating_share": fmean(map(_repeats_itself, summaries)),
        "empty_share": fmean(not summary for summary in summaries),
        "cut_off_share": share("finish_reason", lambda reason: reason == "length"),
        "documents_split_share": share("parts", lambda parts: parts > 1),
        "documents_cut_share": share("tokens_dropped", bool),
    }


def _checked(record: Record, document: Document) -> Mapping[str, Any]:
    """bq's own summaries come checked, with their tokenizer's knowledge of names."""
    return record.get("faithfulness") or asdict(check(record["summary"], document.text))


def _faithfulness(checks: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    kinds = [{mention["kind"] for mention in each["unsupported"]} for each in checks]
    return {
        "unsupported_share": fmean(map(bool, kinds)),
        "unsupported_name_share": fmean("name" in own for own in kinds),
        "unsupported_number_share": fmean("number" in own for own in kinds),
        "copy_rate": fmean(each["copy_rate"] for each in checks),
    }


def _repeats_itself(summary: str) -> bool:
    """Whether a run of three words occurs twice."""
    words = summary.casefold().split()
    return max(Counter(zip(words, words[1:], words[2:], strict=False)).values(), default=0) > 1


def verdicts(report: Report) -> list[str]:
    """In words, how each system's ROUGE-2 compares with the baseline's."""
    return [
        in_words(system, report["baseline"], "ROUGE-2", result["versus_baseline"]["rouge2"])
        for system, result in report["systems"].items()
        if "versus_baseline" in result
    ]


def f1_of(report: Report) -> dict[str, dict[str, float]]:
    """Each trained system's F1 for each metric."""
    trained = {system: result for system, result in report["systems"].items() if "training" in result}
    return {system: {metric: result[metric]["f1"] for metric in METRICS} for system, result in trained.items()}
