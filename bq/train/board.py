"""TensorBoard's events: a folder for each trained model, and one for each system's scores."""

import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams, scalar, text

from bq.train.progress import Progress


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writers: dict[str, RecordWriter] = {}

    def forget(self, name: str) -> None:
        """For training that starts anew. Resumed training needs nothing: TensorBoard drops steps that come again."""
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def add_progress(self, progress: Progress) -> None:
        values = {f"loss/{objective}": loss for objective, loss in progress.losses.items()} | {
            "train/learning_rate": progress.learning_rate,
            "train/gradient_norm": progress.gradient_norm,
            "train/tokens_per_second": progress.tokens_per_second,
        }
        if progress.validation:
            values["validation/loss"] = progress.validation["validation_loss"]
        self.add_scalars(progress.name, values, progress.step)

    def add_scalars(self, name: str, values: Mapping[str, float], step: int = 0) -> None:
        for tag, value in values.items():
            self._write(name, scalar(tag, value), step)

    def add_samples(self, name: str, pairs: Sequence[tuple[str, str]], step: int) -> None:
        """(summary, reference) pairs. TensorBoard reads Markdown, so they are indented as code."""
        for number, texts in enumerate(pairs, 1):
            summary, reference = (indent("\n".join(each.splitlines()), "    ") for each in texts)
            self._write(name, text(f"samples/{number}", f"{summary}\n\nReference:\n\n{reference}"), step)

    def add_settings(self, name: str, settings: Mapping[str, Any]) -> None:
        """A row of the HParams table, whose metrics are this folder's scalars."""
        _, start, end = hparams(dict(settings), {})
        for summary in (start, end):
            self._write(name, summary)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _write(self, name: str, summary: Any, step: int = 0) -> None:
        """Without SummaryWriter, which hangs on closing if Ctrl-C has struck while its queue's lock was held."""
        if name not in self._writers:
            file = self.folder / name / f"events.out.tfevents.{time.time_ns()}.bq"
            file.parent.mkdir(parents=True, exist_ok=True)
            self._writers[name] = RecordWriter(file.open("wb", buffering=0))
        self._writers[name].write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
