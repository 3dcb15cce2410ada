"""The arguments and options that several commands take."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from bq.errors import BqError


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"
    bf16 = "bf16"
    int8 = "int8"


class LongDocuments(StrEnum):
    auto = "auto"
    split = "split"  # type: ignore[assignment]
    truncate = "truncate"
    reject = "reject"


def _check_html(path: str | None) -> str | None:
    if path and not path.lower().endswith((".html", ".htm")):  # so that a slip cannot overwrite an input
        raise BqError("--html must name a file that ends in .html")
    return path


JobFile = Annotated[str, typer.Argument(metavar="JOB", help="A job file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as finetune.epochs=3.")]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run or its job file, RUN/models/SYSTEM, or a Hugging Face name.")
]
DocumentColumn = Annotated[str | None, typer.Option("--document", metavar="COL", help="The documents' column.")]
SummaryColumn = Annotated[str | None, typer.Option("--summary", metavar="COL", help="The summaries' column.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[str | None, typer.Option(metavar="F.html", callback=_check_html, help="Also write a report.")]
Beams = Annotated[int | None, typer.Option(help="Beams to search with. Default: the model's.")]
MinTokens = Annotated[int | None, typer.Option(help="The shortest summary. Default: the model's.")]
MaxTokens = Annotated[int | None, typer.Option(help="The longest summary. Default: the model's.")]
NamePenalty = Annotated[
    float | None,
    typer.Option(help="Against names and numbers that the document lacks; 0 is off. Default: the model's."),
]
LongDocumentsOption = Annotated[LongDocuments, typer.Option(help="For what the model cannot read at once.")]
PrecisionOption = Annotated[Precision, typer.Option(help="auto is bf16 where the hardware has it. int8 is for CPUs.")]


def decode_options(
    beams: Beams, shortest: MinTokens, longest: MaxTokens, name_penalty: NamePenalty, long_documents: LongDocuments
) -> dict[str, Any]:
    lengths = {"min_tokens": shortest, "max_tokens": longest}
    return {"beams": beams, **lengths, "name_penalty": name_penalty, "long_documents": long_documents.value}
