"""How training runs share a machine or cluster. It needs no running Ray, so `bq inspect` can ask too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import floor
from typing import Self

import psutil
import torch

from bq.config import Job, ScaleConfig
from bq.data.objectives import parts
from bq.errors import BqError
from bq.model.transformer import Architecture
from bq.model.weights import skeleton
from bq.train.loop import MICRO_BATCH_TOKENS

GIB = 2**30
MAX_WORKERS_PER_CPU = 4


@dataclass(frozen=True)
class Machine:
    cpus: float  # a trial's share of a cluster need not be whole
    gpus: int
    memory: int

    @classmethod
    def local(cls) -> Self:
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cls(cpus or 1, torch.cuda.device_count(), psutil.virtual_memory().total)

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs, {self.gpus} GPUs and {self.memory / GIB:.0f} GiB"


@dataclass(frozen=True)
class Placement:
    concurrent: int  # runs at a time; the others queue
    workers: int  # for each run
    cpus: float  # for each worker
    gpus: int  # for each worker

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        each = "1 GPU" if self.gpus else f"{self.cpus:g} CPU"
        return f"{self.concurrent} at a time, {self.workers} x {each} each"


def worker_memory(architecture: Architecture, scale: ScaleConfig) -> int:
    """Roughly what a CPU worker needs: the process, weights with gradients and moments, and activations."""
    parameters = sum(parameter.numel() for parameter in skeleton(architecture).parameters())
    tokens = scale.micro_batch_tokens or MICRO_BATCH_TOKENS["cpu"]
    return GIB + 24 * parameters + 100 * tokens * architecture.width * architecture.layers


def place(scale: ScaleConfig, machine: Machine, runs: int, memory: int) -> Placement:
    """Refuse what can never fit, since Ray would wait for it for ever. `memory` is for one CPU worker."""
    if machine.gpus:
        workers = max(1, machine.gpus // runs) if scale.workers == "auto" else scale.workers
        if workers > machine.gpus:
            raise BqError(f"scale.workers is {workers}, each needs a GPU, and there are {machine.gpus}")
        concurrent = min(runs, machine.gpus // workers)
        return Placement(concurrent, workers, min(1.0, cpu_share(machine.cpus, concurrent * workers)), 1)
    workers = 1 if scale.workers == "auto" else scale.workers
    if workers > MAX_WORKERS_PER_CPU * machine.cpus:
        raise BqError(f"scale.workers is {workers}, and {machine.cpus:g} CPUs take {MAX_WORKERS_PER_CPU} each at most")
    if workers * memory > machine.memory:
        raise BqError(
            f"training needs about {workers * memory / GIB:.1f} GiB and there are {machine.memory / GIB:.1f}; "
            "use a smaller model, or lower scale.workers or scale.micro_batch_tokens"
        )
    concurrent = min(runs, max(1, int(0.8 * machine.memory) // (workers * memory)))
    return Placement(concurrent, workers, cpu_share(machine.cpus, concurrent * workers), 0)


def concurrent_trials(jobs: Sequence[Job], machine: Machine, memory: int) -> int:
    """How many of these jobs can train at once, each with an equal share. `memory` is for one CPU worker."""
    views = max(len(parts(method)) for job in jobs for method in job.finetune.methods)
    workers = max(1 if job.scale.workers == "auto" else job.scale.workers for job in jobs)
    if machine.gpus:
        return max(1, machine.gpus // workers)
    return max(1, min(int(machine.cpus) // workers, int(0.8 * machine.memory) // (views * workers * memory)))


def cpu_share(cpus: float, workers: int) -> float:
    """Ray takes fractions of one CPU, and whole numbers above that."""
    return cpus // workers or floor(100 * cpus / workers) / 100
