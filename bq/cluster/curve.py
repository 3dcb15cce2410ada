"""Validation ROUGE during fine-tuning, after each quarter of the steps.

A summary needs all of a system's models at one step. So each leaves its weights in a folder for that step, and the
worker that completes the folder writes the summaries. That takes no further resources, and works if the views queue.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import NamedTuple

from bq.data.corpus import Document
from bq.data.objectives import parts
from bq.data.vocabulary import FILE as TOKENIZER
from bq.decode.summarizer import Summarizer
from bq.model.hardware import Hardware
from bq.model.saved import ModelCard, SavedModel
from bq.storage import link, write_json
from bq.train.task import Task

QUARTERS = 4
DOCUMENTS_AT_ONCE = 16  # beside a model in training, memory is short

Point = dict[str, float]  # `step`, `quarter`, and each metric's F1


class Sampled(NamedTuple):
    step: int
    summaries: list[str]


def quarter_steps(steps: int) -> tuple[int, ...]:
    return tuple(ceil(steps * quarter / QUARTERS) for quarter in range(1, QUARTERS + 1))


@dataclass(frozen=True)
class Curve:
    folder: Path
    card: ModelCard
    documents: Sequence[Document]

    def contribute(self, task: Task, step: int, hardware: Hardware) -> Sampled | None:
        """On a worker, once the task's checkpoint of this step is written."""
        saved = SavedModel(self.folder / f"step-{step}", self.card)
        link(task.checkpoints.file(step), saved.weights_file(task.part))
        if not all(saved.weights_file(part).exists() for part in parts(task.method or "plain")):
            return None
        try:
            (saved.folder / "claimed").touch(exist_ok=False)
        except (FileExistsError, FileNotFoundError):
            return None
        link(task.data / TOKENIZER, saved.folder / TOKENIZER)
        summarizer, texts = Summarizer(saved, hardware), [document.text for document in self.documents]
        chunks = (texts[start : start + DOCUMENTS_AT_ONCE] for start in range(0, len(texts), DOCUMENTS_AT_ONCE))
        sampled = Sampled(step, [summary.text for chunk in chunks for summary in summarizer(chunk)])
        shutil.rmtree(saved.folder, ignore_errors=True)
        return sampled

    def add(self, point: Point) -> None:
        write_json(self.folder / f"{point['step']:09.0f}.json", point)

    def finish(self) -> list[Point]:
        """The points, after removing weights that an interruption left unused."""
        for left in self.folder.glob("step-*"):
            shutil.rmtree(left)
        return [json.loads(file.read_bytes()) for file in sorted(self.folder.glob("*.json"))]
