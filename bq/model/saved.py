"""A model folder: a manifest, a tokenizer, and a safetensors file for each of the system's models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from bq.config import DecodeConfig, Method, load_job
from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model.transformer import Architecture, Transformer
from bq.model.weights import build, read_weights
from bq.storage import Location, RunFolder, children, commit, link, locate, read_manifest


class Conventions(BaseModel, frozen=True):
    """How a Hugging Face checkpoint starts and ends its summaries. A model that bq trains from one keeps its start."""

    start: int  # the first token that the decoder reads
    first: int | None  # the token that it must write first
    force_end: bool = False  # the last token that fits must be the end token
    stop_early: bool = False  # a search stops once it has as many finished summaries as beams
    suppressed: tuple[int, ...] | None = None  # the tokens that it never writes; None: all that are not text

    @property
    def prefix(self) -> tuple[int, ...]:
        return (self.start,) if self.first is None else (self.start, self.first)


class ModelCard(BaseModel, frozen=True):
    """The manifest of a model folder."""

    fingerprint: str
    system: str
    method: Method | None  # None: a pretrained encoder
    architecture: Architecture
    max_source_tokens: int
    decode: DecodeConfig
    training: dict[str, dict[str, Any]]  # for each model, its settings and its validation losses
    curve: list[dict[str, float]] = []  # validation ROUGE during training
    conventions: Conventions | None = None
    long_documents: dict[str, float] = {}  # the validation scores behind `decode.long_documents: auto`
    name_penalty: dict[str, float] = {}  # and those behind `decode.name_penalty`, if the job left it open

    def prefix(self, vocabulary: Vocabulary) -> tuple[int, ...]:
        """What the decoder reads before the summary."""
        return self.conventions.prefix if self.conventions else (vocabulary.bos,)


@dataclass(frozen=True)
class SavedModel:
    folder: Location
    card: ModelCard

    @classmethod
    def open(cls, location: str | Location) -> Self:
        """A model folder, or a run folder or its job file, which stands for its first system: `dadu` if it has that."""
        folder = locate(location)
        if folder.suffix.lower() in (".yaml", ".yml") and folder.is_file():
            job = load_job(folder)
            return cls.open(RunFolder.at(job.storage, job.name).root)
        manifest = read_manifest(folder)
        if manifest and manifest["kind"] == "run":
            models = [RunFolder(folder).model(system) for system in manifest["systems"]]
            if not read_manifest(models[0]):
                others = [*filter(read_manifest, models), *children(RunFolder(folder).sweep, "best.yaml")]
                ready = "".join(f", or name {other}" for other in others)
                raise BqError(f"{folder} has no trained {models[0].name} model yet; finish it with `bq run`{ready}")
            return cls.open(models[0])
        if not manifest or manifest["kind"] != "model":
            raise BqError(f"{location} is not a bq run folder or one of the folders in its models/")
        return cls(folder, ModelCard.model_validate(manifest))

    @property
    def location(self) -> str:
        return str(self.folder.resolve())

    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder)

    def write(self, vocabulary: Vocabulary, weights: Mapping[str, Location]) -> None:
        vocabulary.save(self.folder)
        for part, file in weights.items():
            link(file, self.weights_file(part))
        self.write_card()

    def write_card(self) -> None:
        commit(self.folder, "model", self.card.fingerprint, self.card.model_dump())

    def weights_file(self, part: str) -> Location:
        return self.folder / f"{part}.safetensors"

    def load(self, part: str, copy: bool = True) -> Transformer:
        return build(self.card.architecture, read_weights(self.weights_file(part)), copy)
