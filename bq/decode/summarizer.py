"""The one Summarizer behind the command line, evaluation, Python and HTTP."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Self, get_args, overload

import torch

from bq.config import DecodeConfig, Precision
from bq.data.limits import MAX_CHARACTERS
from bq.data.objectives import parts
from bq.data.packing import Packed
from bq.data.vocabulary import VIEWS, Source
from bq.decode.cache import CachedDecoder
from bq.decode.merge import merge_positional
from bq.decode.names import NamePenalty
from bq.decode.reading import WHOLE, Reading
from bq.decode.scorers import Lockstep, OneModel, Summed, Tokens
from bq.decode.search import Hypothesis, Scorer, SearchSettings, beam_search
from bq.decode.summary import FinishReason, Summary, describe_views
from bq.errors import BqError
from bq.evaluate.faithfulness import check
from bq.model.frozen import freeze
from bq.model.hardware import Hardware
from bq.model.stored import StoredModel, open_model
from bq.storage import Location

BEAMS_PER_BATCH = {"cpu": 64, "cuda": 256}
BATCHES_SORTED_TOGETHER = 4

# What the searches found for one source: a hypothesis, or one for each view.
Found = Sequence[Hypothesis]


def batch_size(device: str, beams: int) -> int:
    return max(1, BEAMS_PER_BATCH[device] // beams)


class Summarizer:
    """`read`, `search`, `condense` and `write` are the steps of a call, which a server takes one by one."""

    def __init__(self, stored: StoredModel, hardware: Hardware, only: Sequence[str] | None = None) -> None:
        """With `only`, it holds just those views, and leaves the others' searches to other processes."""
        self.card, self.hardware, self.vocabulary = stored.card, hardware, stored.vocabulary()
        names = parts(stored.card.method or "plain") if only is None else only
        self.models = {name: freeze(stored.load(name, copy=False), hardware) for name in names}
        self._tokens = Tokens(self.vocabulary, hardware.device, stored.card.conventions)

    @classmethod
    def load(cls, model: str | Location, precision: Precision = "auto", device: str | None = None) -> Self:
        """`model` is a run folder, one of the folders in its models/, or a Hugging Face name or folder."""
        if precision not in get_args(Precision):
            raise BqError(f"precision must be one of {', '.join(get_args(Precision))}, not {precision!r}")
        return cls(open_model(model), Hardware.choose(precision, device))

    @overload
    def __call__(self, texts: str, **options: Any) -> Summary: ...
    @overload
    def __call__(self, texts: Iterable[str], **options: Any) -> list[Summary]: ...
    def __call__(self, texts: str | Iterable[str], **options: Any) -> Summary | list[Summary]:
        """Summarize one text or many. `options` are keys of the job's `decode` section, and replace the model's."""
        summaries = map(Summary.accepted, self.stream([texts] if isinstance(texts, str) else texts, **options))
        return next(summaries) if isinstance(texts, str) else list(summaries)

    def stream(
        self, texts: Iterable[str], views: bool = False, faithfulness: bool = False, **options: Any
    ) -> Iterator[Summary]:
        """A summary for each of `texts`, even a rejected one, in order. Only a few batches are held at a time."""
        config, remaining = self.configure(options), iter(texts)
        while group := list(islice(remaining, self.batch_size(config) * BATCHES_SORTED_TOGETHER)):
            readings = self.read(group, config)
            while split := [row for row, reading in enumerate(readings) if reading.is_split]:
                found = self._search_all([readings[row] for row in split], self.for_parts(config))
                for row, own in zip(split, found, strict=True):
                    readings[row] = self.condense(readings[row], own)
            for text, reading, own in zip(group, readings, self._search_all(readings, config), strict=True):
                yield self.write(reading, own, views, text if faithfulness else None)

    def _search_all(self, readings: Sequence[Reading], config: DecodeConfig) -> list[list[Found]]:
        sources, size = [source for reading in readings for source in reading.sources], self.batch_size(config)
        # The cache is as long as its batch's longest document, so similar lengths go together.
        order = sorted(range(len(sources)), key=lambda row: sources[row].read)
        found: dict[int, Found] = {}
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            found |= zip(rows, self.search([sources[row] for row in rows], config), strict=True)
        each = (found[row] for row in range(len(sources)))
        return [list(islice(each, len(reading.sources))) for reading in readings]

    def configure(self, options: dict[str, Any]) -> DecodeConfig:
        return self.card.decode.requested(options, self.card.method, self.card.architecture.positions)

    def batch_size(self, config: DecodeConfig) -> int:
        return batch_size(self.hardware.device.type, config.beams)

    def read(self, texts: Sequence[str], config: DecodeConfig) -> list[Reading]:
        for text in texts:
            if not isinstance(text, str):
                raise BqError(f"a document must be a string, not {type(text).__name__}")
            if len(text) > MAX_CHARACTERS:
                raise BqError(f"a document has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        sources, limit = self.vocabulary.sources([text.strip() for text in texts], WHOLE), self.card.max_source_tokens
        return [Reading.of(source, config.long_documents, self.vocabulary, limit) for source in sources]

    @torch.inference_mode()
    def search(
        self, sources: Sequence[Source], config: DecodeConfig, abandoned: Callable[[], Sequence[int]] = tuple
    ) -> list[Found]:
        """One batch. `abandoned` is asked at every step for the rows that nobody waits for any more."""
        conventions = (
            self.card.conventions.model_dump(include={"first", "force_end", "stop_early"})
            if self.card.conventions
            else {}
        )
        settings = SearchSettings(
            **config.model_dump(exclude={"name_penalty", "merge", "long_documents"}), **conventions
        )
        scorers = self._scorers(Packed.of([source.ids for source in sources]), settings, config.merge == "positional")
        recorder = self._tokens.recorder
        graphs = recorder if self.hardware.device.type == "cuda" else None
        with recorder.stream():
            each = (
                beam_search(scorer, settings, abandoned, graphs, self._names(sources, config)) for scorer in scorers
            )
            return list(zip(*each, strict=True))

    def _names(self, sources: Sequence[Source], config: DecodeConfig) -> NamePenalty | None:
        if not config.name_penalty:
            return None
        ids = [source.ids for source in sources]
        return NamePenalty(ids, self.vocabulary, self._tokens.letters, config.name_penalty, config.beams)

    def for_parts(self, config: DecodeConfig) -> DecodeConfig:
        """A part's summary has the model's own lengths, but at most a third of what it reads, so each round shrinks."""
        own = self.card.decode
        longest = min(own.max_tokens or WHOLE, max(2, self.card.max_source_tokens // 3))
        return config.model_copy(update={"max_tokens": longest, "min_tokens": min(own.min_tokens or 0, longest // 2)})

    def condense(self, reading: Reading, found: Sequence[Found]) -> Reading:
        summaries = [self.vocabulary.text(self._merged(each)[0]) for each in found]
        return reading.condensed(summaries, self.vocabulary, self.card.max_source_tokens)

    def write(
        self, reading: Reading, found: Sequence[Found], views: bool = False, document: str | None = None
    ) -> Summary:
        """With the `document`, the summary is checked against it."""
        if not found:
            return Summary("", "rejected" if reading.dropped else "empty", 0, reading.dropped, 0, 0)
        (hypotheses,) = found
        tokens, writers = self._merged(hypotheses)
        text, described = self.vocabulary.text(tokens), None
        if views and self.card.method != "plain":
            apart = [hypothesis.tokens for hypothesis in hypotheses] if len(hypotheses) > 1 else None
            described = describe_views(tokens, writers, apart, self.vocabulary)
        checked = None if document is None else check(text, document, self.vocabulary.is_name)
        reason: FinishReason = "stop" if hypotheses[0].ended else "length"
        return Summary(text, reason, reading.read, reading.dropped, len(tokens), reading.parts, described, checked)

    def _merged(self, found: Found) -> tuple[list[int], list[int]]:
        """The tokens, and the model that wrote each."""
        if len(found) == 1:
            return found[0].tokens, found[0].writers
        noun, verb, rest = (hypothesis.tokens for hypothesis in found)
        return merge_positional(noun, verb, rest, self.vocabulary)

    def _scorers(self, source: Packed, settings: SearchSettings, positional: bool) -> Iterator[Scorer]:
        decoders = (CachedDecoder(model, source, settings.beams, settings.max_tokens) for model in self.models.values())
        if positional or self.card.method == "plain":
            yield from (OneModel(next(decoders), self._tokens, VIEWS.get(name)) for name in self.models)
        else:
            yield (Summed if self.card.method == "dadu" else Lockstep)(list(decoders), self._tokens)
