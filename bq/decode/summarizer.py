"""The one Summarizer behind the command line, evaluation and Python."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self, get_args, overload

import torch

from bq.config import DecodeConfig, Precision
from bq.data.corpus import MAX_CHARACTERS
from bq.data.objectives import parts
from bq.data.packing import Packed
from bq.data.vocabulary import VIEWS, Vocabulary
from bq.decode.cache import CachedDecoder
from bq.decode.merge import merge_positional
from bq.decode.scorers import Lockstep, OneModel, Tokens
from bq.decode.search import Hypothesis, SearchSettings, beam_search
from bq.errors import BqError
from bq.model.hardware import Hardware
from bq.model.saved import SavedModel

BEAMS_PER_BATCH = {"cpu": 64, "cuda": 256}
BATCHES_SORTED_TOGETHER = 4


@dataclass(frozen=True)
class Summary:
    text: str
    finish_reason: Literal["stop", "length", "empty"]  # it ended, it reached max_tokens, the document was empty
    tokens_read: int
    tokens_dropped: int  # from the document's end, where it is longer than the model reads

    def __str__(self) -> str:
        return self.text

    def record(self, id: str) -> dict[str, Any]:
        """The summary as a line of a predictions file."""
        fields = dict(vars(self))
        return {"id": id, "summary": fields.pop("text"), **fields}


class Summarizer:
    def __init__(self, saved: SavedModel, hardware: Hardware) -> None:
        if saved.card.method is None:
            raise BqError(f"{saved.folder} is a pretrained encoder, which cannot summarize; name a fine-tuned model")
        self.card, self.hardware = saved.card, hardware
        self.vocabulary = Vocabulary.load(saved.folder)
        self.models = [saved.load(part).to(hardware.device, hardware.dtype).eval() for part in parts(saved.card.method)]
        self._tokens = Tokens(self.vocabulary, hardware.device)

    @classmethod
    def load(cls, model: str | Path, precision: Precision = "auto", device: str | None = None) -> Self:
        """`model` is a run folder or one of the folders in its models/."""
        if precision not in get_args(Precision):
            raise BqError(f"precision must be one of {', '.join(get_args(Precision))}, not {precision!r}")
        return cls(SavedModel.open(model), Hardware.choose(precision, device))

    @overload
    def __call__(self, texts: str, **options: Any) -> Summary: ...
    @overload
    def __call__(self, texts: Iterable[str], **options: Any) -> list[Summary]: ...
    def __call__(self, texts: str | Iterable[str], **options: Any) -> Summary | list[Summary]:
        """Summarize one text or many. `options` are keys of the job's `decode` section, and replace the model's."""
        return next(self.stream([texts], **options)) if isinstance(texts, str) else list(self.stream(texts, **options))

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[Summary]:
        """Summaries in the order of `texts`, of which only a few batches are held at a time."""
        config = self._configure(options)
        size = max(1, BEAMS_PER_BATCH[self.hardware.device.type] // config.beams)
        remaining = iter(texts)
        while window := list(islice(remaining, size * BATCHES_SORTED_TOGETHER)):
            yield from self._summarize(window, config, size)

    def _configure(self, options: dict[str, Any]) -> DecodeConfig:
        given = DecodeConfig.parse({key: value for key, value in options.items() if value is not None})
        config = self.card.decode.overridden(given)
        if max(config.max_tokens or 0, config.min_tokens or 0) > self.card.architecture.positions:
            raise BqError(f"this model writes at most {self.card.architecture.positions} tokens")
        if config.merge == "positional" and self.card.method != "dadu-thesis":
            raise BqError(f"the positional merge needs a dadu-thesis model, and this one is {self.card.method}")
        return config

    def _summarize(self, texts: Sequence[str], config: DecodeConfig, size: int) -> list[Summary]:
        for text in texts:
            if not isinstance(text, str):
                raise BqError(f"a document must be a string, not {type(text).__name__}")
            if len(text) > MAX_CHARACTERS:
                raise BqError(f"a document has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        sources = self.vocabulary.sources([text.strip() for text in texts], self.card.max_source_tokens)
        summaries = [Summary("", "empty", 0, 0)] * len(texts)
        # The cache is as long as its batch's longest document, so similar lengths go together.
        order = sorted((row for row, text in enumerate(texts) if text.strip()), key=lambda row: len(sources[row].ids))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            for row, best in zip(
                rows, self._decode(Packed.of([sources[row].ids for row in rows]), config), strict=True
            ):
                ids, dropped = sources[row]
                text = self.vocabulary.text(best.tokens)
                summaries[row] = Summary(text, "stop" if best.ended else "length", len(ids) - 2, dropped)
        return summaries

    @torch.inference_mode()
    def _decode(self, source: Packed, config: DecodeConfig) -> list[Hypothesis]:
        settings = SearchSettings(**config.model_dump(exclude={"merge"}))
        decoders = (CachedDecoder(model, source, settings.beams, settings.max_tokens) for model in self.models)
        if self.card.method == "plain":
            return beam_search(OneModel(next(decoders), self._tokens), settings)
        if config.merge != "positional":
            return beam_search(Lockstep(list(decoders), self._tokens, self.card.method == "dadu-thesis"), settings)
        views = [beam_search(OneModel(next(decoders), self._tokens, own), settings) for own in VIEWS.values()]
        return [
            noun._replace(tokens=merge_positional(noun.tokens, verb.tokens, rest.tokens, self.vocabulary))
            for noun, verb, rest in zip(*views, strict=True)
        ]
