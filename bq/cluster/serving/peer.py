"""What `bq bench serve` compares with: transformers' `generate` under `serve.batch`, as one would write it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from ray import serve
from starlette.requests import Request
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from bq.cluster.serving.replica import listen_on_node_address
from bq.model.hardware import Hardware


@serve.deployment(max_ongoing_requests=1024, ray_actor_options={"num_cpus": 0}, health_check_timeout_s=600)
class Transformers:
    def __init__(self, name: str, hardware: Hardware, threads: int, batch: int, generation: dict[str, Any]) -> None:
        listen_on_node_address()
        self.tokenizer, self.generation = AutoTokenizer.from_pretrained(name), generation
        model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=hardware.dtype, attn_implementation="sdpa")
        self.model = model.to(hardware.device).eval()
        self.thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,))
        self.summarize.set_max_batch_size(batch)  # type: ignore[attr-defined]

    async def __call__(self, request: Request) -> dict[str, str]:
        return {"summary": await self.summarize((await request.json())["text"])}

    @serve.batch(batch_wait_timeout_s=0.05)
    async def summarize(self, texts: list[str]) -> list[str]:
        return await asyncio.wrap_future(self.thread.submit(self._generate, texts))

    @torch.inference_mode()
    def _generate(self, texts: list[str]) -> list[str]:
        longest = self.model.config.max_position_embeddings
        inputs = self.tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        outputs = self.model.generate(**inputs.to(self.model.device), **self.generation)
        return self.tokenizer.batch_decode(outputs, skip_special_tokens=True)
