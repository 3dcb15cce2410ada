"""CUDA graphs. Training and decoding steps are so many small kernels that launching them takes longer than they run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch


class Recorder(threading.local):
    """Streams and a memory pool, for each thread. Its graphs share that pool, so they must keep no result in it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._streams = [torch.cuda.Stream(device) for _ in range(4)] if device.type == "cuda" else []
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool lasts as long as one of its graphs

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Record, and run what will be recorded, inside this. CUDA cannot record on the default stream."""
        if not self._streams:
            yield
            return
        outer, own = torch.cuda.current_stream(self.device), self._streams[0]
        own.wait_stream(outer)
        try:
            with torch.cuda.stream(own):
                yield
        finally:
            outer.wait_stream(own)

    def record(self, step: Callable[[], object]) -> Callable[[], None]:
        """This does not run `step`, which must have run once, and must read and write tensors that stay in place."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        self._latest = graph
        return graph.replay

    def forget(self) -> None:
        """Record into a new pool from now on."""
        self._latest = None

    def side_by_side[Result](self, steps: Sequence[Callable[[], Result]]) -> list[Result]:
        """Up to three independent steps, which on a GPU overlap."""
        if not self._streams:
            return [step() for step in steps]
        outer, branches, results = torch.cuda.current_stream(self.device), self._streams[1 : len(steps) + 1], []
        for branch, step in zip(branches, steps, strict=True):
            branch.wait_stream(outer)
            with torch.cuda.stream(branch):
                results.append(step())
        for branch in branches:
            outer.wait_stream(branch)
        return results
