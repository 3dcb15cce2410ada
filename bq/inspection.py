"""`bq inspect`: what a job would make of its data, without training or a cluster."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from bq.cluster.resources import GIB, Machine, place, worker_memory
from bq.config import Job
from bq.console import out, print_texts, printable, shorten, table
from bq.data import objectives
from bq.data.corpus import Document
from bq.data.examples import Example, ExampleEncoder, target_text
from bq.data.selection import Selection, describe_counts
from bq.data.shards import describe
from bq.data.tagger import find_tagger
from bq.data.vocabulary import VIEWS, Vocabulary
from bq.errors import BqError
from bq.model.start import encoder_architecture, named_vocabulary, train_vocabulary
from bq.model.transformer import Architecture

TOKENIZED_ROWS = 2000
LISTED_DROPS = 10


def inspect(job: Job, selection: Selection) -> dict[str, Any]:
    counts = selection.counts()
    vocabulary = named_vocabulary(job) or train_vocabulary(job.model, selection)
    architecture = replace(encoder_architecture(job.model, vocabulary), decoder=True)
    documents = [document for _, document in islice(selection.documents(), TOKENIZED_ROWS)]
    encode = ExampleEncoder(
        vocabulary, find_tagger(job.data.tagger), job.model.max_source_tokens, job.model.max_target_tokens
    )
    first, words = documents[0], selection.kept_words()
    example = encode([first.text], [first.summary])[0].example
    drops = islice(selection.dropped(), LISTED_DROPS)
    return counts | {
        "first_dropped": [{"where": where, "reason": reason} for where, reason in drops],
        "words": {"document": describe(words[:, 0]), "summary": describe(words[:, 1])},
        "tokens": _tokens(documents, vocabulary, job),
        "example": {"id": first.id, "document": first.text, "summary": first.summary}
        | {"objectives": _objectives(example, vocabulary, architecture, job)},
        "resources": _resources(architecture, job),
    }


def _tokens(documents: list[Document], vocabulary: Vocabulary, job: Job) -> dict[str, Any]:
    result: dict[str, Any] = {"rows": len(documents)}
    for name, texts, room in (
        ("document", [row.text for row in documents], job.model.max_source_tokens - 2),
        ("summary", [target_text(row.summary) for row in documents], job.model.max_target_tokens - 1),
    ):
        lengths = np.array([source.dropped for source in vocabulary.sources(texts, max_tokens=2)])
        result[name] = describe(lengths) | {"cut_share": float((lengths > room).mean())}
    return result


def _objectives(example: Example, vocabulary: Vocabulary, architecture: Architecture, job: Job) -> dict[str, str]:
    """The input of each pretraining objective, and the target of each fine-tuned model."""
    rng = np.random.default_rng(job.seed)
    every = job.pretrain.model_copy(update={"objective": "+".join(["mlm", *(f"mslm-{view}" for view in VIEWS)])})
    shown = {
        name: objective(example, rng)[0].source
        for name, objective in objectives.pretraining(every, vocabulary, architecture.positions).items()
    }
    shown["plain"] = example.target
    shown |= {f"dadu-{view}": vocabulary.view(example.target, example.classes, own) for view, own in VIEWS.items()}
    return {name: vocabulary.show(ids) for name, ids in shown.items()}


def _resources(architecture: Architecture, job: Job) -> dict[str, Any]:
    machine, memory = Machine.local(), worker_memory(architecture, job.scale)
    runs = max(len(objectives.parts(method)) for method in job.finetune.methods)
    try:
        fits, plan = True, f"fine-tunes run {place(job.scale, machine, runs, memory)}"
    except BqError as error:
        fits, plan = False, str(error)
    return {"fits": fits, "machine": str(machine), "worker_gib": round(memory / GIB, 1), "plan": plan}


def print_inspection(result: dict[str, Any]) -> None:
    out.print(describe_counts(result))
    for drop in result["first_dropped"]:
        out.print(printable(f"  {drop['where']}: {drop['reason']}"))
    lengths = table("", "mean", "5%", "median", "99%", "max", "cut")
    for unit in ("words", "tokens"):
        for name in ("document", "summary"):
            figures = result[unit][name].items()
            lengths.add_row(f"{name} {unit}", *(f"{v:.0%}" if key == "cut_share" else f"{v:,}" for key, v in figures))
    out.print("", lengths, f"Tokens are counted on the first {result['tokens']['rows']:,} rows.\n", sep="\n")
    example, resources = result["example"], result["resources"]
    texts = {"document": example["document"], "summary": example["summary"]} | example["objectives"]
    print_texts({label: shorten(text, 600) for label, text in texts.items()})
    verdict = "fits" if resources["fits"] else "does not fit"
    out.print(f"\nThe job {verdict} this machine's {resources['machine']}: {resources['plan']}.")
