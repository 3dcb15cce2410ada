"""How many replicas of a model a machine or cluster takes, and what each reserves."""

from dataclasses import dataclass
from math import floor
from typing import Self

from bq.cluster.resources import Machine, cpu_share
from bq.errors import BqError
from bq.serve.config import ServeConfig

MAX_THREADS = 8  # more speed a CPU replica up less than a second replica does


@dataclass(frozen=True)
class Sizing:
    """Each replica reserves half of what it uses, so that in a swap its successor can start beside it."""

    cpus: float
    gpus: float
    threads: int
    max_replicas: int
    has_spare_room: bool

    @classmethod
    def of(cls, config: ServeConfig, machine: Machine, deployments: int) -> Self:
        """`deployments` is how many hold a model: three for the positional merge, and otherwise one."""
        gpus = config.gpus
        if gpus is None:
            gpus = floor(50 / deployments) / 100 if machine.gpus else 0.0
        if gpus and config.precision == "int8":
            raise BqError("int8 is for CPUs; set `gpus` to 0, or leave the precision at auto")
        if gpus:
            threads, cpus = config.threads or 1, 0.0
            room = machine.gpus * floor(1 / gpus) // deployments
            busy = room - 1
        else:
            largest = int(max(node.cpus for node in machine.each))
            threads = config.threads or max(1, min(MAX_THREADS, int(machine.cpus) // deployments, largest))
            cpus = cpu_share(min(threads * deployments, machine.cpus), 2 * deployments)
            room = floor(machine.cpus / cpus) // deployments
            busy = int(machine.cpus) // (threads * deployments)
        if config.min_replicas > room:
            raise BqError(
                f"min_replicas is {config.min_replicas}, and {machine} take {room}, at {deployments} x "
                f"{f'{gpus:g} GPU' if gpus else f'{threads} threads'} each; lower it, `gpus` or `threads`"
            )
        most = config.max_replicas or max(config.min_replicas, busy)
        return cls(cpus, gpus, threads, most, room > config.min_replicas)

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"
