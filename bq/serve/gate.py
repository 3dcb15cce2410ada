"""What happens to a request before its body is read: the key, the body's size, and counting it."""

import time
from dataclasses import dataclass

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bq.console import printable
from bq.serve.access import is_authorized
from bq.serve.metrics import Metrics

MAX_BODY_BYTES = 16 * 2**20
TOO_LARGE = f"the request is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB"
PUBLIC = {"/", "/static/page.css", "/static/page.js", "/healthz", "/docs", "/openapi.json"}
OPENAI = "/v1/chat/completions", "/v1/models"
DISCONNECTED = 499


def refusal(scope: Scope, status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    """Hugging Face's clients expect a string under `error`, and OpenAI's an object."""
    error = printable(message)
    if scope["path"].endswith(OPENAI):
        kind = "invalid_request_error" if status < 500 else "server_error"
        return JSONResponse({"error": {"message": error, "type": kind}}, status, headers)
    return JSONResponse({"error": error}, status, headers)


@dataclass
class Gate:
    app: ASGIApp
    digest: bytes | None
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), DISCONNECTED

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(scope) or self.app)(scope, receive, note_status)
        except Exception:
            status = 500
            raise
        finally:
            # The route's pattern, so that no client can make up labels.
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.count_request(route, status, time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        public = scope["method"] == "GET" and scope["path"].removeprefix(scope.get("root_path", "")) in PUBLIC
        if self.digest and not public and not is_authorized(headers.get("authorization", ""), self.digest):
            return refusal(scope, 401, "send the key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})
        return refusal(scope, 413, TOO_LARGE) if int(headers.get("content-length", 0)) > MAX_BODY_BYTES else None
