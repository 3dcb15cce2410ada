"""`bq bench train`: bq's loop beside transformers' Trainer, on the same samples."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bq.bench.corpus import with_held_out, write_splits
from bq.bench.peak import forward_operations, peak_operations
from bq.bench.timing import OURS, Laps, System, race, versions
from bq.cluster import pipeline
from bq.cluster.context import Context, lazy_cluster
from bq.cluster.models import Models
from bq.cluster.prepare import Data, Prepared
from bq.cluster.resources import place, worker_memory
from bq.cluster.training import Training
from bq.config import Job, load_job
from bq.data.corpus import Document
from bq.data.objectives import IGNORE, Sample
from bq.data.shards import Examples
from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model.hardware import Hardware
from bq.model.huggingface import import_vocabulary
from bq.model.start import Start
from bq.storage import RunFolder
from bq.train.loop import REPORT_EVERY, Trainer
from bq.train.memory import KEEP_FREED_MEMORY
from bq.train.progress import Progress
from bq.train.task import Task

POOL_BATCHES = 50  # Trainer's length grouping sorts this many batches at a time
EPOCHS = 1000  # bq is timed as at the start of a long run, which it compiles on a GPU


@dataclass(frozen=True)
class Work:
    """A lap is `steps` steps over the task's first rows."""

    case: str
    task: Task
    steps: int
    repeats: int
    scratch: Path

    @property
    def hardware(self) -> Hardware:
        return Hardware.choose(self.task.job.scale.precision)

    @property
    def rows(self) -> int:
        return self.steps * self.task.schedule.batch_size

    def batches(self) -> list[list[Sample]]:
        """A lap's samples in batches of similar length, as a peer that pads needs them."""
        objectives = self.task.objectives(Vocabulary.load(self.task.data)).values()
        rows, size, rng = (
            Examples(self.task.data, "train")[: self.rows],
            self.rows // self.steps,
            np.random.default_rng(0),
        )
        return [
            [sample for row in rows[start : start + size] for draw in objectives for sample in draw(row, rng)]
            for start in range(0, self.rows, size)
        ]

    def operations(self) -> float:
        """A backward pass costs two forward ones."""
        sizes = (
            (len(each.source), len(each.labels) if self.task.method else 0, int((each.labels != IGNORE).sum()))
            for batch in self.batches()
            for each in batch
        )
        return 3 * sum(forward_operations(self.task.architecture, *size) for size in sizes)


def benchmark(
    model: dict[str, Any],
    objective: str,
    scale: dict[str, Any],
    pool: Sequence[Document],
    batch: int,
    steps: int,
    repeats: int,
    compiled: bool,
    through_ray: bool,
) -> dict[str, Any]:
    from bq.bench.trainer import time_trainer

    used = versions("torch", "transformers", "accelerate", "deepspeed")
    if through_ray and steps % (every := REPORT_EVERY[Hardware.choose().device.type]):
        raise BqError(f"a worker reports every {every} steps, so --steps must be a multiple of that")
    rows = _length_groups(pool, import_vocabulary(model["init"]), batch, steps)
    with tempfile.TemporaryDirectory(prefix="bq-") as scratch:
        # One lap more than is timed, since a run's last step also validates and saves.
        corpus = write_splits(Path(scratch) / "corpus", with_held_out(rows * (repeats + 2)))
        schedule = {"batch_size": batch, "epochs": EPOCHS, "validate_every": 10**9}
        job = load_job(
            {
                "storage": scratch,
                "data": {"path": str(corpus)},
                "model": model | {"share_weights": False},  # as in transformers' models
                "pretrain": schedule | {"objective": "none" if objective == "seq2seq" else objective},
                "finetune": schedule,
                "scale": scale | {"workers": 1},
            }
        )
        task = _task(job)
        work = Work(objective, task, steps, repeats, Path(scratch))
        systems: dict[str, System] = {OURS: partial(_time_loop, work), "Trainer": partial(time_trainer, work, False)}
        if compiled:
            systems["Trainer, compiled"] = partial(time_trainer, work, True)
        if through_ray:
            systems["bq through Ray Train"] = partial(_time_ray_train, work)
        if work.hardware.device.type == "cpu":
            os.environ.update(KEEP_FREED_MEMORY)  # as bq's workers have it, and for the peer too
        results, operations, peak = race(systems), work.operations(), peak_operations(work.hardware)
        tokens = sum(len(row.source) for row in Examples(task.data, "train")[: work.rows]) // work.rows
    zero = f", ZeRO-{stage}" if (stage := job.scale.stage(1)) else ""
    return {
        "work": f"{job.model.init}{zero}: a lap is {steps} steps of {batch} documents, of {tokens} tokens on average",
        "hardware": f"{work.hardware}, {torch.get_num_threads()} threads; its peak is {peak / 1e12:.2f} T operations/s",
        "versions": used,
        "rows": [row | {"share_of_peak": operations / row["seconds"] / peak} for row in results],
    }


