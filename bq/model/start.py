"""What a job's `model` section starts from: a vocabulary, an architecture and weights."""

from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from bq.config import Job, ModelConfig
from bq.data.examples import target_text
from bq.data.selection import Selection
from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model import configs, huggingface
from bq.model.foreign import generation_settings
from bq.model.layout import import_weights
from bq.model.saved import Conventions
from bq.model.transformer import Architecture
from bq.model.weights import Weights, random_weights, read_weights, warm_start
from bq.storage import Location, RunFolder, file_digest

TOKENIZER_TRAINING_ROWS = 100_000


def named_vocabulary(job: Job) -> Vocabulary | None:
    """The vocabulary that the job names, if any, after checking that its lengths fit the model."""
    config = job.model
    positions = _sizes(config)["positions"]
    lengths = {
        "model.max_source_tokens": (config.max_source_tokens, positions),
        # MSLM puts some of the document and three control tokens before the whole summary.
        "model.max_target_tokens": (config.max_target_tokens, positions - 8),
        "decode.min_tokens": (job.decode.min_tokens or 0, positions - 1),
        "decode.max_tokens": (job.decode.max_tokens or 0, positions),
    }
    for key, (length, room) in lengths.items():
        if length > room:
            raise BqError(f"{key} is {length}, and the model ({config.init}) has room for {room}")
    name = config.tokenizer if config.scratch else config.init
    return huggingface.import_vocabulary(name) if name else None


def train_vocabulary(config: ModelConfig, selection: Selection) -> Vocabulary:
    rows = islice((row for split, row in selection.documents() if split == "train"), TOKENIZER_TRAINING_ROWS)
    return Vocabulary.train(
        (text for row in rows for text in (row.text, target_text(row.summary))), config.vocabulary_size
    )


def encoder_architecture(config: ModelConfig, vocabulary: Vocabulary) -> Architecture:
    """Or for a checkpoint that has a decoder, the whole model's."""
    sizes = {"share_weights": config.share_weights} | _sizes(config)  # a checkpoint with a decoder decides that too
    return Architecture(vocabulary.size, dropout=config.dropout, **sizes)


def _sizes(config: ModelConfig) -> dict[str, Any]:
    if not config.scratch:
        return configs.import_sizes(config.init, huggingface.import_config(config.init))
    positions = config.max_source_tokens + config.max_target_tokens + 1  # room for MSLM's pair
    return config.model_dump(include={"width", "heads", "layers"}) | {
        "positions": positions,
        "feed_forward": 4 * config.width,
    }


@dataclass(frozen=True)
class Start:
    """Where a model's weights come from. It is small, so that it can be sent to the workers."""

    kind: Literal["random", "huggingface", "pretrained", "plain"]  # the last two are bq's own models
    fingerprint: str = ""
    file: Location = Path()
    conventions: Conventions | None = None  # set if the checkpoint has a decoder

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        if config.scratch:
            return cls("random")
        file, conventions = huggingface.weights_file(config.init), None
        if _sizes(config).get("decoder"):
            theirs = configs.import_conventions(
                generation_settings(config.init), huggingface.import_vocabulary(config.init)
            )
            conventions = Conventions(start=theirs.start, first=theirs.first)
        return cls("huggingface", file_digest(file), file, conventions)

    def shared(self, folder: RunFolder) -> Self:
        """With its file where the workers can read it."""
        if self.kind != "huggingface":
            return self
        return replace(self, file=folder.share(self.file, f"start{self.file.suffix}", self.fingerprint[:16]))

    def weights(self, architecture: Architecture, seed: int) -> Weights:
        if self.kind == "plain":
            return read_weights(self.file)
        if self.conventions:
            return import_weights(huggingface.read_checkpoint(self.file), architecture)
        encoder = replace(architecture, decoder=False)
        if self.kind == "random":
            weights = random_weights(encoder, seed)
        elif self.kind == "huggingface":
            weights = import_weights(huggingface.read_checkpoint(self.file), encoder)
        else:
            weights = read_weights(self.file)
        return warm_start(weights, architecture.layers) if architecture.decoder else weights
