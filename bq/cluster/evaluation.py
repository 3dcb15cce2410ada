"""From the trained systems to the run folder's predictions/ and reports."""

from bq.cluster.context import Context
from bq.cluster.monitor import record_scores
from bq.cluster.predictions import stored_predictions
from bq.console import say
from bq.data.shards import read_documents
from bq.evaluate.baselines import best_lead_length, leads, oracle
from bq.evaluate.pages import write_report
from bq.evaluate.predictions import write_records
from bq.evaluate.report import ORACLE, Report, as_records, compare, f1_of
from bq.evaluate.rouge import METRICS, mean_of, score_each
from bq.model.saved import SavedModel
from bq.storage import FORMAT, Manifest, RunFolder, fingerprint, write_json, write_text
from bq.sweep.trials import Outcome

LEAD_VALIDATION_ROWS = 300


def evaluate(context: Context, data: Manifest, systems: dict[str, SavedModel]) -> Report:
    job, folder = context.job, context.folder
    documents = read_documents(folder.data, "test", job.evaluate.limit)
    predictions = stored_predictions(context, systems, documents, folder.predictions)
    say("report: scoring")
    length = best_lead_length(read_documents(folder.data, "validation", LEAD_VALIDATION_ROWS))
    predictions["lead"] = as_records(documents, leads(documents, [length])[length])
    predictions[ORACLE] = as_records(documents, list(map(oracle, documents)))
    for baseline in ("lead", ORACLE):
        write_records(folder.predictions / f"{baseline}.jsonl", predictions[baseline])
    write_records(folder.predictions / "references.jsonl", as_records(documents, [row.references for row in documents]))
    report = {"format": FORMAT, "name": job.name, **compare(documents, predictions), "data": data}
    report["systems"]["lead"]["sentences"] = length
    for system, saved in systems.items():
        report["systems"][system] |= saved.card.model_dump(
            include={"fingerprint", "decode", "training", "curve", "long_documents", "name_penalty"}
        )
    write_reports(folder, report)
    record_scores(context, "test", f1_of(report))
    write_text(folder.example, documents[0].text + "\n")
    return report


def write_reports(folder: RunFolder, report: Report) -> None:
    write_json(folder.report, report)
    write_report(folder.page, report)


def validate(context: Context, systems: dict[str, SavedModel], metric: str) -> Outcome:
    """A finished trial's scores on the validation split."""
    documents = read_documents(context.folder.data, "validation", context.job.evaluate.selection_rows)
    predictions = stored_predictions(context, systems, documents, context.folder.predictions / "validation")
    references = [document.references for document in documents]
    each = [score_each([row["summary"] for row in rows], references) for rows in predictions.values()]
    scores = dict(zip(systems, map(mean_of, each), strict=True))
    record_scores(context, "validation", scores)
    first = each[0][:, METRICS.index(metric), -1].tolist()
    return Outcome(status="finished", scores=scores, each=first, documents=fingerprint(documents))
