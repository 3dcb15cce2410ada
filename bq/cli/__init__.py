"""The command line. Heavy imports stay inside the commands, so that `bq --help` is quick."""

import io
import json
import math
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Mapping
from itertools import tee
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bq.cli.bench import bench
from bq.cli.options import (
    AsJson,
    Beams,
    DocumentColumn,
    Html,
    JobFile,
    LongDocuments,
    LongDocumentsOption,
    MaxTokens,
    MinTokens,
    Model,
    NamePenalty,
    Overrides,
    Precision,
    PrecisionOption,
    SummaryColumn,
    decode_options,
)
from bq.console import out, print_json, say
from bq.errors import BqError

if TYPE_CHECKING:
    from bq.cluster.pipeline import Stage
    from bq.config import Job
    from bq.storage import Location, RunFolder

RESUMABLE_FROM = 256  # documents to summarize

app = typer.Typer(
    help="Train, compare and serve abstractive summarizers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.add_typer(bench, name="bench")


@app.command()
def run(job: JobFile, overrides: Overrides = None) -> None:
    """Run every stage of a job. Run again, it skips what is finished and resumes the rest."""
    report, folder = _run(job, overrides, "report")
    from bq.evaluate.printing import print_samples, print_systems

    out.print()
    print_samples(report)
    print_systems(report)
    out.print(f"The report is {folder.page}. Try next:\n")
    _suggest("summarize", folder.root, folder.example)


@app.command()
def prepare(job: JobFile, overrides: Overrides = None) -> None:
    """Filter, split, tag and tokenize a job's corpus."""
    _run_until(job, overrides, "prepare")


@app.command()
def pretrain(job: JobFile, overrides: Overrides = None) -> None:
    """Run a job up to and including pretraining."""
    _run_until(job, overrides, "pretrain")


@app.command()
def finetune(job: JobFile, overrides: Overrides = None) -> None:
    """Run a job up to and including fine-tuning."""
    _run_until(job, overrides, "finetune")


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Your job's name, or a recipe's, such as cnn-cpu.")],
    data: Annotated[str | None, typer.Option(metavar="PATH", help="The corpus.")] = None,
) -> None:
    """Write a commented job file, NAME.yaml."""
    from bq.recipes import write_job

    path = write_job(name, data)
    if path.stem == "serve":
        return out.print(f"Wrote {path}. Check `model` in it, then:\n\n    serve run {shlex.quote(str(path))}")
    out.print(f"Wrote {path}. {'Next' if data else 'Check data.path in it, then'}:\n")
    _suggest("inspect", path)
    _suggest("run", path)


@app.command()
def inspect(
    source: Annotated[str, typer.Argument(metavar="JOB_OR_DATA", help="A job file or a corpus.")],
    overrides: Overrides = None,
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    as_json: AsJson = False,
) -> None:
    """Show what a job would make of its data, without training."""
    from bq.config import load_job
    from bq.data.selection import select

    columns = {"document": document, "summary": summary}
    given = [f"data.{key}={json.dumps(name, ensure_ascii=False)}" for key, name in columns.items() if name]
    is_job = source.lower().endswith((".yaml", ".yml"))
    job = load_job(source if is_job else {"data": {"path": source}}, [*(overrides or ()), *given])
    selection = select(job.data)
    from bq import inspection

    result = inspection.inspect(job, selection)
    print_json(result) if as_json else inspection.print_inspection(result)


@app.command()
def summarize(
    model: Model,
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A text file, - for standard input, or a corpus.")],
    output: Annotated[str | None, typer.Option(metavar="F.jsonl", help="Default: standard output.")] = None,
    document: DocumentColumn = None,
    beams: Beams = None,
    min_tokens: MinTokens = None,
    max_tokens: MaxTokens = None,
    name_penalty: NamePenalty = None,
    long_documents: LongDocumentsOption = LongDocuments.auto,
    precision: PrecisionOption = Precision.auto,
) -> None:
    """Summarize documents. Writes a line of JSON for each, in input order."""
    from bq.data.inputs import documents_to_summarize

    target = _output(output, source) if output else None
    documents, count = documents_to_summarize(source, document)
    options = decode_options(beams, min_tokens, max_tokens, name_penalty, long_documents)
    rejected = 0

    def watch(record: Mapping[str, Any]) -> Mapping[str, Any]:
        nonlocal rejected
        rejected += record["finish_reason"] == "rejected"
        return record

    if target and count > RESUMABLE_FROM:
        from bq.cluster.bulk import summarize_in_parts

        summarize_in_parts(model, documents, target, precision.value, options, watch)
    else:
        from bq.decode.summarizer import Summarizer
        from bq.evaluate.predictions import json_line, write_records

        documents, again = tee(documents)
        summarizer = Summarizer.load(model, precision.value)
        summaries = summarizer.stream((row.text for row in again), faithfulness=True, **options)
        say(f"summarizing on {summarizer.hardware}")
        records = (watch(summary.record(row.id)) for summary, row in zip(summaries, documents, strict=True))
        write_records(target, records) if target else sys.stdout.writelines(map(json_line, records))
    if rejected:
        raise BqError(f"{rejected:,} of {count:,} documents are longer than the model reads, and were rejected")


