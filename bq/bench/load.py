"""A bounded load: each client sends its next request when its last one has been answered."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import numpy as np

from bq.errors import BqError


@dataclass(frozen=True)
class Load:
    answers: list[dict[str, Any]]  # in the order of the requests
    latencies: list[float]
    seconds: float

    def figures(self) -> dict[str, float]:
        p50, p99 = np.percentile(self.latencies, [50, 99]).tolist()
        return {"requests_per_second": len(self.answers) / self.seconds, "p50_seconds": p50, "p99_seconds": p99}


def send(url: str, bodies: Sequence[dict[str, Any]], clients: int, headers: Mapping[str, str] | None = None) -> Load:
    return asyncio.run(_send(url, bodies, clients, headers))


async def _send(url: str, bodies: Sequence[dict[str, Any]], clients: int, headers: Mapping[str, str] | None) -> Load:
    remaining, latencies = iter(enumerate(bodies)), []
    answers: dict[int, dict[str, Any]] = {}

    async def client(session: aiohttp.ClientSession) -> None:
        for row, body in remaining:
            sent = time.perf_counter()
            async with session.post(url, json=body) as response:
                if response.status != 200:
                    raise BqError(f"{url} answered {response.status}: {await response.text()}")
                answers[row] = await response.json()
            latencies.append(time.perf_counter() - sent)

    connector, timeout = aiohttp.TCPConnector(limit=clients), aiohttp.ClientTimeout(total=1800)
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout) as session:
        started = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return Load([answers[row] for row in sorted(answers)], latencies, time.perf_counter() - started)