def _length_groups(pool: Sequence[Document], vocabulary: Vocabulary, batch: int, steps: int) -> list[Document]:
    """Batches from all over the range of lengths, each as even as length grouping would make it."""
    lengths = [source.read + source.dropped for source in vocabulary.sources([row.text for row in pool], 2)]
    groups = np.argsort(lengths, kind="stable").reshape(-1, batch).tolist()
    return [pool[row] for step in range(steps) for row in groups[(2 * step + 1) * len(groups) // (2 * steps)]]


def _context(job: Job, cleanup: ExitStack) -> Context:
    folder = RunFolder.at(job.storage, job.name)
    return Context(job, folder, lazy_cluster(cleanup, folder.logs, folder.root))


def _task(job: Job) -> Task:
    start, seq2seq = Start.of(job.model), job.pretrain.objective == "none"
    if start.conventions and not seq2seq:
        raise BqError(f"{job.model.init} has a decoder, and {job.pretrain.objective} is for an encoder alone")
    with ExitStack() as cleanup:
        context = _context(job, cleanup)
        data = Data(context.folder.data, pipeline.run(job, until="prepare"))
        task = Models(context, Prepared(data, data)).task("plain" if seq2seq else None, "model", start)
    return replace(task, scored_steps=())


def join_alone(work: Work, name: str) -> None:
    """ZeRO needs a process group, even of one."""
    if work.task.job.scale.stage(1):
        backend = "nccl" if work.hardware.device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, (work.scratch / name).as_uri(), world_size=1, rank=0)


def _time_loop(work: Work) -> Iterator[Laps]:
    join_alone(work, "loop")
    trainer = Trainer(work.task, work.hardware)
    trainer.examples = Examples(work.task.data, "train", work.rows)
    laps = Laps(work.case)
    for lap in range(1 + work.repeats):
        while trainer.step < (lap + 1) * work.steps:
            trainer.take_steps()
        laps.lap()
    yield laps


def _time_ray_train(work: Work) -> Iterator[Laps]:
    """By the worker's clock, since its reports reach the driver late."""
    arrivals: list[tuple[float, float]] = []  # the driver's time, and the worker's
    laps, scale = Laps(work.case), work.task.job.scale

    def monitor(news: Any) -> None:
        if isinstance(news, Progress) and news.step % work.steps == 0:
            arrivals.append((time.monotonic(), news.seconds))
        if len(arrivals) > work.repeats:
            raise _Timed

    with ExitStack() as cleanup, suppress(_Timed):
        context = _context(work.task.job, cleanup)
        placement = place(scale, context.cluster(), 1, worker_memory(work.task.architecture, scale), 1)
        Training(lambda: placement, None, context.folder.logs).run([work.task], monitor)
    laps.start(began := arrivals[0][0] - arrivals[0][1])
    for _, seconds in arrivals[: 1 + work.repeats]:
        laps.lap(began + seconds)
    yield laps


class _Timed(Exception):
    """Ends the run."""
