"""A Hugging Face checkpoint with a decoder, which summarizes as it is."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model import configs, huggingface
from bq.model.layout import import_weights
from bq.model.saved import ModelCard
from bq.model.transformer import Architecture, Transformer
from bq.model.weights import build
from bq.storage import Location, file_digest, fingerprint

GENERATION_KEYS_OF_CONFIG = ("model_type", "decoder_start_token_id", "bq_long_documents", "bq_name_penalty")


def generation_settings(name: str) -> dict[str, Any]:
    config = huggingface.import_config(name)
    with suppress(BqError):
        own = huggingface.import_config(name, "generation_config.json")
        return {key: config[key] for key in GENERATION_KEYS_OF_CONFIG if key in config} | own
    return config  # where older checkpoints have these settings


@dataclass(frozen=True)
class ForeignModel:
    location: str
    card: ModelCard

    @classmethod
    def open(cls, name: str) -> Self:
        sizes = configs.import_sizes(name, huggingface.import_config(name))
        if not sizes.get("decoder"):
            raise BqError(f"{name} is an encoder, which cannot summarize; train from it with model.init")
        vocabulary, generation = huggingface.import_vocabulary(name), generation_settings(name)
        architecture, limit = Architecture(vocabulary.size, **sizes), sizes["positions"]
        with suppress(BqError):
            limit = min(
                limit, int(huggingface.import_config(name, "tokenizer_config.json").get("model_max_length", limit))
            )
        folder = Path(name).expanduser().resolve()
        card = ModelCard(
            fingerprint=fingerprint(file_digest(huggingface.weights_file(name))),
            system=folder.name if folder.is_dir() else name,
            method="plain",
            architecture=architecture,
            max_source_tokens=limit,
            decode=configs.import_decoding(name, generation, architecture.positions),
            training={},
            conventions=configs.import_conventions(generation, vocabulary),
        )
        return cls(str(folder) if folder.is_dir() else name, card)

    def vocabulary(self) -> Vocabulary:
        return huggingface.import_vocabulary(self.location)

    def weights_file(self, part: str) -> Location:
        return huggingface.weights_file(self.location)

    def load(self, part: str, copy: bool = True) -> Transformer:
        theirs = huggingface.read_checkpoint(self.weights_file(part))
        return build(self.card.architecture, import_weights(theirs, self.card.architecture, to_train=False), copy)
