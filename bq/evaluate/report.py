"""Score systems side by side, and print the result."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from bq.console import out, print_texts, shorten, table
from bq.data.corpus import Document
from bq.evaluate.baselines import leads
from bq.evaluate.predictions import Record
from bq.evaluate.rouge import score

SAMPLES = 3
SHOWN = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "rougeLsum": "Lsum"}

Report = dict[str, Any]


def compare(documents: Sequence[Document], predictions: Mapping[str, Sequence[Record]]) -> Report:
    """`predictions` has, for each system, a record for each document."""
    references = [document.summary for document in documents]
    systems = {
        system: score([record["summary"] for record in records], references) | {"outputs": _outputs(records)}
        for system, records in predictions.items()
    }
    samples = [
        {"id": document.id, "document": document.text, "reference": document.summary}
        | {"summaries": {system: records[row]["summary"] for system, records in predictions.items()}}
        for row, document in enumerate(documents[:SAMPLES])
    ]
    return {"documents": len(documents), "systems": systems, "samples": samples}


def beside_leads(documents: Sequence[Document], system: str, records: Sequence[Record]) -> Report:
    baselines = {f"lead-{length}": as_records(documents, lead) for length, lead in leads(documents, (1, 2, 3)).items()}
    return compare(documents, {system: records, **baselines})


def as_records(documents: Sequence[Document], summaries: Sequence[str]) -> list[Record]:
    return [{"id": document.id, "summary": summary} for document, summary in zip(documents, summaries, strict=True)]


def _outputs(records: Sequence[Record]) -> dict[str, float]:
    """What ROUGE hides: a collapsed encoder writes one summary for everything, and a low limit cuts sentences."""
    summaries = [record["summary"] for record in records]
    return {
        "mean_words": fmean(len(summary.split()) for summary in summaries),
        "distinct_share": len(set(summaries)) / len(summaries),
        "empty_share": fmean(not summary for summary in summaries),
        "cut_off_share": fmean(record.get("finish_reason") == "length" for record in records),
        "documents_cut_share": fmean(record.get("tokens_dropped", 0) > 0 for record in records),
    }


def print_samples(report: Report) -> None:
    for sample in report["samples"]:
        summaries = {system: shorten(summary, 600) for system, summary in sample["summaries"].items()}
        print_texts({"document": shorten(sample["document"]), "reference": sample["reference"]} | summaries)
        out.print()


def print_systems(report: Report) -> None:
    scores = table("F1", *SHOWN.values(), "words", "unique", "cut off")
    for system, result in report["systems"].items():
        outputs = result["outputs"]
        shares = (f"{outputs[key]:.0%}" for key in ("distinct_share", "cut_off_share"))
        scores.add_row(system, *(f"{result[m]['f1']:.2f}" for m in SHOWN), f"{outputs['mean_words']:.0f}", *shares)
    out.print(scores)
    cut = max(result["outputs"]["documents_cut_share"] for result in report["systems"].values())
    out.print(f"\n{report['documents']:,} documents" + (f"; {cut:.0%} were longer than the model reads" if cut else ""))


def print_scores(scores: Mapping[str, Any]) -> None:
    rows = table("", "precision", "recall", "F1", "F1, 95% interval")
    for metric, figures in scores.items():
        if isinstance(figures, dict):
            *means, (low, high) = figures.values()
            rows.add_row(metric, *(f"{mean:.2f}" for mean in means), f"{low:.2f} to {high:.2f}")
    out.print(rows)
    out.print(f"\n{scores['documents']:,} pairs; {scores['signature']}")
