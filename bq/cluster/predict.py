"""Summarize the test documents on a pool of workers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util import ActorPool
from rich.progress import track

from bq.cluster.resources import Placement
from bq.config import Precision
from bq.console import err
from bq.data.corpus import Document
from bq.decode.summarizer import Summarizer
from bq.evaluate.predictions import Record

# Fixed, so that the batches, and with them any rounding, do not depend on the number of workers.
CHUNK_DOCUMENTS = 64


class Predictor:
    def __init__(self, threads: int, precision: Precision) -> None:
        torch.set_num_threads(threads)
        self.precision = precision
        self.loaded: dict[Path, Summarizer] = {}

    def predict(self, model: Path, documents: Sequence[Document]) -> list[Record]:
        if model not in self.loaded:
            self.loaded.clear()
            self.loaded[model] = Summarizer.load(model, self.precision)
        summaries = self.loaded[model]([document.text for document in documents], views=True)
        return [summary.record(document.id) for document, summary in zip(documents, summaries, strict=True)]


@contextmanager
def predictors(placement: Placement, precision: Precision) -> Iterator[ActorPool]:
    # Without a strategy, a trial's actors would wait for room in the trial's own placement group, which has none.
    remote: Any = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, scheduling_strategy="DEFAULT")(Predictor)
    actors = [remote.remote(placement.threads, precision) for _ in range(placement.concurrent * placement.workers)]
    try:
        yield ActorPool(actors)
    finally:
        for actor in actors:
            ray.kill(actor)


def predict(pool: ActorPool, model: Path, documents: Sequence[Document]) -> list[Record]:
    """A record for each document, in order."""
    chunks = [documents[start : start + CHUNK_DOCUMENTS] for start in range(0, len(documents), CHUNK_DOCUMENTS)]
    results = pool.map(lambda actor, chunk: actor.predict.remote(model, chunk), chunks)
    shown = track(results, model.name, len(chunks), console=err, transient=True, disable=not err.is_terminal)
    return [record for records in shown for record in records]
