"""How training runs share a machine or cluster. It needs no running Ray, so `bq inspect` can ask too."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    nodes: tuple[Machine, ...] = ()  # of a cluster, with those that it may yet launch
    autoscaling: bool = False

    @classmethod
    def of(cls, nodes: Sequence[Machine], autoscaling: bool = False) -> Self:
        cpus, gpus, memory = (sum(getattr(node, name) for node in nodes) for name in ("cpus", "gpus", "memory"))
        return cls(cpus, gpus, memory, tuple(nodes), autoscaling)

    @classmethod
    def local(cls) -> Self:
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cls(cpus or 1, torch.cuda.device_count(), psutil.virtual_memory().total)

    @property
    def each(self) -> tuple[Machine, ...]:
        return self.nodes or (self,)

    def share(self, trials: int) -> Self:
        """What each of this many concurrent trials may use."""
        return replace(self, cpus=self.cpus / trials, gpus=self.gpus // trials, memory=self.memory // trials)

    def __str__(self) -> str:
        return f"{self.cpus:g} CPUs, {self.gpus} GPUs and {self.memory / GIB:.0f} GiB"


@dataclass(frozen=True)
class Placement:
    concurrent: int  # runs at a time; the others queue
    workers: int  # for each run
    cpus: float  # for each worker
    gpus: int  # for each worker
    one_node: bool = True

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
    layers = min(2, architecture.layers) if scale.activation_checkpointing else architecture.layers
    return GIB + 24 * parameters + 100 * tokens * architecture.width * layers


def place(scale: ScaleConfig, machine: Machine, runs: int, memory: int, useful: int = 2**20) -> Placement:
    """Refuse what can never fit, since Ray would wait for it for ever.

    `memory` is for one CPU worker, and `useful` is the most workers that a run has work for.
    """
    placement = (
        _on_gpus(scale, machine, runs, useful) if machine.gpus else _on_cpus(scale, machine, runs, memory, useful)
    )
    return replace(placement, one_node=len(machine.each) == 1)


def _on_gpus(scale: ScaleConfig, machine: Machine, runs: int, useful: int) -> Placement:
    workers = max(1, min(useful, machine.gpus // runs)) if scale.workers == "auto" else scale.workers
    if workers > machine.gpus:
        raise BqError(f"scale.workers is {workers}, each needs a GPU, and there are {machine.gpus}")
    concurrent = min(runs, machine.gpus // workers)
    beside_a_gpu = (cpu_share(node.cpus, node.gpus) for node in machine.each if node.gpus)
    return Placement(concurrent, workers, min(1.0, cpu_share(machine.cpus, concurrent * workers), *beside_a_gpu), 1)


def _on_cpus(scale: ScaleConfig, machine: Machine, runs: int, memory: int, useful: int) -> Placement:
    advice = "use a smaller model, or lower scale.workers or scale.micro_batch_tokens"
    nodes = [node for node in machine.each if node.cpus and node.memory >= memory]
    if not nodes and machine.cpus:
        largest = max(node.memory for node in machine.each if node.cpus)
        raise BqError(f"a worker needs about {memory / GIB:.1f} GiB and no node has over {largest / GIB:.1f}; {advice}")
    own_nodes = floor(len(nodes) * machine.cpus / max(1, sum(node.cpus for node in machine.each)))
    workers = max(1, min(useful, own_nodes // runs)) if scale.workers == "auto" else scale.workers
    if workers > MAX_WORKERS_PER_CPU * machine.cpus:
        raise BqError(f"scale.workers is {workers}, and {machine.cpus:g} CPUs take {MAX_WORKERS_PER_CPU} each at most")
    room = min(machine.memory, memory * sum(node.memory // memory for node in nodes))
    if workers * memory > room:
        raise BqError(f"training needs about {workers * memory / GIB:.1f} GiB and there are {room / GIB:.1f}; {advice}")
    concurrent = min(runs, max(1, min(room, int(0.8 * machine.memory)) // (workers * memory)))
    together = concurrent * workers
    # A worker cannot span nodes, so its size is the largest with which all of them find a place.
    sizes = {cpu_share(node.cpus, count) for node in nodes for count in range(1, together + 1)} - {0}
    size = max(size for size in sizes if sum(floor(node.cpus / size + 1e-6) for node in nodes) >= together)
    return Placement(concurrent, workers, min(size, cpu_share(machine.cpus, together)), 0)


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
