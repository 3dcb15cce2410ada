import asyncio

import numpy as np
import pytest

import bq
from bq.data import synthetic
from bq.data.vocabulary import Source
from bq.serve import batcher as batching
from bq.serve.batcher import Batcher
from bq.serve.messages import Served
from bq.serve.service import Service, UnavailableError

TEXTS = [row.document for row in synthetic.reports(40, seed=5)]
POISON = Source(np.array([0, 10**6, 2], dtype=np.int32), 0)  # no such token


@pytest.fixture
def summarizer(models):
    return bq.Summarizer.load(models["plain"], "fp32", "cpu")


def read(summarizer, texts):
    return summarizer.read(texts, summarizer.configure({}))


def search_all(summarizer, sources, settings):
    async def main():
        batcher = Batcher(summarizer, threads=1)
        calls = map(batcher.search, sources, map(summarizer.configure, settings), strict=True)
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(main())


def test_a_batch_has_one_setting_and_the_lengths_nearest_to_its_oldest(summarizer):
    short, long = (reading.sources[0] for reading in read(summarizer, [TEXTS[0], " ".join(TEXTS[:5])]))
    sources, settings = [short, *[long] * 5, *[short] * 15, short, short], [{}] * 21 + [{"beams": 2}] * 2
    sizes = [result.batch_size for result in search_all(summarizer, sources, settings)]
    assert sizes == [16, *[5] * 5, *[16] * 15, 2, 2]


def test_a_document_that_crashes_the_model_fails_alone(summarizer):
    readings = read(summarizer, TEXTS[:15])
    sources = [reading.sources[0] for reading in readings]
    results = search_all(summarizer, [*sources[:6], POISON, *sources[6:]], [{}] * 16)
    assert isinstance(results.pop(6), IndexError)
    assert [summarizer.write(s, [r.found]) for s, r in zip(readings, results, strict=True)] == summarizer(TEXTS[:15])


def test_abandoned_documents_leave_the_queue_and_the_running_batch(summarizer):
    rows = []
    summarizer.models["model"].head.register_forward_hook(lambda _, inputs, logits: rows.append(len(logits)))
    options = {"min_tokens": 300, "max_tokens": 300}

    async def main():
        batcher, (reading,) = Batcher(summarizer, threads=1), read(summarizer, TEXTS[:1])
        (source,) = reading.sources
        kept, *others = (asyncio.create_task(batcher.search(source, summarizer.configure(options))) for _ in range(40))
        while not rows:
            await asyncio.sleep(0.001)
        for other in others:
            other.cancel()
        return summarizer.write(reading, [(await kept).found])

    summary = asyncio.run(main())
    assert (rows[0], rows[-1], len(rows)) == (16, 1, 300)
    assert summary == summarizer(TEXTS[0], **options)


def test_the_health_check_goes_through_the_model(summarizer, monkeypatch):
    monkeypatch.setattr(batching, "FRESH_SECONDS", 0)
    model = Served("plain", "toy", "plain", 512, summarizer.card.decode)

    class Backend(Batcher):
        async def check(self):
            await super().check()
            return model

    async def main():
        service = Service(Backend(summarizer, threads=1), model, max_queued=1)
        assert await service.check() == model
        summarizer.models["model"].head.project.bias.data = summarizer.models["model"].head.project.bias[:3]
        with pytest.raises(UnavailableError):
            await service.check()

    asyncio.run(main())
