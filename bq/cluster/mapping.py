"""Work through stored shards with Ray Data. Each shard's result is stored too, so a rerun does only the rest."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ray.data

from bq.console import SECONDS_BETWEEN_LINES, say
from bq.errors import BqError

if TYPE_CHECKING:
    from bq.cluster.resources import Placement  # it imports torch, which tagging does not need

Row = dict[str, Any]


def map_shards(label: str, names: Sequence[str], work: Callable[[str], None], pool: Placement | None = None) -> None:
    """With a `pool`, each of its actors keeps its copy of `work`, and whatever that loads."""
    if not names:
        return
    dataset: ray.data.Dataset = ray.data.from_items([{"shard": name} for name in names], override_num_blocks=len(names))
    dataset.context.enable_progress_bars = False
    if pool:
        actors = ray.data.ActorPoolStrategy(size=pool.concurrent * pool.workers, max_tasks_in_flight_per_actor=1)
        resources: dict[str, Any] = {"num_cpus": pool.cpus, "num_gpus": pool.gpus}
        dataset = dataset.map(Worker, fn_constructor_args=(work,), compute=actors, **resources)
    else:
        dataset = dataset.map(lambda row: Worker(work)(row))
    said = time.monotonic()
    for done, row in enumerate(dataset.iter_rows(), 1):
        if row["error"]:
            raise BqError(row["error"])
        if time.monotonic() - said >= SECONDS_BETWEEN_LINES:
            say(f"{label}: {done:,}/{len(names):,} shards")
            said = time.monotonic()


class Worker:
    def __init__(self, work: Callable[[str], None]) -> None:
        self.work = work

    def __call__(self, row: Row) -> Row:
        try:
            self.work(row["shard"])
        except (BqError, OSError) as error:  # Ray Data would bury it in its own traceback
            return {"error": str(error)}
        return {"error": ""}
