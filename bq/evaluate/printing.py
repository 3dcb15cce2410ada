"""Print reports and scores in a terminal."""

from collections.abc import Mapping
from typing import Any

from bq.console import out, print_texts, printable, shorten, table
from bq.evaluate.report import ORACLE, SHOWN, Report, verdicts


def print_samples(report: Report) -> None:
    for sample in report["samples"]:
        summaries = {
            system: shorten(summary, 600) for system, summary in sample["summaries"].items() if system != ORACLE
        }
        print_texts({"document": shorten(sample["document"]), "reference": sample["reference"]} | summaries)
        out.print()


def print_systems(report: Report) -> None:
    scores = table("F1", *SHOWN.values(), "words", "unique", "cut off")
    for system, result in report["systems"].items():
        outputs = result["outputs"]
        shares = (f"{outputs[key]:.0%}" for key in ("distinct_share", "cut_off_share"))
        scores.add_row(
            printable(system), *(f"{result[m]['f1']:.2f}" for m in SHOWN), f"{outputs['words']['mean']:.0f}", *shares
        )
    out.print(scores, "", *map(printable, verdicts(report)), sep="\n")
    cut = max(result["outputs"]["documents_cut_share"] for result in report["systems"].values())
    out.print(f"{report['documents']:,} documents" + (f"; {cut:.0%} were longer than the model reads" if cut else ""))


def print_scores(scores: Mapping[str, Any]) -> None:
    rows = table("", "precision", "recall", "F1", "F1, 95% interval")
    for metric, figures in scores.items():
        if isinstance(figures, dict):
            *means, (low, high) = figures.values()
            rows.add_row(metric, *(f"{mean:.2f}" for mean in means), f"{low:.2f} to {high:.2f}")
    out.print(rows)
    out.print(f"\n{scores['documents']:,} pairs; {scores['signature']}")
