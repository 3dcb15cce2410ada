"""`bq summarize --output` for many documents: in stored parts, so that a rerun does only the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from bq.cluster.mapping import map_shards
from bq.cluster.predict import Predictor, place_predictors
from bq.cluster.session import has_cluster, ray_session
from bq.config import Precision, ScaleConfig
from bq.console import say
from bq.data.corpus import Document
from bq.evaluate.predictions import Record, read_records, write_records
from bq.model.hardware import Hardware
from bq.model.stored import StoredModel, open_model
from bq.storage import Location, RunFolder, fingerprint, listing, locate, lock, remove

PART_DOCUMENTS = 256
PARTS_WITHOUT_RAY = 8  # up to here, starting Ray on this machine would not repay its time


@dataclass(frozen=True)
class PartWriter:
    folder: Location
    model: str
    options: dict[str, Any]
    predictor: Predictor

    def __call__(self, name: str) -> None:
        documents = [Document(**record) for record in read_records(self.folder / "documents" / name)]
        write_records(self.folder / "summaries" / name, self.predictor.predict(self.model, documents, self.options))


def summarize_in_parts(
    model: str,
    documents: Iterator[Document],
    output: Location,
    precision: Precision,
    options: dict[str, Any],
    watch: Callable[[Record], Record],
) -> None:
    """`watch` sees each record as it goes to the output."""
    stored, folder = open_model(model), output.parent / f".{output.name}.parts"
    card = stored.card
    settings = card.fingerprint, card.decode.requested(options, card.method, card.architecture.positions).model_dump()
    with lock(folder / ".lock", f"another `bq summarize` is writing {output}"):
        names = _write_parts(folder, documents, (*settings, precision))
        done = listing(folder / "summaries")
        left = [name for name in names if name not in done]
        say(f"summarize: {len(left):,} of {len(names):,} parts to do, of {PART_DOCUMENTS} documents each")
        if not has_cluster():
            say(f"summarizing on {Hardware.choose(precision)}")
        if len(left) > (0 if has_cluster() else PARTS_WITHOUT_RAY):
            _on_ray(stored, folder, left, precision, options)
        else:
            write_part = PartWriter(folder, stored.location, options, Predictor(torch.get_num_threads(), precision))
            for name in left:
                write_part(name)
        write_records(output, (watch(record) for name in names for record in read_records(folder / "summaries" / name)))
    remove(folder)


def _write_parts(folder: Location, documents: Iterator[Document], settings: object) -> list[str]:
    """A part is named for its documents and the settings, so no rerun takes summaries of anything else."""
    names: list[str] = []
    present = listing(folder / "documents")
    while part := list(islice(documents, PART_DOCUMENTS)):
        names.append(f"{len(names):06d}-{fingerprint(settings, part)}.jsonl")
        if names[-1] not in present:
            write_records(folder / "documents" / names[-1], (document._asdict() for document in part))
    return names


def _on_ray(
    stored: StoredModel, folder: Location, names: list[str], precision: Precision, options: dict[str, Any]
) -> None:
    model = stored.location
    if has_cluster() and isinstance(path := locate(model), Path) and path.is_dir():
        model = str(RunFolder(folder).share(path, "model", stored.card.fingerprint))
    with ray_session(folder / "logs", folder) as machine:
        pool = place_predictors(ScaleConfig(), machine(), stored.card.architecture, len(names))
        map_shards("summarize", names, PartWriter(folder, model, options, Predictor(pool.threads, precision)), pool)
