"""The ingress deployment: the FastAPI application, with `merge` behind it. It loads neither torch nor a model."""

import asyncio
import time
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.context import _get_global_client

from bq.cluster.serving.replica import LostError, call, listen_on_node_address
from bq.serve.access import check_exposure
from bq.serve.app import create_app
from bq.serve.config import ServeConfig
from bq.serve.messages import Answer, Order, Served
from bq.serve.service import Service, UnavailableError

SWAP_SECONDS = 300


def listening_host() -> str:
    client: Any = _get_global_client()
    return client.http_config.host


class MergeBackend:
    def __init__(self, merge: Any) -> None:
        self.merge = merge

    async def summarize(self, order: Order) -> Answer:
        return await self._call(self.merge.summarize, order)

    async def check(self) -> Served:
        return await self._call(self.merge.check)

    async def _call(self, method: Any, *arguments: Any) -> Any:
        """`merge` answers None while a swap has left its views with different models."""
        deadline = time.monotonic() + SWAP_SECONDS
        try:
            while (result := await call(method, *arguments)) is None and time.monotonic() < deadline:
                await asyncio.sleep(0.25)
        except LostError:
            result = None
        if result is None:
            raise UnavailableError("the model's replicas do not answer")
        return result


@serve.ingress()
class Ingress:
    def __init__(self, merge: Any, model: Served, config: ServeConfig, digest: bytes | None) -> None:
        check_exposure(listening_host(), digest, config.allow_open)
        listen_on_node_address()
        self.service, self.digest = Service(MergeBackend(merge), model, config.max_queued), digest

    async def close(self) -> None:
        await self.service.close()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self.service, self.digest)
