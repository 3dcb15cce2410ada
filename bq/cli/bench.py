"""The `bq bench` commands."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from bq.cli.options import AsJson, DocumentColumn, Model, Precision, PrecisionOption, SummaryColumn
from bq.console import print_json

if TYPE_CHECKING:
    from bq.data.corpus import Document

bench = typer.Typer(help="Time bq beside its peers, in one run.", no_args_is_help=True, rich_markup_mode=None)

Data = Annotated[str | None, typer.Option(metavar="PATH", help="A corpus. Default: synthetic reports.")]
Init = Annotated[str, typer.Argument(metavar="INIT", help="A Hugging Face name or folder, as for model.init.")]
Tokens = Annotated[int, typer.Option(min=1, help="The length of every summary.")]
Repeats = Annotated[int, typer.Option(min=1, max=100, help="Timed laps, after one to warm up.")]
Rows = Annotated[int, typer.Option(min=1, max=1_000_000, help="A corpus with fewer is repeated.")]


@bench.command()
def train(
    init: Init = "FacebookAI/roberta-base",
    objective: Annotated[str, typer.Option(help="seq2seq, or a pretrain.objective such as mlm.")] = "seq2seq",
    data: Data = None,
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    batch: Annotated[int | None, typer.Option(min=1, max=4096, help="Default: 8, and 64 on a GPU.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, max=1000, help="In a lap. Default: 3, and 40 on a GPU.")] = None,
    source_tokens: Annotated[int, typer.Option(help="Documents are cut to this length.")] = 512,
    zero: Annotated[int, typer.Option(min=0, max=3, help="The ZeRO stage, for every system.")] = 0,
    compiled: Annotated[bool, typer.Option("--compiled", help="Also a compiled Trainer. Always on a GPU.")] = False,
    ray: Annotated[bool, typer.Option("--ray", help="Also bq through Ray Train.")] = False,
    precision: PrecisionOption = Precision.auto,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """Training steps, beside transformers' Trainer."""
    from bq.bench import training
    from bq.model.hardware import Hardware

    gpu = Hardware.choose().device.type == "cuda"
    batch, steps = batch or (64 if gpu else 8), steps or (40 if gpu else 3)
    pool = _rows(data, document, summary, batch * max(steps, training.POOL_BATCHES))
    model, scale = (
        {"init": init, "max_source_tokens": source_tokens},
        {"precision": precision.value, "zero_stage": zero},
    )
    _show(training.benchmark(model, objective, scale, pool, batch, steps, repeats, compiled or gpu, ray), as_json)


@bench.command()
def decode(
    model: Model = "facebook/bart-base",
    data: Data = None,
    document: DocumentColumn = None,
    batch: Annotated[
        list[int] | None, typer.Option(min=1, max=1024, help="Repeatable. Default: 1 and 8, or 1 and 64 on a GPU.")
    ] = None,
    tokens: Tokens = 64,
    peer: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all that run this model.")] = None,
    precision: PrecisionOption = Precision.auto,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """Beam search, beside transformers and CTranslate2. A DADU model is timed beside one of its views."""
    from bq.bench import decoding
    from bq.model.hardware import Hardware

    hardware = Hardware.choose(precision.value)
    sizes = batch or [1, 64 if hardware.device.type == "cuda" else 8]
    texts = _texts(data, document, max(sizes))
    _show(decoding.benchmark(model, hardware, texts, sizes, tokens, repeats, peer or ()), as_json)


@bench.command()
def prepare(
    init: Init = "FacebookAI/roberta-base",
    data: Data = None,
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    rows: Rows = 33_000,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """Tagging and tokenizing a corpus, beside datasets.map."""
    from bq.bench import preparing

    _show(preparing.benchmark(init, _rows(data, document, summary, rows), repeats), as_json)


@bench.command()
def score(
    data: Data = None,
    document: DocumentColumn = None,
    summary: SummaryColumn = None,
    rows: Rows = 11_000,
    repeats: Repeats = 3,
    as_json: AsJson = False,
) -> None:
    """ROUGE of a corpus's leads, beside rouge-score."""
    from bq.bench import scoring

    _show(scoring.benchmark(_rows(data, document, summary, rows), repeats), as_json)


@bench.command("serve")
def serve(
    model: Model = "facebook/bart-base",
    data: Data = None,
    document: DocumentColumn = None,
    requests: Annotated[int, typer.Option(min=64, max=100_000, help="At 64 clients; fewer clients send fewer.")] = 192,
    tokens: Tokens = 64,
    peer_batch: Annotated[int | None, typer.Option(min=1, help="transformers' largest batch. Default: bq's.")] = None,
    precision: PrecisionOption = Precision.auto,
    as_json: AsJson = False,
) -> None:
    """Load a private endpoint on loopback from 1, 8 and 64 clients."""
    from bq.bench import serving
    from bq.serve.config import ServeConfig

    config = ServeConfig.parse({"model": model, "precision": precision.value, "max_replicas": 1})
    result = serving.benchmark(config, _texts(data, document, requests), tokens, peer_batch)
    print_json(result) if as_json else serving.print_benchmark(result)


def _rows(data: str | None, document: str | None, summary: str | None, count: int) -> list[Document]:
    from bq.bench.corpus import sample
    from bq.data.columns import Columns

    return sample(data, Columns(document, summary), count)


def _texts(data: str | None, document: str | None, count: int) -> list[str]:
    from bq.bench.corpus import sample
    from bq.data.columns import Columns

    return [row.text.strip() for row in sample(data, Columns(document, needed=("document",)), count)]


def _show(result: dict[str, Any], as_json: bool) -> None:
    from bq.bench.timing import print_race

    print_json(result) if as_json else print_race(result)