@app.command()
def evaluate(
    model: Model,
    data: Annotated[str, typer.Argument(metavar="DATA", help="A corpus. If it has splits, its test split is used.")],
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only this many rows.")] = None,
    beams: Beams = None,
    min_tokens: MinTokens = None,
    max_tokens: MaxTokens = None,
    name_penalty: NamePenalty = None,
    long_documents: LongDocumentsOption = LongDocuments.auto,
    precision: PrecisionOption = Precision.auto,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Summarize a corpus, and score the result beside the extractive baselines."""
    from bq.data.columns import Columns
    from bq.data.inputs import documents_to_evaluate

    documents, skipped = documents_to_evaluate(data, Columns(document, summary), limit)
    if skipped:
        say(f"{skipped:,} rows lack a document or a summary, and are left out")
    from bq.decode.summarizer import Summarizer
    from bq.evaluate.report import beside_baselines

    summarizer = Summarizer.load(model, precision.value)
    say(f"summarizing {len(documents):,} documents: {summarizer.hardware}")
    options = decode_options(beams, min_tokens, max_tokens, name_penalty, long_documents)
    summaries = summarizer.stream([row.text for row in documents], views=True, faithfulness=True, **options)
    records = [summary.record(row.id) for summary, row in zip(summaries, documents, strict=True)]
    _show_report(beside_baselines(documents, {summarizer.card.system: records}) | {"skipped": skipped}, html, as_json)


@app.command()
def score(
    predictions: Annotated[
        list[str], typer.Argument(metavar="PREDICTIONS...", help="A summary a line, or a `summary` column.")
    ],
    references: Annotated[str, typer.Argument(metavar="REFERENCES", help="The same, or a corpus.")],
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    html: Html = None,
    as_json: AsJson = False,
) -> None:
    """Score any system's summaries with ROUGE. Several systems are compared with the first."""
    from bq.data.columns import Columns
    from bq.evaluate.predictions import paired, paired_systems

    if len(predictions) == 1 and not html:
        pairs = paired(predictions[0], references, summary)
        from bq.evaluate import printing, rouge

        scores = rouge.score(*pairs)
        return print_json(scores) if as_json else printing.print_scores(scores)
    columns = Columns(document, summary, ("summary", "document") if document else ("summary",), ("document",))
    systems = paired_systems(predictions, references, columns)
    from bq.evaluate.report import beside_baselines

    _show_report(beside_baselines(*systems), html, as_json)


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run or its job file, or RUN/models/SYSTEM.")],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new folder.")],
) -> None:
    """Write a model with its tokenizer, settings and card: plain and pretrained for transformers, DADU for bq."""
    from bq.export.folder import export

    difference = export(model, folder)
    out.print(
        f"Wrote {folder}; its README.md shows how to load it. Its logits are within {difference:.1g} of the model's."
    )


@app.command()
def sweep(job: JobFile, overrides: Overrides = None) -> None:
    """Run a job's `sweep` section with Ray Tune. Run again, it resumes."""
    from bq.config import load_job

    loaded = load_job(job, overrides or ())
    from bq.cluster.sweep import run_sweep
    from bq.sweep.leaderboard import print_leaderboard

    board, folder = run_sweep(job, overrides or ()), _shown_folder(loaded)
    out.print()
    print_leaderboard(board)
    out.print(f"The leaderboard is {folder.sweep / 'leaderboard.html'}. Try next:\n")
    _suggest("dashboard", folder.root)
    _suggest("serve", folder.sweep / "best.yaml")


