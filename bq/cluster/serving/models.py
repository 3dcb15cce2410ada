"""The deployments that hold models: `merge`, and for the positional merge `noun`, `verb` and `rest`."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from bq.cluster.serving.replica import LostError, call, listen_on_node_address
from bq.config import DecodeConfig, Precision
from bq.data.vocabulary import Source
from bq.decode.summarizer import Summarizer
from bq.errors import BqError
from bq.model.hardware import Hardware
from bq.model.stored import StoredModel, open_model
from bq.serve.batcher import Batcher, Searched
from bq.serve.messages import Answer, Order, Served


@dataclass(frozen=True)
class Loading:
    """Which model a replica loads, and how."""

    location: str
    model: Served
    precision: Precision
    device: str
    threads: int

    @classmethod
    def of(cls, stored: StoredModel, precision: Precision, device: str, threads: int) -> Self:
        card = stored.card
        model = Served(card.system, card.fingerprint, card.method, card.architecture.positions, card.decode)
        return cls(stored.location, model, precision, device, threads)

    def summarizer(self, only: Sequence[str] | None) -> Summarizer:
        stored = open_model(self.location)
        if stored.card.fingerprint != self.model.fingerprint:
            raise BqError(f"{self.location} no longer holds the model that was deployed; deploy it again")
        return Summarizer(stored, Hardware.choose(self.precision, "cpu" if only == () else self.device), only)


class View:
    """Searches with one view's model."""

    async def __init__(self, loading: Loading, view: str) -> None:  # type: ignore[misc]
        listen_on_node_address()
        self.fingerprint = loading.model.fingerprint
        self.summarizer = loading.summarizer([view])
        self.batcher = Batcher(self.summarizer, loading.threads)
        await self.batcher.check()

    async def hardware(self) -> str:
        return str(self.summarizer.hardware)

    async def search(self, fingerprint: str, source: Source, config: DecodeConfig, together: int) -> Searched | None:
        return await self.batcher.search(source, config, together) if fingerprint == self.fingerprint else None

    async def check(self) -> str:
        await self.batcher.check()
        return self.fingerprint

    async def check_health(self) -> None:
        await self.batcher.check()


class Merge:
    """With `views`, it joins what their deployments find. Without, it holds all of the system's models itself."""

    async def __init__(self, loading: Loading, *views: Any) -> None:  # type: ignore[misc]
        listen_on_node_address()
        self.model, self.views = loading.model, views
        self.summarizer = loading.summarizer(() if views else None)
        self.batcher = None if views else Batcher(self.summarizer, loading.threads)
        while not await self.check():  # the warm-up, which in a swap also waits for the new views
            await asyncio.sleep(0.1)

    async def summarize(self, order: Order) -> Answer | None:
        """None if a view has another model or is gone, as happens during a swap."""
        config = self.model.decode.requested(order.options, self.model.method, self.model.positions)
        (reading,) = await asyncio.to_thread(self.summarizer.read, [order.text], config)
        while True:
            own = self.summarizer.for_parts(config) if reading.is_split else config
            if (searches := await self._search_parts(reading.sources, own, order.together)) is None:
                return None
            found = [search.found for search in searches]
            if not reading.is_split:
                break
            reading = await asyncio.to_thread(self.summarizer.condense, reading, found)
        if order.faithfulness:  # its time grows with the document
            summary = await asyncio.to_thread(self.summarizer.write, reading, found, order.views, order.text)
        else:
            summary = self.summarizer.write(reading, found, order.views)
        return Answer(summary, self.model, searches[0].batch_size if searches else 0)

    async def hardware(self) -> str:
        return await self.views[0].hardware.remote() if self.views else str(self.summarizer.hardware)

    async def check(self) -> Served | None:
        await self.check_health()
        fingerprints = await self._ask_views("check")
        return self.model if set(fingerprints) <= {self.model.fingerprint} else None

    async def check_health(self) -> None:
        """Serve replaces a replica that fails this, so it leaves the views to their own checks."""
        if self.batcher:
            await self.batcher.check()

    async def _search_parts(
        self, sources: Sequence[Source], config: DecodeConfig, together: int
    ) -> list[Searched] | None:
        """A batch of them at a time, so that other documents get their turns beside a very long one."""
        size, searches = self.summarizer.batch_size(config), []
        for start in range(0, len(sources), size):
            batch = sources[start : start + size]
            results = await asyncio.gather(*(self._search(each, config, max(together, len(batch))) for each in batch))
            if None in results:
                return None
            searches += list(filter(None, results))
        return searches

    async def _search(self, source: Source, config: DecodeConfig, together: int) -> Searched | None:
        if self.batcher:
            return await self.batcher.search(source, config, together)
        views = await self._ask_views("search", self.model.fingerprint, source, config, together)
        return None if None in views else Searched([view.found[0] for view in views], views[0].batch_size)

    async def _ask_views(self, method: str, *arguments: Any) -> list[Any]:
        """In a swap to a model without views, Serve deletes them at once, before their successor has loaded."""
        try:
            return await asyncio.gather(*(call(getattr(view, method), *arguments) for view in self.views))
        except LostError:
            return [None]
