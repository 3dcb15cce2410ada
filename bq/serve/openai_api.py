"""Chat completions and the model list, as OpenAI's clients speak them. The last user message is the document."""

import json
import time
import uuid
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from bq.data.limits import MAX_CHARACTERS
from bq.errors import BqError
from bq.serve.messages import Answer, Served
from bq.serve.schemas import Beams, MaxTokens, MinTokens
from bq.serve.service import Service


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: str
    content: str | list[TextPart] | None = None


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Other fields, such as `model` and `temperature`, are ignored: there is one model, and it does not sample."""

    messages: list[Message]
    max_completion_tokens: MaxTokens | None = None
    max_tokens: MaxTokens | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    beams: Beams | None = None
    min_tokens: MinTokens | None = None

    def document(self) -> str:
        content = next((message.content for message in reversed(self.messages) if message.role == "user"), None)
        if content is None:
            raise BqError("messages: there is no user message with a document to summarize")
        text = content if isinstance(content, str) else "\n".join(part.text for part in content)
        if len(text) > MAX_CHARACTERS:
            raise BqError(f"messages: the document has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
        return text

    def options(self, model: Served) -> dict[str, Any]:
        """Clients send a generous ceiling as a matter of course, so one above the model's is no mistake."""
        ceiling = self.max_completion_tokens or self.max_tokens
        longest = ceiling and min(ceiling, model.positions)
        return {"beams": self.beams, "min_tokens": self.min_tokens, "max_tokens": longest}


def routes(service: Service) -> APIRouter:
    router, started = APIRouter(prefix="/v1", tags=["OpenAI"]), int(time.time())

    @router.get("/models")
    async def models() -> dict[str, Any]:
        model = {"id": service.model.system, "object": "model", "created": started, "owned_by": "bq"}
        return {"object": "list", "data": [model | {"fingerprint": service.model.fingerprint}]}

    @router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
    async def chat_completions(request: ChatRequest) -> Response:
        (answer,) = await service.summarize([request.document()], request.options(service.model))
        if request.stream:
            return _events(answer, bool(request.stream_options and request.stream_options.include_usage))
        message = {"role": "assistant", "content": answer.summary.text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        return JSONResponse(_head(answer, "chat.completion") | {"choices": [choice], "usage": _usage(answer)})

    return router


def _events(answer: Answer, with_usage: bool) -> Response:
    """A beam search knows its first word only when it ends, so the whole summary is one chunk."""
    head = _head(answer, "chat.completion.chunk")
    message = {"role": "assistant", "content": answer.summary.text}
    steps = zip((message, {}), (None, _finish_reason(answer)), strict=True)
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]} for delta, reason in steps]
    if with_usage:
        chunks.append(head | {"choices": [], "usage": _usage(answer)})
    events = [*map(json.dumps, chunks), "[DONE]"]
    return Response("".join(f"data: {event}\n\n" for event in events), media_type="text/event-stream")


def _head(answer: Answer, kind: str) -> dict[str, Any]:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": answer.model.system,
        "system_fingerprint": answer.model.fingerprint,
        "tokens_dropped": answer.summary.tokens_dropped,
    }


def _finish_reason(answer: Answer) -> str:
    return "length" if answer.summary.finish_reason == "length" else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    read, written = answer.summary.tokens_read, answer.summary.tokens_written
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