@app.command()
def dashboard(
    run: Annotated[str, typer.Argument(metavar="RUN_OR_SWEEP", help="A run folder.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 6006,
) -> None:
    """Open TensorBoard on a run or a sweep, during it or afterwards."""
    from bq.dashboard import show

    show(run, port)


@app.command()
def serve(
    model: Model,
    host: Annotated[str, typer.Option(help="Any but a loopback address needs BQ_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    precision: PrecisionOption = Precision.auto,
    watch: Annotated[bool, typer.Option("--watch", help="Swap the model in whenever MODEL changes.")] = False,
    min_replicas: Annotated[int | None, typer.Option(help="Of each model. Default: 1.")] = None,
    max_replicas: Annotated[int | None, typer.Option(help="Default: what the machine takes.")] = None,
    gpus: Annotated[float | None, typer.Option(help="A replica's share of a GPU; 0 serves on CPUs.")] = None,
    threads: Annotated[int | None, typer.Option(help="A replica's CPU threads.")] = None,
    max_queued: Annotated[int | None, typer.Option(help="Documents accepted before 503. Default: 1024.")] = None,
    allow_open: Annotated[bool, typer.Option("--allow-open", help="Listen anywhere without an API key.")] = False,
    logs: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep Ray's logs here.")] = None,
) -> None:
    """Serve a model over HTTP, with Ray Serve."""
    from bq.serve.access import check_exposure, key_digest
    from bq.serve.config import ServeConfig

    sizes = {"min_replicas": min_replicas, "max_replicas": max_replicas, "gpus": gpus, "threads": threads}
    given = {key: value for key, value in (sizes | {"max_queued": max_queued}).items() if value is not None}
    config = ServeConfig.parse({"model": model, "precision": precision.value, "allow_open": allow_open, **given})
    check_exposure(host, key_digest(), allow_open)
    from bq.cluster.serving.endpoint import serve_model

    serve_model(config, host, port, watch, logs)


def _run(job: str, overrides: list[str] | None, until: Stage) -> tuple[dict[str, Any], RunFolder]:
    from bq.cluster import pipeline
    from bq.config import load_job

    loaded = load_job(job, overrides or ())
    if loaded.sweep.space or loaded.sweep.cases:
        say("this runs the job without its `sweep` section, which `bq sweep` runs")
    return pipeline.run(loaded, until=until), _shown_folder(loaded)


def _shown_folder(job: Job) -> RunFolder:
    """Relative to the working directory, where it is below that."""
    from bq.storage import RunFolder

    root = RunFolder.at(job.storage, job.name).root
    return RunFolder(root.relative_to(Path.cwd()) if isinstance(root, Path) and Path.cwd() in root.parents else root)


def _output(output: str, source: str) -> Location:
    from bq.storage import check_writable, durable, locate

    target = durable(output).resolve()  # the file is replaced, and a link to it must not be
    if not source.startswith("hf://") and target == locate(source).resolve():
        raise BqError(f"--output would overwrite the input, {source}")
    if target.exists() and not target.is_file():
        raise BqError(f"--output {target} is not a regular file")
    check_writable(target.parent)
    return target


def _show_report(report: dict[str, Any], html: str | None, as_json: bool) -> None:
    from bq.evaluate.pages import write_report
    from bq.evaluate.printing import print_systems
    from bq.storage import durable

    if html:
        write_report(durable(html).resolve(), report)
    print_json(report) if as_json else print_systems(report)


def _run_until(job: str, overrides: list[str] | None, until: Stage) -> None:
    out.print(f"The results are in {_run(job, overrides, until)[1].root}. To finish the job:\n")
    _suggest("run", job, *(overrides or ()))


def _suggest(*arguments: object) -> None:
    """Print a command that works as typed, also where bq's environment is not activated."""
    program = [sys.executable, "-m", "bq"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    if shutil.which("bq") == sys.argv[0]:
        program = ["bq"]
    out.print("    " + shlex.join([*program, *map(str, arguments)]))


def _treat_sigterm_as_ctrl_c() -> None:
    last = -math.inf

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last > 2:  # `timeout` and `make` send it twice, and a second one skips the saving
            last, handler = time.monotonic(), signal.getsignal(signal.SIGINT)
            (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    signal.signal(signal.SIGTERM, interrupt)


def main() -> None:
    _treat_sigterm_as_ctrl_c()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that lack a character
    try:
        app(prog_name="bq")
    except (BqError, OSError) as error:
        say(f"bq: {error}")
        sys.exit(1)
