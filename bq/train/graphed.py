"""The torch engine for a GPU: batches are padded to a few shapes, and each shape's passes are one CUDA graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bq.data.packing import Batch, Packed, pad
from bq.model.graphs import Recorder
from bq.model.hardware import Hardware
from bq.model.transformer import Transformer
from bq.train.engine import TorchEngine

MAX_GRAPHS = 128  # later shapes, which are the rare ones, run without a graph


class GraphedEngine(TorchEngine):
    def __init__(self, model: Transformer, optimizer: torch.optim.Optimizer, hardware: Hardware) -> None:
        super().__init__(model, optimizer, hardware)
        self._recorder = Recorder(hardware.device)
        self._most_tokens = 0
        self._graphs: dict[tuple[int, ...], tuple[list[Tensor], Callable[[], None]]] = {}

    def step(self, batches: Sequence[Batch]) -> Tensor:
        with self._recorder.stream():
            return super().step(batches)

    def accumulate(self, batch: Batch) -> None:
        batch = pad(batch)
        arrays = _arrays(batch)
        shape = *map(len, arrays), batch.source.longest, (batch.target or batch.source).longest
        if shape in self._graphs:
            inputs, replay = self._graphs[shape]
            for tensor, array in zip(inputs, arrays, strict=True):
                tensor.copy_(torch.from_numpy(array).pin_memory(), non_blocking=True)
            return replay()
        inputs = [self.model.tensor(array) for array in arrays]
        passes = partial(super().accumulate, _with_arrays(batch, inputs))
        if len(batch.source.ids) > self._most_tokens:
            # A pool that was sized for smaller batches cannot hold this one's tensors, and would grow by all of them.
            self._most_tokens = len(batch.source.ids)
            self._graphs.clear()
            self._recorder.forget()
        passes()
        if len(self._graphs) < MAX_GRAPHS:
            torch.cuda.empty_cache()  # while it records, torch cannot free what it has cached
            self._graphs[shape] = inputs, self._recorder.record(passes)

    def clear_gradients(self) -> None:
        self.optimizer.zero_grad(set_to_none=False)  # the graphs add to these very tensors


def _arrays(batch: Batch) -> list[Any]:
    sides = [side for side in (batch.source, batch.target) if side]
    return [batch.labelled, batch.labels, batch.weights, *(a for s in sides for a in (s.ids, s.positions, s.bounds))]


def _with_arrays(batch: Batch, arrays: list[Any]) -> Batch:
    def side(packed: Packed, start: int) -> Packed:
        return replace(packed, ids=arrays[start], positions=arrays[start + 1], bounds=arrays[start + 2])

    return Batch(side(batch.source, 3), batch.target and side(batch.target, 6), *arrays[:3])
