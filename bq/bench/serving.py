"""`bq bench serve`: the endpoint beside the Summarizer in this process, and beside transformers under Ray Serve."""

import os
import time
from collections.abc import Sequence
from typing import Any

import torch

from bq.bench.decoding import generation_settings
from bq.bench.load import send
from bq.cluster.serving.endpoint import Endpoint, endpoint
from bq.cluster.serving.peer import Transformers
from bq.cluster.serving.sizing import Sizing
from bq.config import DecodeConfig
from bq.console import out, say, table
from bq.decode.summarizer import Summarizer, batch_size
from bq.model.foreign import ForeignModel
from bq.model.hardware import Hardware
from bq.model.stored import StoredModel, open_model
from bq.serve.access import KEY_VARIABLE
from bq.serve.config import ServeConfig

CLIENTS = (1, 8, 64)
MIN_REQUESTS = 12

Row = dict[str, Any]


def benchmark(config: ServeConfig, texts: Sequence[str], tokens: int, peer_batch: int | None) -> dict[str, Any]:
    """Every system writes exactly `tokens` tokens for each document, so that all do the same work."""
    stored, options = (
        open_model(config.model),
        {"min_tokens": tokens, "max_tokens": tokens, "name_penalty": 0, "long_documents": "truncate"},
    )
    decode = stored.card.decode.requested(options, stored.card.method, stored.card.architecture.positions)
    hardware, bodies = Hardware.choose(config.precision), [{"text": text} | options for text in texts]
    with endpoint("127.0.0.1", 0) as server:
        threads = Sizing.of(config, server.machine, 1).threads
        server.deploy(config, stored)
        rows = _loads("bq serve", f"{server.url}/v1/summarize", bodies)
        server.clear()
        if isinstance(stored, ForeignModel):
            batch = peer_batch or batch_size(hardware.device.type, decode.beams)
            _deploy_peer(server, stored, hardware, threads, batch, decode)
            rows += _loads("transformers", server.url, bodies)
    own, read = _in_process(stored, hardware, threads, texts, options)
    ours, peers = rows[len(CLIENTS) - 1]["requests_per_second"], rows[len(CLIENTS) :]
    return {
        "model": stored.card.system,
        "hardware": f"{hardware}, {threads} threads",
        "beams": decode.beams,
        "mean_tokens_read": read,
        "tokens_written": tokens,
        "rows": [*rows, own],
        "share_of_in_process": ours / own["requests_per_second"],
        "times_transformers": ours / max(row["requests_per_second"] for row in peers) if peers else None,
    }


def _loads(system: str, url: str, bodies: list[dict[str, Any]]) -> list[Row]:
    headers = {"Authorization": f"Bearer {os.environ.get(KEY_VARIABLE, 'none')}"}
    rows = []
    for clients in CLIENTS:
        count = min(len(bodies), max(MIN_REQUESTS, len(bodies) * 2 * clients // CLIENTS[-1]))
        say(f"{system}: {count} requests from {clients} at a time")
        send(url, bodies[-min(clients, 16) :], clients, headers)  # the warm-up
        figures = send(url, bodies[:count], clients, headers).figures()
        rows.append({"system": system, "clients": clients, "requests": count, **figures})
    return rows


def _deploy_peer(
    server: Endpoint, stored: ForeignModel, hardware: Hardware, threads: int, batch: int, decode: DecodeConfig
) -> None:
    generation = generation_settings(decode)
    resources = {"num_cpus": 0, "num_gpus": int(hardware.device.type == "cuda")}
    peer: Any = Transformers
    server.run(peer.options(ray_actor_options=resources).bind(stored.location, hardware, threads, batch, generation))


def _in_process(
    stored: StoredModel, hardware: Hardware, threads: int, texts: Sequence[str], options: dict[str, Any]
) -> tuple[Row, float]:
    """With Ray stopped, so that it has the machine to itself. Also gives the mean number of tokens read."""
    say(f"in process: {len(texts)} documents")
    torch.set_num_threads(threads)
    summarizer = Summarizer(stored, hardware)
    summarizer(texts[-16:], **options)
    started = time.perf_counter()
    summaries = summarizer(texts, **options)
    rate = len(texts) / (time.perf_counter() - started)
    row = {"system": "in process", "clients": None, "requests": len(texts), "requests_per_second": rate}
    return row, sum(summary.tokens_read for summary in summaries) / len(texts)


def print_benchmark(result: dict[str, Any]) -> None:
    out.print(
        f"{result['model']} on {result['hardware']}; {result['beams']} beams, "
        f"{result['mean_tokens_read']:.0f} tokens read on average and {result['tokens_written']} written\n"
    )
    shown = table("system", "clients", "requests", "requests/s", "p50, s", "p99, s")
    for row in result["rows"]:
        figures = (f"{row[key]:.2f}" for key in ("requests_per_second", "p50_seconds", "p99_seconds") if key in row)
        shown.add_row(row["system"], str(row["clients"] or ""), str(row["requests"]), *figures)
    out.print(shown)
    peer = result["times_transformers"]
    versus = f", and {peer:.2f}x transformers' best" if peer else ". The transformers rows need a Hugging Face model"
    out.print(f"\nAt {CLIENTS[-1]} clients: {result['share_of_in_process']:.0%} of the in-process rate{versus}.")
